"""What the readings of one moment do to a particle: outliers, updates, bumps and jumps."""

import math

from latens.arrays import Floats
from latens.jit import inlined, kernel
from latens.math_kernels import wrap
from latens.robot.monte_carlo_kernels import (
    BEARING_NOISE,
    BUMPED,
    EVENT,
    FOUND,
    GHOST_AT,
    GHOST_CHANCE,
    GHOST_OF,
    GHOST_VARIANCE,
    HEADING,
    JUMPED,
    LEVELS,
    LOST,
    MOUNT,
    N_LEVELS,
    N_SIGHTINGS,
    NORMALS,
    OUTLIER_RATE,
    RANGE_BEND,
    RANGE_GAIN,
    RANGE_NOISE,
    RANGE_SHARE,
    SIZE,
    SPEED_GAIN,
    TRIAL,
    UNSEEN_FOR,
    WIDE_RATE,
    WIDTH,
    World,
    X,
    Y,
    entry,
    spread,
)

_WIDE_CHANCE, _WIDE_VARIANCE, _WIDE_MEMORY = 0.02, 16.0, 4
LEAST_OUTLIER_RATE, _OUTLIER_MEMORY = 0.02, 200
_GHOST_AGAIN, _GHOST_STAYS, _GHOST_FADES, _GHOST_SECONDS = 0.5, 0.97, 0.85, 30.0
_TRIAL_SIGHTINGS = 8
_ARC = 0.1
"""The standard deviation, in radians, of a new particle along its circle round a landmark."""
_BUMP_RATE, BUMP_SHIFT, BUMP_TURN = 2e-3, 0.05, 0.2
_FIRST_JITTER, _LEAST_JITTER = 0.4, 0.02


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
        a[k] = r * (p[entry(RANGE_GAIN, k)] + bend * p[entry(RANGE_BEND, k)])
        a[k] = has_range * (a[k] - gain * (cos * p[entry(X, k)] + sin * p[entry(Y, k)]))
        b[k] = (
            (sin * p[entry(X, k)] - cos * p[entry(Y, k)]) / r
            - p[entry(HEADING, k)]
            + p[entry(MOUNT, k)]
        )
        b[k] *= has_bearing
    aa = r * (a[RANGE_GAIN] + bend * a[RANGE_BEND]) - gain * (cos * a[X] + sin * a[Y])
    ab = has_bearing * ((sin * a[X] - cos * a[Y]) / r - a[HEADING] + a[MOUNT])
    bb = (sin * b[X] - cos * b[Y]) / r - b[HEADING] + b[MOUNT]
    # The circle of equal range curves away from the straight line that the filter assumes.
    across = (
        sin * sin * p[entry(X, X)] - 2 * sin * cos * p[entry(X, Y)] + cos * cos * p[entry(Y, Y)]
    )
    aa = aa + 0.5 * (across / r) ** 2 if has_range else 1 / math.tau
    bb = bb if has_bearing else 1 / math.tau
    miss_a = distance - r * gain if has_range else 0.0
    miss_b = wrap(bearing - math.atan2(dy, dx) + p[HEADING] - p[MOUNT]) if has_bearing else 0.0
    noise_a = has_range * (p[RANGE_NOISE] ** 2 + (p[RANGE_SHARE] * r) ** 2)
    noise_b = has_bearing * p[BEARING_NOISE] ** 2
    wide_a, wide_b = aa + _WIDE_VARIANCE * noise_a, bb + _WIDE_VARIANCE * noise_b
    aa, bb, rate = aa + noise_a, bb + noise_b, p[OUTLIER_RATE]
    is_whole = has_range and has_bearing
    is_haunted = is_whole and p[GHOST_OF] == reading[0] and p[GHOST_OF + 1] == reading[1]
    chance = p[GHOST_CHANCE] if is_haunted else 0.0
    real = (1 - rate) * (1 - chance)
    # A spell must tend to end, or wide noise on a small level could pass for the usual noise.
    wide_chance = _WIDE_CHANCE + 0.4 * p[WIDE_RATE]
    usual = real * (1 - wide_chance) * _normal(miss_a, miss_b, aa, ab, bb)
    wide = real * wide_chance * _normal(miss_a, miss_b, wide_a, ab, wide_b)
    stray = rate * _stray(world, distance, bearing)
    density = usual + wide + stray
    if chance > 0:
        ghostly, seen = _ghost(p, distance, bearing, noise_a, noise_b)
        density += (1 - rate) * chance * ghostly
        if u * density >= usual + wide + stray:
            _place_ghost(p, reading, _GHOST_STAYS, seen)
            return density, True
    drawn = u * density
    is_outlier = drawn >= usual + wide
    p[OUTLIER_RATE] = max(rate + (is_outlier - rate) / _OUTLIER_MEMORY, LEAST_OUTLIER_RATE)
    if is_outlier:
        # The likelier a ghost, the more particles keep it in spite of another outlier.
        p[GHOST_CHANCE] *= _GHOST_FADES
        if is_whole and drawn - usual - wide >= stray * p[GHOST_CHANCE]:
            _place_ghost(p, reading, _GHOST_AGAIN, (distance, bearing, noise_a, noise_b))
        return density, True
    p[GHOST_CHANCE] -= chance
    p[WIDE_RATE] += ((drawn >= usual) - p[WIDE_RATE]) / _WIDE_MEMORY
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
            p[entry(i, j)] -= own_a * a[j] + own_b * b[j]
    return density, False


@inlined
def _place_ghost(p: Floats, reading: Floats, chance: float, seen: tuple[float, ...]) -> None:
    distance, bearing, p[GHOST_VARIANCE], p[GHOST_VARIANCE + 1] = seen
    r, direction = distance / _range_gain(p, bearing), p[HEADING] + bearing - p[MOUNT]
    p[GHOST_AT], p[GHOST_AT + 1] = p[X] + r * math.cos(direction), p[Y] + r * math.sin(direction)
    p[GHOST_OF], p[GHOST_OF + 1], p[GHOST_CHANCE] = reading[0], reading[1], chance


@inlined
def _ghost(
    p: Floats, distance: float, bearing: float, noise_a: float, noise_b: float
) -> tuple[float, tuple[float, ...]]:
    """A reading's density if it is of the same wrong thing as before, and where that then is.

    A misread tag gives a run of readings that agree. Only a jump could explain them otherwise.
    """
    dx, dy = p[GHOST_AT] - p[X], p[GHOST_AT + 1] - p[Y]
    miss_a = distance - math.sqrt(dx * dx + dy * dy) * _range_gain(p, bearing)
    miss_b = wrap(bearing - math.atan2(dy, dx) + p[HEADING] - p[MOUNT])
    aa, bb = p[GHOST_VARIANCE] + noise_a, p[GHOST_VARIANCE + 1] + noise_b
    left_a, left_b = noise_a / aa, noise_b / bb
    seen = distance - left_a * miss_a, bearing - left_b * miss_b
    density = (1 - _WIDE_CHANCE) * _normal(miss_a, miss_b, aa, 0.0, bb)
    density += _WIDE_CHANCE * _normal(miss_a, miss_b, _WIDE_VARIANCE * aa, 0.0, _WIDE_VARIANCE * bb)
    return density, (seen[0], seen[1], (1 - left_a) * noise_a, (1 - left_b) * noise_b)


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
    gain, p[GHOST_CHANCE] = _range_gain(p, bearing), 0.0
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
            p[entry(i, j)] = p[entry(j, i)] = 0.0
    spread(p, cos, sin, along, (_ARC * r) ** 2, -r * _ARC**2, turning + _ARC**2)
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
        p[GHOST_CHANCE] *= math.exp(-elapsed / _GHOST_SECONDS)
        p[TRIAL] = max(p[TRIAL] - 1, 0.0)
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
            p[EVENT], p[TRIAL] = FOUND if is_lost else JUMPED, _TRIAL_SIGHTINGS
        elif u[0] < try_jump + try_bump:
            _copy(before, p)
            shift = (BUMP_SHIFT * world.scale) ** 2
            spread(p, 1.0, 0.0, shift, shift, 0.0, BUMP_TURN**2)
            score = _sight_all(world, p, readings, -1, again, work)[0] + math.log(bump / try_bump)
            p[EVENT] = BUMPED
        else:
            score += math.log(stay / (1 - try_jump - try_bump))
        scores[i] = score
