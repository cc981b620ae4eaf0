"""Products and factors of small padded matrices. Single rows are given as an array and a row."""

import math

from latens.arrays import GROUP, Floats
from latens.checks import SMALLEST_VARIANCE
from latens.jit import inlined, kernel
from latens.simd import (
    TILE,
    Vector,
    double_tile_of,
    group_of,
    item,
    load,
    load_like,
    multiply_add,
    store,
    tile_of,
    total,
    transposed,
)

RANK_TOLERANCE = 1e-13
"""A variance that conditioning shrinks by this much is rounding error, and counts as zero."""


@inlined
def copy_rows(source: Floats, out: Floats, n_rows: int) -> None:
    for i in range(n_rows):
        for j in range(0, out.shape[1], GROUP):
            store(out, i, j, load(source, i, j))


@inlined
def dot(a: Floats, a_row: int, b: Floats, b_row: int, size: int) -> float:
    sums = load(a, a_row, 0) * load(b, b_row, 0)
    for j in range(GROUP, size, GROUP):
        sums = multiply_add(load(a, a_row, j), load(b, b_row, j), sums)
    return total(sums)


@inlined
def add_multiple(
    out: Floats, row: int, weight: float, source: Floats, source_row: int, first: int, last: int
) -> None:
    for j in range(first, last, GROUP):
        store(out, row, j, multiply_add(weight, load(source, source_row, j), load(out, row, j)))


@inlined
def _combined(zero: Vector, weights: Floats, row: int, matrix: Floats, j: int, n: int) -> Vector:
    even = odd = zero
    for k in range(0, n, 2):
        even = multiply_add(item(weights, row, k), load_like(zero, matrix, k, j), even)
        odd = multiply_add(item(weights, row, k + 1), load_like(zero, matrix, k + 1, j), odd)
    return even + odd


@inlined
def combine(weights: Floats, row: int, matrix: Floats, out: Floats, out_row: int, n: int) -> None:
    """A row times the first `n` rows of a matrix."""
    j, size = 0, matrix.shape[1]
    while j + 2 * TILE <= size:
        store(out, out_row, j, _combined(double_tile_of(0.0), weights, row, matrix, j, n))
        j += 2 * TILE
    while j < size:
        store(out, out_row, j, _combined(group_of(0.0), weights, row, matrix, j, n))
        j += GROUP


@inlined
def _store_four(out: Floats, i: int, j: int, rows: tuple[Vector, Vector, Vector, Vector]) -> None:
    store(out, i, j, rows[0])
    store(out, i + 1, j, rows[1])
    store(out, i + 2, j, rows[2])
    store(out, i + 3, j, rows[3])


@inlined
def _block(zero: Vector, a: Floats, b: Floats, out: Floats, i: int, j: int, n: int) -> None:
    s0 = s1 = s2 = s3 = zero
    for k in range(n):
        right = load_like(zero, b, k, j)
        s0 = multiply_add(item(a, k, i), right, s0)
        s1 = multiply_add(item(a, k, i + 1), right, s1)
        s2 = multiply_add(item(a, k, i + 2), right, s2)
        s3 = multiply_add(item(a, k, i + 3), right, s3)
    _store_four(out, i, j, (s0, s1, s2, s3))


@kernel
def product(a: Floats, b: Floats, out: Floats, n: int, upper_only: bool) -> None:
    """a' b, over their first `n` rows."""
    size = b.shape[1]
    for i in range(0, size, GROUP):
        j = i if upper_only else 0
        while j + TILE <= size:
            _block(tile_of(0.0), a, b, out, i, j, n)
            j += TILE
        while j < size:
            _block(group_of(0.0), a, b, out, i, j, n)
            j += GROUP


@inlined
def _finish_block(base: Floats, sign: float, out: Floats, i: int, j: int) -> None:
    a = multiply_add(sign, load(out, i, j), load(base, i, j))
    b = multiply_add(sign, load(out, i + 1, j), load(base, i + 1, j))
    c = multiply_add(sign, load(out, i + 2, j), load(base, i + 2, j))
    d = multiply_add(sign, load(out, i + 3, j), load(base, i + 3, j))
    e, f, g, h = transposed(a, b, c, d)
    if i == j:
        _store_four(out, i, j, ((a + e) * 0.5, (b + f) * 0.5, (c + g) * 0.5, (d + h) * 0.5))
    else:
        _store_four(out, i, j, (a, b, c, d))
        _store_four(out, j, i, (e, f, g, h))


@kernel
def _finish_all(base: Floats, sign: float, out: Floats) -> None:
    for i in range(0, out.shape[1], GROUP):
        for j in range(i, out.shape[1], GROUP):
            _finish_block(base, sign, out, i, j)


@inlined
def sandwich(
    base: Floats, sign: float, outer: Floats, inner: Floats, half: Floats, out: Floats, n: int
) -> None:
    """base + sign outer' inner outer, exactly symmetric. `half` is left with inner outer."""
    if out.shape[1] == GROUP:
        _block(group_of(0.0), inner, outer, half, 0, 0, n)
        _block(group_of(0.0), outer, half, out, 0, 0, n)
        _finish_block(base, sign, out, 0, 0)
    else:
        product(inner, outer, half, n, False)
        product(outer, half, out, n, True)
        _finish_all(base, sign, out)


@kernel
def exceeds(matrix: Floats, least: Floats, row: int, spare: Floats, n: int) -> bool:
    """Whether matrix - diag(least[row]) is positive definite."""
    copy_rows(matrix, spare, n)
    for k in range(n):
        pivot = item(spare, k, k) - item(least, row, k)
        if not SMALLEST_VARIANCE < pivot < math.inf:
            return False
        inverse = -1.0 / pivot
        for i in range(k + 1, n):
            add_multiple(
                spare, i, item(spare, k, i) * inverse, spare, k, i & -GROUP, spare.shape[1]
            )
    return True


@kernel
def factorise(matrix: Floats, spare: Floats, root: Floats, n: int) -> None:
    """A root of a covariance that may be singular, by Cholesky's method with pivoting."""
    size = spare.shape[1]
    copy_rows(matrix, spare, n)
    for i in range(len(root)):
        for j in range(0, size, GROUP):
            store(root, i, j, group_of(0.0))
    for k in range(n):
        pivot, best = -1, RANK_TOLERANCE
        for i in range(n):
            if item(spare, i, i) > best * item(matrix, i, i):
                pivot, best = i, item(spare, i, i) / item(matrix, i, i)
        if pivot < 0:
            return
        add_multiple(root, k, 1.0 / math.sqrt(item(spare, pivot, pivot)), spare, pivot, 0, size)
        for i in range(n):
            if abs(item(root, k, i)) < RANK_TOLERANCE * math.sqrt(item(matrix, i, i)):
                root[k, i] = 0.0
        for i in range(n):
            add_multiple(spare, i, -item(root, k, i), root, k, 0, size)
        for i in range(n):
            spare[i, pivot] = spare[pivot, i] = 0.0


@inlined
def unpad(matrix: Floats, out: Floats) -> None:
    n = len(out)
    if n == matrix.shape[1]:
        copy_rows(matrix, out, n)
    else:
        for i in range(n):
            for j in range(n):
                out[i, j] = item(matrix, i, j)
