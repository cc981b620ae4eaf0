"""What a column's cells are: numbers, times or text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from latens.arrays import Floats
from latens.errors import DataError

Kind = Literal["number", "time", "text", "empty"]

MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", "#na")
_MISSING_NUMBER = (
    *MISSING,
    *"none nil missing nat - -- \u2013 \u2014 . ?".split(),
    *"#div/0! #value! #num! #ref! #name? #null!".split(),
)
"""Among numbers these are gaps; among words they may be words."""

SYMBOLS_HINT = ", or read the column as symbols with --emission "

UNIT = r"^([-+]?)\s*[$€£¥]\s*|\s*[%$€£¥]$"
STYLES = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{group}' \u00a0\u202f\u2019]\d{{3}})+|\d+)([{mark}]\d*)?"
    rf"|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, group in (".,", ",.")
}

DAYS = (
    *(order.replace("_", mark) for order in ("%Y_%m_%d", "%d_%m_%Y", "%m_%d_%Y") for mark in "-/."),
    *(order.replace("_", mark) for order in ("%d_%m_%y", "%m_%d_%y") for mark in "-/."),
    *(f"%d{mark}%B{mark}{year}" for mark in " -" for year in ("%Y", "%y")),
    "%B %d, %Y",
    "%B %d %Y",
)
CLOCKS = ("%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S%.f%#z", "%H:%M%#z")
MONTH_FORMS = ("%Y-%m", "%Y/%m", "%m/%Y", "%B %Y", "%B-%Y", "%B-%y", "%YM%m")
_LIKE_TIME = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b|\d{4}-\d\d-\d\dT|\d{1,2}:\d\d|\d{4}[-/M]\d\d?$|\d\d?/\d{4}$"
    r"|\d{4}[- ]?Q[1-4]$|Q[1-4][- ]?\d{4}$"
    r"|([a-z]{3,9},? )?(\d\d?[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]+\d",
    re.IGNORECASE,
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spellings(symbols: Collection[object]) -> dict[str, object]:
    """A model's symbols, by how a file writes them."""
    truths = {str(symbol).lower(): symbol for symbol in symbols if isinstance(symbol, bool)}
    return truths | {str(symbol): symbol for symbol in symbols}


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in _MISSING_NUMBER


def is_word(cell: str) -> bool:
    """Whether a cell could be a column's name, and not a number, a time or a gap."""
    is_number = re.fullmatch(
        r"[-+\u2212$€£¥ ]*[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)?[ %€]*", cell
    )
    return not (
        is_blank(cell)
        or cell.lower().lstrip("+-") in ("inf", "infinity")
        or is_number
        or _LIKE_TIME.match(cell)
    )


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    text: pl.Series
    """The cells as they were written, with nulls for gaps."""
    numbers: Floats | None = None
    """Numbers, or times in seconds; NaN for gaps."""
    fault: tuple[int, str] | None = None
    """A row and what is wrong there. It matters only if the column is used."""

    @cached_property
    def n_distinct(self) -> int:
        return self.text.drop_nulls().n_unique()

    @cached_property
    def is_whole(self) -> bool:
        numbers = self.numbers
        return (
            self.kind == "number"
            and numbers is not None
            and not (np.floor(numbers) < numbers).any()
        )


def interpret(
    cells: pl.DataFrame,
    separator: str | None,
    decimal: str | None,
    date_format: str | None,
    missing: tuple[str, ...],
) -> dict[str, Column]:
    if decimal not in (None, ".", ","):
        raise DataError(f"--decimal must be '.' or ',', not {decimal!r}")
    texts = {c.name: _without(c, MISSING, missing) for c in cells if c.dtype == pl.String}
    times = {name: _as_times(text, date_format) for name, text in texts.items()}
    numerals = {name: _Numerals(text) for name, text in texts.items() if times[name] is None}
    # A column that does not show its decimal mark has the one that the other columns show.
    marks = {own.mark for own in numerals.values() if own.mark}
    usual = marks.pop() if len(marks) == 1 else None
    columns = {}
    for series in cells:
        name = series.name
        if name not in texts:
            columns[name] = _typed(series, missing)
        elif (column := times[name]) is not None:
            columns[name] = column
        else:
            mark = decimal or numerals[name].mark or usual
            columns[name] = numerals[name].column(texts[name], mark, separator)
    return columns


def _without(text: pl.Series, words: tuple[str, ...], exact: tuple[str, ...] = ()) -> pl.Series:
    """With nulls for these words, and for the user's own, however a number among them is spelt."""
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    # Most cells of a large file are plain numbers, which are no words.
    others = (numbers.is_null() & text.is_not_null()).arg_true()
    gaps = others.filter(text.gather(others).str.to_lowercase().is_in(words))
    if exact:
        sentinels = pl.Series(exact).cast(pl.Float64, strict=False).drop_nulls().to_list()
        gaps.append((text.is_in(exact) | numbers.is_in(sentinels)).arg_true())
    return text.clone().scatter(gaps, None) if len(gaps) else text


def _typed(series: pl.Series, missing: tuple[str, ...]) -> Column:
    name, dtype = series.name, series.dtype
    if series.null_count() == len(series) or dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return Column(name, "empty", pl.repeat(None, len(series), dtype=pl.String, eager=True))
    if dtype == pl.Duration:
        series = series.dt.total_microseconds() / 1e6
        return Column(name, "time", series.cast(pl.String), series.to_numpy())
    text = _without(series.cast(pl.String), MISSING, missing)
    if dtype.is_numeric():
        numbers = series.cast(pl.Float64).set(text.is_null(), None).to_numpy()
        return _number_column(text, numbers)
    if dtype == pl.Time:
        return Column(name, "time", text, (series.to_physical() / 1e9).to_numpy())
    if dtype.is_temporal():
        return Column(name, "time", text, _seconds(series))
    return Column(name, "text", text)


def _number_column(text: pl.Series, numbers: Floats) -> Column:
    for row in np.flatnonzero(np.isinf(numbers))[:1].tolist():
        problem = f"{text[row]!r} is infinite; mend it, or make it a gap with --missing"
        return Column(text.name, "number", text, numbers, (row, problem))
    return Column(text.name, "empty" if np.isnan(numbers).all() else "number", text, numbers)


class _Numerals:
    """A column's cells, read as numbers under either decimal mark."""

    def __init__(self, text: pl.Series) -> None:
        self.cells = cells = _without(text, _MISSING_NUMBER)
        plain = cells.cast(pl.Float64, strict=False)
        self.read = {".": plain}
        if plain.null_count() > cells.null_count():
            cells = cells.str.replace("\u2212", "-").str.replace(UNIT, "${1}")
            self.read = {
                ".": plain.fill_null(self._parse(cells, ".")),
                ",": self._parse(cells, ","),
            }
        elif not cells.str.contains(".", literal=True).any():
            self.read[","] = plain
        elif self._parse(cells.head(100), ",").count() < plain.head(100).count():
            # The first cells settle it, which spares a large file the slow reading.
            self.read[","] = plain.clear(len(plain))
        else:
            self.read[","] = self._parse(cells, ",")
        counts = {mark: numbers.count() for mark, numbers in self.read.items()}
        self.mark = None
        if counts["."] != counts[","] and 2 * max(counts.values()) > cells.count():
            self.mark = max(counts, key=counts.__getitem__)

    @staticmethod
    def _parse(cells: pl.Series, mark: str) -> pl.Series:
        digits = cells.set(~cells.str.contains(STYLES[mark]).fill_null(True), None)
        digits = digits.str.replace_all(rf"[^-+\deE{mark}]", "").str.replace(",", ".")
        return digits.cast(pl.Float64, strict=False)

    def column(self, text: pl.Series, mark: str | None, separator: str | None) -> Column:
        cells, numbers = self.cells, self.read[mark or "."]
        name, values = text.name, numbers.to_numpy()
        if text.count() == 0:
            return Column(name, "empty", text)
        if (
            2 * max(read.count() for read in self.read.values()) <= cells.count()
            or not cells.count()
        ):
            return Column(name, "text", text)
        for row in (numbers.is_null() & cells.is_not_null()).arg_true()[:1]:
            problem = f"{cells[row]!r} is not a number; mend it, or make it a gap with --missing"
            if cells.n_unique() <= 20:
                problem += f"{SYMBOLS_HINT}{name}=categorical"
            return Column(name, "number", text, values, (row, problem))
        if mark is None:
            for row in (self.read["."] != self.read[","]).arg_true()[:1]:
                if "," in cells[row] or separator == ";":
                    readings = f"{self.read['.'][row]:g} or {self.read[','][row]:g}"
                    problem = f"{cells[row]!r} could be {readings}; give --decimal . or --decimal ,"
                    return Column(name, "number", text, values, (row, problem))
        return _number_column(text, values)


def _seconds(times: pl.Series) -> Floats:
    return (times.dt.epoch("us") / 1e6).to_numpy()


def _as_times(text: pl.Series, date_format: str | None) -> Column | None:
    present = text.drop_nulls()
    sample = present.gather_every(1 + len(present) // 20)
    if date_format is not None:
        if 2 * _parse_times(sample, date_format).count() <= len(sample):
            return _as_times(text, None)
        cells, formats = text, [date_format]
    elif 2 * sum(bool(_LIKE_TIME.match(cell)) for cell in sample) > len(sample):
        cells, formats = _plain_times(text, present[len(present) // 2])
    else:
        return None
    readings = [_parse_times(cells, form) for form in formats] or [
        text.clear(len(text)).cast(pl.Datetime)
    ]
    most = max(reading.count() for reading in readings)
    best = [_seconds(reading) for reading in readings if reading.count() == most]
    # Day and month may be either way round. The reading with the evenest steps is the likelier.
    seconds = min(best, key=lambda s: np.abs(np.diff(np.diff(s[s == s]))).sum())
    fault = None
    for row in np.flatnonzero(np.isnan(seconds) & text.is_not_null().to_numpy())[:1].tolist():
        fault = (
            row,
            f"{text[row]!r} is not a time in the column's format; mend it, or give --date-format",
        )
    in_order = any((np.diff(seconds[seconds == seconds]) * sign >= 0).all() for sign in (1, -1))
    for other in best:
        if (
            not (fault or in_order)
            and (np.argsort(other, kind="stable") != np.argsort(seconds, kind="stable")).any()
        ):
            row = int(np.argmax(abs(other - seconds) > 0))
            fault = (
                row,
                (
                    f"{text[row]!r} could have the day or the month first, and the rows are not in "
                    "order; give --date-format, such as %d/%m/%Y"
                ),
            )
    return Column(text.name, "time", text, seconds, fault)


def _plain_times(text: pl.Series, example: str) -> tuple[pl.Series, list[str]]:
    """The cells as whole dates, and the formats that suit an example of them."""
    if re.search(r"Q[1-4]", example, re.IGNORECASE):
        months = text.str.extract(r"(?i)Q([1-4])").cast(pl.Int32) * 3 - 2
        year = text.str.replace(r"(?i)Q[1-4]", " ").str.extract(r"(\d{4})")
        return year + "-" + months.cast(pl.String) + "-1", ["%Y-%m-%d"]
    cells = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(Z|UTC)$", "+00:00")
    cells = cells.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
    if re.match(r"\d{1,2}:\d\d", example):
        cells, formats = "1970-01-01 " + cells, [f"%Y-%m-%d {clock}" for clock in CLOCKS]
    elif ":" in example:
        # Spreadsheets leave out the clock at midnight.
        cells = cells.zip_with(
            cells.str.contains(":"), cells + (" 0:00" + ":00" * (example.count(":") > 1))
        )
        formats = [f"{day} {clock}" for day in DAYS for clock in CLOCKS]
        formats.append("%B %d %H:%M:%S %Y")
    elif len(re.findall(r"\d+|[A-Za-z]{3,}", example)) == 2:
        cells, formats = cells + " 1", [f"{month} %d" for month in MONTH_FORMS]
    else:
        formats = list(DAYS)
    one = cells.filter(text == example).head(1)
    # %Y would also take a day, or a year of two digits, for a year of the first century.
    return cells, [form for form in formats if (_parse_times(one, form).dt.year()[0] or 0) > 99]


def _parse_times(cells: pl.Series, form: str) -> pl.Series:
    try:
        return cells.str.to_datetime(form, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"--date-format {form!r} is not usable: {str(error).splitlines()[0]}"
        ) from None
