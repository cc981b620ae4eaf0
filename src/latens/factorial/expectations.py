"""The E-step: what learning needs of a posterior, whether exact or from mean field."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from latens.arrays import Array, Floats
from latens.errors import ModelError
from latens.factorial import mean_field
from latens.factorial.exact import Exact
from latens.factorial.problem import Problem

if TYPE_CHECKING:
    from latens.factorial.model import FactorialHMM

Products = Callable[[Array], Floats]
"""The sum of E[s s'] over some of the steps, given by index, (S, S)."""


class Expectations(NamedTuple):
    """s stacks each chain's state as a one-hot vector, (S,), and y is the data less the offset.

    Column d's means solve `w @ ss[d] = ys[d]`, with `ss[0]` if there is only one. With diagonal
    noise, a column's sums leave out its gaps, and only the diagonal of `yy` has a meaning. With
    full noise, the gaps of a partly seen row are filled in, in expectation, under the model.
    """

    score: float
    """The log-likelihood, or mean field's lower bound on it."""
    probs: list[Floats]
    """Each chain's marginals, (T, K). They are the `start` of a later E-step."""
    firsts: list[Floats]
    """Each chain's expected first states, (K,)."""
    moves: list[Floats]
    """Each chain's expected moves, (K, K)."""
    ss: Floats
    """(1, S, S), or (D, S, S)"""
    ys: Floats
    """(D, S)"""
    yy: Floats
    """(D, D)"""
    counts: Floats
    """The rows in each column's sums, (D,)."""


def expect(
    model: "FactorialHMM",
    y: Any,
    method: Literal["exact", "mean-field"],
    start: Sequence[Floats] | None = None,
    sweeps: int = 1,
) -> Expectations:
    """Mean field makes at most `sweeps` from `start`; without one, it searches until it settles."""
    problem = Problem(model, y)
    if problem.spreads is not None:
        raise ModelError("an E-step needs a model without state_noise")
    sums = _Sums(problem)
    with problem.naming_steps():
        if method == "exact":
            score, stacked, moves = _exactly(problem, sums)
            probs = problem.by_chain(stacked)
        else:
            field = mean_field.MeanField(problem, start) if start else mean_field.solve(problem)
            field.settle(sweeps - 1)
            field.sweep(counting=True)
            score, probs, moves, stacked = (
                field.bound,
                field.probs,
                field.moves,
                np.hstack(field.probs),
            )
            _independently(problem, stacked, sums)
    firsts = problem.by_chain(stacked[problem.opens[:-1]].sum(0))
    return Expectations(score, probs, firsts, moves, *sums.finished(stacked))


def _exactly(problem: Problem, sums: "_Sums") -> tuple[float, Floats, list[Floats]]:
    exact = Exact(problem)
    (marginals, probs, _), ones = exact.reader(), exact.lattice.layout.indicators
    occupancy = np.zeros(len(ones))

    def read(start: int, joint: Floats) -> None:
        marginals(start, joint)
        steps = slice(start, start + len(joint))
        occupancy[:] += sums.is_whole[steps] @ joint
        sums.add_holed(steps, probs[steps], lambda at: ones.T * joint[at].sum(0) @ ones)

    score, moves = exact.lattice.smooth(*exact.given, read, counting=True)
    sums.ss += ones.T * occupancy @ ones
    return score, probs, moves


def _independently(problem: Problem, probs: Floats, sums: "_Sums") -> None:
    owners = np.repeat(np.arange(len(problem.sizes)), problem.sizes)

    def products(at: Any) -> Floats:
        own = probs[at]
        return np.where(owners == owners[:, None], np.diag(own.sum(0)), own.T @ own)

    sums.ss += products(slice(None) if sums.is_whole.all() else sums.is_whole > 0)
    sums.add_holed(slice(None), probs, products)


class _Sums:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._is_diagonal = problem, problem.noise.ndim == 1
        seen, n_dims, size = problem.observed, len(problem.noise), problem.firsts[-1]
        self._y = np.where(seen, problem.y - problem.model._offset, 0)
        self.is_whole = np.ones(len(seen)) if seen.all() else seen.all(1).astype(float)
        self._is_holed: Any = (
            np.zeros(len(seen), bool) if seen.all() else seen.any(1) & ~seen.all(1)
        )
        by_column = self._is_diagonal and self._is_holed.any()
        self.ss = np.zeros((n_dims if by_column else 1, size, size))
        self._ys, self._yy = np.zeros((n_dims, size)), np.zeros((n_dims, n_dims))

    def add_holed(self, steps: slice, probs: Floats, products: Products) -> None:
        """Add the partly seen rows among some steps."""
        holed, seen = np.flatnonzero(self._is_holed[steps]), self._problem.observed[steps]
        if len(holed) and self._is_diagonal:
            for ss, column in zip(self.ss, seen[holed].T, strict=True):
                ss += products(holed[column])
        elif len(holed):
            patterns, kinds, sizes = np.unique(seen[holed], False, True, True, axis=0)
            groups = np.split(holed[np.argsort(kinds.ravel())], sizes.cumsum()[:-1])
            for pattern, at in zip(patterns, groups, strict=True):
                self._fill_in(pattern, self._y[steps][at][:, pattern], probs[at], products(at))

    def _fill_in(self, seen: Array, y: Floats, probs: Floats, ss: Floats) -> None:
        """Given s, a whole row is `gain` (its seen part) + `rest` s + noise."""
        noise, means = self._problem.noise, np.vstack(self._problem.model._means).T
        gain = np.linalg.solve(noise[np.ix_(seen, seen)], noise[seen]).T
        rest, known = means - gain @ means[seen], y @ gain.T
        crossed = known.T @ probs
        self.ss += ss
        self._ys += crossed + rest @ ss
        self._yy += known.T @ known + crossed @ rest.T + rest @ crossed.T + rest @ ss @ rest.T
        self._yy += len(y) * (noise - gain @ noise[seen])

    def finished(self, probs: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        y, counts = self._y, self._problem.observed.sum(0).astype(float)
        if not self._is_diagonal:
            y, counts[:] = y * self.is_whole[:, None], self.is_whole.sum() + self._is_holed.sum()
        return self.ss, self._ys + y.T @ probs, self._yy + y.T @ y, counts
