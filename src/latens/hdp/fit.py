"""`fit_hdp_hmm`: the states, and their number, with its uncertainty."""

import math
import numbers
import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from latens import checks, mcmc
from latens.arrays import Array, Floats, Ints, Seed
from latens.emissions.base import Bundle
from latens.errors import ModelError, SamplingWarning
from latens.hdp import consensus, pilot, variational
from latens.hdp.gibbs import Gibbs
from latens.hdp.modes import Modes, find_modes
from latens.hdp.priors import conjugate_of
from latens.hdp.problem import Problem
from latens.hdp.result import HDPFit, as_hmm
from latens.hdp.variational import Estimate
from latens.learn.families import Families, Family, per_column
from latens.learn.fit import check_shape
from latens.learn.templates import AUTOREGRESSIVE, CATEGORICAL, GAUSSIAN, POISSON, Shape
from latens.mcmc.plan import Plan
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences

FAMILIES = (GAUSSIAN, AUTOREGRESSIVE, CATEGORICAL, POISSON)
METHODS = ("gibbs", "variational")
MAX_STATES, MOST_STATES = 100, 250
MOST_CORRELATED = 200
"""Columns that vary together, with their lags."""

_SWEEP_WORK, _FEWEST_SWEEPS, _MOST_SWEEPS = 3e8, 200, 1000
_STRAY_ROWS = 3
_PILOT_SHARE, _SEARCH_SHARE = 0.2, 0.6
"""Of `seconds`, by which each stage ends."""


class _Found(NamedTuple):
    estimate: Estimate
    probs: Floats
    n_states_probs: dict[int, float]
    draws: mcmc.Draws | None
    history: Floats


def fit_hdp_hmm(
    y: Any,
    emission: str | Sequence[str] = "gaussian",
    rng: Seed = 0,
    *,
    method: str = "gibbs",
    covariance: str = "auto",
    order: int | None = None,
    weight: float | Literal["auto"] = "auto",
    max_states: int = MAX_STATES,
    **sampling: Unpack[mcmc.Options],
) -> HDPFit:
    """Learn a sticky HDP-HMM from `y`: (T,) or (T, D), a frame, or `Sequences`.

    `emission` is "gaussian", "autoregressive" (of `order` 1), "categorical", "poisson" or "auto",
    or one for each column. `covariance` is "diagonal", "full", or whichever fits better.
    `method` is "gibbs", which takes the options of `mcmc.run`, or "variational".

    Each row counts as `weight` of an observation. By default that is 1, unless neighbouring rows
    stay correlated within the states, which would earn spurious ones. docs/hdp.md has the rest.

    >>> y = np.repeat([1, 5, 1, 9], 100) + np.random.default_rng(0).normal(size=400)
    >>> fit = fit_hdp_hmm(y)
    >>> fit.n_states, fit.model.emission.means.round()
    (3, array([1., 5., 9.]))
    """
    began, plan = time.monotonic(), Plan.checked(sampling)
    checks.one_of("method", method, METHODS)
    for name, value in sampling.items():
        if method != "gibbs" and name != "seconds" and value is not None:
            raise ModelError(f"{name} goes with method='gibbs'")
    if checks.whole_number("max_states", max_states, 1) > MOST_STATES:
        raise ModelError(f"max_states can be at most {MOST_STATES}, not {max_states:,}")
    if weight != "auto" and not (isinstance(weight, numbers.Real) and 0 < float(weight) <= 1):
        raise ModelError(f"weight must be 'auto', or above 0 and at most 1, not {weight!r}")
    seconds, random = math.inf if plan.seconds is None else plan.seconds, _seeded(rng, plan)
    data = as_sequences(y)
    check_shape(data, 1)

    with Progress() as progress, data.naming_rows():

        def report(best: Estimate) -> None:
            progress.update("searching: {} states, bound {:,.1f}", best.n_states, best.bound)

        families, offered = _families(data, emission, covariance, order)
        problems = [
            Problem(*conjugate_of(own.template, own.rows, own.prior), data.filled_offsets)
            for own in offered
        ]
        given = None if weight == "auto" else float(weight)
        # A run that resumes must come to the same choice, whatever the clock says.
        hurry = began + _PILOT_SHARE * seconds if plan.checkpoint is None else math.inf
        choice = pilot.choose(problems, given, random, hurry, report)
        problem, share = choice.problem, _SEARCH_SHARE if method == "gibbs" else 1
        searching, sampling_rng = random.spawn(2)
        modes = None
        if plan.checkpoint is None or not plan.checkpoint.exists():
            limits = (max_states, searching, began + share * seconds)
            modes = find_modes(problem, choice.n_states, *limits, report)

    if modes is not None and method == "variational":
        found = _optimum(problem, modes)
    else:
        options = _with_budget(sampling, problem, began + seconds)
        sampler = Gibbs(problem, max_states, modes, _identity(problem, max_states))
        found = _consensus(problem, mcmc.run(sampler, sampling_rng, **options), random)

    ranked = np.lexsort(problem.family.emission(found.estimate.sums, None).sort_keys().T[::-1])
    estimate, probs = found.estimate.reordered(ranked), found.probs[:, ranked]
    model = as_hmm(problem, estimate, data)
    outcome = modes.outcome if modes else found.draws.states[0]["searches"] if found.draws else []
    notes = [f"Emission: {families.describe(offered[choice.place].choice)}."]
    return HDPFit(
        model,
        probs.argmax(1),
        probs,
        found.n_states_probs,
        found.draws,
        model.log_likelihood(data),
        found.history,
        choice.weight,
        (*notes, *_notes(found, choice, outcome, max_states)),
        not outcome[2] and (found.draws is None or found.draws.converged),
        data,
        problem,
        estimate,
    )


def _seeded(rng: Seed, plan: Plan) -> np.random.Generator:
    if rng is None and plan.checkpoint is not None:
        raise ModelError("a run resumes from its checkpoint only with the same seed, so give rng")
    return np.random.default_rng(checks.generator(rng).integers(1 << 62))


def _families(
    data: Sequences, emission: Any, covariance: str, order: int | None
) -> tuple[Families, list[Family]]:
    for name in emission if isinstance(emission, list | tuple) else [emission]:
        if not (isinstance(name, str) and name.lower() in ("auto", *FAMILIES)):
            raise ModelError(f"an HDP-HMM's emission is 'auto' or one of {FAMILIES}, not {name!r}")
    names = per_column(emission, data.values[0:1].size)
    checks.one_of("covariance", covariance, ("auto", "diagonal", "full"))
    n_lagged = names.count(AUTOREGRESSIVE)
    if order is not None and not n_lagged:
        raise ModelError(f"order goes with the emission {AUTOREGRESSIVE!r}")
    if n_lagged > 1 and covariance == "diagonal":
        raise ModelError("an HDP-HMM's autoregression has a full covariance")
    lags = checks.whole_number("order", 1 if order is None else order, 1)
    n_correlated = max(n_lagged * (1 + lags), names.count(GAUSSIAN) * (covariance == "full"))
    if n_correlated > MOST_CORRELATED:
        raise ModelError(
            f"an HDP-HMM takes at most {MOST_CORRELATED} correlated columns, counting their lags, "
            f"and this one has {n_correlated:,}"
        )
    families = Families(data, names, "full" if n_lagged else covariance, 1.0, Shape(1, lags, None))
    return families, families.plain()


def _optimum(problem: Problem, modes: Modes) -> _Found:
    winner, bounds = modes.leaders[0], np.array(list(modes.bounds.values()))
    odds = np.exp(bounds - bounds.max())
    pairs = zip(modes.bounds, (odds / odds.sum()).tolist(), strict=True)
    shares = {size: share for size, share in pairs if share > 1e-6}
    probs = problem.smooth(*variational.expected(problem, winner.best))
    return _Found(winner.best, probs, shares, None, np.array(winner.history))


def _with_budget(sampling: mcmc.Options, problem: Problem, deadline: float) -> mcmc.Options:
    options = sampling.copy()
    if deadline < math.inf:
        options["seconds"] = max(deadline - time.monotonic(), 0.0)
    elif options.get("sweeps") is None:
        usual = np.clip(_SWEEP_WORK // problem.work, _FEWEST_SWEEPS, _MOST_SWEEPS)
        options["sweeps"] = int(usual) + (options.get("burn_in") or 0)
        most = min(2 * _SWEEP_WORK // problem.work, 4 * _MOST_SWEEPS)
        options["most_sweeps"] = options.get("most_sweeps") or int(max(most, 1))
    return options


def _identity(problem: Problem, most_states: int) -> str:
    # The marginal of one state stands for the family, the prior and the weight.
    sums = problem.family.sums(problem.rows, np.zeros(len(problem), np.int64), 1)
    marginal = f"{problem.family.log_marginals(sums)[0]:.8g}"
    rows = problem.rows.parts if isinstance(problem.rows, Bundle) else [problem.rows]
    return mcmc.digest(*rows, problem.offsets, most_states, marginal)


def _consensus(problem: Problem, draws: mcmc.Draws, rng: np.random.Generator) -> _Found:
    paths, sizes = draws.pooled("states"), draws.pooled("n_states")
    seen, counts = np.unique(sizes, return_counts=True)
    typical = paths[consensus.medoid(paths, np.flatnonzero(sizes == seen[counts.argmax()]))]
    shares = dict(zip(seen.tolist(), (counts / len(sizes)).tolist(), strict=True))
    probs = consensus.shares(paths, typical)
    # Many draws may each have one more state for a stray row, and never for the same one.
    kept = (
        (probs.max(0) > 0.5) | (probs.sum(0) > _STRAY_ROWS) | (probs.sum(0) == probs.sum(0).max())
    )
    estimate = _around(problem, typical.astype(np.int64), kept, rng)
    return _Found(estimate, probs[:, kept], shares, draws, draws["log_joint"][0])


def _around(problem: Problem, path: Ints, kept: Array, rng: np.random.Generator) -> Estimate:
    """The path's `kept` states, with the chance of that one draw averaged out of their sums."""
    drawn = variational.from_path(variational.filled(problem, rng), path)
    estimate = variational.step(problem, drawn.only(kept))
    for _ in range(4):
        estimate = variational.step(problem, estimate)
    return estimate


def _notes(found: _Found, choice: pilot.Choice, outcome: list[int], most_states: int) -> list[str]:
    likely = sorted(found.n_states_probs.items(), key=lambda pair: -pair[1])[:5]
    listed = ", ".join(f"{size} ({share:.0%})" for size, share in likely if share >= 0.005)
    notes = [f"Number of states: {listed}."]
    if choice.memory:
        notes.append(
            f"Within the states, neighbouring rows have a correlation of {choice.memory:.2f} that "
            f"the emission does not explain, so each row counted as {choice.weight:g} of an "
            "observation. A higher weight gives finer states."
        )
    n_agreeing, n_searches, is_cut_short = outcome
    if is_cut_short:
        notes.append("Time ran out in the search, so states may be missing; allow more seconds.")
        warnings.warn(notes[-1], SamplingWarning, stacklevel=3)
    elif n_agreeing == 1:
        notes.append(
            f"Only one of {n_searches} searches found this explanation, so there may be a "
            "better one, and the probabilities hold only among those that resemble it."
        )
    if max(found.n_states_probs) >= most_states > 1:
        notes.append(f"The number of states reached its limit of {most_states}.")
    return notes
