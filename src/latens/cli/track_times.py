"""What `latens track` and `latens apply` share about times."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from latens.cli import inputs
from latens.kalman.timing import whole_months
from latens.tables.roles import Series


class Timing(NamedTuple):
    """The times that a model learned from, as its file notes them."""

    kind: str | None = None
    """Dates, numbers or rows; None if the file does not say."""
    step: float = 1.0
    """The usual one, in the model's unit."""
    columns: Sequence[str] = ()

    @classmethod
    def noted_in(cls, notes: Mapping[str, Any]) -> "Timing":
        match notes.get("timing"):
            case {"kind": str(kind), "step": float(step), "columns": list(columns)}:
                return cls(kind, step if 0 < step < math.inf else 1.0, [*map(str, columns)])
        return cls()


def kind_of_times(series: Series) -> str:
    return "rows" if series.stamps is None else "dates" if series.stamps.are_dates else "numbers"


def timing_note(series: Series, step: float) -> dict[str, Any]:
    return Timing(
        kind_of_times(series), float(step), series.time if series.stamps else []
    )._asdict()


def keys_ahead(series: Series, count: int, step: float, unit: float | None) -> dict[str, pl.Series]:
    """The columns that say which sequence, time and step each row of a forecast is."""
    data, stamps = series.data, series.stamps
    lasts = data.offsets[1:] - 1
    assert data.origin.rows is not None
    rows = np.repeat(data.origin.rows[lasts], count)
    keys = {name: data.origin.keys[name].gather(rows) for name in series.by}
    if stamps is not None:
        step *= (unit or 1.0) if stamps.are_dates else 1.0
        keys |= stamps.after(lasts, count, step, whole_months(step) * stamps.are_dates)
    ahead = {"ahead": pl.Series(np.tile(np.arange(1, count + 1), len(data)))}
    return {inputs.spare(name, ahead): cells for name, cells in keys.items()} | ahead
