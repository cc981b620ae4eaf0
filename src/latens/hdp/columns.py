"""The conjugate families whose columns are independent: counts, symbols and normal numbers."""

from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from latens.arrays import Floats, Ints, padded
from latens.emissions import Categorical, Emission, Gaussian, Poisson, count_kernels, kernels
from latens.emissions.kernels import PER_COLUMN
from latens.hdp.conjugate import WIDENINGS, Conjugate, Evidence, stream_or_none
from latens.hdp.kernels import normal_gamma
from latens.hdp.kernels import sums as hard
from latens.hdp.links import links

_TINY = 1e-300
_MOST_LINKED = 300
_NO_SHIFTS = np.empty(0)


class _Columnwise(Conjugate):
    """The sums are each column's count, total and sum of squares."""

    n_dims: int

    def sums(self, rows: Floats, path: Ints, n_states: int) -> Floats:
        sums = np.zeros((n_states, self.size))
        hard.add_moments(rows, path, sums)
        return sums

    def _blocks(self, sums: Floats) -> tuple[Floats, Floats, Floats]:
        n = self.n_dims
        return sums[:, :n], sums[:, n : 2 * n], sums[:, 2 * n :]


class _ColumnEvidence(Evidence):
    def __init__(self, family: kernels.Normal | kernels.Counts, n_states: int, n_dims: int) -> None:
        self.family, self.n_states, self.n_dims = family, n_states, n_dims

    @property
    def blocks(self) -> Floats:
        """The parameters (any, K, D), in the order of the table."""
        own = self.family.table[PER_COLUMN:, : self.n_states]
        return own.reshape(-1, self.n_dims, self.n_states).mT

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        if kernels.log_density(self.family, rows, out):
            kernels.mend(self.family, rows, False, out)

    def statistics(self, rows: Floats, weights: Floats) -> Floats:
        sums, centres = np.zeros((2, 3 * self.n_dims, weights.shape[1]))
        kernels.add_moments(rows, weights, centres, sums)
        return np.asarray(sums)

    def factors(self) -> Floats:
        if isinstance(self.family, kernels.Counts):
            return np.concatenate([*self.blocks, 0 * self.blocks[0]], axis=1)
        constants, means, slopes = self.blocks
        return np.concatenate([constants + slopes * means**2, -2 * slopes * means, slopes], axis=1)


class GammaPoisson(_Columnwise):
    """Each rate is Gamma(`shape`, `exposure`), with an exposure (D,) for each column."""

    def __init__(self, shape: float, exposure: Floats, is_flat: bool) -> None:
        self.shape, self.exposure, self.is_flat = shape, exposure, is_flat
        self.n_dims, self.size = len(exposure), 3 * len(exposure)
        self._empty = (gammaln(shape) - shape * np.log(exposure)).sum()

    def _posterior(self, sums: Floats) -> tuple[Floats, Floats]:
        counts, totals, _ = self._blocks(sums)
        return self.shape + totals, self.exposure + counts

    def log_marginals(self, sums: Floats) -> Floats:
        shapes, exposures = self._posterior(sums)
        return np.asarray((gammaln(shapes) - shapes * np.log(exposures)).sum(1) - self._empty)

    def constant(self, rows: Floats) -> float:
        return -float(np.nansum(gammaln(rows + 1)))

    def _rates(self, sums: Floats, rng: np.random.Generator | None) -> Floats:
        shapes, exposures = self._posterior(sums)
        return np.maximum(
            (shapes if rng is None else rng.standard_gamma(shapes)) / exposures, _TINY
        )

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> Evidence:
        shapes, exposures = self._posterior(sums)
        rates, n_states = self._rates(sums, rng), len(sums)
        table = np.zeros((PER_COLUMN + 2 * self.n_dims, padded(n_states)))
        count_kernels.fill_counts_table(rates, table)
        if rng is None:
            table[-self.n_dims :, :n_states] = (digamma(shapes) - np.log(exposures)).T
        return _ColumnEvidence(kernels.Counts(table), n_states, self.n_dims)

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        rates = self._rates(sums, rng)
        return Poisson(rates[:, 0] if self.is_flat else rates)

    def features(self, rows: Floats) -> Floats:
        return Poisson([1.0]).features(rows)


class NormalGamma(_Columnwise):
    """For rows less their `centres`: each variance is `scatter` / chi-squared(`freedom`), and each
    mean is normal around zero, as if seen in `weight` rows. Each row adds `blur` to the scatter.
    """

    def __init__(
        self,
        centres: Floats,
        weight: Floats,
        scatter: Floats,
        freedom: float,
        blur: Floats,
        is_flat: bool,
    ) -> None:
        self.centres, self.is_flat = centres, is_flat
        self.prior = normal_gamma.Prior(weight, scatter, float(freedom), blur)
        self.n_dims, self.size, self._empty = len(centres), 3 * len(centres), 0.0
        self._empty = self.log_marginals(np.zeros((1, self.size)))[0]

    def log_marginals(self, sums: Floats) -> Floats:
        out = np.empty(len(sums))
        normal_gamma.log_normalisers(self.prior, sums, out)
        return out - self._empty

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> _ColumnEvidence:
        table = np.zeros((PER_COLUMN + self.size, padded(len(sums))))
        normal_gamma.fill_table(self.prior, sums, stream_or_none(rng), table)
        return _ColumnEvidence(kernels.Normal(table), len(sums), self.n_dims)

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        _, means, slopes = self.evidence(sums, rng).blocks
        variances, blur = -0.5 / slopes, self.prior.blur
        if rng is None:
            freedom = self.prior.freedom + self._blocks(sums)[0]
            variances *= freedom / (freedom - 2)
        given = means + self.centres, np.maximum(variances - blur, blur)
        return Gaussian(*(own[:, 0] if self.is_flat else own for own in given))

    def features(self, rows: Floats) -> Floats:
        return rows


class DirichletCategorical(Conjugate):
    """Each state's probabilities are Dirichlet(`shapes`). The sums count each symbol, and gaps."""

    def __init__(self, shapes: Floats, symbols: tuple[Any, ...]) -> None:
        self.shapes, self.blank, self.size = shapes, Categorical.uniform(symbols), len(shapes) + 1
        self._empty = gammaln(shapes).sum() - gammaln(shapes.sum())

    def sums(self, rows: Ints, path: Ints, n_states: int) -> Floats:
        sums = np.zeros((n_states, self.size))
        hard.add_codes(rows, path, sums)
        return sums

    def log_marginals(self, sums: Floats) -> Floats:
        shapes = self.shapes + sums[:, :-1]
        return np.asarray(gammaln(shapes).sum(1) - gammaln(shapes.sum(1)) - self._empty)

    def _probs(self, sums: Floats, rng: np.random.Generator | None) -> Floats:
        shapes = self.shapes + sums[:, :-1]
        sizes = shapes if rng is None else rng.standard_gamma(shapes) + _TINY
        return np.asarray(sizes / sizes.sum(1, keepdims=True))

    def evidence(self, sums: Floats, rng: np.random.Generator | None) -> Evidence:
        if rng is not None:
            return _SymbolEvidence(np.log(self._probs(sums, rng)))
        shapes = self.shapes + sums[:, :-1]
        return _SymbolEvidence(digamma(shapes) - digamma(shapes.sum(1, keepdims=True)))

    def emission(self, sums: Floats, rng: np.random.Generator | None) -> Emission:
        return Categorical(self._probs(sums, rng), self.blank.symbols)

    def features(self, rows: Ints) -> Floats:
        return self.blank.features(rows)

    def tuned(self, sums: Floats) -> "DirichletCategorical":
        """Smaller shapes suit states that each use few of the symbols."""
        rivals = (DirichletCategorical(self.shapes * own, self.blank.symbols) for own in WIDENINGS)
        return max(rivals, key=lambda rival: rival.log_marginals(sums).sum())

    def contexts(self, rows: Ints) -> Floats | None:
        """The symbols of one state are alike in what precedes and follows them."""
        common = np.argsort(-np.bincount(rows), kind="stable")[:_MOST_LINKED]
        codes = np.where(np.isin(rows, common), rows, -1)
        excess, before, after = links(codes[:-1], codes[1:])
        kept = max(1, int((excess > 0).sum()))
        if not len(excess):
            return None
        ends = np.zeros((1, kept))
        return np.hstack([np.vstack([before[:, :kept], ends]), np.vstack([ends, after[:, :kept]])])


class _SymbolEvidence(Evidence):
    def __init__(self, log_probs: Floats) -> None:
        self.n_states, n_symbols = log_probs.shape
        self._table = np.zeros((n_symbols + 1, padded(self.n_states)))
        self._table[:-1, : self.n_states] = log_probs.T
        self._table[:, self.n_states :] = -np.inf

    def table(self) -> Floats:
        return self._table

    def write_log_density(self, rows: Ints, out: Floats) -> None:
        kernels.look_up(self._table, _NO_SHIFTS, rows, out, _NO_SHIFTS)

    def statistics(self, rows: Ints, weights: Floats) -> Floats:
        sums = np.zeros(self._table.shape)
        kernels.add_by_code(rows, weights, sums)
        return sums

    def factors(self) -> Floats:
        return self._table[:, : self.n_states].T
