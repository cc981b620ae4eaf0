"""The steps after the data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from latens import checks, plotting
from latens.arrays import Array, Floats, Ints
from latens.emissions import Categorical, Emission
from latens.emissions.base import Outlook
from latens.errors import ModelError
from latens.frames import Backend, Origin, frame
from latens.future import keys_ahead
from latens.hmm.chain import Chain
from latens.hmm.posterior import owners_of
from latens.hmm.results import by_name
from latens.parameters import wrapped
from latens.sequences import Sequences

if TYPE_CHECKING:
    from latens.hmm.model import HMM


@dataclass(eq=False, repr=False)
class Forecast:
    """The steps after the data; for several sequences, those after each in turn."""

    probs: Floats
    """(steps, K)"""
    model: "HMM"
    data: Sequences
    _ahead: Callable[[], list[Emission]]
    """Gives the states' distributions at each step, or one for all steps."""
    _emissions: list[Emission] = field(default_factory=list)

    def _each(self, summary: Callable[[Emission, Floats], Floats]) -> Floats:
        self._emissions = self._emissions or self._ahead()
        parts = np.split(self.probs, len(self._emissions))
        return np.vstack(list(map(summary, self._emissions, parts)))

    @property
    def means(self) -> Floats:
        """The expected observation, (steps, D); NaN in categorical columns."""
        return self._each(_means)

    @property
    def variances(self) -> Floats:
        """(steps, D), counting the doubt about the state."""
        return self._each(_variances)

    def quantile(self, q: float) -> Floats:
        """The observation's `q` quantile, (steps, D); NaN in categorical columns.

        That of an angle lies within half a turn of its mean.
        """
        checks.proportion("q", q)

        def quantiles(emission: Emission, probs: Floats) -> Floats:
            columns = [emission.marginal(d) for d in range(emission.n_dims)]
            return np.column_stack([mixture_quantile(column, probs, q) for column in columns])

        return self._each(quantiles)

    def symbol_probs(self, column: int = 0) -> Floats:
        """The probability of each symbol of a categorical column, (steps, M)."""
        part, _ = self.model.emission.part_of(column)
        if not isinstance(part, Categorical):
            raise ModelError(f"column {column} is not categorical; use means or quantile")
        return self.probs @ part.probs

    def to_frame(self, backend: Backend = None) -> Any:
        """State probabilities, then each column's mean and 90% interval, or its symbols'."""
        model, columns = self.model, keys_ahead(self.data, len(self.probs))
        columns |= {f"p_{state}": p for state, p in by_name(model, self.probs).items()}
        summaries = {"mean": self.means, "q05": self.quantile(0.05), "q95": self.quantile(0.95)}
        for d, name in enumerate(model.column_names):
            if isinstance(part := model.emission.part_of(d)[0], Categorical):
                pairs = zip(part.symbols, self.symbol_probs(d).T, strict=True)
                columns |= {f"p_{name}={symbol}": p for symbol, p in pairs}
            else:
                columns |= {f"{kind}_{name}": values[:, d] for kind, values in summaries.items()}
        return frame(Origin(self.data.origin.backend), columns, backend)

    def plot(self) -> Any:
        bands = (self.quantile(0.05), self.means, self.quantile(0.95))
        return plotting.forecast(self.probs, self.model.states, bands, self.model.column_names)

    def __repr__(self) -> str:
        return f"Forecast({len(self.probs)} steps, {self.probs.shape[1]} states)"


def project(
    model: "HMM", data: Sequences, latest: Floats, coming: Sequences, chain: Chain, actions: Ints
) -> Forecast:
    """From each sequence's last filtered probabilities over the stages."""

    def advance(probs: Floats, step: int) -> Floats:
        return chain.step(probs, actions[step] if len(actions) else 0)

    # With no data, the first step ahead is the one that `initial` describes.
    latest = first = np.where(data.lengths[:, None] > 0, advance(latest, 0), chain.initial)
    probs = np.empty((len(data), coming.n_steps, model.n_states))
    for step in range(coming.n_steps):
        latest = advance(latest, step) if step else latest
        probs[:, step] = chain.fold(latest)

    def ahead() -> list[Emission]:
        emission, emissions = model.emission, []
        for past, own in zip(data, first, strict=True):
            emissions += emission.ahead(Outlook(past, coming, own, advance, owners_of(chain)))
            if not (emission.memory or emission.covariates):
                break
        return emissions

    return Forecast(probs.reshape(-1, model.n_states), model, data, ahead)


def _means(emission: Emission, probs: Floats) -> Floats:
    means = emission.moments()[0]
    if not (angles := [d for d in range(emission.n_dims) if emission.part_of(d)[0].is_circular]):
        return probs @ means
    expected, lengths = probs @ means, np.exp(-emission.moments()[1] / 2)
    expected[:, angles] = np.angle(probs @ (lengths * np.exp(1j * means)))[:, angles]
    return expected


def _variances(emission: Emission, probs: Floats) -> Floats:
    means, variances = emission.moments()
    gaps = means - _means(emission, probs)[:, None]
    is_angle = [emission.part_of(d)[0].is_circular for d in range(emission.n_dims)]
    spreads = variances + np.where(is_angle, wrapped(gaps), gaps) ** 2
    return np.asarray(np.einsum("tk,tkd->td", probs, np.where(probs[..., None] == 0, 0, spreads)))


def mixture_quantile(column: Emission, probs: Floats, q: float) -> Floats:
    means, variances = column.moments()
    if np.isnan(means).any():
        return np.full(len(probs), np.nan)

    def below(x: Floats) -> Floats:
        """For angles, the turns that `x` is from -pi count too."""
        turns = np.round((x - wrapped(x)) / (2 * np.pi)) if column.is_circular else 0 * x
        return np.asarray(turns + (column.cdf(x - 2 * np.pi * turns) * probs).sum(1))

    # Angles are counted from the direction opposite their mean.
    wanted = q + below(_means(column, probs)[:, 0] - np.pi) if column.is_circular else q

    def reaches(x: Floats) -> Array:
        return np.asarray(below(x) >= wanted)

    # Heavy tails have no variance to bound them by, so the range grows until it holds.
    low, high = np.full(len(probs), means.min()), np.full(len(probs), means.max())
    reach = np.sqrt(variances[np.isfinite(variances)].max(initial=1e-300)) + column.is_discrete
    while reach < 1e300 and (reaches(low).any() or not reaches(high).all()):
        low, high, reach = low - reach, high + reach, 4 * reach
    for _ in range(64):
        middle = (low + high) / 2
        enough = reaches(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.round(high) + 0.0 if column.is_discrete else high
