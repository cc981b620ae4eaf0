"""Gaussian regression on covariates, and what it shares with autoregression."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, pad_columns, padded, read_only
from latens.covariates import Scales
from latens.emissions import kernels, newton
from latens.emissions.base import Bundle, Emission
from latens.emissions.columnwise import ratio
from latens.emissions.gaussian import NO_WEIGHTS, Gaussian, Kind, handle_gaps, product_sums
from latens.emissions.line_noise import LineNoise
from latens.emissions.linear import Linear, OnCovariates, line_features
from latens.errors import DataError
from latens.numeric import as_numbers
from latens.parameters import NOTHING, Known, Parameter
from latens.sequences import Sequences

_COMPLETE, _PARTIAL, _BLANK = range(3)


class LinearNormal(Linear):
    """y is normal around its line. That is the last D rows of a joint Gaussian's factorisation,
    so the Gaussian's kernels serve, on rows [x, y]."""

    start_steps = 2
    _noise: Gaussian
    """Its means are the intercepts."""

    @property
    def intercepts(self) -> Floats:
        return self._noise.means

    @property
    def kind(self) -> Kind:
        return self._noise.kind

    @property
    def variances(self) -> Floats:
        return self._noise.variances

    @property
    def covariances(self) -> Floats:
        return self._noise.covariances

    @cached_property
    def _family(self) -> kernels.Correlated:
        return self._noise.given(self._slopes)

    def _bundle(self, table: Floats) -> Bundle:
        """Rows [x, y], and what each lacks."""
        status, gaps = np.zeros(len(table), np.int8), np.isnan(table)
        if gaps.any():
            holed = np.flatnonzero(gaps.ravel()) // table.shape[1]
            given, own = np.split(gaps[holed], [-self.n_dims], axis=1)
            status[holed] = np.where(given.any(1) | own.all(1), _BLANK, _PARTIAL)
        return Bundle([read_only(table), status], Scales(table))

    def _anchors(self, scales: Scales) -> Floats:
        """The points [x, y] on each state's line around which its sums are taken."""
        n_given = self._slopes.shape[2]
        anchors = np.empty((self.n_states, n_given + self.n_dims))
        anchors[:] = scales.centres if self._levels is None else self._levels
        on_line = self._slopes @ anchors[:, :n_given, None]
        anchors[:, n_given:] = self._noise.moments()[0] + on_line[:, :, 0]
        return anchors

    def _handle_gaps(self, rows: Bundle, anchors: Floats, weights: Floats, out: Floats) -> None:
        """Any distribution of x will do for a joint Gaussian; this one costs no digits."""
        table, status = rows.parts
        steepest = (self._slopes**2 / self._noise.moments()[1][:, :, None]).max(1)
        n_given = steepest.shape[1]
        mixing = np.concatenate([np.tile(np.eye(n_given), (self.n_states, 1, 1)), self._slopes], 1)
        joint = mixing / np.maximum(steepest, 1e-100)[:, None] @ mixing.mT
        joint[:, n_given:, n_given:] += self.covariances
        holed = np.flatnonzero(status == _PARTIAL)
        handle_gaps(table, holed, anchors, joint, n_given, weights, out)

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        table, status = rows.parts
        if kernels.log_density(self._family, table, out):
            blank = np.flatnonzero(status == _BLANK)
            out[blank, : padded(self.n_states)] = -np.inf
            out[blank, : self.n_states] = 0
            if (status == _PARTIAL).any():
                intercepts = self._noise.moments()[0]
                anchors = np.hstack([0 * self._slopes[:, 0], intercepts])
                self._handle_gaps(rows, anchors, NO_WEIGHTS, out)

    def statistics(self, rows: Bundle, weights: Floats) -> Floats:
        (table, status), anchors = rows.parts, self._anchors(rows.about)
        sums = product_sums(table.shape[1], weights.shape[1])
        kernels.add_products(table, weights, pad_columns(anchors.T, 0.0), sums)
        if (status == _PARTIAL).any():
            self._handle_gaps(rows, anchors, weights, sums)
        return sums

    def prior(self, rows: Bundle, strength: float) -> LineNoise:
        table, status = rows.parts
        if (status == _BLANK).all():
            earlier = f" together with the {self.memory} rows before it" * bool(self.memory)
            raise DataError(f"there is nothing to learn from: no row is observed{earlier}")
        return LineNoise(table, self._noise.prior(table[:, -self.n_dims :], strength), rows.about)

    def start(self, rows: Bundle, weights: Floats, prior: LineNoise, n_states: int) -> Self:
        table, status = rows.parts
        if (n_rows := np.count_nonzero(status != _BLANK)) <= 1 + table.shape[1]:
            earlier = f" with the {self.memory} rows before them" * bool(self.memory)
            raise DataError(
                f"only {n_rows:,} rows are observed{earlier}, too few for the "
                f"{1 + self._slopes.shape[2]:,} coefficients of each column"
            )
        return super().start(rows, weights, prior, n_states)

    def unscored(self, rows: Bundle) -> int:
        table, status = rows.parts
        return int((~np.isnan(table[status == _BLANK, -self.n_dims :]).all(1)).sum())

    def maximize(self, statistics: Floats, prior: LineNoise, known: Known = NOTHING) -> Self:
        old, anchors, given = self._line, self._anchors(prior.scales), 1 + self._slopes.shape[2]
        sums = newton.squares(statistics[:, : self.n_states].T, anchors.shape[1])
        counts, centres = sums[:, 0, :1], anchors[:, None, None, : given - 1]

        # Each residual, as factors of [1, x, y] less the anchors; those lie on the old line.
        factors = np.zeros((self.n_states, self.n_dims, sums.shape[1]))
        factors[:, :, 1:given], factors[:, :, given:] = -self._slopes, np.eye(self.n_dims)
        gradient = (factors @ sums[:, :, :given])[:, :, None]
        problem = newton.Quadratic(old, gradient, sums[:, None, :given, :given], counts, centres)
        line = problem.optimum(prior.scales.sizes[: given - 1], self._on_line(known))
        factors[:, :, :given] = -line.centred(centres)[:, :, 0]
        factors[:, :, 0] += anchors[:, given - 1 :]
        n_fitted = given + (self.n_dims - 1) * (self.kind == "full")
        scatter = prior.tempered(factors @ sums @ factors.mT, counts, n_fitted)
        levels = anchors + ratio(sums[:, 0, 1:], counts, 0.0)
        spread = prior.spread(scatter, counts, levels[:, given - 1 :])
        if self._noise.is_correlated:
            scatter = (scatter + scatter.mT) / 2
        else:
            scatter = scatter.diagonal(0, 1, 2)
        noise = self._noise.refitted(line.intercepts[:, :, 0], scatter, counts, spread, known)
        return self._with(line.coefficients[:, :, 0], levels, _noise=noise)

    def parameters(self) -> dict[str, Any]:
        spread = {name: own for name, own in self._noise.parameters().items() if name != "means"}
        return {"coefficients": self.coefficients, "intercepts": self.intercepts, **spread}

    def learnable(self) -> dict[str, Parameter]:
        spread = {name: own for name, own in self._noise.learnable().items() if name != "means"}
        return super().learnable() | spread

    def with_noise(self, noise: Gaussian) -> Self:
        """The same slopes, with the intercepts and the covariances of `noise`."""
        return self._with(self._slopes, None, _noise=noise)

    def take(self, states: Ints) -> Self:
        return self._taken(states, _noise=self._noise.take(states))

    def features(self, rows: Bundle) -> Floats:
        x, y = np.split(rows.parts[0], [-self.n_dims], axis=1)
        return line_features(x, y)

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        x, y = np.split(self.read(data).parts[0], [-self.n_dims], axis=1)
        return self._noise.marginal(column).bracket(
            y[:, column, None] - x @ self._slopes[:, column].T
        )

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, {self.kind})"


class GaussianRegression(LinearNormal, OnCovariates):
    """y is normal around `intercepts + coefficients x`, where x is a row of the inputs.

    `coefficients` is (K,) or (K, P) for one column, and (K, D, P) for several. `variances` and
    `covariances` are as for `Gaussian`. `inputs` names the P columns that it reads.

    >>> lines = GaussianRegression([2.0, -2.0], intercepts=0.0, variances=1.0)
    >>> lines.log_density([2.0], inputs=[1.0]).round(3)
    array([[-0.919, -8.919]])
    """

    def __init__(
        self,
        coefficients: ArrayLike,
        intercepts: ArrayLike = 0.0,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        inputs: Iterable[str] | None = None,
    ) -> None:
        levels = self._adopt(coefficients, intercepts, inputs)
        vars(self)["_noise"] = Gaussian(levels, variances, covariances)

    def read(self, data: Sequences) -> Bundle:
        y = as_numbers(data.values, self.n_dims)
        return self._bundle(np.hstack([self._read_inputs(data, y), y]))

    def _at(self, predictors: Floats) -> Emission:
        return Gaussian(predictors, self._noise.moments()[1])

    def sample_given(self, states: Ints, rng: np.random.Generator, steps: Sequences) -> Array:
        noise = self._noise.sample(states, rng)
        return noise + self._shifts(states, steps).reshape(noise.shape)

    def parameters(self) -> dict[str, Any]:
        return {**super().parameters(), "inputs": self.inputs}
