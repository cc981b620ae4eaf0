"""The Gaussian filters, one step at a time."""

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats
from latens.errors import ModelError, RowError
from latens.kalman import timing
from latens.kalman.results import Spreads, raise_at
from latens.kalman.stepper import Look, Mixture, Move, Step
from latens.numeric import as_numbers
from latens.readings import as_reading, inputs_in, restated
from latens.tracker import MomentEstimate

if TYPE_CHECKING:
    from latens.kalman.verbs import GaussianModel

TIME = "time"


class OnlineGaussian:
    """Remembers the last `lag` + 1 steps, and one more for taking a step back."""

    def __init__(self, model: "GaussianModel", lag: int) -> None:
        self._engine, self._reader, self._names = model._engine, model._reader, model.column_names
        self._stepper, self._lag = self._engine.stepper(), lag
        checks.check_size("this lag", (lag + 2) * 4 * self._engine.opening.beliefs.size)
        self._steps: deque[Step] = deque(maxlen=lag + 2)
        self._time: Array | None = None
        self._time_before: Array | None = None
        self.n_steps = 0

    def split(self, reading: Any, given: Any) -> tuple[Any, Any]:
        reader = self._reader
        if given is None and hasattr(reading, "keys") and reader.columns:
            others = inputs_in(reading, reader.columns)
            if reader.controls:
                return reading, others
            if reader.is_continuous and TIME in others:
                return reading, others[TIME]
        return reading, given

    def _read(self, given: Any) -> tuple[Floats | None, Any]:
        """A step's controls and time."""
        reader, time = self._reader, None
        if hasattr(given, "keys"):
            given = {name: given[name] for name in list(given.keys())}
            time = given.pop(TIME, None) if reader.is_continuous else None
        elif reader.is_continuous and not reader.controls:
            given, time = None, given
        if reader.controls and not self.n_steps:
            return None, time
        return reader.controls_in(
            None if isinstance(given, dict) and not given else given, self.n_steps
        ), time

    def advance(self, given: Any) -> None:
        try:
            controls, stamp = self._read(given)
            time, length = None if stamp is None else timing.as_stamps([stamp]), 1.0
            if self.n_steps and (time is None) != (self._time is None):
                raise RowError("give a time at every step, or at none", 0)
            if time is not None:
                earlier = time if self._time is None else self._time
                length = timing.time_between(earlier, time, self._reader.time_unit)
        except RowError as error:
            raise restated(error, self.n_steps, self._names) from None
        if self.n_steps == 0:
            step = self._stepper.begin(self._engine.opening)
        else:
            latest = self._steps[-1].after
            step = self._stepper.advance(
                latest, self._engine.move(latest, self.n_steps, controls, length)
            )
        self._steps.append(step)
        self._time, self._time_before = time, self._time
        self.n_steps += 1

    def retreat(self) -> None:
        self._steps.pop()
        self._time = self._time_before
        self.n_steps -= 1

    def observe(self, reading: Any) -> tuple[Mixture, float]:
        step, number, reader = self._steps[-1], self.n_steps - 1, self._reader
        try:
            y = as_numbers(as_reading(reading, reader.n_columns, reader.columns), reader.n_columns)
        except RowError as error:
            raise restated(error, number, self._names) from None
        score = self._stepper.observe(step, self._engine.look(step.after, number, y[0]))
        if not -np.inf < score < np.inf:
            raise_at(score, f"step {number}", number, 0, number)
        return step.after, score

    def smoothed(self, n_steps: int) -> tuple[Floats, Floats]:
        """The means and covariances of the latest steps."""
        if n_steps == 0:
            n = len(self._stepper.still.noises[0])
            return np.empty((0, n)), np.empty((0, n, n))
        out = self._stepper.smooth(list(self._steps)[-n_steps:])
        return self._engine.tidy(out.means), Spreads(out)()

    def estimate(self, mixture: Mixture, log_probability: float, total: float) -> MomentEstimate:
        mean, covariance = self._stepper.moments(mixture)
        mean, lagged = self._engine.tidy(mean), None
        if self._lag == 0:
            lagged = mean, covariance
        elif self.n_steps > self._lag:
            means, covariances = self.smoothed(self._lag + 1)
            lagged = means[0], covariances[0]
        probs = np.exp(mixture.chances[:-1]) if len(mixture.beliefs) > 1 else None
        surprise = 0.0 - log_probability
        return MomentEstimate(self.n_steps - 1, mean, covariance, surprise, total, lagged, probs)

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, with None for what is not a finite number."""

        def plain(arrays: tuple[Floats, ...]) -> list[Any]:
            return [np.ma.masked_invalid(own).tolist() for own in arrays]

        steps = [list(map(plain, (s.before, s.move, s.after, *s.looks))) for s in self._steps]
        time: Any = self._time
        if time is not None:
            time = time.astype(np.int64 if time.dtype.kind in "mM" else time.dtype), time.dtype.name
        return {"n_steps": self.n_steps, "time": time, "steps": steps}

    def restore(self, state: Mapping[str, Any]) -> None:
        def shaped(lists: Any, like: tuple[Floats, ...]) -> list[Floats]:
            arrays = [np.array(own, float) for own in lists]
            if [own.shape for own in arrays] != [own.shape for own in like]:
                raise ModelError("the saved steps do not have the shapes that this model needs")
            if not np.isfinite(arrays[0]).all():
                raise ModelError("the saved steps lack some numbers")
            return arrays

        def mixture(lists: Any) -> Mixture:
            beliefs, chances = shaped(lists, self._engine.opening)
            return Mixture(beliefs, np.where(np.isnan(chances), -np.inf, chances))

        self.n_steps = checks.whole_number("n_steps", state["n_steps"], 0)
        self._time = None if state["time"] is None else timing.as_stamps(np.array(*state["time"]))
        for before, move, after, *looks in state["steps"]:
            seen = [Look(*shaped(own, self._stepper.blind)) for own in looks]
            moved = Move(*shaped(move, self._stepper.still))
            self._steps.append(Step(mixture(before), moved, mixture(after), seen))
        if len(self._steps) < min(self.n_steps, self._lag + 1):
            raise ModelError("the saved steps are too few for this lag")
