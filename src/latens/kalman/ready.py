"""Ready-made models, in continuous time and with a diffuse start. `fit` learns their noise."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.kalman import matrices
from latens.kalman.linear import LinearGaussian

Axes = int | Iterable[str]


def _integrator(
    orders: Sequence[str], noises: dict[str, ArrayLike], errors: ArrayLike, axes: Axes, options: Any
) -> LinearGaussian:
    """For each axis, a chain of states in which each is the rate of change of the one before."""
    if np.iterable(axes):
        labels = options["columns"] = [axes] if isinstance(axes, str) else list(axes)
    else:
        labels = list(map(str, range(checks.whole_number("axes", axes, 1))))
    eye, depth = np.eye(len(labels)), len(orders)
    variances = [
        matrices.variances(k, noises.get(k, 0), len(eye)) for k in (f"{o}_noise" for o in orders)
    ]
    names = [order if len(eye) == 1 else f"{order}_{label}" for order in orders for label in labels]
    options = {
        "continuous": True,
        "states": names,
        "frozen": ("transition", "observation"),
    } | options
    # Without continuous time, each state gains the next one once a row.
    chain = np.eye(depth, k=1) + np.eye(depth) * (not options["continuous"])
    observation = np.kron(np.eye(1, depth), eye)
    return LinearGaussian(
        np.kron(chain, eye), np.concatenate(variances), observation, errors, **options
    )


def local_level(
    level_noise: ArrayLike = 1.0, observation_noise: ArrayLike = 1.0, axes: Axes = 1, **options: Any
) -> LinearGaussian:
    """A random walk, seen through noise.

    Noises are variances, those of states for each unit of time; one serves all axes. `axes` is the
    number of observed columns, or their names. `options` go to `LinearGaussian`.

    >>> local_level().fit([1.0, 1.2, 0.9, 3.1, 2.8, 3.0, 3.2, 2.9]).model.states
    ('level',)
    """
    return _integrator(["level"], {"level_noise": level_noise}, observation_noise, axes, options)


def local_trend(
    level_noise: ArrayLike = 1.0,
    slope_noise: ArrayLike = 1.0,
    observation_noise: ArrayLike = 1.0,
    axes: Axes = 1,
    **options: Any,
) -> LinearGaussian:
    """A random walk whose slope is one too. The arguments are as for `local_level`."""
    noises = {"level_noise": level_noise, "slope_noise": slope_noise}
    return _integrator(["level", "slope"], noises, observation_noise, axes, options)


def constant_velocity(
    velocity_noise: ArrayLike = 1.0,
    observation_noise: ArrayLike = 1.0,
    axes: Axes = 1,
    **options: Any,
) -> LinearGaussian:
    """Positions, then velocities that wander. The arguments are as for `local_level`."""
    noises = {"velocity_noise": velocity_noise}
    return _integrator(["position", "velocity"], noises, observation_noise, axes, options)


def constant_acceleration(
    acceleration_noise: ArrayLike = 1.0,
    observation_noise: ArrayLike = 1.0,
    axes: Axes = 1,
    **options: Any,
) -> LinearGaussian:
    """Positions, velocities, then accelerations that wander. See `local_level`."""
    orders, noises = (
        ["position", "velocity", "acceleration"],
        {"acceleration_noise": acceleration_noise},
    )
    return _integrator(orders, noises, observation_noise, axes, options)
