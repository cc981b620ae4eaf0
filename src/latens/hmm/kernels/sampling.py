"""Paths: drawn from the chain or the posterior, or next to the best."""

import math
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.hmm.kernels.rings import END, START, STOP, SparseMax
from latens.hmm.kernels.stepping import row_of
from latens.jit import generic, inlined, kernel, version
from latens.random_kernels import uniform_at
from latens.simd import group_of, item, keep_loops_rolled, load, multiply_add, total


@kernel
def walk(
    row_starts: Ints,
    targets: Ints,
    probabilities: Floats,
    n_states: int,
    actions: Ints,
    uniforms: Floats,
    path: Ints,
) -> None:
    """Continue `path` from its first state, through matrices stacked in compressed rows."""
    for t in range(1, len(path)):
        copy, top = row_of(row_starts, n_states, actions[t] if len(actions) else 0)
        remaining, row = uniforms[t], top + path[t - 1]
        for entry in range(row_starts[row], row_starts[row + 1]):
            if probabilities[copy, entry] > 0:
                path[t] = targets[entry]
                remaining -= probabilities[copy, entry]
                if remaining < 0:
                    break


@inlined
def _list_choices(
    ring: SparseMax,
    messages: Floats,
    t: int,
    action: int,
    following: int,
    states: Ints,
    scores: Floats,
) -> int:
    """List the states at `t` that lead to `following`, or all for -1, with their log-weights."""
    if following < 0:
        for state in range(ring.n_states):
            states[state], scores[state] = state, messages[t, state]
        return ring.n_states
    group, lane = following // GROUP, following % GROUP
    first, stop = ring.starts[action, group], ring.starts[action, group + 1]
    for n in range(stop - first):
        states[n] = ring.sources[first + n, lane]
        scores[n] = messages[t, states[n]] + ring.weights[first + n, lane]
    return int(stop - first)


class Arrivals(NamedTuple):
    """Row `action * K + j` of `moves` holds the probabilities of the moves into j."""

    moves: Floats
    n_states: int


@generic
def _draw_state(
    ring: Any, messages: Floats, t: int, action: int, following: int, key: int, row: int, room: Any
) -> int:
    """The state at `t` given the `following` one, or -1 for none, by the random numbers of `row`.

    Two paths that use the same numbers soon meet, wherever they began.
    """
    states, scores = room
    best = 0
    for n in range(_list_choices(ring, messages, t, action, following, states, scores)):
        if scores[n] > -np.inf:
            # Gumbel's trick, which gives each state its own number.
            u = uniform_at(key, row * ring.n_states + states[n])
            scores[n] -= math.log(-math.log1p(-u))
        best = n if scores[n] > scores[best] else best
    return int(states[best])


@version(_draw_state, Arrivals)
def _draw_densely(
    ring: Any, messages: Floats, t: int, action: int, following: int, key: int, row: int, room: Any
) -> int:
    into, sums = action * ring.n_states + following, group_of(0.0)
    for j in range(0, messages.shape[1], GROUP):
        moves = load(ring.moves, into, j) if following >= 0 else group_of(1.0)
        sums = multiply_add(load(messages, t, j), moves, sums)
    remaining, chosen = uniform_at(key, row) * total(sums), 0
    for state in range(ring.n_states):
        weight = item(messages, t, state) * (item(ring.moves, into, state) if following >= 0 else 1)
        chosen = state if (weight > 0) & (remaining >= 0) else chosen
        remaining -= weight
    return chosen


@generic
def _stays(
    ring: Any, messages: Floats, t: int, action: int, state: int, key: int, row: int
) -> bool:
    """True only if `_draw_state` would give the following `state` again. Most steps stay, and
    this test lets the next one begin before the last has ended."""
    return False


_BEFORE = np.repeat([[1.0, 0.0]], GROUP, 1)


@version(_stays, Arrivals)
def _stays_densely(
    ring: Any, messages: Floats, t: int, action: int, state: int, key: int, row: int
) -> bool:
    u, into, sums = uniform_at(key, row), action * ring.n_states + state, group_of(0.0)
    if item(ring.moves, into, state) < 0.6:
        return False
    for j in range(0, messages.shape[1], GROUP):
        before = load(_BEFORE, 0, GROUP - min(max(state - j, 0), GROUP))
        sums = multiply_add(load(messages, t, j) * load(ring.moves, into, j), u - before, sums)
    return bool(0 <= total(sums) < item(messages, t, state) * item(ring.moves, into, state))


@kernel
def draw_backwards(
    ring: Arrivals | SparseMax,
    windows: Ints,
    actions: Ints,
    messages: Floats,
    key: int,
    first_row: int,
    ending: int,
    room: tuple[Ints, Floats],
    path: Ints,
    edges: Floats,
) -> None:
    """Draw the wanted rows' states from filtered `messages`, which are logarithms for `SparseMax`.

    `first_row` is the path's place in the data, and `ending` the state at the last row, or -1.
    `edges` (windows, 2) receives the states at each window's start, and just beyond its stop.
    """
    keep_loops_rolled()
    at = len(path)
    for w in range(len(windows) - 1, -1, -1):
        start, stop, last = windows[w, START], windows[w, STOP], windows[w, END] - 1
        at -= stop - start
        state, t, shift, edges[w, 1] = -1, last, first_row + at - start, 0
        while t >= start:
            action, latest = actions[t + 1] if len(actions) and t < last else 0, t
            if t == last and ending >= 0:
                state = ending
            else:
                state = _draw_state(ring, messages, t, action, state, key, t + shift, room)
            t -= 1
            while t >= start and _stays(
                ring, messages, t, actions[t + 1] if len(actions) else 0, state, key, t + shift
            ):
                t -= 1
            for own in range(t + 1, min(latest + 1, stop)):
                path[np.uint64(at + own - start)] = state
            if t < stop <= latest:
                edges[w, 1] = state
        edges[w, 0] = state


@kernel
def complete_path(
    ring: SparseMax,
    ends: Array,
    actions: Ints,
    best_scores: Floats,
    states: Ints,
    scores: Floats,
    path: Ints,
    losses: Floats,
) -> None:
    """Fill in the best first `len(losses)` states of `path`, and what each other choice loses."""
    for t in range(len(losses) - 1, -1, -1):
        action = actions[t + 1] if len(actions) and not ends[t] else 0
        following = -1 if ends[t] else path[t + 1]
        n_choices = _list_choices(ring, best_scores, t, action, following, states, scores)
        best = 0
        for n in range(n_choices):
            best = n if scores[n] > scores[best] else best
        path[t] = states[best]
        for n in range(n_choices):
            if n != best and scores[n] > -np.inf:
                losses[t, states[n]] = scores[best] - scores[n]
