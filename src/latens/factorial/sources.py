"""Factorial models from HMMs of the single sources."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from latens.arrays import Array, Floats
from latens.checks import SMALLEST_VARIANCE
from latens.emissions import Gaussian
from latens.errors import ModelError
from latens.factorial import validation
from latens.hmm.fitted import Fit
from latens.hmm.model import HMM

if TYPE_CHECKING:
    from latens.factorial.model import FactorialHMM

_QUIET = 1e-6
"""A constant's variance, over the least that the rest of the model has."""


def constant_columns(values: Floats) -> Array:
    return np.asarray(np.fmax.reduce(values) == np.fmin.reduce(values))


def _variances(noises: Floats) -> Floats:
    return noises.diagonal(0, 1, 2) if noises.ndim == 3 else noises


def least_variances(model: "FactorialHMM", is_constant: Array) -> Floats:
    """Each column's, over the joint states, with none for the constants (M, D)."""
    own = [_variances(spread).min(0) for spread in model.state_noise or ()]
    return np.asarray(_variances(model.noise[None])[0] + np.where(is_constant, 0, own or 0).sum(0))


def quieted(model: "FactorialHMM", is_constant: Array) -> "FactorialHMM":
    """With next to no variance where a chain was learned from a constant, (M, D).

    Such a fit has a variance of about 1 in any units, which would be noise in the sum.
    """
    if not is_constant.any() or model.state_noise is None:
        return model
    is_full, least = model.noise.ndim == 2, least_variances(model, is_constant)
    wanted, spreads = np.maximum(_QUIET * least, 4 * SMALLEST_VARIANCE), []
    for spread, is_quiet in zip(model.state_noise, is_constant & (least > 0), strict=True):
        own = _variances(spread)
        shrink = np.divide(wanted, own, np.ones_like(own), where=is_quiet & (own > wanted)) ** 0.5
        spreads.append(spread * (shrink[:, None] * shrink[..., None] if is_full else shrink**2))
    return model.replace(state_noise=spreads)


def chain_of(source: Any) -> dict[str, Any]:
    """A source's entry in each of the constructor's lists."""
    hmm = getattr(source, "model", source)
    if not isinstance(hmm, HMM):
        raise ModelError(f"a source must be an HMM or the result of a fit, not {source!r}")
    if type(emission := hmm.emission) is not Gaussian:
        raise ModelError(
            f"its emission is {type(emission).__name__}, but only Gaussians add up; fit the "
            "source with emission='gaussian'"
        )
    if hmm.reads_inputs or not hmm._chain.is_plain:
        raise ModelError("a source needs one transition matrix, without inputs or durations")
    moves = hmm.transition
    means, variances = emission.moments()
    return {
        "initial": hmm.initial,
        "transition": moves.toarray() if hasattr(moves, "toarray") else moves,
        "means": means,
        "state_noise": emission.covariances if emission.is_correlated else variances,
        "states": hmm.states,
        "columns": hmm.columns,
        "is_constant": constant_columns(np.asarray(source._job.rows))
        if isinstance(source, Fit)
        else np.zeros(emission.n_dims, bool),
    }


def composed(
    sources: Mapping[Any, Any] | Iterable[Any], columns: Any
) -> tuple[dict[str, Any], Array]:
    """The constructor's arguments, and the columns in which each fit's data was constant."""
    listed = validation.per_chain(
        "sources", [*sources.values()] if isinstance(sources, Mapping) else sources
    )
    names, chains = list(sources) if isinstance(sources, Mapping) else range(len(listed)), []
    for name, source in zip(names, listed, strict=True):
        with validation.in_chain(name):
            chains.append(chain_of(source))
    # Sources are often named for themselves, so names count only where they are the same.
    named = [own["columns"] for own in chains if own["columns"]]
    if named and len(named[0]) > 1 and all(set(own) == set(named[0]) for own in named):
        columns = list(named[0] if columns is None else columns)
        order = columns if set(columns) == set(named[0]) else named[0]
        chains = [_reordered(own, order) for own in chains]
    arguments = {key: [own[key] for own in chains] for key in chains[0]}
    if all(own.shape[1] == 1 for own in arguments["means"]):
        arguments["means"] = [own[:, 0] for own in arguments["means"]]
    flags = arguments.pop("is_constant")
    # The constructor refuses sources that differ in their number of columns.
    is_constant = np.array(flags if len(set(map(len, flags))) == 1 else False)
    return arguments | {"names": names, "columns": columns}, is_constant


def _reordered(chain: dict[str, Any], columns: Any) -> dict[str, Any]:
    if not chain["columns"]:
        return chain
    order, noise = [chain["columns"].index(name) for name in columns], chain["state_noise"]
    noise = noise[:, order] if noise.ndim == 2 else noise[:, *np.ix_(order, order)]
    means, is_constant = chain["means"][:, order], chain["is_constant"][order]
    return chain | {"means": means, "state_noise": noise, "is_constant": is_constant}
