"""Changing a few chains' whole paths at once, while the other chains stay as they are."""

from collections.abc import Iterator, Sequence

import numpy as np

from latens.arrays import Floats, Ints
from latens.factorial.beam import Beam
from latens.factorial.lattice import Evidence
from latens.factorial.problem import Problem, add_states, evidence_of, normals, weigh
from latens.progress import Progress

BLOCK_STATES = 16
_MOST_PAIR_STATES = 4096
_PIECE_NUMBERS = 1 << 15
_SETTLED = 2e-5
_MOST_ROUNDS, _PATIENCE = 30, 2


def rivalry(problem: Problem) -> Floats:
    """How well each chain's moves can stand in for another's, from 0 to 1, (M, M)."""
    steps = [own[1:] if len(own) > 1 else own for own in problem.white_levels()]
    white = np.vstack(steps)
    products, firsts = abs(white @ white.T), np.cumsum([0, *map(len, steps)])[:-1]
    alike = 2 * products / (products.diagonal() + products.diagonal()[:, None] + 1e-300)
    return np.asarray(np.maximum.reduceat(np.maximum.reduceat(alike, firsts), firsts, 1))


def choose_blocks(
    sizes: Sequence[int], rivals: Floats, most_states: int, rng: np.random.Generator
) -> Iterator[list[int]]:
    """Random blocks that cover the chains, and that tend to hold rivals. Each is at least a pair.

    They do not depend on the states, so choosing them leaves the posterior as it is.
    """
    waiting, lengths = np.ones(len(sizes), bool), np.array(sizes)
    for first in rng.permutation(len(sizes)).tolist():
        block, n_states = [first], sizes[first]
        while waiting[first]:
            limit = most_states if len(block) > 1 else max(most_states, _MOST_PAIR_STATES)
            chances = (rivals[block].max(0) ** 4 + 1e-3) * np.where(waiting, 1, 0.1)
            chances[block], chances[lengths * n_states > limit] = 0, 0
            if chances.any():
                block.append(int((chances / rng.exponential(size=len(sizes))).argmax()))
                n_states *= sizes[block[-1]]
            else:
                waiting[block] = False
                yield sorted(block)


class Paths:
    """A path for each chain: `states` (T, M), which the moves change in place."""

    def __init__(self, problem: Problem, states: Ints) -> None:
        self.problem, self.states = problem, states
        self._residuals = add_states(problem.rows.copy(), [-own for own in problem.levels], states)

    def _evidence(self, block: Sequence[int], temperature: float) -> Evidence:
        """Take the block out of the residuals, and give the evidence for its joint states."""
        problem = self.problem
        add_states(self._residuals, problem.levels, self.states[:, block], block)
        joint, left = problem.lattice(block).layout.states, self._residuals
        means = problem.means_at(joint, block)
        if problem.spreads is None:
            return evidence_of(normals(means, problem.noise_at(joint)), left, temperature)
        others = [m for m in range(len(problem.sizes)) if m not in block]
        own = sum(problem.spreads[m][k] for m, k in zip(block, joint.T, strict=True))
        length = max(1, _PIECE_NUMBERS // np.size(own))

        def write(start: int, stop: int, out: Floats) -> None:
            for first in range(start, stop, length):
                steps = slice(first, min(first + length, stop))
                noise = problem.noise_at(self.states[steps, others], others)[:, None] + own
                densities = weigh(left[steps, None] - means, noise)[1]
                out[first - start : steps.stop - start] = densities / temperature

        return write

    def _put(self, block: Sequence[int], joint: Ints) -> None:
        layout = self.problem.lattice(block).layout
        self.states[:, block] = layout.states.take(joint, 0)
        add_states(self._residuals, [-self.problem.means_at(layout.states, block)], joint[:, None])

    def redraw(
        self, block: Sequence[int], rng: np.random.Generator, temperature: float = 1.0
    ) -> None:
        """A Gibbs move: draw the block's paths from their posterior, given the others."""
        evidence, lattice = self._evidence(block, temperature), self.problem.lattice(block)
        self._put(block, lattice.draw(evidence, self.problem.opens, 1, rng)[0][0])

    def improve(self, block: Sequence[int]) -> None:
        """Give the block its best paths, given the others."""
        evidence, lattice = self._evidence(block, 1.0), self.problem.lattice(block)
        self._put(block, lattice.viterbi(evidence, self.problem.opens)[0])

    def climb(self) -> None:
        """Improve blocks until a few rounds in a row change next to nothing."""
        rivals, rng, idle = rivalry(self.problem), np.random.default_rng(0), 0
        with Progress() as progress:
            for done in range(_MOST_ROUNDS):
                before = self.states.copy()
                for block in choose_blocks(self.problem.sizes, rivals, BLOCK_STATES, rng):
                    self.improve(block)
                idle = idle + 1 if (before != self.states).sum() <= _SETTLED * before.size else 0
                if idle == _PATIENCE:
                    break
                progress.update("improving the path: round {}", done + 1)


def climbed(problem: Problem, states: Ints) -> Ints:
    paths = Paths(problem, np.array(states, order="F"))
    paths.climb()
    return np.ascontiguousarray(paths.states)


def likely_path(problem: Problem, width: int | None = None) -> Ints:
    """A beam's best path (T, M), improved block by block."""
    return climbed(problem, Beam(problem, None, width, summing=False).search()[0])
