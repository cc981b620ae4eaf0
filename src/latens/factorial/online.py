"""A factorial HMM's filter, one step at a time."""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints, log
from latens.errors import DataError, ImpossibleEvidenceError, ModelError, RowError
from latens.factorial import methods
from latens.factorial.beam import WIDTH, Beam
from latens.factorial.exact import Exact, obstacle
from latens.factorial.problem import Problem, Weighted, weigh
from latens.factorial.results import padded_probs
from latens.numeric import as_numbers
from latens.readings import as_reading, restated


class FactorialEstimate(NamedTuple):
    """What is known of each chain after a reading."""

    step: int
    """Counted from 0."""
    probs: Floats
    """(M, K), given the readings so far."""
    surprise: float
    """-log p(this reading | the earlier ones); 0 for a gap."""
    log_likelihood: float
    """That of all the readings so far."""
    smoothed: Floats | None
    """`probs` as they now are for `lag` steps ago; None for the first `lag` steps."""
    method: str
    """Either "exact" or "beam"."""

    @property
    def state(self) -> Ints:
        """Each chain's likeliest state at this step, (M,)."""
        return np.asarray(self.probs.argmax(1))


class OnlineFactorial:
    """Remembers the last `lag` + 1 beliefs. A move waits for its reading, which guides a beam."""

    def __init__(self, problem: Problem, lag: int) -> None:
        self._problem, self._model, self._lag = problem, problem.model, lag
        is_exact = problem.n_joint <= methods.ALWAYS_EXACT and not obstacle(problem)
        self._engine = Exact(problem) if is_exact else Beam(problem, None, WIDTH)
        size = problem.n_joint if is_exact else WIDTH * len(problem.sizes)
        checks.check_size("this lag", (lag + 1) * size)
        self._beliefs: deque[Weighted] = deque(maxlen=lag + 1)
        self._gap = np.full_like(problem.base, np.nan)[None]
        self.n_steps, self._is_waiting = 0, False

    def split(self, reading: Any, given: Any) -> tuple[Any, Any]:
        return reading, given

    def _step(self, row: Floats) -> tuple[Weighted, float]:
        return self._engine.step(
            self._beliefs[-1] if self._beliefs else None, row, self.n_steps - 1
        )

    def advance(self, given: Any) -> None:
        if given is not None:
            raise DataError("a FactorialHMM reads no inputs")
        if self._is_waiting:
            self._beliefs.append(self._step(self._gap)[0])
        self.n_steps, self._is_waiting = self.n_steps + 1, True

    def retreat(self) -> None:
        self.n_steps, self._is_waiting = self.n_steps - 1, False

    def observe(self, reading: Any) -> tuple[Floats, float]:
        model, problem, step = self._model, self._problem, self.n_steps - 1
        try:
            row = as_numbers(as_reading(reading, model.n_dims, model.columns), model.n_dims)
        except RowError as error:
            raise restated(error, step, model.column_names) from None
        if self._is_waiting:
            belief, score = self._step(row - problem.base)
        else:
            states = self._beliefs[-1].states
            residuals = row - problem.base - problem.means_at(states)
            belief, score = self._beliefs[-1].given(weigh(residuals, problem.noise_at(states))[1])
        if score == -np.inf:
            raise ImpossibleEvidenceError.at(f"step {step}", step, 0, step)
        if not self._is_waiting:
            self._beliefs.pop()
        self._beliefs.append(belief)
        self._is_waiting = False
        return self._probs(belief), 0.0 if np.isnan(row).all() else score

    def _probs(self, belief: Weighted) -> Floats:
        return padded_probs(self._model, belief.marginals(self._problem.firsts))

    def _revised(self, earlier: Weighted, later: Weighted) -> Weighted:
        """A filtered belief, given the smoothed one of the step after it."""
        if isinstance(self._engine, Exact):
            lattice = self._engine.lattice
            predicted = lattice.moved(earlier.logs)
            ratios = later.logs - np.where(predicted > -np.inf, predicted, 0)
            return earlier.given(lattice.moved(ratios, backwards=True))[0]
        chains = zip(self._model.transition, earlier.states.T, later.states.T, strict=True)
        ways = earlier.logs[:, None] + sum(log(moves)[i][:, j] for moves, i, j in chains)
        ways = np.exp(ways - ways.max(0))
        return Weighted(earlier.states, log(ways @ (np.exp(later.logs) / ways.sum(0))))

    def smoothed(self, n_steps: int) -> Floats:
        """The posteriors (n_steps, M, K) of the latest steps."""
        beliefs = [*self._beliefs, *([self._step(self._gap)[0]] if self._is_waiting else [])]
        out = np.empty((n_steps, self._model.n_chains, max(self._model.n_states)))
        for back in range(1, n_steps + 1):
            if back > 1:
                beliefs[-back] = self._revised(beliefs[-back], beliefs[1 - back])
            out[-back] = self._probs(beliefs[-back])
        return out

    def estimate(self, probs: Floats, log_probability: float, total: float) -> FactorialEstimate:
        lag, method = self._lag, "exact" if isinstance(self._engine, Exact) else "beam"
        lagged = probs if lag == 0 else self.smoothed(lag + 1)[0] if self.n_steps > lag else None
        return FactorialEstimate(
            self.n_steps - 1, probs, 0.0 - log_probability, total, lagged, method
        )

    def state(self) -> dict[str, Any]:
        """Each belief as its possible joint states and their logarithms."""
        possible = [(own, own.logs > -np.inf) for own in self._beliefs]
        return {
            "n_steps": self.n_steps,
            "is_waiting": self._is_waiting,
            "states": [own.states[kept] for own, kept in possible],
            "log_beliefs": [own.logs[kept] for own, kept in possible],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.n_steps = checks.whole_number("n_steps", state["n_steps"], 0)
        self._is_waiting = bool(state["is_waiting"])
        saved = zip(state["states"], state["log_beliefs"], strict=True)
        self._beliefs.extend(self._restored(*own) for own in saved)
        if len(self._beliefs) != min(self._lag + 1, self.n_steps - self._is_waiting):
            raise ModelError(f"{len(self._beliefs)} beliefs do not suit the lag and the steps")

    def _restored(self, listed: Any, weights: Any) -> Weighted:
        sizes, logs = self._problem.sizes, checks.numbers_of("log_beliefs", weights, 1)
        states = np.array(listed, np.int64)
        if states.shape != (len(logs), len(sizes)) or ((states < 0) | (states >= sizes)).any():
            raise ModelError("a belief's states are not those of the model")
        if not abs(np.logaddexp.reduce(logs)) < 1e-6 or len(np.unique(states, axis=0)) < len(logs):
            raise ModelError("a belief does not sum to 1 over different states")
        if isinstance(self._engine, Beam):
            kept = np.sort(np.argsort(-logs)[:WIDTH])
            return Weighted(states[kept], logs[kept])
        places, every = np.flatnonzero(self._engine.lattice.layout.alive), self._engine.states
        dense = np.full(len(every), -np.inf)
        dense[places[np.ravel_multi_index(tuple(states.T), sizes)]] = logs
        return Weighted(every, dense)
