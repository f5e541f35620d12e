"""The file of a saved fit: plain JSON, with its format's version and a digest of its contents."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from clogit.errors import DataError
from clogit.io.export import json_ready
from clogit.io.paths import PathLike, local_path, write_atomically

FORMAT, VERSION = "clogit fit", 1


def _digest(contents: Any) -> str:
    return sha256(json.dumps(contents, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()).hexdigest()


def check_fit_path(path: PathLike) -> None:
    """Refuse a name such as fit.docx, which would promise another format."""
    if Path(path).suffix.lower() != ".json":
        raise DataError(
            f"Cannot save the fit as {os.fspath(path)}. End the name in .json. For a table, use odds_ratios().save() "
            "or clogit.table(fit).save()."
        )


def write_fit(contents: Mapping[str, Any], path: PathLike) -> None:
    plain = json_ready(contents)
    whole = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"clogit {version('clogit')}",
        "sha256": _digest(plain),
    }
    write_atomically(path, json.dumps({**whole, "fit": plain}, separators=(",", ":"), allow_nan=False) + "\n")


def read_fit(path: PathLike) -> Any:
    """The contents that `write_fit` was given."""
    try:
        whole = json.loads(local_path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is not whole JSON ({error})") from None
    if not isinstance(whole, dict) or whole.get("format") != FORMAT or not isinstance(whole.get("version"), int):
        raise DataError(
            f"{os.fspath(path)} is not a saved fit. Write one with fit.save(path), or the command's --save."
        )
    if whole["version"] > VERSION:
        raise DataError(
            f"{os.fspath(path)} has version {whole['version']} of the format, and this release reads up to version "
            f"{VERSION}. Upgrade clogit to the release that wrote it ({whole.get('written_by')}), or a later one."
        )
    try:
        is_whole = _digest(whole["fit"]) == whole["sha256"]
    except (KeyError, ValueError):
        is_whole = False
    if not is_whole:
        raise damaged(path, "its contents do not match their digest")
    return whole["fit"]


def damaged(path: PathLike, reason: str) -> DataError:
    return DataError(
        f"The saved fit {os.fspath(path)} is damaged: {reason}. Restore it from a copy, or fit and save again."
    )
