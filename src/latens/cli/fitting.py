"""`latens fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latens import catalog, storage
from latens.cli import inputs, terminal
from latens.errors import ModelError
from latens.hmm.fitted import Fit
from latens.hmm.model import HMM
from latens.learn import cross_validate, fit_hmm
from latens.learn.templates import CATEGORICAL, REGRESSIONS, family_name
from latens.report import check_residuals, render_report
from latens.report.summary import describe_columns, describe_fit, states_summary
from latens.tables.roles import Series
from latens.tables.writing import to_csv

_OUTPUTS = ("model.json", "states.csv", "report.html", "parameters.csv")


@dataclass(frozen=True)
class Choices:
    states: str
    emission: str
    covariance: str
    components: int | None
    order: int | None
    regressors: list[str] | None
    transitions: str
    covariates: list[str] | None
    action: str | None
    durations: str | None
    labels: str | None
    start: Path | None
    freeze: list[str] | None
    criterion: str
    intervals: bool
    max_states: int
    seed: int


def run(source: inputs.Source, choices: Choices, out: Path) -> None:
    if choices.states != "auto" and not (choices.states.isdecimal() and int(choices.states) > 0):
        raise ModelError(f"--states must be 'auto' or a number from 1 up, not {choices.states!r}")
    targets = [out / name for name in _OUTPUTS[: 3 + choices.intervals]]
    inputs.refuse_to_overwrite(targets, source.path, choices.start)
    inputs.check_folder(out)
    if not choices.intervals and (out / _OUTPUTS[3]).exists():
        raise ModelError(
            f"{out / _OUTPUTS[3]} would not describe the new model; give --intervals, remove it, "
            "or choose another --out"
        )

    if choices.start is None:
        series, fit = _search(source, choices)
    else:
        start, habits = inputs.load_model(choices.start)
        source = source.with_gaps_of(habits)
        series, fit = _refine(source, start, habits, choices)
    model, labels = fit.model, choices.labels
    data = series.data
    states, probs = (
        model.viterbi(data, labels=labels).states,
        model.smooth(data, labels=labels).probs,
    )
    checks = check_residuals(model, data)
    # A time that was only found is found again, as cautiously, in the next file.
    given_time = None if source.time is None else series.time
    known_by = None if source.by is None and not series.by else series.by
    habits = inputs.Habits(known_by, given_time, list(source.dialect.missing))
    contents = [
        catalog.to_text(model, table=habits._asdict()),
        to_csv(inputs.states_table(series, model, states, probs, {})),
        render_report(source.path.name, series, fit, states, probs, checks),
    ]
    if choices.intervals:
        contents.append(to_csv(fit.intervals().to_frame().fill_nan(None)))
    out.mkdir(parents=True, exist_ok=True)
    storage.write_files(dict(zip(targets, contents, strict=True)))

    terminal.say(*describe_fit(fit))
    terminal.show_table(*states_summary(model, data, states))
    if smooth := [check.name for check in checks if check.is_smooth]:
        terminal.say(
            f"Some states may be only levels of a smooth change in {', '.join(smooth)}; see the "
            "report's residual checks, and try --emission autoregressive."
        )
    if source.columns is None and choices.start is None and model.emission.n_dims > 1:
        terminal.say("If some columns are settings or labels, name the others with --columns.")
    terminal.say(f"Wrote {', '.join(target.name for target in targets)} to {out}")


def _search(source: inputs.Source, choices: Choices) -> tuple[Series, Fit]:
    by_column = _emissions_by_column(choices.emission)
    families = list(by_column.values()) or [family_name(choices.emission)]
    covariates, regressors = inputs.listed(choices.covariates), inputs.listed(choices.regressors)
    if bool(regressors) != bool(set(families) & set(REGRESSIONS)):
        raise ModelError(f"--regressors and an --emission among {REGRESSIONS} go together")
    if covariates and choices.action:
        raise ModelError("--action and --covariates cannot be combined")
    series = source.read(
        action=choices.action,
        covariates=list(dict.fromkeys(covariates + regressors)),
        labels=choices.labels,
        as_symbols=[name for name, family in by_column.items() if family == CATEGORICAL],
        all_symbols=not by_column and families == [CATEGORICAL],
    )
    observed = series.data.columns or ()
    if unused := [name for name in by_column if name not in observed]:
        raise ModelError(
            f"--emission names {unused[0]!r}, but the columns used are {list(observed)}"
        )
    terminal.say(*describe_columns(source.path.name, series))
    passed = "covariance components order transitions action durations labels max_states".split()
    options: dict[str, Any] = {name: getattr(choices, name) for name in passed} | {
        "n_states": "auto" if choices.states == "auto" else int(choices.states),
        "emission": [by_column.get(name, "auto") for name in observed]
        if by_column
        else families[0],
        "covariates": covariates or None,
        "regressors": regressors or None,
    }
    learn = fit_hmm if choices.criterion == "bic" else cross_validate
    with inputs.in_terms_of(source, series):
        return series, learn(series.data, rng=choices.seed, **options)


def _refine(
    source: inputs.Source, start: HMM, habits: inputs.Habits, choices: Choices
) -> tuple[Series, Fit]:
    roles = {"labels": choices.labels, "known_states": start.states}
    series = source.read_for(start, usual_by=habits.by, usual_time=habits.time, **roles)
    terminal.say(*describe_columns(source.path.name, series))
    start = HMM(**{**start.parameters(), "columns": series.data.columns})
    with inputs.in_terms_of(source, series):
        frozen = inputs.listed(choices.freeze)
        return series, start.fit(series.data, labels=choices.labels, frozen=frozen)


def _emissions_by_column(option: str) -> dict[str, str]:
    if "=" not in option:
        return {}
    pairs = (item.rpartition("=") for item in option.split(","))
    return {name.strip(): family_name(family) for name, _, family in pairs}
