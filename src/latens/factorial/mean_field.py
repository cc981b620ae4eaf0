"""Structured mean field: the chains are taken to be independent, but each keeps its dynamics."""

from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, padded, read_only
from latens.errors import ModelError
from latens.factorial.problem import Problem, evidence_of, normals
from latens.progress import Progress

MOST_SWEEPS = 100
TOLERANCE = 1e-4
"""Sweeps end when no probability moves by more than this."""


class MeanField:
    """`probs` holds each chain's marginals (T, K). `bound` is true after one whole sweep.

    The bound is the log-density of the mean residual, less a cost for each chain: its divergence
    from its prior, and the variance of its contribution. Only its own update changes a cost.
    """

    def __init__(self, problem: Problem, start: Sequence[Floats] | None = None) -> None:
        if problem.spreads is not None:
            raise ModelError("mean field needs a model without state_noise")
        self.problem, self._chains = problem, range(len(problem.sizes))
        noise = problem.noise
        self._densities = [
            normals(own, np.broadcast_to(noise, (len(own), *noise.shape))) for own in problem.levels
        ]
        self._centred = normals(np.zeros((1, len(noise))), noise[None])
        self._fits = np.empty((problem.n_steps, padded(1)))
        flat = [np.full((problem.n_steps, k), 1 / k) for k in problem.sizes]
        self.probs = flat if start is None else [np.array(own, order="C") for own in start]
        self.moves = [np.zeros((k, k)) for k in problem.sizes]
        self._costs = np.full(len(problem.sizes), np.inf)
        self._residuals = problem.rows - sum(map(np.dot, self.probs, problem.levels))
        self.bound, self.history = -np.inf, list[float]()

    def update(self, chain: int, temperature: float = 1.0, counting: bool = False) -> float:
        """Give a chain its best distribution, given the others. Returns the largest change."""
        problem, old = self.problem, self.probs[chain]
        levels, new = problem.levels[chain], np.empty_like(old)
        left = self._residuals + np.dot(old, levels)

        def read(start: int, joint: Floats) -> None:
            new[start : start + len(joint)] = joint[:, : len(levels)]

        evidence = evidence_of(self._densities[chain], left, temperature)
        score, moves = problem.lattice([chain]).smooth(evidence, problem.opens, read, counting)
        self.probs[chain], self._residuals = new, left - np.dot(new, levels)
        if counting:
            self.moves[chain] = moves[0]
        if temperature == 1:
            self.bound = score - float(np.delete(self._costs, chain).sum())
            self._centred.write_log_density(read_only(self._residuals), self._fits)
            self._costs[chain] = self._fits[:, 0].sum() - score
        else:
            self.bound, self._costs[chain] = -np.inf, np.inf
        return float(abs(new - old).max(initial=0))

    def sweep(self, temperature: float = 1.0, counting: bool = False) -> float:
        change = max(self.update(chain, temperature, counting) for chain in self._chains)
        if temperature == 1:
            self.history.append(self.bound)
        return change

    def settle(self, sweeps: int = MOST_SWEEPS) -> None:
        with Progress() as progress:
            for done in range(sweeps):
                if self.sweep() < TOLERANCE:
                    break
                progress.update("mean field: sweep {}, bound {:g}", done + 1, self.bound)


def solve(problem: Problem) -> MeanField:
    """From nothing."""
    field = MeanField(problem)
    for temperature in np.geomspace(30, 1, 10):
        field.sweep(temperature)
    field.settle()
    return field
