"""What keeps the noise around a state's line from collapsing. docs/learning.md explains."""

from functools import cached_property

import numpy as np

from latens.arrays import Floats
from latens.covariates import Scales
from latens.emissions import regression_kernels
from latens.emissions.linear import pooled_misses
from latens.emissions.spread import Spread

_TIE_ROWS = 5000
_DOUBTFUL_ROWS = 2.5
"""With so many rows for each number that it fits, a state's own noise counts for 1 - 1/e."""


class LineNoise:
    """For rows [x, y], where `spread` is that of y alone."""

    def __init__(self, table: Floats, spread: Spread, scales: Scales) -> None:
        self._table, self._spread, self.scales = table, spread, scales
        start = table[:_TIE_ROWS, -len(spread.floors) :]
        # That includes constant columns, where nothing is typical.
        is_blurred = spread.floors > 1.01e-6 * spread.typical.diagonal()
        self._has_ties = is_blurred | (start[1:] == start[:-1]).any(0)

    @cached_property
    def _pooled(self) -> Floats:
        """The covariance around one line through all rows."""
        x, y = np.split(self._table, [-len(self._has_ties)], axis=1)
        misses = pooled_misses(x, y)[1]
        seen, misses = ~np.isnan(misses), np.nan_to_num(misses)
        misses /= np.sqrt(np.maximum(seen.sum(0), 1))
        return np.asarray(misses.T @ misses)

    def tempered(self, scatter: Floats, counts: Floats, n_fitted: int) -> Floats:
        """A state can always pick a few rows that lie on some line. So one with few rows for its
        `n_fitted` numbers takes its noise from the other states, or else from a single line."""
        if (
            len(counts) == 1
            or not self._spread.strength
            or counts.min() > 8 * _DOUBTFUL_ROWS * n_fitted
        ):
            return scatter
        counts = counts[:, :, None]
        doubt = np.exp(-((counts / (_DOUBTFUL_ROWS * n_fitted)) ** 2))
        trusted = ((1 - doubt) * scatter).sum(0) / max(((1 - doubt) * counts).sum(), 1e-290)
        if (shared_doubt := doubt.min()) > 1e-20:
            trusted = (1 - shared_doubt) * trusted + shared_doubt * self._pooled
        return np.asarray((1 - doubt) * scatter + doubt * counts * trusted)

    def spread(self, scatter: Floats, counts: Floats, levels: Floats) -> Spread:
        """The steps between rows say little about the noise around a line. That of the quietest
        state with a fair share of the rows stands in for them."""
        own, typical, floors = self._spread, np.zeros(scatter.shape[1:]), np.empty(levels.shape)
        floors[:] = np.maximum(own.floors_at(levels) * self._has_ties, 1e-8 * own.floors)
        share, room = 1e-6 if own.strength else 1e-12, np.empty(len(typical))
        regression_kernels.find_quietest(scatter, counts.copy(), share, room, typical, floors)
        return Spread(own.strength, typical, floors, [])
