"""The data under its family, and the HMM's passes over it."""

from functools import cache, cached_property
from typing import cast

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions import Emission
from latens.emissions.base import Rows, select_rows
from latens.hdp.conjugate import Conjugate, Evidence, Tempered
from latens.hdp.kernels import hierarchy
from latens.hmm import repeated, tasks
from latens.hmm.chain import Chain, Form
from latens.hmm.passes import run
from latens.hmm.pattern import Pattern
from latens.hmm.steps import NONE
from latens.hmm.trellis import Job

_DENSE = Form()
_WORTH_THREADS = 120_000
_STRETCHES, _STRETCH_ROWS = 80, 250


class Problem:
    """`moves` is (K + 1, K): the transitions and, last, the initial distribution. Its rows may sum
    to less than 1. A `margin` is the one that the last similar pass returned, or 0."""

    def __init__(self, family: Conjugate, rows: Rows, offsets: Ints, labels: Ints = NONE) -> None:
        self.family, self.rows, self.offsets, self.labels = family, rows, offsets, labels

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def constant(self) -> float:
        return self.family.constant(self.rows)

    @property
    def work(self) -> int:
        """A measure of what a pass costs for each state."""
        return len(self) * (self.family.size + 20)

    @property
    def most_threads(self) -> int | None:
        """On small data, threads would mostly wait for Python."""
        return 1 if self.work < _WORTH_THREADS else None

    def weighed(self, weight: float) -> "Problem":
        """The same, if each row counted for so much."""
        if weight == 1:
            return self
        return Problem(Tempered(self.family, weight), self.rows, self.offsets)

    def part(self, rows: Ints, labels: Ints = NONE) -> "Problem":
        """Some rows, as one sequence."""
        offsets = np.array([0, len(rows)])
        return Problem(self.family, select_rows(self.rows, rows), offsets, labels)

    def sample(self) -> "Problem":
        """Stretches from all over long data, or all of short data."""
        if len(self) <= _STRETCHES * _STRETCH_ROWS:
            return self
        firsts = np.linspace(0, len(self) - _STRETCH_ROWS, _STRETCHES).astype(np.int64)
        rows = (firsts[:, None] + np.arange(_STRETCH_ROWS)).ravel()
        cuts = np.arange(_STRETCHES + 1) * _STRETCH_ROWS
        offsets = np.union1d(cuts, rows.searchsorted(self.offsets))
        return Problem(self.family, select_rows(self.rows, rows), offsets)

    def completed(self, evidence: Evidence, path: Ints, rng: np.random.Generator) -> "Problem":
        rows = evidence.completed(self.rows, path, rng)
        return self if rows is self.rows else Problem(self.family, rows, self.offsets)

    def tally(self, path: Ints, n_states: int) -> tuple[Floats, Floats]:
        """A path's sums, and its counts of moves."""
        counts = np.zeros((n_states + 1, n_states))
        hierarchy.count_moves(path, self.offsets, counts)
        return self.family.sums(self.rows, path, n_states), counts

    def job(self, evidence: Evidence, moves: Floats) -> Job:
        chain = Chain(moves[-1], _every_move(moves.shape[1]), moves[:-1].ravel(), _DENSE)
        return Job(chain, cast(Emission, evidence), self.rows, NONE, self.offsets, self.labels)

    def expect(
        self, evidence: Evidence, moves: Floats, margin: int = 0
    ) -> tuple[float, Floats, Floats, int]:
        """The logarithm of the paths' total weight, the expected `tally`, and the margin."""
        job, n_states = self.job(evidence, moves), moves.shape[1]
        total, (firsts, made, sums), used = repeated.expect(
            job, repeated.short_batch(job), margin or None
        )
        counts = np.concatenate([made, firsts[:n_states]]).reshape(moves.shape)
        return total, sums[:, :n_states].T.copy(), counts, used or 0

    def smooth(self, evidence: Evidence, moves: Floats) -> Floats:
        probs = np.empty((len(self.rows), moves.shape[1]))
        run(self.job(evidence, moves), tasks.Smooth(probs))
        return probs

    def draw(
        self, evidence: Evidence, moves: Floats, rng: np.random.Generator, margin: int = 0
    ) -> tuple[float, Ints, int]:
        """As `expect`, with a path in place of the tally."""
        job, key = self.job(evidence, moves), int(rng.bit_generator.random_raw()) >> 1
        total, path, used = repeated.draw(job, repeated.short_batch(job), margin or None, key)
        return total, path, used or 0


@cache
def _every_move(n_states: int) -> Pattern:
    return Pattern(1, n_states, *np.divmod(np.arange(n_states**2), n_states))
