"""The report of `latens fit --model hdp`."""

import numpy as np

from latens.hdp.result import HDPFit
from latens.plotting import state_colour
from latens.report import panels, sampler_panels, summary
from latens.report.chart import INK, Axis, Chart
from latens.report.page import states_page
from latens.report.templates import fill
from latens.tables.roles import Series

_N_RIBBONS, _RIBBON_BUCKETS = 8, 1000
_SURE = 0.9


def describe_hdp(fit: HDPFit) -> list[str]:
    sure = np.mean(fit.probs.max(1) >= _SURE)
    return [
        *fit.notes,
        *sampler_panels.describe_sampling(fit.draws),
        f"{sure:.0%} of the rows are at least {_SURE:.0%} sure of their state.",
        f"The log-likelihood of the saved model is {fit.log_likelihood:,.2f}.",
    ]


def _certainty(series: Series, fit: HDPFit) -> Chart:
    stretch = panels.Stretch(series)
    chart = Chart("how sure each step is of its state", stretch.x, panels.chances())
    chart.steps(stretch.edges, stretch.means(fit.probs.max(1)).round(2), "#8a8a8a")
    return chart


def _ribbons(series: Series, fit: HDPFit) -> Chart:
    stretch, levels = panels.Stretch(series, _RIBBON_BUCKETS), np.arange(_N_RIBBONS)
    paths = fit.paths(_N_RIBBONS)[:, stretch.middles.astype(int)].clip(max=fit.n_states)
    y = Axis(-0.5, _N_RIBBONS - 0.5, [(levels[0], str(_N_RIBBONS)), (levels[-1], "draw 1")])
    chart = Chart("segmentations drawn from the posterior", stretch.x, y)
    for state in np.unique(paths).tolist():
        changes = np.diff(paths == state, prepend=False, append=False)
        ribbon, place = np.nonzero(changes)
        left, right = stretch.edges[place[::2]], stretch.edges[place[1::2]]
        colour = state_colour(state) if state < fit.n_states else INK
        chart.tiles(left, right, ribbon[::2] - 0.4, ribbon[::2] + 0.4, colour)
    return chart


def render_hdp(
    file_name: str,
    series: Series,
    fit: HDPFit,
    facts: list[str],
    doubts: list[str],
    checks: list[panels.Check],
) -> str:
    page = states_page(file_name, series, fit.model, fit.states, fit.probs)
    page["timeline"] += panels.Stretch(series).divided(
        [_certainty(series, fit), _ribbons(series, fit)]
    )
    return fill(
        "hdp.html",
        **page,
        facts=[*summary.describe_columns(file_name, series), *facts],
        doubts=doubts,
        number=sampler_panels.number_posterior(fit.n_states_probs, "states"),
        traces=sampler_panels.traces(fit.draws),
        checks=checks,
    )
