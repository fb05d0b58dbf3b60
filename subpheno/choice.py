"""What kind of group was chosen, and how many, with the reason in words."""

from dataclasses import dataclass

from subpheno.method.solution import CLASSES, CLUSTERS, STRATA, Evidence

KIND_NAMES = {
    CLUSTERS: "separate clusters",
    CLASSES: "latent classes",
    STRATA: "strata of a continuum",
}


@dataclass(frozen=True)
class Choice:
    """What the development patients showed.

    Attributes
    ----------
    k : int
        The number of groups that the data suggest, within the range that was allowed.
    evidence : Evidence
        For the chosen groups.
    other : Evidence or None
        For the other answer: the mixtures' if the networks' was chosen, and the reverse.
    imposed : bool
        Whether the kind of group was set by the user.
    searched : bool
        Whether clusters were sought.
    """

    k: int
    evidence: Evidence
    other: Evidence | None
    imposed: bool
    searched: bool

    @property
    def kind(self) -> str:
        """The kind of group, which is "clusters", "classes" or "strata"."""
        return self.evidence.kind

    @property
    def natural(self) -> int:
        """The number of separate clusters, or 0 if the groups are of another kind."""
        return self.evidence.n_groups if self.kind == CLUSTERS else 0

    @property
    def mixtures(self) -> Evidence | None:
        """The evidence from the mixtures, whether or not they were chosen."""
        both = (self.evidence, self.other)
        return next((e for e in both if e and e.source.is_mixture), None)

    @property
    def reason(self) -> str:
        """Why the data suggest `k` groups of this kind, as a sentence without its full stop."""
        reason = self._finding(self._rule())
        if self.k != self.evidence.n_groups:
            return f"{reason}; the nearest number of groups that was allowed is {self.k}"
        return reason

    def name_of(self, k: int) -> str:
        """What k groups are called. They are separate clusters only if that many were found."""
        if self.kind == CLUSTERS and k != self.evidence.n_groups:
            return "groups"
        return KIND_NAMES[self.kind]

    def reason_for(self, n_clusters: int | None) -> str:
        """Why the groups are as they are, when the user may have set their number."""
        if n_clusters is None:
            return self.reason
        finding = self._finding("so the groups are strata of a continuum")
        return f"{finding}; the number of groups reported was chosen by the investigators"

    def _finding(self, strata_rule: str) -> str:
        n_groups = self.evidence.n_groups
        if self.kind == CLUSTERS:
            return (
                f"In the development set, we found {n_groups} clusters that were separated by gaps"
            )
        if self.kind == CLASSES and self.evidence.supported:
            return (
                f"In the development set, we found {n_groups} overlapping classes, which was the "
                "largest number that was reproducible and was confirmed in held-out patients"
            )
        if self.kind == CLASSES:
            return (
                "Latent classes were specified in advance. No number of classes was both "
                f"reproducible and confirmed in held-out patients, and {n_groups} was the most "
                "reproducible number"
            )
        return f"{self._why_strata()}, {strata_rule}"

    def _why_strata(self) -> str:
        if self.imposed:
            return "Strata were specified in advance"
        if not self.searched:
            return "We did not search for distinct clusters or classes"
        if self.other is None or self.other.supported:  # Such classes were not allowed to win.
            return "In the development set, we found no evidence of distinct clusters"
        return "In the development set, we found no evidence of distinct clusters or classes"

    def _rule(self) -> str:
        if self.evidence.supported:
            return (
                "so we chose the largest number of groups that was reproducible between random "
                "halves of the patients"
            )
        if self.evidence.by_k["min_jaccard"].isna().all():
            return "and there were too few networks or values of k to compare numbers of groups"
        return (
            "and no number of groups was reproducible between random halves of the patients, so "
            "we chose the number that came closest"
        )
