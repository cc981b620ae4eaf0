"""What learning may change, as unconstrained coordinates around a model.

They are scaled so that a unit is about one standard error, whatever the units of the data.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import ModelError
from latens.kalman.dynamics import AXES
from latens.kalman.matrices import finite_part, root_of

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

COVARIANCES = ("process_noise", "observation_noise", "initial_covariance")
Values = dict[str, Floats]


def read_frozen(model: "LinearGaussian", frozen: Any) -> dict[str, Array]:
    """For each parameter that is named, which of its entries are kept."""
    if not isinstance(frozen, Mapping):
        frozen = dict.fromkeys(frozen if isinstance(frozen, list | tuple | set) else [frozen], True)
    known, masks = [name for name in AXES if vars(model)[name] is not None], {}
    for name, mask in frozen.items():
        if name not in known:
            raise ModelError(f"frozen names {name!r}, but the parameters are {known}")
        shape = vars(model)[name].shape[-AXES[name] :]
        masks[name] = np.asarray(True if mask is None else mask)
        if masks[name].ndim and name in COVARIANCES and name not in model._diagonal:
            raise ModelError(f"{name} can be frozen in part only if it is given as variances")
        shape = shape[:1] if name in COVARIANCES else shape
        if masks[name].dtype != bool or masks[name].shape not in ((), shape):
            raise ModelError(f"frozen[{name!r}] must be True, or booleans of shape {shape}")
        masks[name] = np.broadcast_to(masks[name], shape)
    return masks


def free_entries(
    model: "LinearGaussian", masks: dict[str, Array], n_sequences: int
) -> dict[str, Array]:
    """The entries that learning changes; of a covariance, the variances."""
    free = {}
    is_finite = model.initial_covariance.diagonal() < np.inf
    for name in AXES:
        values = vars(model)[name]
        if values is None or name in model._engine.varying:
            continue
        own = (
            finite_part(values).diagonal() > 0
            if name in COVARIANCES
            else np.ones(values.shape, bool)
        )
        if name == "initial_mean":
            own &= is_finite & (not model._is_stationary)
        # From fewer starts than that, the likeliest covariance is singular.
        if name == "initial_covariance":
            own &= n_sequences > is_finite.sum() and not model._is_stationary
        if (own := own & ~masks.get(name, np.False_)).any():
            free[name] = own
    return free


def has_free_basis(free: dict[str, Array]) -> bool:
    return free.keys() >= {"transition", "observation"}


class Block:
    """Some parameters. At zero, the coordinates give the values that the block was made from."""

    names: tuple[str, ...]
    size: int
    reach: float = np.inf
    """How far a coordinate may go before the block is made anew."""

    def values(self, at: Floats) -> Values:
        raise NotImplementedError

    def slope(self, at: Floats, gradients: Values) -> Floats:
        raise NotImplementedError


class Covariance(Block):
    """S' M' M S, with M triangular, so it keeps its range.

    M's diagonal grows exponentially but shrinks linearly, so that zero is not infinitely far.
    """

    _LOG_REACH = 4.0

    def __init__(
        self, name: str, start: Floats, free: Array, is_diagonal: bool, count: int
    ) -> None:
        self.names, self._unit = (name,), 1 / np.sqrt(max(count, 1))
        finite = finite_part(start)
        root = np.diag(np.sqrt(finite.diagonal()) * free) if is_diagonal else root_of(finite)
        self._root = root[root.any(1)]
        self._rest = np.where(free[:, None] & free, 0.0, start)
        rank = len(self._root)
        self._places = np.diag_indices(rank) if is_diagonal else np.triu_indices(rank)
        self._on_diagonal = self._places[0] == self._places[1]
        self.size, self.reach = len(self._on_diagonal), self._LOG_REACH / self._unit

    def _middle(self, at: Floats) -> Floats:
        middle, steps = np.zeros((len(self._root),) * 2), at * self._unit
        middle[self._places] = steps + self._on_diagonal * (np.exp(steps.clip(0)) - steps.clip(0))
        return middle

    def values(self, at: Floats) -> Values:
        root = self._middle(at) @ self._root
        return {self.names[0]: root.T @ root + self._rest}

    def slope(self, at: Floats, gradients: Values) -> Floats:
        middle = self._middle(at)
        slopes = (2 * middle @ self._root @ gradients[self.names[0]] @ self._root.T)[self._places]
        return np.asarray(
            self._unit * slopes * np.where(self._on_diagonal, middle[self._places].clip(1), 1)
        )


class Weights(Block):
    """Matrices side by side that multiply some regressors, to give a mean with this noise.

    `design` is any matrix D for which D'D is the regressors' sum of squares.
    """

    def __init__(
        self, start: Values, free: dict[str, Array], design: Floats, noise: Floats
    ) -> None:
        self.names, self._start = tuple(name for name in start if name in free), start
        masks = self._joined({k: free.get(k, np.zeros(v.shape, bool)) for k, v in start.items()})
        # Correlated noise ties the rows together, which only rows with the same entries can follow.
        is_even = (masks == masks[0]).all()
        self._left = root_of(noise).T if is_even else np.diag(np.sqrt(noise.diagonal()))
        self._rights: list[Floats] = []
        for mask in masks:
            if not (is_even and self._rights):
                right = np.zeros((mask.sum(), len(mask)))
                right[:, mask] = whitener(design[:, mask])
            self._rights.append(right)
        self._cuts = np.cumsum([len(right) for right in self._rights])
        self.size = int(self._cuts[-1])

    @staticmethod
    def _joined(parts: Mapping[str, Array]) -> Array:
        return np.column_stack(list(parts.values()))

    def values(self, at: Floats) -> Values:
        pairs = zip(np.split(at, self._cuts[:-1]), self._rights, strict=True)
        change, moved = self._left @ np.array([own @ right for own, right in pairs]), {}
        for name, start in self._start.items():
            width = start.size // len(start)
            moved[name], change = start + change[:, :width].reshape(start.shape), change[:, width:]
        return {name: moved[name] for name in self.names}

    def slope(self, at: Floats, gradients: Values) -> Floats:
        parts = {name: gradients.get(name, 0 * start) for name, start in self._start.items()}
        rows = self._left.T @ self._joined(parts)
        return np.concatenate([right @ row for right, row in zip(self._rights, rows, strict=True)])


def whitener(design: Floats) -> Floats:
    """Rows of weights whose regressors are orthonormal; zero where the data says nothing."""
    if not design.size:
        return np.zeros((design.shape[1],) * 2)
    sizes = np.linalg.norm(design, axis=0)
    sizes[sizes == 0] = 1
    _, values, rows = np.linalg.svd(
        np.vstack([design / sizes, 0 * np.diag(sizes)]), full_matrices=False
    )
    is_known = values > 1e-13 * values[0]
    return np.asarray(rows * (is_known / np.where(is_known, values, 1))[:, None] / sizes)
