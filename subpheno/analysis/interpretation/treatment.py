"""Does a treatment work differently by group? Its effect in each, and one test of interaction."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.risk import (
    ENDS,
    adjusters,
    covariate_names,
    effect_in_words,
    forest_plot,
    regressions,
)
from subpheno.data import group_name
from subpheno.errors import InputError
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Comparison, Fit
from subpheno.outcomes.binary import Binary
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import shorten
from subpheno.settings import Trial
from subpheno.store.clustering import read_refit_labels
from subpheno.words import counted, known, listing, p_value, sentence_case

CONTROLS = re.compile(
    r"0|n|no|none|false|untreated|not treated|.*(placebo|control|sham|usual|standard).*", re.I
)
MAX_ARMS = 6
INTERACTION = "interaction"


def arms_of(treatment: pd.Series, control: str | None) -> pd.Categorical:
    """With the control arm first."""
    names = sorted(treatment.dropna().unique())
    first = [name for name in names if CONTROLS.fullmatch(name)] or names
    if control is not None:
        first = [name for name in names if name.casefold() == control.strip().casefold()]
        if not first:
            raise InputError(f"--control is {control!r}. Choose from {', '.join(names)}.")
    return pd.Categorical(treatment, [first[0], *(name for name in names if name != first[0])])


def interaction(fits: Iterable[Fit | None]) -> Comparison:
    """Wald's test that the groups share one effect. Each has a baseline of its own."""
    found = [fit for fit in fits if fit]
    if len(found) < 2:
        return Comparison(INTERACTION, np.nan, 0)
    weights = np.linalg.inv([fit.cov for fit in found])
    total = sum(weight @ fit.params for weight, fit in zip(weights, found, strict=True))
    common = np.linalg.solve(weights.sum(axis=0), total)
    chi2 = sum(Fit(fit.params - common, fit.cov).wald for fit in found)
    return Comparison(INTERACTION, chi2, (len(found) - 1) * len(common))


def treatment_effects(
    arms: pd.Categorical, judged: Outcomes, covariates: pd.DataFrame
) -> pd.DataFrame:
    """A row a group and arm other than the control, and then the row of the `interaction`."""
    outcome, patient, rows, fits = judged.outcome, judged.patient, [], []
    inside = arms.codes[:, None] == np.arange(1, len(arms.categories))
    for label in range(judged.k):
        own = (judged.labels == label) & (arms.codes >= 0)
        fits.append(regressions(outcome[own], inside[own], covariates[own], patient[own]))
        for i, arm in enumerate(arms.categories[1:]):
            crude, adjusted = (outcome.estimates(fit, i) for fit in fits[-1].values())
            counts = inside[own, i].sum(), (arms.codes[own] == 0).sum()
            rows.append((group_name(label), *crude, arm, arms.categories[0], *counts, *adjusted))
    columns = ["group", "estimate", "low", "high", "p", "arm", "control", "treated", "controls"]
    table = pd.DataFrame(rows, columns=[*columns, *(f"adjusted{end}" for end in ENDS)])
    crude_p, adjusted_p = (interaction(f[kind] for f in fits).p for kind in ("crude", "adjusted"))
    table.loc[len(table), ["group", "p", "adjusted_p"]] = INTERACTION, crude_p, adjusted_p
    return table


def treatment_part(context: Context) -> Part:
    judged, trial, about = context.outcomes, context.settings.trial, context.cohort.description
    if "treatment" not in judged.table or not (outcome := judged.outcome).present:
        return []
    if not 2 <= (n := judged.table["treatment"].nunique()) <= MAX_ARMS:
        return [
            Note(f"Not shown: treatment has {counted(n, 'value')}, and needs 2 to {MAX_ARMS} arms.")
        ]
    arms = arms_of(judged.table["treatment"], trial.control)
    columns = adjusters(judged.table, context.settings.comparing.adjust_for)
    columns = [name for name in columns if name != "treatment"]
    table = treatment_effects(arms, judged, judged.table[columns])
    what = "effect of" if trial.randomised else "association with"
    versus = f"{listing(arms.categories[1:].tolist())} against {arms.categories[0]}"
    test = table.iloc[-1]
    reading = "differs" if test["p"] < 0.05 else "shows no clear difference"
    finding = (
        f"The {what} treatment {reading} between the groups (test of interaction on the "
        f"{wording_of(outcome).effect}: {p_value(test['p'])}"
        + f"; adjusted, {p_value(test['adjusted_p'])}" * bool(columns)
        + ")."
    )
    if not known(test["p"]):
        finding = "Too few groups have patients and outcomes in every arm to test interaction."
    context.methods.append(
        f"Within each group, the {wording_of(outcome).effect} of {versus} was estimated in the same way, and "
        "Wald's test of interaction asked whether the groups share one value. Treatment was "
        f"{'randomised' if trial.randomised else 'not taken to be randomised'}."
    )
    panels = {"Crude": ["estimate", "low", "high"]}
    if columns:
        panels[f"Adjusted for {covariate_names(columns, about)}"] = [
            f"adjusted{end}" for end in ENDS[:3]
        ]
    options = {
        "k": context.k,
        "panels": panels,
        "outcome": outcome[:0],
        "axis": f"{sentence_case(wording_of(outcome).effect)} of {shorten(versus, 70)}, with 95% interval",
    }
    picture = Picture.of(
        Drawing("treatment_effect", plot_treatment, table, options),
        f"Treatment by group: {wording_of(outcome).effect} for {outcome.name}, {context.whose}",
        f"{sentence_case(versus)}, by {wording_of(outcome).model}. In brackets: treated patients and controls. "
        "Judge by the test of interaction, and not by which intervals leave out no effect.",
    )
    return [
        f"{finding} {_overall(arms, judged)}",
        *_cautions(arms, judged, trial),
        picture,
        *_refits(context, arms),
    ]


def _overall(arms: pd.Categorical, judged: Outcomes) -> str:
    rows, outcome = arms.codes >= 0, judged.outcome
    inside = arms.codes[rows, None] == np.arange(1, len(arms.categories))
    fit = outcome[rows].regress(inside, None, judged.patient[rows])
    found = (
        f"{effect_in_words(outcome, *outcome.estimates(fit, i))} for {arm}"
        for i, arm in enumerate(arms.categories[1:])
    )
    lead = f"In all groups together, the {wording_of(outcome).effect} against {arms.categories[0]}"
    return f"{lead} is {listing(list(found))}."


def _cautions(arms: pd.Categorical, judged: Outcomes, trial: Trial) -> Iterator[Note]:
    if not trial.randomised:
        yield Note(
            "These are associations, not effects: who got the treatment may depend on how ill they "
            "were. If it was randomised, pass --randomised to step 04."
        )
    if not trial.treated_after_window:
        rows = arms.codes >= 0
        [link] = Binary((arms.codes[rows] > 0) * 1).comparisons(
            judged.labels[rows], judged.patient[rows]
        )
        yield Note(
            "The observation window follows the start of treatment, which is taken to be time "
            "zero. Treatment may then have changed a patient's measurements, and so their group, "
            "and who reached the window's end: even in a trial, a comparison within a group is "
            f"then not a randomised one. Test of a link between arm and group: {p_value(link.p)}. "
            "If treatment began after the window, pass --treated_after_window."
        )


def _refits(context: Context, arms: pd.Categorical) -> Part:
    """The same analysis with the groups of each of step 03's refits."""
    if not context.findings or not len(refits := read_refit_labels()):
        return [Note("To see how this varies when the groups are refitted, run 03_validate.py.")]
    judged, tables = context.outcomes, []
    for i, labels in enumerate(refits, start=1):
        again = replace(judged, labels=labels[context.judged])
        tables.append(treatment_effects(arms, again, judged.table[[]]).assign(refit=i))
    table = pd.concat(tables)[["refit", "group", "arm", "estimate", "low", "high", "p"]]
    context.outputs.table("tables/treatment_refits.csv", table)
    cells = {"": [*_names(tables[0][:-1]), "Test of interaction"]}
    for i, rows in enumerate(tables, start=1):
        estimates = rows[["estimate", "low", "high"]].to_numpy(float)[:-1]
        found = [effect_in_words(judged.outcome, *estimate) for estimate in estimates]
        cells[f"Refit {i}"] = [*found, p_value(rows["p"].iloc[-1])]
    hits = int((table.loc[table["group"] == INTERACTION, "p"] < 0.05).sum())
    caption = (
        f"The crude {wording_of(judged.outcome).effect} in the same patients, grouped by each fit on half of "
        f"the development patients. The interaction has p < 0.05 in {hits} of {len(refits)}."
    )
    return [Table(pd.DataFrame(cells), "Treatment by group, when the groups are refitted", caption)]


def _names(rows: pd.DataFrame) -> list[str]:
    several = rows["arm"].nunique() > 1
    return [row.group + f", {shorten(row.arm, 18)}" * several for row in rows.itertuples()]


def plot_treatment(table: pd.DataFrame, **options: Any) -> Figure:
    rows = table[table["group"] != INTERACTION]
    names = [
        f"{name}  ({row.treated:,.0f} and {row.controls:,.0f})"
        for name, row in zip(_names(rows), rows.itertuples(), strict=True)
    ]
    figure = forest_plot(rows, names, rows["group"], [False] * len(rows), **options)
    figure.suptitle(f"Test of interaction: {p_value(table['p'].iloc[-1])}", size=8.5)
    return figure
