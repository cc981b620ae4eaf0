"""A sampler's draws as charts and plain words."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.mcmc.draws import Draws
from latens.plotting import state_colour
from latens.report.chart import INK, Axis, Chart
from latens.report.panels import chances
from latens.tables.cells import counted

_MOST_RUNS, _MOST_POINTS, _MOST_TRACES = 8, 250, 8
_ENOUGH_DRAWS = 100
_MEANINGS = {
    "n_states": "the number of states",
    "n_chains": "the number of sources",
    "log_joint": "how well a draw fits",
    "log_likelihood": "how well a draw fits",
    "concentration": "the readiness to add a source",
    "alpha": "how alike the states' transitions are",
    "kappa": "the tendency to stay",
    "gamma": "the readiness to add a state",
}


class Trace(NamedTuple):
    chart: Chart
    verdict: str


def describe_sampling(draws: Draws | None) -> list[str]:
    if draws is None:
        return []
    runs, kept = draws.shape
    made = f"{counted(runs, 'run')} of {counted(draws.sweeps, 'sweep')}"
    ending = "."
    if draws.converged:
        ending = ", and they agree." if runs > 1 else ", and its halves agree."
    return [f"Sampling kept {counted(runs * kept, 'draw')} from {made}{ending}"]


def number_posterior(probs: Mapping[int, float], noun: str) -> tuple[Chart, dict[int, float]]:
    """Bars, and the numbers that are likely enough to list."""
    numbers, shares = np.array(list(probs)), np.array(list(probs.values()))
    x = Axis(max(numbers.min() - 2.5, -0.5), numbers.max() + 2.5, 12, whole=True)
    chart = Chart(f"probability of each number of {noun}", x, chances())
    chart.tiles(numbers - 0.4, numbers + 0.4, np.zeros(len(shares)), shares, INK)
    likeliest = sorted(probs, key=lambda number: -probs[number])[:8]
    return chart, {n: probs[n] for n in sorted(likeliest) if probs[n] >= 0.0005}


def traces(draws: Draws | None) -> list[Trace]:
    if draws is None:
        return []
    return [
        Trace(
            _lines(f"{name}: {_MEANINGS[name]}" if name in _MEANINGS else name, values),
            _verdict(draws, name),
        )
        for name, values in list(draws.traces.items())[:_MOST_TRACES]
    ]


def _lines(title: str, values: Floats) -> Chart:
    count = values.shape[1]
    places = np.arange(0, count, 1 + count // _MOST_POINTS)
    shown = np.where(np.isfinite(values), values, np.nan)[:_MOST_RUNS, places]
    y = Axis.around(shown)
    if (shown == shown.round()).all():
        y = Axis(shown.min() - 0.5, shown.max() + 0.5, whole=True)
    chart = Chart(title, Axis(0, count + 1, whole=True), y)
    for run, own in enumerate(shown):
        x, own = places[own == own] + 1, own[own == own]
        chart.line(x, own, state_colour(run) + "bb", 1)
        if count == 1:
            chart.spans(x, own, own, state_colour(run), 5)
    return chart


def _verdict(draws: Draws, name: str) -> str:
    values, r_hat, effective_size = (
        draws.traces[name],
        draws.r_hat[name],
        draws.effective_size[name],
    )
    if np.isnan(r_hat):
        return "There are too few finite draws to judge."
    if values.min() == values.max():
        return "It is the same in every draw."
    who = "runs" if len(values) > 1 else "halves of the run"
    if r_hat > draws.tolerated:
        return (
            f"The {who} disagree (R-hat {r_hat:.2f}), and the {values.size:,} draws are worth "
            f"only {effective_size:,.0f} independent ones."
        )
    rough = ", so its probabilities are rough" * (effective_size < _ENOUGH_DRAWS)
    return (
        f"The {who} agree (R-hat {r_hat:.2f}). The {values.size:,} draws are worth "
        f"{effective_size:,.0f} independent ones{rough}."
    )
