"""What `latens track` found out about readings, which `latens apply` must know too."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from latens.arrays import Floats
from latens.errors import ModelFileError
from latens.kalman.angles import Circle

if TYPE_CHECKING:
    from latens.kalman.choosing import TrackFit


class Quirks(NamedTuple):
    """By column, since a zero that is a gap in one is a reading or a time in the next."""

    missing: dict[str, list[float]]
    angles: dict[str, Circle]

    @classmethod
    def of(cls, fit: "TrackFit") -> Self:
        return cls(fit.sentinels, fit.angles)

    @classmethod
    def noted_in(cls, notes: Mapping[str, Any]) -> Self:
        try:
            noted = notes.get("readings") or {"missing": {}, "angles": {}}
            missing = {name: [*map(float, own)] for name, own in noted["missing"].items()}
            angles = {name: Circle(*map(float, own)) for name, own in noted["angles"].items()}
            if all(math.isfinite(low) and 0 < turn < math.inf for low, turn in angles.values()):
                return cls(missing, angles)
        except (AttributeError, KeyError, TypeError, ValueError):
            pass
        raise ModelFileError("the model file's note on its readings is damaged")

    def mended(self, name: str, values: Floats) -> Floats:
        """With gaps for the sentinels, and unwrapped."""
        values = np.where(np.isin(values, self.missing.get(name, [])), np.nan, values)
        return self.angles[name].unwrap(values) if name in self.angles else values
