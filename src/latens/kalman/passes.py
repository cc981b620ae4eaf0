"""Running the filter and the smoother over the sequences of a job, on threads."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, pad_columns, padded
from latens.checks import check_size
from latens.kalman.kernels import system as layout
from latens.kalman.kernels.backward import smooth_rows
from latens.kalman.kernels.forward import N_LINKS, Nodes, Output, Steps, filter_rows
from latens.kalman.kernels.system import System, Work
from latens.kalman.matrices import spectrum
from latens.parallel import scratch, thread_map

_GROUP_NUMBERS = 1 << 17
"""The size of one thread's share, in rows times padded states."""
_TABLE_NUMBERS = 1 << 18

_NO_INTS, _NO_SCORES = np.empty(0, np.int64), np.empty(0)
_NO_ROWS, _NO_MATRICES = np.empty((0, 0)), np.empty((0, 0, 0))
_NOTHING = Output(
    *(_NO_SCORES, _NO_SCORES, _NO_ROWS, _NO_INTS, _NO_ROWS),
    *(_NO_MATRICES, _NO_INTS, _NO_MATRICES, _NO_INTS),
)


class Job(NamedTuple):
    system: System
    start: Floats
    """See `matrices.belief_of`."""
    steps: Steps

    @property
    def is_diffuse(self) -> bool:
        return 1.0 in self.start[-3].tolist()


def system_of(transition: Floats, noise: Floats, observation: Floats, errors: Floats) -> System:
    """From matrices or stacks of them."""
    stacks = [
        np.array(own, float, order="C", ndmin=3) for own in (transition, noise, observation, errors)
    ]
    floors = np.zeros(transition.shape[-1])
    if len(stacks[1]) == 1:
        deviations, values, _ = spectrum(stacks[1][0])
        floors = values[0] * deviations**2
    is_correlated = np.count_nonzero(stacks[3]) > np.count_nonzero(stacks[3].diagonal(0, 1, 2))
    return System(stacks[0], stacks[1], stacks[2], stacks[3], floors, bool(is_correlated))


def steps_of(y: Floats, offsets: Ints, moves: Ints | None, drives: Floats | None) -> Steps:
    drives = None if drives is None else pad_columns(drives, 0.0)
    return Steps(
        y, offsets, _NO_INTS if moves is None else moves, _NO_ROWS if drives is None else drives
    )


def work_shapes(n: int, p: int, is_correlated: bool, n_piled: int = 2) -> list[tuple[int, ...]]:
    """Those of a `Work`, whose pile can hold `n_piled` roots."""
    size, n_rows = padded(n), n_piled * (n + 1) + n + 1
    return [
        (layout.N_SQUARES, size + 1, size),
        (layout.N_VECTORS, size),
        (2, p, size + 2 * padded(p) * is_correlated),
        (3, padded(p)),
        (n_rows, 4 * size),
        (2, n_rows),
        (layout.N_HELD,),
    ]


def work_in(arrays: list[Floats]) -> Work:
    a, b, c, d, e, f, held = arrays
    return Work(a, b, c, d, e, f, held.view(np.int64))


def _memory(system: System, n_rows: int, keeps_all: bool) -> tuple[Work, Nodes, Floats]:
    p, n = system.observation.shape[1:]
    size = padded(n)
    capacity = n_rows + 3
    if not keeps_all:
        capacity = min(capacity, max(256, _TABLE_NUMBERS // (size * (size + 1 + p))))
    *arrays, links, spreads, gains, precisions, spare = scratch(
        "kalman",
        *work_shapes(n, p, system.is_correlated),
        (capacity, N_LINKS),
        (capacity, size + 1, size),
        (capacity, p, size),
        (capacity, p + 1),
        (p, 2 * size),
    )
    return work_in(arrays), Nodes(links.view(np.int64), spreads, gains, precisions), spare


def _groups(job: Job) -> list[tuple[int, int]]:
    """Runs of sequences. They depend on the data alone, so threads cannot change a result."""
    offsets, share = job.steps.offsets, _GROUP_NUMBERS // job.start.shape[1]
    if len(offsets) == 2 or offsets[-1] < 2 * share:
        return [(0, len(offsets) - 1)]
    share = max(share, int(offsets[-1]) // 16)
    cuts = offsets.searchsorted(np.arange(share, offsets[-1], share))
    return list(pairwise(np.unique([0, *cuts, len(offsets) - 1]).tolist()))


def _run(job: Job, out: Output, kept: Ints | None, lags: Floats | None = None) -> None:
    """`kept` are the offsets of the sequences' states in `out`. With `lags`, it smooths."""
    y, offsets, moves, drives = job.steps
    groups, n_kept = _groups(job), 0 if kept is None else len(y) if kept is offsets else kept[1]

    def run_group(group: tuple[int, int]) -> None:
        first, last = group
        steps, own, rows = job.steps, out, slice(offsets[first], offsets[last])
        states = slice(0, 0) if kept is None else slice(kept[first], kept[last])
        if len(groups) > 1:
            steps = Steps(
                y[rows], offsets[first : last + 1] - rows.start, moves[rows], drives[rows]
            )
            own = Output._make(
                [
                    out.scores[first:last],
                    *(a[rows] for a in out[1:4]),
                    *(a[states] for a in out[4:]),
                ]
            )
        work, nodes, spare = _memory(job.system, len(steps.y), lags is not None)
        for only_roots in (False, True):
            filter_rows(job.system, job.start, steps, work, nodes, own, n_kept, only_roots)
            if lags is None or smooth_rows(job.system, steps, work, nodes, own, spare, lags[rows]):
                break
        if states.start:
            own.sources[:] += states.start

    thread_map(run_group, groups)


def output_for(n_sequences: int, n_kept: int, n: int, is_diffuse: bool) -> Output:
    check_size("the covariances of all steps", n_kept * n * n)
    # Memory that is never written costs nothing.
    n_flat = n_kept * is_diffuse
    states = (np.empty((n_kept, n)), np.empty((n_kept, n, n)), np.empty(n_kept, np.int64))
    flats = (np.empty((n_flat, n, n)), np.zeros(n_flat, np.int64))
    return Output(np.empty(n_sequences), _NO_SCORES, _NO_ROWS, _NO_INTS, *states, *flats)


def _output(job: Job, n_kept: int = 0) -> Output:
    return output_for(len(job.steps.offsets) - 1, n_kept, len(job.system.floors), job.is_diffuse)


def gathered(parts: Sequence[Output], rows: Ints | slice = slice(None)) -> Output:
    """The states at these rows of each part, one part after another."""

    def taken(name: str) -> Any:
        arrays = [(getattr(part, name), part.sources[rows]) for part in parts]
        return np.concatenate([own[sources] if len(own) else own for own, sources in arrays])

    means = np.concatenate([part.means[rows] for part in parts])
    spreads = {name: taken(name) for name in ("covariances", "flats", "has_flats")}
    return _NOTHING._replace(means=means, sources=np.arange(len(means)), **spreads)


def scores(job: Job) -> Floats:
    """The log-likelihood of each sequence."""
    out = Output(np.empty(len(job.steps.offsets) - 1), *_NOTHING[1:])
    _run(job, out, None)
    return out.scores


def innovations(job: Job) -> Output:
    """With `step_scores` and standardised `errors`."""
    y = job.steps.y
    out = _output(job)._replace(step_scores=np.empty(len(y)), errors=np.empty(y.shape))
    _run(job, out, None)
    return out


def filtered(job: Job, n_last: int | None = None) -> Output:
    """The states of all rows, or of the last `n_last` of each sequence."""
    kept = job.steps.offsets if n_last is None else n_last * np.arange(len(job.steps.offsets))
    out = _output(job, int(kept[-1]))
    _run(job, out, kept)
    return out


def smoothed(job: Job, wants_lags: bool = False) -> tuple[Output, Floats]:
    """And, if wanted, Cov(x[t], x[t - 1]) at `sources[t]`, for all but first rows."""
    y = job.steps.y
    out = _output(job, len(y))._replace(errors=np.empty(y.shape), path=np.empty(len(y), np.int64))
    lags = np.empty(out.covariances.shape) if wants_lags else _NO_MATRICES
    _run(job, out, job.steps.offsets, lags)
    return out, lags
