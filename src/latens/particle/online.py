"""A particle filter, one step at a time."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Array, Floats
from latens.errors import DataError, ModelError
from latens.particle.calls import angles_of, columns_of, names_of
from latens.particle.cloud import Cloud, too_few
from latens.particle.kernels import LOGS
from latens.particle.run import impossible, warn_degenerate
from latens.particle.steps import Step, one_step
from latens.particle.summary import Summary
from latens.readings import as_reading, as_row, inputs_in
from latens.tracker import MomentEstimate


class _Place(NamedTuple):
    """Nothing in it changes, so going back is taking up an earlier one."""

    cloud: Cloud
    random: Mapping[str, Any]
    past: tuple[Floats, ...]
    """What each particle's ancestors reported at up to `lag` earlier steps, oldest first."""


class OnlineParticles:
    """Lagged estimates weigh each particle's ancestors, so they need no transition density."""

    warns = True

    def __init__(self, cloud: Cloud, lag: int) -> None:
        checks.check_size("this lag", lag * cloud.n)
        self._lag, self._calls, self._bits = lag, cloud.calls, cloud.random.bit_generator
        self._now = self._before = _Place(cloud, self._bits.state, ())
        self._columns, self._width = columns_of(cloud.calls.model), 0
        self._summary: Summary | None = None

    @property
    def n_steps(self) -> int:
        return self._now.cloud.t + 1

    def split(self, reading: Any, given: Any) -> tuple[Step, Step]:
        """Both halves get the reading, which a proposal needs for the move."""
        if (
            given is None
            and hasattr(reading, "keys")
            and (columns := columns_of(self._calls.model))
        ):
            given = inputs_in(reading, columns) or None
        step = self.read(reading, given, self.n_steps)
        return step, step

    def read(self, reading: Any, given: Any, t: int) -> Step:
        if reading is None:
            return Step(None, False, _as_input(given))
        if hasattr(reading, "keys"):
            self._columns = self._columns or tuple(reading.keys())
            row = as_reading(reading, len(self._columns), self._columns)
        else:
            row = as_row(reading)
            row = row if np.ndim(reading) else row[0]
        step = one_step(row, _as_input(given), t)
        width = self._width or len(self._columns or ())
        if step.y is not None and width not in (0, row.size):
            raise DataError(f"step {t}: a reading is one step of {width} values, not {row.size}")
        return step

    def advance(self, given: Any) -> None:
        # On its own, this cannot know whether a reading will come, and must act as if it will.
        is_alone = not isinstance(given, Step)
        step = self.read(None, given, self.n_steps) if is_alone else given
        old, cloud = self._now, self._now.cloud.copy()
        self._bits.state = old.random
        past = old.past
        if self._lag and cloud.t >= 0:
            past = (*past, self._calls.reported(old.cloud.x, cloud.t))[-self._lag :]
        cloud.move(step, expects_reading=is_alone)
        # The model may have returned an array that it will write to again.
        cloud.x = cloud.x.copy("K")
        if cloud.parents is not None:
            past = tuple(x.take(cloud.parents, 0) for x in past)
        self._before, self._now = old, _Place(cloud, self._bits.state, past)

    def retreat(self) -> None:
        self._now = self._before

    def observe(self, reading: Any) -> tuple[tuple[Floats, Floats], float]:
        old, t = self._now.cloud, self.n_steps - 1
        step = reading if isinstance(reading, Step) else self.read(reading, None, t)
        cloud, self._bits.state = old.copy(), self._now.random
        if (log_probability := cloud.observe(step)) == -math.inf:
            raise impossible(f"step {t}", t, 0, t)
        belief = self._moments(self._calls.reported(cloud.x, t), cloud)
        if self.warns and cloud.ess < too_few(cloud.n) <= min(old.ess, self._before.cloud.ess):
            warn_degenerate(f"step {t}", cloud.ess, cloud.n, "", 4)
        self._now = self._now._replace(cloud=cloud, random=self._bits.state)
        self._width = self._width if step.y is None else np.size(step.y)
        return belief, log_probability

    def _moments(self, x: Floats, cloud: Cloud) -> tuple[Floats, Floats]:
        if self._summary is None:
            model, n_dims = self._calls.model, x.shape[1]
            self._summary = Summary(1, n_dims, angles_of(model, names_of(model, n_dims)))
        self._summary.add(0, x, cloud.table, cloud.mass)
        return self._summary.means[0], self._summary.covariances[0]

    def estimate(
        self, belief: tuple[Floats, Floats], log_probability: float, total: float
    ) -> MomentEstimate:
        cloud, _, past = self._now
        lagged = None
        if len(past) == self._lag:
            lagged = self._moments(past[0], cloud) if past else belief
        return MomentEstimate(cloud.t, *belief, 0.0 - log_probability, total, lagged)

    def smoothed(self, n_steps: int) -> tuple[Floats, Floats]:
        """The means and covariances of the latest steps."""
        cloud, _, past = self._now
        if cloud.t < 0:
            return np.empty((0, 0)), np.empty((0, 0, 0))
        clouds = (*past, self._calls.reported(cloud.x, cloud.t))
        means, covariances = zip(*(self._moments(x, cloud) for x in clouds), strict=True)
        first = len(clouds) - n_steps
        return np.array(means)[first:], np.array(covariances)[first:]

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, with None for the logarithm of zero."""
        cloud, random, past = self._now
        return {
            "n_steps": self.n_steps,
            "particles": cloud.x if self.n_steps else None,
            "dtype": cloud.x.dtype.name if self.n_steps else None,
            "log_weights": np.ma.masked_invalid(cloud.table[LOGS, : cloud.n]).tolist(),
            "past": past,
            # As text, because other readers of JSON round large integers.
            "random": [str(word) for word in random["state"]["state"].tolist()],
            "spare_bits": [random["has_uint32"], random["uinteger"]],
            "columns": self._columns,
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        cloud = self._now.cloud.copy()
        cloud.t = checks.whole_number("n_steps", state["n_steps"], 0) - 1
        past = tuple(checks.numbers_of("past", x, 2).copy() for x in state["past"])
        if cloud.t >= 0:
            x: Array = np.array(state["particles"], state["dtype"])
            cloud.x = self._calls.draws("saved particles", cloud.t, x, cloud.n)
            logs = np.array(state["log_weights"], float)
            shape = self._calls.reported(cloud.x, cloud.t).shape
            if logs.shape != (cloud.n,) or [x.shape for x in past] != [shape] * min(
                self._lag, cloud.t
            ):
                raise ModelError("the saved weights or ancestors do not match the particles")
            cloud.table[LOGS, : cloud.n], cloud.offset = 0.0, 0.0
            if cloud.reweigh(np.where(np.isnan(logs), -np.inf, logs)) == -math.inf:
                raise ModelError("every saved weight is zero")
        words = np.array([int(word) for word in state["random"]], np.uint64).reshape(4)
        spare = dict(zip(("has_uint32", "uinteger"), state["spare_bits"], strict=True))
        self._bits.state = {**self._bits.state, "state": {"state": words}, **spare}
        self._now = self._before = _Place(cloud, self._bits.state, past)
        self._columns = state["columns"]


def _as_input(given: Any) -> Any:
    """As a batch call would hand it over."""
    if hasattr(given, "keys"):
        return {name: _as_input(given[name]) for name in list(given.keys())}
    return np.asarray(given) if isinstance(given, list | tuple) else given
