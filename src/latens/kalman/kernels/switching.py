"""A belief for each mode: the interacting-multiple-model filter.

`chances` holds the modes' log-probabilities, and then a 1 while a diffuse start is being settled.
"""

import math
from typing import NamedTuple

from latens.arrays import Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import roots, stepping
from latens.kalman.kernels.algebra import copy_rows
from latens.kalman.kernels.system import (
    SHARED,
    System,
    Work,
    gaps_of,
)
from latens.simd import item


class Room(NamedTuple):
    """Working memory for K modes."""

    log_chain: Floats
    """(K, K), the logarithms of the switching probabilities."""
    beliefs: Floats
    """(K K, N + 3, N)"""
    weights: Floats
    """(K + 2, K)"""
    gains: Floats
    numbers: Floats


@inlined
def normalise(logs: Floats, count: int) -> float:
    """Make the first `count` exponentials sum to 1, and give the logarithm of their sum."""
    top, sums = -math.inf, 0.0
    for i in range(count):
        top = max(top, logs[i])
    if top == -math.inf:
        return top
    for i in range(count):
        sums += math.exp(logs[i] - top)
    for i in range(count):
        logs[i] = (logs[i] - top) - math.log(sums)
    return top + math.log(sums)


@kernel
def merge(work: Work, beliefs: Floats, log_weights: Floats, out: Floats, n: int) -> None:
    """The Gaussian with the mean and covariance of a mixture."""
    pile, marks, vectors, size = work.pile, work.marks, work.vectors, out.shape[1]
    if len(beliefs) == 1:
        copy_rows(beliefs[0], out, size + 3)
        return
    best = n_rows = 0
    for k in range(len(beliefs)):
        best = k if log_weights[k] > log_weights[best] else best
    copy_rows(beliefs[best, size + 1 :], out[size + 1 :], 2)
    for k in range(len(beliefs)):
        weight = math.exp(log_weights[k])
        for j in range(n if weight > 0 else 0):
            out[size + 1, j] += weight * (beliefs[k, size + 1, j] - beliefs[best, size + 1, j])
    for k in range(len(beliefs)):
        scale = math.exp(0.5 * log_weights[k])
        if scale == 0.0:
            continue
        for i in range(n):
            first, n_rows = n_rows, roots.add_noise(pile, marks, n_rows, beliefs[k], i, scale)
            marks[roots.GRADE, first] = beliefs[k, size, i]
            vectors[SHARED, i] = beliefs[k, size + 1, i] - out[size + 1, i]
        n_rows = roots.add_noise(pile, marks, n_rows, vectors, SHARED, scale)
    roots.triangulate(pile, marks, n_rows, 0, out, out[:0], n)


@inlined
def stay_apart(beliefs: Floats, chances: Floats) -> bool:
    """Mixing flat directions that differ would keep them from ever being settled."""
    is_flat = False
    for k in range(len(beliefs)):
        is_flat |= roots.has_grade(beliefs[k], roots.FLAT)
    return bool(is_flat and chances[len(beliefs)] != 0.0)


@kernel
def advance(
    system: System,
    moves: Ints,
    drives: Floats,
    work: Work,
    room: Room,
    beliefs: Floats,
    chances: Floats,
) -> None:
    """`moves` and `drives` have a row for each mode."""
    n, count = len(system.floors), len(beliefs)
    weights, predicted, are_apart = room.weights[0], room.weights[1], stay_apart(beliefs, chances)
    for k in range(count):
        for i in range(count):
            weights[i] = chances[i] + room.log_chain[i, k]
        predicted[k] = normalise(weights, count)
        if predicted[k] == -math.inf or are_apart:
            copy_rows(beliefs[k], room.beliefs[k], beliefs.shape[1])
        else:
            merge(work, beliefs, weights, room.beliefs[k], n)
        stepping.advance(system, moves[k], drives, k, work, room.beliefs[k])
    for k in range(count):
        chances[k] = predicted[k]
        copy_rows(room.beliefs[k], beliefs[k], beliefs.shape[1])


@kernel
def observe(
    system: System, looks: Ints, y: Floats, work: Work, room: Room, beliefs: Floats, chances: Floats
) -> float:
    """`y` has a row for each mode, less its offset. Gives the log-density."""
    count, weights, is_settling = len(beliefs), room.weights[0], False
    if gaps_of(y, 0)[1] == 0:
        return 0.0
    for k in range(count):
        score = stepping.observe(system, looks[k], y, k, work, room.gains, room.numbers, beliefs[k])
        weights[k] = chances[k] + score
        for i in range(y.shape[1]):
            is_settling |= room.numbers[0, i] == 0.0 and not math.isnan(item(y, k, i))
    chances[count] = is_settling
    if count == 1:
        return float(weights[0])
    if is_settling:
        return 0.0
    score = normalise(weights, count)
    for k in range(count if score > -math.inf else 0):
        chances[k] = weights[k]
    return score


@kernel
def filter_modes(
    system: System,
    moves: Ints,
    looks: Ints,
    drives: Floats,
    y: Floats,
    work: Work,
    room: Room,
    beliefs: Floats,
    chances: Floats,
    scores: Floats,
) -> None:
    """One sequence, from the start in the first of `beliefs` and `chances`.

    These have an entry for each of the last steps that are to be kept.
    """
    for t in range(len(y)):
        at = max(0, t + len(beliefs) - len(y))
        if at:
            for k in range(beliefs.shape[1]):
                copy_rows(beliefs[at - 1, k], beliefs[at, k], beliefs.shape[2])
            for k in range(chances.shape[1]):
                chances[at, k] = chances[at - 1, k]
        if t:
            advance(system, moves[t], drives[t], work, room, beliefs[at], chances[at])
        scores[t] = observe(system, looks[t], y[t], work, room, beliefs[at], chances[at])


@kernel
def summarise(
    work: Work,
    room: Room,
    beliefs: Floats,
    chances: Floats,
    mean: Floats,
    finite: Floats,
    flat: Floats,
) -> bool:
    """The whole mixture's moments; see `roots.write_covariance`."""
    merged = room.beliefs[0]
    merge(work, beliefs, chances, merged, len(mean))
    for i in range(len(mean)):
        mean[i] = merged[merged.shape[1] + 1, i]
    return roots.write_covariance(merged, work.squares, finite, flat)


@kernel
def summarise_all(
    work: Work,
    room: Room,
    beliefs: Floats,
    chances: Floats,
    mean: Floats,
    finite: Floats,
    flat: Floats,
    has_flats: Ints,
) -> None:
    for t in range(len(beliefs)):
        has_flats[t] = summarise(work, room, beliefs[t], chances[t], mean[t], finite[t], flat[t])
