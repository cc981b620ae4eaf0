"""Generalised linear models, the noise around lines, and the simulation of autoregressions."""

import math
from typing import NamedTuple, TypeAlias

from latens.arrays import GROUP, Floats, Ints
from latens.emissions.kernels import log_factorial
from latens.jit import generic, inlined, kernel, version
from latens.math_kernels import flushed_exp, logarithm, split_exp, transform, transform_all
from latens.simd import (
    Vector,
    fill,
    item,
    keep_loops_rolled,
    larger,
    load,
    multiply_add,
    power_of_two,
    smaller,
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


@version(transform, Logit)
def _softplus(link: Link, eta: Vector) -> Vector:
    """The log-density is y eta - this - log(y!)."""
    return larger(eta, 0.0) + logarithm(1.0 + flushed_exp(smaller(eta, 0.0 - eta)))


@version(transform, LogRate)
def _rate(link: Link, eta: Vector) -> Vector:
    mantissa, power = split_exp(smaller(eta, fill(eta, 600.0)))
    return mantissa * power_of_two(power)


@generic
def _mean_and_variance(link: Link, odds: Vector) -> tuple[Vector, Vector]:
    failure = 1.0 / (1.0 + odds)
    return odds * failure, odds * failure * failure


@version(_mean_and_variance, LogRate)
def _poisson_mean_and_variance(link: Link, rate: Vector) -> tuple[Vector, Vector]:
    return rate, rate


@kernel
def log_density(link: Link, x: Floats, y: Floats, work: Floats, out: Floats) -> None:
    """`work` is room for some rows as wide as the table."""
    table, width = link.table, link.table.shape[1]
    for first in range(0, len(y), len(work)):
        last = min(first + len(work), len(y))
        for t in range(first, last):
            for j in range(0, width, GROUP):
                store(out, t, j, load(table, len(table) - 1, j))
        for d in range(y.shape[1]):
            for t in range(first, last):
                value = 0.0 if math.isnan(item(y, t, d)) else item(y, t, d)
                for j in range(0, width, GROUP):
                    eta = predictor(table, d * (1 + x.shape[1]), x, t, j)
                    store(work, t - first, j, eta)
                    store(out, t, j, multiply_add(value, eta, load(out, t, j)))
            transform_all(link, work, 0, last - first)
            for t in range(first, last):
                if not math.isnan(item(y, t, d)):
                    orders = log_factorial(item(y, t, d))
                    for j in range(0, width, GROUP):
                        store(out, t, j, load(out, t, j) - (load(work, t - first, j) + orders))


@kernel
def derivatives(
    link: Link, x: Floats, y: Floats, weights: Floats, slopes: Floats, bends: Floats, counts: Floats
) -> None:
    """Write what `newton.gather` asks for, (T, D width), and add up the weights (D, width)."""
    width = weights.shape[1]
    for t in range(len(y)):
        for d in range(y.shape[1]):
            for j in range(0, width, GROUP):
                eta = predictor(link.table, d * (1 + x.shape[1]), x, t, j)
                store(bends, t, d * width + j, eta)
    transform_all(LogRate(link.table), bends, 0, len(y))
    for t in range(len(y)):
        for d in range(y.shape[1]):
            seen = not math.isnan(item(y, t, d))
            value = item(y, t, d) if seen else 0.0
            for j in range(0, width, GROUP):
                weight = load(weights, t, j) * (1.0 * seen)
                mean, variance = _mean_and_variance(link, load(bends, t, d * width + j))
                store(slopes, t, d * width + j, weight * (value - mean))
                store(bends, t, d * width + j, weight * variance)
                store(counts, d, j, load(counts, d, j) + weight)


@kernel
def find_quietest(
    scatter: Floats, counts: Floats, share: float, scales: Floats, typical: Floats, floors: Floats
) -> None:
    """Among the states with a tenth of the rows, or the most, find each column's least variance.

    Write their average correlations at those variances over the zeros of `typical`, and raise
    `floors` (K, D) to a `share` of them. `scales` is room for D numbers.
    """
    keep_loops_rolled()
    (n_states, n_dims), n_rows, most = floors.shape, 0.0, 0.0
    for k in range(n_states):
        n_rows, most = n_rows + counts[k, 0], max(most, counts[k, 0])
    for d in range(n_dims):
        least = math.inf
        for k in range(n_states):
            if counts[k, 0] >= min(0.1 * n_rows, most):
                least = min(least, max(scatter[k, d, d] / max(counts[k, 0], 1e-290), 0.0))
                for e in range(d + 1):
                    typical[d, e] += scatter[k, d, e] / max(counts[k, 0], 1e-290)
        scales[d] = math.sqrt(least / typical[d, d]) if typical[d, d] > 0 else 0.0
        for k in range(n_states):
            floors[k, d] = max(floors[k, d], share * least)
        for e in range(d + 1):
            typical[e, d] = typical[d, e] = typical[d, e] * scales[d] * scales[e]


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
