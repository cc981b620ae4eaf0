"""Particles that each carry an extended Kalman filter, and how they drive.

A particle is one row of numbers. Its filter holds the pose and the biases of the odometry and
the sensor. What is not Gaussian is drawn: noise levels, outliers, bumps and jumps.
"""

import math
from typing import NamedTuple

from latens.arrays import Floats
from latens.jit import inlined, kernel
from latens.math_kernels import wrap

X, Y, HEADING, SPEED_GAIN, TURN_GAIN, DRIFT, DRAG, DELAY, RANGE_GAIN, RANGE_BEND, MOUNT = range(11)
SIZE = 11
"""The filter's mean opens the row, and its covariance follows."""

COVARIANCE = SIZE
LEVELS = COVARIANCE + SIZE * SIZE
RANGE_NOISE, RANGE_SHARE, BEARING_NOISE, SPEED_NOISE, TURN_NOISE, SLIP = range(LEVELS, LEVELS + 6)
N_LEVELS = 6
NORMALS = LEVELS + N_LEVELS
"""Three normal variates, which turn the filter's Gaussian into one drawn pose."""
OUTLIER_RATE, UNSEEN_FOR, N_SIGHTINGS, EVENT = range(NORMALS + 3, NORMALS + 7)
GHOST_OF, GHOST_AT, GHOST_VARIANCE = range(EVENT + 1, EVENT + 7, 2)
"""Pairs: the landmark of the latest outlier, where that seemed to be, and how surely."""
GHOST_CHANCE = EVENT + 7
_RECENT_RATE = EVENT + 8
"""The turn rate, averaged over the last `_RESPONSE_SECONDS`."""
TRIAL = EVENT + 9
"""For how many more sightings a particle that has jumped is spared in resampling."""
WIDE_RATE = EVENT + 10
"""The share of recent readings that had wide noise; such readings come in spells."""
WIDTH = WIDE_RATE + 1

LOST, FOUND, JUMPED, BUMPED, DROVE = range(5)
"""Events. A particle is lost until its first sighting, at which it is found."""

_LARGEST_TURN, _MOST_PIECES = 0.25, 256
_RESPONSE_SECONDS = 0.2
_SIDEWAYS, _AT_REST = 0.1, 0.01
"""Shares of the variance of forward motion: across it, and while standing."""


class World(NamedTuple):
    scale: float
    """A length that is typical of the map."""
    jump_rate: float
    area: Floats
    """x from, x to, y from, y to."""
    is_bounded: bool
    levels: Floats
    """The least and the largest of each noise level, (2, N_LEVELS)."""
    wander: Floats
    """The variance that each entry of the filter gains in a second."""


@inlined
def entry(i: int, j: int) -> int:
    return COVARIANCE + i * SIZE + j


@inlined
def _add(p: Floats, i: int, j: int, value: float) -> None:
    p[entry(i, j)] += value
    p[entry(j, i)] = p[entry(i, j)]


@inlined
def _carry(p: Floats, across: int, along: int, move: tuple[float, ...]) -> None:
    """Multiply the covariance by a move's Jacobian, on the side that the strides choose."""
    dx, dy, cos, sin, ahead, turn, seconds, late = move
    for k in range(SIZE):
        at = COVARIANCE + k * along
        turned = turn * p[at + TURN_GAIN * across] + seconds * p[at + DRIFT * across]
        turned -= late * p[at + DELAY * across]
        further = (
            ahead * p[at + SPEED_GAIN * across]
            + ahead * abs(turn / seconds) * p[at + DRAG * across]
        )
        swung = p[at + HEADING * across] + 0.5 * turned
        p[at + X * across] += cos * further - dy * swung
        p[at + Y * across] += sin * further + dx * swung
        p[at + HEADING * across] += turned


@inlined
def _drive(
    p: Floats, seconds: float, speed: float, rate: float, response: float, cross: Floats
) -> None:
    """Along one short arc; backwards in time if `seconds` is negative."""
    ahead, turn = speed * seconds, rate * seconds
    is_moving = speed != 0 or rate != 0
    active = seconds * (1.0 if is_moving else _AT_REST)
    late = (rate - p[_RECENT_RATE]) * response
    p[_RECENT_RATE] += late
    turned = turn * (1 + p[TURN_GAIN]) + active * p[DRIFT] - late * p[DELAY]
    chord = ahead * (1 + p[SPEED_GAIN] + abs(rate) * p[DRAG]) * (1 - turned * turned / 24)
    cos, sin = math.cos(p[HEADING] + turned / 2), math.sin(p[HEADING] + turned / 2)
    dx, dy = chord * cos, chord * sin
    p[X], p[Y], p[HEADING] = p[X] + dx, p[Y] + dy, p[HEADING] + turned
    move = (dx, dy, cos, sin, ahead, turn, active, late)
    _carry(p, SIZE, 1, move)
    _carry(p, 1, SIZE, move)
    if len(cross):
        _carry(cross, SIZE, 1, move)
    forward = p[SPEED_NOISE] ** 2 * abs(active)
    turning = p[TURN_NOISE] ** 2 * abs(active) + p[SLIP] ** 2 * abs(turn)
    sideways = _SIDEWAYS * forward + turning * chord * chord / 3
    spread(p, cos, sin, forward, sideways, turning * chord / 2, turning)
    p[GHOST_VARIANCE] += forward
    p[GHOST_VARIANCE + 1] += turning


@inlined
def spread(
    p: Floats, cos: float, sin: float, along: float, across: float, link: float, turning: float
) -> None:
    """Add variances along and across a direction; `link` is between across and the heading."""
    _add(p, X, X, along * cos * cos + across * sin * sin)
    _add(p, Y, Y, along * sin * sin + across * cos * cos)
    _add(p, X, Y, (along - across) * cos * sin)
    _add(p, X, HEADING, -link * sin)
    _add(p, Y, HEADING, link * cos)
    _add(p, HEADING, HEADING, turning)


@kernel
def drive(world: World, x: Floats, legs: Floats, crosses: Floats) -> None:
    """Follow `legs` of (seconds, speed, turn rate).

    The covariance in any row of `crosses` that is not empty is multiplied by the Jacobian.
    """
    for leg in range(len(legs)):
        seconds, speed, rate = legs[leg, 0], legs[leg, 1], legs[leg, 2]
        n_pieces = int(min(abs(seconds * rate) / _LARGEST_TURN + 1, _MOST_PIECES))
        response = -math.expm1(-max(seconds, 0.0) / n_pieces / _RESPONSE_SECONDS)
        for i in range(len(x) if seconds else 0):
            p = x[i]
            if p[EVENT] != LOST:
                for _ in range(n_pieces):
                    _drive(p, seconds / n_pieces, speed, rate, response, crosses[i])
                for k in range(SPEED_GAIN, SIZE):
                    p[entry(k, k)] += world.wander[k] * abs(seconds)
                p[UNSEEN_FOR] += seconds
    for i in range(len(x)):
        x[i, EVENT] = LOST if x[i, EVENT] == LOST else DROVE


@kernel
def draw_poses(x: Floats, out: Floats) -> None:
    """One pose from each particle's Gaussian, by its Cholesky factor."""
    for i in range(len(x)):
        p = x[i]
        a, b, c = p[NORMALS], p[NORMALS + 1], p[NORMALS + 2]
        xx = math.sqrt(max(p[entry(X, X)], 1e-300))
        yx, hx = p[entry(Y, X)] / xx, p[entry(HEADING, X)] / xx
        yy = math.sqrt(max(p[entry(Y, Y)] - yx * yx, 1e-12 * p[entry(Y, Y)], 1e-300))
        hy = (p[entry(HEADING, Y)] - hx * yx) / yy
        hh = math.sqrt(max(p[entry(HEADING, HEADING)] - hx * hx - hy * hy, 0.0))
        out[i, X], out[i, Y] = p[X] + xx * a, p[Y] + yx * a + yy * b
        out[i, HEADING] = wrap(p[HEADING] + hx * a + hy * b + hh * c)
