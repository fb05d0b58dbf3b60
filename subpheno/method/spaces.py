"""The spaces in which the members vote: one view of the measurements, on one scale.

K-means depends on the scale of what it is given, and a network's axes are arbitrary. So each
representation is first mapped linearly to one of three scales, with its longest axes first.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from subpheno.method.ensemble import Ensemble
from subpheno.method.members import Member
from subpheno.method.preprocess import Scaler
from subpheno.outcomes.base import Outcome
from subpheno.parameters import LEVEL, Voting
from subpheno.study import Study

OWN_SCALE = "own"  # the representation's principal components, as they are
WHITENED_SCALE = "whitened"  # the first few of them, with equal variance
COMMON_SCALE = "common"  # the inputs and the risk that the representation predicts
MAX_OWN_AXES = 24
N_WHITENED_AXES = 8
CHANCE_CHI2 = 9.0  # a prediction whose chi-squared statistic is lower is put down to chance


class Source(NamedTuple):
    """Where a partition's votes come from."""

    views: tuple[str, ...]
    scale: str


@dataclass(frozen=True)
class Space:
    """Representations of the same patients, each with its map to the scale of `source`.

    The dicts are by hidden dimension.
    """

    source: Source
    representations: dict[int, np.ndarray]  # [N, d]
    maps: dict[int, np.ndarray]  # [d, m]
    on_common_scale: frozenset[int]  # representations from other software cannot be

    def axes(self, hidden_dim: int, k: int) -> np.ndarray:
        """[d, m] the map on which K-means seeks k clusters.

        k centres span fewer than k dimensions, and on the common scale further axes only make the
        result less stable.
        """
        if hidden_dim in self.on_common_scale:
            return self.maps[hidden_dim][:, :k]
        return self.maps[hidden_dim]


@dataclass(frozen=True)
class DevelopmentSet:
    """The patients from whom the groups are made. The dicts are by hidden dimension."""

    X: np.ndarray  # [N, T, F] in clinical units
    scaler: Scaler
    outcome: Outcome
    patient: np.ndarray  # [N] a number that one patient's rows share
    representations: dict[int, np.ndarray]
    members: dict[int, Member]  # none for the representations of other software
    out_of_bag: dict[int, np.ndarray]  # [N] whom each never saw; empty if no one was hidden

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
        return cls(
            X=X,
            scaler=ensemble.scaler if ensemble else Scaler.fit(X),
            outcome=study.supervision[rows],
            patient=study.cohort.patient[rows],
            representations={n: z[rows] for n, z in representations.items()},
            members={member.hidden_dim: member for member in members},
            out_of_bag={m.hidden_dim: ~m.in_bag[rows] for m in members if m.in_bag is not None},
        )

    def __len__(self) -> int:
        return len(self.X)

    def take(self, rows: np.ndarray, hidden_dims: Iterable[int] | None = None) -> "DevelopmentSet":
        """Some of the patients, with all the representations or only some."""
        kept = self.representations if hidden_dims is None else hidden_dims
        return DevelopmentSet(
            X=self.X[rows],
            scaler=self.scaler,
            outcome=self.outcome[rows],
            patient=self.patient[rows],
            representations={n: self.representations[n][rows] for n in kept},
            members=self.members,
            out_of_bag={n: mask[rows] for n, mask in self.out_of_bag.items()},
        )

    def hidden_dims(self, view: str) -> list[int]:
        """The representations of one view. Those of other software count as levels."""
        views = {n: member.view for n, member in self.members.items()}
        return [n for n in self.representations if views.get(n, LEVEL) == view]

    def space(self, source: Source, voting: Voting) -> Space:
        """Map the representations of the source's view to its scale."""
        [view] = source.views
        representations = {n: self.representations[n] for n in self.hidden_dims(view)}
        maps = {}
        if source.scale == COMMON_SCALE:
            inputs = self.scaler.transform(self.X, view)
            risk = voting.risk_weight * self._risk()
            for n in representations.keys() & self.members.keys():
                maps[n] = common_scale(representations[n], inputs, risk)
        on_common_scale = frozenset(maps)
        for n in representations.keys() - on_common_scale:
            maps[n] = own_scale(representations[n], whiten=source.scale == WHITENED_SCALE)
        return Space(source, representations, maps, on_common_scale)

    def _risk(self) -> np.ndarray:
        """[N] each patient's log-odds of the outcome, from the members that did not see them."""
        members = [self.members[n] for n in self.representations if n in self.members]
        if not members or not self.outcome.present:
            return np.zeros(len(self))
        columns = []
        for member in members:
            z = self.representations[member.hidden_dim]
            columns.append((z - z.mean(axis=0)) @ member.risk_direction)
        log_odds = np.column_stack(columns)
        if not self.out_of_bag:
            return log_odds.mean(axis=1)
        out_of_bag = np.column_stack([self.out_of_bag[member.hidden_dim] for member in members])
        views = np.array([member.view for member in members])
        return out_of_bag_risk(log_odds, out_of_bag, views, self.outcome)


def own_scale(z: np.ndarray, whiten: bool = False) -> np.ndarray:
    """[d, m] the leading principal axes of z, scaled to equal variance with `whiten`."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z, rowvar=False)))
    variances = variances[::-1]
    axes = axes[:, ::-1]
    if not whiten:
        return axes[:, :MAX_OWN_AXES]
    variances = variances.clip(1e-6 * variances[0] + 1e-30)
    return (axes / np.sqrt(variances))[:, :N_WHITENED_AXES]


def common_scale(z: np.ndarray, inputs: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """[d, m] a map after which distance means the same in every representation.

    That distance is the root-mean-square difference in the inputs that the representation
    predicts, with the `risk` that it predicts as one more coordinate.
    """
    z = z - z.mean(axis=0, dtype=float)
    gram = z.T @ z
    cells = inputs.reshape(len(inputs), -1)
    targets = np.column_stack([cells / np.sqrt(cells.shape[1]), risk])
    penalty = 1e-3 * gram.diagonal().mean() + 1e-12
    coefficients = Ridge(penalty, fit_intercept=False).fit(z, targets).coef_.T
    basis, lengths, _ = np.linalg.svd(coefficients, full_matrices=False)
    scale = basis * lengths  # it gives the predictions' distances, in at most d coordinates
    _, principal_axes = np.linalg.eigh(scale.T @ gram @ scale)
    return scale @ principal_axes[:, ::-1]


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
