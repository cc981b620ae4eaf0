"""Delimited text to a grid of cells."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import BinaryIO

import polars as pl

from latens.errors import DataError
from latens.tables.cells import is_word

TOP_ROWS = 60
"""The separator and the header are looked for in this many rows."""

SEPARATORS = ("\t", ";", ",", "|", " ")
_ONE_NUMBER = re.compile(r"\s*[-+]?[\d.]+(,\d+)?([eE][-+]?\d+)?\s*")
_END = "\0"
"""Marks the end of each row, since polars does not say how many cells a row had."""


def read_grid(
    content: bytes, encoding: str, separator: str | None, decimal: str | None
) -> tuple[pl.DataFrame, str]:
    """All cells as text, and the separator."""
    text = _decode(content, encoding)
    if not text.strip():
        raise DataError("it is empty")
    if separator is None:
        separator = _separator_of(text, decimal)
    elif len(separator.encode()) != 1 or separator in '"\r\n':
        raise DataError(f"--separator must be one plain character, or 'tab', not {separator!r}")
    return _split(tidied(text, separator), separator), separator


def as_text(raw: BinaryIO, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    try:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        return io.TextIOWrapper(raw, "utf-8-sig" if is_utf8 else encoding, errors)
    except LookupError:
        raise DataError(f"--encoding {encoding!r} is not a known encoding") from None


def _decode(content: bytes, encoding: str) -> str:
    try:
        text = as_text(io.BytesIO(content), encoding).read()
    except UnicodeError as error:
        raise DataError(
            f"it is not {encoding} text ({error}); name its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    if _END in text:
        raise DataError("it holds zero bytes, so it is not text, or needs --encoding utf-16")
    return text


def tidied(text: str, separator: str) -> str:
    """Without the spaces that only line cells up."""
    if separator == " ":
        return re.sub(r"(?m)^ +| +$| +(?= )", "", text)
    return text.replace(f'{separator} "', f'{separator}"')


def _top(text: str, separator: str) -> list[list[str]]:
    lines = "".join(islice(io.StringIO(text[: 1 << 22]), TOP_ROWS))
    return list(csv.reader(io.StringIO(tidied(lines, separator)), delimiter=separator))


def _usual_width(rows: list[list[str]]) -> int:
    """That of most rows, leaving out the first ones, which may be titles."""
    widths = [len(row) for row in rows if row] or [1]
    return Counter(widths[len(widths) // 2 :]).most_common(1)[0][0]


def _separator_of(text: str, decimal: str | None) -> str:
    """The first that splits most rows. A comma may be a decimal mark, so it comes late."""
    for separator in SEPARATORS:
        rows = [row for row in _top(text, separator) if row]
        if _usual_width(rows) == 1:
            continue
        if separator == "," and _is_one_column(rows, decimal):
            break
        if separator != " " or all(map(_ONE_NUMBER.fullmatch, rows[-1])):
            return separator
    return "\t"


def _is_one_column(rows: list[list[str]], decimal: str | None) -> bool:
    """Whether rows split at commas are really single numbers with decimal commas."""
    is_number = [bool(_ONE_NUMBER.fullmatch(",".join(row))) for row in rows]
    if not all(own or len(row) == 1 for own, row in zip(is_number, rows, strict=True)):
        return False
    if decimal is None and min(map(len, rows)) == 2 and not any("." in row[0] for row in rows):
        raise DataError(
            f"{','.join(rows[-1])!r} could be one number or two, and there is no header; "
            "give --decimal , or --separator ,"
        )
    return decimal == "," or min(map(len, rows)) == 1


def _split(text: str, separator: str) -> pl.DataFrame:
    top = _top(text, separator)
    width = _usual_width(top)
    first = next((n for n, row in enumerate(top) if len(row) == width), 0)
    names = [str(n) for n in range(width + 1)]
    marked = (text.rstrip("\n") + "\n").replace("\n", f"{separator}{_END}\n")
    try:
        grid = pl.read_csv(
            f"{separator.join(names)}\n{marked}".encode(),
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.ComputeError:
        odd = next((n for n, line in enumerate(text.split("\n"), 1) if line.count('"') % 2), None)
        raise DataError(f"{f'line {odd}' if odd else 'it'} has a stray quotation mark") from None

    last = pl.col(names[-1]).str.strip_chars().fill_null("")
    is_short = pl.any_horizontal(pl.col(names[:-1]).eq_missing(_END))
    start = pl.col(names[0]).str.strip_chars().fill_null("")
    is_remark = (start.is_in(["", _END]) & is_short) | start.str.starts_with("#")
    is_ragged = (is_short | ~last.is_in(["", _END])) & (pl.int_range(pl.len()) > first)
    for row in grid.select(is_ragged & ~is_remark).to_series().arg_true()[:1]:
        cells = [cell or "" for cell in grid.row(row)]
        size = cells.index(_END) if _END in cells else f"more than {width}"
        shown = separator.join(cells).partition(separator + _END)[0][:60]
        raise DataError(f"row {row + 1} has {size} cells where the others have {width}: {shown!r}")
    kept = pl.when(~(is_ragged & start.str.starts_with("#"))).then(pl.col(names[:-1]))
    grid = grid.select(kept).select(pl.all().str.replace_all(f"{re.escape(separator)}?\\x00", ""))

    above = top[first - 1] if first else []
    lacks_a_name = len(above) == width - 1 > 1 and all(map(is_word, above))
    if lacks_a_name and all(row[-1] for row in top[first:] if row):
        # R leaves the name of its row labels out of the header.
        for column, name in enumerate(["", *above]):
            grid[first - 1, column] = name
    return grid
