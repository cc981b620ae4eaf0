"""The gradient of the log-likelihood, as the posterior mean of that of the joint density."""

from typing import TYPE_CHECKING

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.kalman import passes
from latens.kalman.coordinates import Values
from latens.kalman.matrices import root_of, spectrum, symmetric
from latens.kalman.record import Record

if TYPE_CHECKING:
    from latens.kalman.linear import LinearGaussian

_LEAST_EIGENVALUE = 1e-9
_BLOCK_NUMBERS = 1 << 20


class Layout:
    """What is needed of the data at every iteration."""

    def __init__(self, record: Record) -> None:
        self.record, ages = record, record.ages
        self.firsts, self.laters = np.flatnonzero(ages == 0), np.flatnonzero(ages)
        self.is_seen = ~np.isnan(record.y)
        self.patterns, self.pattern_of = self.is_seen[:1], np.zeros(len(ages), np.int64)
        if not self.is_seen.all():
            codes = np.packbits(self.is_seen, axis=1)
            keys = codes.view(f"V{codes.shape[1]}")[:, 0]
            _, examples, self.pattern_of = np.unique(keys, return_index=True, return_inverse=True)
            self.patterns = self.is_seen[examples]

    @property
    def column_means(self) -> Floats:
        """Zero for an empty column."""
        sums = np.where(self.is_seen, self.record.y, 0).sum(0)
        return np.asarray(sums / self.is_seen.sum(0).clip(1))


def _is_invertible(covariance: Floats) -> bool:
    return covariance.ndim == 2 and bool(spectrum(covariance)[1][0] > _LEAST_EIGENVALUE)


def _inverse(covariances: Floats) -> Floats:
    deviations = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
    units = deviations[..., None] * deviations[..., None, :]
    return np.asarray(np.linalg.inv(covariances / units) / units)


def known_gradients(model: "LinearGaussian") -> set[str]:
    """The parameters for which the joint density has a gradient that `Expectations` works out."""
    varying, known = model._engine.varying.keys(), set()
    is_finite = model.initial_covariance.diagonal() < np.inf
    is_plain = not (model.continuous or model._is_stationary or varying & {"transition", "control"})
    if is_plain and _is_invertible(model.process_noise):
        known |= {"process_noise", "transition", "control"}
    if "observation" not in varying and _is_invertible(model.observation_noise):
        known |= {"observation_noise", "observation", "offset"}
    if is_finite.all() and _is_invertible(model.initial_covariance):
        known |= {"initial_mean", "initial_covariance"}
    # The values that settle a diffuse start are not scored, but their Jacobian holds these.
    return known if is_finite.all() else known - {"transition", "observation"}


class Expectations:
    """The smoothed moments of a model's states."""

    def __init__(self, model: "LinearGaussian", layout: Layout, wants_lags: bool) -> None:
        self._model, self._layout = model, layout
        self._job = model._engine.job(layout.record)
        self._out, self._lags = passes.smoothed(self._job, wants_lags)
        self.log_likelihood = float(self._out.scores.sum())
        self.is_settled = not self._out.has_flats.any()

    def _sums(self, table: Floats, rows: Ints, groups: Ints | None = None) -> Floats:
        """Of the rows' matrices, in each group. Only the table's written entries are touched."""
        from scipy.sparse import coo_array

        groups = np.zeros(len(rows), np.int64) if groups is None else groups
        shape = (groups.max(initial=0) + 1, len(table))
        counts = coo_array((np.ones(len(rows)), (groups, self._out.sources[rows])), shape=shape)
        return np.asarray(counts @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])

    def spread(self, rows: Ints) -> Floats:
        """Of a state that the data does not reach, it may have overflowed, and counts as zero."""
        total = self._sums(self._out.covariances, rows)[0]
        is_known = total.diagonal() < np.inf
        return np.where(is_known[:, None] & is_known, total, 0.0)

    def overall(self) -> tuple[Floats, Floats]:
        """The mean and covariance of the state at a row taken at random."""
        means = self._out.means
        gaps = means - means.mean(0)
        return means.mean(0), symmetric(gaps.T @ gaps + self.spread(np.arange(len(means)))) / len(
            means
        )

    def design(self, rows: Ints, others: Floats) -> Floats:
        """A short D for which D'D is the expected sum of squares of [states, others]."""
        spread = root_of(self.spread(rows))
        below = np.hstack([spread, np.zeros((len(spread), others.shape[1]))])
        above = np.hstack([self._out.means[rows], others])
        return np.asarray(np.linalg.qr(np.vstack([above, below]), "r"))

    def of_moves(self) -> Values:
        model, rows, means = self._model, self._layout.laters, self._out.means
        moves, earlier, drives = model.transition, means[rows - 1], self._job.steps.drives
        errors = means[rows] - earlier @ moves.T
        if len(drives):
            errors -= drives[rows, : len(moves)]
        lagged = self._sums(self._lags, rows)[0]
        with_earlier = lagged - moves @ self.spread(rows - 1)
        squares = errors.T @ errors + self.spread(rows) - moves @ lagged.T - with_earlier @ moves.T
        precision, inputs = _inverse(model.process_noise), self._layout.record.inputs
        return {
            "process_noise": precision
            @ (squares - len(rows) * model.process_noise)
            @ precision
            / 2,
            "transition": precision @ (errors.T @ earlier + with_earlier),
            **({} if inputs is None else {"control": precision @ errors.T @ inputs[rows]}),
        }

    def of_readings(self) -> Values:
        model, layout, means = self._model, self._layout, self._out.means
        looks, p = model.observation, len(model.observation)
        both: Array = layout.patterns[:, None] & layout.patterns[..., None]
        precisions = _inverse(np.where(both, model.observation_noise, np.eye(p))) * both
        pulls = np.where(layout.is_seen, self._job.steps.y - means @ looks.T, 0.0)
        if len(precisions) == 1:
            pulls = pulls @ precisions[0]
        else:
            for first in range(0, len(pulls), block := max(1, _BLOCK_NUMBERS // p**2)):
                rows = slice(first, first + block)
                pulls[rows] = np.einsum(
                    "tij,tj->ti", precisions[layout.pattern_of[rows]], pulls[rows]
                )
        spreads = self._sums(self._out.covariances, np.arange(len(means)), layout.pattern_of)
        weighed = precisions @ looks
        with_states = weighed @ spreads
        squares = pulls.T @ pulls + (with_states @ weighed.swapaxes(1, 2)).sum(0)
        expected = np.tensordot(np.bincount(layout.pattern_of), precisions, 1)
        return {
            "observation_noise": (squares - expected) / 2,
            "observation": pulls.T @ means - with_states.sum(0),
            "offset": pulls.sum(0),
        }

    def of_starts(self) -> Values:
        model, rows = self._model, self._layout.firsts
        errors, precision = (
            self._out.means[rows] - model.initial_mean,
            _inverse(model.initial_covariance),
        )
        surplus = errors.T @ errors + self.spread(rows) - len(rows) * model.initial_covariance
        return {
            "initial_mean": precision @ errors.sum(0),
            "initial_covariance": precision @ surplus @ precision / 2,
        }

    def gradients(self, names: set[str]) -> Values:
        """For these parameters at least, all of which are among `known_gradients`."""
        found: Values = {}
        if names & {"process_noise", "transition", "control"}:
            found |= self.of_moves()
        if names & {"observation_noise", "observation", "offset"}:
            found |= self.of_readings()
        if names & {"initial_mean", "initial_covariance"}:
            found |= self.of_starts()
        return found
