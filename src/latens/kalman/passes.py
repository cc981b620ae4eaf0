"""Running the filter and the smoother over the sequences of a job, on threads."""

from itertools import pairwise

import numpy as np

from latens.arrays import Floats, Ints
from latens.kalman import stretches
from latens.kalman.jobs import NO_MATRICES, NOTHING, Job, run_rows
from latens.kalman.kernels.forward import Output
from latens.parallel import thread_map

_GROUP_NUMBERS = 1 << 15
"""The least of one thread's share, in rows times padded states."""
_MOST_GROUPS = 16


def _groups(job: Job) -> list[tuple[int, int]]:
    """Runs of sequences. They depend on the data alone, so threads cannot change a result."""
    offsets = job.steps.offsets
    count = min(_MOST_GROUPS, int(offsets[-1]) * job.start.shape[1] // _GROUP_NUMBERS)
    count -= count % 2
    cuts = offsets.searchsorted(np.arange(1, count) * offsets[-1] // max(count, 1))
    return list(pairwise(np.unique([0, *cuts, len(offsets) - 1]).tolist()))


def _run(job: Job, out: Output, kept: Ints | None, lags: Floats | None = None) -> None:
    """`kept` are the offsets of the sequences' states in `out`. With `lags`, it smooths."""
    offsets = job.steps.offsets
    n_kept = 0 if kept is None else len(job.steps.y) if kept is offsets else int(kept[1])
    if len(offsets) == 2:
        run_rows(job, out, n_kept, lags)
        return

    def run_group(group: tuple[int, int]) -> None:
        first, last = group
        rows = slice(offsets[first], offsets[last])
        states = slice(0, 0) if kept is None else slice(kept[first], kept[last])
        own = out.part(slice(first, last), rows, states)
        part = job.part(rows, offsets[first : last + 1] - rows.start)
        run_rows(part, own, n_kept, None if lags is None else lags[rows])
        own.sources[:] += states.start

    thread_map(run_group, _groups(job))


def scores(job: Job) -> Floats:
    """The log-likelihood of each sequence."""
    if found := stretches.run(job, keeps=False):
        return found[0].scores
    out = Output(np.empty(len(job.steps.offsets) - 1), *NOTHING[1:])
    _run(job, out, None)
    return out.scores


def innovations(job: Job) -> Output:
    """With `step_scores` and standardised `errors`."""
    y = job.steps.y
    out = job.output(0)._replace(step_scores=np.empty(len(y)), errors=np.empty(y.shape))
    _run(job, out, None)
    return out


def filtered(job: Job, n_last: int | None = None) -> Output:
    """The states of all rows, or of the last `n_last` of each sequence."""
    if n_last is None and (found := stretches.run(job, keeps=True)):
        return found[0]
    kept = job.steps.offsets if n_last is None else n_last * np.arange(len(job.steps.offsets))
    out = job.output(int(kept[-1]))
    _run(job, out, kept)
    return out


def smoothed(job: Job, wants_lags: bool = False) -> tuple[Output, Floats]:
    """And, if wanted, Cov(x[t], x[t - 1]) at `sources[t]`, for all but first rows."""
    if found := stretches.run(job, keeps=True, smooths=True, wants_lags=wants_lags):
        return found
    out = job.output(len(job.steps.y))
    lags = np.empty(out.covariances.shape) if wants_lags else NO_MATRICES
    _run(job, out, job.steps.offsets, lags)
    return out, lags
