"""What can be asked of a pass over the data."""

from typing import Any

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.hmm.kernels.rings import FIRST, START
from latens.hmm.trellis import Trellis

Finished = tuple[Any, Floats | None]
"""A batch's result, and the posterior at its windows' edges if the task looks ahead."""


class Score:
    """Only the log-likelihood, which every task yields."""

    best_path = False
    looks_ahead = False
    needs_posterior = False

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        return None, None

    def needs_stages(self, n_states: int) -> bool:
        """Whether it is not enough to know the sums over each state's stages."""
        return False

    def least_batches(self, columns: int) -> int:
        return 2

    def most_threads(self, buffer_size: int) -> int | None:
        return None


Task = Score


class LastFiltered(Score):
    """The filtered probabilities at the end of each window."""

    needs_posterior = True

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        return np.exp(trellis.forward_edges()[:, 1]), None

    def needs_stages(self, n_states: int) -> bool:
        return True


class PerStep(Score):
    is_by_state = False
    needs_posterior = True

    def __init__(self, out: Array) -> None:
        self.out = out

    def needs_stages(self, n_states: int) -> bool:
        return not self.is_by_state or self.out.shape[1:] not in ((), (n_states,))

    def _part(self, trellis: Trellis) -> Array:
        return self.out[trellis.batch.start : trellis.batch.stop]


class StepScores(PerStep):
    is_by_state = True
    needs_posterior = False

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        trellis.write_step_scores(self._part(trellis))
        return None, None


class Filter(PerStep):
    is_by_state = True

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        trellis.write_filtered(self._part(trellis))
        return None, None


class LogFilter(PerStep):
    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        trellis.write_log_filtered(self._part(trellis))
        return None, None


class BestScores(LogFilter):
    """The score of the best path to each state, less that of the best of all."""

    best_path = True


class Predict(PerStep):
    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        trellis.write_predicted(self._part(trellis))
        return None, None


class Smooth(PerStep):
    is_by_state = True
    looks_ahead = True

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        return None, trellis.write_smoothed(self._part(trellis), ending)

    def least_batches(self, columns: int) -> int:
        """Enough that two threads can work within the bound below."""
        return 2 * min(8, round(2 * columns / int(self.out.shape[1])))

    def most_threads(self, buffer_size: int) -> int | None:
        """Each thread has two buffers, and together they stay under twice the result."""
        return max(1, int(0.85 * max(self.out.size, 1 << 19) / buffer_size))


class Decode(PerStep):
    best_path = True
    looks_ahead = True

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        return None, trellis.write_path(self._part(trellis), ending)


class Draw(PerStep):
    """Paths (n, T) from the posterior. Each follows from its key alone, however time is cut."""

    looks_ahead = True

    def __init__(self, out: Ints, keys: Ints) -> None:
        self.out, self.keys = out, keys

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        part = self.out[:, trellis.batch.start : trellis.batch.stop]
        return None, trellis.write_draws(part, self.keys, ending)


class Expect(Score):
    """The E-step: expected first states, expected moves, and the emission's statistics."""

    looks_ahead = True
    needs_posterior = True

    def finish(self, trellis: Trellis, ending: Floats | None) -> Finished:
        job, batch = trellis.job, trellis.batch
        weights, moves, edges = trellis.expect(ending)
        if batch.is_cut:
            first_states = weights[0] * (batch.windows[0, FIRST] == batch.windows[0, START])
        elif len(batch.windows) == 1:
            first_states = weights[0].copy()
        else:
            first_states = weights.take(batch.windows[:, START], 0).sum(0)
        emitted = job.emission.statistics(job.rows[batch.start : batch.stop], weights)
        return (first_states, moves, emitted), edges
