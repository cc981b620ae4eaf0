"""A chain for the part of a total that no source explains."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from latens.arrays import Array, Floats, Seed
from latens.emissions import Gaussian
from latens.errors import DataError, ModelError
from latens.factorial import validation
from latens.factorial.problem import Problem
from latens.factorial.results import levels_along
from latens.factorial.sources import chain_of, constant_columns, least_variances, quieted
from latens.frames import Columns, is_frame
from latens.hmm.model import HMM
from latens.learn import fit_hmm
from latens.numeric import as_numbers
from latens.sequences import Sequences, as_sequences

if TYPE_CHECKING:
    from latens.factorial.model import FactorialHMM

MOST_STATES = 16
_BLUNTING = 3.0
_DIGITS = 12
"""Of a total, those that a subtraction leaves intact."""
_NEGLIGIBLE = 1e-2
"""A remainder is constant if its range is within this share of the model's least deviation."""
_ROUNDS = (2, 4, None)
"""The most states in each round of learning from the total alone, before the last."""


def add_remainder(
    problem: Problem, parts: Any, n_states: Any, name: Hashable, noise: Any, rng: Seed
) -> "FactorialHMM":
    model = problem.model
    if name in model.names:
        raise ModelError(f"there is a chain named {name!r} already; give another name")
    if not problem.observed.any(0).all():
        raise DataError("total needs some values in every column to learn a remainder from")
    total = problem.y - model.offset
    is_constant = np.zeros((model.n_chains, model.n_dims), bool)

    def learned(left: Floats, most: int | None = None) -> "FactorialHMM":
        data = problem.data.replace(values=(left := _without_rounding(problem, left, is_constant)))
        size: Any = "auto" if most else n_states
        hmm = fit_hmm(data, size, "gaussian", rng, max_states=most or MOST_STATES).model
        more = _extended(model, hmm, name, _unevenness(hmm, data) if noise is None else noise)
        return quieted(more, np.vstack([is_constant, constant_columns(left)]))

    if parts is not None:
        summed, is_constant = _measured(problem, parts)
        if np.isnan(total - summed).all(0).any():
            raise DataError("no step has the total and all parts; leave out parts that lack values")
        return learned(total - summed)
    # With the sources held fixed, take turns to decode them and to fit what they leave.
    extended = _extended(model, _first_guess(problem, total), name, 0.0)
    for most in (*_ROUNDS, None):
        states = extended.viterbi(problem.data).states[:, :-1]
        extended = learned(total - levels_along(model, states).sum(1), most)
    return extended


def _without_rounding(problem: Problem, left: Floats, is_constant: Array) -> Floats:
    """The subtraction's own errors would break ties, and pass for states, differently by unit."""
    sizes = np.maximum(np.nanmax(abs(problem.y), 0), np.nanmax(abs(left), 0)).clip(1e-150)
    grid = 10 ** (np.ceil(np.log10(sizes)) - _DIGITS)
    model, left = problem.model, np.round(left / grid) * grid
    least = np.sqrt(least_variances(model, is_constant))
    low, high = np.nanmin(left, 0), np.nanmax(left, 0)
    is_flat = high - low <= np.maximum(_NEGLIGIBLE * least, 2 * grid)
    return np.where(is_flat & (left == left), np.nanmedian(left, 0), left)


def _first_guess(problem: Problem, total: Floats) -> HMM:
    """One state, for the bulk of what is left with each source in its commonest state."""
    model, typical = problem.model, np.nanmedian(total, axis=0)
    for means, initial, moves in zip(model._means, model.initial, model.transition, strict=True):
        lazy = (moves + np.eye(len(moves))) / 2
        typical -= means[(initial @ np.linalg.matrix_power(lazy, 1 << 20)).argmax()]
    low, high = np.nanquantile(total, [0.25, 0.75], axis=0)
    least = least_variances(model, np.zeros((model.n_chains, model.n_dims), bool))
    return HMM([1], [[1]], Gaussian(typical[None], np.maximum((high - low) ** 2, least)[None]))


def _unevenness(hmm: HMM, data: Any) -> Floats:
    """A multiple of how far the remainder's mean variance is above its median one.

    Where a remainder is calm at most times and wild at others, a source's sharp state would fit a
    steady stretch of the wild part better than the remainder does. Shared noise blunts such states.
    """
    variances = hmm.emission.moments()[1][hmm.viterbi(data).states]
    return np.asarray(_BLUNTING * np.maximum(variances.mean(0) - np.median(variances, axis=0), 0))


def _measured(problem: Problem, parts: Any) -> tuple[Floats, Array]:
    """The sum of the measured contributions (T, D), and where a chain is a constant, (M, D)."""
    model, rows = problem.model, problem.data.origin.rows
    if is_frame(parts):
        own = [Columns(parts).values(name) for name in model.names]
    elif isinstance(parts, Mapping):
        if absent := [name for name in model.names if name not in parts]:
            raise DataError(f"parts lacks the chains {absent}")
        own = [parts[name] for name in model.names]
    else:
        if np.shape(parts)[1:2] != (model.n_chains,):
            raise DataError(
                f"parts has shape {np.shape(parts)}, but there are {model.n_chains} chains"
            )
        own, rows = list(np.swapaxes(parts, 0, 1)), None
    total, is_constant = np.zeros_like(problem.y), []
    for name, means, part in zip(model.names, model._means, own, strict=True):
        data = as_sequences(part, None, model.columns if model.n_dims > 1 else None)
        if data.n_steps != len(total):
            raise DataError(f"part {name!r} has {data.n_steps} steps, but total has {len(total)}")
        with data.naming_rows():
            values = as_numbers(data.values, model.n_dims)
        # A frame's rows line up with those of the total's frame, which may have been regrouped.
        total += values if rows is None or isinstance(part, Sequences) else values[rows]
        is_constant.append(
            constant_columns(values) & np.isclose(means, np.fmax.reduce(values), 1e-9, 0).all(0)
        )
    return total, np.array(is_constant)


def _extended(model: "FactorialHMM", hmm: HMM, name: Hashable, noise: Any) -> "FactorialHMM":
    chain, old = chain_of(hmm), model.parameters()
    chain["means"] = model._shaped(chain["means"])
    old["state_noise"] = model.state_noise or [None] * model.n_chains
    lists = {key: [*old[key], chain[key]] for key in chain if key not in ("columns", "is_constant")}
    more = validation.check_noise("noise", noise, (), model.n_dims)
    shared, (added,) = validation.alike(model.noise, [more[None]])
    return model.replace(**lists, names=[*model.names, name], noise=shared + added[0])
