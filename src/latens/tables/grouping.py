"""Whether measurements bear out that a column tells their sequences apart."""

from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, Ints
from latens.tables.cells import Column

_MOST_ROWS, _FEWEST_EACH = 20_000, 5
_FAR = 5.0


def _contrast(labels: Ints, values: Floats) -> float:
    """The usual step where the label changes, over that between rows with the same label."""
    labels, values = labels[~np.isnan(values)], values[~np.isnan(values)]
    order = np.argsort(labels, kind="stable")
    across = abs(np.diff(values))[np.diff(labels) != 0]
    within = abs(np.diff(values[order]))[np.diff(labels[order]) == 0]
    if not (len(across) and within.any()):
        return 0.0
    return float(np.median(across) / np.median(within[within > 0]))


def _codes(column: Column, rows: Ints) -> Ints:
    return column.text.gather(rows).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _restates(column: Column, rows: Ints, values: Floats) -> bool:
    """A coarse reading of the same quantity sorts the rows into smooth groups too."""
    if column.numbers is None or column.n_distinct <= 3:
        return False
    is_here = ~np.isnan(values)
    return bool(abs(np.corrcoef(column.numbers[rows][is_here], values[is_here])[0, 1]) > 0.98)


def interleaved_label(
    candidates: Sequence[Column], measured: Sequence[Column], times: Floats | None
) -> str | None:
    """The column of the ids that take turns to report, each on a smooth course of its own."""
    best, most = None, _FAR
    for column in candidates:
        if not (column.kind == "text" or column.is_whole) or column.text.has_nulls():
            continue
        if not 1 < column.n_distinct <= len(column.text) / _FEWEST_EACH:
            continue
        rows = np.arange(len(column.text)) if times is None else np.argsort(times, kind="stable")
        labels = _codes(column, rows := rows[:_MOST_ROWS])
        # A setting or a status lasts.
        if np.mean(np.diff(labels) != 0) < 0.1:
            continue
        for other in measured:
            if other is not column and other.numbers is not None and not other.fault:
                contrast = _contrast(labels, values := other.numbers[rows])
                if contrast > most and not _restates(column, rows, values):
                    best, most = column.name, contrast
    return best


def marks_fresh_starts(column: Column, measured: Sequence[Column]) -> bool:
    """Whether numbers that each fill one stretch count the stretches, or the others jump there."""
    if column.numbers is None or column.numbers[0] in (0, 1):
        return True
    labels = _codes(column, np.arange(len(column.text)))
    others = [own.numbers for own in measured if own.numbers is not None and not own.fault]
    return any(_contrast(labels, values) > _FAR for values in others)
