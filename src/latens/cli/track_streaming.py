"""`latens apply --stream`, for linear and switching Gaussian models."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from latens.arrays import Floats
from latens.cli import inputs, terminal
from latens.cli.track_applying import Saved
from latens.errors import DataError, ModelError
from latens.kalman.online import TIME
from latens.kalman.timing import whole_months
from latens.tables.cells import is_blank
from latens.tables.stream import RowReader, Symbols
from latens.tracker import MomentEstimate, Tracker


class MomentFollower:
    """A `streaming.Follower`."""

    def __init__(self, model: Any, notes: Mapping[str, Any], source: inputs.Source) -> None:
        self._saved = saved = Saved(model, notes)
        self._source, self._format = source, source.dialect.date_format
        if not saved.is_continuous and (inputs.listed(source.time) or self._format):
            raise ModelError("this model takes one step a row, so --stream reads no times for it")
        self.columns: Sequence[str] = model.column_names
        self.symbols: Sequence[Symbols] = [None] * len(self.columns)
        self.is_named = bool(saved.columns)
        self.inputs: dict[str, Any] = dict.fromkeys(saved.controls)
        kind = saved.timing.kind
        self._are_dates = kind == "dates" if kind else bool(saved.time_unit or self._format)
        self._is_monthly = bool(whole_months(saved.timing.step * (saved.time_unit or 0)))

    def begin(self, reader: RowReader) -> None:
        saved, asked = self._saved, self._source.time
        names = saved.timing.columns if asked is None else inputs.listed(asked)
        places = [place for name in names if (place := reader.place_of(name)) is not None]
        if len(places) < len(names) and asked is not None:
            raise DataError(f"--time names {names}, but the columns are {reader.names}")
        self._reader, self._places = reader, places if len(places) == len(names) else []
        saved.check_times("rows" if not self._places else "dates" if self._are_dates else "numbers")
        if saved.is_continuous and saved.timing.kind is None and asked is None:
            terminal.warn("Each row is one unit of time; --time names a column of times.")

    def header(self, lag: int) -> list[str]:
        model = self._saved.model
        moments = [f"{kind}_{name}" for name in model.states for kind in ("mean", "sd")]
        modes = [f"p_{mode}" for mode in getattr(model, "modes", ())]
        return [*moments, *modes, "surprise", *(f"lagged_{name}" for name in moments if lag)]

    def given(self, cells: list[str], named: dict[str, Any], step: int) -> dict[str, Any]:
        if not self._saved.is_continuous:
            return named
        if not self._places:
            return named | {TIME: step * self._saved.timing.step}
        text = " ".join(cells[place] for place in self._places)
        if is_blank(text):
            raise DataError("step: its time is missing")
        try:
            return named | {
                TIME: self._date(text) if self._are_dates else self._reader.number(text)
            }
        except ValueError:
            wanted = f"a date like {self._format or '2020-01-31 12:00'}; see --date-format"
            raise DataError(
                f"step: the time {text!r} is not {wanted if self._are_dates else 'a number'}"
            ) from None

    def _date(self, text: str) -> np.datetime64:
        """One row cannot show whether the day or the month comes first, so nothing is guessed."""
        if self._format:
            date = datetime.strptime(text, self._format)
        else:
            date = datetime.fromisoformat(text + "-01" * (len(text) == len("2020-01")))
        date = date.astimezone(UTC) if date.tzinfo and not self._is_monthly else date
        return np.datetime64(date.replace(tzinfo=None))

    def reading(self, values: list[Any], tracker: Tracker) -> list[Any]:
        missing, angles = self._saved.quirks
        for d, name in enumerate(self.columns):
            if values[d] in missing.get(name, ()):
                values[d] = None
            elif name in angles and values[d] is not None and tracker.n_steps:
                latest = tracker._filter.smoothed(1)[0][-1, self._saved.state_of(d)]
                values[d] = float(angles[name].nearest(values[d], np.nan_to_num(latest)))
        return values

    def answer(self, estimate: MomentEstimate, lag: int) -> list[object]:
        wrapped = self._saved.wrapped
        now = _cells(wrapped(estimate.mean), estimate.covariance)
        modes = [] if estimate.probs is None else estimate.probs.round(6).tolist()
        earlier = estimate.smoothed and (wrapped(estimate.smoothed[0]), estimate.smoothed[1])
        later = [] if not lag else [""] * len(now) if earlier is None else _cells(*earlier)
        return [*now, *modes, round(estimate.surprise, 6) + 0.0, *later]


def _cells(mean: Floats, covariance: Floats) -> list[object]:
    cells: list[object] = []
    for value, variance in zip(mean.tolist(), covariance.diagonal().tolist(), strict=True):
        cells += [value, math.sqrt(variance)] if variance < math.inf else ["", ""]
    return cells
