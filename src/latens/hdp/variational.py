"""Mean-field inference for a given number of states.

The posterior is taken to be q(path) q(transitions) q(emissions), and the weights and settings
are point estimates. Given q(path), the best of the other two factors is conjugate. The bound is
then the marginal likelihood of the expected sums and counts, plus the entropy of q(path).
"""

from dataclasses import dataclass, replace

import numpy as np

from latens.arrays import Floats, Ints
from latens.hdp.conjugate import Evidence
from latens.hdp.kernels import hierarchy
from latens.hdp.partition import Partition, Summary, first_settings
from latens.hdp.problem import Problem

_FEWEST_ROWS = 0.5
"""A state with fewer is not in use."""


@dataclass
class Estimate(Summary):
    bound: float
    """On log p(data, weights, settings)."""
    margin: int = 0

    def reordered(self, order: Ints) -> "Estimate":
        with_last = np.append(order, len(order))
        counts, weights = self.counts[np.ix_(with_last, order)], self.weights[with_last]
        return replace(self, sums=self.sums[order], counts=counts, weights=weights)


def estimate(problem: Problem, summary: Summary, entropy: float = 0.0, margin: int = 0) -> Estimate:
    """The best that goes with the sums and counts of some q(path)."""
    sums, counts = summary.sums, summary.counts
    weights, settings = summary.weights.copy(), summary.settings.copy()
    bound = hierarchy.improve(counts, weights, settings, np.empty(len(weights))) + entropy
    bound += problem.family.log_marginals(sums).sum() + problem.constant
    return Estimate(sums, counts, weights, settings, float(bound), margin)


def from_path(problem: Problem, path: Ints, settings: Floats | None = None) -> Estimate:
    n_states = int(path.max()) + 1
    sums, counts = problem.tally(path, n_states)
    entries = np.append((counts > 0).sum(0) + 1e-9, 1)
    settings = first_settings() if settings is None else settings
    summary = Summary(sums, counts, entries / entries.sum(), settings)
    return estimate(problem, summary if summary.sizes.all() else summary.only(summary.sizes > 0))


def expected(problem: Problem, summary: Summary) -> tuple[Evidence, Floats]:
    """What q(path) is made of."""
    moves = np.empty(summary.counts.shape)
    hierarchy.expect_moves(summary.counts, summary.weights, summary.settings, moves)
    return problem.family.evidence(summary.sums, None), moves


def step(problem: Problem, summary: Summary) -> Estimate:
    """Update q(path), and then all else. From an `Estimate`, the bound cannot fall."""
    evidence, moves = expected(problem, summary)
    total, sums, counts, margin = problem.expect(evidence, moves, getattr(summary, "margin", 0))
    energy = np.vdot(evidence.factors(), sums) + np.vdot(np.log(moves), counts) + problem.constant
    updated = Summary(sums, counts, summary.weights, summary.settings)
    return estimate(problem, updated, total - energy, margin)


def climb(
    problem: Problem, start: Summary, most_steps: int, tolerance: float, goal: float = -np.inf
) -> Estimate:
    """Steps until they gain less than `tolerance`, or will clearly not reach `goal`."""
    reached = step(problem, start)
    for left in range(most_steps - 1, -most_steps, -1):
        if not (used := reached.sizes >= _FEWEST_ROWS).all():
            reached = step(problem, reached.only(used))
            continue
        if left <= 0:
            break
        before, reached = reached.bound, step(problem, reached)
        gain = reached.bound - before
        is_over = gain < tolerance or reached.bound + 2 * left * gain < goal
        if is_over and (reached.sizes >= _FEWEST_ROWS).all():
            break
    return reached


def draw(
    problem: Problem, current: Estimate, rng: np.random.Generator
) -> tuple[Problem, Partition]:
    """A path from q(path), and the data with its gaps filled to match."""
    evidence, moves = expected(problem, current)
    path = problem.draw(evidence, moves, rng, current.margin)[1]
    whole = problem.completed(evidence, path, rng)
    tally = whole.tally(path, current.n_states)
    return whole, Partition.of(
        Summary(*tally, current.weights.copy(), current.settings.copy()), path
    )


def filled(problem: Problem, rng: np.random.Generator) -> Problem:
    """The data with its gaps filled as one state would fill them."""
    alone = from_path(problem, np.zeros(len(problem), np.int64))
    return draw(problem, climb(problem, alone, 5, 0.1), rng)[0]
