"""Delimited text, a row at a time, for when the later rows are not there yet."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from latens.errors import DataError
from latens.tables.cells import MISSING, STYLES, UNIT, is_blank, is_word, spellings
from latens.tables.delimited import SEPARATORS, TOP_ROWS, tidied
from latens.tables.header import distinct_names
from latens.tables.reading import Dialect

_SLICE = 60

Symbols = Collection[object] | None


class RowReader:
    """Finds the header among the first lines, and then yields each row's cells.

    `wanted` maps the columns that must be there to their symbols, or to None for numbers.
    Without a header they are taken in that order. If `by_position`, any names will do.
    """

    def __init__(
        self,
        lines: Iterable[str],
        dialect: Dialect,
        wanted: Mapping[str, Symbols],
        by_position: bool,
    ) -> None:
        self._dialect, self._mark, self.row_number = dialect, dialect.decimal, 0
        if self._mark not in (None, ".", ","):
            raise DataError(f"--decimal must be '.' or ',', not {self._mark!r}")
        if dialect.separator is not None and len(dialect.separator) != 1:
            raise DataError("--separator must be one plain character, or 'tab'")
        self._lines, self._held = self._counted(lines), list[str]()
        self._wanted = {
            name: None if own is None else spellings(own) for name, own in wanted.items()
        }
        self._sentinels = {*dialect.missing, *map(_plain, dialect.missing)}
        self.names, self._separator = self._find_header(by_position)
        found = [self.place_of(name) for name in wanted]
        self._places = [n if place is None else place for n, place in enumerate(found)]

    def _counted(self, lines: Iterable[str]) -> Iterator[str]:
        """Bytes that are not text should come as surrogates, so that their row can be named."""
        try:
            for line in lines:
                line.encode()
                self.row_number += 1
                yield line
        except UnicodeError:
            encoding, row = self._dialect.encoding, self.row_number + 1
            raise DataError(f"row {row} is not {encoding} text; see --encoding") from None

    def _split(self, line: str, separator: str) -> list[str]:
        while (
            line.count('"') % 2
            and line.count("\n") < TOP_ROWS
            and re.search(rf'(^|{re.escape(separator)}) *"', line)
        ):
            line += next(self._lines, '"')
        try:
            (cells,) = csv.reader([tidied(line.rstrip("\n"), separator)], delimiter=separator)
        except csv.Error as error:
            raise DataError(f"row {self.row_number} cannot be read: {error}") from None
        return [cell.strip() for cell in cells]

    def place_of(self, name: str) -> int | None:
        return _place(name, self.names)

    def _find_header(self, by_position: bool) -> tuple[list[str], str]:
        dialect, wanted, skipped = self._dialect, list(self._wanted), ""
        separators = [dialect.separator] if dialect.separator else SEPARATORS
        for line in self._lines:
            if self.row_number < (dialect.header_row or 0) or not line.strip(
                "".join(SEPARATORS) + "\n"
            ):
                continue
            options = {mark: self._split(line, mark) for mark in separators}
            if dialect.header_row != 0:
                for mark in sorted(options, key=lambda mark: len(options[mark]) == 1):
                    names = distinct_names(options[mark])
                    if all(_place(name, names) is not None for name in wanted):
                        return names, mark
            fitting = [mark for mark, cells in options.items() if len(cells) == len(wanted)]
            if len(wanted) == 1 and dialect.decimal != "," and len(options.get(",", "")) > 1:
                fitting = []
            if fitting and self._is_data(options[fitting[0]]):
                if skipped:
                    break
                self._held.append(line)
                return wanted, fitting[0]
            if fitting and by_position and all(map(is_word, options[fitting[0]])):
                return distinct_names(options[fitting[0]]), fitting[0]
            finest = max(options.values(), key=len)
            is_title = line.startswith("#") or any(map(is_word, finest))
            if dialect.header_row is not None or not is_title or self.row_number >= TOP_ROWS:
                skipped = skipped or line
                break
            skipped = skipped if line.startswith("#") else skipped or line
        else:
            if not skipped:
                return wanted, "\t"
        raise DataError(
            f"it starts with {skipped.strip()[:_SLICE]!r}, but needs a header with {wanted}, or "
            "only those columns; --columns names others"
        )

    def _is_data(self, cells: Sequence[str]) -> bool:
        pairs = zip(cells, self._wanted.values(), strict=True)
        return all(cell in (symbols or ()) or not is_word(cell) for cell, symbols in pairs)

    def _all_lines(self) -> Iterator[str]:
        yield from self._held
        yield from self._lines

    def __iter__(self) -> Iterator[tuple[list[str], list[Any]]]:
        """Each row's cells, and the values of the wanted columns; None for gaps."""
        width, n_empty, is_first = len(self.names), 0, True
        for line in self._all_lines():
            cells = self._split(line, self._separator)
            if len(cells) > width and not any(cells[width:]):
                cells = cells[:width]
            if not any(cells) and (width > 1 or not line.strip()):
                # With nothing else to mark a step, an empty line between values is a gap.
                n_empty += width == 1 and not is_first
                continue
            if len(cells) != width:
                if line.startswith("#"):
                    continue
                raise DataError(
                    f"row {self.row_number} has {len(cells)} cells where the others have {width}: "
                    f"{line.strip()[:_SLICE]!r}"
                )
            if is_first and width > 1 and self._holds_units(cells):
                continue
            yield from [([""], [None])] * n_empty
            pairs = zip(self._places, self._wanted.values(), strict=True)
            yield cells, [self._value(cells[n], self.names[n], symbols) for n, symbols in pairs]
            n_empty, is_first = 0, False

    def _holds_units(self, cells: list[str]) -> bool:
        pairs = zip(self._places, self._wanted.values(), strict=True)
        numeric = [cells[n] for n, symbols in pairs if symbols is None]
        is_wordy = all(is_word(cell) or is_blank(cell) for cell in cells)
        return is_wordy and any(map(is_word, numeric))

    def _value(self, cell: str, name: str, symbols: Mapping[str, object] | None) -> Any:
        if cell in self._sentinels:
            return None
        if symbols is not None and (cell in symbols or cell.lower() in ("true", "false")):
            return symbols.get(cell, symbols.get(cell.lower(), cell))
        if cell.lower() in MISSING or (symbols is None and is_blank(cell)):
            return None
        try:
            number = self.number(cell)
        except ValueError as error:
            if symbols is not None:
                return None if is_blank(cell) and str not in map(type, symbols.values()) else cell
            raise DataError(f"row {self.row_number}, column {name!r}: {cell!r} {error}") from None
        return None if number in self._sentinels else number

    def number(self, cell: str) -> float:
        if self._mark == "." and (number := _plain(cell)) is not None:
            return number
        bare = re.sub(UNIT, r"\1", cell.replace("\u2212", "-"))
        readings = {
            mark: float(re.sub(rf"[^-+\deE{mark}]", "", bare).replace(",", "."))
            for mark, style in STYLES.items()
            if re.match(style, bare) and self._mark in (None, mark)
        }
        if not readings:
            mark = f" with the decimal mark {self._mark!r}" if self._mark else ""
            raise ValueError(f"is not a number{mark}; mend it, or make it a gap with --missing")
        if len(readings) == 1:
            (self._mark,) = readings
        elif readings["."] != readings[","]:
            if "," in cell or self._separator == ";":
                either = f"{readings['.']:g} or {readings[',']:g}"
                raise ValueError(f"could be {either}; give --decimal . or --decimal ,")
            self._mark = "."
        return readings[self._mark or "."]


def _plain(cell: str) -> float | None:
    try:
        return None if "_" in cell else float(cell)
    except ValueError:
        return None


def _place(name: str, names: list[str]) -> int | None:
    alike = [n for n, own in enumerate(names) if own.casefold() == name.strip().casefold()]
    return names.index(name) if name in names else alike[0] if len(alike) == 1 else None
