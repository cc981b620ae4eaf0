"""Tables as CSV in which text stays text."""

import re

import polars as pl

_FORMULA = r"^[=+\-@\t\r]"


def to_csv(frame: pl.DataFrame) -> str:
    """An apostrophe goes before any text that a spreadsheet would run as a formula."""
    columns = []
    for column in frame:
        if column.dtype == pl.String:
            is_number = column.str.replace(",", ".").cast(pl.Float64, strict=False).is_not_null()
            column = ("'" + column).zip_with(column.str.contains(_FORMULA) & ~is_number, column)
        columns.append(column)
    names = [f"'{name}" if re.match(_FORMULA, name) else name for name in frame.columns]
    return pl.DataFrame(dict(zip(names, columns, strict=True))).write_csv()
