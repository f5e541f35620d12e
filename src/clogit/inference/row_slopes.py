"""The slopes of each row's predictor in the quantities that a model's terms are made of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Ints
from clogit.engine.columns import Columns
from clogit.errors import DataError
from clogit.formula.covariates import Rows
from clogit.formula.design import Design
from clogit.formula.references import is_constant_within
from clogit.formula.slopes import Variable
from clogit.sample.sample import Sample

UNIDENTIFIED = "The strata absorb it, or it is collinear with other terms."


class Piece(NamedTuple):
    """Part of some quantities' slopes. That of the design's column `positions[f, r]` is `steps[:, f] * partners[r]`.

    Attributes:
        steps: (quantities, f).
        partners: (r) by row.
        positions: (f, r) with the offset's one past the design's last.
    """

    steps: NDArray[Any]
    partners: Columns
    positions: Ints


def row_slopes(sample: Sample) -> Iterator[tuple[list[str], list[Piece] | tuple[int, ...] | str]]:
    """In the formula's order, names and their slopes, or their columns if those stand alone, or why they have none.

    A covariate that has its variables to itself, and is one column or a factor, is taken in its own units. Otherwise
    the slope is in each variable, through all the covariates that use it.
    """
    design, rows, strata = sample.design, sample.screened.rows(), sample.problem.strata
    uses = Counter(
        name for each in (*design.covariates.values(), *design.offsets) for name in each.expression.variables
    )
    interacting = {name for term in design.model.terms if len(term) > 1 for name in term}
    factors, done = {factor.term for factor in design.factors}, set()
    for name, covariate in design.covariates.items():
        variables, coding = covariate.expression.variables, covariate.coding
        if any(uses[each] > 1 for each in variables) or (coding is None and len(covariate.suffixes) > 1):
            for variable in (each for each in variables if each not in done):
                done.add(variable)
                yield [variable], _variable_slope(sample, rows, variable)
        elif name not in interacting and (coding is None or name in factors):
            yield [design.names[j] for j in design.terms[name]], design.terms[name]
        else:
            base = 0 if coding is None else coding.reference or 0
            steps = {name: 1} if coding is None else {f"{name}[T.{level}]": k for k, level in enumerate(coding.levels)}
            steps = {label: k for label, k in steps.items() if k != base}
            # Without its own term, what is constant within strata shows no alias.
            is_absorbed = name not in design.terms and is_constant_within(covariate.values(rows), strata)
            yield (
                list(steps),
                UNIDENTIFIED if is_absorbed else list(_steps(design, rows, name, [base, *steps.values()])),
            )


def _steps(design: Design, rows: Rows, name: str, values: list[int]) -> Iterator[Piece]:
    """What each block gains when a covariate goes from the first of these values, or codes, to each of the rest."""
    for block, span in design.blocks_with([name]).items():
        place = [key for key, _ in block].index(name)
        own = np.column_stack(design.covariates[name].columns([np.array(values)], reduced=block[place][1]))
        rest = block[:place] + block[place + 1 :]
        given = {key: design.covariates[key].values(rows) for key, _ in rest}
        ones = np.ones(len(rows.columns[design.covariates[name].expression.variables[0]]))
        partners = replace(design, products=(rest,)).expand(given, 1) if rest else [ones]
        widths = [len(design.covariates[key].names(reduced=reduced)) for key, reduced in block]
        positions = np.moveaxis(np.reshape(span, widths, order="F"), place, 0).reshape(widths[place], -1, order="F")
        yield Piece(np.subtract(own[1:], own[0], dtype=np.float64), partners, positions)


def _variable_slope(sample: Sample, rows: Rows, name: str) -> list[Piece] | str:
    column, strata = rows.columns[name], sample.problem.strata
    if is_constant_within([column.values], strata):
        return UNIDENTIFIED
    if (missing := column.missing()) is not None and (strata.of_row[missing] >= 0).any():
        return "It is missing in some of the rows that were fitted."
    try:
        slopes = Variable(sample.design, name, "Use compare().").slopes(rows)
    except DataError as error:
        return str(error)
    return [Piece(np.ones((1, 1)), slopes.columns, slopes.positions[None])]
