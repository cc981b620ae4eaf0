"""`fit_factorial`: from a mixed signal to its sources, with nothing to tune."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np

from latens import checks, mcmc
from latens.arrays import Seed
from latens.errors import ModelError
from latens.factorial.fit_result import FactorialFit
from latens.factorial.learn_data import Units
from latens.factorial.learn_em import Climb
from latens.factorial.learn_order import arranged
from latens.factorial.learn_search import search
from latens.factorial.problem import Problem
from latens.factorial.results import FactorialPosterior, Score, padded_probs


def fit_factorial(
    y: Any,
    n_chains: int | Literal["auto"] = 3,
    n_states: int | Sequence[int] = 2,
    rng: Seed = 0,
    *,
    covariance: str = "auto",
    method: str = "auto",
    max_chains: int = 64,
    max_iter: int = 200,
    tol: float = 1e-2,
    **sampling: Unpack[mcmc.Options],
) -> FactorialFit:
    """Learn the chains that add up to `y`: (T,) or (T, D), a frame or `Sequences`."""
    if n_chains == "auto":
        raise ModelError("n_chains='auto' is not available yet")
    n_chains = checks.whole_number("n_chains, if not 'auto',", n_chains, 1)
    sizes = list(n_states) if np.iterable(n_states) else [n_states] * n_chains
    units = Units(y, covariance)
    is_exact = math.prod(sizes) <= 256
    found = search(units.signal.sample(3000), sizes, is_exact, checks.generator(rng))
    climb = Climb(units.signal, found.model, is_exact).run(max_iter, tol)
    model, probs = arranged(climb.model, climb.expected.probs, sizes)
    model = units.restored(model)
    score = Score(climb.score + units.shift, climb.method, "exact" if is_exact else "bound")
    posterior = FactorialPosterior(
        Problem(model, units.cleaned), climb.method, padded_probs(model, np.hstack(probs)), score
    )
    history = np.array(climb.history) + units.shift
    return FactorialFit(posterior, climb.remaining < tol, history, tuple(units.notes))
