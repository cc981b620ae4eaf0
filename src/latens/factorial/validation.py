"""Checking a factorial model's parameters."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats, read_only
from latens.errors import ModelError


def per_chain(name: str, given: Any, n_chains: int | None = None) -> list[Any]:
    if isinstance(given, str | Mapping) or not np.iterable(given) or not (parts := list(given)):
        raise ModelError(f"{name} must be a list with an entry for each chain, not {given!r}")
    if n_chains not in (None, len(parts)):
        raise ModelError(f"{name} has {len(parts)} entries, but there are {n_chains} chains")
    return parts


@contextmanager
def in_chain(name: object) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"chain {name!r}: {error}") from None


def check_chain(initial: Any, transition: Any, means: Any) -> tuple[Floats, Floats, Floats]:
    start = checks.distributions("initial", initial, 1)
    moves = checks.distributions("transition", transition, 2)
    levels = checks.numbers_of("means", means, 1, 2)
    if moves.shape != (len(start),) * 2:
        raise ModelError(f"transition has shape {moves.shape}, but initial has {len(start)} states")
    if len(levels) != len(start):
        raise ModelError(f"means has {len(levels)} rows, but initial has {len(start)} states")
    return start, moves, levels


def check_offset(offset: ArrayLike, n_dims: int) -> Floats:
    given = checks.numbers_of("offset", offset, 0, 1)
    if given.shape not in ((), (n_dims,)):
        raise ModelError(f"offset has shape {given.shape}, but the means have {n_dims} columns")
    return read_only(given + np.zeros(n_dims))


def check_noise(name: str, noise: ArrayLike, leading: tuple[int, ...], n_dims: int) -> Floats:
    """Variances (*leading, D), or covariances (*leading, D, D). Either may be zero."""
    given = checks.numbers_of(name, noise, 0, 1, 2, 3)
    shapes = [(), leading, (*leading, n_dims), (*leading, n_dims, n_dims)]
    if given.shape not in shapes:
        raise ModelError(
            f"{name} has shape {given.shape}; give one variance, variances {shapes[2]} or "
            f"covariances {shapes[3]}"
        )
    if given.shape == shapes[3]:
        return checks.semidefinite(name, given)
    checks.require(name, given, given >= 0, "a variance cannot be negative")
    return read_only(
        np.zeros(shapes[2]) + (given if given.shape == shapes[2] else given[..., None])
    )


def alike(noise: Floats, spreads: list[Floats]) -> tuple[Floats, list[Floats]]:
    """All as variances, or else all as covariances."""
    if noise.ndim == 1 and all(own.ndim == 2 for own in spreads):
        return noise, spreads

    def square(values: Floats, ndim: int) -> Floats:
        return values if values.ndim == ndim else read_only(values[..., None] * np.eye(len(noise)))

    return square(noise, 2), [square(own, 3) for own in spreads]


def check_positive(noise: Floats, spreads: list[Floats]) -> None:
    """Every joint state needs a density."""

    def is_definite(covariances: Floats) -> bool:
        try:
            checks.covariances("noise", covariances)
        except ModelError:
            return False
        return True

    if noise.ndim == 1:
        if (noise + sum(own.min(0) for own in spreads) >= checks.SMALLEST_VARIANCE).all():
            return
    elif is_definite(noise) or any(is_definite(noise + own) for own in spreads):
        return
    raise ModelError(
        "noise must be positive in every column and direction, unless some chain's state_noise "
        "is so in all its states"
    )
