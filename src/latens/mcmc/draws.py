"""What sampling returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latens import plotting
from latens.arrays import Array, Floats
from latens.errors import ModelError
from latens.frames import Backend, Origin, frame
from latens.mcmc import diagnostics
from latens.mcmc.sampler import State
from latens.mcmc.walker import Draw

_MOST_MONITORED = 100
"""Of a larger value, so many numbers, evenly spaced, get diagnostics."""

_STUCK = "The runs never moved: all of a run's draws are the same."
_MOST_NAMED, _MOST_PLOTTED = 3, 8


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Mapping[str, Array]):
    """`draws[name]` is (runs, draws, ...); or, where shapes vary, (runs, draws) of arrays."""

    _values: dict[str, Array]
    _monitored: tuple[str, ...]
    states: list[State]
    """Where each run ended."""
    sweeps: int
    """Made by each run, with the burn-in."""
    burn_in: int
    interrupted: bool
    _notes: list[str]

    @classmethod
    def of(
        cls,
        runs: list[list[Draw]],
        monitored: tuple[str, ...] | None,
        notes: list[str],
        **rest: Any,
    ) -> "Draws":
        names = runs[0][0].keys()
        for other in (draw.keys() for run in runs for draw in run if draw.keys() != names):
            raise ModelError(f"all draws need the same names, but some lack {set(other ^ names)}")
        values = {name: _stacked([[draw[name] for draw in run] for run in runs]) for name in names}
        usable = [name for name, own in values.items() if own.dtype.kind in "biuf"]
        if monitored is None:
            monitored = tuple(usable)
            if (
                len(runs[0]) > 1
                and usable
                and all((values[n] == values[n][:, :1]).all() for n in usable)
            ):
                notes = [*notes, _STUCK]
        elif isinstance(monitored, str) or not set(monitored) <= names:
            raise ModelError(f"monitored must list some of {list(names)}, not {monitored!r}")
        return cls(values, tuple(n for n in monitored if n in usable), _notes=notes, **rest)

    def __getitem__(self, name: str) -> Array:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of runs, and of draws in each."""
        return next((own.shape[:2] for own in self._values.values()), (len(self.states), 0))

    def pooled(self, name: str) -> Array:
        """The draws of all runs, one run after another."""
        return self[name].reshape(math.prod(self.shape), *self[name].shape[2:])

    @cached_property
    def traces(self) -> dict[str, Floats]:
        """Each monitored number's draws (runs, draws), under a name such as `mean[2]`."""
        return {
            name + str(list(place)) * bool(place): np.moveaxis(self[name], (0, 1), (-2, -1))[
                place
            ].astype(np.float64)
            for name in self._monitored
            for place in _some_places(self[name].shape[2:])
        }

    @cached_property
    def r_hat(self) -> dict[str, float]:
        return {name: diagnostics.r_hat(own) for name, own in self.traces.items()}

    @cached_property
    def effective_size(self) -> dict[str, float]:
        return {name: diagnostics.effective_size(own) for name, own in self.traces.items()}

    @property
    def tolerated(self) -> float:
        """The R-hat above which runs disagree: 1.1, or what chance gives among very few draws."""
        return max(1.1, 1 + 6 / max(self.shape[1], 1))

    @property
    def converged(self) -> bool:
        """Whether there are enough draws to compare the runs, and they agree."""
        agree = all(own <= self.tolerated for own in self.r_hat.values())
        return agree and bool(self.r_hat) and _STUCK not in self._notes

    @property
    def warnings(self) -> list[str]:
        """Reasons for doubt, in plain words."""
        said = list(self._notes)
        if broken := [name for name, own in self.traces.items() if not np.isfinite(own).all()]:
            said.append(f"Some draws of {', '.join(broken[:_MOST_NAMED])} are not finite.")
        worst = sorted((-own, name) for name, own in self.r_hat.items() if own > self.tolerated)
        if worst:
            listed = ", ".join(f"{name} (R-hat {-own:.2f})" for own, name in worst[:_MOST_NAMED])
            who = "runs disagree" if self.shape[0] > 1 else "halves of the run disagree"
            said.append(
                f"The {who} about {listed}, so these draws do not give reliable probabilities. "
                "Either they need more sweeps, or the data has several explanations between "
                "which the sampler does not move."
            )
        return said

    def _summary(self) -> dict[str, Array]:
        table = np.reshape(list(self.traces.values()), (-1, math.prod(self.shape)))
        with np.errstate(invalid="ignore"):
            low, high = np.quantile(table, [0.025, 0.975], axis=1)
            columns = {"mean": table.mean(1), "sd": table.std(1), "low": low, "high": high}
        sizes = {"r_hat": self.r_hat, "effective_size": self.effective_size}
        checks = {name: np.array(list(own.values())) for name, own in sizes.items()}
        return {"name": np.array(list(self.traces), str), **columns, **checks}

    def to_frame(self, backend: Backend = None) -> Any:
        """A row for each monitored number, with its 95% interval and diagnostics."""
        return frame(Origin(), self._summary(), backend)

    def to_arviz(self) -> Any:
        """The values that keep their shape, as the posterior of ArviZ's own container."""
        try:
            import arviz
        except ImportError:
            raise ImportError("this needs ArviZ: pip install 'latens[arviz]'") from None
        posterior = {name: own for name, own in self.items() if own.dtype != object}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior)
        return arviz.from_dict({"posterior": posterior})

    def plot(self) -> Any:
        """The traces of the first few monitored numbers."""
        return plotting.traces(dict(list(self.traces.items())[:_MOST_PLOTTED]))

    def __repr__(self) -> str:
        n_runs, n_draws = self.shape
        rows = list(zip(*self._summary().values(), strict=True))[:20]
        width = max((len(row[0]) for row in rows), default=0)
        titles = ("mean", "sd", "2.5%", "97.5%", "R-hat", "eff. size")
        return "\n".join(
            [
                f"Draws({n_runs} runs of {n_draws:,} draws, from {self.sweeps:,} sweeps each)",
                " " * width + "".join(f"{title:>12}" for title in titles),
                *(f"{row[0]:{width}}" + "".join(f"{x:12.5g}" for x in row[1:]) for row in rows),
                *self.warnings,
            ]
        )


def _some_places(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    size = math.prod(shape)
    flat = np.linspace(0, size - 1, min(size, _MOST_MONITORED)).round().astype(int).tolist()
    return [tuple(map(int, np.unravel_index(place, shape))) for place in flat]


def _stacked(runs: list[list[Array]]) -> Array:
    if len({own.shape for run in runs for own in run}) == 1:
        return np.array(runs)
    return np.array([np.fromiter(run, object, len(run)) for run in runs])
