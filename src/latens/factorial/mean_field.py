"""Structured mean field: the chains are taken to be independent, but each keeps its dynamics."""

from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, Ints, padded, read_only
from latens.errors import ModelError
from latens.factorial.blocks import likely_path
from latens.factorial.kernels.sums import add_levels
from latens.factorial.lattice import Evidence
from latens.factorial.problem import Problem, evidence_of, normals, weigh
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
        noise = problem.noise
        self._densities = [
            normals(own, np.broadcast_to(noise, (len(own), *noise.shape))) for own in problem.levels
        ]
        self._centred = normals(np.zeros((1, len(noise))), noise[None])
        self._fits = np.empty((problem.n_steps, padded(1)))
        flat = [np.full((problem.n_steps, k), 1 / k) for k in problem.sizes]
        self.probs = flat if start is None else [np.array(own, float, order="C") for own in start]
        self.moves = [np.zeros((k, k)) for k in problem.sizes]
        self._costs = np.full(len(problem.sizes), np.inf)
        self._residuals = problem.rows.copy()
        for levels, probs in zip(problem.levels, self.probs, strict=True):
            add_levels(self._residuals, -levels, probs)
        self.bound, self.history = -np.inf, list[float]()

    def update(self, chain: int, temperature: float = 1.0, counting: bool = False) -> float:
        """Give a chain its best distribution, given the others. Returns the largest change."""
        levels = self.problem.levels[chain]
        add_levels(self._residuals, levels, self.probs[chain])
        evidence = evidence_of(self._densities[chain], self._residuals, temperature)
        score, change = self._smooth(chain, evidence, counting)
        add_levels(self._residuals, -levels, self.probs[chain])
        if temperature == 1:
            self.bound = score - float(np.delete(self._costs, chain).sum())
            self._centred.write_log_density(read_only(self._residuals), self._fits)
            self._costs[chain] = self._fits[:, 0].sum() - score
        else:
            self.bound, self._costs[chain] = -np.inf, np.inf
        return change

    def _smooth(self, chain: int, evidence: Evidence, counting: bool) -> tuple[float, float]:
        problem, old = self.problem, self.probs[chain]
        new = np.empty_like(old)

        def read(start: int, joint: Floats) -> None:
            new[start : start + len(joint)] = joint[:, : new.shape[1]]

        score, moves = problem.lattice([chain]).smooth(evidence, problem.opens, read, counting)
        self.probs[chain] = new
        if counting:
            self.moves[chain] = moves[0]
        return score, float(abs(new - old).max(initial=0))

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
