"""Kernels' machine code on disk. No fault of the disk stops a fit."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from numba.core import caching, serialize
from numba.core.runtime import rtsys

from clogit.progress import on_terminal

_NOT_KEPT = "the kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder on a disk with free space."


@cache
def tell_once(message: str) -> None:
    if on_terminal():
        print(f"clogit: {message}", file=sys.stderr)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's cache files, in which anything damaged is a miss, and is replaced by the next save.

    Damaged machine code can still unpickle, so each entry has a checksum. It also says what it was compiled for:
    Numba writes the index first, so a write that fails leaves the index naming the file of some other entry.
    """

    def save(self, key: Any, data: Any) -> None:
        entry = serialize.dumps((self._identity(key), data))
        super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, entry = super().load(key) or (None, b"")
            if checksum == zlib.crc32(entry):
                identity, data = pickle.loads(entry)
                if identity == self._identity(key):
                    return data
        return None

    def _identity(self, key: Any) -> tuple[Any, ...]:
        return self._version, self._source_stamp, key

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that no fault of the disk stops a fit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, though machine code needs only its runtime."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def holds(self, signature: Any, target: Any) -> bool:
        return self._index_key(signature, target) in self._cache_file._load_index()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            tell_once(_NOT_KEPT)


class NoCache(caching.NullCache):  # type: ignore[misc]
    """With no writable folder, each process starts afresh."""

    def holds(self, signature: Any, target: Any) -> bool:
        return False

    def save_overload(self, signature: Any, compiled: Any) -> None:
        tell_once(_NOT_KEPT)
