"""What the search keeps to: the allowed moves, and the steps whose state is known."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, read_only
from latens.errors import DataError
from latens.hmm.chain import Chain, Form
from latens.hmm.pattern import Pattern
from latens.hmm.steps import NONE, is_unknown, label_column, read_labels
from latens.learn import starts
from latens.learn.families import symbols_of
from latens.learn.starts import Start
from latens.sequences import Sequences, is_missing

_REVIVAL = 1e-3
"""The probability spread over all moves at a start, since EM is slow to revive a dead one."""


class Structure:
    def __init__(
        self,
        data: Sequences,
        form: Form,
        actions: Ints,
        transitions: Any,
        labels: Any,
        size: int | None,
    ) -> None:
        self.form, self.actions, self.offsets = form, actions, data.filled_offsets
        self.n_actions, self.n_steps = len(form.actions or [None]), data.n_steps
        self.mask: Array | None = None
        if isinstance(transitions, str):
            checks.one_of("transitions, if not a matrix,", transitions, ("full", "left-to-right"))
        else:
            size = len(checks.numbers_of("transitions", transitions, 2))
            self.mask = checks.allowed_moves("transitions", transitions, size)
        self.is_one_way = self.mask is None and transitions == "left-to-right"
        self.names: tuple[Any, ...] = ()
        self.labels = NONE
        self.notes: tuple[str, ...] = ()
        if labels is not None:
            self._read_labels(data, labels, size)
        self._patterns: dict[int, Pattern] = {}

    def _read_labels(self, data: Sequences, labels: Any, size: int | None) -> None:
        column = label_column(data, labels)
        self.names = tuple(symbols_of(column))
        if -1 in self.names and not any(map(is_missing, column.tolist())):
            others = tuple(name for name in self.names if name != -1)
            if size != len(others) and not (0 in others and is_unknown(column).mean() > 0.5):
                raise DataError(
                    "the label -1 could be a state, or mean no label; write no label as None or "
                    "NaN, or name the states with text"
                )
            self.names, self.notes = others, ("The label -1 was taken to mean no label.",)
        if not self.names:
            raise DataError("labels holds nothing but gaps")
        if self.is_one_way:
            members = read_labels(data, labels, self.names)[:, None] == np.arange(len(self.names))
            self.names = tuple(self.names[n] for n in self._by_time(members * 1.0))
        elif self.mask is not None and set(self.names) <= set(range(len(self.mask))):
            self.names = tuple(range(len(self.mask)))
        self.labels = read_labels(data, labels, self.names)

    @property
    def is_ordered(self) -> bool:
        """Whether the states' places have a meaning."""
        return self.is_one_way or self.mask is not None

    @property
    def is_settled(self) -> bool:
        """Whether the labels leave no states to search for."""
        return bool(self.names) and (self.is_one_way or bool(self.labels.min() >= 0))

    @property
    def can_be_sampled(self) -> bool:
        return not (self.is_one_way or self.names)

    def on_rows(self, stretches: Ints) -> "Structure":
        """For some stretches of the data, one in each row of `stretches`."""
        rows, part = stretches.ravel(), copy.copy(self)
        firsts = np.isin(rows, self.offsets)
        firsts[:: stretches.shape[1]] = True
        part.offsets, part.n_steps = np.append(np.flatnonzero(firsts), len(rows)), len(rows)
        part.actions = read_only(self.actions[rows]) if len(self.actions) else self.actions
        return part

    def allowed(self, n_states: int) -> Array:
        if self.is_one_way:
            return np.eye(n_states, dtype=bool) | np.eye(n_states, k=1, dtype=bool)
        # Models of other sizes are only stepping stones.
        is_masked = self.mask is not None and len(self.mask) == n_states
        return np.asarray(self.mask) if is_masked else np.ones((n_states, n_states), bool)

    def chain(self, transitions: Floats) -> Chain:
        k = transitions.shape[-1]
        if k not in self._patterns:
            rows, targets = np.nonzero(np.tile(self.allowed(k), (self.n_actions, 1)))
            self._patterns[k] = Pattern(self.n_actions, k, rows.copy(), targets.copy())
        pattern, initial = self._patterns[k], np.eye(k)[0] if self.is_one_way else np.full(k, 1 / k)
        moves = (1 - _REVIVAL) * transitions.reshape(-1, k)[pattern.rows, pattern.targets]
        moves += _REVIVAL / k
        return Chain(
            initial, pattern, moves / np.bincount(pattern.rows, moves)[pattern.rows], self.form
        )

    def _progress(self) -> Floats:
        """How far through its sequence each step is, from 0 to 1."""
        lengths = np.diff(self.offsets)
        steps = np.arange(self.n_steps) + 0.5 - self.offsets[:-1].repeat(lengths)
        return np.asarray(steps / lengths.repeat(lengths))

    def _by_time(self, weights: Floats) -> Ints:
        return np.argsort(self._progress() @ weights / (weights.sum(0) + 1e-300), kind="stable")

    def cold_starts(
        self, features: Floats, n_states: int, count: int, rng: np.random.Generator
    ) -> Iterator[Start]:
        if n_states == len(self.names) and count:
            known = self.labels[self.labels >= 0]
            start = starts.from_labels(known, n_states, self.n_actions)
            yield start._replace(weights=(self.labels[:, None] == np.arange(n_states)) * 1.0)
            count *= len(known) < self.n_steps
        if self.is_one_way:
            yield from starts.segmentations(self._progress(), n_states, self.n_actions, count, rng)
        else:
            yield from starts.clusterings(features, n_states, self.n_actions, count, rng)

    def arranged(self, start: Start, rng: np.random.Generator) -> Start:
        """The start with its states where they best suit the labels, or the allowed moves."""
        weights, transitions = start
        k, labelled = weights.shape[1], np.flatnonzero(self.labels >= 0)
        if self.names:
            from scipy.optimize import linear_sum_assignment

            members = np.eye(k)[self.labels[labelled]]
            order = linear_sum_assignment(members.T @ weights[labelled], maximize=True)[1]
        elif self.is_one_way:
            order = self._by_time(weights)
        elif not (allowed := self.allowed(k)).all():
            order = _fitting_order(weights.sum(0)[:, None] * transitions.sum(0), allowed, rng)
        else:
            return start
        weights = weights[:, order]
        if self.names:
            weights[labelled] = members
        return Start(weights, transitions[:, order][:, :, order])


def _fitting_order(flows: Floats, allowed: Array, rng: np.random.Generator) -> Ints:
    """The order of the states under which most of the moves that are made are allowed."""
    if len(flows) <= 6:
        orders = np.array(list(itertools.permutations(range(len(flows)))))
        kept = (flows[orders[:, :, None], orders[:, None]] * allowed).sum((1, 2))
        return np.asarray(orders[rng.choice(np.flatnonzero(kept >= kept.max() * (1 - 1e-12)))])
    from scipy.optimize import quadratic_assignment

    options = {"maximize": True, "P0": "randomized", "rng": rng}
    tries = [quadratic_assignment(allowed * 1.0, flows, options=options) for _ in range(8)]
    return np.asarray(max(tries, key=lambda found: found.fun).col_ind)
