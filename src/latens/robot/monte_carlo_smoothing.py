"""The whole track in hindsight: a Rauch-Tung-Striebel pass along a few particles' ancestries."""

import numpy as np

from latens import checks
from latens.arrays import Floats, Ints
from latens.parameters import wrapped
from latens.particle.resampling import systematic
from latens.particle.run import Run
from latens.robot import monte_carlo_kernels as k
from latens.robot.monte_carlo_model import calibration
from latens.robot.monte_carlo_sight_kernels import BUMP_SHIFT, BUMP_TURN

_N_LINES = 8
"""Ancestries soon merge, and each carries a whole Gaussian, so a few are enough."""


def smooth(run: Run, rows: Ints) -> tuple[Floats, Floats, dict[str, float]]:
    """The pose's means and covariances at `rows`, and the final calibration."""
    legs = [step.input for step in run.steps.of(0)]
    means, covariances = np.empty((len(legs), _N_LINES, 3)), np.empty((len(legs), _N_LINES, 3, 3))
    lines, world = _ancestries(run), run.calls.model.world
    later = lines[-1].copy() if legs else np.empty(0)
    for t in reversed(range(len(legs))):
        if t < len(legs) - 1:
            later = _step_back(world, lines[t], lines[t + 1, :, k.EVENT], later, legs[t + 1])
        means[t], covariances[t] = later[:, :3], _covariances(later)[:, :3, :3]
    means, covariances = means[rows], covariances[rows]
    centres = means.mean(1)
    centres[:, 2] = np.angle(np.exp(1j * means[..., 2]).sum(1))
    gaps = means - centres[:, None]
    gaps[..., 2] = wrapped(gaps[..., 2])
    learned = calibration(lines[-1], np.ones(_N_LINES)) if legs else {}
    return centres, covariances.mean(1) + gaps.mT @ gaps / _N_LINES, learned


def _ancestries(run: Run) -> Floats:
    """(T, lines, WIDTH). A first pass finds who they are, so that the second keeps only them."""
    n_steps, parents, cloud = run.data.n_steps, {}, None
    checks.check_size("smoothing", n_steps * _N_LINES * k.WIDTH)
    for t, cloud in run.clouds():
        if cloud.parents is not None:
            parents[t] = cloud.parents.astype(np.int32)
    lines, picks = np.empty((n_steps, _N_LINES, k.WIDTH)), np.empty((n_steps, _N_LINES), np.int64)
    if cloud is not None:
        picks[-1] = systematic(cloud.weights, cloud.mass, _N_LINES, run.random)
    for t in range(n_steps - 1, 0, -1):
        picks[t - 1] = parents[t][picks[t]] if t in parents else picks[t]
    for t, cloud in run.afresh().clouds():
        lines[t] = cloud.x[picks[t]]
    return lines


def _covariances(x: Floats) -> Floats:
    return x[:, k.COVARIANCE : k.LEVELS].reshape(-1, k.SIZE, k.SIZE)


def _step_back(world: k.World, now: Floats, events: Floats, later: Floats, legs: Floats) -> Floats:
    """Filtered particles, revised by their smoothed descendants, to which `events` happened."""
    predicted, cross, revised = now.copy(), now.copy(), now.copy()
    k.drive(world, predicted, legs, cross)
    spread = _covariances(predicted)
    if (bumped := events == k.BUMPED).any():
        shift = BUMP_SHIFT * world.scale
        spread[bumped, :3, :3] += np.diag([shift, shift, BUMP_TURN]) ** 2
    # What follows a jump says nothing of the time before it.
    gains = np.linalg.solve(spread, _covariances(cross)).mT * (events >= k.BUMPED)[:, None, None]
    revised[:, : k.SIZE] += (gains @ (later - predicted)[:, : k.SIZE, None])[..., 0]
    change = gains @ (_covariances(later) - spread) @ gains.mT
    revised[:, k.COVARIANCE : k.LEVELS] += change.reshape(len(now), -1)
    if (lost := now[:, k.EVENT] == k.LOST).any():
        # Before the first sighting there is only the odometry, followed backwards.
        earlier = later[lost]
        k.drive(world, earlier, legs[::-1] * [-1, 1, 1], np.empty((len(earlier), 0)))
        revised[lost] = earlier
    return revised
