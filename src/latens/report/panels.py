"""The report's charts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri

from latens.arrays import Array, Floats, Ints
from latens.emissions import Categorical, Emission, Gamma, StudentT
from latens.hmm.fitted import Candidate
from latens.plotting import as_heights, state_colour
from latens.report.chart import FAINT, INK, Axis, Chart
from latens.tables.roles import Series

_MOST_BUCKETS = 4000
"""Longer series are drawn as each state's range within so many stretches of time."""

_MOST_LABELS = 12
_BINS = 24
_LAGS = 20


class Stretch:
    """Some steps along an axis of time, in buckets that are each drawn as one."""

    def __init__(
        self, series: Series, most_buckets: int = _MOST_BUCKETS, rows: range | None = None
    ) -> None:
        self.rows = rows = rows or range(series.data.n_steps)
        ticks = np.unique(np.rint(np.linspace(rows[0], rows[-1], 33)).astype(int))
        labels, self._offsets = series.time_labels, series.data.offsets
        named = [(row + 0.5, labels[row] if labels else f"{row:,}") for row in ticks]
        self.x = Axis(rows.start, rows.stop, named)
        count = min(len(rows), most_buckets)
        self.edges = np.unique(np.linspace(rows.start, rows.stop, count + 1).astype(int))
        self.middles = (self.edges[:-1] + self.edges[1:]) / 2
        self.dot = float(np.interp(np.log10(len(rows)), [2, 4], [6, 1.5]))

    def reduced(self, how: np.ufunc, values: Floats) -> Floats:
        return np.asarray(how.reduceat(values[: self.rows.stop], self.edges[:-1]))

    def means(self, values: Floats) -> Floats:
        return np.asarray((self.reduced(np.add, values).T / np.diff(self.edges)).T)

    def draw_ranges(self, chart: Chart, values: Floats, colour: str) -> None:
        low, high = self.reduced(np.fmin, values), self.reduced(np.fmax, values)
        here = ~np.isnan(low)
        chart.spans(self.middles[here], low[here], high[here], colour, self.dot)

    def divided(self, charts: list[Chart]) -> list[Chart]:
        """With a line between sequences, unless there are too many."""
        joins = self._offsets[(self._offsets > self.rows.start) & (self._offsets < self.rows.stop)]
        for chart in charts if len(joins) < 100 else ():
            chart.spans(joins, chart.y.low, chart.y.high, INK, 1)
        return charts


def chances() -> Axis:
    return Axis(0, 1, [(0, "0"), (0.5, "0.5"), (1, "1")])


def timeline(series: Series, states: Ints, probs: Floats, n_columns: int) -> list[Chart]:
    """Each column coloured by state, and then the states' probabilities."""
    data, n_steps, stretch = series.data, len(states), Stretch(series)

    charts = []
    for name, column in zip((data.columns or ())[:n_columns], data.values.T, strict=False):
        heights, symbols = as_heights(column)
        y = Axis.around(heights)
        if symbols is not None:
            shown = list(enumerate(symbols))[:: -(-len(symbols) // 6)]
            y = Axis(-0.5, len(symbols) - 0.5, shown)
        chart = Chart(name, stretch.x, y)
        if symbols is None and n_steps <= _MOST_BUCKETS:
            for part in data.split(np.arange(n_steps)):
                seen = part[~np.isnan(heights[part])]
                chart.line(seen + 0.5, heights[seen], FAINT, 1)
        # Rare states go on top.
        for state in np.argsort(-np.bincount(states), kind="stable").tolist():
            own = np.where(states == state, heights, np.nan)
            stretch.draw_ranges(chart, own, state_colour(state))
        charts.append(chart)

    chart = Chart("probability of each state", stretch.x, chances())
    stacked = stretch.means(probs).cumsum(1).round(2)
    for state in reversed(range(probs.shape[1])):
        chart.steps(stretch.edges, stacked[:, state], state_colour(state))
    return stretch.divided([*charts, chart])


def _histogram(
    title: str, x: Axis, edges: Array, seen: Array, expected: Floats, state: int
) -> Chart:
    """The shares of the data as bars, and of the model as a line."""
    seen = seen / (seen.sum() or 1)
    chart = Chart(title, x, Axis(0, 1.08 * max(seen.max(), expected.max()), 0))
    chart.steps(edges, seen, state_colour(state) + "99")
    middles = (edges[:-1] + edges[1:]) / 2
    chart.line(middles, expected)
    if len(middles) < _BINS / 2:
        chart.spans(middles, expected, expected, INK, 5)
    return chart


def distribution(
    name: str, values: Floats, marginal: Emission, state: int, weights: Floats
) -> Chart:
    weights, values = weights[~np.isnan(values)], values[~np.isnan(values)]
    if isinstance(marginal, Categorical):
        count = len(marginal.symbols)
        edges: Array = np.arange(count + 1) - 0.5
        shown = list(enumerate(map(str, marginal.symbols)))[:: -(-count // (_MOST_LABELS // 2))]
        x = Axis(edges[0], edges[-1], shown)
    else:
        mean, variance = (float(moment[state, 0]) for moment in marginal.moments())
        if isinstance(marginal, StudentT):
            variance = 2 * float(marginal.variances[state])
        low, high = mean - 4 * variance**0.5, mean + 4 * variance**0.5
        if marginal.is_circular:
            low, high = -np.pi, np.pi
        elif isinstance(marginal, Gamma):
            low = max(low, 0)
        high += low == high
        edges = np.linspace(low, high, _BINS + 1)
        if (values == np.round(values)).all() and high - low < 1e6:
            # Bins of whole numbers hold equally many of them, or the bars would be ragged.
            low = max(low, 0) if marginal.is_discrete else low
            stride = max(1, round((high - low) / _BINS))
            edges = np.arange(np.floor(low) - 0.5, np.ceil(high) + stride, stride)
        x = Axis(edges[0], edges[-1], 3)
    seen = np.bincount(edges[1:-1].searchsorted(values), weights, len(edges) - 1)
    expected = np.diff(marginal.cdf(edges[1:-1])[:, state], prepend=0, append=1)
    return _histogram(name, x, edges, seen, expected, state)


def durations(lengths: Ints, shares: Callable[[int], Floats], state: int) -> Chart:
    """The lengths of a state's visits, against the model's `shares` of so many lengths."""
    longest = max(5, int(lengths.max(initial=1)))
    stride = -(-longest // (_BINS // 2))
    edges = np.arange(0, longest + stride, stride)
    seen = np.bincount((lengths - 1) // stride, minlength=len(edges) - 1)
    x = Axis(0.5, edges[-1] + 0.5, 3, whole=True)
    expected = np.add.reduceat(shares(int(edges[-1]))[state], edges[:-1])
    return _histogram("steps per visit", x, edges + 0.5, seen, expected, state)


def choice(comparison: tuple[Candidate, ...]) -> tuple[Chart, dict[str, str]]:
    """How far each is behind the best, on a scale for both near and far rivals; and a legend."""
    least, sizes = min(c.loss for c in comparison), [c.n_states for c in comparison]
    behind = {c: np.log10(1 + min(c.loss - least, 1e12)) for c in comparison}
    top = max(1.1, *behind.values())
    measure = "BIC above" if comparison[0].held_out is None else "Held-out log-likelihood below"
    powers = [(np.log10(1 + 10.0**n), f"{10**n:,}") for n in range(1, int(top) + 1)]
    chart = Chart(
        f"{measure} the best, by number of states",
        Axis(min(sizes) - 0.5, max(sizes) + 0.5, 16, whole=True),
        Axis(-0.08 * top, 1.05 * top, [(0, "0"), *powers[:: -(-len(powers) // 6)]]),
    )
    names = dict.fromkeys(c.emission for c in sorted(comparison, key=lambda c: c.loss))
    legend = dict(zip(names, (INK, "#9467bd", "#8c8c8c", "#c49c94", "#17becf"), strict=False))
    for name, colour in reversed(legend.items()):
        own = [candidate for candidate in comparison if candidate.emission == name]
        x, y = [c.n_states for c in own], [behind[c] for c in own]
        chart.line(x, y, colour)
        chart.spans(x, y, y, colour, 7)
    return chart, legend


class Check(NamedTuple):
    name: str
    charts: list[Chart]
    findings: list[str]
    is_smooth: bool = False


def residual_check(name: str, residuals: Floats, offsets: Ints) -> Check:
    """If the model is right, the residuals are independent and standard normal."""
    ordered = np.sort(residuals[~np.isnan(residuals)])
    n = len(ordered)
    if n < 20 or ordered[0] == ordered[-1]:
        return Check(name, [], ["There are too few different values to check."])
    expected = ndtri((np.arange(n) + 0.5) / n)
    shown = np.unique(expected.searchsorted(np.linspace(expected[0], expected[-1], 120)))
    reach = 1.05 * max(expected[-1], -ordered[0], ordered[-1])
    shape = Chart("against normal quantiles", Axis(-reach, reach), Axis(-reach, reach))
    shape.line([-reach, reach], [-reach, reach], FAINT)
    shape.spans(expected[shown], ordered[shown], ordered[shown], INK, 4)

    centred = np.nan_to_num(residuals - ordered.mean())
    owner = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    lags = np.arange(1, min(_LAGS, n // 4) + 1)
    products = [(centred[lag:] * (owner[lag:] == owner[:-lag])) @ centred[:-lag] for lag in lags]
    correlations = np.array(products) / (centred @ centred)
    band, top = 2 / np.sqrt(n), max(0.3, 1.1 * abs(correlations).max(), 2.4 / np.sqrt(n))
    memory = Chart("autocorrelation by lag", Axis(0, lags[-1] + 1, whole=True), Axis(-top, top))
    for level in (-band, band):
        memory.line([0, lags[-1] + 1], level, FAINT)
    memory.spans(lags, 0, correlations, INK, 4)

    # A finding has to be both beyond chance and large enough to matter.
    findings = []
    strongest = int(abs(correlations).argmax())
    is_unlikely = chdtrc(len(lags), n * correlations @ correlations) < 0.01
    is_smooth = bool(is_unlikely and correlations[0] > 0.5)
    if is_unlikely and abs(correlations[strongest]) > 0.15:
        findings.append(
            f"Neighbouring steps depend on each other more than the states explain (correlation "
            f"{correlations[strongest]:.2f} at lag {lags[strongest]}). Some states may be only "
            "levels of a smooth change, and the probabilities are overconfident."
        )
    misfit = float(np.sqrt(np.mean((ordered - expected) ** 2)))
    if misfit > max(0.12, 2.2 / np.sqrt(n)):
        findings.append(
            f"The values do not have the shape that the model gives them (the quantiles are off "
            f"by {misfit:.2f} standard deviations). Look for skew, outliers or repeated values."
        )
    return Check(name, [shape, memory], findings or ["No sign of misfit."], is_smooth)
