"""Who is in each group? The table of characteristics, and comorbidities."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.cohort.sources.sheets import NUMERIC
from subpheno.data import Cohort, Description, group_name, group_names
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import MAX_LABS, group_palette, new_figure, shorten
from subpheno.sampling import MAX_DESCRIBED, sample
from subpheno.words import known, number, readable, sentence_case

MAX_LEVELS = 12  # the commonest are listed and the rest are pooled
BOOKKEPT = ("id", "patient", "split", "set_id")
SEXES_IN_WORDS = {"F": "female", "M": "male"}
LATER = {  # what is known only after the window
    "hospital_days": "days in hospital",
    "followup_days": "days of follow-up",
    "outcome_days": "days to the outcome or the end of follow-up",
    "followup_death": "death in follow-up",
}


def profile(
    variables: pd.DataFrame, labels: np.ndarray, k: int, patient: np.ndarray
) -> pd.DataFrame:
    """A row a variable (or a level of one) and group, with "All" as the first group.

    Numbers get `median`, `q1` and `q3`, and categories `count` and `share` of those known. `smd` is
    the standardised mean difference between the group and all other patients. What fewer than
    `SMALL_CELL` different patients stand behind is left blank.
    """
    members = {"All": np.ones(len(labels), bool)} | {group_name(g): labels == g for g in range(k)}
    rows = []
    for name, column in variables.items():
        for level, values in _levels(column, patient).items():
            for group, inside in members.items():
                own = values[used := inside & ~np.isnan(values)]
                row = {
                    "variable": name,
                    "level": level,
                    "group": group,
                    "known": len(own),
                    "missing": inside.sum() - len(own),
                }
                if not has_enough_patients(patient[used]):
                    rows.append(row)
                    continue
                if level:
                    row |= {"count": own.sum(), "share": own.mean()}
                else:
                    row |= dict(
                        zip(
                            ("q1", "median", "q3"), np.quantile(own, [0.25, 0.5, 0.75]), strict=True
                        )
                    )
                rows.append(
                    row | {"smd": smd(own, values[~inside & ~np.isnan(values)], binary=bool(level))}
                )
    columns = [
        "variable",
        "level",
        "group",
        "known",
        "missing",
        "median",
        "q1",
        "q3",
        "count",
        "share",
        "smd",
    ]
    return pd.DataFrame(rows, columns=columns)


def smd(first: np.ndarray, second: np.ndarray, binary: bool = False) -> float:
    """The difference in means over the root of the mean variance (Austin 2009).

    Values beyond both sides' quartiles by over three times their range are drawn in to there. It is
    infinite where each side is constant and they differ.

    >>> smd(np.array([1.0, 2, 3]), np.array([0.0, 1, 2]))
    1.0
    """
    if min(len(first), len(second)) < 2:
        return np.nan
    quartiles = np.array([np.quantile(side, [0.25, 0.75]) for side in (first, second)])
    if not binary and (reach := 3 * np.ptp(quartiles)):
        first, second = (
            side.clip(quartiles.min() - reach, quartiles.max() + reach) for side in (first, second)
        )
    spread = np.sqrt((first.var(ddof=1 - binary) + second.var(ddof=1 - binary)) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((first.mean() - second.mean()) / spread)


def is_identifier(column: pd.Series, patient: np.ndarray) -> bool:
    """Whether a covariate singles patients out, as a name or a record number does."""
    known = (
        pd.DataFrame({"value": column.to_numpy(), "patient": patient}).dropna().drop_duplicates()
    )
    values = known["value"]
    distinct = values.nunique() / max(len(known), 1)
    if not pd.api.types.is_numeric_dtype(column):
        return distinct > 0.5 and values.nunique() > 2
    if NUMERIC.fullmatch(str(column.name)) or len(known) < SMALL_CELL or (values % 1).any():
        return False
    return distinct > 0.9 or (distinct > 0.3 and values.abs().min() >= 10_000)


def _levels(column: pd.Series, patient: np.ndarray) -> dict[str, np.ndarray]:
    """A number as it is, under "", or an indicator for each level of a category."""
    known = column.notna().to_numpy()
    if pd.api.types.is_numeric_dtype(column):
        if str(column.name).startswith("kdigo_"):
            return {
                f"{stage}": np.where(known, column == stage, np.nan)
                for stage in range(4)
                if (column == stage).any()
            }
        yes_or_no = known.any() and column[known].isin((0, 1)).all()
        return {"yes" if yes_or_no else "": column.to_numpy(float)}
    counts = pd.Series(patient).groupby(column.to_numpy()).nunique().sort_values(ascending=False)
    listed = sorted(counts[counts >= SMALL_CELL].index[:MAX_LEVELS])
    levels = {str(level): column == level for level in listed}
    if len(listed) < len(counts):
        levels["(others)"] = ~column.isin(listed)
    return {level: np.where(known, inside, np.nan) for level, inside in levels.items()}


def covariate_name(column: str, about: Description) -> str:
    return (
        about.severity
        if column == "severity" and about.severity
        else LATER.get(column) or readable(column)
    )


def level_name(column: str, level: str, about: Description) -> str:
    """
    >>> level_name("kdigo_stage", "2", Description()), level_name("sex", "F", Description())
    ('KDIGO stage 2', 'Sex: female')
    """
    name = sentence_case(covariate_name(column, about))
    if level in ("", "yes") and column != "treatment":
        return name
    level = SEXES_IN_WORDS.get(level, level) if column == "sex" else level
    return f"{name} {level}" if column == "kdigo_stage" else f"{name}: {level}"


def shareable(table: pd.DataFrame, patient: np.ndarray) -> pd.DataFrame:
    """The covariates that may be described: none that singles patients out, and no daily stage."""
    names = [c for c in table if c not in BOOKKEPT and not c.startswith("kdigo_day")]
    return table[[name for name in names if not is_identifier(table[name], patient)]]


def cohort_profile(cohort: Cohort) -> pd.DataFrame:
    """`profile` of the covariates at the start, for the whole cohort."""
    rows = sample(np.flatnonzero(cohort.measured), MAX_DESCRIBED)
    table = shareable(cohort.table.iloc[rows], patient := cohort.patient[rows])
    found = profile(table.drop(columns=list(LATER), errors="ignore"), 0 * rows, 0, patient)
    return found.drop(columns="smd")


def profile_part(context: Context) -> Part:
    about, table = context.cohort.description, context.cohort.table.iloc[context.rows]
    covariates = shareable(table, context.patient)
    hidden = [
        c for c in table if c not in (*covariates, *BOOKKEPT) and not c.startswith("kdigo_day")
    ]
    outcome = context.clustering.study.outcome[context.rows]
    copies = [c for c in covariates if outcome.varies and (covariates[c] == outcome.strata).all()]
    covariates = covariates.drop(columns=[*LATER, *copies], errors="ignore")
    if covariates.shape[1] == 0:
        context.needs("Who the patients are", "age, sex or any other column")
    names = zip(context.with_units.values(), context.flags, strict=True)
    features = pd.DataFrame(
        np.where(context.flags, np.ceil(context.means), context.means),
        columns=[f"{name}, at any time" if flag else name for name, flag in names],
    )
    parts = [profile(t, context.labels, context.k, context.patient) for t in (covariates, features)]
    saved = [t.assign(patients="all patients") for t in parts]
    saved.append(_later(context.outcomes).assign(patients=context.whose))
    context.outputs.table("tables/profile.csv", pd.concat(t for t in saved if len(t)))

    sizes = np.bincount(context.labels, minlength=context.k)
    first = {"": "Patients", "All": f"{sizes.sum():,}", "SMD": ""}
    first |= {group_name(g): f"{n:,} ({n / sizes.sum():.0%})" for g, n in enumerate(sizes)}
    rows = [first, *in_words(parts[0], about), *in_words(parts[1])]
    caption = (
        "Median and interquartile range, or number and share of those known. A measurement is each "
        "patient's mean in the observation window. SMD is the largest standardised mean difference "
        "between a group and the rest, with far outliers drawn in; complete is no overlap, and n/e "
        "is not estimable. There are no p-values, because the measurements made the groups. What "
        f"fewer than {SMALL_CELL} patients stand behind is withheld, and rare categories are "
        "pooled."
    )
    columns = ["", "All", *group_names(context.k), "SMD"]
    title = "Characteristics of the patients, by group"
    blocks: Part = [Table(pd.DataFrame(rows, columns=columns), title, caption, name="profile")]
    if hidden:
        blocks.append(Note(f"Not shown, as they could identify patients: {', '.join(hidden)}."))
    return [*blocks, *_comorbidities(context, covariates)]


def _later(judged: Outcomes) -> pd.DataFrame:
    return profile(judged.table.filter(LATER), judged.labels, judged.k, judged.patient)


def later_part(context: Context) -> Part:
    later = _later(context.outcomes)
    cells = pd.DataFrame(in_words(later, context.cohort.description))
    caption = "Median and interquartile range, or number and share. Times are as observed."
    return [Table(cells, f"The later course, {context.whose}", caption)] if len(later) else []


def _comorbidities(context: Context, covariates: pd.DataFrame) -> Part:
    columns = covariates.filter(regex="^comorbidity_").dropna(axis=1, how="all")
    if columns.shape[1] == 0:
        return context.needs("Comorbidities", "0-or-1 columns named comorbidity_*")
    columns = columns[columns.mean().sort_values(ascending=False, kind="stable").index[:MAX_LABS]]
    table = profile(columns, context.labels, context.k, context.patient).query("group != 'All'")
    table = table.assign(comorbidity=table["variable"].map(readable))
    shown = table[["comorbidity", "group", "known", "count", "share"]]
    drawing = Drawing("comorbidities", plot_comorbidities, shown, {"k": context.k})
    caption = "A bubble's area is the share of the group with that comorbidity."
    return [Picture.of(drawing, "Comorbidities by group, all patients", caption)]


def in_words(table: pd.DataFrame, about: Description | None = None) -> list[dict[str, str]]:
    """`profile` with a column a group. With `about`, its variables are columns of data.csv."""
    rows = []
    for (variable, level), cells in table.groupby(["variable", "level"], sort=False):
        name = level_name(variable, level, about) if about else variable
        missing, largest = cells["missing"].iloc[0], cells["smd"].abs().max()
        row = {"": name + (f"\n{missing:,.0f} missing" if missing else "")}
        row |= {cell.group: summary_cell(cell) for cell in cells.itertuples()}
        largest = "complete" if np.isinf(largest) else f"{largest:.2f}" if known(largest) else "n/e"
        rows.append(row | {"SMD": largest})
    return rows


def summary_cell(cell: Any) -> str:
    if not known(cell.share if cell.level else cell.median):
        return "withheld" if cell.known else "n/e"
    if cell.level:
        return f"{cell.count:,.0f} ({cell.share:.0%})"
    return f"{number(cell.median)}\n{number(cell.q1)} to {number(cell.q3)}"


def plot_comorbidities(table: pd.DataFrame, k: int) -> Figure:
    names, colours = list(table["comorbidity"].unique()), group_palette(k)
    figure = new_figure(0.6 + 0.3 * len(names), min(7.2, 3.2 + 0.6 * k))
    axes = figure.subplots()
    x, y = table["group"].map(list(colours).index), table["comorbidity"].map(names.index)
    area = 260 * table["share"].fillna(0) / max(table["share"].max(), 0.01)
    axes.scatter(x - 0.17, y, area, list(table["group"].map(colours)), lw=0)
    for column, row, share in zip(x, y, table["share"], strict=True):
        axes.text(
            column + 0.08, row, "n/e" if np.isnan(share) else f"{share:.0%}", va="center", size=7
        )
    axes.set_xticks(range(k), list(colours))
    axes.set_yticks(range(len(names)), list(map(shorten, names)))
    axes.set(xlim=(-0.55, k - 0.45), ylim=(len(names) - 0.4, -0.6))
    return figure
