"""How does a new cohort compare with the one that a model was fitted on, group by group?"""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from subpheno.analysis import Context, Part, saved_pictures
from subpheno.data import Cohort
from subpheno.method.consensus import labels_of
from subpheno.method.outcome import group_table, weighted_aurocs
from subpheno.method.preprocess import patient_means
from subpheno.method.reference import lab_medians
from subpheno.report import Note, groups_table
from subpheno.report.style import (
    INK,
    MAX_LABS,
    Drawing,
    draw,
    group_palette,
    new_figure,
    panels,
    shorten,
    wrap,
)
from subpheno.report.words import lab_names, log_groups, outcome_heading, with_interval
from subpheno.sampling import MAX_DESCRIBED, interval, resampling_weights, sample
from subpheno.settings import Workers
from subpheno.store.files import digest
from subpheno.store.models import FrozenModel
from subpheno.store.results import EXTERNAL, Outputs, read_externals

log = logging.getLogger(__name__)


def compare(
    outputs: Outputs, model: FrozenModel, cohort: Cohort, assigned: pd.DataFrame, name: str
) -> None:
    """Save and print the new cohort's groups beside the model's own."""
    k, labels, original = model.k, labels_of(assigned["subphenotype"]), model.estimator
    y = np.full(len(labels), np.nan) if cohort.y is None else cohort.y
    judged = np.flatnonzero(cohort.measured & ~np.isnan(y))
    named = cohort.description
    groups, heading = group_table(labels, y, judged, k, cohort), outcome_heading(named)
    rows = sample(np.arange(len(labels)), MAX_DESCRIBED)
    labs = lab_medians(
        patient_means(cohort.X[rows]), labels[rows], k, cohort.features, cohort.patient[rows]
    )
    labs, compared = side_by_side(original.profile_, labs), side_by_side(original.groups_, groups)
    rows = sample(judged, MAX_DESCRIBED)
    aurocs = group_aurocs(assigned.iloc[rows], y[rows], cohort.unit[rows]) if len(rows) else []
    outputs.record |= {
        "inputs": digest(cohort.X, y),
        "heading": heading,
        "matched": named.matched,
        "groups": groups.to_dict("records"),
        "group_auroc": aurocs,
    }
    outputs.table("comparison.csv", compared)
    outputs.table("lab_profile.csv", labs)
    shown = labs[labs["feature"].isin(cohort.features[:MAX_LABS])]
    whose = "all its patients" if original.out_of_bag_ else "its test patients"
    shown_for = f"{shorten(model.description.outcome)}, {whose}"
    drawings = [
        Drawing(
            "groups", plot_groups, compared, {"name": name, "heading": heading, "whose": shown_for}
        ),
        Drawing("labs", plot_labs, shown, {"name": name}),
    ]
    draw(outputs, drawings, Workers(n_jobs=1))

    log_groups(groups, replace(named, synthetic=outputs.synthetic), name)
    if aurocs:
        log.info("\nThe cohort that the model was fitted on:")
        log_groups(original.groups_, model.description, whose)
        log.info("")
    for row in aurocs:
        estimate = with_interval(row["auroc"], row["low"], row["high"], ".3f")
        chosen = "  (the model's k)" if row["k"] == k else ""
        log.info(f"Group AUROC at k = {row['k']}: {estimate}{chosen}")


def side_by_side(original: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(
        [original.assign(cohort="original"), new.assign(cohort="new")], ignore_index=True
    )


def group_aurocs(
    assigned: pd.DataFrame, y: np.ndarray, patient: np.ndarray
) -> list[dict[str, Any]]:
    """A row a k. Labels rise with development risk, so a label is the group's score."""
    weights = resampling_weights(patient, seed=0)
    rows = [
        (int(name[1:]), *interval(weighted_aurocs(y, labels_of(assigned[name]), weights)))
        for name in assigned.filter(regex=r"^k\d+$")
    ]
    return pd.DataFrame(rows, columns=["k", "auroc", "low", "high"]).to_dict("records")


def external_part(context: Context) -> Part:
    blocks: Part = []
    for name, record in read_externals().items():
        if record["model"] != context.clustering.record["id"]:
            blocks.append(
                Note(
                    f"{name}: not shown, because another model assigned it. Run 05_assign.py again."
                )
            )
            continue
        groups = pd.DataFrame(record["groups"]).astype(
            {"events": float, "rate": float, "low": float, "high": float}
        )
        source = f", from {record['source']}" if record["source"] else ""
        lines = [
            f"{name}: {groups['size'].sum():,} patients{source}, assigned by the frozen model."
        ]
        for row in record["group_auroc"]:
            if row["k"] == context.k:
                lines.append(f"Group AUROC {with_interval(row['auroc'], row['low'], row['high'])}.")
        captions = {
            "groups": f"{name} beside the original cohort.",
            "labs": f"The groups' labs in {name} and in the original cohort.",
        }
        blocks += [
            " ".join(
                [*lines, *record["notes"], *["These patients are synthetic."] * record["synthetic"]]
            ),
            groups_table(groups, {record["heading"]: groups}, record["matched"]),
            *saved_pictures(EXTERNAL / name, captions),
        ]
    return blocks


def plot_groups(table: pd.DataFrame, name: str, heading: str, whose: str) -> Figure:
    with_outcomes = table.loc[table["cohort"] == "new", "rate"].notna().any()
    figure = new_figure(3.1, 7.2 if with_outcomes else 4.5)
    grid = figure.subplots(1, 1 + with_outcomes, squeeze=False)[0]
    for axes, column in zip(grid, ("share", "rate"), strict=False):
        _paired(axes, table, column)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_ylim(0)
    grid[0].set_title("Share of all patients")
    if with_outcomes:
        grid[1].set_title(wrap(shorten(heading, 80), 44))
    _legend(figure, name, f" ({whose})" if with_outcomes else "")
    return figure


def plot_labs(table: pd.DataFrame, name: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.2)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=False):
        _paired(axes, rows, "median", size=11)
        axes.set_title(shorten(lab_names([feature])[0], 24), size=8)
        axes.tick_params("x", labelsize=min(7, 50 / rows["group"].nunique()))
    figure.suptitle("Each group's median labs, where 10 or more patients have them")
    _legend(figure, name, "")
    return figure


def _paired(axes: Axes, table: pd.DataFrame, column: str, size: float = 26) -> None:
    for cohort, rows in table.groupby("cohort"):
        colours, new = list(group_palette(len(rows)).values()), cohort == "new"
        x = np.arange(len(rows)) + (0.16 if new else -0.16)
        if column == "rate":
            axes.vlines(x, rows["low"], rows["high"], colours, lw=1)
        axes.scatter(
            x,
            rows[column],
            size,
            facecolors=colours if new else "white",
            edgecolors=colours,
            zorder=3,
        )
        axes.set(xticks=range(len(rows)), xticklabels=rows["group"], xlim=(-0.6, len(rows) - 0.4))


def _legend(figure: Figure, name: str, remark: str) -> None:
    handles = [Line2D([], [], marker="o", ls="", c=INK, mfc=fill) for fill in ("white", INK)]
    figure.legend(
        handles,
        [f"original cohort{remark}", f"new cohort: {shorten(name)}"],
        loc="outside lower center",
        ncols=2,
    )
