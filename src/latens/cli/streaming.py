"""`latens apply --stream`: each row is answered before the next is read."""

import csv
import io
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from latens import catalog, storage
from latens.cli import inputs
from latens.errors import DataError, ModelError, ModelFileError
from latens.hmm.model import HMM
from latens.tables.delimited import as_text
from latens.tables.stream import RowReader, Symbols
from latens.tables.writing import inert
from latens.tracker import Estimate, Tracker

_SAVE_EVERY_SECONDS = 5.0

Key = tuple[str, ...]


class Follower(Protocol):
    """What one kind of model reads in a row, and answers."""

    columns: Sequence[str]
    is_named: bool
    symbols: Sequence[Symbols]
    inputs: dict[str, Any]
    """The symbols of each input column, or None for numbers."""

    def begin(self, reader: RowReader) -> None: ...
    def header(self, lag: int) -> list[str]: ...
    def given(self, cells: list[str], named: dict[str, Any], step: int) -> dict[str, Any]: ...
    def reading(self, values: list[Any], tracker: Tracker) -> list[Any]: ...
    def answer(self, estimate: Any, lag: int) -> list[object]: ...


class UntimedFollower:
    """What the followers of models that take one step a row share."""

    def __init__(self, source: inputs.Source) -> None:
        for name, given in (("time", source.time), ("date-format", source.dialect.date_format)):
            if given is not None:
                raise ModelError(f"--{name} cannot go with --stream for an HMM")

    def begin(self, reader: RowReader) -> None:
        """An HMM reads no other columns."""

    def given(self, cells: list[str], named: dict[str, Any], step: int) -> dict[str, Any]:
        return named

    def reading(self, values: list[Any], tracker: Tracker) -> list[Any]:
        return values


class StateFollower(UntimedFollower):
    def __init__(self, model: HMM, source: inputs.Source) -> None:
        super().__init__(source)
        self.columns: Sequence[str] = model.column_names
        self.symbols: Sequence[Symbols] = inputs.symbols_of_columns(model)
        self.is_named, self._states = bool(model.columns), model.states
        self.inputs: dict[str, Any] = dict.fromkeys(model.covariates)
        self.inputs |= {model.action: model.actions} if model.actions else {}
        self._names = [inert(str(own)) for own in model.states]

    def header(self, lag: int) -> list[str]:
        answers = ["state", *(f"p_{name}" for name in self._states)]
        return [*answers, "surprise", *(f"lagged_{name}" for name in answers if lag)]

    def answer(self, estimate: Estimate, lag: int) -> list[object]:
        later = self._summary(estimate.smoothed) if lag else []
        return [*self._summary(estimate.probs), round(estimate.surprise, 6) + 0.0, *later]

    def _summary(self, probs: Any) -> list[object]:
        if probs is None:
            return [""] * (1 + len(self._names))
        return [self._names[probs.argmax()], *(round(p, 6) for p in probs.tolist())]


class Trackers:
    """A tracker for each sequence, kept in a file if there is one."""

    def __init__(self, model: Any, lag: int, path: Path | None) -> None:
        self._model, self._lag, self._path = model, lag, path
        self._trackers: dict[Key, Tracker] = {(): Tracker(model, lag)}
        self._due = 0.0
        if path is not None and path.exists():
            self._resume(path)
        # A place that cannot be written should fail before any row is taken.
        self.save()

    def _resume(self, path: Path) -> None:
        saved, notes = catalog.load_with_notes(path)
        if not isinstance(saved, Tracker):
            raise ModelFileError(f"{path} is not a tracker's state; give --state another file")
        if catalog.to_text(saved.model) != catalog.to_text(self._model):
            raise ModelError(f"{path} was saved with another model; give --state another file")
        if saved.lag != self._lag:
            raise ModelError(f"{path} was saved with --lag {saved.lag}")
        self._trackers[()] = saved
        try:
            for key, state in dict(notes["attached"] or {}).items():
                self._trackers[key] = Tracker(self._model, self._lag, state)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelFileError(f"{path} is damaged: {error}") from None

    def check_keys(self, size: int) -> None:
        for key, tracker in self._trackers.items():
            if tracker.n_steps and len(key) != size:
                raise DataError(
                    f"{self._path} tells sequences apart by {len(key)} columns, but these rows by "
                    f"{size}; see --by"
                )

    def __getitem__(self, key: Key) -> Tracker:
        if key not in self._trackers:
            self._trackers[key] = Tracker(self._model, self._lag)
        return self._trackers[key]

    def save(self, only_if_due: bool = False) -> None:
        if self._path is None or (only_if_due and time.monotonic() < self._due):
            return
        states = {key: own.parameters()["state"] for key, own in self._trackers.items() if key}
        storage.write_files({self._path: catalog.to_text(self[()], states or None)})
        self._due = time.monotonic() + _SAVE_EVERY_SECONDS


class _Stopper:
    """Ends the run on Ctrl-C or termination, but never between a step and its answer."""

    def __init__(self) -> None:
        self.is_busy, self._arrived = False, 0

    def __call__(self, number: int, frame: object = None) -> None:
        self._arrived = number
        if not self.is_busy:
            self.rest()

    def rest(self) -> None:
        self.is_busy = False
        if self._arrived:
            self.is_busy = True
            sys.exit(128 + self._arrived)

    @contextmanager
    def installed(self) -> Iterator["_Stopper"]:
        earlier = {
            number: signal.signal(number, self) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield self
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


def run(model_path: Path, source: inputs.Source, lag: int, state: Path | None) -> None:
    inputs.refuse_to_overwrite([state] if state else [], model_path, source.path)
    model, notes = catalog.load_with_notes(model_path)
    habits = inputs.habits_in(notes)
    follower: Follower
    if inputs.is_gaussian(model):
        from latens.cli.track_streaming import MomentFollower

        follower = MomentFollower(model, notes, source)
    elif inputs.is_factorial(model):
        from latens.cli.factorial_applying import SourceFollower

        follower = SourceFollower(model, source)
    else:
        follower = StateFollower(inputs.as_hmm(model, model_path), source)
    source, trackers = source.with_gaps_of(habits), Trackers(model, lag, state)
    is_piped = source.path == inputs.STANDARD_INPUT
    with ExitStack() as stack:
        raw = sys.stdin.buffer if is_piped else stack.enter_context(source.path.open("rb"))
        stopper = stack.enter_context(_Stopper().installed())
        stack.callback(trackers.save)
        try:
            lines = as_text(raw, source.dialect.encoding, "surrogateescape")
            _follow(follower, lines, source, habits, trackers, stopper)
        except DataError as error:
            raise DataError(f"{'standard input' if is_piped else source.path}: {error}") from None
        finally:
            stopper.is_busy = True


def _follow(
    follower: Follower,
    lines: io.TextIOBase,
    source: inputs.Source,
    habits: inputs.Habits,
    trackers: Trackers,
    stopper: _Stopper,
) -> None:
    n_dims = len(follower.columns)
    observed = inputs.listed(source.columns) or list(follower.columns)
    if len(set(observed)) != n_dims or len(observed) != n_dims:
        raise DataError(f"the model observes {n_dims} columns, but --columns names {observed}")
    wanted = dict(zip(observed, follower.symbols, strict=True)) | follower.inputs
    reader = RowReader(lines, source.dialect, wanted, not (source.columns or follower.is_named))
    follower.begin(reader)
    keys = _key_places(reader, source, habits)
    trackers.check_keys(len(keys))

    answers = follower.header(trackers[()].lag)
    out = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="", write_through=True)
    writer = csv.writer(out, lineterminator="\n")
    try:
        writer.writerow(
            inert(own) for own in [*(inputs.spare(n, answers) for n in reader.names), *answers]
        )
        out.flush()
        for cells, values in reader:
            key = tuple(cells[place] for place in keys)
            stopper.is_busy = True
            try:
                if not all(key):
                    raise DataError("step: the row's sequence is unknown; see --by")
                named = dict(zip(follower.inputs, values[n_dims:], strict=True))
                given = follower.given(cells, named, trackers[key].n_steps)
                reading = follower.reading(values[:n_dims], trackers[key])
                estimate = trackers[key].step(reading, given or None)
            except DataError as error:
                problem = str(error).removeprefix("step").lstrip(" 0123456789")
                raise DataError(f"row {reader.row_number}{problem}") from None
            row = [*map(inert, cells), *follower.answer(estimate, trackers[key].lag)]
            writer.writerow(row)
            out.flush()
            trackers.save(only_if_due=True)
            stopper.rest()
    finally:
        out.detach()


def _key_places(reader: RowReader, source: inputs.Source, habits: inputs.Habits) -> list[int]:
    names = (habits.by or []) if source.by is None else inputs.listed(source.by)
    places = [place for name in names if (place := reader.place_of(name)) is not None]
    if len(places) < len(names) and source.by is not None:
        raise DataError(f"--by names {names}, but the columns are {reader.names}")
    return places if len(places) == len(names) else []
