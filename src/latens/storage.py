"""Files that are replaced whole or not at all, and the envelope of model files."""

import contextlib
import errno
import json
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from latens.errors import ModelFileError

FORMAT, VERSION = "latens", 1


class Savable:
    """A model whose constructor, given its `parameters()`, makes it again."""

    def parameters(self) -> dict[str, Any]:
        raise NotImplementedError


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write all the files beside their targets, and only then put them in place."""
    staged: dict[Path, Path] = {}
    try:
        for path, given in contents.items():
            content = given.encode() if isinstance(given, str) else given
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            if path.exists() and not path.is_file():
                # A device or a pipe can be written to, but must not be replaced.
                path.write_bytes(content)
                continue
            target = path.resolve()
            staged[target] = target.with_name(f".latens-{secrets.token_hex(6)}.tmp")
            _stage(staged[target], target, content)
        with _uninterrupted():
            for target, draft in staged.items():
                draft.replace(target)
    finally:
        for draft in staged.values():
            with contextlib.suppress(OSError):
                draft.unlink()


def _stage(draft: Path, target: Path, content: bytes) -> None:
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and termination until the block is over."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: arrived.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in arrived:
            signal.raise_signal(pending)


def to_json(fields: Mapping[str, Any]) -> str:
    return _layout({"format": FORMAT, "version": VERSION, **fields}, "") + "\n"


def _layout(value: Any, indent: str) -> str:
    """Indented JSON, with each row of numbers on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        items = [f"{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict | list):
        items = [_layout(item, inner) for item in value]
    else:
        return json.dumps(value, allow_nan=False)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{closing}"


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"{path} is not a model file, or is cut short: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ModelFileError(f"{path} is JSON, but not a latens model file")
    if fields.get("version") != VERSION:
        raise ModelFileError(
            f"{path} has format version {fields.get('version')!r}, and this latens reads "
            f"version {VERSION}; upgrade latens"
        )
    return fields
