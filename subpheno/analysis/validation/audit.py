"""An audit of whether the groups reflect how patients were recorded, as opposed to their illness.

It measures the association of the groups with length of record, missing data and site, and gives
their association with the outcome for comparison.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score

from subpheno.analysis.validation.refits import MIN_SITE_PATIENTS
from subpheno.analysis.validation.simple_groupings import quantile_groups
from subpheno.outcomes.base import Outcome
from subpheno.patients import SMALL_CELL
from subpheno.report import Part, Picture
from subpheno.report.style import BLUE, GREY, new_figure
from subpheno.summaries import patient_means
from subpheno.words import listing, readable

# An adjusted mutual information (AMI) of this much is always pointed out. The number is small
# because groups whose mortality differs tenfold have an AMI with the outcome of less than 0.1.
NOTABLE_AMI = 0.05
# An AMI below this is never pointed out, even if that of the outcome is lower still.
NEGLIGIBLE_AMI = 0.01
# A feature is said to reflect the site if site explains at least this share of its variance.
SITE_VARIANCE_SHARE = 1 / 3
# A factor is examined only if this share of the patients differ from its commonest value.
MIN_UNUSUAL_SHARE = 0.02


class Factor(StrEnum):
    """What the groups are compared with. The values identify the rows in saved results."""

    RECORD_LENGTH = "length of record"
    MISSING_DATA = "amount of missing data"
    SITE = "site"
    OUTCOME = "the outcome, for comparison"


def audit(X: np.ndarray, outcome: Outcome, table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """Compute the mutual information between the groups and each `Factor`.

    Parameters
    ----------
    X : ndarray of shape (n_patients, n_steps, n_features)
        The measurements, with NaN for those that are missing.
    outcome : Outcome
        The patients' outcomes.
    table : DataFrame
        The patients' rows of data.csv. Its `site` column is used, if it has one.
    labels : ndarray of shape (n_patients,)
        The group of each patient.

    Returns
    -------
    DataFrame
        One row for each `factor`. `nmi` is the normalised mutual information, which is 0 for no
        association and 1 for identical partitions. `adjusted` is corrected for chance, which
        matters when there are many sites. A factor is `notable` if its AMI reaches NOTABLE_AMI, or
        if it reaches that of the outcome and is not negligible.
    """
    scores = {
        factor: _mutual_information(labels, levels)
        for factor, levels in _factor_levels(X, outcome, table).items()
    }
    threshold = NOTABLE_AMI
    if outcome.present:
        _, outcome_ami = scores[Factor.OUTCOME]
        threshold = np.clip(outcome_ami, NEGLIGIBLE_AMI, NOTABLE_AMI)

    rows = []
    for factor, (nmi, ami) in scores.items():
        notable = factor is not Factor.OUTCOME and ami >= threshold
        rows.append((factor.value, nmi, ami, notable))
    return pd.DataFrame(rows, columns=["factor", "nmi", "adjusted", "notable"])


def _factor_levels(
    X: np.ndarray, outcome: Outcome, table: pd.DataFrame
) -> dict[Factor, np.ndarray]:
    """Code each available factor as one integer for each patient, which is negative if unknown."""
    observed = ~np.isnan(X)
    step_has_values = observed.any(axis=2)
    n_empty_final_steps = step_has_values[:, ::-1].argmax(axis=1)
    missing_share = 1 - observed.mean(axis=(1, 2))
    all_patients = np.ones(len(X), bool)
    levels = {
        Factor.RECORD_LENGTH: X.shape[1] - n_empty_final_steps,
        Factor.MISSING_DATA: quantile_groups(missing_share, all_patients, 5),
    }
    for factor, values in (
        (Factor.RECORD_LENGTH, n_empty_final_steps),
        (Factor.MISSING_DATA, missing_share),
    ):
        n_unusual = len(X) - pd.Series(values).value_counts().max()
        if n_unusual < max(SMALL_CELL, MIN_UNUSUAL_SHARE * len(X)):
            levels[factor] = np.zeros(len(X), int)  # So few patients cannot shape the groups.
    if X.shape[1] == 1:
        del levels[Factor.RECORD_LENGTH]
    if "site" in table:
        levels[Factor.SITE], _ = pd.factorize(table["site"])
    if outcome.present:
        levels[Factor.OUTCOME] = outcome.strata
    return levels


def _mutual_information(labels: np.ndarray, levels: np.ndarray) -> tuple[float, float]:
    """Compute the normalised and the adjusted mutual information where the level is known."""
    is_known = levels >= 0
    labels = labels[is_known]
    levels = levels[is_known]
    if len(set(levels)) < 2:
        return 0.0, 0.0
    return normalized_mutual_info_score(labels, levels), adjusted_mutual_info_score(labels, levels)


def variance_explained_by_site(
    X: np.ndarray, site: pd.Series, features: Sequence[str]
) -> pd.DataFrame:
    """Compute the share of each feature's variance that site explains, corrected for chance.

    Parameters
    ----------
    X : ndarray of shape (n_patients, n_steps, n_features)
        The measurements, with NaN for those that are missing.
    site : Series of length n_patients
        The site of each patient. Patients whose site is unknown are left out.
    features : sequence of str
        The names of the features.

    Returns
    -------
    DataFrame
        One row for each `feature`. `measured` is the share of variance in whether a patient has
        the feature at all, and `values` is the share in the ranks of the patients' means.
    """
    site_codes, _ = pd.factorize(site)
    has_site = site_codes >= 0
    site_codes = site_codes[has_site]
    means = pd.DataFrame(patient_means(X))[has_site]
    return pd.DataFrame(
        {
            "feature": features,
            "measured": _variance_explained(means.notna().astype(float), site_codes),
            "values": _variance_explained(means.rank(), site_codes),
        }
    )


def _variance_explained(table: pd.DataFrame, site_codes: np.ndarray) -> np.ndarray:
    """Compute the adjusted R² of site for each column, or NaN if it has too few values."""
    by_site = table.groupby(site_codes)
    n_sites = (by_site.count() > 0).sum()
    degrees_of_freedom = table.count() - n_sites
    residuals = table - by_site.transform("mean")
    within_variance = residuals.pow(2).sum() / degrees_of_freedom
    adjusted_r2 = 1 - within_variance / table.var()
    return adjusted_r2.where(degrees_of_freedom >= MIN_SITE_PATIENTS).clip(0).round(3).to_numpy()


def site_dependent_features(shares: pd.DataFrame) -> list[dict[str, Any]]:
    """Select the features that largely reflect the site.

    Parameters
    ----------
    shares : DataFrame
        The result of `variance_explained_by_site`.

    Returns
    -------
    list of dict
        Records from the largest `share` of variance down. Each names the `feature`, and as `way`
        the column of `shares` from which it came.
    """
    long_table = shares.melt("feature", var_name="way", value_name="share")
    selected = long_table[long_table["share"] >= SITE_VARIANCE_SHARE]
    return selected.sort_values("share", ascending=False).to_dict("records")


def audit_sentence(findings: dict[str, Any]) -> str:
    """Describe the audit in the findings of step 03."""
    rows = findings["audit"]
    scores = "; ".join(f"{row['factor']} {max(row['adjusted'], 0):.2f}" for row in rows)
    text = f"The groups {_describe_associations(rows)} (adjusted mutual information: {scores})."
    if site_dependent := findings["site_features"]:
        descriptions = [_describe_site_feature(row) for row in site_dependent]
        text += (
            " Site explains at least a third of the variance of these variables: "
            f"{listing(descriptions)}."
        )
    return text


def _describe_associations(rows: list[dict[str, Any]]) -> str:
    """Say which notable factors the groups follow, in comparison with the outcome."""
    ami_by_factor = {row["factor"]: row["adjusted"] for row in rows}
    outcome_ami = ami_by_factor.get(Factor.OUTCOME, np.inf)
    notable = [row for row in rows if row["notable"]]
    stronger = [row["factor"] for row in notable if row["adjusted"] >= outcome_ami]
    weaker = [row["factor"] for row in notable if row["adjusted"] < outcome_ami]
    clauses = []
    if stronger:
        clauses.append(
            f"are associated with {listing(stronger)} at least as strongly as with the outcome"
        )
    if weaker:
        clauses.append(f"are partly associated with {listing(weaker)}")
    if not clauses:
        return "show little association with how patients were recorded"
    return ", and ".join(clauses)


def _describe_site_feature(row: dict[str, Any]) -> str:
    """Describe one record from `site_dependent_features`."""
    aspects = {"measured": "whether it is measured", "values": "its values"}
    return f"{readable(row['feature'])} ({aspects[row['way']]}, {row['share']:.0%})"


def audit_part(findings: dict[str, Any]) -> Part:
    """Build the part of the report on the audit, from the findings of step 03."""
    caption = (
        "Groups should reflect illness, and not how patients were recorded. Adjusted mutual "
        "information is 0 for no association and 1 for identical partitions."
    )
    title = "Association of the groups with recording practice"
    return [audit_sentence(findings), Picture("audit", title, caption)]


def plot_audit(table: pd.DataFrame) -> Figure:
    """Draw a bar for the adjusted mutual information of each factor in the result of `audit`."""
    figure = new_figure(1 + 0.3 * len(table), 5.4)
    axes = figure.subplots()
    colours = np.where(table["factor"] == Factor.OUTCOME.value, GREY, BLUE)
    bars = axes.barh(table["factor"], table["adjusted"].clip(0), height=0.6, color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="Adjusted mutual information with the groups")
    axes.invert_yaxis()
    return figure
