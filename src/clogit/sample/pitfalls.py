"""Columns that would give a wrong answer in silence: whole numbers too large for a float, and a lagged outcome."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.engine.columns import stored_whole
from clogit.engine.problem import Problem
from clogit.errors import DataError, StudyWarning
from clogit.io.columns import EXACT_INTEGERS
from clogit.messages import in_formula, some
from clogit.sample.screening import Screened

RESOLVED_STEPS = 1e7  # a spread of this many roundings leaves an estimate right to about seven digits


class Rounding(NamedTuple):
    """What a double would do to a column of huge whole numbers, in informative strata.

    Attributes:
        least: The least of the numbers.
        spread: The largest difference within a stratum.
        spacing: The gap between doubles at the largest number.
        bits: The bits that are set in any of the numbers.
    """

    least: int
    spread: float
    spacing: int
    bits: int


def roundings(problem: Problem) -> dict[str, Rounding]:
    """By design column, for a problem with an informative stratum."""
    found = {}
    for j, column in stored_whole(problem.columns).items():
        if column.dtype.kind == "f" or max(abs(column.item(0)), abs(column.item(-1))) < EXACT_INTEGERS:
            continue  # a far origin shows in any row
        rows, anchors = problem.strata.with_anchors()
        values = column[rows].astype(np.int64)
        spread = np.abs((values - column[anchors].astype(np.int64)).astype(np.float64)).max()
        spacing = int(np.spacing(np.abs(column[rows].astype(np.float64)).max()))
        found[problem.names[j]] = Rounding(int(column[rows].min()), spread, spacing, int(np.bitwise_or.reduce(values)))
    return found


def joint_roundings(first: Mapping[str, Rounding], second: Mapping[str, Rounding]) -> dict[str, Rounding]:
    """Those of two parts of a study, taken together."""
    joint = {**first, **second}
    for name in first.keys() & second.keys():
        a, b = first[name], second[name]
        joint[name] = Rounding(
            min(a.least, b.least), max(a.spread, b.spread), max(a.spacing, b.spacing), a.bits | b.bits
        )
    return joint


def refuse_rounded(found: Mapping[str, Rounding], variables: Collection[str]) -> None:
    for name, (least, spread, spacing, bits) in found.items():
        if spacing > 1 and 0 < spread < RESOLVED_STEPS * spacing and bits % spacing:
            spelt = in_formula(name) if name in variables else "x"
            raise DataError(
                f"{name!r} holds whole numbers such as {least}, too large for floating point to keep their "
                f"differences within strata. Subtract an origin first, as in I({spelt} - {least})."
            )


_PROBED_STRATA, _PROBED_ROWS = 32, 2_000  # enough to clear almost any other column, without sorting all the rows
_LEAST_MATCHES = 16  # a column of coin tosses matches this many rows once in 30,000 times


def lagged_outcomes(problem: Problem, screened: Screened) -> list[str]:
    """The columns or variables that equal the outcome of the stratum's previous input row, or its opposite."""
    if problem.strata.cases.item(problem.strata.cases.argmax()) <= 1:  # such a column would then show as separation
        return []
    y, codes, kept = screened.y, screened.labels.codes, problem.strata.of_row
    first = int(np.argmax(kept >= 0)) if kept[0] < 0 else 0
    numbers = {name: each.values for name, each in screened.source.variables.items() if each.is_numeric}
    columns = numbers | {problem.names[j]: column for j, column in stored_whole(problem.columns).items()}
    candidates = [name for name, column in columns.items() if column.item(first) % 1 == 0]

    def matching(rows: NDArray[np.intp], names: list[str]) -> tuple[list[str], NDArray[Any]]:
        rows = rows[np.argsort(codes[rows], kind="stable")]
        later, earlier = rows[1:], rows[:-1]
        follows = (codes[later] == codes[earlier]) & (kept[later] >= 0)
        if screened.unknown_outcome is not None:
            follows &= ~screened.unknown_outcome[earlier]
        later, before = later[follows], y[earlier[follows]]
        forms = (before, ~before) if y.dtype.kind == "b" else (before,)
        found = [name for name in names if any(np.array_equal(columns[name][later], form) for form in forms)]
        return found, before

    if candidates:
        candidates, _ = matching(np.flatnonzero(codes < _PROBED_STRATA)[:_PROBED_ROWS], candidates)
    if not candidates:
        return []
    candidates, before = matching(np.arange(len(codes)), candidates)
    # A variable is named only if none of the design's columns is, as one of those would stand for it.
    candidates = [name for name in candidates if name in problem.names] or candidates
    return candidates if len(before) >= _LEAST_MATCHES and before.min() != before.max() else []


def warn_of_lagged_outcomes(names: Sequence[str]) -> str:
    """Returns the warning's text, for a note."""
    note = (
        f"{some(list(names))} equals the outcome of the stratum's previous row. A lagged outcome biases every "
        "estimate, its own far below the truth, as it is part of the total that the model conditions on. Take it "
        "out of the model."
    )
    warnings.warn(note, StudyWarning, stacklevel=4)
    return note
