"""The random numbers that a model is given."""

from typing import Any

import numpy as np

from latens.arrays import Floats
from latens.random_kernels import fill_normal

_NUMBER = (float, int)


class QuickGenerator(np.random.Generator):
    """NumPy's generator, with faster arrays of normal variates, on which models spend most."""

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,)

    def _filled(self, shape: Any, centre: float, scale: float) -> Floats:
        out = np.empty(shape)
        fill_normal(self.bit_generator.random_raw(3), centre, scale, out.ravel())
        return out

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if size is None or dtype is not np.float64 or out is not None:
            return super().standard_normal(size, dtype, out)
        return self._filled(size, 0.0, 1.0)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        is_plain = isinstance(scale, _NUMBER) and scale >= 0
        if is_plain and isinstance(loc, _NUMBER) and size is not None:
            return self._filled(size, float(loc), float(scale))
        centres = np.asarray(loc)
        shape = centres.shape if is_plain else np.broadcast(centres, scale).shape
        if not (shape if size is None else np.ndim(np.empty(size))) or not (
            is_plain or np.all(np.greater_equal(scale, 0))
        ):
            return super().normal(loc, scale, size)
        draws = self._filled(
            shape if size is None else size, 0.0, float(scale) if is_plain else 1.0
        )
        if not is_plain:
            draws *= np.asarray(scale)
        draws += centres
        return draws


def seeded(seed: int) -> QuickGenerator:
    return QuickGenerator(np.random.SFC64(seed))


def draw_seed(random: np.random.Generator) -> int:
    return int(random.integers(1 << 63))
