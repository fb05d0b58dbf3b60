"""Are the new patients like the original ones? Covariates, habits of measuring, and values."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.external.comparison import (
    NewCohort,
    cohort_legend,
    paired_marks,
    side_by_side,
)
from subpheno.analysis.interpretation.profile import cohort_profile, level_name, summary_cell
from subpheno.data import Description
from subpheno.patients import SMALL_CELL
from subpheno.report import Block, Drawing, Part, Picture, Table, numbers_table
from subpheno.report.style import panels, shorten
from subpheno.words import known, listing, readable_names

PANELS = 16  # measurements in a figure


def cohorts_part(new: NewCohort) -> Part:
    """Who the two cohorts are, what each has measured, and the groups' values in each."""
    model, cohort, blocks = new.model, new.cohort, list[Block]()
    both = side_by_side(model.covariates, cohort_profile(cohort))
    if len(both):
        new.outputs.table("tables/covariates.csv", both)
        cells = [
            {"": level_name(variable, level, Description())}
            | {row.cohort: summary_cell(row) for row in rows.itertuples()}
            for (variable, level), rows in both.groupby(["variable", "level"], sort=False)
        ]
        table = pd.DataFrame(cells, columns=["", "original", "new"], dtype=object).fillna(
            "not recorded"
        )
        scores = {model.description.severity, cohort.description.severity} - {""}
        caption = "Median and interquartile range, or number and share of those known."
        caption += f" Severity is on different scales: {listing(sorted(scores))}." * (
            len(scores) > 1
        )
        title = f"The patients of {new.name} beside the original cohort"
        blocks.append(
            Table(table.set_axis(["", "Original cohort", "New cohort"], axis=1), title, caption)
        )

    reference, names = model.estimator.reference_, readable_names(cohort.features)
    seen = ~np.isnan(cohort.X[new.rows])
    measured = pd.DataFrame(
        {"feature": names, "original": reference.measured, "new": seen.any(axis=1).mean(axis=0)}
    )
    measured = measured.assign(original_steps=reference.steps, new_steps=seen.mean(axis=(0, 1)))
    measured = measured.astype(dict.fromkeys(measured.columns[1:], float)).round(3)
    measured = measured.iloc[
        np.argsort(-(measured["new"] - measured["original"]).abs(), kind="stable")
    ]
    new.outputs.table("tables/measured.csv", measured)
    columns = {
        "feature": ("", ""),
        "original": ("Patients with it\noriginal", ".0%"),
        "new": ("Patients with it\nnew", ".0%"),
        "original_steps": ("Time steps with it\noriginal", ".0%"),
        "new_steps": ("Time steps with it\nnew", ".0%"),
    }
    title = f"How often each feature is measured in {new.name}"
    blocks.append(numbers_table(measured, columns, title, "From the largest difference down."))

    usual = pd.DataFrame(
        {
            "feature": names,
            "usual_low": reference.quantiles[0],
            "usual_high": reference.quantiles[2],
        }
    )
    own = (p.assign(feature=names * model.k) for p in (model.estimator.profile_, new.profile))
    profiles = side_by_side(*own).merge(usual, on="feature")
    spread = profiles.groupby("feature")["median"].std() / (
        usual["usual_high"] - usual["usual_low"]
    ).set_axis(names)
    telling = spread.sort_values(ascending=False, kind="stable").index[:PANELS]
    shown = profiles.set_index("feature").loc[telling].reset_index()
    caption = (
        f"Medians of patients' means, with 95% intervals, where {SMALL_CELL} or more have them. "
        "Open marks are the original cohort, and filled ones the new. The grey band is the middle "
        "90% of the original patients, so that a small difference looks small."
    ) + f" These are the {PANELS} in which groups differ most." * (len(names) > PANELS)
    title = f"Each group's measurements in {new.name} and in the original cohort"
    return [
        *blocks,
        Picture.of(Drawing("labs", plot_labs, shown, {"name": new.name}), title, caption),
    ]


def plot_labs(table: pd.DataFrame, name: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.2)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=False):
        if known((usual := rows.iloc[0])["usual_low"]):
            axes.axhspan(usual["usual_low"], usual["usual_high"], color="#eeeeee", lw=0, zorder=0)
        paired_marks(axes, rows, "median", size=11)
        axes.set_title(shorten(feature, 24), size=8)
        axes.tick_params("x", labelsize=min(7, 50 / rows["group"].nunique()))
    cohort_legend(figure, name)
    return figure
