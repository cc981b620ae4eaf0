"""Whole paths drawn backwards through the filter's clouds, at a cost linear in their number.

Exact backward sampling weighs all n particles for each path. Here each path starts from its own
ancestor, which is already a valid draw, and takes a few Metropolis steps away from it.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, read_only
from latens.errors import DegeneracyWarning
from latens.particle.cloud import even_table, too_few
from latens.particle.resampling import multinomial, systematic
from latens.particle.run import Run
from latens.particle.summary import Summary
from latens.progress import Progress

_MOVES = 3


class _Kept(NamedTuple):
    x: Array
    weights: Floats
    parents: Ints | None


def draw_paths(run: Run, n_paths: int) -> tuple[Array, Ints]:
    """The paths as (T, n_paths, ...), and how many different particles they use at each step."""
    data, drawn = run.data, []
    variety = np.empty(data.n_steps, np.int64)
    with Progress() as progress:
        for sequence in range(len(data)):
            cloud = run.start(sequence)
            history: list[_Kept] = []
            for _ in run.through(cloud, sequence, progress):
                if not history:
                    width = cloud.x.size // cloud.n
                    size = int(data.lengths[sequence]) * cloud.n * (width + 2)
                    checks.check_size("smoothing", size + data.n_steps * n_paths * width)
                history.append(_Kept(cloud.x.copy(), cloud.weights.copy(), cloud.parents))
            if not history:
                continue
            inputs = [step.input for step in run.steps.of(sequence)]
            picks = run.random.permutation(
                systematic(cloud.weights, cloud.mass, n_paths, run.random)
            )
            backwards = []
            for t in reversed(range(len(history))):
                now = history.pop()
                backwards.append(read_only(now.x.take(picks, 0)))
                variety[data.offsets[sequence] + t] = np.count_nonzero(np.bincount(picks))
                if t:
                    picks = picks if now.parents is None else now.parents[picks]
                    picks = _shake(run, picks, history[-1], backwards[-1], t, inputs[t])
                progress.update("drawing paths, at step {:,}", t)
            drawn += backwards[::-1]
    if not drawn:
        like = run.unseen().x
        return np.empty((0, n_paths, *like.shape[1:]), like.dtype), variety
    return np.stack(drawn), variety


def _shake(run: Run, picks: Ints, before: _Kept, x_next: Array, t: int, given: object) -> Ints:
    calls, random, n = run.calls, run.random, len(picks)

    def log_transition(chosen: Ints) -> Floats:
        result = calls.model.log_transition(x_next, before.x.take(chosen, 0), t, given)
        densities = calls.densities("log_transition", t, result, n)
        calls.check_values("log_transition", t, densities)
        return densities

    scores = log_transition(picks).copy()
    if scores.min() == -np.inf:
        calls.fail("log_transition", t, "-inf for a move that the model itself drew")
    offers = multinomial(before.weights, before.weights.sum(), n * _MOVES, random)
    for offered in random.permutation(offers).reshape(_MOVES, n):
        offered_scores = log_transition(offered)
        accepted = offered_scores + random.standard_exponential(n) > scores
        picks = np.where(accepted, offered, picks)
        scores = np.where(accepted, offered_scores, scores)
    return picks


def describe(run: Run, paths: Array, levels: Sequence[float]) -> Summary:
    """`paths` is (T, n_paths, ...)."""
    n_paths, reported = paths.shape[1], run.calls.reported
    like = paths[0] if len(paths) else run.unseen().x
    summary, table = run.blank(len(paths), reported(like, 0).shape[1], levels), even_table(n_paths)
    for row, x in enumerate(paths):
        summary.add(row, reported(x, row), table, float(n_paths))
    return summary


def warn_if_merged(run: Run, variety: Ints, n: int) -> None:
    for row in np.flatnonzero(variety < too_few(n))[-1:].tolist():
        warnings.warn(
            f"{run.data.locate(row)[2]}: the drawn paths merge into {variety[row]}, so their "
            "spread is too small; use more particles",
            DegeneracyWarning,
            stacklevel=4,
        )
