"""Static analyses: who is in each group, and their risk."""

import pandas as pd

from subpheno.consensus.solution import plane
from subpheno.consensus.start import pooled
from subpheno.figures import static as plots
from subpheno.figures.style import MAX_LABS
from subpheno.report import tables
from subpheno.report.page import Lacking
from subpheno.schema.data import group_name, sample
from subpheno.statistics.labs import most_telling
from subpheno.statistics.profile import counts_by_group, is_identifier, profile
from subpheno.statistics.ratios import adjusters, risk_ratios
from subpheno.steps.drawing import Drawing
from subpheno.steps.interpret.context import Captioned, Context, Part

PLOTTED = 3000
OUTCOMES = ("hospital_days", "followup_days", "followup_death")


def static(context: Context) -> Part:
    shown = context.contrasts["feature"].isin(most_telling(context.contrasts, MAX_LABS))
    covariates = _covariates(context)
    return [
        Captioned(
            Drawing("contrasts", plots.contrasts, context.contrasts[shown]),
            "A group's mean in each lab, as normal scores of patients' mean values. Orange is "
            "above the cohort and purple below; n/e is not estimable.",
        ),
        Captioned(
            Drawing("embedding", plots.embedding, _plane(context), {"k": context.k}),
            "The representations in two dimensions. Groups that overlap here can differ in other "
            "directions.",
        ),
        *_profile(context, covariates),
        *_comorbidities(context, covariates),
        *_stages(context),
        *_ratios(context),
    ]


def _plane(context: Context) -> pd.DataFrame:
    rows, study = sample(context.rows, PLOTTED), context.clustering.study
    parts = [stored.representation(study)[rows] for stored in context.clustering.members]
    return plane(pooled(parts).sum(axis=0), context.clustering.labels[rows])


def _covariates(context: Context) -> pd.DataFrame:
    table = context.cohort.table.iloc[context.rows].drop(columns="split", errors="ignore")
    return table[[name for name in table if not is_identifier(table[name])]]


def _profile(context: Context, covariates: pd.DataFrame) -> Part:
    labs = pd.DataFrame(context.means, columns=list(context.with_units.values()))
    later = [name for name in covariates if name in OUTCOMES or name.startswith("kdigo_day")]
    judged = context.judged
    parts = {
        "labs": profile(labs, context.labels, context.k),
        "covariates": profile(covariates.drop(columns=later), context.labels, context.k),
        "course": profile(
            context.cohort.table.iloc[judged][later], context.clustering.labels[judged], context.k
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
            "largest standardised mean difference between a group and the rest; n/e is not "
            "estimable. There are no p-values, because these labs made the groups."
        ),
        "covariates": (
            "Covariates, all patients: median and interquartile range, or number and share of "
            "those known."
        ),
        "course": f"The later course, {context.whose}.",
    }
    blocks: Part = [
        tables.profile(table, captions[name]) for name, table in parts.items() if len(table)
    ]
    if hidden := [
        c for c in context.cohort.table if c not in (*covariates, "id", "patient", "split")
    ]:
        blocks.append(Lacking(f"Not shown, as they could identify patients: {', '.join(hidden)}."))
    if covariates.shape[1] == 0:
        blocks.append(context.lacking("The profile of covariates", "age, sex or any other column"))
    return blocks


def _comorbidities(context: Context, covariates: pd.DataFrame) -> Part:
    columns = covariates.filter(regex="^comorbidity_").dropna(axis=1, how="all")
    if columns.shape[1] == 0:
        return [context.lacking("Comorbidities", "0-or-1 columns named comorbidity_*")]
    columns = columns[columns.mean().sort_values(ascending=False, kind="stable").index[:MAX_LABS]]
    table = profile(columns, context.labels, context.k).query("group != 'All'")
    table = table.assign(
        comorbidity=table["variable"].str.removeprefix("comorbidity_").str.replace("_", " ")
    )
    drawing = Drawing(
        "comorbidities",
        plots.comorbidities,
        table[["comorbidity", "group", "known", "count", "share"]],
        {"k": context.k},
    )
    return [Captioned(drawing, "A bubble's area is the share of the group with that comorbidity.")]


def _stages(context: Context) -> Part:
    stages = context.cohort.table.reindex(columns=["kdigo_stage"])["kdigo_stage"].iloc[context.rows]
    if stages.isna().all():
        return [context.lacking("Groups against KDIGO stage", "kdigo_stage")]
    drawing = Drawing(
        "kdigo_chord", plots.chord, counts_by_group(stages, context.labels), {"k": context.k}
    )
    return [
        Captioned(
            drawing,
            "A ribbon's width is the number of patients who are in that group and at that stage.",
        )
    ]


def _ratios(context: Context) -> Part:
    rows, about, k = context.judged, context.cohort.description, context.k
    table, y = context.cohort.table.iloc[rows], context.clustering.study.y[rows]
    factors = [
        pd.Categorical.from_codes(context.clustering.labels[rows], list(map(group_name, range(k))))
    ]
    if "kdigo_stage" in table:
        factors.append(
            pd.Categorical(table["kdigo_stage"]).rename_categories(lambda stage: f"KDIGO {stage:g}")
        )
    adjusted = adjusters(table)
    ratios = pd.concat(
        risk_ratios(levels, y, table[adjusted], about.matched)
        for levels in factors
        if len(levels.categories)
    )
    ratio = "Odds ratio" if about.matched else "Relative risk"
    options = {
        "k": k,
        "title": f"{ratio} of {about.outcome[:80]}, {context.whose}",
        "ratio": ratio,
        "adjusted_for": ", ".join(adjusted),
    }
    caption = (
        "In brackets: patients with the outcome, of all. A ratio is not estimable when a side "
        "has under 5 patients, no events or only events."
    )
    if adjusted:
        model = "logistic regression" if about.matched else "Poisson regression with robust errors"
        caption += (
            f" Adjusted by {model}, among the {table[adjusted].notna().all(axis=1).sum():,} "
            "patients whose covariates are known."
        )
    blocks: Part = [
        Captioned(
            Drawing(
                "odds_ratio" if about.matched else "relative_risk", plots.forest, ratios, options
            ),
            caption,
        )
    ]
    return (
        blocks
        if adjusted
        else [*blocks, context.lacking("The adjusted ratio", "age, sex or severity")]
    )
