"""Columns that would give a wrong answer in silence.

They are whole numbers too large for a float, a lagged outcome, an alternative whose attributes are blank, and an
offset without its logarithm.
"""

import math
import operator
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, xlogy

from clogit.arrays import Codes
from clogit.engine.columns import chosen_rows, dense_columns
from clogit.engine.problem import Problem, Strata
from clogit.errors import ConvergenceError, DataError, StudyWarning
from clogit.formula.design import Design
from clogit.formula.evaluation import calls
from clogit.io.columns import EXACT_INTEGERS
from clogit.io.labels import code_values
from clogit.messages import counted, in_formula, some
from clogit.sample.screening import Screened
from clogit.solve.solution import solve_problem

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
    for j, column in dense_columns(problem.columns).items():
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
_LOG_CHANCE = math.log(1 / 30_000)  # the same chance, for the test that ignores the order of the rows
_LEAST_PERIODS = 4  # in shorter strata, the totals of any two binary columns mostly lie within 1 of each other

Named = Mapping[str, NDArray[Any]]


def lagged_outcomes(problem: Problem, screened: Screened) -> list[str]:
    """The columns or variables that hold a lag of the outcome, or of its opposite."""
    if problem.strata.cases.item(problem.strata.cases.argmax()) <= 1:  # such a column would then show as separation
        return []
    kept = problem.strata.of_row
    first = int(np.argmax(kept >= 0)) if kept[0] < 0 else 0
    numbers = {name: each.values for name, each in screened.source.variables.items() if each.is_numeric}
    columns = numbers | {problem.names[j]: column for j, column in dense_columns(problem.columns).items()}
    if not (screened.source.options.family.is_quasi and (screened.y % 1).any()):  # a lag of whole numbers is whole
        columns = {name: column for name, column in columns.items() if column.item(first) % 1 == 0}
    if not columns:
        return []
    found = _lags_in_order(columns, kept, screened) or _lags_in_any_order(columns, problem.strata, screened)
    # A variable is named only if none of the design's columns is, as one of those would stand for it.
    return [name for name in found if name in problem.names] or found


def _forms(y: NDArray[Any], screened: Screened) -> list[NDArray[Any]]:
    """What a lag of these outcomes may be written as: they themselves, their opposite, or one level's indicator."""
    if outcomes := screened.response().outcomes:
        return [y == code for code in range(len(outcomes))]
    return [y, ~y] if y.dtype.kind == "b" else [y]


def _lags_in_order(columns: Named, kept: Codes, screened: Screened) -> list[str]:
    """Those that equal the outcome of the stratum's previous input row. That shows in few strata, or short ones."""
    y, codes = screened.y, screened.labels.codes

    def matching(rows: NDArray[np.intp], names: list[str]) -> tuple[list[str], NDArray[Any]]:
        rows = rows[np.argsort(codes[rows], kind="stable")]
        later, earlier = rows[1:], rows[:-1]
        follows = (codes[later] == codes[earlier]) & (kept[later] >= 0)
        if screened.unknown_outcome is not None:
            follows &= ~screened.unknown_outcome[earlier]
        later, before = later[follows], y[earlier[follows]]
        forms = _forms(before, screened)
        found = [name for name in names if any(np.array_equal(columns[name][later], form) for form in forms)]
        return found, before

    candidates, _ = matching(np.flatnonzero(codes < _PROBED_STRATA)[:_PROBED_ROWS], list(columns))
    if not candidates:
        return []
    candidates, before = matching(np.arange(len(codes)), candidates)
    return candidates if len(before) >= _LEAST_MATCHES and before.min() != before.max() else []


def _lags_in_any_order(columns: Named, strata: Strata, screened: Screened) -> list[str]:
    """Those whose values in every stratum are the outcome's with one exchanged, where that is beyond chance."""
    tells = strata.informative & (strata.sizes >= _LEAST_PERIODS)
    probed = np.flatnonzero(tells)[:_PROBED_STRATA]
    probed = probed[strata.sizes[probed].cumsum() <= _PROBED_ROWS]
    if len(probed) < 2:  # strata so long that a lag does little harm
        return []
    candidates = list(product(columns, _forms(screened.y, screened)))
    for chosen in (probed, np.flatnonzero(tells)):
        places = np.full(len(tells) + 1, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        rows = np.flatnonzero(places[strata.of_row] >= 0)
        stratum, given = places[strata.of_row[rows]], places[screened.labels.codes]
        # A row that was left out may break the series. The first is mostly the one that has no earlier outcome.
        runs = np.maximum(np.bincount(given[given >= 0]) - strata.sizes[chosen], 1)
        candidates = [(name, y) for name, y in candidates if _could_be_lag(columns[name][rows], y[rows], stratum, runs)]
        if not candidates:
            return []
    return [name for name, y in candidates if _log_chance(columns[name][rows], y[rows], stratum, runs) < _LOG_CHANCE]


def _could_be_lag(x: NDArray[Any], y: NDArray[Any], stratum: Codes, runs: NDArray[np.intp]) -> bool:
    """Each unbroken run of periods has one earlier outcome, in `x` alone, and one last outcome, in `y` alone."""
    if (np.abs(np.bincount(stratum, x != 0) - np.bincount(stratum, y != 0)) > runs).any():
        return False
    values, codes = np.unique(np.append(x, y), return_inverse=True)
    cells, cell = np.unique(np.tile(stratum, 2) * np.int64(len(values)) + codes, return_inverse=True)
    surplus = np.bincount(cell, np.repeat([1, -1], len(x))).clip(min=0)
    # Wherever the outcome changes, a lag differs from it. A mere close predictor often does not.
    changes = np.bincount(cells // len(values)) - 1
    differs = np.bincount(stratum, x != y)
    return bool(((np.bincount(cells // len(values), surplus) <= runs) & (differs + runs > changes)).all())


def _log_chance(x: NDArray[Any], y: NDArray[Any], stratum: Codes, runs: NDArray[np.intp]) -> float:
    """Of totals within 1 of each other in every stratum, were the outcomes those of any stratum of the same size.

    Totals that the design fixes, as in matched sets, are then no evidence. Counts are split at their median.
    """
    cut = 0 if y.dtype.kind == "b" else np.median(y)
    sizes = np.bincount(stratum)
    origins = sizes * (sizes.max() + 3)  # keeps the totals of each size apart
    of_x, of_y = ((origins + np.bincount(stratum, each > cut))[runs == 1] for each in (x, y))
    of_y.sort()
    near = of_y.searchsorted(of_x + 1, "right") - of_y.searchsorted(of_x - 1)
    return float(np.log(near / np.bincount(sizes[runs == 1])[sizes[runs == 1]]).sum())


def warn_of_lagged_outcomes(names: Sequence[str]) -> str:
    """Returns the warning's text, for a note."""
    note = (
        f"{some(list(names))} equals the outcome of the stratum's previous row, in some order of the rows. A lagged "
        "outcome biases every estimate, its own far below the truth, as it is part of the total that the model "
        "conditions on. Take it out of the model."
    )
    warnings.warn(note, StudyWarning, stacklevel=4)
    return note


_NEARLY_ALL = 0.9
_BY_CHANCE = 1e-3


class Blanks(NamedTuple):
    """The rows that missing covariates take from some strata, whose outcomes are all known.

    Attributes:
        sizes: The number of those strata, by their number of rows.
        intact: The strata that lose no row.
        rows: The rows that are lost.
        cases: The cases among them.
        gaps: How many of them lack each variable.
        are_choices: Whether each stratum has one case.
    """

    sizes: Counter[int]
    intact: int
    rows: int
    cases: int
    gaps: Counter[str]
    are_choices: bool


def blanks_in(screened: Screened) -> Blanks | None:
    """None unless the outcome is binary."""
    if screened.y.dtype.kind != "b":
        return None
    codes, y, count = screened.labels.codes, screened.y, screened.labels.count
    given = (codes >= 0) if screened.weights.zero is None else (codes >= 0) & ~screened.weights.zero
    if screened.unknown_outcome is not None:
        given &= ~np.isin(codes, codes[screened.unknown_outcome & given])
    blank = given & (False if screened.missing is None else screened.missing)
    sizes, cases, losses = (np.bincount(codes[rows], minlength=count) for rows in (given, given & y, blank))
    sizes, cases, losses = sizes[sizes > 0], cases[sizes > 0], losses[sizes > 0]
    gaps = {name: column.missing() for name, column in screened.source.variables.items() if losses.any()}
    return Blanks(
        Counter(dict(zip(*(each.tolist() for each in np.unique(sizes, return_counts=True)), strict=True))),
        int(np.count_nonzero(losses == 0)),
        int(losses.sum()),
        int((blank & y).sum()),
        Counter({name: int(rows[blank].sum()) for name, rows in gaps.items() if rows is not None}),
        bool((cases == 1).all()),
    )


def joint_blanks(a: Blanks | None, b: Blanks | None) -> Blanks | None:
    """Those of two parts of a study, taken together."""
    if a is None or b is None:
        return a or b
    return Blanks._make([*map(operator.add, a[:-1], b[:-1]), a.are_choices and b.are_choices])


def refuse_blank_alternative(blanks: Blanks | None) -> None:
    """Refuse choice sets that each lose a row to missing covariates, if that row was ever chosen, as an opt-out is."""
    if blanks is None or not blanks.cases or not blanks.are_choices:
        return
    (sizes, times), strata = np.array(list(blanks.sizes.items())).T, blanks.sizes.total()
    if blanks.intact > (1 - _NEARLY_ALL) * strata:
        return
    # Large sets nearly all lose a row to values that are missing at random, too.
    if (
        bdtr(blanks.intact, strata, np.average((1 - blanks.rows / (sizes @ times)) ** sizes, weights=times))
        > _BY_CHANCE
    ):
        return
    if names := [name for name, rows in blanks.gaps.items() if 2 * rows > blanks.rows]:
        raise DataError(
            f"{strata - blanks.intact:,} of {strata:,} strata have a row that lacks {some(names)}, and that row is "
            f"the case in {counted(blanks.cases, 'stratum', 'strata')}. Leaving it out would lose those "
            "choices. If it is an opt-out, fill in its attributes: 0 for a number, and a level such as 'none' for "
            "text. Give it a constant too, unless such a level does that. To model only the choices among the others, "
            f'pass subset="!is.na({in_formula(names[0])})".'
        )


_GROSS_MISFIT = 2.0  # the ratio of two deviances
_OFFSET_ROWS = 20_000  # plenty to show such a misfit
_LEAST_DF = 10  # with fewer, one of two deviances may be half the other by chance


def unlogged_offset(problem: Problem, design: Design, screened: Screened) -> str | None:
    """An offset of counts that fits far worse than its logarithm would, as a population or a length of time does."""
    suspects = [each for each in design.offsets if not calls(each.expression, ("log", "np.log"))]
    if problem.offset is None or not suspects:
        return None
    strata, options = problem.strata, screened.source.options
    is_probed = strata.informative & ((strata.sizes * strata.informative).cumsum() - strata.sizes < _OFFSET_ROWS)
    probed = np.flatnonzero(np.append(is_probed, False)[strata.of_row])[:_OFFSET_ROWS]
    for offset in suspects:
        values = offset.values(screened.rows())[0]
        rows = probed[values[probed] > 0]
        stratum, count = code_values(strata.of_row[rows])
        if values[probed].min() < 0 or len(rows) - count - len(problem.names) < _LEAST_DF:
            continue
        response = options.family.response(screened.y[rows], 1, stratum, count, None, "conditional")
        given = Problem(response, chosen_rows(problem.columns, rows), problem.names, problem.offset[rows])
        logged = replace(given, offset=problem.offset[rows] - values[rows] + np.log(values[rows], dtype=np.float64))
        # The first comparison costs little. The second lets the covariates explain what they can.
        is_worse = response.strata.informative.any() and _deviance(given.only([])) > _deviance(logged.only([]))
        if is_worse and _deviance(given) > _GROSS_MISFIT * _deviance(logged):
            return offset.expression.name
    return None


def _deviance(problem: Problem) -> float:
    y, totals = problem.response.y, problem.strata.cases
    try:
        return 2 * (float(xlogy(y, y).sum() - xlogy(totals, totals).sum()) - solve_problem(problem, 1).loglik)
    except (ConvergenceError, DataError):
        return math.inf


def warn_of_unlogged_offset(name: str) -> str:
    """Returns the warning's text, for a note."""
    note = (
        f"The offset {name} fits the counts far worse than its logarithm would. An offset is added to the log of the "
        f"rate, so if it is a population or a length of time, these estimates are wrong: write offset(log({name}))."
    )
    warnings.warn(note, StudyWarning, stacklevel=4)
    return note
