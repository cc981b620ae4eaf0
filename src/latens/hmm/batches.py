"""How the steps are cut into windows, and the windows grouped into batches.

A window is a whole sequence, or a stretch of a long one with a margin on either side. The cuts
depend on the data and the model alone, so the number of threads never changes a result.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from latens.arrays import Ints
from latens.hmm.kernels.rings import END, FIRST, START, STOP

LANES = 4
"""Windows that `sweep` advances together."""

_BATCH_ELEMENTS = 1 << 18
_MOST_ELEMENTS = 1 << 21
_WORTH_CUTTING_NS = 250_000
_WORTH_THREADS_NS = 600_000


class Batch(NamedTuple):
    """Windows whose wanted rows follow one another in the data, from `start` to `stop`."""

    start: int
    stop: int
    windows: Ints
    """Rows of the batch's own buffers; see `FIRST`, `START`, `STOP` and `END`."""
    by_length: Ints
    spans: Sequence[tuple[int, int]]
    """The rows of the data that fill the buffers."""
    n_rows: int
    is_cut: bool

    def wanted_starts(self) -> Ints:
        """The row of the data at which each window's wanted rows start."""
        lengths = self.windows[:, STOP] - self.windows[:, START]
        return np.asarray(self.start + lengths.cumsum() - lengths)


def whole_sequences(offsets: Ints) -> Batch:
    """A batch of the sequences between these increasing offsets."""
    if len(offsets) == 2:
        return _one_sequence(*offsets.tolist())
    start, stop = int(offsets[0]), int(offsets[-1])
    windows = np.empty((len(offsets) - 1, 4), np.int64)
    windows[:, FIRST] = windows[:, START] = offsets[:-1] - start
    windows[:, STOP] = windows[:, END] = offsets[1:] - start
    return Batch(start, stop, windows, _by_length(windows), ((start, stop),), stop - start, False)


@lru_cache(256)
def _one_sequence(start: int, stop: int) -> Batch:
    windows = np.array([[0, 0, stop - start, stop - start]])
    return Batch(start, stop, windows, windows, ((start, stop),), stop - start, False)


def stretches(
    wanted: Sequence[tuple[int, int]], sequence: tuple[int, int], before: int, after: int
) -> Batch:
    """A batch of stretches of one sequence, with margins as far as the sequence has them."""
    table, spans, used = [], [], 0
    for start, stop in wanted:
        first, end = max(start - before, sequence[0]), min(stop + after, sequence[1])
        table.append((used, used + start - first, used + stop - first, used + end - first))
        spans.append((first, end))
        used += end - first
    windows = np.array(table)
    return Batch(wanted[0][0], wanted[-1][1], windows, _by_length(windows), spans, used, True)


def _by_length(windows: Ints) -> Ints:
    return windows.take((windows[:, END] - windows[:, FIRST]).argsort(kind="stable"), 0)


def even_cuts(sequence: tuple[int, int], n_parts: int) -> list[tuple[int, int]]:
    start, stop = sequence
    return list(pairwise(start + (stop - start) * part // n_parts for part in range(n_parts + 1)))


def is_small(n_steps: int, step_cost: float) -> bool:
    """Whether one plain batch is done sooner than any planning."""
    return n_steps * step_cost < _WORTH_CUTTING_NS


class Sizes(NamedTuple):
    batch_rows: int
    """Rows of a batch that suit the cache, and make Python's share of the time small."""
    most_rows: int
    """Rows that a batch may have before margins."""
    longest_whole: int

    @classmethod
    def choose(cls, n_steps: int, columns: int, step_cost: float, least_batches: int) -> "Sizes":
        """Sizes for buffers of so many `columns`."""
        n_batches = least_batches if n_steps * step_cost > _WORTH_THREADS_NS else 1
        most_rows = max(LANES, min(_MOST_ELEMENTS // columns, -(-n_steps // n_batches)))
        # Each batch ends with work in proportion to the number of moves.
        batch_rows = min(most_rows, max(_BATCH_ELEMENTS // columns, 8 * columns))
        return cls(batch_rows, most_rows, min(most_rows // LANES, max(batch_rows, 2048)))

    def share_out(
        self, offsets: Ints, lanes: int = LANES
    ) -> tuple[list[Batch], list[tuple[int, int]]]:
        """Batches of the sequences that stay whole, and the bounds of the others."""
        long = np.flatnonzero(offsets[1:] - offsets[:-1] > self.longest_whole).tolist()
        batches, first = [], 0
        for end in [*long, len(offsets) - 1]:
            while first < end:
                fitting = int(offsets.searchsorted(offsets[first] + self.batch_rows)) - first
                last = min(first + -(-fitting // lanes) * lanes, end)
                batches.append(whole_sequences(offsets[first : last + 1]))
                first = last
            first = end + 1
        return batches, [(int(offsets[n]), int(offsets[n + 1])) for n in long]

    def cut(self, sequence: tuple[int, int], margin: int) -> list[list[tuple[int, int]]]:
        """The stretches of each batch of a long sequence."""
        rows = min(self.most_rows, max(self.batch_rows, 10 * LANES * margin))
        length = sequence[1] - sequence[0]
        n_batches = -(-length // rows)
        # An odd batch would leave one of two threads idle.
        n_batches += n_batches % 2 if n_batches > 1 else 0
        cuts = even_cuts(sequence, min(length, LANES * n_batches))
        return [cuts[first : first + LANES] for first in range(0, len(cuts), LANES)]
