"""Driving and sighting for particles that each carry an extended Kalman filter.

A particle is one row of numbers. Its filter holds the pose and the biases of the odometry and
the sensor. What is not Gaussian is drawn: noise levels, outliers, bumps and jumps.
"""

import math
from typing import NamedTuple

from latens.arrays import Floats
from latens.jit import inlined, kernel
from latens.particle.kernels import wrap

X, Y, HEADING, SPEED_GAIN, TURN_GAIN, DRIFT, DRAG, RANGE_GAIN, RANGE_BEND, MOUNT = range(10)
SIZE = 10
"""The filter's mean opens the row, and its covariance follows."""

COVARIANCE = SIZE
LEVELS = COVARIANCE + SIZE * SIZE
RANGE_NOISE, RANGE_SHARE, BEARING_NOISE, SPEED_NOISE, TURN_NOISE, SLIP = range(LEVELS, LEVELS + 6)
N_LEVELS = 6
NORMALS = LEVELS + N_LEVELS
"""Three normal variates, which turn the filter's Gaussian into one drawn pose."""
OUTLIER_RATE, UNSEEN_FOR, N_SIGHTINGS, EVENT = range(NORMALS + 3, NORMALS + 7)
_GHOST_OF, _GHOST_AT, _GHOST_VARIANCE = range(EVENT + 1, EVENT + 7, 2)
"""Pairs: the landmark of the latest outlier, where that seemed to be, and how surely."""
_GHOST_CHANCE = EVENT + 7
WIDTH = _GHOST_CHANCE + 1

LOST, FOUND, JUMPED, BUMPED, DROVE = range(5)
"""Events. A particle is lost until its first sighting, at which it is found."""

_LARGEST_TURN, _MOST_PIECES = 0.25, 256
_SIDEWAYS, _AT_REST = 0.1, 0.01
"""Shares of the variance of forward motion: across it, and while standing."""
_WIDE_CHANCE, _WIDE_VARIANCE = 0.05, 16.0
LEAST_OUTLIER_RATE, _OUTLIER_MEMORY = 0.02, 200
_GHOST_AGAIN, _GHOST_STAYS, _GHOST_SECONDS = 0.5, 0.97, 30.0
_ARC = 0.1
"""The standard deviation, in radians, of a new particle along its circle round a landmark."""
_BUMP_RATE, BUMP_SHIFT, BUMP_TURN = 2e-3, 0.05, 0.2
_FIRST_JITTER, _LEAST_JITTER = 0.4, 0.02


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
def _at(i: int, j: int) -> int:
    return COVARIANCE + i * SIZE + j


@inlined
def _add(p: Floats, i: int, j: int, value: float) -> None:
    p[_at(i, j)] += value
    p[_at(j, i)] = p[_at(i, j)]


@inlined
def _carry(p: Floats, across: int, along: int, move: tuple[float, ...]) -> None:
    """Multiply the covariance by a move's Jacobian, on the side that the strides choose."""
    dx, dy, cos, sin, ahead, turn, seconds = move
    for k in range(SIZE):
        at = COVARIANCE + k * along
        turned = turn * p[at + TURN_GAIN * across] + seconds * p[at + DRIFT * across]
        further = (
            ahead * p[at + SPEED_GAIN * across]
            + ahead * abs(turn / seconds) * p[at + DRAG * across]
        )
        swung = p[at + HEADING * across] + 0.5 * turned
        p[at + X * across] += cos * further - dy * swung
        p[at + Y * across] += sin * further + dx * swung
        p[at + HEADING * across] += turned


@inlined
def _drive(p: Floats, seconds: float, speed: float, rate: float, cross: Floats) -> None:
    """Along one short arc; backwards in time if `seconds` is negative."""
    ahead, turn = speed * seconds, rate * seconds
    is_moving = speed != 0 or rate != 0
    active = seconds * (1.0 if is_moving else _AT_REST)
    turned = turn * (1 + p[TURN_GAIN]) + active * p[DRIFT]
    chord = ahead * (1 + p[SPEED_GAIN] + abs(rate) * p[DRAG]) * (1 - turned * turned / 24)
    cos, sin = math.cos(p[HEADING] + turned / 2), math.sin(p[HEADING] + turned / 2)
    dx, dy = chord * cos, chord * sin
    p[X], p[Y], p[HEADING] = p[X] + dx, p[Y] + dy, p[HEADING] + turned
    move = (dx, dy, cos, sin, ahead, turn, active)
    _carry(p, SIZE, 1, move)
    _carry(p, 1, SIZE, move)
    if len(cross):
        _carry(cross, SIZE, 1, move)
    forward = p[SPEED_NOISE] ** 2 * abs(active)
    turning = p[TURN_NOISE] ** 2 * abs(active) + p[SLIP] ** 2 * abs(turn)
    sideways = _SIDEWAYS * forward + turning * chord * chord / 3
    _spread(p, cos, sin, forward, sideways, turning * chord / 2, turning)
    p[_GHOST_VARIANCE] += forward
    p[_GHOST_VARIANCE + 1] += turning


@inlined
def _spread(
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
        for i in range(len(x) if seconds else 0):
            p = x[i]
            if p[EVENT] != LOST:
                for _ in range(n_pieces):
                    _drive(p, seconds / n_pieces, speed, rate, crosses[i])
                for k in range(SPEED_GAIN, SIZE):
                    p[_at(k, k)] += world.wander[k] * abs(seconds)
                p[UNSEEN_FOR] += seconds
    for i in range(len(x)):
        x[i, EVENT] = LOST if x[i, EVENT] == LOST else DROVE


@inlined
def _stray_range(world: World, distance: float) -> float:
    """The density of the range of an outlier."""
    return 2 * world.scale / (2 * world.scale + distance) ** 2


@inlined
def _stray(world: World, distance: float, bearing: float) -> float:
    density = _stray_range(world, distance) if distance == distance else 1.0
    return density / math.tau if bearing == bearing else density


@inlined
def _bend(bearing: float) -> float:
    """A camera that reports depth in place of range is short by this share."""
    return min(1 - math.cos(bearing), 0.3) if bearing == bearing else 0.0


@inlined
def _sight(world: World, p: Floats, reading: Floats, u: float, work: Floats) -> tuple[float, bool]:
    """Take in (landmark x, y, range, bearing). Returns its density, and whether it is an outlier.

    The uniform `u` chooses usual noise, wide noise or an outlier; below 0 it forces the first.
    """
    distance, bearing = reading[2], reading[3]
    has_range, has_bearing = distance == distance, bearing == bearing
    dx, dy, bend = reading[0] - p[X], reading[1] - p[Y], _bend(bearing)
    r = max(math.sqrt(dx * dx + dy * dy), 1e-9 * world.scale)
    cos, sin, gain = dx / r, dy / r, _range_gain(p, bearing)
    a, b = work[0], work[1]
    for k in range(SIZE):
        a[k] = r * (p[_at(RANGE_GAIN, k)] + bend * p[_at(RANGE_BEND, k)])
        a[k] = has_range * (a[k] - gain * (cos * p[_at(X, k)] + sin * p[_at(Y, k)]))
        b[k] = (sin * p[_at(X, k)] - cos * p[_at(Y, k)]) / r - p[_at(HEADING, k)] + p[_at(MOUNT, k)]
        b[k] *= has_bearing
    aa = r * (a[RANGE_GAIN] + bend * a[RANGE_BEND]) - gain * (cos * a[X] + sin * a[Y])
    ab = has_bearing * ((sin * a[X] - cos * a[Y]) / r - a[HEADING] + a[MOUNT])
    bb = (sin * b[X] - cos * b[Y]) / r - b[HEADING] + b[MOUNT]
    # The circle of equal range curves away from the straight line that the filter assumes.
    across = sin * sin * p[_at(X, X)] - 2 * sin * cos * p[_at(X, Y)] + cos * cos * p[_at(Y, Y)]
    aa = aa + 0.5 * (across / r) ** 2 if has_range else 1 / math.tau
    bb = bb if has_bearing else 1 / math.tau
    miss_a = distance - r * gain if has_range else 0.0
    miss_b = wrap(bearing - math.atan2(dy, dx) + p[HEADING] - p[MOUNT]) if has_bearing else 0.0
    noise_a = has_range * (p[RANGE_NOISE] ** 2 + (p[RANGE_SHARE] * r) ** 2)
    noise_b = has_bearing * p[BEARING_NOISE] ** 2
    wide_a, wide_b = aa + _WIDE_VARIANCE * noise_a, bb + _WIDE_VARIANCE * noise_b
    aa, bb, rate = aa + noise_a, bb + noise_b, p[OUTLIER_RATE]
    usual = (1 - rate) * (1 - _WIDE_CHANCE) * _normal(miss_a, miss_b, aa, ab, bb)
    wide = (1 - rate) * _WIDE_CHANCE * _normal(miss_a, miss_b, wide_a, ab, wide_b)
    density = usual + wide + rate * _stray(world, distance, bearing)
    is_haunted = p[_GHOST_OF] == reading[0] and p[_GHOST_OF + 1] == reading[1]
    drawn, chance = (
        u * density,
        p[_GHOST_CHANCE] if is_haunted and has_range and has_bearing else 0.0,
    )
    if chance > 0:
        plain = (1 - chance) * density
        density = plain + chance * _follow_ghost(p, distance, bearing, noise_a, noise_b)
        if u * density >= plain:
            return density, True
        drawn, p[_GHOST_CHANCE] = u * density / (1 - chance), 0.0
    is_outlier = drawn >= usual + wide
    p[OUTLIER_RATE] = max(rate + (is_outlier - rate) / _OUTLIER_MEMORY, LEAST_OUTLIER_RATE)
    if is_outlier:
        if has_range and has_bearing:
            p[_GHOST_OF], p[_GHOST_OF + 1], p[_GHOST_CHANCE] = reading[0], reading[1], _GHOST_AGAIN
            _place_ghost(p, distance, bearing, noise_a, noise_b)
        return density, True
    if drawn >= usual:
        aa, bb = wide_a, wide_b
    # The bearing's part that the range does not explain makes a second, independent update.
    slope = ab / aa
    root_a, root_b = 1 / math.sqrt(aa), 1 / math.sqrt(bb - slope * ab)
    for k in range(SIZE):
        a[k], b[k] = a[k] * root_a, (b[k] - slope * a[k]) * root_b
    for i in range(SIZE):
        p[i] += a[i] * miss_a * root_a + b[i] * (miss_b - slope * miss_a) * root_b
        own_a, own_b = a[i], b[i]
        for j in range(SIZE):
            p[_at(i, j)] -= own_a * a[j] + own_b * b[j]
    return density, False


@inlined
def _place_ghost(p: Floats, distance: float, bearing: float, along: float, across: float) -> None:
    r, direction = distance / _range_gain(p, bearing), p[HEADING] + bearing - p[MOUNT]
    p[_GHOST_AT], p[_GHOST_AT + 1] = p[X] + r * math.cos(direction), p[Y] + r * math.sin(direction)
    p[_GHOST_VARIANCE], p[_GHOST_VARIANCE + 1] = along, across


@inlined
def _follow_ghost(
    p: Floats, distance: float, bearing: float, noise_a: float, noise_b: float
) -> float:
    """The density of a reading if it is of the same wrong thing as the last, which it then tracks.

    A misread tag gives a run of readings that agree. Only a jump could explain them otherwise.
    """
    dx, dy = p[_GHOST_AT] - p[X], p[_GHOST_AT + 1] - p[Y]
    miss_a = distance - math.sqrt(dx * dx + dy * dy) * _range_gain(p, bearing)
    miss_b = wrap(bearing - math.atan2(dy, dx) + p[HEADING] - p[MOUNT])
    aa, bb = p[_GHOST_VARIANCE] + noise_a, p[_GHOST_VARIANCE + 1] + noise_b
    left_a, left_b = noise_a / aa, noise_b / bb
    seen = distance - left_a * miss_a, bearing - left_b * miss_b
    _place_ghost(p, seen[0], seen[1], (1 - left_a) * noise_a, (1 - left_b) * noise_b)
    p[_GHOST_CHANCE] = _GHOST_STAYS
    wide = _normal(miss_a, miss_b, _WIDE_VARIANCE * aa, 0.0, _WIDE_VARIANCE * bb)
    return (1 - _WIDE_CHANCE) * _normal(miss_a, miss_b, aa, 0.0, bb) + _WIDE_CHANCE * wide


@inlined
def _range_gain(p: Floats, bearing: float) -> float:
    return float(max(1 + p[RANGE_GAIN] + _bend(bearing) * p[RANGE_BEND], 0.1))


@inlined
def _normal(a: float, b: float, aa: float, ab: float, bb: float) -> float:
    determinant = aa * bb - ab * ab
    if not determinant > 0:
        return 0.0
    square = (a * a * bb - 2 * a * b * ab + b * b * aa) / determinant
    return math.exp(-0.5 * square) / (math.tau * math.sqrt(determinant))


@inlined
def _sight_all(
    world: World, p: Floats, readings: Floats, skipped: int, uniforms: Floats, work: Floats
) -> tuple[float, int]:
    score, n_outliers = 0.0, 0
    for k in range(len(readings)):
        if k != skipped:
            density, is_outlier = _sight(world, p, readings[k], uniforms[k], work)
            score, n_outliers = score + math.log(density), n_outliers + is_outlier
    return score, n_outliers


@inlined
def _prior(world: World, x: float, y: float) -> float:
    """Even within bounds; without any, a Student t with two degrees of freedom round the map."""
    left, right, low, high = world.area[0], world.area[1], world.area[2], world.area[3]
    if world.is_bounded:
        return float((left <= x <= right and low <= y <= high) / ((right - left) * (high - low)))
    square = ((x - (left + right) / 2) ** 2 + (y - (low + high) / 2) ** 2) / world.scale**2
    return float(1 / (math.tau * world.scale**2 * (1 + square / 2) ** 2))


@inlined
def _land(world: World, p: Floats, reading: Floats, u: float, v: float, work: Floats) -> float:
    """Put a particle where it would make this reading. Returns the log of the importance weight."""
    distance, bearing, weight = reading[2], reading[3], 1 - p[OUTLIER_RATE]
    gain, p[_GHOST_CHANCE] = _range_gain(p, bearing), 0.0
    if distance == distance:
        r, weight = distance / gain, weight / gain
        # Vague, so that the reading alone sets it, along with its links to the biases.
        along = 100 * (r * r + p[RANGE_NOISE] ** 2)
    else:
        r = 2 * world.scale * v / (1 - v)
        along, weight = (_ARC * r) ** 2, weight / _stray_range(world, r)
    turning = 100.0
    if bearing != bearing:
        bearing, turning, weight = math.tau * v, _ARC**2, weight * math.tau
    cos, sin = math.cos(math.tau * u), math.sin(math.tau * u)
    p[X], p[Y] = reading[0] - r * cos, reading[1] - r * sin
    p[HEADING] = math.tau * u - bearing + p[MOUNT]
    for i in range(SPEED_GAIN):
        for j in range(SIZE):
            p[_at(i, j)] = p[_at(j, i)] = 0.0
    _spread(p, cos, sin, along, (_ARC * r) ** 2, -r * _ARC**2, turning + _ARC**2)
    _sight(world, p, reading, -1.0, work)
    return math.log(
        weight * r * _prior(world, p[X], p[Y]) + 1e-300 * _stray(world, distance, bearing)
    )


@inlined
def _copy(source: Floats, target: Floats) -> None:
    for k in range(WIDTH):
        target[k] = source[k]


@kernel
def sight(
    world: World,
    x: Floats,
    readings: Floats,
    normals: Floats,
    uniforms: Floats,
    work: Floats,
    scores: Floats,
) -> None:
    """Update each particle by the readings of one moment, and write its log-weight.

    A particle tries a bump or a jump far more often than the model expects, above all if the
    readings do not suit it, and its weight makes up for that. `normals` is (n, N_LEVELS + 3),
    `uniforms` (n, 4 + 2 readings) and `work` (3, WIDTH).
    """
    n_readings, before = len(readings), work[2]
    for i in range(len(x)):
        p, u = x[i], uniforms[i]
        jitter = max(_FIRST_JITTER / math.sqrt(1 + p[N_SIGHTINGS]), _LEAST_JITTER)
        for k in range(N_LEVELS):
            level = p[LEVELS + k] * math.exp(jitter * normals[i, k])
            p[LEVELS + k] = min(max(level, world.levels[0, k]), world.levels[1, k])
        for k in range(3):
            p[NORMALS + k] = normals[i, N_LEVELS + k]
        is_lost, elapsed = p[EVENT] == LOST, p[UNSEEN_FOR]
        jump = -0.5 * math.expm1(-2 * world.jump_rate * elapsed)
        bump = -0.25 * math.expm1(-4 * _BUMP_RATE * elapsed)
        p[UNSEEN_FOR], p[N_SIGHTINGS] = 0.0, p[N_SIGHTINGS] + 1
        p[_GHOST_CHANCE] *= math.exp(-elapsed / _GHOST_SECONDS)
        _copy(p, before)
        if is_lost:
            # It stays lost if all that it sees are outliers.
            score, jump, bump, stay, try_jump, try_bump = 0.0, 1.0, 0.0, 1.0, 0.95, 0.0
            for k in range(n_readings):
                score += math.log(p[OUTLIER_RATE] * _stray(world, readings[k, 2], readings[k, 3]))
        else:
            score, n_outliers = _sight_all(world, p, readings, -1, u[4:], work)
            stay, doubt = 1 - jump - bump, n_outliers / n_readings
            try_jump = (jump > 0) * max(0.002, 0.5 * doubt)
            try_bump = (bump > 0) * max(0.01, 0.2 * doubt)
        again = u[4 + n_readings :]
        if u[0] < try_jump:
            _copy(before, p)
            anchor = int(u[1] * n_readings)
            score = _land(world, p, readings[anchor], u[2], u[3], work) + math.log(jump / try_jump)
            score += _sight_all(world, p, readings, anchor, again, work)[0]
            p[EVENT] = FOUND if is_lost else JUMPED
        elif u[0] < try_jump + try_bump:
            _copy(before, p)
            shift = (BUMP_SHIFT * world.scale) ** 2
            _spread(p, 1.0, 0.0, shift, shift, 0.0, BUMP_TURN**2)
            score = _sight_all(world, p, readings, -1, again, work)[0] + math.log(bump / try_bump)
            p[EVENT] = BUMPED
        else:
            score += math.log(stay / (1 - try_jump - try_bump))
        scores[i] = score


@kernel
def draw_poses(x: Floats, out: Floats) -> None:
    """One pose from each particle's Gaussian, by its Cholesky factor."""
    for i in range(len(x)):
        p = x[i]
        a, b, c = p[NORMALS], p[NORMALS + 1], p[NORMALS + 2]
        xx = math.sqrt(max(p[_at(X, X)], 1e-300))
        yx, hx = p[_at(Y, X)] / xx, p[_at(HEADING, X)] / xx
        yy = math.sqrt(max(p[_at(Y, Y)] - yx * yx, 1e-12 * p[_at(Y, Y)], 1e-300))
        hy = (p[_at(HEADING, Y)] - hx * yx) / yy
        hh = math.sqrt(max(p[_at(HEADING, HEADING)] - hx * hx - hy * hy, 0.0))
        out[i, X], out[i, Y] = p[X] + xx * a, p[Y] + yx * a + yy * b
        out[i, HEADING] = wrap(p[HEADING] + hx * a + hy * b + hh * c)
