"""The base class for a family written in plain NumPy."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from latens.arrays import Array, Floats, Ints, padded
from latens.emissions.base import Emission, Statistics
from latens.errors import ModelError, RowError
from latens.numeric import as_numbers
from latens.parameters import NOTHING, Constraint, Known, Parameter, along_states, checked, obeys


class Family(Emission):
    """Subclass this, and give `constraints`, `log_pdf`, `sample`, `sums` and `estimate`.

    The constructor takes the parameters by name, each with the states on axis 0. `y` comes as
    (T,), or as (T, D) if the class sets `n_dims`, and never holds a gap. For forecasts and
    residuals, add `moments` and `cdf`. `check_family` tests a subclass.

    >>> class Waiting(Family):
    ...     constraints = {"means": "positive"}
    ...     def log_pdf(self, y):
    ...         return -y[:, None] / self.means - np.log(self.means)
    ...     def sample(self, states, rng):
    ...         return rng.exponential(self.means[states])
    ...     def sums(self, y, weights):
    ...         return weights.sum(0), y @ weights
    ...     def estimate(self, name, sums):
    ...         return sums[1] / sums[0]
    >>> Waiting(means=[1, 2]).log_density([2.0]).round(3)
    array([[-2.   , -1.693]])
    """

    constraints: ClassVar[dict[str, Constraint]]
    """Each parameter's name, and the values that it may take."""
    n_dims = 1
    start_steps = 5

    def __init__(self, **given: Any) -> None:
        names = list(getattr(self, "constraints", ()))
        if not names or given.keys() != set(names):
            raise ModelError(
                f"{type(self).__name__} takes the parameters in its constraints, {names}, "
                f"but got {list(given)}"
            )
        for name, constraint in self.constraints.items():
            vars(self)[name] = checked(name, given[name], constraint, 1, 2, 3, 4)
        sizes = {name: len(vars(self)[name]) for name in names}
        if len(set(sizes.values())) > 1:
            raise ModelError(f"axis 0 is for the states, but its lengths differ: {sizes}")
        vars(self)["n_states"] = sizes[names[0]]

    @abstractmethod
    def log_pdf(self, y: Floats) -> Floats:
        """The log-density, or log-probability, of each row in each state, (T, K)."""

    @abstractmethod
    def sums(self, y: Floats, weights: Floats) -> Statistics:
        """An array or a tuple of arrays, summed over the rows with these (T, K) weights."""

    @abstractmethod
    def estimate(self, name: str, sums: Statistics) -> Floats:
        """The best value of one parameter, or at least a better one.

        It is called for each in the order of `constraints`, and `self` then holds the new
        values of the earlier ones. That is what makes frozen parameters work.
        """

    def encode(self, values: Array) -> Floats:
        y = as_numbers(values, self.n_dims)
        gaps = np.isnan(y)
        for row in np.flatnonzero(gaps.any(1) & ~gaps.all(1))[:1].tolist():
            problem = f"a {type(self).__name__} needs a row to be complete, or all gaps"
            raise RowError(problem, row, int(gaps[row].argmax()))
        return y

    def _seen(self, rows: Floats) -> tuple[Array | slice, Floats]:
        gaps = np.isnan(rows[:, 0])
        seen = ~gaps if gaps.any() else slice(None)
        return seen, rows[seen, 0] if self.n_dims == 1 else rows[seen]

    def write_log_density(self, rows: Floats, out: Floats) -> None:
        seen, y = self._seen(rows)
        with np.errstate(all="ignore"):
            densities, name = np.asarray(self.log_pdf(y)), f"{type(self).__name__}.log_pdf"
        if densities.shape != (len(y), self.n_states):
            wanted = (len(y), self.n_states)
            raise ModelError(f"{name} gave shape {densities.shape}, not (rows, states) = {wanted}")
        for row, state in np.argwhere(~(densities < np.inf))[:1].tolist():
            raise ModelError(
                f"{name} gave {densities[row, state]} for the observation {y[row]} in state {state}"
            )
        out[:, : self.n_states], out[:, self.n_states : padded(self.n_states)] = 0, -np.inf
        out[seen, : self.n_states] = densities

    def statistics(self, rows: Floats, weights: Floats) -> Statistics:
        seen, y = self._seen(rows)
        own = weights[seen, : self.n_states].copy()
        return own.sum(0), _arrays(self.sums(y, own))

    def maximize(self, statistics: Statistics, prior: Any, known: Known = NOTHING) -> Self:
        """A state keeps its old value where it has no rows, or its estimate is not allowed."""
        (counts, sums), emission = statistics, self
        for name, constraint in self.constraints.items():
            old = vars(self)[name]
            with np.errstate(all="ignore"):
                estimate = np.asarray(emission.estimate(name, sums), np.float64)
                if estimate.shape != old.shape:
                    raise ModelError(
                        f"{type(self).__name__}.estimate gave shape {estimate.shape} for "
                        f"{name}, which has {old.shape}"
                    )
                usable = (counts > 0) & [obeys(own[None], constraint) for own in estimate]
            estimate = np.where(along_states(usable, old.ndim), estimate, old)
            emission = emission.replace({name: known.settle(name, estimate, counts, old)})
        return emission

    def parameters(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.constraints}

    def learnable(self) -> dict[str, Parameter]:
        return {name: Parameter(vars(self)[name], own) for name, own in self.constraints.items()}

    def take(self, states: Ints) -> Self:
        return self.replace({name: values[states] for name, values in self.parameters().items()})

    def marginal(self, column: int) -> Emission:
        return self if self.n_dims == 1 else super().marginal(column)

    def sort_keys(self) -> Floats:
        first = next(iter(self.parameters().values())).reshape(self.n_states, -1)
        return np.asarray(first[:, np.arange(self.n_dims) % first.shape[1]])


def _arrays(sums: Any) -> Statistics:
    """Copies, in tuples: lists would be joined rather than added."""
    return tuple(map(_arrays, sums)) if isinstance(sums, tuple | list) else np.array(sums)
