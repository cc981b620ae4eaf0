"""Bernoulli and Poisson regressions on covariates."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Array, Floats, Ints, pad_columns, padded, read_only
from latens.covariates import Scales
from latens.emissions import newton, regression_kernels
from latens.emissions.base import Bundle, Emission, Statistics, as_counts
from latens.emissions.binomial import Bernoulli
from latens.emissions.linear import OnCovariates, line_features
from latens.emissions.poisson import Poisson
from latens.emissions.regression_kernels import Link, Logit, LogRate
from latens.errors import DataError
from latens.parallel import small_rows
from latens.parameters import NOTHING, Known
from latens.sequences import Sequences

_MOST_LOG_RATE = 40.0


class GeneralisedLinear(OnCovariates):
    """Independent columns, each with a linear predictor. An M-step is one safe Newton step."""

    is_discrete = True
    start_steps = 6
    link_name: ClassVar[str]
    _link: ClassVar[type[Link]]
    _most: ClassVar[float]
    _intercepts: Floats

    def __init__(
        self,
        coefficients: ArrayLike,
        intercepts: ArrayLike = 0.0,
        inputs: Iterable[str] | None = None,
    ) -> None:
        vars(self)["_intercepts"] = self._adopt(coefficients, intercepts, inputs)

    @property
    def intercepts(self) -> Floats:
        return read_only(self._intercepts)

    @cached_property
    def _family(self) -> Link:
        factors = self._line.centred(np.zeros(1)).reshape(self.n_states, -1)
        table = pad_columns(np.vstack([factors.T, np.zeros(self.n_states)]), 0.0)
        table[-1, self.n_states :] = -np.inf
        return self._link(table)

    def read(self, data: Sequences) -> Bundle:
        y = as_counts(data.values, self.n_dims, type(self).__name__, self._most)
        x = self._read_inputs(data, y)
        return Bundle([x, y], Scales(x))

    def write_log_density(self, rows: Bundle, out: Floats) -> None:
        (x, y), work = rows.parts, small_rows(padded(self.n_states))
        regression_kernels.log_density(self._family, x, y, work, out)

    def sample_given(self, states: Ints, rng: np.random.Generator, steps: Sequences) -> Array:
        levels = self._intercepts[states]
        predictors = levels + self._shifts(states, steps).reshape(levels.shape)
        if len(states) == 0:
            return predictors.astype(np.int64)
        return self._at(predictors).sample(np.arange(len(states)), rng)

    def statistics(self, rows: Bundle, weights: Floats) -> Statistics:
        (x, y), counts = rows.parts, np.zeros((self.n_dims, weights.shape[1]))

        def write(block: slice, slopes: Floats, bends: Floats) -> None:
            arrays = (x[block], y[block], weights[block], slopes, bends, counts)
            regression_kernels.derivatives(self._family, *arrays)

        return counts, *newton.gather(x, rows.about.centres, (counts.size,) * 2, write)

    def prior(self, rows: Bundle, strength: float) -> tuple[Scales, float]:
        return rows.about, strength

    def maximize(
        self, statistics: Statistics, prior: tuple[Scales, float], known: Known = NOTHING
    ) -> Self:
        (counts, gradient, curvature), (scales, strength) = statistics, prior

        def by_state(sums: Floats) -> Floats:
            grid = sums.reshape(self.n_dims, -1, *sums.shape[1:])
            return grid[:, : self.n_states].swapaxes(0, 1)

        squares = by_state(newton.squares(curvature, len(scales.centres)))
        counts, centres = counts[:, : self.n_states].T, scales.centres[None, None, None]
        problem = newton.Quadratic(
            self._line, by_state(gradient)[:, :, None], squares, counts, centres
        )
        used = (counts > 0)[:, :, None, None] * 1.0
        line = problem.shrunk(strength, scales.sizes, used).ascend(scales, self._on_line(known))
        # A state's mean count at the inputs' centre, on the link's scale, orders the states.
        levels = line.centred(centres)[:, :, 0, 0]
        intercepts = line.intercepts.reshape(self._intercepts.shape)
        return self._with(line.coefficients[:, :, 0], levels, _intercepts=intercepts)

    def parameters(self) -> dict[str, Any]:
        line = {"coefficients": self.coefficients, "intercepts": self.intercepts}
        return {**line, "inputs": self.inputs}

    def take(self, states: Ints) -> Self:
        return self._taken(states, _intercepts=self._intercepts[states])

    def features(self, rows: Bundle) -> Floats:
        return line_features(rows.parts[0], np.sqrt(rows.parts[1]))

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        x, y = self.read(data).parts
        predictors = np.minimum(self._predictors(x)[:, :, column], _MOST_LOG_RATE)
        if len(y) == 0:
            return predictors, predictors
        each = self._at(predictors.ravel())
        below, upto = each.bracket(np.repeat(y[:, column], self.n_states)[None])
        return below.reshape(predictors.shape), upto.reshape(predictors.shape)


class BernoulliRegression(GeneralisedLinear):
    """Columns of 0 and 1 whose log-odds are `intercepts + coefficients x`.

    The shapes, and `inputs`, are as for `GaussianRegression`.

    >>> np.exp(BernoulliRegression([0.0, 2.0]).log_density([1], inputs=[1.0])).round(3)
    array([[0.5  , 0.881]])
    """

    link_name, _link, _most = "log-odds", Logit, 1

    def _at(self, predictors: Floats) -> Emission:
        return Bernoulli(np.exp(-np.logaddexp(0, -predictors)))


class PoissonRegression(GeneralisedLinear):
    """Counts whose log-rates are `intercepts + coefficients x`.

    The shapes, and `inputs`, are as for `GaussianRegression`.

    >>> PoissonRegression([0.0, 1.0]).log_density([2], inputs=[1.0]).round(3)
    array([[-1.693, -1.411]])
    """

    link_name, _link, _most = "log-rate", LogRate, np.inf

    def _at(self, predictors: Floats) -> Emission:
        if predictors.max() > _MOST_LOG_RATE:
            raise DataError(
                f"these inputs give a rate of exp({predictors.max():.3g}), too large for a count; "
                "are they in the units that the model learned from?"
            )
        return Poisson(np.exp(predictors))
