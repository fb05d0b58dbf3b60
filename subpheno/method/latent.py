"""The fitted latent class model, which gives any patient a probability of each class."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from subpheno.method.consensus import Placement
from subpheno.method.mixture import Mixture
from subpheno.method.terms import TermModel
from subpheno.method.vote import Voter


@dataclass(frozen=True)
class LatentClasses:
    """A mixture for each k.

    Attributes
    ----------
    k : int
        The chosen number of classes.
    terms : TermModel
    mixtures : dict of Mixture
        By k, the final mixture, which started from the consensus of the voters.
    voters : dict of Voter
        By k, the mixtures that voted.
    """

    k: int
    terms: TermModel
    mixtures: dict[int, Mixture]
    voters: dict[int, Voter]

    @property
    def ks(self) -> list[int]:
        return list(self.mixtures)

    def place(self, X: np.ndarray) -> tuple[dict[int, Placement], dict[int, np.ndarray]]:
        """Give patients their likeliest class at every k.

        The posterior probabilities are averaged over imputations. So the less is known of a
        patient, the nearer they lie to the classes' shares of the cohort.

        Returns
        -------
        placements : dict of Placement
            By k, each patient's class and their probability of every class.
        votes : dict of ndarray of shape (n_patients, n_votes)
            By k, the class that each voter gives each patient's expected terms.
        """
        posteriors: dict[int, list[np.ndarray]] = {k: [] for k in self.ks}
        votes: dict[int, list[np.ndarray]] = {k: [] for k in self.ks}
        for imputations in self.terms.impute_for_prediction(X):
            expected = imputations.mean(axis=0)
            for k, mixture in self.mixtures.items():
                posteriors[k].append(softmax(mixture.scores(imputations), axis=2).mean(axis=0))
                votes[k].append(self.voters[k].predict(expected))
        placements = {}
        for k, blocks in posteriors.items():
            posterior = np.vstack(blocks)
            placements[k] = Placement(posterior.argmax(axis=1), posterior)
        return placements, {k: np.vstack(blocks) for k, blocks in votes.items()}

    def only(self, k: int) -> "LatentClasses":
        """The model with k classes alone, which places patients more quickly."""
        return replace(self, k=k, mixtures={k: self.mixtures[k]})

    def relabelled(self, labels: dict[int, np.ndarray]) -> "LatentClasses":
        """The same classes, with `labels[k][c]` in place of each label c at each k."""
        mixtures = {k: self.mixtures[k].reordered(labels[k].argsort()) for k in self.mixtures}
        return replace(self, mixtures=mixtures)
