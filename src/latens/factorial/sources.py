"""Factorial models from HMMs of the single sources."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from latens.emissions import Gaussian
from latens.errors import ModelError
from latens.factorial import validation
from latens.hmm.model import HMM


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
    }


def composed(sources: Mapping[Any, Any] | Iterable[Any], columns: Any) -> dict[str, Any]:
    """The constructor's arguments."""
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
    return arguments | {"names": names, "columns": columns}


def _reordered(chain: dict[str, Any], columns: Any) -> dict[str, Any]:
    if not chain["columns"]:
        return chain
    order, noise = [chain["columns"].index(name) for name in columns], chain["state_noise"]
    noise = noise[:, order] if noise.ndim == 2 else noise[:, *np.ix_(order, order)]
    return chain | {"means": chain["means"][:, order], "state_noise": noise}
