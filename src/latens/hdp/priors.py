"""Priors that take their scale from the data. docs/hdp.md lists them."""

import math
from typing import Any

import numpy as np

from latens.arrays import Floats, read_only
from latens.emissions import Autoregressive, Categorical, Emission, Gaussian, Poisson, Product
from latens.emissions.base import Bundle, Rows
from latens.emissions.spread import Spread, measure_spread
from latens.errors import DataError
from latens.hdp.columns import DirichletCategorical, GammaPoisson, NormalGamma
from latens.hdp.conjugate import Conjugate, Joint
from latens.hdp.lines import NormalWishart

_RATE_SHAPE = 0.5
_SAMPLE_ROWS = 20_000
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-7, 0.1
"""Of the prior on a mean, in rows. Less would leave a far state's scatter to rounding."""

_SLOPE_WEIGHT = 4.0
_WILD = 10.0


def conjugate_of(template: Emission, rows: Rows, scales: Any) -> tuple[Conjugate, Rows]:
    """The family of an emission with its prior, and the emission's rows as that takes them.

    `scales` is the emission's own `prior`.
    """
    if isinstance(template, Product):
        pairs = [conjugate_of(*own) for own in zip(template.parts, rows.parts, scales, strict=True)]
        return Joint([p for p, _ in pairs], template.columns), Bundle([own for _, own in pairs])
    if isinstance(template, Categorical):
        n_symbols = len(template.symbols)
        seen = np.bincount(rows, minlength=n_symbols)[:n_symbols]
        shares = (seen / seen.sum() + 1 / n_symbols) / 2
        strength = min(n_symbols / 2, 2 * math.sqrt(n_symbols))
        return DirichletCategorical(strength * shares, template.symbols), rows
    if isinstance(template, Poisson):
        means = (np.nansum(rows, axis=0) + 1) / (np.count_nonzero(rows == rows, axis=0) + 1)
        return GammaPoisson(_RATE_SHAPE, _RATE_SHAPE / means, template.rates.ndim == 1), rows
    if isinstance(template, Gaussian):
        return _for_levels(template, rows, scales)
    assert isinstance(template, Autoregressive)
    return _for_lines(template, rows.parts[0])


def _sample(rows: Floats) -> Floats:
    return rows[:: 1 + len(rows) // _SAMPLE_ROWS]


def _measured(y: Floats) -> tuple[Floats, Floats]:
    """Each column's median, and the distance from it that holds nearly all of its values."""
    columns = [_sample(column[column == column]) for column in y.T]
    centres = np.array([np.median(column) for column in columns])
    reaches = [np.quantile(abs(own - c), 0.99) for own, c in zip(columns, centres, strict=True)]
    return centres, np.array(reaches)


def _unspiked(y: Floats, spread: Spread) -> Floats:
    """A value that was written for many, in the thick of others, is spread out among them."""
    y, rng = y.copy(), np.random.default_rng(0)
    for column, value, blur in spread.spikes:
        own = np.flatnonzero(y[:, column] == value)
        y[own, column] += blur * rng.standard_normal(len(own))
    return y


def _has_partial_rows(y: Floats) -> bool:
    gaps = np.isnan(y)
    return bool(gaps.any() and (gaps.any(1) & ~gaps.all(1)).any())


def _for_levels(template: Gaussian, y: Floats, spread: Spread) -> tuple[Conjugate, Floats]:
    n_dims, is_flat, (centres, reaches) = y.shape[1], template.means.ndim == 1, _measured(y)
    noise, blur = spread.typical + np.diag(spread.floors), spread.floors / 2
    weights = _mean_weights(noise.diagonal(), reaches)
    rows = read_only(_unspiked(y, spread) - centres)
    if not template.is_correlated or n_dims == 1:
        return NormalGamma(centres, weights, noise.diagonal().copy(), 3.0, blur, is_flat), rows
    weight = np.full((1, 1), 1 / np.mean(1 / weights))
    given = (np.zeros((n_dims, 1)), weight, noise, n_dims + 2, blur)
    return NormalWishart(centres, *given, is_flat, _has_partial_rows(y)), rows


def _mean_weights(noise: Floats, reaches: Floats) -> Floats:
    """Those that let a state with this noise lie anywhere among the data."""
    return (noise / (reaches**2 + noise)).clip(_LEAST_WEIGHT, _MOST_WEIGHT)


def _for_lines(template: Autoregressive, table: Floats) -> tuple[Conjugate, Floats]:
    n_dims, order = template.n_dims, template.order
    y = table[:, -n_dims:]
    floors, (centres, reaches) = measure_spread(y, 1.0, False).floors, _measured(y)
    rows = read_only(table - np.tile(centres, order + 1))
    line, noise = _pooled_line(rows, np.tile(reaches + np.sqrt(floors), order + 1), n_dims)
    noise += np.diag(floors)
    # A stable matrix of n columns has entries of about 1 / sqrt(n).
    slopes = np.tile(noise.diagonal(), order) * _SLOPE_WEIGHT * order * n_dims
    level = 1 / np.mean(1 / _mean_weights(noise.diagonal(), reaches))
    given = (
        line,
        np.diag(np.append(level, slopes)),
        noise,
        n_dims + 2,
        floors / 2,
    )
    is_flat = template.intercepts.ndim == 1
    return NormalWishart(centres, *given, is_flat, _has_partial_rows(y)), rows


def _pooled_line(rows: Floats, reaches: Floats, n_dims: int) -> tuple[Floats, Floats]:
    """The coefficients of [1, x] that suit all but the wild rows, and the noise around them."""
    whole = _sample(rows[~np.isnan(rows).any(1)]) / reaches
    if len(whole) <= 1 + rows.shape[1]:
        raise DataError(
            f"only {len(whole):,} rows are observed in full with the rows before them, too few "
            f"for the {1 + rows.shape[1] - n_dims:,} coefficients of each column"
        )
    is_tame = (abs(whole) < _WILD).all(1)
    x, y = np.split(whole[is_tame] if is_tame.mean() > 0.9 else whole, [-n_dims], axis=1)
    x = np.hstack([np.ones((len(x), 1)), x])
    # The ridge settles the slopes of constant and repeated columns.
    line = np.linalg.solve(x.T @ x + 1e-8 * len(x) * np.eye(x.shape[1]), x.T @ y)
    misses = (y - x @ line) * reaches[-n_dims:]
    line *= reaches[-n_dims:] / np.append(1, reaches[:-n_dims])[:, None]
    return np.asarray(line.T, np.float64), misses.T @ misses / (
        len(x) - x.shape[1] * (len(x) > x.shape[1])
    )
