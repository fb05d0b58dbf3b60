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
from subpheno.analysis.interpretation.characteristics import VALUES
from subpheno.analysis.interpretation.profile import cohort_profile, format_summary, level_name
from subpheno.data import Description
from subpheno.disclosure import RULE
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture, Table, numbers_table
from subpheno.report.style import panels, shorten
from subpheno.words import is_finite, listing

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

    if new.is_reportable.any():
        blocks.append(_profiles_picture(new))
    return blocks


def _covariates_table(new: NewCohort, covariates: pd.DataFrame) -> Table:
    """Lay out the summaries of the covariates, with a column for each cohort."""
    records = []
    for (variable, level), rows in covariates.groupby(["variable", "level"], sort=False):
        record = {
            "": level_name(
                variable, level, Description(display_names=new.cohort.description.display_names)
            )
        }
        for row in rows.itertuples():
            record[row.cohort] = format_summary(row)
        records.append(record)
    cells = pd.DataFrame(records, columns=["", ORIGINAL, NEW], dtype=object)
    cells = cells.fillna("not available").set_axis(["", "Original cohort", "New cohort"], axis=1)

    caption = f"{VALUES} A row is not available if it was not recorded or is rare. {RULE}"
    severity_scales = {new.model.description.severity, new.cohort.description.severity} - {""}
    if len(severity_scales) > 1:
        caption += f" Severity is on different scales: {listing(sorted(severity_scales))}."
    return Table(cells, f"Characteristics of {new.name} and of the original cohort", caption)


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
    rates = pd.DataFrame({"feature": new.cohort.display_features, **shares})
    rates = rates[new.is_reportable].astype(dict.fromkeys(shares, float)).round(2)
    difference = (rates["new"] - rates["original"]).abs()
    return rates.iloc[np.argsort(-difference, kind="stable")]


def _measurement_rates_table(rates: pd.DataFrame, name: str) -> Table:
    """Lay out the result of `_measurement_rates`."""
    columns = {
        "feature": ("", ""),
        "original": ("Patients measured\noriginal", ".0%"),
        "new": ("Patients measured\nnew", ".0%"),
        "original_steps": ("Time steps measured\noriginal", ".0%"),
        "new_steps": ("Time steps measured\nnew", ".0%"),
    }
    title = f"Frequency of measurement in {name} and in the original cohort"
    return numbers_table(rates, columns, title, "The largest differences come first.")


def _profiles_picture(new: NewCohort) -> Picture:
    """Show each group's medians in both cohorts, for the features in which they vary most."""
    estimator = new.model.estimator
    names = new.cohort.display_features
    usual_range = pd.DataFrame(
        {
            "feature": names,
            "usual_low": estimator.reference_.quantiles[0],
            "usual_high": estimator.reference_.quantiles[2],
        }
    )
    profiles = new.profiles.drop(columns="feature").rename(columns={"display_name": "feature"})
    profiles = profiles.merge(usual_range, on="feature")

    range_width = (usual_range["usual_high"] - usual_range["usual_low"]).set_axis(names)
    relative_sd = profiles.groupby("feature")["median"].std()
    relative_sd /= range_width[relative_sd.index]
    ranked_features = relative_sd.sort_values(ascending=False, kind="stable").index
    table = profiles.set_index("feature").loc[ranked_features[:MAX_PLOTTED_FEATURES]].reset_index()

    title = f"Each group's measurements in {new.name} and in the original cohort"
    caption = (
        "Circles show the median of the patients' mean values and lines its 95% confidence "
        f"interval, where {SMALL_CELL} or more patients were measured. Open circles show the "
        "original cohort, and filled circles the new one. The grey band covers the central 90% of "
        "the original patients."
    )
    if len(names) > MAX_PLOTTED_FEATURES:
        caption += (
            f" The {MAX_PLOTTED_FEATURES} variables in which the groups differ most are shown."
        )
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
