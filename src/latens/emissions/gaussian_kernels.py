"""The Gaussian's per-iteration arithmetic, and correlated rows that are partly missing."""

import math

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions.kernels import ALL_CONSTANTS, BASE, PER_COLUMN
from latens.jit import inlined, kernel
from latens.simd import keep_loops_rolled

_LOG_2_PI = math.log(2 * math.pi)

LEAST_RATIO = 1e-13
"""Between the variances in two directions. It keeps a matrix factorable after a huge outlier."""


@kernel
def fill_normal_table(means: Floats, variances: Floats, table: Floats) -> None:
    """Write the table of `kernels.Normal` over zeros."""
    n_states, n_dims = means.shape
    for k in range(n_states):
        for d in range(n_dims):
            constant = -0.5 * (_LOG_2_PI + math.log(variances[k, d]))
            table[ALL_CONSTANTS, k] += constant
            table[PER_COLUMN + d, k] = constant
            table[PER_COLUMN + n_dims + d, k] = means[k, d]
            table[PER_COLUMN + 2 * n_dims + d, k] = -0.5 / variances[k, d]
    for k in range(n_states, table.shape[1]):
        table[BASE, k] = table[ALL_CONSTANTS, k] = -np.inf


@kernel
def update_diagonal(
    sums: Floats,
    strength: float,
    typical: Floats,
    floors: Floats,
    spherical: bool,
    means: Floats,
    variances: Floats,
) -> None:
    """The M-step from the sums of `add_moments`, in place. What no row informs stays as it is."""
    n_states, n_dims = means.shape
    for k in range(n_states):
        pooled_count = pooled_scatter = pooled_floor = 0.0
        for d in range(n_dims):
            count, first, second = sums[d, k], sums[n_dims + d, k], sums[2 * n_dims + d, k]
            step = first / count if count > 0 else 0.0
            means[k, d] += step
            # After a long step, the difference below is only rounding.
            scatter = max(second - step * first, 1e-15 * second) + strength * typical[d, d]
            if count > 0:
                floor = floors[k if len(floors) > 1 else 0, d]
                variances[k, d] = max(scatter / (count + strength), floor)
                pooled_count += count + strength
                pooled_scatter += scatter
                pooled_floor = min(pooled_floor, floor) if pooled_floor else floor
        if spherical and pooled_count > 0:
            for d in range(n_dims):
                variances[k, d] = max(pooled_scatter / pooled_count, pooled_floor)


@inlined
def same_gaps(y: Floats, a: int, b: int) -> bool:
    same = True
    for d in range(y.shape[1]):
        same &= math.isnan(y[a, d]) == math.isnan(y[b, d])
    return same


@inlined
def order_by_gaps(y: Floats, t: int, order: Ints) -> int:
    """List a row's observed columns first, and return their number."""
    n_seen, n_missing = 0, 0
    for d in range(len(order)):
        if math.isnan(y[t, d]):
            n_missing += 1
            order[len(order) - n_missing] = d
        else:
            order[n_seen] = d
            n_seen += 1
    return n_seen


@inlined
def eliminate(covariance: Floats, order: Ints, n_given: int, n_seen: int, factor: Floats) -> float:
    """Cholesky's elimination of the first `n_seen` columns in `order`.

    The rest of `factor` is left as the others' conditional covariance. Returns the logarithm of
    the density's constant.
    """
    n_dims = len(order)
    for a in range(n_dims):
        for b in range(a + 1):
            factor[a, b] = covariance[order[a], order[b]]
    constant = 0.0
    for pivot in range(n_seen):
        root = math.sqrt(factor[pivot, pivot])
        if pivot >= n_given:
            constant -= 0.5 * _LOG_2_PI + math.log(root)
        for a in range(pivot, n_dims):
            factor[a, pivot] /= root
        for a in range(pivot + 1, n_dims):
            for b in range(pivot + 1, a + 1):
                factor[a, b] -= factor[a, pivot] * factor[b, pivot]
    return constant


@kernel
def fill_correlated_table(
    means: Floats, covariances: Floats, slopes: Floats, order: Ints, work: Floats, table: Floats
) -> None:
    """Write the table of `kernels.Correlated` over zeros. `order` counts the D columns, and
    `work` is room for (D + 1, D) numbers."""
    keep_loops_rolled()
    n_states, n_dims, n_given = slopes.shape
    row = work[n_dims]
    for k in range(n_states):
        constant = eliminate(covariances[k], order, 0, n_dims, work)
        table[BASE, k] = table[ALL_CONSTANTS, k] = constant
        at = PER_COLUMN + n_given + n_dims
        for d in range(n_dims):
            table[PER_COLUMN + n_given + d, k] = means[k, d]
            # Row d of the factor's inverse, over root two.
            for e in range(d + 1):
                row[e] = math.sqrt(0.5) if e == d else 0.0
            for e in range(d, -1, -1):
                row[e] /= work[e, e]
                for before in range(e):
                    row[before] -= row[e] * work[e, before]
                for p in range(n_given):
                    table[at + p, k] -= row[e] * slopes[k, e, p]
                table[at + n_given + e, k] = row[e]
            at += n_given + d + 1
    for k in range(n_states, table.shape[1]):
        table[BASE, k] = table[ALL_CONSTANTS, k] = -np.inf


@kernel
def clear_floors(covariances: Floats, floors: Floats, order: Ints, work: Floats) -> bool:
    """Whether each matrix is above diag(`floors`), and `LEAST_RATIO` of itself, in all ways."""
    keep_loops_rolled()
    for k in range(len(covariances)):
        own, trace = floors[k if len(floors) > 1 else 0], 0.0
        for a in range(len(order)):
            trace += covariances[k, a, a] / own[a]
        for a in range(len(order)):
            for b in range(a + 1):
                work[a, b] = covariances[k, a, b]
            work[a, a] -= max(1.0, LEAST_RATIO * trace) * own[a]
        if not math.isfinite(eliminate(work, order, 0, len(order), work)):
            return False
    return True


@kernel
def partly_missing(
    y: Floats,
    rows: Ints,
    means: Floats,
    covariances: Floats,
    n_given: int,
    weights: Floats,
    out: Floats,
    order: Ints,
    work: Floats,
) -> None:
    """Handle `rows` of `y`, which have gaps and are sorted by their pattern.

    Without `weights`, write their log-densities to `out`, conditional on the first `n_given`
    columns, which have no gaps. With them, add the expectations of the sums of `add_products` to
    `out`. `order` (D,) and `work` (D + 2, D) are room to work in.
    """
    n_states, n_dims = means.shape
    white, deviation = work[n_dims], work[n_dims + 1]
    first = 0
    while first < len(rows):
        last = first + 1
        while last < len(rows) and same_gaps(y, rows[first], rows[last]):
            last += 1
        n_seen = order_by_gaps(y, rows[first], order)
        for k in range(n_states):
            constant = eliminate(covariances[k], order, n_given, n_seen, work)
            for n in range(first, last):
                t, density = rows[n], constant
                for a in range(n_dims):
                    expected = 0.0
                    for b in range(min(a, n_seen)):
                        expected += work[a, b] * white[b]
                    deviation[a] = expected
                    if a < n_seen:
                        deviation[a] = y[t, order[a]] - means[k, order[a]]
                        white[a] = (deviation[a] - expected) / work[a, a]
                        if a >= n_given:
                            density -= 0.5 * white[a] * white[a]
                if len(weights) == 0:
                    out[t, k] = density
                elif n_seen > n_given:
                    out[0, k] += weights[t, k]
                    for a in range(n_dims):
                        out[1 + order[a], k] += weights[t, k] * deviation[a]
                        for b in range(a + 1):
                            high, low = max(order[a], order[b]), min(order[a], order[b])
                            product = deviation[a] * deviation[b]
                            if b >= n_seen:
                                product += work[a, b]
                            cell = 1 + n_dims + high * (high + 1) // 2 + low
                            out[cell, k] += weights[t, k] * product
        first = last
