"""A status line for work that turns out to be long."""

import sys
import threading
import time
from typing import Any, Self

_DELAY_SECONDS = 2.0


class Progress:
    """Shows the latest `update` on a terminal, once the work has lasted two seconds.

    Updates from other threads are dropped.
    """

    def __init__(self) -> None:
        self._due = time.monotonic() + _DELAY_SECONDS
        self._owner = threading.get_ident()
        self._status: Any = None

    def __enter__(self) -> Self:
        return self

    def update(self, template: str, *values: object) -> None:
        if time.monotonic() < self._due or not (sys.stderr and sys.stderr.isatty()):
            return
        if threading.get_ident() != self._owner:
            return
        if self._status is None:
            from rich.console import Console

            self._status = Console(stderr=True).status("")
            self._status.start()
        self._status.update(template.format(*values))

    def __exit__(self, *exception: object) -> None:
        if self._status is not None:
            self._status.stop()
