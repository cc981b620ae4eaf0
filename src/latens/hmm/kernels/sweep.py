"""The recursion itself, for any ring and either direction, and what is read off its messages."""

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.hmm.kernels import rings
from latens.hmm.kernels.rings import END, FIRST, START, STOP, Pass, Ring, width_of
from latens.jit import inlined, kernel
from latens.simd import group_of, item, keep_loops_rolled, load, store, total


@kernel
def absorb(ring: Ring, evidence: Floats, shift: Floats) -> None:
    keep_loops_rolled()
    rings.absorb(ring, evidence, shift)


@inlined
def _origin(windows: Ints, w: int, backward: bool) -> int:
    return int(windows[w, END] - 1 if backward else windows[w, FIRST])


@inlined
def _length(windows: Ints, w: int, backward: bool) -> int:
    """Nothing needs the backward messages of the margin before the wanted rows."""
    return int(windows[w, END] - windows[w, START if backward else FIRST])


@kernel
def sweep(
    ring: Ring,
    windows: Ints,
    actions: Ints,
    evidence: Floats,
    messages: Floats,
    alpha: Floats,
    joint: Floats,
    shift: Floats,
    backward: bool,
) -> bool:
    """Fill `messages` for windows, best sorted by length. See `Pass` for the arguments.

    A window with no margin before it starts from the initial distribution, any other from a
    flat one. Forwards, this gives up and returns False as soon as the ring may be inexact.
    """
    keep_loops_rolled()
    p = Pass(evidence, messages, alpha, joint, shift, backward)
    step = -1 if backward else 1
    exact = True
    for first in range(0, len(windows), 4):
        last = min(first + 4, len(windows))
        for w in range(first, last):
            opens = windows[w, FIRST] == windows[w, START] and not backward
            exact &= rings.begin(ring, p, _origin(windows, w, backward), opens)
        done = 1
        if last - first == 4 and len(actions) == 0:
            done = _length(windows, first, backward)
            for w in range(first + 1, last):
                done = min(done, _length(windows, w, backward))
            t0, t1 = _origin(windows, first, backward), _origin(windows, first + 1, backward)
            t2, t3 = _origin(windows, first + 2, backward), _origin(windows, first + 3, backward)
            for _ in range(1, done):
                t0, t1, t2, t3 = t0 + step, t1 + step, t2 + step, t3 + step
                exact &= rings.advance_four(ring, p, step, t0, t1, t2, t3)
                if not (exact or backward):
                    return False
        for w in range(first, last):
            t = _origin(windows, w, backward) + (done - 1) * step
            for _ in range(done, _length(windows, w, backward)):
                action = actions[max(t, t + step)] if len(actions) else 0
                exact &= rings.advance(ring, p, action, t, t + step)
                t += step
                if not (exact or backward):
                    return False
    return exact


@kernel
def score(ring: Ring, windows: Ints, alpha: Floats, shift: Floats, out: Floats) -> None:
    """Write the log-probability of each window's wanted rows, given the rows before them."""
    shifts = shift.reshape(1, len(shift))
    for w in range(len(windows)):
        start, stop = windows[w, START], windows[w, STOP]
        whole = start + ((stop - start) & -GROUP)
        sums = group_of(0.0)
        for t in range(start, whole, GROUP):
            sums = sums + load(shifts, 0, t)
        value = total(sums) + rings.log_total(ring, alpha, stop - 1)
        for t in range(whole, stop):
            value += shift[t]
        if start > windows[w, FIRST] and value > -np.inf:
            value -= rings.log_total(ring, alpha, start - 1)
        out[w] = value


@kernel
def log_rows(ring: Ring, messages: Floats, rows: Ints, out: Floats) -> None:
    """Write the logarithms of some messages, normalised; -inf for those that are all zero."""
    keep_loops_rolled()
    for n in range(len(rows)):
        scale = rings.log_total(ring, messages, rows[n])
        for state in range(ring.n_states):
            entry = rings.log_entry(ring, messages, rows[n], state)
            out[n, state] = entry - scale if scale > -np.inf else scale


@kernel
def normalise(ring: Ring, windows: Ints, joint: Floats, later: Floats, out: Floats) -> None:
    """Write the wanted rows of `joint` as probabilities, one after another. `out` may be `joint`.

    If `later` has rows, they are the backward messages, and are scaled so that
    alpha[t, i] transition[i, j] later[t + 1, j] is the probability of that move.
    """
    width, columns = width_of(ring), out.shape[1]
    flat = out.reshape(1, out.size)
    at = 0
    for w in range(len(windows)):
        for t in range(windows[w, START], windows[w, STOP]):
            power = rings.flatten(ring, joint, t)
            sums = group_of(0.0)
            for j in range(0, width, GROUP):
                sums = sums + load(joint, t, j)
            reciprocal = 1.0 / total(sums)
            if at + width <= out.size:
                # Padding spills into the next row, which is written afterwards.
                for j in range(0, width, GROUP):
                    store(flat, 0, at + j, load(joint, t, j) * reciprocal)
            else:
                for j in range(columns):
                    flat[0, at + j] = item(joint, t, j) * reciprocal
            at += columns
            if len(later) and t + 1 < windows[w, END]:
                rings.divide(ring, later, t + 1, reciprocal, power)


@kernel
def backtrack(
    ring: Ring, windows: Ints, actions: Ints, messages: Floats, path: Ints, beyond: Ints
) -> None:
    """Write the best path through the wanted rows, and the state just beyond each window's."""
    keep_loops_rolled()
    at = len(path)
    for w in range(len(windows) - 1, -1, -1):
        last = windows[w, END] - 1
        state = 0
        for other in range(1, ring.n_states):
            if messages[last, other] > messages[last, state]:
                state = other
        start, stop = windows[w, START], windows[w, STOP]
        for t in range(last, start - 1, -1):
            if t < stop:
                at -= 1
                path[np.uint64(at)] = state
            else:
                beyond[w] = state
            if t > start:
                action = actions[t] if len(actions) else 0
                state = rings.predecessor(ring, messages, t - 1, action, state)
