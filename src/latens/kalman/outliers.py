"""Gross outliers in one column: short excursions that the values on both sides contradict.

Suspects are found without a model, which they would spoil. A model learned without them then
judges them. A shift or a manoeuvre is no outlier, since the values after it bear it out.
"""

import numpy as np
from scipy.ndimage import label, maximum_filter1d, median_filter
from scipy.special import ndtri, stdtrit

from latens.arrays import Array, Floats
from latens.kalman.linear import LinearGaussian
from latens.sequences import Sequences

_GROSS = 6.5
"""In standard deviations."""
_JUMP = 4.0
"""In standard deviations of a change, which holds the noise of two values."""
_LONGEST_RUN = 3
_FEW_CHANGES = 4
_COMMON = 0.1
_SLOPE_WINDOW, _SCALE_WINDOW, _CONTEXT = 11, 31, 401
_ROUNDING = 64 * np.finfo(float).eps


def _typical(sizes: Floats) -> float:
    """Zeros are left out, or any change of a coarsely rounded reading would be a jump."""
    sizes = sizes[sizes > 0]
    return float(np.median(sizes)) if len(sizes) > _FEW_CHANGES else 0.0


def _jumps(values: Floats, times: Floats, is_inside: Array) -> Array:
    """Which changes between neighbours are far larger than usual, here and overall."""
    changes, lengths = np.diff(values)[is_inside], np.diff(times)[is_inside]
    slopes = np.divide(changes, lengths, out=np.zeros(len(changes)), where=lengths > 0)
    rounding = _ROUNDING * np.maximum(abs(values[1:]), abs(values[:-1]))[is_inside]
    # On a steep course, a wild value shows only once the slope is taken out.
    detrended = changes - median_filter(slopes, _SLOPE_WINDOW, mode="mirror") * lengths
    options = [np.where(abs(own) > rounding, abs(own), 0.0) for own in (changes, detrended)]
    sizes = min(options, key=_typical)
    usual = np.maximum(_typical(sizes), median_filter(sizes, _SCALE_WINDOW, mode="mirror"))
    jumps = np.zeros(len(is_inside), bool)
    jumps[is_inside] = sizes > _JUMP * usual / ndtri(0.75)
    return jumps


def find_suspects(column: Sequences) -> Array:
    """The values in short runs between jumps, or in long ones at which the reading sticks.

    `column` has times that are numbers, and no gaps.
    """
    assert column.times is not None
    values, is_bound = column.values, np.zeros(column.n_steps + 1, bool)
    is_bound[column.offsets] = True
    is_inside = ~is_bound[1:-1]
    if not is_inside.any():
        return np.zeros(len(values), bool)
    cuts = np.flatnonzero(is_bound | np.pad(_jumps(values, column.times, is_inside), 1))
    lengths, n_ends = np.diff(cuts), is_bound[cuts[:-1]].astype(int) + is_bound[cuts[1:]]
    # At an end, a second value is all the support that a shift can have.
    is_short = lengths <= np.where(n_ends, 1, _LONGEST_RUN)
    is_flat = np.maximum.reduceat(values, cuts[:-1]) == np.minimum.reduceat(values, cuts[:-1])
    n_varied = lengths[~is_flat].sum()
    repeats = np.append(np.diff(values) == 0, False)[np.repeat(~is_flat, lengths)].sum()
    is_stuck = is_flat & (lengths > 1) & (n_varied > lengths[is_flat].sum())
    is_stuck &= 2 * repeats < n_varied
    # Many sentinels make jumps look usual, but they still lie apart from all other values.
    extremes = [values == own for own in (values.min(), values.max())]
    apart = [_sentinels(values, own) for own in extremes if 1 < own.sum() < len(values) / 2]
    is_suspect = np.any([np.repeat((is_short | is_stuck) & (n_ends < 2), lengths), *apart], axis=0)
    # Something that often reads zero is switched off.
    is_zero = values == 0
    return np.asarray(is_suspect & ~(is_zero & (is_zero.mean() > _COMMON)))


def _errors(model: LinearGaussian, column: Sequences, suspects: Array) -> Floats:
    """Against the forecast from the earlier values that are not suspect; NaN if there is none."""
    trusted = column.replace(values=np.where(suspects, np.nan, column.values))
    seen = model.filter(trusted).signal
    variances = seen.variances[suspects, 0] + model.observation_noise[0, 0]
    errors = (column.values[suspects] - seen.means[suspects, 0]) / np.sqrt(variances)
    return np.where(variances < np.inf, errors, np.nan)


def confirm(model: LinearGaussian, column: Sequences, suspects: Array) -> Array:
    """The suspects that lie far to the same side of the forecasts from before and from after.

    `model` must read the same backwards in time, as the ready-made ones do.
    """
    rows = np.flatnonzero(maximum_filter1d(suspects, _CONTEXT))
    near, marked = column.take(rows), suspects[rows]
    assert near.times is not None
    backwards = near.replace(
        values=near.values[::-1], times=-near.times[::-1], offsets=len(rows) - near.offsets[::-1]
    )
    sides = _errors(model, near, marked), _errors(model, backwards, marked[::-1])[::-1]
    # Noise that was learned from few values may be far too small.
    n_trusted = column.n_steps - int(suspects.sum())
    limit = max(_GROSS, -stdtrit(max(n_trusted - 1, 1) / 2, 5e-4 / column.n_steps))
    sizes = np.zeros(column.n_steps)
    sizes[suspects] = np.fmax(np.fmin(*sides), -np.fmax(*sides))
    is_far = sizes > limit
    if not is_far.any():
        return is_far
    sentinels = _sentinels(column.values, is_far)
    # Short runs that follow one another are one event.
    runs = label(is_far & ~sentinels)[0]
    n_values = np.bincount(runs, np.diff(column.values, prepend=np.nan) != 0)
    outliers = is_far & (n_values[runs] <= _LONGEST_RUN)
    # Where real jumps are common, short ones of their size are real too.
    rest = column.replace(values=np.where(outliers | sentinels, np.nan, column.values))
    errors = np.nan_to_num(abs(model.residuals(rest)[:, 0]))
    jumps = errors[1:][(errors[1:] > limit) & (errors[:-1] <= limit)]
    if len(jumps) > _FEW_CHANGES:
        outliers &= sizes > 2 * np.quantile(jumps, 0.9)
    return np.asarray(outliers | sentinels)


def _sentinels(values: Floats, outliers: Array) -> Array:
    """Every copy of these values, if they repeat and are far from the range of all others."""
    found, counts = np.unique(values[np.isin(values, values[outliers])], return_counts=True)
    is_copy = np.isin(values, found[counts > 1])
    others = values[~is_copy]
    if not len(others) or not (reach := _JUMP * np.ptp(others)):
        return np.zeros_like(outliers)
    return np.asarray(is_copy & ((values < others.min() - reach) | (values > others.max() + reach)))
