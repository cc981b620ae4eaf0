"""A fit in words and small tables, for the terminal and the page alike."""

import math

import numpy as np

from latens.arrays import Ints
from latens.emissions import Categorical, Emission, Poisson
from latens.hmm.fitted import Fit
from latens.hmm.model import HMM
from latens.sequences import Sequences
from latens.tables.cells import counted
from latens.tables.roles import Series

MOST_COLUMNS_SHOWN = 8


def number(value: float, unit: float) -> str:
    """`value`, to the digits that matter where differences of `unit` do."""
    if not (0 < unit < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(unit))
    value = round(value, max(decimals, 0)) + 0.0
    if decimals > 7 or abs(value) >= 1e12:
        return f"{value:.{max(2, decimals + 1 + math.floor(math.log10(abs(value) or unit)))}g}"
    return f"{value:,.{max(decimals, 0)}f}"


def describe_columns(file_name: str, series: Series) -> list[str]:
    data = series.data
    size = f"{file_name}: {counted(data.n_steps, 'row')}"
    if series.by:
        size += f" in {counted(len(data), 'sequence')}, by {', '.join(series.by)}"
    lines = [f"{size}.", f"Used: {', '.join(data.columns or ())}."]
    keys = dict.fromkeys(series.by, "identifies sequences")
    keys |= dict.fromkeys(series.time, "time")
    if left_out := keys | series.left_out:
        lines.append(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}.")
    if gaps := int(((data.values != data.values) | np.equal(data.values, None)).sum()):  # type: ignore[call-overload]
        lines.append(f"Missing: {counted(gaps, 'value')}.")
    return lines + series.notes


def describe_fit(fit: Fit) -> list[str]:
    ending = "converged" if fit.converged else "was still rising, slowly, when EM stopped"
    return [*fit.notes, f"The log-likelihood, {fit.log_likelihood:,.2f}, {ending}."]


def visits(data: Sequences, states: Ints) -> tuple[Ints, Ints]:
    """The state and the length of each unbroken stay."""
    starts = np.union1d(np.flatnonzero(np.diff(states)) + 1, data.filled_offsets[:-1])
    return states[starts], np.diff(starts, append=len(states))


def states_summary(model: HMM, data: Sequences, states: Ints) -> tuple[list[str], list[list[str]]]:
    """A header and a row for each state, from the likeliest path."""
    names = model.column_names[:MOST_COLUMNS_SHOWN]
    marginals = [model.emission.marginal(d) for d in range(len(names))]
    steps = np.bincount(states, minlength=model.n_states)
    stays = np.bincount(visits(data, states)[0], minlength=model.n_states)
    rows = [
        [
            str(name),
            f"{steps[k] / len(states):.1%}",
            f"{stays[k]:,}",
            f"{steps[k] / stays[k]:,.1f}" if stays[k] else "-",
            *(_describe_state(marginal, k) for marginal in marginals),
        ]
        for k, name in enumerate(model.states)
    ]
    return ["state", "share", "visits", "mean stay", *names], rows


def _describe_state(marginal: Emission, state: int) -> str:
    if isinstance(marginal, Categorical):
        probs = marginal.probs[state]
        likeliest = [n for n in np.argsort(-probs, kind="stable")[:4] if probs[n] >= 0.005]
        return ", ".join(f"{marginal.symbols[n]}: {probs[n]:.0%}" for n in likeliest)
    mean, variance = (float(values[state, 0]) for values in marginal.moments())
    sd = math.sqrt(variance)
    if isinstance(marginal, Poisson):
        return f"rate {number(mean, min(sd, max(mean, 0.01)))}"
    return f"{number(mean, sd)} ± {number(sd, sd)}"
