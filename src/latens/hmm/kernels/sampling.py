"""Paths: drawn from the chain or the posterior, given uniform numbers, or next to the best."""

import math

import numpy as np

from latens.arrays import GROUP, Array, Floats, Ints
from latens.hmm.kernels.rings import SparseMax
from latens.hmm.kernels.stepping import row_of
from latens.jit import inlined, kernel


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
    actions: Ints,
    messages: Floats,
    path: Ints,
    t: int,
    is_last: bool,
    states: Ints,
    scores: Floats,
) -> int:
    """List the states at `t` from which the rest of `path` follows, with their log-weights."""
    if is_last:
        for state in range(ring.n_states):
            states[state], scores[state] = state, messages[t, state]
        return ring.n_states
    action = actions[t + 1] if len(actions) else 0
    group, lane = path[t + 1] // GROUP, path[t + 1] % GROUP
    first, stop = ring.starts[action, group], ring.starts[action, group + 1]
    for n in range(stop - first):
        states[n] = ring.sources[first + n, lane]
        scores[n] = messages[t, states[n]] + ring.weights[first + n, lane]
    return int(stop - first)


@kernel
def sample_backwards(
    ring: SparseMax,
    ends: Array,
    actions: Ints,
    log_filtered: Floats,
    uniforms: Floats,
    states: Ints,
    weights: Floats,
    path: Ints,
) -> None:
    """Draw each state given the next one. `states` and `weights` are room for K + 1 numbers."""
    for t in range(len(path) - 1, -1, -1):
        n_choices = _list_choices(ring, actions, log_filtered, path, t, ends[t], states, weights)
        top, mass = -np.inf, 0.0
        for n in range(n_choices):
            top = max(top, weights[n])
        for n in range(n_choices):
            weights[n] = math.exp(weights[n] - top)
            mass += weights[n]
        remaining = uniforms[t] * mass
        for n in range(n_choices):
            if weights[n] > 0:
                path[t] = states[n]
                remaining -= weights[n]
                if remaining < 0:
                    break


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
        n_choices = _list_choices(ring, actions, best_scores, path, t, ends[t], states, scores)
        best = 0
        for n in range(n_choices):
            best = n if scores[n] > scores[best] else best
        path[t] = states[best]
        for n in range(n_choices):
            if n != best and scores[n] > -np.inf:
                losses[t, states[n]] = scores[best] - scores[n]
