"""Densities that mix Gaussian ones: over components, and over scales."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.math_kernels import Exp, Log, transform_all
from latens.simd import (
    Vector,
    group_of,
    larger,
    load,
    multiply_add,
    smaller,
    store,
)

# Rows of the Student table for each pattern of gaps.
PEAK, CONSTANT, POWER, INVERSE_DOF, STUDENT_ROWS = range(5)


@kernel
def weigh_components(densities: Floats, log_weights: Floats, tops: Floats) -> None:
    """Turn log-densities (T, M width) into weighted densities, each over its state's largest."""
    n_components, width = log_weights.shape
    for t in range(len(densities)):
        for j in range(0, width, GROUP):
            top = group_of(-np.inf)
            for m in range(n_components):
                top = larger(load(densities, t, m * width + j) + load(log_weights, m, j), top)
            for m in range(n_components):
                term = load(densities, t, m * width + j) + load(log_weights, m, j)
                store(densities, t, m * width + j, term - top)
            store(tops, t, j, top)
    transform_all(Exp(0), densities, 0, len(densities))


@inlined
def _total(terms: Floats, t: int, j: int, width: int) -> Vector:
    sums = load(terms, t, j)
    for column in range(width + j, terms.shape[1], width):
        sums = sums + load(terms, t, column)
    return larger(sums, 1.0)


@kernel
def add_log_totals(terms: Floats, work: Floats, out: Floats) -> None:
    """`work` is room for (T, width) numbers."""
    width = work.shape[1]
    for t in range(len(terms)):
        for j in range(0, width, GROUP):
            store(work, t, j, _total(terms, t, j, width))
    transform_all(Log(0), work, 0, len(terms))
    for t in range(len(terms)):
        for j in range(0, width, GROUP):
            store(out, t, j, load(out, t, j) + load(work, t, j))


@kernel
def share_weights(terms: Floats, weights: Floats, counts: Floats) -> None:
    """Share each state's weight among its components, in place, and add them up in `counts`."""
    width = weights.shape[1]
    for t in range(len(terms)):
        for j in range(0, width, GROUP):
            factor = load(weights, t, j) / _total(terms, t, j, width)
            for m in range(len(counts)):
                share = load(terms, t, m * width + j) * factor
                store(terms, t, m * width + j, share)
                store(counts, m, j, load(counts, m, j) + share)


@inlined
def _write_stretches(
    table: Floats, patterns: Ints, densities: Floats, first: int, work: Floats
) -> int:
    """Put 1 + the squared Mahalanobis distance over the degrees of freedom in the place of the
    Gaussian log-densities, and its logarithm in `work`, for as many rows as that holds."""
    last = min(first + len(work), len(patterns))
    for t in range(first, last):
        top = STUDENT_ROWS * patterns[t]
        for j in range(0, table.shape[1], GROUP):
            half_square = load(table, top + PEAK, j) - load(densities, t, j)
            stretch = multiply_add(half_square * 2.0, load(table, top + INVERSE_DOF, j), 1.0)
            store(densities, t, j, smaller(stretch, group_of(1e300)))
            store(work, t - first, j, load(densities, t, j))
    transform_all(Log(0), work, 0, last - first)
    return last


@kernel
def fatten_tails(table: Floats, patterns: Ints, work: Floats, out: Floats) -> None:
    """Turn Gaussian log-densities into Student ones, in place."""
    for first in range(0, len(patterns), len(work)):
        for t in range(first, _write_stretches(table, patterns, out, first, work)):
            top = STUDENT_ROWS * patterns[t]
            for j in range(0, table.shape[1], GROUP):
                fall = load(work, t - first, j) * load(table, top + POWER, j)
                store(out, t, j, load(table, top + CONSTANT, j) - fall)


@kernel
def weigh_precisions(
    table: Floats, patterns: Ints, work: Floats, densities: Floats, weights: Floats, sums: Floats
) -> None:
    """Replace Gaussian log-densities by the weights times each row's expected precision.

    For each pattern, `sums` gets three rows: the weights, those products, and the weights times
    the logarithm of the stretch.
    """
    for first in range(0, len(patterns), len(work)):
        for t in range(first, _write_stretches(table, patterns, densities, first, work)):
            top, row = STUDENT_ROWS * patterns[t], 3 * patterns[t]
            for j in range(0, table.shape[1], GROUP):
                weight, logarithm = load(weights, t, j), load(work, t - first, j)
                ratio = load(table, top + POWER, j) * load(table, top + INVERSE_DOF, j) * 2.0
                precise = weight * ratio / load(densities, t, j)
                store(densities, t, j, precise)
                store(sums, row, j, load(sums, row, j) + weight)
                store(sums, row + 1, j, load(sums, row + 1, j) + precise)
                store(sums, row + 2, j, multiply_add(weight, logarithm, load(sums, row + 2, j)))
