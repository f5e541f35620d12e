"""When a kernel is compiled, and its cache, in which whatever cannot be read or written is a miss.

These also guard our use of Numba's internals.
"""

import errno
import os
import pickle
import tempfile

import numba
import numpy as np
import pytest

from clogit.engine import jit, kernel_cache
from clogit.engine.kernels.sweeps import add_to_groups


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "on_terminal", lambda: True)
    monkeypatch.setenv("CLOGIT_COMPILE", "1")
    kernel_cache.tell_once.cache_clear()
    return tmp_path


def new_kernel():
    """The same kernel each time, with nothing in memory, as in a new process."""

    def shifted(x):
        return x + 0x1122334455667788

    return jit.kernel(shifted)


def comes_from_cache(x=1):
    shifted = new_kernel()
    assert shifted(x) == x + 0x1122334455667788
    return bool(shifted.stats.cache_hits)


def refuse(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_kernel_is_kept_for_each_signature(capsys):
    assert [comes_from_cache(x) for x in (1, 1, 1.0, 1.0, 1)] == [False, True, False, True, True]
    assert "cannot be kept" not in capsys.readouterr().err


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-1], lambda b: bytes(len(b)), lambda b: b[::-1]],
    ids=["empty", "half", "one byte short", "zeros", "garbage"],
)
def test_a_damaged_file_is_a_miss_and_is_replaced(folder, files, damage):
    comes_from_cache()
    (path,) = folder.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert [comes_from_cache(), comes_from_cache()] == [False, True]


def test_damaged_machine_code_is_never_run(folder):
    comes_from_cache()
    (path,) = folder.rglob("*.nbc")
    code = bytearray(path.read_bytes())
    code[code.index(b".text")] ^= 1  # within the object file, so the entry still unpickles
    path.write_bytes(code)
    assert [comes_from_cache(), comes_from_cache()] == [False, True]


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_a_file_that_can_be_neither_read_nor_replaced(folder, files):
    comes_from_cache()
    (path,) = folder.rglob(files)
    path.unlink()
    path.mkdir()  # permissions would not stop root
    assert not comes_from_cache()


def test_a_full_disk(folder, monkeypatch, capsys):
    with monkeypatch.context() as disk:
        disk.setattr(os, "replace", refuse(errno.ENOSPC))
        assert [comes_from_cache(), comes_from_cache()] == [False, False]
    assert capsys.readouterr().err.count("NUMBA_CACHE_DIR") == 1
    assert not [path for path in folder.rglob("*") if path.is_file()]
    assert [comes_from_cache(), comes_from_cache()] == [False, True]


def test_a_disk_that_fills_after_the_index_is_written_leaves_no_other_signature_s_code(folder, monkeypatch):
    comes_from_cache(1)
    next(folder.rglob("*.nbi")).unlink()
    with monkeypatch.context() as disk:
        disk.setattr(kernel_cache._CheckedFiles, "_save_data", refuse(errno.ENOSPC))
        comes_from_cache(1.0)
    assert [comes_from_cache(1.0), comes_from_cache(1.0)] == [False, True]


def test_no_writable_folder(monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse(errno.EROFS))  # how Numba tries each folder
    assert [comes_from_cache(), comes_from_cache()] == [False, False]
    assert capsys.readouterr().err.count("NUMBA_CACHE_DIR") == 1


@pytest.fixture
def new_process(monkeypatch):
    """Starts one, with its kernel."""

    def start(calls_allowed=jit._MANY_CALLS):
        monkeypatch.setattr(jit._Kernel, "calls_allowed", calls_allowed)
        monkeypatch.delenv("CLOGIT_COMPILE", raising=False)
        return summing_kernel()

    return start


def summing_kernel(decorator=jit.kernel):
    def ends(x, memory):
        return x[0] + x[-1]

    return decorator(ends)


def is_compiled_by(kernel, size=2, scratch=1):
    assert kernel(np.ones(size), np.empty(scratch)) == 2
    return bool(kernel.signatures)


def test_a_loop_is_compiled_after_its_calls_and_a_later_process_loads_it(new_process):
    kernel = new_process(calls_allowed=4)
    assert [is_compiled_by(kernel) for _ in range(5)] == [False] * 4 + [True]
    assert is_compiled_by(kernel := new_process())
    assert kernel.stats.cache_hits


def test_larger_arguments_get_fewer_calls(new_process):
    kernel = new_process()
    assert [is_compiled_by(kernel, size=25_000) for _ in range(13)] == [False] * 12 + [True]


def test_short_runs_write_nothing(new_process, folder):
    assert not any(is_compiled_by(new_process(calls_allowed=4)) for _ in range(5))
    assert not [path for path in folder.rglob("*") if path.is_file()]


def test_a_loop_is_compiled_though_nothing_can_be_written(new_process, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse(errno.EROFS))
    kernel = new_process(calls_allowed=4)
    assert [is_compiled_by(kernel) for _ in range(5)] == [False] * 4 + [True]


def test_a_large_study_is_compiled_at_once_with_the_rest_of_its_kernels(new_process):
    kernel = new_process()
    assert not is_compiled_by(kernel, scratch=10**6)
    assert is_compiled_by(kernel, size=10**6)
    assert is_compiled_by(summing_kernel(lambda function: jit.kernel(renamed(function))))


def renamed(function):
    function.__qualname__ = "other"
    return function


def test_work_that_outgrows_the_arguments_counts(new_process):
    new_process()
    kernel = summing_kernel(jit.kernel_repeating(lambda x, memory: len(x)))
    assert [is_compiled_by(kernel, size) for size in (100, 1000)] == [False, True]


def test_cheap_kernels_of_a_loop_follow_the_first_that_is_compiled(new_process):
    costly, cheap = new_process(), summing_kernel(lambda function: jit.kernel(renamed(function)))
    assert not any(is_compiled_by(cheap) for _ in range(30))
    assert any(is_compiled_by(costly, size=25_000) for _ in range(13))
    assert is_compiled_by(cheap)


def test_the_pause_is_explained_only_when_there_is_one(new_process, monkeypatch, capsys):
    new_process()
    kernel = summing_kernel()
    kernel.py_func.__module__ = jit.__name__
    assert not is_compiled_by(kernel)
    assert capsys.readouterr().err == ""
    monkeypatch.setenv("CLOGIT_COMPILE", "1")
    assert is_compiled_by(kernel)
    assert capsys.readouterr().err.count("compiling kernels") == 1


def test_interpreted_division_by_zero_neither_raises_nor_warns(new_process):
    new_process()
    kernel = jit.kernel(lambda pair: pair[0] / pair[1])
    assert repr(kernel((1.0, 0.0))) == "inf"
    assert not kernel.signatures


def test_a_kernel_pickles_by_its_name():
    assert pickle.loads(pickle.dumps(add_to_groups)) is add_to_groups
