"""The factorial hidden Markov model and its verbs."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats, Seed
from latens.emissions import Gaussian
from latens.errors import ModelError
from latens.factorial import mean_field, parts
from latens.factorial.exact import Exact
from latens.factorial.lattice import Lattice
from latens.factorial.problem import Problem
from latens.factorial.results import (
    FactorialPath,
    FactorialPosterior,
    FactorialSample,
    Score,
    levels_along,
    padded_probs,
)
from latens.hmm.chain import Chain
from latens.hmm.model import HMM
from latens.hmm.steps import NONE
from latens.storage import Savable

MOST_FLATTENED = 4096
_MOST_KEPT_LATTICES = 1000


class FactorialHMM(checks.Frozen, Savable):
    """M independent Markov chains whose contributions add up:

        y[t] = offset + sum over m of means[m][state of chain m at t] + Gaussian noise

    `initial`, `transition` and `means` have an entry for each chain: (K,), (K, K), and (K,) or
    (K, D). Chains may differ in K. `noise` is one variance, variances (D,) or a covariance (D, D).
    `state_noise` adds, for each chain, the variances (K,) or (K, D), or the covariances
    (K, D, D), of its contribution in each state; None stands for none.

    `names` names the chains, `states` each chain's states, and `columns` the observed columns.
    Verbs take `y` as an HMM's do. docs/factorial.md compares the methods.

    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = FactorialHMM([[0.5, 0.5]] * 2, [sticky] * 2, [[0, 1], [0, 3]], noise=0.04)
    >>> model.viterbi([0.1, 1.0, 4.2, None, 2.9, 3.0]).states[[0, 1, 2, 5]].tolist()
    [[0, 0], [1, 0], [1, 1], [0, 1]]
    """

    initial: tuple[Floats, ...]
    transition: tuple[Floats, ...]
    n_states: tuple[int, ...]
    """Of each chain."""
    names: tuple[Any, ...]
    states: tuple[tuple[Any, ...], ...]
    columns: tuple[str, ...] | None
    _means: tuple[Floats, ...]
    _offset: Floats
    _noise: Floats
    _spreads: list[Floats] | None
    _is_flat: bool
    _lattices: dict[tuple[int, ...], Lattice]

    def __init__(
        self,
        initial: Iterable[ArrayLike],
        transition: Iterable[ArrayLike],
        means: Iterable[ArrayLike],
        noise: ArrayLike = 0.0,
        *,
        offset: ArrayLike = 0.0,
        state_noise: Iterable[ArrayLike | None] | None = None,
        names: Iterable[Hashable] | None = None,
        states: Iterable[Iterable[Hashable] | None] | None = None,
        columns: Iterable[str] | None = None,
    ) -> None:
        initial = parts.per_chain("initial", initial)
        n_chains = len(initial)
        names = checks.labels("names", range(n_chains) if names is None else names, n_chains)
        given: dict[str, Any] = {"transition": transition, "means": means}
        for name, optional in (("state_noise", state_noise), ("states", states)):
            given[name] = [None] * n_chains if optional is None else optional
        listed = [parts.per_chain(name, own, n_chains) for name, own in given.items()]
        chains, spreads, labels, n_dims, is_flat = [], [], [], 0, True
        for name, *chain, spread, own in zip(names, initial, *listed, strict=True):
            with parts.in_chain(name):
                start, moves, levels = parts.check_chain(*chain)
                size, is_flat = len(start), is_flat and levels.ndim == 1
                levels = levels.reshape(size, -1)
                if (n_dims := n_dims or levels.shape[1]) != levels.shape[1]:
                    raise ModelError(f"means has {levels.shape[1]} columns, and not {n_dims}")
                spread = 0.0 if spread is None else spread
                spreads.append(parts.check_noise("state_noise", spread, (size,), n_dims))
                labels.append(checks.labels("states", range(size) if own is None else own, size))
                chains.append((start, moves, levels))
        shared, spreads = parts.alike(parts.check_noise("noise", noise, (), n_dims), spreads)
        parts.check_positive(shared, spreads)
        columns = None if columns is None else checks.labels("columns", columns, n_dims)
        if not all(isinstance(name, str) for name in columns or ()):
            raise ModelError("columns must be strings")
        vars(self).update(
            zip(("initial", "transition", "_means"), zip(*chains, strict=True), strict=True),
            n_states=tuple(map(len, labels)),
            names=names,
            states=tuple(labels),
            columns=columns,
            _offset=parts.check_offset(offset, n_dims),
            _noise=shared,
            _spreads=spreads if any(own.any() for own in spreads) else None,
            _is_flat=is_flat,
            _lattices={},
        )

    @property
    def n_chains(self) -> int:
        return len(self.n_states)

    @property
    def n_dims(self) -> int:
        return len(self._offset)

    @property
    def means(self) -> tuple[Floats, ...]:
        return tuple(map(self._shaped, self._means))

    @property
    def offset(self) -> Floats:
        """(D,)"""
        return self._offset

    @property
    def noise(self) -> Floats:
        """Variances (D,), or a covariance (D, D)."""
        return self._noise

    @property
    def state_noise(self) -> tuple[Floats, ...] | None:
        """For each chain, (K, D) or (K, D, D); None if no chain has any."""
        return None if self._spreads is None else tuple(self._spreads)

    @property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or else names made up for tables and plots."""
        made_up = ("y",) if self.n_dims == 1 else tuple(f"y{d}" for d in range(self.n_dims))
        return self.columns or made_up

    def chain_index(self, chain: Any) -> int:
        """The place of a chain that is given by name, or by place."""
        return _index("chain", chain, self.names)

    def column_index(self, column: Any) -> int:
        return _index("column", column, self.column_names)

    def log_likelihood(self, y: Any, *, method: str = "exact") -> Score:
        problem = Problem(self, y)
        if method == "mean-field":
            return Score(mean_field.solve(problem).bound, method, "bound")
        return Score(Exact(problem).log_likelihood())

    def filter(self, y: Any) -> FactorialPosterior:
        problem = Problem(self, y)
        with problem.naming_steps():
            probs, shares, score = Exact(problem).filter()
        return FactorialPosterior(problem, "exact", padded_probs(self, probs), Score(score), shares)

    def smooth(self, y: Any, *, method: str = "exact") -> FactorialPosterior:
        problem = Problem(self, y)
        with problem.naming_steps():
            if method == "mean-field":
                field = mean_field.solve(problem)
                probs = padded_probs(self, np.hstack(field.probs))
                return FactorialPosterior(
                    problem, method, probs, Score(field.bound, method, "bound")
                )
            probs, shares, score = Exact(problem).smooth()
        return FactorialPosterior(problem, "exact", padded_probs(self, probs), Score(score), shares)

    def viterbi(self, y: Any, *, method: str = "exact") -> FactorialPath:
        problem = Problem(self, y)
        with problem.naming_steps():
            return FactorialPath(problem, "exact", *Exact(problem).viterbi())

    def sample(self, n: int, rng: Seed = None) -> FactorialSample:
        """Simulate `n` steps."""
        n, random = checks.whole_number("n", n, 0), checks.generator(rng)
        checks.check_size("this sample", n * (self.n_chains + 1) * (self.n_dims + 1))
        chains = map(Chain.checked, self.initial, self.transition)
        states = np.column_stack([chain.sample(n, NONE, random) for chain in chains])
        added = levels_along(self, states)
        for m, spread in enumerate(self._spreads or ()):
            added[:, m] += _draw_noise(spread, states[:, m], random)
        y = self._offset + added.sum(1) + _draw_noise(self._noise[None], np.zeros(n, int), random)
        return FactorialSample(states, self._shaped(y), self._shaped(added), self)

    def flatten(self) -> HMM:
        """The same model as an `HMM` of up to 4,096 states, each named by a tuple of states."""
        if (n_joint := math.prod(self.n_states)) > MOST_FLATTENED:
            raise ModelError(
                f"the chains have {n_joint:,} joint states, and at most {MOST_FLATTENED:,} can be "
                "flattened; the factorial model has the same verbs"
            )
        states = np.array(list(product(*map(range, self.n_states))))
        problem = Problem(self, np.empty((0, self.n_dims)))
        means, noise = problem.base + problem.means_at(states), problem.noise_at(states)
        if noise.ndim == 2:
            emission = Gaussian(self._shaped(means), self._shaped(noise))
        else:
            emission = Gaussian(means, covariances=noise if self._spreads else self._noise)
        kron: Any = np.kron
        initial, transition = reduce(kron, self.initial), reduce(kron, self.transition)
        return HMM(initial, transition, emission, product(*self.states), columns=self.columns)

    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        names = "initial transition means noise offset state_noise names states columns"
        return {name: getattr(self, name) for name in names.split()}

    def replace(self, **changes: Any) -> "FactorialHMM":
        """The same model, but for some of the constructor's arguments."""
        return FactorialHMM(**self.parameters() | changes)

    def __repr__(self) -> str:
        sizes = [f"{name}: {size}" for name, size in zip(self.names, self.n_states, strict=True)]
        chains = f"{self.n_chains} chains"
        if len(set(self.n_states)) == 1 and self.names == tuple(range(self.n_chains)):
            chains += f" of {self.n_states[0]} states"
        else:
            chains += f" with states {{{', '.join(sizes)}}}"
        return f"FactorialHMM({chains}, {self.n_dims} columns)"

    def _shaped(self, values: Floats) -> Floats:
        return values[..., 0] if self._is_flat else values

    def _lattice(self, chains: tuple[int, ...]) -> Lattice:
        if (lattice := self._lattices.get(chains)) is None:
            initial, transition = self.initial, self.transition
            lattice = Lattice([initial[m] for m in chains], [transition[m] for m in chains])
            if len(self._lattices) < _MOST_KEPT_LATTICES:
                self._lattices[chains] = lattice
        return lattice


def _index(kind: str, given: Any, names: Sequence[Any]) -> int:
    if given in names:
        return names.index(given)
    if isinstance(given, int | np.integer) and 0 <= given < len(names):
        return int(given)
    raise ModelError(f"there is no {kind} {given!r}; the {kind}s are {list(names)}")


def _draw_noise(noise: Floats, states: Any, rng: np.random.Generator) -> Floats:
    draws = rng.standard_normal((len(states), noise.shape[1]))
    if noise.ndim == 2:
        return np.asarray(draws * np.sqrt(noise)[states])
    for state, covariance in enumerate(noise):
        # A covariance may be singular, and its columns in any units.
        deviations = np.sqrt(covariance.diagonal())
        scales = np.where(deviations > 0, deviations, 1)
        values, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
        root = deviations[:, None] * vectors * np.sqrt(values.clip(0)) @ vectors.T
        draws[states == state] = draws[states == state] @ root.T
    return draws
