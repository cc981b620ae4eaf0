"""Tests that a family's density, sampler and M-step agree with one another."""

from collections.abc import Iterator

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, Seed, pad_columns
from latens.coordinates import Coordinates
from latens.emissions.base import Emission, Rows, Statistics, add_statistics
from latens.errors import ModelError
from latens.sequences import as_sequences

_DRAWS = 10_000
_SIGMAS = 5.0
_MOST_STEPS = 200


def check_family(emission: Emission, rng: Seed = 0) -> None:
    """Raise a `ModelError` that names what is wrong with a family, if anything is.

    `emission` is an instance with two or more different states, and typical parameters.

    >>> from latens import Poisson
    >>> check_family(Poisson([1.0, 6.0]))
    """
    if not isinstance(emission, Emission) or emission.n_states < 2 or emission.covariates:
        raise ModelError("check_family takes an emission of two or more states, without inputs")
    for fault in _faults(emission, checks.generator(rng)):
        raise ModelError(f"{type(emission).__name__} fails the check: {fault}")


def _faults(emission: Emission, rng: np.random.Generator) -> Iterator[str]:
    states = np.repeat(np.arange(emission.n_states), _DRAWS)
    y = np.asarray(emission.sample(states, rng))
    if y.shape not in ((len(states), emission.n_dims), (len(states),) * (emission.n_dims == 1)):
        yield f"sample gave shape {y.shape} for {len(states)} steps of {emission.n_dims} columns"
    again = [emission.sample(states[:20], np.random.default_rng(1)) for _ in range(2)]
    if not np.array_equal(again[0], again[1]):
        yield "sample does not take all its randomness from rng"
    rows = emission.read(as_sequences(y))
    densities = emission.log_density_of_rows(rows)
    if not np.isfinite(densities[np.arange(len(y)), states]).all():
        yield "the log-density of a value that sample drew is not finite"
    if not np.allclose(emission.log_density_of_rows(rows[:7]), densities[:7]):
        yield "the log-density of a row depends on the other rows"
    backwards = np.arange(emission.n_states)[::-1]
    if not np.allclose(emission.take(backwards).log_density_of_rows(rows), densities[:, ::-1]):
        yield "a state's log-density depends on other states' parameters"
    if not emission.is_conditional:
        yield from _mass_faults(emission, y[:_DRAWS], densities[:_DRAWS, 0])
    yield from _score_faults(emission, rows, states)
    yield from _learning_faults(emission, rows, densities, states, rng)


def _mass_faults(emission: Emission, y: Array, densities: Floats) -> Iterator[str]:
    """Compare the first state's density with how often values are drawn."""
    table = y.reshape(len(y), -1)
    if table.dtype.kind not in "fiub":
        return
    _, places, counts = np.unique(table, axis=0, return_index=True, return_counts=True)
    if emission.is_discrete:
        expected, share = np.exp(densities[places[counts.argmax()]]), counts.max() / len(y)
    elif len(counts) < len(y) / 2 and (table % 1 == 0).all():
        yield "sample draws whole numbers, so the class needs is_discrete = True"
        return
    elif emission.n_dims == 1 and counts.max() < 10:
        grid = np.sort(table[:, 0])[len(y) // 4 : 3 * len(y) // 4]
        expected, share = np.trapezoid(np.exp(emission.log_density(grid)[:, 0]), grid), 0.5
    else:
        return
    if abs(expected - share) > _SIGMAS * np.sqrt(share / len(y)):
        yield f"values that sample draws {share:.1%} of the time have a density of {expected:.1%}"
    if emission.n_dims == 1 and type(emission).cdf is not Emission.cdf:
        points = np.quantile(table[:, 0], [0.1, 0.5, 0.9], method="lower")
        if abs(emission.cdf(points)[:, 0] - (table <= points).mean(0)).max() > 0.03:
            yield "cdf disagrees with what sample draws"


def _slopes(emission: Emission, rows: Rows, weights: Floats) -> Iterator[tuple[str, float]]:
    """For each free number, the weighted log-density's slope, in standard errors."""
    coordinates = Coordinates(emission.learnable())
    for n, step in enumerate(np.diag(1e-5 * coordinates.guess_sizes())):
        moved = [emission.replace(coordinates.at(sign * step)) for sign in (1, -1)]
        high, low = (np.maximum(own.log_density_of_rows(rows), -1e300) for own in moved)
        scores = (weights * (high - low)).sum(1)
        yield coordinates.label(n), float(abs(scores.sum()) / (np.linalg.norm(scores) or 1))


def _score_faults(emission: Emission, rows: Rows, states: Ints) -> Iterator[str]:
    for label, slope in _slopes(emission, rows, np.eye(emission.n_states)[states]):
        if slope > _SIGMAS:
            yield (
                f"the log-density and sample disagree about {label}; is a term of the "
                "normalising constant missing?"
            )


def _flat(statistics: Statistics) -> Floats:
    if isinstance(statistics, tuple):
        return np.concatenate([_flat(part) for part in statistics])
    return np.ravel(statistics)


def _learning_faults(
    emission: Emission, rows: Rows, densities: Floats, states: Ints, rng: np.random.Generator
) -> Iterator[str]:
    # With other states' rows mixed in, the optimum is not where the parameters stand.
    weights = np.eye(emission.n_states)[states] + 0.2 * rng.random(densities.shape) ** 3
    weights *= np.isfinite(densities)
    padded, cut = pad_columns(weights, 0.0), len(states) // 3
    whole = emission.statistics(rows, padded)
    parts = [emission.statistics(rows[own], padded[own]) for own in (slice(cut), slice(cut, None))]
    is_alike = _flat(parts[0]).shape == _flat(parts[1]).shape
    if not (is_alike and np.allclose(_flat(add_statistics(*parts)), _flat(whole), atol=1e-6)):
        yield "the sums of two blocks of rows do not add up to those of both; are they averages?"

    def objective(candidate: Emission) -> float:
        return float((weights * np.maximum(candidate.log_density_of_rows(rows), -1e200)).sum())

    prior, reached = emission.prior(rows, 0.0), objective(emission)
    for _ in range(_MOST_STEPS):
        emission = emission.maximize(emission.statistics(rows, padded), prior)
        before, reached = reached, objective(emission)
        if reached < before - 1e-6 - 1e-9 * abs(before):
            yield f"an M-step lowered the weighted log-density, from {before:.6g} to {reached:.6g}"
        if reached < before + 1e-4:
            break
    for label, slope in _slopes(emission, rows, weights):
        if slope > 1:
            yield f"repeated M-steps stop short of the best {label}"
