"""Paths drawn from the chain and from the posterior, given their uniform random numbers."""

import math

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.hmm.kernels.rings import SparseMax
from latens.jit import kernel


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
        row = path[t - 1] + (actions[t] * n_states if len(actions) else 0)
        remaining = uniforms[t]
        for entry in range(row_starts[row], row_starts[row + 1]):
            if probabilities[entry] > 0:
                path[t] = targets[entry]
                remaining -= probabilities[entry]
                if remaining < 0:
                    break


@kernel
def sample_backwards(
    ring: SparseMax,
    offsets: Ints,
    actions: Ints,
    log_filtered: Floats,
    uniforms: Floats,
    weights: Floats,
    path: Ints,
) -> None:
    """Draw each state given the next one. `weights` is room for K + 1 numbers."""
    for sequence in range(len(offsets) - 1):
        last = offsets[sequence + 1] - 1
        for t in range(last, offsets[sequence] - 1, -1):
            first, lane, n_choices = 0, 0, ring.n_states
            if t == last:
                for state in range(n_choices):
                    weights[state] = log_filtered[t, state]
            else:
                action = actions[t + 1] if len(actions) else 0
                group, lane = path[t + 1] // GROUP, path[t + 1] % GROUP
                first = ring.starts[action, group]
                n_choices = ring.starts[action, group + 1] - first
                for n in range(n_choices):
                    source = ring.sources[first + n, lane]
                    weights[n] = log_filtered[t, source] + ring.weights[first + n, lane]
            top, mass = -np.inf, 0.0
            for n in range(n_choices):
                top = max(top, weights[n])
            for n in range(n_choices):
                weights[n] = math.exp(weights[n] - top)
                mass += weights[n]
            remaining = uniforms[t] * mass
            for n in range(n_choices):
                if weights[n] > 0:
                    path[t] = n if t == last else ring.sources[first + n, lane]
                    remaining -= weights[n]
                    if remaining < 0:
                        break
