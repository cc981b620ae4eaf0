"""The report of `latens fit --model factorial`."""

import numpy as np

from latens.arrays import Floats
from latens.mcmc import Draws
from latens.plotting import state_colour
from latens.report import panels, sampler_panels, summary
from latens.report.chart import INK, Axis, Chart
from latens.report.factorial_summary import Account, Source
from latens.report.panels import Stretch
from latens.report.templates import fill
from latens.tables.cells import counted
from latens.tables.roles import Series

_MOST_SOURCES, _MOST_COLUMNS = 32, 4
_BUCKETS, _FEWEST_BUCKETS, _MOST_BUCKETS = 16_000, 400, 2000
"""Of all charts together, and of each."""

_CLOSE_STEPS = 400
_READING, _ON = "#b0b0b0", "#555555"
_STRIP = 0.25
"""The height of the probability of being on, as a share of the contribution's."""


def _total(stretch: Stretch, name: str, readings: Floats, explained: Floats) -> Chart:
    rows = slice(stretch.rows.start, stretch.rows.stop)
    chart = Chart(name, stretch.x, Axis.around(np.append(readings[rows], explained[rows]), 3))
    stretch.draw_ranges(chart, readings, _READING)
    ends = [stretch.reduced(how, explained) for how in (np.minimum, np.maximum)]
    chart.line(np.repeat(stretch.middles, 2), np.column_stack(ends).ravel(), INK, 0.8)
    return chart


def _source(stretch: Stretch, title: str, source: Source, colour: str) -> Chart:
    lows = stretch.reduced(np.minimum, source.part).clip(max=0)
    highs = stretch.reduced(np.maximum, source.part).clip(min=0)
    low, high = min(lows.min(), source.levels.min()), max(highs.max(), source.levels.max())
    span = high - low or 1.0
    floor, peak = low - 1.3 * _STRIP * span, high if high >= -low else low
    ticks = [(0, "0"), (peak, summary.number(peak, span / 10)), (floor + _STRIP * span / 3, "on")]
    chart = Chart(title, stretch.x, Axis(floor, low + 1.08 * span, ticks))

    def coarse(values: Floats) -> Floats:
        """Differences of under a pixel would only add to the page's size."""
        return np.asarray((values / span).round(2) * span)

    if len(lows) < len(stretch.rows):
        chart.blocks(stretch.edges, coarse(lows), coarse(highs), colour + "66")
    chart.blocks(stretch.edges, 0.0, coarse(stretch.means(source.part)), colour)
    chart.blocks(stretch.edges[[0, -1]], floor, floor + _STRIP * span, "#e4e4e4")
    on = coarse(_STRIP * span * stretch.means(source.on))
    chart.blocks(stretch.edges, floor, floor + on, _ON)
    return chart


def _separation(stretch: Stretch, account: Account) -> list[Chart]:
    """The first columns with their explained totals, the sources, and what is left."""
    names = account.model.column_names
    shown = list(enumerate(names[:_MOST_COLUMNS]))
    charts = [_total(stretch, name, account.y[:, d], account.explained[:, d]) for d, name in shown]
    for m, own in enumerate(account.sources[:_MOST_SOURCES]):
        title = own.name + f", in {names[own.column]}" * (len(names) > 1)
        charts.append(_source(stretch, title, own, state_colour(m)))
    for d, name in shown:
        left = account.residuals[:, d]
        y = Axis.around(left[stretch.rows.start : stretch.rows.stop], 2)
        charts.append(Chart(f"{name}: left unexplained", stretch.x, y))
        stretch.draw_ranges(charts[-1], left, _READING)
    return stretch.divided(charts)


def _busiest(sources: list[Source]) -> range:
    """The steps in which the most sources switch."""
    n_windows = len(sources[0].on) // _CLOSE_STEPS
    busy = np.zeros(n_windows)
    for own in sources:
        is_on = own.on[: n_windows * _CLOSE_STEPS].reshape(n_windows, -1) > 0.5
        busy += np.diff(is_on).sum(1) ** 0.25
    first = _CLOSE_STEPS * int(busy.argmax())
    return range(first, first + _CLOSE_STEPS)


def _checks(series: Series, account: Account) -> list[panels.Check]:
    # Sources with a noise of their own take their share of every error, which leaves none to check.
    if account.model.state_noise is not None:
        return []
    names = account.model.column_names[:_MOST_COLUMNS]
    return [
        panels.residual_check(name, own / (np.nanstd(own) or 1), series.data.offsets)
        for name, own in zip(names, account.residuals.T, strict=False)
    ]


def render_factorial(
    file_name: str,
    series: Series,
    account: Account,
    draws: Draws | None,
    n_chains_probs: dict[int, float] | None,
    facts: list[str],
    doubts: list[str],
) -> str:
    model = account.model
    n_columns, n_sources = min(model.n_dims, _MOST_COLUMNS), min(model.n_chains, _MOST_SOURCES)
    n_buckets = int(
        np.clip(_BUCKETS // (2 * n_columns + n_sources), _FEWEST_BUCKETS, _MOST_BUCKETS)
    )
    close_up = []
    if len(account.y) > max(n_buckets, 5 * _CLOSE_STEPS):
        close_up = _separation(Stretch(series, rows=_busiest(account.sources)), account)
    return fill(
        "factorial.html",
        file_name=file_name,
        headline=counted(model.n_chains, "source"),
        facts=[*summary.describe_columns(file_name, series, "Sources"), *facts],
        doubts=doubts,
        sources=account.sources_summary(),
        n_columns=n_columns,
        hidden_columns=model.n_dims - n_columns,
        hidden_sources=model.n_chains - n_sources,
        legend={"data": _READING, "explained total": INK, "probability of being on": _ON},
        is_bucketed=len(account.y) > n_buckets,
        timeline=_separation(Stretch(series, n_buckets), account),
        close_up=close_up,
        left=account.left_summary(),
        checks=_checks(series, account),
        number=n_chains_probs and sampler_panels.number_posterior(n_chains_probs, "sources"),
        chosen=model.n_chains,
        traces=sampler_panels.traces(draws),
    )
