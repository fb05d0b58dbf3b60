"""Cases, and controls drawn from those who are at risk on each case's date."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from subpheno.features.attrition import Attrition
from subpheno.features.histories import Histories
from subpheno.features.windows import in_windows
from subpheno.schema.cohort_settings import Matching
from subpheno.schema.data import BOOKKEEPING, Events
from subpheno.schema.errors import InputError
from subpheno.statistics.profile import profile

PROBES = 128  # candidates tried at random before all are, which keeps the time linear
SECOND = 1 / 3600


@dataclass(frozen=True)
class Sample:
    """`rows` has `stay`, `set`, `case`, `block` and the diagnosis `date` on that stay's clock."""

    rows: pd.DataFrame
    events: Events  # of each row's `span` hours before its date, which start at time 0
    span: float
    attrition: list[dict[str, Any]]  # of the cases
    balance: pd.DataFrame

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
    return Sample(
        rows.assign(block=block[stay]), events, span, steps, _balance(h, covariates, rows)
    )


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
    known = h.stays.drop(columns=["id", "patient", *BOOKKEEPING], errors="ignore")
    if (age := h.ages(np.arange(len(known)), h.zero)) is not None:
        known["age"] = age  # patients who are equally old at zero are so on any shared date
    known = known.dropna(axis=1, how="all")
    if matching.match_on is None:
        return known.filter(["age", "sex"])
    names = {str(name).casefold(): name for name in known}
    wanted = [name.casefold() for name in matching.match_on if name.casefold() != "none"]
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"--match_on {missing[0]}: the patients have no such covariate, only: "
            f"{', '.join(known) or 'none'}. For a table, give covariates with --stays."
        )
    return known[[names[name] for name in dict.fromkeys(wanted)]]


def _balance(h: Histories, covariates: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Standardised differences of cases from everyone else, and from their controls."""
    stay, date = rows["stay"].to_numpy(), rows["date"].to_numpy()
    after = covariates.iloc[stay].assign(**{"days of record": (date - h.first[stay]) / 24})
    if "age" in after:
        after["age"] = h.ages(stay, date)
    sides = profile(after, 1 - rows["case"].to_numpy(), 2).set_index(["variable", "level"])
    sides["value"] = sides["median"].fillna(sides["share"])
    cases, controls = (sides[sides["group"] == group] for group in ("S1", "S2"))
    before = (
        profile(covariates, np.isinf(h.onset).astype(int), 1)
        .query("group == 'S1'")
        .set_index(["variable", "level"])
    )
    columns = {
        "cases": cases["value"],
        "controls": controls["value"],
        "smd_before": before["smd"].reindex(cases.index),
        "smd": cases["smd"],
    }
    return pd.DataFrame(columns).astype(float).reset_index()
