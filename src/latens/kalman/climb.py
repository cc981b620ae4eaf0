"""Maximising a linear model's likelihood from one start, by L-BFGS.

EM needs thousands of iterations when a variance is small, and cannot take one to zero. Here the
coordinates are scaled as EM's step is, and the smoother gives the gradient.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import ModelError
from latens.kalman.coordinates import (
    COVARIANCES,
    Block,
    Covariance,
    Values,
    Weights,
    has_free_basis,
)
from latens.kalman.score import Expectations, Layout, known_gradients
from latens.progress import Progress

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

_FIRST_ROUND = 8
_DIFFERENCE = 1e-3
"""In standard errors."""
_FEW = 4
"""Up to this many coordinates, differences cost less than the smoother."""


class Problem:
    """The data, and what may be learned from it."""

    def __init__(
        self, layout: Layout, free: dict[str, Array], floors: Values, progress: Progress
    ) -> None:
        self.layout, self.free, self.floors, self.progress = layout, free, floors, progress

    def model_at(self, model: "LinearGaussian", values: Values) -> "LinearGaussian":
        """With no learned variance under its floor, where data without noise would take it."""
        for name in values.keys() & self.floors.keys():
            lacking = (self.floors[name] - values[name].diagonal()).clip(0) * self.free[name]
            values[name] = values[name] + np.diag(lacking)
        return model._with(**values)

    def score(self, model: "LinearGaussian", values: Values) -> float:
        try:
            total = float(self.model_at(model, values)._engine.scores(self.layout.record).sum())
        except ModelError:
            return -np.inf
        return total if np.isfinite(total) else -np.inf

    def blocks(self, model: "LinearGaussian") -> list[Block]:
        layout, free = self.layout, self.free
        counts = (len(layout.laters), int(layout.is_seen.any(1).sum()), len(layout.firsts))
        blocks: list[Block] = [
            Covariance(name, vars(model)[name], free[name], name in model._diagonal, count)
            for name, count in zip(COVARIANCES, counts, strict=True)
            if name in free
        ]
        return blocks + (self._weights(model) if free.keys() - set(COVARIANCES) else [])

    def _weights(self, model: "LinearGaussian") -> list[Block]:
        layout, record, n = self.layout, self.layout.record, model.n_states
        states, rows = Expectations(model, layout, False), np.arange(len(record.y))
        doubt = states.spread(rows) / len(rows)
        looks = model._engine.at("observation", 0)
        inputs = np.empty((len(rows), 0)) if record.inputs is None else record.inputs
        length = record.usual if model.continuous else 1.0

        def block(names: list[str], design: Floats, noise: Floats, spare: Floats) -> list[Block]:
            start = {name: vars(model)[name] for name in names if vars(model)[name] is not None}
            start = {k: v[0] if k in model._engine.varying else v for k, v in start.items()}
            # Where there is no noise, the doubt about the state sets the scale.
            noise = noise.reshape(-1, *noise.shape[-2:]).mean(0) + np.diag(spare.diagonal()) / 100
            noise += np.diag(noise.diagonal() == 0)
            return [Weights(start, self.free, design, noise)] if self.free.keys() & names else []

        moves = states.design(layout.laters - 1, inputs[layout.laters]) * length
        readings = states.design(rows, np.ones((len(rows), int(model.offset is not None))))
        start = np.nan_to_num(model.initial_covariance, posinf=0.0) + states.spread(
            layout.firsts
        ) / len(layout.firsts)
        return [
            *block(["transition", "control"], moves, model.process_noise * length, doubt),
            *block(
                ["observation", "offset"],
                readings,
                model.observation_noise,
                looks @ doubt @ looks.T,
            ),
            *block(["initial_mean"], np.sqrt([[len(layout.firsts)]]), start, doubt.reshape(n, n)),
        ]


class Round:
    """The likelihood, in coordinates around one model."""

    def __init__(self, problem: Problem, model: "LinearGaussian", log_likelihood: float) -> None:
        self._problem, self._model, self._level = problem, model, log_likelihood
        self._blocks = problem.blocks(model)
        self._cuts = np.cumsum([block.size for block in self._blocks])
        self.reaches = np.concatenate([np.full(block.size, block.reach) for block in self._blocks])
        known = known_gradients(model) if len(self.reaches) > _FEW else set()
        self._known = {name for b in self._blocks if known >= set(b.names) for name in b.names}

    def values(self, at: Floats) -> Values:
        pairs = zip(self._blocks, np.split(at, self._cuts[:-1]), strict=True)
        return {name: own for block, part in pairs for name, own in block.values(part).items()}

    def _exact(self, values: Values) -> tuple[float, Values]:
        if self._known:
            try:
                model = self._problem.model_at(self._model, dict(values))
                wants_lags = bool(self._known & {"process_noise", "transition", "control"})
                states = Expectations(model, self._problem.layout, wants_lags)
                if states.is_settled and np.isfinite(states.log_likelihood):
                    return states.log_likelihood, states.gradients(self._known)
            except (ModelError, np.linalg.LinAlgError):
                pass
        return self._problem.score(self._model, dict(values)), {}

    def _differences(self, block: Block, at: Floats, values: Values) -> Floats:
        def score(step: Floats) -> float:
            return self._problem.score(self._model, values | block.values(at + step))

        slopes = np.array([score(step) - score(-step) for step in _DIFFERENCE * np.eye(block.size)])
        return np.where(np.isfinite(slopes), slopes, 0.0) / (2 * _DIFFERENCE)

    def loss(self, at: Floats) -> tuple[float, Floats]:
        values = self.values(at)
        total, gradients = self._exact(values)
        if total == -np.inf:
            # A finite wall, from which the line search backs away.
            return 1.0 + float(at @ at), 2 * at
        slopes = [
            block.slope(part, gradients)
            if gradients and self._known >= set(block.names)
            else self._differences(block, part, values)
            for block, part in zip(self._blocks, np.split(at, self._cuts[:-1]), strict=True)
        ]
        return self._level - total, -np.concatenate(slopes)


class Climb:
    def __init__(self, problem: Problem, model: "LinearGaussian") -> None:
        self.problem, self.model, self.log_likelihood = problem, model, problem.score(model, {})
        self.history: list[float] = []
        self.converged = False

    def accept(self, values: Values, margin: float = 0.0) -> bool:
        """Move to these values, if that gains."""
        total = self.problem.score(self.model, dict(values))
        if gains := total > self.log_likelihood + margin:
            self.model, self.log_likelihood = self.problem.model_at(self.model, values), total
        return gains

    def run(self, max_iter: int, tol: float) -> "Climb":
        """Rounds grow longer, as the model moves less and its coordinates stay apt for longer."""
        self.converged = False
        while len(self.history) < max_iter and not self.converged:
            length = max(_FIRST_ROUND, len(self.history))
            self._round(min(length, max_iter - len(self.history)), tol)
        return self

    def _round(self, n_iterations: int, tol: float) -> None:
        from scipy.optimize import Bounds, minimize

        level, own = self.log_likelihood, Round(self.problem, self.model, self.log_likelihood)
        totals: list[float] = []

        def note(intermediate_result: Any) -> None:
            totals.append(max(level, level - intermediate_result.fun))
            self.problem.progress.update("log-likelihood {:,.3f}", totals[-1])

        start = np.zeros(len(own.reaches))
        if not self.history and has_free_basis(self.problem.free):
            # States that start alike would stay alike.
            start += np.random.default_rng(0).normal(size=len(start)) / 10
        # Near a peak the gain is the square of the distance, so a fine fit must go on longer.
        least_gain = min(tol / 1000, 100 * tol**2)
        options = {
            "maxiter": n_iterations,
            "maxcor": 40,
            "maxls": 12,
            "ftol": least_gain,
            "gtol": tol / 10,
        }
        settings = {"bounds": Bounds(-own.reaches, own.reaches), "options": options}
        with np.errstate(all="ignore"):
            found = minimize(
                own.loss, start, method="L-BFGS-B", jac=True, callback=note, **settings
            )
        self.accept(own.values(found.x))
        self.history += [min(total, self.log_likelihood) for total in totals[:-1]]
        self.history.append(self.log_likelihood)
        is_telling = (found.nit < n_iterations or n_iterations > _FIRST_ROUND) and not start.any()
        self.converged = is_telling and self.log_likelihood - level < tol * max(found.nit, 1)
