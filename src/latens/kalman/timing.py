"""Time stamps as lengths of steps, and continuous-time dynamics over such steps."""

from datetime import timedelta
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints
from latens.errors import DataError, ModelError, RowError
from latens.kalman.kernels import series
from latens.kalman.matrices import symmetric
from latens.sequences import Sequences, as_sequences

_SECOND = np.timedelta64(1, "s")
MONTH = 365.2425 * 86_400 / 12
_TAYLOR_TERMS = 20


def seconds_in(unit: Any) -> float | None:
    if unit is None:
        return None
    if isinstance(unit, timedelta):
        unit = unit / timedelta(seconds=1)
    elif isinstance(unit, np.timedelta64):
        unit = float(_fixed(np.asarray(unit)) / _SECOND)
    if checks.non_negative("time_unit", unit) == 0:
        raise ModelError("time_unit must be a timedelta or a number of seconds, and not zero")
    return float(unit)


def _fixed(stamps: Array) -> Array:
    """In seconds or a finer unit; NumPy cannot divide by its months and years."""
    is_coarse = np.datetime_data(stamps.dtype)[0] in ("Y", "M", "W", "D", "h", "m")
    return stamps.astype(f"{stamps.dtype.kind}8[s]") if is_coarse else stamps


def whole_months(seconds: float) -> int:
    """0, unless this is a step of a calendar of months."""
    months = seconds / MONTH
    return round(months) if abs(months - round(months)) < 1e-9 else 0


def as_stamps(times: Any) -> Array:
    """Numbers, or NumPy dates or durations."""
    stamps = np.asarray(times)
    if stamps.dtype == object and stamps.size:
        first = stamps.flat[0]
        if hasattr(first, "start_time"):
            stamps = as_stamps([own.start_time for own in stamps])
        elif hasattr(first, "asm8"):
            stamps = np.array([own.asm8 for own in stamps])
        elif getattr(first, "tzinfo", None) is not None:
            stamps = np.array([round(1e6 * own.timestamp()) for own in stamps], "datetime64[us]")
        elif isinstance(first, timedelta) or hasattr(first, "year"):
            stamps = stamps.astype("m8[us]" if isinstance(first, timedelta) else "M8[us]")
        elif isinstance(first, int | float):
            stamps = stamps.astype(float)
    if stamps.dtype.kind not in "fiumM" or stamps.ndim != 1:
        raise DataError("times must be one column of numbers, dates or durations; parse any text")
    return _fixed(stamps) if stamps.dtype.kind in "mM" else stamps


def time_between(earlier: Array, later: Array, unit: float | None) -> float:
    """In the model's unit, from one stamp to the next."""
    is_dated = later.dtype.kind in "mM"
    if is_dated and unit is None:
        raise DataError("to follow dates, the model needs a time_unit, such as timedelta(days=1)")
    require_alike(earlier, later)
    lengths = lengths_of_steps(np.append(earlier, later), np.array([0, 2]), unit)[0]
    return float(lengths[1] / (unit if unit and is_dated else 1))


def require_alike(earlier: Array, later: Array) -> None:
    kinds = {own.dtype.kind for own in (earlier, later)}
    if len(kinds) > 1 and kinds & {"m", "M"}:
        raise DataError("the times must be all numbers, all dates or all durations")


def with_times(data: Sequences, times: Any) -> Sequences:
    """The data with these times, or else its own, or else those of its frame's index."""
    if times is None:
        times = data.origin.index
        has_dates = getattr(getattr(times, "dtype", None), "kind", "O") in "mM"
        if data.times is not None or not (has_dates or hasattr(times, "start_time")):
            return data
    # Periods count from their starts.
    times = getattr(times, "start_time", times)
    if isinstance(times, np.ndarray) and times.shape == (len(data), data.n_steps // len(data)):
        times = times.ravel()
    if isinstance(times, list | tuple) and times and np.ndim(times[0]) == 1:
        times = np.concatenate([as_stamps(own) for own in times])
    stamps = as_stamps(as_sequences(times).values)
    if len(stamps) != data.n_steps:
        raise DataError(f"times has {len(stamps)} rows, but there are {data.n_steps} steps")
    return data.replace(times=stamps if data.origin.rows is None else stamps[data.origin.rows])


def _differences(stamps: Array, unit: float | None) -> Floats:
    """In seconds, for dates. Where time is counted in months, all are equally long."""
    if stamps.dtype.kind in "iu":
        return np.diff(stamps.astype(np.int64)).astype(float)
    if stamps.dtype.kind == "f":
        return np.diff(stamps.astype(float))
    seconds = np.asarray(np.diff(stamps) / _SECOND)
    may_be_months = whole_months(unit) if unit else abs(seconds).max(initial=0) > 0.9 * MONTH
    if stamps.dtype.kind == "m" or not may_be_months:
        return seconds
    months = stamps.astype("M8[M]")
    is_whole = ~np.diff([stamps - months, months + 1 - stamps]).astype(bool).all(0)
    is_whole &= bool(unit) or is_whole.all()
    return np.where(is_whole, np.diff(months).astype(float) * MONTH, seconds)


def lengths_of_steps(
    stamps: Array, offsets: Ints, unit: float | None = None
) -> tuple[Floats, float]:
    """The time that leads into each row, and the usual one, which first rows are given."""
    for row in np.flatnonzero(~np.isfinite(stamps))[:1]:
        raise RowError("its time is missing", int(row))
    lengths = np.append(np.nan, _differences(stamps, unit))[: len(stamps)]
    lengths[offsets[:-1][offsets[:-1] < len(stamps)]] = np.nan
    for row in np.flatnonzero(lengths < 0)[:1]:
        raise RowError("time goes back; put the steps in order", int(row))
    forward = lengths[lengths > 0]
    if not len(forward):
        return np.where(lengths == 0, 0.0, 1.0), 1.0
    usual = np.partition(forward, (len(forward) - 1) // 2)[(len(forward) - 1) // 2]
    # Even steps differ by the rounding of their stamps.
    rounding = 2 * np.spacing(abs(stamps).max()) if stamps.dtype.kind == "f" else 0
    is_usual = abs(lengths - usual) <= min(rounding, 1e-3 * usual)
    usual = float(usual + (lengths[is_usual] - usual).mean())
    return np.where(is_usual | np.isnan(lengths), usual, lengths), usual


def discretise(
    drift: Floats, diffusion: Floats, control: Floats | None, lengths: Floats
) -> tuple[Floats, Floats, Floats | None]:
    """Stacks of the exact transition, noise and control (held through the step) for each length.

    Taylor series serve a fraction of each step, which is then doubled. Unlike Van Loan's block
    exponential, that never runs a stable system backwards, so long steps lose nothing.
    """
    n, halvings, fractions = len(drift), np.zeros(1, np.int32), lengths
    if drift[np.tri(n, dtype=bool)].any():
        # The spectral radius of |drift| is the least of its norms over all units of the states.
        rate = abs(np.linalg.eigvals(abs(drift))).max()
        halvings = np.maximum(np.frexp(2 * rate * lengths)[1], 0)
        fractions = np.ldexp(lengths, -halvings)
    unit, (powers, spreads) = fractions.max() or 1.0, np.empty((2, _TAYLOR_TERMS + 2 * n, n, n))
    count, shares = series.expand(drift, diffusion, unit, powers, spreads), fractions / unit

    def summed(terms: Floats) -> Floats:
        out = np.empty((len(shares), *terms.shape[1:]))
        series.evaluate(terms.reshape(len(terms), -1), shares, out.reshape(len(out), -1))
        return out

    transition, noise, drive = summed(powers[:count]), summed(spreads[:count]), None
    if control is not None:
        terms = powers[:count] @ control * (unit / np.arange(1, count + 1))[:, None, None]
        drive = summed(terms) * shares[:, None, None]
    for doubling in range(halvings.max()):
        rows = np.flatnonzero(halvings > doubling)
        with np.errstate(over="ignore", invalid="ignore"):
            half = transition[rows]
            noise[rows] += symmetric(half @ noise[rows] @ half.swapaxes(1, 2))
            transition[rows] = half @ half
            if drive is not None:
                drive[rows] += half @ drive[rows]
        if not (np.isfinite(transition[rows]).all() and np.isfinite(noise[rows]).all()):
            raise ModelError(f"the state overflows in a step of length {lengths.max():g}")
    return transition, noise, drive
