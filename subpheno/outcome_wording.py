"""The words that describe each kind of outcome. The statistics are in `subpheno.outcomes`."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from subpheno.data import Cohort
from subpheno.disclosure import SUPPRESSED
from subpheno.outcomes.base import MIN_EVENTS, MIN_PER_COEFFICIENT, Outcome
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival
from subpheno.patients import SMALL_CELL
from subpheno.words import (
    DAY,
    NOT_ESTIMABLE,
    format_count,
    format_duration,
    format_interval,
    format_number,
    is_finite,
    readable,
    sentence_case,
)

# The two lines of the cell of a group that is too small to report.
WITHHELD = (SUPPRESSED, f"fewer than {SMALL_CELL} patients")
# The outcomes whose rate has a name of its own.
RATE_NAMES = {"death": "Mortality", "hospital death": "Hospital mortality"}
# The names of columns that are likely to hold the length of follow-up.
FOLLOW_UP_COLUMN = re.compile(
    r"(?i).*(follow.?up(?!_death)|censor|time_to|days_to|survival).*|fu_?(time|days)"
    r"|(outcome|hospital)_days|years|months|days|time"
)


@dataclass(frozen=True)
class Wording:
    """The words for an outcome. This base class also serves a study that has no outcome.

    Attributes
    ----------
    outcome : Outcome
        The outcome that is described.
    measure : str
        The name of the statistic that `Outcome.concordance` computes.
    measure_in_full : str
        That name as it first appears, with its article.
    ordering : str
        What the groups are numbered by.
    learning : str
        The name of the loss that the supervisor is trained with.
    effect : str
        The name of the effect that `Outcome.regress` estimates.
    model : str
        The name of the regression model that estimates it.
    """

    outcome: Outcome

    measure: ClassVar[str] = "C-index"
    measure_in_full: ClassVar[str] = "a concordance index (C-index)"
    ordering: ClassVar[str] = "decreasing size"
    learning: ClassVar[str] = ""
    effect: ClassVar[str] = ""
    model: ClassVar[str] = ""

    @property
    def quantity(self) -> str:
        """What a `cell` estimates."""
        return ""

    @property
    def subject(self) -> str:
        """The `quantity` as the subject of a sentence."""
        if self.quantity in RATE_NAMES.values():
            return self.quantity
        return f"The {self.quantity[:1].lower()}{self.quantity[1:]}"

    @property
    def horizon(self) -> str:
        """The time at which the risk of a survival outcome is given."""
        return format_duration(DAY * self.outcome.survival.horizon)

    @property
    def requirement(self) -> str:
        """A sentence that says when an effect is not estimable."""
        sides = f"at least {SMALL_CELL} patients"
        units = "patients"
        if self.outcome.effect_is_ratio:
            sides += f", {MIN_EVENTS} expected events and one observed event"
            units = "events"
        return (
            f"An estimate is given only if each side of the comparison has {sides}, and an "
            f"adjusted one only with {MIN_PER_COEFFICIENT} {units} for each coefficient, because "
            "intervals are unreliable in smaller samples."
        )

    @property
    def heading(self) -> str:
        """The heading of a column of `cell`s."""
        has_interval = self.outcome.present and self.outcome.absolute
        return f"{self.quantity} (95% CI)" if has_interval else self.quantity

    def cell(self, row: Any) -> tuple[str, str]:
        """Describe a row of `Outcome.table` in two lines: the estimate, and what it is based on."""
        if not is_finite(row.events):
            return WITHHELD
        rate = format_interval(row.rate, row.low, row.high, ".1%")
        return rate, f"{row.events:,.0f} of {row.patients:,.0f}"

    def brief(self, row: Any) -> str:
        """Describe a row of `Outcome.table` by its estimate alone."""
        if not is_finite(row.rate):
            return NOT_ESTIMABLE
        return f"{row.rate:.1%}" if row.rate < 0.095 else f"{row.rate:.0%}"

    @property
    def tally(self) -> str:
        """A sentence that summarises the outcomes of all patients."""
        return "There is no outcome."

    def caveat(self, cohort: Cohort) -> str:
        """Return the warning that must accompany `Outcome.table`, or "" if there is none."""
        return ""


class BinaryWording(Wording):
    """The words for a binary outcome."""

    measure = "AUROC"
    measure_in_full = "an area under the receiver operating characteristic curve (AUROC)"
    ordering = "increasing risk of the outcome"
    learning = "binary cross-entropy"
    effect = "relative risk"
    model = "Poisson regression with robust standard errors"

    @property
    def quantity(self) -> str:
        name = self.outcome.name
        return RATE_NAMES.get(name, f"Risk of {name}")

    @property
    def tally(self) -> str:
        return f"{_event_count(self.outcome)}."

    def caveat(self, cohort: Cohort) -> str:
        """Warn if a column suggests that patients were followed for unequal lengths of time."""
        if cohort.description.is_hospital_death:
            return ""
        for name, column in cohort.table.select_dtypes("number").items():
            follow_up = column[self.outcome.y == 0].dropna()
            if not FOLLOW_UP_COLUMN.fullmatch(str(name)) or follow_up.empty:
                continue
            short, long = follow_up.quantile([0.1, 0.9])
            if short < 0.8 * long:
                return (
                    "Follow-up is unequal. Among patients without the outcome, the column "
                    f'"{readable(str(name))}" ranges from {format_number(short)} to '
                    f"{format_number(long)} (10th to 90th centile), and these risks do not allow "
                    "for that. If the outcome could have happened later, give it with its time as "
                    'a survival outcome. If it is death in hospital, name it "hospital death".'
                )
        return ""


class MatchedWording(BinaryWording):
    """The words for cases and their matched controls, which give counts and never risks."""

    outcome: Matched

    ordering = "increasing share of cases"
    effect = "odds ratio"
    model = "conditional logistic regression within the matched sets"

    @property
    def quantity(self) -> str:
        return f"Cases of {self.outcome.name}"

    def cell(self, row: Any) -> tuple[str, str]:
        if not is_finite(row.events):
            return WITHHELD
        return format_count(row.events, "case"), format_count(row.patients - row.events, "control")

    def brief(self, row: Any) -> str:
        return f"{row.events:,.0f} of {row.patients:,.0f}"

    def caveat(self, cohort: Cohort) -> str:
        caveat = "Cases were matched with controls, so the share of cases is not an absolute risk."
        if self.outcome.sets is None:
            caveat += " For odds ratios within the sets, add set_id to data.csv."
        return caveat


class SurvivalWording(Wording):
    """The words for a time to an event."""

    outcome: Survival

    ordering = "increasing hazard of the outcome"
    learning = "proportional hazards likelihood"
    effect = "hazard ratio"
    model = "Cox regression with Efron's method for ties"

    @property
    def quantity(self) -> str:
        return f"Risk of {self.outcome.name} at {self.horizon}"

    def cell(self, row: Any) -> tuple[str, str]:
        if not is_finite(row.events):
            return WITHHELD
        risk = format_interval(row.rate, row.low, row.high, ".1%")
        n_events = getattr(row, "events_by_horizon", None)  # An earlier model may not have it.
        if not is_finite(n_events):
            return risk, format_count(row.patients, "patient")
        return risk, f"{format_count(n_events, 'event')} in {row.patients:,.0f}"

    @property
    def tally(self) -> str:
        counts = _event_count(self.outcome)
        if self.outcome.competing:
            counts += f", and a competing event in {self.outcome.competing:,}"
        longest_follow_up = format_duration(DAY * np.nanmax(self.outcome.days))
        return f"{counts}, during follow-up of up to {longest_follow_up}."


class ContinuousWording(Wording):
    """The words for a continuous outcome."""

    ordering = "increasing mean outcome"
    learning = "squared error of its normal scores"
    effect = "difference"
    model = "linear regression with robust standard errors"

    @property
    def quantity(self) -> str:
        return f"Mean of {self.outcome.name}"

    def cell(self, row: Any) -> tuple[str, str]:
        if not is_finite(row.mean):
            return WITHHELD
        mean = format_interval(row.mean, row.low, row.high, "")
        return mean, f"SD {format_number(row.sd)}, {format_count(row.patients, 'patient')}"

    def brief(self, row: Any) -> str:
        return format_number(row.mean)

    @property
    def tally(self) -> str:
        lower, median, upper = np.nanquantile(self.outcome.y, [0.25, 0.5, 0.75])
        return (
            f"The median of {self.outcome.name} was {format_number(median)}, with quartiles of "
            f"{format_number(lower)} and {format_number(upper)}."
        )


WORDING_BY_KIND: dict[str, type[Wording]] = {
    Outcome.kind: Wording,
    Binary.kind: BinaryWording,
    Matched.kind: MatchedWording,
    Survival.kind: SurvivalWording,
    Continuous.kind: ContinuousWording,
}


def wording_of(outcome: Outcome) -> Wording:
    """Return the words that describe an outcome.

    >>> wording = wording_of(Binary(np.array([1, 0, 0]), "sepsis"))
    >>> wording.heading, wording.tally
    ('Risk of sepsis (95% CI)', 'Sepsis occurred in 1 of 3 patients.')
    """
    return WORDING_BY_KIND[outcome.kind](outcome)


def time_origin(cohort: Cohort) -> str:
    """Name the moment from which the times of a survival outcome count."""
    if cohort.window_hours:
        return f"the end of the observation window ({format_duration(cohort.window_hours)})"
    return "baseline" if cohort.X.shape[1] == 1 else "the end of the observation window"


def _event_count(outcome: Outcome) -> str:
    """Say how many of the patients with a known outcome had the event, without a full stop."""
    name = sentence_case(outcome.name)
    return f"{name} occurred in {outcome.events:,} of {outcome.known.sum():,} patients"
