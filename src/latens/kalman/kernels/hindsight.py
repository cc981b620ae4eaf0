"""The smoother of a switching model: one backward sweep of expectation propagation.

For each mode, the smoothed Gaussian divided by the predicted one is what the later rows say of the
state. That is restated as n readings, on which every earlier mode's belief is then conditioned.
Kim's smoother and expectation correction use the smoothed Gaussian itself, and do worse than the
filter when one mode has little noise.
"""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import means, roots
from latens.kalman.kernels.algebra import add_multiple, copy_rows, dot
from latens.kalman.kernels.switching import Room, advance, merge, normalise, stay_apart
from latens.kalman.kernels.system import (
    COUPLED,
    COUPLING,
    IDENTITY,
    PULL,
    SHARED,
    System,
    Work,
    load_move,
)
from latens.simd import group_of, item, load, store

_SLOT = 1
_BROAD = 1e6
"""A flat source counts as having this many times its smoothed deviation."""
_WIDEST = 1 - 1e-10
"""A smoothed variance over the predicted one would need a reading of negative precision."""
_SWEEPS = 30


class Message(NamedTuple):
    """Working memory."""

    predicted: Floats
    """(K, N + 3, N)"""
    chances: Floats
    values: Floats
    """(1, n)"""
    readings: Floats
    """The same memory, read-only, as all data is."""
    gains: Floats
    """(n, 2 N)"""
    numbers: Floats
    """(2, n)"""


@inlined
def _whiten(root: Floats, vectors: Floats, n: int) -> None:
    """The sources PULL that move the variables by SHARED, for a triangular root."""
    for c in range(n):
        source = item(vectors, SHARED, c) / item(root, c, c) if item(root, c, c) else 0.0
        vectors[PULL, c] = source
        add_multiple(vectors, SHARED, -source, root, c, 0, root.shape[1])


@kernel
def _orthogonalise(rows: Floats, turns: Floats, n: int) -> None:
    """Jacobi's rotations, until the rows are orthogonal; `turns` is rotated with them."""
    size = rows.shape[1]
    for _ in range(_SWEEPS):
        is_done = True
        for a in range(n):
            for b in range(a):
                first, second = dot(rows, a, rows, a, size), dot(rows, b, rows, b, size)
                shared = dot(rows, a, rows, b, size)
                if abs(shared) <= 1e-13 * math.sqrt(first * second):
                    continue
                angle, is_done = 0.5 * math.atan(2 * shared / (first - second)), False
                cosine, sine = math.cos(angle), math.sin(angle)
                for matrix in (rows, turns):
                    for j in range(0, size, GROUP):
                        upper, lower = load(matrix, a, j), load(matrix, b, j)
                        store(matrix, a, j, cosine * upper + sine * lower)
                        store(matrix, b, j, cosine * lower - sine * upper)
        if is_done:
            return


@kernel
def _as_readings(work: Work, predicted: Floats, smoothed: Floats, values: Floats, n: int) -> None:
    """Load sensors and values that would turn the one belief into the other. Spoils `predicted`."""
    vectors, sensors, size = work.vectors, work.sensors[_SLOT], predicted.shape[1]
    spread, turns = work.squares[COUPLING], work.squares[COUPLED]
    for i in range(n):
        copy_rows(smoothed[i:], vectors[SHARED:], 1)
        _whiten(predicted, vectors, n)
        for c in range(n):
            spread[c, i] = vectors[PULL, c]
    copy_rows(smoothed[size + 1 :], vectors[SHARED:], 1)
    add_multiple(vectors, SHARED, -1.0, predicted, size + 1, 0, size)
    _whiten(predicted, vectors, n)
    for c in range(n):
        if predicted[size, c]:
            add_multiple(predicted, size + 1, vectors[PULL, c], predicted, c, 0, size)
            vectors[PULL, c], scale = (
                0.0,
                _BROAD * math.sqrt(dot(spread, c, spread, c, size)) or 1.0,
            )
            for j in range(n):
                predicted[c, j], spread[c, j] = predicted[c, j] * scale, spread[c, j] / scale
    copy_rows(work.squares[IDENTITY], turns, n)
    _orthogonalise(spread, turns, n)
    for k in range(n):
        variance = min(dot(spread, k, spread, k, size), _WIDEST)
        weight = math.sqrt(1 - variance)
        for j in range(0, sensors.shape[1], GROUP):
            store(sensors, k, j, group_of(0.0))
        for c in range(n - 1, -1, -1):
            if predicted[c, c]:
                rest = weight * turns[k, c] - dot(predicted, c, sensors, k, size)
                sensors[k, c] = rest / predicted[c, c]
        sensors[k, size + k], work.noises[_SLOT, k] = 1.0, variance
        shift = dot(turns, k, vectors, PULL, size) / weight
        values[0, k] = shift + dot(sensors, k, predicted, size + 1, size)


@kernel
def _condition(
    work: Work, drives: Floats, k: int, message: Message, filtered: Floats, out: Floats, n: int
) -> float:
    """The belief about a step, given readings of the next; and their log-density."""
    pile, size, y = work.pile, out.shape[1], message.readings
    precisions, errors = message.numbers[0], message.numbers[1]
    n_rows = roots.predict(work, filtered, n)
    for i in range(n):
        for j in range(n):
            pile[i, size + j], pile[i, 3 * size + j] = filtered[i, j], abs(filtered[i, j])
    n_rows = roots.absorb(work, n_rows, _SLOT, y, 0, message.gains, precisions)
    roots.triangulate(pile, work.marks, n_rows, size, out, out[:0], n)
    copy_rows(filtered[size + 1 :], out[size + 1 :], 2)
    copy_rows(filtered[size + 1 :], work.vectors, 2)
    means.advance(work, drives, k, n)
    means.observe(work, _SLOT, y, 0, message.gains, precisions, errors)
    score = means.log_normaliser(precisions, n)
    for i in range(n):
        score -= 0.5 * max(precisions[i], 0.0) * errors[i] ** 2
        for j in range(n):
            out[size + 1, j] += errors[i] * message.gains[i, size + j]
    return score


@kernel
def smooth_modes(
    system: System,
    moves: Ints,
    drives: Floats,
    work: Work,
    room: Room,
    message: Message,
    beliefs: Floats,
    chances: Floats,
) -> None:
    """In place, on the filter's results for one sequence."""
    n, count = len(system.floors), beliefs.shape[1]
    joint, weights = room.weights, room.weights[count]
    for t in range(len(beliefs) - 2, -1, -1):
        is_unsettled, are_apart = False, stay_apart(beliefs[t], chances[t])
        for k in range(count):
            is_unsettled |= roots.has_grade(beliefs[t + 1, k], roots.FLAT)
            roots.drop(beliefs[t + 1, k], roots.FAINT)
            roots.drop(beliefs[t, k], roots.FAINT)
            copy_rows(beliefs[t, k], message.predicted[k], beliefs.shape[2])
        # A state that no row settles has no smoothed density to divide.
        if is_unsettled:
            continue
        for k in range(count + 1):
            message.chances[k] = chances[t, k]
        advance(system, moves[t + 1], drives[t + 1], work, room, message.predicted, message.chances)
        for k in range(count):
            _as_readings(work, message.predicted[k], beliefs[t + 1, k], message.values, n)
            load_move(system, work, moves[t + 1, k])
            for i in range(count):
                prior = chances[t, i] + room.log_chain[i, k]
                weights[i] = (0.0 if i == k else -math.inf) if are_apart else prior
                if weights[i] > -math.inf:
                    pair = room.beliefs[i * count + k]
                    weights[i] += _condition(
                        work, drives[t + 1], k, message, beliefs[t, i], pair, n
                    )
            normalise(weights, count)
            for i in range(count):
                joint[i, k] = weights[i] + chances[t + 1, k]
        for i in range(count):
            chances[t, i] = normalise(joint[i], count)
            if chances[t, i] > -math.inf:
                merge(work, room.beliefs[i * count : (i + 1) * count], joint[i], beliefs[t, i], n)
