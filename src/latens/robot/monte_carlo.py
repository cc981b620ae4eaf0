"""Monte Carlo localisation: a robot's pose from its odometry and its readings of landmarks."""

import math
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from latens import checks, moments, storage
from latens.arrays import Floats, Ints, Seed
from latens.errors import ModelError
from latens.particle import ParticleFilter, results
from latens.particle.calls import Calls
from latens.particle.cloud import Cloud
from latens.particle.generator import seeded
from latens.particle.resampling import systematic
from latens.particle.run import Run
from latens.robot import monte_carlo_simulation as simulation
from latens.robot import monte_carlo_smoothing as smoothing
from latens.robot.monte_carlo_checks import warn
from latens.robot.monte_carlo_log import Landmarks, Log, read_landmarks
from latens.robot.monte_carlo_model import POSE, LandmarkRobot, calibration, warn_if_implausible
from latens.robot.monte_carlo_online import OnlineLocalizer

_SNAPSHOT_PARTICLES = 300


class Snapshots(NamedTuple):
    """Thinned clouds, at evenly spaced times of a track."""

    times: Floats
    """(N,)"""
    rows: Ints
    """Those of the track, (N,)."""
    poses: Floats
    """Equally likely draws of (x, y, theta), (N, at most 300, 3)."""


class Track(moments.Posterior):
    """The pose (x, y, theta) at some times."""

    n_skipped: int
    """The readings that were not of a landmark, or had neither range nor bearing."""
    calibration: dict[str, float]
    """The noise levels and biases, as learned by the end of the log."""

    @property
    def times(self) -> Floats:
        return np.asarray(self.data.times)


class FilteredTrack(Track, results.Posterior):
    """The pose at some times, given the log up to each."""

    snapshots: Snapshots


class MonteCarloLocalizer(checks.Frozen, storage.Savable):
    """Finds a wheeled robot among known landmarks, and finds it again if it is carried off.

    `landmarks` is a frame (subject, x, y), or maps each subject to (x, y). `start` is the pose
    (x, y, theta) at the start of the log, if known. `bounds` (x from, x to, y from, y to) says
    where the robot may start or be put down. `jump_rate` is how often a second that happens.

    The noise settings are standard deviations, and are learned from the log unless given: of one
    range and one bearing, and of the distance and the heading after a second of driving.

    The verbs take `odometry` with the columns (time, v, omega), each command holding until the
    next, and `readings` with (time, subject, range, bearing). Times are in seconds, and angles
    in radians, anticlockwise.

    >>> localizer = MonteCarloLocalizer({"door": (0, 0), "desk": (6, 1), "lamp": (2, 5)})
    >>> log = localizer.sample(30, rng=0)
    >>> track = localizer.filter(log.odometry, log.readings)
    >>> bool(abs(track.means[-1] - log.truth[-1, 1:]).max() < 0.2)
    True
    """

    start: Floats | None
    bounds: Floats | None
    jump_rate: float
    _landmarks: Landmarks
    _noise: dict[str, float | None]
    _filter: ParticleFilter

    def __init__(
        self,
        landmarks: Any,
        n_particles: int = 500,
        rng: Seed = 0,
        *,
        start: ArrayLike | None = None,
        bounds: ArrayLike | None = None,
        range_noise: float | None = None,
        bearing_noise: float | None = None,
        speed_noise: float | None = None,
        turn_noise: float | None = None,
        jump_rate: float = 1e-6,
    ) -> None:
        places = read_landmarks(landmarks)
        noise = {"range_noise": range_noise, "bearing_noise": bearing_noise}
        noise |= {"speed_noise": speed_noise, "turn_noise": turn_noise}
        noise = {name: None if sd is None else _positive(name, sd) for name, sd in noise.items()}
        pose = _vector("start", start, POSE)
        area = _vector("bounds", bounds, ("x from", "x to", "y from", "y to"))
        if area is not None and not (area[::2] < area[1::2]).all():
            raise ModelError(
                f"bounds {area.tolist()} enclose nothing; give x from, x to, y from, y to"
            )
        jump_rate = checks.non_negative("jump_rate", jump_rate)
        robot: Any = LandmarkRobot(np.array([*places.values()]), noise, jump_rate, pose, area)
        vars(self).update(_landmarks=places, start=pose, bounds=area, _noise=noise)
        vars(self).update(jump_rate=jump_rate, _filter=ParticleFilter(robot, n_particles, rng))

    @property
    def landmarks(self) -> Landmarks:
        return MappingProxyType(self._landmarks)

    @property
    def n_particles(self) -> int:
        return self._filter.n_particles

    def filter(
        self, odometry: Any, readings: Any, times: Any = None, *, snapshots: int = 0
    ) -> FilteredTrack:
        """The pose at `times`, given the log up to each; by default at every time in the log.

        `snapshots` is the most clouds to keep, for an animation.
        """
        return self._filtered(Log(self.landmarks, odometry, readings, times), snapshots)

    def smooth(self, odometry: Any, readings: Any, times: Any = None) -> Track:
        """The pose at `times`, given the whole log. Its quantiles are those of a Gaussian."""
        run = self._run(log := Log(self.landmarks, odometry, readings, times), 3)
        means, covariances, learned = smoothing.smooth(run, log.rows)
        track = Track(means, covariances, POSE, log.wanted, run.log_likelihood)
        track.n_skipped, track.calibration = log.n_skipped, learned
        warn_if_implausible(learned, 2)
        return track

    def forecast(self, odometry: Any, readings: Any, seconds: Any = 1.0) -> FilteredTrack:
        """The pose at each of `seconds` after the last reading; `odometry` may run on past that."""
        return self._filtered(Log(self.landmarks, odometry, readings, seconds, ahead=True), 0)

    def log_likelihood(self, odometry: Any, readings: Any) -> float:
        """An estimate of log p(readings | odometry)."""
        run = self._run(Log(self.landmarks, odometry, readings, ()), 3)
        for _ in run.clouds():
            pass
        return run.log_likelihood

    def sample(
        self,
        seconds: float,
        rng: Seed = None,
        *,
        rate: float = 5.0,
        speed: float | None = None,
        reach: float | None = None,
        field_of_view: float = 2 * math.pi,
    ) -> simulation.SimulatedLog:
        """The log of a robot that wanders the map, with `rate` rows a second.

        It reads each landmark within `reach` and `field_of_view`. Noise that is not set is typical.
        """
        robot, random = self._filter.model, checks.generator(rng)
        n_steps = int(checks.non_negative("seconds", seconds) * _positive("rate", rate)) + 1
        checks.check_size("this log", n_steps * (7 + 4 * len(self.landmarks)))
        speed = robot.world.scale / 20 if speed is None else _positive("speed", speed)
        reach = math.inf if reach is None else _positive("reach", reach)
        view = _positive("field_of_view", field_of_view)
        odometry, truth = simulation.wander(
            robot, np.arange(n_steps) / rate, speed, self.start, random
        )
        readings = simulation.look(robot, self.landmarks, truth, reach, view, random)
        return simulation.SimulatedLog(odometry, readings, truth)

    def online(self, lag: int) -> OnlineLocalizer:
        """The filter that a `Tracker` drives."""
        if lag:
            raise ModelError("a MonteCarloLocalizer is tracked without a lag; use smooth on a log")
        pf = self._filter
        return OnlineLocalizer(pf.cloud(Calls(pf.model), seeded(pf.seed())), self._landmarks)

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        run = {"n_particles": self.n_particles, "rng": self._filter.saved_rng()}
        places = {"start": self.start, "bounds": self.bounds, "jump_rate": self.jump_rate}
        return {"landmarks": dict(self.landmarks), **run, **places, **self._noise}

    def __repr__(self) -> str:
        return f"MonteCarloLocalizer({len(self.landmarks)} landmarks, {self.n_particles} particles)"

    def _run(self, log: Log, depth: int) -> Run:
        warn(log.notes, depth)
        return Run(self._filter, log, self._filter.seed())

    def _filtered(self, log: Log, n_snapshots: int) -> FilteredTrack:
        run, times = self._run(log, 4), np.asarray(log.wanted.times)
        shown = _evenly_spaced(times, checks.whole_number("snapshots", n_snapshots, 0))
        slots = {step: slot for slot, step in enumerate(log.rows[shown].tolist())}
        size, thinning = min(self.n_particles, _SNAPSHOT_PARTICLES), np.random.default_rng(0)
        poses, learned = np.empty((len(shown), size, 3)), {}

        def watch(step: int, cloud: Cloud) -> None:
            if step in slots:
                picks = systematic(cloud.weights, cloud.mass, size, thinning)
                poses[slots[step]] = run.calls.reported(cloud.x, step)[picks]
            if step == log.data.n_steps - 1:
                learned.update(calibration(cloud.x, cloud.weights))

        track = FilteredTrack(
            run.summary((), watch).take(log.rows),
            partial(run.again, log.rows),
            POSE,
            log.wanted,
            run.trace(log.rows),
        )
        track.n_skipped, track.calibration = log.n_skipped, learned
        track.snapshots = Snapshots(times[shown], shown, poses)
        warn_if_implausible(learned, 3)
        return track


def _evenly_spaced(times: Floats, n: int) -> Ints:
    """The rows of up to `n` different times, the last among them."""
    distinct, rows = np.unique(times, return_index=True)
    if n >= len(rows):
        return rows
    targets = np.linspace(distinct[-1], distinct[0], n)
    return np.asarray(rows[np.unique(distinct.searchsorted(targets))])


def _positive(name: str, value: float) -> float:
    if checks.non_negative(name, value) == 0:
        raise ModelError(f"{name} must be above 0")
    return float(value)


def _vector(name: str, values: ArrayLike | None, parts: tuple[str, ...]) -> Floats | None:
    if values is None:
        return None
    vector = checks.numbers_of(name, values, 1, 2).ravel()
    if len(vector) != len(parts):
        raise ModelError(f"{name} has {len(vector)} numbers, but must be ({', '.join(parts)})")
    return vector
