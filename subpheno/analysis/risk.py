"""How does each group's risk compare with all other patients'? Crude and adjusted ratios."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from statsmodels.discrete.conditional_models import ConditionalLogit

from subpheno.analysis import Captioned, Context, Part
from subpheno.data import group_name
from subpheno.method.outcome import Z
from subpheno.patients import SMALL_CELL, enough
from subpheno.report.style import GREY, INK, Drawing, group_palette, intervals, new_figure, wrap
from subpheno.report.words import known, with_interval

ADJUSTED_FOR = ("age", "sex", "severity")
MAX_ERROR = 5.0  # of a log ratio: beyond it the fit has separated and the interval means nothing
UNKNOWN = (np.nan, np.nan, np.nan)


def adjusters(table: pd.DataFrame) -> list[str]:
    """Those of age, sex and severity that vary and are known for most patients."""
    return [
        c
        for c in ADJUSTED_FOR
        if c in table and table[c].nunique() > 1 and table[c].notna().mean() > 0.5
    ]


def risk_ratios(
    levels: pd.Categorical,
    y: np.ndarray,
    covariates: pd.DataFrame,
    patient: np.ndarray,
    sets: np.ndarray | None = None,
) -> pd.DataFrame:
    """A row a level. The adjusted ratio is from patients whose covariates are all known.

    A matched sample has no risks, so `sets` gives odds ratios within its matched sets instead.
    """
    known = ~levels.isna()
    complete = known & covariates.notna().all(axis=1).to_numpy()
    design = np.empty((complete.sum(), 0))
    if covariates.shape[1]:
        design = pd.get_dummies(covariates[complete], drop_first=True).to_numpy(float)

    def ratio(inside: np.ndarray, rows: np.ndarray, design: np.ndarray) -> tuple[float, ...]:
        within = None if sets is None else sets[rows]
        return regression_ratio(inside[rows], y[rows], design, patient[rows], within)

    table = []
    for name in levels.categories:
        inside = np.asarray(levels == name)
        events = y[inside].sum() if enough(patient[inside]) else np.nan
        crude = ratio(inside, known, np.empty((known.sum(), 0)))
        adjusted = ratio(inside, complete, design) if covariates.shape[1] else UNKNOWN
        table.append((name, inside.sum(), events, *crude, (inside & complete).sum(), *adjusted))
    columns = ["level", "patients", "events", "crude", "crude_low", "crude_high"]
    return pd.DataFrame(
        table, columns=[*columns, "adjusted_patients", "adjusted", "adjusted_low", "adjusted_high"]
    )


def regression_ratio(
    inside: np.ndarray,
    y: np.ndarray,
    design: np.ndarray,
    patient: np.ndarray,
    sets: np.ndarray | None,
) -> tuple[float, ...]:
    """Poisson regression with errors that are robust by patient (Zou 2004), which gives Katz's
    interval where there are no covariates and no repeats. With `sets`: conditional logistic."""
    sides = inside, ~inside
    if not all(enough(patient[side]) and 0 < y[side].mean() < 1 for side in sides):
        return UNKNOWN
    exog = pd.DataFrame(np.column_stack([inside, design]))
    exog -= exog.groupby(0 * y if sets is None else sets).transform("mean")
    spread = np.r_[1, exog.std()[1:]]
    exog = exog.to_numpy()[:, spread > 1e-9] / spread[spread > 1e-9]
    if np.linalg.matrix_rank(exog) <= (
        np.linalg.matrix_rank(exog[:, 1:]) if exog.shape[1] > 1 else 0
    ):
        return UNKNOWN  # the covariates or the sets alone say who is in the group
    with warnings.catch_warnings(action="ignore"):
        try:
            if sets is None:
                options = {"groups": pd.factorize(patient)[0], "use_correction": False}
                model = sm.GLM(y, np.c_[exog, np.ones(len(y))], sm.families.Poisson())
                fit = model.fit(cov_type="cluster", cov_kwds=options)
            else:
                fit = ConditionalLogit(y, exog, groups=sets).fit(method="newton", disp=False)
        except (np.linalg.LinAlgError, ValueError):
            return UNKNOWN
        if not (
            getattr(fit, "converged", True) and fit.bse[0] < MAX_ERROR and abs(fit.params[0]) < 10
        ):
            return UNKNOWN
    return tuple(np.exp(fit.params[0] + fit.bse[0] * np.array([0, -Z, Z])))


def ratios_part(context: Context) -> Part:
    rows, about, k = context.judged, context.cohort.description, context.k
    table, y = context.cohort.table.iloc[rows], context.clustering.study.y[rows]
    factors = [
        pd.Categorical.from_codes(context.clustering.labels[rows], list(map(group_name, range(k))))
    ]
    if "kdigo_stage" in table:
        factors.append(
            pd.Categorical(table["kdigo_stage"]).rename_categories(lambda stage: f"KDIGO {stage:g}")
        )
    adjusted, patient, sets = adjusters(table), context.cohort.patient[rows], None
    if about.matched:
        if "set_id" not in table or table["set_id"].isna().any():
            return [context.needs("Odds ratios within the matched sets", "set_id")]
        sets = pd.factorize(table["set_id"])[0]
    ratios = pd.concat(
        risk_ratios(levels, y, table[adjusted], patient, sets)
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
        f"has under {SMALL_CELL} patients, no events or only events."
    )
    caption += " Ratios are conditional on the matched sets." * about.matched
    if adjusted:
        model = (
            "conditional logistic regression"
            if about.matched
            else "Poisson regression with robust errors"
        )
        caption += (
            f" Adjusted by {model}, among the {table[adjusted].notna().all(axis=1).sum():,} "
            "patients whose covariates are known."
        )
    blocks: Part = [
        Captioned(
            Drawing(
                "odds_ratio" if about.matched else "relative_risk", plot_forest, ratios, options
            ),
            caption,
        )
    ]
    return (
        blocks
        if adjusted
        else [*blocks, context.needs("The adjusted ratio", "age, sex or severity")]
    )


def plot_forest(table: pd.DataFrame, k: int, title: str, ratio: str, adjusted_for: str) -> Figure:
    kinds = {"crude": "Crude"} | (
        {"adjusted": f"Adjusted for {adjusted_for}"} if adjusted_for else {}
    )
    figure = new_figure(1.3 + 0.24 * len(table))
    grid = figure.subplots(1, 2 * len(kinds), width_ratios=[1.15, 1] * len(kinds)).reshape(-1, 2)
    colours = [group_palette(k).get(name, INK) for name in table["level"]]
    names = [
        row.level + (f"  ({row.events:,.0f} of {row.patients:,})" if known(row.events) else "")
        for row in table.itertuples()
    ]
    ends = table.filter(regex="_low|_high").to_numpy(float)
    limits = np.nanmin(np.r_[ends.ravel(), 0.5]) / 1.3, np.nanmax(np.r_[ends.ravel(), 2]) * 1.3
    for (axes, numbers), (kind, heading) in zip(grid, kinds.items(), strict=True):
        values = table[[kind, f"{kind}_low", f"{kind}_high"]]
        axes.set(xscale="log", xlim=limits)
        axes.set_title(heading, loc="left", size=8.5).set_in_layout(kind == "crude")
        intervals(axes, names if kind == "crude" else [""] * len(names), values, colours, note="")
        axes.axvline(1, c=GREY, lw=0.8, zorder=0)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 3) if limits[1] / limits[0] < 500 else (1,)),
            minor_locator=NullLocator(),
            major_formatter=FuncFormatter(lambda v, _: f"{v:g}"),
        )
        for row, estimate in enumerate(values.to_numpy()):
            numbers.text(0, row, with_interval(*estimate), va="center", size=7.5)
        numbers.set(ylim=axes.get_ylim())
        numbers.axis("off")
        axes.tick_params("y", length=0)
        if len(table) > k:
            axes.axhline(k - 0.5, c=GREY, lw=0.5, ls=":")
    figure.supxlabel(f"{ratio} against all other patients, with 95% interval")
    figure.suptitle(wrap(title))
    return figure
