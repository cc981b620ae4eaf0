"""Covariances updated as they are: fast, and used only while it provably loses few digits."""

import math
from typing import Any, NamedTuple

from latens.arrays import GROUP, Floats
from latens.checks import SMALLEST_VARIANCE
from latens.jit import generic, inlined, kernel, version
from latens.kalman.kernels.algebra import combine, dot, exceeds, sandwich
from latens.kalman.kernels.system import (
    FLOORS,
    HALF,
    LEAST,
    NOISE,
    PRODUCT,
    SHARED,
    SPARE,
    TRANSPOSED,
    VARIANCES,
    Work,
)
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
)

LOSS = 1e-6
"""No variance, in any direction, may be less than this share of those it was worked out from."""

SETTLED = 1e-14
"""A relative change in a step that is no more than rounding."""


@inlined
def is_well_conditioned(work: Work, covariance: Floats, is_floored: bool, n: int) -> bool:
    """Also notes the variances. If the process noise is large enough, no factoring is needed."""
    vectors = work.vectors
    for i in range(n):
        variance = item(covariance, i, i)
        vectors[VARIANCES, i], vectors[LEAST, i] = variance, LOSS * variance
        is_floored &= item(vectors, FLOORS, i) > LOSS * variance
    return is_floored or exceeds(covariance, vectors, LEAST, work.squares[SPARE], n)


@kernel
def find_floors(noise: Floats, spare: Floats, floors: Floats) -> None:
    """A share of the variances such that the noise is at least their diagonal matrix."""
    n, share = len(noise), 0.5
    for i in range(n):
        for j in range(n):
            spare[0, i, j] = item(noise, i, j)
    while share > LOSS:
        for i in range(n):
            spare[1, 0, i] = share * item(noise, i, i)
        if exceeds(spare[0], spare[1], 0, spare[2], n):
            for i in range(n):
                floors[i] = spare[1, 0, i]
            return
        share /= 4


@inlined
def predict(work: Work, before: Floats, after: Floats, n: int) -> None:
    squares = work.squares
    sandwich(squares[NOISE], 1.0, squares[TRANSPOSED], before, squares[HALF], after, n)


class _Square(NamedTuple):
    """Less the square of SHARED, which keeps a matrix exactly symmetric."""

    unused: int


class _Pair(NamedTuple):
    """Plus the products of SHARED and a sensor's row, both ways."""

    sensors: Floats
    row: int


@generic
def _changed(change: Any, old: Vector, shared: Vector, own: float, j: int, k: int) -> Vector:
    return multiply_add(own, 0.0 - shared, old)


@version(_changed, _Pair)
def _plus_pair(change: Any, old: Vector, shared: Vector, own: float, j: int, k: int) -> Vector:
    sensor = load_like(old, change.sensors, change.row, j)
    return multiply_add(own, sensor, multiply_add(item(change.sensors, change.row, k), shared, old))


@inlined
def _sweep(
    zero: Vector,
    matrix: Floats,
    j: int,
    vectors: Floats,
    change: Any,
    weights: Floats,
    row: int,
    n: int,
) -> None:
    sums, shared = zero, load_like(zero, vectors, SHARED, j)
    for k in range(n):
        changed = _changed(
            change, load_like(zero, matrix, k, j), shared, item(vectors, SHARED, k), j, k
        )
        store(matrix, k, j, changed)
        sums = multiply_add(item(weights, row, k), changed, sums)
    store(vectors, PRODUCT, j, sums)


@inlined
def _change(
    matrix: Floats, vectors: Floats, change: Any, weights: Floats, row: int, n: int
) -> None:
    """A change of low rank. On the way, the next value's weights multiply the new matrix."""
    j, size = 0, matrix.shape[1]
    while j + 2 * TILE <= size:
        _sweep(double_tile_of(0.0), matrix, j, vectors, change, weights, row, n)
        j += 2 * TILE
    if j + TILE <= size:
        _sweep(tile_of(0.0), matrix, j, vectors, change, weights, row, n)
        j += TILE
    while j < size:
        _sweep(group_of(0.0), matrix, j, vectors, change, weights, row, n)
        j += GROUP


@inlined
def absorb(
    work: Work,
    slot: int,
    y: Floats,
    t: int,
    spread: Floats,
    gains: Floats,
    precisions: Floats,
    n: int,
) -> bool:
    """Condition on one value after another. False if one is too precise for this arithmetic."""
    vectors, sensors, size, p = work.vectors, work.sensors[slot], spread.shape[1], y.shape[1]
    is_first = True
    for i in range(p):
        if math.isnan(item(y, t, i)):
            precisions[i] = 0.0
            continue
        noise, terms = item(work.noises, slot, i), group_of(0.0)
        for j in range(0, size, GROUP):
            weights = load(sensors, i, j)
            terms = multiply_add(weights * weights, load(vectors, VARIANCES, j), terms)
        if not noise > LOSS * total(terms) + SMALLEST_VARIANCE:
            return False
        if is_first:
            combine(sensors, i, spread, vectors, PRODUCT, n)
        variance = dot(sensors, i, vectors, PRODUCT, size) + noise
        precisions[i] = precision = 1.0 / variance
        scale = math.sqrt(variance) * precision
        for j in range(0, size, GROUP):
            store(vectors, SHARED, j, load(vectors, PRODUCT, j) * scale)
            store(gains, i, j, load(vectors, PRODUCT, j) * precision)
        following, is_first = min(i + 1, p - 1), False
        while following < p - 1 and math.isnan(item(y, t, following)):
            following += 1
        _change(spread, vectors, _Square(i), sensors, following, n)
    return True


@inlined
def is_same(a: Floats, b: Floats, vectors: Floats, n: int) -> bool:
    """Whether two covariances differ by no more than the rounding of the predicted variances."""
    for i in range(n):
        if not abs(item(a, i, i) - item(b, i, i)) <= SETTLED * item(vectors, VARIANCES, i):
            return False
    for i in range(n):
        own = SETTLED * math.sqrt(item(vectors, VARIANCES, i))
        for j in range(i):
            if abs(item(a, i, j) - item(b, i, j)) > own * math.sqrt(item(vectors, VARIANCES, j)):
                return False
    return True


@inlined
def release(
    work: Work, slot: int, gains: Floats, precisions: Floats, adjoint: Floats, n: int
) -> None:
    """Take the smoother's N back over a row's values: (I - k h)' N (I - k h) + h' h / f."""
    vectors, sensors, size = work.vectors, work.sensors[slot], adjoint.shape[1]
    is_first = True
    for i in range(len(gains) - 1, -1, -1):
        if precisions[i] == 0.0:
            continue
        if is_first:
            combine(gains, i, adjoint, vectors, PRODUCT, n)
        weight = 0.5 * (dot(gains, i, vectors, PRODUCT, size) + precisions[i])
        for j in range(0, size, GROUP):
            store(vectors, SHARED, j, weight * load(sensors, i, j) - load(vectors, PRODUCT, j))
        following, is_first = max(i - 1, 0), False
        while following > 0 and precisions[following] == 0.0:
            following -= 1
        _change(adjoint, vectors, _Pair(sensors, i), gains, following, n)
