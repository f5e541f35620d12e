"""A value that takes passes over the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Computed when first asked for, or before pickling. A pickle keeps the value and drops the rows."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute

    @cached_property
    def value(self) -> Value:
        return self._compute()

    def __getstate__(self) -> dict[str, Value]:
        return {"value": self.value}
