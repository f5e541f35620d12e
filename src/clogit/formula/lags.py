"""The cross-basis of a distributed lag model: each column of an exposure's basis, summed over each of a lag basis."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from clogit.arrays import Floats
from clogit.formula.expressions import Expression, Node, expression_of, lagged, lags_of
from clogit.formula.factors import Categories
from clogit.formula.operators import kind_of, numbers
from clogit.formula.transforms import SpanningBasis, natural_basis, require_room, whole_number
from clogit.io.columns import Column
from clogit.messages import TermError, listed
from clogit.threads import SERIAL_BLAS

LAG_SHAPE = "lags="  # where a term's summaries keep its `LagBasis.shape`
_MOST_DEGREE = 20  # up to which a polynomial on evenly spaced lags is well conditioned; real ones have under 7
_EXPANDED_VALUES = 2**17  # rows times lags that are expanded at once, so that the basis stays in the cache


def is_crossbasis(expression: Expression) -> bool:
    return expression.code is not None and expression.code.function == "crossbasis"


def unlagged(expression: Expression) -> Expression:
    """What a crossbasis learns from: its exposure on the day itself. Any other expression stays."""
    if expression.code is None or not is_crossbasis(expression):
        return expression
    exposure = expression_of(Node("call", None, (Node("name", "I"), expression.code.parts[1])))
    return replace(exposure, name=expression.name)


def lag_columns(variable: str, columns: Iterable[str]) -> dict[str, range]:
    """The columns that are the variable, a lag of it or a moving average, each with the lags that it covers."""
    pattern = re.compile(rf"{re.escape(variable)}(?:_lag(\d+)(?:_(\d+))?)?")
    found = filter(None, map(pattern.fullmatch, columns))
    return {each[0]: range(int(each[1] or 0), int(each[2] or each[1] or 0) + 1) for each in found}


def acting_variables(expression: Expression) -> tuple[str, ...]:
    """The variables whose values have an effect. A crossbasis that starts at a later lag only learns from lag 0."""
    if expression.code is None or not is_crossbasis(expression) or 0 in lags_of(expression.code):
        return expression.variables
    learnt_from = unlagged(expression).variables
    return tuple(name for name in expression.variables if name not in learnt_from)


class LagBasis(NamedTuple):
    """How effects may change over the lags.

    Attributes:
        columns: (lags, columns).
        shape: The argument of `crossbasis` that gives them, with any knots listed. Empty for a column for each lag.
    """

    columns: Floats
    shape: dict[str, Any]


def crossbasis(x: Any, lags: Any, lag_knots: Any = None, *, lag_breaks: Any = None, lag_degree: Any = None) -> LagBasis:
    """As a formula calls it. It gives only the basis over the lags, which `cross` then applies to that of `x`."""
    first, last = map(int, lags) if np.ndim(lags) else (0, lags)
    shapes = {_lag_spline: lag_knots, _lag_bands: lag_breaks, _lag_polynomial: lag_degree}
    match [(make, value) for make, value in shapes.items() if value is not None]:
        case []:
            return LagBasis(np.eye(last - first + 1), {})
        case [(make, value)]:
            return make(first, last, value)
    raise TermError("lag_knots, lag_breaks and lag_degree each give the shape over the lags. Keep one of them")


def _lag_spline(first: int, last: int, lag_knots: Any) -> LagBasis:
    count = len(lag_knots) if np.ndim(lag_knots) else whole_number(lag_knots, "lag_knots", least=0)
    if count >= (reach := last - first):
        raise TermError(f"lags={[first, last] if first else last} leaves room for at most {reach - 1} lag_knots")
    log_spaced = first + np.exp(np.arange(1, count + 1) * (1 + np.log(reach)) / (count + 1) - 1)
    knots = np.array([first, *np.sort(np.asarray(lag_knots, np.float64) if np.ndim(lag_knots) else log_spaced), last])
    if not (np.diff(knots) > 0).all():
        raise TermError(f"its lag_knots must all differ, and lie between {first} and {last}")
    basis = natural_basis(knots.tolist(), np.arange(first, last + 1.0), intercept=True)
    if np.linalg.matrix_rank(basis) < basis.shape[1]:
        shown = listed(knots[1:-1].round(2).tolist())
        raise TermError(f"too few whole lags lie between the knots {shown}. Use fewer lag_knots, or list them")
    return LagBasis(basis, {"lag_knots": knots[1:-1].tolist()})


def _lag_bands(first: int, last: int, lag_breaks: Any) -> LagBasis:
    starts = np.sort(np.asarray(lag_breaks, np.float64).ravel())
    if (starts % 1).any() or not (np.diff([first, *starts, last + 1]) > 0).all():
        raise TermError(
            f"its lag_breaks are the lags that start a new band, so they must be different whole numbers from "
            f"{first + 1} to {last}"
        )
    bands = starts.searchsorted(np.arange(first, last + 1), "right")
    return LagBasis(np.eye(len(starts) + 1)[bands], {"lag_breaks": starts.tolist()})


def _lag_polynomial(first: int, last: int, lag_degree: Any) -> LagBasis:
    """Legendre's polynomials span what the powers of the lag do, and are far from collinear.

    They are moved to lie from 0 to 1. The odd ones would otherwise sum over the lags to mere rounding error, which
    passes for a shape of the cumulative curve once its columns are scaled.
    """
    degree, most = whole_number(lag_degree, "lag_degree", least=0), min(last - first, _MOST_DEGREE)
    if degree > most:
        raise TermError(f"lag_degree may be at most {most} for these lags")
    basis = (1 + legvander(np.linspace(-1, 1, last - first + 1), degree)) / 2
    return LagBasis(np.asarray(basis, np.float64), {"lag_degree": degree})


def basis_columns(value: Any) -> Floats:
    """(columns, rows) an exposure's basis, with no intercept. It is NaN where the exposure is missing."""
    if isinstance(value, dict):
        return np.array(list(value.values())[isinstance(value, SpanningBasis) :], np.float64)
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype) and value.cat.ordered:
        codes = value.cat.codes.to_numpy()
        return np.where(codes < 0, np.nan, codes == np.arange(1, len(value.cat.categories))[:, None])
    if isinstance(value, Categories) or kind_of(value) not in "biuf" or np.ndim(value) != 1:
        raise TermError("its exposure must be numbers, a spline, a condition such as x > 30, cut() or quantiles()")
    return np.asarray(numbers(value, to_float=True), np.float64)[None]


def cross(
    basis_of: Callable[[Mapping[str, Column]], Floats],
    variables: tuple[str, ...],
    columns: Mapping[str, Column],
    width: int,
    read: range,
    over_lags: Floats,
) -> dict[str, Floats]:
    """The cross-basis, as dlnm orders and names it.

    `basis_of` gives the `width` of `basis_columns` for values of the `variables`, or one column if all are missing.
    `over_lags` has a row for each of the lags that are `read`.
    """
    lags, rows = len(over_lags), len(columns[variables[0]])
    require_room(width * over_lags.shape[1], rows, "Give it a few lag_knots, or its exposure fewer columns")
    series = {name: [_floats(columns, lagged(name, lag)) for lag in read] for name in variables}
    is_logical = {name: columns[name].values.dtype.kind == "b" for name in variables}
    crossed, step = np.empty((width, over_lags.shape[1], rows)), max(_EXPANDED_VALUES // lags, 1)
    for start in range(0, rows, step):
        run = slice(start, start + step)
        values, places = _distinct({name: [x[run] for x in each] for name, each in series.items()})
        basis = basis_of({name: _column(x, is_logical[name]) for name, x in values.items()})
        gathered = np.empty(places.shape)
        with SERIAL_BLAS:  # waking its threads costs more than these small products
            for column, out in zip(np.broadcast_to(basis, (width, basis.shape[1])), crossed, strict=True):
                np.matmul(over_lags.T, column.take(places, out=gathered, mode="wrap"), out=out[:, run])
    return {f"v{j + 1}.l{k + 1}": crossed[j, k] for j, k in np.ndindex(crossed.shape[:2])}


def _distinct(series: Mapping[str, list[Floats]]) -> tuple[dict[str, Floats], NDArray[np.intp]]:
    """The values to expand, and (lags, rows) where each lag's are among them. Lags repeat one another's values."""
    first, *others = series.values()
    lags, rows = len(first), len(first[0])
    if others:
        return {name: np.concatenate(each) for name, each in series.items()}, np.arange(lags * rows).reshape(lags, rows)
    # In a series that is in order, a lag is nearly all the lag before, one row later. Only the rest needs hashing.
    bits = [x.view(np.int64) for x in first]
    is_fresh = np.ones((lags, rows), np.bool_)
    for (before, this), marks in zip(pairwise(bits), is_fresh[1:], strict=True):
        np.not_equal(this[1:], before[:-1], out=marks[1:])
    fresh = [marks.nonzero()[0] for marks in is_fresh]
    codes, distinct = pd.factorize(np.concatenate([x[new] for x, new in zip(bits, fresh, strict=True)]))
    places, used = np.empty((lags, rows), np.intp), 0
    for lag, new in enumerate(fresh):
        places[lag, 1:] = places[lag - 1, :-1]
        places[lag, new], used = codes[used : used + len(new)], used + len(new)
    return dict.fromkeys(series, distinct.view(np.float64)), places


def _floats(columns: Mapping[str, Column], name: str) -> Floats:
    column = columns[name]
    if not column.is_numeric:
        raise TermError(f"{name} must hold numbers, or true and false")
    values = column.values.astype(np.float64, copy=False)
    return values if column.gaps is None else np.where(column.gaps, np.nan, values)


def _column(values: Floats, is_logical: bool) -> Column:
    gaps = np.isnan(values) if is_logical else None
    return Column(values) if gaps is None else Column(values == 1, gaps=gaps if gaps.any() else None)
