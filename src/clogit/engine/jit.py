"""How kernels are compiled and cached. This leans on Numba's private classes, so its version has a ceiling."""

import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import caching, cgutils, codegen, compiler, event, registry, serialize, types

from clogit.progress import on_terminal

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's helpers for emitting LLVM, which the vector types need.
unpack_tuple, pack_array, pack_struct = cgutils.unpack_tuple, cgutils.pack_array, cgutils.make_anonymous_struct
declare_function, stack_slot, BYTE_POINTER = cgutils.get_or_insert_function, cgutils.alloca_once, cgutils.voidptr_t

_FEATURES = (
    binding.get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)
HAS_AVX512 = "+avx512f" in _FEATURES

_COMPILING = "compiling kernels for this machine, which takes some seconds. They are kept for later runs if possible."
_NOT_KEPT = "the kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder on a disk with free space."


@cache
def _tell_once(message: str) -> None:
    if on_terminal():
        print(f"clogit: {message}", file=sys.stderr)


@cache
def _sources_digest(folder: Path) -> str:
    """Numba checks only the cached function's own file, so a change here or in a callee's would go unnoticed.

    A kernel may call steps of the engine, and of its own `folder`.
    """
    sources = [Path(__file__), *sorted({*(Path(__file__).parent / "kernels").glob("*.py"), *folder.glob("*.py")})]
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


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


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that no fault of the disk stops a fit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _tell_once(_NOT_KEPT)


class _NoCache(caching.NullCache):  # type: ignore[misc]
    """With no writable folder, each process compiles."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _tell_once(_NOT_KEPT)


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code for later processes.

    Kernels are serial: Numba's own parallel loops die after `fork` and abort when two threads call them.
    """
    function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename).parent)}"  # names the cache file
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:
        dispatcher._cache = _NoCache()
    return cast(Function, dispatcher)


class _StepLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A step's LLVM, left as it was emitted. It is optimised and made machine code once, as a part of its kernel."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StepCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library, self.state.flags.no_compile = _StepLibrary(context.codegen(), function.__name__), True
        compiled = super().compile_extra(function)
        context.insert_user_function(compiled.fndesc, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=compiled.fndesc)  # which callers use only as a key


class _Step(registry.CPUDispatcher):  # type: ignore[misc]
    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled

    def get_call_template(self, kinds: Any, named: Any) -> Any:
        """Numba would compile the step again for each constant that it is given."""
        return super().get_call_template(tuple(map(types.unliteral, kinds)), named)


# Parts of kernels need no Python wrapper and no reference counting, and compile faster without them.
_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def step(function: Function) -> Function:
    """A part of a kernel, inlined where it is called. Only compiled code may call it."""
    return cast(Function, _Step(function, {}, _INNER | {"forceinline": True}, _StepCompiler))


def subroutine(function: Function) -> Function:
    """A `step` that is too long to inline."""
    return cast(Function, _Step(function, {}, _INNER, _StepCompiler))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel of ours is not in the cache."""

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("clogit."):
            _tell_once(_COMPILING)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
