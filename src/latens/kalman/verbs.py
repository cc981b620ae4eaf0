"""The verbs that linear, nonlinear and switching Gaussian models share."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from latens import checks, moments
from latens.arrays import Floats, Ints, Seed
from latens.kalman.kernels.forward import Output
from latens.kalman.online import OnlineGaussian
from latens.kalman.record import Reader, Record
from latens.kalman.results import Forecast, Posterior, Spreads, raise_at
from latens.kalman.stepper import Look, Mixture, Move, Stepper
from latens.sequences import Sequences
from latens.storage import Savable


class States(NamedTuple):
    out: Output
    probs: Floats | None = None
    """Those of the modes, if there are several."""
    beliefs: Floats | None = None
    """Each mode's, (T, K, N + 3, N)."""


Seen = tuple[Floats, Floats | Callable[[], Floats]]


class Engine:
    """How one kind of model does its inference."""

    opening: Mixture

    def step_scores(self, record: Record) -> Floats:
        raise NotImplementedError

    def scores(self, record: Record) -> Floats:
        """The log-likelihood of each sequence."""
        return record.sums(self.step_scores(record))

    def filtered(self, record: Record, n_last: int | None = None) -> States:
        """The states of all rows, or of the last `n_last` of each sequence."""
        raise NotImplementedError

    def smoothed(self, record: Record) -> States:
        raise NotImplementedError

    def seen(self, states: States, spreads: Spreads, ages: Ints, with_noise: bool) -> Seen:
        """The means and covariances of the observed columns."""
        raise NotImplementedError

    def simulate(
        self, record: Record, random: np.random.Generator
    ) -> tuple[Floats, Floats, Ints | None]:
        """States, observations and any modes, for the rows of a record."""
        raise NotImplementedError

    def stepper(self) -> Stepper:
        raise NotImplementedError

    def move(self, latest: Mixture, step: int, controls: Floats | None, length: float) -> Move:
        raise NotImplementedError

    def look(self, predicted: Mixture, step: int, y: Floats) -> Look:
        raise NotImplementedError

    def tidy(self, means: Floats) -> Floats:
        return means


class GaussianModel(checks.Frozen, Savable):
    """Every verb takes `y` as (T,) or (T, p), a frame, or `Sequences`; NaN and None are gaps."""

    states: tuple[str, ...]
    _reader: Reader
    _mode_names: tuple[Any, ...] = ()

    @cached_property
    def _engine(self) -> Engine:
        raise NotImplementedError

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or else names made up for tables and plots."""
        return self._reader.columns or moments.numbered("y", self._reader.n_columns)

    def log_likelihood(self, y: Any, inputs: Any = None, *, times: Any = None) -> float:
        """log p(y), or -inf if `y` is impossible.

        The values that settle a diffuse start are conditioned on, and not scored.
        """
        return float(self.sequence_log_likelihoods(y, inputs, times=times).sum())

    def sequence_log_likelihoods(self, y: Any, inputs: Any = None, *, times: Any = None) -> Floats:
        """log p(y) of each sequence; 0 for an empty one."""
        data, record = self._reader.read(y, inputs, times)
        scores = self._engine.scores(record)
        if math.isnan(scores.sum()):
            self._check(data, record, scores)
        return scores

    def step_log_likelihoods(self, y: Any, inputs: Any = None, *, times: Any = None) -> Floats:
        """log p(y[t] | earlier steps), (T,); -inf at an impossible step."""
        return self._engine.step_scores(self._reader.read(y, inputs, times)[1])

    def filter(self, y: Any, inputs: Any = None, *, times: Any = None) -> Posterior:
        """The state at t given y up to t: `.means` (T, n) and `.covariances` (T, n, n)."""
        data, record = self._reader.read(y, inputs, times)
        return self._posterior(data, record, self._engine.filtered(record))

    def smooth(self, y: Any, inputs: Any = None, *, times: Any = None) -> Posterior:
        """The state at t given all of y."""
        data, record = self._reader.read(y, inputs, times)
        return self._posterior(data, record, self._engine.smoothed(record))

    def forecast(
        self,
        y: Any,
        steps: int = 1,
        inputs: Any = None,
        *,
        times: Any = None,
        future_inputs: Any = None,
        future_times: Any = None,
    ) -> Forecast:
        """The state at the `steps` steps after `y`, with their readings in `.observations`.

        A model that reads inputs needs the coming ones: as `future_inputs`, or as `steps` more
        rows of `inputs`. Without `future_times`, steps are as long as the data's usual one.
        """
        coming = (steps, future_inputs, future_times)
        data, record, steps = self._reader.extended(y, inputs, times, *coming)
        states = self._engine.filtered(record, steps)
        self._check(data.replace(offsets=record.offsets), record, states.out.scores)
        spreads, ages = Spreads(states.out), record.ages[record.last_rows(steps)]
        seen = self._engine.seen(states, spreads, ages, with_noise=True)
        readings = moments.Ahead(*seen, data.columns or self.column_names, data)
        means = self._engine.tidy(states.out.means)
        ahead = Forecast(means, spreads, self.states, data, readings)
        ahead.probs, ahead.modes = states.probs, self._mode_names
        return ahead

    def sample(
        self, n: int, rng: Seed = None, inputs: Any = None, *, times: Any = None
    ) -> moments.Sample:
        """Simulate `n` steps. A diffuse state starts at its `initial_mean`."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        checks.check_size("this sample", n * (self.n_states + self._reader.n_columns))
        record = self._reader.unobserved(n, inputs, times)
        states, y, modes = self._engine.simulate(record, random)
        return moments.Sample(states, y, self.states, self.column_names, modes)

    def replace(self, **arguments: Any) -> Self:
        """A model like this one, but for some of the constructor's arguments."""
        return type(self)(**{**self.parameters(), **arguments})

    def online(self, lag: int) -> OnlineGaussian:
        """The filter that a `Tracker` drives."""
        return OnlineGaussian(self, lag)

    def __repr__(self) -> str:
        sizes = f"{self.n_states} states, {self._reader.n_columns} columns"
        return f"{type(self).__name__}({sizes}{', continuous' * self._reader.is_continuous})"

    def _check(self, data: Sequences, record: Record, scores: Floats) -> None:
        if not math.isfinite(scores.sum()):
            each = self._engine.step_scores(record)
            row = int(np.argmax(~np.isfinite(each)))
            sequence, step, place = data.locate(row)
            raise_at(each[row], place, row, sequence, step)

    def _posterior(self, data: Sequences, record: Record, states: States) -> Posterior:
        self._check(data, record, states.out.scores)
        spreads, total = Spreads(states.out), float(states.out.scores.sum())
        signal = partial(self._signal, data, record, states, spreads)
        posterior = Posterior(
            self._engine.tidy(states.out.means), spreads, self.states, data, total
        )
        posterior.probs, posterior.modes, posterior._signal = states.probs, self._mode_names, signal
        return posterior

    def _signal(
        self, data: Sequences, record: Record, states: States, spreads: Spreads
    ) -> moments.Moments:
        seen = self._engine.seen(states, spreads, record.ages, with_noise=False)
        return moments.Moments(*seen, data.columns or self.column_names, data)
