"""How does each group's risk compare with all other patients'? Crude and adjusted ratios."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from scipy.stats import contingency

from subpheno.analysis import Captioned, Context, Part
from subpheno.data import group_name
from subpheno.report.style import GREY, INK, Drawing, group_palette, intervals, new_figure, wrap
from subpheno.report.words import with_interval

ADJUSTED_FOR = ("age", "sex", "severity")
MIN_PATIENTS = 5  # in a group, and outside it
MAX_ERROR = 5.0  # of a log ratio: beyond it the fit has separated and the interval means nothing
UNKNOWN = (np.nan, np.nan, np.nan)


def relative_risk(
    events: int, n: int, other_events: int, other_n: int
) -> tuple[float, float, float]:
    """With its 95% interval (Katz). It needs events on both sides, and patients without on both.

    >>> [round(value, 4) for value in relative_risk(20, 100, 10, 100)]
    [2.0, 0.9866, 4.0545]
    """
    if not (0 < events < n and 0 < other_events < other_n):
        return np.nan, np.nan, np.nan
    result = contingency.relative_risk(events, n, other_events, other_n)
    low, high = result.confidence_interval()
    return float(result.relative_risk), float(low), float(high)


def adjusters(table: pd.DataFrame) -> list[str]:
    """Those of age, sex and severity that vary and are known for most patients."""
    return [
        c
        for c in ADJUSTED_FOR
        if c in table and table[c].nunique() > 1 and table[c].notna().mean() > 0.5
    ]


def risk_ratios(
    levels: pd.Categorical, y: np.ndarray, covariates: pd.DataFrame, odds: bool = False
) -> pd.DataFrame:
    """A row a level. The adjusted ratio is from patients whose covariates are all known.

    A matched sample has no risks, so `odds` gives odds ratios instead.
    """
    known = ~levels.isna()
    complete = known & covariates.notna().all(axis=1).to_numpy()
    design = np.empty((complete.sum(), 0))
    if covariates.shape[1]:
        design = pd.get_dummies(covariates[complete], drop_first=True).to_numpy(float)
    rows = []
    for name in levels.categories:
        inside = np.asarray(levels == name)
        counts = _counts(inside[known], y[known])
        crude = relative_risk(*counts) if min(counts[1], counts[3]) >= MIN_PATIENTS else UNKNOWN
        if odds:
            crude = regression_ratio(inside[known], y[known], np.empty((known.sum(), 0)), odds)
        adjusted = (
            regression_ratio(inside[complete], y[complete], design, odds)
            if covariates.shape[1]
            else UNKNOWN
        )
        rows.append((name, counts[1], counts[0], *crude, int((inside & complete).sum()), *adjusted))
    columns = ["level", "patients", "events", "crude", "crude_low", "crude_high"]
    return pd.DataFrame(
        rows, columns=[*columns, "adjusted_patients", "adjusted", "adjusted_low", "adjusted_high"]
    )


def regression_ratio(
    inside: np.ndarray, y: np.ndarray, design: np.ndarray, odds: bool
) -> tuple[float, float, float]:
    """Poisson regression with robust errors (Zou 2004), or logistic regression for `odds`."""
    counts = _counts(inside, y)
    if np.isnan(relative_risk(*counts)[0]) or min(counts[1], counts[3]) < MIN_PATIENTS:
        return UNKNOWN
    design = design[:, design.std(axis=0) > 0]
    exog = np.column_stack(
        [inside, np.ones(len(y)), (design - design.mean(axis=0)) / design.std(axis=0)]
    )
    if np.linalg.matrix_rank(exog) <= np.linalg.matrix_rank(exog[:, 1:]):
        return UNKNOWN  # the covariates alone say who is in the group
    family = sm.families.Binomial() if odds else sm.families.Poisson()
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = sm.GLM(y, exog, family).fit(cov_type="HC0")
        except (np.linalg.LinAlgError, ValueError):
            return UNKNOWN
    if not (fit.converged and fit.bse[0] < MAX_ERROR and abs(fit.params[0]) < 10):
        return UNKNOWN
    low, high = np.exp(fit.conf_int()[0])
    return float(np.exp(fit.params[0])), float(low), float(high)


def _counts(inside: np.ndarray, y: np.ndarray) -> tuple[int, int, int, int]:
    return int(y[inside].sum()), int(inside.sum()), int(y[~inside].sum()), int((~inside).sum())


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
    names = [f"{row.level}  ({row.events:,} of {row.patients:,})" for row in table.itertuples()]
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
