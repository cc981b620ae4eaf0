"""Learning a linear model: starts that suit the data, and a way off the likelihood's plateaus."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import DataError, ModelError
from latens.kalman import passes
from latens.kalman.climb import Climb, Problem
from latens.kalman.coordinates import Values, free_entries, has_free_basis
from latens.kalman.matrices import spectrum
from latens.kalman.record import Record
from latens.kalman.results import Fit
from latens.kalman.score import Expectations, Layout
from latens.kalman.subspace import canonical_start
from latens.parallel import thread_map
from latens.progress import Progress

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

MAX_ITERATIONS = 1000
TOLERANCE = 1e-7
RIDGE_TOLERANCE = 3e-3
"""With the state's basis free, the likelihood has long ridges, along which it barely rises."""

_NOISES = ("process_noise", "observation_noise")
_START = ("initial_mean", "initial_covariance")
_BROAD = 100.0
_FLOOR = 1e-20
_TRIAL_ITERATIONS = 32
_ROUGH = 2e-2
"""The tolerance to which rival starts are followed."""
_SHARE = 5000
"""With fewer rows, a pass spends too little time outside Python for threads to help."""
_DECADES = 40
_NOTICEABLE = 1e-3


class Scales:
    """How large the noise would be, if it accounted for the data's changes from row to row."""

    def __init__(self, record: Record) -> None:
        self._length, ages = record.usual, record.ages
        self.columns = np.array([_variance_of_changes(own, ages) for own in record.y.T])
        self.longest = int(np.diff(record.offsets).max())

    def states(self, model: "LinearGaussian", horizon: float) -> Floats:
        """The variance at which each state's noise shows in some column after so many steps."""
        engine, n = model._engine, model.n_states
        moves = engine.matrices_into(min(1, self.longest - 1), self._length)[0]
        looks = model.observation.reshape(-1, len(self.columns), n)
        shown = np.einsum("tpi,tpj,p->ij", looks, looks, 1 / self.columns) / len(looks)
        with np.errstate(all="ignore"):
            for _ in range(int(np.ceil(np.log2(horizon)))):
                shown, moves = shown + moves.T @ shown @ moves, moves @ moves
            variances = 1 / (shown.diagonal() * (self._length if model.continuous else 1))
        own = model.process_noise.reshape(-1, n, n)[0].diagonal()
        return np.asarray(np.where((variances > 1e-280) & (variances < np.inf), variances, own))

    def noises(self, model: "LinearGaussian", horizon: float) -> Values:
        return dict(zip(_NOISES, (self.states(model, horizon), self.columns), strict=True))


def _variance_of_changes(column: Floats, ages: Array) -> float:
    rows = np.flatnonzero(~np.isnan(column))
    changes = np.diff(column[rows])[np.diff(rows) == np.diff(ages[rows])]
    for sizes in (changes - changes[:1], changes, column[rows]):
        if sizes.any():
            return float(np.var(sizes) / 2 or np.mean(sizes**2))
    return 1.0


def _resized(problem: Problem, model: "LinearGaussian", variances: Values) -> Values:
    """The learned noises, with these variances and the same correlations."""
    values = {}
    for name in variances.keys() & problem.free.keys():
        own, free = vars(model)[name], problem.free[name]
        ratios = np.sqrt(np.where(free, variances[name], 1) / np.where(free, own.diagonal(), 1))
        values[name] = own * np.outer(ratios, ratios)
    return values


def _centred(problem: Problem, model: "LinearGaussian") -> "LinearGaussian":
    """With the offset and the start at the data's level, which a climb might rather drift to."""
    layout, free = problem.layout, problem.free
    if "offset" in free:
        means = layout.column_means
        signal = model._engine.at("observation", 0) @ model.initial_mean
        model = model._with(
            offset=np.where(free["offset"], means - signal, model._engine.at("offset", 0))
        )
    if "initial_mean" in free:
        loose = model._with(initial_covariance=np.diag(np.full(model.n_states, np.inf)))
        out = passes.smoothed(loose._engine.job(layout.record))[0]
        if (
            np.isfinite(firsts := out.means[layout.firsts].mean(0)).all()
            and not out.has_flats.any()
        ):
            model = model._with(
                initial_mean=np.where(free["initial_mean"], firsts, model.initial_mean)
            )
    return model


def _rivals(
    problem: Problem, model: "LinearGaussian", scales: Scales
) -> Iterator["LinearGaussian"]:
    record, free = problem.layout.record, problem.free
    if values := canonical_start(model, problem.layout, free):
        yield model._with(**values)
        return
    # The likelihood's peaks differ in how smooth they make the state.
    model, shortest = _centred(problem, model), model.n_states + 1
    longest = max(scales.longest, shortest)
    for horizon in np.geomspace(
        shortest, longest, 3 if free.keys() & {*_NOISES, "transition"} else 1
    ):
        own = model
        if model.continuous and "transition" in free:
            # Dynamics that are over within a step have no gradient.
            rate = abs(np.linalg.eigvals(model.transition)).max() * record.usual * horizon
            with contextlib.suppress(ModelError):
                slower = np.where(
                    free["transition"], model.transition / (rate or 1), model.transition
                )
                own = model._with(transition=slower)
        yield own._with(**_resized(problem, own, scales.noises(own, horizon)))


def _in_proportion(problem: Problem, model: "LinearGaussian") -> Climb:
    """A climb whose noises have first been scaled together, to suit the size of the errors."""
    climb = Climb(problem, model)
    errors = passes.innovations(model._engine.job(problem.layout.record)).errors
    if len(errors := errors[np.isfinite(errors)]) and 0 < (ratio := np.mean(errors**2)) < 1e200:
        variances = {
            name: ratio * vars(model)[name].diagonal() for name in _NOISES if name in problem.free
        }
        climb.accept(_resized(problem, model, variances))
    return climb


def _revivals(climb: Climb) -> Iterator[Values]:
    """For each variance that is too small to matter, and so has no gradient, one that does."""
    problem = climb.problem
    for name in (own for own in _NOISES if own in problem.free):
        for index in np.flatnonzero(problem.free[name]):
            decade = 1
            while decade < _DECADES:
                variances = vars(climb.model)[name].diagonal().copy()
                variances[index] *= 10.0**decade
                values = _resized(problem, climb.model, {name: variances})
                change = problem.score(climb.model, dict(values)) - climb.log_likelihood
                if change > _NOTICEABLE:
                    yield values
                if not -1 < change <= _NOTICEABLE:
                    break
                # The change grows tenfold with each decade.
                decade += 3 if abs(change) < _NOTICEABLE / 1000 else 1


def _finish(climb: Climb, max_iter: int, tol: float) -> Climb:
    while climb.run(max_iter, tol).converged:
        if not sum(climb.accept(values) for values in _revivals(climb)):
            break
    return climb


def _anchored(climb: Climb) -> Climb:
    """Close the ways in which a change of basis lets a model learn its first rows by heart.

    A start that has too few sequences to be learned from becomes the spread of all the states,
    and the process noise, which any basis can match, stays as it is.
    """
    problem, model, free = climb.problem, climb.model, dict(climb.problem.free)
    if "initial_mean" in free and free["initial_mean"].all() and "initial_covariance" not in free:
        mean, covariance = Expectations(model, problem.layout, False).overall()
        diagonal = model._diagonal - {"initial_covariance"}
        model = model._with(initial_mean=mean, initial_covariance=covariance, _diagonal=diagonal)
        del free["initial_mean"]
    is_open = free["transition"].all() and free["observation"].all() and not model._engine.varying
    if (
        is_open
        and spectrum(model.process_noise)[1][0]
        and (model.control is None or "control" in free)
    ):
        free.pop("process_noise", None)
    return Climb(Problem(problem.layout, free, problem.floors, problem.progress), model)


def fit(
    model: "LinearGaussian",
    record: Record,
    masks: dict[str, Array],
    max_iter: int,
    tol: float | None,
    search: bool,
) -> Fit:
    layout = Layout(record)
    free = free_entries(model, masks, len(layout.firsts))
    learns_start = (
        search and max_iter > 0 and has_free_basis(free) and not masks.keys() & set(_START)
    )
    if learns_start and np.isinf(model.initial_covariance).any():
        # Which values a diffuse start leaves unscored would change with the dynamics.
        noises = model._engine.at("process_noise", 0).diagonal()
        stand_in = np.diag(_BROAD * np.where(noises > 0, noises, noises.max() or 1.0))
        model = model._with(initial_covariance=stand_in, _diagonal=model._diagonal - set(_START))
        free = free_entries(model, masks, len(layout.firsts))
    if not np.isfinite(passes.innovations(model._engine.job(record)).errors).any():
        raise DataError("y has too few values to learn from; the first ones only settle the start")
    scales = Scales(record)
    floors = {
        name: _FLOOR * own for name, own in scales.noises(model, max(scales.longest, 2)).items()
    }
    with Progress() as progress:
        problem = Problem(layout, free, floors, progress)
        if not free or max_iter == 0:
            return Fit(model, problem.score(model, {}), not free, np.empty(0))
        if tol is None:
            tol = RIDGE_TOLERANCE if has_free_basis(problem.free) else TOLERANCE
        starts = [model, *(_rivals(problem, model, scales) if search else ())]
        climbs = [_in_proportion(problem, start) for start in starts]
        if len(climbs) > 1:
            trial = min(max_iter, _TRIAL_ITERATIONS), max(tol, _ROUGH)
            climbs = [climb for climb in climbs if climb.log_likelihood > -np.inf]
            thread_map(lambda climb: _finish(climb, *trial), climbs, 1 + len(record.y) // _SHARE)
        best = max(climbs, key=lambda climb: climb.log_likelihood)
        if learns_start:
            best = _finish(best, min(max_iter, _TRIAL_ITERATIONS), tol)
            anchored = _finish(_anchored(best), max_iter, tol)
            best = anchored if anchored.log_likelihood >= problem.score(model, {}) else best
        else:
            best = _finish(best, max_iter, tol)
    return Fit(best.model, best.log_likelihood, best.converged, np.array(best.history))
