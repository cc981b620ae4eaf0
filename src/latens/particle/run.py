"""One pass of a particle filter over some sequences."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from latens.errors import DegeneracyWarning, ImpossibleEvidenceError
from latens.particle.calls import Calls, angles_of, names_of
from latens.particle.cloud import Cloud, too_few
from latens.particle.generator import seeded
from latens.particle.results import Trace
from latens.particle.steps import GAP, Steps
from latens.particle.summary import Summary
from latens.progress import Progress

_ADVICE = "use more particles, resampling or a proposal, or look for an outlier there"


def impossible(place: str, row: int, sequence: int, step: int) -> ImpossibleEvidenceError:
    error = ImpossibleEvidenceError.at(place, row, sequence, step)
    error.args = (f"{place}: every particle has weight zero; none can emit this observation",)
    return error


def warn_degenerate(place: str, ess: float, n: int, more: str, depth: int) -> None:
    message = f"{place}: the weights degenerate, to {ess:.1f} effective particles of {n}{more}"
    warnings.warn(f"{message}; {_ADVICE}", DegeneracyWarning, stacklevel=depth + 1)


class Run:
    """Yields the cloud after each step, and notes each step's score and effective sample size."""

    def __init__(self, pf: Any, steps: Steps, seed: int) -> None:
        self._pf, self.steps, self.data, self.seed = pf, steps, steps.data, seed
        self.calls, self.random = Calls(pf.model), seeded(seed)
        n_steps = self.data.n_steps
        self.scores, self.ess = np.zeros(n_steps), np.full(n_steps, np.inf)
        self.resampled = np.zeros(n_steps, bool)

    @property
    def log_likelihood(self) -> float:
        return float(self.scores.sum())

    def trace(self, rows: Any = slice(None)) -> Trace:
        return Trace(self.log_likelihood, self.ess[rows], self.resampled[rows])

    def afresh(self) -> "Run":
        """The same run, not yet begun."""
        return Run(self._pf, self.steps, self.seed)

    def start(self, sequence: int) -> Cloud:
        names = self.data.names
        self.calls.where = f"sequence {repr(names[sequence]) if names else sequence}, "
        cloud: Cloud = self._pf.cloud(self.calls, self.random)
        return cloud

    def through(
        self, cloud: Cloud, sequence: int, progress: Progress, must_be_possible: bool = True
    ) -> Iterator[int]:
        """Yields each row once `cloud` has taken it in."""
        first, last = self.data.offsets[sequence : sequence + 2].tolist()
        scores, ess, n_steps = self.scores, self.ess, self.data.n_steps
        for row, step in enumerate(self.steps.of(sequence), first):
            cloud.move(step)
            scores[row] = score = cloud.observe(step)
            if score == -math.inf:
                if must_be_possible:
                    raise impossible(self.calls.place(cloud.t), row, sequence, cloud.t)
                scores[row:last] = score
                return
            ess[row] = cloud.ess
            if cloud.parents is not None:
                self.resampled[row] = True
            if not row % 16:
                progress.update("filtering step {:,} of {:,}", row, n_steps)
            yield row

    def clouds(self, must_be_possible: bool = True) -> Iterator[tuple[int, Cloud]]:
        with Progress() as progress:
            for sequence in range(len(self.data)):
                cloud = self.start(sequence)
                for row in self.through(cloud, sequence, progress, must_be_possible):
                    yield row, cloud

    def summary(
        self, levels: Sequence[float] = (), watch: Callable[[int, Cloud], None] | None = None
    ) -> Summary:
        """Filter all the data. `watch` sees each cloud."""
        summary, reported = None, self.calls.reported
        for row, cloud in self.clouds():
            x = reported(cloud.x, cloud.t)
            summary = summary or self.blank(self.data.n_steps, x.shape[1], levels)
            if x.shape[1] != summary.packed.shape[2]:
                self.calls.fail(
                    "quantities or sample_initial", cloud.t, "another width than before"
                )
            summary.add(row, x, cloud.table, cloud.mass)
            if watch is not None:
                watch(row, cloud)
        return summary or self.blank(0, self.calls.reported(self.unseen().x, 0).shape[1], levels)

    def again(self, rows: Any, levels: Sequence[float]) -> Summary:
        return self.afresh().summary(levels).take(rows)

    def blank(self, n_steps: int, n_dims: int, levels: Sequence[float]) -> Summary:
        model = self.calls.model
        return Summary(n_steps, n_dims, angles_of(model, names_of(model, n_dims)), levels)

    def unseen(self) -> Cloud:
        """A cloud that shows the shape of the state, for results without steps."""
        cloud = self.start(0)
        cloud.move(GAP)
        return cloud

    def warn(self, depth: int = 3) -> bool:
        n = self._pf.n_particles
        rows = np.flatnonzero(self.ess < too_few(n))
        for row in rows[:1].tolist():
            more = f", as at {len(rows) - 1} later steps" if len(rows) > 1 else ""
            warn_degenerate(self.data.locate(row)[2], self.ess[row], n, more, depth)
        return bool(len(rows))
