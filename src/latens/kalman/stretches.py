"""Long data as stretches side by side: in vector lanes if their gaps are alike, or else on threads.

A long sequence is cut into windows, each of which starts afresh a margin before the rows that it
is to give, and for smoothing ends a margin after them. The results are used only if every two
neighbours have reached the same state where they meet.
"""

from typing import NamedTuple

import numpy as np

from latens.arrays import Floats, Ints, read_only
from latens.kalman.jobs import NO_MATRICES, NO_ROWS, NOTHING, Job, memory_for, run_rows
from latens.kalman.kernels import lanes
from latens.kalman.kernels.forward import ENTRY, EXIT, IS_ROOT, PULLED, Nodes, Output, Steps
from latens.kalman.kernels.roots import DETERMINED
from latens.parallel import scratch, thread_map
from latens.simd import LANES

_LEAST_NUMBERS = 1 << 15
"""In rows times padded states. With less, the calls cost more than they save."""
_FIRST_PROBE = 128
_MARGIN = 2.3
"""A mean forgets its start half as fast as a covariance does."""
_MOST_WINDOWS = 16
_AGREEMENT = 1e-11
"""In standard deviations."""
_ROUNDING = 1e-14

Found = tuple[Output, Floats]


class _Wish(NamedTuple):
    keeps: bool
    smooths: bool
    wants_lags: bool


def run(job: Job, keeps: bool, smooths: bool = False, wants_lags: bool = False) -> Found | None:
    """The output and lags, or None if the job is better done a sequence at a time."""
    y, offsets, moves, _ = job.steps
    if len(y) * job.start.shape[1] < _LEAST_NUMBERS // 2:
        return None
    wish, length = _Wish(keeps, smooths, wants_lags), int(offsets[1])
    if len(offsets) > 2:
        are_alike = len(offsets) > LANES // 4 and (np.diff(offsets) == length).all()
        if len(moves) or not (are_alike and lanes.repeats(y, length)):
            return None
        return _in_lanes(job, np.outer(offsets[:-1], [1, 0, 0]) + np.array([0, 0, length]), wish)
    if len(job.system.observation) > 1 or len(job.system.observation_noise) > 1:
        return None
    if not len(moves) and (len(job.system.transition) > 1 or len(job.system.process_noise) > 1):
        return None
    if not len(moves) and lanes.repeats(y, 1):
        return _steady(job, wish) if length * job.start.shape[1] >= _LEAST_NUMBERS else None
    return _on_threads(job, wish)


def _settling_time(job: Job, most: int) -> int | None:
    """The steps in which the covariance settles when nothing is missing, if at most `most`."""
    known, n_rows = job.notes, _FIRST_PROBE
    # Of uneven steps, the first is the usual one.
    moves, noises = job.system.transition[:1], job.system.process_noise[:1]
    system = job.system._replace(transition=moves, process_noise=noises)
    while "settles" not in known and known.get("tried", 0) < most:
        y = read_only(np.zeros((n_rows, job.steps.y.shape[1])))
        probe = job._replace(
            system=system, steps=Steps(y, np.array([0, n_rows]), NOTHING.path, NO_ROWS)
        )
        nodes, path = run_rows(probe, probe.output(0), 0, None, keeps_path=True)
        if path[-1] == path[-2]:
            # Roots could not be compared as plain covariances are.
            known["settles"] = 0 if nodes.links[path[-1], IS_ROOT] else int(path[-1])
        known["tried"], n_rows = n_rows, min(4 * n_rows, max(most, n_rows + 1))
    return known["settles"] if 0 < known.get("settles", 0) <= most else None


def _steady(job: Job, wish: _Wish) -> Found | None:
    n_rows = len(job.steps.y)
    if not (settles := _settling_time(job, int(n_rows / (_MARGIN * LANES)))):
        return None
    head = int(_MARGIN * settles) + LANES
    tail = head * wish.smooths
    count = LANES * max(1, n_rows // (LANES * max(8 * head, 256)))
    stride = -(-(n_rows - head - tail) // count)
    length = head + stride + tail
    firsts = np.minimum(stride * np.arange(count), n_rows - length)
    stops = np.append(firsts[:-1] + length - tail, n_rows)
    spans = np.column_stack([firsts, np.append(0, stops[:-1]) - firsts, stops - firsts])
    return _in_lanes(job, spans[spans[:, lanes.START] < spans[:, lanes.STOP]], wish, head)


def _in_lanes(job: Job, spans: Ints, wish: _Wish, margin: int = 0) -> Found | None:
    """The first stretch gives the gains and covariances of all."""
    (p, n), n_rows = job.system.observation.shape[1:], len(job.steps.y)
    length = int(spans[:, lanes.STOP].max())
    first = job.part(slice(length), np.array([0, length]))
    out = first.output(length * wish.keeps)
    lags = np.empty(out.covariances.shape) if wish.wants_lags else NO_MATRICES
    nodes, path = run_rows(
        first, out, len(out.means), lags if wish.smooths else None, keeps_path=True
    )
    if (nodes.precisions[1 : path.max() + 1, :p] == DETERMINED).any():
        return None
    if margin and not _has_settled(nodes, path, out.sources if wish.smooths else path, margin):
        return None
    is_edge = np.bincount(spans[:, lanes.START :].ravel(), minlength=length + 1)
    leader, joins = (
        lanes.Leader(path, out.sources, is_edge),
        np.zeros((len(spans) * bool(margin), 4, n)),
    )
    means, sources = np.empty((n_rows * wish.keeps, n)), np.empty(n_rows * wish.keeps, np.int64)
    out = out._replace(scores=np.empty(len(spans)), means=means, sources=sources)

    def run_share(first: int) -> None:
        work, _, gains = memory_for(job.system, 0, "kalman lanes")
        heights = (2 * n + 1, length * (n + p) * wish.smooths, lanes.BATCH * p, lanes.BATCH * n)
        buffers = scratch("kalman history", *((height, LANES) for height in heights))
        own, stop = (
            lanes.Lanes._make([spans, joins, *buffers, gains]),
            min(first + share, len(spans)),
        )
        walk = lanes.smooth_lanes if wish.smooths else lanes.filter_lanes
        walk(*job[:3], work, nodes, leader, own, first, stop, out)

    share = LANES * max(1, 4 * _LEAST_NUMBERS // (length * LANES * job.start.shape[1]))
    thread_map(run_share, range(0, len(spans), share))
    if not margin:
        return out, lags
    deviations = np.sqrt(nodes.spreads[path[-1]].diagonal()[:n])
    return (
        (out._replace(scores=out.scores.sum(keepdims=True)), lags)
        if _meet(joins, deviations)
        else None
    )


def _has_settled(nodes: Nodes, path: Ints, sources: Ints, margin: int) -> bool:
    is_plain = not nodes.links[path[-1], IS_ROOT]
    return is_plain and path[margin - 1] == path[-1] and sources[margin - 1] == sources[-margin - 1]


def _meet(joins: Floats, deviations: Floats) -> bool:
    """Whether the means and pulls (windows, 4, n) agree where the windows meet."""
    means, pulls = joins[:-1, EXIT], joins[1:, PULLED + EXIT]
    allowed = _AGREEMENT + _ROUNDING * (abs(means) / deviations).max(1, keepdims=True)
    gaps = (
        abs(joins[1:, ENTRY] - means) / deviations,
        abs(joins[:-1, PULLED + ENTRY] - pulls) * deviations,
    )
    return bool((np.maximum(*gaps) <= allowed).all())


def _on_threads(job: Job, wish: _Wish) -> Found | None:
    y, n, size = job.steps.y, len(job.system.floors), job.start.shape[1]
    seen = 1 - np.isnan(y[:: 1 + len(y) // 2048]).mean()
    if not (settles := _settling_time(job, int(seen * len(y) / (4 * _MARGIN)))):
        return None
    head = int(_MARGIN * settles / seen) + LANES
    tail, count = head * wish.smooths, 2
    while count < _MOST_WINDOWS and len(y) > 2 * count * max(16 * head, _LEAST_NUMBERS // size):
        count *= 2
    cuts = head - tail + (len(y) - head + tail) * np.arange(count + 1) // count
    cuts[0], cuts[-1] = 0, len(y)
    out = job.output(len(y) * wish.keeps)._replace(scores=np.empty(count))
    lags = np.empty(out.covariances.shape) if wish.wants_lags else NO_MATRICES
    joins = np.zeros((count, 4, size + 1, size))

    def run_window(index: int) -> None:
        start, stop = cuts[index : index + 2].tolist()
        first, last = max(start - head, 0), min(stop + tail, len(y))
        window, rows = job.part(slice(first, last), np.array([0, last - first])), slice(start, stop)
        own = out.part(slice(index, index + 1), rows, rows)._replace(joins=joins[index])
        margins = (start - first, last - stop)
        run_rows(window, own, len(own.means), lags[rows] if wish.smooths else None, margins=margins)
        own.sources[:] += start

    thread_map(run_window, range(count))
    spreads = joins[:, :, :n, :n]
    with np.errstate(invalid="ignore"):
        deviations = np.sqrt(spreads[:-1, EXIT].diagonal(0, 1, 2))
        units = deviations[:, None] * deviations[..., None]
        forward = abs(spreads[1:, ENTRY] - spreads[:-1, EXIT]) / units
        backward = abs(spreads[:-1, PULLED + ENTRY] - spreads[1:, PULLED + EXIT]) * units
        if not (
            np.maximum(forward, backward).max() <= _AGREEMENT
            and _meet(joins[:, :, size, :n], deviations)
        ):
            return None
    return out._replace(scores=out.scores.sum(keepdims=True)), lags
