"""`latens apply` and `latens sample`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latens import catalog, storage
from latens.arrays import Array
from latens.checks import check_size
from latens.cli import inputs, terminal
from latens.covariates import Covariates
from latens.errors import DataError, ModelError
from latens.hmm.model import HMM
from latens.report.summary import describe_columns
from latens.sequences import Sequences
from latens.tables.reading import Dialect
from latens.tables.writing import to_csv

_FORECAST_STEPS, _SAMPLE_STEPS = 10, 100


@dataclass(frozen=True)
class Coming:
    """The steps to forecast or simulate."""

    steps: int | None
    actions: str | None
    file: Path | None

    def read(self, model: HMM, dialect: Dialect, usual: int) -> tuple[int, dict[str, Array]]:
        """Their number, and their inputs."""
        if not model.reads_inputs and self.file:
            raise ModelError("--inputs was given, but this model reads none")
        if self.actions and (model.actions is None or self.file):
            raise ModelError("--actions was given, but this model has no actions, or --inputs too")
        if self.file is None:
            if model.covariates:
                raise ModelError(f"this model needs --inputs, a file of {list(model.covariates)}")
            steps = self.steps or usual
            return steps, {model.action: self._repeated(model, steps)} if model.actions else {}
        return self.from_file(dialect, **inputs.input_roles(model))

    def plain(self, usual: int) -> int:
        """Their number, for a kind of model that never reads inputs."""
        if self.file or self.actions:
            name = "inputs" if self.file else "actions"
            raise ModelError(f"--{name} was given, but this model reads none")
        return self.steps or usual

    def from_file(
        self, dialect: Dialect, covariates: Sequence[str], **roles: Any
    ) -> tuple[int, dict[str, Array]]:
        assert self.file is not None
        source = inputs.Source(self.file, replace(dialect, sheet=None), None, [], [])
        series = source.read(observes=False, covariates=covariates, **roles)
        data = series.data
        if (self.steps or 0) > data.n_steps:
            raise DataError(f"{self.file} has {data.n_steps} rows, too few for {self.steps} steps")
        steps = self.steps or data.n_steps
        used = data.take(np.arange(steps))
        with inputs.in_terms_of(source, series), data.naming_rows():
            for name in covariates:
                Covariates(1, (name,)).read(used)
        return steps, dict(used.inputs)

    def _repeated(self, model: HMM, steps: int) -> Array:
        known = {str(action): action for action in model.actions or ()}
        names = [name.strip() for name in (self.actions or "").split(",")]
        if any(name not in known for name in names):
            raise ModelError(f"this model needs --actions, from among {list(known)}")
        check_size("these actions", steps)
        return np.resize(np.fromiter((known[name] for name in names), object), steps)


def apply(
    model_path: Path,
    source: inputs.Source,
    mode: str,
    coming: Coming,
    n_paths: int | None,
    out: Path | None,
) -> None:
    inputs.refuse_to_overwrite([out] if out else [], model_path, source.path, coming.file)
    saved, notes = catalog.load_with_notes(model_path)
    habits = inputs.habits_in(notes)
    source = source.with_gaps_of(habits)
    if inputs.is_gaussian(saved):
        from latens.cli.track_applying import Saved

        if n_paths:
            raise ModelError("--paths needs an HMM, and this model's state is continuous")
        write_table(Saved(saved, notes).apply(source, mode, coming, _FORECAST_STEPS), out)
        return
    if inputs.is_factorial(saved):
        from latens.cli import factorial_applying

        if n_paths:
            raise ModelError("--paths needs an HMM, and this model is factorial")
        steps = coming.plain(_FORECAST_STEPS)
        write_table(factorial_applying.apply(saved, habits, source, mode, steps), out)
        return
    model = inputs.as_hmm(saved, model_path)
    series = source.read_for(model, usual_by=habits.by, usual_time=habits.time)
    terminal.warn(*describe_columns(source.path.name, series))
    data = series.data.replace(columns=model.columns or series.data.columns)
    if mode == "forecast":
        steps, future = coming.read(model, source.dialect, _FORECAST_STEPS)
    with inputs.in_terms_of(source, series):
        if mode == "forecast":
            frame = model.forecast(data, steps, future_inputs=future).to_frame()
            write_table(inputs.forecast_table(series, frame), out)
            return
        posterior = model.filter(data) if mode == "filter" else model.smooth(data)
        states = model.viterbi(data).states if mode == "decode" else posterior.states
        extra = _best_paths(model, data, n_paths) if n_paths else {}
        if mode == "filter":
            extra["surprise"] = 0.0 - model.step_log_likelihoods(data).round(6)
    terminal.warn(f"Log-likelihood {posterior.log_likelihood:,.2f}.")
    write_table(inputs.states_table(series, model, states, posterior.probs, extra), out)


def _best_paths(model: HMM, data: Sequences, count: int) -> dict[str, Array]:
    paths = dict(enumerate(model.best_paths(data, count), 1))
    terminal.warn(*(f"Path {n}: log-probability {own.log_prob:,.4f}." for n, own in paths.items()))
    return {f"path_{n}": model.name_states(own.states) for n, own in paths.items()}


def sample(model_path: Path, coming: Coming, seed: int | None, out: Path | None) -> None:
    inputs.refuse_to_overwrite([out] if out else [], model_path, coming.file)
    saved, notes = catalog.load_with_notes(model_path)
    if inputs.is_gaussian(saved):
        from latens.cli.track_applying import Saved

        write_table(Saved(saved, notes).sample(coming, _SAMPLE_STEPS, seed), out)
        return
    if inputs.is_factorial(saved):
        write_table(saved.sample(coming.plain(_SAMPLE_STEPS), seed).to_frame(), out)
        return
    model = inputs.as_hmm(saved, model_path)
    steps, given = coming.read(model, Dialect(), _SAMPLE_STEPS)
    frame = model.sample(steps, seed, given).to_frame()
    columns = [pl.Series(name, values.tolist(), strict=False) for name, values in given.items()]
    write_table(frame.with_columns(columns), out)


def write_table(frame: pl.DataFrame, out: Path | None) -> None:
    if out is None:
        sys.stdout.buffer.write(to_csv(frame).encode())
        sys.stdout.buffer.flush()
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        storage.write_files({out: to_csv(frame)})
        terminal.warn(f"Wrote {out}")
