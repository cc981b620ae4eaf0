"""A `Trellis` for semi-Markov models, when results are wanted by state and not by stage."""

import math

import numpy as np

from latens.arrays import Floats, padded
from latens.emissions.base import Statistics
from latens.hmm.batches import Batch
from latens.hmm.kernels import stays
from latens.hmm.kernels.rings import START, STOP
from latens.hmm.semi_markov import StagedChain
from latens.hmm.trellis import Job
from latens.parallel import scratch

_BLOCK_ELEMENTS = 1 << 15
_NO_ROWS = np.empty((0, 0))


class StayTrellis:
    """Works on whole sequences. It keeps the ages only at the start of each block of steps, and
    works them out again on the way back, so that memory does not grow with steps times ages."""

    negligible = -np.inf

    def __init__(self, job: Job, batch: Batch) -> None:
        assert isinstance(job.chain, StagedChain)
        assert job.chain.laws is not None
        self.job, self.batch, self._chain, self._laws = job, batch, job.chain, job.chain.laws
        n_rows, self._n_states = batch.n_rows, job.emission.n_states
        shape, width = (n_rows, padded(self._n_states)), padded(self._n_states)
        self._evidence, self._levels, self._shifts, self._work = scratch(
            "stays", shape, shape, (2, n_rows), (stays.WORK_ROWS + width, width)
        )
        job.write_evidence(batch.start, batch.stop, self._evidence)
        stays.centre_rows(self._evidence, self._shifts[0])
        self._opens = np.zeros(n_rows + 1, bool)
        self._opens[batch.windows[:, START]] = self._opens[-1] = True
        frame = np.ones((stays.AGES + len(self._laws.leaving), width))
        size = max(_BLOCK_ELEMENTS // frame.size, math.isqrt(n_rows))
        self._blocks = [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]
        self._checkpoints = []
        for block in self._blocks:
            self._checkpoints.append(frame.copy())
            self._forward(block, frame, 0)

    def _forward(self, block: slice, frames: Floats, stride: int) -> None:
        given = (self._laws, self._opens[block], self._evidence[block], frames, stride, self._work)
        stays.forward(*given, self._levels[block], self._shifts[1, block])

    def scores(self) -> Floats:
        starts, stops = self.batch.windows[:, START], self.batch.windows[:, STOP]
        shifts = np.add.reduceat(self._shifts, starts, axis=1).sum(0)
        return np.asarray(shifts + np.logaddexp.reduce(self._levels[stops - 1], axis=1))

    def write_step_scores(self, out: Floats) -> None:
        totals = np.log(np.maximum(np.exp(self._levels).sum(1), 1))
        out[:] = self._shifts.sum(0) + totals - np.roll(totals, 1) * ~self._opens[:-1]

    def write_filtered(self, out: Floats) -> None:
        np.exp(self._levels[:, : self._n_states], out=out)
        out /= out.sum(1, keepdims=True)

    def _backward(self, *counts: Floats) -> Floats:
        """The posteriors, in the place of the levels."""
        beta, stride = self._checkpoints[0].copy(), len(self._checkpoints[0])
        (frames,) = scratch("ages", ((self._blocks[0].stop + 1) * stride, beta.shape[1]))
        for block, checkpoint in zip(self._blocks[::-1], self._checkpoints[::-1], strict=True):
            frames[:stride] = checkpoint
            self._forward(block, frames, stride)
            given = (self._laws, self._opens[1:][block], self._evidence[block], frames, beta)
            stays.backward(*given, self._work, self._levels[block], *counts)
        return self._levels

    def write_smoothed(self, out: Floats, ending: None) -> None:
        out[:] = self._backward(_NO_ROWS, _NO_ROWS, _NO_ROWS)[:, : self._n_states]

    def expect(self, ending: None) -> tuple[Floats, Statistics, None]:
        laws, n = self._laws, self._n_states
        (visits, leaves), arrivals = (
            np.zeros((2, *laws.leaving.shape)),
            np.zeros(laws.log_jumps.shape),
        )
        weights = self._backward(visits, leaves, arrivals)
        left = leaves * laws.leaving
        by_stage = map(self._chain.by_stage, (left, np.maximum(visits - left, 0)))
        return weights, (arrivals[:, :n].T, *by_stage), None
