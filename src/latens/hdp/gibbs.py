"""The blocked Gibbs sampler. It has no truncation error; docs/hdp.md explains why."""

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from latens import dirichlet, mcmc
from latens.arrays import Floats
from latens.hdp import moves, twins, variational
from latens.hdp.kernels import hierarchy
from latens.hdp.kernels.hierarchy import ALPHA, GAMMA, KAPPA
from latens.hdp.modes import Modes
from latens.hdp.partition import Partition, Summary
from latens.hdp.problem import Problem
from latens.random_kernels import stream_from

_SPARE_ROOM = 128
_partition_of = itemgetter("sums", "counts", "weights", "settings", "path")


class Gibbs(mcmc.Sampler):
    monitored = ("n_states", "log_joint", "alpha", "kappa", "gamma")
    most_draws = 200

    def __init__(
        self, problem: Problem, most_states: int, modes: Modes | None, identity: str = ""
    ) -> None:
        """Runs start from a draw around one of `modes`, unless they come from a checkpoint."""
        self.problem, self.most_states = problem, most_states
        self.modes, self.identity = modes, identity
        self.most_threads = problem.most_threads
        # Where a pass is cheap, moves that cost the same at any size would take most of the time.
        self.stays_per_sweep = min(max(problem.work / 1e6, 0.1), 2)
        self.splits_per_sweep = min(max(problem.work / 1e7, 0.02), 0.05)

    def init(self, rng: np.random.Generator) -> mcmc.State:
        assert self.modes is not None
        best = self.modes.leaders[int(rng.integers(len(self.modes.leaders)))].best
        # About one unused state is then on offer in a sweep.
        tuning = {
            "rate": 1 / float(best.weights[-1]),
            "margin": best.margin,
            "searches": self.modes.outcome,
        }
        return vars(variational.draw(self.problem, best, rng)[1]) | tuning

    def step(self, state: mcmc.State, rng: np.random.Generator, temperature: float) -> mcmc.State:
        # A margin that fails is tripled, so one that keeps shrinking stays near what is needed.
        margin = math.ceil(0.97 * state["margin"])
        old = Partition(*_partition_of(state))
        given = (self.most_states, temperature, state["rate"], margin)
        problem, current, margin = sweep(self.problem, old, rng, *given)
        luck = rng.random()
        if temperature == 1:
            for _ in range(int(self.stays_per_sweep + luck)):
                row = int(rng.integers(len(problem)))
                current = moves.move_stay(problem, current, row, rng, self.most_states)
            if luck < self.splits_per_sweep:
                current = moves.split_or_merge(problem, current, rng, self.most_states)
        return state | vars(current) | {"margin": margin}

    def record(self, state: mcmc.State) -> Mapping[str, Any]:
        drawn = Partition(*_partition_of(state))
        current, names = twins.fold(self.problem.family, drawn)
        marginals = self.problem.family.log_marginals(current.sums)
        return {
            "n_states": current.n_states,
            "n_visited": drawn.n_states,
            "log_joint": current.log_prior() + marginals.sum() + self.problem.constant,
            "alpha": current.settings[ALPHA],
            "kappa": current.settings[KAPPA],
            "gamma": current.settings[GAMMA],
            "weights": current.weights,
            "states": names.astype(np.uint8).take(state["path"]),
        }


def sweep(
    problem: Problem,
    old: Partition,
    rng: np.random.Generator,
    most_states: int,
    temperature: float,
    rate: float,
    margin: int,
) -> tuple[Problem, Partition, int]:
    """Draw the settings, the parameters and the path. Also returns the data, its gaps filled.

    The path may use the states in use, and those that `dirichlet.uncover` adds at `rate`.
    """
    stream, n_used = stream_from(rng), old.n_states
    weights, room = np.empty(n_used + _SPARE_ROOM), np.empty(n_used + _SPARE_ROOM)
    hierarchy.redraw(stream, old.counts, old.weights, old.settings, weights)
    n_states = dirichlet.uncover(stream, old.settings[GAMMA], rate, n_used, weights)
    weights = weights[: n_states + 1] if n_states > n_used else old.weights
    transitions = np.empty((n_states + 1, n_states))
    hierarchy.draw_moves(stream, old.counts, weights, old.settings, room, transitions)
    sums = np.zeros((n_states, problem.family.size))
    sums[:n_used] = old.sums
    evidence = problem.weighed(1 / temperature).family.evidence(sums, rng)
    _, path, margin = problem.draw(evidence, transitions, rng, margin)

    whole = problem.completed(evidence, path, rng)
    # Most paths use none of the new states.
    if n_states > n_used and path.max() < n_used:
        n_states, weights = n_used, old.weights
    new = Partition.of(Summary(*whole.tally(path, n_states), weights, old.settings), path)
    if new.weights is old.weights:
        return whole, new, margin
    log_odds = _log_uncovered(old.weights, rate) - _log_uncovered(new.weights, rate)
    if new.n_states <= most_states and (log_odds >= 0 or mcmc.accepts(log_odds, rng)):
        return whole, new, margin
    if whole is not problem:
        whole = problem.completed(evidence, old.path, rng)
        old.sums = problem.family.sums(whole.rows, old.path, n_used)
    return whole, old, margin


def _log_uncovered(weights: Floats, rate: float) -> float:
    """The chance that these states, if they were unused, would all be on offer."""
    return sum(math.log(-math.expm1(-rate * weight)) for weight in weights[:-1].tolist())
