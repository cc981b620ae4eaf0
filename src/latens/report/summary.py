"""A fit in words and small tables, for the terminal and the page alike."""

import math
from collections.abc import Sequence

import numpy as np

from latens.arrays import Floats, Ints
from latens.emissions import Autoregressive, Categorical, Multinomial, Poisson, StudentT, VonMises
from latens.emissions.generalised import GeneralisedLinear
from latens.emissions.linear import Linear
from latens.emissions.regression import LinearNormal
from latens.hmm.driven import LogisticTransition
from latens.hmm.fitted import Fit
from latens.hmm.model import HMM
from latens.hmm.semi_markov import SemiMarkov
from latens.sequences import Sequences, visits
from latens.tables.cells import counted
from latens.tables.roles import Series

MOST_COLUMNS_SHOWN = 8
_MOST_TERMS, _MOST_MATRICES, _MOST_ROWS = 3, 12, 2000


def number(value: float, unit: float) -> str:
    """`value`, to the digits that matter where differences of `unit` do."""
    if not (0 < unit < math.inf and math.isfinite(value)):
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(unit))
    value = round(value, max(decimals, 0)) + 0.0
    if decimals > 7 or abs(value) >= 1e12:
        return f"{value:.{max(2, decimals + 1 + math.floor(math.log10(abs(value) or unit)))}g}"
    return f"{value:,.{max(decimals, 0)}f}"


def describe_columns(file_name: str, series: Series, inputs: str = "Inputs") -> list[str]:
    data = series.data
    size = f"{file_name}: {counted(data.n_steps, 'row')}"
    if series.by:
        size += f" in {counted(len(data), 'sequence')}, by {', '.join(series.by)}"
    lines = [f"{size}.", f"Used: {', '.join(data.columns or ())}."]
    lines += [f"{inputs}: {', '.join(data.inputs)}."] if data.inputs else []
    keys = dict.fromkeys(series.by, "identifies sequences")
    if series.stamps is None:
        keys |= dict.fromkeys(series.time, "time")
    else:
        lines.append(f"Times: {', '.join(series.time)}.")
    if left_out := keys | series.left_out:
        lines.append(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}.")
    if gaps := int(data.gaps.sum()):
        lines.append(f"Missing: {counted(gaps, 'value')}.")
    return lines + series.notes


def describe_fit(fit: Fit) -> list[str]:
    ending = "converged" if fit.converged else "was still rising, slowly, when EM stopped"
    return [*fit.notes, f"The log-likelihood, {fit.log_likelihood:,.2f}, {ending}."]


def states_summary(model: HMM, data: Sequences, states: Ints) -> tuple[list[str], list[list[str]]]:
    """A header and a row for each state, from the likeliest path."""
    names = model.column_names[:MOST_COLUMNS_SHOWN]
    steps = np.bincount(states, minlength=model.n_states)
    stays = np.bincount(states[visits(states, data.filled_offsets)[0]], minlength=model.n_states)
    rows = [
        [
            str(name),
            f"{steps[k] / len(states):.1%}",
            f"{stays[k]:,}",
            f"{steps[k] / stays[k]:,.1f}" if stays[k] else "-",
            *(_describe_state(model, column, k) for column in range(len(names))),
        ]
        for k, name in enumerate(model.states)
    ]
    return ["state", "share", "visits", "mean stay", *names], rows


def _describe_state(model: HMM, column: int, state: int) -> str:
    part, place = model.emission.part_of(column)
    if isinstance(part, Categorical):
        probs = part.probs[state]
        likeliest = [n for n in np.argsort(-probs, kind="stable")[:4] if probs[n] >= 0.005]
        return ", ".join(f"{part.symbols[n]}: {probs[n]:.0%}" for n in likeliest)
    if isinstance(part, Multinomial):
        return f"{part.probs[state, place]:.1%}"
    if isinstance(part, Linear):
        return _describe_line(part, place, state)
    marginal = part.marginal(place)
    mean, variance = (float(values[state, 0]) for values in marginal.moments())
    sd = math.sqrt(marginal.variances[state] if isinstance(marginal, StudentT) else variance)
    if isinstance(marginal, Poisson):
        return f"rate {number(mean, min(sd, max(mean, 0.01)))}"
    if isinstance(marginal, VonMises):
        return f"{mean:.2f} rad, concentration {marginal.concentrations[state]:.3g}"
    tails = f", dof {marginal.dof[state]:.3g}" if isinstance(marginal, StudentT) else ""
    return f"{number(mean, sd)} ± {number(sd, sd)}{tails}"


def _describe_line(part: Linear, place: int, state: int) -> str:
    if isinstance(part, Autoregressive):
        by_lag = part.coefficients.reshape(part.n_states, part.order, part.n_dims, part.n_dims)
        slopes = by_lag[state, :, place, place]
        names: Sequence[str] = [f"lag {1 + n}" for n in range(part.order)]
    else:
        slopes = part.coefficients.reshape(part.n_states, part.n_dims, -1)[state, place]
        names = part.covariates[0].labels
    text = f"{part.intercepts.reshape(part.n_states, -1)[state, place]:.3g}"
    for slope, name in list(zip(slopes, names, strict=True))[:_MOST_TERMS]:
        text += f" {'-' if slope < 0 else '+'} {abs(slope):.3g} {name}"
    text += " + ..." * (part.coefficients[0].size > part.n_dims * min(len(slopes), _MOST_TERMS))
    if isinstance(part, LinearNormal):
        return f"{text} ± {part.variances.reshape(part.n_states, -1)[state, place] ** 0.5:.3g}"
    assert isinstance(part, GeneralisedLinear)
    return f"{part.link_name} {text}"


def transition_tables(model: HMM, data: Sequences) -> list[tuple[str, Floats]]:
    """Matrices that show the transitions, with their titles. The first is the most typical."""
    transition = model.transition
    if isinstance(transition, SemiMarkov):
        return [("when a stay ends", transition.jumps)]
    if not isinstance(transition, LogisticTransition):
        matrices = model.learnable()["transition"].dense().reshape(-1, *(model.n_states,) * 2)
        titles = [f"action {action}" for action in model.actions or ()] or [""]
        return list(zip(titles, matrices, strict=True))[:_MOST_MATRICES]
    (covariates,) = (chain := transition.chain(model.initial)).covariates
    x = chain.read(data, "")[:: 1 + data.n_steps // _MOST_ROWS]
    tables = [("on average", transition.matrices(x).mean(0))]
    for p, name in enumerate(covariates.labels[:_MOST_TERMS]):
        for level in np.quantile(x[:, p], [0.1, 0.9]):
            changed = np.where(np.arange(x.shape[1]) == p, level, x)
            tables.append((f"at {name} = {level:.4g}", transition.matrices(changed).mean(0)))
    return tables


def shares_of_stays(model: HMM, tables: list[tuple[str, Floats]], longest: int) -> Floats:
    """The chance that a visit lasts 1, 2, ... steps, (K, longest); geometric but for durations."""
    if isinstance(model.transition, SemiMarkov):
        return model.transition.duration_probs(longest)
    typical = tables if model.actions else tables[:1]
    stay = np.mean([matrix.diagonal() for _, matrix in typical], axis=0)[:, None]
    return np.asarray((1 - stay) * stay ** np.arange(longest))
