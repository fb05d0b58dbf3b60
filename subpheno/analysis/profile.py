"""Who is in each group? The clinical profile, comorbidities and KDIGO stage."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Wedge
from matplotlib.path import Path as Outline

from subpheno.analysis import Captioned, Context, Part
from subpheno.cohort.sources.sheets import NUMERIC
from subpheno.data import group_name
from subpheno.patients import SMALL_CELL, enough
from subpheno.report import Note, Table
from subpheno.report.style import MAX_LABS, Drawing, group_palette, new_figure, shorten
from subpheno.report.words import known, number

MAX_LEVELS = 12  # the commonest are listed and the rest are pooled
OUTCOMES = ("hospital_days", "followup_days", "followup_death")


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
                if not enough(patient[used]):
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


def counts_by_group(levels: pd.Series, labels: np.ndarray) -> pd.DataFrame:
    """A row a `group` and `level` that some `patients` have."""
    pairs = pd.DataFrame({"label": labels, "level": levels.to_numpy()}).dropna()
    table = pairs.groupby(["label", "level"]).size().rename("patients").reset_index()
    return table.assign(group=table["label"].map(group_name))[["group", "level", "patients"]]


def profile_part(context: Context) -> Part:
    covariates = _covariates(context)
    return [*_profile(context, covariates), *_comorbidities(context, covariates), *_stages(context)]


def _covariates(context: Context) -> pd.DataFrame:
    table = context.cohort.table.iloc[context.rows].drop(
        columns=["id", "patient", "split"], errors="ignore"
    )
    return table[
        [
            name
            for name in table
            if name != "set_id" and not is_identifier(table[name], context.patient)
        ]
    ]


def _profile(context: Context, covariates: pd.DataFrame) -> Part:
    labs = pd.DataFrame(context.means, columns=list(context.with_units.values()))
    later = [name for name in covariates if name in OUTCOMES or name.startswith("kdigo_day")]
    judged = context.judged
    parts = {
        "labs": profile(labs, context.labels, context.k, context.patient),
        "covariates": profile(
            covariates.drop(columns=later), context.labels, context.k, context.patient
        ),
        "course": profile(
            context.cohort.table.iloc[judged][later],
            context.clustering.labels[judged],
            context.k,
            context.cohort.patient[judged],
        ),
    }
    who = {"labs": "all patients", "covariates": "all patients", "course": context.whose}
    context.outputs.table(
        "tables/profile.csv",
        pd.concat(t.assign(patients=who[name]) for name, t in parts.items() if len(t)),
    )
    captions = {
        "labs": (
            "Each patient's mean labs, all patients: median and interquartile range. SMD is the "
            "largest standardised mean difference between a group and the rest, with far outliers "
            "drawn in; complete is no overlap at all, and n/e is not estimable. There are no "
            "p-values, because these labs made the groups."
        ),
        "covariates": (
            "Covariates, all patients: median and interquartile range, or number and share of "
            "those known."
        ),
        "course": f"The later course, {context.whose}.",
    }
    blocks: Part = [_in_words(table, captions[name]) for name, table in parts.items() if len(table)]
    if hidden := [
        c
        for c in context.cohort.table
        if c not in (*covariates, "id", "patient", "split", "set_id")
    ]:
        blocks.append(Note(f"Not shown, as they could identify patients: {', '.join(hidden)}."))
    blocks.append(
        Note(
            f"What fewer than {SMALL_CELL} different patients stand behind is withheld, here and "
            "in "
            'every figure and table. Rarer categories are pooled as "(others)".'
        )
    )
    if covariates.shape[1] == 0:
        blocks.append(context.needs("The profile of covariates", "age, sex or any other column"))
    return blocks


def _comorbidities(context: Context, covariates: pd.DataFrame) -> Part:
    columns = covariates.filter(regex="^comorbidity_").dropna(axis=1, how="all")
    if columns.shape[1] == 0:
        return [context.needs("Comorbidities", "0-or-1 columns named comorbidity_*")]
    columns = columns[columns.mean().sort_values(ascending=False, kind="stable").index[:MAX_LABS]]
    table = profile(columns, context.labels, context.k, context.patient).query("group != 'All'")
    table = table.assign(
        comorbidity=table["variable"].str.removeprefix("comorbidity_").str.replace("_", " ")
    )
    drawing = Drawing(
        "comorbidities",
        plot_comorbidities,
        table[["comorbidity", "group", "known", "count", "share"]],
        {"k": context.k},
    )
    return [Captioned(drawing, "A bubble's area is the share of the group with that comorbidity.")]


def _stages(context: Context) -> Part:
    stages = context.cohort.table.reindex(columns=["kdigo_stage"])["kdigo_stage"].iloc[context.rows]
    if stages.isna().all():
        return [context.needs("Groups against KDIGO stage", "kdigo_stage")]
    drawing = Drawing(
        "kdigo_chord", plot_chord, counts_by_group(stages, context.labels), {"k": context.k}
    )
    return [
        Captioned(
            drawing,
            "A ribbon's width is the number of patients who are in that group and at that stage.",
        )
    ]


def _in_words(table: pd.DataFrame, caption: str) -> Table:
    rows = []
    for (variable, level), cells in table.groupby(["variable", "level"], sort=False):
        name = f"{variable}: {level}" if level not in ("", "yes") else variable
        missing = cells["missing"].iloc[0]
        row = {"": name + (f"\n{missing:,} missing" if missing else "")}
        row |= {cell.group: _summary(cell) for cell in cells.itertuples()}
        largest = cells["smd"].abs().max()
        rows.append(
            row
            | {
                "SMD": "complete"
                if np.isinf(largest)
                else f"{largest:.2f}"
                if known(largest)
                else "n/e"
            }
        )
    return Table(pd.DataFrame(rows), caption)


def _summary(cell: Any) -> str:
    if not known(cell.share if cell.level else cell.median):
        return "withheld" if cell.known else "n/e"
    if cell.level:
        return f"{cell.count:,.0f} ({cell.share:.0%})"
    return f"{number(cell.median)}\n{number(cell.q1)} to {number(cell.q3)}"


def plot_comorbidities(table: pd.DataFrame, k: int) -> Figure:
    names, colours = list(table["comorbidity"].unique()), group_palette(k)
    figure = new_figure(0.9 + 0.3 * len(names), min(7.2, 3.2 + 0.6 * k))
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
    figure.suptitle("Comorbidities: share of each group, all patients")
    return figure


def plot_chord(table: pd.DataFrame, k: int) -> Figure:
    """Groups on the left, KDIGO stages on the right, and ribbons for the patients they share."""
    figure = new_figure(4.8, 5.6)
    axes = figure.subplots()
    colours, total = group_palette(k), table["patients"].sum()
    groups = _arcs(table.groupby("group", sort=False)["patients"].sum() / total, 266, -1)
    stages = _arcs(table.groupby("level")["patients"].sum() / total, -86, 1)
    for name, (start, end) in groups.items():
        _arc(axes, start, end, colours[name], name)
    for stage, (start, end) in stages.items():
        _arc(axes, start, end, str(0.8 - 0.2 * stage), f"Stage {stage:g}" if stage else "No AKI")
    left, right = ({name: start for name, (start, _) in arcs.items()} for arcs in (groups, stages))
    for group, stage, patients in table[["group", "level", "patients"]].to_numpy():
        a, b = (
            np.ptp(arcs[name]) * patients / table.loc[table[key] == name, "patients"].sum()
            for arcs, name, key in ((groups, group, "group"), (stages, stage, "level"))
        )
        _ribbon(
            axes, (left[group], left[group] - a), (right[stage] + b, right[stage]), colours[group]
        )
        left[group] -= a
        right[stage] += b
    axes.set(xlim=(-1.45, 1.5), ylim=(-1.22, 1.22), aspect="equal")
    axes.axis("off")
    figure.suptitle(f"Groups against KDIGO stage, all {total:,} staged patients")
    return figure


def _arcs(shares: pd.Series, first: float, direction: int) -> dict:
    """Start and end angles along 172 degrees, with gaps that keep small arcs' labels apart."""
    gap = min(6, 60 / len(shares))
    spans = shares * (172 - gap * (len(shares) - 1))
    ends = (spans + gap).cumsum() - gap
    return {
        name: (first + direction * (ends[name] - spans[name]), first + direction * ends[name])
        for name in shares.index
    }


def _on_circle(degrees: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


def _arc(axes: Axes, start: float, end: float, colour: str, name: str) -> None:
    axes.add_patch(Wedge((0, 0), 1.08, min(start, end), max(start, end), width=0.07, fc=colour))
    x, y = 1.14 * _on_circle((start + end) / 2)
    axes.text(x, y, name, ha="left" if x > 0 else "right", va="center")


def _ribbon(
    axes: Axes, source: tuple[float, float], target: tuple[float, float], colour: str
) -> None:
    one, other = (_on_circle(np.linspace(*arc, 12)) for arc in (source, target))
    points = [*one, (0, 0), *other, (0, 0), one[0]]
    edge = [Outline.LINETO] * 11 + [Outline.CURVE3] * 2
    axes.add_patch(
        PathPatch(
            Outline(points, [Outline.MOVETO, *edge, *edge]),
            fc=colour,
            ec="white",
            lw=0.3,
            alpha=0.65,
        )
    )
