"""`latens fit`."""

import errno
import os
from dataclasses import dataclass
from pathlib import Path

from latens import catalog, storage
from latens.cli import inputs, terminal
from latens.errors import ModelError
from latens.learn import fit_hmm
from latens.report import check_residuals, render_report
from latens.report.summary import describe_columns, describe_fit, states_summary
from latens.tables.writing import to_csv

_OUTPUTS = ("model.json", "states.csv", "report.html")


@dataclass(frozen=True)
class Choices:
    states: str
    emission: str
    covariance: str
    action: str | None
    max_states: int
    seed: int


def run(source: inputs.Source, choices: Choices, out: Path) -> None:
    if choices.states != "auto" and not (choices.states.isdecimal() and int(choices.states) > 0):
        raise ModelError(f"--states must be 'auto' or a number from 1 up, not {choices.states!r}")
    targets = [out / name for name in _OUTPUTS]
    inputs.refuse_to_overwrite(targets, source.path)
    _check_folder(out)

    by_column = _emissions_by_column(choices.emission)
    series = source.read(
        action=choices.action,
        as_symbols=[name for name, family in by_column.items() if family == "categorical"],
        all_symbols=choices.emission == "categorical",
    )
    data, observed = series.data, series.data.columns or ()
    if unused := [name for name in by_column if name not in observed]:
        raise ModelError(
            f"--emission names {unused[0]!r}, but the columns used are {list(observed)}"
        )
    terminal.say(*describe_columns(source.path.name, series))

    with inputs.in_terms_of(source, series):
        fit = fit_hmm(
            data,
            "auto" if choices.states == "auto" else int(choices.states),
            [by_column.get(name, "auto") for name in observed] if by_column else choices.emission,
            choices.seed,
            covariance=choices.covariance,
            max_states=choices.max_states,
        )
    model = fit.model
    states, probs = model.viterbi(data).states, model.smooth(data).probs
    checks = check_residuals(model, data)
    # A time that was only found is found again, as cautiously, in the next file.
    given_time = None if source.time is None else series.time
    known_by = None if source.by is None and not series.by else series.by
    contents = (
        catalog.to_text(model, table={"by": known_by, "time": given_time}),
        to_csv(inputs.states_table(series, model, states, probs)),
        render_report(source.path.name, series, fit, states, probs, checks),
    )
    out.mkdir(parents=True, exist_ok=True)
    storage.write_files(dict(zip(targets, contents, strict=True)))

    terminal.say(*describe_fit(fit))
    terminal.show_table(*states_summary(model, data, states))
    if smooth := [check.name for check in checks if check.is_smooth]:
        terminal.say(
            f"Some states may be only levels of a smooth change in {', '.join(smooth)}; see the "
            "report's residual checks."
        )
    if source.columns is None and len(observed) > 1:
        terminal.say("If some columns are settings or labels, name the others with --columns.")
    terminal.say(f"Wrote {', '.join(_OUTPUTS)} to {out}")


def _check_folder(out: Path) -> None:
    """Fail before the work, and not after it."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "--out must be a folder", str(nearest))
    if not os.access(nearest, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(nearest))


def _emissions_by_column(option: str) -> dict[str, str]:
    if "=" not in option:
        return {}
    pairs = (item.rpartition("=") for item in option.split(","))
    return {name.strip(): family.strip() for name, _, family in pairs}
