"""One step at a time, on moves in compressed rows: for streams and for pairs of steps.

Beliefs are logarithms. Sums run in plain numbers, and again in logarithms where those are tiny.
`work` is room for (2, S) numbers.
"""

import math

import numpy as np

from latens.arrays import Floats, Ints
from latens.jit import inlined, kernel
from latens.simd import keep_loops_rolled

_TINY = 1e-200
_LOG_TINY = math.log(_TINY)

# The planes of a stream's memory, each with a row for each recent step.
PREDICTED, FILTERED = range(2)


@inlined
def row_of(row_starts: Ints, n_stages: int, action: int) -> tuple[int, int]:
    """The copy of the moves that an action uses, and its first row there."""
    n_actions = (len(row_starts) - 1) // n_stages
    return action // n_actions, action % n_actions * n_stages


@kernel
def predict(
    row_starts: Ints,
    targets: Ints,
    moves: Floats,
    action: int,
    now: Floats,
    work: Floats,
    out: Floats,
) -> None:
    keep_loops_rolled()
    n = len(now)
    copy, top = row_of(row_starts, n, action)
    sums, exact = work[0], work[1]
    for j in range(n):
        sums[j], exact[j], out[j] = 0.0, 0.0, -np.inf
    for i in range(n):
        here = math.exp(now[i])
        for entry in range(row_starts[top + i], row_starts[top + i + 1]):
            sums[np.uint64(targets[entry])] += here * moves[copy, entry]
    any_tiny = False
    for j in range(n):
        any_tiny |= sums[j] < _TINY
    for i in range(n if any_tiny else 0):
        for entry in range(row_starts[top + i], row_starts[top + i + 1]):
            j = targets[entry]
            if sums[j] < _TINY and now[i] > -np.inf and moves[copy, entry] > 0:
                term = now[i] + math.log(moves[copy, entry])
                peak = max(term, out[j])
                exact[j] = exact[j] * math.exp(out[j] - peak) + math.exp(term - peak)
                out[j] = peak
    for j in range(n):
        if sums[j] >= _TINY:
            out[j] = math.log(sums[j])
        elif exact[j] > 0:
            out[j] += math.log(exact[j])


@kernel
def condition(belief: Floats, evidence: Floats, owners: Ints, probs: Floats) -> float:
    """Update a belief in place, and add its states' probabilities to `probs`.

    Returns the log-probability of the evidence. If that is -inf, nothing has changed.
    """
    keep_loops_rolled()
    # Taking the best evidence out first keeps the digits of a reading that is far from all states.
    best = peak = -np.inf
    for j in range(len(belief)):
        best = max(best, evidence[0, owners[j]]) if belief[j] > -np.inf else best
    if best == -np.inf:
        return best
    for j in range(len(belief)):
        belief[j] += evidence[0, owners[j]] - best
        peak = max(peak, belief[j])
    mass = 0.0
    for j in range(len(belief)):
        share = math.exp(belief[j] - peak)
        probs[owners[j]] += share
        mass += share
    for state in range(len(probs)):
        probs[state] /= mass
    scale = math.log(mass)
    for j in range(len(belief)):
        belief[j] = (belief[j] - peak) - scale
    return best + peak + scale


@inlined
def _look_back(
    row_starts: Ints,
    targets: Ints,
    moves: Floats,
    action: int,
    now: Floats,
    predicted: Floats,
    later: Floats,
    owners: Ints,
    work: Floats,
    pairs: Floats,
) -> None:
    """From the next step's posterior, `later`, write this step's to `work[1]`.

    If `pairs` has rows, each move's probability is added to it.
    """
    n = len(now)
    copy, top = row_of(row_starts, n, action)
    gains, earlier = work[0], work[1]
    for j in range(n):
        gains[j] = later[j] * math.exp(-predicted[j]) if predicted[j] > _LOG_TINY else -later[j]
    for i in range(n):
        here, earlier[i] = math.exp(now[i]), 0.0
        for entry in range(row_starts[top + i], row_starts[top + i + 1]):
            j, move = targets[entry], moves[copy, entry]
            chance = here * move * gains[j]
            if gains[j] < 0:
                chance = later[j] * math.exp(now[i] + math.log(move) - predicted[j])
            earlier[i] += chance
            if len(pairs):
                pairs[owners[i], owners[j]] += chance


@kernel
def smooth_back(
    row_starts: Ints,
    targets: Ints,
    moves: Floats,
    actions: Ints,
    memory: Floats,
    newest: int,
    owners: Ints,
    work: Floats,
    out: Floats,
) -> None:
    """Add the posteriors of a stream's last `len(out)` steps to `out`. `work` has a third row."""
    keep_loops_rolled()
    later, slot = work[2], newest
    for j in range(len(later)):
        later[j] = math.exp(memory[FILTERED, slot, j])
    for row in range(len(out) - 1, -1, -1):
        for j in range(len(later)):
            out[row, owners[j]] += later[j]
        if row:
            before = (slot + len(actions) - 1) % len(actions)
            now, predicted = memory[FILTERED, before], memory[PREDICTED, slot]
            table = (row_starts, targets, moves, actions[slot])
            _look_back(*table, now, predicted, later, owners, work, out[:0])
            for j in range(len(later)):
                later[j] = work[1, j]
            slot = before


@kernel
def add_pairs(
    row_starts: Ints,
    targets: Ints,
    moves: Floats,
    actions: Ints,
    steps: Ints,
    log_filtered: Floats,
    smoothed: Floats,
    owners: Ints,
    work: Floats,
    pairs: Floats,
) -> None:
    """Add P(i at t, j at t + 1) for each of `steps` to `pairs`. `work` has a third row."""
    keep_loops_rolled()
    for n in range(len(steps)):
        t = steps[n]
        table = (row_starts, targets, moves, actions[t + 1] if len(actions) else 0)
        predict(*table, log_filtered[t], work, work[2])
        _look_back(*table, log_filtered[t], work[2], smoothed[t + 1], owners, work, pairs[n])
