"""Monte Carlo localisation, one step at a time."""

from typing import Any

import numpy as np

from latens.errors import DataError
from latens.particle.cloud import Cloud
from latens.particle.online import OnlineParticles
from latens.particle.steps import Step
from latens.robot import monte_carlo_checks as plausible
from latens.robot.monte_carlo_log import READINGS, Landmarks, columns_of, numbers, sightings

_LEG = ("seconds", "v", "omega")


class OnlineLocalizer(OnlineParticles):
    """A reading is rows of (subject, range, bearing), and an input rows of (seconds, v, omega)."""

    # Few particles are left after each jump, as they should be.
    warns = False

    def __init__(self, cloud: Cloud, landmarks: Landmarks) -> None:
        super().__init__(cloud, 0)
        self._landmarks = landmarks
        reach = plausible.extent(np.array([*landmarks.values()]), np.empty(0))
        self._fastest = (reach, plausible.FASTEST_TURN)

    def read(self, reading: Any, given: Any, t: int) -> Step:
        what = f"the input of step {t}"
        columns = columns_of(what, () if given is None else given, _LEG)
        legs = np.column_stack([numbers(what, *own) for own in zip(_LEG, columns, strict=True)])
        if (legs[:, 0] < 0).any():
            raise DataError(
                f"{what} goes back in time; it is (seconds since the last step, v, omega)"
            )
        for name, values, fastest in zip(_LEG[1:], legs.T[1:].tolist(), self._fastest, strict=True):
            for value in values:
                if plausible.wild_alone(value, fastest):
                    raise DataError(
                        f"{what}: {name} is {value:g}, which is not plausible; where the odometry "
                        "has no value, repeat the last one"
                    )
        if t == 0 and legs[:, 0].any():
            raise DataError("no move leads into step 0; begin with step(readings) or step(None)")
        seen = columns_of(
            f"the reading of step {t}", () if reading is None else reading, READINGS[1:]
        )
        rows = sightings(self._landmarks, seen)[0]
        return Step(rows if len(rows) else None, False, legs)
