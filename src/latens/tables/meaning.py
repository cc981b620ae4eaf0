"""What a column seems to be, from its name and its values alone."""

import re
from enum import StrEnum

import numpy as np

from latens.arrays import Floats
from latens.tables.cells import Column


class Meaning(StrEnum):
    OBSERVATION = "not asked for"
    EMPTY = "empty"
    CONSTANT = "constant"
    SAVED_INDEX = "saved index"
    ROW_NUMBER = "row number"
    TIME = "time"
    CALENDAR = "calendar"
    ONE_WAY = "only rises or falls"
    LABEL = "label"
    """Of the sequence that a row belongs to."""
    IDENTIFIER = "identifier"
    TEXT = "text"
    """Where only measurements are wanted."""


CALENDAR_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()

_CALENDAR_NAME = re.compile(rf"({'|'.join(CALENDAR_PARTS)}|weekday|dow|doy)( of \w+)?")
_CALENDAR_WORD = (
    r"(?i)^(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"(oct(ober)?|nov(ember)?|dec(ember)?)|(mon|tue|tues|wed|wednes|thu|thurs|fri|sat|satur|sun)(day)?)$"
)
_TIME_WORDS = {
    *"t ts time timestamp datetime date yr elapsed uptime seconds sec ms".split(),
    *"step tstep frame epoch tick unix unixtime posix utc gmt hhmmss".split(),
}
_UNIT_WORDS = {"yr", "seconds", "sec", "ms"}
_QUANTITY_WORDS = set("speed spd velocity vel v vx vy vz wind rate per latency duration".split())
_CLOCK_NAME = re.compile(r"(t|ts|time|timestamp)( (s|sec|seconds|ms|min|h|days))?")
_SPAN_NAME = re.compile(r"(year|month|week|day|hour|minute|sec|milli|micro)s|m?jd")
_INDEX_NAME = re.compile(r"unnamed \d+|index|idx|row|rownames|row (id|no|number)|level \d+")
_LABEL_NAME = re.compile(
    r"(.* )?id|id .*|subject|participant|patient|animal|individual|block|session|trial|run|"
    r"episode|sequence|seq|series|recording"
)
# An id of these says what happened in a row, and not whose row it is.
_CODE_WORDS = set("event error status state type code action activity class category mode".split())
_MOST_WORDS = 200


def words_of(name: str) -> list[str]:
    """A name as lower-case words, however they were joined."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def could_be_time(column: Column, meaning: Meaning) -> bool:
    """For models that read the time, which would otherwise track it as a measurement."""
    name = " ".join(words_of(column.name))
    if meaning in (Meaning.ONE_WAY, Meaning.ROW_NUMBER):
        return bool(_SPAN_NAME.fullmatch(name))
    # T is a temperature.
    is_named = bool(_CLOCK_NAME.fullmatch(name)) and column.name != "T"
    return is_named and meaning is Meaning.OBSERVATION and column.kind == "number"


def is_counter(column: Column) -> bool:
    """Whether a column that rises evenly counts rows or time, and measures nothing."""
    numbers = column.numbers
    if numbers is None or could_be_time(column, Meaning.ROW_NUMBER):
        return True
    return column.is_whole and bool(np.median(np.diff(np.unique(numbers[numbers == numbers]))) == 1)


def is_named_as_label(name: str) -> bool:
    words = words_of(name)
    return bool(_LABEL_NAME.fullmatch(" ".join(words))) and not _CODE_WORDS.intersection(words)


def meaning_of(column: Column, is_alone: bool, is_saved_index: bool) -> Meaning:
    words, n_rows, distinct = words_of(column.name), len(column.text), column.n_distinct
    name = " ".join(words)
    if column.kind in ("empty", "time"):
        return Meaning(column.kind)
    if is_alone:
        return Meaning.OBSERVATION
    if is_saved_index or (_INDEX_NAME.fullmatch(name) and column.is_whole and distinct == n_rows):
        return Meaning.SAVED_INDEX
    if distinct == 1:
        return Meaning.CONSTANT
    if _CALENDAR_NAME.fullmatch(name) and column.is_whole:
        return Meaning.CALENDAR
    if column.kind == "text" and column.text.str.contains(_CALENDAR_WORD).all():
        return Meaning.CALENDAR
    if column.numbers is not None and (
        meaning := _meaning_of_numbers(column, column.numbers, words)
    ):
        return meaning
    if column.kind == "text" or column.is_whole:
        if is_named_as_label(column.name):
            return Meaning.LABEL if 3 * distinct <= n_rows else Meaning.IDENTIFIER
        # Each value fills one stretch, and never returns.
        if column.text.rle().len() == distinct and 10 * distinct <= n_rows:
            return Meaning.LABEL
    if column.kind == "text" and distinct > min(_MOST_WORDS, max(n_rows / 2, 2)):
        return Meaning.IDENTIFIER
    return Meaning.OBSERVATION


def _meaning_of_numbers(column: Column, numbers: Floats, words: list[str]) -> Meaning | None:
    present = numbers[~np.isnan(numbers)]
    steps = np.diff(present)
    one_way = max((steps > 0).sum(), (steps < 0).sum()) / max(1, (steps != 0).sum())
    is_grid = column.n_distinct > 0.9 * len(numbers) and _is_even(np.diff(np.unique(present)))
    # Unix seconds and milliseconds, and dates such as 20200131.
    is_stamp = any(
        low <= present.min() and present.max() < high
        for low, high in ((5e8, 3e9), (5e11, 3e12), (1.9e7, 2.1e7))
    )
    if _is_named_as_time(words, steps) and (one_way > 0.8 or is_grid or is_stamp):
        return Meaning.TIME
    if len(numbers) > 4 and _is_even(steps):
        return Meaning.ROW_NUMBER
    if column.n_distinct > 20 and is_grid and column.is_whole:
        return Meaning.ROW_NUMBER
    return Meaning.ONE_WAY if column.n_distinct > 20 and one_way > 0.97 else None


def _is_named_as_time(words: list[str], steps: Floats) -> bool:
    found = _TIME_WORDS.union(CALENDAR_PARTS).intersection(words)
    if not found or found - _UNIT_WORDS or len(words) == 1:
        return bool(found)
    # A unit, as in speed_ms, may be a measurement's. A clock goes back in leaps or not at all.
    ups, downs = steps[steps > 0], -steps[steps < 0]
    rare, common = sorted((ups, downs), key=len)
    wavers = len(rare) > 1 and np.median(rare) < np.median(common)
    return not (wavers or _QUANTITY_WORDS.intersection(words))


def _is_even(steps: Floats) -> bool:
    """Whether nearly all steps are the same, as a counter's are."""
    usual = np.median(steps) if len(steps) else 0
    return bool(usual != 0 and (abs(steps - usual) <= 1e-6 * abs(usual)).mean() >= 0.9)
