"""Per-iteration arithmetic of the discrete families, where NumPy's overhead would rule."""

import math

import numpy as np

from latens.arrays import GROUP, Floats, Ints
from latens.emissions.kernels import ALL_CONSTANTS, BASE, PER_COLUMN, log_factorial
from latens.jit import inlined, kernel
from latens.simd import item, keep_loops_rolled, load, store

_LARGE_SIZE = 100.0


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


@kernel
def write_multinomial_terms(counts: Floats, terms: Floats) -> bool:
    """Copy the counts with zeros for gaps, then the logarithm of their orders. Were there gaps?"""
    keep_loops_rolled()
    has_gaps = False
    for t in range(len(counts)):
        n_draws = orders = 0.0
        for d in range(counts.shape[1]):
            count = item(counts, t, d)
            if math.isnan(count):
                count, has_gaps = 0.0, True
            terms[t, d] = count
            n_draws, orders = n_draws + count, orders - log_factorial(count)
        terms[t, counts.shape[1]] = orders + log_factorial(n_draws)
    return has_gaps


@inlined
def _stirling_error(x: float) -> float:
    return (1 / 12 - (1 / 360 - 1 / (1260 * x * x)) / (x * x)) / x


@kernel
def fill_negative_binomial(
    counts: Floats, columns: Ints, means: Floats, dispersions: Floats, out: Floats
) -> None:
    """Write the log-probability (K, n) of each count, under the parameters of its column."""
    keep_loops_rolled()
    for k in range(len(means)):
        size = constant = odds = 0.0
        for n in range(len(counts)):
            if n == 0 or columns[n] != columns[n - 1]:
                mean, size = means[k, columns[n]], 1 / dispersions[k, columns[n]]
                constant = -size * math.log1p(mean / size)
                odds = math.log(mean) - math.log1p(mean / size) if mean else -np.inf
                constant -= math.lgamma(size) if size < _LARGE_SIZE else _stirling_error(size)
            y = counts[n]
            # This is log(gamma(y + size) / size^y), whose terms cancel near the Poisson limit.
            if size < _LARGE_SIZE:
                rising = math.lgamma(y + size) - y * math.log(size)
            else:
                rising = (y + size - 0.5) * math.log1p(y / size) - y + _stirling_error(y + size)
            out[k, n] = constant + rising - log_factorial(y) + (y * odds if y else 0.0)


@kernel
def look_up_columns(table: Floats, codes: Ints, out: Floats) -> None:
    """`out[t] = table[codes[t]].sum(0)`"""
    for t in range(len(codes)):
        for j in range(0, table.shape[1], GROUP):
            sums = load(table, codes[t, 0], j)
            for d in range(1, codes.shape[1]):
                sums = sums + load(table, codes[t, d], j)
            store(out, t, j, sums)


@kernel
def add_by_columns(codes: Ints, weights: Floats, sums: Floats) -> None:
    for t in range(len(codes)):
        for j in range(0, sums.shape[1], GROUP):
            weight = load(weights, t, j)
            for d in range(codes.shape[1]):
                store(sums, codes[t, d], j, load(sums, codes[t, d], j) + weight)
