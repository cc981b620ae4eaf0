"""A start for unknown dynamics: as the state, take what the past says most about the future."""

from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Array, Floats
from latens.kalman.coordinates import Values, whitener
from latens.kalman.matrices import root_of, spectrum
from latens.kalman.score import Layout

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

_MOST_ROWS = 20_000
_MOST_LAGS = 12
_RIDGE = 0.05


def _fitted(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The weights of a regression, and a covariance a little wider than that of its errors."""
    basis = whitener(x).T
    weights = basis @ ((x @ basis).T @ y)
    errors = y - x @ weights
    spread = errors.T @ errors / len(y)
    return weights.T, spread + np.diag(_RIDGE * spread.diagonal() + 1e-12 * (y**2).mean(0))


def canonical_start(model: "LinearGaussian", layout: Layout, free: dict[str, Array]) -> Values:
    """By canonical correlations. Empty, unless the state's basis is free and the data suffices."""
    record = layout.record
    n, (n_rows, p) = model.n_states, record.y.shape
    is_open = all(name in free and free[name].all() for name in ("transition", "observation"))
    if not is_open or model.continuous or model._engine.varying:
        return {}
    is_seen, ages = layout.is_seen, record.ages
    centres = layout.column_means
    has_offset = "offset" in free and bool(free["offset"].all())
    offset = centres if has_offset else 0.0 if model.offset is None else model.offset
    y = np.where(is_seen, record.y, centres) - offset
    inputs = np.empty((n_rows, 0)) if record.inputs is None else record.inputs
    width, left = (
        p + inputs.shape[1],
        np.repeat(np.diff(record.offsets), np.diff(record.offsets)) - ages,
    )
    n_lags = max(-(-n // p) + 1, min(_MOST_LAGS, n_rows // (50 * width), left.max() // 4))
    rows = np.flatnonzero((ages >= n_lags) & (left > n_lags))
    rows, lags = rows[:: 1 + len(rows) // _MOST_ROWS], np.arange(n_lags)
    if len(rows) < 3 * n_lags * width or not spectrum(model.process_noise)[1][0]:
        return {}

    def past(at: Array) -> Floats:
        parts = y[at[:, None] - 1 - lags], inputs[at[:, None] - lags]
        return np.concatenate(parts, axis=2).reshape(len(at), -1)

    before, future = past(rows), y[rows[:, None] + lags].reshape(len(rows), -1)
    basis = whitener(before).T
    directions = np.linalg.svd((before @ basis).T @ (future @ whitener(future).T))[0][:, :n]
    states, later = before @ basis @ directions, past(rows + 1) @ basis @ directions
    moves, noise = _fitted(np.hstack([states, inputs[rows + 1]]), later)
    looks, errors = _fitted(states, y[rows])
    if not (spectrum(noise)[1][0] and errors.diagonal().all()):
        return {}
    # In this basis the process noise is the model's own, so it may be frozen or diagonal.
    into = np.linalg.solve(root_of(noise), root_of(model.process_noise)).T
    back = np.linalg.inv(into)
    values = {"transition": into @ moves[:, :n] @ back, "observation": looks @ back}
    is_diagonal = "observation_noise" in model._diagonal
    others = {
        "control": into @ moves[:, n:],
        "offset": centres,
        "observation_noise": (np.diag(errors.diagonal()) if is_diagonal else errors) / 2,
        "initial_mean": np.zeros(n),
    }
    return values | {name: own for name, own in others.items() if name in free and free[name].all()}
