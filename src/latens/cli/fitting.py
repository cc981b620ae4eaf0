"""`latens fit`, for an HMM, and the steps that the other models share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from latens import catalog, storage
from latens.cli import inputs, terminal
from latens.emissions import Autoregressive
from latens.errors import ModelError
from latens.hmm.fitted import Fit
from latens.hmm.model import HMM
from latens.learn import cross_validate, fit_hmm
from latens.learn.templates import CATEGORICAL, REGRESSIONS, family_name
from latens.report import check_residuals, render_report
from latens.report.panels import Check
from latens.report.summary import describe_columns, describe_fit, states_summary
from latens.tables.roles import Series
from latens.tables.writing import to_csv

_OUTPUTS = ("model.json", "states.csv", "report.html", "parameters.csv")
_MAX_STATES = 16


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
    max_states: int | None
    seed: int


class Outputs:
    """The files of a fit. A place that will not do fails before the work."""

    def __init__(
        self, folder: Path, read: Sequence[Path | None], intervals: bool | None = None
    ) -> None:
        """`intervals` is None for a model that has none to offer."""
        self.folder, self.read = folder, read
        self.targets = [folder / name for name in _OUTPUTS[: 3 + bool(intervals)]]
        inputs.refuse_to_overwrite(self.targets, *read)
        inputs.check_folder(folder)
        if not intervals and (folder / _OUTPUTS[3]).exists():
            raise ModelError(
                f"{folder / _OUTPUTS[3]} would not describe the new model; "
                f"{'' if intervals is None else 'give --intervals, '}remove it, "
                "or choose another --out"
            )

    def write(
        self,
        source: inputs.Source,
        series: Series,
        model: catalog.Model,
        states: pl.DataFrame,
        *others: str,
    ) -> None:
        # A time that was only found is found again, as cautiously, in the next file.
        given_time = None if source.time is None else series.time
        known_by = None if source.by is None and not series.by else series.by
        habits = inputs.Habits(known_by, given_time, list(source.dialect.missing))
        contents = [catalog.to_text(model, table=habits._asdict()), to_csv(states), *others]
        self.folder.mkdir(parents=True, exist_ok=True)
        storage.write_files(dict(zip(self.targets, contents, strict=True)))

    def announce(self, found_columns: int) -> None:
        """`found_columns` were observed without being named."""
        if found_columns > 1:
            terminal.say("If some columns are settings or labels, name the others with --columns.")
        terminal.say(f"Wrote {', '.join(target.name for target in self.targets)} to {self.folder}")


def run(source: inputs.Source, choices: Choices, out: Path) -> None:
    if choices.states != "auto" and not (choices.states.isdecimal() and int(choices.states) > 0):
        raise ModelError(f"--states must be 'auto' or a number from 1 up, not {choices.states!r}")
    outputs = Outputs(out, [source.path, choices.start], choices.intervals)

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
    contents = [render_report(source.path.name, series, fit, states, probs, checks)]
    if choices.intervals:
        contents.append(to_csv(fit.intervals().to_frame().fill_nan(None)))
    table = inputs.states_table(series, model, states, probs, {})
    outputs.write(source, series, model, table, *contents)

    terminal.say(*describe_fit(fit))
    terminal.show_table(*states_summary(model, data, states))
    mention_smooth_change(model, checks)
    outputs.announce(0 if source.columns or choices.start else model.emission.n_dims)


def mention_smooth_change(model: HMM, checks: list[Check]) -> None:
    if smooth := [check.name for check in checks if check.is_smooth]:
        has_lags = isinstance(model.emission, Autoregressive)
        advice = "a higher --order" if has_lags else "--emission autoregressive"
        terminal.say(
            f"Some states may be only levels of a smooth change in {', '.join(smooth)}; see the "
            f"report's residual checks, and try {advice}."
        )


def read_for_emission(
    source: inputs.Source, option: str, **roles: Any
) -> tuple[Series, str | list[str]]:
    """The file, read as `--emission` asks; and the family, or that of each column."""
    by_column = _emissions_by_column(option)
    family = "auto" if by_column else family_name(option)
    series = source.read(
        as_symbols=[name for name, own in by_column.items() if own == CATEGORICAL],
        all_symbols=family == CATEGORICAL,
        **roles,
    )
    observed = series.data.columns or ()
    if unused := [name for name in by_column if name not in observed]:
        raise ModelError(
            f"--emission names {unused[0]!r}, but the columns used are {list(observed)}"
        )
    terminal.say(*describe_columns(source.path.name, series))
    return series, [by_column.get(name, family) for name in observed] if by_column else family


def _search(source: inputs.Source, choices: Choices) -> tuple[Series, Fit]:
    by_column = _emissions_by_column(choices.emission)
    families = list(by_column.values()) or [family_name(choices.emission)]
    covariates, regressors = inputs.listed(choices.covariates), inputs.listed(choices.regressors)
    if bool(regressors) != bool(set(families) & set(REGRESSIONS)):
        raise ModelError(f"--regressors and an --emission among {REGRESSIONS} go together")
    if covariates and choices.action:
        raise ModelError("--action and --covariates cannot be combined")
    series, emission = read_for_emission(
        source,
        choices.emission,
        action=choices.action,
        covariates=list(dict.fromkeys(covariates + regressors)),
        labels=choices.labels,
    )
    passed = "covariance components order transitions action durations labels".split()
    options: dict[str, Any] = {name: getattr(choices, name) for name in passed} | {
        "n_states": "auto" if choices.states == "auto" else int(choices.states),
        "emission": emission,
        "max_states": choices.max_states or _MAX_STATES,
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
