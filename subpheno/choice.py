"""The choice of k, with its reason in words."""

from subpheno.method.select import Rule, Selection
from subpheno.words import listing

STRATA_REASONS = {
    Rule.REPRODUCIBLE_STRATA: "so the most strata that all come back in separate halves of the "
    "patients",
    Rule.CLOSEST_STRATA: "and no k holds up in separate halves of the patients: this one comes "
    "closest",
    Rule.UNTESTED_STRATA: "and too few members to compare strata",
}


class Choice(Selection):
    """A `Selection` that can say why it was made."""

    @property
    def reason(self) -> str:
        """Why the data suggest `k` groups."""
        if self.rule is not Rule.NATURAL_CLUSTERS:
            return f"{self._no_clusters}, {STRATA_REASONS[self.rule]}"
        views = listing(self.sources[self.k].views)
        clusters = (
            f"{self.natural} natural clusters, with gaps between them in the {views} of the "
            "measurements"
        )
        return clusters if self.k == self.natural else f"the nearest allowed to the {clusters}"

    def reason_for(self, n_clusters: int | None) -> str:
        """Why the groups are as they are, when the user may have set their number."""
        if n_clusters is None:
            return self.reason
        if self.natural:
            return f"set with --k; the data show {self.natural} natural clusters"
        if self.searched:
            return f"set with --k; the data show {self._no_clusters}, so these are strata"
        return f"set with --k; {self._no_clusters}, so these are strata"

    @property
    def _no_clusters(self) -> str:
        return "no natural clusters" if self.searched else "no natural clusters were sought"
