"""What scripts and scikit-learn pass, in the forms that latens takes."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from latens import checks
from latens.arrays import Floats, Ints
from latens.errors import DataError, ModelError
from latens.sequences import Sequences, as_sequences

COVARIANCE_KINDS = {"diag": "diagonal", "full": "full", "spherical": "spherical", "tied": "tied"}


class Default(float):
    """One of hmmlearn's defaults. Its type tells it from the same number passed on purpose,
    and survives `clone` and pickling."""


def is_passed(value: object) -> bool:
    return value is not None and not isinstance(value, Default)


def generator(random_state: Any) -> np.random.Generator:
    """None stands for NumPy's global state, as everywhere in scikit-learn."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31, size=4)
    elif not isinstance(random_state, np.random.Generator):
        checks.whole_number("random_state, if not a RandomState or Generator,", random_state, 0)
    return np.random.default_rng(random_state)


def fitting_generator(random_state: Any) -> np.random.Generator:
    return generator(0 if random_state is None else random_state)


def spread_over(name: str, value: Any, shape: tuple[int, ...], least: float = -np.inf) -> Floats:
    """An argument broadcast to `shape`, or failing that, with an entry for each state."""
    given = checks.numbers_of(name, value, *range(len(shape) + 1))
    checks.require(name, given, given >= least, f"must be at least {least:g}")
    if given.shape == shape[:1] and given.shape != shape[-1:]:
        given = given.reshape(-1, *[1] * (len(shape) - 1))
    try:
        return np.broadcast_to(given, shape).copy()
    except ValueError:
        raise ModelError(f"{name} has shape {given.shape}, which does not fit {shape}") from None


def read_data(X: Any, lengths: Any, y: Any = None, is_one_column: bool = False) -> Sequences:
    """Rows (T, D) that `lengths` cuts up, or else a list or 3-D array of whole sequences."""
    is_listed = isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2
    if is_listed or getattr(X, "ndim", 0) == 3:
        X = Sequences(X)
    data = as_sequences(X)
    values, offsets = data.values, data.offsets
    if values.size == 0:
        raise DataError(f"X has shape {values.shape}, and so no observations")
    if values.ndim == 1 or (is_one_column and len(values) == 1):
        values = values.reshape(-1, 1)
        offsets = offsets if len(data) > 1 else np.array([0, len(values)])
    if y is not None and not _are_targets(y, len(data) if X is data else len(values), X is data):
        if lengths is not None:
            raise DataError("lengths is given twice: as the second argument, and by name")
        lengths = y
    if lengths is not None:
        if len(data) > 1:
            raise DataError("X is already a list of sequences, so lengths must be None")
        offsets = _offsets(lengths, len(values))
    if values is data.values and offsets is data.offsets:
        return data
    return data.replace(values=values, offsets=offsets)


def _are_targets(y: Any, n_samples: int, is_split: bool) -> bool:
    """scikit-learn puts a target for each sample where hmmlearn's scripts put `lengths`."""
    given = np.asarray(y)
    if given.shape[:1] != (n_samples,):
        return False
    if not is_split and n_samples > 1 and given.ndim == 1 and (given == 1).all():
        raise DataError(
            "the second argument is all ones, and so could be lengths or targets; "
            "pass lengths by name, or leave the targets out"
        )
    return True


def _offsets(lengths: Any, n_steps: int) -> Ints:
    sizes = np.atleast_1d(lengths)
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iuf"
        or not ((sizes >= 0) & (sizes % 1 == 0)).all()
    ):
        raise DataError("lengths must be a flat list of whole numbers, none negative")
    if sizes.sum() != n_steps:
        raise DataError(
            f"lengths adds up to {sizes.sum():.0f}, but X has {n_steps} rows; "
            "to cross-validate whole sequences, pass X as a list of 2-D arrays"
        )
    return np.append(0, sizes.astype(np.int64).cumsum())
