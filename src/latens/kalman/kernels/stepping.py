"""One step at a time, on a *belief*: a root, above the mean and the largest that has been."""

from latens.arrays import Floats, Ints
from latens.jit import inlined, kernel
from latens.kalman.kernels import means, roots
from latens.kalman.kernels.algebra import copy_rows
from latens.kalman.kernels.system import (
    IDENTITY,
    System,
    Work,
    layer,
    load_move,
    load_sensors,
)
from latens.simd import item


@inlined
def _finish(work: Work, n_rows: int, belief: Floats, n: int) -> None:
    roots.triangulate(work.pile, work.marks, n_rows, 0, belief, belief[:0], n)
    copy_rows(work.vectors, belief[belief.shape[1] + 1 :], 2)


@kernel
def advance(system: System, move: int, drives: Floats, t: int, work: Work, belief: Floats) -> None:
    n = len(system.floors)
    load_move(system, work, move)
    copy_rows(belief[belief.shape[1] + 1 :], work.vectors, 2)
    means.advance(work, drives, t, n)
    _finish(work, roots.predict(work, belief, n), belief, n)


@kernel
def observe(
    system: System,
    look: int,
    y: Floats,
    t: int,
    work: Work,
    gains: Floats,
    numbers: Floats,
    belief: Floats,
) -> float:
    """The row's log-density. `gains` (p, N) and `numbers` (2, p) get gains, precisions, errors."""
    n, slot = len(system.floors), load_sensors(system, work, look, y, t)
    n_rows = roots.add_rows(work.pile, work.marks, 0, 0, belief, work.squares[IDENTITY], n)
    n_rows = roots.absorb(work, n_rows, slot, y, t, gains, numbers[0])
    copy_rows(belief[belief.shape[1] + 1 :], work.vectors, 2)
    for i in range(y.shape[1]):
        # Slopes from sigma points carry rounding, which leaves a known value a trace of variance.
        if item(work.noises, slot, i) == 0.0 and means.is_within_rounding(
            work, slot, i, numbers[0, i]
        ):
            numbers[0, i] = roots.DETERMINED
    squares = means.observe(work, slot, y, t, gains, numbers[0], numbers[1])
    _finish(work, n_rows, belief, n)
    return means.log_normaliser(numbers[0], y.shape[1]) - 0.5 * squares


@kernel
def run_on(transitions: Floats, moves: Ints, ages: Ints, states: Floats) -> None:
    """Add to each row what the one before becomes, unless it starts a sequence."""
    for t in range(len(states)):
        transition = transitions[layer(transitions, moves[t])]
        for i in range(states.shape[1] if ages[t] else 0):
            for j in range(states.shape[1]):
                states[t, i] += item(transition, i, j) * item(states, t - 1, j)
