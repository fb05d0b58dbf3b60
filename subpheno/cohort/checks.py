"""The check of a finished cohort, which catches a misread source whatever the cause."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.data import MIN_TRAINING, Cohort, names_death
from subpheno.errors import InputError
from subpheno.outcomes import doubtful_coding
from subpheno.outcomes.base import Outcome
from subpheno.outcomes.survival import CENSORED, EVENT
from subpheno.words import DAY, YEAR, format_duration

MAX_FOLLOW_UP = 120 * YEAR
MIN_COMPARED = 10  # patients on either side of a comparison


class Finding(NamedTuple):
    """Something about a cohort that is more often a mistake than a fact."""

    check: str  # one of `settings.sources.CHECKS`
    message: str  # what was found, and its usual remedy


def stop_on(findings: Iterator[Finding], accepted: Collection[str], source: str) -> None:
    """Raise an error for the first finding of step 00 that the user has not accepted."""
    for check, message in findings:
        if check not in accepted:
            raise InputError(f"{source}: {message} If the data are right, pass --accept {check}.")


def check_saved_cohort(cohort: Cohort, outcome: Outcome, path: Path, fitting: bool = True) -> None:
    """Check a dataset that step 00 did not build. New patients may have a single time step."""
    if cohort.description.provenance or len(cohort.X) < MIN_TRAINING:
        return
    findings = list(follow_up_findings(cohort.y, "Give the days from the end of the window."))
    doubt = doubtful_coding(outcome)
    if doubt and not cohort.description.competing_event:
        findings.append(Finding("outcome", doubt))
    has_values = ~np.isnan(cohort.X).all(axis=(0, 2))
    if fitting and len(has_values) > 1 and has_values.sum() == 1:
        findings.append(
            Finding(
                "steps",
                f"step {has_values.argmax() + 1} of {len(has_values)} holds all the values. Check "
                "the order of X's axes, or save that step alone.",
            )
        )
    for check, message in findings:
        if check not in cohort.description.accepted:
            raise InputError(
                f"{path}: {message} If the data are right, write "
                f'{{"accepted": ["{check}"]}} in {path.stem}.json.'
            )


def stay_findings(
    stays: pd.DataFrame, included: np.ndarray, outcome_name: str
) -> Iterator[Finding]:
    """Examine all the stays of a source, with the mask of those that the exclusions left."""
    if "overlaps" in stays and stays["overlaps"].mean() > 0.25:
        yield Finding(
            "patients",
            f"{stays['patient'].nunique():,} identifiers became {len(stays):,} stays whose windows "
            "overlap. Check --start_column, or name the stays with --stay_column.",
        )
    yield from _impossible_times(stays, outcome_name)
    outcome = stays["outcome"].to_numpy(float, na_value=np.nan)
    has_event = outcome == EVENT
    is_event_free = ~has_event & ~np.isnan(outcome)
    is_status = np.isin(outcome[is_event_free], (0, 2)).all()
    if is_status and min(has_event.sum(), is_event_free.sum()) >= MIN_COMPARED:
        kept = [included[has_event].mean(), included[is_event_free].mean()]
        if min(kept) < 0.1 and min(kept) < max(kept) / 8:
            yield Finding(
                "exclusions",
                f"the exclusions keep {kept[0]:.0%} of the patients with the event and "
                f"{kept[1]:.0%} of those without it. Check the columns that date the outcome and "
                "the end of the stay, their units and their missing-value codes.",
            )


def _impossible_times(stays: pd.DataFrame, outcome_name: str) -> Iterator[Finding]:
    remedy = "Check the columns that date the outcome, their units and their missing-value codes."
    times = stays.filter(["outcome_hours", "end_hours", "left_hours"]).astype(float)
    if times.columns.empty:
        return
    longest = times.max().max()
    if longest > MAX_FOLLOW_UP:
        yield Finding(
            "follow_up", f"a patient is followed for {format_duration(longest)}. {remedy}"
        )
    n_negative = (times.min(axis=1) < -DAY).sum()
    if n_negative > max(3, 0.1 * len(stays)):
        yield Finding("follow_up", f"{n_negative:,} stays end before they start. {remedy}")
    if names_death(outcome_name) and {"last_row_hours", "outcome_hours"} <= set(stays):
        dead = stays[stays["outcome"] == EVENT]
        n_late = (dead["last_row_hours"] > 1.5 * dead["outcome_hours"] + DAY).sum()
        if n_late >= max(MIN_COMPARED, len(dead) / 2):
            yield Finding(
                "follow_up",
                f"{n_late:,} of the {len(dead):,} patients who died have results long after their "
                f"death. {remedy}",
            )


def outcome_findings(y: np.ndarray | None) -> Iterator[Finding]:
    """Examine the outcomes of the included patients."""
    if y is None:
        return
    status = y if y.ndim == 1 else y[:, 0]
    status = status[~np.isnan(status)]
    if len(status) >= MIN_TRAINING and np.isin(status, (0, 1, 2)).all():
        n_events = (status == EVENT).sum()
        if n_events in (0, len(status)):
            yield Finding(
                "outcome",
                f"{'all' if n_events else 'none'} of the {len(status):,} patients had the event. "
                "Check --event_value, --no_event_value and the time of the outcome.",
            )
    yield from follow_up_findings(
        y, "Give the end of follow-up for survivors too, or pass --outcome_type binary."
    )


def follow_up_findings(y: np.ndarray | None, remedy: str) -> Iterator[Finding]:
    """Examine the times of a survival outcome."""
    if y is None or y.ndim == 1:
        return
    status, days = y[~np.isnan(y).any(axis=1)].T
    if days.max(initial=0) * DAY > MAX_FOLLOW_UP:
        longest = format_duration(days.max() * DAY)
        yield Finding("follow_up", f"a patient is followed for {longest}. {remedy}")
    censored = days[status == CENSORED]
    events = days[status == EVENT]
    if len(censored) >= max(MIN_TRAINING, 0.3 * len(days)):
        end = np.quantile(censored, 0.99)
        n_late = (events > 1.1 * end).sum()
        if n_late >= max(MIN_COMPARED, 0.15 * len(events)):
            yield Finding(
                "follow_up",
                "follow-up of the patients without the event ends by "
                f"{format_duration(end * DAY)}, yet {n_late:,} of {len(events):,} events come "
                f"later, so late risks would approach 100%. {remedy}",
            )
