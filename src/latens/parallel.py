"""One pool of threads for kernels that release the GIL, and each thread's scratch memory."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, TypeVar, cast

import numpy as np

from latens.arrays import Floats
from latens.errors import ModelError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CACHE_LINE = 64
_KEPT_ELEMENTS = 1 << 23
_SMALL_ELEMENTS = 1024

_Held = tuple[tuple[tuple[int, ...], ...], list[Floats], Floats]
_NOTHING: _Held = ((), [], np.empty(0))


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scratch: dict[str, _Held] = {}
        self.prepared: dict[str, tuple[Any, Any, Any]] = {}
        self.inside_map = False


_state = _ThreadState()
_pool = ThreadPoolExecutor(os.cpu_count(), "latens")


def _replace_pool() -> None:
    """A forked child has the pool's records but none of its threads."""
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), "latens")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def thread_count() -> int:
    """`LATENS_THREADS`, or else the number of cores that this process may use."""
    if setting := os.environ.get("LATENS_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ModelError(f"LATENS_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], most_threads: int | None = None
) -> list[Result]:
    """`[function(item) for item in items]`, shared between the caller and the pool."""
    most_threads = len(items) if most_threads is None else min(most_threads, len(items))
    if most_threads < 2 or _state.inside_map:
        return [function(item) for item in items]

    results: dict[int, Result] = {}
    waiting = list(range(len(items)))[::-1]

    def work() -> None:
        _state.inside_map = True
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            # After an error or Ctrl-C, the other threads stop too.
            waiting.clear()
            _state.inside_map = False

    helpers = [_pool.submit(work) for _ in range(min(most_threads, thread_count()) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


def scratch(purpose: str, *shapes: tuple[int, ...]) -> list[Floats]:
    """Aligned, uninitialised arrays, valid until this thread asks for the same `purpose` again.

    Fresh memory costs a page fault every 4 kB, which is more than the arithmetic done on it.
    """
    held, arrays, memory = _state.scratch.get(purpose, _NOTHING)
    if held == shapes:
        return arrays
    line = _CACHE_LINE // 8
    *starts, size = 0, *accumulate(-(-math.prod(shape) // line) * line for shape in shapes)
    if len(memory) < size:
        # Let go of the smaller block first, so that the two never add up.
        _state.scratch.pop(purpose, None)
        del arrays, memory
        raw = np.empty(size + line)
        memory = raw[-raw.ctypes.data % _CACHE_LINE // 8 :]
    arrays = [
        np.ndarray(shape, np.float64, memory, 8 * at)
        for shape, at in zip(shapes, starts, strict=True)
    ]
    if len(memory) <= _KEPT_ELEMENTS:
        _state.scratch[purpose] = shapes, arrays, memory
    return arrays


def prepared(purpose: str, build: Callable[..., Result], *sizes: Any) -> Result:
    """`build(purpose, *sizes)`, which arranges that scratch, done once for each size."""
    held, arrays, result = _state.prepared.get(purpose, (None, None, None))
    if held != sizes or arrays is not _state.scratch.get(purpose):
        _state.prepared.pop(purpose, None)
        result = build(purpose, *sizes)
        if purpose in _state.scratch:
            _state.prepared[purpose] = sizes, _state.scratch[purpose], result
    return cast(Result, result)


def small_rows(width: int) -> Floats:
    """Scratch rows, few enough to stay in the fastest cache."""
    return scratch("small", (max(1, _SMALL_ELEMENTS // width), width))[0]
