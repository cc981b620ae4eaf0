"""Weighted particles, and the steps that every verb takes with them."""

import copy
import math
from typing import Self

import numpy as np

from latens.arrays import Array, Floats, Ints, log
from latens.particle import kernels
from latens.particle.calls import Calls, optional
from latens.particle.kernels import LOGS, WEIGHTS
from latens.particle.resampling import Scheme
from latens.particle.steps import Step

_LARGEST_RECYCLED = 30 << 20


def even_table(n: int) -> Floats:
    table = np.zeros((2, n + -n % kernels.PADDING))
    table[LOGS, n:], table[WEIGHTS, :n] = -np.inf, 1.0
    return table


def too_few(n: int) -> float:
    """The effective sample size under which n particles count as degenerate."""
    return min(max(n / 200, 1.5), 10.0) if n >= 10 else 0.0


class Cloud:
    """The belief at step `t` of one sequence; -1 before the first."""

    x: Array
    parents: Ints | None = None
    """Each particle's place in the step before, if the latest move resampled."""

    def __init__(
        self, calls: Calls, n: int, scheme: Scheme, least_ess: float, random: np.random.Generator
    ) -> None:
        self.calls, self.n, self.random, self.t = calls, n, random, -1
        self._scheme, self._least_ess = scheme, least_ess
        self._propose = optional(calls.model, "propose")
        self._update = optional(calls.model, "update_particles")
        self._priorities = optional(calls.model, "priorities")
        self._ratios: Floats | None = None
        self.table, self.mass, self.ess, self.offset = (
            even_table(n),
            float(n),
            float(n),
            math.log(n),
        )
        # Once glibc has freed a large block it recycles smaller ones. Until then it returns each
        # of the model's temporary arrays to the system, and the page faults double their cost.
        np.empty(min(512 * n, _LARGEST_RECYCLED), np.uint8)

    @property
    def weights(self) -> Floats:
        """They sum to `mass`."""
        return self.table[WEIGHTS, : self.n]

    def copy(self) -> Self:
        """It shares the generator."""
        twin = copy.copy(self)
        twin.table = self.table.copy()
        if self.t >= 0:
            twin.x = self.x.copy("K")
        return twin

    def move(self, step: Step, expects_reading: bool = False) -> None:
        """Resample if that is due, and go on to the next step. A proposal sees its reading."""
        calls, n, random, t = self.calls, self.n, self.random, self.t + 1
        model, y = calls.model, step.y
        is_guided = y is not None and (calls.takes_partial_rows or not step.is_partial)
        self.parents = None
        if t == 0 and is_guided and optional(model, "propose_initial"):
            drawn = model.propose_initial(n, y, random)
            x, self._ratios = calls.proposed("propose_initial", t, drawn, n, None)
            self.x = x.copy("K")
        elif t == 0:
            # The model may keep this array, and later steps may overwrite it.
            self.x = calls.draws("sample_initial", t, model.sample_initial(n, random), n).copy("K")
        else:
            # A gap leaves the weights as they are.
            if (y is not None or expects_reading) and self.ess < self._least_ess:
                self.resample()
            x = self.x
            if is_guided and self._propose is not None:
                drawn = self._propose(x, y, t, step.input, random)
                self.x, self._ratios = calls.proposed("propose", t, drawn, n, x)
            else:
                drawn = model.sample_next(x, t, step.input, random)
                self.x = calls.draws("sample_next", t, drawn, n, x)
        self.t = t

    def resample(self) -> None:
        n, chances, mass, gains = self.n, self.weights, self.mass, None
        if self._priorities is not None:
            chances = self.calls.priorities(self.x, self.weights, self.t)
            mass = float(chances.sum())
        self.parents = parents = self._scheme(chances, mass, n, self.random)
        if self._priorities is not None:
            gains = log(self.weights[parents] / self.mass) - np.log(chances[parents] / mass)
        self.x = self.x.take(parents, 0)
        self.table[LOGS, :n], self.table[WEIGHTS, :n] = 0.0, 1.0
        self.mass, self.ess, self.offset = float(n), float(n), math.log(n)
        if gains is not None:
            self.reweigh(gains)
            # These weights sum to 1 only on average; rescaling them would bias the likelihood.
            self.offset = 0.0

    def observe(self, step: Step) -> float:
        """Weigh by a reading, and return its log-probability. -inf leaves the cloud unusable."""
        if step.y is None:
            return 0.0
        if self._update is None:
            gains = self.calls.log_observation(step.y, step.is_partial, self.x, self.t)
        else:
            updated = self._update(step.y, self.x, self.t, self.random)
            self.x, gains = self.calls.proposed("update_particles", self.t, updated, self.n, self.x)
        if self._ratios is not None:
            self.calls.check_values("log_observation", self.t, gains)
            gains, self._ratios = gains + self._ratios, None
        return self.reweigh(gains)

    def reweigh(self, gains: Floats) -> float:
        top, mass, squares = kernels.reweigh(self.table, self.offset, gains)
        if top != top:
            self.calls.check_values("log_observation", self.t, gains)
            self.calls.fail("log_observation", self.t, "numbers too large to add")
        if top == -math.inf:
            return top
        self.mass, self.ess, self.offset = mass, mass * mass / squares, top + math.log(mass)
        return self.offset
