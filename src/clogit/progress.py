"""Progress on a terminal or in a notebook, for work that turns out to be long."""

import math
import sys
import threading
import time
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

QUIET_SECONDS = 2.0
_ADVANCING = threading.Lock()


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def in_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class NotebookLine:
    """A stream that shows only its last line, in one output of the cell. A finished document keeps no trace of it."""

    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self._output.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


_current: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def pulse() -> None:
    """Let this thread's bar appear, or update its clock, during one long step."""
    if (progress := _current.get()) is not None:
        progress.advance(0)


class Progress:
    """A bar that appears after `QUIET_SECONDS`, so short jobs never import or start tqdm."""

    def __init__(self, description: str, unit: str, total: int | None = None) -> None:
        self._description, self._unit, self._total = description, unit, total
        self._started = time.monotonic()
        self._done = 0
        self._bar: Any = None

    def advance(self, steps: int = 1) -> None:
        with _ADVANCING:  # or two threads could each start a bar
            self._advance(steps)

    def _advance(self, steps: int) -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() - self._started > QUIET_SECONDS and (on_terminal() or in_notebook()):
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._description,
                unit=f" {self._unit}",
                total=self._total,
                initial=self._done,
                file=None if on_terminal() else NotebookLine(),
                position=0 if in_notebook() else None,  # a notebook has no cursor to move
                leave=False,
                miniters=0,
            )

    def __enter__(self) -> Self:
        self._outer = _current.set(self)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        _current.reset(self._outer)
        if self._bar is not None:
            self._bar.close()
        self._bar, self._started = None, math.inf  # later work that still reports here starts no bar
