"""Particles carried on past the data."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from latens.moments import numbered
from latens.particle import results
from latens.particle.calls import angles_of, as_rows, columns_of, names_of, optional
from latens.particle.run import Run
from latens.particle.steps import Step
from latens.particle.summary import Summary
from latens.progress import Progress


def forecast(run: Run, inputs: list[Any]) -> results.Forecast:
    """`inputs` has an entry for each coming step."""
    data, model = run.data, run.calls.model
    states, readings, ess = _project(run, inputs, ())

    def attach(result: results.FromParticles, first: Summary, part: int) -> None:
        result._quantiles = results.Quantiles(first, partial(_again, run, inputs, part), ess)

    seen = None
    if readings is not None:
        names = _columns(run, readings.packed.shape[2])
        seen = results.Ahead(readings.means, readings.covariances, names, data)
        attach(seen, readings, 1)
    names = names_of(model, states.packed.shape[2])
    result = results.Forecast(states.means, states.covariances, names, data, seen)
    attach(result, states, 0)
    return result


def _columns(run: Run, width: int) -> tuple[str, ...]:
    columns = columns_of(run.calls.model) or run.data.columns or ()
    return columns if len(columns) == width else numbered("y", width)


def _again(run: Run, inputs: list[Any], part: int, levels: Sequence[float]) -> Any:
    return _project(run.afresh(), inputs, levels)[part]


def _project(
    run: Run, inputs: list[Any], levels: Sequence[float]
) -> tuple[Summary, Summary | None, float]:
    """The states, any observations, and the least effective sample size behind them."""
    calls, n_rows = run.calls, len(run.data) * len(inputs)
    states, readings, ess = None, None, np.inf
    with Progress() as progress:
        for sequence in range(len(run.data)):
            cloud = run.start(sequence)
            for _ in run.through(cloud, sequence, progress):
                pass
            ess = min(ess, cloud.ess)
            if cloud.t >= 0:
                cloud.resample()
            for row, given in enumerate(inputs, sequence * len(inputs)):
                cloud.move(Step(None, False, given))
                x = calls.reported(cloud.x, cloud.t)
                states = states or run.blank(n_rows, x.shape[1], levels)
                states.add(row, x, cloud.table, cloud.mass)
                if optional(calls.model, "sample_observation"):
                    y = as_rows(calls.observations(cloud.x, cloud.t, run.random))
                    if readings is None:
                        turns = angles_of(calls.model, _columns(run, y.shape[1]), "observed_angles")
                        readings = Summary(n_rows, y.shape[1], turns, levels)
                    readings.add(row, y, cloud.table, cloud.mass)
                progress.update("forecasting step {:,} of {:,}", row, n_rows)
    assert states is not None
    return states, readings, ess
