"""The errors that bad input raises. All are `ValueError`s."""


class LatensError(ValueError):
    """Base of every error caused by what the user passed."""


class ModelError(LatensError):
    """A parameter or an option is invalid."""


class DataError(LatensError):
    """Observations or inputs do not suit the model, or a table cannot be understood."""

    row: int | None = None
    """The faulty step, if there is one, counted through all sequences."""


class ImpossibleEvidenceError(DataError):
    """The model gives the data probability zero, so there is no posterior."""

    sequence: int
    step: int

    @classmethod
    def at(cls, place: str, row: int, sequence: int, step: int) -> "ImpossibleEvidenceError":
        error = cls(f"{place}: no state that the model can be in there can emit this observation")
        error.row, error.sequence, error.step = row, sequence, step
        return error


class DegeneracyWarning(UserWarning):
    """Nearly all of a particle filter's weight fell on very few particles."""


class SamplingWarning(UserWarning):
    """The runs of a sampler disagree, or were stopped early."""


class ModelFileError(LatensError):
    """A model file is damaged, or is not one."""


class RowError(DataError):
    """A fault at one row of concatenated data; callers restate it by sequence and step."""

    row: int

    def __init__(self, problem: str, row: int, column: int | None = None) -> None:
        super().__init__(problem, row, column)
        self.problem = problem
        self.row = row
        self.column = column

    def __str__(self) -> str:
        return f"step {self.row}: {self.problem}"
