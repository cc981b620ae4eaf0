"""Sigma points by central differences: two along each row of a triangular root, and the mean.

Their images give a function's mean, slope and curvature. The covariance that follows is a sum of
squares, and the points stay sqrt(3) deviations from the mean however many states there are.
"""

import math

from latens.arrays import Floats
from latens.jit import inlined, kernel
from latens.kalman.kernels.roots import FAINT
from latens.math_kernels import wrap

_DISTANCE = math.sqrt(3.0)
_NEAR = 0.1
"""Along a faint source, only the slope is wanted."""
_WIDEST_TURN = 0.75 * math.pi
_ROUNDING, _SLIGHT = 2e-15, 1e-9
"""A bend under these shares of the value and of its change is taken for rounding."""


@inlined
def _near(difference: float, is_angle: float) -> float:
    return wrap(difference) if is_angle else difference


@kernel
def place(belief: Floats, are_angles: Floats, points: Floats, distances: Floats) -> None:
    """`points` is (2 n + 1, n). They keep within half a turn, past which a slope changes sign."""
    n, mean = len(distances), belief[belief.shape[1] + 1]
    for i in range(n):
        distances[i] = _NEAR if belief[belief.shape[1], i] == FAINT else _DISTANCE
        points[0, i] = mean[i]
        for j in range(n):
            if are_angles[j] and abs(belief[i, j]) * distances[i] > _WIDEST_TURN:
                distances[i] = _WIDEST_TURN / abs(belief[i, j])
        for j in range(n):
            points[1 + i, j] = mean[j] + distances[i] * belief[i, j]
            points[1 + n + i, j] = mean[j] - distances[i] * belief[i, j]


@kernel
def linearise(
    belief: Floats,
    distances: Floats,
    images: Floats,
    are_angles: Floats,
    matrix: Floats,
    noise: Floats,
    centre: Floats,
    spare: Floats,
) -> bool:
    """The line that fits best: its matrix, and value at the mean; what it misses is added to noise.

    False if an image is not finite.
    """
    n, size, is_finite = len(distances), len(centre), True
    for d in range(size):
        centre[d] = images[0, d]
    for i in range(n - 1, -1, -1):
        for d in range(size):
            ahead, behind = images[1 + i, d] - images[0, d], images[1 + n + i, d] - images[0, d]
            is_finite &= math.isfinite(ahead) and math.isfinite(behind)
            if not is_finite:
                return False
            ahead, behind = _near(ahead, are_angles[d]), _near(behind, are_angles[d])
            is_straight = abs(ahead + behind) <= _ROUNDING * abs(images[0, d]) + _SLIGHT * abs(
                ahead
            )
            is_straight |= belief[belief.shape[1], i] == FAINT
            spare[d] = 0.0 if is_straight else (ahead + behind) / distances[i] ** 2
            centre[d] += 0.5 * spare[d]
            slope = (ahead - behind) / (2 * distances[i])
            for j in range(i + 1, n):
                slope -= belief[i, j] * matrix[d, j]
            matrix[d, i] = slope / belief[i, i] if belief[i, i] else 0.0
        for d in range(size):
            for e in range(size):
                noise[d, e] += 0.5 * spare[d] * spare[e]
    return True
