"""Weights, moments and resampling of a cloud of particles."""

import math

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.jit import inlined, kernel
from latens.math_kernels import flushed_exp, wrap
from latens.simd import (
    TILE,
    double_tile_of,
    item,
    larger,
    largest,
    load_like,
    multiply_add,
    store,
    tile_of,
    total,
)

PADDING = 2 * TILE
"""Rows of weights are a multiple of this long, and end in weights of zero."""

LOGS, WEIGHTS = 0, 1
"""The rows of a table of weights: log-weights plus some offset, and weights of at most 1."""

BLOCK = 256


@kernel
def reweigh(table: Floats, offset: float, gains: Floats) -> tuple[float, float, float]:
    """Add `gains` to the log-weights less `offset`, and work out the weights.

    Returns the largest log-weight (NaN if any is NaN or +inf), and the sums of the weights and
    of their squares.
    """
    n, row = len(gains), gains.reshape(1, gains.size)
    whole, tops, probes = n - n % TILE, tile_of(-math.inf), tile_of(0.0)
    for at in range(0, whole, TILE):
        logs = (load_like(tops, table, LOGS, at) - offset) + load_like(tops, row, 0, at)
        store(table, LOGS, at, logs)
        tops, probes = larger(logs, tops), probes + larger(tile_of(0.0), logs)
    top, probe = largest(tops), total(probes)
    for at in range(whole, n):
        table[LOGS, at] = own = (table[LOGS, at] - offset) + gains[at]
        top, probe = max(top, own), probe + (0.0 if own < 0 else own)
    if not probe < math.inf:
        return math.nan, 0.0, 0.0
    sums, squares = double_tile_of(0.0), double_tile_of(0.0)
    for at in range(0, table.shape[1], PADDING):
        weights = flushed_exp(load_like(sums, table, LOGS, at) - top)
        store(table, WEIGHTS, at, weights)
        sums, squares = sums + weights, multiply_add(weights, weights, squares)
    return top, total(sums), total(squares)


@inlined
def _weighted_sum(
    table: Floats, first: int, n: int, rows: Floats, a: int, b: int, centre: Floats
) -> float:
    """The sum of weight (rows[a] - centre[a]) (rows[b] - centre[b]); b < 0 drops that factor."""
    whole, sums, centre_a, centre_b = n - n % TILE, tile_of(0.0), centre[a], centre[max(b, 0)]
    for at in range(0, whole, TILE):
        terms = load_like(sums, rows, a, at) - centre_a
        if b >= 0:
            terms = terms * (load_like(sums, rows, b, at) - centre_b)
        sums = multiply_add(load_like(sums, table, WEIGHTS, first + at), terms, sums)
    result = total(sums)
    for at in range(whole, n):
        factor = rows[b, at] - centre_b if b >= 0 else 1.0
        result += table[WEIGHTS, first + at] * (rows[a, at] - centre_a) * factor
    return result


@kernel
def moments(x: Floats, table: Floats, mass: float, block: Floats, out: Floats) -> None:
    """Write the mean of `x` (n, d) to `out[0]`, and its covariance to `out[1:]`.

    `mass` is the sum of the weights, and `block` is scratch of shape (d, BLOCK).
    """
    (n, n_dims), mean = x.shape, out[0]
    # Sums about one particle keep their digits, however far the cloud is from zero.
    heavy = 0
    while heavy < n - 1 and table[WEIGHTS, heavy] * 2 * n < mass:
        heavy += 1
    for a in range(n_dims):
        mean[a] = x[heavy, a]
        for b in range(n_dims):
            out[1 + a, b] = 0.0
    if n_dims == 1:
        row = x.reshape(1, n)
        mean[0] += _weighted_sum(table, 0, n, row, 0, -1, mean) / mass
        out[1, 0] = _weighted_sum(table, 0, n, row, 0, 0, mean) / mass
        return
    for is_centred in (False, True):
        for first in range(0, n, BLOCK):
            size = min(BLOCK, n - first)
            for a in range(n_dims):
                for at in range(size):
                    block[a, at] = item(x, first + at, a)
                if not is_centred:
                    out[1, a] += _weighted_sum(table, first, size, block, a, -1, mean) / mass
                for b in range(a + 1 if is_centred else 0):
                    out[1 + a, b] += _weighted_sum(table, first, size, block, a, b, mean) / mass
                    out[1 + b, a] = out[1 + a, b]
        for a in range(0 if is_centred else n_dims):
            mean[a] += out[1, a]
            out[1, a] = 0.0


@kernel
def unwrap(x: Floats, column: int, table: Floats) -> float:
    """Bring a column of angles to within pi of its circular mean, and return that."""
    sines, cosines = 0.0, 0.0
    for at in range(len(x)):
        sines += table[WEIGHTS, at] * math.sin(x[at, column])
        cosines += table[WEIGHTS, at] * math.cos(x[at, column])
    centre = math.atan2(sines, cosines)
    for at in range(len(x)):
        x[at, column] = centre + wrap(x[at, column] - centre)
    return centre


@kernel
def all_finite(values: Array) -> bool:
    found = False
    for at in range(len(values)):
        found |= not abs(values[at]) < math.inf
    return not found


@inlined
def _last_alive(weights: Floats) -> int:
    """Rounding must not carry a draw past this particle, to one of weight zero."""
    last = len(weights) - 1
    while last > 0 and weights[last] == 0:
        last -= 1
    return last


@kernel
def pick_in_strata(weights: Floats, mass: float, uniforms: Floats, out: Ints) -> None:
    """Draw k falls at (k + uniforms[k]) / n of the mass; one uniform may serve them all.

    Each particle marks where its copies begin, which takes no branch that is hard to predict.
    """
    n, last_uniform = len(out), len(uniforms) - 1
    for at in range(n):
        out[at] = 0
    scale, reached = n / mass, 0.0
    for particle in range(_last_alive(weights)):
        reached += weights[particle]
        whole = np.floor(reached * scale)
        # Unsigned indices spare the test for negative ones.
        uniform = uniforms[np.uint64(min(int(whole), last_uniform))]
        start = int(whole) + (uniform < reached * scale - whole)
        if start < n:
            out[np.uint64(start)] = particle + 1
    latest = 0
    for at in range(n):
        out[at] = latest = max(latest, out[at])


@kernel
def pick_at(weights: Floats, points: Floats, out: Ints) -> None:
    """The particles at rising `points` of the running sum of the weights."""
    particle, reached, last = 0, weights[0], _last_alive(weights)
    for at in range(len(out)):
        while reached <= points[at] and particle < last:
            particle += 1
            reached += weights[particle]
        out[at] = particle
