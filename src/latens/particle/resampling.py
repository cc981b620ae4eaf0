"""Four ways to draw particles in proportion to their weights."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats, Ints, Seed
from latens.errors import ModelError
from latens.particle import kernels

Scheme = Callable[[Floats, float, int, np.random.Generator], Ints]
"""From weights, their sum and a count, to that many indices in rising order."""


def systematic(weights: Floats, mass: float, n: int, random: np.random.Generator) -> Ints:
    kernels.pick_in_strata(weights, mass, random.random(1), out := np.empty(n, np.int64))
    return out


def stratified(weights: Floats, mass: float, n: int, random: np.random.Generator) -> Ints:
    kernels.pick_in_strata(weights, mass, random.random(n), out := np.empty(n, np.int64))
    return out


def multinomial(weights: Floats, mass: float, n: int, random: np.random.Generator) -> Ints:
    # Running sums of exponential variates are sorted uniform ones, up to scale.
    points = random.standard_exponential(n + 1).cumsum()
    points *= mass / points[-1]
    kernels.pick_at(weights, points, out := np.empty(n, np.int64))
    return out


def residual(weights: Floats, mass: float, n: int, random: np.random.Generator) -> Ints:
    shares = weights * (n / mass)
    # A share that is whole but for rounding must not lose a copy.
    copies = (shares * (1 + 1e-13)).astype(np.int64)
    rest = np.maximum(shares - copies, 0)
    drawn = multinomial(rest, rest.sum(), n - int(copies.sum()), random)
    return np.arange(len(weights)).repeat(copies + np.bincount(drawn, minlength=len(weights)))


SCHEMES: dict[str, Scheme] = {
    scheme.__name__: scheme for scheme in (systematic, stratified, residual, multinomial)
}


def resample(
    weights: ArrayLike, scheme: str = "systematic", rng: Seed = None, *, n: int | None = None
) -> Ints:
    """`n` indices in rising order, each drawn n weights[i] / sum(weights) times on average.

    `scheme` is "systematic", "stratified", "residual" or "multinomial". `n` is by default the
    number of weights. All take linear time.

    >>> resample([0.5, 0.0, 0.25, 0.25], rng=0).tolist()
    [0, 0, 2, 3]
    """
    checks.one_of("scheme", scheme, tuple(SCHEMES))
    given = checks.numbers_of("weights", weights, 1)
    checks.require("weights", given, given >= 0, "cannot be negative")
    if not given.any():
        raise ModelError("every weight is zero, so there is nothing to draw")
    n = len(given) if n is None else checks.whole_number("n", n, 1)
    checks.check_size("these indices", n)
    scaled = given / given.max()
    return SCHEMES[scheme](scaled, scaled.sum(), n, checks.generator(rng))
