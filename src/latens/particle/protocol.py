"""What a particle filter asks of a model."""

from typing import Any, Protocol

import numpy as np

from latens.arrays import Array, Floats


class ParticleModel(Protocol):
    """Any object with these three methods; it need not inherit from this class.

    `x` holds all n particles, as (n,) or (n, d) real or whole numbers. `t` is the step that is
    being moved into or observed, counted from 0 in each sequence. `input` is `inputs[t]`: None
    without inputs, and a dict if they have names. `y` is a scalar if the data is (T,), and
    otherwise a row. A row that is wholly missing never reaches the model.

    These methods are optional:

    - `log_transition(x_next, x, t, input)`: log p(x_next[i] | x[i]), (n,), for smoothing. Terms
      that do not depend on `x` may be left out.
    - `sample_observation(x, t, rng)`: (n,) or (n, p), for `sample` and forecasts of readings.
    - `propose(x, y, t, input, rng)`: `(x_next, log_ratio)`, drawn from any q that may look at
      `y`, with log p(x_next | x) - log q(x_next | x, y). It stands in for `sample_next`.
    - `propose_initial(n, y, rng)`: the same for `sample_initial`.
    - `update_particles(y, x, t, rng)`: `(x, log_weight)`, for particles that carry something
      which a reading changes, such as a Kalman filter each. It stands in for `log_observation`.
    - `priorities(x, weights)`: (n,), by which to resample in place of the weights, to keep
      unlikely particles that may yet be proved right. The new weights make up for it.
    - `quantities(x)`: (n,) or (n, k), which results then describe in place of the state.
    - `parameters()`: the constructor's arguments, for `save`.

    So are these attributes:

    - `names`: those of the state's coordinates. `columns`: those of the observed columns.
    - `angles`: the indices or names of the coordinates that are angles in radians.
      `observed_angles`: the same for the columns, in forecasts.
    - `partial_rows = True`: the model leaves out the NaN entries of a partly missing `y`.
    """

    def sample_initial(self, n: int, rng: np.random.Generator) -> Array:
        """Draw n states for the first step."""

    def sample_next(self, x: Array, t: int, input: Any, rng: np.random.Generator) -> Array:
        """Move each particle from step t - 1 to step t. It may overwrite `x`."""

    def log_observation(self, y: Any, x: Array, t: int) -> Floats:
        """log p(y | x[i]), (n,); -inf where that is impossible. `x` is read-only."""
