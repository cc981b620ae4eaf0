"""Which method answers each verb of a factorial HMM."""

import numpy as np

from latens import checks, mcmc
from latens.arrays import Ints, Seed
from latens.errors import ModelError
from latens.factorial import exact, gibbs, mean_field
from latens.factorial.beam import Beam, Marginals, check_clusters
from latens.factorial.blocks import climbed, likely_path
from latens.factorial.exact import Exact
from latens.factorial.problem import Problem
from latens.factorial.results import FactorialPath, FactorialPosterior, Score, padded_probs
from latens.mcmc.plan import Plan

ALWAYS_EXACT = 1 << 15
"""Up to so many joint states, exact inference is about as quick as Gibbs sampling."""
EXACT_BUDGET = 2e9
"""Beyond that, the most joint states times steps that "auto" works through exactly."""


def choose(problem: Problem, method: str, *others: str, width: int | None = None) -> str:
    """The method itself. The first of the `others` stands in where exact inference is too dear."""
    checks.one_of("method", method, ("auto", "exact", *others))
    if width is not None:
        checks.whole_number("width", width, 2)
        if method == "exact":
            raise ModelError("width is for the approximations, not for method='exact'")
    if method != "auto":
        return method
    if exact.obstacle(problem):
        return others[0]
    is_cheap = problem.n_joint <= ALWAYS_EXACT or problem.n_joint * problem.n_steps <= EXACT_BUDGET
    return "exact" if is_cheap else others[0]


def _beam(problem: Problem, method: str, clusters: object, width: int | None) -> Beam:
    if method == "beam":
        return Beam(problem, None, width)
    return Beam(problem, check_clusters(problem, [] if clusters is None else clusters), width)


def _beam_score(beam: Beam, method: str, value: float) -> Score:
    return Score(value, method, "exact" if beam.is_exact else "estimate")


def _with_clusters(method: str, clusters: object) -> str:
    if clusters is not None and method not in ("auto", "boyen-koller"):
        raise ModelError(f"clusters are for method='boyen-koller', not {method!r}")
    return method if clusters is None else "boyen-koller"


def score(problem: Problem, method: str, clusters: object, width: int | None) -> Score:
    method = choose(
        problem, _with_clusters(method, clusters), "beam", "mean-field", "boyen-koller", width=width
    )
    if method == "exact":
        return Score(Exact(problem).log_likelihood())
    if method == "mean-field":
        return Score(mean_field.solve(problem, likely_path(problem, width)).bound, method, "bound")
    beam = _beam(problem, method, clusters, width)
    return _beam_score(beam, method, beam.log_likelihood())


def filtered(
    problem: Problem, method: str, clusters: object, width: int | None
) -> FactorialPosterior:
    method = choose(problem, _with_clusters(method, clusters), "beam", "boyen-koller", width=width)
    engine = Exact(problem) if method == "exact" else _beam(problem, method, clusters, width)
    probs, shares, value = engine.filter()
    found = _beam_score(engine, method, value) if isinstance(engine, Beam) else Score(value)
    return FactorialPosterior(problem, method, padded_probs(problem.model, probs), found, shares)


def _sampling(
    problem: Problem, asked: str, options: mcmc.Options, *others: str, width: int | None = None
) -> str:
    """Under "auto", the options of sampling apply if it comes to that."""
    Plan.checked(options)
    method = choose(problem, asked, "gibbs", *others, width=width)
    if options and asked not in ("auto", "gibbs"):
        raise ModelError(f"{', '.join(options)} can be given to method='gibbs', not to {method!r}")
    return method


def smoothed(
    problem: Problem, method: str, width: int | None, rng: Seed, options: mcmc.Options
) -> FactorialPosterior:
    model, method = problem.model, _sampling(problem, method, options, "mean-field", width=width)
    if method == "exact":
        probs, shares, value = Exact(problem).smooth()
        return FactorialPosterior(problem, method, padded_probs(model, probs), Score(value), shares)
    if method == "mean-field":
        field = mean_field.solve(problem, likely_path(problem, width))
        probs, found = (
            padded_probs(model, np.hstack(field.probs)),
            Score(field.bound, method, "bound"),
        )
        return FactorialPosterior(
            problem, method, probs, found, field.shares(), np.array(field.history)
        )
    beam = Beam(problem, None, width)
    path, value = beam.search()
    draws, marginals = gibbs.run(problem, climbed(problem, path), rng, options), Marginals(problem)
    paths, steps = draws.pooled("states"), np.arange(problem.n_steps)
    for states in paths:
        marginals.add(steps, states, np.full(len(steps), 1 / len(paths)))
    probs, found = padded_probs(model, marginals.probs), _beam_score(beam, "beam", value)
    return FactorialPosterior(problem, method, probs, found, marginals.shares, draws=draws)


def decoded(problem: Problem, method: str, width: int | None) -> FactorialPath:
    method = choose(problem, method, "beam", "gibbs", "mean-field", width=width)
    if method == "exact":
        return FactorialPath(problem, method, *Exact(problem).viterbi())
    found = [likely_path(problem, width)]
    if method != "beam":
        if method == "gibbs":
            other = gibbs.cooled(problem, found[0])
        else:
            other = np.column_stack(
                [own.argmax(1) for own in mean_field.solve(problem, found[0]).probs]
            )
        found.append(climbed(problem, other))
    scores = [problem.log_joint(states) for states in found]
    return FactorialPath(problem, method, found[int(np.argmax(scores))], max(scores))


def drawn(problem: Problem, n: int, method: str, rng: Seed, options: mcmc.Options) -> Ints:
    if _sampling(problem, method, options) == "exact":
        return Exact(problem).draw(n, checks.generator(rng))
    paths = gibbs.run(problem, likely_path(problem), rng, options, n).pooled("states")
    if len(paths) < n:
        raise ModelError(f"sampling kept {len(paths)} draws, and {n} are wanted; allow more sweeps")
    return np.array(paths[np.linspace(len(paths) - 1, 0, n).astype(int)[::-1]], np.int64)
