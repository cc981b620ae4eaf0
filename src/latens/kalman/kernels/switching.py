"""A belief for each mode: the interacting-multiple-model filter, and a smoother for it.

`chances` holds the modes' log-probabilities, and then a 1 while a diffuse start is being settled.
"""

import math
from typing import NamedTuple

from latens.arrays import Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import means, roots, stepping
from latens.kalman.kernels.algebra import add_multiple, combine, copy_rows
from latens.kalman.kernels.system import (
    COUPLING,
    MEAN,
    MOVED,
    PULL,
    RESULT,
    SHARED,
    ZERO,
    System,
    Work,
    gaps_of,
    load_move,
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
def _normalise(logs: Floats, count: int) -> float:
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
            marks[roots.IS_FLAT, first] = beliefs[k, size, i]
            vectors[SHARED, i] = beliefs[k, size + 1, i] - out[size + 1, i]
        n_rows = roots.add_noise(pile, marks, n_rows, vectors, SHARED, scale)
    roots.triangulate(pile, marks, n_rows, 0, out, out[:0], n)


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
    weights, predicted, is_flat = room.weights[0], room.weights[1], False
    for k in range(count):
        is_flat |= roots.has_flat(beliefs[k])
    for k in range(count):
        for i in range(count):
            weights[i] = chances[i] + room.log_chain[i, k]
        predicted[k] = _normalise(weights, count)
        # Mixing flat directions that differ would keep them from ever being settled.
        if predicted[k] == -math.inf or (is_flat and chances[count]):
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
    score = _normalise(weights, count)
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


@inlined
def _solve(root: Floats, vectors: Floats, n: int) -> None:
    """The sources PULL that move the variables by SHARED, for a triangular root."""
    for c in range(n):
        source = item(vectors, SHARED, c) / item(root, c, c) if item(root, c, c) else 0.0
        vectors[PULL, c] = source
        add_multiple(vectors, SHARED, -source, root, c, 0, root.shape[1])


@kernel
def _pull_back(
    work: Work, drives: Floats, k: int, filtered: Floats, later: Floats, out: Floats, n: int
) -> tuple[float, int]:
    """A Rauch-Tung-Striebel step. Gives the later mean's log-density, and its dimension or -1."""
    pile, marks, vectors, size = work.pile, work.marks, work.vectors, out.shape[1]
    predicted, coupling = work.squares[RESULT], work.squares[COUPLING]
    n_rows = roots.predict(work, filtered, n)
    for i in range(n):
        for j in range(n):
            pile[i, size + j], pile[i, 3 * size + j] = filtered[i, j], abs(filtered[i, j])
    n_rows = roots.triangulate(pile, marks, n_rows, 0, predicted, coupling, n)
    for i in range(n):
        copy_rows(later[i:], vectors[SHARED:], 1)
        _solve(predicted, vectors, n)
        combine(vectors, PULL, coupling, vectors, MOVED, n)
        roots.blank(pile, marks, n_rows)
        for j in range(n):
            pile[n_rows, size + j] = vectors[MOVED, j]
            pile[n_rows, 3 * size + j] = abs(vectors[MOVED, j])
        marks[roots.IS_FLAT, n_rows] = later[size, i]
        n_rows += 1
    roots.triangulate(pile, marks, n_rows, size, out, out[:0], n)
    copy_rows(filtered[size + 1 :], vectors, 2)
    means.advance(work, drives, k, n)
    copy_rows(later[size + 1 :], vectors[SHARED:], 1)
    add_multiple(vectors, SHARED, -1.0, vectors, MEAN, 0, size)
    _solve(predicted, vectors, n)
    combine(vectors, PULL, coupling, out, size + 1, n)
    add_multiple(out, size + 1, 1.0, filtered, size + 1, 0, size)
    copy_rows(work.squares[ZERO], out[size + 2 :], 1)
    score, rank = 0.0, 0
    for c in range(n):
        if predicted[c, c]:
            score, rank = score - 0.5 * vectors[PULL, c] ** 2 - math.log(predicted[c, c]), rank + 1
    return score, -1 if roots.has_flat(predicted) else rank


@kernel
def smooth_modes(
    system: System,
    moves: Ints,
    drives: Floats,
    work: Work,
    room: Room,
    beliefs: Floats,
    chances: Floats,
) -> None:
    """Barber's expectation correction, in place on the filter's results for one sequence."""
    n, count = len(system.floors), beliefs.shape[1]
    joint, scores, weights = room.weights, room.weights[count], room.weights[count + 1]
    for t in range(len(beliefs) - 2, -1, -1):
        for k in range(count):
            load_move(system, work, moves[t + 1, k])
            first_rank, are_comparable = -1, True
            for i in range(count):
                pair = room.beliefs[i * count + k]
                scores[i], rank = _pull_back(
                    work, drives[t + 1], k, beliefs[t, i], beliefs[t + 1, k], pair, n
                )
                first_rank = first_rank if i else rank
                are_comparable &= rank == first_rank >= 0
            for i in range(count):
                weights[i] = (
                    chances[t, i] + room.log_chain[i, k] + (scores[i] if are_comparable else 0.0)
                )
            _normalise(weights, count)
            for i in range(count):
                joint[i, k] = weights[i] + chances[t + 1, k]
        for i in range(count):
            chances[t, i] = _normalise(joint[i], count)
            if chances[t, i] > -math.inf:
                merge(work, room.beliefs[i * count : (i + 1) * count], joint[i], beliefs[t, i], n)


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
