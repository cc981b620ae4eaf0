"""What the driver asks of a sampler."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from latens.errors import ModelError

State: TypeAlias = dict[str, Any]
"""Numbers and numeric arrays by name. Their shapes may change from one sweep to the next."""

Move: TypeAlias = Callable[[State, np.random.Generator, float], State]


class Sampler:
    """Subclass it, and give `init` and `step`.

    All runs share one sampler, on several threads, so all that changes belongs in the state.
    """

    monitored: tuple[str, ...] | None = None
    """The recorded values that get diagnostics. By default, all that keep their shape."""

    most_draws: int = 1000
    """Of each run, unless the user sets the thinning."""

    most_threads: int | None = None
    """Give 1 if a sweep is mostly Python, where threads only wait for each other."""

    identity: str = ""
    """A `digest` of the data and the model. A checkpoint of another identity is refused."""

    def init(self, rng: np.random.Generator) -> State:
        raise NotImplementedError

    def step(self, state: State, rng: np.random.Generator, temperature: float) -> State:
        """One sweep, with the log-likelihood divided by `temperature`. It may change `state`."""
        raise NotImplementedError

    def record(self, state: State) -> Mapping[str, Any]:
        """What to keep of a draw. The driver copies it."""
        return state


class Moves(Sampler):
    """A sampler made of functions: `init(rng)`, then each `move(state, rng, temperature)` in turn.

    Each returns the state.
    """

    def __init__(
        self,
        init: Callable[[np.random.Generator], State],
        moves: Iterable[Move],
        identity: str = "",
    ) -> None:
        self._init, self._moves, self.identity = init, tuple(moves), identity

    def init(self, rng: np.random.Generator) -> State:
        return self._init(rng)

    def step(self, state: State, rng: np.random.Generator, temperature: float) -> State:
        for move in self._moves:
            state = checked(move(state, rng, temperature), getattr(move, "__name__", "a move"))
        return state


def checked(state: State, source: str) -> State:
    if not isinstance(state, dict):
        raise ModelError(f"{source} must return its state, a dict, and not {state!r}")
    return state


def accepts(log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis-Hastings decision. NaN is refused."""
    return bool(math.log1p(-rng.random()) <= log_ratio)


def digest(*parts: Any) -> str:
    """A fingerprint of arrays, frames, numbers and text, and of lists and dicts of those."""
    running = hashlib.sha256()
    for part in parts:
        if isinstance(part, Mapping):
            running.update(digest(*part.items()).encode())
        elif hasattr(part, "__array__") and (array := np.asarray(part)).dtype.kind not in "OT":
            running.update(repr((array.shape, array.dtype.str)).encode() + array.tobytes())
        elif hasattr(part, "__array__"):
            running.update(repr(array.tolist()).encode())
        elif isinstance(part, Iterable) and not isinstance(part, str | bytes):
            running.update(digest(*part).encode())
        else:
            running.update(repr(part).encode())
    return running.hexdigest()
