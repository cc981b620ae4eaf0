"""The factorial hidden Markov model and its verbs."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from latens import checks
from latens.arrays import Floats, Ints, Seed
from latens.emissions import Gaussian
from latens.errors import DataError, ModelError
from latens.factorial import methods, validation
from latens.factorial.beam import Beam
from latens.factorial.exact import Exact
from latens.factorial.forecast import FactorialForecast, project
from latens.factorial.lattice import Impossible, Lattice
from latens.factorial.online import OnlineFactorial
from latens.factorial.problem import Problem
from latens.factorial.remainder import add_remainder
from latens.factorial.results import (
    FactorialPath,
    FactorialPosterior,
    FactorialSample,
    Score,
    levels_along,
)
from latens.factorial.sources import composed, quieted
from latens.hmm.chain import Chain
from latens.hmm.model import HMM
from latens.hmm.steps import NONE
from latens.mcmc import Options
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
        initial = validation.per_chain("initial", initial)
        n_chains = len(initial)
        names = checks.labels("names", range(n_chains) if names is None else names, n_chains)
        given: dict[str, Any] = {"transition": transition, "means": means}
        for name, optional in (("state_noise", state_noise), ("states", states)):
            given[name] = [None] * n_chains if optional is None else optional
        listed = [validation.per_chain(name, own, n_chains) for name, own in given.items()]
        chains, spreads, labels, n_dims, is_flat = [], [], [], 0, True
        for name, *chain, spread, own in zip(names, initial, *listed, strict=True):
            with validation.in_chain(name):
                start, moves, levels = validation.check_chain(*chain)
                size, is_flat = len(start), is_flat and levels.ndim == 1
                levels = levels.reshape(size, -1)
                if (n_dims := n_dims or levels.shape[1]) != levels.shape[1]:
                    raise ModelError(f"means has {levels.shape[1]} columns, and not {n_dims}")
                spread = 0.0 if spread is None else spread
                spreads.append(validation.check_noise("state_noise", spread, (size,), n_dims))
                labels.append(checks.labels("states", range(size) if own is None else own, size))
                chains.append((start, moves, levels))
        shared, spreads = validation.alike(
            validation.check_noise("noise", noise, (), n_dims), spreads
        )
        validation.check_positive(shared, spreads)
        columns = None if columns is None else checks.labels("columns", columns, n_dims)
        if not all(isinstance(name, str) for name in columns or ()):
            raise ModelError("columns must be strings")
        vars(self).update(
            zip(("initial", "transition", "_means"), zip(*chains, strict=True), strict=True),
            n_states=tuple(map(len, labels)),
            names=names,
            states=tuple(labels),
            columns=columns,
            _offset=validation.check_offset(offset, n_dims),
            _noise=shared,
            _spreads=spreads if any(own.any() for own in spreads) else None,
            _is_flat=is_flat,
            _lattices={},
        )

    @classmethod
    def compose(
        cls,
        sources: Mapping[Any, Any] | Iterable[Any],
        noise: ArrayLike = 0.0,
        *,
        offset: ArrayLike = 0.0,
        columns: Iterable[str] | None = None,
    ) -> "FactorialHMM":
        """The sum of Gaussian HMMs, or of their fits: a list, or a dict by name.

        Each state keeps its own variances, and they add up. If the total holds more than these
        sources, go on with `with_remainder`.
        """
        arguments, is_constant = composed(sources, columns)
        return quieted(cls(**arguments, noise=noise, offset=offset), is_constant)

    def with_remainder(
        self,
        total: Any,
        parts: Any = None,
        *,
        n_states: int | Literal["auto"] = "auto",
        name: Hashable = "remainder",
        noise: ArrayLike | None = None,
        rng: Seed = 0,
    ) -> "FactorialHMM":
        """This model with one more chain, learned from what its chains leave over of `total`.

        `parts` holds the chains' measured contributions at the same steps, if they are known: a
        frame or dict by name, or an array shaped like `contributions`. `noise` is added to the
        shared noise; by default, it allows for how uneven the remainder is.
        """
        return add_remainder(Problem(self, total), parts, n_states, name, noise, rng)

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

    def log_likelihood(
        self, y: Any, *, method: str = "auto", clusters: Any = None, width: int | None = None
    ) -> Score:
        """log p(y), or -inf if `y` is impossible. The result is a float with `method` and `kind`.

        "exact"; "beam" and "boyen-koller" give estimates, and "mean-field" a lower bound.
        """
        try:
            return methods.score(Problem(self, y), method, clusters, width)
        except Impossible:
            return Score(-np.inf, method if method != "auto" else "beam", "estimate")

    def filter(
        self, y: Any, *, method: str = "auto", clusters: Any = None, width: int | None = None
    ) -> FactorialPosterior:
        """P(each chain's state at t | y up to t), by "exact", "beam" or "boyen-koller".

        `width` is the most joint states that the last two keep. `clusters` lists groups of chains
        whose dependence Boyen and Koller's filter keeps from step to step.
        """
        problem = Problem(self, y)
        with problem.naming_steps():
            return methods.filtered(problem, method, clusters, width)

    def smooth(
        self,
        y: Any,
        *,
        method: str = "auto",
        width: int | None = None,
        rng: Seed = 0,
        **options: Unpack[Options],
    ) -> FactorialPosterior:
        """P(each chain's state at t | all of y), by "exact", "gibbs" or "mean-field".

        The last two start from the path of a beam of that `width`. `options` go to `mcmc.run`.
        """
        problem = Problem(self, y)
        with problem.naming_steps():
            return methods.smoothed(problem, method, width, rng, options)

    def viterbi(self, y: Any, *, method: str = "auto", width: int | None = None) -> FactorialPath:
        """The best path, by "exact"; or a likely one, by "beam", "gibbs" or "mean-field"."""
        problem = Problem(self, y)
        with problem.naming_steps():
            return methods.decoded(problem, method, width)

    def log_joint(self, y: Any, states: ArrayLike) -> float:
        """log p(y, states) for a path of state indices, (T, M)."""
        problem, path = Problem(self, y), np.asarray(states)
        fits = path.shape == (problem.n_steps, self.n_chains) and path.dtype.kind in "iub"
        if not (fits and ((path >= 0) & (path < self.n_states)).all()):
            raise DataError(
                f"states must be ({problem.n_steps}, {self.n_chains}) indices, with each chain's "
                f"under its number of states, {self.n_states}"
            )
        return problem.log_joint(path.astype(np.int64))

    def sample_posterior(
        self,
        y: Any,
        n: int = 1,
        rng: Seed = None,
        *,
        method: str = "auto",
        **options: Unpack[Options],
    ) -> Ints:
        """`n` paths drawn from P(states | y), (n, T, M): independent by "exact", not by "gibbs"."""
        n, problem = checks.whole_number("n", n, 0), Problem(self, y)
        checks.check_size("these paths", n * problem.n_steps * self.n_chains)
        with problem.naming_steps():
            return methods.drawn(problem, n, method, rng, options)

    def forecast(self, y: Any, steps: int = 1, *, method: str = "auto") -> FactorialForecast:
        """The states and observations of the `steps` steps after `y`, by "exact" or "beam"."""
        steps, problem = checks.whole_number("steps", steps, 1), Problem(self, y)
        checks.check_size("this forecast", len(problem.data) * steps * sum(self.n_states))
        method = methods.choose(problem, method, "beam")
        with problem.naming_steps():
            lasts = (Exact if method == "exact" else Beam)(problem).lasts()
        return project(problem, method, lasts, steps)

    def online(self, lag: int) -> OnlineFactorial:
        """The filter that a `Tracker` drives."""
        return OnlineFactorial(Problem(self, np.empty((0, self.n_dims))), lag)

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
