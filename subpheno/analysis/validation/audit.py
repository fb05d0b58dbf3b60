"""What else do the groups follow? Length of record, missing data and site, beside the outcome."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score

from subpheno.analysis.validation.baselines import quantile_groups
from subpheno.analysis.validation.refits import MIN_SITE
from subpheno.outcomes.base import Outcome
from subpheno.report import Part, Picture
from subpheno.report.style import BLUE, GREY, new_figure
from subpheno.summaries import patient_means
from subpheno.words import listing, readable

# The adjusted mutual information from which a link is pointed out. It is a small number: groups
# whose mortality differs tenfold share under 0.1 with the outcome.
LINKED, NEGLIGIBLE = 0.05, 0.01
LOCAL = 1 / 3  # share of a feature's variance, from which site is said to make it
OUTCOME = "the outcome, for comparison"


def audit(X: np.ndarray, outcome: Outcome, table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """A row a factor, with its mutual information with the groups: 0 is none, 1 is the same split.

    `adjusted` takes out what chance gives, which matters when there are many sites. A factor is
    `notable` if it is linked to the groups, or as much so as the outcome is.
    """
    seen, everyone = ~np.isnan(X), np.ones(len(X), bool)
    factors = {
        "length of record": X.shape[1] - seen.any(axis=2)[:, ::-1].argmax(axis=1),
        "amount of missing data": quantile_groups(1 - seen.mean(axis=(1, 2)), everyone, 5),
    }
    if "site" in table:
        factors["site"] = pd.factorize(table["site"])[0]
    rows = []
    for name, levels in (factors | ({OUTCOME: outcome.strata} if outcome.present else {})).items():
        pair = labels[levels >= 0], levels[levels >= 0]
        varies = len(set(pair[1])) > 1
        nmi, adjusted = (
            (normalized_mutual_info_score(*pair), adjusted_mutual_info_score(*pair))
            if varies
            else (0.0, 0.0)
        )
        rows.append((name, nmi, adjusted))
    found = pd.DataFrame(rows, columns=["factor", "nmi", "adjusted"])
    bar = np.clip(rows[-1][2], NEGLIGIBLE, LINKED) if outcome.present else LINKED
    return found.assign(notable=(found["adjusted"] >= bar) & (found["factor"] != OUTCOME))


def plot_audit(table: pd.DataFrame) -> Figure:
    figure = new_figure(1 + 0.3 * len(table), 5.4)
    axes = figure.subplots()
    bars = axes.barh(
        table["factor"],
        table["adjusted"].clip(0),
        0.6,
        color=np.where(table["factor"] == OUTCOME, GREY, BLUE),
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="Adjusted mutual information: 0 is none, 1 is the same split")
    axes.set_title("What else the groups follow, all patients")
    axes.invert_yaxis()
    return figure


def site_features(X: np.ndarray, site: pd.Series, features: Sequence[str]) -> pd.DataFrame:
    """A row a feature: the share of variance that site explains, beyond chance, in who has it
    `measured` and in the ranks of its `values`."""
    means, sites = pd.DataFrame(patient_means(X)), pd.factorize(site)[0]
    means, sites = means[sites >= 0], sites[sites >= 0]

    def explained(table: pd.DataFrame) -> np.ndarray:
        groups = table.groupby(sites)
        spare = table.count() - (groups.count() > 0).sum()
        within = (table - groups.transform("mean")).pow(2).sum() / spare
        return (1 - within / table.var()).where(spare >= MIN_SITE).clip(0).round(3).to_numpy()

    shares = {"measured": explained(means.notna() * 1.0), "values": explained(means.rank())}
    return pd.DataFrame({"feature": features} | shares)


def local_features(shares: pd.DataFrame) -> list[dict[str, Any]]:
    ways = shares.melt("feature", var_name="way", value_name="share")
    return ways[ways["share"] >= LOCAL].sort_values("share", ascending=False).to_dict("records")


def audit_sentence(findings: dict[str, Any]) -> str:
    rows = findings["audit"]
    listed = "; ".join(f"{row['factor']} {max(row['adjusted'], 0):.2f}" for row in rows)
    outcome = next((row["adjusted"] for row in rows if row["factor"] == OUTCOME), np.inf)
    notable = [row for row in rows if row["notable"]]
    rivals = [row["factor"] for row in notable if row["adjusted"] >= outcome]
    others = [row["factor"] for row in notable if row["adjusted"] < outcome]
    readings = [f"follow {listing(rivals)} at least as much as the outcome"] if rivals else []
    readings += [f"partly follow {listing(others)}"] if others else []
    reading = ", and ".join(readings) or "hardly follow how patients were recorded"
    line = f"The groups {reading} (adjusted mutual information: {listed})."
    ways = {"measured": "whether it is measured", "values": "its values"}
    if local := findings.get("site_features"):
        named = [f"{readable(r['feature'])} ({ways[r['way']]}, {r['share']:.0%})" for r in local]
        line += (
            " These largely reflect where a patient was treated, by the share of variance that "
            f"site explains: {listing(named)}."
        )
    return line


def audit_part(findings: dict[str, Any]) -> Part:
    caption = "Groups should follow illness, and not record keeping."
    return [audit_sentence(findings), Picture("audit", "What else the groups follow", caption)]
