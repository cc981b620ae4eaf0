"""How long to sample, and what to keep."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from latens import checks
from latens.errors import ModelError

MOST_RUNS = 1024

_COOLING_SHARE = 0.75
"""Of the burn-in. The rest is for settling at the true posterior."""


class Options(TypedDict, total=False):
    """The options of `run`, which every function that samples passes on."""

    runs: int
    sweeps: int | None
    most_sweeps: int | None
    seconds: float | None
    burn_in: int | None
    thin: int | None
    anneal: float
    checkpoint: str | os.PathLike[str] | None
    checkpoint_seconds: float


@dataclass
class Plan:
    runs: int = 4
    sweeps: int | None = None
    most_sweeps: int | None = None
    seconds: float | None = None
    burn_in: int | None = None
    thin: int | None = None
    anneal: float = 1.0
    checkpoint: Path | None = None
    checkpoint_seconds: float = 30.0

    @classmethod
    def checked(cls, options: Options) -> "Plan":
        for name in options.keys() - Options.__annotations__.keys():
            known = ", ".join(Options.__annotations__)
            raise ModelError(f"there is no option {name!r}; those of sampling are {known}")
        plan = cls(**{name: own for name, own in options.items() if own is not None})  # type: ignore[arg-type]
        for name, least in (
            ("runs", 1),
            ("sweeps", 1),
            ("most_sweeps", 1),
            ("burn_in", 0),
            ("thin", 1),
        ):
            if (value := getattr(plan, name)) is not None:
                setattr(plan, name, checks.whole_number(name, value, least))
        for name in ("seconds", "anneal", "checkpoint_seconds"):
            if (value := getattr(plan, name)) is not None:
                setattr(plan, name, checks.non_negative(name, value))
        if plan.runs > MOST_RUNS:
            raise ModelError(f"runs can be at most {MOST_RUNS:,}, not {plan.runs:,}")
        if plan.anneal < 1:
            raise ModelError(f"anneal is the first temperature: at least 1, not {plan.anneal:g}")
        if plan.anneal > 1 and plan.burn_in == 0:
            raise ModelError("annealing takes place in the burn-in, so burn_in cannot be 0")
        if plan.sweeps is None and plan.seconds is None:
            plan.sweeps = 1000 + (plan.burn_in or 0)
        if plan.sweeps is not None and (plan.burn_in or 0) >= plan.sweeps:
            raise ModelError(
                f"sweeps ({plan.sweeps:,}) counts the burn-in ({plan.burn_in:,}), so must exceed it"
            )
        if plan.checkpoint is not None:
            if not isinstance(plan.checkpoint, str | os.PathLike):
                raise ModelError(f"checkpoint must be the name of a file, not {plan.checkpoint!r}")
            plan.checkpoint = Path(plan.checkpoint).expanduser()
            if plan.checkpoint.is_dir():
                raise ModelError(f"checkpoint must name a file, and {plan.checkpoint} is a folder")
            if not plan.checkpoint.parent.is_dir():
                raise ModelError(f"the checkpoint's folder {plan.checkpoint.parent} does not exist")
        return plan

    @property
    def planned_burn_in(self) -> float:
        """In sweeps; infinite if only the clock can end it."""
        if self.burn_in is not None:
            return self.burn_in
        return math.inf if self.sweeps is None else self.sweeps // 2

    def first_thinning(self, most_draws: int) -> int:
        """Draws that would be thinned out later need not be recorded, if the end is known."""
        thin = self.thin or 1
        if self.thin is None and self.seconds is None and self.sweeps is not None:
            while self.sweeps // thin - self.planned_burn_in // thin > most_draws:
                thin *= 2
        return thin

    def temperature(self, burnt: float) -> float:
        """When that share of the burn-in is over."""
        return float(self.anneal ** max(0.0, 1 - burnt / _COOLING_SHARE))
