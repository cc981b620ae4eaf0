"""From a file to named columns of cells."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from latens.arrays import Ints
from latens.errors import DataError
from latens.tables.delimited import TOP_ROWS, read_grid
from latens.tables.header import distinct_names, find_header

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Dialect:
    """What the user has said about a file; the rest is read off the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    """Text with nulls for empty cells, or typed columns from Parquet."""
    row_numbers: Ints
    """Each row's place in the file, from 1, as a spreadsheet would show it."""
    saved_index: frozenset[str] = frozenset()
    """Columns that hold a data frame's row labels."""
    separator: str | None = None
    notes: tuple[str, ...] = ()


def read_table(path: Path, dialect: Dialect) -> Table:
    content, suffix = path.read_bytes(), path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _from_parquet(content)
        if suffix in _WORKBOOKS:
            grid, notes = _from_workbook(content, dialect.sheet)
            return _with_header(grid, dialect, None, notes)
        grid, separator = read_grid(content, dialect.encoding, dialect.separator, dialect.decimal)
        return _with_header(grid, dialect, separator, [])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error) as error:
        raise DataError(f"cannot read it as a table: {str(error).splitlines()[0]}") from None


def _from_parquet(content: bytes) -> Table:
    cells = pl.read_parquet(io.BytesIO(content))
    if cells.is_empty():
        raise DataError("it has no rows")
    saved_index = frozenset(name for name in cells.columns if name.startswith("__index_level_"))
    return Table(cells, np.arange(1, len(cells) + 1), saved_index)


def _from_workbook(content: bytes, sheet: str | None) -> tuple[pl.DataFrame, list[str]]:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"it has no sheet {sheet!r}; its sheets are {book.sheet_names}")
        names = book.sheet_names
        if sheet is None and len(names) > 1:
            names = sorted(names, key=lambda name: -book.load_sheet(name).total_height)
        name = sheet or names[0]
        texts, numbers = (
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read it as a workbook: {str(error).splitlines()[0]}") from None
    # As text, numbers are cut to nine decimals; as numbers, dates and truth values are lost.
    grid = pl.DataFrame(
        [
            number.cast(pl.String)
            .str.strip_suffix(".0")
            .zip_with(
                text.cast(pl.Float64, strict=False).is_not_null() & number.is_not_null(), text
            )
            for text, number in zip(texts, numbers, strict=True)
        ]
    )
    is_chosen = sheet is not None or len(book.sheet_names) == 1
    return grid, [] if is_chosen else [f"Read the longest sheet, {name!r}; --sheet picks another."]


def _with_header(
    grid: pl.DataFrame, dialect: Dialect, separator: str | None, notes: list[str]
) -> Table:
    # In a file of one column, pandas writes a missing value as a pair of quotation marks.
    quoted_gaps = (grid.to_series() == "").fill_null(False).to_numpy() & (grid.width == 1)
    grid = grid.select(pl.all().str.strip_chars().str.normalize("NFC").replace("", None))
    grid = grid.select(column.name for column in grid if column.null_count() < len(grid))
    if grid.is_empty():
        raise DataError("it is empty")
    filled = ~grid.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    if dialect.header_row is None:
        header, start = find_header([[c or "" for c in row] for row in grid.head(TOP_ROWS).rows()])
    elif 0 <= dialect.header_row <= len(grid):
        header, start = dialect.header_row - 1 if dialect.header_row else None, dialect.header_row
    else:
        raise DataError(f"--header-row is {dialect.header_row}, but it has {len(grid)} rows")
    if skipped := [row + 1 for row in np.flatnonzero(filled[:start]).tolist() if row != header]:
        notes.append(f"Skipped as titles or units: row {', '.join(map(str, skipped))}.")
    if header is None:
        notes.append("Found no header, so the columns are numbered; --header-row names one.")

    rows = start + np.flatnonzero((filled | quoted_gaps)[start:])
    if len(rows) == 0:
        raise DataError("it has a header, but no rows of data")
    if grid.width == 1:
        # With nothing else to mark a step, an empty line between values is a gap.
        rows = np.arange(rows[0], rows[-1] + 1)
    given = [None] * grid.width if header is None else grid.row(header)
    cells = grid[rows]
    cells.columns = names = distinct_names(given)
    has_index = header is not None and not given[0]
    return Table(cells, rows + 1, frozenset(names[:has_index]), separator, tuple(notes))
