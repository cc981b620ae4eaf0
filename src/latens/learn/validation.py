"""The choice of a model by how well it predicts steps that it has not seen."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latens import checks
from latens.arrays import Array, Floats, Ints, Seed
from latens.emissions import Emission
from latens.errors import DataError, ModelError
from latens.hmm.fitted import Fit
from latens.hmm.steps import read_labels
from latens.learn.fit import MAX_STATES, fit_hmm, read_data
from latens.sequences import Sequences

_STRETCHES_A_FOLD, _SHORTEST_STRETCH = 12, 10
_PATIENCE = 2


class _Trial(NamedTuple):
    fit: Fit
    description: str
    is_automatic: bool
    scores: Floats
    """Each step's log-likelihood under the model that did not learn from it."""


def cross_validate(
    y: Any, candidates: Any = None, folds: int = 4, rng: Seed = 0, **options: Any
) -> Fit:
    """Fit each candidate with `fit_hmm`, and return the one that predicts held-out steps best.

    `candidates` is a list of dicts of options, or a dict of lists whose combinations are tried.
    By default, the number of states grows until it stops helping. `options` hold for all.
    Of the candidates within one standard error of the best, the smallest wins.

    >>> y = np.repeat([0, 5, 0, 5], 50) + np.random.default_rng(0).normal(size=200)
    >>> cross_validate(y, {"n_states": [1, 2, 3]}).model.n_states
    2
    """
    folds, random = checks.whole_number("folds", folds, 2), checks.generator(rng)
    listed = None if candidates is None else _listed(candidates)
    data = read_data(y, options.pop("inputs", None), [options, *(listed or ())])
    is_one_way = any(
        str(own.get("transitions")) == "left-to-right" for own in (options, *(listed or ()))
    )
    fold_of = _folds(data, folds, is_one_way, random)
    trials: list[_Trial] = []
    for candidate in listed or _sizes(options, data):
        trials.append(_try(data, fold_of, candidate, options, random))
        _check_comparable(trials)
        best = int(np.argmax([trial.scores.sum() for trial in trials]))
        if listed is None and len(trials) > best + _PATIENCE:
            break
    return _choose(trials, _scored_by_all(data, max(t.fit.model.emission.memory for t in trials)))


def _listed(candidates: Any) -> list[Mapping[str, Any]]:
    if isinstance(candidates, Mapping):
        lists = [[own] if isinstance(own, str | int) else own for own in candidates.values()]
        candidates = [dict(zip(candidates, own, strict=True)) for own in itertools.product(*lists)]
    if not (isinstance(candidates, list | tuple) and candidates) or not all(
        isinstance(own, Mapping) for own in candidates
    ):
        raise ModelError("candidates must be options for fit_hmm, such as {'n_states': [2, 3, 4]}")
    return list(candidates)


def _sizes(options: dict[str, Any], data: Sequences) -> Iterator[Mapping[str, Any]]:
    is_free = options.get("labels") is None and isinstance(options.get("transitions", ""), str)
    if options.get("n_states", "auto") != "auto" or not is_free:
        return iter([{}])
    most = checks.whole_number("max_states", options.get("max_states", MAX_STATES), 1)
    return ({"n_states": n} for n in range(1, 1 + min(most, max(1, data.n_steps // 8))))


def _folds(data: Sequences, folds: int, whole_only: bool, rng: np.random.Generator) -> Ints:
    """Whole sequences if there are plenty, and otherwise stretches. Each run of `folds` of them
    is dealt at random, since a fixed turn could fall in step with a cycle in the data."""
    lengths = np.diff(data.filled_offsets)
    if len(lengths) < (folds if whole_only else 2 * folds):
        if whole_only:
            raise DataError(f"left-to-right models need a sequence for each of the {folds} folds")
        if data.n_steps < 2 * folds:
            raise DataError(f"y has {data.n_steps} steps, too few for {folds} folds")
        rounds = min(_STRETCHES_A_FOLD, max(1, data.n_steps // (folds * _SHORTEST_STRETCH)))
        lengths = np.diff(np.linspace(0, data.n_steps, rounds * folds + 1).astype(np.int64))
    turns = rng.permuted(np.tile(np.arange(folds), (-(-len(lengths) // folds), 1)), axis=1)
    return turns.ravel()[: len(lengths)].repeat(lengths)


def _check_comparable(trials: list[_Trial]) -> None:
    def measures(emission: Emission) -> list[str]:
        parts = [emission.part_of(d)[0] for d in range(emission.n_dims)]
        return [
            "probabilities of whole numbers or symbols"
            if part.is_discrete
            else "densities"
            + " with a probability of zero" * (getattr(part, "zero_probs", None) is not None)
            for part in parts
        ]

    first, last = trials[0], trials[-1]
    # The automatic choice keeps densities wide enough to be weighed against probabilities.
    if not (first.is_automatic and last.is_automatic):
        emissions = first.fit.model.emission, last.fit.model.emission
        for one, other in zip(*map(measures, emissions), strict=True):
            if one != other:
                raise ModelError(
                    f"{emissions[0]!r} gives {one}, and {emissions[1]!r} gives {other}, so their "
                    "likelihoods cannot be compared; try candidates of one kind"
                )


def _try(
    data: Sequences,
    fold_of: Ints,
    candidate: Mapping[str, Any],
    common: dict[str, Any],
    rng: np.random.Generator,
) -> _Trial:
    options = {**common, **candidate}
    fit, scores = fit_hmm(data, rng=rng, **options), np.empty(data.n_steps)
    is_automatic = str(options.get("emission", "auto")) == "auto"
    # The folds get the same family, with all of its symbols, but start afresh.
    options |= {"n_states": fit.model.n_states, "emission": fit.model.emission}
    for name in ("covariance", "order", "components", "regressors"):
        options.pop(name, None)
    if options.get("labels") is not None:
        # As names, so that every fold reads them as the whole did.
        codes = read_labels(data, options["labels"], fit.model.states)
        labels = np.fromiter((*fit.model.states, None), object)[codes]
        if isinstance(column := options["labels"], str):
            data = data.replace(inputs={n: own for n, own in data.inputs.items() if n != column})
    for fold in range(int(fold_of.max()) + 1):
        rows = np.flatnonzero(fold_of != fold)
        if options.get("labels") is not None:
            options["labels"] = labels[rows]
        model = fit_hmm(data.take(rows), rng=rng, **options).model
        scores[fold_of == fold] = model.step_log_likelihoods(data)[fold_of == fold]
    rest = {n: own for n, own in candidate.items() if n not in ("n_states", "emission")}
    description = "".join(f", {name}={own}" for name, own in rest.items())
    return _Trial(fit, description, is_automatic, scores)


def _scored_by_all(data: Sequences, memory: int) -> Array:
    """The steps that even the longest autoregression has the earlier rows for."""
    scored = np.ones(data.n_steps + memory, bool)
    holed = np.nonzero(data.gaps)[0] if memory else np.empty(0, np.int64)
    for lag in range(memory):
        scored[data.filled_offsets[:-1] + lag] = scored[holed + 1 + lag] = False
    return scored[: data.n_steps]


def _choose(trials: list[_Trial], scored: Array) -> Fit:
    rows = []
    for fit, description, _, scores in trials:
        own = min(fit.comparison, key=lambda candidate: candidate.bic)
        held_out = float(scores[scored].sum())
        rows.append(replace(own, emission=own.emission + description, held_out=held_out))
    totals = np.array([row.held_out for row in rows])
    best = int(totals.argmax())
    if totals[best] == -np.inf:
        raise DataError("every candidate found some held-out step impossible; keep a prior above 0")

    def error(n: int) -> float:
        gaps = trials[best].scores[scored] - trials[n].scores[scored]
        return float(np.sqrt(len(gaps) * gaps.var())) if totals[n] > -np.inf else 0.0

    close = [n for n in range(len(rows)) if totals[best] - totals[n] <= error(n)]
    chosen = min(close, key=lambda n: (rows[n].n_parameters, -totals[n]))
    note = f"Held-out log-likelihood: {totals[chosen]:,.1f}, the best of {len(rows)}."
    if chosen != best:
        note = (
            f"Held-out log-likelihood: {totals[chosen]:,.1f}. A larger model had "
            f"{totals[best]:,.1f}, which is within one standard error, {error(chosen):,.1f}."
        )
    fit = trials[chosen].fit
    return replace(fit, comparison=tuple(rows), notes=(*fit.notes, note))
