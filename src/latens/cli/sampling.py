"""The options and the warnings of commands that may sample."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from latens import mcmc
from latens.cli import inputs
from latens.cli.fitting import Outputs
from latens.errors import LatensError, ModelError, SamplingWarning

_OPTIONS = {"n_chains": "chains", "n_states": "states", "max_states": "max-states"}
_OPTIONS |= {"max_chains": "max-chains", "min_noise": "min-noise"}
_OPTIONS |= {name: name for name in ("order", "method", "covariance", "runs", "seconds")}


@dataclass(frozen=True)
class Budget:
    runs: int | None
    sweeps: int | None
    seconds: float | None
    checkpoint: Path | None

    def check(self, outputs: Outputs) -> None:
        if self.checkpoint is None:
            return
        inputs.refuse_to_overwrite([self.checkpoint], *outputs.read)
        place, folder = self.checkpoint.resolve(), outputs.folder.resolve()
        if place.is_dir() or folder.is_relative_to(place):
            raise LatensError(f"--checkpoint must be a file, and {self.checkpoint} is a folder")
        # On some file systems, names that differ only in case are one file.
        if str(place).casefold() in (str(own.resolve()).casefold() for own in outputs.targets):
            raise LatensError(f"--checkpoint {self.checkpoint} is an output; name another file")

    def begin(self, outputs: Outputs) -> mcmc.Options:
        """The options that were given. A checkpoint among the outputs needs their folder now."""
        if self.checkpoint and self.checkpoint.resolve().parent == outputs.folder.resolve():
            outputs.folder.mkdir(parents=True, exist_ok=True)
        return cast(mcmc.Options, {n: own for n, own in vars(self).items() if own is not None})


def in_options(text: str) -> str:
    """The library's words, with its arguments named as the command's options."""
    text = re.sub(r"\b(emission|method|n_chains)='([\w-]+)'", r"--\1 \2", text)
    pattern = rf"(?:^|--)({'|'.join(_OPTIONS)})\b"
    return re.sub(pattern, lambda found: f"--{_OPTIONS[found[1]]}", text)


@contextlib.contextmanager
def plainly() -> Iterator[list[str]]:
    """Gives the warnings of the work within as sentences, once it is done."""
    doubts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplingWarning)
        try:
            yield doubts
        except ModelError as error:
            raise ModelError(in_options(str(error))) from None
    doubts += dict.fromkeys(str(warning.message) for warning in caught)


def after_interruption(draws: mcmc.Draws | None, budget: Budget) -> list[str]:
    if draws is None or not draws.interrupted:
        return []
    resuming = " The same command goes on from the checkpoint." * bool(budget.checkpoint)
    return [f"The outputs come from what had been drawn until the interruption.{resuming}"]
