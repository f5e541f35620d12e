"""How kernels are compiled or interpreted. It leans on Numba's private classes, hence its version's ceiling.

Compiling takes seconds, and a small study needs a kernel for microseconds. So a kernel that is neither loaded nor on
disk runs as the Python that it is written in, with the same bits, until it has been called often.
"""

import math
import os
import zlib
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, codegen, event, extending, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.misc import unliteral

from clogit.engine.kernel_cache import KernelCache, NoCache, tell_once
from clogit.progress import NotebookLine, in_notebook

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's helpers for emitting LLVM, which the vector types need.
unpack_tuple, pack_array, pack_struct = cgutils.unpack_tuple, cgutils.pack_array, cgutils.make_anonymous_struct
declare_function, stack_slot, BYTE_POINTER = cgutils.get_or_insert_function, cgutils.alloca_once, cgutils.voidptr_t

_FEATURES = (
    binding.get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)
HAS_AVX512 = "+avx512f" in _FEATURES

# Interpreting takes about 2 microseconds for each number given to a kernel, and compiling takes a few seconds.
_NUMBERS_ALLOWED = 300_000  # over all of a kernel's interpreted calls
_SMALL = 30_000  # numbers in one call. With more, the few passes of one fit would use up that allowance
_MANY_CALLS = 300  # even the smallest call takes a millisecond or two
_FEW_CALLS = 20  # more than a script of a few fits makes to pack its rows, and fewer than a loop does

_COMPILING = "compiling kernels for this machine, which takes some seconds. They are kept for later runs if possible."


@cache
def _sources_digest(folder: Path) -> str:
    """Numba checks only the cached function's own file, so a change here or in a callee's would go unnoticed.

    A kernel may call steps of the engine, and of its own `folder`.
    """
    sources = [Path(__file__), *sorted({*(Path(__file__).parent / "kernels").glob("*.py"), *folder.glob("*.py")})]
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in sources)):08x}"


def _numbers_in(value: Any) -> int:
    return sum(map(_numbers_in, value)) if isinstance(value, tuple) else getattr(value, "size", 1)


def _each(convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert a value, or all that lie within a tuple, named or not."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (_each(convert, part) for part in value))
    return convert(value)


def _run_as_python(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Like compiled code, it gives infinities where Python's floats would raise errors, and returns plain numbers."""
    arguments = _each(lambda value: np.float64(value) if isinstance(value, float) else value, arguments)
    with np.errstate(all="ignore"):
        return _each(lambda value: value.item() if isinstance(value, np.generic) else value, function(*arguments))


_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Kernel(registry.CPUDispatcher):  # type: ignore[misc]
    """Numba calls loaded machine code directly. Only when it finds none does it ask `_compile_for_args` what to run.

    A kernel is compiled after a number of calls, which is lower for larger arguments. Once a process has any machine
    code, its other kernels get only a few calls, and once it has met a large study, none.
    A race between threads can only move the moment of compiling.
    """

    calls_allowed = _MANY_CALLS

    def __init__(self, function: Callable[..., Any], repeats: Callable[..., float]) -> None:
        function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename).parent)}"  # names its files
        super().__init__(function, {}, _OPTIONS | {"nogil": True})
        self._repeats, self._calls = repeats, 0
        try:
            self._cache = KernelCache(function)
        except RuntimeError:
            self._cache = NoCache()

    def __reduce__(self) -> str:
        return str(self.__name__)

    def _compile_for_args(self, *arguments: Any) -> Any:
        if numba.config.DISABLE_JIT:  # under which Numba's own library cannot be compiled
            return self._interpret
        named = zip(self.__code__.co_varnames, arguments, strict=False)
        numbers: float = sum(_numbers_in(value) for name, value in named if not name.endswith("memory"))
        numbers *= self._repeats(*arguments)
        if numbers > _SMALL or os.environ.get("CLOGIT_COMPILE", "0") not in ("", "0"):
            _Kernel.calls_allowed = 0
        if (
            self._calls < _Kernel.calls_allowed
            and self._calls * numbers < _NUMBERS_ALLOWED
            and not self._cache.holds(tuple(map(self.typeof_pyval, arguments)), self.targetctx.codegen())
        ):
            self._calls += 1
            return self._interpret
        _Kernel.calls_allowed = min(_Kernel.calls_allowed, _FEW_CALLS)
        return super()._compile_for_args(*arguments)

    def _interpret(self, *arguments: Any) -> Any:
        return _run_as_python(self.py_func, arguments)


def kernel(function: Function) -> Function:
    """An entry point. Its machine code releases the GIL, and is kept for later processes.

    Its work is taken to be in proportion to its arguments, apart from scratch, whose name ends in `memory`.
    Kernels are serial: Numba's own parallel loops die after `fork` and abort when two threads call them.
    """
    return kernel_repeating(lambda *_: 1)(function)


def kernel_repeating(repeats: Callable[..., float]) -> Callable[[Function], Function]:
    """A `kernel` whose work is that of going over its arguments `repeats(*arguments)` times."""
    return partial(_Kernel, repeats=repeats)


def kernel_always_compiled(function: Function) -> Function:
    """A `kernel` whose work cannot be foretold, or whose arithmetic NumPy may round differently."""
    return kernel_repeating(lambda *_: math.inf)(function)


class _PlainLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM that is left as it was emitted."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass


class _Step(registry.CPUDispatcher):  # type: ignore[misc]
    __call__ = property(attrgetter("py_func"))

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled

    def get_call_template(self, kinds: Any, named: Any) -> Any:
        """Numba would compile the step again for each constant that it is given."""
        return super().get_call_template(tuple(map(unliteral, kinds)), named)


# Parts of kernels need no Python wrapper and no reference counting, and compile faster without them.
_INNER = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def step(function: Function) -> Function:
    """A part of a kernel, inlined where it is called."""
    return cast(Function, _Step(function, {}, _INNER | {"forceinline": True}))


def subroutine(function: Function) -> Function:
    """A `step` that is too long to inline."""
    return cast(Function, _Step(function, {}, _INNER))


class _Intrinsic(extending._Intrinsic):  # type: ignore[misc]
    __call__ = property(attrgetter("meaning"))


def intrinsic(meaning: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Numba's decorator of that name, for a function that does `meaning` when it is called from Python."""

    def define(typer: Callable[..., Any]) -> Callable[..., Any]:
        function = _Intrinsic(typer.__name__, typer)
        function.meaning = meaning
        function._register()
        return function

    return define


_serial_numbers = count()


def machine_code(parameters: list[Any], emit: Callable[..., Any]) -> tuple[int, Any]:
    """Compile `emit(builder, *parameters)` for the kernels' processor, which takes milliseconds.

    Returns:
        The address of a C function that stores the value through one more parameter, its last; and the value's type.
    """
    with global_compiler_lock:
        name = f"clogit_primitive_{next(_serial_numbers)}"
        library = _PlainLibrary(registry.cpu_target.target_context.codegen(), name)
        module = library.create_ir_module(name)
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*parameters, BYTE_POINTER]), name)
        builder = ir.IRBuilder(function.append_basic_block())
        value = emit(builder, *function.args[:-1])
        builder.store(value, builder.bitcast(function.args[-1], value.type.as_pointer()), align=1)
        builder.ret_void()
        library.add_ir_module(module)
        return library.get_pointer_to_function(name), value.type


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause when a kernel of ours is not in the cache: once on a terminal, and in a notebook meanwhile."""

    def __init__(self) -> None:
        self._lines: list[NotebookLine | None] = []  # compilations nest, under Numba's lock

    def on_start(self, compilation: Any) -> None:
        is_ours = compilation.data["dispatcher"].py_func.__module__.startswith("clogit.")
        if is_ours:
            tell_once(_COMPILING)
        self._lines.append(line := NotebookLine() if is_ours and not self._lines and in_notebook() else None)
        if line is not None:
            line.write(f"clogit: {_COMPILING}")

    def on_end(self, compilation: Any) -> None:
        if self._lines and (line := self._lines.pop()) is not None:
            line.write("")


event.register("numba:compile", _CompileNotice())
