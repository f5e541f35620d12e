"""Running a term's code on rows that may have missing values."""

from __future__ import annotations

import datetime
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats
from clogit.errors import DataError
from clogit.formula.expressions import Expression, Node, expression_of, lags_of, spelt
from clogit.formula.factors import Categories
from clogit.formula.functions import FACTOR_MAKERS, FUNCTIONS, METHODS, SUMMARIES, look_up
from clogit.formula.lags import LAG_SHAPE, basis_columns, cross
from clogit.formula.operators import (
    dates_as_days,
    infix,
    is_na,
    numbers,
    prefix,
    require_alike,
    unmasked,
    widened,
    with_gaps,
)
from clogit.formula.transforms import SPLINES, STATEFUL, Memory, Spread
from clogit.io.columns import Column, either, if_any
from clogit.messages import TermError

TAKE_FACTORS = {*FACTOR_MAKERS, "I", "as.numeric", "as.integer"}
GIVE_VECTORS = {*SUMMARIES, "c", "seq"}
ABOUT_PYTHON = re.compile(
    r"argument|object|operand|ufunc|dtype|array|recursion|<\w+"
)  # in errors that would mean nothing to a user


@dataclass
class State:
    """What an expression has learnt from the study, by the text of each call in it.

    Attributes:
        learnt: The knots, means and scales of stateful transforms.
        summaries: The results of calls such as `x.mean()`, which new data must not change.
        may_mix_rows: Whether it calls a function that is not known to work row by row, such as `x.rank()`.
        is_fixed: Whether it has finished learning, so that any rows are new data.
        spread: Of its variable, if it is a spline or a crossbasis of only one.
    """

    learnt: dict[str, dict[str, Any]] = field(default_factory=dict)
    summaries: dict[str, Any] = field(default_factory=dict)
    may_mix_rows: bool = False
    is_fixed: bool = False
    spread: Spread | None = None


def calls(expression: Expression, functions: Collection[str]) -> list[Node]:
    """Its calls of any of these functions, from the outermost."""
    return [] if expression.code is None else [node for node in expression.code.walk() if node.function in functions]


def evaluate(
    expression: Expression,
    columns: Mapping[str, Column],
    state: State,
    individuals: Floats | None = None,
    groups: Floats | None = None,
) -> Any:
    """The expression's value, where `columns` are its variables. The last two arguments are as in `Memory`."""
    assert expression.code is not None
    try:
        with np.errstate(all="ignore"):  # what is not finite is refused afterwards, with its row
            return _Evaluator(expression, columns, state, individuals, groups).value(expression.code)
    except (DataError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).rstrip(".")
        if not isinstance(error, TermError) and ABOUT_PYTHON.search(reason):
            reason = "its functions do not take these arguments, or columns of this type"
        if isinstance(error, AttributeError) and error.name:
            reason = f"there is no function or method {error.name} for it"
        raise DataError(f"Cannot calculate {expression.name[:200]}: {reason}.") from error


class _Evaluator:
    def __init__(
        self,
        expression: Expression,
        columns: Mapping[str, Column],
        state: State,
        individuals: Floats | None = None,
        groups: Floats | None = None,
    ) -> None:
        self.expression, self.columns, self.state = expression, columns, state
        self.individuals, self.groups = individuals, groups
        self.rows = len(next(iter(columns.values())))
        self.inside_factor = False

    def value(self, node: Node) -> Any:
        match node.kind:
            case "constant":
                return node.value
            case "column":
                return _as_series(self.columns[node.value])
            case "name":
                return look_up(node.value, self.expression.name)
            case "slice":
                return slice(*map(self.value, node.parts))
            case "collection":
                items = [self.operand(part) for part in node.parts]
                if node.value == "{":
                    return dict(zip(items[::2], items[1::2], strict=True))
                return items if node.value == "[" else tuple(items)
            case "prefix":
                return prefix(node.value, self.operand(node.parts[0]))
            case "infix":
                result = self.operand(node.parts[0])
                for sign, part in zip(node.value, node.parts[1:], strict=True):
                    result = infix(sign, result, self.operand(part), keep_whole=self.inside_factor)
                return result
        may_be_summary = self.state.summaries and node.function not in (*STATEFUL, "crossbasis")
        if may_be_summary and (text := spelt(node)) in self.state.summaries:
            return self.state.summaries[text]
        return self.own_call(node) if _is_own(node) else self.foreign(node)

    def operand(self, node: Node) -> Any:
        value = self.value(node)
        if isinstance(value, Categories):
            raise TermError(f"{spelt(node)} is a factor, which nothing can be calculated from. Use the column itself")
        if isinstance(value, dict) and node.function in STATEFUL:
            raise TermError(f"{spelt(node)} is a set of columns. Use it as a term, or in an interaction with :")
        return value

    def own_call(self, node: Node) -> Any:
        callee, *arguments = node.parts
        name, is_method = callee.value, callee.kind == "attribute"
        function = METHODS[name] if is_method else FUNCTIONS[name]
        outside, self.inside_factor = self.inside_factor, self.inside_factor or name in FACTOR_MAKERS
        read = self.value if name in TAKE_FACTORS else self.operand
        if name == "crossbasis":
            if node is not self.expression.code:
                raise TermError("crossbasis() is a set of columns. Use it as a term, or in an interaction with :")
            first: list[Any] = [basis_columns(self.value(arguments.pop(0)))]  # it learns from the day itself
        elif name in FACTOR_MAKERS and arguments and arguments[0].kind == "column":  # it needs no Series, only codes
            first = [self.columns[arguments.pop(0).value]]
        else:
            first = [read(callee.parts[0])] if is_method else []
        args = [*first, *(read(each) for each in arguments if each.kind != "keyword")]
        options = {each.value: read(each.parts[0]) for each in arguments if each.kind == "keyword"}
        self.inside_factor = outside
        if name == "seq" and "from" in options:
            args.insert(0, options.pop("from"))
        try:
            result = self.transformed(node, args, options) if name in STATEFUL else function(*args, **options)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            if isinstance(error, TermError | DataError):
                raise
            raise TermError(f"these arguments do not fit {_usage(name, function, is_method)}") from error
        if name in SUMMARIES:
            self.state.summaries[spelt(node)] = result
        if name == "crossbasis":
            self.state.summaries[LAG_SHAPE] = result.shape
            return self.crossed(node.parts[1], args[0], lags_of(node), result.columns)
        return result if name in GIVE_VECTORS else self.as_column(result)

    def crossed(self, exposure: Node, same_day: Floats, lags: range, over_lags: Floats) -> Any:
        """The cross-basis of an exposure whose basis has been learnt, and is `same_day` at lag 0."""
        if np.isnan(same_day).all():
            return np.full(self.rows, np.nan)
        fixed, variables = replace(self.state, is_fixed=True), expression_of(exposure).variables

        def basis_of(columns: Mapping[str, Column]) -> Floats:
            return basis_columns(_Evaluator(self.expression, columns, fixed).value(exposure))

        if self.state.may_mix_rows:
            some = np.arange(self.rows)[::-2]
            again = basis_of({name: self.columns[name].take(some) for name in variables})
            if not np.allclose(again, same_day[:, some], equal_nan=True):
                raise TermError(f"{spelt(exposure)} depends on other rows. Make it a column, and add its lags")
        return cross(basis_of, variables, self.columns, len(same_day), lags, over_lags)

    def transformed(self, node: Node, args: list[Any], options: dict[str, Any]) -> Any:
        """A stateful transform of the values that are present. Only `cut` has a place for infinite ones."""
        variable = options.pop("x") if "x" in options else args.pop(0)
        x = np.asarray(numbers(dates_as_days(variable) if node.function in SPLINES else variable, to_float=True))
        if x.shape != (self.rows,):
            raise TermError("it needs one column of numbers")
        gaps = if_any(np.isnan(x) if node.function == "cut" else ~np.isfinite(x))
        learnt = self.state.learnt.setdefault(spelt(node), {})
        if gaps is not None and gaps.all():
            return np.full(self.rows, np.nan)
        present = slice(None) if gaps is None else ~gaps
        memory = Memory(learnt, *(None if each is None else each[present] for each in (self.individuals, self.groups)))
        return _spread(STATEFUL[node.parts[0].value](memory, x[present], *args, **options), gaps)

    def foreign(self, node: Node) -> Any:
        """A chain of NumPy's or pandas' calls, such as `name.str.contains("a")`.

        Many would take a missing value for false or for text, so they see only rows where all their operands are
        present, and are missing in the others.
        """
        links = [node]
        while (root := links[-1].parts[0]).kind in ("call", "attribute", "index") and not _is_own(root):
            links.append(root)
        subject, links = self.operand(root), links[::-1]
        given = [
            [self.operand(each.parts[0] if each.kind == "keyword" else each) for each in link.parts[1:]]
            for link in links
        ]
        columns = self.columns_in([subject, given])
        gaps = either(*(if_any(is_na(column)) for column in columns))
        if gaps is not None and gaps.all():
            return pd.Series(np.full(self.rows, np.nan))
        result = self.present(subject, gaps)
        for link, values in zip(links, self.present(given, gaps), strict=True):
            result = _follow(link, result, values)
        if not columns:
            return result
        rows = self.rows - (0 if gaps is None else np.count_nonzero(gaps))
        is_summary = pd.api.types.is_scalar(result) or np.shape(result)[:1] not in ((), (rows,))
        if not self.state.is_fixed and is_summary and node.kind != "index":
            self.state.summaries[spelt(node)] = result
        elif not self.state.is_fixed and not (isinstance(subject, np.ufunc) and len(links) == 1):
            self.state.may_mix_rows = True
        return result if is_summary else self.as_column(_spread(result, gaps))

    def is_column(self, value: Any) -> bool:
        return isinstance(value, pd.Series) and len(value) == self.rows and isinstance(value.index, pd.RangeIndex)

    def columns_in(self, value: Any) -> list[pd.Series]:
        if isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            return [column for item in items for column in self.columns_in(item)]
        return [value] if self.is_column(value) else []

    def present(self, value: Any, gaps: Bools | None) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(self.present(item, gaps) for item in value)
        if isinstance(value, dict):
            return {key: self.present(item, gaps) for key, item in value.items()}
        if not self.is_column(value):
            return value
        return unmasked(value if gaps is None else value[~gaps].reset_index(drop=True))

    def as_column(self, result: Any) -> Any:
        """A Series for one value a row, so that every function's result has the same methods."""
        if isinstance(result, np.ndarray | pd.Categorical | pd.Index | pd.Series) and result.shape == (self.rows,):
            column = pd.Series(result.array if isinstance(result, pd.Series) else result, copy=False)
            return widened(column) if column.dtype.kind == "f" else column
        return result


def _is_own(node: Node) -> bool:
    if node.kind != "call":
        return False
    callee = node.parts[0]
    return callee.value in METHODS if callee.kind == "attribute" else node.function in FUNCTIONS


def _follow(link: Node, subject: Any, values: Sequence[Any]) -> Any:
    """Take an attribute or an item of the subject, or call it."""
    if link.kind == "attribute":
        return getattr(subject, link.value)
    if link.kind == "index":
        return subject[values[0]]
    named = list(zip(link.parts[1:], values, strict=True))
    args = [value for part, value in named if part.kind != "keyword"]
    options = {part.value: value for part, value in named if part.kind == "keyword"}
    if isinstance(subject, np.ufunc):
        if len(args) != subject.nin or "out" in options:
            raise TermError(f"{subject.__name__}() takes {subject.nin} argument(s)")
        args = list(map(widened, args))
    if link.parts[0].value == "isin" and inspect.ismethod(subject) and args:
        require_alike(subject.__self__, args[0])
    return subject(*args, **options)


def _as_series(column: Column) -> pd.Series:
    if column.is_numeric:
        series = pd.Series(column.to_pandas(), copy=column.gaps is None)  # a method may work in place
        return series if column.values.dtype.kind == "b" else widened(series)
    series = pd.Series(column.to_pandas(), copy=True)
    first = series.first_valid_index() if series.dtype == object else None
    return pd.to_datetime(series) if first is not None and isinstance(series[first], datetime.date) else series


def _spread(result: Any, gaps: Bools | None) -> Any:
    """Values for the rows that are present, put back in their places."""
    if gaps is None:
        return result
    if isinstance(result, np.ndarray) and result.ndim == 2:
        result = dict(enumerate(result.T))
    if isinstance(result, dict | pd.DataFrame):
        columns = {key: _spread(values, gaps) for key, values in result.items()}
        return type(result)(columns)
    if not np.ndim(result):
        return result
    if isinstance(result, np.ndarray) and result.dtype == np.float64:  # a spline's column, which needs no pandas
        full = np.full(len(gaps), np.nan)
        full[~gaps] = result
        return full
    return with_gaps(pd.Series(result).array.take((np.cumsum(~gaps) - 1).clip(0)), gaps)


def _usage(name: str, function: Callable[..., Any], is_method: bool) -> str:
    parameters = list(inspect.signature(function).parameters.values())[is_method or name in STATEFUL :]
    words = [
        "..."
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        else each.name.replace("_", ".").replace("lag.", "lag_").replace("start", "from")
        + "=" * (each.default is not each.empty)
        for each in parameters
    ]
    return f"{name}({', '.join(words)})"
