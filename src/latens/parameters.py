"""A model's learnable parameters by name, and what the user already knows about them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from latens import checks
from latens.arrays import Array, Floats
from latens.errors import ModelError

Constraint = Literal[
    "real", "positive", "non-negative", "probability", "simplex", "covariance", "angle"
]


class Parameter(NamedTuple):
    values: Any
    """An array shaped as the constructor takes it, or sparse matrices."""
    constraint: Constraint
    state_axis: int | None = 0
    """None for a parameter that all states share."""
    free: Array | None = None
    """The entries that learning may change, if not all."""

    @property
    def n_free(self) -> int:
        if self.free is not None:
            return int(self.free.sum())
        size, last = self.values.size, self.values.shape[-1]
        if self.constraint == "covariance":
            return int(size // last * (last + 1) // 2)
        return int(size - size // last if self.constraint == "simplex" else size)

    def dense(self) -> Floats:
        if isinstance(self.values, np.ndarray):
            return self.values
        matrices = self.values if isinstance(self.values, tuple) else (self.values,)
        checks.check_size("these transitions in full", len(matrices) * matrices[0].shape[0] ** 2)
        stacked = np.array([matrix.toarray() for matrix in matrices])
        return stacked if isinstance(self.values, tuple) else stacked[0]


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in named.items()}


def unprefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): v for name, v in named.items() if name.startswith(prefix)}


def checked(name: str, values: Any, constraint: Constraint, *ndims: int) -> Floats:
    """A read-only copy of numbers that obey a constraint."""
    checks.one_of(f"the constraint of {name}", constraint, get_args(Constraint))
    array = checks.numbers_of(name, values, *ndims)
    if constraint == "positive":
        checks.require(name, array, array > 0, "must be positive")
    elif constraint == "non-negative":
        checks.require(name, array, array >= 0, "cannot be negative")
    elif constraint == "probability":
        checks.require(name, array, (array >= 0) & (array <= 1), "must be between 0 and 1")
    elif constraint == "simplex":
        rows = array if array.ndim == 1 else array.reshape(-1, array.shape[-1] if array.ndim else 1)
        return checks.distributions(name, rows, rows.ndim).reshape(array.shape)
    elif constraint == "covariance":
        checks.covariances(name, array)
    return array


def obeys(values: Floats, constraint: Constraint) -> bool:
    try:
        checked("", values, constraint, values.ndim)
    except ModelError:
        return False
    return True


def wrapped(angles: Floats) -> Floats:
    """The same directions, between -pi and pi."""
    return np.where(abs(angles) > np.pi, (angles + np.pi) % (2 * np.pi) - np.pi, angles)


def along_states(values: Array, ndim: int) -> Array:
    """Add axes at the end, so that arrays whose first axis is the state broadcast."""
    return values.reshape(values.shape + (1,) * (ndim - values.ndim))


class Belief(NamedTuple):
    """Arrays with the state axis first; it has length one for a shared parameter."""

    frozen: Array
    weights: Floats
    """The number of observations that `values` is worth."""
    values: Floats | None = None
    is_angle: bool = False


class Known(dict[str, Belief]):
    """Frozen parameters and priors, by name."""

    def settle(self, name: str, estimate: Floats, counts: Floats, old: Floats) -> Floats:
        """A parameter's new value, where `counts` observations alone would give `estimate`.

        It is the average of the estimate and the prior's value, which for conjugate priors is
        the posterior's mode.
        """
        if name not in self:
            return estimate
        belief, ndim = self[name], estimate.ndim
        if belief.values is not None:
            weights = along_states(belief.weights, ndim)
            gap = estimate - along_states(belief.values, ndim)
            counts = along_states(counts, ndim)
            kept = np.where(weights > 0, counts / np.where(weights > 0, counts + weights, 1), 1)
            if belief.is_angle:
                estimate = wrapped(estimate - (1 - kept) * wrapped(gap))
            else:
                estimate = kept * estimate + (1 - kept) * along_states(belief.values, ndim)
        return np.where(along_states(belief.frozen, ndim), old, estimate)

    def within(self, prefix: str) -> "Known":
        return Known(unprefixed(prefix, self)) if self else self

    def rearranged(self, names: Iterable[str], change: Callable[[str, Array], Array]) -> "Known":
        """Some of the beliefs, with `change` made to each of their arrays."""
        moved = Known()
        for name in self.keys() & names:
            frozen, weights, values, is_angle = self[name]
            values = None if values is None else change(name, values)
            moved[name] = Belief(change(name, frozen), change(name, weights), values, is_angle)
        return moved


NOTHING = Known()


def read_known(
    parameters: Mapping[str, Parameter],
    groups: Mapping[str, Iterable[str]],
    states: Sequence[Hashable],
    frozen: Any,
    priors: Any,
) -> Known:
    """Check the options `frozen` and `priors`. A name in `groups` stands for several."""

    def matching(option: str, name: object) -> list[str]:
        if isinstance(name, str) and name in parameters:
            return [name]
        found = [
            own
            for own in parameters
            if own.startswith(f"{name}.")
            or own.endswith(f"].{name}")
            or own in groups.get(f"{name}", ())
        ]
        if not found:
            raise ModelError(f"{option} names {name!r}, but the parameters are {list(parameters)}")
        return found

    def blank(name: str) -> Belief:
        size = 1 if parameters[name].state_axis is None else len(states)
        return known.get(name) or Belief(np.zeros(size, bool), np.zeros(size))

    known = Known()
    if priors is not None and not isinstance(priors, Mapping):
        raise ModelError("priors must be a dict such as {'means': (values, weight)}")
    for given, prior in (priors or {}).items():
        for name in matching("priors", given):
            known[name] = _with_prior(blank(name), name, parameters[name], prior)
    if not isinstance(frozen, Mapping):
        frozen = dict.fromkeys(frozen if isinstance(frozen, list | tuple | set) else [frozen])
    for given, chosen in frozen.items():
        for name in matching("frozen", given):
            known[name] = belief = blank(name)
            if chosen is not None and parameters[name].state_axis is None:
                raise ModelError(f"{name} can be frozen only as a whole, not for some states")
            belief.frozen[slice(None) if chosen is None else _indices(chosen, states)] = True
    return known


def _indices(chosen: Any, states: Sequence[Hashable]) -> list[int]:
    places: dict[Hashable, int] = {k: k for k in range(len(states))}
    places |= {state: k for k, state in enumerate(states)}
    listed = list(chosen) if np.iterable(chosen) and not isinstance(chosen, str) else [chosen]
    for state in listed:
        is_mask = isinstance(state, bool | np.bool_) and not isinstance(states[0], bool)
        if is_mask or not isinstance(state, Hashable) or state not in places:
            raise ModelError(f"frozen lists {state!r}, which is none of the states {list(states)}")
    return [places[state] for state in listed]


def _with_prior(belief: Belief, name: str, parameter: Parameter, prior: Any) -> Belief:
    what, shape = f"priors[{name!r}]", parameter.dense().shape
    if not (isinstance(prior, tuple) and len(prior) == 2):
        raise ModelError(f"{what} must be a tuple: the values, and their weight in observations")
    weights = checks.numbers_of(f"the weight of {what}", prior[1], 0, 1)
    checks.require(f"the weight of {what}", weights, weights >= 0, "cannot be negative")
    values = checks.numbers_of(what, prior[0], *range(len(shape) + 1))
    try:
        values, weights = np.broadcast_to(values, shape), weights + belief.weights
    except ValueError:
        weights = np.empty(0)
    if weights.shape != belief.weights.shape:
        raise ModelError(
            f"{what} needs values of shape {shape}, and one weight or {len(belief.weights)}"
        )
    values, axis = checked(what, values, parameter.constraint, len(shape)), parameter.state_axis
    by_state = values[None] if axis is None else np.moveaxis(values, axis, 0)
    return Belief(belief.frozen, weights, by_state, parameter.constraint == "angle")
