"""What learning returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import plotting
from latens.arrays import Floats
from latens.frames import Backend, Origin, frame
from latens.hmm.intervals import Intervals, measure
from latens.hmm.trellis import Job
from latens.parameters import Known

if TYPE_CHECKING:
    from latens.hmm.model import HMM


@dataclass(frozen=True)
class Candidate:
    """One row of the comparison from which `fit_hmm` chose."""

    n_states: int
    emission: str
    log_likelihood: float
    n_parameters: int
    bic: float
    held_out: float | None = None
    """The log-likelihood of steps that the model was not fitted to, if that was measured."""

    @property
    def loss(self) -> float:
        """What the choice went by; lower is better."""
        return self.bic if self.held_out is None else -self.held_out


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What learning found."""

    model: "HMM"
    log_likelihood: float
    converged: bool
    """Whether further iterations are expected to gain less than the tolerance."""
    history: Floats
    """The log-likelihood after each iteration of the run that gave `model`."""
    _job: Job
    _known: Known
    comparison: tuple[Candidate, ...] = ()
    """The models that were weighed."""
    notes: tuple[str, ...] = field(default=())
    """What `fit_hmm` chose, and why."""

    def intervals(self, level: float = 0.95) -> Intervals:
        """Standard errors and intervals for the parameters. P of them take P^2 passes."""
        return measure(self._job, self._known, level)

    @property
    def _is_validated(self) -> bool:
        return any(candidate.held_out is not None for candidate in self.comparison)

    def to_frame(self, backend: Backend = None) -> Any:
        """The comparison."""
        names = list(Candidate.__dataclass_fields__)[: None if self._is_validated else -1]
        columns = {name: np.array([getattr(c, name) for c in self.comparison]) for name in names}
        return frame(Origin(), columns, backend)

    def plot(self) -> Any:
        curves: dict[str, dict[int, float]] = {}
        for candidate in self.comparison:
            score = candidate.bic if candidate.held_out is None else candidate.held_out
            curves.setdefault(candidate.emission, {})[candidate.n_states] = score
        measure = "held-out log-likelihood" if self._is_validated else "BIC (lower is better)"
        return plotting.learning(self.history, curves, measure)

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "not converged"
        lines = [
            f"Fit({self.model!r}, log_likelihood={self.log_likelihood:.2f}, "
            f"{ending} after {len(self.history)} iterations)",
            *self.notes,
        ]
        if len(self.comparison) > 1:
            extra = "    held out" * self._is_validated
            lines.append(f"states  log-likelihood  parameters         BIC{extra}  emission")
            lines += [
                f"{c.n_states:6}  {c.log_likelihood:14.2f}  {c.n_parameters:10}  {c.bic:10.2f}  "
                + ("" if c.held_out is None else f"{c.held_out:10.2f}  ")
                + c.emission
                for c in (self.comparison if extra else best_of_each_size(self.comparison))
            ]
        return "\n".join(lines)


def best_of_each_size(comparison: tuple[Candidate, ...]) -> list[Candidate]:
    best = {c.n_states: c for c in sorted(comparison, key=lambda c: -c.loss)}
    return [best[size] for size in sorted(best)]
