"""`latens apply`, and the table of separated sources, for a factorial HMM."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from latens.arrays import Array, Floats, Ints
from latens.cli import inputs, sampling, terminal
from latens.cli.streaming import UntimedFollower
from latens.factorial.model import FactorialHMM
from latens.factorial.online import FactorialEstimate
from latens.factorial.results import (
    FactorialPath,
    FactorialPosterior,
    expected_levels,
    label,
    probability_columns,
)
from latens.report.summary import describe_columns
from latens.tables.roles import Series
from latens.tables.stream import Symbols
from latens.tables.writing import inert

MOST_CONTRIBUTIONS = 256
"""Chains times columns. More would make a table many times the size of the data."""

_DIGITS = 6


def apply(
    model: FactorialHMM, habits: inputs.Habits, source: inputs.Source, mode: str, steps: int
) -> pl.DataFrame:
    roles = {"usual_by": habits.by, "usual_time": habits.time}
    series = source.read_columns(model.columns, model.n_dims, **roles)
    terminal.warn(*describe_columns(source.path.name, series))
    data = series.data.replace(columns=model.columns or series.data.columns)
    with inputs.in_terms_of(source, series), sampling.plainly() as doubts:
        if mode == "forecast":
            return inputs.forecast_table(series, model.forecast(data, steps).to_frame())
        verbs: Any = {"decode": model.viterbi, "smooth": model.smooth, "filter": model.filter}
        found = verbs[mode](data)
    terminal.warn(describe_score(found), *doubts)
    return sources_table(series, found)


def describe_score(found: FactorialPosterior | FactorialPath) -> str:
    method = "exact" if found.method == "exact" else f"approximate ({found.method})"
    if isinstance(found, FactorialPath):
        return f"The path is {method}, with log-probability {found.log_prob:,.2f}."
    score = found.log_likelihood
    hedge = {"exact": "", "bound": "at least ", "estimate": "about "}[score.kind]
    return f"The probabilities are {method}, and the log-likelihood is {hedge}{score:,.2f}."


def sources_table(series: Series, found: FactorialPosterior | FactorialPath) -> pl.DataFrame:
    layout = _Layout(found.model)
    probs = found.probs if isinstance(found, FactorialPosterior) else None
    parts = found.contributions if layout.has_contributions else None
    return inputs.beside_input(series, layout.columns(found.states, probs, parts))


class _Layout:
    """The columns of results: the joint state, then each chain's state, part and probabilities."""

    def __init__(self, model: FactorialHMM) -> None:
        self._model = model
        self._labels = [label(model, m) for m in range(model.n_chains)]
        self._names = [np.array([str(name) for name in own], object) for own in model.states]
        ends = [""] if model.n_dims == 1 else [f"_{name}" for name in model.column_names]
        sizes = abs(np.concatenate(model.means)).reshape(-1, model.n_dims).max(0)
        decimals = [_DIGITS - math.floor(math.log10(size or 1)) for size in sizes]
        self._decimals = dict(zip(ends, decimals, strict=True))
        self.has_contributions = model.n_chains * model.n_dims <= MOST_CONTRIBUTIONS
        if not self.has_contributions:
            terminal.warn(
                f"The table leaves out the contributions, which would fill over "
                f"{MOST_CONTRIBUTIONS} columns; each state's are in the model."
            )

    def columns(self, states: Ints, probs: Floats | None, parts: Floats | None) -> dict[str, Array]:
        named = [names[own] for names, own in zip(self._names, states.T, strict=True)]
        columns = {"state": np.array([*map("|".join, zip(*named, strict=True))], object)}

        def add(name: str, values: Array) -> None:
            while name in columns:
                name += "_"
            columns[name] = values

        if parts is not None:
            parts = parts.reshape(*states.shape, len(self._decimals))
            for m, chain in enumerate(self._labels):
                for d, (end, decimals) in enumerate(self._decimals.items()):
                    add(chain + end, parts[:, m, d].round(decimals) + 0.0)
        for chain, own in zip(self._labels, named, strict=True):
            add(f"{chain}_state", own)
        if probs is not None:
            for name, own in probability_columns(self._model, probs.round(_DIGITS)).items():
                add(name, own)
        return columns


class SourceFollower(UntimedFollower):
    """A `streaming.Follower`."""

    def __init__(self, model: FactorialHMM, source: inputs.Source) -> None:
        super().__init__(source)
        self._model, self._layout = model, _Layout(model)
        self.columns: Sequence[str] = model.column_names
        self.symbols: Sequence[Symbols] = [None] * model.n_dims
        self.is_named = bool(model.columns)
        self.inputs: dict[str, Any] = {}
        self._answers = list(self._results(np.empty((0, model.n_chains, max(model.n_states)))))

    def _results(self, probs: Floats) -> dict[str, Array]:
        parts = expected_levels(self._model, probs) if self._layout.has_contributions else None
        return self._layout.columns(probs.argmax(2), probs, parts)

    def header(self, lag: int) -> list[str]:
        return [*self._answers, "surprise", *(f"lagged_{name}" for name in self._answers if lag)]

    def answer(self, estimate: FactorialEstimate, lag: int) -> list[object]:
        later = self._cells(estimate.smoothed) if lag else []
        return [*self._cells(estimate.probs), round(estimate.surprise, _DIGITS) + 0.0, *later]

    def _cells(self, probs: Floats | None) -> list[object]:
        if probs is None:
            return [""] * len(self._answers)
        cells = (own.item() for own in self._results(probs[None]).values())
        return [inert(cell) if isinstance(cell, str) else cell for cell in cells]
