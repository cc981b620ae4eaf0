"""`latens fit --model factorial`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from latens.cli import fitting, inputs, sampling, terminal
from latens.cli.factorial_applying import describe_score, sources_table
from latens.errors import DataError, ModelError
from latens.factorial.fit import fit_factorial
from latens.factorial.model import FactorialHMM
from latens.factorial.results import FactorialPosterior
from latens.hmm.model import HMM
from latens.learn import fit_hmm
from latens.mcmc import Draws
from latens.report.factorial_page import render_factorial
from latens.report.factorial_summary import Account
from latens.report.sampler_panels import describe_sampling
from latens.report.summary import describe_columns
from latens.sequences import tidy_column
from latens.tables.cells import counted
from latens.tables.roles import Series

_MOST_SOURCE_STATES = 3


@dataclass(frozen=True)
class Choices:
    chains: str | None
    max_chains: int | None
    min_noise: float | None
    states: str
    sources: list[str] | None
    covariance: str
    method: str | None
    seed: int


class _Learned(NamedTuple):
    posterior: FactorialPosterior
    notes: list[str]
    draws: Draws | None
    n_chains_probs: dict[int, float] | None = None


def run(source: inputs.Source, choices: Choices, budget: sampling.Budget, out: Path) -> None:
    listed, sizes = inputs.listed(choices.sources), _sizes(choices)
    files = [Path(item) for item in listed if _is_file(item)]
    outputs = fitting.Outputs(out, [source.path, *files])
    budget.check(outputs)
    known = _known_sources(listed)

    series = _read(source, [name for name, own in known.items() if own is None])
    terminal.say(*describe_columns(source.path.name, series, "Sources"))
    with inputs.in_terms_of(source, series), sampling.plainly() as doubts:
        if known:
            learned = _compose(series, known, sizes["n_states"], choices.seed)
        else:
            learned = _search(series, choices, sizes | budget.begin(outputs))
    posterior, draws = learned.posterior, learned.draws
    doubts += sampling.after_interruption(draws, budget)
    account = Account(posterior)
    doubts += account.doubts()
    facts = [sampling.in_options(note) for note in learned.notes if note not in doubts]
    facts += [*describe_sampling(draws), describe_score(posterior), account.describe()]
    page = render_factorial(
        source.path.name, series, account, draws, learned.n_chains_probs, facts, doubts
    )
    outputs.write(source, series, posterior.model, sources_table(series, posterior), page)

    terminal.say(*facts)
    terminal.show_table(*account.sources_summary())
    terminal.say(*doubts)
    outputs.announce(0 if source.columns else posterior.model.n_dims)


def _read(source: inputs.Source, measured: list[str]) -> Series:
    """Only numbers add up, so columns of text are not observed unasked."""
    series = source.read(covariates=measured, are_sources=True)
    data, names = series.data, series.data.columns or ()
    is_number = [tidy_column(own).dtype.kind in "fiu" for own in data.values.T]
    if source.columns or all(is_number) or not any(is_number):
        return series
    text = {name: "text" for name, kept in zip(names, is_number, strict=True) if not kept}
    columns = tuple(name for name in names if name not in text)
    data = data.replace(values=data.values[:, is_number].astype(float), columns=columns)
    return replace(series, data=data, left_out=series.left_out | text)


def _count(option: str, text: str, least: int) -> int:
    if not (text.strip().isdecimal() and int(text) >= least):
        raise ModelError(f"--{option} must be 'auto' or a number from {least} up, not {text!r}")
    return int(text)


def _sizes(choices: Choices) -> dict[str, Any]:
    """`--chains` and `--states`, as the library's arguments."""
    given = [] if choices.states == "auto" else choices.states.split(",")
    states = [_count("states", own, 2) for own in given]
    if choices.sources:
        if not inputs.listed(choices.sources):
            raise ModelError("--sources needs the names of columns, or of models' .json files")
        if len(states) > 1:
            raise ModelError("with --sources, --states is one number, for all measured sources")
        return {"n_states": states[0] if states else "auto"}
    chains = choices.chains or (str(len(states)) if len(states) > 1 else "auto")
    if chains == "auto":
        if states not in ([], [2]):
            raise ModelError("--chains auto finds chains of two states; give --chains a number")
        most = {"max_chains": choices.max_chains} if choices.max_chains else {}
        return {"n_chains": "auto", **most}
    n_chains = _count("chains", chains, 1)
    if len(states) not in (0, 1, n_chains):
        raise ModelError(f"--states has {len(states)} numbers, but --chains is {n_chains}")
    return {"n_chains": n_chains, "n_states": states if len(states) > 1 else max(states, default=2)}


def _search(series: Series, choices: Choices, options: dict[str, Any]) -> _Learned:
    if choices.method:
        options["method"] = choices.method
    options["min_noise"] = choices.min_noise
    fit = fit_factorial(series.data, rng=choices.seed, covariance=choices.covariance, **options)
    notes = list(fit.notes)
    if not fit.converged:
        notes.append("The fit was still improving, slowly, when EM stopped.")
    return _Learned(fit.posterior, notes, fit.draws, fit.n_chains_posterior)


def _is_file(item: str) -> bool:
    return item.lower().endswith(".json")


def _known_sources(listed: list[str]) -> dict[str, HMM | None]:
    """Each source's model by its name, or None if that is a column to learn it from."""
    models = [inputs.load_model(Path(item))[0] if _is_file(item) else None for item in listed]
    names = [
        item if own is None else "_".join(own.columns or ())
        for item, own in zip(listed, models, strict=True)
    ]
    known: dict[str, HMM | None] = {}
    for item, name, model in zip(listed, names, models, strict=True):
        if model is not None and (len(model.columns or ()) != 1 or names.count(name) > 1):
            path = Path(item).absolute()
            name = path.parent.name if path.stem == "model" else path.stem
        if name in known:
            raise ModelError(f"--sources has two sources named {name!r}")
        known[name] = model
    return known


def _compose(series: Series, known: dict[str, HMM | None], n_states: Any, seed: int) -> _Learned:
    total = series.data.replace(inputs={})
    columns, parts = total.columns or (), {}
    for name, model in known.items():
        if (width := 1 if model is None else model.emission.n_dims) != len(columns):
            raise DataError(
                f"the source {name!r} has {counted(width, 'column')}, but the total was read from "
                f"{list(columns)}; name the total with --columns"
            )
        if model is None:
            parts[name] = total.replace(values=series.data.inputs[name][:, None], columns=(name,))
    if n_states != "auto" and not parts:
        raise ModelError("--states is for sources that are columns; a saved model has its own")
    most: dict[str, Any] = {"max_states": _MOST_SOURCE_STATES} if n_states == "auto" else {}
    fitted = {name: fit_hmm(own, n_states, "gaussian", seed, **most) for name, own in parts.items()}
    measured = parts if len(parts) == len(known) else None
    composed = FactorialHMM.compose(known | fitted, columns=columns)
    rest = "remainder"
    while rest in known:
        rest += "_"
    composed = composed.with_remainder(total, measured, name=rest, rng=seed)
    posterior = composed.smooth(total, rng=seed)
    notes = [
        f"The sources were separated from {', '.join(columns)} alone. The chain "
        f"{rest!r} was learned for all else that it holds."
    ]
    return _Learned(posterior, notes, posterior.draws)
