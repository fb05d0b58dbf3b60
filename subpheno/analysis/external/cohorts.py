"""How a new cohort differs from the original one in covariates, measurement rates and values."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.external.comparison import NewCohort
from subpheno.analysis.external.paired import (
    NEW,
    ORIGINAL,
    cohort_legend,
    paired_marks,
    side_by_side,
)
from subpheno.analysis.interpretation.profile import cohort_profile, format_summary, level_name
from subpheno.data import Description
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture, Table, numbers_table
from subpheno.report.style import panels, shorten
from subpheno.words import is_finite, listing, readable_names

MAX_PLOTTED_FEATURES = 16


def cohorts_part(new: NewCohort) -> Part:
    """Build the part of the report that compares the two cohorts, and save its tables."""
    blocks: Part = []
    covariates = side_by_side(new.model.covariates, cohort_profile(new.cohort))
    if len(covariates) > 0:
        new.outputs.table("tables/covariates.csv", covariates)
        blocks.append(_covariates_table(new, covariates))

    rates = _measurement_rates(new)
    new.outputs.table("tables/measured.csv", rates)
    blocks.append(_measurement_rates_table(rates, new.name))

    blocks.append(_profiles_picture(new))
    return blocks


def _covariates_table(new: NewCohort, covariates: pd.DataFrame) -> Table:
    """Lay out the summaries of the covariates, with a column for each cohort."""
    records = []
    for (variable, level), rows in covariates.groupby(["variable", "level"], sort=False):
        record = {"": level_name(variable, level, Description())}
        for row in rows.itertuples():
            record[row.cohort] = format_summary(row)
        records.append(record)
    cells = pd.DataFrame(records, columns=["", ORIGINAL, NEW], dtype=object)
    cells = cells.fillna("not recorded").set_axis(["", "Original cohort", "New cohort"], axis=1)

    caption = "Median and interquartile range, or number and share of those known."
    severity_scales = {new.model.description.severity, new.cohort.description.severity} - {""}
    if len(severity_scales) > 1:
        caption += f" Severity is on different scales: {listing(sorted(severity_scales))}."
    return Table(cells, f"The patients of {new.name} beside the original cohort", caption)


def _measurement_rates(new: NewCohort) -> pd.DataFrame:
    """Compute the shares of patients and of time steps that have each feature, in both cohorts.

    The features whose share of patients differs most come first.
    """
    reference = new.model.estimator.reference_
    observed = ~np.isnan(new.cohort.X[new.described_rows])
    shares = {
        "original": reference.patient_share,
        "new": observed.any(axis=1).mean(axis=0),
        "original_steps": reference.step_share,
        "new_steps": observed.mean(axis=(0, 1)),
    }
    rates = pd.DataFrame({"feature": readable_names(new.cohort.features), **shares})
    rates = rates.astype(dict.fromkeys(shares, float)).round(3)
    difference = (rates["new"] - rates["original"]).abs()
    return rates.iloc[np.argsort(-difference, kind="stable")]


def _measurement_rates_table(rates: pd.DataFrame, name: str) -> Table:
    """Lay out the result of `_measurement_rates`."""
    columns = {
        "feature": ("", ""),
        "original": ("Patients with it\noriginal", ".0%"),
        "new": ("Patients with it\nnew", ".0%"),
        "original_steps": ("Time steps with it\noriginal", ".0%"),
        "new_steps": ("Time steps with it\nnew", ".0%"),
    }
    title = f"How often each feature is measured in {name}"
    return numbers_table(rates, columns, title, "From the largest difference down.")


def _profiles_picture(new: NewCohort) -> Picture:
    """Show each group's medians in both cohorts, for the features in which they vary most."""
    estimator = new.model.estimator
    names = readable_names(new.cohort.features)
    usual_range = pd.DataFrame(
        {
            "feature": names,
            "usual_low": estimator.reference_.quantiles[0],
            "usual_high": estimator.reference_.quantiles[2],
        }
    )
    feature_column = names * new.model.k  # A profile lists every feature for each group in turn.
    profiles = side_by_side(
        estimator.profile_.assign(feature=feature_column),
        new.profile.assign(feature=feature_column),
    )
    profiles = profiles.merge(usual_range, on="feature")

    range_width = (usual_range["usual_high"] - usual_range["usual_low"]).set_axis(names)
    relative_sd = profiles.groupby("feature")["median"].std() / range_width
    ranked_features = relative_sd.sort_values(ascending=False, kind="stable").index
    table = profiles.set_index("feature").loc[ranked_features[:MAX_PLOTTED_FEATURES]].reset_index()

    title = f"Each group's measurements in {new.name} and in the original cohort"
    caption = (
        f"Medians of patients' means, with 95% intervals, where {SMALL_CELL} or more have them. "
        "Open marks are the original cohort, and filled ones the new. The grey band is the middle "
        "90% of the original patients, so that a small difference looks small."
    )
    if len(names) > MAX_PLOTTED_FEATURES:
        caption += f" These are the {MAX_PLOTTED_FEATURES} in which groups differ most."
    return Picture.of(Drawing("labs", plot_profiles, table, {"name": new.name}), title, caption)


def plot_profiles(table: pd.DataFrame, name: str) -> Figure:
    """Draw a panel for each feature, with the groups' medians over the original cohort's range."""
    figure, grid = panels(table["feature"].nunique(), 1.2)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=False):
        usual_low = rows["usual_low"].iloc[0]
        usual_high = rows["usual_high"].iloc[0]
        if is_finite(usual_low):
            axes.axhspan(usual_low, usual_high, color="#eeeeee", lw=0, zorder=0)
        paired_marks(axes, rows, "median", size=11)
        axes.set_title(shorten(feature, 24), size=8)
        axes.tick_params("x", labelsize=min(7, 50 / rows["group"].nunique()))
    cohort_legend(figure, name)
    return figure
