"""Moves and proximity readings, however they are spelt, as the kernels' numbers."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latens.arrays import Array, Ints
from latens.errors import DataError, RowError
from latens.frames import Columns, is_frame
from latens.hmm.steps import action_column
from latens.robot.grid_kernels import GAP
from latens.sequences import Sequences, as_sequences, is_missing

MOVE_COLUMNS = ("move", "action", "moves", "command", "direction", "motion", "input")
_SILENT = 2
_DIGITS = 3 ** np.arange(4)
_PLAIN = {bits: int(_DIGITS @ bits) for bits in itertools.product((0, 1), repeat=4)}
_TRUTHS = {
    **dict.fromkeys("0 0.0 false f no n clear free open off".split(), 0),
    **dict.fromkeys("1 1.0 true t yes y wall blocked obstacle on".split(), 1),
    **dict.fromkeys(["", "?"], _SILENT),
}
_NOTHING_NEAR = ("-", "none", "clear", "open", "free")
_STAYING = "stay stop wait still none -"
_AFFIXES = {"sensor", "wall", "obstacle", "blocked", "prox", "proximity", "bump", "ir", "sonar"}


def _indexed(*spellings: str) -> dict[str, int]:
    return {word: n for n, words in enumerate(spellings) for word in words.split()}


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;+|/_.()\[\]'-]+", text.lower())


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The names of one kind of robot's moves and sensors."""

    moves: tuple[str, ...]
    sensors: tuple[str, ...]
    _moves: dict[str, int]
    _sensors: dict[str, int]

    def action(self, move: Any) -> int:
        if isinstance(move, str) and move in self._moves:
            return self._moves[move]
        if is_missing(move) or (isinstance(move, str) and not move.strip()):
            raise DataError("the move is missing; give the one made before this reading, or 'stay'")
        if isinstance(move, str):
            words = [word for word in _words(move) if word not in ("go", "move")]
            if (key := "".join(words) or move.strip()) in self._moves:
                return self._moves[key]
        raise DataError(f"the move {move!r} is not one of {', '.join(self.moves)}")

    def is_move(self, text: str) -> bool:
        try:
            return self.action(text) >= 0
        except DataError:
            return False

    def sensor_of(self, column: Hashable) -> int | None:
        """Which sensor a column's name stands for."""
        spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", str(column))
        return self._sensors.get("".join(w for w in _words(spaced) if w not in _AFFIXES))

    def sensor_columns(self, names: Iterable[Any]) -> tuple[Any, ...] | None:
        """The four that are named for the sensors, in their order."""
        known = sorted(
            (d, n, c) for n, c in enumerate(names) if (d := self.sensor_of(c)) is not None
        )
        return tuple(own[2] for own in known) if [own[0] for own in known] == [0, 1, 2, 3] else None

    def word(self, reading: Any) -> int:
        """A reading in one piece: the sides with a wall, or four digits."""
        if is_missing(reading):
            return GAP
        text = reading.strip().lower() if isinstance(reading, str) else "!"
        if text in ("", *_NOTHING_NEAR):
            return 0
        words = _words(text)
        if re.fullmatch(r"[01?]{4}", digits := "".join(words)):
            return int(_DIGITS @ [_TRUTHS[digit] for digit in digits])
        sides = [side for w in words for side in ([w] if w in self._sensors else w)]
        found = {self._sensors.get(side, -1) for side in sides}
        if text == "?":
            return GAP
        if -1 not in found and len(found) == len(sides):
            return sum(3**d for d in found)
        letters = "".join(name[0] for name in self.sensors).upper()
        raise DataError(
            f"the reading {reading!r} is not understood; give the sides that have a wall, as "
            f"letters from {letters} or - for none, or four of 0 and 1 for "
            + ", ".join(self.sensors)
        )

    def reading(self, reading: Any) -> int:
        """One step's, in any form."""
        if type(reading) is np.ndarray and reading.dtype.kind in "fiub":
            reading = reading.ravel().tolist()
        if isinstance(reading, list | tuple):
            # A stream's usual reading is one look-up.
            with contextlib.suppress(KeyError, TypeError):
                return _PLAIN[tuple(reading)]
        elif hasattr(reading, "keys"):
            names = [name for name in list(reading.keys()) if not _is_move_column(name)]
            reading = [reading[name] for name in self._observed(names)]
        elif isinstance(reading, str):
            return _word(self, reading)
        if not np.iterable(reading):
            return self.word(reading)
        values = reading.ravel().tolist() if isinstance(reading, np.ndarray) else list(reading)
        if len(values) == 1:
            return self.word(values[0])
        if len(values) != 4:
            raise DataError(f"a reading has a value for each of {self.sensors}, not {len(values)}")
        a, b, c, d = map(_truth, values)
        return a + 3 * b + 9 * c + 27 * d

    def _observed(self, names: list[Any]) -> tuple[Any, ...]:
        if found := self.sensor_columns(names):
            return found
        is_unnamed = len(names) == 4 and all(self.sensor_of(name) is None for name in names)
        if is_unnamed or (len(names) == 1 and self.sensor_of(names[0]) is None):
            return tuple(names)
        raise DataError(
            f"the readings must be the columns {list(self.sensors)}, or one column of letters; "
            f"there are {names}"
        )

    def readings(self, values: Array) -> Ints:
        if len(values) == 0 or values.size == len(values):
            return _each(self.word, values.ravel())
        if values.shape[1] != 4:
            raise DataError(
                f"y has shape {values.shape}, but each step has a value for each of {self.sensors}"
            )
        codes = np.zeros(len(values), np.int64)
        for d in range(4):
            codes += 3**d * _each(_truth, values[:, d], d)
        return codes

    def actions(self, data: Sequences, skip_first: bool) -> Ints:
        codes = np.zeros(data.n_steps, np.int64)
        if skip_first and data.lengths.max() < 2:
            return codes
        name = next(filter(_is_move_column, data.inputs), None)
        if name not in data.inputs:
            raise DataError("the moves are missing; pass them as inputs, or in a column 'move'")
        moves, rows = action_column(data, name, skip_first)
        try:
            codes[rows] = _each(self.action, moves)
        except RowError as error:
            raise RowError(error.problem, int(rows[error.row])) from None
        return codes

    def encode(self, y: Any, inputs: Any) -> tuple[Sequences, Ints]:
        """The data, and (T, 2): each step's action and reading."""
        if isinstance(y, str):
            raise DataError(f"y must list a reading for each step, as in [{y!r}]")
        if isinstance(y, list | tuple):
            # Each step may have its own form, such as None among rows of four.
            with as_sequences(np.empty(len(y))).naming_rows():
                digits = _each_in_turn(self.reading, y)[:, None] // _DIGITS % 3
            y = np.where(digits == _SILENT, np.nan, digits)
        names: list[Any] = list(y.columns or ()) if isinstance(y, Sequences) else []
        if is_frame(y) and not (table := Columns(y)).is_series:
            names = table.names
        moves = [name for name in names if _is_move_column(name)]
        wanted = self._observed([name for name in names if name not in moves]) if names else None
        data = as_sequences(y, inputs, wanted, lambda: moves)
        with data.naming_rows():
            readings = self.readings(data.values)
            return data, np.column_stack([self.actions(data, True), readings])


_word = functools.lru_cache(1024)(Vocabulary.word)


def n_sensed(readings: Ints) -> Ints:
    """How many sensors spoke in each encoded reading."""
    return np.asarray((readings[:, None] // _DIGITS % 3 != _SILENT).sum(1))


def _is_move_column(name: object) -> bool:
    return isinstance(name, str) and name.strip().lower() in MOVE_COLUMNS


def move_in(row: Any) -> Any:
    """The move in a row with named columns, if it has one."""
    return next((row[name] for name in list(row.keys()) if _is_move_column(name)), None)


def _truth(value: Any) -> int:
    if isinstance(value, str):
        if (truth := _TRUTHS.get(value.strip().lower())) is not None:
            return truth
    elif is_missing(value := value.item() if isinstance(value, np.generic) else value):
        return _SILENT
    elif isinstance(value, int | float) and value in (0, 1):
        return int(value)
    raise DataError(
        f"{value!r} is not a sensor's reading; give 1 or true for a wall, or 0 or false"
    )


def _each(read: Callable[[Any], int], values: Array, column: int | None = None) -> Ints:
    """`read` of each value, worked out once for each different one."""
    if values.dtype.kind in "fiub" and read is _truth:
        digits = np.where(values != values, _SILENT, values)
        if ((values == 0) | (values == 1) | (values != values)).all():
            return digits.astype(np.int64)
    try:
        return _each_in_turn(functools.cache(read), values.tolist(), column)
    except TypeError:
        return _each_in_turn(read, values.tolist(), column)


def _each_in_turn(
    read: Callable[[Any], int], values: Iterable[Any], column: int | None = None
) -> Ints:
    codes = []
    try:
        for value in values:
            codes.append(read(value))
    except DataError as error:
        raise RowError(str(error), len(codes), column) from None
    return np.array(codes, np.int64)


_COMPASS = (
    "north n up u \u2191",
    "east e right r \u2192",
    "south s down d \u2193",
    "west w left l \u2190",
)
COMPASS = Vocabulary(
    ("stay", "north", "east", "south", "west"),
    ("north", "east", "south", "west"),
    _indexed(_STAYING, *_COMPASS),
    _indexed(*_COMPASS),
)
_AHEAD, _BEHIND = (
    "front forward forwards fwd ahead f",
    "back backward backwards reverse rear behind b",
)
RELATIVE = Vocabulary(
    ("stay", "forward", "right", "back", "left"),
    ("front", "right", "back", "left"),
    _indexed(_STAYING, _AHEAD, "right r turnright cw", _BEHIND, "left l turnleft ccw"),
    _indexed(_AHEAD, "right r", _BEHIND, "left l"),
)
