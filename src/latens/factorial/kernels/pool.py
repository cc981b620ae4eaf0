"""Where a beam keeps its joint states, and how well each fits a reading."""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Floats, Ints
from latens.jit import inlined, kernel
from latens.math_kernels import logarithm
from latens.simd import (
    group_of,
    keep_loops_rolled,
    larger,
    load,
    multiply_add,
    store,
    total,
    where_positive,
)

WEIGHT, FIT, SHARE, CHANCE = range(4)
KEY, ORIGIN, PARENT, STATE = range(4)
ORDER, SPARE = range(2)
READING, SEEN, PRECISION, SHARED, TRIAL = range(5)


class Units(NamedTuple):
    """Chains, or clusters of them, with all their states stacked; then an undecided one each."""

    firsts: Ints
    terms: Floats
    """Each state's level in the first `span` columns, then any noise of its own."""
    keys: Ints
    """Random numbers whose exclusive or names a joint state."""
    log_initial: Floats
    log_moves: Floats
    """The rows of the chains' matrices."""
    axes: Ints
    """For each chain: its unit, its number of states, its stride there, and its first row."""
    noise: Floats
    """(1, padded D), or (1, padded D D) if `is_full`."""
    trust: Floats
    """How much a fit counts once each unit has moved: at later steps, and at a first one."""
    span: int
    is_full: bool
    summing: bool
    """Whether weights estimate sums over paths, or are those of the best paths found."""


class Pool(NamedTuple):
    """Room for twice as many joint states as are kept, and for their candidates."""

    slots: Ints
    """Row ORDER lists the live slots and then the free ones."""
    states: Ints
    sums: Floats
    """The sum of each slot's terms and the shared noise, less the reading."""
    values: Floats
    """For each candidate, WEIGHT and FIT as logarithms. The live states are the first."""
    links: Ints
    table: Ints
    age: Ints
    """The step within its sequence, which fixes the random numbers."""
    bins: Floats
    work: Floats
    factor: Floats
    beliefs: Floats
    """For each of the units' states, a logarithm; then two rows of room."""


@kernel
def _full_fit(units: Units, pool: Pool, sums: Floats, row: int, refactor: bool) -> float:
    keep_loops_rolled()
    factor, seen, n = pool.factor, pool.work[SEEN], pool.factor.shape[1]
    if refactor:
        own = sums[row, units.span :] if sums.shape[1] > units.span else units.noise[0]
        for i in range(n):
            for j in range(i + 1):
                left = own[i * n + j] if seen[i] * seen[j] else 1.0 * (i == j)
                for k in range(j):
                    left -= factor[i, k] * factor[j, k]
                factor[i, j] = left * factor[j, j] if j < i else 1 / math.sqrt(left)
            factor[n + 1, i] = seen[i] * math.log(factor[i, i] ** -2 * math.tau)
    distance = 0.0
    for i in range(n):
        left = sums[row, i] * seen[i]
        for k in range(i):
            left -= factor[i, k] * factor[n, k]
        factor[n, i] = left * factor[i, i]
        distance += factor[n, i] ** 2 + factor[n + 1, i]
    return -distance / 2 if distance == distance else -math.inf


@inlined
def fit_of(units: Units, pool: Pool, sums: Floats, row: int) -> float:
    """The reading's log-density in the joint state that has these sums."""
    varies, work = sums.shape[1] > units.span, pool.work
    if units.is_full:
        return _full_fit(units, pool, sums, row, varies)
    distance = group_of(0.0)
    for at in range(0, units.span, GROUP):
        gap = load(sums, row, at)
        if varies:
            variance = larger(load(sums, row, units.span + at), 1e-300)
            own = gap * gap / variance + logarithm(variance * math.tau)
        else:
            own = multiply_add(gap * gap, load(work, PRECISION, at), load(work, SHARED, at))
        distance = distance + where_positive(load(work, SEEN, at), own, 0.0)
    return -total(distance) / 2


@kernel
def refresh(units: Units, pool: Pool, n: int) -> None:
    """Work out the live states' sums and fits anew, so that rounding does not add up."""
    for place in range(n):
        slot = pool.slots[ORDER, place]
        for at in range(0, pool.sums.shape[1], GROUP):
            own = load(pool.work, READING, at)
            for unit in range(pool.states.shape[1]):
                own = own + load(units.terms, pool.states[slot, unit], at)
            store(pool.sums, slot, at, own)
        pool.values[place, FIT] = fit_of(units, pool, pool.sums, slot)


@inlined
def take_reading(units: Units, pool: Pool, rows: Floats, t: int) -> None:
    work, changed = pool.work, False
    for d in range(rows.shape[1]):
        seen = rows[t, d] == rows[t, d]
        changed |= seen != work[SEEN, d]
        work[SEEN, d], work[READING, d] = seen, -rows[t, d] if seen else 0.0
    if changed and units.is_full and work.shape[1] == units.span:
        _full_fit(units, pool, work, READING, True)
