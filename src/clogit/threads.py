"""Running independent pieces of work on threads, with results that do not depend on how many there are."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from clogit.errors import DataError
from clogit.progress import pulse

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADED_ROWS = 100_000  # below this, starting a thread costs more than it saves
_BLAS_IS_SERIAL_UP_TO = 32  # on smaller matrices it starts no thread, and limiting it would cost more than the algebra


def thread_count(threads: int | None) -> int:
    """The user's `threads=`, which defaults to the cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1:
        raise DataError(f"threads must be a whole number of 1 or more, not {threads!r}. Leave it out to use all cores.")
    return int(threads)


def map_in_order(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`[function(item) for item in items]`, shared between the caller and `threads - 1` other threads.

    No thread outlives the call, because a standing pool hangs after `fork`. The caller takes a share, so Ctrl-C is
    seen between items. If several items fail, the first one's error is raised, as in a plain loop.
    """
    results: list[Any] = []
    if threads == 1 or len(items) == 1:
        for item in items:
            results.append(function(item))
            pulse()
        return results
    results = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = list(reversed(range(len(items))))

    def work() -> None:
        while not errors:
            try:
                position = waiting.pop()
            except IndexError:
                return
            try:
                results[position] = function(items[position])
            except Exception as error:
                errors[position] = error
            pulse()

    helpers = []
    try:
        for _ in range(min(threads, len(items)) - 1):
            helpers.append(threading.Thread(target=work, name="clogit"))
            helpers[-1].start()  # only now, as Ctrl-C may come while it waits for the thread
        work()
    finally:
        waiting.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[min(errors)]
    return results


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # the controller sees only libraries that are loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside. The limit is the whole process's, so callers are counted."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit = _blas().limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.restore_original_limits()

    def after_fork(self) -> None:
        """Another thread may have held the lock, and it does not exist in the child."""
        self._lock = threading.Lock()


SERIAL_BLAS, _UNLIMITED = _SerialBlas(), nullcontext()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SERIAL_BLAS.after_fork)


def serial_blas(size: int) -> AbstractContextManager[None]:
    """For algebra on `size` x `size` matrices between passes. BLAS's idle threads spin, and would take our cores."""
    return SERIAL_BLAS if size > _BLAS_IS_SERIAL_UP_TO else _UNLIMITED
