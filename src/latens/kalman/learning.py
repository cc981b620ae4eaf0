"""Learning a linear model: starts that suit the data, and a way off the likelihood's plateaus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import DataError
from latens.kalman import passes
from latens.kalman.climb import Climb, Problem
from latens.kalman.coordinates import Values, free_entries
from latens.kalman.record import Record
from latens.kalman.results import Fit
from latens.kalman.score import Layout
from latens.progress import Progress

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

MAX_ITERATIONS = 1000
TOLERANCE = 1e-5

_NOISES = ("process_noise", "observation_noise")
_FLOOR = 1e-20
_ROUGH = 1e-2
"""The tolerance to which rival starts are followed."""
_DECADES = 40


class Scales:
    """How large the noise would be, if it accounted for the data's changes from row to row."""

    def __init__(self, model: "LinearGaussian", record: Record) -> None:
        self._model, self._length = model, record.usual
        self.columns = np.array([_variance_of_changes(own, record.ages) for own in record.y.T])
        self.longest = int(np.diff(record.offsets).max())

    def states(self, horizon: float) -> Floats:
        """The variance at which each state's noise shows in some column after so many steps."""
        engine, n = self._model._engine, self._model.n_states
        moves = engine.matrices_into(min(1, self.longest - 1), self._length)[0]
        looks = self._model.observation.reshape(-1, len(self.columns), n)
        shown = np.einsum("tpi,tpj,p->ij", looks, looks, 1 / self.columns) / len(looks)
        with np.errstate(all="ignore"):
            for _ in range(int(np.ceil(np.log2(horizon)))):
                shown, moves = shown + moves.T @ shown @ moves, moves @ moves
            variances = 1 / (shown.diagonal() * (self._length if self._model.continuous else 1))
        own = self._model.process_noise.reshape(-1, n, n)[0].diagonal()
        return np.asarray(np.where((variances > 1e-280) & (variances < np.inf), variances, own))

    def noises(self, horizon: float) -> Values:
        return dict(zip(_NOISES, (self.states(horizon), self.columns), strict=True))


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
            for decade in range(1, _DECADES):
                variances = vars(climb.model)[name].diagonal().copy()
                variances[index] *= 10.0**decade
                values = _resized(problem, climb.model, {name: variances})
                change = problem.score(climb.model, dict(values)) - climb.log_likelihood
                if change > _ROUGH / 10:
                    yield values
                if not -1 < change <= _ROUGH / 10:
                    break


def _finish(climb: Climb, max_iter: int, tol: float) -> Climb:
    while climb.run(max_iter, tol).converged:
        if not sum(climb.accept(values) for values in _revivals(climb)):
            break
    return climb


def fit(
    model: "LinearGaussian", record: Record, masks: dict[str, Array], max_iter: int, tol: float
) -> Fit:
    layout = Layout(record)
    free = free_entries(model, masks, len(layout.firsts))
    if not np.isfinite(passes.innovations(model._engine.job(record)).errors).any():
        raise DataError("y has too few values to learn from; the first ones only settle the start")
    scales = Scales(model, record)
    floors = {name: _FLOOR * own for name, own in scales.noises(max(scales.longest, 2)).items()}
    with Progress() as progress:
        problem = Problem(layout, free, floors, progress)
        if not free or max_iter == 0:
            return Fit(model, problem.score(model, {}), not free, np.empty(0))
        starts = [model]
        # With the dynamics known, the likelihood's peaks differ in how smooth they make the state.
        if free.keys() & set(_NOISES) and not free.keys() & {"transition", "observation"}:
            horizons = np.geomspace(model.n_states + 1, max(scales.longest, model.n_states + 1), 3)
            starts += [
                model._with(**_resized(problem, model, scales.noises(own))) for own in horizons
            ]
        climbs = [_in_proportion(problem, start) for start in starts]
        if len(climbs) > 1:
            climbs = [
                _finish(c, max_iter, max(tol, _ROUGH)) for c in climbs if c.log_likelihood > -np.inf
            ]
        best = _finish(max(climbs, key=lambda climb: climb.log_likelihood), max_iter, tol)
    return Fit(best.model, best.log_likelihood, best.converged, np.array(best.history))
