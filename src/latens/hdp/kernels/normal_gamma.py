"""The normal-gamma family, column by column. `columns.NormalGamma` describes its prior."""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.dirichlet import digamma
from latens.emissions.kernels import ALL_CONSTANTS, BASE, PER_COLUMN
from latens.jit import inlined, kernel
from latens.random_kernels import gamma, normal
from latens.simd import keep_loops_rolled


class Prior(NamedTuple):
    weight: Floats
    scatter: Floats
    freedom: float
    blur: Floats


@inlined
def _posterior(prior: Prior, sums: Floats, k: int, d: int) -> tuple[float, float, float, float]:
    """The mean, its weight, and the shape and rate of the precision."""
    n_dims = len(prior.weight)
    count, total, squares = sums[k, d], sums[k, n_dims + d], sums[k, 2 * n_dims + d]
    weight = prior.weight[d] + count
    # After a wild outlier, the difference may be only rounding.
    scatter = max(squares - total**2 / weight, 1e-14 * squares) + count * prior.blur[d]
    return total / weight, weight, (prior.freedom + count) / 2, (prior.scatter[d] + scatter) / 2


@kernel
def log_normalisers(prior: Prior, sums: Floats, out: Floats) -> None:
    """Each state's log marginal likelihood, plus the value that no rows give."""
    keep_loops_rolled()
    for k in range(len(sums)):
        out[k] = 0.0
        for d in range(len(prior.weight)):
            _, weight, shape, rate = _posterior(prior, sums, k, d)
            out[k] += math.lgamma(shape) - shape * math.log(math.tau * rate) - math.log(weight) / 2


@kernel
def fill_table(prior: Prior, sums: Floats, stream: Array, table: Floats) -> None:
    """Write the table of the emissions' `Normal` over zeros: for a draw from the posterior or, if
    `stream` is empty, for the expected log-density."""
    keep_loops_rolled()
    n_dims = len(prior.weight)
    for k in range(len(sums)):
        for d in range(n_dims):
            mean, weight, shape, rate = _posterior(prior, sums, k, d)
            if len(stream):
                precision = gamma(stream, shape) / rate
                mean += normal(stream) / math.sqrt(weight * precision)
                level = math.log(precision)
            else:
                precision, level = shape / rate, digamma(shape) - math.log(rate) - 1 / weight
            constant = (level - math.log(math.tau) - prior.blur[d] * precision) / 2
            table[ALL_CONSTANTS, k] += constant
            table[PER_COLUMN + d, k] = constant
            table[PER_COLUMN + n_dims + d, k] = mean
            table[PER_COLUMN + 2 * n_dims + d, k] = -precision / 2
    for k in range(len(sums), table.shape[1]):
        table[BASE, k] = table[ALL_CONSTANTS, k] = -np.inf
