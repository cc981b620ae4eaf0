"""The messages of one batch: the forward pass, and the ways to finish from it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from latens.arrays import Floats, Ints, log, read_only
from latens.emissions import kernels as emission_kernels
from latens.emissions.base import Emission, Rows
from latens.hmm.batches import Batch
from latens.hmm.chain import Chain
from latens.hmm.kernels import sweep
from latens.hmm.kernels.counts import STRIP_ROWS
from latens.hmm.kernels.rings import (
    END,
    FIRST,
    START,
    STOP,
    DenseMax,
    DenseSum,
    SparseMax,
    SparseSum,
)
from latens.parallel import scratch
from latens.simd import TILE

Entry: TypeAlias = Callable[[], Floats] | None

_NO_ROWS = np.empty((0, 0))
_NEGLIGIBLE = -230.0
"""Once a `DenseSum` pass has succeeded, log-probabilities under this cannot have mattered."""


class Job(NamedTuple):
    """A model and encoded data."""

    chain: Chain
    emission: Emission
    rows: Rows
    actions: Ints
    offsets: Ints
    """The bounds of the sequences that are not empty."""


class Trellis:
    """Runs the forward pass over a batch, in the fastest arithmetic that proves exact.

    Its buffers are the thread's scratch memory, so a thread has one trellis at a time.
    For a batch of one window, `entry` gives the logarithm of the true message at the first row.
    It is called as late as possible, since it may have to wait for another thread.
    """

    def __init__(
        self,
        job: Job,
        batch: Batch,
        best_path: bool,
        keep_evidence: bool,
        entry: Entry = None,
    ) -> None:
        self.job, self.batch = job, batch
        self.actions = actions = job.actions
        if len(actions):
            self.actions = read_only(np.concatenate([actions[a:b] for a, b in batch.spans]))
        pattern = job.chain.pattern
        if best_path:
            self._forward(DenseMax if pattern.maximizes_densely else SparseMax, False, entry)
        elif not (pattern.sums_densely and self._forward(DenseSum, keep_evidence, entry)):
            self._forward(SparseSum, keep_evidence, entry)

    def _forward(self, kind: type, keep_evidence: bool, entry: Entry) -> bool:
        chain, n_rows = self.job.chain, self.batch.n_rows
        self.ring = ring = chain.ring(kind)
        columns = chain.pattern.width * (2 if kind is SparseSum else 1)
        shape = (n_rows, columns)
        evidence, alpha, shift = scratch(
            "trellis", shape, (n_rows * keep_evidence, columns), (n_rows,)
        )
        alpha = alpha if keep_evidence else evidence
        self.evidence, self.alpha, self.shift = evidence, alpha, shift
        self._gather_evidence()
        if entry is not None:
            self._overwrite(evidence, 0, entry())
        windows = self.batch.by_length
        return sweep.sweep(ring, windows, self.actions, evidence, alpha, alpha, alpha, shift, False)

    def _gather_evidence(self) -> None:
        emission, rows, evidence, shift = (
            self.job.emission,
            self.job.rows,
            self.evidence,
            self.shift,
        )
        table = emission.table()
        if table is None or 16 * len(table) > len(evidence):
            used = 0
            for first, end in self.batch.spans:
                emission.write_log_density(rows[first:end], evidence[used : used + end - first])
                used += end - first
            sweep.absorb(self.ring, evidence, shift)
            return
        absorbed, shifts = np.empty((len(table), evidence.shape[1])), np.empty(len(table))
        absorbed[:, : table.shape[1]] = table
        sweep.absorb(self.ring, absorbed, shifts)
        used = 0
        for first, end in self.batch.spans:
            emission_kernels.look_up(
                absorbed, shifts, rows[first:end], evidence[used:], shift[used:]
            )
            used += end - first

    def _overwrite(self, messages: Floats, row: int, logarithms: Floats) -> None:
        messages[row] = -np.inf
        messages[row, : len(logarithms)] = logarithms
        sweep.absorb(self.ring, messages[row : row + 1], np.empty(1))

    def _log_rows(self, messages: Floats, rows: Ints, out: Floats | None = None) -> Floats:
        if out is None:
            out = np.empty((len(rows), self.ring.n_states))
        sweep.log_rows(self.ring, messages, rows, out)
        return out

    def _wanted_rows(self) -> Ints:
        windows = self.batch.windows
        if not self.batch.is_cut:
            return np.arange(self.batch.n_rows)
        return np.concatenate([np.arange(a, b) for a, b in windows[:, START : STOP + 1]])

    @property
    def negligible(self) -> float:
        return _NEGLIGIBLE if isinstance(self.ring, DenseSum) else -np.inf

    def scores(self) -> Floats:
        """Each window's log-probability, given all before it."""
        scores = np.empty(len(self.batch.windows))
        sweep.score(self.ring, self.batch.windows, self.alpha, self.shift, scores)
        return scores

    def log_filtered(self, rows: Ints) -> Floats:
        return self._log_rows(self.alpha, rows)

    def forward_edges(self) -> Floats:
        """Log-messages (windows, 2, K) just before each window's wanted rows, and at the last."""
        rows = np.maximum(self.batch.windows[:, START : STOP + 1] - 1, 0)
        return self.log_filtered(rows.ravel()).reshape(len(rows), 2, -1)

    def write_step_scores(self, out: Floats) -> None:
        windows, rows = self.batch.windows, self._wanted_rows()
        firsts = np.repeat(windows[:, FIRST], windows[:, STOP] - windows[:, START])
        steps = np.column_stack([firsts, rows, rows + 1, rows + 1])
        sweep.score(self.ring, steps, self.alpha, self.shift, out)

    def write_filtered(self, out: Floats) -> None:
        sweep.normalise(self.ring, self.batch.windows, self.alpha, _NO_ROWS, out)

    def write_log_filtered(self, out: Floats) -> None:
        self._log_rows(self.alpha, self._wanted_rows(), out)

    def write_smoothed(self, out: Floats, ending: Floats | None) -> Floats | None:
        """`ending` is the true posterior at the last row. This returns it at the edges."""
        edges = self._backward(self.alpha, ending)
        sweep.normalise(self.ring, self.batch.windows, self.alpha, _NO_ROWS, out)
        return edges

    def expect(self, ending: Floats | None) -> tuple[Floats, Floats, Floats | None]:
        """The wanted rows' padded posteriors, the expected moves, and the edges' posteriors."""
        batch, chain = self.batch, self.job.chain
        joint, strip = scratch("expect", self.alpha.shape, (STRIP_ROWS, TILE))
        edges = self._backward(joint, ending)
        weights = np.ndarray((batch.stop - batch.start, chain.pattern.width), np.float64, joint)
        sweep.normalise(self.ring, batch.windows, joint, self.evidence, weights)
        moves = chain.count_moves(
            self.ring, batch.windows, self.actions, self.alpha, self.evidence, strip
        )
        return weights, moves, edges

    def _backward(self, joint: Floats, ending: Floats | None) -> Floats | None:
        batch, later = self.batch, self.evidence
        if ending is not None:
            last = np.array([batch.n_rows - 1])
            possible = ending > 0
            predicted = self._log_rows(self.alpha, last)[0, possible]
            predicted -= self._log_rows(later, last)[0, possible]
            message = log(ending)
            message[possible] -= predicted
            self._overwrite(later, batch.n_rows - 1, message)
        ring = self.job.chain.ring(type(self.ring), backward=True)
        sweep.sweep(
            ring, batch.by_length, self.actions, later, later, self.alpha, joint, self.shift, True
        )
        if not batch.is_cut:
            return None
        rows = np.minimum(batch.windows[:, START : STOP + 1], batch.windows[:, END:] - 1)
        return np.exp(self._log_rows(joint, rows.ravel())).reshape(len(rows), 2, -1)

    def write_path(self, out: Ints, ending: Floats | None) -> Floats | None:
        """As `write_smoothed`, but a state stands in for a posterior."""
        batch = self.batch
        if ending is not None:
            self.alpha[-1] = -np.inf
            self.alpha[-1, int(ending[0])] = 0
        beyond = np.zeros(len(batch.windows), np.int64)
        sweep.backtrack(self.ring, batch.windows, self.actions, self.alpha, out, beyond)
        if not batch.is_cut:
            return None
        edges = np.empty((len(beyond), 2, 1))
        edges[:, 0, 0], edges[:, 1, 0] = out[batch.wanted_starts() - batch.start], beyond
        return edges
