"""How does a new cohort compare with the one that a model was fitted on, group by group?"""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from subpheno.analysis import Outcomes
from subpheno.analysis.profile import cohort_profile, level_name, summary_cell
from subpheno.analysis.risk import compare_outcomes, comparisons_sentence
from subpheno.data import SYNTHETIC, Cohort, Description
from subpheno.method.consensus import labels_of
from subpheno.method.outcome import group_table
from subpheno.method.outcome.base import Outcome
from subpheno.method.preprocess import patient_means
from subpheno.method.reference import lab_medians
from subpheno.patients import SMALL_CELL
from subpheno.report import Block, Drawing, Note, Part, Picture, Table, groups_table, numbers_table
from subpheno.report.style import INK, group_palette, new_figure, panels, shorten, wrap
from subpheno.report.terminal import log_groups
from subpheno.sampling import MAX_DESCRIBED, interval, resampling_weights, sample
from subpheno.settings import AssignSettings
from subpheno.store.files import digest
from subpheno.store.models import FrozenModel
from subpheno.store.results import Outputs
from subpheno.words import counted, known, listing, readable_names, with_interval, with_readable

log = logging.getLogger(__name__)
PANELS = 16  # measurements in a figure


@dataclass(frozen=True)
class NewCohort:
    """What step 05's analyses work on. They add to its `answers` and `methods`."""

    name: str
    model: FrozenModel
    cohort: Cohort  # laid out as the model's
    outcome: Outcome
    assigned: pd.DataFrame
    settings: AssignSettings
    outputs: Outputs
    answers: list[list[str]] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    @cached_property
    def labels(self) -> np.ndarray:
        return labels_of(self.assigned["subphenotype"])

    @cached_property
    def rows(self) -> np.ndarray:
        """The patients who are described."""
        return sample(np.flatnonzero(self.cohort.measured), MAX_DESCRIBED)

    @cached_property
    def judged(self) -> np.ndarray:
        """The patients with a known outcome."""
        return np.flatnonzero(self.cohort.measured & self.outcome.known)

    @cached_property
    def means(self) -> np.ndarray:
        return patient_means(self.cohort.X[self.rows])

    @cached_property
    def groups(self) -> pd.DataFrame:
        return group_table(
            self.labels, self.outcome, self.judged, self.model.k, self.cohort.patient
        )

    @cached_property
    def profile(self) -> pd.DataFrame:
        cohort, rows = self.cohort, self.rows
        return lab_medians(
            self.means, self.labels[rows], self.model.k, cohort.features, cohort.patient[rows]
        )

    @cached_property
    def accuracies(self) -> list[dict[str, Any]]:
        """A row a k. Labels rise with development risk, so a label is the group's score."""
        rows = sample(self.judged, MAX_DESCRIBED)
        if not len(rows):
            return []
        weights, outcome = resampling_weights(self.cohort.unit[rows], seed=0), self.outcome[rows]
        found = [
            (int(name[1:]), *interval(outcome.accuracies(self._scores(name)[rows], weights)))
            for name in self.assigned.filter(regex=r"^k\d+$")
            if self.model.supervised
            or (name == f"k{self.model.k}" and self.model.estimator.outcome_.present)
        ]
        return pd.DataFrame(found, columns=["k", outcome.key, "low", "high"]).to_dict("records")

    def _scores(self, column: str) -> np.ndarray:
        """Groups that were made with no outcome are ranked by their outcome in the study."""
        labels, study = labels_of(self.assigned[column]), self.model.estimator
        if self.model.supervised:
            return labels
        risks = study.groups_[study.outcome_.column]
        return risks.fillna(risks.mean()).to_numpy()[labels]


def side_by_side(original: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    both = [original.assign(cohort="original"), new.assign(cohort="new")]
    return pd.concat(both, ignore_index=True)


def compare(new: NewCohort) -> None:
    """Save and print the new cohort's groups beside the model's own."""
    original, outcome, outputs = new.model.estimator, new.outcome, new.outputs
    outputs.record |= {
        "inputs": digest(new.cohort.X, outcome.y),
        "heading": outcome.heading,
        "groups": new.groups.to_dict("records"),
        f"group_{outcome.key if outcome.present else 'auroc'}": new.accuracies,
    }
    outputs.table("comparison.csv", side_by_side(original.groups_, new.groups))
    outputs.table("lab_profile.csv", side_by_side(original.profile_, new.profile))
    log_groups(new.groups, outcome, new.name)
    if new.accuracies:
        log.info("\nThe cohort that the model was fitted on:")
        log_groups(original.groups_, original.outcome_, _whose(new))
        log.info("")
    for row in new.accuracies:
        estimate = with_interval(row[outcome.key], row["low"], row["high"], ".3f")
        chosen = "  (the model's k)" * (row["k"] == new.model.k)
        log.info(f"Group {outcome.measure} at k = {row['k']}: {estimate}{chosen}")
    for remark in filter(None, [outcome.caveat(new.cohort), f"{SYNTHETIC}." * outputs.synthetic]):
        log.info(remark)


def _whose(new: NewCohort) -> str:
    return "all its patients" if new.model.estimator.out_of_bag_ else "its test patients"


def groups_part(new: NewCohort, notes: list[str]) -> Part:
    original, outcome, about = new.model.estimator, new.outcome, new.cohort.description
    source = f", from {about.source}" * bool(about.source)
    who = counted(new.groups["size"].sum(), "patient") + source
    lines = [f"{who}, assigned by the frozen model."]
    new.methods.insert(0, f"The frozen model assigned the cohort {new.name}: {who}.")
    for row in new.accuracies:
        if row["k"] == new.model.k:
            estimate = with_interval(row[outcome.key], row["low"], row["high"])
            lines.append(f"{outcome.measure} of the groups: {estimate}.")
    lines += ["These patients are synthetic."] * about.synthetic
    alike = original.outcome_.kind == outcome.kind and outcome.absolute and outcome.present
    options = {"name": new.name, "column": outcome.column * alike, "heading": outcome.heading}
    drawing = Drawing("groups", plot_groups, side_by_side(original.groups_, new.groups), options)
    caption = "Open marks are the original cohort, and filled ones the new."
    caption += (
        f" Original: {original.outcome_.heading}, {_whose(new)}. New: {outcome.heading}." * alike
    )
    title = f"The groups in {new.name}"
    blocks: Part = [
        " ".join(lines),
        *map(
            Note,
            filter(
                None,
                [with_readable(" ".join(notes), new.cohort.features), outcome.caveat(new.cohort)],
            ),
        ),
        Picture.of(drawing, f"{title} and in the original cohort", caption),
    ]
    if not len(rows := new.judged):
        return [*blocks, groups_table(new.groups, {}, outcome, title, "")]
    table, patient = new.cohort.table.iloc[rows], new.cohort.patient[rows]
    judged = Outcomes(outcome[rows], new.labels[rows], new.model.k, table, patient)
    cells, forest = compare_outcomes(judged, new.settings.comparing, about, new.name)
    cells.loc[-1] = ["Patients", *(f"{g.size:,} ({g.share:.0%})" for g in new.groups.itertuples())]
    caption = f"{comparisons_sentence(judged)} {forest.caption}"
    blocks.append(Table(cells.sort_index(), f"Outcomes by group in {new.name}", caption))
    return [*blocks, forest]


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
        table = pd.DataFrame(cells, columns=["", "original", "new"]).fillna("not recorded")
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


def plot_groups(table: pd.DataFrame, name: str, column: str, heading: str) -> Figure:
    """`column` is the outcome's, if the two cohorts have the same kind."""
    figure = new_figure(3.1, 7.2 if column else 4.5)
    grid = figure.subplots(1, 1 + bool(column), squeeze=False)[0]
    titles = ["Share of all patients", wrap(shorten(heading, 80), 44)]
    for axes, shown, title in zip(grid, ("share", column), titles, strict=False):
        _paired(axes, table, shown)
        axes.set_title(title)
        if shown != "mean":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set_ylim(0)
    _legend(figure, name)
    return figure


def plot_labs(table: pd.DataFrame, name: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.2)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=False):
        if known((usual := rows.iloc[0])["usual_low"]):
            axes.axhspan(usual["usual_low"], usual["usual_high"], color="#eeeeee", lw=0, zorder=0)
        _paired(axes, rows, "median", size=11)
        axes.set_title(shorten(feature, 24), size=8)
        axes.tick_params("x", labelsize=min(7, 50 / rows["group"].nunique()))
    _legend(figure, name)
    return figure


def _paired(axes: Axes, table: pd.DataFrame, column: str, size: float = 26) -> None:
    for cohort, rows in table.groupby("cohort"):
        colours, new = list(group_palette(len(rows)).values()), cohort == "new"
        x, fill = np.arange(len(rows)) + (0.16 if new else -0.16), colours if new else "white"
        if column != "share":
            axes.vlines(x, rows["low"], rows["high"], colours, lw=1)
        axes.scatter(x, rows[column], size, facecolors=fill, edgecolors=colours, zorder=3)
    axes.set(xticks=range(len(rows)), xticklabels=rows["group"], xlim=(-0.6, len(rows) - 0.4))


def _legend(figure: Figure, name: str) -> None:
    handles = [Line2D([], [], marker="o", ls="", c=INK, mfc=fill) for fill in ("white", INK)]
    names = ["original cohort", f"new cohort: {shorten(name)}"]
    figure.legend(handles, names, loc="outside lower center", ncols=2)
