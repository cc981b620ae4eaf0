"""A wheeled robot among landmarks, as a model for the particle filter."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from latens.arrays import Floats
from latens.robot import monte_carlo_kernels as k
from latens.robot.monte_carlo_checks import MisfitWarning
from latens.robot.monte_carlo_sight_kernels import LEAST_OUTLIER_RATE, sight

POSE = ("x", "y", "theta")
NOISE = ("range_noise", "range_share", "bearing_noise", "speed_noise", "turn_noise", "slip")
BIASES = ("speed_gain", "turn_gain", "drift", "drag", "delay", "range_gain", "range_bend", "mount")

# First guesses, which the log overrules. Lengths are shares of the map's scale.
_TYPICAL_NOISE = np.array([0.01, 0.02, 0.03, 0.01, 0.03, 0.05])
_IS_LENGTH = np.array([True, False, False, True, False, False])
_BIAS_SDS = np.array([0.1, 0.1, 0.01, 0.3, 0.15, 0.03, 0.5, 0.02])
_BIAS_SECONDS = 1e4
"""The time in which a bias may change by as much as its first guess is uncertain."""
_START_SD = 0.01
_PLAUSIBLE = {"speed_gain": 0.5, "turn_gain": 0.5, "range_gain": 0.2, "outlier_rate": 0.35}
_MOST_ON_TRIAL, _HOPELESS = 0.5, 1e-12


class LandmarkRobot:
    """A step's input is its legs (seconds, v, omega), and its y the rows (x, y, range, bearing)."""

    names, angles = POSE, ("theta",)

    def __init__(
        self,
        places: Floats,
        noise: Mapping[str, float | None],
        jump_rate: float,
        start: Floats | None,
        bounds: Floats | None,
    ) -> None:
        low, high = places.min(0), places.max(0)
        area = np.c_[low, high].ravel() if bounds is None else bounds.flatten()
        # One landmark gives no scale.
        scale = float(np.hypot(area[1] - area[0], area[3] - area[2]) / 3) or 1.0
        self.typical = _TYPICAL_NOISE * np.where(_IS_LENGTH, scale, 1)
        levels = self.typical * [[1e-3], [30]]
        for name, value in noise.items():
            if value is not None:
                levels[:, NOISE.index(name)] = value
                if name in ("range_noise", "turn_noise"):
                    levels[:, NOISE.index(name) + 1] = 0
        self.typical = self.typical.clip(*levels)
        wander = np.r_[0, 0, 0, _BIAS_SDS**2 / _BIAS_SECONDS]
        self.world = k.World(scale, jump_rate, area, bounds is not None, levels, wander)
        self._start = start

    def sample_initial(self, n: int, rng: np.random.Generator) -> Floats:
        x, world = np.zeros((n, k.WIDTH)), self.world
        sds = np.r_[_START_SD * world.scale, _START_SD * world.scale, _START_SD, _BIAS_SDS]
        x[:, k.COVARIANCE : k.LEVELS] = np.diag(sds**2).ravel()
        levels = self.typical * np.exp(rng.normal(0, 0.7, (n, k.N_LEVELS)))
        x[:, k.LEVELS : k.NORMALS] = levels.clip(*world.levels)
        x[:, k.NORMALS : k.NORMALS + 3] = rng.standard_normal((n, 3))
        x[:, k.OUTLIER_RATE] = 2 * LEAST_OUTLIER_RATE
        if self._start is not None:
            x[:, :3], x[:, k.EVENT] = self._start, k.DROVE
            return x
        low, high = world.area.reshape(2, 2).T
        if world.is_bounded:
            x[:, :2] = rng.uniform(low, high, (n, 2))
        else:
            x[:, :2] = rng.normal((low + high) / 2, world.scale, (n, 2))
        x[:, k.HEADING], x[:, k.EVENT] = rng.uniform(-np.pi, np.pi, n), k.LOST
        return x

    def sample_next(self, x: Floats, t: int, legs: Any, rng: Any) -> Floats:
        k.drive(self.world, x, legs, np.empty((len(x), 0)))
        return x

    def update_particles(
        self, y: Floats, x: Floats, t: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        n = len(x)
        draws = rng.standard_normal((n, k.N_LEVELS + 3)), rng.random((n, 4 + 2 * len(y)))
        sight(self.world, x, y, *draws, np.empty((3, k.WIDTH)), scores := np.empty(n))
        return x, scores

    def priorities(self, x: Floats, weights: Floats) -> Floats:
        """One reading cannot prove a jump, so those who tried one are kept for a few more."""
        on_trial = x[:, k.TRIAL] > 0
        held, rest = weights @ on_trial, weights @ ~on_trial
        share = min(on_trial.mean(), _MOST_ON_TRIAL)
        if not _HOPELESS * rest < held < share * rest:
            return weights
        return np.where(on_trial, share * rest / held, 1.0) * weights

    def quantities(self, x: Floats) -> Floats:
        k.draw_poses(x, poses := np.empty((len(x), 3)))
        return poses


def calibration(x: Floats, weights: Floats) -> dict[str, float]:
    """What the particles have learned of the noise and the biases."""
    means = (weights @ x / weights.sum()).tolist()
    learned = [*means[k.LEVELS : k.NORMALS], *means[k.SPEED_GAIN : k.SIZE], means[k.OUTLIER_RATE]]
    return dict(zip((*NOISE, *BIASES, "outlier_rate"), learned, strict=True))


def warn_if_implausible(learned: Mapping[str, float], depth: int) -> None:
    """The filter bends to fit a log with wrong units or signs, and that shows in its biases."""
    if odd := [name for name, most in _PLAUSIBLE.items() if abs(learned.get(name, 0)) > most]:
        found = " and ".join(f"{name} {learned[name]:.2f}" for name in odd)
        warnings.warn(
            f"the log fits the landmarks only with {found}; check that times are in seconds, "
            "lengths in the map's unit, angles in radians anticlockwise, and the subjects right",
            MisfitWarning,
            stacklevel=depth + 1,
        )
