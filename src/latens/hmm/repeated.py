"""The passes that learning repeats, with a short cut for data so short that calls cost most."""

import math
from functools import reduce

import numpy as np

from latens.arrays import Array, Ints
from latens.emissions.base import Statistics, add_statistics
from latens.hmm.batches import Batch, is_small, whole_sequences
from latens.hmm.kernels.counts import STRIP_ROWS
from latens.hmm.kernels.fused import draw_densely, expect_densely
from latens.hmm.passes import run
from latens.hmm.tasks import Draw, Expect
from latens.hmm.trellis import Job
from latens.parallel import scratch
from latens.simd import TILE

_EXPECT = Expect()


def short_batch(job: Job) -> Batch | None:
    """All of the data, if it is short enough for the fused E-step."""
    pattern = job.chain.pattern
    is_short = pattern.sums_densely and is_small(len(job.rows), pattern.step_cost)
    return whole_sequences(job.offsets) if is_short and job.chain.is_plain else None


def expect(
    job: Job, short: Batch | None, margin: int | None
) -> tuple[float, Statistics, int | None]:
    """The log-likelihood, the statistics of `Expect` unless that is -inf, and the margin."""
    if short:
        log_likelihood, statistics = _expect_short(job, short)
        if statistics is not None:
            return log_likelihood, statistics, margin
    log_likelihood, outcomes, margin = run(job, _EXPECT, margin)
    if log_likelihood == -math.inf:
        return log_likelihood, None, margin
    return log_likelihood, reduce(add_statistics, [own.value for own in outcomes]), margin


def _expect_short(job: Job, batch: Batch) -> tuple[float, Statistics]:
    chain, emission, rows = job[:3]
    pattern, width = chain.pattern, chain.pattern.width
    shapes = (3, batch.n_rows, width), (2, batch.n_rows), (3, pattern.n_actions, width**2)
    buffers, shifts, panels, strip = scratch("short", *shapes, (STRIP_ROWS, TILE))
    job.write_evidence(0, batch.n_rows, buffers[0])
    first_states, counts = np.zeros(width), np.empty(len(chain.moves))
    room = buffers, shifts, panels, strip
    log_likelihood = expect_densely(*_laid_out(job, batch), *room, first_states, counts)
    if math.isnan(log_likelihood):
        return log_likelihood, None
    return log_likelihood, (first_states, counts, emission.statistics(rows, buffers[2]))


def draw(
    job: Job, short: Batch | None, margin: int | None, key: int
) -> tuple[float, Ints, int | None]:
    """As `expect`, with the path that a random `key` picks in place of the statistics."""
    paths = np.empty((1, len(job.rows)), np.int64)
    if short and not math.isnan(log_likelihood := _draw_short(job, short, key, paths[0])):
        return log_likelihood, paths[0], margin
    log_likelihood, _, margin = run(job, Draw(paths, np.array([key])), margin)
    return log_likelihood, paths[0], margin


def _draw_short(job: Job, batch: Batch, key: int, path: Ints) -> float:
    pattern, width = job.chain.pattern, job.chain.pattern.width
    shapes = (batch.n_rows, width), (2, batch.n_rows), (3, pattern.n_actions, width**2)
    messages, shifts, panels, edges = scratch("short draw", *shapes, (len(batch.windows), 2))
    job.write_evidence(0, batch.n_rows, messages)
    # Only sparse chains need room to list their choices.
    room = (path, shifts[0])
    return draw_densely(*_laid_out(job, batch), messages, shifts, panels, key, room, edges, path)


def _laid_out(job: Job, batch: Batch) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """What both fused kernels take first."""
    chain, pattern = job.chain, job.chain.pattern
    moves = chain.initial, chain.moves, pattern.all_cells, pattern.blank_panels
    return *moves, batch.windows, batch.by_length, job.drivers
