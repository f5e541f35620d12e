"""Transforms that learn from the values that are present, and apply what they learnt to new rows.

A row that stands for several individuals counts that many times, so each gives what the data written out would.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from clogit.arrays import Floats
from clogit.engine.columns import MAX_BUILT_VALUES, MAX_COLUMNS
from clogit.formula.formulaic_compat import cubic_spline_settings, spline_basis
from clogit.io.columns import Column
from clogit.messages import TermError, listed

MAX_DEGREE = 100  # of a polynomial, and the most groups that are cut by number; real ones have under 20
ORTHOGONAL = 1e-6  # the inner product of two of poly's columns past which rounding has spoilt them
_FIRST_ROWS = 1000  # which nearly always show enough distinct values
_CACHED_ROWS = 16_000  # formulaic's B-splines make dozens of temporaries, which should stay in the cache
FEW_VALUES = 12  # a variable with no more distinct values is shown at each, and not as a line
_GROUPS = ("cases", "controls")
_SMALL_SAMPLE = 100  # below it, Harrell puts the outer knots at the fifth value from each end


def quantiles_of(x: Floats, individuals: Floats | None, shares: Floats) -> Floats:
    """Hyndman and Fan's definition 7, for the values written out."""
    if individuals is not None and np.isnan(individuals).any():
        return np.full(len(shares), np.nan)
    if individuals is None:
        ordered, ends = np.sort(x), None
    else:
        order = np.argsort(x)
        ordered, ends = x[order], individuals[order].cumsum()
    # A quantile that falls on a value must equal it, though a share such as 1/3 is rounded.
    places = (shares * ((len(x) if ends is None else ends[-1]) - 1)).round(9)
    below, above = (
        ordered[whole.astype(np.intp) if ends is None else ends.searchsorted(whole, side="right")]
        for whole in (np.floor(places), np.ceil(places))
    )
    return np.asarray(below + (above - below) * (places % 1))


class Spread(NamedTuple):
    """Where a variable's values lie: what a curve needs, when the rows are gone.

    Attributes:
        percentiles: From 0 to 100.
        values: Its distinct values in order, if they are few.
        compared: The least, the median and the greatest: in informative strata, where those are known.
    """

    percentiles: tuple[float, ...]
    values: tuple[float, ...] | None
    compared: tuple[float, float, float]

    def among(self, informative: NDArray[Any], individuals: Floats | None) -> "Spread":
        """With `compared` taken from these values. Their median is the lower one, which occurs."""
        if not len(x := informative[np.isfinite(informative)]):
            return self
        weights = None if individuals is None else individuals[np.isfinite(informative)]
        median = np.quantile(x, 0.5, method="inverted_cdf", weights=weights)
        return self._replace(compared=(float(x.min()), float(median), float(x.max())))


def spread_of(column: Column, individuals: Floats | None) -> Spread | None:
    """None unless the column holds some finite number."""
    if not column.is_numeric or column.values.dtype.kind == "b":
        return None
    known = np.isfinite(column.values) & (True if column.gaps is None else ~column.gaps)
    if not len(x := column.values[known].astype(np.float64, copy=False)):
        return None
    percentiles = quantiles_of(x, None if individuals is None else individuals[known], np.arange(101) / 100)
    may_be_few = len(pd.unique(percentiles)) < 2 * FEW_VALUES  # one may lie between each two values
    is_few = may_be_few and len(distinct := pd.unique(x)) <= FEW_VALUES
    low, median, high = percentiles[::50].tolist()
    median = float(distinct[distinct <= median].max()) if is_few else median
    return Spread(
        tuple(percentiles.tolist()), tuple(sorted(distinct.tolist())) if is_few else None, (low, median, high)
    )


@dataclass(frozen=True)
class Memory:
    """What one call in a formula has learnt, and whom the rows stand for.

    Attributes:
        learnt: Empty at first.
        individuals: (rows,) or None for 1.
        groups: (rows, 2) the cases and the controls among them, for a call that asks.
    """

    learnt: dict[str, Any]
    individuals: Floats | None
    groups: Floats | None = None

    def total(self, values: Floats) -> float:
        return float(values.sum() if self.individuals is None else (values * self.individuals).sum())

    def size(self, x: Floats) -> float:
        return len(x) if self.individuals is None else float(self.individuals.sum())

    def inner_quantiles(self, x: Floats, count: int, low: float, high: float) -> list[float]:
        """Evenly spaced quantiles, interpolated linearly, of the values from `low` to `high`."""
        shares = np.linspace(0, 1, count + 2)[1:-1]
        inside = (x >= low) & (x <= high)
        individuals = None if self.individuals is None else self.individuals[inside]
        return list(quantiles_of(x[inside], individuals, shares).tolist())


class SpanningBasis(dict[Any, Any]):
    """Columns that add up to 1, as a B-spline basis with its intercept does."""


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if np.ndim(value) or isinstance(value, str) or value % 1 != 0 or value < least:
        raise TermError(f"{name} must be one whole number" + (f", {least} or more" if least >= 0 else ""))
    return int(value)


def _degree(value: Any, name: str, least: int = 1) -> int:
    if (degree := whole_number(value, name, least)) > MAX_DEGREE:
        raise TermError(f"{name} may be at most {MAX_DEGREE}")
    return degree


def require_room(columns: int, rows: int, remedy: str = "Use fewer knots") -> None:
    """Refuse a basis that no design could hold, before it is built."""
    if columns > MAX_COLUMNS:
        raise TermError(f"it would have {columns:,} columns, and the limit is {MAX_COLUMNS:,}. {remedy}")
    if columns * rows > MAX_BUILT_VALUES:
        size = f"{columns:,} columns of {rows:,} rows"
        raise TermError(f"it would have {size}, and the limit is {MAX_BUILT_VALUES:,} values. {remedy}")


def _width(value: Any, name: str, x: Floats, least: int = 1) -> int:
    require_room(width := whole_number(value, name, least), len(x))
    return width


def scale(memory: Memory, x: Floats, center: bool | float = True, scale: bool | float = True, ddof: int = 1) -> Any:
    learnt = memory.learnt
    if not learnt:
        size = memory.size(x)
        learnt["center"] = memory.total(x) / size if center is True else float(center)
        if scale is True:
            learnt["scale"] = np.sqrt(memory.total((x - learnt["center"]) ** 2) / np.float64(size - ddof))
            if center is True and x.min() == x.max():
                raise TermError("its values are all the same, so they have no spread to divide by")
        else:
            learnt["scale"] = 1.0 if scale is False else float(scale)
    return (x - learnt["center"]) / learnt["scale"]


def center(memory: Memory, x: Floats) -> Any:
    return scale(memory, x, scale=False)


def standardize(memory: Memory, x: Floats, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
    return scale(memory, x, center, rescale, ddof)


def poly(memory: Memory, x: Floats, degree: int = 1, *, raw: bool = False) -> dict[int, Floats]:
    """Orthonormal polynomials, by their three-term recurrence, or plain powers."""
    degree, learnt = _degree(degree, "the degree"), memory.learnt
    if raw:
        return {k: x ** (k + 1) for k in range(degree)}
    learning = not learnt
    if learning and all(len(pd.unique(part)) <= degree for part in (x[:_FIRST_ROWS], x)):
        raise TermError("the degree must be less than the number of distinct values")
    means, norms = learnt.setdefault("means", []), learnt.setdefault("norms", [np.sqrt(memory.size(x))])
    columns = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k in range(degree):
        if learning:
            means.append(memory.total(x * columns[-1] ** 2))
        following = (x - means[k]) * columns[-1] - norms[k] * columns[-2]
        if learning:
            norms.append(np.sqrt(memory.total(following**2)))
        columns.append(following / norms[k + 1])
    if learning and any(abs(memory.total(column * columns[-1])) > ORTHOGONAL for column in columns[1:-2]):
        raise TermError("the degree is too high to be calculated accurately for these values. Lower it, or use ns()")
    return dict(enumerate(columns[2:], start=1))


def bs(
    memory: Memory,
    x: Floats,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    *,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
) -> dict[int, Floats]:
    """A B-spline basis. The last four arguments are formulaic's."""
    degree, intercept = _degree(degree, "the degree", least=0), bool(intercept or include_intercept)
    if not memory.learnt:
        bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
        count = None if df is None else _width(df, "df", x) - degree - intercept
        memory.learnt["knots"] = _knots(memory, x, count, knots, bounds)
    low, *inner, high = memory.learnt["knots"]
    if extrapolation == "raise" and (outside := x[(x < low) | (x > high)]).size:
        raise TermError(
            f"{outside[0]:g} is outside the spline's range, {low:g} to {high:g}. Fit with wider Boundary.knots=, "
            "with extrapolation='extend', or with ns()"
        )
    settings = (None, inner, degree, intercept, low, high, extrapolation)
    runs = np.array_split(x, 1 + len(x) // _CACHED_ROWS)
    parts = [spline_basis("bs", run, *settings) for run in runs]
    columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return SpanningBasis(columns) if intercept else columns


def _knots(
    memory: Memory, x: Floats, count: int | None, inner: ArrayLike | None, bounds: Sequence[float | None]
) -> list[float]:
    """The boundary knots, with the given inner ones or `count` quantiles between them."""
    given_low, given_high = bounds
    low, high = float(x.min() if given_low is None else given_low), float(x.max() if given_high is None else given_high)
    if count is not None and inner is not None:
        raise TermError("give df or knots, not both")
    if count is not None and count < 0:
        raise TermError(f"df is too small by {-count}")
    knots = memory.inner_quantiles(x, count, low, high) if count else [] if inner is None else sorted(np.ravel(inner))
    require_room(len(knots), len(x))
    if low >= high or not all(low <= knot <= high for knot in knots):
        raise TermError(f"the values must vary, and the knots must lie within their range, {low:g} to {high:g}")
    if low in knots or high in knots:
        cause = "so many values are tied that a knot" if count else "a knot"
        raise TermError(f"{cause} falls on the boundary. Lower df, or give knots= inside the range")
    return [low, *map(float, knots), high]


def ns(
    memory: Memory,
    x: Floats,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    Boundary_knots: Sequence[float | None] = (None, None),
) -> dict[int, Floats]:
    """A natural cubic spline in R's basis: B-splines with no curvature at the ends, and straight beyond them."""
    if intercept:
        raise TermError("the strata absorb the intercept. Leave it out, and lower df by 1")
    if not memory.learnt:
        count = None if df is None else _width(df, "df", x) - 1
        memory.learnt["knots"] = _knots(memory, x, count, knots, Boundary_knots)
    return dict(enumerate(natural_basis(memory.learnt["knots"], x).T, start=1))


def natural_basis(knots: Sequence[float], x: Floats, *, intercept: bool = False) -> Floats:
    """(rows, columns), where `knots` include the boundary's."""
    spline, nearest = _natural_spline(tuple(knots), intercept), x.clip(knots[0], knots[-1])
    basis: Floats = spline(nearest)
    if len(beyond := np.flatnonzero(x != nearest)):
        basis[beyond] += spline(nearest[beyond], nu=1) * (x - nearest)[beyond, None]
    return basis


@lru_cache(maxsize=32)
def _natural_spline(knots: tuple[float, ...], intercept: bool) -> Any:
    from scipy.interpolate import BSpline

    padded = np.pad(knots, 3, mode="edge")
    chosen = np.eye(len(padded) - 4)[:, not intercept :]
    curvature = BSpline(padded, chosen, 3)([knots[0], knots[-1]], nu=2)
    straight_ends = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline(padded, chosen @ straight_ends, 3)


def rcs(memory: Memory, x: Floats, k: Any = 5) -> dict[int, Floats]:
    """Harrell's restricted cubic spline, with `k` knots at quantiles or at a list of values. Column 1 is x itself."""
    if not memory.learnt:
        knots = np.sort(np.asarray(k, np.float64)) if np.ndim(k) else _harrell_knots(memory, x, _width(k, "k", x, 3))
        _width(len(knots), "the number of knots", x, least=3)
        if not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
            raise TermError(
                f"its knots must all differ, and they are {listed(knots.tolist())}. Ask for fewer, or list them, as "
                "in rcs(x, c(1, 5, 20))"
            )
        memory.learnt["knots"] = knots.tolist()
    knots = memory.learnt["knots"]
    span, gap = knots[-1] - knots[0], knots[-1] - knots[-2]
    *cubes, near, far = ((x - knot).clip(min=0) ** 3 / span**2 for knot in knots)
    curved = (
        cube - (near * (knots[-1] - knot) - far * (knots[-2] - knot)) / gap
        for knot, cube in zip(knots, cubes, strict=False)
    )
    return dict(enumerate([x, *curved], start=1))


def _harrell_knots(memory: Memory, x: Floats, count: int) -> Floats:
    outer, size = 0.1 if count == 3 else 0.05 if count <= 6 else 0.025, memory.size(x)
    shares = np.linspace(outer, 1 - outer, count)
    if 5 < size < _SMALL_SAMPLE:
        shares[[0, -1]] = 4 / (size - 1), 1 - 4 / (size - 1)
    return np.sort(quantiles_of(x, memory.individuals, shares))


def quantiles(memory: Memory, x: Floats, k: int = 4, among: str = "all") -> Any:
    """Groups Q1 to Qk, cut at the quantiles of all, the cases or the controls. A cut point is in the group below it."""
    count, learnt = _degree(k, "the number of groups", least=2), memory.learnt
    if not isinstance(among, str) or among not in ("all", *_GROUPS):
        raise TermError('among must be "all", "controls" or "cases"')
    if not learnt:
        values, weights = x, memory.individuals
        if among != "all":
            if memory.groups is None:
                raise TermError(f"only a covariate can be cut among the {among}")
            weights = memory.groups[:, _GROUPS.index(among)]
        if weights is not None:
            values, weights = x[weights > 0], weights[weights > 0]
        if not len(values):
            raise TermError(f"none of the {among} has a value, or the family has no {among}")
        if weights is None:
            values = np.sort(values)
        else:
            order = values.argsort()
            values, weights = values[order], weights[order]
        cuts = quantiles_of(values, weights, np.arange(1, count) / count)
        ends = [0, *values.searchsorted(cuts, side="right").tolist(), len(values)]
        if len(set(ends)) <= count:
            raise TermError(
                f"so many values are tied that a group is empty, with cut points {listed(cuts.tolist())}. Ask for "
                "fewer groups, or choose the cut points with cut()"
            )
        groups = ((values[a:b], None if weights is None else weights[a:b]) for a, b in pairwise(ends))
        medians = [quantiles_of(*group, np.array([0.5])).item() for group in groups]
        learnt.update(cut_points=cuts.tolist(), medians=medians)
    names = [f"Q{group + 1}" for group in range(count)]
    return pd.Categorical.from_codes(np.searchsorted(learnt["cut_points"], x), pd.Index(names), ordered=True)


def _regression_spline(name: str) -> Callable[..., Any]:
    def spline(
        memory: Memory,
        x: Floats,
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Any = None,
        *,
        extrapolation: str = "extend",
    ) -> Any:
        if name == "cc" and (lower_bound is None or upper_bound is None):
            raise TermError(
                "a cyclic spline needs its period, which the data cannot show. Give the two values that mean the same, "
                "as in cc(hour, df=4, lower_bound=0, upper_bound=24)"
            )
        learnt = memory.learnt
        try:
            if not learnt:
                _width(np.size(knots) if df is None else df, "df", x, least=0)
                settings = (None if df is None else int(df), knots, lower_bound, upper_bound, constraints)
                learnt.update(cubic_spline_settings(name, x, *settings, extrapolation=extrapolation))
            low, *inner, high = learnt["knots"]
            basis = spline_basis(name, x, None, inner, low, high, learnt["constraints"], extrapolation=extrapolation)
        except ValueError as error:
            raise TermError(error) from error
        adds_up_to_one = learnt["constraints"] is None and extrapolation != "zero"
        return (SpanningBasis if adds_up_to_one else dict)(basis)

    return spline


def cut(
    memory: Memory,
    x: Floats,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
) -> Any:
    """Intervals between the given breaks, or that many of equal width. With `labels=False`, their numbers from 1."""
    if not memory.learnt:
        memory.learnt["breaks"] = _breaks(x, breaks)
    edges = memory.learnt["breaks"]
    codes = edges.searchsorted(x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    if labels is False:
        return pd.arrays.IntegerArray(codes + 1, codes < 0)
    names = _interval_names(edges, include_lowest, right, dig_lab) if labels is None else np.ravel(labels).tolist()
    if len(names) != len(edges) - 1:
        raise TermError(f"it has {len(edges) - 1} intervals, so labels= needs that many")
    merged, levels = pd.factorize(pd.Index(names))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], levels, ordered=True)


def _breaks(x: Floats, breaks: Any) -> Floats:
    if np.size(breaks) > 1:
        edges = np.sort(np.asarray(breaks, dtype=np.float64))
    else:
        edges = np.linspace(x.min(), x.max(), _degree(np.ravel(breaks)[0], "the number of intervals", least=2) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000  # so that both ends are inside
    if not (edges[1:] > edges[:-1]).all():
        raise TermError(f"its breaks must all differ, and they are {listed(edges)}")
    return edges


def _interval_names(edges: Floats, include_lowest: bool, right: bool, digits: int) -> list[str]:
    """As R writes them, with the fewest digits that tell the breaks apart."""
    for precision in range(min(whole_number(digits, "dig.lab"), 17), 18):
        ends = [f"{edge + 0:.{precision}g}".replace("-inf", "-Inf").replace("inf", " Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


STATEFUL: dict[str, Callable[..., Any]] = {
    **{transform.__name__: transform for transform in (scale, center, standardize, poly, bs, ns, rcs, cut, quantiles)},
    **{name: _regression_spline(name) for name in ("cr", "cs", "cc")},
}
SPLINES = ("poly", "bs", "ns", "rcs", "cr", "cs", "cc")
