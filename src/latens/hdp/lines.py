"""The conjugate family of correlated normal columns, around a mean or an autoregression."""

import math
from functools import cached_property

import numpy as np

from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import Autoregressive, Emission, Gaussian, kernels
from latens.emissions.gaussian import NO_WEIGHTS, floored, handle_gaps, square_places
from latens.emissions.linear import line_features
from latens.hdp.conjugate import WIDENINGS, Conjugate, Evidence, stream_or_none
from latens.hdp.kernels import sums as hard
from latens.hdp.kernels import wishart
from latens.random_kernels import stream_from


class NormalWishart(Conjugate):
    """For rows [x, y] less their `centres`, where x holds the earlier rows, if any.

    A covariance S is inverse-Wishart(`scatter`, `freedom`). The coefficients of [1, x] are
    matrix-normal around `line`, with covariances S and the inverse of `weight`.
    Each row adds `blur` to the scatter's diagonal.
    """

    def __init__(
        self,
        centres: Floats,
        line: Floats,
        weight: Floats,
        scatter: Floats,
        freedom: float,
        blur: Floats,
        is_flat: bool,
        has_partial_rows: bool,
    ) -> None:
        self.centres, self.is_flat, self.has_partial_rows = centres, is_flat, has_partial_rows
        self._given = line, weight, scatter, freedom, blur
        self.n_dims, self.n_given = len(line), len(weight) - 1
        onto = np.vstack([np.eye(len(weight)), line])
        whole = onto @ weight @ onto.T
        whole[-self.n_dims :, -self.n_dims :] += scatter
        places = square_places(len(whole) - 1)
        blurs = np.append(np.zeros(len(weight)), blur)
        self.prior = wishart.Prior(whole, float(freedom), blurs, places, self.n_dims)
        self.size, self._empty = int(places.max()) + 1, 0.0
        self._empty = self.log_marginals(np.zeros((1, self.size)))[0]
        self._cells = np.unique(places, return_index=True)[1]
        self.repeats = np.bincount(places.ravel())

    def packed(self, squares: Floats) -> Floats:
        """Symmetric matrices (K, n, n), laid out as sums are."""
        return squares.reshape(len(squares), -1)[:, self._cells]

    def holes(self, rows: Floats, among: Ints | None = None) -> tuple[Ints, Ints]:
        """The rows that lack only a part of y, and those that are no evidence at all."""
        among = np.flatnonzero(np.isnan(rows).any(1)) if among is None else among
        gaps = np.isnan(rows[among])
        is_blank = gaps[:, : self.n_given].any(1) | gaps[:, self.n_given :].all(1)
        return among[~is_blank], among[is_blank]

    def sums(self, rows: Floats, path: Ints, n_states: int) -> Floats:
        sums = np.zeros((n_states, self.size))
        hard.add_products(rows, path, sums)
        return sums

    def log_marginals(self, sums: Floats) -> Floats:
        out = np.empty(len(sums))
        wishart.log_normalisers(self.prior, sums, np.empty(self.prior.scatter.shape), out)
        return out - self._empty

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> "_LineEvidence":
        return _LineEvidence(self, sums, stream_or_none(rng))

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        n_dims, blur = self.n_dims, self.prior.blur[-self.n_dims :]
        given, own = np.split(self.evidence(sums, rng).triangles[:, -n_dims:], [-n_dims], axis=2)
        roots = _inverted(own)
        lines, covariances = -roots @ given, roots @ roots.mT
        if rng is None:
            freedom = self.prior.freedom + sums[:, 0, None, None]
            covariances *= freedom / (freedom - n_dims - 1)
        covariances = floored(covariances - np.diag(blur), blur[None])
        slopes, order = lines[:, :, 1:], self.n_given // n_dims
        levels = lines[:, :, 0] + self.centres - slopes @ np.tile(self.centres, order)
        if not order:
            return Gaussian(levels, covariances=covariances)
        if self.is_flat:
            return Autoregressive(slopes[:, 0], levels[:, 0], covariances[:, 0, 0])
        by_lag = slopes.reshape(len(sums), n_dims, order, n_dims).swapaxes(1, 2)
        return Autoregressive(by_lag, levels, covariances=covariances)

    def features(self, rows: Floats) -> Floats:
        return line_features(*np.split(rows, [self.n_given], axis=1)) if self.n_given else rows

    def tuned(self, sums: Floats) -> "NormalWishart":
        """One line through all rows may be far noisier than each state's own."""
        line, weight, scatter, freedom, blur = self._given
        shares = WIDENINGS if self.n_given else WIDENINGS[:1]
        rivals = [
            NormalWishart(
                self.centres,
                line,
                weight * np.append(1, np.full(self.n_given, of_slopes)),
                scatter * of_noise,
                freedom,
                blur,
                self.is_flat,
                self.has_partial_rows,
            )
            for of_slopes in shares
            for of_noise in shares
        ]
        return max(rivals, key=lambda rival: rival.log_marginals(sums).sum())

    def misses(self, rows: Floats, path: Ints, sums: Floats) -> Floats:
        white = np.empty((len(rows), self.n_dims))
        for state, triangle in enumerate(self.evidence(sums, None).triangles):
            white[path == state] = rows[path == state] @ triangle[-self.n_dims :, 1:].T
        return white


def _inverted(triangles: Floats) -> Floats:
    """Columns may be in any units, which would mislead the choice of pivots."""
    scales = triangles.diagonal(0, 1, 2)
    return np.asarray(np.tril(np.linalg.inv(triangles / scales[:, None])) / scales[:, :, None])


class _LineEvidence(Evidence):
    def __init__(self, family: NormalWishart, sums: Floats, stream: Array) -> None:
        size, self.n_states, self.family = len(family.prior.scatter), len(sums), family
        self.triangles, self.constants = np.zeros((len(sums), size, size)), np.empty(len(sums))
        parts = (self.triangles, self.constants)
        wishart.whiten(family.prior, sums, stream, np.empty((size, size)), *parts)
        # Doubt about the slopes makes the expected log-density a joint normal one in x and y.
        self.n_given = n_given = family.n_given if len(stream) else 0
        n_rows = kernels.PER_COLUMN + size - 1 + (size * (size - 1) - n_given * (n_given + 1)) // 2
        self.lanes = kernels.Correlated(np.zeros((n_rows, padded(len(sums)))), n_given)
        wishart.fill_table(*parts, n_given, self.lanes.table)

    @cached_property
    def _normal(self) -> tuple[Floats, Floats]:
        """The means and covariances of [x, y]."""
        roots = _inverted(self.triangles[:, 1:, 1:])
        means = self.lanes.table[kernels.PER_COLUMN :][: roots.shape[1], : self.n_states]
        return means.T.copy(), roots @ roots.mT

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if not kernels.log_density(self.lanes, rows, out):
            return
        partial, blank = self.family.holes(rows, np.flatnonzero(np.isnan(out[:, 0])))
        out[blank, : self.n_states], out[blank, self.n_states : padded(self.n_states)] = 0, -np.inf
        if len(partial):
            handle_gaps(rows, partial, *self._normal, self.n_given, NO_WEIGHTS, out)
            pivots = self.triangles.diagonal(0, 1, 2)[:, 1 + self.n_given :]
            peaks = np.log(pivots / math.sqrt(math.tau)).sum(1)
            out[partial, : self.n_states] += self.constants - peaks

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        family, width = self.family, weights.shape[1]
        sums = np.zeros((family.size, width))
        if family.has_partial_rows:
            means, covariances = self._normal
            handle_gaps(rows, family.holes(rows)[0], means, covariances, 0, weights, sums)
            # Those are taken around the means.
            shifts = np.tile(np.eye(1 + rows.shape[1]), (self.n_states, 1, 1))
            shifts[:, 1:, 0] = means
            squares = sums.T[: self.n_states, family.prior.places]
            sums[:, : self.n_states] = family.packed(shifts @ squares @ shifts.mT).T
        kernels.add_products(rows, weights, np.zeros((rows.shape[1], width)), sums)
        return sums

    def factors(self) -> Floats:
        own = self.triangles[:, 1 + self.n_given :]
        factors = self.family.packed(own.mT @ own) * (self.family.repeats / -2)
        factors[:, 0] += self.constants
        return np.asarray(factors)

    def completed(self, rows: Floats, path: Ints, rng: np.random.Generator) -> Floats:
        if not self.family.has_partial_rows:
            return rows
        filled, size = rows.copy(), rows.shape[1]
        room = np.empty(size, np.int64), np.empty((size + 1, size))
        partial = self.family.holes(rows)[0]
        wishart.fill_gaps(stream_from(rng), rows, partial, path, *self._normal, *room, filled)
        return read_only(filled)
