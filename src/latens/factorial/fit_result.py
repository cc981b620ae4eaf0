"""What `fit_factorial` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from latens.arrays import Floats, Ints
from latens.factorial.model import FactorialHMM
from latens.factorial.results import FactorialPosterior, Score
from latens.frames import Backend

if TYPE_CHECKING:
    from latens.mcmc import Draws

_MOST_LISTED = 12


@dataclass(frozen=True, eq=False, repr=False)
class FactorialFit:
    """The sources that were found. State 0 of each chain is off, and contributes nothing."""

    posterior: FactorialPosterior
    """The data, smoothed by `model`."""
    converged: bool
    """Whether further iterations should gain less than the tolerance. `draws` has its own."""
    history: Floats
    """The log-likelihood, or its bound, at each iteration of the EM that gave `model`."""
    notes: tuple[str, ...]
    draws: "Draws | None" = None
    """The posterior draws, if the number of chains was inferred."""

    @property
    def model(self) -> FactorialHMM:
        return self.posterior.model

    @property
    def n_chains(self) -> int:
        return self.model.n_chains

    @property
    def log_likelihood(self) -> Score:
        """Its `kind` says whether it is "exact" or a "bound"."""
        return self.posterior.log_likelihood

    @property
    def states(self) -> Ints:
        """Each chain's likeliest state at each step, (T, M)."""
        return self.posterior.states

    @property
    def probs(self) -> Floats:
        """(T, M, K)"""
        return self.posterior.probs

    @property
    def contributions(self) -> Floats:
        """Each chain's expected part of the signal: (T, M), or (T, M, D) as `y` is."""
        return self.posterior.contributions

    @property
    def n_chains_posterior(self) -> dict[int, float] | None:
        """The probability of each number of chains, if that was inferred."""
        if self.draws is None:
            return None
        numbers, counts = np.unique(self.draws["n_chains"], return_counts=True)
        return dict(zip(numbers.tolist(), (counts / counts.sum()).tolist(), strict=True))

    def to_frame(self, backend: Backend = None) -> Any:
        """Each chain's contribution, likeliest state and probabilities, lined up with the data."""
        return self.posterior.to_frame(backend)

    def plot(self, column: int | str = 0) -> Any:
        return self.posterior.plot(column)

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "not converged"
        relation = "=" if self.log_likelihood.kind == "exact" else ">="
        lines = [
            f"FactorialFit({self.model!r}, log_likelihood{relation}{self.log_likelihood:.2f}, "
            f"{ending} after {len(self.history)} iterations)",
            *self.notes,
            "chain  on      steps on  largest contribution",
        ]
        for m, means in enumerate(self.model._means[:_MOST_LISTED]):
            share = 1 - self.probs[:, m, 0].mean()
            spell = share / max((1 - share) * (1 - self.model.transition[m][0, 0]), 1e-300)
            state, column = np.unravel_index(abs(means).argmax(), means.shape)
            where = f" in {self.model.column_names[column]}" * (self.model.n_dims > 1)
            spell = min(spell, share * len(self.probs))
            lines.append(f"{m:5}  {share:6.1%}  {spell:8.1f}  {means[state, column]:.4g}{where}")
        if self.n_chains > _MOST_LISTED:
            lines.append(f"and {self.n_chains - _MOST_LISTED} more")
        return "\n".join(lines)
