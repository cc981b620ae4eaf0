"""What the engine asks of a family of emissions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from latens.arrays import Array, Floats, Ints, padded, read_only
from latens.checks import Frozen
from latens.covariates import Covariates
from latens.emissions import kernels
from latens.errors import ModelError
from latens.numeric import as_columns, as_numbers, reject
from latens.parameters import NOTHING, Known, Parameter
from latens.sequences import Sequences, as_sequences

Rows: TypeAlias = Any
"""Observations as a family encodes them: a read-only array, or a `Bundle`."""

Statistics: TypeAlias = Any
"""An array, or a tuple of statistics. Those of two blocks of rows add up to those of both."""


class Bundle:
    """Rows in several parts, which are sliced together, and what holds for all of the data."""

    def __init__(self, parts: list[Rows], about: Any = None) -> None:
        self.parts, self.about = parts, about

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: slice | Ints) -> "Bundle":
        return Bundle([select_rows(part, rows) for part in self.parts], self.about)


def select_rows(rows: Rows, chosen: slice | Ints) -> Rows:
    if isinstance(rows, Bundle) or isinstance(chosen, slice):
        return rows[chosen]
    return read_only(rows[chosen])


class Outlook(NamedTuple):
    """The coming steps of one sequence, over the S stages of the hidden chain."""

    past: Array
    """The observations so far."""
    steps: Sequences
    """The inputs of the coming steps."""
    first: Floats
    """The probabilities (S,) at the first of them."""
    advance: Callable[[Floats, int], Floats]
    """Multiplies (any, S) by the transition matrix into a coming step."""
    owners: Ints
    """The state that each stage belongs to."""


class Emission(Frozen, ABC):
    """A distribution of one step's observation for each of K states.

    Inference sees only log-densities, and learning only additive statistics, so both can work
    through the rows in blocks. Weights and log-densities have their state axis padded.
    To add a family in plain NumPy, subclass `Family`.
    """

    n_states: int
    n_dims: int
    is_discrete: ClassVar[bool] = False
    is_circular: ClassVar[bool] = False
    is_conditional: ClassVar[bool] = False
    """Whether a column's distribution depends on more than the state."""
    start_steps: ClassVar[int] = 1
    """The M-steps that bring a blank state near its optimum."""

    @property
    def memory(self) -> int:
        """The number of earlier rows that a row's density depends on."""
        return 0

    @property
    def covariates(self) -> tuple[Covariates, ...]:
        """The inputs that each part reads."""
        return ()

    def log_density(self, y: Any, inputs: Any = None) -> Floats:
        """The log-density of each row of `y` in each state, (T, K). Missing values add nothing."""
        return self.log_density_of_rows(self.read(as_sequences(y, inputs)))

    def log_density_of_rows(self, rows: Rows) -> Floats:
        """As `log_density`, for rows that are already encoded."""
        out = np.empty((len(rows), padded(self.n_states)))
        self.write_log_density(rows, out)
        return out[:, : self.n_states]

    def read(self, data: Sequences) -> Rows:
        """Check the data, and put it in the form that the rest takes."""
        return self.encode(data.values)

    def encode(self, values: Array) -> Rows:
        """As `read`, for the families that need only the observations, (T,) or (T, D)."""
        return as_numbers(values, self.n_dims)

    @abstractmethod
    def write_log_density(self, rows: Rows, out: Floats) -> None:
        """Fill the first padded-K columns of `out`, with -inf for the padding."""

    def unscored(self, rows: Rows) -> int:
        """The number of observed rows that lack the earlier rows to be scored with."""
        return 0

    def table(self) -> Floats | None:
        """The log-densities of every possible row, if rows are indices into so short a list."""
        return None

    @abstractmethod
    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        """One observation for each of `states`."""

    def sample_given(self, states: Ints, rng: np.random.Generator, steps: Sequences) -> Array:
        """As `sample`, with the inputs of `steps`."""
        return self.sample(states, rng)

    @abstractmethod
    def statistics(self, rows: Rows, weights: Floats) -> Statistics:
        """Sums over rows, weighted by (T, padded K) state probabilities."""

    def prior(self, rows: Rows, strength: float) -> Any:
        """What `maximize` needs to know of all the data. `strength` is in observations."""
        return strength

    @abstractmethod
    def maximize(self, statistics: Statistics, prior: Any, known: Known = NOTHING) -> Self:
        """Better parameters, or the best, given statistics that this emission gathered."""

    def start(self, rows: Rows, weights: Floats, prior: Any, n_states: int) -> Self:
        """`n_states` states that suit the weighted rows, made from copies of the first."""
        emission = self.take(np.zeros(n_states, np.int64))
        for _ in range(self.start_steps):
            emission = emission.maximize(emission.statistics(rows, weights), prior)
        return emission

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @abstractmethod
    def learnable(self) -> dict[str, Parameter]:
        """Those of them that learning changes."""

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """The same, with other values for some of `learnable`."""
        return type(self)(**{**self.parameters(), **changes})

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return sum(parameter.n_free for parameter in self.learnable().values())

    @abstractmethod
    def take(self, states: Ints) -> Self:
        """These states, in this order; they may repeat."""

    def features(self, rows: Rows) -> Floats:
        """Coordinates (T, F) in which different states lie apart, with NaN for gaps."""
        return np.asarray(rows)

    def part_of(self, column: int) -> tuple["Emission", int]:
        """The family that models a column, and the column's place in it."""
        return self, column

    def marginal(self, column: int) -> "Emission":
        """The distribution of one column alone."""
        raise self._lacks("distribution for a single column")

    def moments(self) -> tuple[Floats, Floats]:
        """Means and variances, (K, D) each; NaN for columns that are not numbers."""
        raise self._lacks("moments(), the means and variances of its states")

    def cdf(self, x: Floats) -> Floats:
        """P(y <= x) in each state, (len(x), K), for one column. `x` is (n,), or (n, K)."""
        raise self._lacks("cdf(), the distribution function")

    def _lacks(self, what: str) -> ModelError:
        return ModelError(f"{type(self).__name__} has no {what}")

    def cumulative(self, data: Sequences, column: int) -> tuple[Floats, Floats]:
        """P(below) and P(up to) each value of a column in each state: (T, K), NaN for gaps."""
        marginal = self.marginal(column)
        return marginal.bracket(
            marginal.as_numbers(as_columns(data.values, self.n_dims)[:, column])
        )

    def bracket(self, x: Floats) -> tuple[Floats, Floats]:
        """`cdf` just below `x`, and at it."""
        filled, gaps = np.nan_to_num(x), np.isnan(x).reshape(len(x), *x.shape[1:] or [1])
        upto = np.where(gaps, np.nan, self.cdf(filled))
        return np.where(gaps, np.nan, self.cdf(filled - 1)) if self.is_discrete else upto, upto

    def ahead(self, outlook: Outlook) -> list["Emission"]:
        """The distribution in each state at each coming step; or just one, for all of them."""
        return [self]

    def as_numbers(self, values: Array) -> Floats:
        """One column's observations (T,), on the scale of `cdf`; NaN for gaps."""
        return as_numbers(values, 1)[:, 0]

    def sort_keys(self) -> Floats:
        """Numbers (K, D) whose lexical order is the stable order of the states."""
        return self.moments()[0]

    def _table_for(self, rows: Bundle, build: Callable[[Any], Floats]) -> Floats:
        """`build(rows.about)`, worked out once for all the blocks of the same data."""
        held = vars(self).get("_held")
        if held is None or held[0] is not rows.about:
            held = vars(self)["_held"] = rows.about, build(rows.about)
        return np.asarray(held[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_states} states, {self.n_dims} columns)"


def by_state(x: Floats) -> Floats:
    """The argument of `cdf`, with an axis for the states."""
    return x[:, None] if x.ndim == 1 else x


def add_statistics(a: Statistics, b: Statistics) -> Statistics:
    return tuple(map(add_statistics, a, b)) if isinstance(a, tuple) else a + b


def as_counts(values: Array, n_dims: int, family: str, most: float = np.inf) -> Floats:
    counts = as_numbers(values, n_dims)
    if kernels.any_not_count(counts) or (most < np.inf and (counts > most).any()):
        faulty = (counts < 0) | (np.floor(counts) < counts) | (counts > most)
        allowed = "0, 1, 2, ..." if most == np.inf else "0 or 1" if most == 1 else f"0 to {most:g}"
        problem = "is not a count" if most == np.inf else "is not allowed"
        reject(counts, faulty, f"{problem}; a {family} emission needs {allowed}")
    return counts
