"""The order of the rows in time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from latens.arrays import Floats, Ints
from latens.errors import DataError, RowError
from latens.tables.cells import Column, counted
from latens.tables.meaning import CALENDAR_PARTS, MONTHS, Meaning, words_of

_CLOCK_NAME = re.compile(r"(?i)time|utc|gmt|clock|hhmm|^ts?$")


def is_time_of_day(column: Column) -> bool:
    return column.kind == "time" and bool(re.match(r"\d\d?:", column.text.drop_nulls()[0]))


def as_time_of_day(column: Column, notes: list[str]) -> Column:
    """Numbers such as 125959 and 130000 as a clock's, if that makes their steps far more even."""
    if column.kind != "number" or column.numbers is None or not _CLOCK_NAME.search(column.name):
        return column
    numbers, is_here = column.numbers, ~np.isnan(column.numbers)
    hours, minutes, seconds = numbers // 10_000, numbers // 100 % 100, numbers % 100
    is_long = column.text.str.contains(r"^\d{5,6}(\.\d+)?$").any()
    # Dates such as 240131 would pass for times, but their days run from 1 to 31.
    if not is_long or 1 <= seconds[is_here].min() < seconds[is_here].max() <= 31:
        return column
    if ((numbers < 0) | (hours > 23) | (minutes > 59) | (seconds >= 60)).any():
        return column
    clock = 3600 * hours + 60 * minutes + seconds
    steps = [np.diff(np.unique(own[is_here])) for own in (numbers, clock)]
    # Pauses and midnight are long in either reading.
    is_short = steps[1] <= 5 * np.median(steps[1]) if len(steps[1]) else np.zeros(0, bool)
    plain, timed = (own[is_short] for own in steps)
    if len(plain) < 3 or plain.std() / plain.mean() <= 1.5 * timed.std() / timed.mean() + 1e-3:
        if column.text.str.contains(r"^\d{6}(\.\d+)?$").all():
            notes.append(f"{column.name} is read as plain numbers; if it is HHMMSS, add colons.")
        return column
    notes.append(f"{column.name} is read as times of day, HHMMSS.")
    times = pl.Series(column.name, np.rint(clock * 1e6) * 1e3, nan_to_null=True).cast(pl.Int64)
    return Column(column.name, "time", times.cast(pl.Time).dt.to_string("%H:%M:%S%.f"), clock)


def find_time(columns: Mapping[str, Column], meanings: Mapping[str, Meaning]) -> list[str]:
    """The columns that together give the time, from the coarsest to the finest."""
    times = [columns[name] for name, meaning in meanings.items() if meaning is Meaning.TIME]
    clocks = [column.name for column in times if is_time_of_day(column)]
    parts = {
        " ".join(words_of(name)): name
        for name, meaning in meanings.items()
        if meaning is Meaning.CALENDAR
    }
    calendar = [parts[part] for part in CALENDAR_PARTS if part in parts]
    whole = [column for column in times if column.name not in clocks]
    if not whole:
        return calendar + clocks[:1]
    best = max(whole, key=lambda column: (column.kind == "time", column.n_distinct))
    if best.kind == "time" and ":" not in best.text.drop_nulls()[0]:
        return [best.name, *(clocks[:1] or [parts[p] for p in CALENDAR_PARTS[-3:] if p in parts])]
    return [best.name]


@dataclass(frozen=True)
class Clock:
    name: str
    text: pl.Series
    numbers: Floats
    is_metric: bool
    """Whether differences mean anything, and not only the order."""
    may_wrap: bool
    """Whether it starts again every day or year, so that going back is no disorder."""

    @classmethod
    def of(cls, parts: Sequence[Column]) -> "Clock":
        readings = np.column_stack([reading_of(part) for part in parts])
        is_metric = len(parts) == 1 or [is_time_of_day(part) for part in parts] == [False, True]
        is_metric &= len(parts) == 1 or parts[0].kind == "time"
        numbers = readings.sum(1)
        if not is_metric:
            ranks = np.unique(np.nan_to_num(readings), axis=0, return_inverse=True)[1].ravel()
            numbers = np.where(np.isnan(numbers), np.nan, ranks)
        text = pl.select(pl.concat_str([part.text for part in parts], separator=" ")).to_series()
        first = parts[0]
        is_part = first.kind != "time" and " ".join(words_of(first.name)) in CALENDAR_PARTS[1:]
        name = ", ".join(part.name for part in parts)
        return cls(name, text, numbers, is_metric, is_part or is_time_of_day(first))

    def order(self, owner: Ints, was_given: bool, notes: list[str], is_timed: bool = False) -> Ints:
        """The rows by sequence and time. A time that was only guessed defers more to the file.

        Unless the model `is_timed`, each row is one step, and uneven times get a note.
        """
        rows = np.argsort(owner, kind="stable")
        steps, undated = self._steps(owner, rows), np.flatnonzero(np.isnan(self.numbers)).tolist()
        if undated and ((steps < 0).any() or undated[-1] == len(rows) - 1):
            raise RowError(
                f"it has no {self.name}; give it one, remove it, or use --time ''", undated[-1]
            )
        if undated:
            notes.append(f"{self.name} is empty in {counted(len(undated), 'row')}, kept in place.")
        if (steps < 0).any():
            first_back = int(rows[1 + np.argmax(steps < 0)])
            is_reversed = not (steps > 0).any()
            ordered = np.lexsort(
                [np.arange(len(rows)) * (-1 if is_reversed else 1), self.numbers, owner]
            )
            repeats_much = (self._steps(owner, ordered) == 0).mean() > 0.1
            starts_again = _starts_again(steps, rows, ordered, self.may_wrap)
            if not (was_given or is_reversed) and (
                starts_again or (self.may_wrap and repeats_much)
            ):
                notes.append(
                    f"{self.name} starts again at {self.text[first_back]}, so the rows keep the "
                    "file's order. --by makes separate sequences, and --time sorts."
                )
                return rows
            rows, steps = ordered, self._steps(owner, ordered)
            if repeats_much and not is_reversed:
                raise RowError(
                    f"{self.name} goes back to values that it had before; name the column that "
                    "tells the sequences apart with --by, or keep the file's order with --time ''",
                    first_back,
                )
            notes.append(f"The rows were not in order of {self.name}, and were sorted by it.")
        notes += [] if is_timed else self._describe_uneven(steps, rows)
        return rows

    def _steps(self, owner: Ints, rows: Ints) -> Floats:
        """The changes of time between neighbours in a sequence, taking the rows in this order."""
        return np.where(np.diff(owner[rows]) == 0, np.diff(self.numbers[rows]), np.nan)

    def _describe_uneven(self, steps: Floats, rows: Ints) -> list[str]:
        notes = []
        if repeats := int((steps == 0).sum()):
            first = self.text[int(rows[np.argmax(steps == 0)])]
            notes.append(
                f"{self.name} repeats in {counted(repeats, 'row')}, first at {first}; "
                "each row is one step."
            )
        usual = np.median(steps[steps > 0]) if self.is_metric and (steps > 0).any() else np.inf
        if gaps := int((steps > 1.5 * usual).sum()):
            longest = self.text[int(rows[np.nanargmax(steps)])]
            notes.append(
                f"{self.name} skips ahead in {counted(gaps, 'place')}, furthest after {longest}; "
                "each row is one step. To mark missing steps, add rows with a time and no values."
            )
        return notes


def reading_of(column: Column) -> Floats:
    if column.numbers is not None:
        return column.numbers
    months = column.text.str.to_lowercase().str.head(3).cast(pl.Enum(MONTHS), strict=False)
    if months.null_count() > column.text.null_count():
        raise DataError(
            f"the column {column.name!r} holds neither numbers nor times; see --date-format"
        )
    return months.to_physical().cast(pl.Float64).to_numpy()


def _starts_again(steps: Floats, rows: Ints, ordered: Ints, may_wrap: bool) -> bool:
    """Whether the file has long stretches in order, which sorting would shuffle together.

    So do a logger that restarts, the hour that daylight saving repeats, and series without labels.
    """
    stretch = np.empty(len(rows), np.int64)
    stretch[rows] = np.append(0, np.cumsum(~(steps >= 0)))
    n_stretches = int(stretch.max()) + 1
    if may_wrap:
        return 5 * n_stretches < len(rows)
    switches = np.count_nonzero(np.diff(stretch[ordered]))
    return 10 * n_stretches < len(rows) and bool(switches > 4 * n_stretches)
