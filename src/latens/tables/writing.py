"""Tables as CSV in which text stays text."""

import re

import polars as pl

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?"


def inert(cell: str) -> str:
    """With an apostrophe before it, if a spreadsheet would run it as a formula."""
    is_formula = re.match(_FORMULA, cell) and not re.fullmatch(_NUMBER, cell)
    return f"'{cell}" if is_formula else cell


def to_csv(frame: pl.DataFrame) -> str:
    """All text is made `inert`."""
    columns = []
    for column in frame:
        if column.dtype == pl.String:
            is_number = column.str.contains(f"^{_NUMBER}$")
            column = ("'" + column).zip_with(column.str.contains(_FORMULA) & ~is_number, column)
        columns.append(column)
    names = map(inert, frame.columns)
    return pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv()
