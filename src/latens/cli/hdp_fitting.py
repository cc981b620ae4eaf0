"""`latens fit --model hdp`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latens.cli import fitting, inputs, sampling, terminal
from latens.errors import ModelError
from latens.hdp.fit import fit_hdp_hmm
from latens.report import check_residuals
from latens.report.hdp_page import describe_hdp, render_hdp
from latens.report.summary import states_summary


@dataclass(frozen=True)
class Choices:
    emission: str
    covariance: str
    order: int | None
    max_states: int | None
    method: str | None
    weight: str
    seed: int


def run(source: inputs.Source, choices: Choices, budget: sampling.Budget, out: Path) -> None:
    passed = ("covariance", "order", "max_states", "method")
    options: dict[str, Any] = {n: own for n in passed if (own := getattr(choices, n)) is not None}
    if choices.weight != "auto":
        options["weight"] = _weight(choices.weight)
    outputs = fitting.Outputs(out, [source.path])
    budget.check(outputs)

    series, emission = fitting.read_for_emission(source, choices.emission)
    with inputs.in_terms_of(source, series), sampling.plainly() as doubts:
        fit = fit_hdp_hmm(series.data, emission, choices.seed, **options, **budget.begin(outputs))
    doubts += sampling.after_interruption(fit.draws, budget)
    model, checks = fit.model, check_residuals(fit.model, series.data)
    facts = [sampling.in_options(fact) for fact in describe_hdp(fit) if fact not in doubts]
    other = {"p_other": (1 - fit.probs.sum(1)).clip(0).round(6)}
    table = inputs.states_table(series, model, fit.states, fit.probs, other)
    page = render_hdp(source.path.name, series, fit, facts, doubts, checks)
    outputs.write(source, series, model, table, page)

    terminal.say(*facts)
    terminal.show_table(*states_summary(model, series.data, fit.states))
    terminal.say(*doubts)
    fitting.mention_smooth_change(model, checks)
    outputs.announce(0 if source.columns else model.emission.n_dims)


def _weight(option: str) -> float:
    try:
        if 0 < (weight := float(option)) <= 1:
            return weight
    except ValueError:
        pass
    raise ModelError(f"--weight must be 'auto', or above 0 and at most 1, not {option!r}")
