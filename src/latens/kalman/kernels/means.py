"""The mean's recursion, which both arithmetics share."""

import math

from latens.arrays import GROUP, Floats
from latens.jit import inlined
from latens.kalman.kernels.algebra import add_multiple, combine, dot
from latens.kalman.kernels.roots import DETERMINED
from latens.kalman.kernels.system import MEAN, MOVED, REACH, READING, TRANSPOSED, Work
from latens.simd import group_of, item, larger, load, magnitude, multiply_add, store, total

_AGREEMENT = 1e-10
"""How closely a value without noise must match, beside the size of the values so far."""
_INHERITED = 1e-3
_LOG_2_PI = math.log(2 * math.pi)


@inlined
def log_normaliser(precisions: Floats, p: int) -> float:
    """The log-density of a row that is just as predicted."""
    logarithm, factor = 0.0, 1.0
    for i in range(p):
        if precisions[i] > 0.0:
            if not 1e-8 < factor < 1e8:
                logarithm, factor = logarithm + math.log(factor), 1.0
            logarithm, factor = logarithm - _LOG_2_PI, factor * precisions[i]
    return 0.5 * (logarithm + math.log(factor))


@inlined
def advance(work: Work, drives: Floats, t: int, n: int) -> None:
    vectors = work.vectors
    combine(vectors, MEAN, work.squares[TRANSPOSED], vectors, MOVED, n)
    for j in range(0, vectors.shape[1], GROUP):
        moved = load(vectors, MOVED, j)
        store(vectors, REACH, j, larger(load(vectors, REACH, j), magnitude(load(vectors, MEAN, j))))
        store(vectors, MEAN, j, moved + load(drives, t, j) if len(drives) else moved)


@inlined
def _size_of_terms(work: Work, sensors: Floats, i: int) -> float:
    vectors, terms = work.vectors, group_of(0.0)
    size = vectors.shape[1]
    for j in range(0, size, GROUP):
        reach = larger(load(vectors, REACH, j), magnitude(load(vectors, MEAN, j)))
        terms = multiply_add(magnitude(load(sensors, i, j)), reach, terms)
    for j in range(0, (sensors.shape[1] - size) // 2, GROUP):
        terms = terms + magnitude(load(sensors, i, size + j) * load(work.noises, READING, j))
    return total(terms)


@inlined
def _size_of_all_terms(work: Work, sensors: Floats, gains: Floats, i: int) -> float:
    """Counting those of the row's earlier values, whose rounding has gone into the mean."""
    terms = _size_of_terms(work, sensors, i)
    for k in range(i):
        weight = abs(dot(sensors, i, gains, k, work.vectors.shape[1]))
        terms += _INHERITED * weight * _size_of_terms(work, sensors, k)
    return terms


@inlined
def is_within_rounding(work: Work, slot: int, i: int, precision: float) -> bool:
    return precision * (0.1 * _AGREEMENT * _size_of_terms(work, work.sensors[slot], i)) ** 2 > 1.0


@inlined
def observe(
    work: Work, slot: int, y: Floats, t: int, gains: Floats, precisions: Floats, errors: Floats
) -> float:
    """Correct the mean, note each value's error, and give the sum of their scaled squares."""
    vectors, sensors, reading = work.vectors, work.sensors[slot], work.noises
    size, p, squares = vectors.shape[1], y.shape[1], 0.0
    is_mixed = sensors.shape[1] > size
    for i in range(p if is_mixed else 0):
        reading[READING, i] = 0.0 if math.isnan(item(y, t, i)) else item(y, t, i)
    for i in range(p):
        value = item(y, t, i)
        if math.isnan(value):
            errors[i] = 0.0
            continue
        sums = group_of(0.0)
        if is_mixed:
            value = 0.0
            for j in range(0, i + 1, GROUP):
                sums = sums - load(sensors, i, size + j) * load(reading, READING, j)
        for j in range(0, size, GROUP):
            sums = multiply_add(load(sensors, i, j), load(vectors, MEAN, j), sums)
        errors[i] = error = value - total(sums)
        if precisions[i] != DETERMINED:
            squares += error * precisions[i] * error
        elif abs(error) > _AGREEMENT * _size_of_all_terms(work, sensors, gains, i):
            squares = math.inf
        add_multiple(vectors, MEAN, error, gains, i, 0, size)
    return squares
