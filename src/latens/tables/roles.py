"""What each column is for: to observe, to order the rows, to tell sequences apart, or nothing."""

import difflib
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import polars as pl

from latens.arrays import Array, Ints
from latens.errors import DataError, RowError
from latens.frames import Origin
from latens.sequences import Sequences, stack_columns
from latens.tables.cells import SYMBOLS_HINT, Column, interpret, spellings
from latens.tables.grouping import interleaved_label, marks_fresh_starts
from latens.tables.meaning import Meaning, could_be_time, is_counter, is_named_as_label, meaning_of
from latens.tables.reading import Dialect, Table, read_table
from latens.tables.stamps import Stamps
from latens.tables.timing import Clock, as_time_of_day, find_time

_NOT_WORTH_KEEPING = (Meaning.OBSERVATION, Meaning.EMPTY, Meaning.CONSTANT, Meaning.SAVED_INDEX)


@dataclass(frozen=True)
class Request:
    """The roles that the user has given; None leaves one to be found."""

    columns: Sequence[str] | None = None
    by: Sequence[str] | None = None
    time: Sequence[str] | None = None
    action: str | None = None
    covariates: Sequence[str] = ()
    are_sources: bool = False
    """Whether the covariates are measured parts of a total."""
    labels: str | None = None
    observes: bool = True
    """False for a file of inputs alone."""
    as_symbols: Collection[str] = ()
    """Columns whose cells are symbols, even if most are numbers; or below, all of them."""
    all_symbols: bool = False
    known_symbols: Sequence[Collection[object] | None] = ()
    """For each observed column, a model's symbols."""
    known_actions: Collection[object] | None = None
    known_states: Collection[object] | None = None
    usual_by: Sequence[str] | None = None
    """The columns that were given this role for another file, and keep it if they are here."""
    usual_time: Sequence[str] | None = None
    measures: bool = False
    """Whether the observations are measurements, which are numbers and may rise steadily."""
    is_timed: bool = False
    """Whether the model reads the times, which then go into the data."""


@dataclass(frozen=True)
class Series:
    """A file, understood."""

    data: Sequences
    by: list[str]
    time: list[str]
    time_labels: list[str] | None
    """The time of each step, as it was written."""
    row_numbers: Ints
    """The file's row for each step."""
    left_out: dict[str, str]
    """Why each unused column is."""
    notes: list[str]
    stamps: Stamps | None = None
    """For a model that reads the times, if the file has any."""


def read_series(path: Path, dialect: Dialect, request: Request) -> Series:
    try:
        table = read_table(path, dialect)
        options = (dialect.decimal, dialect.date_format, dialect.missing)
        return _Roles(table, interpret(table.cells, table.separator, *options), request).series()
    except RowError as error:
        column = "" if error.column is None else f", column {table.cells.columns[error.column]!r}"
        raise DataError(
            f"{path}: row {table.row_numbers[error.row]}{column}: {error.problem}"
        ) from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


class _Roles:
    def __init__(self, table: Table, columns: dict[str, Column], request: Request) -> None:
        self.table, self.columns, self.notes = table, columns, list(table.notes)
        observed = self._names(request.columns)
        spare = columns.keys() - set(observed or ())
        by, time = (
            self._names(usual if asked is None and _are_among(usual, spare) else asked)
            for asked, usual in ((request.by, request.usual_by), (request.time, request.usual_time))
        )
        self.request = replace(request, columns=observed, by=by, time=time)
        asked = filter(None, (request.action, *request.covariates, request.labels))
        self.inputs = {name: self._find(name) for name in asked}
        given = [*(observed or ()), *(by or ()), *self.inputs.values()]
        # The time may be a covariate too.
        given += [name for name in time or () if name not in self.inputs.values()]
        for name in given:
            if given.count(name) > 1:
                raise DataError(f"the column {name!r} is named twice; it can have one role")
        self.meanings = {
            name: Meaning.OBSERVATION
            if name in request.as_symbols
            else meaning_of(column, len(columns) == 1, name in table.saved_index)
            for name, column in columns.items()
            if name not in given
        }

    def _names(self, asked: Sequence[str] | None) -> list[str] | None:
        """Column names, each given alone or in a list with commas."""
        if asked is None:
            return None
        listed = chain(*([item] if item in self.columns else item.split(",") for item in asked))
        return [self._find(name) for name in listed if name.strip()]

    def _find(self, name: str) -> str:
        alike = [own for own in self.columns if own.casefold() == name.strip().casefold()]
        if name in self.columns or len(alike) == 1:
            return name if name in self.columns else alike[0]
        close = difflib.get_close_matches(name, self.columns, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {list(self.columns)}"
        raise DataError(f"it has no column {name!r}; {hint}")

    def _meant_as(self, meaning: Meaning) -> list[str]:
        return [name for name, own in self.meanings.items() if own is meaning]

    def _fail(self, name: str, row: int, problem: str) -> RowError:
        return RowError(problem, row, list(self.columns).index(name))

    def _checked(self, name: str) -> Column:
        if (fault := self.columns[name].fault) is not None:
            row, problem = fault
            raise self._fail(
                name, row, problem.partition(SYMBOLS_HINT)[0] if self.request.measures else problem
            )
        return self.columns[name]

    def series(self) -> Series:
        request = self.request
        time = list(
            find_time(self.columns, self.meanings) if request.time is None else request.time
        )
        if request.is_timed and request.time is None and not time and len(self.columns) > 1:
            time = [n for n, own in self.meanings.items() if could_be_time(self.columns[n], own)][
                :1
            ]
            self.meanings |= dict.fromkeys(time, Meaning.TIME)
        parts = [self._checked(name) for name in time]
        if request.is_timed and parts:
            parts[-1] = as_time_of_day(parts[-1], self.notes)
        clock = Clock.of(parts) if time else None
        if request.measures:
            self._find_measurements(clock is not None)
        by = list(self._find_labels(clock) if request.by is None else request.by)
        if request.measures and request.by is None and not by:
            by = self._find_interleaved(clock)
        for name in self._meant_as(Meaning.OBSERVATION) if request.measures else ():
            if self.columns[name].kind == "text":
                self.meanings[name] = Meaning.TEXT
        observed = list(
            request.columns or (n for n in self._meant_as(Meaning.OBSERVATION) if n not in by)
        )
        if request.observes and not observed:
            listed = ", ".join(f"{name} ({meaning})" for name, meaning in self.meanings.items())
            raise DataError(
                f"no column looks like an observation: {listed}; name one with --columns"
            )
        owner, names = self._owners(by)
        rows = np.argsort(owner, kind="stable")
        if clock:
            rows = clock.order(owner, request.time is not None, self.notes, request.is_timed)

        known = chain(request.known_symbols, repeat(None))
        unused = {
            n: meaning for n, meaning in self.meanings.items() if n not in observed + by + time
        }
        keys = by + time + [n for n, meaning in unused.items() if meaning not in _NOT_WORTH_KEEPING]
        keys += [name for name in self.inputs.values() if name not in (*keys, request.action)]
        values = list(map(self._values, observed, known)) or [np.empty((len(rows), 0))]
        offsets, stamps = np.append(0, np.bincount(owner).cumsum()), None
        if clock and request.is_timed:
            stamps = Stamps.of(clock, parts, rows, offsets, self.notes)
        data = Sequences._trusted(
            values=stack_columns(values)[rows],
            offsets=offsets,
            times=stamps and stamps.times,
            inputs={asked: self._input(asked, name)[rows] for asked, name in self.inputs.items()},
            names=names,
            columns=tuple(observed),
            origin=Origin(keys={name: self.columns[name].text for name in keys}, rows=rows),
        )
        labels = clock.text.gather(rows).fill_null("").to_list() if clock else None
        left_out = {name: meaning.value for name, meaning in unused.items()}
        numbers = self.table.row_numbers[rows]
        return Series(data, by, time, labels, numbers, left_out, self.notes, stamps)

    def _find_measurements(self, has_time: bool) -> None:
        """A position may only rise, and a slow reading in whole numbers looks like a label."""

        def observe(names: list[str]) -> None:
            numeric = (name for name in names if self.columns[name].kind == "number")
            self.meanings |= dict.fromkeys(numeric, Meaning.OBSERVATION)

        observe(self._meant_as(Meaning.ONE_WAY))
        slow = [name for name in self._meant_as(Meaning.LABEL) if not is_named_as_label(name)]
        # With a time, labels show in the times that they tell apart.
        measured = self._measured()
        observe([n for n in slow if has_time or not marks_fresh_starts(self.columns[n], measured)])
        even = self._meant_as(Meaning.ROW_NUMBER) if has_time else []
        observe([name for name in even if not is_counter(self.columns[name])])
        for names in (slow, self._meant_as(Meaning.ROW_NUMBER), self._meant_as(Meaning.CONSTANT)):
            kinds = {self.columns[name].kind for name in self._meant_as(Meaning.OBSERVATION)}
            observe([] if self.request.columns or "number" in kinds else names)

    def _measured(self) -> list[Column]:
        names = self.request.columns or self._meant_as(Meaning.OBSERVATION)
        return [self.columns[name] for name in names if self.columns[name].kind == "number"]

    def _find_interleaved(self, clock: Clock | None) -> list[str]:
        names = self._meant_as(Meaning.OBSERVATION) + self._meant_as(Meaning.IDENTIFIER)
        candidates = [self.columns[name] for name in names]
        name = interleaved_label(candidates, self._measured(), clock.numbers if clock else None)
        if name is None:
            return []
        self.notes.append(
            f"The rows are far smoother for each {name} than together, so each is a sequence; "
            "--by '' joins them."
        )
        return [name]

    def _find_labels(self, clock: Clock | None) -> list[str]:
        labels = self._meant_as(Meaning.LABEL)
        # A label that would leave nothing but scraps is no sequence's.
        while labels and 3 * len(self._owners(labels)[1] or ()) > len(self.table.cells):
            labels.remove(max(labels, key=lambda name: self.columns[name].n_distinct))
        if labels or clock is None:
            return labels
        # In a panel each time comes once for each series, and their label tells those rows apart.
        candidates = self._meant_as(Meaning.OBSERVATION)
        most_at_once = np.unique(clock.numbers, return_counts=True)[1].max()
        for name in candidates if self.request.columns or len(candidates) > 1 else ():
            column = self.columns[name]
            if (column.kind == "text" or column.is_whole) and column.n_distinct < 2 * most_at_once:
                pairs = pl.DataFrame({"label": column.text, "time": clock.numbers})
                if pairs.is_unique().all():
                    return [name]
        return []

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

    def _input(self, asked: str, name: str) -> Array:
        request = self.request
        if asked in (request.action, request.labels):
            known = request.known_actions if asked == request.action else request.known_states
            values = self._values(name, known, is_input=True)
            # In a file, only an empty cell is no label.
            is_signed = asked == request.labels and values.dtype.kind == "f" and -1 in values
            return np.array(self.columns[name].text.to_list(), object) if is_signed else values
        if self.columns[name].kind in ("time", "text"):
            role, advice = "covariates", "; code categories as 0 and 1"
            if request.are_sources:
                role, advice = "sources", "; name a column of what the source adds to the total"
            raise DataError(
                f"the column {name!r} is not numbers, as {role} must be: it holds "
                f"{self.columns[name].text.drop_nulls()[0]!r}{advice}"
            )
        return self._values(name, None)

    def _values(
        self, name: str, symbols: Collection[object] | None, is_input: bool = False
    ) -> Array:
        column, request = self.columns[name], self.request
        if symbols is not None:
            return self._known_symbols(column, symbols)
        may_be_text = is_input or request.all_symbols or name in request.as_symbols
        if column.kind == "time":
            raise DataError(f"the column {name!r} holds times, which cannot be observations")
        if column.kind == "text" and request.measures:
            row = column.text.cast(pl.Float64, strict=False).is_null() & column.text.is_not_null()
            first = row.arg_true()[0] if row.any() else 0
            raise self._fail(name, first, f"{column.text[first]!r} is not a measurement")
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
        known: dict[str | None, object] = {None: None}
        known.update(spellings(symbols).items())
        values = np.empty(len(column.text), object)
        for row, cell in enumerate(column.text.to_list()):
            if cell in known or cell.lower() in ("true", "false"):
                values[row] = known.get(cell, known.get(str(cell).lower(), cell))
            elif column.numbers is not None and not column.fault:
                values[row] = column.numbers[row].item()
            else:
                values[row] = cell
        return values


def _are_among(names: Sequence[str] | None, available: Collection[str]) -> bool:
    return names is not None and all(name in available for name in names)
