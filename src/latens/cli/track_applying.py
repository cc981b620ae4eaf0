"""`latens apply` and `latens sample`, for linear and switching Gaussian models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from latens.arrays import Array, Floats
from latens.checks import check_size
from latens.cli import inputs, terminal
from latens.cli.track_readings import Quirks
from latens.cli.track_times import Timing, keys_ahead, kind_of_times
from latens.errors import DataError, ModelError
from latens.kalman.linear import LinearGaussian
from latens.kalman.switching import SwitchingGaussian
from latens.kalman.timing import lengths_of_steps
from latens.moments import Moments, side_by_side
from latens.report.summary import describe_columns
from latens.sequences import Sequences
from latens.tables.cells import counted
from latens.tables.reading import Dialect
from latens.tables.roles import Series

if TYPE_CHECKING:
    from latens.cli.applying import Coming

_WILD = 10.0
"""In standard deviations."""


class Saved:
    """A model, and what it reads."""

    def __init__(self, model: LinearGaussian | SwitchingGaussian, notes: Mapping[str, Any]) -> None:
        self.model, self.timing, self._notes = model, Timing.noted_in(notes), notes
        modes = model.models if isinstance(model, SwitchingGaussian) else (model,)
        self.is_continuous = modes[0].continuous
        self.columns = next((own.columns for own in modes if own.columns), None)
        self.controls = next((own.inputs for own in modes if own.inputs), ())
        self.time_unit = next((own.time_unit for own in modes if own.time_unit), None)
        self.quirks, self._sensors = Quirks.noted_in(notes), modes[0].observation
        if not self.controls and any(own.control is not None for own in modes):
            raise ModelError(
                "this model has a control, but no inputs= to name the columns it reads"
            )

    def state_of(self, column: int) -> int:
        """In a model from `track`, each column reads one state."""
        return int(np.argmax(self._sensors[column]))

    def wrapped(self, means: Floats, are_states: bool = True) -> Floats:
        means = means.copy() if self.quirks.angles else means
        for d, name in enumerate(self.model.column_names):
            if circle := self.quirks.angles.get(name):
                place = self.state_of(d) if are_states else d
                means[..., place] = circle.wrap(means[..., place])
        return means

    def _wrap(self, seen: Moments, hidden: Moments) -> None:
        seen.means, hidden.means = self.wrapped(seen.means, False), self.wrapped(hidden.means)

    def _mended(self, data: Sequences) -> Sequences:
        if not any(self.quirks):
            return data
        names = self.model.column_names
        values = np.column_stack([*map(self.quirks.mended, names, data.values.T)])
        counts = (np.isnan(values) & ~np.isnan(data.values)).sum(0)
        for name, count in zip(names, counts, strict=True):
            if count:
                codes = " or ".join(f"{own:.10g}" for own in self.quirks.missing[name])
                terminal.warn(f"In {name}, {codes} means no reading: {counted(count, 'row')}.")
        return data.replace(values=values)

    def check_times(self, kind: str) -> None:
        """A rate for each day means nothing for each unit of some number."""
        learned = self.timing.kind
        if learned not in (None, kind) and kind != "rows":
            before = "counted time in rows" if learned == "rows" else f"had {learned} for times"
            raise DataError(
                f"its times are {kind}, but the model {before}; with --time '' each row is one "
                "usual step"
            )
        if kind == "rows" and learned not in (None, "rows"):
            terminal.warn("There are no times, so each row is one of the model's usual steps.")

    def apply(self, source: inputs.Source, mode: str, coming: "Coming", usual: int) -> pl.DataFrame:
        model, habits = self.model, inputs.habits_in(self._notes)
        roles = {"usual_by": habits.by, "usual_time": habits.time, "covariates": self.controls}
        series = source.read_columns(
            self.columns,
            len(model.column_names),
            measures=True,
            is_timed=self.is_continuous,
            **roles,
        )
        terminal.warn(*describe_columns(source.path.name, series))
        if mode == "forecast":
            steps, future = self._coming(coming, source.dialect, usual)
        with inputs.in_terms_of(source, series):
            self.check_times(kind_of_times(series))
            data = series.data.replace(columns=self.columns or series.data.columns)
            data = self._mended(data)
            if self.is_continuous and data.times is None:
                data = data.replace(times=self.timing.step * np.arange(data.n_steps))
            self._warn_of_wild_values(series, data)
            if mode == "forecast":
                ahead = model.forecast(data, steps, future_inputs=future or None)
                step = 1.0 if data.times is None else lengths_of_steps(data.times, data.offsets)[1]
                self._wrap(ahead.observations, ahead)
                results = _known(ahead.summaries())
                keys = keys_ahead(series, steps, step, 1.0)
                named = {inputs.spare(name, results): cells for name, cells in keys.items()}
                return pl.DataFrame({**named, **results}).fill_nan(None)
            posterior = model.filter(data) if mode == "filter" else model.smooth(data)
            self._wrap(signal := posterior.signal, posterior)
            results = _known(side_by_side(signal.summaries(), posterior.summaries()))
            if mode == "filter":
                results["surprise"] = 0.0 - model.step_log_likelihoods(data).round(6)
        terminal.warn(f"Log-likelihood {posterior.log_likelihood:,.2f}.")
        return inputs.beside_input(series, results).fill_nan(None)

    def _warn_of_wild_values(self, series: Series, data: Sequences) -> None:
        if isinstance(self.model, LinearGaussian):
            sizes = np.nan_to_num(abs(self.model.residuals(data))).max(1)
            if len(rows := series.row_numbers[sizes > _WILD]):
                terminal.warn(
                    f"Over {_WILD:g} standard deviations from what the model expects: "
                    f"{counted(len(rows), 'row')}, first row {rows[0]}. They are used as they "
                    "are; --missing makes a value a gap."
                )

    def _coming(
        self, coming: "Coming", dialect: Dialect, usual: int
    ) -> tuple[int, dict[str, Array]]:
        if coming.actions:
            raise ModelError("--actions was given, but this model has no actions")
        if coming.file and not self.controls:
            raise ModelError("--inputs was given, but this model reads none")
        if self.controls and not coming.file:
            raise ModelError(f"this model needs --inputs, a file of {list(self.controls)}")
        return (
            coming.from_file(dialect, self.controls) if coming.file else (coming.steps or usual, {})
        )

    def sample(self, coming: "Coming", usual: int, seed: int | None) -> pl.DataFrame:
        steps, given = self._coming(coming, Dialect(), usual)
        check_size("this sample", steps * self.model.n_states)
        times = self.timing.step * np.arange(steps) if self.is_continuous else None
        drawn = self.model.sample(steps, seed, given or None, times=times)
        if isinstance(self.model, SwitchingGaussian):
            drawn = replace(drawn, modes=np.array([*map(str, self.model.modes)])[drawn.modes])
        frame: pl.DataFrame = drawn.to_frame()
        return frame.with_columns(
            pl.Series(inputs.spare(name, frame.columns), values) for name, values in given.items()
        )


def _known(summaries: dict[str, Array]) -> dict[str, Array]:
    """With gaps where the readings do not yet say anything."""
    known = {name: np.where(np.isfinite(own), own, np.nan) for name, own in summaries.items()}
    for name, own in known.items():
        if name.startswith("mean_"):
            own[np.isnan(known["sd" + name.removeprefix("mean")])] = np.nan
    return known
