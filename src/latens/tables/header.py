"""Which row of a grid names the columns."""

import re
from collections.abc import Sequence

from latens.tables.cells import is_blank, is_word

_RULE_OR_NO_UNIT = re.compile(r"[-=\u2013\u2014]+")


def find_header(top: list[list[str]]) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first row of data."""
    width = len(top[0])
    rows = [n for n, row in enumerate(top) if _spans_the_table(row)]
    if not rows:
        rows = [n for n, row in enumerate(top) if any(row)] or [0]
    # pandas numbers the columns of an array.
    counting = [str(n) for n in range(width)]
    if width > 1 and top[rows[0]] in (counting, ["", *counting[:-1]]):
        return rows[0], rows[0] + 1

    data = next((n for n in rows if not all(is_word(c) or is_blank(c) for c in top[n])), None)
    if data is None or (width == 1 and 2 * sum(is_word(row[0]) for row in top) > len(rows)):
        return rows[0], rows[0] + 1
    above = [n for n in rows if n < data]
    worded = [n for n in above if all(map(is_word, top[n][1:] or top[n]))]
    worded = worded or [n for n in above[:1] if any(map(is_word, top[n]))]
    if not worded:
        return None, rows[0]
    if width == 1:
        # A mistyped first value is not a header under a title.
        worded = worded[:1] + [n for n in worded[1:] if not re.search(r"\d", top[n][0])]
    start = worded[-1] + 1
    if start < len(top) and _RULE_OR_NO_UNIT.fullmatch("".join(top[start])):
        start += 1
    # Under a wide header, more words are units. Over a narrow one, they are titles.
    return worded[0] if width > 2 else worded[-1], start


def _spans_the_table(row: list[str]) -> bool:
    """A title or a comment fills few cells. A saved index leaves only the first one blank."""
    if row[0].startswith("#") and not all(row[1:] or [""]):
        return False
    return bool(row[-1]) if len(row) <= 2 else sum(map(bool, row)) >= max(2, len(row) // 2)


def distinct_names(header: Sequence[str | None]) -> list[str]:
    names: dict[str, None] = {}
    for number, given in enumerate(header, 1):
        name = " ".join((given or f"column_{number}").split())
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)
