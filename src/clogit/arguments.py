"""Checks of the numbers, names and seeds that many functions take."""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from clogit.errors import DataError

Seed: TypeAlias = int | np.random.Generator | None


def whole_number(name: str, value: object, least: int) -> int:
    """Return the argument `name` as an integer, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise DataError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def single_columns(**names: object) -> None:
    """Refuse a list, or the values themselves, where an argument names one column."""
    for argument, name in names.items():
        if not isinstance(name, str | None):
            raise DataError(f"{argument} must be the name of one column, as text, not a {type(name).__name__}.")


def generator(seed: Seed) -> np.random.Generator:
    """Return the random generator that `seed` stands for."""
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(whole_number("seed", seed, least=0))


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 0.5:
        raise DataError(
            f"alpha is one minus the confidence level, so it must lie between 0 and 0.5, not {alpha!r}. For 95% "
            "intervals use 0.05."
        )
