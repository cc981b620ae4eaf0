"""What `fit_hdp_hmm` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latens import checks, dirichlet, mcmc, plotting
from latens.arrays import Floats, Ints, Seed
from latens.frames import Backend, frame
from latens.hdp import consensus, variational
from latens.hdp.kernels.hierarchy import ALPHA, FIRST_CONCENTRATION, KAPPA
from latens.hdp.partition import Summary
from latens.hdp.problem import Problem
from latens.hdp.variational import Estimate
from latens.hmm.model import HMM
from latens.random_kernels import stream_from
from latens.sequences import Sequences


def as_hmm(
    problem: Problem, summary: Summary, data: Sequences, rng: np.random.Generator | None = None
) -> HMM:
    """The posterior mean, or a draw, given that only the states in use can be entered."""
    weights, settings = summary.weights[:-1], summary.settings
    shapes = summary.counts.copy()
    shapes[:-1] += settings[ALPHA] * weights + settings[KAPPA] * np.eye(len(weights))
    shapes[-1] += FIRST_CONCENTRATION * weights
    if rng is not None:
        for row in shapes:
            dirichlet.draw_weights(stream_from(rng), row)
    moves = shapes / shapes.sum(1, keepdims=True)
    emission = problem.family.emission(summary.sums, rng)
    return HMM(moves[-1], moves[:-1], emission, columns=data.columns)


@dataclass(frozen=True, eq=False, repr=False)
class HDPFit:
    """What the data says about its states, and about how many there are."""

    model: HMM
    """With the likeliest number of states, at the posterior mean."""
    states: Ints
    """The representative segmentation (T,): each step's likeliest state of `model`."""
    probs: Floats
    """(T, K). What a row lacks of 1 belongs to states that `model` does not have."""
    n_states_probs: dict[int, float]
    """The posterior over the number of states that the data visits."""
    draws: mcmc.Draws | None
    """`n_states`, `log_joint`, `alpha`, `kappa`, `gamma` and `states`; None if variational."""
    log_likelihood: float
    """Of `model`."""
    history: Floats
    """The first run's `log_joint` at each draw; if variational, the bound after each change."""
    weight: float
    """How much of an independent observation each row counted as."""
    notes: tuple[str, ...]
    converged: bool
    """Whether the search had the time to finish, and the sampler's runs, if any, agree."""
    data: Sequences
    _problem: Problem
    _estimate: Estimate

    @property
    def n_states(self) -> int:
        return self.model.n_states

    def paths(self, n: int = 100, rng: Seed = 0) -> Ints:
        """`n` segmentations (n, T) from the posterior, numbered as `states` is.

        States that match none of `model` have numbers from K up. Past the number of draws that
        were kept, some repeat.
        """
        n, random = checks.whole_number("n", n, 1), _generator(rng)
        checks.check_size("these paths", n * len(self.states))
        if self.draws is None:
            parts = variational.expected(self._problem, self._estimate)
            return np.array([self._problem.draw(*parts, random)[1] for _ in range(n)])
        kept = self.draws.pooled("states")
        reference, paths = self.states.astype(np.uint8), np.empty((n, kept.shape[1]), np.int64)
        for path, own in zip(paths, np.resize(random.permutation(len(kept)), n), strict=True):
            renamed = consensus.match(kept[own], reference)[0]
            renamed[renamed < 0] = self.n_states + np.arange((renamed < 0).sum())
            path[:] = renamed[kept[own]]
        return paths

    def models(self, n: int = 100, rng: Seed = 0) -> list[HMM]:
        """`n` models from the posterior, each with its own number of states."""
        n, random = checks.whole_number("n", n, 1), _generator(rng)
        problem, drawn = self._problem, []
        if self.draws is None:
            return [as_hmm(problem, self._estimate, self.data, random) for _ in range(n)]
        whole = variational.draw(problem, self._estimate, random)[0]
        kept = {name: self.draws.pooled(name) for name in self.draws}
        for own in np.resize(random.permutation(len(kept["states"])), n):
            path, weights = kept["states"][own].astype(np.int64), kept["weights"][own]
            settings = np.array([kept[name][own] for name in ("alpha", "kappa", "gamma")])
            summary = Summary(*whole.tally(path, len(weights) - 1), weights, settings)
            drawn.append(as_hmm(problem, summary, self.data, random))
        return drawn

    def split(self) -> list[Ints]:
        """`states` for each sequence."""
        return self.data.split(self.states)

    def to_frame(self, backend: Backend = None) -> Any:
        """Each step's state and its probability, lined up with the data's frame."""
        sure = self.probs[np.arange(len(self.states)), self.states]
        return frame(self.data.origin, {"state": self.states, "probability": sure}, backend)

    def plot(self) -> Any:
        return plotting.states_over_time(self.data, self.states, self.model.states, self.probs)

    def __repr__(self) -> str:
        head = f"HDPFit({self.model!r}, log_likelihood={self.log_likelihood:.2f})"
        return "\n".join([head, *self.notes, *(() if self.draws is None else self.draws.warnings)])


def _generator(rng: Seed) -> np.random.Generator:
    """One of 64-bit words, whatever the user's is."""
    return np.random.default_rng(checks.generator(rng).integers(1 << 62))
