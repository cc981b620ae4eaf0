"""The driver of every sampler in latens, and of yours. See docs/mcmc.md."""

from latens.mcmc.diagnostics import effective_size, r_hat
from latens.mcmc.draws import Draws
from latens.mcmc.driver import run
from latens.mcmc.joint_test import geweke
from latens.mcmc.plan import Options
from latens.mcmc.sampler import Moves, Sampler, State, accepts, digest

__all__ = [
    "Draws",
    "Moves",
    "Options",
    "Sampler",
    "State",
    "accepts",
    "digest",
    "effective_size",
    "geweke",
    "r_hat",
    "run",
]
