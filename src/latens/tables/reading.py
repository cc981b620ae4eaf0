"""From a file to named columns of cells."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from latens.arrays import Ints
from latens.errors import DataError
from latens.tables.cells import is_blank, is_word

_SEPARATORS = ("\t", ";", ",", "|")
_TOP_ROWS = 60
"""The header, and the separator, are looked for in this many rows."""

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_ONE_NUMBER = re.compile(r"\s*[-+]?[\d.]+(,\d+)?([eE][-+]?\d+)?\s*")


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
    unnamed: frozenset[str] = frozenset()
    """Columns that the header left blank."""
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
        text = _decode(content, dialect.encoding)
        separator = dialect.separator or _separator_of(text)
        return _with_header(_split(text, separator), dialect, separator, [])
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
        name = sheet or book.sheet_names[0]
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
    return grid, [] if is_chosen else [f"Read the sheet {name!r}; --sheet picks another."]


def _decode(content: bytes, encoding: str) -> str:
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        text = content.decode("utf-8-sig" if is_utf8 else encoding)
    except LookupError:
        raise DataError(f"--encoding {encoding!r} is not a known encoding") from None
    except UnicodeError as error:
        raise DataError(
            f"it is not {encoding} text ({error}); name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    if "\0" in text:
        raise DataError("it holds zero bytes, so it is not text, or needs --encoding utf-16")
    return text


def _rows(text: str, separator: str, strict: bool = False) -> "csv.Reader":
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text)
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator_of(text: str) -> str:
    """The one that splits most rows alike. A comma may be a decimal mark, so it comes late."""
    top = "".join(islice(io.StringIO(text[: 1 << 22], newline=""), _TOP_ROWS))
    for separator in (*_SEPARATORS, " "):
        rows = [row for row in _rows(top, separator) if row]
        widths = Counter(map(len, rows[len(rows) // 2 :]))
        if not rows or widths.most_common(1)[0][0] == 1:
            continue
        is_one_number = all(
            _ONE_NUMBER.fullmatch(",".join(row)) for row in rows[1:] if len(row) > 1
        )
        if separator == "," and is_one_number and (len(rows[0]) == 1 or len(widths) > 1):
            break
        if separator != " " or all(map(_ONE_NUMBER.fullmatch, rows[-1])):
            return separator
    return ";"


def _split(text: str, separator: str) -> pl.DataFrame:
    """All cells as text, in as many columns as the widest row has."""
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"--separator must be one character, or 'tab', not {separator!r}")
    reader = _rows(text, separator)
    rows = list(reader)
    for number, row in enumerate(rows[-1:], len(rows)):
        if row and "\n" in row[-1].rstrip():
            raise DataError(f"row {number} opens a quotation mark that is never closed")
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    if not sizes.any():
        raise DataError("it is empty")
    usual = int(np.bincount(sizes[sizes > 0][(sizes > 0).sum() // 4 :]).argmax())
    first = int(np.argmax(sizes == usual))
    if first and sizes[first - 1] == usual - 1 > 1 and all(map(is_word, rows[first - 1])):
        # R leaves the name of its row labels out of the header.
        if all(row[-1] for row in rows[first : first + _TOP_ROWS] if row):
            rows[first - 1].insert(0, "")
    for number in np.flatnonzero(sizes != usual).tolist():
        row = rows[number]
        if number > first and any(row[usual:] if len(row) > usual else row):
            if len(row) > usual or not is_blank(row[0]) and not row[0].startswith("#"):
                raise DataError(
                    f"row {number + 1} has {len(row)} cells where the others have {usual}: "
                    f"{separator.join(row)[:60]!r}"
                )
        rows[number] = (row + [""] * usual)[:usual]
    return pl.DataFrame({str(n): [row[n] for row in rows] for n in range(usual)})


def _with_header(
    grid: pl.DataFrame, dialect: Dialect, separator: str | None, notes: list[str]
) -> Table:
    grid = grid.select(pl.all().str.strip_chars().replace("", None))
    grid = grid.select(column.name for column in grid if column.null_count() < len(grid))
    if grid.is_empty():
        raise DataError("it is empty")
    filled = ~grid.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    top = [[cell or "" for cell in row] for row in grid.head(_TOP_ROWS).rows()]
    if dialect.header_row is None:
        header, start = _find_header(top)
    elif 0 <= dialect.header_row <= len(grid):
        header, start = dialect.header_row - 1 if dialect.header_row else None, dialect.header_row
    else:
        raise DataError(f"--header-row is {dialect.header_row}, but it has {len(grid)} rows")
    if skipped := [row + 1 for row in np.flatnonzero(filled[:start]).tolist() if row != header]:
        notes.append(f"Skipped as titles: row {', '.join(map(str, skipped))}.")
    if header is None:
        notes.append("Found no header, so the columns are numbered; --header-row names one.")

    given = [None] * grid.width if header is None else grid.row(header)
    names: list[str] = []
    for number, name in enumerate(given, 1):
        name = " ".join((name or f"column_{number}").split())
        names.append(f"{name}_{number}" if name in names else name)
    unnamed = [
        name for name, own in zip(names, given, strict=True) if header is not None and not own
    ]

    rows = start + np.flatnonzero(filled[start:])
    if len(rows) == 0:
        raise DataError("it has a header, but no rows of data")
    if grid.width == 1:
        # With nothing else to mark a step, an empty line between values is a gap.
        rows = np.arange(rows[0], rows[-1] + 1)
    cells = grid[rows]
    cells.columns = names
    return Table(cells, rows + 1, frozenset(unnamed), separator, tuple(notes))


def _find_header(top: list[list[str]]) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first row of data."""
    width = len(top[0])
    # A title fills one cell, or starts with a comment mark.
    least = 1 if width == 1 else 2
    full = [
        n
        for n, row in enumerate(top)
        if (sum(map(bool, row)) >= max(least, width // 2) or (width == 2 and row[1]))
        and not (row[0].startswith("#") and not all(row[1:] or [""]))
    ] or [n for n, row in enumerate(top) if any(row)]
    if not full:
        return None, 0
    first = top[full[0]]
    counting = [str(n) for n in range(width)]
    if width > 1 and first in (counting, ["", *counting[:-1]]):
        return full[0], full[0] + 1
    data = next((n for n in full if not all(is_word(c) or is_blank(c) for c in top[n])), None)
    if data is None:
        return full[0], full[0] + 1
    words = [n for n in full if n < data and all(map(is_word, top[n][1:] or top[n]))]
    if not words:
        words = [n for n in full[:1] if n < data and any(map(is_word, top[n]))]
    if not words:
        return None, full[0] if width > 1 else min(
            n for n in full if n >= data or is_blank(top[n][0])
        )
    if width == 1 and sum(is_word(row[0]) for row in top) > len(top) / 2:
        return words[0], words[0] + 1
    # Under a wide header, more words are units. Over a narrow one, they are titles.
    return (words[0] if width > 2 else words[-1]), words[-1] + 1
