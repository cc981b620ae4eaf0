"""The matrix-normal inverse-Wishart family, for rows z = [1, x, y] where y is normal around a line.

Its parameters are a scatter matrix of z and degrees of freedom, and all else follows from that
matrix's Cholesky factor. A state is held as a lower triangle U, whose last rows whiten y given x.
"""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.dirichlet import digamma
from latens.emissions.gaussian_kernels import eliminate, order_by_gaps, same_gaps
from latens.emissions.kernels import ALL_CONSTANTS, BASE, PER_COLUMN
from latens.jit import kernel
from latens.random_kernels import gamma, normal
from latens.simd import keep_loops_rolled

_LOG_2_PI = math.log(2 * math.pi)


class Prior(NamedTuple):
    scatter: Floats
    """(n, n)"""
    freedom: float
    blur: Floats
    """The variance (n,) that each row adds to the scatter's diagonal."""
    places: Ints
    """Where the sums hold each product."""
    n_dims: int


@kernel
def _factor(prior: Prior, sums: Floats, root: Floats) -> None:
    keep_loops_rolled()
    for a in range(len(root)):
        for b in range(a + 1):
            whole = prior.scatter[a, b] + sums[prior.places[a, b]]
            first, second = whole + (sums[0] * prior.blur[a] if a == b else 0.0), 0.0
            for c in range(0, b - 1, 2):
                first -= root[a, np.uint64(c)] * root[b, np.uint64(c)]
                second -= root[a, np.uint64(c + 1)] * root[b, np.uint64(c + 1)]
            left = first + second - (root[a, b - 1] * root[b, b - 1] if b % 2 else 0.0)
            # After a wild outlier, what is left may be only rounding.
            least = max(1e-14 * whole, 1e-14 * prior.scatter[a, a])
            root[a, b] = math.sqrt(max(left, least)) if a == b else left / root[b, b]


@kernel
def log_normalisers(prior: Prior, sums: Floats, root: Floats, out: Floats) -> None:
    """Each state's log marginal likelihood, plus the value that no rows give."""
    keep_loops_rolled()
    n_dims, n_given = prior.n_dims, len(root) - prior.n_dims
    for k in range(len(sums)):
        _factor(prior, sums[k], root)
        freedom = prior.freedom + sums[k, 0]
        out[k] = -0.5 * n_dims * sums[k, 0] * math.log(math.pi)
        for a in range(len(root)):
            out[k] -= (n_dims if a < n_given else freedom) * math.log(root[a, a])
        for d in range(n_dims):
            out[k] += math.lgamma((freedom - d) / 2)


@kernel
def whiten(
    prior: Prior, sums: Floats, stream: Array, root: Floats, triangles: Floats, constants: Floats
) -> None:
    """Write, over zeros, each state's U and the constant c of its log-density c - |U z|^2 / 2.

    With a `stream`, that is a draw from the posterior, and only y's rows of U count. With an
    empty one, it is the expected log-density, and all rows but the first count.
    """
    keep_loops_rolled()
    size, n_dims = len(root), prior.n_dims
    for k in range(len(sums)):
        _factor(prior, sums[k], root)
        own, freedom = triangles[k], prior.freedom + sums[k, 0]
        for a in range(size):
            own[a, a] = 1.0
            for b in range(a):
                for c in range(b + 1):
                    own[a, c] -= root[a, b] * own[b, c]
            for c in range(a + 1):
                own[a, c] /= root[a, a]
        constant = -0.5 * n_dims * (_LOG_2_PI + (0.0 if len(stream) else own[0, 0] ** 2))
        for a in range(size - 1, 0, -1):
            is_own, shape = a >= size - n_dims, (freedom - (size - 1 - a)) / 2
            if len(stream):
                scale = math.sqrt(2 * gamma(stream, shape)) if is_own else root[0, 0]
                constant += math.log(scale * own[a, a]) if is_own else 0.0
            else:
                scale = math.sqrt(freedom if is_own else n_dims)
                constant += (
                    math.log(own[a, a]) + (digamma(shape) + math.log(2)) / 2 if is_own else 0.0
                )
            for c in range(a + 1):
                own[a, c] *= scale
            # Bartlett's decomposition: the earlier rows are mixed in with normal weights.
            for b in range(a if len(stream) and is_own else 0):
                weight = normal(stream)
                for c in range(b + 1):
                    own[a, c] += weight * own[b, c]
            for c in range(a + 1):
                constant -= 0.5 * prior.blur[c] * own[a, c] ** 2
        constants[k] = constant


@kernel
def fill_table(triangles: Floats, constants: Floats, n_given: int, table: Floats) -> None:
    """Write the table of the emissions' `Correlated`."""
    keep_loops_rolled()
    size = triangles.shape[1]
    for k in range(table.shape[1]):
        table[BASE, k] = table[ALL_CONSTANTS, k] = constants[k] if k < len(constants) else -np.inf
    for k in range(len(triangles)):
        at = PER_COLUMN + size - 1
        for a in range(1, size):
            offset = triangles[k, a, 0]
            for b in range(1, a):
                offset += triangles[k, a, b] * table[PER_COLUMN + b - 1, k]
            table[PER_COLUMN + a - 1, k] = -offset / triangles[k, a, a]
            for b in range(1, a + 1 if a > n_given else 1):
                table[at, k] = math.sqrt(0.5) * triangles[k, a, b]
                at += 1


@kernel
def fill_gaps(
    stream: Array,
    y: Floats,
    rows: Ints,
    path: Ints,
    means: Floats,
    covariances: Floats,
    order: Ints,
    work: Floats,
    filled: Floats,
) -> None:
    """Draw what `rows` of `y` lack given the rest, into `filled`. `work` is (D + 1, D)."""
    keep_loops_rolled()
    n_dims, n_seen = y.shape[1], 0
    white = work[n_dims]
    for n in range(len(rows)):
        t, state = rows[n], path[rows[n]]
        if n == 0 or state != path[rows[n - 1]] or not same_gaps(y, t, rows[n - 1]):
            n_seen = order_by_gaps(y, t, order)
            eliminate(covariances[state], order, 0, n_dims, work)
        for a in range(n_dims):
            expected = means[state, order[a]]
            for b in range(a):
                expected += work[a, b] * white[b]
            if a < n_seen:
                white[a] = (y[t, order[a]] - expected) / work[a, a]
            else:
                white[a] = normal(stream)
                filled[t, order[a]] = expected + work[a, a] * white[a]
