"""Exact inference: one lattice of all the chains."""

import math
from functools import cached_property

import numpy as np

from latens.arrays import Floats, Ints, log, read_only
from latens.errors import ModelError
from latens.factorial.lattice import Reader
from latens.factorial.problem import Problem, Weighted, evidence_of, normals

MOST_JOINT_STATES = 1 << 18
MOST_HELD = 1 << 24
"""Joint states times the root of the steps, or times a state's parameters: about 1 GB."""

_NEGLIGIBLE = 1e-15


def obstacle(problem: Problem) -> str | None:
    """Why exact inference is refused, if it is."""
    n_joint, n_steps = problem.n_joint, problem.n_steps
    if n_joint > MOST_JOINT_STATES:
        count = f"{n_joint:,}" if n_joint < 1e15 else f"about 1e{math.log10(n_joint):.0f}"
        return f"the chains have {count} joint states, and the limit is {MOST_JOINT_STATES:,}"
    held = n_joint * max(math.isqrt(n_steps), problem.noise.size)
    if held > MOST_HELD:
        return (
            f"{n_joint:,} joint states over this data need {held:,} numbers at once, and the "
            f"limit is {MOST_HELD:,}"
        )
    return None


class Exact:
    def __init__(self, problem: Problem) -> None:
        if reason := obstacle(problem):
            raise ModelError(f"exact inference is out of reach: {reason}; use method='auto'")
        self.problem, self.lattice = problem, problem.lattice(range(len(problem.sizes)))
        self.states = states = self.lattice.layout.states
        self._means, self._noise = problem.means_at(states), problem.noise_at(states)
        self.densities = normals(self._means, self._noise)
        self.given = evidence_of(self.densities, problem.rows), problem.opens

    def log_likelihood(self) -> float:
        return float(self.lattice.scores(*self.given).sum())

    @cached_property
    def _gains(self) -> Floats:
        """Each chain's part of each joint state's variances, then those times its means."""
        parts = zip(self.problem.spreads or (), self.states.T, strict=True)
        gains = np.stack([spread[own] / self._noise for spread, own in parts], 1)
        return np.stack([gains, gains * self._means[:, None]], 1).reshape(len(gains), -1)

    def _shares(self, start: int, joint: Floats, out: Floats) -> None:
        problem, steps = self.problem, slice(start, start + len(joint))
        if problem.noise.ndim == 1:
            gains, means = (
                (joint @ self._gains).reshape(len(joint), 2, *out.shape[1:]).swapaxes(0, 1)
            )
            np.copyto(
                out, gains * problem.rows[steps, None] - means, where=problem.observed[steps, None]
            )
            return
        at, states = np.nonzero(joint > _NEGLIGIBLE)
        shares = problem.shares(start + at, self.states[states])
        np.add.at(out, at, shares * joint[at, states, None, None])

    def reader(self) -> tuple[Reader, Floats, Floats | None]:
        """One that fills in the stacked marginals (T, S), and any `Problem.shares`."""
        problem = self.problem
        probs = np.empty((problem.n_steps, problem.firsts[-1]))
        shape = problem.n_steps, len(problem.sizes), problem.y.shape[1]
        shares = None if problem.spreads is None else np.zeros(shape)

        def read(start: int, joint: Floats) -> None:
            self.lattice.layout.marginals(joint, probs[start : start + len(joint)])
            if shares is not None:
                self._shares(start, joint, shares[start : start + len(joint)])

        return read, probs, shares

    def filter(self) -> tuple[Floats, Floats | None, float]:
        read, probs, shares = self.reader()
        return probs, shares, self.lattice.filter(*self.given, read)

    def smooth(self) -> tuple[Floats, Floats | None, float]:
        read, probs, shares = self.reader()
        return probs, shares, self.lattice.smooth(*self.given, read)[0]

    def step(self, before: Weighted | None, row: Floats, step: int) -> tuple[Weighted, float]:
        """For a stream: the joint states after one more row, and that row's score."""
        logs = self.lattice.log_initial if before is None else self.lattice.moved(before.logs)
        fits = np.empty((1, len(logs)))
        self.densities.write_log_density(read_only(row), fits)
        return Weighted(self.states, logs).given(fits[0])

    def lasts(self) -> list[Weighted]:
        """The filtered joint states at the end of each sequence that is not empty."""
        found: list[Weighted] = []

        def read(start: int, joint: Floats) -> None:
            ends = self.problem.opens[start + 1 :][: len(joint)]
            found.extend(Weighted(self.states, logs) for logs in log(joint[ends]))

        self.lattice.filter(*self.given, read)
        return found

    def viterbi(self) -> tuple[Ints, float]:
        path, score = self.lattice.viterbi(*self.given)
        return self.states[path], score

    def draw(self, n: int, rng: np.random.Generator) -> Ints:
        return self.states[self.lattice.draw(*self.given, n, rng)[0]]
