"""The sums of a semi-Markov model, with ages down the rows and states across the lanes.

All ages of a state share its evidence, so they share one logarithmic level, and are plain
numbers under it. `StagedChain.laws` says when that is exact.
"""

from typing import NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Floats
from latens.hmm.kernels.rings import centre
from latens.jit import inlined, kernel
from latens.math_kernels import flushed_exp, logarithm
from latens.simd import (
    Vector,
    group_of,
    item,
    larger,
    load,
    multiply_add,
    store,
    total,
)

FLOOR = 1e-200
"""Of a state's level. It keeps slow subnormal numbers away."""

# The rows of a frame, forwards: then come the ages.
LEVEL, LEAVING, STAYING, AGES = range(4)
# Backwards, `LEAVING` holds the reciprocal of the largest age.
# The rows of `work`: then comes one for each state.
_SOURCES, _SCORES, _MASSES, _LEFT, _SUMS, WORK_ROWS = range(6)


class Laws(NamedTuple):
    leaving: Floats
    """(M, width); the last age repeats."""
    staying: Floats
    log_jumps: Floats
    """(K, width)"""
    log_arrivals: Floats
    """The transpose."""
    log_initial: Floats


@inlined
def _mix(log_matrix: Floats, work: Floats, j: int) -> tuple[Vector, Vector]:
    """log(sum(exp(sources + column))), and the sum of the terms that this leaves in `work`."""
    top, sums = group_of(-np.inf), group_of(0.0)
    for i in range(len(log_matrix)):
        top = larger(load(log_matrix, i, j) + item(work, _SOURCES, i), top)
    for i in range(len(log_matrix)):
        term = flushed_exp(load(log_matrix, i, j) + item(work, _SOURCES, i) - top)
        store(work, WORK_ROWS + i, j, term)
        sums = sums + term
    sums = larger(sums, 1.0)
    return top + logarithm(sums), sums


@inlined
def _age(
    laws: Laws, frames: Floats, old: int, new: int, j: int, kept: Vector, fresh: Vector
) -> None:
    """Every stay grows a step older, scaled by `kept`, and `fresh` ones begin."""
    last, old, new = len(laws.leaving) - 1, old + AGES, new + AGES
    older = load(frames, old + last, j) * load(laws.staying, last, j)
    leaving, staying = fresh * load(laws.leaving, 0, j), fresh * load(laws.staying, 0, j)
    for age in range(last, 0, -1):
        moved = multiply_add(load(frames, old + age - 1, j), load(laws.staying, age - 1, j), older)
        mass, older = larger(moved * kept, FLOOR), group_of(0.0)
        store(frames, new + age, j, mass)
        leaving = multiply_add(mass, load(laws.leaving, age, j), leaving)
        staying = multiply_add(mass, load(laws.staying, age, j), staying)
    store(frames, new, j, fresh)
    store(frames, new - AGES + LEAVING, j, leaving)
    store(frames, new - AGES + STAYING, j, staying)


@kernel
def centre_rows(evidence: Floats, shift: Floats) -> None:
    for t in range(len(evidence)):
        shift[t] = centre(evidence, t, 0, evidence.shape[1])


@kernel
def forward(
    laws: Laws,
    opens: Array,
    evidence: Floats,
    frames: Floats,
    stride: int,
    work: Floats,
    levels: Floats,
    shift: Floats,
) -> None:
    """Go on from the first of `frames`, writing each step's `stride` rows further down.

    `levels` receives each state's log-probability, less a `shift` for the step.
    """
    width = evidence.shape[1]
    for t in range(len(evidence)):
        old, new = t * stride, (t + 1) * stride
        for j in range(0, width, GROUP):
            left = load(frames, old + LEVEL, j) + logarithm(load(frames, old + LEAVING, j))
            store(work, _SOURCES, j, left)
        for j in range(0, width, GROUP):
            staying = load(frames, old + STAYING, j)
            arriving, stayed = load(laws.log_initial, 0, j), group_of(-np.inf)
            if not opens[t]:
                arriving = _mix(laws.log_jumps, work, j)[0]
                stayed = load(frames, old + LEVEL, j) + logarithm(staying)
            level = larger(stayed, arriving)
            kept, fresh = flushed_exp(stayed - level), flushed_exp(arriving - level)
            _age(laws, frames, old, new, j, kept / staying, larger(fresh, FLOOR))
            store(frames, new + LEVEL, j, level + load(evidence, t, j))
            store(levels, t, j, logarithm(kept + fresh))
        shift[t] = centre(frames, new + LEVEL, 0, width)
        for j in range(0, width, GROUP):
            store(levels, t, j, load(levels, t, j) + load(frames, new + LEVEL, j))


@inlined
def _look_ahead(
    laws: Laws, alpha: Floats, top: int, beta: Floats, j: int, gone: Vector, kept: Vector
) -> tuple[Vector, Vector]:
    """Make `beta` a step younger. Returns its sum against `alpha`, and its largest value."""
    last, mass, peak = len(laws.leaving) - 1, group_of(0.0), group_of(0.0)
    for age in range(last + 1):
        onward = load(beta, AGES + min(age + 1, last), j) * load(laws.staying, age, j) * kept
        value = larger(multiply_add(load(laws.leaving, age, j), gone, onward), FLOOR)
        store(beta, AGES + age, j, value)
        mass, peak = (
            multiply_add(load(alpha, top + AGES + age, j), value, mass),
            larger(value, peak),
        )
    return mass, peak


@kernel
def backward(
    laws: Laws,
    closes: Array,
    evidence: Floats,
    frames: Floats,
    beta: Floats,
    work: Floats,
    weights: Floats,
    visits: Floats,
    leaves: Floats,
    arrivals: Floats,
) -> None:
    """Write the posteriors of the steps whose frames `forward` has kept. `beta` carries on.

    If `visits` has rows, add to it each age's posterior at the steps with a successor; to
    `leaves` the same for leaving, over the chance to leave; and to `arrivals` the jumps.
    """
    width, n_ages = evidence.shape[1], len(laws.leaving)
    for t in range(len(evidence) - 1, -1, -1):
        top = (t + 1) * (AGES + n_ages)
        for j in range(0, width, GROUP):
            if closes[t]:
                store(beta, LEVEL, j, group_of(0.0))
                for row in range(LEAVING, AGES + n_ages):
                    store(beta, row, j, group_of(1.0))
            entering = logarithm(load(beta, AGES, j) * load(beta, LEAVING, j))
            store(work, _SOURCES, j, load(beta, LEVEL, j) + entering)
        for j in range(0, width, GROUP):
            leaving, sums = _mix(laws.log_arrivals, work, j)
            leaving = group_of(0.0) if closes[t] else leaving
            level = larger(leaving, load(beta, LEVEL, j))
            gone = flushed_exp(leaving - level)
            kept = flushed_exp(load(beta, LEVEL, j) - level) * load(beta, LEAVING, j)
            mass, peak = _look_ahead(laws, frames, top, beta, j, gone, kept)
            store(work, _SCORES, j, level + load(frames, top + LEVEL, j) + logarithm(mass))
            store(work, _MASSES, j, larger(mass, 1e-300))
            store(work, _LEFT, j, gone)
            store(work, _SUMS, j, sums)
            store(beta, LEVEL, j, level + logarithm(peak) + load(evidence, t, j))
            store(beta, LEAVING, j, 1.0 / peak)
        centre(beta, LEVEL, 0, width)
        centre(work, _SCORES, 0, width)
        shares = group_of(0.0)
        for j in range(0, width, GROUP):
            store(weights, t, j, flushed_exp(load(work, _SCORES, j)))
            shares = shares + load(weights, t, j)
        scale = 1.0 / total(shares)
        for j in range(0, width, GROUP):
            store(weights, t, j, load(weights, t, j) * scale)
            if len(visits) and not closes[t]:
                _count(frames, top, beta, work, j, load(weights, t, j), visits, leaves, arrivals)


@inlined
def _count(
    frames: Floats,
    top: int,
    beta: Floats,
    work: Floats,
    j: int,
    weight: Vector,
    visits: Floats,
    leaves: Floats,
    arrivals: Floats,
) -> None:
    here = weight / load(work, _MASSES, j)
    gone = here * load(work, _LEFT, j)
    for age in range(len(visits)):
        alpha = load(frames, top + AGES + age, j)
        store(
            visits,
            age,
            j,
            multiply_add(alpha * here, load(beta, AGES + age, j), load(visits, age, j)),
        )
        store(leaves, age, j, multiply_add(alpha, gone, load(leaves, age, j)))
    jumping = gone * load(frames, top + LEAVING, j) / load(work, _SUMS, j)
    for i in range(len(arrivals)):
        store(
            arrivals,
            i,
            j,
            multiply_add(load(work, WORK_ROWS + i, j), jumping, load(arrivals, i, j)),
        )
