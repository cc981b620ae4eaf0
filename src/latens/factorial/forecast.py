"""The steps after the data, for a factorial HMM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latens import checks, plotting
from latens.arrays import Floats, Ints
from latens.factorial.problem import Problem, Weighted, normals
from latens.factorial.results import expected_levels, padded_probs, probability_columns
from latens.frames import Backend, Origin, frame
from latens.future import keys_ahead
from latens.hmm.forecast import mixture_quantile

_SIMULATED = 10_000
_NEGLIGIBLE = 1e-16


@dataclass(eq=False, repr=False)
class FactorialForecast:
    """The steps after the data; for several sequences, those after each in turn.

    Unless `method` is "exact", variances and quantiles come from 10,000 simulated paths.
    """

    probs: Floats
    """(steps, M, K)"""
    method: str
    _problem: Problem
    _lasts: list[Weighted | None]

    @property
    def contributions(self) -> Floats:
        """Each chain's expected part of the signal: (steps, M), or (steps, M, D)."""
        return self._problem.model._shaped(expected_levels(self._problem.model, self.probs))

    @property
    def means(self) -> Floats:
        """The expected observation, (steps, D)."""
        model = self._problem.model
        return np.asarray(model.offset + expected_levels(model, self.probs).sum(1))

    def _joint_states(self, last: Weighted | None, n_steps: int) -> Iterator[tuple[Ints, Floats]]:
        problem, model, rng = self._problem, self._problem.model, np.random.default_rng(0)
        if self.method == "exact":
            lattice = problem.lattice(range(model.n_chains))
            logs = None if last is None else last.logs
            for _ in range(n_steps):
                logs = lattice.log_initial if logs is None else lattice.moved(logs)
                kept = np.exp(logs) > _NEGLIGIBLE
                yield lattice.layout.states[kept], np.exp(logs[kept])
            return
        states = None if last is None else rng.choice(last.states, _SIMULATED, p=np.exp(last.logs))
        for _ in range(n_steps):
            rows = (
                model.initial
                if states is None
                else map(np.ndarray.__getitem__, model.transition, states.T)
            )
            draws = [
                (rng.random((_SIMULATED, 1)) > own.cumsum(-1)[..., :-1]).sum(1) for own in rows
            ]
            states = np.column_stack(draws)
            yield states, np.full(_SIMULATED, 1 / _SIMULATED)

    def _mixtures(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each step: weights, and the means less the base and the variances that they weigh."""
        for last in self._lasts:
            for states, weights in self._joint_states(last, len(self.probs) // len(self._lasts)):
                noise = self._problem.noise_at(states)
                variances = noise if noise.ndim == 2 else noise.diagonal(0, 1, 2)
                yield weights, self._problem.means_at(states), variances

    @cached_property
    def variances(self) -> Floats:
        """(steps, D), counting the doubt about the states."""
        return np.array(
            [w @ (own + (means - w @ means) ** 2) for w, means, own in self._mixtures()]
        )

    def quantile(self, q: float) -> Floats:
        """The observation's `q` quantile, (steps, D)."""
        checks.proportion("q", q)
        found = [
            mixture_quantile(normals(means[:, [d]], variances[:, [d]]), weights[None], q)
            for weights, means, variances in self._mixtures()
            for d in range(means.shape[1])
        ]
        return self._problem.base + np.reshape(found, (len(self.probs), -1))

    def to_frame(self, backend: Backend = None) -> Any:
        """State probabilities, then each column's mean and 90% interval."""
        model, data = self._problem.model, self._problem.data
        columns = keys_ahead(data, len(self.probs)) | probability_columns(model, self.probs)
        summaries = {"mean": self.means, "q05": self.quantile(0.05), "q95": self.quantile(0.95)}
        for d, name in enumerate(model.column_names):
            columns |= {f"{kind}_{name}": values[:, d] for kind, values in summaries.items()}
        return frame(Origin(data.origin.backend), columns, backend)

    def plot(self) -> Any:
        summaries = self.quantile(0.05).T, self.means.T, self.quantile(0.95).T
        bands = list(map(plotting.Band, self._problem.model.column_names, *summaries))
        return plotting.bands_over_time(np.arange(1, len(self.probs) + 1), bands, "steps ahead")

    def __repr__(self) -> str:
        steps, chains, _ = self.probs.shape
        return f"FactorialForecast({steps} steps, {chains} chains, {self.method})"


def project(problem: Problem, method: str, found: list[Weighted], steps: int) -> FactorialForecast:
    """From the last filtered joint states of each sequence that is not empty."""
    model, waiting, lengths = problem.model, iter(found), problem.data.lengths
    lasts = [next(waiting) if length else None for length in lengths]

    def moved(stacked: Floats) -> Floats:
        return np.hstack(list(map(np.dot, problem.by_chain(stacked), model.transition)))

    # With no data, the first step ahead is the one that `initial` describes.
    firsts = [
        np.hstack(model.initial) if own is None else moved(own.marginals(problem.firsts))
        for own in lasts
    ]
    probs = np.empty((len(lasts), steps, problem.firsts[-1]))
    for step in range(steps):
        probs[:, step] = moved(probs[:, step - 1]) if step else firsts
    return FactorialForecast(
        padded_probs(model, probs.reshape(-1, probs.shape[2])), method, problem, lasts
    )
