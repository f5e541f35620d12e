"""The functions that a formula may call, with R's arguments. It sees no others, and none of the caller's variables."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.factors import C, Categories, factor, relevel
from clogit.formula.lags import crossbasis
from clogit.formula.operators import dates_as_days, ifelse, infix, is_na, kind_of, negated, numbers, seq, with_gaps
from clogit.formula.transforms import STATEFUL, whole_number
from clogit.messages import TermError, shown


def _as_numeric(x: Any) -> Any:
    if isinstance(x, Categories) or isinstance(getattr(x, "dtype", None), pd.CategoricalDtype):
        raise TermError(
            "a factor has both values and positions. For its values, use the column itself, or x.astype(float) for a "
            "categorical. For its positions, write x.cat.codes + 1 for a categorical, or make a column of them"
        )
    if kind_of(x := dates_as_days(x)) not in "OU":
        return numbers(x, to_float=True)
    text = pd.Series(x, dtype=object)
    converted = pd.to_numeric(text, errors="coerce").astype(np.float64)
    if len(strays := text[converted.isna() & text.notna()]):
        raise TermError(f"{shown(strays.iloc[0])} is not a number")
    return converted if np.ndim(x) else converted[0]


def _as_integer(x: Any) -> Any:
    if kind_of(x) in "biu":
        return numbers(x)
    values = np.asarray(_as_numeric(x))
    fits = abs(values) < 2.0**63
    return with_gaps(np.where(fits, values, 0).astype(np.int64), ~fits)


def _log(x: Any, base: float | None = None) -> Any:
    values = numbers(x, to_float=True)
    if base is None:
        return np.log(values)
    exact = None if np.ndim(base) else {2: np.log2, 10: np.log10}.get(base)  # type: ignore[call-overload]
    return exact(values) if exact else np.log(values) / np.log(numbers(base, to_float=True))


def _round(x: Any, digits: int = 0) -> Any:
    """To the nearer of the two neighbours as they are stored, and to the even one if they are equally near."""
    places = whole_number(digits, "digits", least=-300)
    if kind_of(x) in "biu" and places >= 0:
        return numbers(x)
    values, shift = np.asarray(numbers(x, to_float=True)), np.float64(10) ** places
    steps = np.floor(values * shift)
    below, above = steps / shift, np.ceil(values * shift) / shift
    is_below = (values - below < above - values) | ((values - below == above - values) & (steps % 2 == 0))
    rounded = np.where(abs(steps) < 1e15, np.where(is_below, below, above), values)  # beyond, no digit is left to drop
    return _as_integer(np.rint(rounded)) if kind_of(x) in "biu" else rounded[()]


def _elementwise(function: np.ufunc, *, to_float: bool = True) -> Callable[[Any], Any]:
    return lambda x: function(numbers(x, to_float=to_float))


def _extreme(strict: np.ufunc, lenient: np.ufunc) -> Callable[..., Any]:
    def extreme(*columns: Any, na_rm: bool = False) -> Any:
        operands = (each if kind_of(each) in "mM" else numbers(each, to_float=na_rm) for each in columns)
        return reduce(lenient if na_rm else strict, operands)

    return extreme


def _combine(*values: Any) -> Any:
    if any(isinstance(value, pd.Series) and isinstance(value.index, pd.RangeIndex) for value in values):
        raise TermError("c() joins single values, not columns")
    items = [item for value in values for item in np.asarray(value, dtype=object).ravel()]
    return np.array(items, dtype=object if any(isinstance(item, str) for item in items) else None)


def _fillna(x: Any, value: Any) -> Any:
    if isinstance(x.dtype, pd.CategoricalDtype) and not np.ndim(value):
        return (x if value in x.cat.categories else x.cat.add_categories([value])).fillna(value)
    return ifelse(is_na(x), value, x)


def _present(x: Any, na_rm: bool) -> Floats:
    values = np.ravel(numbers(x, to_float=True))
    if not na_rm and np.isnan(values).any():
        raise TermError("some values are missing, so it needs na.rm=TRUE")
    present: Floats = values[~np.isnan(values)]
    return present if len(present) else np.full(2, np.nan)


def _median(x: Any, na_rm: bool = True) -> Any:
    return np.median(_present(x, na_rm))


def _sd(x: Any, na_rm: bool = True) -> Any:
    return _present(x, na_rm).std(ddof=1)


def _quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True, names: bool = True) -> Any:
    """Hyndman and Fan's definition 7. A break must equal a tied value exactly, so ties are not averaged."""
    values, shares = np.sort(_present(x, na_rm)), np.asarray(probs, dtype=np.float64)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise TermError("its probabilities must be from 0 to 1")
    ranks = 1 + (len(values) - 1) * shares
    below, above = (values[side(ranks).astype(np.intp) - 1] for side in (np.floor, np.ceil))
    return np.where(below == above, below, (1 - ranks % 1) * below + ranks % 1 * above)[()]


FACTOR_MAKERS: dict[str, Callable[..., Any]] = {
    "C": C,
    "factor": factor,
    "as.factor": lambda x: factor(x),
    "relevel": relevel,
}
UFUNCS = "log10 log2 log1p exp exp2 expm1 sqrt sin cos tan tanh".split()  # noqa: SIM905
# Each row's result depends on that row alone, and each of these deals with missing values itself.
ROW_WISE: dict[str, Callable[..., Any]] = {
    **FACTOR_MAKERS,
    **{name: _elementwise(getattr(np, name)) for name in UFUNCS},
    **{name: _elementwise(getattr(np, name), to_float=False) for name in ("abs", "sign", "floor")},
    "ceiling": _elementwise(np.ceil, to_float=False),
    "I": lambda x: x,
    "log": _log,
    "exp10": lambda x: 10.0 ** numbers(x, to_float=True),
    "round": _round,
    "pmin": _extreme(np.minimum, np.fmin),
    "pmax": _extreme(np.maximum, np.fmax),
    "as.numeric": _as_numeric,
    "as.integer": _as_integer,
    "c": _combine,
    "seq": seq,
    "ifelse": ifelse,
    "np.where": ifelse,
    **dict.fromkeys(("is.na", "np.isnan", "pd.isna", "pd.isnull"), is_na),
    **dict.fromkeys(("pd.notna", "pd.notnull"), lambda x: ~is_na(x)),
    "np.isfinite": _elementwise(np.isfinite),
    "np.nan_to_num": lambda x, *, nan=0.0: np.nan_to_num(numbers(x, to_float=True), nan=nan),
    "np.fmin": lambda x, y: ROW_WISE["pmin"](x, y, na_rm=True),
    "np.fmax": lambda x, y: ROW_WISE["pmax"](x, y, na_rm=True),
    "np.logical_and": lambda x, y: infix("&", x, y),
    "np.logical_or": lambda x, y: infix("|", x, y),
    "np.logical_not": negated,
}
# The methods of a Series that are about missing values, and so must see them.
METHODS: dict[str, Callable[..., Any]] = {
    "fillna": _fillna,
    "combine_first": _fillna,
    "where": lambda x, cond, other: ifelse(cond, x, other),
    "mask": lambda x, cond, other: ifelse(cond, other, x),
}
METHODS |= {name: ROW_WISE[f"pd.{name}"] for name in ("isna", "isnull", "notna", "notnull")}
SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": lambda x, *, na_rm=True: _present(x, na_rm).mean(),
    "median": _median,
    "sd": _sd,
    "quantile": _quantile,
}
FUNCTIONS = {**ROW_WISE, **SUMMARIES, **STATEFUL, "crossbasis": crossbasis}
NAMES: dict[str, Any] = {
    "np": np,
    "pd": pd,
    **dict.fromkeys(("TRUE", "True"), True),
    **dict.fromkeys(("FALSE", "False"), False),
    **dict.fromkeys(("NULL", "None")),
    "Inf": np.inf,
    **{kind.__name__: kind for kind in (int, float, str, bool)},
}
FROM_FORMULAIC = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
ADVICE = {
    "weights": "Pass weights as an option: counts=, stratum_counts= or survey=.",
    "Surv": "The outcome is the case indicator alone, as in case ~ dose + strata(set).",
    "cbind": "Give cases and controls a row each, and pass their numbers as counts=.",
    **{name: f"{name}() must stand alone, after a +." for name in ("strata", "offset", "cluster")},
    "interaction": "Write a:b, or C(a):C(b) for factors.",
    **dict.fromkeys(
        ("ordered", "as.ordered"),
        "Write C(x, Poly) for polynomial contrasts, or C(x) to compare levels with the first. For an ordered outcome, "
        "write factor(x, levels=c(...)) with the lowest level first.",
    ),
    "min": "Write x.min() for a column's least value, or pmin(x, 10) row by row.",
    "max": "Write x.max() for a column's greatest value, or pmax(x, 0) row by row.",
    "range": "Write c(x.min(), x.max()).",
    "sum": "Write x.sum() for a column's total, or I(a + b) row by row.",
    "var": "Write sd(x)^2.",
    "IQR": "Write quantile(x, 0.75) - quantile(x, 0.25).",
    "rank": "Write x.rank().",
    "trunc": "Write as.integer(x).",
    "xor": "Write a != b.",
    "as.logical": "Write x != 0.",
    "as.character": "Write factor(x) for a factor, or x.astype(str) for text.",
    "as.Date": "Write pd.to_datetime(x).",
    "addNA": "Write x.fillna('unknown').",
    "na.omit": "Leave it out: a row is left out where a term is missing.",
    "droplevels": "Leave it out: only the levels that occur get a column.",
    **dict.fromkeys(("s", "pspline"), "Write a spline as ns(x, df=4), rcs(x, 4), bs(x, df=4) or cr(x, df=4)."),
    **dict.fromkeys(("ntile", "qcut", "cut2", "xtile"), "Write quantiles(x, 4)."),
    "logknots": "Give crossbasis() their number, as in lag_knots=3.",
}


def look_up(name: str, term: str) -> Any:
    """What a name stands for, if it is neither a column nor one of `FUNCTIONS`."""
    root, *attributes = name.split(".")
    if root in NAMES:
        return reduce(getattr, attributes, NAMES[root])
    if root in FROM_FORMULAIC:
        from formulaic.transforms import TRANSFORMS

        return reduce(getattr, attributes, TRANSFORMS[root])
    known = {each.casefold(): each for each in (*FUNCTIONS, *FROM_FORMULAIC, "strata", "offset", "cluster")}
    nearest = get_close_matches(name.casefold(), known, n=1, cutoff=0.7)
    guess = (
        f"Did you mean {known[nearest[0]]}()?" if nearest else "Use np.name() for NumPy's, or make the column first."
    )
    raise DataError(f"A formula cannot call {name}(), in {term}. {ADVICE.get(name, guess)}")
