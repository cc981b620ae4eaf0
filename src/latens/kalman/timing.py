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
    if isinstance(unit, timedelta | np.timedelta64):
        unit = float(np.timedelta64(unit) / _SECOND)
    if checks.non_negative("time_unit", unit) == 0:
        raise ModelError("time_unit must be a timedelta or a number of seconds, and not zero")
    return float(unit)


def as_stamps(times: Any) -> Array:
    """Numbers, or NumPy dates or durations."""
    stamps = np.asarray(times)
    if stamps.dtype == object and stamps.size:
        first = stamps.flat[0]
        if getattr(first, "tzinfo", None) is not None:
            stamps = np.array([round(1e6 * own.timestamp()) for own in stamps], "datetime64[us]")
        elif isinstance(first, timedelta) or hasattr(first, "year"):
            stamps = stamps.astype("m8[us]" if isinstance(first, timedelta) else "M8[us]")
        elif isinstance(first, int | float):
            stamps = stamps.astype(float)
    if stamps.dtype.kind not in "fiumM" or stamps.ndim != 1:
        raise DataError("times must be one column of numbers, dates or durations; parse any text")
    return stamps


def one_time(time: Any, unit: float | None) -> tuple[float, float]:
    """A number or a date as a number, and how much of that is the model's unit of time."""
    stamp = as_stamps([time])[0]
    if not np.isfinite(stamp):
        raise RowError("its time is missing", 0)
    if stamp.dtype.kind not in "mM":
        return float(stamp), 1.0
    if unit is None:
        raise DataError("to follow dates, the model needs a time_unit, such as timedelta(days=1)")
    return float(
        (stamp - np.datetime64(0, "s") if stamp.dtype.kind == "M" else stamp) / _SECOND
    ), unit


def with_times(data: Sequences, times: Any) -> Sequences:
    """The data with these times, or else its own, or else those of its frame's index."""
    if times is None:
        index = data.origin.index
        if (
            data.times is not None
            or getattr(getattr(index, "dtype", None), "kind", "O") not in "mM"
        ):
            return data
        times = index
    if isinstance(times, list | tuple) and times and np.ndim(times[0]) == 1:
        times = np.concatenate([as_stamps(own) for own in times])
    stamps = as_stamps(as_sequences(times).values)
    if len(stamps) != data.n_steps:
        raise DataError(f"times has {len(stamps)} rows, but there are {data.n_steps} steps")
    return data.replace(times=stamps if data.origin.rows is None else stamps[data.origin.rows])


def _differences(stamps: Array) -> Floats:
    """In seconds, for dates. On a calendar of whole months, every month is as long."""
    if stamps.dtype.kind in "iu":
        return np.diff(stamps.astype(np.int64)).astype(float)
    if stamps.dtype.kind == "f":
        return np.diff(stamps.astype(float))
    if stamps.dtype.kind == "M" and len(stamps) > 2:
        stamps = stamps.astype(np.result_type(stamps.dtype, "M8[s]"))
        if abs(stamps[np.argmax(stamps != stamps[0])] - stamps[0]) >= np.timedelta64(28, "D"):
            months = stamps.astype("M8[M]")
            if any((own == own[0]).all() for own in (stamps - months, months + 1 - stamps)):
                return np.asarray(np.diff(months).astype(float) * MONTH)
    return np.asarray(np.diff(stamps) / _SECOND)


def lengths_of_steps(stamps: Array, offsets: Ints) -> tuple[Floats, float]:
    """The time that leads into each row, and the usual one, which first rows are given."""
    for row in np.flatnonzero(~np.isfinite(stamps))[:1]:
        raise RowError("its time is missing", int(row))
    lengths = np.append(np.nan, _differences(stamps))[: len(stamps)]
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
