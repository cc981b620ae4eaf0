"""The data as learning sees it: in standard units, without constant columns or wild values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats
from latens.emissions.spread import measure_spread
from latens.errors import DataError, ModelError
from latens.factorial.model import FactorialHMM
from latens.learn.fit import check_shape
from latens.numeric import as_numbers
from latens.sequences import Sequences, as_sequences

_STRETCHES = 4
_GRID = 2.0**24
_TAIL = 0.02
_SPIKE = 8.0
_CENTRED = 0.01
_ALIKE = 4
"""So many far values of one size are a source."""


@dataclass(frozen=True)
class Signal:
    """`y` (T, D) has NaN for gaps, and `floors` (D,) are the least variances of its noise."""

    y: Floats
    offsets: Array
    floors: Floats
    is_full: bool
    """Whether the noise may be correlated."""
    is_coarse: bool = False
    """Whether the floors were raised so that the fit ignores detail."""

    def coarsened(self, deviations: Floats | float) -> "Signal":
        return replace(self, floors=np.maximum(self.floors, deviations**2), is_coarse=True)

    @property
    def n_dims(self) -> int:
        return len(self.floors)

    def is_crowded(self, sizes: Sequence[int]) -> bool:
        """Whether there are too few columns to tell such chains apart at a single step."""
        return self.n_dims < sum(sizes) - len(sizes)

    @cached_property
    def sequences(self) -> Sequences:
        return Sequences._trusted(values=self.y, offsets=self.offsets, inputs={})

    @cached_property
    def opens(self) -> Array:
        return np.isin(np.arange(len(self.y)), self.offsets)

    @cached_property
    def filled(self) -> Floats:
        """With lines drawn through the gaps. Good enough to suggest starts."""
        out, steps = self.y.copy(), np.arange(len(self.y))
        for column in out.T:
            if (gaps := column != column).any():
                column[gaps] = np.interp(steps[gaps], steps[~gaps], column[~gaps])
        return out

    def sample(self, n_steps: int) -> "Signal":
        """Evenly spread stretches of about `n_steps` in all, unless that saves little."""
        if len(self.y) < 1.5 * n_steps:
            return self
        length = n_steps // _STRETCHES
        starts = np.linspace(0, len(self.y) - length, _STRETCHES).astype(int)
        rows = (starts[:, None] + np.arange(length)).ravel()
        if np.isnan(y := self.y[rows]).all(0).any():
            return self.sample(2 * n_steps)
        opens = self.opens[rows]
        opens[::length] = True
        return replace(self, y=y, offsets=np.append(np.flatnonzero(opens), len(rows)))


class Units:
    """The way from the user's data to a `Signal`, and from its model back."""

    def __init__(self, y: Any, covariance: str, min_noise: Any = None) -> None:
        self.data = data = as_sequences(y)
        check_shape(data, 1)
        with data.naming_rows():
            self.values = np.array(as_numbers(data.values, data.values[0:1].size))
        for d in np.flatnonzero(np.isnan(self.values).all(0))[:1]:
            name = data.columns[d] if data.columns else int(d)
            raise DataError(f"column {name!r} of y has no values; leave it out")
        self.is_wild = np.column_stack([_wild(column) for column in self.values.T])
        self.values[self.is_wild] = np.nan
        self.centres, highest = np.nanmin(self.values, 0), np.nanmax(self.values, 0)
        self.varies = highest > self.centres
        if not self.varies.any():
            raise DataError("y is constant, so there are no sources to find")
        spans = (highest - self.centres)[self.varies]
        shares = (self.values - self.centres)[:, self.varies] / spans
        middles, deviations = np.nanmean(shares, 0), np.nanstd(shares, 0)
        self.centres[self.varies] += middles * spans
        self.scales = deviations * spans
        if self.scales.min() < 1e-140:
            raise DataError(f"a column varies by {spans.min():g}, too little to square; rescale it")
        # The last digits depend on the units, and must not steer the search.
        standard = np.ascontiguousarray(np.round((shares - middles) / deviations * _GRID) / _GRID)
        floors = np.maximum(measure_spread(standard, 1.0, False).floors, 1e-10)
        n_rows, n_dims = int(np.count_nonzero(~np.isnan(standard).any(1))), len(spans)
        is_full = covariance == "full" or (covariance == "auto" and n_rows >= 8 * n_dims)
        self.signal = Signal(standard, np.unique(data.offsets), floors, is_full and n_dims > 1)
        least = self._standard_deviations(0 if min_noise is None else min_noise)
        if (least**2 > floors).any():
            self.signal = self.signal.coarsened(least)

    def _standard_deviations(self, min_noise: Any) -> Floats:
        is_listed = np.iterable(min_noise) and not isinstance(min_noise, str)
        listed = min_noise if is_listed else [min_noise] * len(self.varies)
        least = np.array([checks.non_negative("min_noise", own) for own in listed])
        if len(least) != len(self.varies):
            raise ModelError(
                f"min_noise has {len(least)} entries for {len(self.varies)} columns; "
                "give one number, or one for each"
            )
        return np.asarray(np.minimum(least[self.varies] / self.scales, 1e6))

    @property
    def shift(self) -> float:
        """From a log-likelihood in standard units to one in the user's."""
        counts = (self.values == self.values).sum(0)
        constant = counts[~self.varies] @ np.log(2 * np.pi * self._idle_noise[~self.varies]) / 2
        return float(-counts[self.varies] @ np.log(self.scales) - constant)

    @property
    def zero(self) -> Floats | None:
        """The user's zero in standard units, unless the data was centred on it."""
        zero = -self.centres[self.varies] / self.scales
        return zero if abs(zero).max() > _CENTRED else None

    @property
    def _idle_noise(self) -> Floats:
        """A constant has no scale of its own. Any variance will do, since all states share it."""
        return np.asarray(np.maximum(1.0, 1e-8 * abs(self.centres)) ** 2)

    @property
    def cleaned(self) -> Sequences:
        if not self.is_wild.any():
            return self.data
        return self.data.replace(values=self.values.reshape(self.data.values.shape))

    def widened(self, levels: Floats) -> Floats:
        """Contributions (..., varying columns), in the user's columns and units."""
        out = np.zeros((*levels.shape[:-1], len(self.varies)))
        out[..., self.varies] = levels * self.scales
        return out

    def widened_noise(self, noise: Floats) -> Floats:
        out = self._idle_noise
        if noise.ndim == 1:
            out[self.varies] = noise * self.scales**2
        else:
            out = np.diag(out)
            out[np.ix_(self.varies, self.varies)] = noise * self.scales * self.scales[:, None]
        return out

    def drop_spikes(self, residuals: Floats) -> bool:
        """Take lone values that a fit misses by far for gaps, and say whether there were any."""
        sizes = abs(residuals)
        usual = np.maximum(np.quantile(sizes, 0.95, axis=0) / 2, np.sqrt(self.signal.floors))
        beside = np.pad(sizes, ((1, 1), (0, 0)))
        is_spike = (sizes > _SPIKE * usual) & (sizes > 2 * np.maximum(beside[2:], beside[:-2]))
        is_spike &= sizes > _SPIKE / 2 * np.sqrt(
            (sizes**2).sum(0) / (self.signal.y == self.signal.y).sum(0)
        )
        if not is_spike.any():
            return False
        self.is_wild[:, self.varies] |= is_spike
        self.values[self.is_wild] = np.nan
        self.signal = replace(self.signal, y=np.where(is_spike, np.nan, self.signal.y))
        return True

    def restored(self, model: FactorialHMM) -> FactorialHMM:
        means = [self.widened(own) for own in model._means]
        return model.replace(
            means=[own[:, 0] for own in means] if self.data.values.ndim == 1 else means,
            offset=self.centres + self.widened(model.offset),
            noise=self.widened_noise(model.noise),
            columns=self.data.columns,
        )

    @property
    def notes(self) -> list[str]:
        said = []
        if len(idle := np.flatnonzero(~self.varies).tolist()):
            names = [self.data.columns[d] for d in idle] if self.data.columns else idle
            said.append(f"Constant columns take no part: {', '.join(map(str, names))}.")
        if len(rows := np.flatnonzero(self.is_wild.any(1))):
            said.append(
                f"Wild values in {len(rows):,} steps, the first at step {rows[0]:,}, were taken "
                "for gaps, and are left out of the log-likelihood."
            )
        return said


def _wild(column: Floats) -> Array:
    """Lone values far outside the range of the rest, unless several are alike."""
    low, high = np.nanquantile(column, [_TAIL, 1 - _TAIL], method="nearest")
    beyond = np.maximum(column - high, low - column)
    is_far = (beyond > high - low) & (high > low)
    if not is_far.any():
        return np.asarray(is_far)
    at = np.flatnonzero(is_far)
    values, reach = column[at], np.maximum(high - low, beyond[at] / 4)
    padded = np.pad(column, 1, constant_values=np.nan)
    is_held = (abs(padded[at] - values) < reach) | (abs(padded[at + 2] - values) < reach)
    # A source's value varies as the rest of the signal does; a code such as -999 does not vary.
    ordered = np.sort(values)

    def within(distance: Any) -> Any:
        return ordered.searchsorted(values + distance, "right") - ordered.searchsorted(
            values - distance
        )

    n_alike = within((high - low) / 2)
    is_source = (n_alike - within(0) >= _ALIKE) & (2 * n_alike > within(beyond[at] / 2))
    is_far[at] = ~is_source & ~(is_held & (beyond[at] < 1000 * (high - low)))
    return np.asarray(is_far)
