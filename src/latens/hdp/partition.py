"""A path with all that the moves need to know of it."""

from dataclasses import dataclass

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.hdp.kernels import hierarchy


@dataclass
class Summary:
    """What is known of K states. `hierarchy` describes the last three."""

    sums: Floats
    counts: Floats
    weights: Floats
    settings: Floats

    @property
    def n_states(self) -> int:
        return len(self.sums)

    @property
    def sizes(self) -> Floats:
        """Each state's number of rows."""
        return np.asarray(self.counts.sum(0))

    def log_prior(self) -> float:
        return hierarchy.log_prior(self.counts, self.weights, self.settings)

    def only(self, kept: Array) -> "Summary":
        """The states that a mask keeps. The others' weights go to the rest."""
        with_last = np.append(kept, True)
        weights = self.weights[with_last]
        weights[-1] += self.weights[~with_last].sum()
        counts = np.ascontiguousarray(self.counts[with_last][:, kept])
        return Summary(self.sums[kept], counts, weights, self.settings.copy())

    def merged(self, kept: int, gone: int) -> "Summary":
        sums, counts, weights = self.sums.copy(), self.counts.copy(), self.weights.copy()
        for own in (sums, counts, counts.T, weights):
            own[kept] += own[gone]
        weights[gone] = 0
        return Summary(sums, counts, weights, self.settings).only(np.arange(len(sums)) != gone)


@dataclass
class Partition(Summary):
    path: Ints

    @classmethod
    def of(cls, summary: Summary, path: Ints) -> "Partition":
        """Without the states that the path does not visit."""
        if 0 in (sizes := summary.sizes).tolist():
            used = sizes > 0
            summary, last = summary.only(used), np.flatnonzero(used)[-1]
            path = path if last == summary.n_states - 1 else (used.cumsum() - 1).take(path)
        return cls(summary.sums, summary.counts, summary.weights, summary.settings, path)


def first_settings() -> Floats:
    return np.asarray(np.exp(hierarchy.PRIOR[:, 0]))
