"""A factorial model with its data, in the form that every method reads."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints, log, padded, read_only
from latens.emissions import Gaussian
from latens.errors import ImpossibleEvidenceError
from latens.factorial.kernels.sums import add_chosen
from latens.factorial.lattice import Evidence, Impossible, Lattice
from latens.numeric import as_numbers
from latens.sequences import Sequences, as_sequences

if TYPE_CHECKING:
    from latens.factorial.model import FactorialHMM

_PIECE_NUMBERS = 1 << 20
_MOST_MERGED, _ROWS_FOR_A_STATE = 256, 16


def normals(means: Floats, noise: Floats) -> Gaussian:
    """For `means` (n, D), and variances (n, D) or covariances (n, D, D) known to be valid."""
    kind: Any = "full" if noise.ndim == 3 else "diagonal"
    return Gaussian._trusted(**Gaussian._fields(kind, means.copy(), noise.copy(), False))


def evidence_of(densities: Gaussian, rows: Floats, temperature: float = 1.0) -> Evidence:
    rows = read_only(rows)

    def write(start: int, stop: int, out: Floats) -> None:
        densities.write_log_density(rows[start:stop], out)
        if temperature != 1:
            out /= temperature

    return write


def weigh(residuals: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Residuals (..., D) times their precision, and their log-densities; gaps count for nothing."""
    seen = residuals == residuals
    residuals = np.where(seen, residuals, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        if noise.ndim == residuals.ndim:
            pulls, terms = residuals / noise, np.log(math.tau * noise)
        else:
            noise = np.where(seen[..., None, :] & seen[..., None], noise, np.eye(seen.shape[-1]))
            pulls = np.asarray(np.linalg.solve(noise, residuals[..., None]))[..., 0]
            terms = np.log(math.tau * np.linalg.cholesky(noise).diagonal(0, -2, -1) ** 2)
        return pulls, np.einsum("...d->...", pulls * residuals + terms * seen) / -2


class Weighted(NamedTuple):
    """A distribution over some joint states."""

    states: Ints
    """(n, M)"""
    logs: Floats

    def given(self, fits: Floats) -> tuple["Weighted", float]:
        """After evidence with these log-densities, and its own log-probability."""
        if not (peak := fits[self.logs > -np.inf].max()) > -np.inf:
            return self, -np.inf
        logs = self.logs + (fits - peak)
        logs -= (best := logs.max())
        mass = math.log(np.exp(logs).sum())
        return Weighted(self.states, logs - mass), float(peak + best + mass)

    def marginals(self, firsts: Ints) -> Floats:
        """Each chain's probabilities, stacked."""
        weights = np.exp(self.logs).repeat(self.states.shape[1])
        return np.asarray(
            np.bincount((self.states + firsts[:-1]).ravel(), weights, firsts[-1]), float
        )


class Problem:
    """`rows` (T, D) are the data less `base`, and `levels` each chain's means less its first.

    That keeps an offset from costing digits, wherever the model holds it. `noise` is (D,) or
    (D, D), and `spreads` is None, or else each chain's own noise in each state, in that form.
    """

    def __init__(self, model: "FactorialHMM", y: Any) -> None:
        self.model, self.sizes = model, model.n_states
        self.data: Sequences = as_sequences(y, None, model.columns)
        with self.data.naming_rows():
            self.y = as_numbers(self.data.values, model.n_dims)
        self.n_steps = len(self.y)
        self.opens = np.zeros(self.n_steps + 1, bool)
        self.opens[self.data.offsets] = True
        self.levels = [np.ascontiguousarray(means - means[0]) for means in model._means]
        self.base = model._offset + sum(means[0] for means in model._means)
        self.rows: Floats = self.y - self.base
        self.noise, self.spreads = model._noise, model._spreads
        self.firsts: Ints = np.cumsum([0, *self.sizes])
        """Where each chain's states begin, when all S are stacked."""

    @cached_property
    def observed(self) -> Array:
        return np.asarray(self.y == self.y)

    @property
    def n_joint(self) -> int:
        return math.prod(self.sizes)

    def by_chain(self, stacked: Floats) -> list[Floats]:
        return np.split(stacked, self.firsts[1:-1], axis=-1)

    @contextmanager
    def naming_steps(self) -> Iterator[None]:
        try:
            yield
        except Impossible as error:
            sequence, step, place = self.data.locate(row := error.args[0])
            raise ImpossibleEvidenceError.at(place, row, sequence, step) from None

    def lattice(self, chains: Sequence[int]) -> Lattice:
        return self.model._lattice(tuple(chains))

    def means_at(self, states: Ints, chains: Sequence[int] | None = None) -> Floats:
        """The summed levels (n, D) for rows of states, of all chains or of those listed."""
        return _summed(self.levels, states, chains)

    def noise_at(self, states: Ints, chains: Sequence[int] | None = None) -> Floats:
        """The shared noise with that of those chains, (n, D) or (n, D, D)."""
        if self.spreads is None:
            return np.broadcast_to(self.noise, (len(states), *self.noise.shape))
        return self.noise + _summed(self.spreads, states, chains)

    def white_levels(self) -> list[Floats]:
        """`levels` in units of the typical noise, for heuristics. Their squares stay finite."""
        noise = self.noise + sum(own.mean(0) for own in self.spreads or ())
        root = np.linalg.cholesky(noise if noise.ndim == 2 else np.diag(noise))
        white = np.linalg.solve(root, np.vstack(self.levels).T).clip(-1e100, 1e100)
        return [own.T for own in self.by_chain(np.asarray(white, float))]

    def _pulls(self, steps: Array, states: Ints) -> tuple[Floats, Floats]:
        return weigh(self.rows[steps] - self.means_at(states), self.noise_at(states))

    def _pieces(self, n: int) -> list[slice]:
        length = max(1, _PIECE_NUMBERS // self.noise.size)
        return [slice(start, start + length) for start in range(0, n, length)]

    def shares(self, steps: Array, states: Ints) -> Floats:
        """How far each chain is expected to be from its state's mean, (n, M, D).

        What the states' means leave unexplained is shared out by the states' own noise.
        """
        out = np.zeros((*states.shape, self.y.shape[1]))
        for piece in self._pieces(len(steps)) if self.spreads else ():
            pulls = self._pulls(steps[piece], states[piece])[0]
            for m, spread in enumerate(self.spreads or ()):
                own = spread[states[piece, m]]
                out[piece, m] = own * pulls if own.ndim == 2 else (own @ pulls[..., None])[..., 0]
        return out

    def _log_density(self, states: Ints) -> float:
        """log p(y | states)."""
        if self.spreads is not None:
            steps = np.arange(self.n_steps)
            pieces = self._pieces(self.n_steps)
            return float(sum(self._pulls(steps[at], states[at])[1].sum() for at in pieces))
        left = add_states(self.rows.copy(), [-own for own in self.levels], states)
        centred = normals(np.zeros((1, len(self.noise))), self.noise[None])
        fits = np.empty((self.n_steps, padded(1)))
        centred.write_log_density(read_only(left), fits)
        return float(fits[:, 0].sum())

    def log_joint(self, states: Ints) -> float:
        """log p(y, states) for a path (T, M)."""
        opens, model = self.opens[:-1], self.model
        total = self._log_density(states)
        for path, initial, transition in zip(
            states.T, model.initial, model.transition, strict=True
        ):
            moves = log(transition).ravel()[np.roll(path, 1) * len(initial) + path]
            moves[opens] = log(initial)[path[opens]]
            total += moves.sum()
        return float(total)


def add_states(
    out: Floats, parts: Sequence[Floats], states: Ints, chains: Sequence[int] | None = None
) -> Floats:
    """Add each chain's part in its state to contiguous rows, and return those."""
    flat = out.reshape(len(out), math.prod(out.shape[1:]))
    most = min(_MOST_MERGED, len(out) // _ROWS_FOR_A_STATE)
    tables = [parts[m] for m in (range(len(parts)) if chains is None else chains)]
    merged: list[tuple[Floats, Ints]] = []
    for part, own in zip(tables, states.T, strict=True):
        table = np.array(part, order="C").reshape(-1, flat.shape[1])
        # A pass over long rows costs more than a table of several chains' sums.
        if merged and len(merged[-1][0]) * len(table) <= most:
            sums, chosen = merged.pop()
            chosen *= len(table)
            chosen += own
            merged.append(((sums[:, None] + table).reshape(-1, flat.shape[1]), chosen))
        else:
            merged.append((table, np.array(own, np.int64)))
    for table, chosen in merged:
        add_chosen(flat, table, chosen)
    return out


def _summed(parts: Sequence[Floats], states: Ints, chains: Sequence[int] | None) -> Floats:
    return add_states(np.zeros((len(states), *parts[0].shape[1:])), parts, states, chains)
