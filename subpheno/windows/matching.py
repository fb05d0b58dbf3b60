"""Risk-set sampling: each case gets matched controls who are at risk on its date of diagnosis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.attrition import Attrition
from subpheno.cohort.binning import in_windows
from subpheno.data import INTERNAL_COLUMNS, Events
from subpheno.errors import InputError
from subpheno.settings.sources import Matching
from subpheno.windows.histories import Histories

N_RANDOM_CANDIDATES = 128  # tried before a full search, which keeps the running time linear
SECOND = 1 / 3600  # hours


@dataclass(frozen=True)
class MatchedSample:
    """Cases and their matched controls.

    Attributes
    ----------
    rows : DataFrame
        One row for each case or control, with its history (`stay`), its matched `set`, whether it
        is the `case`, its fold or split (`block`), and the case's `date` of diagnosis on the
        row's own clock.
    events : Events
        The events in the `span_hours` up to each row's date, with time 0 at the start of the span.
    span_hours : float
        How long everyone was observed before their date, at least.
    attrition : list of dict
        The steps that led from all patients to the cases.
    covariates : DataFrame
        The covariates that were matched on, with one row for every history.
    """

    rows: pd.DataFrame
    events: Events
    span_hours: float
    attrition: list[dict[str, Any]]
    covariates: pd.DataFrame

    def window(self, observation_days: float, prediction_days: float) -> Events:
        """Return the events in each row's observation window.

        The window ends on the index date, which is `prediction_days` before the diagnosis. It
        includes the index date, but never the moment of diagnosis.
        """
        index_hours = self.span_hours - prediction_days * 24
        start = index_hours - observation_days * 24
        end = min(index_hours, self.span_hours - SECOND)
        n_rows = len(self.rows)
        return in_windows(
            self.events, np.arange(n_rows), np.full(n_rows, start), np.full(n_rows, end)
        )


def match(
    histories: Histories, matching: Matching, days: float, block: np.ndarray, seed: int
) -> MatchedSample:
    """Draw matched controls for every eligible case.

    A patient is a control at most once, and may become a case later. Leaving such patients out
    would select controls by their future.

    Parameters
    ----------
    histories : Histories
        All patients.
    matching : Matching
        The covariates to match on, the caliper and the number of controls for each case.
    days : float
        How long every case and control must have been observed before the case's diagnosis.
    block : ndarray of shape (n_histories,)
        Each history's fold or split. A set is drawn within one block, so that no set and no
        patient spans two.
    seed : int
        The seed of the random draws.

    Returns
    -------
    MatchedSample
    """
    span_hours = days * 24
    covariates = _matching_covariates(histories, matching)
    attrition, eligible = _apply_exclusions(histories, covariates, days)

    # Continuous covariates are matched within a caliper, and all others exactly.
    numeric = covariates.select_dtypes("number")
    continuous = numeric.loc[:, numeric.nunique() > 2]
    scaled = (continuous / continuous.std()).to_numpy(float)
    exact = covariates.drop(columns=continuous.columns)
    exact[" block"] = block  # the space keeps this apart from a covariate called "block"

    controls_by_case: dict[int, list[int]] = {}
    strata = exact.groupby(list(exact)).indices.values()
    for number, members in enumerate(strata):
        rng = np.random.default_rng([seed, number])
        stays = members[eligible[members]]
        stratum = _Stratum(histories, stays, scaled, span_hours, matching.caliper)
        controls_by_case |= stratum.draw_controls(attrition.included, matching.controls, rng)
    is_matched = np.isin(np.arange(len(block)), list(controls_by_case))
    attrition.exclude("No control could be matched", ~is_matched)

    rows = _sample_rows(histories, controls_by_case)
    stay = rows["stay"].to_numpy()
    date = rows["date"].to_numpy()
    events = in_windows(histories.events, stay, date - span_hours, date)
    n_controls = len(rows) - len(controls_by_case)
    last_step = {
        "step": f"These cases with their {n_controls:,} controls",
        "excluded": 0,
        "remaining": len(rows),
    }
    steps = [*attrition.steps, last_step]
    return MatchedSample(rows.assign(block=block[stay]), events, span_hours, steps, covariates)


def _matching_covariates(histories: Histories, matching: Matching) -> pd.DataFrame:
    """Return the covariates that the user named, or by default age and sex where known."""
    not_covariates = ["id", "patient", "split", *INTERNAL_COLUMNS]
    available = histories.stays.drop(columns=not_covariates, errors="ignore")
    # Patients who are equally old at the origin are equally old on any shared date.
    age = histories.ages(np.arange(len(available)), histories.origin)
    if age is not None:
        available["age"] = age
    available = available.dropna(axis=1, how="all")
    if matching.match_on is None:
        return available.filter(["age", "sex"])

    column_of_name = {str(column).casefold(): column for column in available}
    if "sex" in available:
        column_of_name.setdefault("gender", "sex")
    requested = [name.casefold() for name in matching.match_on if name.casefold() != "none"]
    for name in requested:
        if name not in column_of_name:
            raise InputError(
                f"--match_on {name}: the patients have no such covariate, only: "
                f"{', '.join(available) or 'none'}. For a table, give covariates with --stays."
            )
    return available[[column_of_name[name] for name in dict.fromkeys(requested)]]


def _apply_exclusions(
    histories: Histories, covariates: pd.DataFrame, days: float
) -> tuple[Attrition, np.ndarray]:
    """Return the attrition of the cases, and whether each history may be a case or a control."""
    stays = histories.stays
    attrition = Attrition(len(stays), "Patients in the source")
    eligible = ~np.isnan(histories.first)

    if "first_stay" in stays:
        is_first_stay = stays["first_stay"].to_numpy(bool)
        if not is_first_stay.all():
            attrition.exclude("Not the patient's first stay", ~is_first_stay)
        eligible &= is_first_stay
    if "esrd" in stays and any(code.startswith("kdigo") for code in histories.targets):
        # Patients on chronic dialysis neither have acute kidney injury nor are at risk of it.
        has_esrd = (stays["esrd"] == 1).to_numpy()
        attrition.exclude("End-stage renal disease", has_esrd)
        eligible &= ~has_esrd

    has_target = histories.onset <= histories.last
    attrition.exclude("Never have the target (these can be controls)", ~has_target)
    observed_long_enough = histories.onset - histories.first >= days * 24
    attrition.exclude(f"Under {days:g} days of record before it", ~observed_long_enough)

    is_complete = covariates.notna().all(axis=1).to_numpy()
    if not is_complete.all():
        attrition.exclude("A covariate to match on is unknown", ~is_complete)
    return attrition, eligible & is_complete


class _Stratum:
    """The eligible histories that share a block and every exactly matched covariate.

    Members are sorted by the first continuous covariate, so those within a case's caliper on it
    are adjacent. Private methods refer to members by their position in that order.
    """

    def __init__(
        self,
        histories: Histories,
        stays: np.ndarray,
        scaled_covariates: np.ndarray,
        span_hours: float,
        caliper: float,
    ) -> None:
        has_continuous = scaled_covariates.shape[1] > 0
        sort_key = scaled_covariates[stays, 0] if has_continuous else np.zeros(len(stays))
        order = np.argsort(sort_key, kind="stable")
        self.sort_key = sort_key[order]
        self.stays = stays[order]
        self.covariates = scaled_covariates[self.stays]
        self.patient = histories.stays["patient"].iloc[self.stays].to_numpy()
        origin = histories.origin[self.stays]
        self.first = histories.first[self.stays] - origin
        self.last = histories.last[self.stays] - origin
        self.onset = histories.onset[self.stays] - origin
        self.unused = np.ones(len(stays), bool)
        self.span_hours = span_hours
        self.caliper = caliper

    def draw_controls(
        self, is_case: np.ndarray, n_controls: int, rng: np.random.Generator
    ) -> dict[int, list[int]]:
        """Return the controls of each case, as stays. Every case gets one before any gets two."""
        controls_by_case: dict[int, list[int]] = {}
        cases = list(rng.permutation(np.flatnonzero(is_case[self.stays])))
        for _ in range(n_controls):
            matched_cases = []
            for case in cases:
                candidates = self._find_candidates(case, rng)
                if len(candidates) == 0:
                    continue
                control = rng.choice(candidates)
                self.unused[control] = False
                controls = controls_by_case.setdefault(int(self.stays[case]), [])
                controls.append(int(self.stays[control]))
                matched_cases.append(case)
            cases = matched_cases
        return controls_by_case

    def _find_candidates(self, case: int, rng: np.random.Generator) -> np.ndarray:
        """Return valid controls from a random sample of neighbours, or else from all of them."""
        start = np.searchsorted(self.sort_key, self.sort_key[case] - self.caliper, side="left")
        stop = np.searchsorted(self.sort_key, self.sort_key[case] + self.caliper, side="right")
        candidates = self._valid_controls(case, rng.integers(start, stop, N_RANDOM_CANDIDATES))
        if len(candidates):
            return candidates
        return self._valid_controls(case, np.arange(start, stop))

    def _valid_controls(self, case: int, candidates: np.ndarray) -> np.ndarray:
        """Keep the unused candidates who are at risk on the case's date and within the caliper."""
        date = self.onset[case]
        observed_long_enough = self.first[candidates] <= date - self.span_hours
        at_risk = (self.last[candidates] >= date) & (self.onset[candidates] > date)
        candidates = candidates[self.unused[candidates] & observed_long_enough & at_risk]

        distances = abs(self.covariates[candidates] - self.covariates[case])
        within_caliper = (distances <= self.caliper).all(axis=1)
        other_patient = self.patient[candidates] != self.patient[case]
        return candidates[within_caliper & other_patient]


def _sample_rows(histories: Histories, controls_by_case: dict[int, list[int]]) -> pd.DataFrame:
    """List each case and then its controls, with the case's date on each one's own clock."""
    rows = []
    for set_number, (case, controls) in enumerate(sorted(controls_by_case.items())):
        shared_date = histories.onset[case] - histories.origin[case]
        for stay in (case, *controls):
            date = shared_date + histories.origin[stay]
            rows.append((stay, set_number, int(stay == case), date))
    table = pd.DataFrame(rows, columns=["stay", "set", "case", "date"])
    return table.astype({"stay": int, "case": int, "date": float})
