"""What an HMM's verbs return."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from latens import plotting
from latens.arrays import Array, Floats, Ints
from latens.emissions import Categorical, Emission
from latens.errors import ModelError
from latens.frames import Origin
from latens.sequences import Sequences, tidy_column

if TYPE_CHECKING:
    from latens.hmm.model import HMM

Backend = Literal["pandas", "polars"] | None


def _frame(origin: Origin, columns: dict[Any, Array], backend: Backend) -> Any:
    if backend not in (None, "pandas", "polars"):
        raise ModelError(f"backend must be 'pandas' or 'polars', not {backend!r}")
    if backend not in (None, origin.backend):
        keys = {name: np.asarray(values) for name, values in origin.keys.items()}
        origin = replace(origin, backend=backend, index=None, keys=keys)
    return origin.frame(columns)


def _by_state(model: "HMM", probs: Floats) -> dict[Any, Array]:
    return dict(zip(model.states, probs.T, strict=True))


@dataclass(eq=False, repr=False)
class Posterior:
    """The probability of each state at each step."""

    probs: Floats
    """(T, K)"""
    log_likelihood: float
    model: "HMM"
    data: Sequences
    pairwise: Floats | None = None
    """P(i at t, j at t + 1), (moves, K, K), where `smooth` was asked for it."""

    @property
    def states(self) -> Ints:
        """The likeliest state at each step by itself. These need not form a possible path."""
        return np.asarray(self.probs.argmax(1))

    def split(self) -> list[Floats]:
        """`probs` for each sequence."""
        return self.data.split(self.probs)

    def to_frame(self, backend: Backend = None) -> Any:
        """A column for each state, lined up with the frame that the data came from."""
        return _frame(self.data.origin, _by_state(self.model, self.probs), backend)

    def plot(self) -> Any:
        names = self.model.states
        return plotting.states_over_time(self.data, self.states, names, self.probs)

    def __repr__(self) -> str:
        steps, states = self.probs.shape
        return f"Posterior({steps} steps, {states} states, log_likelihood={self.log_likelihood:g})"


@dataclass(eq=False, repr=False)
class Path:
    """The most probable path."""

    states: Ints
    """(T,) indices"""
    log_prob: float
    """The logarithm of the joint probability of the path and the data."""
    model: "HMM"
    data: Sequences

    def split(self) -> list[Ints]:
        """`states` for each sequence."""
        return self.data.split(self.states)

    def to_frame(self, backend: Backend = None) -> Any:
        return _frame(self.data.origin, {"state": self.model.name_states(self.states)}, backend)

    def plot(self) -> Any:
        return plotting.states_over_time(self.data, self.states, self.model.states)

    def __repr__(self) -> str:
        return f"Path({len(self.states)} steps, log_prob={self.log_prob:g})"


@dataclass(eq=False, repr=False)
class Sample:
    """A simulated sequence."""

    states: Ints
    observations: Array
    model: "HMM"

    def to_frame(self, backend: Backend = None) -> Any:
        values = self.observations.reshape(len(self.states), self.model.emission.n_dims)
        names = self.model.column_names
        columns = dict(zip(names, map(tidy_column, values.T), strict=True))
        label = "state"
        while label in columns:
            label += "_"
        return _frame(Origin(), {label: self.model.name_states(self.states), **columns}, backend)

    def plot(self) -> Any:
        data = Sequences([self.observations]).replace(columns=self.model.columns)
        return plotting.states_over_time(data, self.states, self.model.states)

    def __repr__(self) -> str:
        return f"Sample({len(self.states)} steps)"


@dataclass(eq=False, repr=False)
class Forecast:
    """The steps after the data; for several sequences, those after each in turn."""

    probs: Floats
    """(steps, K)"""
    model: "HMM"
    data: Sequences

    @property
    def means(self) -> Floats:
        """The expected observation, (steps, D); NaN in categorical columns."""
        return self.probs @ self.model.emission.moments()[0]

    @property
    def variances(self) -> Floats:
        """(steps, D), counting the doubt about the state."""
        means, variances = self.model.emission.moments()
        spreads = variances + (means - self.means[:, None]) ** 2
        return np.asarray(np.einsum("tk,tkd->td", self.probs, spreads))

    def quantile(self, q: float) -> Floats:
        """The observation's `q` quantile, (steps, D); NaN in categorical columns."""
        if not (isinstance(q, float) and 0 < q < 1):
            raise ModelError(f"q must be one number between 0 and 1, not {q!r}")
        emission = self.model.emission
        columns = [emission.marginal(d) for d in range(emission.n_dims)]
        return np.column_stack([_mixture_quantile(column, self.probs, q) for column in columns])

    def symbol_probs(self, column: int = 0) -> Floats:
        """The probability of each symbol of a categorical column, (steps, M)."""
        marginal = self.model.emission.marginal(column)
        if not isinstance(marginal, Categorical):
            raise ModelError(f"column {column} is not categorical; use means or quantile")
        return self.probs @ marginal.probs

    def to_frame(self, backend: Backend = None) -> Any:
        """State probabilities, then each column's mean and 90% interval, or its symbols'."""
        model, n_sequences = self.model, len(self.data)
        n_steps = len(self.probs) // n_sequences
        columns: dict[Hashable, Array] = {}
        if n_sequences > 1:
            names = np.fromiter(self.data.names or range(n_sequences), object)
            columns["sequence"] = np.repeat(tidy_column(names), n_steps)
        columns["ahead"] = np.tile(np.arange(1, n_steps + 1), n_sequences)
        columns |= {f"p_{state}": p for state, p in _by_state(model, self.probs).items()}
        summaries = {"mean": self.means, "q05": self.quantile(0.05), "q95": self.quantile(0.95)}
        for d, name in enumerate(model.column_names):
            if isinstance(marginal := model.emission.marginal(d), Categorical):
                pairs = zip(marginal.symbols, self.symbol_probs(d).T, strict=True)
                columns |= {f"p_{name}={symbol}": p for symbol, p in pairs}
            else:
                columns |= {f"{kind}_{name}": values[:, d] for kind, values in summaries.items()}
        return _frame(Origin(self.data.origin.backend), columns, backend)

    def plot(self) -> Any:
        bands = (self.quantile(0.05), self.means, self.quantile(0.95))
        return plotting.forecast(self.probs, self.model.states, bands, self.model.column_names)

    def __repr__(self) -> str:
        return f"Forecast({len(self.probs)} steps, {self.probs.shape[1]} states)"


def _mixture_quantile(column: Emission, probs: Floats, q: float) -> Floats:
    means, variances = column.moments()
    if np.isnan(means).any():
        return np.full(len(probs), np.nan)
    # By Chebyshev's inequality every state's own quantile lies in this range.
    reach = np.sqrt(variances / min(q, 1 - q)) + column.is_discrete
    low, high = (np.full(len(probs), end) for end in ((means - reach).min(), (means + reach).max()))
    for _ in range(64):
        middle = (low + high) / 2
        enough = (column.cdf(middle) * probs).sum(1) >= q
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.round(high) if column.is_discrete else high


@dataclass(frozen=True)
class Candidate:
    """One row of the comparison from which `fit_hmm` chose."""

    n_states: int
    emission: str
    log_likelihood: float
    n_parameters: int
    bic: float


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What learning found."""

    model: "HMM"
    log_likelihood: float
    converged: bool
    """Whether further iterations are expected to gain less than the tolerance."""
    history: Floats
    """The log-likelihood after each iteration of the run that gave `model`."""
    comparison: tuple[Candidate, ...] = ()
    """The models that `fit_hmm` weighed. It chose the one with the lowest BIC."""
    notes: tuple[str, ...] = field(default=())
    """What `fit_hmm` chose, and why."""

    def to_frame(self, backend: Backend = None) -> Any:
        """The comparison."""
        names = Candidate.__dataclass_fields__
        columns = {name: np.array([getattr(c, name) for c in self.comparison]) for name in names}
        return _frame(Origin(), columns, backend)

    def plot(self) -> Any:
        curves: dict[str, dict[int, float]] = {}
        for candidate in self.comparison:
            curves.setdefault(candidate.emission, {})[candidate.n_states] = candidate.bic
        return plotting.learning(self.history, curves)

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "not converged"
        lines = [
            f"Fit({self.model!r}, log_likelihood={self.log_likelihood:.2f}, "
            f"{ending} after {len(self.history)} iterations)",
            *self.notes,
        ]
        if len(self.comparison) > 1:
            lines.append("states  log-likelihood  parameters         BIC  emission")
            lines += [
                f"{c.n_states:6}  {c.log_likelihood:14.2f}  {c.n_parameters:10}  {c.bic:10.2f}  "
                f"{c.emission}"
                for c in best_of_each_size(self.comparison)
            ]
        return "\n".join(lines)


def best_of_each_size(comparison: tuple[Candidate, ...]) -> list[Candidate]:
    best = {c.n_states: c for c in sorted(comparison, key=lambda c: -c.bic)}
    return [best[size] for size in sorted(best)]
