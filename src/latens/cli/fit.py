"""The options of `latens fit`. It imports what it needs when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Option

from latens.cli.options import (
    By,
    Columns,
    DateFormat,
    Decimal,
    Encoding,
    File,
    HeaderRow,
    Missing,
    Separator,
    Sheet,
    Time,
    dialect_of,
    refuse,
)

_Choices = TypeVar("_Choices")

_MODEL, _KNOWN = "The model", "What is known"
_SAMPLING = "Sampling, for hdp and for --chains auto"
_HDP, _FACTORIAL = "For --model hdp", "For --model factorial"


class Model(StrEnum):
    HMM = "hmm"
    HDP = "hdp"
    FACTORIAL = "factorial"


_SAMPLING_OPTIONS = "runs sweeps seconds checkpoint"
_OPTIONS_OF = {
    Model.HMM: "states emission components order regressors transitions covariates action "
    "durations labels start freeze criterion intervals max_states",
    Model.HDP: f"emission order max_states method weight {_SAMPLING_OPTIONS}",
    Model.FACTORIAL: f"states chains max_chains min_noise sources method {_SAMPLING_OPTIONS}",
}


class Criterion(StrEnum):
    BIC = "bic"
    HELD_OUT = "held-out"


def fit(
    context: typer.Context,
    file: File,
    out: Annotated[
        Path | None,
        Option(
            help="Folder for model.json, states.csv and report.html.",
            show_default="the file's name, with -latens",
        ),
    ] = None,
    model: Annotated[
        Model,
        Option(
            help="hmm: one hidden state at a time. hdp: the same, with the doubt about their "
            "number. factorial: several sources that add up."
        ),
    ] = Model.HMM,
    states: Annotated[
        str,
        Option(
            metavar="N|auto",
            help="Number of states; for factorial, of every chain (2), or of each, as 2,3,2.",
        ),
    ] = "auto",
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    emission: Annotated[
        str,
        Option(
            help="auto, gaussian, poisson, categorical, mixture, autoregressive, student-t, "
            "negative-binomial, gamma, von-mises, bernoulli, multinomial, regression, "
            "bernoulli-regression or poisson-regression; or by column, as a=gamma,b=auto.",
            rich_help_panel=_MODEL,
        ),
    ] = "auto",
    covariance: Annotated[
        str, Option(help="auto, diagonal, full, tied or spherical.", rich_help_panel=_MODEL)
    ] = "auto",
    components: Annotated[
        int | None, Option(min=1, help="Of a mixture.", show_default="2", rich_help_panel=_MODEL)
    ] = None,
    order: Annotated[
        int | None,
        Option(min=1, help="Of an autoregression.", show_default="1", rich_help_panel=_MODEL),
    ] = None,
    regressors: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns that a regression reads.", rich_help_panel=_MODEL),
    ] = None,
    transitions: Annotated[
        str, Option(help="full or left-to-right.", rich_help_panel=_MODEL)
    ] = "full",
    covariates: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns that drive the transitions.", rich_help_panel=_MODEL),
    ] = None,
    action: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Column of actions; each gets its own transitions.",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    durations: Annotated[
        str | None,
        Option(help="The law of a stay: poisson or negative-binomial.", rich_help_panel=_MODEL),
    ] = None,
    labels: Annotated[
        str | None,
        Option(metavar="NAME", help="Column of states, empty if unknown.", rich_help_panel=_KNOWN),
    ] = None,
    start: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Refine this model, with no search.", rich_help_panel=_KNOWN),
    ] = None,
    freeze: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Parameters of --start to keep.", rich_help_panel=_KNOWN),
    ] = None,
    criterion: Annotated[
        Criterion, Option(help="What chooses the number of states.")
    ] = Criterion.BIC,
    intervals: Annotated[
        bool, Option("--intervals", help="Also write parameters.csv, with 95% intervals.")
    ] = False,
    max_states: Annotated[
        int | None, Option(min=1, help="Most states to try.", show_default="16; for hdp, 100")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="For hdp, gibbs or variational. For factorial, exact or mean-field.",
            show_default="gibbs; by cost",
            rich_help_panel=_MODEL,
        ),
    ] = None,
    weight: Annotated[
        str,
        Option(
            metavar="W|auto",
            help="How much of an independent observation a row is, up to 1.",
            rich_help_panel=_HDP,
        ),
    ] = "auto",
    chains: Annotated[
        str | None,
        Option(
            metavar="N|auto",
            help="Number of sources to find.",
            show_default="auto",
            rich_help_panel=_FACTORIAL,
        ),
    ] = None,
    min_noise: Annotated[
        float | None,
        Option(
            min=0,
            help="Least standard deviation of the noise; smaller sources are not sought.",
            show_default="by the fit",
            rich_help_panel=_FACTORIAL,
        ),
    ] = None,
    max_chains: Annotated[
        int | None,
        Option(
            min=1,
            help="Most sources that --chains auto considers.",
            show_default="64",
            rich_help_panel=_FACTORIAL,
        ),
    ] = None,
    sources: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="The known sources: columns that measure them, or their models' .json files.",
            rich_help_panel=_FACTORIAL,
        ),
    ] = None,
    runs: Annotated[
        int | None,
        Option(min=1, help="Independent runs.", show_default="4", rich_help_panel=_SAMPLING),
    ] = None,
    sweeps: Annotated[
        int | None,
        Option(min=1, help="Of each run.", show_default="by size", rich_help_panel=_SAMPLING),
    ] = None,
    seconds: Annotated[
        float | None, Option(min=0, help="Time to sample for.", rich_help_panel=_SAMPLING)
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Resume from it, and keep it current.", rich_help_panel=_SAMPLING
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seed of the random starts.")] = 0,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    missing: Missing = None,
) -> None:
    """Learn the hidden states of a table, and write a model, the states and a report."""
    _refuse_those_of_other_models(context, model)
    from latens.cli import fitting, inputs

    source = inputs.Source(file, dialect_of(context), columns, by, time)
    out = out or Path(f"{file.stem}-latens")
    given = {**context.params, "start": start, "checkpoint": checkpoint}

    def chosen(kind: type[_Choices]) -> _Choices:
        return kind(**{name: given[name] for name in kind.__annotations__})

    if model is Model.HDP:
        if method == "variational":
            refuse(context, "runs sweeps checkpoint", "goes with --method gibbs")
        from latens.cli import hdp_fitting, sampling

        hdp_fitting.run(source, chosen(hdp_fitting.Choices), chosen(sampling.Budget), out)
        return
    if model is Model.FACTORIAL:
        if sources:
            searching = f"chains max_chains min_noise method covariance {_SAMPLING_OPTIONS}"
            refuse(context, searching, "cannot go with --sources")
        elif chains not in (None, "auto") or "," in states:
            refuse(context, f"max_chains {_SAMPLING_OPTIONS}", "goes with --chains auto")
        from latens.cli import factorial_fitting, sampling

        choices = chosen(factorial_fitting.Choices)
        factorial_fitting.run(source, choices, chosen(sampling.Budget), out)
        return
    if start is None:
        refuse(context, "freeze", "goes with --start")
    else:
        searching = "states emission covariance components order regressors transitions "
        searching += "covariates action durations criterion max_states seed"
        refuse(context, searching, "cannot go with --start, which sets the model")
    fitting.run(source, chosen(fitting.Choices), out)


def _refuse_those_of_other_models(context: typer.Context, model: Model) -> None:
    for name in context.params:
        takers = [kind for kind, names in _OPTIONS_OF.items() if name in names.split()]
        if takers and model not in takers:
            refuse(context, name, f"goes with --model {' or '.join(takers)}, and not {model}")
