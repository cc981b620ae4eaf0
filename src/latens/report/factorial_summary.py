"""Separated sources in words and small tables, for the terminal and the page alike."""

from typing import NamedTuple

import numpy as np

from latens.arrays import Floats
from latens.factorial.results import FactorialPosterior, expected_levels, label
from latens.numeric import as_numbers
from latens.report.summary import MOST_COLUMNS_SHOWN, number
from latens.sequences import visits

_STANDBY = 0.02
"""Of its largest level. A source fitted alone may have several states that are as good as off."""

_CANCELLING = 1.5
"""Independent sources have shares of the variance that add up to at most about 1."""

_MOST_LEVELS = 8

_INVISIBLE = 1e-6
"""Of a column's deviation. A chart on its own scale would make less than this look real."""


class Source(NamedTuple):
    """A chain, as seen in the column that it moves most."""

    name: str
    column: int
    levels: Floats
    part: Floats
    on: Floats
    """The probability at each step."""
    share: float
    """Of the variance, on average over the columns."""


class Account:
    """How the data divides among the sources, and what is left."""

    def __init__(self, posterior: FactorialPosterior) -> None:
        self.model = model = posterior.model
        self._posterior = posterior
        self.y = as_numbers(posterior.data.values, model.n_dims)
        self._variances = np.nanvar(self.y, 0)
        self._units = np.where(self._variances > 0, self._variances, np.inf)
        self.explained = np.tile(model.offset, (len(self.y), 1))
        self.sources = [self._add(m) for m in range(model.n_chains)]
        self.residuals = self._visible(self.y - self.explained)
        self.left_shares = np.nanmean(self.residuals**2, 0) / self._units

    def _add(self, chain: int) -> Source:
        model, posterior = self.model, self._posterior
        means = model.means[chain].reshape(model.n_states[chain], -1)
        probs, is_composed = posterior.probs[:, chain, : len(means)], model.state_noise is not None
        # All contributions at once can be far larger than the data.
        part = posterior.contributions[:, chain] if is_composed else probs @ means
        part = part.reshape(self.y.shape)
        self.explained += part
        part = self._visible(part)
        shares = part.var(0) / self._units
        column = int(shares.argmax())
        sizes = np.sqrt((means**2 / self._units).sum(1))
        is_on = sizes > _STANDBY * is_composed * sizes.max()
        own = means[:, column], part[:, column].copy(), probs @ is_on
        return Source(label(model, chain), column, *own, self._on_average(shares))

    def _visible(self, values: Floats) -> Floats:
        """With zeros for the columns that hold nothing but rounding."""
        is_visible = np.fmax.reduce(abs(values)) > _INVISIBLE * self._variances**0.5
        return np.asarray(values * is_visible + 0.0)

    def _on_average(self, shares: Floats) -> float:
        return float(shares.sum() / max(1, np.count_nonzero(self._variances)))

    def describe(self) -> str:
        left = self._on_average(self.left_shares)
        if self.model.state_noise is not None:
            # Their own variation takes up any error, so the residuals say little about the fit.
            levels = expected_levels(self.model, self._posterior.probs).sum(1) + self.model.offset
            left = self._on_average(np.nanmean((self.y - levels) ** 2, 0) / self._units)
            return f"The chains' levels leave {left:.1%} of the variance unexplained."
        return f"The chains leave {left:.1%} of the variance unexplained."

    def doubts(self) -> list[str]:
        if (shares := sum(own.share for own in self.sources)) < _CANCELLING:
            return []
        return [
            f"The sources' shares of the variance add up to {shares:.0%}, so some cancel each "
            "other and are unlikely to be real. Try fewer --chains, or name known --sources."
        ]

    def sources_summary(self) -> tuple[list[str], list[list[str]]]:
        """A header and a row for each source."""
        model, offsets, rows = self.model, self._posterior.data.filled_offsets, []
        seen = ~np.isnan(self.y[:, 0])
        total = self.y[seen, 0].sum()
        is_amount = model.n_dims == 1 and total > 0 and self.y[seen].min() >= 0
        for own in self.sources:
            is_on = own.on > 0.5
            n_stays = int(is_on[visits(is_on.astype(int), offsets)[0]].sum())
            unit = abs(own.levels).max() / 10
            levels = [number(level, unit) for level in own.levels]
            if len(levels) > _MOST_LEVELS:
                levels[3:-3] = ["..."]
            row = [own.name, " / ".join(levels)]
            row += [model.column_names[own.column]] * (model.n_dims > 1)
            row += [f"{own.on.mean():.1%}", f"{n_stays:,}"]
            row += [f"{is_on.sum() / n_stays:,.1f}" if n_stays else "-", f"{own.share:.1%}"]
            rows.append(row + ([f"{own.part[seen].sum() / total:.1%}"] if is_amount else []))
        header = ["source", "levels", *["in"] * (model.n_dims > 1), "on", "times on", "mean stay"]
        return [*header, "of variance", *["of total"] * bool(is_amount)], rows

    def left_summary(self) -> tuple[list[str], list[list[str]]]:
        """A header and a row for each column that is shown."""
        rows = []
        for d, name in enumerate(self.model.column_names[:MOST_COLUMNS_SHOWN]):
            errors = abs(self.residuals[:, d])
            sd = float(np.sqrt(np.nanmean(errors**2)))
            sizes = [number(own, sd) for own in (self.model.offset[d], sd, np.nanmax(errors))]
            rows.append([name, *sizes, f"{self.left_shares[d]:.1%}"])
        return ["column", "baseline", "typical error", "largest error", "of variance"], rows
