"""Whether runs agree, and what their draws are worth: Vehtari and others (2021)."""

import numpy as np
from numpy.typing import ArrayLike

from latens.arrays import Floats
from latens.errors import DataError

FEWEST_DRAWS = 8


def r_hat(draws: ArrayLike) -> float:
    """The rank-normalised split R-hat of one quantity's draws (runs, n).

    It is near 1 if the halves of all runs agree, in place and in spread; NaN under 8 draws a run.
    """
    halves = _halves(draws)
    if halves is None:
        return np.nan
    folded = abs(halves - np.median(halves))
    return max(_spread_ratio(_normal_scores(halves)), _spread_ratio(_normal_scores(folded)))


def effective_size(draws: ArrayLike) -> float:
    """The number of independent draws that would place the bulk as well as these (runs, n)."""
    halves = _halves(draws)
    return np.nan if halves is None else size_for_mean(_normal_scores(halves))


def size_for_mean(runs: Floats) -> float:
    """By Geyer's initial monotone sequence of autocorrelations."""
    n = runs.shape[1]
    if runs.min() == runs.max():
        return float(runs.size)
    spectra = np.fft.rfft(runs - runs.mean(1, keepdims=True), 2 * n)
    covariances = np.fft.irfft(abs(spectra) ** 2)[:, :n].mean(0) / n
    overall = covariances[0] + (runs.mean(1).var(ddof=1) if len(runs) > 1 else 0)
    correlations = 1 - (covariances[0] * n / (n - 1) - covariances) / overall
    correlations[0] = 1
    pairs = correlations[: n - n % 2].reshape(-1, 2).sum(1)
    kept = np.minimum.accumulate(pairs).clip(0)
    # The first half of the pair that ends the sum steadies it for draws that alternate.
    ending = correlations[2 * np.count_nonzero(kept) :][:1].clip(0)
    steps = 2 * kept.sum() - 1 + ending.sum()
    return float(runs.size / max(steps, 1 / np.log10(runs.size)))


def _halves(draws: ArrayLike) -> Floats | None:
    runs = np.atleast_2d(np.asarray(draws, np.float64))
    if runs.ndim != 2:
        raise DataError(f"draws has shape {runs.shape}; give one quantity, as (runs, draws)")
    if runs.shape[1] < FEWEST_DRAWS or not np.isfinite(runs).all():
        return None
    half = runs.shape[1] // 2
    return np.concatenate([runs[:, :half], runs[:, -half:]])


def _normal_scores(runs: Floats) -> Floats:
    from scipy.special import ndtri

    _, places, counts = np.unique(runs, return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    return np.asarray(ndtri((ranks - 3 / 8) / (runs.size + 1 / 4))[places].reshape(runs.shape))


def _spread_ratio(runs: Floats) -> float:
    if (runs == runs[:, :1]).all():
        return 1.0 if runs.min() == runs.max() else np.inf
    n, within = runs.shape[1], runs.var(1, ddof=1).mean()
    return float(np.sqrt((n - 1) / n + runs.mean(1).var(ddof=1) / within))
