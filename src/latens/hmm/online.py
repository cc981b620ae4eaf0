"""An HMM's filter, one step at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, log, padded
from latens.errors import ImpossibleEvidenceError, ModelError, RowError
from latens.hmm.kernels import stepping
from latens.hmm.kernels.stepping import FILTERED, PREDICTED
from latens.hmm.posterior import owners_of
from latens.hmm.steps import check_readers
from latens.readings import as_reading, as_row, inputs_in, listed, restated, single
from latens.sequences import Sequences, is_missing
from latens.tracker import Estimate

if TYPE_CHECKING:
    from latens.hmm.model import HMM

_NO_INPUTS: dict[Any, Array] = {}


class OnlineHMM:
    """Remembers the last `lag` + 1 steps, in a ring with a spare slot for taking one back."""

    def __init__(self, model: "HMM", lag: int) -> None:
        self._model, self._lag = model, lag
        self._chain, self._emission = chain, emission = model._chain, model.emission
        n_slots, n_moves = lag + 2, len(chain.pattern.targets)
        checks.check_size(
            "this lag", n_slots * (2 * chain.n_states + n_moves * bool(chain.covariates))
        )
        self._memory, self._actions = np.zeros((2, n_slots, chain.n_states)), np.zeros(n_slots, int)
        self._table = chain.table
        if chain.covariates:
            self._table = (*chain.table[:2], np.zeros((n_slots, n_moves)))
        self._is_driven = bool(chain.covariates) or model.actions is not None
        self._owners, self._work = owners_of(chain), np.empty((3, chain.n_states))
        self._evidence = np.empty((1, padded(model.n_states)))
        self._offsets = np.array([0, 1 + emission.memory])
        self._rows = self._rows_before = np.full((1 + emission.memory, emission.n_dims), None)
        self._inputs = self._inputs_before = _NO_INPUTS
        self.n_steps = 0

    def split(self, reading: Any, given: Any) -> tuple[Any, Any]:
        if given is None and hasattr(reading, "keys") and self._model.reads_inputs:
            return reading, inputs_in(reading, self._model.column_names)
        return reading, given

    def advance(self, given: Any) -> None:
        inputs = _NO_INPUTS if given is None else self._read_inputs(given)
        slot, memory = self.n_steps % len(self._actions), self._memory
        if self.n_steps == 0:
            memory[:, slot] = log(self._chain.initial)
        else:
            action = self._drive(inputs, slot) if self._is_driven else 0
            self._actions[slot], predicted = action, memory[PREDICTED, slot]
            stepping.predict(
                *self._table, action, memory[FILTERED, slot - 1], self._work, predicted
            )
            memory[FILTERED, slot] = predicted
        self._rows_before, self._inputs_before, self._inputs = self._rows, self._inputs, inputs
        if len(self._rows) > 1:
            self._rows = np.vstack([self._rows[1:], np.full_like(self._rows[:1], None)])
        self.n_steps += 1

    def retreat(self) -> None:
        self._rows, self._inputs = self._rows_before, self._inputs_before
        self.n_steps -= 1

    def _steps(self, values: Array, inputs: dict[Any, Array], offsets: Array) -> Sequences:
        return Sequences._trusted(values=values, offsets=offsets, inputs=inputs)

    def _read_inputs(self, given: Any) -> dict[Any, Array]:
        model = self._model
        if hasattr(given, "keys"):
            inputs = {name: as_row(given[name]) for name in list(given.keys())}
        else:
            is_action = model.actions is not None and isinstance(given, tuple)
            inputs = {None: single(given) if is_action else as_row(given)}
        steps = self._steps(self._rows[:1], inputs, self._offsets)
        check_readers(steps, model.actions is not None, model._covariates)
        return inputs

    def _drive(self, inputs: dict[Any, Array], slot: int) -> int:
        """The action of the move into `slot`."""
        steps = self._steps(self._rows[:1], inputs, np.array([0, 1]))
        try:
            chain, actions = self._chain.over(self._chain.read(steps, self._model.action, False))
        except RowError as error:
            raise restated(error, self.n_steps, self._model.column_names) from None
        if not self._chain.covariates:
            return int(actions[0])
        self._table[2][slot] = chain.moves[0]
        return slot

    def observe(self, reading: Any) -> tuple[Floats, float]:
        """The states' probabilities, and the reading's log-probability."""
        model, inputs, step = self._model, self._inputs, self.n_steps - 1
        names = model.column_names if model.reads_inputs else model.columns
        values = as_reading(reading, self._emission.n_dims, names)
        if n_earlier := len(self._rows) - 1:
            values = np.vstack([self._rows[:-1], values])
            inputs = {name: own.repeat(len(values), 0) for name, own in inputs.items()}
        try:
            rows = self._emission.read(self._steps(values, inputs, self._offsets))
        except RowError as error:
            raise restated(error, step, self._model.column_names) from None
        self._emission.write_log_density(rows[n_earlier:] if n_earlier else rows, self._evidence)
        probs, belief = (
            np.zeros(self._model.n_states),
            self._memory[FILTERED, step % len(self._actions)],
        )
        log_probability = stepping.condition(belief, self._evidence, self._owners, probs)
        if log_probability == -np.inf:
            raise ImpossibleEvidenceError.at(f"step {step}", step, 0, step)
        if n_earlier:
            gaps = [is_missing(value) for value in values[-1].tolist()]
            self._rows = np.vstack([values[:-1], np.where(gaps, self._rows[-1], values[-1])])
        return probs, log_probability

    def smoothed(self, n_steps: int) -> Floats:
        """The posteriors (n_steps, K) of the latest steps."""
        out, newest = (
            np.zeros((n_steps, self._model.n_states)),
            (self.n_steps - 1) % len(self._actions),
        )
        ring = (self._actions, self._memory, newest)
        stepping.smooth_back(*self._table, *ring, self._owners, self._work, out)
        return out

    def estimate(self, probs: Floats, log_probability: float, total: float) -> Estimate:
        lag = self._lag
        lagged = probs if lag == 0 else self.smoothed(lag + 1)[0] if self.n_steps > lag else None
        return Estimate(self.n_steps - 1, probs, 0.0 - log_probability, total, lagged)

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, with None for what is not a finite number."""
        return {
            "n_steps": self.n_steps,
            "log_beliefs": np.ma.masked_invalid(self._memory).tolist(),
            "actions": self._actions,
            "moves": self._table[2] if self._chain.covariates else None,
            "rows": listed(self._rows),
            "inputs": {name: listed(values) for name, values in self._inputs.items()},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        def shaped(name: str, like: Array, dtype: type) -> Array:
            values: Array = np.array(state[name], dtype)
            if values.shape != like.shape:
                raise ModelError(f"{name} has shape {values.shape}, but must have {like.shape}")
            return values

        self.n_steps = checks.whole_number("n_steps", state["n_steps"], 0)
        beliefs = shaped("log_beliefs", self._memory, float)
        self._memory = np.where(np.isnan(beliefs), -np.inf, beliefs)
        newest = self._memory[FILTERED, (self.n_steps - 1) % len(self._actions)]
        if self.n_steps and not abs(np.logaddexp.reduce(newest)) < 1e-6:
            raise ModelError("the latest belief does not sum to 1")
        if self._chain.covariates:
            self._table = (*self._table[:2], shaped("moves", self._table[2], float))
        self._actions = shaped("actions", self._actions, int)
        n_actions = len(self._table[2]) * self._chain.pattern.n_actions
        checks.require(
            "actions", self._actions, np.isin(self._actions, range(n_actions)), "unknown"
        )
        rows = np.vstack([as_row(list(own)) for own in state["rows"]]).astype(object)
        if rows.shape != self._rows.shape:
            raise ModelError(f"rows has shape {rows.shape}, but must have {self._rows.shape}")
        self._rows = rows
        self._inputs = {name: as_row(list(own[0])) for name, own in dict(state["inputs"]).items()}
