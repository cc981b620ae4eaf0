"""A short list of joint states, moved one chain at a time and pruned after each.

A state that is half moved may fit the data badly and still be needed. Half of the list is
therefore drawn by weight alone, and half by weight times fit, which counts for less while
chains that could change it have yet to move.
"""

import math
from typing import NamedTuple

from latens.arrays import GROUP, Array, Floats, Ints
from latens.factorial.kernels.pool import (
    CHANCE,
    FIT,
    KEY,
    ORDER,
    ORIGIN,
    PARENT,
    SHARE,
    SPARE,
    STATE,
    TRIAL,
    WEIGHT,
    Pool,
    Units,
    fit_of,
    refresh,
    take_reading,
)
from latens.jit import inlined, kernel
from latens.random_kernels import uniform_at
from latens.simd import (
    group_of,
    keep_loops_rolled,
    load,
    store,
)

N_BINS = 32
_LEAST_MASS = 1e-10
_NEGLIGIBLE = 36.0


class Records(NamedTuple):
    """The joint states that were kept at each step."""

    ends: Ints
    scores: Floats
    states: Ints
    weights: Floats
    origins: Ints
    """Where, among those of the step before, each one's main predecessor is."""


@inlined
def _add_logs(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - _NEGLIGIBLE else high


@inlined
def _place_of(pool: Pool, key: int, mask: int) -> int:
    at = key & mask
    while pool.table[at] >= 0 and pool.links[pool.table[at], KEY] != key:
        at = (at + 1) & mask
    return at


@inlined
def _trial(units: Units, pool: Pool, slot: int, old: int, new: int, out: Floats, row: int) -> None:
    for at in range(0, out.shape[1], GROUP):
        without = load(pool.sums, slot, at) - load(units.terms, old, at)
        store(out, row, at, without + load(units.terms, new, at))


@kernel
def _branch(units: Units, pool: Pool, n: int, unit: int, by_beliefs: bool) -> int:
    """List each live state with each state of one unit, merging equals. Returns how many."""
    values, links, order = pool.values, pool.links, pool.slots[ORDER]
    first, last, count, mask = units.firsts[unit], units.firsts[unit + 1], n, 15
    while mask < 2 * n * (last - first):
        mask = 2 * mask + 1
    for at in range(0 if by_beliefs else mask + 1):
        pool.table[at] = -1
    before = len(values) - n
    for place in range(n):
        old = pool.states[order[place], unit]
        values[before + place, WEIGHT] = values[place, WEIGHT]
        links[before + place, ORIGIN] = links[place, ORIGIN]
        if by_beliefs:
            values[place, WEIGHT] += pool.beliefs[0, old]
        else:
            values[place, WEIGHT] += units.log_moves[old, old - first]
            pool.table[_place_of(pool, links[place, KEY], mask)] = place
    for place in range(n):
        slot, origin = order[place], links[before + place, ORIGIN]
        old = pool.states[slot, unit]
        for new in range(first, last):
            weight = values[before + place, WEIGHT]
            if by_beliefs:
                weight += pool.beliefs[0, new]
            else:
                weight += units.log_moves[old, new - first]
            if new == old or weight == -math.inf:
                continue
            key = links[place, KEY] ^ units.keys[old] ^ units.keys[new]
            if not by_beliefs:
                at = _place_of(pool, key, mask)
                twin = pool.table[at]
                if twin >= 0:
                    if weight > values[twin, WEIGHT]:
                        links[twin, ORIGIN] = origin
                    known = values[twin, WEIGHT]
                    values[twin, WEIGHT] = (
                        _add_logs(known, weight) if units.summing else max(known, weight)
                    )
                    continue
                pool.table[at] = count
            _trial(units, pool, slot, old, new, pool.work, TRIAL)
            values[count, WEIGHT], values[count, FIT] = (
                weight,
                fit_of(units, pool, pool.work, TRIAL),
            )
            links[count, KEY], links[count, ORIGIN] = key, origin
            links[count, PARENT], links[count, STATE] = slot, new
            count += 1
    return count


@inlined
def _score(values: Floats, at: int, trust: float) -> float:
    return float(values[at, WEIGHT] + trust * values[at, FIT] if trust else values[at, WEIGHT])


@kernel
def _add_chances(pool: Pool, count: int, trust: float, room: int) -> None:
    """Chances in proportion to weight times fit^`trust`, which add up to at most `room` once
    each is capped at 1."""
    keep_loops_rolled()
    values, bins, best = pool.values, pool.bins, -math.inf
    for at in range(count):
        best = max(best, _score(values, at, trust))
    for at in range(N_BINS):
        bins[0, at] = bins[1, at] = 0.0
    for at in range(count):
        gap, values[at, SHARE] = best - _score(values, at, trust), 0.0
        if gap < N_BINS:
            values[at, SHARE] = share = math.exp(-gap)
            bins[0, int(gap)] += 1
            bins[1, int(gap)] += share
    above, below, factor = 0.0, _LEAST_MASS, 0.0
    for at in range(N_BINS):
        above += bins[0, at]
    for at in range(N_BINS - 1, -1, -1):
        above, below = above - bins[0, at], below + bins[1, at]
        factor = max(factor, (room - above) / below)
    for at in range(count):
        values[at, CHANCE] += values[at, SHARE] * factor


@kernel
def _prune(
    units: Units, pool: Pool, n: int, count: int, unit: int, room: int, trust: float, luck: float
) -> int:
    """Make some candidates the live states: up to `room` by each measure, or all if it is 0.

    Those of little chance are drawn systematically, and weighted up, as by Fearnhead and Clifford.
    """
    values, links, slots = pool.values, pool.links, pool.slots
    for at in range(count):
        values[at, CHANCE] = 0.0 if room else 1.0
    if room:
        _add_chances(pool, count, 0.0, room)
        _add_chances(pool, count, trust, room)
    kept = dropped = born = 0
    for at in range(count):
        weight, fit, chance = values[at, WEIGHT], values[at, FIT], values[at, CHANCE]
        is_kept = chance >= 1
        if not is_kept:
            luck += chance
            if luck >= 1:
                is_kept, luck = True, luck - 1
                weight -= math.log(chance) if units.summing else 0.0
        if not (is_kept and weight > -math.inf and 2 * kept < len(pool.states)):
            if at < n:
                slots[SPARE, dropped] = slots[ORDER, at]
                dropped += 1
            continue
        slot = slots[ORDER, at if at < n else n + born]
        if at >= n:
            born, parent, new = born + 1, links[at, PARENT], links[at, STATE]
            _trial(units, pool, parent, pool.states[parent, unit], new, pool.sums, slot)
            for other in range(pool.states.shape[1]):
                pool.states[slot, other] = pool.states[parent, other]
            pool.states[slot, unit] = new
        slots[ORDER, kept], values[kept, WEIGHT], values[kept, FIT] = slot, weight, fit
        links[kept, KEY], links[kept, ORIGIN] = links[at, KEY], links[at, ORIGIN]
        kept += 1
    for at in range(dropped):
        slots[ORDER, kept + at] = slots[SPARE, at]
    return kept


@kernel
def predict(units: Units, beliefs: Floats) -> None:
    """Move each unit's beliefs a step on, one chain at a time."""
    keep_loops_rolled()
    for chain in range(len(units.axes)):
        unit, size, stride = units.axes[chain, 0], units.axes[chain, 1], units.axes[chain, 2]
        first, last, top = units.firsts[unit], units.firsts[unit + 1], units.axes[chain, 3]
        for state in range(first, last):
            j, moved = (state - first) // stride % size, -math.inf
            for i in range(size):
                way = beliefs[0, state + (i - j) * stride] + units.log_moves[top + i, j]
                moved = _add_logs(moved, way)
            beliefs[1, state] = moved
        for state in range(first, last):
            beliefs[0, state] = beliefs[1, state]


@kernel
def _start(units: Units, pool: Pool) -> None:
    """One live state, in which each unit is undecided, and adds its mean under the beliefs."""
    for unit in range(pool.states.shape[1]):
        undecided = units.firsts[-1] + unit
        pool.states[pool.slots[ORDER, 0], unit], pool.beliefs[0, undecided] = undecided, -math.inf
        for at in range(0, units.terms.shape[1], GROUP):
            store(units.terms, undecided, at, group_of(0.0))
        for state in range(units.firsts[unit], units.firsts[unit + 1]):
            chance = math.exp(pool.beliefs[0, state])
            for at in range(0, units.terms.shape[1], GROUP):
                mean = load(units.terms, undecided, at)
                store(units.terms, undecided, at, mean + load(units.terms, state, at) * chance)
    pool.values[0, WEIGHT], pool.links[0, KEY] = 0.0, 0


@kernel
def _project(pool: Pool, n: int) -> None:
    """The beliefs become the live states' marginals."""
    keep_loops_rolled()
    beliefs = pool.beliefs
    for state in range(beliefs.shape[1]):
        beliefs[0, state], beliefs[1, state], beliefs[2, state] = -math.inf, 0.0, -math.inf
    for place in range(n):
        weight = pool.values[place, WEIGHT]
        probability = math.exp(weight)
        for state in pool.states[pool.slots[ORDER, place]]:
            if probability > 1e-300:
                beliefs[1, state] += probability
            else:
                beliefs[2, state] = _add_logs(beliefs[2, state], weight)
    for state in range(beliefs.shape[1]):
        plain = math.log(beliefs[1, state]) if beliefs[1, state] else -math.inf
        beliefs[0, state] = _add_logs(plain, beliefs[2, state])


@kernel
def follow(
    units: Units,
    pool: Pool,
    n: int,
    rows: Floats,
    opens: Array,
    room: int,
    projects: bool,
    records: Records,
) -> tuple[int, int]:
    """Filter until `records` are full. Returns the steps done, and the number of live states.

    If it `projects`, only each unit's marginals go on to the next step: Boyen and Koller's filter.
    """
    keep_loops_rolled()
    values, used, n_units = pool.values, 0, pool.states.shape[1]
    for t in range(len(rows)):
        if used + len(pool.states) > len(records.weights) or t == len(records.ends):
            return t, n
        pool.age[0] = 0 if opens[t] else pool.age[0] + 1
        if opens[t]:
            for state in range(len(units.log_initial)):
                pool.beliefs[0, state] = units.log_initial[state]
        elif projects:
            predict(units, pool.beliefs)
        by_beliefs = opens[t] or projects
        if by_beliefs:
            _start(units, pool)
            n = 1
        take_reading(units, pool, rows, t)
        refresh(units, pool, n)
        for place in range(n):
            pool.links[place, ORIGIN] = place
        for unit in range(n_units):
            count = _branch(units, pool, n, unit, by_beliefs)
            trust, luck = units.trust[1 if opens[t] else 0, unit], uniform_at(unit, pool.age[0])
            n = _prune(units, pool, n, count, unit, room, trust, luck)
        refresh(units, pool, n)
        # A wild reading's fits are so large that they would swamp the weights.
        peak = best = -math.inf
        for place in range(n):
            peak = max(peak, values[place, FIT])
        for place in range(n if peak > -math.inf else 0):
            values[place, WEIGHT] += values[place, FIT] - peak
            best = max(best, values[place, WEIGHT])
        mass = 0.0
        for place in range(n):
            mass += math.exp(values[place, WEIGHT] - best)
        records.scores[t] = peak + best + math.log(mass) if peak > -math.inf else peak
        for place in range(n):
            if peak > -math.inf:
                values[place, WEIGHT] = values[place, WEIGHT] - best - math.log(mass)
            for unit in range(n_units):
                state = pool.states[pool.slots[ORDER, place], unit]
                records.states[used, unit] = state - units.firsts[unit]
            records.weights[used] = values[place, WEIGHT]
            records.origins[used] = pool.links[place, ORIGIN]
            used += 1
        records.ends[t] = used
        if projects:
            _project(pool, n)
    return len(rows), n


@kernel
def trace_back(records: Records, opens: Array, n_steps: int, last: int, picks: Ints) -> int:
    """Pick a record for each step, from the one at `last`, or the heaviest if that is -1.

    Returns what `last` is for the step before these.
    """
    keep_loops_rolled()
    for t in range(n_steps - 1, -1, -1):
        first = records.ends[t - 1] if t else 0
        pick = first + max(last, 0)
        for at in range(first, records.ends[t] if last < 0 else first):
            pick = at if records.weights[at] > records.weights[pick] else pick
        picks[t], last = pick, -1 if opens[t] else records.origins[pick]
    return last
