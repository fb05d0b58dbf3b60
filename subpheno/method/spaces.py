"""The spaces in which the networks vote: one or both views of the measurements, on one scale.

K-means depends on the scale of what it is given, and a network's axes are arbitrary. So each
representation is first mapped linearly to a scale, with its longest axes first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

from subpheno.method.ensemble import Ensemble
from subpheno.method.members import Member
from subpheno.method.preprocess import MIN_SD, Scaler
from subpheno.outcomes.base import Outcome
from subpheno.parameters import LEVEL, VIEWS, Voting
from subpheno.study import Study

OWN_SCALE = "own"  # the representation's principal components, as they are
COMMON_SCALE = "common"  # the inputs and the risk that the representation predicts
TERMS = "terms"  # no representation, but the terms to which mixtures are fitted
MAX_OWN_AXES = 24
CHANCE_CHI2 = 9.0  # a prediction whose chi-squared statistic is lower is put down to chance

VoterKey = tuple[int, ...]  # the hidden dimensions of the members that vote as one


class Source(NamedTuple):
    """Where a partition's votes come from."""

    views: tuple[str, ...]
    scale: str

    @property
    def is_mixture(self) -> bool:
        return self.scale == TERMS


@dataclass(frozen=True)
class Space:
    """Each voter's representation of the same patients, with its map to the scale of `source`."""

    source: Source
    representations: dict[VoterKey, np.ndarray]  # [N, d]
    maps: dict[VoterKey, np.ndarray]  # [d, m]
    on_common_scale: frozenset[VoterKey]  # representations from other software cannot be

    def axes(self, voter: VoterKey, k: int) -> np.ndarray:
        """[d, m] the map on which K-means seeks k clusters.

        k centres span fewer than k dimensions, and on the common scale further axes only make the
        result less stable.
        """
        if voter in self.on_common_scale:
            return self.maps[voter][:, :k]
        return self.maps[voter]


@dataclass(frozen=True)
class DevelopmentSet:
    """The patients from whom the groups are made. The dicts are by hidden dimension."""

    X: np.ndarray  # [N, T, F] in clinical units
    scaler: Scaler
    strata: np.ndarray  # [N] of the outcome, which random halves keep in balance
    patient: np.ndarray  # [N] a number that one patient's rows share
    risk: np.ndarray  # [N] log-odds of the outcome, from the members that did not see the patient
    representations: dict[int, np.ndarray]
    members: dict[int, Member]  # none for the representations of other software

    @classmethod
    def of(
        cls,
        study: Study,
        rows: np.ndarray,
        ensemble: Ensemble | None,
        representations: Mapping[int, np.ndarray],
    ) -> "DevelopmentSet":
        """The study's `rows`. There is no `ensemble` if other software made all representations."""
        X = study.cohort.X[rows]
        members = ensemble.members if ensemble else []
        outcome = study.supervision[rows]
        of_rows = {n: z[rows] for n, z in representations.items()}
        with threadpool_limits(1):  # The last digit of a sum depends on the number of threads.
            risk = _risk(members, of_rows, rows, outcome)
        return cls(
            X=X,
            scaler=ensemble.scaler if ensemble else Scaler.fit(X),
            strata=outcome.strata,
            patient=study.cohort.patient[rows],
            risk=risk,
            representations=of_rows,
            members={member.hidden_dim: member for member in members},
        )

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: np.ndarray) -> "DevelopmentSet":
        """Some of the patients."""
        return replace(
            self,
            X=self.X[rows],
            strata=self.strata[rows],
            patient=self.patient[rows],
            risk=self.risk[rows],
            representations={n: z[rows] for n, z in self.representations.items()},
        )

    @property
    def has_all_networks(self) -> bool:
        """Whether a member made every representation, so that new patients can be placed."""
        return len(self.members) == len(self.representations)

    @property
    def views(self) -> tuple[str, ...]:
        """The views that there are representations of."""
        return tuple(view for view in VIEWS if self._in_view(view))

    def voters(self, views: Sequence[str]) -> list[VoterKey]:
        """Each member of the first view, with one of the second that trained on the same fold.

        So a voter sees both the levels and the trajectories, and is still out of bag for half of
        the patients. A member that has no such partner votes alone.
        """
        partners = [n for view in views[1:] for n in self._in_view(view)]
        voters: list[VoterKey] = []
        for n in self._in_view(views[0]):
            partner = next((other for other in partners if self._share_fold(n, other)), None)
            if partner is None:
                voters.append((n,))
            else:
                partners.remove(partner)
                voters.append((n, partner))
        return voters

    def space(self, source: Source, voters: Sequence[VoterKey], voting: Voting) -> Space:
        """Map the representations of `voters` to the source's scale."""
        representations = {key: joined(self.representations, key) for key in voters}
        maps = {}
        if source.scale == COMMON_SCALE:
            targets = self._common_targets(source.views, voting.risk_weight)
            for key, z in representations.items():
                if key[0] in self.members:
                    maps[key] = common_scale(z, targets)
        on_common_scale = frozenset(maps)
        for key in representations.keys() - on_common_scale:
            maps[key] = own_scale(representations[key])
        return Space(source, representations, maps, on_common_scale)

    def _common_targets(self, views: Sequence[str], risk_weight: float) -> np.ndarray:
        """[N, columns] whose distances are root-mean-square differences in inputs, and in risk."""
        inputs = [_between_patients(self.scaler.transform(self.X, view)) for view in views]
        cells = [view.reshape(len(self), -1) / view[0].size ** 0.5 for view in inputs]
        risk = (risk_weight * self.risk).astype(np.float32)
        return np.column_stack([*cells, risk])

    def _in_view(self, view: str) -> list[int]:
        """The representations of one view. Those of other software count as levels."""
        views = {n: member.view for n, member in self.members.items()}
        return [n for n in self.representations if views.get(n, LEVEL) == view]

    def _share_fold(self, first: int, second: int) -> bool:
        if first not in self.members:
            return False
        in_bag = self.members[first].in_bag
        other_in_bag = self.members[second].in_bag
        if in_bag is None or other_in_bag is None:
            return in_bag is other_in_bag
        return np.array_equal(in_bag, other_in_bag)


def joined(representations: Mapping[int, np.ndarray], voter: VoterKey) -> np.ndarray:
    """[N, d] the representations of a voter's members, side by side."""
    parts = [representations[n] for n in voter]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _between_patients(inputs: np.ndarray) -> np.ndarray:
    """[N, T, F] deviations from the mean trajectory, scaled to each feature's former size.

    Otherwise a feature with a steep trend that every patient shares would count for little.
    """
    deviations = inputs - inputs.mean(axis=0)
    variances = np.square(deviations).mean(axis=(0, 1)).clip(MIN_SD**2)
    return deviations * np.sqrt(np.square(inputs).mean(axis=(0, 1)) / variances)


def own_scale(z: np.ndarray) -> np.ndarray:
    """[d, m] the leading principal axes of z."""
    _, axes = np.linalg.eigh(np.atleast_2d(np.cov(z, rowvar=False)))
    return axes[:, ::-1][:, :MAX_OWN_AXES]


def common_scale(z: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[d, m] a map after which distance means the same in every representation.

    That distance is the one between the `targets` that the representation predicts.
    """
    z = (z - z.mean(axis=0)).astype(targets.dtype)
    gram = (z.T @ z).astype(float)
    penalty = 1e-3 * gram.diagonal().mean() + 1e-12
    coefficients = Ridge(penalty, fit_intercept=False).fit(z, targets).coef_.T.astype(float)
    basis, lengths, _ = np.linalg.svd(coefficients, full_matrices=False)
    scale = basis * lengths  # it gives the predictions' distances, in at most d coordinates
    _, principal_axes = np.linalg.eigh(scale.T @ gram @ scale)
    return scale @ principal_axes[:, ::-1]


def _risk(
    members: list[Member],
    representations: Mapping[int, np.ndarray],
    rows: np.ndarray,
    outcome: Outcome,
) -> np.ndarray:
    """[N] the log-odds of the outcome that the members give the study's `rows`."""
    if not members or not outcome.present:
        return np.zeros(len(rows))
    columns = []
    for member in members:
        z = representations[member.hidden_dim]
        columns.append((z - z.mean(axis=0)) @ member.risk_direction)
    log_odds = np.column_stack(columns)
    out_of_bag = [~member.in_bag[rows] for member in members if member.in_bag is not None]
    if not out_of_bag:
        return log_odds.mean(axis=1)
    views = np.array([member.view for member in members])
    return out_of_bag_risk(log_odds, np.column_stack(out_of_bag), views, outcome)


def out_of_bag_risk(
    log_odds: np.ndarray, out_of_bag: np.ndarray, views: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """[N] calibrated log-odds, from those of the [N, members] `log_odds` that are `out_of_bag`.

    They shrink to 0 where the networks predict no better than chance.
    """
    view_means = []
    for view in np.unique(views):
        counted = out_of_bag & (views == view)
        view_means.append((log_odds * counted).sum(axis=1) / np.maximum(counted.sum(axis=1), 1))
    scores = np.column_stack(view_means)
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0).clip(1e-9)
    if not outcome.varies:
        return np.zeros(len(scores))
    coefficients = outcome.linear_coefficients(scores).clip(0)
    if not coefficients.any():
        return np.zeros(len(scores))
    risk = scores @ coefficients
    chi2 = len(risk) * np.corrcoef(risk, outcome.residuals)[0, 1] ** 2
    return risk * max(0.0, 1 - CHANCE_CHI2 / chi2)
