"""Tracked measurements in words and small tables, for the terminal and the page alike."""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.kalman.choosing import KINDS, UNITS, TrackFit
from latens.report.summary import number
from latens.tables.cells import counted
from latens.tables.roles import Series

_MOST_NAMED = 5


class Estimates(NamedTuple):
    """One column's results."""

    name: str
    readings: Floats
    means: Floats
    """(T, depth): the value, and then any rates of change."""
    deviations: Floats
    ahead: Floats
    """The means of the coming readings, for one sequence after another."""
    ahead_deviations: Floats


def time_unit(fit: TrackFit, series: Series) -> str:
    if series.stamps is None:
        return "row"
    named = {seconds: name for name, seconds in UNITS.items()}
    name = ", ".join(series.time)
    own = name.lower().removesuffix("s")
    return named.get(fit.model.time_unit or 0) or (own if own in UNITS else f"unit of {name}")


def _sized(variance: float) -> list[str]:
    return [number(variance, variance / 100), number(math.sqrt(variance), math.sqrt(variance) / 10)]


def noise_table(fit: TrackFit, series: Series) -> tuple[list[str], list[list[str]]]:
    rows, unit = [], time_unit(fit, series)
    for name, kind, part in zip(fit.model.column_names, fit.kinds, fit.parts, strict=True):
        share = name not in fit.exact
        noise = _sized(share * part.observation_noise[0, 0])
        rows.append([name, KINDS[kind].title, "measurement", *noise])
        moving = list(zip(part.states, share * part.process_noise.diagonal(), strict=True))
        for state, variance in moving[1 - KINDS[kind].n_noises :]:
            rows.append(["", "", f"{state}, in one {unit}", *_sized(variance)])
    return ["column", "model", "noise of", "variance", "sd"], rows


def describe_outliers(fit: TrackFit, series: Series) -> list[str]:
    lines = []
    for d, name in enumerate(fit.model.column_names):
        steps = np.flatnonzero(fit.outliers[:, d])
        for code in fit.sentinels.get(name, ()):
            if (is_code := series.data.values[steps, d] == code).sum() > 1:
                lines.append(
                    f"In {name}, {code:.10g} is taken to mean no reading: {is_code.sum():,} rows, "
                    f"first row {series.row_numbers[steps[is_code]].min()}. If it is real, give "
                    "--keep-outliers."
                )
                steps = steps[~is_code]
        if len(steps):
            named = [
                f"{series.data.values[step, d]:.10g} in row {series.row_numbers[step]}"
                for step in steps[:_MOST_NAMED]
            ]
            more = ", and others" * (len(steps) > _MOST_NAMED)
            lines.append(
                f"Left out {counted(len(steps), 'outlier')} of {name}: {', '.join(named)}{more}. "
                "If such values are real, give --keep-outliers."
            )
    return lines
