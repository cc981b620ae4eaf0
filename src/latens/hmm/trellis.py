"""The messages of one batch: the forward pass, and the ways to finish from it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from latens.arrays import Array, Floats, Ints, log, pad_columns, padded, read_only
from latens.emissions import kernels as emission_kernels
from latens.emissions.base import Emission, Rows, Statistics
from latens.hmm.batches import Batch
from latens.hmm.chain import Chain
from latens.hmm.kernels import sampling, sweep
from latens.hmm.kernels.counts import STRIP_ROWS
from latens.hmm.kernels.rings import (
    END,
    FIRST,
    START,
    STOP,
    DenseMax,
    DenseSum,
    Ring,
    SparseMax,
    SparseSum,
)
from latens.hmm.steps import NONE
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
    drivers: Array
    """Each step's action or covariates, if the chain has any."""
    offsets: Ints
    """The bounds of the sequences that are not empty."""
    labels: Ints = NONE
    """Each step's state where it is known, and -1 elsewhere; or none at all."""

    def write_evidence(self, first: int, end: int, out: Floats) -> None:
        """The log-densities of some rows, with the states that their labels rule out."""
        self.emission.write_log_density(self.rows[first:end], out)
        if len(self.labels):
            labelled = np.flatnonzero(self.labels[first:end] >= 0)
            own = labelled, self.labels[first + labelled]
            kept = out[own]
            out[labelled] = -np.inf
            out[own] = kept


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
        self.drivers = drivers = job.drivers
        if len(drivers):
            self.drivers = read_only(np.concatenate([drivers[a:b] for a, b in batch.spans]))
        self.chain, self.actions = job.chain.over(self.drivers)
        pattern = job.chain.pattern
        if best_path:
            self._forward(DenseMax if pattern.maximizes_densely else SparseMax, False, entry)
        elif not (pattern.sums_densely and self._forward(DenseSum, keep_evidence, entry)):
            self._forward(SparseSum, keep_evidence, entry)

    def _forward(self, kind: type, keep_evidence: bool, entry: Entry) -> bool:
        chain, n_rows = self.chain, self.batch.n_rows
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

    def _write_evidence(self, ring: Ring, evidence: Floats) -> None:
        used = 0
        for first, end in self.batch.spans:
            self.job.write_evidence(first, end, evidence[used : used + end - first])
            used += end - first
        sweep.absorb(ring, evidence, self.shift)

    def _share_evidence(self, owners: Ints) -> None:
        """Work out each state's evidence once, and copy it to the state's stages."""
        n_states, width = self.job.emission.n_states, self.chain.pattern.width
        n_parts = self.evidence.shape[1] // width
        # One impossible state more serves the stages' padding.
        narrow = padded(n_states + 1)
        (by_state,) = scratch("stages", (self.batch.n_rows, n_parts * narrow))
        by_state[:, n_states:narrow] = -np.inf
        self._write_evidence(self.ring._replace(n_states=n_states + 1), by_state)
        sources = np.append(owners, np.full(width - len(owners), n_states))
        columns = (sources + narrow * np.arange(n_parts)[:, None]).ravel()
        np.take(by_state, columns, axis=1, out=self.evidence, mode="clip")

    def _gather_evidence(self) -> None:
        rows, evidence, shift = self.job.rows, self.evidence, self.shift
        if self.chain.owners is not None:
            self._share_evidence(self.chain.owners)
            return
        table = self.job.emission.table()
        if table is None or 16 * len(table) > len(evidence) or len(self.job.labels):
            self._write_evidence(self.ring, evidence)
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
        """`out` has a column for each state, or for each stage."""
        if out.shape[1] == self.ring.n_states:
            sweep.normalise(self.ring, self.batch.windows, self.alpha, _NO_ROWS, out)
            return
        by_stage = np.ndarray((len(out), self.ring.n_states), np.float64, self.alpha)
        self.write_filtered(by_stage)
        out[:] = self.chain.fold(by_stage)

    def write_predicted(self, out: Floats) -> None:
        """P(state at t | y before t)"""
        rows, actions = self._wanted_rows(), self.actions
        before = np.exp(self.log_filtered(np.maximum(rows - 1, 0)))
        predicted = self.chain.step_each(before, actions[rows] if len(actions) else actions)
        predicted[np.isin(rows, self.batch.windows[:, FIRST])] = self.chain.initial
        out[:] = self.chain.fold(predicted)

    def write_log_filtered(self, out: Floats) -> None:
        self._log_rows(self.alpha, self._wanted_rows(), out)

    def write_smoothed(self, out: Floats, ending: Floats | None) -> Floats | None:
        """`ending` is the true posterior at the last row. This returns it at the edges."""
        edges = self._backward(self.alpha, ending)
        self.write_filtered(out)
        return edges

    def expect(self, ending: Floats | None) -> tuple[Floats, Statistics, Floats | None]:
        """The wanted rows' padded posteriors, the chain's statistics, and the edges' posteriors."""
        batch, chain = self.batch, self.chain
        joint, strip = scratch("expect", self.alpha.shape, (STRIP_ROWS, TILE))
        edges = self._backward(joint, ending)
        weights = np.ndarray((batch.stop - batch.start, chain.pattern.width), np.float64, joint)
        sweep.normalise(self.ring, batch.windows, joint, self.evidence, weights)
        moves = chain.count_moves(
            self.ring, batch.windows, self.actions, self.alpha, self.evidence, strip
        )
        if chain.owners is not None:
            weights = pad_columns(chain.fold(weights[:, : chain.n_states]), 0.0)
        return weights, self.job.chain.statistics(moves, chain, self.drivers), edges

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
        ring = self.chain.ring(type(self.ring), backward=True)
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

    def write_draws(self, out: Ints, keys: Ints, ending: Floats | None) -> Floats | None:
        """As `write_path`, for paths (n, rows) from the posterior. Each has a random key."""
        batch, chain, n_states = self.batch, self.chain, self.ring.n_states
        ring: Any
        if isinstance(self.ring, DenseSum):
            ring, messages = sampling.Arrivals(chain.arrivals(), n_states), self.alpha
        else:
            ring, messages = chain.ring(SparseMax), self.log_filtered(np.arange(batch.n_rows))
        given = (ring, batch.windows, self.actions, messages)
        room = np.empty(n_states + 1, np.int64), np.empty(n_states + 1)
        edges = np.empty((len(keys), len(batch.windows), 2))
        for n, key in enumerate(keys.tolist()):
            last = -1 if ending is None else int(ending[n])
            sampling.draw_backwards(*given, key, batch.start, last, room, out[n], edges[n])
        return edges.transpose(1, 2, 0) if batch.is_cut else None
