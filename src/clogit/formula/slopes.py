"""How a model's columns change with one of the data's columns, through transforms, interactions and offsets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.columns import Columns, SparseColumns, as_sparse, chosen_rows, extended, stored_whole
from clogit.errors import DataError
from clogit.formula.covariates import Covariate, Rows, calculate
from clogit.formula.design import Design
from clogit.formula.evaluation import calls
from clogit.formula.expressions import Level, Node, spelt
from clogit.io.columns import Column
from clogit.messages import not_in_model

_STEP = 2.0**-17  # relative: near the cube root of the rounding error, which suits a central difference
_NEAR_ZERO = 1e-3  # of a variable's spread: a smaller value takes the step of one this large
_SMOOTH = 1e-3  # doubling the step moves a smooth slope by about the step at most, and halves what a jump contributes
_KEEP_LINES = ("I", "center", "scale", "standardize", "as.numeric")
_BOUNDED = ("bs",)  # it has no value past the fitted range, so a difference stays within the data's
_STEPS = ("round", "floor", "ceiling", "sign", "as.integer", "np.round", "np.floor", "np.ceil", "np.sign")
_IS_MISSING = ("is.na", "np.isnan", "pd.isna")


class Slopes(NamedTuple):
    """The derivatives of a design's columns, by row. Rows left out may hold anything.

    Attributes:
        positions: Those of the columns that change, in order. The offset's is one past the design's last.
        columns: Their derivatives.
    """

    positions: Ints
    columns: Columns

    def matrix(self, rows: Ints, width: int) -> Any:
        """(rows, width) all the columns' and the offset's, as SciPy's compressed rows."""
        own = as_sparse(chosen_rows(self.columns, rows))
        return type(own)((own.data, self.positions[own.indices], own.indptr), shape=(len(rows), width))


class Variable:
    """A column of numbers, and the part of a design that uses it. One that enters in steps is refused.

    Attributes:
        name: The column's.
        uses: The covariates and offsets that are calculated from it.
        part: The design of the blocks of columns that those are in.
        positions: Where its columns stand in the whole design.
    """

    def __init__(self, design: Design, name: str, remedy: str) -> None:
        """The `remedy` is for a variable that has no slope."""
        if not isinstance(name, str) or name not in design.model.predictor_variables:
            raise not_in_model(name, "variable", design.model.predictor_variables)
        own = {key: each for key, each in design.covariates.items() if name in each.expression.variables}
        blocks = design.blocks_with(own)
        offsets = tuple(each for each in design.offsets if name in each.expression.variables)
        self.name, self.positions = name, [j for columns in blocks.values() for j in columns]
        self.uses, self._remedy = [*own.values(), *offsets], remedy
        self._with_offset = np.array(self.positions + [len(design.names)] * bool(offsets))
        self.part = replace(
            design,
            covariates={key: design.covariates[key] for block in blocks for key, _ in block},
            offsets=offsets,
            products=tuple(blocks),
            names=tuple(design.names[j] for j in self.positions),
        )
        for each in self.uses:
            if _has_steps(each, name):
                raise self._has_no_slope(each)

    def _has_no_slope(self, covariate: Covariate, how: str = "in steps") -> DataError:
        return DataError(
            f"The model has {covariate.expression.name}, which changes {how}, so a small change in {self.name!r} "
            f"has no one effect. {self._remedy}"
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

    def of_line(self, rows: Rows) -> Slopes:
        """The slopes of a straight line, whatever its own values are."""
        count = len(rows.columns[self.name])
        return self._change(self._moved(rows, np.zeros(count)), self._moved(rows, np.ones(count)), None)

    def slopes(self, rows: Rows, *, in_logs: bool = False) -> Slopes:
        """The derivatives in it, or in its logarithm: by central differences, unless it is a straight line.

        They are 0 where it is missing.
        """
        column = rows.columns[self.name]
        if not column.is_numeric:  # it is only compared, or looked up
            raise self._has_no_slope(self.uses[0])
        x = column.values.astype(np.float64, copy=False)
        x = x if column.gaps is None else np.where(column.gaps, np.nan, x)
        if self.curved() is None:
            end = x if in_logs else np.where(np.isnan(x), np.nan, 1.0)
            with np.errstate(invalid="ignore"):  # rows left out may hold anything
                start = end * 0
            return self._change(self._moved(rows, start), self._moved(rows, end), None)
        kept = slice(None) if rows.kept is None else rows.kept
        size, known = np.abs(x), x[kept][~np.isnan(x[kept])]
        spread, least, most = (known.std(), known.min(), known.max()) if len(known) else (0.0, 0.0, 0.0)
        # A step that is a share of the value keeps its sign. Any other stays within the range, as near log's 0.
        is_near_zero = np.zeros(len(x), np.bool_) if in_logs else size < _NEAR_ZERO * spread
        scale = np.where(is_near_zero, _NEAR_ZERO * spread, np.clip(spread, _STEP * size, size) if spread else size)
        is_held = is_near_zero | (least < most and any(calls(each.expression, _BOUNDED) for each in self.uses))

        def ends(step: float) -> tuple[Rows, Rows, Floats]:
            with np.errstate(invalid="ignore", divide="ignore"):  # rows left out may hold anything
                low, high = (
                    np.where(is_held, end.clip(least, most), end) for end in (x - step * scale, x + step * scale)
                )
                per_step = np.where(high > low, (x if in_logs else 1.0) / (high - low), 0.0)
            return self._moved(rows, low), self._moved(rows, high), per_step

        def quotients(covariate: Covariate, low: Rows, high: Rows, per_step: Floats) -> Floats:
            before, after = (
                np.array([each[kept] for each in covariate.values(end)], np.float64) for end in (low, high)
            )
            return (after - before) * per_step[kept]

        fine, coarse = ends(_STEP), ends(2 * _STEP)
        for each in self.uses:
            slope = quotients(each, *fine)
            if np.abs(slope - quotients(each, *coarse)).sum() > _SMOOTH * np.abs(slope).sum():
                raise self._has_no_slope(each, "in steps or too steeply")
        return self._change(*fine)

    def _moved(self, rows: Rows, x: Floats) -> Rows:
        """With these values of it. Terms that do not use it stay as they were calculated."""
        moved = Rows({**rows.columns, self.name: Column(x)}, rows.dropped)
        coded = (each for each in self.uses if each.expression.code is not None)
        calculations = {each.expression: calculate(each.expression, moved, each.state_for_new_data()) for each in coded}
        return replace(moved, calculations={**rows.calculations, **calculations})

    def _change(self, start: Rows, end: Rows, scale: Floats | None) -> Slopes:
        before, after = (
            extended(columns, [] if offset is None else [offset])
            for columns, offset in map(self.part.apply, (start, end))
        )
        old, new = stored_whole(before), stored_whole(after)
        with np.errstate(invalid="ignore"):  # rows left out may hold anything
            whole = {j: np.subtract(new[j], old[j], dtype=np.float64) for j in new}
            whole = whole if scale is None else {j: change * scale for j, change in whole.items()}
            if not (isinstance(before, SparseColumns) and isinstance(after, SparseColumns)):
                return Slopes(self._with_offset, list(whole.values()))
            matrix = after.matrix - before.matrix
            matrix.data *= 1 if scale is None else scale.repeat(np.diff(matrix.indptr))
        return Slopes(self._with_offset, SparseColumns(whole, matrix))


def _variables(node: Node, covariate: Covariate) -> list[str]:
    """The columns whose values in a row it uses. A summary such as sd(x) is a constant, and so is is.na(x)."""
    if node.function in _IS_MISSING and node.parts[-1].kind == "column":
        return []
    if node.kind == "call" and covariate.state is not None and spelt(node) in covariate.state.summaries:
        return []
    return [node.value] if node.kind == "column" else [name for p in node.parts for name in _variables(p, covariate)]


def _has_steps(covariate: Covariate, name: str) -> bool:
    """Whether its form shows that: it is a factor of the column, or rounds it, or only ever compares it."""

    def follows(node: Node) -> bool:
        if node.kind == "column" or name not in _variables(node, covariate):
            return node.kind == "column" and node.value == name
        return node.level > Level.COMPARISON and any(map(follows, node.parts))

    if (code := covariate.expression.code) is None or name not in _variables(code, covariate):
        return code is None and covariate.coding is not None
    is_rounded = any(name in _variables(node, covariate) for node in calls(covariate.expression, _STEPS))
    return covariate.coding is not None or covariate.is_logical or is_rounded or not follows(code)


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
        if node.kind == "call" and node.parts[0][:2] == ("attribute", "fillna") and not any(degrees[1:]):
            return of(node.parts[0].parts[0])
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
