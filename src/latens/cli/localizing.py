"""What both kinds of `latens localize` share: finding columns, and writing the folder."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latens import storage
from latens.arrays import Floats, Ints
from latens.cli import inputs, terminal
from latens.errors import DataError, RowError
from latens.report import animation
from latens.report.scenes import Scene
from latens.tables.cells import Column, interpret
from latens.tables.reading import Dialect, read_table
from latens.tables.timing import Clock, is_time_of_day
from latens.tables.writing import to_csv

TIME = ("time", "t", "timestamp", "stamp", "seconds", "step")
_DAY = 86_400.0
_RUN = re.compile(r"(run|trial|episode|session|sequence|robot)(id|no|number|name)?")
_RESULTS = ("track.csv", "belief.html", "belief.gif")
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_OUR_UNITS = ("s", "sec", "seconds", "m", "m/s", "rad", "radians", "rad/s")


@dataclass(frozen=True)
class Request:
    map: Path
    log: Path | None
    readings: Path | None
    truth: Path | None
    out: Path
    dialect: Dialect
    simulate: int | None
    seed: int

    def check(self, simulated: Sequence[str], *more_inputs: Path) -> None:
        """Fail before the work, and not after it."""
        names = (*_RESULTS, *(simulated if self.simulate else ()))
        given = (self.map, self.log, self.readings, self.truth, *more_inputs)
        inputs.refuse_to_overwrite([self.out / name for name in names], *given)
        inputs.check_folder(self.out)

    def write(
        self,
        track: Mapping[str, Any],
        scene: Scene,
        doubts: Sequence[str],
        findings: Sequence[str],
        simulated: Mapping[str, pl.DataFrame],
    ) -> None:
        table = pl.DataFrame(track).with_columns(pl.selectors.float().round(6).fill_nan(None))
        title = f"{self.log.name if self.log else 'A simulated run'} on {self.map.name}"
        page = animation.render_page(terminal.printable(title), doubts, findings, scene)
        results: tuple[str | bytes, ...] = (to_csv(table), page, animation.render_gif(scene))
        contents = dict(zip(_RESULTS, results, strict=True))
        contents |= {name: to_csv(frame) for name, frame in simulated.items()}
        self.out.mkdir(parents=True, exist_ok=True)
        storage.write_files({self.out / name: content for name, content in contents.items()})
        terminal.say(*doubts, *findings, f"Wrote {', '.join(contents)} to {self.out}")


class LogTable:
    """A table whose columns are found by their usual names, and whose errors name the file."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        try:
            table = read_table(path, dialect)
            options = (dialect.decimal, dialect.date_format, dialect.missing)
            self.columns = interpret(table.cells, table.separator, *options)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        self.row_numbers = table.row_numbers
        terminal.warn(*(f"{path}: {note}" for note in table.notes))

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, *spellings: str) -> Column | None:
        """The column with the first of these names that occurs, in any case and with any unit."""
        for spelling in spellings:
            found = [name for name in self.columns if _key(name) == _key(spelling)]
            if spelling in found or len(found) == 1:
                return self.columns[spelling if spelling in found else found[0]]
            if found:
                raise DataError(f"{self.path}: any of the columns {found} could be {spelling!r}")
        return None

    def need(self, expected: str, *spellings: str) -> Column:
        if (column := self.find(*spellings)) is None:
            raise DataError(
                f"{self.path}: it has no column {spellings[0]!r}, only {list(self.columns)}; "
                + expected
            )
        return column

    def fault(self, row: int, column: Column, problem: str) -> DataError:
        place = f"row {self.row_numbers[row]}, column {column.name!r}"
        return DataError(f"{self.path}: {place}: {problem}")

    def numbers(self, column: Column, may_lack: bool = False) -> Floats:
        if column.fault is not None:
            row, problem = column.fault
            raise self.fault(row, column, problem.partition(", or read the column as")[0])
        if column.kind == "text":
            row = int(column.text.is_not_null().arg_true()[0])
            raise self.fault(row, column, f"{column.text[row]!r} is not a number")
        values = np.full(len(self), np.nan) if column.numbers is None else column.numbers
        for row in [] if may_lack else np.flatnonzero(np.isnan(values))[:1].tolist():
            raise self.fault(row, column, "it is empty")
        return values

    def measures(self, column: Column, may_lack: bool = False) -> Floats:
        """Numbers in metres, seconds and radians."""
        if (unit := _UNIT.search(column.name)) and unit[1].strip().lower() not in _OUR_UNITS:
            raise DataError(
                f"{self.path}: the column {column.name!r} must be in metres, seconds and radians"
            )
        return self.numbers(column, may_lack)

    def times(self, column: Column) -> Floats:
        """Times of day count on past midnight."""
        values = self.numbers(column)
        return np.unwrap(values, period=_DAY) if is_time_of_day(column) else values

    def order(self) -> Ints:
        """The rows of one run, each a step, in order of time."""
        for name, column in self.columns.items():
            # A number for each row is a counter.
            if _RUN.fullmatch(_key(name)) and 1 < column.n_distinct < len(self):
                raise DataError(
                    f"{self.path}: the column {name!r} tells {column.n_distinct:,} runs apart, and "
                    "localize follows one; give each run a file of its own"
                )
        if (time := self.find(*TIME)) is None:
            return np.arange(len(self))
        numbers, notes = self.times(time), list[str]()
        clock = replace(Clock.of([time]), numbers=numbers, may_wrap=False)
        try:
            rows = clock.order(np.zeros(len(self), np.int64), False, notes)
        except RowError as error:
            problem = "it goes back to values that it had before; give each run a file of its own"
            raise self.fault(error.row, time, problem) from None
        # Their advice is about options that only other commands have.
        terminal.warn(*(f"{self.path}: {re.sub(r' (--by|To mark) .*', '', n)}" for n in notes))
        return rows

    @contextlib.contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Restate an error about a step as one about a row of the file."""
        try:
            yield
        except DataError as error:
            row = "" if error.row is None else f"row {self.row_numbers[error.row]}"
            problem = re.sub(r"^sequence 0, step \d+", row, str(error))
            problem = problem.replace("noise or slip", "--noise or --slip")
            raise DataError(f"{self.path}: {problem}") from None


def _key(name: str) -> str:
    return re.sub(r"[\s_.#-]", "", _UNIT.sub("", name)).casefold()
