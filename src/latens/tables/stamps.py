"""A file's times as amounts, for models that read them, and later times as it would write them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from latens.arrays import Array, Floats, Ints
from latens.tables.cells import CLOCKS, DAYS, MONTH_FORMS, Column, counted
from latens.tables.meaning import words_of
from latens.tables.timing import Clock, is_time_of_day, reading_of

_DAY = 86_400.0
_SECONDS = {"week": 7 * _DAY, "day": _DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
PACKED = {8: "%Y%m%d", 6: "%Y%m", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PARTS = "%Y %-m %m %B %b %q %-d %d %-j %-V %-H %H %-M %-S %YQ%q %Y-Q%q".split()
_ZONE = r"(?<=:\d\d)(?:\.\d+)?( ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?))$"
_N_EXAMPLES = 40


@dataclass(frozen=True)
class Stamps:
    times: Array
    """For each step, a number or a NumPy date. Within a sequence they never go back."""
    written: Floats
    """The same as the file has them, with dates in seconds."""
    are_dates: bool
    parts: dict[str, pl.Series]
    """The cells of the time's columns, for each step; none for a clock that goes round."""

    @classmethod
    def of(
        cls, clock: Clock, parts: Sequence[Column], rows: Ints, offsets: Ints, notes: list[str]
    ) -> Self | None:
        """`rows` are the file's rows in order of time, and `offsets` cut them into sequences."""
        seconds = _as_seconds(parts)
        written = (clock.numbers if seconds is None else seconds)[rows]
        is_inside = ~np.isin(np.arange(1, len(rows)), offsets)
        if (gaps := np.isnan(written)).any() and not gaps.all():
            places = np.arange(len(rows))
            written = np.where(gaps, np.interp(places, places[~gaps], written[~gaps]), written)
        steps = np.diff(written) * is_inside
        if (seconds is None and not clock.is_metric) or not (steps > 0).any():
            notes.append(f"{clock.name} does not tell how far apart rows are, so each is one step.")
            return None
        times = written if seconds is None else _local_days(parts[0], rows, written)
        usual = np.median(steps[steps > 0])
        if (backs := steps < 0).any():
            is_daily = is_time_of_day(parts[0])
            is_midnight = is_daily & (steps < -_DAY / 2)
            shifts = np.where(is_midnight, _DAY, usual - steps) * backs
            times = times + np.append(0, shifts.cumsum())
            if (backs & ~is_midnight).any():
                notes.append(f"Where {clock.name} goes back, one usual step is taken to pass.")
        if repeats := int(((steps == 0) & is_inside).sum()):
            notes.append(
                f"{clock.name} repeats in {counted(repeats, 'row')}, taken as more readings of the "
                "same moment; with --time '' each row is one step."
            )
        cells = {part.name: part.text.gather(rows) for part in parts}
        are_dates = seconds is not None
        if not are_dates and (parts[0].kind == "text" or (clock.may_wrap and backs.any())):
            cells = {}
        return cls(_as_dates(times) if are_dates else times, written, are_dates, cells)

    def after(self, lasts: Ints, count: int, step: float, months: int) -> dict[str, pl.Series]:
        """The next times after each of these steps, `months` apart, or else `step`."""
        if not self.parts:
            return {}
        ahead, starts = np.tile(np.arange(1, count + 1), len(lasts)), np.repeat(lasts, count)
        later, name = self.written[starts] + step * ahead, ", ".join(self.parts)
        cells = next(iter(self.parts.values()))
        if not self.are_dates or (len(self.parts) == 1 and _is_duration(cells)):
            # Rounding in the step must not show as 0.30000000000000004.
            numbers = pl.Series(later.round(6 - int(np.log10(step))))
            whole = numbers.cast(pl.Int64, strict=False)
            return {name: (whole if whole.eq_missing(numbers).all() else numbers).cast(pl.String)}
        dates = pl.Series(_as_dates(later))
        if months:
            # Months begin by the local clock.
            shifts = [_zone_of(cell or "")[1] for cell in cells.gather(lasts)]
            dates = pl.Series(_as_dates(self.written[starts] + np.repeat(shifts, count)))
            is_at_end = (dates == dates.dt.month_end()).all()
            dates = dates.dt.offset_by(pl.Series(months * ahead).cast(pl.String) + "mo")
            dates = dates.dt.month_end() if is_at_end else dates
            dates -= timedelta(seconds=shifts[-1])
        columns = {part: self._in_style(cells, dates) for part, cells in self.parts.items()}
        if all(own is not None for own in columns.values()):
            return {part: own for part, own in columns.items() if own is not None}
        has_clock = (dates != dates.dt.truncate("1d")).any()
        zone = "Z" if _zone_of(cells[-1] or "")[0] else ""
        return {name: dates.dt.to_string("%Y-%m-%d" + f" %H:%M:%S%.f{zone}" * has_clock)}

    def _in_style(self, cells: pl.Series, dates: pl.Series) -> pl.Series | None:
        """In a format that would have written some of these cells, and the last one's zone."""
        present = np.flatnonzero(cells.is_not_null().to_numpy())
        rows = present[np.linspace(0, len(present) - 1, _N_EXAMPLES).astype(int)]
        texts = cells.gather(rows).to_list()
        zones, shifts = zip(*map(_zone_of, texts), strict=True)
        wanted = [text.removesuffix(zone) for text, zone in zip(texts, zones, strict=True)]
        local = pl.Series(_as_dates(self.written[rows] + shifts))
        for form in _formats(wanted[-1]):
            if local.dt.to_string(form).to_list() == wanted:
                shift = timedelta(seconds=shifts[-1])
                return (dates + shift).dt.to_string(form) + str(zones[-1])
        return None


def _as_dates(seconds: Floats) -> Array:
    return np.asarray(np.rint(seconds * 1e6).astype(np.int64).astype("M8[us]"))


def _local_days(column: Column, rows: Ints, written: Floats) -> Floats:
    """Midnights with a zone are days of the calendar, which daylight saving does not shorten."""
    pattern = r"^\d{4}-\d\d-\d\d[T ]00:00(:00(\.0+)?)? ?[-+]\d"
    if not column.text.str.contains(pattern).fill_null(False).all():
        return written
    days = column.text.gather(rows).str.head(10).str.to_date("%Y-%m-%d")
    return np.asarray(days.dt.epoch("s").to_numpy(), float)


def _is_duration(cells: pl.Series) -> bool:
    """Parquet's are shown as seconds, with a decimal point."""
    return bool(re.fullmatch(r"-?\d+\.\d+", cells.drop_nulls()[0]))


def _zone_of(text: str) -> tuple[str, int]:
    """The ending that gives a time's zone, and its offset in seconds."""
    if not (found := re.search(_ZONE, text)):
        return "", 0
    zone, sign, hours, minutes = found.groups()
    return zone, (-1 if sign == "-" else 1) * (3600 * int(hours or 0) + 60 * int(minutes or 0))


def _formats(example: str) -> Iterator[str]:
    days = [*DAYS, *(own.replace("%B", "%b") for own in DAYS if "%B" in own)]
    days += [own.replace("%d", "%-d").replace("%m", "%-m") for own in days]
    if ":" not in example:
        yield from (*days, *MONTH_FORMS, "%b %Y", "%b-%y", *PACKED.values(), *_PARTS)
        return
    clocks = [own for own in CLOCKS if "z" not in own] + ["%H:%M:%S%.3f", "%H:%M:%S%.6f"]
    clocks += [own.replace("%H", "%-H").replace("%I", "%-I") for own in clocks]
    yield from clocks
    yield from (f"%Y-%m-%dT{clock}" for clock in clocks)
    yield from (f"{day} {clock}" for day in days for clock in clocks)


def _as_seconds(parts: Sequence[Column]) -> Floats | None:
    """None for plain numbers, and for parts that make no date."""
    if len(parts) == 1 and parts[0].kind != "time":
        return _unpacked(parts[0])
    names = [" ".join(words_of(part.name)) for part in parts]
    months, seconds = np.zeros((2, len(parts[0].text)))
    for name, part in zip(names, parts, strict=True):
        numbers = reading_of(part)
        if part.kind == "time":
            seconds += numbers
        elif name in _SECONDS:
            seconds += _SECONDS[name] * (numbers - (name in ("week", "day")))
        elif name in _MONTHS:
            first = 1970 if name == "year" else part.kind == "number"
            months += (
                _MONTHS[name] * (numbers - first) * (name != "quarter" or "month" not in names)
            )
        else:
            return None
    if not (abs(np.nan_to_num(months)) < 1e5).all():
        return None
    starts = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]")
    if "week" in names and "year" in names:
        # The first week is the one with the 4th of January.
        starts = np.busday_offset(starts + 3, 0, "backward", "Mon")
    return np.asarray(starts.astype(float) * _DAY + seconds + 0 * months)


def _unpacked(column: Column) -> Floats | None:
    """Dates that are written as numbers, such as 20200131."""
    present = column.text.drop_nulls()
    form = PACKED.get(len(present[0])) if len(present) and column.is_whole else None
    if form is None or not present.str.contains(r"^(18|19|20)\d+$").all():
        return None
    cells, form = (column.text + "01", "%Y%m%d") if form == "%Y%m" else (column.text, form)
    dates = cells.str.to_datetime(form, time_unit="us", strict=False)
    return (dates.dt.epoch("us") / 1e6).to_numpy() if dates.count() == len(present) else None
