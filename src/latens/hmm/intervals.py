"""Standard errors and intervals, from the curvature of the log-likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from latens import plotting
from latens.arrays import Array, Floats
from latens.coordinates import Coordinates
from latens.errors import ModelError
from latens.frames import Backend, Origin, frame
from latens.hmm.passes import run
from latens.hmm.tasks import Score
from latens.hmm.trellis import Job
from latens.parameters import Constraint, Known
from latens.progress import Progress

MOST_PARAMETERS = 400

_FALL = 1e-3
"""What the log-likelihood loses over a step of a numerical derivative."""
_LONGEST_RATIO = 0.2
_WELL_CONDITIONED = 1e-3
_SCORE = Score()

Table = dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """Each field maps a parameter's name to an array of that parameter's shape.

    What is not learned has an error of 0, and what the data does not determine one of NaN.
    """

    estimates: Table
    errors: Table
    lower: Table
    upper: Table
    level: float

    def _rows(self) -> dict[str, Array]:
        names = [
            f"{name}{list(place)}"
            for name, values in self.estimates.items()
            for place in np.ndindex(values.shape)
        ]
        tables = (self.estimates, self.errors, self.lower, self.upper)
        flat = [np.concatenate([own.ravel() for own in table.values()]) for table in tables]
        headings = ("parameter", "estimate", "error", "lower", "upper")
        pairs = zip(headings, (np.array(names, object), *flat), strict=True)
        return {heading: values[flat[1] != 0] for heading, values in pairs}

    def to_frame(self, backend: Backend = None) -> Any:
        """A row for each number that was learned."""
        return frame(Origin(), self._rows(), backend)

    def plot(self) -> Any:
        rows = self._rows()
        return plotting.intervals(rows["parameter"], rows["estimate"], rows["lower"], rows["upper"])

    def __repr__(self) -> str:
        rows = self._rows()
        width = max(map(len, [*rows["parameter"], "parameter"]))
        lines = [f"{'parameter':{width}}    estimate       error  {self.level:.0%} interval"]
        lines += [
            f"{name:{width}}  {estimate:10.5g}  {error:10.3g}  {lower:.5g} to {upper:.5g}"
            for name, estimate, error, lower, upper in zip(*rows.values(), strict=True)
        ]
        return "\n".join(lines)


def measure(job: Job, known: Known, level: float) -> Intervals:
    from scipy.special import ndtri

    if not (isinstance(level, float) and 0 < level < 1):
        raise ModelError(f"level must be one number between 0 and 1, not {level!r}")
    of_chain = job.chain.learnable()
    coordinates = Coordinates(of_chain | job.emission.learnable(), known)
    if len(coordinates) > MOST_PARAMETERS:
        raise ModelError(
            f"intervals are for at most {MOST_PARAMETERS} free parameters, and this model has "
            f"{len(coordinates):,}"
        )

    def log_likelihood(point: Floats) -> float:
        changes = coordinates.at(point)
        moves = {name: changes.pop(name) for name in of_chain if name in changes}
        try:
            chain = job.chain.replace(moves) if moves else job.chain
            emission = job.emission.replace(changes) if changes else job.emission
        except ModelError:
            return -np.inf
        return run(Job(chain, emission, *job[2:]), _SCORE).log_likelihood

    with Progress() as progress:
        steps, variances = _principal_steps(coordinates, log_likelihood, progress)
    intervals = Intervals(coordinates.values, {}, {}, {}, level)
    for name, errors in _errors(coordinates, steps, variances).items():
        values, constraint = coordinates.values[name], coordinates.constraints[name]
        with np.errstate(all="ignore"):
            ends = _ends(values, errors, float(ndtri(0.5 + level / 2)), constraint)
        intervals.errors[name] = errors
        intervals.lower[name], intervals.upper[name] = np.where(errors == 0, values, ends)
    return intervals


Objective = Callable[[Floats], float]


def _step_length(fall: Objective, axis: Floats, length: float, longest: float) -> float:
    """A step over which the log-likelihood falls by about `_FALL`, whatever the units."""
    for _ in range(40):
        fallen = abs(fall(length * axis))
        if _FALL / 4 < fallen < 4 * _FALL or (fallen < _FALL and length >= longest):
            break
        length = min(
            longest, length * float(np.clip((_FALL / (fallen or 1e-300)) ** 0.5, 1e-2, 1e2))
        )
    return length


def _curvature(fall: Objective, steps: Floats, progress: Progress) -> Floats:
    matrix = np.diag([fall(step) for step in steps])
    for i in range(len(steps)):
        progress.update("standard errors: parameter {} of {}", i + 1, len(steps))
        for j in range(i):
            both = fall(steps[i] + steps[j])
            matrix[i, j] = matrix[j, i] = (both - matrix[i, i] - matrix[j, j]) / 2
    return matrix


def _principal_steps(
    coordinates: Coordinates, log_likelihood: Objective, progress: Progress
) -> tuple[Floats, Floats]:
    """Steps (rows) whose multiples are uncorrelated, and their variances; NaN where flat."""
    axes, is_ratio = np.eye(len(coordinates)), coordinates.is_logarithmic
    peak = log_likelihood(np.zeros(len(axes)))
    noise = 1e-13 * (abs(peak) + 1e3)

    def fall(step: Floats) -> float:
        return 2 * peak - log_likelihood(step) - log_likelihood(-step)

    sizes = 1e-3 * coordinates.guess_sizes()
    longest = np.where(is_ratio, _LONGEST_RATIO, 1e30 * sizes)
    steps = axes * [_step_length(fall, *own) for own in zip(axes, sizes, longest, strict=True)]
    # A parameter at the edge of its range, or without effect, is held where it is.
    is_curved = np.array([noise < fall(step) < np.inf for step in steps], bool)
    flat, steps = steps[~is_curved], steps[is_curved]
    for attempts_left in range(2, -1, -1):
        curvature = np.nan_to_num(_curvature(fall, steps, progress), posinf=1e6)
        units = np.sqrt(np.maximum(curvature.diagonal(), noise))
        values, vectors = np.linalg.eigh(curvature / units / units[:, None])
        steps = vectors.T / units @ steps
        lengths = np.sqrt(_FALL / np.maximum(abs(values), 1e-6))
        lengths = np.minimum(lengths, _LONGEST_RATIO / abs(steps * is_ratio).max(1, initial=1e-300))
        steps, values = steps * lengths[:, None], values * lengths**2
        # Where parameters make up for each other, the small curvatures are measured again.
        if (values / lengths**2).min(initial=1) > _WELL_CONDITIONED or not attempts_left:
            break
    variances = np.where(values > 100 * noise, 1 / np.maximum(values, noise), np.nan)
    return np.vstack([steps, flat]), np.append(variances, np.full(len(flat), np.nan))


def _errors(coordinates: Coordinates, steps: Floats, variances: Floats) -> Table:
    """The delta method."""
    squares = {name: np.zeros(values.shape) for name, values in coordinates.values.items()}
    unbounded = {name: np.zeros(values.shape) for name, values in coordinates.values.items()}
    for step, variance in zip(steps, variances, strict=True):
        high, low = coordinates.at(step / 8), coordinates.at(-step / 8)
        for name in high:
            change = 4 * (high[name] - low[name])
            if np.isnan(variance):
                unbounded[name] += change**2
            else:
                squares[name] += variance * change**2
    # A flat direction makes unknown whatever it moves noticeably.
    return {
        name: np.where(unbounded[name] > 1e-6 * own, np.nan, np.sqrt(own))
        for name, own in squares.items()
    }


def _ends(values: Floats, errors: Floats, z: float, constraint: Constraint) -> Floats:
    """On the scale where each kind of estimate is closest to normal."""
    reach = z * errors * np.reshape([-1, 1], (2,) + (1,) * values.ndim)
    if constraint in ("probability", "simplex"):
        # Wilson's interval, for the number of trials that would give this error.
        pull = (z * errors) ** 2 / np.maximum(values * (1 - values), 1e-300)
        half = np.sign(reach) * np.sqrt(reach**2 + pull**2 / 4)
        return np.asarray(np.clip((values + pull / 2 + half) / (1 + pull), 0, 1))
    is_positive: Any = constraint in ("positive", "non-negative")
    if constraint == "covariance":
        is_positive = np.eye(values.shape[-1], dtype=bool)
    return np.asarray(np.where(is_positive, values * np.exp(reach / values), values + reach))
