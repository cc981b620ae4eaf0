"""The Markov Indian buffet process (Van Gael, Teh and Ghahramani, 2008), and its sampler.

There are endless binary chains, each off before a sequence begins. Their chances `a` of switching
on are a Poisson process of intensity concentration / a, and their chances of switching off are
uniform. Only finitely many are ever on in T steps, a Poisson number with mean concentration H(T),
and the state holds just those. docs/factorial-learning.md gives the priors and the moves.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latens import mcmc
from latens.arrays import Array, Floats
from latens.factorial.blocks import BLOCK_STATES, Paths, choose_blocks, rivalry
from latens.factorial.buffet_births import Births, Chain
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import assembled
from latens.factorial.model import FactorialHMM
from latens.factorial.problem import Problem
from latens.mcmc import State

CONCENTRATION_SHAPE, CONCENTRATION_RATE = 1.0, 2.0
SPARE_DEGREES = 2
"""Of the inverse Wishart prior on the noise, beyond its number of columns."""

_PER_CHAIN = ("paths", "levels", "switch_on", "switch_off")
_JUMPS = 2
_PIECE_NUMBERS = 1 << 20


def as_model(state: Mapping[str, Any]) -> FactorialHMM:
    on, off, levels = state["switch_on"], state["switch_off"], state["levels"]
    moves = np.column_stack([1 - on, on, off, 1 - off]).reshape(-1, 2, 2)
    means = np.stack([0 * levels, levels], 1)
    return assembled(moves[:, 0], moves, means, state["noise"], state["offset"])


def as_state(model: FactorialHMM, paths: Array) -> State:
    """The binary chains, each with a zero first mean, that are ever on in `paths` (M, T)."""
    moves, is_used = np.array(model.transition), paths.any(1)
    return {
        "paths": paths[is_used].astype(np.int8),
        "levels": np.array(model._means)[is_used, 1],
        "switch_on": moves[is_used, 0, 1],
        "switch_off": moves[is_used, 1, 0],
        "offset": np.array(model.offset),
        "noise": np.array(model.noise),
        "concentration": 1.0,
        "log_likelihood": 0.0,
    }


class Buffet(mcmc.Sampler):
    """The offset and the levels have normal priors with deviations `reach` (D,), and the noise
    an inverse Wishart one of the diagonal scale `scatter` (D,). All runs begin at `start`."""

    monitored = ("n_chains", "concentration", "log_likelihood")

    def __init__(
        self, signal: Signal, reach: Floats, scatter: Floats, most: int, start: State
    ) -> None:
        self.signal, self.reach, self.scatter = signal, reach, scatter
        self.most, self.start = most, start
        self.harmonic = float((1 / np.arange(1, len(signal.y) + 1)).sum())
        self._holed = np.flatnonzero(np.isnan(signal.y).any(1))
        self.identity = mcmc.digest(signal.y, signal.offsets, signal.is_full, reach, scatter, most)

    def init(self, rng: np.random.Generator) -> State:
        return dict(self.start)

    def step(self, state: State, rng: np.random.Generator, temperature: float) -> State:
        """Each move puts new arrays in the state, so the runs can share their start."""
        self._redraw_paths(state, rng, temperature)
        fitted = state["offset"] + state["paths"].T @ state["levels"]
        y = fitted + self._completed(self.signal.y - fitted, state["noise"], rng)
        self._redraw_rates(state, rng)
        residuals = self._redraw_levels(state, y, rng, temperature)
        self._redraw_noise(state, residuals, rng, temperature)
        births = self._births(state, temperature)
        for _ in range(_JUMPS):
            residuals = self._jump(state, births, residuals, rng)
        state["log_likelihood"] = births.log_density(residuals)
        return state

    def record(self, state: State) -> Mapping[str, Any]:
        kept = {name: value for name, value in state.items() if name != "paths"}
        return {"n_chains": len(state["paths"]), "steps_on": state["paths"].sum(1), **kept}

    def _redraw_paths(self, state: State, rng: np.random.Generator, temperature: float) -> None:
        if len(state["paths"]) == 0:
            return
        problem = Problem(as_model(state), self.signal.sequences)
        states = state["paths"].copy().T
        paths = Paths(problem, states)
        for block in choose_blocks(problem.sizes, rivalry(problem), BLOCK_STATES, rng):
            before = states[:, block]
            paths.redraw(block, rng, temperature)
            # A chain that is never on is not in the state: such a draw is a refused proposal.
            if not states[:, block].any(0).all():
                states[:, block] = before
                paths = Paths(problem, states)
        state["paths"] = states.T

    def _completed(self, residuals: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """With a draw for each gap, given the rest of its row."""
        length = max(1, _PIECE_NUMBERS // noise.size)
        for rows in (self._holed[at : at + length] for at in range(0, len(self._holed), length)):
            seen, draws = ~np.isnan(residuals[rows]), rng.standard_normal((len(rows), len(noise)))
            if noise.ndim == 1:
                draws *= np.sqrt(noise)
            else:
                draws = draws @ np.linalg.cholesky(noise).T
                known = np.where(seen[:, None] & seen[..., None], noise, np.eye(len(noise)))
                misses = np.where(seen, residuals[rows] - draws, 0)
                draws += np.linalg.solve(known, misses[..., None])[..., 0] @ noise
            residuals[rows] = np.where(seen, residuals[rows], draws)
        return residuals

    def _redraw_rates(self, state: State, rng: np.random.Generator) -> None:
        now = state["paths"] > 0
        before = np.roll(now, 1, 1) & ~self.signal.opens
        n_on, n_before, stays = (np.count_nonzero(own, 1) for own in (now, before, now & before))
        starts, stops = n_on - stays, n_before - stays
        state["switch_on"] = rng.beta(starts, 1 + now.shape[1] - n_before - starts)
        state["switch_off"] = rng.beta(1 + stops, 1 + stays)
        rate = CONCENTRATION_RATE + self.harmonic
        state["concentration"] = float(rng.gamma(CONCENTRATION_SHAPE + len(now)) / rate)

    def _redraw_levels(
        self, state: State, y: Floats, rng: np.random.Generator, temperature: float
    ) -> Floats:
        """Returns the residuals. On the axes of the paths and of the noise, all is independent."""
        x = np.vstack([np.ones(len(y)), state["paths"]])
        noise = np.diag(state["noise"]) if state["noise"].ndim == 1 else state["noise"]
        sizes, rows = np.linalg.eigh(x @ x.T)
        variances, columns = np.linalg.eigh(temperature * noise / self.reach / self.reach[:, None])
        precisions = sizes.clip(0)[:, None] / variances + 1
        pulls = rows.T @ (x @ y / self.reach) @ columns / variances
        drawn = pulls / precisions + rng.standard_normal(pulls.shape) / np.sqrt(precisions)
        weights = rows @ drawn @ columns.T * self.reach
        state["offset"], state["levels"] = weights[0], weights[1:]
        return np.asarray(y - x.T @ weights)

    def _redraw_noise(
        self, state: State, residuals: Floats, rng: np.random.Generator, temperature: float
    ) -> None:
        n_steps, n_dims = residuals.shape
        scatter = np.diag(self.scatter) + residuals.T @ residuals / temperature
        degrees = SPARE_DEGREES + n_steps / temperature
        if not self.signal.is_full:
            state["noise"] = scatter.diagonal() / rng.chisquare(degrees + 1, n_dims)
            return
        # Bartlett's decomposition.
        factor = np.tril(rng.standard_normal((n_dims, n_dims)), -1)
        factor += np.diag(np.sqrt(rng.chisquare(degrees + n_dims - np.arange(n_dims))))
        root = np.linalg.solve(factor, np.linalg.cholesky(scatter).T)
        state["noise"] = root.T @ root

    def _births(self, state: State, temperature: float) -> Births:
        return Births(self.signal, self.reach, state["noise"], temperature)

    def _jump(
        self, state: State, births: Births, residuals: Floats, rng: np.random.Generator
    ) -> Floats:
        """A birth or a death, by reversible jump. Returns the new residuals."""
        frailties = births.frailties(state["paths"], state["levels"])
        if rng.random() < 0.5:
            if len(frailties) == self.most:
                return residuals
            chain, weight = births.propose(residuals, rng)
            own = births.frailties(chain.path[None], chain.level[None])[0]
            odds = weight + self._log_odds(state, own / (own + frailties.sum()))
            if not (chain.path.any() and mcmc.accepts(odds, rng)):
                return residuals
            for name, value in zip(_PER_CHAIN, chain, strict=True):
                state[name] = np.concatenate([state[name], [value]])
            return residuals - np.outer(chain.path, chain.level)
        if len(frailties) == 0:
            return residuals
        m = int((frailties / rng.exponential(size=len(frailties))).argmax())
        chain = Chain(*(state[name][m] for name in _PER_CHAIN))
        without = residuals + np.outer(chain.path, chain.level)
        odds = self._log_odds(state, frailties[m] / frailties.sum())
        if not births.lets_die(chain, without, -odds - math.log1p(-rng.random())):
            return residuals
        state.update({name: np.delete(state[name], m, 0) for name in _PER_CHAIN})
        return without

    def _log_odds(self, state: State, chance: float) -> float:
        """Of a birth, apart from the chain's weight. A death would pick it with this `chance`."""
        return math.log(state["concentration"] * chance)


def sampler_for(signal: Signal, most: int, start: State) -> Buffet:
    """With priors that scale with the data, which is in standard units."""
    reach = (np.nanmax(signal.y, 0) - np.nanmin(signal.y, 0)) / 2
    # With few columns, a narrow prior gives much weight to chains too faint to be seen.
    reach *= 8 ** (1 / len(reach))
    # A scale that grows with the steps keeps the noise above a coarse signal's floors.
    scatter = signal.floors * (len(signal.y) if signal.is_coarse else 1) + 1e-4
    return Buffet(signal, reach, scatter, most, start)
