"""`fit_hmm`: from data to a model, with nothing to tune."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, Literal

import numpy as np

from latens import checks
from latens.arrays import Ints, Seed, read_only
from latens.emissions import Emission
from latens.errors import DataError, ModelError
from latens.hmm import driven, em
from latens.hmm.fitted import Candidate, Fit
from latens.hmm.model import HMM, raise_impossible
from latens.hmm.steps import NONE, read_actions
from latens.hmm.trellis import Job
from latens.learn import templates, upgrades
from latens.learn.families import Families, per_column
from latens.learn.roles import Roles, find_roles, listed_names
from latens.learn.search import Entry, Search, Settings
from latens.learn.structure import Structure
from latens.parameters import NOTHING
from latens.progress import Progress
from latens.sequences import Sequences, as_sequences

MAX_STATES = 16
MOST_STATES = 1000
MOST_COLUMNS = 2000
MOST_COMPONENTS = 256
MOST_LAGS = 2000
"""Of all columns together."""

_PATIENCE = 2
"""Sizes tried past the best one."""

# Data of more than twice this many steps is explored on stretches that add up to this many.
_SAMPLE_STRETCHES, _STRETCH_ROWS = 80, 200
_CLOSE_BIC = 10.0


def fit_hmm(
    y: Any,
    n_states: int | Literal["auto"] = "auto",
    emission: str | Sequence[str] | Emission = "auto",
    rng: Seed = 0,
    executor: Executor | None = None,
    *,
    inputs: Any = None,
    covariance: str = "auto",
    components: int | None = None,
    order: int | None = None,
    regressors: Any = None,
    transitions: Any = "full",
    covariates: Any = None,
    action: str | None = None,
    durations: str | None = None,
    labels: Any = None,
    max_states: int = MAX_STATES,
    restarts: int = 8,
    max_iter: int = em.MAX_ITERATIONS,
    tol: float = em.TOLERANCE,
    prior: float = em.PRIOR,
) -> Fit:
    """Learn an HMM from `y`: (T,) or (T, D), a frame, or `Sequences`.

    What is "auto" is chosen by BIC: `n_states` from 1 to `max_states`; `emission` from
    "gaussian", "poisson" and "categorical"; `covariance` from "diagonal" and "full". `emission`
    may name any family, or one for each column, or be an emission whose family is copied.
    A "mixture" has 2 `components`, and "autoregressive" an `order` of 1, unless they are given.

    `transitions` is "full", "left-to-right" or a matrix of the allowed moves. `action` or
    `covariates` names the inputs that drive them, and `regressors` those of a regression.
    `durations` is "poisson" or "negative-binomial". `labels` gives the state where it is known,
    and None elsewhere. docs/learning.md has all the options.

    >>> y = np.repeat([0, 5, 0, 5], 50) + np.random.default_rng(0).normal(size=200)
    >>> fit_hmm(y).model.emission.means.round()
    array([0., 5.])
    """
    size = (
        None if n_states == "auto" else checks.whole_number("n_states, if not 'auto',", n_states, 1)
    )
    most = size or checks.whole_number("max_states", max_states, 1)
    _check_states(most)
    restarts = checks.whole_number("restarts", restarts, 1)
    max_iter = checks.whole_number("max_iter", max_iter, 1)
    tol, prior = checks.non_negative("tol", tol), checks.non_negative("prior", prior)
    if executor is not None and not isinstance(executor, Executor):
        raise ModelError(f"executor must be a concurrent.futures executor, not {executor!r}")
    named = {"covariates": covariates, "regressors": regressors, "labels": labels, "action": action}
    data = read_data(y, inputs, [{**named, "emission": emission}])
    check_shape(data, size or 1)

    with Progress() as progress, data.naming_rows():
        taken = [labels] if isinstance(labels, str) else []
        if isinstance(emission, Emission):
            asked: Emission | list[str] = emission
            for own in emission.covariates:
                taken += own.names or [n for n in data.inputs if covariates is not True]
        else:
            asked = per_column(emission, data.values[0:1].size)
        names = asked if isinstance(asked, list) else []
        regresses = bool(set(names) & set(templates.REGRESSIONS))
        roles = find_roles(data, action, covariates, regressors, regresses, taken)
        shape = _shape(names, components, order, roles)
        families = Families(data, asked, covariance, prior, shape)
        actions = roles.form.actions
        codes = NONE if actions is None else read_actions(data, actions, roles.action, True)
        structure = Structure(data, roles.form, codes, transitions, labels, size)
        size, least, most = _sizes(structure, size, most)
        upgrade = _upgrade(data, roles, durations, most)
        settings = Settings(restarts, max_iter, checks.generator(rng), executor, progress)
        search = Search(families, structure, settings)
        _explore(search, size, least, most)
        if search.impossible is not None and not search.entries:
            raise_impossible(data, search.impossible)
        if upgrade is not None:
            tried = [n for n in search.sizes() if n <= search.best().n_states + 1]
            search.upgrade(upgrade, [size] if size else tried)
        entries = [e for e in search.entries.values() if size in (None, e.n_states)]
        lowest = min(entry.bic for entry in entries)
        for entry in entries:
            if entry.bic < lowest + _CLOSE_BIC:
                entry.climb.finish(max_iter, tol, progress)

    best = min(entries, key=lambda entry: entry.bic)
    entries.sort(key=lambda entry: (entry.n_states, entry.bic))
    model, job = _model(best.climb.job, data, structure, roles.action)
    return Fit(
        model,
        best.climb.log_likelihood,
        best.climb.remaining < tol,
        np.array(best.climb.history),
        job,
        NOTHING,
        tuple(
            Candidate(e.n_states, e.family.name, e.climb.log_likelihood, e.n_parameters, e.bic)
            for e in entries
        ),
        _notes(best, entries, families, None if size else most)
        + _role_notes(roles)
        + structure.notes,
    )


def read_data(y: Any, inputs: Any, option_sets: Iterable[Mapping[str, Any]]) -> Sequences:
    """The data, with the frame's columns that any of the options name turned into inputs."""
    names: list[str] = []
    for options in option_sets:
        for role in ("action", "covariates", "regressors"):
            names += listed_names(role, options.get(role))
        if isinstance(options.get("labels"), str):
            names.append(options["labels"])
        if isinstance(options.get("emission"), Emission):
            names += [name for own in options["emission"].covariates for name in own.names or ()]
    return as_sequences(y, inputs, None, lambda: list(dict.fromkeys(names)))


def _shape(
    names: list[str], components: int | None, order: int | None, roles: Roles
) -> templates.Shape:
    for option, value, family in (
        ("components", components, templates.MIXTURE),
        ("order", order, templates.AUTOREGRESSIVE),
    ):
        if value is not None and family not in names:
            raise ModelError(f"{option} goes with the emission {family!r}")
    components = checks.whole_number("components", 2 if components is None else components, 1)
    order = checks.whole_number("order", 1 if order is None else order, 1)
    if components > MOST_COMPONENTS:
        raise ModelError(f"components can be at most {MOST_COMPONENTS}, not {components:,}")
    if order * names.count(templates.AUTOREGRESSIVE) > MOST_LAGS:
        raise ModelError(f"the order times the columns can be at most {MOST_LAGS:,}")
    return templates.Shape(components, order, roles.regressors)


def _check_states(n_states: int) -> None:
    if n_states > MOST_STATES:
        raise ModelError(f"fit_hmm learns at most {MOST_STATES} states, not {n_states:,}")


def _sizes(structure: Structure, size: int | None, most: int) -> tuple[int | None, int, int]:
    """The one number of states, if there is only one; and the least and the most."""
    least, mask = max(1, len(structure.names)), structure.mask
    if mask is not None and size not in (None, len(mask)):
        raise ModelError(f"n_states is {size}, but transitions has {len(mask)}")
    size = size if mask is None else len(mask)
    if size is None and structure.is_settled:
        size = least
    if size is not None and size < least:
        raise ModelError(f"there are {least} different labels, but only {size} states")
    if structure.is_one_way and structure.names and size != least:
        raise ModelError(f"with labels, a left-to-right model has a state for each: {least}")
    _check_states(size or least)
    return size, least, size or max(least, min(most, structure.n_steps // 4))


def _upgrade(data: Sequences, roles: Roles, durations: str | None, most: int) -> Any:
    """What turns a plain chain into the one asked for."""
    if durations is not None:
        law = str(durations).lower().replace("_", "-").replace(" ", "-")
        checks.one_of("durations", law, upgrades.DURATIONS)
        if roles.covariates or roles.form.actions:
            raise ModelError("durations cannot be combined with actions or covariates")
        return partial(upgrades.with_durations, law=law)
    if roles.covariates is None:
        return None
    if most > driven.MOST_STATES:
        raise ModelError(f"covariates can drive at most {driven.MOST_STATES} states, not {most}")
    x = roles.covariates.read(data, data.filled_offsets[:-1])
    return partial(upgrades.with_covariates, covariates=roles.covariates, x=x)


def check_shape(data: Sequences, n_states: int) -> None:
    if data.values.size == 0:
        raise DataError("y has no steps to learn from")
    if data.n_steps < n_states:
        raise DataError(f"y has {data.n_steps} steps, too few for {n_states} states")
    n_columns = data.values[0:1].size
    if n_columns > max(20, 5 * data.n_steps):
        raise DataError(
            f"y has {data.n_steps} steps of {n_columns} columns; time is axis 0, and several "
            "sequences go in Sequences"
        )
    if n_columns > MOST_COLUMNS:
        raise DataError(f"y has {n_columns:,} columns; the limit is {MOST_COLUMNS:,}")


def _explore(search: Search, size: int | None, least: int, most: int) -> None:
    restarts, stretch_rows = search.settings.restarts, max(_STRETCH_ROWS, 8 * most)
    if search.n_steps > 2 * _SAMPLE_STRETCHES * stretch_rows and search.structure.can_be_sampled:
        scout = search.on_rows(_sample(search.n_steps, stretch_rows))
        _explore(scout, size, least, most)
        chosen = scout.best(size)
        for entry in scout.entries.values():
            is_rival = entry.n_states == chosen.n_states
            if is_rival or (size is None and entry is scout.best(entry.n_states)):
                search.adopt(entry, 30 if entry is chosen else 2)
        patience, restarts = 1, 0
    else:
        first = size or least
        search.start_afresh(first, 2 * restarts if first > 1 else 1)
        patience, restarts = _PATIENCE, (restarts + 1) // 2
    # After a sample, all the data may show states that were too rare or too alike for it.
    if not search.entries or search.structure.is_settled:
        return
    if size:
        search.split_and_merge(size, most_rounds=size * patience)
    else:
        _grow_and_shrink(search, least, most, patience, restarts)


def _grow_and_shrink(search: Search, least: int, most: int, patience: int, restarts: int) -> None:
    top = search.best().n_states
    while top < min(most, search.best().n_states + patience):
        search.grow(top, restarts)
        top += 1
    # A state that growth put in the wrong place shows when a later one makes it needless.
    while top > max(2, least, search.best().n_states - 1):
        search.shrink(top)
        top -= 1


def _sample(n_steps: int, stretch_rows: int) -> Ints:
    firsts = np.linspace(0, n_steps - stretch_rows, _SAMPLE_STRETCHES).astype(np.int64)
    return firsts[:, None] + np.arange(stretch_rows)


def _model(job: Job, data: Sequences, structure: Structure, action: str) -> tuple[HMM, Job]:
    """The model with its states named and in order, and the same job for it."""
    chain, emission, labelled = job.chain, job.emission, len(structure.names)
    order, states = np.arange(emission.n_states), None
    if not structure.is_ordered:
        order[labelled:] = labelled + np.lexsort(emission.sort_keys()[labelled:].T[::-1])
    if labelled:
        are_numbers = all(type(name) is int for name in structure.names)
        spare = (n if are_numbers else f"other {n + 1}" for n in itertools.count())
        unused = (name for name in spare if name not in structure.names)
        states = [*structure.names, *itertools.islice(unused, len(order) - labelled)]
        if are_numbers and not structure.is_ordered:
            order, states = order[np.argsort(states)], sorted(states)
        job = job._replace(labels=read_only(np.append(np.argsort(order), -1)[job.labels]))
    if chain.is_plain:
        matrices, actions = chain.matrices[:, order][:, :, order], chain.form.actions
        transition = matrices[0] if actions is None else dict(zip(actions, matrices, strict=True))
    else:
        transition = chain.transition.reordered(order)
    parts = (chain.opening[order], transition, emission.take(order), states)
    model = HMM(*parts, columns=data.columns, action=action)
    return model, Job(model._chain, model.emission, *job[2:])


def _role_notes(roles: Roles) -> tuple[str, ...]:
    if roles.covariates is not None:
        return (f"Transitions: logistic in {', '.join(roles.covariates.labels)}.",)
    if roles.form.actions is not None:
        return (f"Transitions: a matrix for each of {len(roles.form.actions):,} actions.",)
    return ()


def _notes(
    best: Entry, entries: list[Entry], families: Families, most: int | None
) -> tuple[str, ...]:
    def runner_up(rivals: list[Entry]) -> tuple[Entry, str]:
        second = min(rivals, key=lambda entry: entry.bic)
        return second, f"by {second.bic - best.bic:,.1f} in BIC"

    notes = [f"Emission: {families.describe(best.family.choice)}."]
    if rivals := [entry for entry in entries if entry.family is not best.family]:
        second, margin = runner_up(rivals)
        notes[0] += f" It beat {second.family.name} {margin}."
    if rivals := [entry for entry in entries if entry.n_states != best.n_states]:
        second, margin = runner_up(rivals)
        notes.append(f"Number of states: {best.n_states}. It beat {second.n_states} {margin}.")
    job = best.climb.job
    if (lost := job.emission.unscored(job.rows)) > job.emission.memory * (len(job.offsets) - 1):
        notes.append(
            f"{lost:,} of {len(job.rows):,} rows follow a gap or a start too soon to be scored."
            " A lower order, or fewer columns with gaps, would use more of them."
        )
    if best.n_states == most and most > 1:
        notes.append(
            f"The fit was still improving at {most} states, the most that were tried. Such data "
            "may have no true number: ask for fewer for a coarser picture, or raise the limit."
        )
    return tuple(notes)
