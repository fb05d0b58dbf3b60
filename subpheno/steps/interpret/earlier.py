"""The parts of the report that show what the other steps found."""

from pathlib import Path
from typing import Any

import pandas as pd

from subpheno.report import findings as words
from subpheno.report import tables
from subpheno.report.page import Lacking, Picture
from subpheno.report.words import with_interval
from subpheno.steps.interpret.context import Context, Part
from subpheno.store.outputs import RESULTS
from subpheno.store.results import EXTERNAL, read_externals, read_figure


def patients(context: Context) -> Part:
    about = context.cohort.description
    if not about.attrition:
        return [
            Lacking("Attrition: not shown. It comes with a cohort built by 00_build_cohort.py.")
        ]
    context.outputs.table("tables/attrition.csv", pd.DataFrame(about.attrition))
    return [tables.attrition(about.attrition), *[tables.counts(about.counts)] * bool(about.counts)]


def choice_of_k(context: Context) -> Part:
    captions = {
        "k_stability": "The two measures behind the choice, on development patients.",
        f"consensus_matrix_{context.k}": (
            "Dark blocks on the diagonal are groups that the members agree on."
        ),
        "consensus_cdf": (
            "A flat curve means that pairs of patients are either always or never together."
        ),
        "delta_area": (
            "Shown as in the paper. It depends on group sizes alone, so it is not used to choose k."
        ),
        "cluster_consensus": "How often two patients of one group are put together.",
        "k_flow": "Groups that pass through unchanged do not depend on the exact k.",
    }
    return [
        f"k = {context.k}: {context.clustering.record['reason']}.",
        *_pictures(RESULTS, captions),
    ]


def validation(findings: dict[str, Any] | None) -> Part:
    if findings is None:
        return [Lacking("Not validated. Run 03_validate.py, then this step again.")]
    stability, *rest = words.summary(findings)
    return [
        words.verdict(findings),
        *_pictures(
            RESULTS,
            {"gaps": "Two humps with a valley between them are a gap. One hump cut in two is not."},
        ),
        stability,
        *_pictures(RESULTS, {"stability": "Each retraining starts again from the raw values."}),
        tables.baselines(
            findings["baselines"],
            "Group AUROC is how well the groups rank outcomes, and lab R² how much of the labs' "
            "variance they explain. Useful groups need both.",
        ),
        *_pictures(
            RESULTS,
            {
                "baselines": (
                    "Risk quantiles aim at prognosis alone, and plain K-means at the labs alone."
                )
            },
        ),
        *rest,
        *_pictures(RESULTS, {"audit": "Groups should follow illness, not record keeping."}),
    ]


def external(context: Context) -> Part:
    blocks: Part = []
    for name, record in read_externals().items():
        if record["model"] != context.clustering.record["id"]:
            blocks.append(
                Lacking(
                    f"{name}: not shown, because another model assigned it. Run 05_assign.py again."
                )
            )
            continue
        groups = pd.DataFrame(record["groups"]).astype({"rate": float, "low": float, "high": float})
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
            tables.groups(groups, record["heading"], record["matched"]),
            *_pictures(EXTERNAL / name, captions),
        ]
    return blocks


def _pictures(folder: Path, captions: dict[str, str]) -> list[Picture]:
    found = {name: read_figure(folder, name) for name in captions}
    return [Picture(png, captions[name]) for name, png in found.items() if png]
