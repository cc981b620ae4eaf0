"""Covariances updated as they are: fast, and used only while it provably loses few digits."""

import math

from latens.arrays import GROUP, Floats
from latens.checks import SMALLEST_VARIANCE
from latens.jit import inlined
from latens.kalman.kernels.algebra import combine, dot, exceeds, sandwich
from latens.kalman.kernels.system import (
    FLOORS,
    HALF,
    LEAST,
    NOISE,
    SHARED,
    SPARE,
    TRANSPOSED,
    VARIANCES,
    Work,
)
from latens.simd import group_of, item, load, multiply_add, store, total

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


@inlined
def predict(work: Work, before: Floats, after: Floats, n: int) -> None:
    squares = work.squares
    sandwich(squares[NOISE], 1.0, squares[TRANSPOSED], before, squares[HALF], after, n)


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
    vectors, sensors, size = work.vectors, work.sensors[slot], spread.shape[1]
    for i in range(y.shape[1]):
        if math.isnan(item(y, t, i)):
            precisions[i] = 0.0
            continue
        noise, terms = item(work.noises, slot, i), group_of(0.0)
        for j in range(0, size, GROUP):
            weights = load(sensors, i, j)
            terms = multiply_add(weights * weights, load(vectors, VARIANCES, j), terms)
        if not noise > LOSS * total(terms) + SMALLEST_VARIANCE:
            return False
        combine(sensors, i, spread, gains, i, n)
        variance = dot(sensors, i, gains, i, size) + noise
        precisions[i] = precision = 1.0 / variance
        # Subtracting a vector's square keeps the matrix exactly symmetric.
        scale = math.sqrt(variance) * precision
        for j in range(0, size, GROUP):
            shared = load(gains, i, j)
            store(vectors, SHARED, j, shared * scale)
            store(gains, i, j, shared * precision)
        for j in range(0, size, GROUP):
            across = 0.0 - load(vectors, SHARED, j)
            for k in range(0, n, 2):
                upper, lower = item(vectors, SHARED, k), item(vectors, SHARED, k + 1)
                store(spread, k, j, multiply_add(upper, across, load(spread, k, j)))
                store(spread, k + 1, j, multiply_add(lower, across, load(spread, k + 1, j)))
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
    for i in range(len(gains) - 1, -1, -1):
        if precisions[i] == 0.0:
            continue
        combine(gains, i, adjoint, vectors, SHARED, n)
        weight = 0.5 * (dot(gains, i, vectors, SHARED, size) + precisions[i])
        for j in range(0, size, GROUP):
            store(vectors, SHARED, j, weight * load(sensors, i, j) - load(vectors, SHARED, j))
        for j in range(0, size, GROUP):
            sensor, shared = load(sensors, i, j), load(vectors, SHARED, j)
            for k in range(n):
                row = multiply_add(item(sensors, i, k), shared, load(adjoint, k, j))
                store(adjoint, k, j, multiply_add(item(vectors, SHARED, k), sensor, row))
