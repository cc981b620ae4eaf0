"""Baum-Welch: expectation-maximisation from a given model."""

import math
from typing import Any

from latens.emissions.base import Statistics
from latens.hmm.passes import run
from latens.hmm.repeated import expect, short_batch
from latens.hmm.tasks import Score
from latens.hmm.trellis import Job
from latens.parameters import NOTHING, Known
from latens.progress import Progress

PRIOR = 0.01
"""The default weight of the prior, in observations."""

TOLERANCE = 1e-4
MAX_ITERATIONS = 1000
_PROBE_EVERY = 10
_SCORE = Score()


class Climb:
    """One run of EM, which can be paused, compared with others, and taken further."""

    def __init__(
        self, job: Job, strength: float, emission_prior: Any, known: Known = NOTHING
    ) -> None:
        self.job = job if job.chain.is_plain else job._replace(chain=job.chain.attuned(job.drivers))
        self.strength, self.emission_prior, self.known = strength, emission_prior, known
        self.history: list[float] = []
        self.remaining = math.inf
        """An estimate of how much more the log-likelihood would rise."""
        self.last_gain, self._last_estimate = 0.0, math.inf
        self._margin: int | None = None
        self._statistics: Statistics = None
        self._short = short_batch(job)
        self.log_likelihood = self._expect()

    def _expect(self) -> float:
        margin = self._margin if len(self.history) % _PROBE_EVERY else None
        log_likelihood, self._statistics, self._margin = expect(self.job, self._short, margin)
        return log_likelihood

    def step(self, is_last: bool = False) -> None:
        """One iteration. A last one saves the backward pass that the next would need."""
        if self._statistics is None:
            self._expect()
        job, (first_states, moves, emitted) = self.job, self._statistics
        chain = job.chain.maximize(first_states, moves, self.strength, self.known)
        emission = job.emission.maximize(emitted, self.emission_prior, self.known)
        self.job = Job(chain, emission, *job[2:])
        self._statistics = None
        self.history.append(self.log_likelihood)
        if is_last and not self._short:
            reached = run(self.job, _SCORE, self._margin).log_likelihood
        else:
            reached = self._expect()
        gain = abs(reached - self.log_likelihood)
        self.log_likelihood = self.history[-1] = reached
        # Gains shrink geometrically near an optimum. On a plateau they are small but do not
        # shrink, so their sum is the test. Arriving at a plateau looks like shrinking for one
        # step, so the test must hold twice.
        estimate = gain / (1 - gain / self.last_gain) if gain < self.last_gain else math.inf
        if gain <= 1e-14 * (abs(reached) + len(job.rows)):
            estimate = 0.0
        self.remaining = max(estimate, self._last_estimate)
        self.last_gain, self._last_estimate = gain, estimate

    def advance(self, n_iterations: int, tolerance: float) -> "Climb":
        for _ in range(n_iterations):
            if self.remaining < tolerance:
                break
            self.step()
        return self

    def finish(self, max_iter: int, tolerance: float, progress: Progress) -> bool:
        """Go on until converged, or `max_iter` iterations have been made in all."""
        while len(self.history) < max_iter and not self.remaining < tolerance:
            self.step(is_last=len(self.history) == max_iter - 1)
            progress.update(
                "iteration {}: log-likelihood {:.2f}", len(self.history), self.log_likelihood
            )
        return self.remaining < tolerance
