"""Densities that mix Gaussian ones: over components, and over scales."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.simd import (
    TILE,
    Vector,
    double_tile_of,
    flushed_exp,
    group_of,
    larger,
    load,
    load_like,
    logarithm,
    multiply_add,
    smaller,
    store,
)

# Rows of the Student table for each pattern of gaps.
PEAK, CONSTANT, POWER, INVERSE_DOF, STUDENT_ROWS = range(5)


@inlined
def _exponentiate(values: Floats) -> None:
    flat, at = values.reshape(1, values.size), 0
    while at + 2 * TILE <= values.size:
        store(flat, 0, at, flushed_exp(load_like(double_tile_of(0.0), flat, 0, at)))
        at += 2 * TILE
    for rest in range(at, values.size, GROUP):
        store(flat, 0, rest, flushed_exp(load(flat, 0, rest)))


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
    _exponentiate(densities)


@inlined
def _total(terms: Floats, t: int, j: int, width: int) -> Vector:
    sums = load(terms, t, j)
    for column in range(width + j, terms.shape[1], width):
        sums = sums + load(terms, t, column)
    return larger(sums, 1.0)


@kernel
def add_log_totals(terms: Floats, width: int, out: Floats) -> None:
    for t in range(len(terms)):
        for j in range(0, width, GROUP):
            store(out, t, j, load(out, t, j) + logarithm(_total(terms, t, j, width)))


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
def _stretch(table: Floats, top: int, densities: Floats, t: int, j: int) -> Vector:
    """1 + the squared Mahalanobis distance over the degrees of freedom."""
    half_square = load(table, top + PEAK, j) - load(densities, t, j)
    stretch = multiply_add(half_square * 2.0, load(table, top + INVERSE_DOF, j), 1.0)
    return smaller(stretch, group_of(1e300))


@kernel
def fatten_tails(table: Floats, patterns: Ints, out: Floats) -> None:
    """Turn Gaussian log-densities into Student ones, in place."""
    for t in range(len(patterns)):
        top = STUDENT_ROWS * patterns[t]
        for j in range(0, table.shape[1], GROUP):
            fall = logarithm(_stretch(table, top, out, t, j)) * load(table, top + POWER, j)
            store(out, t, j, load(table, top + CONSTANT, j) - fall)


@kernel
def weigh_precisions(
    table: Floats, patterns: Ints, densities: Floats, weights: Floats, sums: Floats
) -> None:
    """Replace Gaussian log-densities by the weights times each row's expected precision.

    For each pattern, `sums` gets three rows: the weights, those products, and the weights times
    the logarithm of `_stretch`.
    """
    for t in range(len(patterns)):
        top, row = STUDENT_ROWS * patterns[t], 3 * patterns[t]
        for j in range(0, table.shape[1], GROUP):
            weight, stretch = load(weights, t, j), _stretch(table, top, densities, t, j)
            ratio = load(table, top + POWER, j) * load(table, top + INVERSE_DOF, j) * 2.0
            precise = weight * ratio / stretch
            store(densities, t, j, precise)
            store(sums, row, j, load(sums, row, j) + weight)
            store(sums, row + 1, j, load(sums, row + 1, j) + precise)
            store(
                sums, row + 2, j, multiply_add(weight, logarithm(stretch), load(sums, row + 2, j))
            )
