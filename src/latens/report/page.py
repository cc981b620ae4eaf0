"""Gathers the charts and tables of a fit, and fills the template."""

from functools import partial
from typing import Any

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions import Emission, Gaussian
from latens.hmm.fitted import Fit, best_of_each_size
from latens.hmm.model import HMM
from latens.hmm.posterior import normal_scores
from latens.report import chart, panels, summary
from latens.report.templates import fill
from latens.sequences import Sequences, visits
from latens.tables.cells import counted
from latens.tables.roles import Series

_MOST_STATES_SHOWN = 32


def check_residuals(model: HMM, data: Sequences) -> list[panels.Check]:
    residuals = model.residuals(data, rng=0)
    names = model.column_names[: summary.MOST_COLUMNS_SHOWN]
    return [panels.residual_check(n, residuals[:, d], data.offsets) for d, n in enumerate(names)]


def _drawable(model: HMM, data: Sequences, column: int, name: str) -> tuple[str, Floats, Emission]:
    """A title, a column's values for each state (T, K), and the distribution they should have."""
    part, place = model.emission.part_of(column)
    if part.is_conditional:
        scores = normal_scores(*model.emission.cumulative(data, column), np.random.default_rng(0))
        return f"{name}, as residuals", scores, Gaussian(np.zeros(model.n_states), 1.0)
    marginal = part.marginal(place)
    values = marginal.as_numbers(data.values[:, column])
    return name, np.broadcast_to(values[:, None], (len(values), model.n_states)), marginal


def render_report(
    file_name: str,
    series: Series,
    fit: Fit,
    states: Ints,
    probs: Floats,
    checks: list[panels.Check],
) -> str:
    return fill(
        "report.html",
        **states_page(file_name, series, fit.model, states, probs),
        facts=[*summary.describe_columns(file_name, series), *summary.describe_fit(fit)],
        choice=fit.comparison and panels.choice(fit.comparison),
        comparison=best_of_each_size(fit.comparison),
        checks=checks,
    )


def states_page(
    file_name: str, series: Series, model: HMM, states: Ints, probs: Floats
) -> dict[str, Any]:
    """What the template shows of any HMM, however it was learned."""
    data = series.data
    names = model.column_names[: summary.MOST_COLUMNS_SHOWN]
    columns = [_drawable(model, data, d, name) for d, name in enumerate(names)]
    shown = range(min(model.n_states, _MOST_STATES_SHOWN))
    tables = summary.transition_tables(model, data)
    firsts, lengths = visits(states, data.filled_offsets)
    shares = partial(summary.shares_of_stays, model, tables)

    def portrait(state: int) -> list[chart.Chart]:
        charts = [
            panels.distribution(name, values[:, state], marginal, state, probs[:, state])
            for name, values, marginal in columns
        ]
        return [*charts, panels.durations(lengths[states[firsts] == state], shares, state)]

    return {
        "file_name": file_name,
        "headline": counted(model.n_states, "hidden state"),
        "hidden_columns": len(model.column_names) - len(names),
        "hidden_states": model.n_states - len(shown),
        "states": summary.states_summary(model, data, states),
        "timeline": panels.timeline(series, states, probs, len(names)),
        "portraits": [portrait(state) for state in shown],
        "transitions": [(title, own[: len(shown), : len(shown)].tolist()) for title, own in tables],
        "chosen": model.n_states,
    }
