"""The chain's whole E-step, or a draw, in one call, for data so short that calls cost most."""

import numpy as np

from latens.arrays import Floats, Ints
from latens.hmm.kernels import sampling, sweep
from latens.hmm.kernels.counts import count_dense
from latens.hmm.kernels.rings import START, DenseSum
from latens.jit import kernel
from latens.simd import keep_loops_rolled

# Rows of `cells`: each move's place in the panels of either direction, the sums and arrivals.
FORWARD, BACKWARD, SUMS, ARRIVALS = range(4)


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


@kernel
def draw_densely(
    initial: Floats,
    moves: Floats,
    cells: Ints,
    blank_panels: Floats,
    windows: Ints,
    by_length: Ints,
    actions: Ints,
    messages: Floats,
    shifts: Floats,
    panels: Floats,
    key: int,
    room: tuple[Ints, Floats],
    edges: Floats,
    path: Ints,
) -> float:
    """As `expect_densely`, but it draws a path. Log-densities come in `messages` (T, width)."""
    keep_loops_rolled()
    n_states, width, shift = len(initial), messages.shape[1], shifts[0]
    flat, blank = panels.reshape(3, blank_panels.size), blank_panels.reshape(blank_panels.size)
    for cell in range(len(blank)):
        flat[0, cell], flat[1, cell], flat[2, cell] = blank[cell], 0.0, 0.0
    for move in range(len(moves)):
        flat[0, cells[FORWARD, move]] = flat[1, cells[ARRIVALS, move]] = moves[move]
    for state in range(n_states):
        flat[2, state] = initial[state]
    ring = DenseSum(panels[0], flat[2].reshape(1, len(blank)), n_states)

    sweep.absorb(ring, messages, shift)
    backward = len(windows) < 0
    if not sweep.sweep(
        ring, by_length, actions, messages, messages, messages, messages, shift, backward
    ):
        return np.nan
    sweep.score(ring, windows, messages, shift, shifts[1])
    arrivals = sampling.Arrivals(flat[1].reshape(len(blank) // width, width), n_states)
    sampling.draw_backwards(arrivals, windows, actions, messages, key, 0, -1, room, path, edges)
    log_likelihood = 0.0
    for w in range(len(windows)):
        log_likelihood += shifts[1, w]
    return log_likelihood
