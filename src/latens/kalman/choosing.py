"""`fit_track`: a ready-made model for each column of measurements, chosen and learned."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from latens import checks, moments
from latens.arrays import Array, Floats, Ints
from latens.errors import DataError, ModelError
from latens.kalman import outliers, ready
from latens.kalman.angles import Circle, find_circle
from latens.kalman.dropouts import CODES, find_dropouts
from latens.kalman.linear import LinearGaussian
from latens.kalman.record import Reader
from latens.kalman.timing import MONTH, as_stamps
from latens.progress import Progress
from latens.sequences import Sequences

UNITS = {"second": 1.0, "minute": 60.0, "hour": 3600.0, "day": 86_400.0}
UNITS |= {"month": MONTH, "year": 12 * MONTH}

_MOST_VALUES, _STRETCHES = 10_000, 40
_FEWEST_SCORED, _FEWEST_TO_COMPARE, _FEW = 2, 5, 50
_EXACT = 1e-9
"""Errors that are this share of the values' range are rounding."""


class Kind(NamedTuple):
    make: Callable[..., LinearGaussian]
    depth: int
    """The number of states, and so of values that only settle the start."""
    n_noises: int
    title: str


KINDS = {
    "level": Kind(ready.local_level, 1, 2, "local level"),
    "velocity": Kind(ready.constant_velocity, 2, 2, "constant velocity"),
    "trend": Kind(ready.local_trend, 2, 3, "local trend"),
    "acceleration": Kind(ready.constant_acceleration, 3, 2, "constant acceleration"),
}


class Candidate(NamedTuple):
    column: str
    kind: str
    log_likelihood: float
    """Of the values that all the column's candidates score, given the earlier ones."""
    bic: float


@dataclass(frozen=True, eq=False, repr=False)
class TrackFit:
    """What `fit_track` found."""

    model: LinearGaussian
    """For all columns."""
    parts: tuple[LinearGaussian, ...]
    """For each column alone, which gives the same results sooner."""
    kinds: tuple[str, ...]
    comparison: tuple[Candidate, ...]
    data: Sequences
    """With its times, gaps for the outliers, and angles unwrapped: what to smooth and forecast."""
    outliers: Array
    """(T, p) booleans."""
    step: float
    """The usual time between rows, in the model's unit."""
    notes: tuple[str, ...]
    sentinels: dict[str, list[float]]
    """The values that stand for no reading, by column. They are among the outliers."""
    angles: dict[str, Circle]
    """The columns that go round. Each one's `wrap` brings estimates back into its range."""

    @property
    def exact(self) -> tuple[str, ...]:
        """The columns without any noise, whose errors are only rounding."""
        compared = {candidate.column for candidate in self.comparison}
        return tuple(name for name in self.model.column_names if name not in compared)

    def __repr__(self) -> str:
        pairs = zip(self.model.column_names, self.kinds, strict=True)
        chosen = ", ".join(f"{name}: {kind}" for name, kind in pairs)
        return f"TrackFit({chosen}; {self.outliers.sum()} outliers)"


def fit_track(
    y: Any,
    model: str = "auto",
    times: Any = None,
    *,
    noise: float | Mapping[str, float] | None = None,
    keep_outliers: bool = False,
) -> TrackFit:
    """Learn how each column of measurements moves, and how noisy it is.

    `model` is "level", "trend", "velocity" or "acceleration"; "auto" gives each column the one with
    the lowest BIC. `noise` is a known standard deviation of the readings, for all columns or by
    name. With dates, the unit of time is the longest of `UNITS` that fits in the usual step.

    Gross outliers are left out, unless `keep_outliers`. Of a long column, 10,000 values are
    learned from, so the cost of the rest is that of a pass or two.

    >>> fit = fit_track([0.1, 0.9, 2.2, 2.9, 4.1, -999, 5.8, 7.1, 8.0, 9.1, 9.8, 11.1])
    >>> fit.kinds, fit.model.smooth(fit.data).signal.means[5].round(1)
    (('velocity',), array([5.]))
    """
    if model != "auto" and model not in KINDS:
        raise ModelError(f"model must be 'auto' or one of {list(KINDS)}, not {model!r}")
    reader = Reader(1, None, None, True, None)
    data = reader.sequences(y, None, times)
    n_columns = data.values.shape[1] if data.values.ndim == 2 else 1
    unit = _natural_unit(reader.unit_for(data))
    record = reader._replace(n_columns=n_columns, time_unit=unit).record(data)
    # Counted in usual steps, even times are whole numbers, and their unit changes nothing.
    lengths = np.ones(data.n_steps) if record.lengths is None else record.lengths / record.usual
    names = data.columns or moments.numbered("y", n_columns)
    known, clock, learned = _known_variances(noise, names), lengths.cumsum(), []
    lost, doubtful = np.zeros((2, *record.y.shape), bool)
    if not keep_outliers:
        lost, doubtful = find_dropouts(record.y, names)
    y, angles = np.where(lost, np.nan, record.y), {}
    with Progress() as progress:
        for name, values in zip(names, y.T, strict=True):
            if circle := find_circle(name, values, data.offsets):
                angles[name], values[:] = circle, circle.unwrap(values)
            column = Sequences._trusted(values=values, offsets=data.offsets, times=clock, inputs={})
            learned.append(_Column(name, column, known.get(name), progress))
            learned[-1].learn(model, keep_outliers)
    parts = [_in_units(own.model, record.usual, unit) for own in learned]
    if data.columns:
        parts = [own.replace(columns=[name]) for own, name in zip(parts, names, strict=True)]
    wild = lost | np.column_stack([own.outliers for own in learned])
    notes = [note for own in learned for note in own.notes]
    notes += [
        f"{name} is 0 in {count:,} rows, far from its other values. They are taken as readings; "
        "if they are dropouts, make them gaps (--missing 0)."
        for name, count in zip(names, (doubtful & ~wild).sum(0), strict=True)
        if count
    ]
    notes += [
        f"{name} is taken for an angle that goes round from {low:.4g} to {low + turn:.4g}."
        for name, (low, turn) in angles.items()
    ]
    sentinels = zip(names, map(_sentinels, record.y.T, wild.T), strict=True)
    return TrackFit(
        _joined(parts, names, data.columns),
        tuple(parts),
        tuple(own.kind for own in learned),
        tuple(candidate for own in learned for candidate in own.comparison),
        data.replace(values=np.where(wild, np.nan, y)),
        wild,
        record.usual,
        tuple(dict.fromkeys(notes)),
        {name: own for name, own in sentinels if own},
        angles,
    )


def _sentinels(values: Floats, is_wild: Array) -> list[float]:
    """The outliers that repeat or are usual codes, and lie outside the range of the readings."""
    kept = values[~is_wild]
    found, counts = np.unique(values[is_wild], return_counts=True)
    is_outside = (found < np.nanmin(kept)) | (found > np.nanmax(kept))
    return [*map(float, found[is_outside & ((counts > 1) | np.isin(found, list(CODES)))])]


def _natural_unit(usual: float | None) -> float | None:
    if usual is None:
        return None
    return max((unit for unit in UNITS.values() if unit <= 1.001 * usual), default=1.0)


def _known_variances(noise: Any, names: tuple[str, ...]) -> dict[str, float]:
    if noise is None:
        return {}
    given = noise if isinstance(noise, Mapping) else dict.fromkeys(names, noise)
    if strangers := [name for name in given if name not in names]:
        raise ModelError(f"noise names {strangers[0]!r}, but the columns are {list(names)}")
    return {name: checks.non_negative("noise", own) ** 2 for name, own in given.items()}


def _subset(column: Sequences, rows: Ints) -> Sequences:
    """Some rows, still in their sequences and at their times, so that slow changes show."""
    offsets = np.unique(rows.searchsorted(column.offsets))
    times = as_stamps(column.times)[rows]
    return column.replace(values=column.values[rows], times=times, offsets=offsets)


def _spread_out(column: Sequences) -> Sequences:
    if column.n_steps <= _MOST_VALUES:
        return column
    length = _MOST_VALUES // _STRETCHES
    firsts = np.linspace(0, column.n_steps - length, _STRETCHES).astype(np.int64)
    return _subset(column, (firsts[:, None] + np.arange(length)).ravel())


def _n_scored(column: Sequences, kind: str) -> int:
    """The values that are left once each sequence's first few times have settled its start."""
    is_new = np.diff(as_stamps(column.times), prepend=-np.inf) > 0
    n_times = np.add.reduceat(is_new, column.offsets[:-1]) if column.n_steps else np.zeros(0)
    return column.n_steps - int(np.minimum(n_times, KINDS[kind].depth).sum())


class _Column:
    """The search for one column's model, with time counted in usual steps."""

    kind: str
    model: LinearGaussian

    def __init__(
        self, name: str, column: Sequences, variance: float | None, progress: Progress
    ) -> None:
        self._name, self._variance, self._progress = name, variance, progress
        self._rows = np.flatnonzero(~np.isnan(column.values))
        self._present = _subset(column, self._rows)
        self._fits: dict[tuple[str, bytes], LinearGaussian] = {}
        self.outliers = np.zeros(column.n_steps, bool)
        self.comparison: list[Candidate] = []
        self.notes: list[str] = []

    def learn(self, asked: str, keep_outliers: bool) -> None:
        simplest = "level" if asked == "auto" else asked
        if _n_scored(self._present, simplest) < _FEWEST_SCORED:
            raise DataError(
                f"the column {self._name!r} has too few values ({len(self._rows)}): a "
                f"{KINDS[simplest].title} model needs a sequence of at least "
                f"{KINDS[simplest].depth + _FEWEST_SCORED} to learn its noise from"
            )
        wild = np.zeros(len(self._rows), bool) if keep_outliers else self._find_outliers()
        if _n_scored(kept := self._without(wild), simplest) < _FEWEST_SCORED:
            kept, wild = self._present, np.zeros_like(wild)
        self.outliers[self._rows] = wild
        part = _spread_out(kept)
        rivals = [kind for kind in KINDS if _n_scored(part, kind) >= _FEWEST_TO_COMPARE]
        self._choose(part, (rivals or [simplest]) if asked == "auto" else [asked])
        if part is not kept:
            self._rescale(kept)
        self._describe(kept, part)

    def _without(self, left_out: Array) -> Sequences:
        return _subset(self._present, np.flatnonzero(~left_out))

    def _find_outliers(self) -> Array:
        suspects = outliers.find_suspects(self._present)
        if not suspects.any():
            return suspects
        part = _spread_out(self._without(suspects))
        # The trend holds the level and the velocity as special cases.
        kind = "trend" if _n_scored(part, "trend") >= _FEWEST_SCORED else "level"
        if _n_scored(part, kind) < _FEWEST_SCORED:
            return np.zeros_like(suspects)
        return outliers.confirm(self._fit(kind, part), self._present, suspects)

    def _fit(self, kind: str, part: Sequences) -> LinearGaussian:
        key = kind, part.values.tobytes()
        if key not in self._fits:
            self._progress.update("learning a {} model", KINDS[kind].title)
            is_known = self._variance is not None
            start = KINDS[kind].make(observation_noise=self._variance if is_known else 1.0)
            # An offset would cost digits.
            centred = part.replace(values=part.values - np.median(part.values))
            fit = start.fit(centred, frozen=["observation_noise"] * is_known)
            self._fits[key] = fit.model
        return self._fits[key]

    def _is_exact(self, model: LinearGaussian, part: Sequences) -> bool:
        errors = abs(model.residuals(part)) * math.sqrt(_noise_of_a_step(model))
        rounding = _EXACT * np.ptp(part.values) + 16 * np.spacing(abs(part.values).max())
        return bool(np.nanmax(errors) <= rounding)

    def _choose(self, part: Sequences, kinds: list[str]) -> None:
        models = {}
        for kind in kinds:
            models[kind] = self._fit(kind, part)
            # Without noise, likelihoods are unbounded, and would be compared by their rounding.
            if not self._variance and self._is_exact(models[kind], part):
                self.kind, self.model = kind, models[kind]
                return
        # Densities of the same values are in the same units.
        shared = np.all([~np.isnan(own.residuals(part)[:, 0]) for own in models.values()], axis=0)
        for kind, own in models.items():
            score = float(own.step_log_likelihoods(part)[shared].sum())
            n_learned = KINDS[kind].n_noises - (self._variance is not None)
            bic = n_learned * math.log(shared.sum()) - 2 * score
            self.comparison.append(Candidate(self._name, kind, score, bic))
        self.kind = min(self.comparison, key=lambda candidate: candidate.bic).kind
        self.model = models[self.kind]

    def _rescale(self, column: Sequences) -> None:
        """The likeliest common factor of the noises takes only one pass over all the values."""
        if not self._variance and (ratio := np.nanmean(self.model.residuals(column) ** 2)) > 1e-6:
            names = ("process_noise", "observation_noise")
            noises = {name: ratio * getattr(self.model, name).diagonal() for name in names}
            self.model = self.model.replace(**noises)

    def _describe(self, kept: Sequences, part: Sequences) -> None:
        name, notes = self._name, self.notes
        if part is not kept:
            notes.append(
                f"Of a long column, {_MOST_VALUES:,} values in {_STRETCHES} evenly spread "
                "stretches choose the model and the ratio of its noises."
            )
        if not np.ptp(kept.values):
            notes.append(f"{name} is constant.")
        elif self._variance is None:
            if not self.comparison:
                notes.append(f"{name} follows its model exactly, so its bands have no width.")
            elif self.model.observation_noise[0, 0] < 1e-4 * _noise_of_a_step(self.model):
                notes.append(
                    f"{name} shows no measurement noise apart from its own movement, so the "
                    "estimate follows the readings. If you know the noise, give it."
                )
        if self.comparison and kept.n_steps < _FEW:
            notes.append(
                f"{name} has only {kept.n_steps} values, so its noise is a rough guess, and its "
                "bands may be too narrow."
            )


def _noise_of_a_step(model: LinearGaussian) -> float:
    return float(model.discretised().process_noise[0, 0] + model.observation_noise[0, 0])


def _in_units(model: LinearGaussian, step: float, unit: float | None) -> LinearGaussian:
    """The model for times in which the usual step has this length."""
    rates = model.process_noise.diagonal() / step ** (2 * np.arange(model.n_states) + 1.0)
    return model.replace(process_noise=rates, time_unit=unit)


def _joined(
    parts: list[LinearGaussian], names: tuple[str, ...], columns: tuple[str, ...] | None
) -> LinearGaussian:
    from scipy.linalg import block_diag

    if len(parts) == 1:
        return parts[0]
    pairs = zip(parts, names, strict=True)
    return LinearGaussian(
        block_diag(*(own.transition for own in parts)),
        np.concatenate([own.process_noise.diagonal() for own in parts]),
        block_diag(*(own.observation for own in parts)),
        np.concatenate([own.observation_noise.diagonal() for own in parts]),
        continuous=True,
        time_unit=parts[0].time_unit,
        states=[f"{state}_{name}" for own, name in pairs for state in own.states],
        columns=columns,
        frozen=parts[0].frozen,
    )
