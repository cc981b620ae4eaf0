"""Means, covariances and quantiles of weighted particles, some of whose coordinates are angles."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints
from latens.particle import kernels


class Summary:
    """Describes one cloud after another. `packed[t]` is a mean above its covariance."""

    def __init__(
        self, n_steps: int, n_dims: int, angles: Sequence[int] = (), levels: Sequence[float] = ()
    ) -> None:
        checks.check_size("these covariances", n_steps * n_dims * (n_dims + 1))
        self.packed = np.empty((n_steps, 1 + n_dims, n_dims))
        self.quantiles = {level: np.empty((n_steps, n_dims)) for level in levels}
        self._angles, self._block = list(angles), np.empty((n_dims, kernels.BLOCK))

    @property
    def means(self) -> Floats:
        return self.packed[:, 0].copy()

    @property
    def covariances(self) -> Floats:
        return self.packed[:, 1:].copy()

    def take(self, rows: Ints | slice) -> Self:
        part = copy.copy(self)
        part.packed = self.packed[rows]
        part.quantiles = {level: found[rows] for level, found in self.quantiles.items()}
        return part

    def add(self, row: int, x: Floats, table: Floats, mass: float) -> None:
        """Angles are unwrapped about their circular mean, so that intervals stay in one piece."""
        if self._angles:
            x = x.copy()
        centres = [(d, kernels.unwrap(x, d, table)) for d in self._angles]
        kernels.moments(x, table, mass, self._block, self.packed[row])
        for d, centre in centres:
            self.packed[row, 0, d] = centre
        if self.quantiles:
            self._add_quantiles(row, x, table[kernels.WEIGHTS, : len(x)])

    def _add_quantiles(self, row: int, x: Floats, weights: Floats) -> None:
        for d, column in enumerate(x.T):
            order = column.argsort()
            reached = weights[order].cumsum()
            for level, found in self.quantiles.items():
                found[row, d] = column[order[reached.searchsorted(level * reached[-1])]]
