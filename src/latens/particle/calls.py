"""Calls into a user's model, with checks on what comes back."""

import contextlib
import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, read_only
from latens.errors import DataError, ModelError
from latens.moments import numbered
from latens.particle import kernels

_FLOAT = np.dtype(np.float64)
_STAND_INS = (0.0, 1.0, 1e9, -1e9)
_PARTIAL_ROWS = (
    "have log_observation leave out the NaN entries of y and set partial_rows = True on the "
    "model, or make the whole row a gap"
)


def optional(model: Any, name: str) -> Any:
    found = getattr(model, name, None)
    return found if callable(found) else None


def method(model: Any, name: str, signature: str, purpose: str) -> Any:
    if (found := optional(model, name)) is None:
        kind = model.__name__ if isinstance(model, type) else type(model).__name__
        raise ModelError(f"{purpose} needs the method {name}({signature}), which {kind} lacks")
    return found


class Calls:
    """A model, during one run. `where` is the start of each message's place."""

    def __init__(self, model: Any) -> None:
        self.model, self.where = model, ""
        self.takes_partial_rows = bool(getattr(model, "partial_rows", False))
        self._quantities = optional(model, "quantities")
        self._tried_patterns: set[bytes] = set()

    def place(self, t: int) -> str:
        return f"{self.where}step {t}"

    def fail(self, name: str, t: int, problem: str) -> NoReturn:
        raise ModelError(f"{self.place(t)}: the model's {name} returned {problem}")

    def looking(self, name: str, t: int, function: Any, *arguments: Any) -> Any:
        """Call a method that is given arrays which it must not change."""
        try:
            return function(*arguments)
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise ModelError(
                f"{self.place(t)}: the model's {name} writes to an argument, which is read-only; "
                "work on a copy, as with x = x - y in place of x -= y"
            ) from error

    def draws(self, name: str, t: int, result: Any, n: int, like: Array | None = None) -> Array:
        """Check that a method gave a finite row for each of n particles."""
        x = result if type(result) is np.ndarray else self._numbers(name, t, result)
        if x.shape[:1] != (n,) or not x.size if like is None else x.shape != like.shape:
            wanted = f"({n},) or ({n}, d)" if like is None else like.shape
            self.fail(name, t, f"shape {x.shape}, where {wanted} is needed")
        if x.dtype is _FLOAT:
            is_finite = kernels.all_finite(x.ravel("K"))
        else:
            is_finite = bool(np.isfinite(self._numbers(name, t, x)).all())
        if not is_finite:
            self.fail(name, t, "NaN" if np.isnan(x).any() else "infinite values")
        return x

    def densities(self, name: str, t: int, result: Any, n: int) -> Floats:
        if type(result) is not np.ndarray or result.dtype is not _FLOAT or result.shape != (n,):
            result = self._numbers(name, t, result)
            if result.shape not in ((n,), (n, 1)) or result.dtype.kind == "b":
                got = f"{result.dtype} of shape {result.shape}"
                self.fail(
                    name, t, f"{got}, where one log-density for each particle, ({n},), is due"
                )
            result = result.reshape(n)
        return np.ascontiguousarray(result, _FLOAT)

    def check_values(self, name: str, t: int, densities: Floats) -> None:
        if not densities.max() < np.inf:
            found = "NaN" if np.isnan(densities).any() else "+inf"
            self.fail(name, t, f"{found}; a log-density is a number, or -inf for the impossible")

    def proposed(self, name: str, t: int, result: Any, n: int, like: Any) -> tuple[Array, Floats]:
        if not (isinstance(result, tuple) and len(result) == 2):
            self.fail(name, t, f"a {type(result).__name__}, not a pair of particles and logarithms")
        x, ratios = self.draws(name, t, result[0], n, like), self.densities(name, t, result[1], n)
        self.check_values(name, t, ratios)
        return x, ratios

    def log_observation(self, y: Any, is_partial: bool, x: Array, t: int) -> Floats:
        x, name = read_only(x), "log_observation"
        if not is_partial or self.takes_partial_rows:
            result = self.looking(name, t, self.model.log_observation, y, x, t)
            return self.densities(name, t, result, len(x))
        problem = f"{self.place(t)}: the row is partly missing, and the model's log_observation"
        try:
            with np.errstate(invalid="ignore"):
                result = np.array(self.looking(name, t, self.model.log_observation, y, x, t))
        except ModelError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise DataError(f"{problem} fails on it ({error}); {_PARTIAL_ROWS}") from error
        gains = self.densities(name, t, result, len(x))
        if not abs(gains.max()) < np.inf or self._takes_gaps_for_values(y, x, t, gains):
            raise DataError(f"{problem} does not allow for that; {_PARTIAL_ROWS}")
        return gains

    def _takes_gaps_for_values(self, y: Array, x: Array, t: int, gains: Floats) -> bool:
        """A comparison swallows NaN, and then gives just what some number would have given."""
        missing = np.isnan(y) if y.dtype.kind == "f" else np.equal(y, np.array(None))
        if missing.tobytes() in self._tried_patterns:
            return False
        for column in np.flatnonzero(missing):
            alike = set()
            for value in _STAND_INS:
                filled = y.copy()
                filled[column] = value
                with np.errstate(all="ignore"), contextlib.suppress(Exception):
                    result = np.ravel(self.model.log_observation(filled, x, t))
                    alike.add(np.array_equal(result, gains))
            if len(alike) == 2:
                return True
        self._tried_patterns.add(missing.tobytes())
        return False

    def priorities(self, x: Array, weights: Floats, t: int) -> Floats:
        result = self.looking(
            "priorities", t, self.model.priorities, read_only(x), read_only(weights)
        )
        chances = np.array(self.draws("priorities", t, result, len(x), weights), _FLOAT)
        if (chances < 0).any() or not chances[weights > 0].all():
            self.fail("priorities", t, "a negative number, or zero for a particle that has weight")
        return chances

    def reported(self, x: Array, t: int) -> Floats:
        """What results describe, (n, k)."""
        if self._quantities is not None:
            result = self.looking("quantities", t, self._quantities, read_only(x))
            x = self.draws("quantities", t, result, len(x))
        return as_rows(x)

    def observations(self, x: Array, t: int, random: np.random.Generator) -> Array:
        sample = self.model.sample_observation
        drawn = self.looking("sample_observation", t, sample, read_only(x), t, random)
        return self.draws("sample_observation", t, drawn, len(x))

    def _numbers(self, name: str, t: int, result: Any) -> Array:
        with contextlib.suppress(ValueError):
            if (array := np.asarray(result)).dtype.kind in "fiub":
                return array
        kind = getattr(result, "dtype", type(result).__name__)
        self.fail(name, t, f"{'None' if result is None else kind}, not an array of real numbers")


def as_rows(x: Array) -> Floats:
    x = np.ascontiguousarray(x, _FLOAT)
    return x[:, None] if x.ndim == 1 else x.reshape(len(x), -1)


def names_of(model: Any, n_dims: int) -> tuple[str, ...]:
    names = getattr(model, "names", None)
    if names is None:
        return numbered("x", n_dims)
    return checks.labels("the model's names", [names] if isinstance(names, str) else names, n_dims)


def columns_of(model: Any) -> tuple[str, ...] | None:
    columns = getattr(model, "columns", None)
    return None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)


def angles_of(model: Any, names: Sequence[str], attribute: str = "angles") -> list[int]:
    given, found = getattr(model, attribute, None), set()
    for angle in () if given is None else np.array(given, object, ndmin=1):
        is_index = isinstance(angle, numbers.Integral) and not isinstance(angle, bool)
        if not (-len(names) <= angle < len(names) if is_index else angle in names):
            raise ModelError(
                f"the model's {attribute} must be indices or names of {list(names)}, not {angle!r}"
            )
        found.add(int(angle) % len(names) if is_index else names.index(angle))
    return sorted(found)
