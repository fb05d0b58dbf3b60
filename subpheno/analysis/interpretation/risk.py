"""Do the groups differ in outcome? Crude and adjusted ratios, or differences."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.profile import covariate_name
from subpheno.cohort.sources.formats import column_key
from subpheno.data import Description, group_name, group_names
from subpheno.errors import InputError
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Fit, Outcome
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.report.style import GREY, INK, group_palette, intervals, new_figure, shorten, wrap
from subpheno.settings import Comparing
from subpheno.words import counted, known, listing, p_value, sentence_case, with_interval

ADJUSTED_FOR = ("age", "sex", "severity")
MAX_CATEGORIES = 20  # in a covariate
ENDS = ("", "_low", "_high", "_p")
REFERENCE = "reference"


def adjusters(table: pd.DataFrame, asked: Sequence[str] | None) -> list[str]:
    """The columns `asked` for, or those of age, sex and severity that are mostly known."""
    usable = [c for c in table if table[c].nunique() > 1]
    if asked is None:
        return [c for c in ADJUSTED_FOR if c in usable and table[c].notna().mean() > 0.5]
    columns = {column_key(c): c for c in usable if c not in ("id", "patient", "split", "set_id")}
    chosen = [] if [name.lower() for name in asked] == ["none"] else asked
    for name in chosen:
        if column_key(name) not in columns:
            raise InputError(
                f"--adjust_for is {name!r}, but no column of that name varies in data.csv. Choose "
                f"from {', '.join([*columns.values(), 'none'])}."
            )
        column = table[columns[column_key(name)]]
        if not pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_CATEGORIES:
            raise InputError(
                f"--adjust_for {name} has {column.nunique():,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Pool them in data.csv."
            )
    return list(dict.fromkeys(columns[column_key(name)] for name in chosen))


def reference_group(asked: str | None, k: int) -> str | None:
    """None stands for all other patients."""
    if asked is None:
        return group_name(0) if k == 2 else None
    if (name := f"S{asked.strip().upper().removeprefix('S')}") not in group_names(k):
        raise InputError(f"--reference is {asked!r}. Choose from {', '.join(group_names(k))}.")
    return name


def regressions(
    outcome: Outcome, inside: np.ndarray, covariates: pd.DataFrame, patient: np.ndarray
) -> dict[str, Fit | None]:
    """The `crude` fit, and one that is `adjusted` among those whose covariates are all known."""
    fits = {"crude": outcome.regress(inside, None, patient), "adjusted": None}
    if covariates.shape[1] and (rows := covariates.notna().all(axis=1).to_numpy()).any():
        design = pd.get_dummies(covariates[rows], drop_first=True).to_numpy(float)
        fits["adjusted"] = outcome[rows].regress(inside[rows], design, patient[rows])
    return fits


def effects(
    levels: pd.Categorical,
    outcome: Outcome,
    covariates: pd.DataFrame,
    patient: np.ndarray,
    reference: str | None = None,
) -> pd.DataFrame:
    """A row a level: against all other patients, or in one model against the `reference`."""
    members = {name: np.asarray(levels == name) for name in levels.categories}
    usable = [name for name, own in members.items() if outcome[own].estimable(patient[own])]
    models = [([name], ~levels.isna()) for name in usable]
    if reference:
        compared = [name for name in usable if name != reference]
        models = [(compared, levels.isin(usable))] * bool(reference in usable and compared)
    found: dict[Any, dict[str, float]] = {name: {} for name in members}
    for names, rows in models:
        inside = np.column_stack([members[name][rows] for name in names])
        for kind, fit in regressions(
            outcome[rows], inside, covariates[rows], patient[rows]
        ).items():
            for i, name in enumerate(names):
                found[name] |= dict(
                    zip((kind + end for end in ENDS), outcome.estimates(fit, i), strict=True)
                )
    complete = covariates.notna().all(axis=1).to_numpy()
    counts = pd.DataFrame(
        {
            "level": name,
            "against": REFERENCE if name == reference else reference or "all others",
            "patients": own.sum(),
            "events": outcome[own].events if has_enough_patients(patient[own]) else np.nan,
            "adjusted_patients": (own & complete).sum(),
        }
        for name, own in members.items()
    )
    columns = [kind + end for kind in ("crude", "adjusted") for end in ENDS]
    return counts.join(pd.DataFrame(list(found.values()), columns=columns).astype(float))


def effect_in_words(outcome: Outcome, *estimate: float) -> str:
    return with_interval(estimate[0], estimate[1], estimate[2], ".2f" if outcome.no_effect else "")


def covariate_names(columns: Sequence[str], about: Description) -> str:
    return listing([covariate_name(name, about) for name in columns])


def compare_outcomes(
    judged: Outcomes, comparing: Comparing, about: Description, whose: str
) -> tuple[pd.DataFrame, Picture]:
    """Rows for a table with a column a group, and the forest plot."""
    outcome, table, k = judged.outcome, judged.table, judged.k
    columns, reference = (
        adjusters(table, comparing.adjust_for),
        reference_group(comparing.reference, k),
    )
    levels = pd.Categorical.from_codes(judged.labels, group_names(k))
    found = effects(levels, outcome, table[columns], judged.patient, reference)
    adjusted, effect = covariate_names(columns, about), sentence_case(wording_of(outcome).effect)
    against = f"against {reference or 'all other patients'}"
    panels = {"Crude": "crude"} | ({f"Adjusted for {adjusted}": "adjusted"} if columns else {})

    groups = outcome.table(judged.labels, k, judged.patient)
    rows = {
        wording_of(outcome).heading: [
            "\n".join(wording_of(outcome).cell(row)) for row in groups.itertuples()
        ]
    }
    for kind in panels.values():
        estimates = found[[kind + end for end in ENDS]].to_numpy()
        rows[f"{kind.capitalize()} {wording_of(outcome).effect} {against} (95% CI)"] = [
            REFERENCE if name == reference else effect_in_words(outcome, *estimate)
            for name, estimate in zip(group_names(k), estimates, strict=True)
        ]

    caption = (
        f"Each group {against}, with 95% intervals, by {wording_of(outcome).model}. An estimate needs "
        f"{SMALL_CELL} patients a side, whose outcomes are not all alike."
    )
    if columns:
        n = table[columns].notna().all(axis=1).sum()
        caption += f" Adjusted for {adjusted}, among the {n:,} patients for whom all are known."
    if "kdigo_stage" in table and table["kdigo_stage"].nunique() > 1:
        stages = pd.Categorical(table["kdigo_stage"]).rename_categories("KDIGO {:g}".format)
        others = table[[c for c in columns if c != "kdigo_stage"]]
        found = pd.concat([found, effects(stages, outcome, others, judged.patient)])
        caption += " Below the line, each KDIGO stage is set against all other patients."
    options = {
        "k": k,
        "panels": {name: [kind + end for end in ENDS[:3]] for name, kind in panels.items()},
        "outcome": outcome[:0],
        "axis": f"{effect} {against}, with 95% interval",
    }
    drawing = Drawing(wording_of(outcome).effect.replace(" ", "_"), plot_effects, found, options)
    title = f"{effect} {'of' if outcome.no_effect else 'in'} {outcome.name} by group, {whose}"
    return pd.DataFrame(rows, group_names(k)).T.reset_index(names=""), Picture.of(
        drawing, title, caption
    )


def comparisons_sentence(judged: Outcomes) -> str:
    lines = []
    for i, found in enumerate(judged.comparisons):
        degrees = counted(found.df, "degree")
        numbers = f"χ² = {found.chi2:.1f} on {degrees} of freedom, " * known(found.p)
        lines.append(f"{sentence_case(found.test)}: {numbers}{p_value(found.p)}.")
        if i and found.p < 0.05:
            lines.append(
                "So a ratio changes over time, and its estimate is an average: read the curves."
            )
    return " ".join(lines)


def outcomes_part(context: Context) -> Part:
    judged, about = context.outcomes, context.cohort.description
    if not (outcome := judged.outcome).present:
        return []
    comparing = context.settings.comparing
    rows, forest = compare_outcomes(judged, comparing, about, context.whose)
    tests = [found._asdict() | {"p": found.p} for found in judged.comparisons]
    context.outputs.table("tables/outcome_tests.csv", pd.DataFrame(tests))
    context.outputs.table("tables/discrimination.csv", context.discrimination)
    scores = "; ".join(
        f"{with_interval(*row[[outcome.key, 'low', 'high']])} in {row['patients']}"
        for _, row in context.discrimination.iterrows()
    )
    if not (columns := adjusters(judged.table, comparing.adjust_for)) and not comparing.adjust_for:
        context.needs(f"An adjusted {wording_of(outcome).effect}", "age, sex or severity")
    adjusted = f", crude and adjusted for {covariate_names(columns, about)}" * bool(columns)
    context.methods.append(
        f"Outcomes were compared among {context.whose}, with a "
        f"{' and a '.join(found.test for found in judged.comparisons)}. Each group's "
        f"{wording_of(outcome).effect} was estimated by {wording_of(outcome).model}{adjusted}. Intervals are 95%, allow "
        "for repeated records of a patient, and are not corrected for multiple comparisons."
    )
    caption = (
        f"{comparisons_sentence(judged)} {wording_of(outcome).measure} of the groups: {scores}."
        + f" Adjusted for {covariate_names(columns, about)}." * bool(columns)
        + f" {wording_of(context.clustering.study.outcome).caveat(context.cohort)}"
    )
    title = f"Outcomes by group, {context.whose}"
    return [Table(rows, title, caption.strip(), name="outcomes"), forest]


def plot_effects(table: pd.DataFrame, **options: Any) -> Figure:
    names = [
        row.level + (f"  ({row.events:,.0f} of {row.patients:,})" if known(row.events) else "")
        for row in table.itertuples()
    ]
    return forest_plot(table, names, table["level"], table["against"] == REFERENCE, **options)


def forest_plot(
    table: pd.DataFrame,
    names: Sequence[str],
    groups: pd.Series,
    is_reference: Iterable[bool],
    k: int,
    panels: dict[str, list[str]],
    outcome: Outcome,
    axis: str,
) -> Figure:
    """A panel for each heading of `panels`, which names an estimate's three columns."""
    figure = new_figure(1.1 + 0.26 * len(table))
    grid = figure.subplots(1, 2 * len(panels), width_ratios=[1.15, 1] * len(panels)).reshape(-1, 2)
    colours, references = [group_palette(k).get(name, INK) for name in groups], list(is_reference)
    ends = table[[name for columns in panels.values() for name in columns]].to_numpy(float).ravel()
    if outcome.no_effect:
        limits = np.nanmin(np.r_[ends, 0.5]) / 1.3, np.nanmax(np.r_[ends, 2]) * 1.3
    else:
        low, high = np.nanmin(np.r_[ends, 0]), np.nanmax(np.r_[ends, 0])
        limits = low - (margin := 0.1 * (high - low) or 1), high + margin
    for i, ((axes, numbers), (heading, columns)) in enumerate(
        zip(grid, panels.items(), strict=True)
    ):
        axes.set(xscale="log" if outcome.no_effect else "linear", xlim=limits)
        axes.set_title(shorten(heading, 48), loc="left", size=8.5).set_in_layout(i == 0)
        intervals(axes, [""] * len(names) if i else names, table[columns], colours, note="")
        axes.axvline(outcome.no_effect, c=GREY, lw=0.8, zorder=0)
        if outcome.no_effect:
            span = limits[1] / limits[0]
            axes.xaxis.set(
                major_locator=LogLocator(
                    subs=(1, 2, 5) if span < 25 else (1, 3) if span < 500 else (1,)
                ),
                minor_locator=NullLocator(),
                major_formatter=FuncFormatter(lambda v, _: f"{v:g}"),
            )
        for row, estimate in enumerate(table[columns].to_numpy(float)):
            text = REFERENCE if references[row] else effect_in_words(outcome, *estimate)
            numbers.text(0, row, text, va="center", size=7.5)
        numbers.set(ylim=axes.get_ylim())
        numbers.axis("off")
        axes.tick_params("y", length=0)
        if not groups.isin(group_names(k)).all():
            axes.axhline(k - 0.5, c=GREY, lw=0.5, ls=":")
    figure.supxlabel(wrap(axis))
    return figure
