"""EM for a factorial HMM in standard units."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from latens.arrays import Floats, Ints, read_only
from latens.factorial.expectations import Expectations, expect
from latens.factorial.learn_data import Signal
from latens.factorial.model import FactorialHMM

_PRIOR_STARTS = 5.0


class Climb:
    """One run of EM, which can be compared with others and taken further.

    `expected` belongs to `model`. The initial probabilities stay as they are: few sequences say
    too little about them.
    """

    def __init__(
        self,
        signal: Signal,
        model: FactorialHMM,
        is_exact: bool,
        start: Sequence[Floats] | None = None,
    ) -> None:
        self.signal, self.model = signal, model
        self.method: Literal["exact", "mean-field"] = "exact" if is_exact else "mean-field"
        self.expected = expect(model, signal.sequences, self.method, start)
        self.history = [self.expected.score]

    @property
    def score(self) -> float:
        return self.history[-1]

    @property
    def cost(self) -> float:
        return step_cost(self.signal, self.model.n_states, self.method == "exact")

    @property
    def remaining(self) -> float:
        """What further steps should gain, if their gains shrink as the last two did."""
        if len(self.history) < 3:
            return math.inf
        before, last = np.diff(self.history[-3:]).tolist()
        return last * (min(last / (before - last), 100) if 0 < last < before else 100)

    @cached_property
    def paths(self) -> Ints:
        """Each chain's likeliest states, (M, T)."""
        return np.array([own.argmax(1) for own in self.expected.probs])

    def parts(self) -> tuple[Floats, Floats]:
        """The data with its gaps filled in by the fit, and the residuals."""
        model, y = self.model, self.signal.y
        fitted = model.offset + np.hstack(self.expected.probs) @ np.vstack(model._means)
        y = np.where(y == y, y, fitted)
        return y, y - fitted

    def step(self) -> None:
        vars(self).pop("paths", None)
        self.model = maximised(self.signal, self.expected, self.model.initial)
        self.expected = expect(self.model, self.signal.sequences, self.method, self.expected.probs)
        self.history.append(self.expected.score)


@lru_cache(64)
def _blank(sizes: tuple[int, ...], n_dims: int) -> FactorialHMM:
    initial, means = [np.eye(k)[0] for k in sizes], [np.zeros((k, n_dims)) for k in sizes]
    return FactorialHMM(initial, map(np.eye, sizes), means, 1.0)


def assembled(
    initial: Iterable[Floats],
    transition: Iterable[Floats],
    means: Iterable[Floats],
    noise: Floats,
    offset: Floats | None = None,
) -> FactorialHMM:
    """From parts known to be valid. Checking them would take a third of a small search."""
    chains = {"initial": initial, "transition": transition, "_means": means}
    fields = {name: tuple(read_only(own.copy()) for own in part) for name, part in chains.items()}
    blank = _blank(tuple(map(len, fields["initial"])), len(noise))
    shared = {"_noise": noise, "_offset": blank.offset if offset is None else offset}
    rest = {name: read_only(own.copy()) for name, own in shared.items()}
    return FactorialHMM._trusted(**vars(blank) | fields | rest | {"_lattices": {}})


def changed(model: FactorialHMM, **changes: Any) -> FactorialHMM:
    names = "initial", "transition", "means", "noise", "offset"
    return assembled(**{name: getattr(model, name) for name in names} | changes)


def step_cost(signal: Signal, sizes: Sequence[int], is_exact: bool) -> float:
    """Roughly the seconds of an iteration. Budgets use this, so that no clock decides a result."""
    n_steps, n_dims = len(signal.y), signal.n_dims
    if is_exact:
        return 1e-3 + 1e-9 * n_steps * (200 + math.prod(sizes) * (2 * len(sizes) + n_dims / 2))
    return 1e-3 + len(sizes) * (2e-4 + 1e-9 * n_steps * (150 + 10 * n_dims))


def maximised(
    signal: Signal, expected: Expectations, initial: Sequence[Floats] | None = None
) -> FactorialHMM:
    """The M-step, over the noises and transitions that are above their floors."""
    ss, ys, yy, counts = expected.ss, expected.ys, expected.yy, expected.counts
    # Each chain's indicators add up to one, so the equations are singular.
    sizes = np.sqrt(np.maximum(ss.diagonal(axis1=1, axis2=2), 1e-9))
    scaling = sizes[:, None] * sizes[..., None]
    inverse = np.linalg.pinv(ss / scaling, 1e-12, hermitian=True) / scaling
    weights = (inverse @ ys[..., None])[..., 0]
    left = yy - weights @ ys.T
    noise = left / counts[0] if signal.is_full else left.diagonal() / np.maximum(counts, 1)
    means = np.split(weights.T, np.cumsum([len(own) for own in expected.moves])[:-1])
    least = 0.01 / (len(signal.y) + 10 * max(map(len, means)))
    return assembled(
        initial or beginnings(expected),
        [_rows_above(own, least) for own in expected.moves],
        means,
        floored(noise, signal.floors),
    )


def beginnings(expected: Expectations) -> list[Floats]:
    """The sequences' first states, drawn towards each state's share of all steps."""
    shares = [(own.sum(1) + 1) / (own.sum() + len(own)) for own in expected.moves]
    counts = [own + _PRIOR_STARTS * s for own, s in zip(expected.firsts, shares, strict=True)]
    return [own / own.sum() for own in counts]


def floored(noise: Floats, floors: Floats) -> Floats:
    if noise.ndim == 1:
        return np.maximum(noise, floors)
    scaling = np.sqrt(floors * floors[:, None])
    values, vectors = np.linalg.eigh((noise + noise.T) / 2 / scaling)
    return np.asarray(vectors * np.maximum(values, 1) @ vectors.T * scaling)


def _rows_above(counts: Floats, least: float) -> Floats:
    """The likeliest rows of probabilities with none under `least`."""
    counts = counts + 1e-100
    rows = counts / counts.sum(1, keepdims=True)
    while (rows < least).any():
        is_low = rows <= least
        free = np.where(is_low, 0, counts)
        room = 1 - least * is_low.sum(1, keepdims=True)
        rows = np.where(is_low, least, free * room / free.sum(1, keepdims=True))
    return np.asarray(rows)


def whitener(noise: Floats) -> Floats:
    """Rows times this have unit noise."""
    if noise.ndim == 1:
        return np.diag(noise**-0.5)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(noise)).T)


def model_along(signal: Signal, y: Floats, probs: Sequence[Floats]) -> FactorialHMM:
    """A start from guessed marginals, or one-hot paths, and data without gaps."""
    stacked, sizes = np.hstack(probs), [own.shape[1] for own in probs]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    ss = np.where(owners == owners[:, None], np.diag(stacked.sum(0)), stacked.T @ stacked)
    moves = [own[:-1].T @ own[1:] + 0.5 for own in probs]
    sums = ss[None], y.T @ stacked, y.T @ y, np.full(y.shape[1], len(y) + 0.0)
    return maximised(signal, Expectations(0.0, [], [0 * own[0] for own in probs], moves, *sums))
