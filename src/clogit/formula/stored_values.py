"""Levels and other values as strict JSON, exactly. It is part of the format of saved fits: add kinds, and change none.

Null, booleans, whole numbers, finite floats, text and lists stand for themselves. Any other value is an object with a
`type`, such as `{"type": "date", "value": "2020-01-31"}`.
"""

from __future__ import annotations

import datetime
import math
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from clogit.errors import DataError


def to_stored(value: Any) -> Any:
    """A value in JSON's own types."""
    match value:
        case np.datetime64():
            return to_stored(pd.Timestamp(value))
        case np.timedelta64():
            return to_stored(pd.Timedelta(value))
        case np.generic():
            return to_stored(value.item())
        case float() if not math.isfinite(value):
            return _typed("float", str(value))
        case _ if type(value) in (type(None), bool, int, float, str):  # and no subclass, such as an enumeration
            return value
        case _ if value is pd.NaT:
            return _typed("missing_time", None)
        case list():
            return list(map(to_stored, value))
        case tuple():
            return _typed("tuple", to_stored(list(value)))
        case pd.Timestamp():
            return _typed("timestamp", value.isoformat(), unit=value.unit)
        case datetime.datetime():
            return _typed("datetime", value.isoformat())
        case datetime.date():
            return _typed("date", value.isoformat())
        case datetime.time():
            return _typed("time", value.isoformat())
        case pd.Timedelta():
            return _typed("duration", int(value.asm8.view(np.int64)), unit=value.unit)
        case datetime.timedelta():
            return _typed("microseconds", value // datetime.timedelta(microseconds=1))
        case pd.Period():
            return _typed("period", value.start_time.isoformat(), frequency=value.freqstr)
        case pd.Interval():
            return _typed("interval", to_stored([value.left, value.right]), closed=value.closed)
        case Decimal():
            return _typed("decimal", str(value))
        case UUID():
            return _typed("uuid", str(value))
        case bytes():
            return _typed("bytes", value.hex())
        case pd.Series():
            return _typed("series", to_stored(value.tolist()), labels=to_stored(value.index.tolist()))
        case np.ndarray() | pd.Index() | pd.api.extensions.ExtensionArray() if value.ndim == 1:
            return _typed("vector", to_stored(pd.Series(value).tolist()))
    raise DataError(f"A value of type {type(value).__name__} cannot be saved.")


def _typed(kind: str, value: Any, **details: Any) -> dict[str, Any]:
    return {"type": kind, "value": value, **details}


def from_stored(stored: Any) -> Any:
    """The value that `to_stored` was given, with Python's numbers for NumPy's."""
    match stored:
        case None | bool() | int() | float() | str():
            return stored
        case list():
            return list(map(from_stored, stored))
        case {"type": "float", "value": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"type": "missing_time"}:
            return pd.NaT
        case {"type": "tuple", "value": list(items)}:
            return tuple(from_stored(items))
        case {"type": "timestamp", "value": str(text), "unit": "s" | "ms" | "us" | "ns" as unit}:
            return pd.Timestamp(text).as_unit(unit)
        case {"type": "datetime", "value": str(text)}:
            return datetime.datetime.fromisoformat(text)
        case {"type": "date", "value": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"type": "time", "value": str(text)}:
            return datetime.time.fromisoformat(text)
        case {"type": "duration", "value": int(count), "unit": "s" | "ms" | "us" | "ns" as unit}:
            return pd.Timedelta(np.timedelta64(count, unit))
        case {"type": "microseconds", "value": int(count)}:
            return datetime.timedelta(microseconds=count)
        case {"type": "period", "value": str(start), "frequency": str(frequency)}:
            return pd.Period(pd.Timestamp(start), frequency)
        case {"type": "interval", "value": [left, right], "closed": closed}:
            return pd.Interval(from_stored(left), from_stored(right), closed)
        case {"type": "decimal", "value": str(text)}:
            return Decimal(text)
        case {"type": "uuid", "value": str(text)}:
            return UUID(text)
        case {"type": "bytes", "value": str(text)}:
            return bytes.fromhex(text)
        case {"type": "series", "value": list(items), "labels": list(labels)}:
            return pd.Series(from_stored(items), pd.Index(from_stored(labels)))
        case {"type": "vector", "value": list(items)}:
            return pd.Series(from_stored(items)).to_numpy()
    raise ValueError(f"{str(stored)[:80]} is not a stored value")
