"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.extending import overload

F = TypeVar("F", bound=Callable[..., Any])

# Kernels never allocate, so reference counts, which cost an atomic operation a call, are off.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


@functools.cache
def _source_stamp() -> str:
    """A digest of all sources that kernels are built from.

    Numba watches only a kernel's own file, and would keep stale copies of what it calls.
    """
    root = Path(__file__).parent
    files = {root / name for name in ("arrays.py", "dirichlet.py", "jit.py", "simd.py")}
    files.update(root.glob("**/*kernels.py"), root.glob("**/kernels/*.py"))
    digest = hashlib.sha256(repr(numba.config.BOUNDSCHECK).encode())
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()


class _StampedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = caching.IndexDataCacheFile(
            self._cache_path, self._impl.filename_base, _source_stamp()
        )

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk costs only the time to compile again.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once: on a terminal, or anywhere if `always` is set."""

    always = False
    given = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("latens.")
        if ours and not self.given and sys.stderr and (self.always or sys.stderr.isatty()):
            self.given = True
            print("latens is compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


compile_notice = _CompileNotice()
event.register("numba:compile", compile_notice)


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if numba.config.DISABLE_JIT:
        return function
    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    # A call from another kernel would compile once more for each constant that it passes.
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template(
        [*map(numba.types.unliteral, kinds)], named
    )
    # Numba raises where no folder is writable; each process then compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _StampedCache(function)
    return cast(F, compiled)


def inlined(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(function, **_INLINED))


_VERSIONS: dict[Callable[..., Any], dict[type, Callable[..., Any]]] = {}


def generic(declaration: F) -> F:
    """Declare a kernel function whose body depends on its first argument's `NamedTuple` class.

    Kernels that take functions as arguments cannot be cached; those that take tuples can.
    The declaration's own body serves the classes that have no `version`.
    """
    versions: dict[type, Callable[..., Any]] = {}

    @functools.wraps(declaration)
    def uncompiled(first: Any, *rest: Any) -> Any:
        return versions.get(type(first), declaration)(first, *rest)

    def choose(first: Any, *rest: Any) -> Callable[..., Any]:
        return versions.get(first.instance_class, declaration)

    choose.__signature__ = inspect.signature(declaration)  # type: ignore[attr-defined]
    overload(uncompiled, jit_options=_INLINED, strict=False)(choose)
    _VERSIONS[uncompiled] = versions
    return cast(F, uncompiled)


def version(declaration: Callable[..., Any], *classes: type) -> Callable[[F], F]:
    """Give a `generic` function its body for some classes."""

    def register(body: F) -> F:
        _VERSIONS[declaration].update(dict.fromkeys(classes, body))
        return body

    return register
