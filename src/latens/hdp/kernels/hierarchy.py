"""The prior of the transitions: pi_j ~ DP(alpha + kappa, (alpha beta + kappa at j) / their sum).

`counts` (K + 1, K) holds the moves between the states in use and, last, the first states.
`weights` (K + 1,) is beta, and `settings` holds alpha, kappa and gamma.
"""

import math

import numpy as np

from latens import dirichlet
from latens.arrays import Array, Floats, Ints
from latens.dirichlet import digamma, log_rising
from latens.jit import inlined, kernel
from latens.random_kernels import normal, uniform
from latens.simd import keep_loops_rolled

ALPHA, KAPPA, GAMMA = range(3)

PRIOR = np.array([[math.log(3), 1.5], [math.log(50), 3.0], [math.log(2), 1.0]])
"""The mean and standard deviation of each setting's logarithm."""

FIRST_CONCENTRATION = 1.0
"""That of the initial distribution around beta."""

_LEAST_MOVE = 1e-30
"""Keeps the passes in plain arithmetic. Given the path, any move has far more than this."""

_NO_COUNT = 1e-10


@inlined
def _shape(weights: Floats, settings: Floats, row: int, state: int) -> float:
    """Of the Dirichlet prior on a row. The row after the states' is the initial distribution."""
    if row == len(weights) - 1:
        return float(FIRST_CONCENTRATION * weights[state])
    return float(settings[ALPHA] * weights[state] + (settings[KAPPA] if row == state else 0.0))


@inlined
def _concentration(weights: Floats, settings: Floats, row: int) -> float:
    is_first = row == len(weights) - 1
    return FIRST_CONCENTRATION if is_first else float(settings[ALPHA] + settings[KAPPA])


@inlined
def _row_total(counts: Floats, row: int) -> float:
    total = 0.0
    for state in range(counts.shape[1]):
        total += counts[row, state]
    return total


@kernel
def count_moves(path: Ints, offsets: Ints, counts: Floats) -> None:
    """Add to `counts`."""
    for sequence in range(len(offsets) - 1):
        state, stays = path[offsets[sequence]], 0
        counts[-1, state] += 1
        for t in range(offsets[sequence] + 1, offsets[sequence + 1]):
            if path[np.uint64(t)] == state:
                stays += 1
            else:
                counts[state, state] += stays
                counts[state, path[t]] += 1
                state, stays = path[t], 0
        counts[state, state] += stays


@kernel
def find_stay(path: Ints, row: int, start: int, end: int) -> tuple[int, int]:
    """The bounds of the stay that holds `row`, within those of its sequence."""
    first, stop = row, row + 1
    while first > start and path[first - 1] == path[row]:
        first -= 1
    while stop < end and path[stop] == path[row]:
        stop += 1
    return first, stop


@kernel
def _log_moves(counts: Floats, weights: Floats, settings: Floats, only_stays: bool) -> float:
    """log p(path), with the transitions integrated out; or only the terms that hold kappa."""
    keep_loops_rolled()
    value = 0.0
    for row in range(len(counts)):
        value -= log_rising(_concentration(weights, settings, row), _row_total(counts, row))
        for state in range(counts.shape[1]):
            if counts[row, state] > _NO_COUNT and (row == state or not only_stays):
                value += log_rising(_shape(weights, settings, row, state), counts[row, state])
    return value


@inlined
def _log_beliefs(settings: Floats) -> float:
    value = 0.0
    for which in range(3):
        value -= 0.5 * ((math.log(settings[which]) - PRIOR[which, 0]) / PRIOR[which, 1]) ** 2
    return value


@inlined
def _log_weights(weights: Floats, settings: Floats) -> float:
    """The density of the weights in use, over the logarithms of their ratios to the rest."""
    gamma = settings[GAMMA]
    return float((len(weights) - 1) * math.log(gamma) + gamma * math.log(weights[-1]))


@kernel
def log_prior(counts: Floats, weights: Floats, settings: Floats) -> float:
    """log p(path, weights, settings), up to a constant."""
    value = _log_moves(counts, weights, settings, False) + _log_weights(weights, settings)
    return value + _log_beliefs(settings)


@kernel
def _log_given_rest(
    counts: Floats, weights: Floats, settings: Floats, which: int, tables: float
) -> float:
    """The terms that hold one setting. Given any `tables`, gamma's ignore the weights."""
    value = _log_beliefs(settings)
    if which != GAMMA:
        return value + _log_moves(counts, weights, settings, which == KAPPA)
    if tables:
        return value + dirichlet.log_partition(settings[GAMMA], len(weights) - 1, tables)
    return value + _log_weights(weights, settings)


@inlined
def _shift(settings: Floats, which: int, step: float) -> None:
    """The stays' lengths fix the ratio of kappa to alpha, so kappa moves along with alpha."""
    settings[which] *= math.exp(step)
    settings[KAPPA] *= math.exp(step) if which == ALPHA else 1.0


@kernel
def _walk(
    stream: Array, counts: Floats, weights: Floats, settings: Floats, which: int, tables: float
) -> None:
    """Metropolis steps in a setting's logarithm, long and short."""
    keep_loops_rolled()
    level = _log_given_rest(counts, weights, settings, which, tables)
    # With few states, the steps cost little and the posterior is wide.
    for turn in range(6 if len(counts) <= 5 else 2):
        step = (1.5, 0.4, 4.0)[turn % 3] * normal(stream)
        _shift(settings, which, step)
        reached = _log_given_rest(counts, weights, settings, which, tables)
        if math.log(uniform(stream)) <= reached - level:
            level = reached
        else:
            _shift(settings, which, -step)


@kernel
def redraw(stream: Array, counts: Floats, weights: Floats, settings: Floats, room: Floats) -> None:
    """Draw `settings` and `weights` given the path, in place. `room` receives the weights too."""
    keep_loops_rolled()
    n_states, tables = counts.shape[1], 0.0
    for which in (ALPHA, KAPPA):
        _walk(stream, counts, weights, settings, which, tables)
    for state in range(n_states):
        room[state] = 0.0
        for row in range(n_states + 1):
            shape = _shape(weights, settings, row, state)
            opened = dirichlet.draw_tables(stream, shape, counts[row, state])
            # A table that stickiness opened says nothing about beta.
            for _ in range(opened if row == state else 0):
                opened -= uniform(stream) * shape <= settings[KAPPA]
            room[state] += opened
        tables += room[state]
    _walk(stream, counts, weights, settings, GAMMA, tables)
    room[n_states] = settings[GAMMA]
    dirichlet.draw_weights(stream, room[: n_states + 1])
    for state in range(n_states + 1):
        weights[state] = room[state]


@kernel
def draw_moves(
    stream: Array, counts: Floats, weights: Floats, settings: Floats, room: Floats, moves: Floats
) -> None:
    """Draw `moves` (L + 1, L) for the L states of `weights`, of which the first K are in use.

    Each row sums to less than 1: the rest leads to states that are not listed.
    """
    keep_loops_rolled()
    n_used, n_states = counts.shape[1], moves.shape[1]
    for row in range(n_states + 1):
        seen = n_used if row == n_states else row if row < n_used else -1
        for state in range(n_states + 1):
            room[state] = _shape(weights, settings, row, state)
            if seen >= 0 and state < n_used:
                room[state] += counts[seen, state]
        dirichlet.draw_weights(stream, room[: n_states + 1])
        for state in range(n_states):
            moves[row, state] = max(room[state], _LEAST_MOVE)


@kernel
def expect_moves(counts: Floats, weights: Floats, settings: Floats, moves: Floats) -> None:
    """Write the geometric means of the transitions' posterior, shaped like `counts`."""
    keep_loops_rolled()
    for row in range(len(counts)):
        whole = digamma(_concentration(weights, settings, row) + _row_total(counts, row))
        for state in range(counts.shape[1]):
            own = digamma(_shape(weights, settings, row, state) + counts[row, state])
            moves[row, state] = max(math.exp(max(own - whole, -100.0)), _LEAST_MOVE)


@kernel
def improve(counts: Floats, weights: Floats, settings: Floats, room: Floats) -> float:
    """Raise `log_prior` by changing `weights` and `settings`, and return it. `room` is (K + 1,)."""
    keep_loops_rolled()
    n_states, mass, no_tables = counts.shape[1], settings[GAMMA], 0.0
    room[n_states] = settings[GAMMA]
    for state in range(n_states):
        room[state] = 1e-6
        for row in range(n_states + 1):
            if counts[row, state] > _NO_COUNT:
                shape = _shape(weights, settings, row, state)
                own = 1 - settings[KAPPA] / shape if row == state else 1.0
                room[state] += own * dirichlet.expected_tables(shape, counts[row, state])
        mass += room[state]
    for state in range(n_states + 1):
        room[state] /= mass
    # With fractions of counts, that step is not sure to rise.
    if log_prior(counts, room, settings) > log_prior(counts, weights, settings):
        for state in range(n_states + 1):
            weights[state] = room[state]
    for which in range(3):
        level = _log_given_rest(counts, weights, settings, which, no_tables)
        _shift(settings, which, 0.05)
        above = _log_given_rest(counts, weights, settings, which, no_tables)
        _shift(settings, which, -0.1)
        below = _log_given_rest(counts, weights, settings, which, no_tables)
        step = min(max(0.025 * (above - below) / max(2 * level - above - below, 1e-9), -1.0), 1.0)
        _shift(settings, which, 0.05 + step)
        if not _log_given_rest(counts, weights, settings, which, no_tables) > level:
            _shift(settings, which, -step)
    return log_prior(counts, weights, settings)


@kernel
def score_stay(
    counts: Floats,
    weights: Floats,
    settings: Floats,
    before: int,
    after: int,
    length: int,
    scores: Floats,
) -> None:
    """Add to each state's score the log-probability of giving it a stay that `counts` lacks.

    `before` is a row of `counts`, and `after` a state, or -1 at a sequence's end.
    """
    keep_loops_rolled()
    for state in range(counts.shape[1]):
        value = math.log(_shape(weights, settings, before, state) + counts[before, state])
        staying = _shape(weights, settings, state, state) + counts[state, state]
        value += log_rising(staying, length - 1.0)
        if after >= 0:
            value += math.log(_shape(weights, settings, state, after) + counts[state, after])
        leaving = _concentration(weights, settings, state) + _row_total(counts, state)
        value -= log_rising(leaving, length - (0.0 if after >= 0 else 1.0))
        scores[state] += -math.inf if state in (before, after) else value
