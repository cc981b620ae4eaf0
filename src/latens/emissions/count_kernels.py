"""Per-iteration arithmetic of the discrete families, where NumPy's overhead would rule."""

import math

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions.kernels import ALL_CONSTANTS, BASE, PER_COLUMN
from latens.jit import kernel
from latens.simd import keep_loops_rolled


@kernel
def fill_counts_table(rates: Floats, table: Floats) -> None:
    """Write the table of `kernels.Counts` over zeros."""
    keep_loops_rolled()
    n_states, n_dims = rates.shape
    for k in range(n_states):
        for d in range(n_dims):
            table[ALL_CONSTANTS, k] -= rates[k, d]
            table[PER_COLUMN + d, k] = -rates[k, d]
            table[PER_COLUMN + n_dims + d, k] = math.log(rates[k, d]) if rates[k, d] else -np.inf
    for k in range(n_states, table.shape[1]):
        table[BASE, k] = table[ALL_CONSTANTS, k] = -np.inf


@kernel
def update_rates(sums: Floats, strength: float, rates: Floats) -> None:
    """The M-step from the sums of `add_moments`, in place. What no row informs stays as it is."""
    keep_loops_rolled()
    n_states, n_dims = rates.shape
    for d in range(n_dims):
        # A column's mean is the prior's centre; one event more keeps it above zero.
        steps = events = 1.0
        for k in range(n_states):
            steps, events = steps + sums[d, k], events + sums[n_dims + d, k]
        mean = events / steps
        exposure = strength / n_states / max(mean, 1.0)
        for k in range(n_states):
            if sums[d, k] > 0:
                rates[k, d] = (sums[n_dims + d, k] + exposure * mean) / (sums[d, k] + exposure)


@kernel
def fill_symbols_table(probs: Floats, table: Floats) -> None:
    """Write a row of log-probabilities for each symbol, and a last one for gaps."""
    keep_loops_rolled()
    n_states, n_symbols = probs.shape
    for m in range(n_symbols + 1):
        for k in range(table.shape[1]):
            p = 0.0 if k >= n_states else probs[k, m] if m < n_symbols else 1.0
            table[m, k] = math.log(p) if p else -np.inf


@kernel
def update_rows(
    counts: Floats, row_starts: Ints, pseudocount: float, old: Floats, new: Floats
) -> None:
    """Turn each row's counts into probabilities. Zeros stay, and so does a row without counts."""
    keep_loops_rolled()
    for row in range(len(row_starts) - 1):
        first, last = row_starts[row], row_starts[row + 1]
        total = 0.0
        for entry in range(first, last):
            new[entry] = counts[entry] + pseudocount if old[entry] > 0 else 0.0
            total += new[entry]
        for entry in range(first, last):
            new[entry] = new[entry] / total if total > 0 else old[entry]
