"""`latens apply` and `latens sample`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from latens import catalog, storage
from latens.arrays import Array
from latens.checks import check_size
from latens.cli import inputs, terminal
from latens.emissions import Categorical
from latens.errors import DataError, ModelError, ModelFileError
from latens.hmm.model import HMM
from latens.report.summary import describe_columns
from latens.tables.cells import counted
from latens.tables.roles import Series
from latens.tables.writing import to_csv


def apply(
    model_path: Path,
    source: inputs.Source,
    mode: str,
    steps: int,
    actions: str | None,
    out: Path | None,
) -> None:
    inputs.refuse_to_overwrite([out] if out else [], model_path, source.path)
    model, habits = _load(model_path)
    series = _read_for(model, source, habits)
    terminal.warn(*describe_columns(source.path.name, series))
    data = series.data.replace(columns=model.columns or series.data.columns)
    with inputs.in_terms_of(source, series):
        if mode == "forecast":
            coming = _repeated_actions(model, actions, steps)
            frame = model.forecast(data, steps, future_inputs=coming).to_frame()
            _write(frame.rename({"sequence": ", ".join(series.by)}, strict=False), out)
            return
        posterior = model.filter(data) if mode == "filter" else model.smooth(data)
        states = model.viterbi(data).states if mode == "decode" else posterior.states
    terminal.warn(f"Log-likelihood {posterior.log_likelihood:,.2f}.")
    _write(inputs.states_table(series, model, states, posterior.probs), out)


def sample(
    model_path: Path, steps: int, seed: int | None, actions: str | None, out: Path | None
) -> None:
    inputs.refuse_to_overwrite([out] if out else [], model_path)
    model, _ = _load(model_path)
    chosen = _repeated_actions(model, actions, steps)
    frame = model.sample(steps, seed, chosen).to_frame()
    if chosen is not None:
        frame = frame.with_columns(pl.Series(model.action, chosen.tolist(), strict=False))
    _write(frame, out)


def _load(path: Path) -> tuple[HMM, dict[str, Any]]:
    """The model, and the columns that ordered and grouped the rows that it learned from."""
    model, fields = catalog.load_with_notes(path)
    if not isinstance(model, HMM):
        raise ModelFileError(f"{path} holds an emission, and not a whole model")
    match fields.get("table"):
        case {"by": None | [*_] as by, "time": None | [*_] as time} if all(
            isinstance(name, str) for name in (*(by or ()), *(time or ()))
        ):
            return model, {"usual_by": by, "usual_time": time}
    return model, {}


def _read_for(model: HMM, source: inputs.Source, habits: dict[str, Any]) -> Series:
    """`--columns` stand in for the model's own, in order."""
    roles = {**habits, "action": model.action if model.actions else None}
    if source.columns is None and model.columns:
        source = replace(source, columns=list(model.columns))
    marginals = [model.emission.marginal(d) for d in range(model.emission.n_dims)]
    symbols = [m.symbols if isinstance(m, Categorical) else None for m in marginals]
    series = source.read(known_symbols=symbols, known_actions=model.actions, **roles)
    if len(series.data.columns or ()) != len(marginals):
        raise DataError(
            f"{source.path}: the model observes {counted(len(marginals), 'column')}, but "
            f"{list(series.data.columns or ())} were read; name them with --columns"
        )
    return series


def _repeated_actions(model: HMM, option: str | None, steps: int) -> Array | None:
    if model.actions is None:
        if option:
            raise ModelError("--actions was given, but this model has no actions")
        return None
    known = {str(action): action for action in model.actions}
    names = [name.strip() for name in (option or "").split(",")]
    if any(name not in known for name in names):
        raise ModelError(f"this model needs --actions, from among {list(known)}")
    check_size("these actions", steps)
    return np.resize(np.fromiter((known[name] for name in names), object), steps)


def _write(frame: pl.DataFrame, out: Path | None) -> None:
    if out is None:
        sys.stdout.buffer.write(to_csv(frame).encode())
        sys.stdout.buffer.flush()
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        storage.write_files({out: to_csv(frame)})
        terminal.warn(f"Wrote {out}")
