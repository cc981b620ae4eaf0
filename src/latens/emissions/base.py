"""What the engine asks of a family of emissions."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.checks import Frozen
from latens.emissions import kernels
from latens.errors import DataError, RowError
from latens.sequences import as_sequences, is_missing

Rows: TypeAlias = Any
"""Observations as a family encodes them: anything with a length that can be sliced."""

Statistics: TypeAlias = Any
"""An array, or a tuple of statistics. Those of two blocks of rows add up to those of both."""


class Emission(Frozen, ABC):
    """A distribution of one step's observation for each of K states.

    Inference sees only log-densities, and learning only additive statistics, so both can work
    through the rows in blocks. Weights and log-densities have their state axis padded.
    """

    n_states: int
    n_dims: int
    is_discrete: ClassVar[bool] = False

    def log_density(self, y: Any) -> Floats:
        """The log-density of each row of `y` in each state, (T, K). Missing values add nothing."""
        return self.log_density_of_rows(self.encode(as_sequences(y).values))

    def log_density_of_rows(self, rows: Rows) -> Floats:
        """As `log_density`, for rows that are already encoded."""
        out = np.empty((len(rows), padded(self.n_states)))
        self.write_log_density(rows, out)
        return out[:, : self.n_states]

    @abstractmethod
    def encode(self, values: Array) -> Rows:
        """Check observations, (T,) or (T, D), and put them in the form that the rest takes."""

    @abstractmethod
    def write_log_density(self, rows: Rows, out: Floats) -> None:
        """Fill the first padded-K columns of `out`, with -inf for the padding."""

    def table(self) -> Floats | None:
        """The log-densities of every possible row, if rows are indices into so short a list."""
        return None

    @abstractmethod
    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        """One observation for each of `states`."""

    @abstractmethod
    def statistics(self, rows: Rows, weights: Floats) -> Statistics:
        """Sums over rows, weighted by (T, padded K) state probabilities."""

    @abstractmethod
    def prior(self, rows: Rows, strength: float) -> Any:
        """What `maximize` needs to know of all the data. `strength` is in observations."""

    @abstractmethod
    def maximize(self, statistics: Statistics, prior: Any) -> Self:
        """The most probable parameters, given statistics that this emission gathered."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @abstractmethod
    def take(self, states: Ints) -> Self:
        """These states, in this order; they may repeat."""

    @abstractmethod
    def features(self, rows: Rows) -> Floats:
        """Coordinates (T, F) in which different states lie apart, with NaN for gaps."""

    @abstractmethod
    def marginal(self, column: int) -> "Emission":
        """The distribution of one column alone."""

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """Means and variances, (K, D) each; NaN for columns that are not numbers."""

    @abstractmethod
    def cdf(self, x: Floats) -> Floats:
        """P(y <= x) in each state, (len(x), K), for an emission of one column."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""

    def as_numbers(self, values: Array) -> Floats:
        """One column's observations (T,), on the scale of `cdf`; NaN for gaps."""
        return as_numbers(values, 1)[:, 0]

    def sort_keys(self) -> Floats:
        """Numbers (K, any) whose lexical order is the stable order of the states."""
        return self.moments()[0]


def add_statistics(a: Statistics, b: Statistics) -> Statistics:
    return tuple(map(add_statistics, a, b)) if isinstance(a, tuple) else a + b


def as_columns(values: Array, n_dims: int) -> Array:
    if values.ndim == 2 and values.shape[1] == n_dims:
        return values
    if len(values) == 0 or (values.ndim == 1 and n_dims == 1):
        return values.reshape(len(values), n_dims)
    raise DataError(
        f"y has shape {values.shape}, but the emission needs (steps, {n_dims}); "
        "time is axis 0, and several sequences go in Sequences"
    )


def as_numbers(values: Array, n_dims: int) -> Floats:
    """(T, D) float64, finite but for NaN where a value is missing."""
    values = as_columns(values, n_dims)
    if values.dtype.kind not in "fiub":
        values = _objects_to_numbers(values)
    numbers = read_only(np.ascontiguousarray(values, np.float64))
    if values.dtype.kind == "f" and kernels.any_too_large(numbers):
        too_large = abs(numbers) > kernels.LARGEST
        reject(numbers, too_large, f"is infinite or beyond {kernels.LARGEST:g}; use NaN for a gap")
    return numbers


def reject(values: Array, faulty: Array, problem: str) -> None:
    row, column = np.argwhere(faulty)[0].tolist()
    raise RowError(f"{values[row, column]:g} {problem}", row, column)


def _objects_to_numbers(values: Array) -> Floats:
    if values.dtype.kind not in "OUT":
        raise DataError(f"y must hold real numbers, not {values.dtype}")
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(values.shape)
    for (row, column), value in np.ndenumerate(values.astype(object)):
        try:
            numbers[row, column] = np.nan if is_missing(value) else float(value)
        except (TypeError, ValueError):
            raise RowError(f"{value!r} is not a number", row, column) from None
    return numbers
