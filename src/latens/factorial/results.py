"""What a factorial HMM's verbs return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from latens import plotting
from latens.arrays import Array, Floats, Ints
from latens.factorial.problem import Problem
from latens.frames import Backend, Origin, frame
from latens.sequences import Sequences

if TYPE_CHECKING:
    from latens.factorial.model import FactorialHMM
    from latens.mcmc import Draws

Kind = Literal["exact", "bound", "estimate"]


class Score(float):
    """A log-likelihood that says how it was found."""

    method: str
    kind: Kind
    """Whether it is "exact", a lower "bound" or an "estimate"."""

    def __new__(cls, value: float, method: str = "exact", kind: Kind = "exact") -> "Score":
        score = super().__new__(cls, value)
        score.method, score.kind = method, kind
        return score

    def __str__(self) -> str:
        return float.__repr__(self)

    def __repr__(self) -> str:
        return str(self) if self.kind == "exact" else f"{self} ({self.kind} by {self.method})"


def padded_probs(model: "FactorialHMM", stacked: Floats) -> Floats:
    """From (..., S) to (..., M, most K), with zeros for the states that a chain lacks."""
    real = np.arange(max(model.n_states)) < np.array(model.n_states)[:, None]
    if real.all():
        return stacked.reshape(*stacked.shape[:-1], *real.shape)
    out = np.zeros((*stacked.shape[:-1], *real.shape))
    out[..., real] = stacked
    return out


def expected_levels(model: "FactorialHMM", probs: Floats) -> Floats:
    parts = [probs[:, m, : len(means)] @ means for m, means in enumerate(model._means)]
    return np.stack(parts, 1)


def levels_along(model: "FactorialHMM", states: Ints) -> Floats:
    return np.stack([means[own] for means, own in zip(model._means, states.T, strict=True)], 1)


def label(model: "FactorialHMM", chain: int) -> str:
    name = model.names[chain]
    return name if isinstance(name, str) else f"chain_{name}"


def probability_columns(model: "FactorialHMM", probs: Floats) -> dict[Any, Array]:
    return {
        f"p_{label(model, m)}={state}": probs[:, m, k]
        for m, states in enumerate(model.states)
        for k, state in enumerate(states)
    }


def _columns(model: "FactorialHMM", states: Ints, contributions: Floats) -> dict[Any, Array]:
    """Each chain's contribution under its name, then its state."""
    parts = contributions.reshape(*states.shape, model.n_dims)
    ends = [""] if model.n_dims == 1 else [f"_{name}" for name in model.column_names]
    columns: dict[Any, Array] = {}
    for m in range(model.n_chains):
        for d, end in enumerate(ends):
            columns[_unused(label(model, m) + end, columns)] = parts[:, m, d]
    for m, names in enumerate(model.states):
        columns[_unused(f"{label(model, m)}_state", columns)] = (
            np.array(names, object)[states[:, m]]
            if names != tuple(range(len(names)))
            else states[:, m]
        )
    return columns


def _unused(name: str, taken: Any) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _plot(model: "FactorialHMM", x: Array, y: Floats, contributions: Floats, column: Any) -> Any:
    """One column of the data with the model's account of it, above the largest contributions."""
    d = model.column_index(column)
    parts = contributions.reshape(len(y), model.n_chains, model.n_dims)[..., d]
    total = model._offset[d] + parts.sum(1)
    bands = [plotting.Band(model.column_names[d], total, total, total, y[:, d])]
    for m in np.sort(np.argsort(-parts.var(0))[: plotting.MOST_PANELS - 1]).tolist():
        own = parts[:, m]
        bands.append(plotting.Band(label(model, m), np.minimum(own, 0), own, np.maximum(own, 0)))
    return plotting.bands_over_time(x, bands)


@dataclass(eq=False, repr=False)
class _Separation:
    _problem: Problem
    method: str
    """The method that ran."""

    if TYPE_CHECKING:

        @property
        def contributions(self) -> Floats: ...

    @property
    def model(self) -> "FactorialHMM":
        return self._problem.model

    @property
    def data(self) -> Sequences:
        return self._problem.data

    def plot(self, column: int | str = 0) -> Any:
        x = plotting.time_axis(self.data)
        return _plot(self.model, x, self._problem.y, self.contributions, column)


@dataclass(eq=False, repr=False)
class FactorialPosterior(_Separation):
    """The probability of each chain's states at each step."""

    probs: Floats
    """(T, M, K) for the most states K of any chain; zero for the states that a chain lacks."""
    log_likelihood: Score
    _shares: Floats | None = None
    history: Floats = field(default_factory=lambda: np.empty(0))
    """Mean field's bound after each sweep."""
    draws: "Draws | None" = None
    """Those of Gibbs sampling, with their diagnostics."""

    @property
    def states(self) -> Ints:
        """Each chain's likeliest state at each step by itself, (T, M)."""
        return np.asarray(self.probs.argmax(2))

    @cached_property
    def contributions(self) -> Floats:
        """Each chain's expected part of the signal: (T, M), or (T, M, D) as the means are."""
        levels = expected_levels(self.model, self.probs)
        return self.model._shaped(levels if self._shares is None else levels + self._shares)

    def probs_of(self, chain: Any) -> Floats:
        """One chain's probabilities, (T, K), by its name."""
        m = self.model.chain_index(chain)
        return self.probs[:, m, : self.model.n_states[m]]

    def split(self) -> list[Floats]:
        """`probs` for each sequence."""
        return self.data.split(self.probs)

    def to_frame(self, backend: Backend = None) -> Any:
        """Each chain's contribution, likeliest state and probabilities, lined up with the data."""
        columns = _columns(self.model, self.states, self.contributions)
        return frame(
            self.data.origin, columns | probability_columns(self.model, self.probs), backend
        )

    def __repr__(self) -> str:
        score, (steps, chains, _) = self.log_likelihood, self.probs.shape
        relation = {"exact": "=", "bound": ">=", "estimate": "~"}[score.kind]
        return (
            f"FactorialPosterior({steps} steps, {chains} chains, {self.method}, "
            f"log_likelihood{relation}{score:g})"
        )


@dataclass(eq=False, repr=False)
class FactorialPath(_Separation):
    """The most probable path if `method` is "exact", and otherwise the best that was found."""

    states: Ints
    """(T, M) indices"""
    log_prob: float
    """The logarithm of the joint probability of this path and the data, under every method."""

    @cached_property
    def contributions(self) -> Floats:
        """Each chain's expected part of the signal, given the path: (T, M) or (T, M, D)."""
        shares = self._problem.shares(np.arange(len(self.states)), self.states)
        return self.model._shaped(levels_along(self.model, self.states) + shares)

    def split(self) -> list[Ints]:
        """`states` for each sequence."""
        return self.data.split(self.states)

    def to_frame(self, backend: Backend = None) -> Any:
        return frame(
            self.data.origin, _columns(self.model, self.states, self.contributions), backend
        )

    def __repr__(self) -> str:
        steps, chains = self.states.shape
        return (
            f"FactorialPath({steps} steps, {chains} chains, {self.method}, "
            f"log_prob={self.log_prob:g})"
        )


@dataclass(eq=False, repr=False)
class FactorialSample:
    """A simulated sequence."""

    states: Ints
    """(T, M)"""
    observations: Floats
    contributions: Floats
    """What each chain added, with its own noise: (T, M) or (T, M, D)."""
    model: "FactorialHMM"

    @property
    def _values(self) -> Floats:
        return self.observations.reshape(-1, self.model.n_dims)

    def to_frame(self, backend: Backend = None) -> Any:
        observed = dict(zip(self.model.column_names, self._values.T, strict=True))
        hidden = _columns(self.model, self.states, self.contributions)
        renamed = {_unused(name, observed): values for name, values in hidden.items()}
        return frame(Origin(), observed | renamed, backend)

    def plot(self, column: int | str = 0) -> Any:
        steps = np.arange(len(self.states))
        return _plot(self.model, steps, self._values, self.contributions, column)

    def __repr__(self) -> str:
        return f"FactorialSample({len(self.states)} steps, {self.model.n_chains} chains)"
