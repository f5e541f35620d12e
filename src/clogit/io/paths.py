"""Resolving a path, and writing a file that appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def local_path(name: PathLike) -> Path:
    """The absolute path, with `~` as the home folder. No library takes an absolute path for a URL."""
    return Path(os.path.expanduser(os.fsdecode(name))).absolute()


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Write `content` (text as UTF-8) so that a failure leaves an existing file as it was."""
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Give a stream whose contents replace the file at `path` only if the block succeeds."""
    with drafted(local_path(path), os.fspath(path)) as draft, open(draft, "wb") as stream:
        yield stream


@contextmanager
def drafted(path: Any, spelling: str | None = None, *, keeps_contents: bool = False) -> Iterator[Any]:
    """Give a path of the same name, whose file replaces that at `path` only if the block succeeds.

    A stream or a URL is given back as it is. With `keeps_contents` the draft starts as a copy, for appending.
    """
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
        yield path
        return
    target = local_path(path)
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        yield target  # a pipe or device is written in place, and a folder or read-only file raises the system's error
        return
    name, target = target.name, target.resolve()  # write through a link, as open() does
    folder = target.with_name(f".clogit-{os.urandom(8).hex()}.tmp")
    try:
        # Only we may look inside, so private contents are never exposed. On Windows that would outlast the move.
        folder.mkdir(0o777 if os.name == "nt" else 0o700)
        if keeps_contents and target.exists():
            shutil.copyfile(target, folder / name)
        yield folder / name
        if target.exists():
            shutil.copymode(target, folder / name)
        os.replace(folder / name, target)
    except OSError as error:
        if error.filename in (str(folder), str(folder / name)):
            raise OSError(error.errno, error.strerror, spelling or os.fspath(path)) from None
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
