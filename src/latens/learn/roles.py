"""Which inputs are actions, which drive the transitions, and which the emission."""

from typing import Any, NamedTuple

import numpy as np

from latens.covariates import Covariates
from latens.errors import DataError, ModelError
from latens.hmm.chain import Form
from latens.hmm.steps import action_column
from latens.learn.families import symbols_of
from latens.sequences import Sequences, tidy_column

MOST_ACTIONS = 1000
MOST_COVARIATES = 100


class Roles(NamedTuple):
    form: Form
    action: str
    covariates: Covariates | None
    regressors: Covariates | None


def listed_names(option: str, names: Any) -> list[str]:
    if names is None or names is True or names is False:
        return []
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ModelError(f"{option} must name columns of the inputs; the values go in inputs")
    return listed


def find_roles(
    data: Sequences,
    action: str | None,
    covariates: Any,
    regressors: Any,
    regresses: bool,
    taken: list[Any],
) -> Roles:
    """Inputs that no option names go to a regression if there is one. Otherwise one column of
    symbols or whole numbers holds actions, and anything else covariates."""
    acting, driving = listed_names("action", action), listed_names("covariates", covariates)
    explaining = listed_names("regressors", regressors)
    if explaining and not regresses:
        raise ModelError("regressors go with an emission such as 'regression'")
    if acting and covariates:
        raise ModelError("action and covariates cannot be combined")
    spare = [name for name in data.inputs if name not in (*acting, *driving, *explaining, *taken)]
    if covariates is True:
        driving = spare
    if regresses and not explaining:
        explaining = spare
    elif spare and not (acting or driving or explaining):
        acting, driving = (spare, []) if _holds_actions(data, spare) else ([], spare)
    if (covariates is True and not driving) or (regresses and not explaining):
        raise DataError("a regression, or covariates=True, needs inputs; pass some")
    found = _read(data, driving), _read(data, explaining)
    if not acting:
        return Roles(Form(), "action", *found)
    actions = tuple(symbols_of(action_column(data, acting[0], skip_first=True)[0]))
    if not 0 < len(actions) <= MOST_ACTIONS:
        raise DataError(
            f"inputs has {len(actions):,} different actions; 1 to {MOST_ACTIONS} work. If they "
            "are amounts, give them as covariates"
        )
    name = acting[0] if isinstance(acting[0], str) else "action"
    return Roles(Form(False, actions), name, *found)


def _holds_actions(data: Sequences, names: list[Any]) -> bool:
    values = data.inputs[names[0]]
    if len(names) > 1 or values.size != len(values):
        return False
    distinct = tidy_column(np.fromiter(symbols_of(values.reshape(-1)), object))
    # A few levels, such as doses, are actions too.
    return len(distinct) <= 4 or not any(isinstance(own, float) for own in distinct.tolist())


def _read(data: Sequences, names: list[Any]) -> Covariates | None:
    if not names:
        return None
    if absent := [name for name in names if name not in data.inputs]:
        raise DataError(f"there are no columns {absent} in the inputs or the frame")
    count = sum(data.inputs[name][:1].size for name in names)
    if count > MOST_COVARIATES:
        raise DataError(f"there are {count:,} covariates; the limit is {MOST_COVARIATES}")
    is_named = count == len(names) and all(isinstance(name, str) for name in names)
    return Covariates.checked(count, names if is_named else None)
