"""Structured mean field: the chains are taken to be independent, but each keeps its dynamics."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from latens.arrays import Floats, Ints
from latens.errors import ModelError
from latens.factorial.blocks import likely_path
from latens.factorial.kernels.sums import copy_changed
from latens.factorial.lattice import Evidence
from latens.factorial.problem import Problem, weigh
from latens.factorial.residuals import PlainResiduals, WhiteResiduals, residuals_of
from latens.progress import Progress

MOST_SWEEPS = 100
TOLERANCE = 1e-4
"""Sweeps end when no probability moves by more than this,"""
LEAST_GAIN = 1e-8
"""or when the bound gains less than this for each step of each chain."""


class MeanField:
    """`probs` holds each chain's marginals (T, K). `bound` is true after one whole sweep.

    The bound is the log-density of the mean residual, less a cost for each chain: its divergence
    from its prior, and the variance of its contribution. Only its own update changes a cost.
    """

    def __init__(self, problem: Problem, start: Sequence[Floats] | None = None) -> None:
        self.problem, self._chains = problem, range(len(problem.sizes))
        if start is None:
            start = [np.full((problem.n_steps, k), 1 / k) for k in problem.sizes]
        self.probs = [np.array(own, float, order="C") for own in start]
        self.moves = [np.zeros((k, k)) for k in problem.sizes]
        self._costs = np.full(len(problem.sizes), np.inf)
        self.bound, self.history = -np.inf, list[float]()

    @cached_property
    def _left(self) -> WhiteResiduals | PlainResiduals:
        return residuals_of(self.problem, self.probs)

    def update(self, chain: int, temperature: float = 1.0, counting: bool = False) -> float:
        """Give a chain its best distribution, given the others. Returns the largest change."""
        left, old = self._left, self.probs[chain]
        score, change = self._smooth(chain, left.take_out(chain, old, temperature), counting)
        fit = left.put_back(chain, old, self.probs[chain])
        if temperature == 1:
            self.bound = left.constant + score - float(np.delete(self._costs, chain).sum())
            self._costs[chain] = fit - score
        else:
            self.bound, self._costs[chain] = -np.inf, np.inf
        return change

    def _smooth(self, chain: int, evidence: Evidence, counting: bool) -> tuple[float, float]:
        problem, old = self.problem, self.probs[chain]
        new, changes = np.empty_like(old), [0.0]

        def read(start: int, joint: Floats) -> None:
            steps = slice(start, start + len(joint))
            changes.append(copy_changed(joint, old[steps], new[steps]))

        score, moves = problem.lattice([chain]).smooth(evidence, problem.opens, read, counting)
        self.probs[chain] = new
        if counting:
            self.moves[chain] = moves[0]
        return score, max(changes)

    def shares(self) -> Floats | None:
        """As `Problem.shares`, in expectation."""
        return None

    def sweep(self, temperature: float = 1.0, counting: bool = False) -> float:
        change = max(self.update(chain, temperature, counting) for chain in self._chains)
        if temperature == 1:
            self.history.append(self.bound)
        return change

    def settle(self, sweeps: int = MOST_SWEEPS) -> None:
        least_gain = LEAST_GAIN * self.problem.n_steps * len(self.probs)
        with Progress() as progress:
            for done in range(sweeps):
                before = self.bound
                if self.sweep() < TOLERANCE or abs(self.bound - before) < least_gain:
                    break
                progress.update("mean field: sweep {}, bound {:g}", done + 1, self.bound)


class UnevenField(MeanField):
    """For states with variances of their own, where E log p(y | states) has no closed form.

    The least variance of each chain joins the shared noise. The rest of a state's is written as
    its deviation times a standard normal u, and the u of all chains are jointly normal, but
    independent of the states. That is a true bound, and exact where the states are certain.
    """

    _residuals: Floats
    _variances: Floats

    def __init__(self, problem: Problem, start: Sequence[Floats] | None = None) -> None:
        if problem.noise.ndim == 2:
            raise ModelError(
                "mean field has no bound for state_noise together with covariances; use "
                "method='auto', or give variances alone"
            )
        super().__init__(problem, start)
        spreads = problem.spreads or []
        self._floor = problem.noise + sum(own.min(0) for own in spreads)
        self._deviations = [np.sqrt(own - own.min(0)) for own in spreads]
        self._penalties = np.zeros(len(spreads))

    def _summary(self, chain: int) -> tuple[Floats, ...]:
        """Each (T, D): the mean level and deviation; u's mean and variance before the data."""
        probs, levels = self.probs[chain], self.problem.levels[chain]
        level, deviation = probs @ levels, probs @ self._deviations[chain]
        a, b = levels - level[:, None], self._deviations[chain] - deviation[:, None]
        aa, ab, bb = (
            np.einsum("tk,tkd->td", probs, own) / self._floor for own in (a * a, a * b, b * b)
        )
        cost = (np.log1p(bb) + aa - ab * ab / (1 + bb)) / 2
        self._penalties[chain] = cost[self.problem.observed].sum()
        return level, deviation, -ab / (1 + bb), 1 / (1 + bb)

    def _shift(self, chain: int, sign: float) -> tuple[Floats, ...]:
        level, deviation, centre, variance = summary = self._summary(chain)
        self._residuals -= sign * (level + deviation * centre)
        self._variances = np.maximum(self._variances + sign * deviation**2 * variance, self._floor)
        return summary

    def _total(self) -> None:
        self._residuals = self.problem.rows.copy()
        self._variances = np.broadcast_to(self._floor, self._residuals.shape)
        for chain in self._chains:
            self._shift(chain, 1)

    def update(self, chain: int, temperature: float = 1.0, counting: bool = False) -> float:
        if chain == 0:
            self._total()
        pulls, variances = self._residuals / self._variances, self._variances
        level, deviation, centre, variance = self._shift(chain, -1)
        gain = deviation * variance
        a = self.problem.levels[chain][:, None] - level
        b = self._deviations[chain][:, None] - deviation
        shift = a + b * (centre + gain * pulls)
        terms = (shift**2 + b**2 * (variance - gain**2 / variances)) / (2 * self._floor)
        fits = np.nansum(shift * pulls - terms - b * gain / variances, 2).T / temperature

        def evidence(start: int, stop: int, out: Floats) -> None:
            out[:, : fits.shape[1]] = fits[start:stop]

        score, change = self._smooth(chain, evidence, counting)
        self._costs[chain] = (self.probs[chain] * fits).sum() - score
        self._shift(chain, 1)
        fit = weigh(self._residuals, self._variances)[1].sum()
        self.bound = float(fit - self._penalties.sum() - self._costs.sum())
        return change

    def shares(self) -> Floats:
        pulls = np.nan_to_num(self._residuals / self._variances)
        out = []
        for chain, spread in enumerate(self.problem.spreads or ()):
            _, deviation, centre, variance = self._summary(chain)
            out.append(deviation * centre + (deviation**2 * variance + spread.min(0)) * pulls)
        return np.stack(out, 1)


def solve(problem: Problem, path: Ints | None = None) -> MeanField:
    """From a likely path (T, M). From a flat start, even annealed, explaining away traps it."""
    path = likely_path(problem) if path is None else path
    start = [np.eye(size)[own] for size, own in zip(problem.sizes, path.T, strict=True)]
    field = (MeanField if problem.spreads is None else UnevenField)(problem, start)
    field.settle()
    return field
