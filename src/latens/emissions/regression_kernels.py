"""Generalised linear models, and the simulation of autoregressions."""

import math
from typing import NamedTuple, TypeAlias

from latens.arrays import GROUP, Floats, Ints
from latens.emissions.kernels import log_factorial
from latens.jit import generic, inlined, kernel, version
from latens.simd import (
    Vector,
    flushed_exp,
    group_of,
    item,
    keep_loops_rolled,
    larger,
    load,
    logarithm,
    multiply_add,
    power_of_two,
    smaller,
    split_exp,
    store,
)


class Logit(NamedTuple):
    """For each column, the intercepts and then P rows of coefficients. Last, the padding's -inf."""

    table: Floats


class LogRate(NamedTuple):
    """As `Logit`."""

    table: Floats


Link: TypeAlias = Logit | LogRate


@inlined
def predictor(table: Floats, top: int, x: Floats, t: int, j: int) -> Vector:
    sums = load(table, top, j)
    for p in range(x.shape[1]):
        sums = multiply_add(item(x, t, p), load(table, top + 1 + p, j), sums)
    return sums


@inlined
def _exp(x: Vector) -> Vector:
    mantissa, power = split_exp(smaller(x, group_of(600.0)))
    return mantissa * power_of_two(power)


@generic
def _log_density(link: Link, eta: Vector, y: float) -> Vector:
    against = eta * (1.0 - 2.0 * y)
    smaller_odds = flushed_exp(smaller(against, 0.0 - against))
    return 0.0 - (larger(against, 0.0) + logarithm(1.0 + smaller_odds))


@version(_log_density, LogRate)
def _poisson_log_density(link: Link, eta: Vector, y: float) -> Vector:
    return multiply_add(y, eta, -log_factorial(y)) - _exp(eta)


@generic
def _mean_and_variance(link: Link, eta: Vector) -> tuple[Vector, Vector]:
    odds = _exp(eta)
    failure = 1.0 / (1.0 + odds)
    return odds * failure, odds * failure * failure


@version(_mean_and_variance, LogRate)
def _poisson_mean_and_variance(link: Link, eta: Vector) -> tuple[Vector, Vector]:
    rate = _exp(eta)
    return rate, rate


@kernel
def log_density(link: Link, x: Floats, y: Floats, out: Floats) -> None:
    table = link.table
    for t in range(len(y)):
        for j in range(0, table.shape[1], GROUP):
            sums = load(table, len(table) - 1, j)
            for d in range(y.shape[1]):
                if not math.isnan(item(y, t, d)):
                    eta = predictor(table, d * (1 + x.shape[1]), x, t, j)
                    sums = sums + _log_density(link, eta, item(y, t, d))
            store(out, t, j, sums)


@kernel
def derivatives(
    link: Link, x: Floats, y: Floats, weights: Floats, slopes: Floats, bends: Floats, counts: Floats
) -> None:
    """Write what `newton.gather` asks for, (T, D width), and add up the weights (D, width)."""
    width = weights.shape[1]
    for t in range(len(y)):
        for d in range(y.shape[1]):
            seen = not math.isnan(item(y, t, d))
            value = item(y, t, d) if seen else 0.0
            for j in range(0, width, GROUP):
                weight = load(weights, t, j) * (1.0 * seen)
                eta = predictor(link.table, d * (1 + x.shape[1]), x, t, j)
                mean, variance = _mean_and_variance(link, eta)
                store(slopes, t, d * width + j, weight * (value - mean))
                store(bends, t, d * width + j, weight * variance)
                store(counts, d, j, load(counts, d, j) + weight)


@kernel
def autoregress(coefficients: Floats, states: Ints, y: Floats) -> None:
    """Add the part that earlier rows predict to the last `len(states)` rows of `y`, in turn."""
    keep_loops_rolled()
    n_dims, order = y.shape[1], len(y) - len(states)
    for t in range(order, len(y)):
        state = states[t - order]
        for d in range(n_dims):
            for lag in range(order):
                for e in range(n_dims):
                    y[t, d] += coefficients[state, d, lag * n_dims + e] * y[t - 1 - lag, e]
