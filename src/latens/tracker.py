"""Streaming: one driver for every model that can filter a step at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from latens import checks
from latens.arrays import Floats
from latens.errors import DataError, ModelError


class Estimate(NamedTuple):
    """What is known of a discrete state after a reading."""

    step: int
    """Counted from 0."""
    probs: Floats
    """P(state at this step | the readings so far), (K,)."""
    surprise: float
    """-log p(this reading | the earlier ones); 0 for a gap."""
    log_likelihood: float
    """That of all the readings so far."""
    smoothed: Floats | None
    """P(state `lag` steps ago | the readings so far); None for the first `lag` steps."""

    @property
    def state(self) -> int:
        """The index of the likeliest state at this step."""
        return int(self.probs.argmax())


class MomentEstimate(NamedTuple):
    """What is known of a continuous state after a reading."""

    step: int
    """Counted from 0."""
    mean: Floats
    """(n,), given the readings so far."""
    covariance: Floats
    """(n, n)"""
    surprise: float
    """-log p(this reading | the earlier ones); 0 for a gap."""
    log_likelihood: float
    """That of all the readings so far."""
    smoothed: tuple[Floats, Floats] | None
    """The mean and covariance `lag` steps ago; None for the first `lag` steps."""
    probs: Floats | None = None
    """Those of a switching model's modes."""


class Filter(Protocol):
    """What a model's `online(lag)` returns. A call that raises changes nothing."""

    n_steps: int

    def split(self, reading: Any, given: Any) -> tuple[Any, Any]: ...
    def advance(self, given: Any) -> None: ...
    def retreat(self) -> None: ...
    def observe(self, reading: Any) -> tuple[Any, float]: ...
    def estimate(self, belief: Any, log_probability: float, total: float) -> Any: ...
    def smoothed(self, n_steps: int) -> Any: ...
    def state(self) -> dict[str, Any]: ...
    def restore(self, state: Mapping[str, Any]) -> None: ...


class Tracker:
    """Follows a model's hidden state as readings arrive, in constant memory.

    With a `lag`, each result also holds a better estimate of the state so many steps before, and
    a step costs `lag` times as much. `save` and `load` keep a tracker with its model and place.

    >>> from latens import HMM, Gaussian
    >>> tracker = Tracker(HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Gaussian([0, 3], 1.0)))
    >>> [tracker.step(reading).state for reading in (0.2, None, 3.1)]
    [0, 0, 1]
    """

    def __init__(self, model: Any, lag: int = 0, state: Mapping[str, Any] | None = None) -> None:
        if not hasattr(model, "online"):
            hint = "; pass its .model" if hasattr(model, "model") else ""
            raise ModelError(f"a {type(model).__name__} is not a model that can be tracked{hint}")
        self.model, self.lag = model, checks.whole_number("lag", lag, 0)
        self._filter: Filter = model.online(self.lag)
        self.log_likelihood = 0.0
        if state is not None:
            self._filter.restore(state)
            self.log_likelihood = float(state["log_likelihood"])

    @property
    def n_steps(self) -> int:
        return self._filter.n_steps

    def step(self, reading: Any, input: Any = None) -> Any:
        """`advance`, then `observe`. If either raises, the tracker is as it was.

        A reading is a value, a row, or a mapping by column name; None and NaN are gaps.
        """
        reading, given = self._filter.split(reading, input)
        self._filter.advance(given)
        try:
            return self.observe(reading)
        except BaseException:
            self._filter.retreat()
            raise

    def advance(self, input: Any = None) -> None:
        """Move on to the next step, of which nothing is seen yet."""
        self._filter.advance(input)

    def observe(self, reading: Any) -> Any:
        """Take in a reading of the present step. Several count as independent given the state."""
        if self._filter.n_steps == 0:
            raise DataError("there is no step to observe yet; call advance or step")
        belief, log_probability = self._filter.observe(reading)
        self.log_likelihood += log_probability
        return self._filter.estimate(belief, log_probability, self.log_likelihood)

    def pending(self) -> Any:
        """The present estimates of the last `lag` steps, which `smoothed` has not reached."""
        return self._filter.smoothed(min(self.lag, self.n_steps))

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, for a tracker at the same place."""
        state = {**self._filter.state(), "log_likelihood": self.log_likelihood}
        return {"model": self.model, "lag": self.lag, "state": state}

    def __repr__(self) -> str:
        return f"Tracker({self.model!r}, lag={self.lag}, after {self.n_steps} steps)"
