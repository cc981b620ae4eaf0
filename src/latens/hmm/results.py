"""What an HMM's verbs return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import plotting
from latens.arrays import Array, Floats, Ints
from latens.frames import Backend, Origin, frame
from latens.sequences import Sequences, tidy_column

if TYPE_CHECKING:
    from latens.hmm.model import HMM


def by_name(model: "HMM", probs: Floats) -> dict[Any, Array]:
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
        return frame(self.data.origin, by_name(self.model, self.probs), backend)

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
        return frame(self.data.origin, {"state": self.model.name_states(self.states)}, backend)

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
        return frame(Origin(), {label: self.model.name_states(self.states), **columns}, backend)

    def plot(self) -> Any:
        data = Sequences([self.observations]).replace(columns=self.model.columns)
        return plotting.states_over_time(data, self.states, self.model.states)

    def __repr__(self) -> str:
        return f"Sample({len(self.states)} steps)"
