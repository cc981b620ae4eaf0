"""What each column is for: to observe, to order the rows, to tell sequences apart, or nothing."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import polars as pl

from latens.arrays import Array, Floats, Ints
from latens.errors import DataError
from latens.frames import Origin
from latens.sequences import Sequences, stack_columns
from latens.tables.cells import Column, interpret
from latens.tables.reading import Dialect, Table, read_table

_TIME_NAME = re.compile(
    r"(t|time|timestamp|datetime|date|year|yr|quarter|month|week|day|hour|minute|second|"
    r"seconds|step|tstep|frame|epoch|tick)( (id|s|ms|us|ns|sec|min|h|utc|stamp|step))?"
)
_CALENDAR_NAME = re.compile(r"year|quarter|month|week|weekday|day|hour|minute")
_INDEX_NAME = re.compile(r"unnamed \d+|index|idx|row|rownames|row (id|no|number)|level \d+")
_GROUP_NAME = re.compile(
    r"(.* )?id|id .*|subject|participant|patient|animal|individual|block|session|trial|run|"
    r"episode|sequence|seq|series|recording"
)
_MOST_WORDS = 200


@dataclass(frozen=True)
class Request:
    """The roles that the user has given; None leaves one to be found."""

    columns: Sequence[str] | None = None
    by: Sequence[str] | None = None
    time: Sequence[str] | None = None
    action: str | None = None
    as_symbols: Collection[str] = ()
    """Columns whose cells are symbols, even if most are numbers; or below, all of them."""
    all_symbols: bool = False
    known_symbols: Sequence[Collection[object] | None] = ()
    """For each observed column, a model's symbols."""
    known_actions: Collection[object] | None = None
    usual_by: Sequence[str] | None = None
    """The columns that had this role in another file, and keep it if they are here."""
    usual_time: Sequence[str] | None = None


@dataclass(frozen=True)
class Series:
    """A file, understood."""

    data: Sequences
    by: list[str]
    time: str | None
    time_labels: list[str] | None
    """The time of each step, as it was written."""
    row_numbers: Ints
    """The file's row for each step."""
    left_out: dict[str, str]
    """Why each unused column is."""
    notes: list[str]


def read_series(path: Path, dialect: Dialect, request: Request) -> Series:
    try:
        table = read_table(path, dialect)
        options = (dialect.decimal, dialect.date_format, dialect.missing)
        return _Roles(table, interpret(table.cells, table.separator, *options), request).series()
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _words(name: str) -> str:
    """A name as lower-case words, however they were joined."""
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


class _Roles:
    def __init__(self, table: Table, columns: dict[str, Column], request: Request) -> None:
        self.table, self.columns, self.notes = table, columns, list(table.notes)
        observed = self._names(request.columns)
        spare = columns.keys() - set(observed or ())
        by, time = (
            self._names(usual if asked is None and usual and set(usual) <= spare else asked)
            for asked, usual in ((request.by, request.usual_by), (request.time, request.usual_time))
        )
        self.request = request = replace(request, columns=observed, by=by, time=time)
        actions = self._names([request.action] if request.action else []) or []
        given = [*(request.columns or ()), *(request.by or ()), *(request.time or ()), *actions]
        for name in given:
            if given.count(name) > 1:
                raise DataError(f"the column {name!r} is named twice; it can have one role")
        self.reasons = {name: self._reason(c) for name, c in columns.items() if name not in given}

    def _names(self, asked: Sequence[str] | None) -> list[str] | None:
        """Column names, each given alone or in a list with commas."""
        if asked is None:
            return None
        lists = [[item] if item in self.columns else item.split(",") for item in asked]
        names = [
            name if name in self.columns else name.strip() for items in lists for name in items
        ]
        for name in filter(None, names):
            if name not in self.columns:
                close = difflib.get_close_matches(name, self.columns, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {list(self.columns)}"
                raise DataError(f"it has no column {name!r}; {hint}")
        return list(filter(None, names))

    def _reason(self, column: Column) -> str | None:
        """Why a column is no observation, if it is none."""
        name, n_rows = _words(column.name), len(column.text)
        distinct = column.text.drop_nulls().n_unique()
        if column.kind == "empty":
            return "empty"
        if column.kind == "time":
            return "time"
        if len(self.columns) == 1:
            return None
        if distinct == 1:
            return "constant"
        if column.name in self.table.saved_index:
            return "row number"
        if _INDEX_NAME.fullmatch(name) and _is_whole(column) and distinct == n_rows:
            return "row number"
        if column.kind == "number":
            assert column.numbers is not None
            steps = np.diff(column.numbers[~np.isnan(column.numbers)])
            is_ordered = max((steps > 0).sum(), (steps < 0).sum()) > 0.8 * (steps != 0).sum()
            is_grid = distinct > 0.9 * n_rows and _is_even(np.diff(np.unique(column.numbers)))
            if _TIME_NAME.fullmatch(name) and (is_ordered or is_grid or name == "year"):
                return "time"
            if _CALENDAR_NAME.fullmatch(name) and _is_whole(column):
                return "calendar"
            if (n_rows > 4 and _is_even(steps)) or (n_rows > 20 and is_grid and _is_whole(column)):
                return "row number"
        is_label = column.kind == "text" or _is_whole(column)
        if is_label and _GROUP_NAME.fullmatch(name):
            return "sequence" if 3 * distinct <= n_rows else "identifier"
        if column.kind == "text" and column.name not in self.request.as_symbols:
            if distinct > min(_MOST_WORDS, max(n_rows / 2, 2)):
                return "identifier"
            # Each value fills one stretch, and never returns.
            if column.text.rle().len() == distinct and 10 * distinct <= n_rows:
                return "sequence"
        return None

    def _with_reason(self, reason: str | None) -> list[str]:
        return [name for name, own in self.reasons.items() if own == reason]

    def _fail(self, name: str, row: int, problem: str) -> DataError:
        return DataError(f"row {self.table.row_numbers[row]}, column {name!r}: {problem}")

    def _checked(self, name: str) -> Column:
        if (fault := self.columns[name].fault) is not None:
            raise self._fail(name, *fault)
        return self.columns[name]

    def series(self) -> Series:
        request = self.request
        observed = list(request.columns or self._with_reason(None))
        if not observed:
            listed = ", ".join(f"{name} ({reason})" for name, reason in self.reasons.items())
            raise DataError(
                f"no column looks like an observation: {listed}; name one with --columns"
            )
        times = self._with_reason("time") if request.time is None else request.time
        time = max(times, key=self._rank_as_time, default=None)
        by = list(self._find_groups() if request.by is None else request.by)
        owner, names = self._owners(by)
        if time and request.time is None and not self._can_order(time, owner):
            time = None
        rows = self._order(time, owner) if time else np.argsort(owner, kind="stable")

        known = chain(request.known_symbols, repeat(None))
        values = stack_columns(list(map(self._values, observed, known)))
        actions = [request.action] if request.action else []
        keys = [*by, time] if time else by
        data = Sequences._trusted(
            values=values[rows],
            offsets=np.append(0, np.bincount(owner).cumsum()),
            inputs={name: self._values(name, request.known_actions)[rows] for name in actions},
            names=names,
            columns=tuple(observed),
            origin=Origin(keys={name: self.columns[name].text for name in keys}, rows=rows),
        )
        left_out = {
            name: {None: "not asked for", "sequence": "identifier"}.get(reason) or str(reason)
            for name, reason in self.reasons.items()
            if name not in observed + keys
        }
        labels = self.columns[time].text.gather(rows).fill_null("").to_list() if time else None
        return Series(data, by, time, labels, self.table.row_numbers[rows], left_out, self.notes)

    def _rank_as_time(self, name: str) -> tuple[bool, bool, int]:
        """Dates before plain numbers, and both before times of day; then the finest."""
        column = self.columns[name]
        is_clock = column.kind == "time" and bool(re.match(r"\d\d?:", column.text.drop_nulls()[0]))
        return not is_clock, column.kind == "time", column.text.n_unique()

    def _find_groups(self) -> list[str]:
        groups = self._with_reason("sequence")
        # A label that would leave nothing but scraps is no sequence's.
        while groups and 3 * len(self._owners(groups)[1] or ()) > len(self.table.cells):
            groups.remove(max(groups, key=lambda name: self.columns[name].text.n_unique()))
        return groups

    def _owners(self, by: list[str]) -> tuple[Ints, tuple[str, ...] | None]:
        if not by:
            return np.zeros(len(self.table.cells), np.int64), None
        for name in by:
            for row in self.columns[name].text.is_null().arg_true()[:1]:
                raise self._fail(
                    name, row, "it is empty, so the row's sequence is unknown; see --by"
                )
        labels = pl.select(pl.concat_str([self.columns[name].text for name in by], separator=", "))
        names = labels.to_series().unique(maintain_order=True)
        owner = labels.to_series().cast(pl.Enum(names)).to_physical()
        return owner.to_numpy().astype(np.int64), tuple(names)

    def _steps(self, time: str, owner: Ints, rows: Ints) -> Floats:
        """The changes of time between neighbours in a sequence, taking the rows in this order."""
        column = self._checked(time)
        if column.numbers is None:
            raise DataError(
                f"the column {time!r} holds neither numbers nor times; see --date-format"
            )
        return np.where(np.diff(owner[rows]) == 0, np.diff(column.numbers[rows]), np.nan)

    def _can_order(self, time: str, owner: Ints) -> bool:
        """A time of day wraps round, and so says nothing of the order."""
        steps = self._steps(time, owner, np.argsort(owner, kind="stable"))
        return self._rank_as_time(time)[0] or not (steps < 0).any()

    def _order(self, time: str, owner: Ints) -> Ints:
        rows = np.argsort(owner, kind="stable")
        steps, numbers = self._steps(time, owner, rows), self.columns[time].numbers
        assert numbers is not None
        if (steps < 0).any():
            for row in np.flatnonzero(np.isnan(numbers))[:1].tolist():
                raise self._fail(time, row, "it is empty, and the rows need sorting by time")
            is_reversed = not (steps > 0).any()
            place = np.arange(len(rows)) * (-1 if is_reversed else 1)
            first_back = rows[1 + np.argmax(steps < 0)]
            rows = np.lexsort([place, numbers, owner])
            steps = self._steps(time, owner, rows)
            if not is_reversed and (steps == 0).mean() > 0.1:
                raise self._fail(
                    time,
                    first_back,
                    "time goes back to values that it had before; name the column that tells "
                    "the sequences apart with --by, or keep the file's order with --time ''",
                )
            self.notes.append(f"The rows were not in order of {time}, and were sorted by it.")
        self._note_uneven(time, steps, rows)
        return rows

    def _note_uneven(self, time: str, steps: Floats, rows: Ints) -> None:
        text = self.columns[time].text
        if repeats := int((steps == 0).sum()):
            first = text[int(rows[np.argmax(steps == 0)])]
            self.notes.append(
                f"{time} repeats in {counted(repeats, 'row')}, first at {first}; "
                "each row is one step."
            )
        if (steps > 0).any() and (gaps := int((steps > 1.5 * np.median(steps[steps > 0])).sum())):
            longest = text[int(rows[np.nanargmax(steps)])]
            self.notes.append(
                f"{time} skips ahead in {counted(gaps, 'place')}, furthest after {longest}; "
                "each row is one step. To mark missing steps, add rows with a time and no values."
            )

    def _values(self, name: str, symbols: Collection[object] | None) -> Array:
        column, request = self.columns[name], self.request
        if symbols is not None:
            return self._known_symbols(column, symbols)
        may_be_text = request.all_symbols or name in request.as_symbols or name == request.action
        if column.kind == "time":
            raise DataError(f"the column {name!r} holds times, which cannot be observations")
        if column.kind == "text" or (may_be_text and column.fault):
            self._note_spellings(column)
            return np.array(column.text.to_list(), object)
        numbers = self._checked(name).numbers
        return np.full(len(column.text), np.nan) if numbers is None else numbers

    def _note_spellings(self, column: Column) -> None:
        seen: dict[str, str] = {}
        for symbol in column.text.drop_nulls().unique(maintain_order=True):
            twin = seen.setdefault(
                unicodedata.normalize("NFKC", symbol).casefold().rstrip("."), symbol
            )
            if twin != symbol:
                self.notes.append(f"In {column.name}, {twin!r} and {symbol!r} count as different.")
                return

    def _known_symbols(self, column: Column, symbols: Collection[object]) -> Array:
        """Cells as the model's own symbols, which in a file are only text."""
        known: dict[object, object] = {None: None}
        known |= {str(symbol).lower(): symbol for symbol in symbols if isinstance(symbol, bool)}
        known |= {str(symbol): symbol for symbol in symbols}
        values = np.empty(len(column.text), object)
        for row, cell in enumerate(column.text.to_list()):
            if cell in known or cell.lower() in ("true", "false"):
                values[row] = known.get(cell, known.get(str(cell).lower(), cell))
            elif column.numbers is not None and not column.fault:
                values[row] = column.numbers[row].item()
            else:
                values[row] = cell
        return values


def _is_whole(column: Column) -> bool:
    numbers = column.numbers
    return numbers is not None and not (np.floor(numbers) < numbers).any()


def _is_even(steps: Floats) -> bool:
    """Whether nearly all steps are the same, as a counter's are."""
    usual = np.median(steps) if len(steps) else 0
    return bool(usual != 0 and (abs(steps - usual) <= 1e-6 * abs(usual)).mean() >= 0.9)
