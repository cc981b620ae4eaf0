"""A model's matrices, and the working memory into which those of one step are loaded."""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels.algebra import RANK_TOLERANCE, copy_rows, factorise
from latens.simd import group_of, item, keep_loops_rolled, load, magnitude, store, zero_under


class System(NamedTuple):
    """Each matrix is a stack: of one, or of one for each step or length of step."""

    transition: Floats
    process_noise: Floats
    observation: Floats
    observation_noise: Floats
    floors: Floats
    """(n,), such that every process noise is at least diag(floors)."""
    is_correlated: bool
    """Whether the observation noise has entries off its diagonal."""


class Work(NamedTuple):
    squares: Floats
    """(N_SQUARES, N + 1, N)"""
    vectors: Floats
    """(N_VECTORS, N)"""
    sensors: Floats
    """(2, p, width): for whole rows and for one pattern of gaps, [observation | mix | spare]."""
    noises: Floats
    """(3, P): the variances that go with those two, and a row of data."""
    pile: Floats
    """(rows, 4 N): square-root arithmetic's numbers, and how large each has been."""
    marks: Floats
    """(2, rows)"""
    held: Ints
    """What is loaded at present."""


TRANSITION, TRANSPOSED, NOISE, NOISE_ROOT, ZERO, IDENTITY, HALF, SPARE, BEFORE = range(9)
ADJOINT, NEXT_ADJOINT, RESULT, COUPLING, COUPLED = range(9, 14)
N_SQUARES = 14
MEAN, REACH, MOVED, FLOORS, VARIANCES, LEAST, SHARED, PRODUCT, PULL = range(9)
N_VECTORS = 9
_MOVE, _ROOTED, _MASK, _LOOK = 0, 1, 2, 4
N_HELD = 6
READING = 2

STILL = -1
"""The move into a first step, which changes nothing."""
NOTHING = -2
_MASK_BITS = 62

CANCELLED = 1e-12
"""A sum this small beside its terms is rounding error, and counts as zero."""


@kernel
def clear(work: Work, n: int) -> None:
    squares, vectors = work.squares, work.vectors
    for j in range(0, vectors.shape[1], GROUP):
        for square in range(N_SQUARES):
            for i in range(squares.shape[1]):
                store(squares[square], i, j, group_of(0.0))
        for i in range(N_VECTORS):
            store(vectors, i, j, group_of(0.0))
    for i in range(n):
        squares[IDENTITY, i, i] = 1.0
    for j in range(0, work.noises.shape[1], GROUP):
        store(work.noises, READING, j, group_of(0.0))
    for i in range(N_HELD):
        work.held[i] = NOTHING


@inlined
def layer(stack: Floats, index: int) -> int:
    return min(index, len(stack) - 1)


@kernel
def _load_move(system: System, squares: Floats, vectors: Floats, move: int) -> None:
    n = len(system.floors)
    if move == STILL:
        copy_rows(squares[IDENTITY], squares[TRANSITION], n)
        copy_rows(squares[IDENTITY], squares[TRANSPOSED], n)
        copy_rows(squares[ZERO], squares[NOISE], n)
    else:
        transition = system.transition[layer(system.transition, move)]
        noise = system.process_noise[layer(system.process_noise, move)]
        for i in range(n):
            for j in range(n):
                squares[TRANSITION, i, j] = squares[TRANSPOSED, j, i] = item(transition, i, j)
                squares[NOISE, i, j] = item(noise, i, j)
    for i in range(n):
        vectors[FLOORS, i] = 0.0 if move == STILL else system.floors[i]


@inlined
def load_move(system: System, work: Work, move: int) -> None:
    if work.held[_MOVE] != move:
        work.held[_MOVE] = move
        _load_move(system, work.squares, work.vectors, move)


@inlined
def load_noise_root(work: Work, n: int) -> None:
    if work.held[_ROOTED] != work.held[_MOVE]:
        work.held[_ROOTED] = work.held[_MOVE]
        factorise(work.squares[NOISE], work.squares[SPARE], work.squares[NOISE_ROOT], n)


@inlined
def gaps_of(y: Floats, t: int) -> tuple[int, int]:
    """A number that only rows with these gaps have, 0 for none; and how many values are seen."""
    keep_loops_rolled()
    mask, n_seen = 0, 0
    for i in range(y.shape[1]):
        is_gap = math.isnan(item(y, t, i))
        n_seen += not is_gap
        mask |= int(is_gap) << min(i, _MASK_BITS)
    return (NOTHING - 1 - t if mask >> _MASK_BITS else mask), n_seen


@inlined
def _eliminate(rows: Floats, i: int, weight: float, k: int, first: int, last: int) -> None:
    for j in range(first, last, GROUP):
        term = weight * load(rows, k, j)
        store(rows, i, j, zero_under(load(rows, i, j) + term, RANK_TOLERANCE * magnitude(term)))


@kernel
def _load_sensors(
    system: System, look: int, y: Floats, t: int, rows: Floats, noises: Floats, slot: int
) -> None:
    """Mix each seen value with those before it, so that their noises become independent."""
    observation = system.observation[layer(system.observation, look)]
    noise = system.observation_noise[layer(system.observation_noise, look)]
    p, n = observation.shape
    mix, spare = rows.shape[1] - 2 * noises.shape[1], rows.shape[1] - noises.shape[1]
    for i in range(p):
        for j in range(0, rows.shape[1], GROUP):
            store(rows, i, j, group_of(0.0))
        for j in range(n):
            rows[i, j] = item(observation, i, j)
        noises[slot, i] = item(noise, i, i)
        if system.is_correlated:
            rows[i, mix + i] = 1.0
            for j in range(i, p):
                rows[i, spare + j] = item(noise, i, j)
    for k in range(p if system.is_correlated else 0):
        if slot and math.isnan(item(y, t, k)):
            continue
        noises[slot, k] = variance = item(rows, k, spare + k)
        if variance > RANK_TOLERANCE * item(noise, k, k):
            inverse = -1.0 / variance
            for i in range(k + 1, p):
                if slot and math.isnan(item(y, t, i)):
                    continue
                weight = item(rows, k, spare + i) * inverse
                _eliminate(rows, i, weight, k, 0, mix + k + 1)
                _eliminate(rows, i, weight, k, spare + (i & -GROUP), rows.shape[1])
        else:
            noises[slot, k] = 0.0


@inlined
def load_sensors(system: System, work: Work, look: int, y: Floats, t: int) -> int:
    """Which of `work.sensors` now serves row t."""
    slot, mask = 0, 0
    if system.is_correlated:
        mask, n_seen = gaps_of(y, t)
        slot = int(0 < n_seen < y.shape[1])
        mask *= slot
    if work.held[_MASK + slot] != mask or work.held[_LOOK + slot] != look:
        work.held[_MASK + slot], work.held[_LOOK + slot] = mask, look
        _load_sensors(system, look, y, t, work.sensors[slot], work.noises, slot)
    return slot
