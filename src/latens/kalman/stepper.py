"""Gaussian beliefs, one for each mode, moved and corrected a step at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, padded, read_only
from latens.kalman import jobs, passes
from latens.kalman.kernels import hindsight, stepping, switching
from latens.kalman.kernels.forward import Output
from latens.kalman.kernels.system import NOTHING, System, clear
from latens.kalman.results import with_infinities


class Mixture(NamedTuple):
    beliefs: Floats
    """(K, N + 3, N); see `matrices.belief_of`."""
    chances: Floats
    """(K + 1,); see `kernels.switching`."""

    @classmethod
    def of(cls, beliefs: Sequence[Floats], log_probs: Floats | float = 0.0) -> "Mixture":
        return cls(np.array(beliefs), np.append(log_probs, 1.0))


class Move(NamedTuple):
    """Each has a first axis for the modes."""

    transitions: Floats
    noises: Floats
    drives: Floats
    """(K, N)"""


class Look(NamedTuple):
    observations: Floats
    noises: Floats
    values: Floats
    """(K, p), the reading less each mode's offset."""


@dataclass
class Step:
    """All that a smoother needs to know of one step."""

    before: Mixture
    move: Move
    after: Mixture
    looks: list[Look] = field(default_factory=list)


class Stepper:
    """Holds the kernels' working memory. Mixtures are never changed in place."""

    def __init__(self, n: int, p: int, log_chain: Floats | None = None) -> None:
        log_chain = np.zeros((1, 1)) if log_chain is None else np.array(log_chain)
        count, size = len(log_chain), padded(n)
        shapes = jobs.work_shapes(n, max(n, p), True, max(2, count))
        self.work = jobs.work_in([np.zeros(shape) for shape in shapes])
        clear(self.work, n)
        shapes = [(count * count, size + 3, size), (count + 2, count), (p, size), (2, p)]
        self.room = switching.Room(log_chain, *map(np.zeros, shapes))
        self.still = Move(
            np.tile(np.eye(n), (count, 1, 1)), np.zeros((count, n, n)), np.zeros((count, size))
        )
        self.blind = Look(
            np.zeros((count, p, n)), np.zeros((count, p, p)), np.full((count, p), np.nan)
        )
        self._modes, self._floors = np.arange(count), np.zeros(n)

    def system(self, move: Move, look: Look) -> System:
        """It also has the kernels forget the matrices that they had loaded."""
        self.work.held.fill(NOTHING)
        return System(move[0], move[1], look[0], look[1], self._floors, True)

    def begin(self, start: Mixture) -> Step:
        """The first step. It makes the roots triangular."""
        after, system = (
            Mixture(start.beliefs.copy(), start.chances),
            self.system(self.still, self.blind),
        )
        for belief in after.beliefs:
            stepping.advance(system, 0, self.still.drives, 0, self.work, belief)
        return Step(start, self.still, after)

    def advance(self, mixture: Mixture, move: Move) -> Step:
        after = Mixture(mixture.beliefs.copy(), mixture.chances.copy())
        system = self.system(move, self.blind)
        switching.advance(system, self._modes, move.drives, self.work, self.room, *after)
        return Step(mixture, move, after)

    def observe(self, step: Step, look: Look) -> float:
        """The reading's log-density. Only if that is finite does the step take it in."""
        after = Mixture(step.after.beliefs.copy(), step.after.chances.copy())
        system, values = self.system(self.still, look), read_only(look.values)
        score = switching.observe(system, self._modes, values, self.work, self.room, *after)
        if -np.inf < score < np.inf:
            step.after = after
            step.looks.append(look)
        return score

    def moments(self, mixture: Mixture) -> tuple[Floats, Floats]:
        n = len(self._floors)
        mean, finite, flat = np.empty(n), np.empty((n, n)), np.empty((n, n))
        is_flat = switching.summarise(self.work, self.room, *mixture, mean, finite, flat)
        return mean, with_infinities(finite, flat) if is_flat else finite

    def summaries(self, beliefs: Floats, chances: Floats) -> Output:
        """The moments of a mixture at each step."""
        out = jobs.output_for(1, len(beliefs), len(self._floors), True)
        out.sources[:] = np.arange(len(beliefs))
        written = (out.means, out.covariances, out.flats, out.has_flats)
        switching.summarise_all(self.work, self.room, beliefs, chances, *written)
        return out

    def smooth_modes(self, system: System, moves: Ints, drives: Floats, found: Mixture) -> None:
        """In place, on the filtered mixtures of one sequence."""
        n, values = len(self._floors), np.zeros((1, len(self._floors)))
        beliefs, chances = (np.zeros(own.shape[1:]) for own in found)
        gains, numbers = np.zeros((n, 2 * padded(n))), np.zeros((2, n))
        message = hindsight.Message(beliefs, chances, values, read_only(values), gains, numbers)
        hindsight.smooth_modes(system, moves, drives, self.work, self.room, message, *found)
        self.work.held.fill(NOTHING)

    def smooth(self, steps: Sequence[Step]) -> Output:
        """The states at some successive steps, given all their readings."""
        if len(self._modes) > 1:
            beliefs, chances = map(np.array, zip(*(step.after for step in steps), strict=True))
            transitions, noises, drives = map(np.array, zip(*(s.move for s in steps), strict=True))
            moves = np.arange(transitions[..., 0, 0].size).reshape(len(steps), -1)
            system = self.system(
                Move(np.concatenate(transitions), np.concatenate(noises), drives), self.blind
            )
            self.smooth_modes(system, moves, drives, Mixture(beliefs, chances))
            return self.summaries(beliefs, chances)
        # One mode makes a linear model that varies with time, with a row for each reading.
        rows: list[tuple[Floats, ...]] = [(*self.still, *self.blind)]
        firsts = []
        for step in steps:
            firsts.append(len(rows))
            for count, look in enumerate(step.looks or [self.blind]):
                rows.append((*(self.still if count else step.move), *look))
        transitions, noises, drives, looks, errors, y = map(np.concatenate, zip(*rows, strict=True))
        system = jobs.system_of(transitions, noises, looks, errors)
        own = jobs.steps_of(read_only(y), np.array([0, len(y)]), None, drives)
        out = passes.smoothed(jobs.Job(system, steps[0].before.beliefs[0], own, {}))[0]
        return jobs.gathered([out], np.array(firsts))
