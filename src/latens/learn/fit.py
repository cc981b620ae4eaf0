"""`fit_hmm`: from data to a model, with nothing to tune."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np

from latens import checks
from latens.arrays import Ints, Seed
from latens.errors import DataError, ModelError, RowError
from latens.hmm import em
from latens.hmm.chain import Form, action_column, read_actions
from latens.hmm.model import HMM
from latens.hmm.results import Candidate, Fit
from latens.learn.families import Families, symbols_of
from latens.learn.search import Entry, Search, Settings
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences

MOST_STATES = 1000
MOST_COLUMNS = 2000
MOST_ACTIONS = 1000

_PATIENCE = 2
"""Sizes tried past the best one."""

# Data of more than twice this many steps is explored on stretches that add up to this many.
_SAMPLE_STRETCHES, _STRETCH_ROWS = 80, 200
_CLOSE_BIC = 10.0


def fit_hmm(
    y: Any,
    n_states: int | Literal["auto"] = "auto",
    emission: str | Sequence[str] = "auto",
    rng: Seed = 0,
    executor: Executor | None = None,
    *,
    inputs: Any = None,
    covariance: str = "auto",
    max_states: int = 16,
    restarts: int = 8,
    max_iter: int = em.MAX_ITERATIONS,
    tol: float = em.TOLERANCE,
    prior: float = em.PRIOR,
) -> Fit:
    """Learn an HMM from `y`: (T,) or (T, D), a frame, or `Sequences`.

    What is "auto" is chosen by BIC: `n_states` from 1 to `max_states`; `emission` from
    "gaussian", "poisson" and "categorical" (or give one name for each column); `covariance` from
    "diagonal" and "full" (or ask for "tied" or "spherical"). With actions as `inputs`, each gets
    a transition matrix. `max_iter`, `tol` and `prior` are as in `HMM.fit`, for each run of EM.
    `executor` runs the competing starts. The states are ordered by their first column's mean.

    >>> y = np.repeat([0, 5, 0, 5], 50) + np.random.default_rng(0).normal(size=200)
    >>> fit_hmm(y).model.emission.means.round()
    array([0., 5.])
    """
    size = (
        None if n_states == "auto" else checks.whole_number("n_states, if not 'auto',", n_states, 1)
    )
    most = size or checks.whole_number("max_states", max_states, 1)
    if most > MOST_STATES:
        raise ModelError(f"fit_hmm learns at most {MOST_STATES} states, not {most:,}")
    restarts = checks.whole_number("restarts", restarts, 1)
    max_iter = checks.whole_number("max_iter", max_iter, 1)
    tol, prior = checks.non_negative("tol", tol), checks.non_negative("prior", prior)
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(f"executor must be a concurrent.futures executor, not {executor!r}")
    data = as_sequences(y, inputs)
    _check_shape(data, size or 1)

    with Progress() as progress:
        settings = Settings(restarts, max_iter, checks.generator(rng), executor, progress)
        try:
            form, action = _actions_in(data)
            families = Families(data, emission, covariance, prior)
            actions = read_actions(data, form.actions, action)
            search = Search(families, actions, data.filled_offsets, form, settings)
            most = min(most, data.n_steps) if size else min(most, max(1, data.n_steps // 4))
            _explore(search, size, most)
        except RowError as error:
            raise data.restate(error) from None
        entries = [e for e in search.entries.values() if size in (None, e.n_states)]
        lowest = min(entry.bic for entry in entries)
        for entry in entries:
            if entry.bic < lowest + _CLOSE_BIC:
                entry.climb.finish(max_iter, tol, progress)

    best = min(entries, key=lambda entry: entry.bic)
    entries.sort(key=lambda entry: (entry.n_states, entry.bic))
    return Fit(
        _model(best, data, action),
        best.climb.log_likelihood,
        best.climb.remaining < tol,
        np.array(best.climb.history),
        tuple(
            Candidate(e.n_states, e.family.name, e.climb.log_likelihood, e.n_parameters, e.bic)
            for e in entries
        ),
        _notes(best, entries, families, None if size else most),
    )


def _check_shape(data: Sequences, n_states: int) -> None:
    if data.values.size == 0:
        raise DataError("y has no steps to learn from")
    if data.n_steps < n_states:
        raise DataError(f"y has {data.n_steps} steps, too few for {n_states} states")
    n_columns = data.values[0:1].size
    if n_columns > max(20, 5 * data.n_steps):
        raise DataError(
            f"y has {data.n_steps} steps of {n_columns} columns; time is axis 0, and several "
            "sequences go in Sequences"
        )
    if n_columns > MOST_COLUMNS:
        raise DataError(f"y has {n_columns:,} columns; the limit is {MOST_COLUMNS:,}")


def _actions_in(data: Sequences) -> tuple[Form, str]:
    if not data.inputs:
        return Form(), "action"
    if len(data.inputs) > 1:
        raise DataError(f"inputs has the columns {list(data.inputs)}; pass only the actions")
    (name,) = data.inputs
    values, _ = action_column(data, name, skip_first=True)
    actions = tuple(symbols_of(values))
    if not 0 < len(actions) <= MOST_ACTIONS:
        raise DataError(f"inputs has {len(actions):,} different actions; 1 to {MOST_ACTIONS} work")
    return Form(False, actions), name if isinstance(name, str) else "action"


def _explore(search: Search, size: int | None, most: int) -> None:
    restarts = search.settings.restarts
    if search.n_steps > 2 * _SAMPLE_STRETCHES * max(_STRETCH_ROWS, 8 * most):
        scout = search.on_rows(_sample(search.n_steps, max(_STRETCH_ROWS, 8 * most)))
        _explore(scout, size, most)
        chosen = scout.best(size)
        for entry in scout.entries.values():
            is_rival = entry.n_states == chosen.n_states
            if is_rival or (size is None and entry is scout.best(entry.n_states)):
                search.adopt(entry, 30 if entry is chosen else 2)
        # All the data may show states too rare or too alike for the sample.
        if size:
            search.split_and_merge(size, most_rounds=size)
        else:
            _grow_and_shrink(search, most, patience=1, restarts=0)
    elif size:
        search.start_afresh(size, 2 * restarts if size > 1 else 1)
        search.split_and_merge(size, most_rounds=2 * size)
    else:
        search.start_afresh(1, 1)
        _grow_and_shrink(search, most, _PATIENCE, (restarts + 1) // 2)


def _grow_and_shrink(search: Search, most: int, patience: int, restarts: int) -> None:
    top = search.best().n_states
    while top < min(most, search.best().n_states + patience):
        search.grow(top, restarts)
        top += 1
    # A state that growth put in the wrong place shows when a later one makes it needless.
    while top > max(2, search.best().n_states - 1):
        search.shrink(top)
        top -= 1


def _sample(n_steps: int, stretch_rows: int) -> Ints:
    firsts = np.linspace(0, n_steps - stretch_rows, _SAMPLE_STRETCHES).astype(np.int64)
    return firsts[:, None] + np.arange(stretch_rows)


def _model(entry: Entry, data: Sequences, action: str) -> HMM:
    chain, emission = entry.climb.job.chain, entry.climb.job.emission
    order = np.lexsort(emission.sort_keys().T[::-1])
    matrices = chain.matrices[:, order][:, :, order]
    actions = chain.form.actions
    transition = matrices[0] if actions is None else dict(zip(actions, matrices, strict=True))
    ordered = emission.take(order)
    return HMM(chain.initial[order], transition, ordered, columns=data.columns, action=action)


def _notes(
    best: Entry, entries: list[Entry], families: Families, most: int | None
) -> tuple[str, ...]:
    def runner_up(rivals: list[Entry]) -> tuple[Entry, str]:
        second = min(rivals, key=lambda entry: entry.bic)
        return second, f"by {second.bic - best.bic:,.1f} in BIC"

    notes = [f"Emission: {families.describe(best.family.choice)}."]
    if rivals := [entry for entry in entries if entry.family is not best.family]:
        second, margin = runner_up(rivals)
        notes[0] += f" It beat {second.family.name} {margin}."
    if rivals := [entry for entry in entries if entry.n_states != best.n_states]:
        second, margin = runner_up(rivals)
        notes.append(f"Number of states: {best.n_states}. It beat {second.n_states} {margin}.")
    if best.n_states == most and most > 1:
        notes.append(
            f"The fit was still improving at {most} states, the most that were tried. Such data "
            "may have no true number: ask for fewer for a coarser picture, or raise the limit."
        )
    return tuple(notes)
