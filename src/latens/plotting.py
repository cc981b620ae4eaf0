"""Matplotlib figures for results. Knows arrays, and no model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.sequences import Sequences, is_missing

# The first seven stay apart under the common kinds of colour blindness.
_PALETTE = (
    "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #b5a900 #6a3d9a #8c564b #555555 "
    "#e7298a #17becf #66a61e #1b3a6b #ff9896 #c49c94 #9467bd #98df8a #a50f15 #aaaaaa"
).split()
MOST_PANELS = 8


def state_colour(state: int) -> str:
    return _PALETTE[state % len(_PALETTE)]


def as_heights(column: Array) -> tuple[Floats, list[str] | None]:
    """Numbers to draw; for symbols, their places in the list of labels that is also returned."""
    if column.dtype.kind in "fiub":
        return column.astype(np.float64), None
    values = column.tolist()
    present = dict.fromkeys(value for value in values if not is_missing(value))
    if all(isinstance(value, int | float) for value in present):
        return np.array([value if value in present else np.nan for value in values], float), None
    places = {symbol: place for place, symbol in enumerate(sorted(present, key=str))}
    return np.array([places.get(value, np.nan) for value in values], float), list(map(str, places))


def _text(name: object) -> str:
    """Matplotlib reads what lies between dollar signs as a formula."""
    return str(name).replace("$", r"\$")


def _panels(count: int) -> tuple[Any, Any]:
    from matplotlib import pyplot

    size = (9, 1 + 1.7 * count)
    figure, axes = pyplot.subplots(count, sharex=True, squeeze=False, figsize=size)
    figure.set_layout_engine("constrained")
    return figure, axes[:, 0]


def _legend(figure: Any, names: Sequence[object]) -> None:
    from matplotlib.patches import Patch

    if len(names) <= len(_PALETTE):
        patches = [Patch(color=state_colour(state)) for state in range(len(names))]
        figure.legend(patches, list(map(_text, names)), loc="outside right upper", title="state")


def _stack(axis: Any, x: Array, probs: Floats) -> None:
    colours = [state_colour(state) for state in range(probs.shape[1])]
    axis.stackplot(x, probs.T, colors=colours, step="mid", linewidth=0)
    axis.set(ylim=(0, 1), ylabel="probability")


def time_axis(data: Sequences) -> Array:
    return data.times if data.times is not None and len(data) == 1 else np.arange(data.n_steps)


def states_over_time(
    data: Sequences, states: Ints, names: Sequence[object], probs: Floats | None = None
) -> Any:
    """Each column coloured by state, above the states' probabilities."""
    columns = (data.values[:, None] if data.values.ndim == 1 else data.values).T[:MOST_PANELS]
    figure, axes = _panels(len(columns) + (probs is not None))
    x = time_axis(data)
    for d, (axis, column) in enumerate(zip(axes, columns, strict=False)):
        heights, labels = as_heights(column)
        axis.plot(x, heights, color="0.8", linewidth=0.6)
        for state in np.unique(states).tolist():
            here = states == state
            axis.plot(x[here], heights[here], ".", color=state_colour(state), markersize=3)
        if labels is not None:
            axis.set_yticks(range(len(labels)), list(map(_text, labels)))
        axis.set_ylabel(_text(data.columns[d]) if data.columns else f"y{d}")
    if probs is not None:
        _stack(axes[-1], x, probs)
    _legend(figure, names)
    return figure


class Band(NamedTuple):
    name: str
    low: Floats
    mean: Floats
    high: Floats
    points: Floats | None = None


def bands_over_time(
    x: Array,
    bands: Sequence[Band],
    label: str = "",
    modes: tuple[Floats, Sequence[object]] | None = None,
) -> Any:
    """A panel for each mean within its interval, above the probabilities of any modes."""
    bands = bands[:MOST_PANELS]
    figure, axes = _panels(len(bands) + (modes is not None))
    for axis, band in zip(axes, bands, strict=False):
        known = np.isfinite(band.low) & np.isfinite(band.high)
        low, mean, high = np.where(known, [band.low, band.mean, band.high], np.nan)
        axis.fill_between(x, low, high, color=state_colour(0), alpha=0.25, linewidth=0)
        if band.points is not None:
            axis.plot(x, band.points, ".", color="0.4", markersize=3)
        axis.plot(x, mean, color=state_colour(0))
        axis.set_ylabel(_text(band.name))
    if modes is not None:
        _stack(axes[-1], x, modes[0])
        _legend(figure, modes[1])
    axes[-1].set_xlabel(label)
    return figure


def forecast(
    probs: Floats,
    names: Sequence[object],
    summaries: tuple[Floats, Floats, Floats],
    columns: Sequence[str],
) -> Any:
    """Each numeric column's mean within its interval, above the states' probabilities."""
    low, mean, high = summaries
    numeric = np.flatnonzero(~np.isnan(mean[0]))[:MOST_PANELS]
    bands = [Band(columns[d], low[:, d], mean[:, d], high[:, d]) for d in numeric]
    return bands_over_time(np.arange(1, len(probs) + 1), bands, "steps ahead", (probs, names))


def learning(history: Floats, curves: Mapping[str, Mapping[int, float]], measure: str) -> Any:
    """The log-likelihood by iteration, beside any curves of a `measure` by number of states."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(1, 1 + bool(curves), squeeze=False, figsize=(9, 3.5))
    figure.set_layout_engine("constrained")
    axes[0, 0].plot(np.arange(1, len(history) + 1), history, ".-")
    axes[0, 0].set(xlabel="iteration", ylabel="log-likelihood")
    for name, curve in curves.items():
        axes[0, 1].plot(list(curve), list(curve.values()), ".-", label=_text(name))
    if curves:
        axes[0, 1].set(xlabel="states", ylabel=measure)
        axes[0, 1].legend()
    return figure


def traces(runs: Mapping[str, Floats]) -> Any:
    """A panel for each quantity's draws (runs, draws), with a line for each run."""
    figure, axes = _panels(max(1, len(runs)))
    for axis, (name, own) in zip(axes, runs.items(), strict=False):
        for run, values in enumerate(own):
            axis.plot(values, color=state_colour(run), linewidth=0.7, alpha=0.8)
        axis.set_ylabel(_text(name))
    axes[-1].set_xlabel("draw")
    return figure


def intervals(names: Array, estimates: Floats, lower: Floats, upper: Floats) -> Any:
    """A panel for each parameter, with a bar for each of its numbers."""
    from matplotlib import pyplot

    groups = np.array([name.rpartition("[")[0] for name in names])
    sizes = {group: int((groups == group).sum()) for group in groups.tolist()} or {"": 1}
    heights = [size + 2 for size in sizes.values()]
    figure, axes = pyplot.subplots(
        len(sizes), squeeze=False, figsize=(7, 0.5 + 0.22 * sum(heights)), height_ratios=heights
    )
    figure.set_layout_engine("constrained")
    for axis, group in zip(axes[:, 0], sizes, strict=True):
        own = np.flatnonzero(groups == group)
        axis.hlines(-own, lower[own], upper[own], color="0.6")
        axis.plot(estimates[own], -own, "o", color="0.2", markersize=4)
        axis.set_yticks(-own, list(map(_text, names[own])))
    return figure
