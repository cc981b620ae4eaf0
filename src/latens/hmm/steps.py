"""Actions and labels: the columns that hold a symbol for each step."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from latens.arrays import Array, Ints, read_only
from latens.covariates import Covariates
from latens.emissions import Categorical
from latens.errors import DataError, RowError
from latens.sequences import Sequences, as_sequences

NONE: Ints = read_only(np.empty(0, np.int64))


def check_readers(data: Sequences, has_actions: bool, covariates: Iterable[Covariates]) -> None:
    """A bare array of inputs must have exactly one meaning."""
    if None not in data.inputs:
        return
    n_readers = has_actions + len(set(covariates))
    if n_readers == 0:
        raise DataError(
            "inputs were given, but this model has only one transition matrix and no covariates"
        )
    if n_readers > 1:
        raise DataError("several parts of this model read inputs; give them as named columns")


def action_column(data: Sequences, name: str | None, skip_first: bool) -> tuple[Array, Ints]:
    """The actions that drive a move, and their rows. The first of a sequence drives nothing."""
    values = data.inputs.get(name, data.inputs.get(None))
    if values is None:
        raise DataError(
            "this model has a transition matrix for each action; pass inputs, as an array or "
            f"with a column {name!r}"
        )
    if values.size != len(values):
        raise DataError(f"inputs has shape {values.shape}, but each step has one action")
    rows = np.arange(len(values))
    if skip_first:
        rows = np.delete(rows, data.filled_offsets[:-1])
    return values.reshape(-1)[rows], rows


def _codes(what: str, symbols: tuple[Any, ...], values: Array, rows: Ints) -> Ints:
    try:
        return Categorical.uniform(symbols).encode(values)
    except RowError as error:
        problem = error.problem.replace("the symbol", what, 1)
        raise RowError(problem, int(rows[error.row])) from None


def read_actions(data: Sequences, actions: tuple[Any, ...], name: str, skip_first: bool) -> Ints:
    """Each step's action, as an index into `actions`."""
    values, rows = action_column(data, name, skip_first)
    codes = np.zeros(data.n_steps, np.int64)
    codes[rows] = _codes("the action", actions, values, rows)
    for row in np.flatnonzero(codes == len(actions))[:1]:
        raise RowError("the action is missing", int(row))
    return read_only(codes)


def label_column(data: Sequences, labels: Any) -> Array:
    """The labels in the order of the steps. They may be given as the name of an input."""
    if isinstance(labels, str):
        if labels not in data.inputs:
            raise DataError(f"labels names {labels!r}, but the inputs are {list(data.inputs)}")
        values = data.inputs[labels]
    else:
        try:
            values, *others = as_sequences(data, labels).inputs.values()
        except DataError as error:
            raise DataError(str(error).replace("inputs", "labels")) from None
        if others:
            raise DataError("labels must be one column")
    if values.size != len(values):
        raise DataError(f"labels has shape {values.shape}, but each step has one label")
    values = values.reshape(-1)
    if values.dtype.kind in "OU":
        plain = (own.item() if isinstance(own, np.generic) else own for own in values.tolist())
        values = np.fromiter((None if isinstance(v, str) and not v else v for v in plain), object)
    return values


def read_labels(data: Sequences, labels: Any, states: tuple[Any, ...]) -> Ints:
    """Each step's state as an index, or -1. Where states are named by text, indices serve too."""
    if labels is None:
        return NONE
    values = label_column(data, labels)
    rows = np.arange(len(values)) if -1 in states else np.flatnonzero(~is_unknown(values))
    if all(isinstance(state, str) for state in states) and str not in set(
        map(type, values.tolist())
    ):
        states = tuple(range(len(states)))
    codes = np.full(len(values), -1)
    codes[rows] = _codes("the label", states, values[rows], rows)
    return read_only(np.where(codes == len(states), -1, codes))


def is_unknown(labels: Array) -> Array:
    """-1 stands for no label, as in scikit-learn."""
    if labels.dtype.kind in "fi":
        return np.asarray(labels == -1)
    return np.array(
        [isinstance(own, int | float | np.number) and own == -1 for own in labels], bool
    )
