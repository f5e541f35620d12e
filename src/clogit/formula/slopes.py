"""How a model's columns change with one of the data's columns, through transforms, interactions and offsets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.columns import Columns, SparseColumns, as_sparse, chosen_rows, dense_columns, extended
from clogit.errors import DataError
from clogit.formula.covariates import Covariate, Rows, calculate
from clogit.formula.design import Design
from clogit.formula.evaluation import calls
from clogit.formula.expressions import Level, Node, lagged, lags_of, spelt
from clogit.io.columns import Column
from clogit.messages import not_in_model

_STEP = 2.0**-17  # relative: near the cube root of the rounding error, which suits a second-order difference
_NEAR_ZERO = 1e-3  # of a variable's spread: a smaller value takes the step of one this large
_SMOOTH = 2e-3  # a smooth slope differs between two steps by about the step, and a jump is in only one of them
_KEEP_LINES = ("I", "center", "scale", "standardize", "as.numeric", "crossbasis")
_STEPS = "round floor ceiling sign as.integer cut quantiles np.round np.floor np.ceil np.sign".split()  # noqa: SIM905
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
        return self._change(self._moved(rows, np.zeros(count)), (self._moved(rows, np.ones(count)), np.ones(count)))

    def slopes(self, rows: Rows, *, in_logs: bool = False) -> Slopes:
        """The derivatives as it rises, or as it is multiplied by a factor above 1. They are 0 where it is missing."""
        column = rows.columns[self.name]
        if not column.is_numeric:  # it is only compared, or looked up
            raise self._has_no_slope(self.uses[0])
        x = column.values.astype(np.float64, copy=False)
        x = x if column.gaps is None else np.where(column.gaps, np.nan, x)
        rate = np.where(np.isfinite(x), x if in_logs else 1.0, 0.0)  # rows left out may hold anything
        if self.curved() is None:
            zero = np.where(np.isnan(x), np.nan, 0.0)
            return self._change(self._moved(rows, zero), (self._moved(rows, zero + rate), np.ones(len(x))))
        kept = slice(None) if rows.kept is None else rows.kept
        size, known = np.abs(x), x[kept][np.isfinite(x[kept])]
        least, most = (known.min(), known.max()) if len(known) else (0.0, 0.0)
        spread = known.std() if least < most else abs(most) or 1.0
        step = _STEP * np.sign(rate) * np.clip(spread, _STEP * size, size.clip(0 if in_logs else _NEAR_ZERO * spread))
        with np.errstate(invalid="ignore"):
            step = np.nan_to_num((x + step) - x)  # so that adding it is exact
        try:
            start, near, far = (self._moved(rows, x + times * step) for times in range(3))
        except DataError:  # bs() has no value past its range, so the outermost rows look inwards
            step[(x + 2 * step < least) | (x + 2 * step > most)] *= -1
            start, near, far = (self._moved(rows, x + times * step) for times in range(3))
        per_step = rate / np.where(step, step, np.inf)
        for each in self.uses:
            values = np.array([[column[kept] for column in each.values(at)] for at in (start, near, far)], np.float64)
            first, second = np.diff(values, axis=0) * per_step[kept]
            if np.abs(second - first).sum() > _SMOOTH * np.abs(first).sum():
                raise self._has_no_slope(each, "in steps or too steeply")
        return self._change(start, (near, 2 * per_step), (far, -per_step / 2))  # Richardson's extrapolation

    def _moved(self, rows: Rows, x: Floats) -> Rows:
        """With these values of it. Terms that do not use it stay as they were calculated."""
        moved = Rows({**rows.columns, self.name: Column(x)}, rows.dropped)
        coded = (each for each in self.uses if each.expression.code is not None)
        calculations = {each.expression: calculate(each.expression, moved, each.state_for_new_data()) for each in coded}
        return replace(moved, calculations={**rows.calculations, **calculations})

    def _change(self, start: Rows, *ends: tuple[Rows, Floats]) -> Slopes:
        """The sum of the columns' changes from `start` to each of the `ends`, times its weights by row."""

        def columns_at(rows: Rows) -> Columns:
            columns, offset = self.part.apply(rows)
            return extended(columns, [] if offset is None else [offset])

        before, matrices = columns_at(start), []
        whole: dict[int, Any] = dict.fromkeys(old := dense_columns(before), 0.0)
        for end, weights in ends:
            after = columns_at(end)
            with np.errstate(invalid="ignore"):  # rows left out may hold anything
                for j, new in dense_columns(after).items():
                    whole[j] += np.subtract(new, old[j], dtype=np.float64) * weights
                if isinstance(before, SparseColumns) and isinstance(after, SparseColumns):
                    matrices.append((after.matrix - before.matrix).multiply(weights[:, None]).tocsr())
        return Slopes(self._with_offset, SparseColumns(whole, sum(matrices)) if matrices else list(whole.values()))


def _variables(node: Node, covariate: Covariate) -> list[str]:
    """The columns whose values in a row it uses. A summary such as sd(x) is a constant, and so is is.na(x)."""
    if node.function in _IS_MISSING and node.parts[-1].kind == "column":
        return []
    if node.kind == "call" and covariate.state is not None and spelt(node) in covariate.state.summaries:
        return []
    if node.kind != "column":
        return [name for part in node.parts for name in _variables(part, covariate)]
    code = covariate.expression.code  # in a crossbasis, a column stands for its lags too
    return [lagged(node.value, lag) for lag in (lags_of(code) if code and code.function == "crossbasis" else [0])]


def _has_steps(covariate: Covariate, name: str) -> bool:
    """Whether its form shows that: it is a factor of the column, or rounds it, or only ever compares it."""

    def follows(node: Node) -> bool:
        is_passed_on = node.kind == "column" or (node.level > Level.COMPARISON and any(map(follows, node.parts)))
        return is_passed_on and name in _variables(node, covariate)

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
