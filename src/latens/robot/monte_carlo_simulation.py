"""Logs of a simulated robot that wanders among the landmarks."""

import math
from typing import NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.parameters import wrapped
from latens.robot.monte_carlo_log import Landmarks
from latens.robot.monte_carlo_model import LandmarkRobot


class SimulatedLog(NamedTuple):
    odometry: Floats
    """time, v, omega"""
    readings: Array
    """time, subject, range, bearing; objects, unless the subjects are numbers."""
    truth: Floats
    """time, x, y, theta"""


def wander(
    robot: LandmarkRobot,
    times: Floats,
    speed: float,
    start: Floats | None,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The commands and the true poses of a robot that steers from one random goal to the next."""
    scale, (*_, speed_noise, turn_noise, slip) = robot.world.scale, robot.typical
    low, high = robot.world.area.reshape(2, 2).T
    margin = np.maximum(scale - (high - low), 0) * (not robot.world.is_bounded)
    low, high = low - margin, high + margin
    x, y, heading = (*rng.uniform(low, high), rng.uniform(-3, 3)) if start is None else start
    goal, sharpest = rng.uniform(low, high), 8 * speed / scale
    commands, poses = np.empty((len(times), 2)), np.empty((len(times), 3))
    for t, seconds in enumerate(np.diff(times, append=times[-1]).tolist()):
        if math.dist((x, y), goal) < 0.3 * scale:
            goal = rng.uniform(low, high)
        off = math.remainder(math.atan2(goal[1] - y, goal[0] - x) - heading, math.tau)
        rate = max(-sharpest, min(off / max(seconds, scale / speed / 8), sharpest))
        commands[t], poses[t] = (speed, rate), (x, y, math.remainder(heading, math.tau))
        forward, turning = rng.standard_normal(2)
        ahead = speed * seconds + forward * speed_noise * math.sqrt(seconds)
        turn = rate * seconds + turning * math.sqrt(seconds * (turn_noise**2 + abs(rate) * slip**2))
        ahead *= np.sinc(turn / math.tau)
        x, y = x + ahead * math.cos(heading + turn / 2), y + ahead * math.sin(heading + turn / 2)
        heading += turn
    return np.c_[times, commands], np.c_[times, poses]


def look(
    robot: LandmarkRobot,
    landmarks: Landmarks,
    truth: Floats,
    reach: float,
    field_of_view: float,
    rng: np.random.Generator,
) -> Array:
    """The readings of all landmarks in sight."""
    range_noise, range_share, bearing_noise = robot.typical[:3]
    parts = []
    for subject, (x, y) in landmarks.items():
        dx, dy = x - truth[:, 1], y - truth[:, 2]
        ranges, bearings = np.hypot(dx, dy), wrapped(np.arctan2(dy, dx) - truth[:, 3])
        seen = (ranges <= reach) & (abs(bearings) <= field_of_view / 2)
        rows = np.empty((seen.sum(), 4), object if isinstance(subject, str) else float)
        rows[:, 0], rows[:, 1] = truth[seen, 0], subject
        rows[:, 2] = rng.normal(ranges[seen], np.hypot(range_noise, range_share * ranges[seen]))
        rows[:, 3] = wrapped(rng.normal(bearings[seen], bearing_noise))
        parts.append(rows)
    readings = np.concatenate(parts)
    return readings[np.argsort(readings[:, 0], kind="stable")]
