"""The chain's whole E-step in one call, for data so short that calls cost more than the work."""

import numpy as np

from latens.arrays import Floats, Ints
from latens.hmm.kernels import sweep
from latens.hmm.kernels.counts import count_dense
from latens.hmm.kernels.rings import START, DenseSum
from latens.jit import kernel
from latens.simd import keep_loops_rolled

# Rows of `cells`: each move's place in the panels of either direction, and in the sums.
FORWARD, BACKWARD, SUMS = range(3)


@kernel
def expect_densely(
    initial: Floats,
    moves: Floats,
    cells: Ints,
    blank_panels: Floats,
    windows: Ints,
    by_length: Ints,
    actions: Ints,
    buffers: Floats,
    shifts: Floats,
    panels: Floats,
    strip: Floats,
    first_states: Floats,
    counts: Floats,
) -> float:
    """The log-likelihood of whole sequences, or NaN if `DenseSum` is not exact for them.

    `buffers` is (3, T, width): log-densities come in the first, and posteriors leave in the last.
    `shifts` (2, T), `panels` (3, actions, width^2) and `strip` are room to work in.
    """
    keep_loops_rolled()
    later, alpha, joint, shift, width = (
        buffers[0],
        buffers[1],
        buffers[2],
        shifts[0],
        buffers.shape[2],
    )
    flat, blank = panels.reshape(3, blank_panels.size), blank_panels.reshape(blank_panels.size)
    for cell in range(len(blank)):
        flat[FORWARD, cell] = flat[BACKWARD, cell] = blank[cell]
        flat[SUMS, cell] = 0.0
    for move in range(len(moves)):
        flat[FORWARD, cells[FORWARD, move]] = flat[BACKWARD, cells[BACKWARD, move]] = moves[move]
    for state in range(len(initial)):
        first_states[state] = initial[state]
    ring = DenseSum(panels[FORWARD], first_states.reshape(1, width), len(initial))

    sweep.absorb(ring, later, shift)
    # A literal False or True would have Numba compile the sweep once more for each.
    backward = len(windows) < 0
    if not sweep.sweep(ring, by_length, actions, later, alpha, alpha, alpha, shift, backward):
        return np.nan
    sweep.score(ring, windows, alpha, shift, shifts[1])
    reverse = DenseSum(panels[BACKWARD], ring.initial, len(initial))
    sweep.sweep(reverse, by_length, actions, later, later, alpha, joint, shift, not backward)
    sweep.normalise(ring, windows, joint, later, joint)
    count_dense(
        windows, actions, alpha, later, strip, flat[SUMS].reshape(len(blank) // width, width)
    )

    for move in range(len(moves)):
        counts[move] = moves[move] * flat[SUMS, cells[SUMS, move]]
    log_likelihood = 0.0
    for state in range(width):
        first_states[state] = 0.0
    for w in range(len(windows)):
        log_likelihood += shifts[1, w]
        for state in range(width):
            first_states[state] += joint[windows[w, START], state]
    return log_likelihood
