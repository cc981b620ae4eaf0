"""What the verbs return when the state is continuous."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from latens import checks, plotting
from latens.arrays import Array, Floats, Ints
from latens.errors import ModelError
from latens.frames import Backend, Origin, frame
from latens.future import keys_ahead
from latens.sequences import Sequences


def numbered(stem: str, count: int) -> tuple[str, ...]:
    """Names for columns that were given none."""
    return (stem,) if count == 1 else tuple(f"{stem}{d}" for d in range(count))


def names_of(what: str, given: Iterable[str] | str | None, count: int) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = checks.labels(what, [given] if isinstance(given, str) else given, count)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"{what} must be strings")
    return names


class Moments:
    """The mean and covariance of some named quantities at each step.

    `covariances` may be a function, which is called when they are first wanted.
    """

    means: Floats
    """(T, n)"""
    names: tuple[str, ...]
    data: Sequences

    def __init__(
        self,
        means: Floats,
        covariances: Floats | Callable[[], Floats],
        names: Sequence[str],
        data: Sequences,
    ) -> None:
        self.means, self._covariances, self.names, self.data = means, covariances, (*names,), data

    @cached_property
    def covariances(self) -> Floats:
        """(T, n, n)"""
        return self._covariances() if callable(self._covariances) else self._covariances

    @property
    def variances(self) -> Floats:
        """(T, n); infinite where nothing is known yet."""
        return np.array(self.covariances.diagonal(axis1=1, axis2=2))

    def quantile(self, q: float) -> Floats:
        """Each quantity's `q` quantile, (T, n)."""
        if checks.proportion("q", q) == 0.5:
            return self.means.copy()
        return np.asarray(self.means + NormalDist().inv_cdf(q) * np.sqrt(self.variances))

    def split(self) -> list[Floats]:
        """`means` for each sequence."""
        return self.data.split(self.means)

    def summaries(self) -> dict[Any, Array]:
        """Each quantity's mean, standard deviation and 90% interval, as columns."""
        kinds = {"mean": self.means, "sd": np.sqrt(self.variances)}
        kinds |= {"q05": self.quantile(0.05), "q95": self.quantile(0.95)}
        return {
            f"{kind}_{name}": values[:, d]
            for d, name in enumerate(self.names)
            for kind, values in kinds.items()
        }

    def bands(self, points: Floats | None = None) -> list[plotting.Band]:
        columns = (self.quantile(0.05).T, self.means.T, self.quantile(0.95).T)
        dots = [None] * len(self.names) if points is None else points.T
        return [plotting.Band(*own) for own in zip(self.names, *columns, dots, strict=True)]

    def to_frame(self, backend: Backend = None) -> Any:
        """The `summaries`, lined up with the frame that the data came from."""
        return frame(self.data.origin, self.summaries(), backend)

    def plot(self) -> Any:
        return plotting.bands_over_time(plotting.time_axis(self.data), self.bands())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.means)} steps, {len(self.names)} dimensions)"


class Posterior(Moments):
    """The hidden state at each step."""

    log_likelihood: float

    def __init__(
        self,
        means: Floats,
        covariances: Floats | Callable[[], Floats],
        names: Sequence[str],
        data: Sequences,
        log_likelihood: float,
    ) -> None:
        super().__init__(means, covariances, names, data)
        self.log_likelihood = log_likelihood

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, log_likelihood={self.log_likelihood:g})"


class Ahead(Moments):
    """Quantities at the steps after the data; for several sequences, those after each in turn."""

    def split(self) -> list[Floats]:
        return np.split(self.means, len(self.data))

    def to_frame(self, backend: Backend = None) -> Any:
        columns = keys_ahead(self.data, len(self.means)) | self.summaries()
        return frame(Origin(self.data.origin.backend), columns, backend)

    def plot(self) -> Any:
        ahead = np.arange(1, len(self.means) + 1)
        return plotting.bands_over_time(ahead, self.bands(), "steps ahead")


class Forecast(Ahead):
    """The state after the data, and the observations that will be made of it."""

    def __init__(
        self,
        means: Floats,
        covariances: Floats | Callable[[], Floats],
        names: Sequence[str],
        data: Sequences,
        observations: Ahead | None,
    ) -> None:
        super().__init__(means, covariances, names, data)
        self._observations = observations

    @property
    def observations(self) -> Ahead:
        """The coming readings, noise included."""
        if self._observations is None:
            raise ModelError("this model cannot draw observations, so it forecasts only the state")
        return self._observations

    def summaries(self) -> dict[Any, Array]:
        """Those of the observations, if the model can tell, and then those of the state."""
        if self._observations is None:
            return super().summaries()
        return side_by_side(self._observations.summaries(), super().summaries())

    def bands(self, points: Floats | None = None) -> list[plotting.Band]:
        return ([] if self._observations is None else self._observations.bands()) + super().bands()


@dataclass(eq=False, repr=False)
class Sample:
    """A simulated sequence."""

    states: Floats
    """(T, n)"""
    observations: Floats
    """(T, p)"""
    names: Sequence[str]
    columns: Sequence[str]
    modes: Ints | None = None
    """(T,) indices, for a switching model."""

    def to_frame(self, backend: Backend = None) -> Any:
        return frame(Origin(), self._by_name(), backend)

    def plot(self) -> Any:
        lines = [plotting.Band(name, own, own, own) for name, own in self._by_name().items()]
        return plotting.bands_over_time(np.arange(len(self.states)), lines)

    def _by_name(self) -> dict[Any, Array]:
        observed = dict(zip(self.columns, self.observations.T, strict=True))
        hidden = dict(zip(self.names, self.states.T, strict=True))
        modes = {} if self.modes is None else {"mode": self.modes}
        return side_by_side(side_by_side(observed, hidden), modes)

    def __repr__(self) -> str:
        return f"Sample({len(self.states)} steps)"


def side_by_side(observed: dict[Any, Array], hidden: dict[Any, Array]) -> dict[Any, Array]:
    """The columns of both. A state that is named like an observation gains `_state`."""
    columns = dict(observed)
    for name, values in hidden.items():
        while name in columns:
            name += "_state"
        columns[name] = values
    return columns
