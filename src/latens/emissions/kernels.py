"""Log-densities and weighted sums, vectorised across states and four rows at a time.

Parameters come as matrices with one padded column for each state.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.jit import generic, inlined, kernel, version
from latens.simd import (
    TILE,
    Vector,
    fill,
    group_of,
    item,
    load,
    load_like,
    multiply_add,
    store,
    tile_of,
    total,
)

"""Beyond this, squares overflow."""

_STRIP_ROWS = 32
_LOG_FACTORIALS = np.array([math.lgamma(n + 1) for n in range(512)])

# Rows of a family's table. After them come D rows of each per-column parameter.
BASE, ALL_CONSTANTS, PER_COLUMN = range(3)


class Normal(NamedTuple):
    """Per column: the constant, the mean, and -1/2 over the variance."""

    table: Floats


class Counts(NamedTuple):
    """Per column: minus the rate, and its logarithm."""

    table: Floats


class Linear(NamedTuple):
    """Per column: zero, and its factor in the log-density."""

    table: Floats


class Correlated(NamedTuple):
    """The means, then the lower triangle of a matrix that whitens and divides by root two.

    Without the triangle's first `n_given` rows, the density is conditional on so many columns.
    """

    table: Floats
    n_given: int


Family: TypeAlias = Normal | Counts | Linear | Correlated
_Four: TypeAlias = tuple[Vector, Vector, Vector, Vector]
_Rows: TypeAlias = tuple[int, int, int, int]


@kernel
def any_not_count(y: Floats) -> bool:
    found = False
    flat = y.reshape(y.size)
    for at in range(y.size):
        found |= (flat[at] < 0) | (np.floor(flat[at]) < flat[at])
    return found


@kernel
def any_outside(codes: Ints, stop: int) -> bool:
    found = False
    for t in range(len(codes)):
        found |= (codes[t] < 0) | (codes[t] >= stop)
    return found


@generic
def _term(family: Family, sums: Vector, y: float, d: int, n_dims: int, j: int) -> Vector:
    """Add the part of one column's log-density that depends on both `y` and the state."""
    z = y - load_like(sums, family.table, PER_COLUMN + n_dims + d, j)
    return multiply_add(z * load_like(sums, family.table, PER_COLUMN + 2 * n_dims + d, j), z, sums)


@version(_term, Counts, Linear)
def _count_term(family: Family, sums: Vector, y: float, d: int, n_dims: int, j: int) -> Vector:
    return multiply_add(y, load_like(sums, family.table, PER_COLUMN + n_dims + d, j), sums)


@generic
def _row_constant(family: Family, y: Floats, t: int) -> float:
    return -0.0


@inlined
def log_factorial(count: float) -> float:
    """Zero for a gap."""
    if count < len(_LOG_FACTORIALS):
        return float(_LOG_FACTORIALS[np.uint32(count)])
    return 0.0 if math.isnan(count) else math.lgamma(count + 1)


@version(_row_constant, Counts)
def _log_factorials(family: Family, y: Floats, t: int) -> float:
    constant = 0.0
    for d in range(y.shape[1]):
        constant -= log_factorial(item(y, t, d))
    return constant


@generic
def _four_rows(family: Family, y: Floats, rows: _Rows, j: int, start: Vector) -> _Four:
    a = b = c = e = start
    n_dims = y.shape[1]
    for d in range(n_dims):
        a = _term(family, a, item(y, rows[0], d), d, n_dims, j)
        b = _term(family, b, item(y, rows[1], d), d, n_dims, j)
        c = _term(family, c, item(y, rows[2], d), d, n_dims, j)
        e = _term(family, e, item(y, rows[3], d), d, n_dims, j)
    return a, b, c, e


@version(_four_rows, Correlated)
def _four_correlated(family: Correlated, y: Floats, rows: _Rows, j: int, start: Vector) -> _Four:
    a = b = c = e = start
    at = PER_COLUMN + y.shape[1]
    for last in range(family.n_given, y.shape[1]):
        za = zb = zc = ze = fill(start, 0.0)
        for d in range(last + 1):
            mean = load_like(start, family.table, PER_COLUMN + d, j)
            weight = load_like(start, family.table, at + d, j)
            za = multiply_add(item(y, rows[0], d) - mean, weight, za)
            zb = multiply_add(item(y, rows[1], d) - mean, weight, zb)
            zc = multiply_add(item(y, rows[2], d) - mean, weight, zc)
            ze = multiply_add(item(y, rows[3], d) - mean, weight, ze)
        at += last + 1
        a, b, c, e = a - za * za, b - zb * zb, c - zc * zc, e - ze * ze
    return a, b, c, e


@inlined
def _write_four(
    family: Family,
    y: Floats,
    rows: _Rows,
    constants: tuple[float, float, float, float],
    j: int,
    probe: Vector,
    out: Floats,
) -> Vector:
    a, b, c, e = _four_rows(family, y, rows, j, load_like(probe, family.table, ALL_CONSTANTS, j))
    store(out, rows[0], j, a + constants[0])
    store(out, rows[1], j, b + constants[1])
    store(out, rows[2], j, c + constants[2])
    store(out, rows[3], j, e + constants[3])
    return probe + ((a + b) + (c + e))


@kernel
def log_density(family: Family, y: Floats, out: Floats) -> bool:
    """Fill `out` as if no value were missing. Returns whether that left any NaN to mend."""
    width, last = family.table.shape[1], len(y) - 1
    tiles, groups = tile_of(0.0), group_of(0.0)
    for t in range(0, len(y), 4):
        rows = (t, min(t + 1, last), min(t + 2, last), min(t + 3, last))
        constants = (
            _row_constant(family, y, rows[0]),
            _row_constant(family, y, rows[1]),
            _row_constant(family, y, rows[2]),
            _row_constant(family, y, rows[3]),
        )
        for j in range(0, width & -TILE, TILE):
            tiles = _write_four(family, y, rows, constants, j, tiles, out)
        for j in range(width & -TILE, width, GROUP):
            groups = _write_four(family, y, rows, constants, j, groups, out)
    return math.isnan(total(tiles) + total(groups))


@kernel
def mend(family: Family, y: Floats, skip_zeros: bool, out: Floats) -> None:
    """Redo the NaN in `out` column by column: gaps, and zero counts at a rate of zero."""
    n_dims = y.shape[1]
    for t in range(len(y)):
        for j in range(0, family.table.shape[1], GROUP):
            if math.isnan(total(load(out, t, j))):
                sums = load(family.table, BASE, j) + _row_constant(family, y, t)
                for d in range(n_dims):
                    value = item(y, t, d)
                    if not math.isnan(value):
                        sums = sums + load(family.table, PER_COLUMN + d, j)
                        if value != 0 or not skip_zeros:
                            sums = _term(family, sums, value, d, n_dims, j)
                store(out, t, j, sums)


@inlined
def _value(y: Floats, t: int, d: int) -> tuple[float, float]:
    """A value and 1, or two zeros for one that is missing or past the end."""
    if t >= len(y) or math.isnan(item(y, t, d)):
        return 0.0, 0.0
    return item(y, t, d), 1.0


@inlined
def _add(sums: Floats, row: int, j: int, value: Vector) -> None:
    store(sums, row, j, load(sums, row, j) + value)


@inlined
def _dot(left: _Four, right: _Four) -> Vector:
    first = multiply_add(left[0], right[0], left[1] * right[1])
    return multiply_add(left[2], right[2], multiply_add(left[3], right[3], first))


@kernel
def add_moments(y: Floats, weights: Floats, centres: Floats, sums: Floats) -> None:
    """Add each column's weights, deviations from `centres` and their squares to (3 D, K) sums."""
    n_dims, last = y.shape[1], len(y) - 1
    for t in range(0, len(y), 4):
        t1, t2, t3 = min(t + 1, last), min(t + 2, last), min(t + 3, last)
        for d in range(n_dims):
            y0, y1, y2, y3 = item(y, t, d), item(y, t1, d), item(y, t2, d), item(y, t3, d)
            f0 = f1 = f2 = f3 = 1.0
            complete = t + 3 <= last and not math.isnan((y0 + y1) + (y2 + y3))
            if not complete:
                (y0, f0), (y1, f1) = _value(y, t, d), _value(y, t + 1, d)
                (y2, f2), (y3, f3) = _value(y, t + 2, d), _value(y, t + 3, d)
            for j in range(0, sums.shape[1], GROUP):
                w0, w1 = load(weights, t, j), load(weights, t1, j)
                w2, w3 = load(weights, t2, j), load(weights, t3, j)
                if not complete:
                    w0, w1, w2, w3 = w0 * f0, w1 * f1, w2 * f2, w3 * f3
                centre = load(centres, d, j)
                z = (y0 - centre, y1 - centre, y2 - centre, y3 - centre)
                wz = (w0 * z[0], w1 * z[1], w2 * z[2], w3 * z[3])
                _add(sums, d, j, (w0 + w1) + (w2 + w3))
                _add(sums, n_dims + d, j, (wz[0] + wz[1]) + (wz[2] + wz[3]))
                _add(sums, 2 * n_dims + d, j, _dot(wz, z))


@inlined
def _deviations(y: Floats, rows: _Rows, d: int, centre: Vector) -> _Four:
    return (
        item(y, rows[0], d) - centre,
        item(y, rows[1], d) - centre,
        item(y, rows[2], d) - centre,
        item(y, rows[3], d) - centre,
    )


@inlined
def _is_complete(y: Floats, t: int) -> bool:
    if t >= len(y):
        return False
    probe = 0.0
    for d in range(y.shape[1]):
        probe += item(y, t, d)
    return not math.isnan(probe)


@inlined
def _complete_rows(y: Floats, t: int) -> tuple[_Rows, tuple[float, float, float, float]]:
    """Four rows from `t`, and a 1 for each. One that has a gap is replaced, and gets a 0."""
    a, b = _is_complete(y, t), _is_complete(y, t + 1)
    c, d = _is_complete(y, t + 2), _is_complete(y, t + 3)
    spare = t if a else t + 1 if b else t + 2 if c else t + 3 if d else -1
    rows = (spare, t + 1 if b else spare, t + 2 if c else spare, t + 3 if d else spare)
    return rows, (1.0 * a, 1.0 * b, 1.0 * c, 1.0 * d)


@kernel
def add_products(y: Floats, weights: Floats, centres: Floats, sums: Floats) -> None:
    """Add the weight, the deviations, and the lower triangle of their products.

    Rows with gaps are skipped.
    """
    n_dims = y.shape[1]
    for t in range(0, len(y), 4):
        rows, used = _complete_rows(y, t)
        for j in range(0, sums.shape[1] if rows[0] >= 0 else 0, GROUP):
            w0, w1 = load(weights, rows[0], j) * used[0], load(weights, rows[1], j) * used[1]
            w2, w3 = load(weights, rows[2], j) * used[2], load(weights, rows[3], j) * used[3]
            _add(sums, 0, j, (w0 + w1) + (w2 + w3))
            at = 1 + n_dims
            for d in range(n_dims):
                z = _deviations(y, rows, d, load(centres, d, j))
                wz = (w0 * z[0], w1 * z[1], w2 * z[2], w3 * z[3])
                _add(sums, 1 + d, j, (wz[0] + wz[1]) + (wz[2] + wz[3]))
                for e in range(d + 1):
                    _add(sums, at + e, j, _dot(wz, _deviations(y, rows, e, load(centres, e, j))))
                at += d + 1


@inlined
def _add_strip(y: Floats, weights: Floats, first: int, j: int, like: Vector, sums: Floats) -> None:
    last = y.shape[1] - 1
    for d in range(0, y.shape[1], 4):
        d1, d2, d3 = min(d + 1, last), min(d + 2, last), min(d + 3, last)
        a, b = load_like(like, sums, d, j), load_like(like, sums, d1, j)
        c, e = load_like(like, sums, d2, j), load_like(like, sums, d3, j)
        for t in range(first, min(first + _STRIP_ROWS, len(y))):
            w = load_like(like, weights, t, j)
            a, b = multiply_add(item(y, t, d), w, a), multiply_add(item(y, t, d1), w, b)
            c, e = multiply_add(item(y, t, d2), w, c), multiply_add(item(y, t, d3), w, e)
        store(sums, d, j, a)
        store(sums, d1, j, b)
        store(sums, d2, j, c)
        store(sums, d3, j, e)


@kernel
def add_weighted(y: Floats, weights: Floats, sums: Floats) -> None:
    """Add `y.T @ weights`, without the threads that BLAS would start inside ours."""
    width = sums.shape[1]
    for first in range(0, len(y), _STRIP_ROWS):
        for j in range(0, width & -TILE, TILE):
            _add_strip(y, weights, first, j, tile_of(0.0), sums)
        for j in range(width & -TILE, width, GROUP):
            _add_strip(y, weights, first, j, group_of(0.0), sums)


@kernel
def look_up(table: Floats, shifts: Floats, codes: Ints, out: Floats, shift: Floats) -> None:
    """`out[t] = table[codes[t]]`, and likewise for `shift` if there are any `shifts`."""
    for t in range(len(codes)):
        code: Any = np.uint32(codes[t])
        for j in range(0, table.shape[1], GROUP):
            store(out, t, j, load(table, code, j))
        if len(shifts):
            shift[t] = shifts[code]


@kernel
def add_by_code(codes: Ints, weights: Floats, sums: Floats) -> None:
    for t in range(len(codes)):
        for j in range(0, sums.shape[1], GROUP):
            _add(sums, codes[t], j, load(weights, t, j))
