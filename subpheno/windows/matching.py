"""Cases, and controls drawn from those who are at risk on each case's date."""

import difflib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.admission import Attrition
from subpheno.cohort.binning import in_windows
from subpheno.cohort.kdigo import stages
from subpheno.data import BOOKKEEPING, Events, Records
from subpheno.errors import InputError
from subpheno.settings import Matching
from subpheno.words import YEAR

PROBES = 128  # candidates tried at random before all are, which keeps the time linear
SECOND = 1 / 3600


@dataclass(frozen=True)
class Histories:
    """Times are hours on each history's own clock. `time - zero` is comparable between patients."""

    stays: pd.DataFrame
    events: Events  # without the target's codes, which are never features
    targets: list[str]
    onset: np.ndarray  # [S] the first target event; infinite where there is none
    first: np.ndarray  # [S] when observation starts; NaN without any event
    last: np.ndarray  # [S] when it ends
    zero: np.ndarray  # [S] 0 on a shared calendar, else `first`
    calendar: bool

    def ages(self, stay: np.ndarray, at: np.ndarray) -> np.ndarray | None:
        """Age at the times `at` where birth dates are known, else the age as it was recorded."""
        if "born_hours" in self.stays and self.stays["born_hours"].notna().any():
            return (at - self.stays["born_hours"].to_numpy(float)[stay]) / YEAR
        return self.stays["age"].to_numpy(float)[stay] if "age" in self.stays else None


def histories(records: Records, matching: Matching) -> Histories:
    stays, events = records.stays, _with_stages(records.events) if records.aki else records.events
    targets = target_codes(events.codes, matching.target or ())
    is_target = events.has(*targets)
    onset = np.full(len(stays), np.inf)
    met = is_target & (events.value != 0)  # a 0 records that the patient does not have it
    dated = events.time[met]
    if records.billed:  # the stay in which it was diagnosed must not predict it
        admitted = events.take(events.has("admission"))
        last = (
            np.searchsorted(admitted.stay + 1j * admitted.time, events.stay[met] + 1j * dated) - 1
        )
        billed = np.array([code.startswith("icd") for code in events.codes])[events.code[met]]
        dated = np.where(
            billed & (admitted.stay[last] == events.stay[met]), admitted.time[last], dated
        )
    np.minimum.at(onset, events.stay[met], dated)
    bounds = np.searchsorted(events.stay, np.arange(len(stays) + 1, dtype=events.stay.dtype))
    seen = np.diff(bounds) > 0
    first = np.where(seen, events.time[bounds[:-1].clip(max=len(events) - 1)], np.nan)
    last = np.where(seen, events.time[bounds[1:] - 1], np.nan)
    if "start_hours" in stays:
        first = np.where(seen, stays["start_hours"].to_numpy(float), np.nan)
        last = np.where(seen, stays["end_hours"].to_numpy(float), np.nan)
    in_future = np.nanmedian(last) > time.time() / 3600 + YEAR  # as de-identified dates often are
    calendar = records.calendar and not matching.shifted_dates and not in_future
    zero = np.zeros(len(stays)) if calendar else first
    return Histories(stays, events.take(~is_target), targets, onset, first, last, zero, calendar)


def target_codes(codes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A code stands for itself and its subcodes. With a star, or if it is no code, it is a prefix.

    >>> codes = ["I50", "I50.9", "I501", "E119"]
    >>> target_codes(codes, ["i50"]), target_codes(codes, ["I50*", "E11"])
    (['I50', 'I50.9'], ['E119', 'I50', 'I50.9', 'I501'])
    """
    folded = {code: code.casefold() for code in codes}
    found: set[str] = set()
    for name in wanted:
        key = name.casefold()
        prefixes = (f"{key}.", f"{key}/") if key in folded.values() else (key.removesuffix("*"),)
        found |= {code for code, own in folded.items() if own == key or own.startswith(prefixes)}
    if not found:
        key = wanted[0].casefold().removesuffix("*")
        near = [code for code, own in folded.items() if key in own][:5]
        near = near or difflib.get_close_matches(wanted[0], codes, 5, 0.3) or list(codes[:5])
        raise InputError(
            f"no event has the code {' or '.join(wanted)}. Codes look like {', '.join(near)}."
        )
    return sorted(found)


def _with_stages(events: Events) -> Events:
    """Add `kdigo1`, `kdigo2` and `kdigo3` wherever a record is at that stage or higher."""
    staged = stages(events)
    added = pd.concat(staged[staged["stage"] >= s].assign(code=s - 1) for s in (1, 2, 3))
    codes = [*events.codes, "kdigo1", "kdigo2", "kdigo3"]
    return Events.build(
        np.r_[events.stay, added["stay"]],
        np.r_[events.time, added["time"]],
        pd.Categorical.from_codes(np.r_[events.code, added["code"] + len(events.codes)], codes),
        np.r_[events.value, np.full(len(added), np.nan)],
    )


@dataclass(frozen=True)
class Sample:
    """`rows` has `stay`, `set`, `case`, `block` and the diagnosis `date` on that stay's clock."""

    rows: pd.DataFrame
    events: Events  # of each row's `span` hours before its date, which start at time 0
    span: float
    attrition: list[dict[str, Any]]  # of the cases
    covariates: pd.DataFrame  # that were matched on, for every history

    def window(self, observation_days: float, prediction_days: float) -> Events:
        """Each row's observation window. It takes in the index date but never the diagnosis."""
        index, n = self.span - prediction_days * 24, len(self.rows)
        start, end = index - observation_days * 24, min(index, self.span - SECOND)
        return in_windows(self.events, np.arange(n), np.full(n, start), np.full(n, end))


def match(
    histories: Histories, matching: Matching, days: float, block: np.ndarray, seed: int
) -> Sample:
    """Everyone in the sample was observed for `days` before their date.

    A set is drawn within one `block` (a fold or a split), so no set and no patient spans two. A
    patient is a control at most once, and may be a case later: leaving such patients out would
    choose controls by their future.
    """
    h, span = histories, days * 24
    covariates = _covariates(h, matching)
    attrition = Attrition(len(h.stays), "Patients in the source")
    eligible = (
        h.stays["first_stay"].to_numpy(bool)
        if "first_stay" in h.stays
        else np.ones(len(block), bool)
    )
    if not eligible.all():
        attrition.exclude("Not the patient's first stay", ~eligible)
    if "esrd" in h.stays and any(code.startswith("kdigo") for code in h.targets):
        chronic = (
            h.stays["esrd"] == 1
        ).to_numpy()  # chronic dialysis is not AKI, nor at risk of it
        attrition.exclude("End-stage renal disease", chronic)
        eligible = eligible & ~chronic
    attrition.exclude("Never have the target (these can be controls)", ~(h.onset <= h.last))
    attrition.exclude(f"Under {days:g} days of record before it", ~(h.onset - h.first >= span))
    complete = covariates.notna().all(axis=1).to_numpy()
    if not complete.all():
        attrition.exclude("A covariate to match on is unknown", ~complete)

    numeric = covariates.select_dtypes("number")
    numeric = numeric.loc[:, numeric.nunique() > 2]
    scaled = (numeric / numeric.std()).to_numpy(float)
    exact = covariates.drop(columns=numeric.columns).assign(**{" block": block})
    usable = eligible & complete & ~np.isnan(h.first)
    sets: dict[int, list[int]] = {}
    for number, pool in enumerate(exact.groupby(list(exact)).indices.values()):
        rng = np.random.default_rng([seed, number])
        sets |= _draw(h, pool[usable[pool]], attrition.kept, scaled, span, matching, rng)
    attrition.exclude("No control could be matched", ~np.isin(np.arange(len(block)), list(sets)))

    members = [
        (stay, number, int(stay == case), h.onset[case] - h.zero[case] + h.zero[stay])
        for number, (case, controls) in enumerate(sorted(sets.items()))
        for stay in (case, *controls)
    ]
    rows = pd.DataFrame(members, columns=["stay", "set", "case", "date"]).astype(
        {"stay": int, "case": int, "date": float}
    )
    stay, date = rows["stay"].to_numpy(), rows["date"].to_numpy()
    cases = len(sets)
    steps = [
        *attrition.steps,
        {
            "step": f"These cases with their {len(rows) - cases:,} controls",
            "excluded": 0,
            "remaining": len(rows),
        },
    ]
    events = in_windows(h.events, stay, date - span, date)
    return Sample(rows.assign(block=block[stay]), events, span, steps, covariates)


def _draw(
    h: Histories,
    pool: np.ndarray,
    is_case: np.ndarray,
    scaled: np.ndarray,
    span: float,
    matching: Matching,
    rng: np.random.Generator,
) -> dict[int, list[int]]:
    """Controls by case, in one stratum. Every case gets one before any gets a second."""
    key = scaled[pool, 0] if scaled.shape[1] else np.zeros(len(pool))
    order = np.argsort(key, kind="stable")
    pool, key = pool[order], key[order]
    first, last, onset = (times[pool] - h.zero[pool] for times in (h.first, h.last, h.onset))
    free, values, patient = (
        np.ones(len(pool), bool),
        scaled[pool],
        h.stays["patient"].iloc[pool].to_numpy(),
    )
    sets: dict[int, list[int]] = {}
    waiting = list(rng.permutation(np.flatnonzero(is_case[pool])))
    for _ in range(matching.controls):
        served = []
        for case in waiting:
            low = np.searchsorted(key, key[case] - matching.caliper, "left")
            high = np.searchsorted(key, key[case] + matching.caliper, "right")
            for probing in (True, False):
                c = rng.integers(low, high, PROBES) if probing else np.arange(low, high)
                c = c[
                    free[c]
                    & (first[c] <= onset[case] - span)
                    & (last[c] >= onset[case])
                    & (onset[c] > onset[case])
                ]
                c = c[
                    (abs(values[c] - values[case]) <= matching.caliper).all(axis=1)
                    & (patient[c] != patient[case])
                ]
                if len(c):
                    control = rng.choice(c)
                    free[control] = False
                    sets.setdefault(int(pool[case]), []).append(int(pool[control]))
                    served.append(case)
                    break
        waiting = served
    return sets


def _covariates(h: Histories, matching: Matching) -> pd.DataFrame:
    known = h.stays.drop(columns=["id", "patient", "split", *BOOKKEEPING], errors="ignore")
    if (age := h.ages(np.arange(len(known)), h.zero)) is not None:
        known["age"] = age  # patients who are equally old at zero are so on any shared date
    known = known.dropna(axis=1, how="all")
    if matching.match_on is None:
        return known.filter(["age", "sex"])
    names = {str(name).casefold(): name for name in known}
    names = ({"gender": "sex"} if "sex" in known else {}) | names
    wanted = [name.casefold() for name in matching.match_on if name.casefold() != "none"]
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"--match_on {missing[0]}: the patients have no such covariate, only: "
            f"{', '.join(known) or 'none'}. For a table, give covariates with --stays."
        )
    return known[[names[name] for name in dict.fromkeys(wanted)]]
