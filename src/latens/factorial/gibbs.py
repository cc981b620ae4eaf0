"""Blocked Gibbs sampling of the chains' paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latens import mcmc
from latens.arrays import Ints, Seed
from latens.factorial.blocks import BLOCK_STATES, Paths, choose_blocks, rivalry
from latens.factorial.problem import Problem
from latens.mcmc.plan import Plan

_FEWEST_SWEEPS, _MOST_SWEEPS = 12, 400
_SWEEPS_TO_AGREE = 48
"""Shorter runs go on as far as this while they disagree."""
_BUDGET = 4e7
"""Steps times the chains' states times sweeps, in one run."""


def sweep(
    problem: Problem, states: Ints, rng: np.random.Generator, temperature: float = 1.0
) -> Ints:
    """New paths (T, M) for all chains, a block at a time. `states` may be of any integer type."""
    paths = Paths(problem, np.array(states, order="F"))
    for block in choose_blocks(problem.sizes, rivalry(problem), BLOCK_STATES, rng):
        paths.redraw(block, rng, temperature)
    return paths.states


class Gibbs(mcmc.Sampler):
    """All runs begin at `start`, a likely path."""

    monitored = ("log_joint",)

    def __init__(self, problem: Problem, start: Ints) -> None:
        self._problem, model = problem, problem.model
        self._start = start.astype(np.min_scalar_type(-max(problem.sizes) - 1))
        parts = (*model.initial, *model.transition, *problem.levels, *(problem.spreads or ()))
        self.identity = mcmc.digest(problem.rows, problem.opens, problem.noise, *parts)

    def init(self, rng: np.random.Generator) -> mcmc.State:
        return {"states": self._start}

    def step(self, state: mcmc.State, rng: np.random.Generator, temperature: float) -> mcmc.State:
        return {"states": sweep(self._problem, state["states"], rng, temperature)}

    def record(self, state: mcmc.State) -> Mapping[str, Any]:
        return {**state, "log_joint": self._problem.log_joint(state["states"].astype(np.int64))}


def _affordable_sweeps(problem: Problem) -> int:
    cost = problem.n_steps * sum(problem.sizes)
    return int(np.clip(_BUDGET / max(1, cost), _FEWEST_SWEEPS, _MOST_SWEEPS))


def run(
    problem: Problem, start: Ints, rng: Seed, options: mcmc.Options, n_wanted: int = 0
) -> mcmc.Draws:
    """Unless `options` set a budget, smaller problems get more sweeps."""
    plan, sweeps = Plan.checked(options), _affordable_sweeps(problem)
    if options.get("sweeps") is None and plan.seconds is None:
        burn_in, each = (
            sweeps // 4 if plan.burn_in is None else plan.burn_in,
            -(-n_wanted // plan.runs),
        )
        thin = plan.thin or (max(1, (sweeps - sweeps // 4) // each) if each else None)
        kept = max(sweeps - sweeps // 4, (each + 1) * (thin or 1))
        options = {**options, "burn_in": burn_in, "sweeps": burn_in + kept, "thin": thin}
        options["most_sweeps"] = plan.most_sweeps or _SWEEPS_TO_AGREE
    return mcmc.run(Gibbs(problem, start), rng, **options)


def cooled(problem: Problem, states: Ints) -> Ints:
    """Where one run from these paths ends, as its temperature falls to a half."""
    rng = np.random.default_rng(0)
    for temperature in np.geomspace(1.5, 0.5, _affordable_sweeps(problem)):
        states = sweep(problem, states, rng, temperature)
    return states
