"""Gathers the charts and tables of a fit, and fills the template."""

import jinja2
import numpy as np

import latens
from latens.arrays import Floats, Ints
from latens.hmm.fitted import Fit, best_of_each_size
from latens.hmm.model import HMM
from latens.plotting import state_colour
from latens.report import chart, panels, summary
from latens.sequences import Sequences
from latens.tables.cells import counted
from latens.tables.roles import Series

_MOST_STATES_SHOWN = 32
_MOST_ACTIONS_SHOWN = 12


def check_residuals(model: HMM, data: Sequences) -> list[panels.Check]:
    residuals = model.residuals(data, rng=0)
    names = model.column_names[: summary.MOST_COLUMNS_SHOWN]
    return [panels.residual_check(n, residuals[:, d], data.offsets) for d, n in enumerate(names)]


def render_report(
    file_name: str,
    series: Series,
    fit: Fit,
    states: Ints,
    probs: Floats,
    checks: list[panels.Check],
) -> str:
    model, data = fit.model, series.data
    names = model.column_names[: summary.MOST_COLUMNS_SHOWN]
    marginals = [model.emission.marginal(d) for d in range(len(names))]
    columns = [marginal.as_numbers(data.values[:, d]) for d, marginal in enumerate(marginals)]
    shown = range(min(model.n_states, _MOST_STATES_SHOWN))
    matrices = np.reshape(model.transition, (-1, model.n_states, model.n_states))
    visited, lengths = summary.visits(data, states)

    def portrait(state: int) -> list[chart.Chart]:
        charts = [
            panels.distribution(name, column, marginal, state, probs[:, state])
            for name, column, marginal in zip(names, columns, marginals, strict=True)
        ]
        stay = float(matrices[:, state, state].mean())
        return [*charts, panels.durations(lengths[visited == state], stay, state)]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("latens.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(colour=state_colour, box=f"0 0 {chart.WIDTH} {chart.HEIGHT}")
    return environment.get_template("report.html").render(
        version=latens.__version__,
        file_name=file_name,
        headline=counted(model.n_states, "hidden state"),
        facts=[*summary.describe_columns(file_name, series), *summary.describe_fit(fit)],
        hidden_columns=len(model.column_names) - len(names),
        hidden_states=model.n_states - len(shown),
        states=summary.states_summary(model, data, states),
        timeline=panels.timeline(series, states, probs, len(names)),
        portraits=[portrait(state) for state in shown],
        transitions=[
            (action, matrix[: len(shown), : len(shown)].tolist())
            for action, matrix in zip(
                (model.actions or [None])[:_MOST_ACTIONS_SHOWN], matrices, strict=False
            )
        ],
        choice=panels.choice(fit.comparison),
        comparison=best_of_each_size(fit.comparison),
        chosen=model.n_states,
        checks=checks,
    )
