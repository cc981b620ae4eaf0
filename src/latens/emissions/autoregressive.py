"""Autoregressive emissions."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats, Ints
from latens.emissions import regression_kernels
from latens.emissions.base import Bundle, Emission, Outlook
from latens.emissions.columnwise import ratio
from latens.emissions.gaussian import Gaussian, Kind
from latens.emissions.linear import check_intercepts
from latens.emissions.regression import LinearNormal
from latens.errors import DataError, ModelError
from latens.numeric import as_numbers
from latens.sequences import Sequences


class Autoregressive(LinearNormal):
    """y[t] is normal around `intercepts + sum(coefficients[lag] y[t - 1 - lag])`.

    `coefficients` is (K,) or (K, order) for one column, and (K, D, D) or (K, order, D, D) for
    several. `variances` and `covariances` are as for `Gaussian`.

    The likelihood is conditional on each sequence's first `order` rows, and likewise on the
    `order` rows after a gap. Such rows get results, but are no evidence about the state.

    >>> Autoregressive([0.9, -0.9], variances=1.0).log_density([1.0, 0.9]).round(3)
    array([[ 0.   ,  0.   ],
           [-0.919, -2.539]])
    """

    def __init__(
        self,
        coefficients: ArrayLike,
        intercepts: ArrayLike = 0.0,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
    ) -> None:
        given = checks.numbers_of("coefficients", coefficients, 1, 2, 3, 4)
        n_dims = given.shape[-1] if given.ndim > 2 else 1
        if given.ndim > 2 and given.shape[-2] != n_dims:
            raise ModelError(
                f"coefficients has shape {given.shape}; for several columns it must be "
                "(states, columns, columns) or (states, order, columns, columns)"
            )
        levels = check_intercepts(intercepts, (len(given), n_dims)[: 1 + (given.ndim > 2)])
        vars(self).update(n_states=len(given), n_dims=n_dims, _shape=given.shape[1:])
        noise = Gaussian(levels, variances, covariances)
        vars(self).update(_slopes=self._as_slopes(given).copy(), _noise=noise)

    @classmethod
    def around(cls, y: Floats, kind: Kind, is_flat: bool, order: int) -> Self:
        """One state near the data (T, D), for learning to start from."""
        n_dims = y.shape[1]
        shape = (1, order) if is_flat else (1, order, n_dims, n_dims)
        return cls(np.zeros(shape), variances=1.0).with_noise(Gaussian.around(y, kind, is_flat))

    @property
    def order(self) -> int:
        return int(self._slopes.shape[2] // self.n_dims)

    @property
    def memory(self) -> int:
        return self.order

    def _as_given(self, slopes: Floats) -> Floats:
        by_lag = slopes.reshape(len(slopes), self.n_dims, -1, self.n_dims).swapaxes(1, 2)
        return by_lag.reshape(len(slopes), *self._shape)

    def _as_slopes(self, coefficients: Floats) -> Floats:
        by_lag = coefficients.reshape(len(coefficients), -1, self.n_dims, self.n_dims)
        return by_lag.swapaxes(1, 2).reshape(len(coefficients), self.n_dims, -1)

    def read(self, data: Sequences) -> Bundle:
        y, order = as_numbers(data.values, self.n_dims), self.order
        checks.check_size("the lags of this data", y.size * (order + 1))
        table = np.empty((len(y), order + 1, self.n_dims))
        table[:, -1] = y
        for lag in range(1, order + 1):
            table[lag:, lag - 1] = y[:-lag]
            firsts = (data.filled_offsets[:-1, None] + np.arange(lag)).ravel()
            table[firsts[firsts < len(y)], lag - 1] = np.nan
        return self._bundle(table.reshape(len(y), (order + 1) * self.n_dims))

    def _companions(self) -> Floats:
        """Matrices that move [1, y[t - 1], ... y[t - order]] one step on, (K, n, n)."""
        n_dims, size = self.n_dims, 1 + self._slopes.shape[2]
        matrices = np.tile(np.eye(size, k=-n_dims), (self.n_states, 1, 1))
        matrices[:, 0, 0] = 1
        matrices[:, 1 : 1 + n_dims, 0] = self._noise.moments()[0]
        matrices[:, 1 : 1 + n_dims, 1:] = self._slopes
        return matrices

    def sample(self, states: Ints, rng: np.random.Generator) -> Floats:
        """One sequence. It starts from its first state's long-run mean, if that has one, or 0."""
        noise, order = self._noise.sample(states, rng), self.order
        y = np.zeros((order + len(states), self.n_dims))
        y[order:] = noise.reshape(len(states), self.n_dims)
        for companion in self._companions()[states[:1]]:
            dynamics = companion[1:, 1:]
            if abs(np.linalg.eigvals(dynamics)).max() < 1 - 1e-9:
                rest = np.linalg.solve(np.eye(len(dynamics)) - dynamics, companion[1:, 0])
                y[:order] = rest[: self.n_dims]
        regression_kernels.autoregress(np.ascontiguousarray(self._slopes), np.array(states), y)
        if not np.isfinite(y[-1]).all():
            raise ModelError("these coefficients are explosive: the sample grew past all numbers")
        return y[order:].reshape(noise.shape)

    def ahead(self, outlook: Outlook) -> list[Emission]:
        """Gaussians with the exact mean and variance in each state."""
        n_dims, order, owners = self.n_dims, self.order, outlook.owners
        recent = as_numbers(outlook.past[-order:], n_dims)
        if len(recent) < order or np.isnan(recent).any():
            raise DataError(
                f"a forecast of order {order} needs the last {order} rows of each sequence, "
                "without gaps; leave out the gaps at the end, and forecast that much further"
            )
        # Moments are taken around the last row, so that an offset costs no digits.
        origin, own = np.tile(recent[-1], order), slice(1, 1 + n_dims)
        moves = self._companions()
        moves[:, 1:, 0] += moves[:, 1:, 1:] @ origin - origin
        moves, noise = moves[owners], self.covariances[owners]
        members = owners == np.arange(self.n_states)[:, None]
        latest = np.append(1, recent[::-1].ravel() - origin)
        products = outlook.first[:, None, None] * np.outer(latest, latest)
        coming: list[Emission] = []
        for step in range(outlook.steps.n_steps):
            if step:
                moved = outlook.advance(products.reshape(len(owners), -1).T, step)
                products = moved.T.reshape(products.shape)
            if not abs(products).max() < 1e250:
                raise ModelError(
                    f"these coefficients are explosive: by step {step:,} ahead, the forecast "
                    "grows past all numbers"
                )
            products = moves @ products @ moves.mT
            products[:, own, own] += products[:, :1, :1] * noise
            probs = members @ products[:, 0, :1]
            means = ratio(members @ products[:, 0, own], probs, 0.0)
            variances = ratio(members @ products.diagonal(0, 1, 2)[:, own], probs, 0.0) - means**2
            least = self._noise.moments()[1]
            coming.append(Gaussian(recent[-1] + means, np.maximum(variances, least)))
        return coming
