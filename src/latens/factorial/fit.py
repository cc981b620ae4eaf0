"""`fit_factorial`: from a mixed signal to its sources, with nothing to tune."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from latens import checks, mcmc
from latens.arrays import Floats, Seed
from latens.errors import DataError, ModelError
from latens.factorial import fit_number
from latens.factorial.fit_result import FactorialFit
from latens.factorial.learn_coarse import untangled_search
from latens.factorial.learn_data import Units
from latens.factorial.learn_em import Climb, maximised, step_cost
from latens.factorial.learn_moves import Moves
from latens.factorial.learn_order import arranged
from latens.factorial.learn_search import chain_price, search, worths
from latens.factorial.problem import Problem
from latens.factorial.results import FactorialPosterior, Score, padded_probs
from latens.mcmc.plan import Plan
from latens.progress import Progress

MAX_CHAINS = 64
MOST_LEVELS = 128
"""The states of all chains, apart from the first of each."""
MOST_STATES = 16
MOST_NUMBERS = 1 << 28
"""Steps times the states of all chains."""
MOST_EXACT = 1 << 14

_ALWAYS_EXACT = 64
_EXACT_STEP, _CROWDED_EXACT_STEP, _EM_WORK = 0.1, 0.5, 15.0
"""In the units of `step_cost`."""
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 10, 500
_LAST_FLOORS = 0.01


def fit_factorial(
    y: Any,
    n_chains: int | Literal["auto"] = 3,
    n_states: int | Sequence[int] = 2,
    rng: Seed = 0,
    *,
    covariance: str = "auto",
    method: str = "auto",
    min_noise: Any = None,
    max_chains: int = MAX_CHAINS,
    max_iter: int | None = None,
    tol: float | None = None,
    **sampling: Unpack[mcmc.Options],
) -> FactorialFit:
    """Learn the chains that add up to `y`: (T,) or (T, D), a frame, or `Sequences`.

    `n_states` is one number, or one for each chain. `n_chains="auto"` samples the number of binary
    chains, up to `max_chains`, and takes the options of `latens.mcmc.run`.

    The noise's `covariance` is "diagonal" or "full", by BIC unless it is given. The last EM has the
    "exact" E-step or the "mean-field" one as its `method`, by cost unless it is given; `max_iter`
    and `tol` end it. `min_noise` is the noise's least deviation, in one column or each; by default
    it is raised only if chains would otherwise cancel or pile up to fit stray values.
    docs/factorial-learning.md explains the search, and which state is off.

    >>> steps = np.arange(600)
    >>> y = 5 * (steps % 70 < 20) + 2 * (steps % 45 < 15)
    >>> fit = fit_factorial(y + np.random.default_rng(0).normal(0, 0.3, 600), n_chains=2)
    >>> np.round(fit.model.means).tolist(), fit.states[[0, 17, 30, 50]].tolist()
    ([[0.0, 5.0], [0.0, 2.0]], [[1, 1], [1, 0], [0, 0], [0, 1]])
    """
    sizes = _sizes(n_chains, n_states, max_chains, sampling)
    checks.one_of("covariance", covariance, ("auto", "diagonal", "full"))
    checks.one_of("method", method, ("auto", "exact", "mean-field"))
    max_iter = None if max_iter is None else checks.whole_number("max_iter", max_iter, 1)
    tol = None if tol is None else checks.non_negative("tol", tol)
    if method == "exact" and not isinstance(sizes, int):
        _check_exact(sizes)
    random, units = checks.generator(rng), Units(y, covariance, min_noise)
    sizes = _suited(sizes, units.signal.y)

    with Progress() as progress:
        find = untangled_search if min_noise is None else search
        found = find(units.signal, sizes, random, progress)
        # Mean field's own slips would pass for spikes.
        is_sharp = found.method == "exact" and not found.signal.is_coarse
        if is_sharp and units.drop_spikes(found.parts()[1]):
            found = find(units.signal, sizes, random, progress, found.model)
        if covariance == "auto" and found.signal.is_full and not _is_correlated(found):
            signal = replace(found.signal, is_full=False)
            model = maximised(signal, found.expected)
            found = Climb(signal, model, found.method == "exact", found.expected.probs)
    draws = None
    if isinstance(sizes, int):
        with Progress() as progress:
            moves = Moves(found.signal, random, progress)
            found, draws = fit_number.infer(units, found, sizes, moves, sampling)
    notes = units.notes + _idle_notes(found, draws is not None)
    if found.signal.is_coarse and min_noise is None:
        notes.append(_coarse_note(np.sqrt(found.signal.floors) * units.scales))
    climb, converged = _finished(found, method, max_iter, tol)

    order = climb.model.n_states if isinstance(sizes, int) else sizes
    model, probs = arranged(climb.model, climb.expected.probs, order, units.zero)
    model, history = units.restored(model), np.array(climb.history) + units.shift
    score = Score(history[-1], climb.method, "exact" if climb.method == "exact" else "bound")
    posterior = FactorialPosterior(
        Problem(model, units.cleaned), climb.method, padded_probs(model, np.hstack(probs)), score
    )
    if draws is not None:
        notes += _number_notes(draws, sizes)
    return FactorialFit(posterior, converged, history, tuple(notes), draws)


def _sizes(n_chains: Any, n_states: Any, most: Any, sampling: mcmc.Options) -> list[int] | int:
    """Each chain's number of states, or else the most binary chains."""
    Plan.checked(sampling)
    is_listed = np.iterable(n_states) and not isinstance(n_states, str)
    if isinstance(n_chains, str) and n_chains == "auto":
        if is_listed or n_states != 2:
            raise ModelError("n_chains='auto' finds chains of two states; leave n_states out")
        if (most := checks.whole_number("max_chains", most, 1)) > MOST_LEVELS:
            raise ModelError(f"max_chains can be at most {MOST_LEVELS}, not {most:,}")
        return int(most)
    if unused := [*sampling, *["max_chains"] * (most != MAX_CHAINS)]:
        raise ModelError(f"{', '.join(unused)} can only be given with n_chains='auto'")
    n_chains = checks.whole_number("n_chains, if not 'auto',", n_chains, 1)
    if n_chains > MOST_LEVELS:
        raise ModelError(f"n_chains can be at most {MOST_LEVELS}, not {n_chains:,}")
    listed = n_states if is_listed else [n_states] * n_chains
    sizes = [checks.whole_number("n_states", own, 2) for own in listed]
    if len(sizes) != n_chains:
        raise ModelError(
            f"n_states has {len(sizes)} entries, but n_chains is {n_chains}; give both alike"
        )
    if max(sizes) > MOST_STATES:
        raise ModelError(f"a chain can have at most {MOST_STATES} states, not {max(sizes):,}")
    if (n_levels := sum(sizes) - n_chains) > MOST_LEVELS:
        raise ModelError(
            f"the chains have {n_levels:,} states besides off, and the limit is {MOST_LEVELS}"
        )
    return sizes


def _check_exact(sizes: Sequence[int]) -> None:
    if math.prod(sizes) > MOST_EXACT:
        raise ModelError(
            f"these chains have over {MOST_EXACT:,} joint states, the limit of method='exact' in "
            "learning; use method='auto'"
        )


def _suited(sizes: list[int] | int, y: Floats) -> list[int] | int:
    """The same, but that "auto" gets no more chains than the data can hold."""
    n_seen, asked = int((y == y).any(1).sum()), [2] if isinstance(sizes, int) else sizes
    if n_seen < (needed := sum(asked) - len(asked) + 2):
        raise DataError(f"y has {n_seen} steps with values; these chains need at least {needed}")
    if len(y) * sum(asked) > MOST_NUMBERS:
        raise DataError(
            f"{len(y):,} steps times {sum(asked)} states is past the limit of {MOST_NUMBERS:,}; "
            "learn from a part of the data, and smooth the whole with that model"
        )
    return min(sizes, n_seen - 2, MOST_NUMBERS // (2 * len(y))) if isinstance(sizes, int) else sizes


def _is_correlated(climb: Climb) -> bool:
    """Whether BIC prefers the full covariance to its diagonal."""
    noise, n_steps = climb.model.noise, len(climb.signal.y)
    gain = np.log(noise.diagonal()).sum() - np.linalg.slogdet(noise)[1]
    return bool(n_steps * gain > math.comb(len(noise), 2) * math.log(n_steps))


def _finished(
    found: Climb, method: str, max_iter: int | None, tol: float | None
) -> tuple[Climb, bool]:
    # Floors keep the search from fitting rounding, but data without noise should end up exact.
    signal = found.signal
    if not signal.is_coarse:
        signal = replace(signal, floors=signal.floors * _LAST_FLOORS)
    sizes, is_exact = found.model.n_states, method == "exact"
    if is_exact:
        _check_exact(sizes)
    elif method == "auto" and math.prod(sizes) <= MOST_EXACT:
        limit = _CROWDED_EXACT_STEP if signal.is_crowded(sizes) else _EXACT_STEP
        is_cheap = math.prod(sizes) <= _ALWAYS_EXACT or step_cost(signal, sizes, True) < limit
        is_exact = is_cheap or found.method == "exact"
    affordable = _EM_WORK / step_cost(signal, sizes, is_exact)
    max_iter = max_iter or int(np.clip(affordable, _FEWEST_ITERATIONS, _MOST_ITERATIONS))
    tol = 1e-6 * (signal.y.size + 10_000) if tol is None else tol
    climb = Climb(signal, maximised(signal, found.expected), is_exact, found.expected.probs)
    with Progress() as progress:
        while len(climb.history) < max_iter and not (tol and climb.remaining < tol):
            climb.step()
            progress.update("EM: iteration {} of at most {}", len(climb.history), max_iter)
    return climb, climb.remaining < tol


def _coarse_note(deviations: Floats) -> str:
    listed = ", ".join(f"{own:.4g}" for own in deviations[:3]) + ", ..." * (len(deviations) > 3)
    return (
        "The data is not just a sum of steady levels, and a close fit gave chains that overlap. "
        f"So the noise's deviation is held at {listed} or more; min_noise sets this."
    )


def _idle_notes(climb: Climb, is_inferred: bool) -> list[str]:
    if is_inferred:
        return [] if climb.paths.any() else ["No source was found, so the one chain is never on."]
    if max(climb.model.n_states) > 2:
        return []
    if not (n_idle := np.count_nonzero(worths(climb) < chain_price(climb.signal))):
        return []
    return [f"{n_idle} of the chains may explain no more than chance; try n_chains='auto'."]


def _number_notes(draws: mcmc.Draws, most: Any) -> list[str]:
    numbers, counts = np.unique(draws["n_chains"], return_counts=True)
    shares = zip(numbers.tolist(), counts / counts.sum(), strict=True)
    listed = ", ".join(f"{n} ({share:.0%})" for n, share in shares if share >= 0.005)
    said = [f"The posterior of the number of chains: {listed}.", *draws.warnings]
    if numbers[-1] == most:
        said.append(f"That reaches the limit of {most} chains, so the data may hold more.")
    return said
