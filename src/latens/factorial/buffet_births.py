"""Proposing a new chain for the buffet's sampler, and weighing a chain against none."""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.factorial.lattice import Evidence, Lattice
from latens.factorial.learn_data import Signal
from latens.factorial.learn_em import whitener

_WINDOWS = (1, 8, 64)
_FAINT = np.array([1, 0.1, 0.01, 0.001])
"""Variances of proposed levels near zero, in units of the noise."""
_FROM_PRIOR, _FROM_ZERO, _FROM_DATA = 0.2, 0.4, 0.4
_OFF_POWER = 0.4
_MOST_WINDOWS = 64


class Chain(NamedTuple):
    path: Array
    level: Floats
    switch_on: float
    switch_off: float


class Births:
    """A new chain's rates and level come from a proposal, and its path from its posterior.

    Its weight is prior over proposal, times the likelihood ratio summed over all its paths.
    """

    def __init__(self, signal: Signal, reach: Floats, noise: Floats, temperature: float) -> None:
        self._opens, self._reach = np.append(signal.opens, True), reach
        self._whitener, self._temperature = whitener(noise), temperature
        self._log_scale = float(np.log(self._whitener.diagonal()).sum())
        self._on_power = 1 / (1 + math.log(len(signal.y)))

    def log_density(self, residuals: Floats) -> float:
        white = residuals @ self._whitener
        constant = len(white) * self._log_scale - white.size * math.log(math.tau) / 2
        return float(constant - np.vdot(white, white) / 2)

    def frailties(self, paths: Array, levels: Floats) -> Floats:
        """How often, in proportion, each chain is put up for death: the faint ones most."""
        return np.asarray(1 / (10 + paths.sum(1) * ((levels @ self._whitener) ** 2).sum(1)))

    def _mixture(self, residuals: Floats) -> tuple[Floats, Floats, Floats]:
        """Whitened centres, variances and weights: near zero, and the most striking windows."""
        n_steps, n_dims = residuals.shape
        centres, variances = [np.zeros((len(_FAINT), n_dims))], [_FAINT]
        sums = (residuals @ self._whitener).cumsum(0)
        for window in (own for own in _WINDOWS if own <= n_steps):
            means = np.diff(sums[window - 1 :: window], axis=0, prepend=0) / window
            n = min(_MOST_WINDOWS, 1 + len(means) // 20)
            centres.append(means[np.argpartition(-np.einsum("ij,ij->i", means, means), n - 1)[:n]])
            variances.append(np.full(n, 1 / window))
        shares = [_FROM_ZERO, *[_FROM_DATA / (len(centres) - 1)] * (len(centres) - 1)]
        weights = [np.full(len(own), s / len(own)) for own, s in zip(centres, shares, strict=True)]
        return np.vstack(centres), np.concatenate(variances), np.concatenate(weights)

    def _log_prior_over_proposal(
        self, chain: Chain, mixture: tuple[Floats, Floats, Floats]
    ) -> float:
        centres, variances, weights = mixture
        prior = -float(((chain.level / self._reach) ** 2).sum() / 2 + np.log(self._reach).sum())
        distances = ((chain.level @ self._whitener - centres) ** 2).sum(1) / variances
        near = np.log(weights) - (distances + centres.shape[1] * np.log(variances)) / 2
        proposal = np.logaddexp.reduce(
            near + self._log_scale, initial=prior + math.log(_FROM_PRIOR)
        )
        on = -self._on_power * math.log(chain.switch_on) - math.log(self._on_power)
        off = (1 - _OFF_POWER) * math.log(chain.switch_off) - math.log(_OFF_POWER)
        return float(prior - proposal + on + off)

    def _ratios(self, chain: Chain, residuals: Floats) -> Floats:
        """Each step's log-likelihood with the chain on, less that with it off."""
        white = chain.level @ self._whitener
        pulls = residuals @ (self._whitener @ white)
        return np.asarray((pulls - white @ white / 2) / self._temperature)

    def _given(self, chain: Chain, ratios: Floats) -> tuple[Lattice, Evidence]:
        a, b = chain.switch_on, chain.switch_off

        def write(start: int, stop: int, out: Floats) -> None:
            out[:] = 0
            out[:, 1] = ratios[start:stop]

        return Lattice([np.array([1 - a, a])], [np.array([[1 - a, a], [b, 1 - b]])]), write

    def propose(self, residuals: Floats, rng: np.random.Generator) -> tuple[Chain, float]:
        """A chain, whose path may be empty, and the logarithm of its weight."""
        centres, variances, weights = mixture = self._mixture(residuals)
        level = rng.standard_normal(len(self._reach))
        if (k := int(weights.cumsum().searchsorted(rng.random()))) < len(weights):
            level = np.linalg.solve(self._whitener.T, centres[k] + math.sqrt(variances[k]) * level)
        else:
            level *= self._reach
        on, off = (1 - rng.random(2)) ** (1 / np.array([self._on_power, _OFF_POWER]))
        chain = Chain(np.empty(0), level, max(on, 1e-300), off)
        lattice, evidence = self._given(chain, self._ratios(chain, residuals))
        (path,), score = lattice.draw(evidence, self._opens, 1, rng)
        weight = score + self._log_prior_over_proposal(chain, mixture)
        return chain._replace(path=path.astype(np.int8)), weight

    def lets_die(self, chain: Chain, without: Floats, bar: float) -> bool:
        """Whether the logarithm of its weight is under `bar`, given the residuals `without` it."""
        ratios, on = self._ratios(chain, without), chain.path > 0
        bar -= self._log_prior_over_proposal(chain, self._mixture(without))
        # The present path is one term of the sum, and for most chains that settles it.
        a, b = chain.switch_on, chain.switch_off
        moves = np.bincount(2 * (np.roll(on, 1) & ~self._opens[:-1]) + on, minlength=4)
        if ratios @ on + moves @ np.log(np.maximum([1 - a, a, b, 1 - b], 1e-300)) > bar:
            return False
        lattice, evidence = self._given(chain, ratios)
        return bool(lattice.scores(evidence, self._opens).sum() < bar)
