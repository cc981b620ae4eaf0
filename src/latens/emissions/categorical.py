"""Categorical emissions."""

import reprlib
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.emissions import count_kernels, kernels
from latens.emissions.base import Emission, by_state
from latens.emissions.proportions import updated_rows
from latens.errors import RowError
from latens.numeric import as_columns
from latens.parameters import NOTHING, Known, Parameter
from latens.sequences import is_missing

_NO_SHIFTS = np.empty(0)
_MOST_FEATURES = 32


class Categorical(Emission):
    """One of M symbols. `probs` is (K, M); `symbols` default to 0 ... M - 1. A row costs O(K).

    >>> coin = Categorical([[0.5, 0.5], [0.9, 0.1]], symbols=["heads", "tails"])
    >>> np.exp(coin.log_density(["tails", None])).round(3)
    array([[0.5, 0.1],
           [1. , 1. ]])
    """

    is_discrete = True
    n_dims = 1
    probs: Floats
    symbols: tuple[Any, ...]
    _are_indices: bool

    def __init__(self, probs: ArrayLike, symbols: Iterable[Hashable] | None = None) -> None:
        given = checks.distributions("probs", probs, 2)
        indices = tuple(range(given.shape[1]))
        named = indices if symbols is None else checks.labels("symbols", symbols, len(indices))
        vars(self).update(
            probs=given, symbols=named, n_states=len(given), _are_indices=named == indices
        )

    @classmethod
    def uniform(cls, symbols: Sequence[Hashable]) -> Self:
        """One state in which all symbols are equally likely."""
        return cls(np.full((1, len(symbols)), 1 / len(symbols)), symbols)

    def _with(self, probs: Floats) -> Self:
        return self._trusted(
            probs=read_only(probs),
            symbols=self.symbols,
            n_states=len(probs),
            _are_indices=self._are_indices,
        )

    @cached_property
    def _table(self) -> Floats:
        table = np.empty((len(self.symbols) + 1, padded(self.n_states)))
        count_kernels.fill_symbols_table(self.probs, table)
        return table

    def table(self) -> Floats:
        return self._table

    def encode(self, values: Array) -> Ints:
        """Each symbol's index, and M for a gap."""
        column, gap = as_columns(values, 1)[:, 0], len(self.symbols)
        if self._are_indices and column.dtype.kind in "iub":
            codes = read_only(np.ascontiguousarray(column, np.int64))
            if not kernels.any_outside(codes, gap):
                return codes
        elif self._are_indices and column.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                codes = column.astype(np.int64)
            gaps = np.isnan(column)
            if (gaps | ((codes == column) & (codes >= 0) & (codes < gap))).all():
                codes[gaps] = gap
                return read_only(codes)
        return self._look_up(column.tolist())

    def _look_up(self, values: list[Any]) -> Ints:
        index = {symbol: code for code, symbol in enumerate(self.symbols)}
        codes = np.fromiter(map(index.get, values, repeat(-1)), np.int64, len(values))
        for row in np.flatnonzero(codes < 0).tolist():
            if not is_missing(values[row]):
                known = reprlib.Repr()
                known.maxtuple = 12
                problem = f"the symbol {values[row]!r} is not one of {known.repr(self.symbols)}"
                raise RowError(problem, row, 0)
            codes[row] = len(self.symbols)
        return read_only(codes)

    def write_log_density(self, rows: Ints, out: Floats) -> None:
        kernels.look_up(self._table, _NO_SHIFTS, rows, out, _NO_SHIFTS)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        codes = np.empty(len(states), np.int64)
        by_state = np.argsort(states, kind="stable")
        visits = np.bincount(states, minlength=self.n_states)
        for probs, steps in zip(self.probs, np.split(by_state, visits.cumsum()[:-1]), strict=True):
            codes[steps] = rng.choice(len(probs), len(steps), p=probs)
        symbols = np.fromiter(self.symbols, object)
        if set(map(type, self.symbols)) in ({int}, {float}, {bool}, {str}):
            symbols = np.array(self.symbols)
        return symbols[codes]

    def statistics(self, rows: Ints, weights: Floats) -> Floats:
        sums = np.zeros((len(self.symbols) + 1, weights.shape[1]))
        kernels.add_by_code(rows, weights, sums)
        return sums

    def maximize(self, statistics: Floats, prior: float, known: Known = NOTHING) -> Self:
        counts = statistics[:-1, : self.n_states].T
        return self._with(updated_rows("probs", counts, self.probs, prior, known))

    def learnable(self) -> dict[str, Parameter]:
        return {"probs": Parameter(self.probs, "simplex")}

    def take(self, states: Ints) -> Self:
        return self._with(self.probs[states])

    def features(self, rows: Ints) -> Floats:
        gap = len(self.symbols)
        common = np.argsort(-np.bincount(rows, minlength=gap)[:gap], kind="stable")[:_MOST_FEATURES]
        return np.where(rows[:, None] == gap, np.nan, rows[:, None] == common)

    def marginal(self, column: int) -> "Categorical":
        return self

    def moments(self) -> tuple[Floats, Floats]:
        undefined = np.full((self.n_states, 1), np.nan)
        return undefined, undefined

    def as_numbers(self, values: Array) -> Floats:
        codes = self.encode(values)
        return np.where(codes == len(self.symbols), np.nan, codes)

    def sort_keys(self) -> Floats:
        return (self.probs @ np.arange(len(self.symbols)))[:, None]

    def cdf(self, x: Floats) -> Floats:
        """Here `x` counts along the symbols from 0."""
        cumulative = np.vstack([np.zeros(self.n_states), self.probs.T.cumsum(0)])
        places = np.clip(np.floor(by_state(x)) + 1, 0, len(self.symbols)).astype(int)
        return np.asarray(cumulative[places, np.arange(self.n_states)])

    def parameters(self) -> dict[str, Any]:
        return {"probs": self.probs, "symbols": self.symbols}

    def __repr__(self) -> str:
        return f"Categorical({self.n_states} states, {len(self.symbols)} symbols)"
