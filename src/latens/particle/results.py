"""Results whose quantiles come from the particles, and not from a normal approximation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from latens import checks, moments, plotting
from latens.arrays import Array, Floats
from latens.errors import ModelError
from latens.particle.summary import Summary
from latens.sequences import Sequences

USUAL_LEVELS = (0.05, 0.5, 0.95)
_STANDARD_ERRORS = 8


class Trace(NamedTuple):
    log_likelihood: float
    ess: Floats
    resampled: Array


class Quantiles:
    """Found on request by running again from the same seed, so that no cloud has to be kept."""

    def __init__(
        self, first: Summary, again: Callable[[Sequence[float]], Summary], ess: Floats | float
    ) -> None:
        self._first, self._again, self._ess = first, again, np.reshape(ess, (-1, 1))

    def __call__(self, q: float) -> Floats:
        known = self._first.quantiles
        if checks.proportion("q", q) not in known:
            second = self._again([level for level in {q, *USUAL_LEVELS} if level not in known])
            if not self._agrees(second):
                raise ModelError(
                    "quantiles take a second run, and the model gave other results in it; if it "
                    "changes, ask for them in the first, as in filter(y, quantiles=[0.05, 0.95])"
                )
            known |= second.quantiles
        return known[q].copy()

    def _agrees(self, second: Summary) -> bool:
        """A model with random numbers of its own repeats itself only within sampling error."""
        runs = self._first, second
        sds = [np.sqrt(run.covariances.diagonal(axis1=1, axis2=2)) for run in runs]
        gaps = abs(runs[0].means - runs[1].means) + abs(sds[0] - sds[1])
        beyond = gaps > _STANDARD_ERRORS * np.maximum(*sds) / np.sqrt(self._ess)
        return bool((beyond.sum(0) <= 0.1 * len(beyond)).all())


class FromParticles(moments.Moments):
    _quantiles: Quantiles

    def quantile(self, q: float) -> Floats:
        """Each quantity's weighted `q` quantile, (T, n). An angle's lies within pi of its mean."""
        return self._quantiles(q)


class Posterior(FromParticles, moments.Posterior):
    """The hidden state at each step."""

    ess: Floats
    """The filter's effective sample size after each reading, (T,)."""
    resampled: Array
    """Whether the move into each step began by resampling, (T,)."""

    def __init__(
        self,
        summary: Summary,
        again: Callable[[Sequence[float]], Summary],
        names: Sequence[str],
        data: Sequences,
        trace: Trace,
    ) -> None:
        super().__init__(summary.means, summary.covariances, names, data, trace.log_likelihood)
        self.ess, self.resampled = trace.ess, trace.resampled
        self._quantiles = Quantiles(summary, again, trace.ess)

    def summaries(self) -> dict[Any, Array]:
        return super().summaries() | {"ess": self.ess}

    def plot(self) -> Any:
        ess = plotting.Band("effective particles", self.ess, self.ess, self.ess)
        bands = [*self.bands()[: plotting.MOST_PANELS - 1], ess]
        return plotting.bands_over_time(plotting.time_axis(self.data), bands)


class Smoothed(Posterior):
    """The hidden state at each step, given all the data."""

    paths: Array
    """Draws of the whole path, (n_paths, T) or (n_paths, T, d), as the model's states."""


class Ahead(FromParticles, moments.Ahead):
    """The observations after the data."""


class Forecast(FromParticles, moments.Forecast):
    """The state after the data."""
