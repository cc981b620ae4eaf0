"""What the Gaussian filters return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from latens import moments, plotting
from latens.arrays import Floats
from latens.checks import check_size
from latens.errors import ImpossibleEvidenceError, ModelError
from latens.kalman.jobs import NOTHING
from latens.kalman.kernels.forward import Output, fill_in
from latens.kalman.kernels.system import CANCELLED
from latens.kalman.matrices import finite_part, symmetric
from latens.numeric import as_numbers
from latens.parallel import thread_map

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

_SHARE_NUMBERS = 1 << 18


def with_infinities(finite: Floats, flats: Floats) -> Floats:
    """A variable on which a flat source bears has infinite variance, and no covariances."""
    is_flat = np.asarray(flats.any(-2))
    known = np.where(is_flat[..., None] | is_flat[..., None, :], 0.0, finite)
    return np.where(is_flat[..., None] & np.eye(finite.shape[-1], dtype=bool), np.inf, known)


class Spreads:
    """The covariances of all rows, of which the kernels wrote each different one once."""

    def __init__(self, out: Output) -> None:
        self._table, self._sources = out.covariances, out.sources
        self._all: Floats | None = None
        self._flat_rows, self._finite, self._flats = NOTHING.path, self._table[:0], self._table[:0]
        if len(out.has_flats) and out.has_flats.any():
            self._flat_rows = np.flatnonzero(out.has_flats[out.sources])
            origins = out.sources[self._flat_rows]
            self._finite, self._flats = out.covariances[origins], out.flats[origins]
            self._table[origins] = with_infinities(self._finite, self._flats)

    def __call__(self) -> Floats:
        if self._all is None:
            table, n_rows, n = self._table, len(self._sources), self._table.shape[1]
            check_size("the covariances of all steps", n_rows * n * n)
            out = table if len(table) == n_rows else np.empty((n_rows, n, n))
            arrays = table.reshape(-1, n * n), self._sources, out.reshape(-1, n * n), out is table
            share = max(1, _SHARE_NUMBERS // n**2)
            thread_map(
                lambda at: fill_in(*arrays, at, min(at + share, n_rows)), range(0, n_rows, share)
            )
            self._all = out
        return self._all

    def variances(self) -> Floats:
        return np.asarray(self._table.diagonal(axis1=1, axis2=2)[self._sources])

    def seen_through(self, view: Floats) -> Floats:
        """The covariances of view @ state, for one matrix or one for each row."""
        rows = self._flat_rows
        if view.ndim == 2:
            is_used = np.bincount(self._sources, minlength=len(self._table)) > 0
            table, places = self._table[is_used], (is_used.cumsum() - 1)[self._sources]
        else:
            table, places = self(), np.arange(len(self._sources))
        seen = symmetric(
            view @ (finite_part(table) if len(rows) else table) @ view.swapaxes(-1, -2)
        )
        seen = seen[places]
        # A sum of unknown states may itself be known.
        own = (view if view.ndim == 2 else view[rows]).swapaxes(-1, -2)
        flats = self._flats @ own
        flats[abs(flats) <= CANCELLED * (abs(self._flats) @ abs(own))] = 0
        seen[rows] = with_infinities(symmetric(own.swapaxes(-1, -2) @ self._finite @ own), flats)
        diagonal = np.arange(seen.shape[1])
        seen[:, diagonal, diagonal] = seen[:, diagonal, diagonal].clip(0)
        return np.asarray(seen)


class _Gaussians(moments.Moments):
    probs: Floats | None = None
    """A switching model's modes, (T, K)."""
    modes: Sequence[Any] = ()

    @property
    def variances(self) -> Floats:
        assert isinstance(self._covariances, Spreads)
        return self._covariances.variances()

    def summaries(self) -> dict[Any, Any]:
        pairs = () if self.probs is None else zip(self.modes, self.probs.T, strict=True)
        return super().summaries() | {f"p_{mode}": p for mode, p in pairs}


class Forecast(_Gaussians, moments.Forecast):
    """The state after the data, and the observations that will be made of it."""


class Posterior(_Gaussians, moments.Posterior):
    """The hidden state at each step."""

    lagged: Floats | None = None
    """Cov(x[t + 1], x[t]), (moves, n, n), where `smooth` was asked for it."""
    _signal: Callable[[], moments.Moments]

    @cached_property
    def signal(self) -> moments.Moments:
        """The observed columns as they would be without noise, at gaps too."""
        return self._signal()

    def plot(self) -> Any:
        """The data within the signal's 90% band, and then the states that add something."""
        seen = self.signal.bands(as_numbers(self.data.values, len(self.signal.names)))
        hidden = [b for b in self.bands() if not any(np.array_equal(b.mean, s.mean) for s in seen)]
        modes = None if self.probs is None else (self.probs, self.modes)
        return plotting.bands_over_time(plotting.time_axis(self.data), seen + hidden, "", modes)


def raise_at(score: float, place: str, row: int, sequence: int, step: int) -> NoReturn:
    """Explain a step's log-likelihood that is not finite."""
    if score == -np.inf:
        raise ImpossibleEvidenceError.at(place, row, sequence, step)
    raise ModelError(f"{place}: the state has overflowed; is the transition unstable?")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What learning found."""

    model: "LinearGaussian"
    log_likelihood: float
    converged: bool
    """Whether further iterations are expected to gain less than the tolerance."""
    history: Floats
    """The log-likelihood after each iteration of the run that gave `model`."""

    def plot(self) -> Any:
        return plotting.learning(self.history, {}, "")

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "not converged"
        return (
            f"Fit({self.model!r}, log_likelihood={self.log_likelihood:.2f}, "
            f"{ending} after {len(self.history)} iterations)"
        )
