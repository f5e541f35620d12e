"""Values that take passes over the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

from clogit.arrays import Floats
from clogit.errors import DataError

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


class DeferredLimits:
    """Confidence limits, computed once for each alpha. A pickle keeps those `known`, and always those for 0.05."""

    def __init__(self, compute: Callable[[float], Floats] | None, known: dict[float, Floats] | None = None) -> None:
        self._compute, self.known = compute, known or {}

    def at(self, alpha: float) -> Floats:
        if alpha not in self.known:
            if self._compute is None:
                raise DataError(
                    f"Profiling the SDs at alpha={alpha} needs the study's rows, which a saved or pickled fit "
                    f"leaves out. Use alpha=0.05, or call random.tidy({alpha}) before saving or pickling, or fit again."
                )
            self.known[alpha] = self._compute(alpha)
        return self.known[alpha]

    def __getstate__(self) -> dict[str, object]:
        self.at(0.05)
        return {"_compute": None, "known": self.known}
