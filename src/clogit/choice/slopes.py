"""How a model's columns change with one of the data's columns, through transforms, interactions and offsets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.formula.covariates import Covariate, Rows, calculate
from clogit.formula.design import Design
from clogit.formula.evaluation import calls
from clogit.formula.expressions import Node, spelt
from clogit.inference.fitted import FittedModel
from clogit.inference.prediction import along_direction
from clogit.io.columns import Column
from clogit.messages import not_in_model, some

# By the design's column, with -1 for the offset. The others' are 0.
Slopes: TypeAlias = dict[int, Floats]

_STEP = 2.0**-17  # in log x: near the cube root of the rounding error, which suits a central difference
_JUMP = 1.5  # halving the step doubles a jump's difference quotient, and leaves a slope's as it is
_KEEP_LINES = ("I", "center", "scale", "standardize", "as.numeric")
_BOUNDED = ("bs",)  # it has no value past the fitted range, so a difference stays within the data's
_STEPS = ("round", "floor", "ceiling", "sign", "as.integer")


class Attribute:
    """A column of numbers, and the part of a design that uses it.

    Attributes:
        name: The column's.
        uses: The covariates and offsets that are calculated from it.
        part: The design of the blocks of columns that those are in.
        positions: Where its columns stand in the whole design.
    """

    def __init__(self, design: Design, name: str) -> None:
        if not isinstance(name, str) or name not in design.model.predictor_variables:
            raise not_in_model(name, "variable", design.model.predictor_variables)
        own = {key for key, each in design.covariates.items() if name in each.expression.variables}
        widths = [
            math.prod(len(design.covariates[key].names(reduced=reduced)) for key, reduced in block)
            for block in design.products
        ]
        blocks = {
            block: range(end - width, end)
            for block, width, end in zip(design.products, widths, accumulate(widths), strict=True)
            if any(key in own for key, _ in block)
        }
        offsets = tuple(each for each in design.offsets if name in each.expression.variables)
        self.name, self.positions = name, [j for columns in blocks.values() for j in columns]
        self.uses = [*(each for key, each in design.covariates.items() if key in own), *offsets]
        self.part = replace(
            design,
            covariates={key: design.covariates[key] for block in blocks for key, _ in block},
            offsets=offsets,
            products=tuple(blocks),
            names=tuple(design.names[j] for j in self.positions),
        )
        for each in self.uses:
            if each.coding is not None or each.is_logical or calls(each.expression, _STEPS):
                raise self._has_no_slope(each.expression.name)

    def _has_no_slope(self, term: str) -> DataError:
        return DataError(
            f"The model has {term}, which changes in steps, so there is no effect of a small change in {self.name!r}. "
            "Compare the shares() of two scenarios, or refit with it as a number."
        )

    def curved(self) -> str | None:
        """A term that is not a straight line in it, if there is one."""
        for each in self.uses:
            if _degree(each, self.name) > 1:
                return each.expression.name
        for block in self.part.products:
            if sum(_degree(self.part.covariates[key], self.name) for key, _ in block) > 1:
                return ":".join(key for key, _ in block)
        return None

    def partners(self) -> list[str]:
        """The other columns on which its slope depends, where that is a straight line's."""
        found: list[str] = []
        for each in (*self.part.covariates.values(), *self.part.offsets):
            code = each.expression.code
            if each not in self.uses:
                found += each.expression.variables
            elif code is not None:
                found += _factors_beside(code, self.name, each)
        return list(dict.fromkeys(found))

    def per_unit(self, variables: Mapping[str, Column], dropped: Bools | None, rows: int) -> Slopes:
        """Of a straight line."""
        return self._change(variables, dropped, np.zeros(rows), np.ones(rows))

    def per_log(self, variables: Mapping[str, Column], dropped: Bools | None) -> Slopes:
        """The derivatives in its logarithm."""
        x = variables[self.name].values.astype(np.float64, copy=False)
        if (curved := self.curved()) is None:
            return self._change(variables, dropped, np.zeros(len(x)), x)
        kept = slice(None) if dropped is None else ~dropped
        ends = x[kept].min(), x[kept].max()
        if ends[0] == ends[1] or not any(calls(each.expression, _BOUNDED) for each in self.uses):
            ends = -math.inf, math.inf

        def quotients(step: float) -> Slopes:
            start, end = (np.clip(x * math.exp(each), *ends) for each in (-step, step))
            with np.errstate(invalid="ignore"):  # 0 does not move
                scale = np.where(x == 0, 0.0, x / (end - start))
                return {j: change * scale for j, change in self._change(variables, dropped, start, end).items()}

        coarse, fine = quotients(2 * _STEP), quotients(_STEP)
        for j in fine:
            sizes = np.abs(coarse[j][kept]).max(), np.abs(fine[j][kept]).max()
            if max(sizes) > _JUMP * min(sizes):
                raise self._has_no_slope(curved)
        return fine

    def _change(self, variables: Mapping[str, Column], dropped: Bools | None, start: Floats, end: Floats) -> Slopes:
        before, after = (self._columns({**variables, self.name: Column(x)}, dropped) for x in (start, end))
        with np.errstate(invalid="ignore"):  # rows left out may hold anything
            return {j: np.subtract(after[j], before[j], dtype=np.float64) for j in after}

    def _columns(self, variables: Mapping[str, Column], dropped: Bools | None) -> dict[int, Any]:
        rows = Rows(variables, dropped)
        calculations = {each: calculate(each, rows, state) for each, state in self.part.states().items()}
        columns, offset = self.part.apply(replace(rows, calculations=calculations))
        return dict(zip(self.positions, columns, strict=True)) | ({} if offset is None else {-1: offset})


def _variables(node: Node, covariate: Covariate) -> list[str]:
    """The columns whose values in a row it uses. A summary such as sd(x) is a constant."""
    if node.kind == "call" and covariate.state is not None and spelt(node) in covariate.state.summaries:
        return []
    return [node.value] if node.kind == "column" else [name for p in node.parts for name in _variables(p, covariate)]


def _degree(covariate: Covariate, name: str) -> int:
    """0 if it does not use the column, 1 if it is a straight line in it, and otherwise more."""

    def of(node: Node) -> int:
        if name not in _variables(node, covariate):
            return 0
        if node.kind == "column":
            return 1
        degrees = [of(part) for part in node.parts]
        if node.kind == "prefix" and node.value in "+-":
            return degrees[0]
        if node.kind == "infix" and set(node.value) <= {"+", "-"}:
            return max(degrees)
        if node.kind == "infix" and set(node.value) <= {"*", "/"}:
            return sum(each * (1 + (sign == "/")) for sign, each in zip(["*", *node.value], degrees, strict=True))
        if node.function in _KEEP_LINES and not any(degrees[2:]):
            return degrees[1]
        return max(degrees) if node.function == "ifelse" and not degrees[1] else 2

    expression = covariate.expression
    return int(name in expression.variables) if expression.code is None else of(expression.code)


def _factors_beside(node: Node, name: str, covariate: Covariate) -> list[str]:
    """The columns that multiply this one in a straight line, and are not merely added to it."""
    is_sum = node.kind == "infix" and set(node.value) <= {"+", "-"}
    found = []
    for part in node.parts:
        if name in (used := _variables(part, covariate)):
            found += _factors_beside(part, name, covariate)
        elif not is_sum:
            found += used
    return found


def free_directions(fit: FittedModel) -> list[Floats]:
    """Those along which the data do not fix the coefficients: by collinearity, or by separation."""
    coefficients = fit.estimates.coefficients
    return [*coefficients.aliases.T, *(() if coefficients.divergent is None else coefficients.divergent.T)]


def require_known(fit: FittedModel, slopes: Slopes, rows: Ints, name: str) -> None:
    """Refuse an attribute whose effect in these rows the fit does not give."""
    for direction in free_directions(fit):
        used = [j for j in slopes if j >= 0 and direction[j]]
        moves, slack = along_direction([slopes[j][rows] for j in used], direction[used], len(rows))
        if (np.abs(moves) > slack).any():
            terms = [fit.design.names[j] for j in np.flatnonzero(direction)]
            raise DataError(
                f"This needs the effect of {name!r}, but the fit has no finite estimate of its own for {some(terms)} "
                "(see the summary). Refit without the terms that are aliased, or if one is infinite, with "
                'method="firth".'
            )
