"""The rows and the inputs of the steps after the data."""

from typing import Any

import numpy as np

from latens.arrays import Array
from latens.errors import DataError
from latens.sequences import Sequences, named_columns, tidy_column


def split_off_future(data: Sequences, inputs: Any, steps: int) -> tuple[Any, Any]:
    columns = named_columns(inputs) if inputs is not None and len(data) == 1 else {}
    if {len(values) for values in columns.values()} != {data.n_steps + steps}:
        raise DataError(
            f"a forecast needs the {steps} coming actions or covariates: pass future_inputs, or "
            f"{data.n_steps + steps} rows of inputs"
        )
    past = {name: values[: data.n_steps] for name, values in columns.items()}
    return past, {name: values[data.n_steps :] for name, values in columns.items()}


def keys_ahead(data: Sequences, n_rows: int) -> dict[Any, Array]:
    """The columns that say which sequence and step each row of a forecast is."""
    n_steps = n_rows // len(data)
    ahead = {"ahead": np.tile(np.arange(1, n_steps + 1), len(data))}
    if len(data) == 1:
        return ahead
    names = np.fromiter(data.names or range(len(data)), object)
    return {"sequence": np.repeat(tidy_column(names), n_steps), **ahead}
