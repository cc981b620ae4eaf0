"""The report of `latens track`."""

from itertools import pairwise

import numpy as np
import polars as pl

from latens.arrays import Array, Floats, Ints
from latens.kalman.choosing import KINDS, TrackFit
from latens.plotting import state_colour
from latens.report import track_summary
from latens.report.chart import INK, Axis, Chart
from latens.report.panels import Check
from latens.report.summary import MOST_COLUMNS_SHOWN
from latens.report.templates import fill
from latens.report.track_summary import Estimates
from latens.tables.cells import counted
from latens.tables.meaning import words_of
from latens.tables.roles import Series

_MOST_BUCKETS, _MOST_SEQUENCES, _N_TICKS = 2000, 12, 33
_ESTIMATE, _FORECAST, _OUTLIER, _READING = state_colour(0), state_colour(1), "#d00000", "#8a8a8a"
_PLANES = ("x y", "lon lat", "lng lat", "longitude latitude", "east north", "easting northing")


class Timeline:
    """Places the steps of the first sequences and their forecasts side by side, by their times."""

    def __init__(self, series: Series, usual: float, later: pl.Series, reach: float) -> None:
        data, self._reach = series.data, reach
        self._count = count = len(later) // len(data)
        self.offsets = data.offsets[: _MOST_SEQUENCES + 1]
        n_steps, firsts, lasts = int(self.offsets[-1]), self.offsets[:-1], self.offsets[1:] - 1
        lengths = np.ones(n_steps)
        if data.times is not None:
            lengths[1:] = np.diff(data.times[:n_steps]).astype(float)
            lengths /= usual * (1e6 if data.times.dtype.kind == "M" else 1)
        lengths[firsts] = count + 1
        self._places = lengths.cumsum() - lengths[0]
        self._coming = self._places[lasts, None] + np.arange(1, count + 1)
        end = self._coming[-1, -1]
        self._dot = float(np.interp(np.log10(n_steps), [2, 4], [5, 1.5]))
        order = np.argsort(places := np.append(self._places, self._coming), kind="stable")
        ticks = []
        for n in order[
            places[order].searchsorted(np.linspace(0, end, _N_TICKS)).clip(max=len(order) - 1)
        ]:
            if n >= n_steps:
                label = later[int(n) - n_steps]
            else:
                label = series.time_labels[n] if series.time_labels else f"{data.locate(n)[1]:,}"
            ticks.append((places[n], label))
        # After a long pause, several ticks fall on one row.
        shown = [
            (at, "" if n and at == ticks[n - 1][0] else text) for n, (at, text) in enumerate(ticks)
        ]
        self._x = Axis(-0.003 * end, 1.003 * end, shown)

    def _buckets(self, chart: Chart, places: Floats) -> Ints:
        return np.flatnonzero(np.diff(chart.x.share(places) * _MOST_BUCKETS // 1, prepend=-1))

    def _band(self, chart: Chart, x: Floats, means: Floats, sd: Floats, colour: str) -> None:
        is_known = np.isfinite(sd)
        x, means, sd = x[is_known], means[is_known], sd[is_known]
        if len(x):
            firsts = self._buckets(chart, x)
            low = np.minimum.reduceat(means - self._reach * sd, firsts)
            high = np.maximum.reduceat(means + self._reach * sd, firsts)
            chart.band(x[firsts], low, high, colour + "44")
            chart.line(x[firsts], means[firsts], colour)
            if len(firsts) == 1:
                chart.spans(x[firsts], low, high, colour, 2)

    def _dots(self, chart: Chart, values: Floats, colour: str, size: float) -> None:
        firsts = self._buckets(chart, self._places)
        low, high = np.fmin.reduceat(values, firsts), np.fmax.reduceat(values, firsts)
        here = ~np.isnan(low)
        chart.spans(self._places[firsts][here], low[here], high[here], colour, size)

    def _estimates(self, chart: Chart, means: Floats, sd: Floats) -> None:
        for first, stop in pairwise(self.offsets):
            self._band(
                chart, self._places[first:stop], means[first:stop], sd[first:stop], _ESTIMATE
            )
        chart.spans(self._places[self.offsets[1:-1]] - 0.5, chart.y.low, chart.y.high, INK, 1)

    def _edges(self, means: Floats, sd: Floats) -> Floats:
        edges = np.append(means - self._reach * sd, means + self._reach * sd)
        return np.asarray(edges[np.isfinite(edges)])

    def charts(self, own: Estimates, outliers: Array, unit: str) -> list[Chart]:
        rows, shape = slice(len(self._places)), self._coming.shape
        readings, wild = own.readings[rows], outliers[rows]
        means, deviations = own.means[rows], own.deviations[rows]
        ahead, doubts = (a[: self._coming.size] for a in (own.ahead, own.ahead_deviations))
        edges = self._edges(means[:, 0], deviations[:, 0]), self._edges(ahead, doubts)
        y = Axis.around(np.concatenate([readings[~wild], *edges]))
        chart = Chart(own.name, self._x, y)
        self._dots(chart, np.where(wild, np.nan, readings), _READING, self._dot)
        self._estimates(chart, means[:, 0], deviations[:, 0])
        for coming in zip(self._coming, ahead.reshape(shape), doubts.reshape(shape), strict=True):
            self._band(chart, *coming, _FORECAST)
        margin = 0.03 * (y.high - y.low)
        at_edges = readings.clip(y.low + margin, y.high - margin)
        self._dots(chart, np.where(wild, at_edges, np.nan), _OUTLIER, 7)
        if means.shape[1] == 1:
            return [chart]
        y = Axis.around(self._edges(means[:, 1], deviations[:, 1]))
        rate = Chart(f"{own.name}: change per {unit}", self._x, y)
        self._estimates(rate, means[:, 1], deviations[:, 1])
        return [chart, rate]

    @property
    def hides_forecast(self) -> bool:
        return bool(self._count < 0.02 * self._x.high)

    def ending(self, own: Estimates, outliers: Array) -> Chart:
        """The last rows of the first sequence, and its forecast."""
        stop, count = int(self.offsets[1]), self._count
        rows = np.arange(max(0, stop - max(4 * count, 40)), stop)
        rows = rows[:: -1 - len(rows) // _MOST_BUCKETS][::-1]
        coming = np.arange(0, count, 1 + count // _MOST_BUCKETS)
        past = self._places[rows] - self._places[stop - 1]
        readings = np.where(outliers[rows], np.nan, own.readings[rows])
        parts = (
            (past, own.means[rows, 0], own.deviations[rows, 0], _ESTIMATE),
            (coming + 1.0, own.ahead[coming], own.ahead_deviations[coming], _FORECAST),
        )
        y = Axis.around(np.concatenate([readings, *(self._edges(*part[1:3]) for part in parts)]))
        chart = Chart(f"{own.name}, by steps ahead", Axis(past[0] - 1, count + 1, whole=True), y)
        seen = ~np.isnan(readings)
        chart.spans(past[seen], readings[seen], readings[seen], _READING, 4)
        for part in parts:
            self._band(chart, *part)
        return chart


def _positions(columns: list[Estimates]) -> tuple[Estimates, Estimates] | None:
    """Two columns whose names say that they are positions, or the only two, if both move."""
    for across, up in map(str.split, _PLANES):
        found = [[c for c in columns if word in words_of(c.name)] for word in (across, up)]
        if all(found) and found[0][0] is not found[1][0]:
            return found[0][0], found[1][0]
    are_moving = len(columns) == 2 and all(own.means.shape[1] > 1 for own in columns)
    return (columns[0], columns[1]) if are_moving else None


def _plane(x: Estimates, y: Estimates, offsets: Ints, count: int, is_kept: Array) -> Chart:
    rows = np.arange(0, offsets[-1], 1 + offsets[-1] // (2 * _MOST_BUCKETS))
    seen = rows[is_kept[rows] & ~np.isnan(x.readings[rows] + y.readings[rows])]
    ahead = slice(0, count * (len(offsets) - 1))
    axes = [
        Axis.around(np.concatenate([own.readings[seen], own.means[rows, 0], own.ahead[ahead]]))
        for own in (x, y)
    ]
    chart = Chart(f"{y.name} against {x.name}", axes[0], axes[1])
    chart.spans(x.readings[seen], y.readings[seen], y.readings[seen], _READING, 3)
    for n, (first, stop) in enumerate(pairwise(offsets)):
        path = np.append(rows[(rows >= first) & (rows < stop)], stop - 1)
        chart.line(x.means[path, 0], y.means[path, 0], _ESTIMATE)
        coming = slice(n * count, (n + 1) * count, 1 + count // 200)
        across, up = (np.append(own.means[stop - 1, 0], own.ahead[coming]) for own in (x, y))
        chart.line(across, up, _FORECAST, 2.5)
    return chart


def render_track(
    file_name: str,
    facts: list[str],
    series: Series,
    fit: TrackFit,
    columns: list[Estimates],
    checks: list[Check],
    later: pl.Series,
    band: tuple[float, float],
) -> str:
    """`later` labels the forecast's rows; `band` is a per cent, and so many standard deviations."""
    shown, unit = columns[:MOST_COLUMNS_SHOWN], track_summary.time_unit(fit, series)
    timeline = Timeline(series, fit.step * (fit.model.time_unit or 1), later, band[1])
    count, plane = len(later) // len(series.data), None
    if pair := _positions(columns):
        plane = _plane(*pair, timeline.offsets, count, fit.outliers.sum(1) == 0)
    names = [own.name for own in shown]
    return fill(
        "track.html",
        file_name=file_name,
        headline=f"Tracking {counted(len(columns), 'measurement')}",
        facts=facts,
        hidden_columns=len(columns) - len(shown),
        sequences=(series.data.names or ())[:_MOST_SEQUENCES],
        hidden_sequences=len(series.data) - len(timeline.offsets) + 1,
        legend={"reading": _READING, "estimate": _ESTIMATE, "forecast": _FORECAST}
        | ({"outlier, left out": _OUTLIER} if fit.outliers.any() else {}),
        band=f"{band[0]:g}%",
        timeline=[
            chart
            for own, wild in zip(shown, fit.outliers.T, strict=False)
            for chart in timeline.charts(own, wild, unit)
        ],
        endings=[
            timeline.ending(own, wild)
            for own, wild in zip(shown, fit.outliers.T, strict=False)
            if timeline.hides_forecast
        ],
        plane=plane,
        noise=track_summary.noise_table(fit, series),
        comparison=[own for own in fit.comparison if own.column in names],
        chosen=dict(zip(fit.model.column_names, fit.kinds, strict=True)),
        kinds=KINDS,
        checks=checks[: len(shown)],
    )
