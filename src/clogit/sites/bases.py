"""The sites' cumulative curves in one set of coefficients: their log ratios at a few values, against a reference.

Curves can be compared in two ways. On the variable's own scale, every site's term can take the same shapes. On the
scale of percentiles, the sites' terms are alike but for their knots, which lie at the same percentiles.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np
from scipy.linalg import qr

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.evaluation import State, calls
from clogit.formula.expressions import spelt
from clogit.formula.transforms import FEW_VALUES, STATEFUL, Spread
from clogit.inference.exposure import POINTS, Exposure
from clogit.inference.model import Model
from clogit.messages import listed, shown

MOST_COEFFICIENTS = 20  # the variance between sites then has 210 entries
_ROUNDING = 1e-8  # relative: of a basis's rank, and of two bases that are the same
_SAME_PERCENTILE = 2.0  # points by which sites may differ, as knots are rounded, or found before rows are left out
_PLACES = ("knots", "cut_points")
_QUANTILE = re.compile(r"\b(?:quantile|percentile|median|min|max|range)\(")
_REMEDY = (
    "Give every site the same knots, as in ns({0}, knots=[10, 20], Boundary.knots=[0, 30]), or let each find its own "
    "at the same percentiles, as in ns({0}, knots=quantile({0}, c(0.1, 0.75, 0.9)))."
)


class MeanExposure(Exposure):
    """The variable under another model, with the mean of some sites' percentiles."""

    def __init__(self, model: Model, sources: Sequence[Exposure]) -> None:
        super().__init__(model, sources[0].variable)
        self.sources = sources

    @cached_property
    def spread(self) -> Spread | None:
        if not (spreads := [each.spread for each in self.sources if each.spread is not None]):
            return None
        percentiles = tuple(np.mean([each.percentiles for each in spreads], axis=0).tolist())
        lows, medians, highs = zip(*(each.compared for each in spreads), strict=True)
        values = sorted({value for each in spreads for value in each.values or ()})
        if all(each.values for each in spreads) and len(values) <= FEW_VALUES:
            return Spread(percentiles, tuple(values), (min(lows), median_low(medians), max(highs)))
        low, median, high = np.mean([each.compared for each in spreads], axis=0).tolist()  # rounded as the knots are
        return Spread(percentiles, None, (low, min(max(percentiles[50], low), high) if spreads[1:] else median, high))

    def percentile(self, share: float) -> float:
        if self.spread is None or share % 1 == 0:
            return super().percentile(share)
        return float(np.mean([each.percentile(share) for each in self.sources]))

    def grid(self, points: int = POINTS) -> list[Any]:
        if len(self.sources) == 1 or self.coding is not None or self.spread is None:
            return self.sources[0].grid(points)
        low, _, high = self.spread.compared
        dense = np.interp(np.linspace(0, 100, points // 2 + 1), range(101), self.spread.percentiles).clip(low, high)
        return list(self.spread.values or np.union1d(np.linspace(low, high, len(dense)), dense).tolist())


class Bases:
    """What makes the sites' coefficients comparable.

    Attributes:
        sites: Each site's variable, by the site's name.
        on_percentiles: Whether the sites have their own knots.
        design: The pooled curve's: the first site's, with the mean of the sites' knots.
        reference: The value against which the coefficients are taken.
        anchors: The values whose log ratios are the coefficients.
        is_slope: Whether there is one coefficient, the log ratio for a rise of 1.
        pooled: (k, p) the weights that give the coefficients from those of `design`.
        reductions: The same for each site.
    """

    def __init__(self, sites: Mapping[Any, Exposure]) -> None:
        self.sites, (first, *_) = sites, sites.values()
        for site, exposure in sites.items():
            _require_same_variable(first, exposure, self._pair(site))
        self.on_percentiles = False
        self._choose_anchors(first.design)
        if odd := self._reduce_on_values():
            self.on_percentiles = True
            self._choose_anchors(self._mean_design(odd[0]))
            self.reductions = [self._by_position(each) for each in sites.values()]

    def _pair(self, site: Any) -> str:
        return f"Sites {shown(next(iter(self.sites)))} and {shown(site)}"

    def _choose_anchors(self, design: Design) -> None:
        sources = list(self.sites.values())
        self.design, self._mean = design, MeanExposure(Model(design, sources[0].model.estimates), sources)
        mean, spread = self._mean, self._mean.spread
        self._grid, self.reference = self._values_and_reference()
        shapes = mean.weights(self._grid, self.reference)
        sizes = np.abs(shapes).max(axis=0)
        triangle, order = qr((shapes[:, sizes > 0] / sizes[sizes > 0]).T, mode="r", pivoting=True)
        rank = int((np.abs(triangle.diagonal()) > _ROUNDING * np.abs(triangle).max(initial=0)).sum())
        if not 0 < rank <= MOST_COEFFICIENTS:
            raise DataError(
                f"The curve of {mean.variable} has {rank} coefficients, and meta takes 1 to {MOST_COEFFICIENTS}. "
                + ("Use fewer knots or levels." if rank else "It does not vary.")
            )
        chosen = sorted(order[:rank])
        self.anchors, self.is_slope, self._rise = [self._grid[row] for row in chosen], False, 1.0
        if rank == 1 and spread is not None and mean.coding is None:
            rises = np.array(self._grid) - self.reference
            if _is_same(shapes, rises[:, None] * shapes[chosen] / rises[chosen]):
                self.is_slope, self._rise = True, float(rises[chosen[0]])
        self.pooled = shapes[chosen] / self._rise

    def _values_and_reference(self) -> tuple[list[Any], Any]:
        """Values that show every shape which the term can take in any site."""
        mean, sources = self._mean, self._mean.sources
        if mean.coding is not None:
            return list(mean.coding.values), mean.default_reference()
        if mean.spread is None or mean.spread.values is not None:
            return mean.grid(), mean.grid()[0]
        if self.on_percentiles:
            return mean.grid(), mean.default_reference()
        ends = [end for each in sources if each.spread for end in each.spread.compared]
        values = np.union1d(mean.grid(), np.linspace(min(ends), max(ends), POINTS)).tolist()
        try:
            mean.weights(values, values[0])
        except DataError:  # a B-spline whose range is the first site's alone
            return sources[0].grid(), sources[0].default_reference()
        return values, mean.default_reference()

    def _by_position(self, exposure: Exposure) -> Floats:
        """For a site whose columns mean what the pooled design's do."""
        reduction = np.zeros((len(self.pooled), len(exposure.design.names)))
        reduction[:, _own_columns(exposure)] = self.pooled[:, _own_columns(self._mean)]
        return reduction

    def _reduce_on_values(self) -> list[Any]:
        """Set `reductions`, or list the first site whose term takes other shapes than the first site's."""
        self.reductions, first = [], _coding_of(self._mean)
        for site, exposure in self.sites.items():
            if _coding_of(exposure) == first:
                self.reductions.append(self._by_position(exposure))
            elif (reduction := self._on_values(exposure)) is not None:
                self.reductions.append(reduction)
            else:
                return [site]
        return []

    def _on_values(self, exposure: Exposure) -> Floats | None:
        values = [*self._grid, *exposure.grid()]
        try:
            ours, theirs = (each.weights(values, self.reference) for each in (self._mean, exposure))
        except DataError:  # a value lies outside the range of a B-spline
            return None
        reduction = exposure.weights(self.anchors, self.reference) / self._rise
        in_coefficients = ours @ lift(self.pooled)
        is_same = _is_same(ours, in_coefficients @ self.pooled) and _is_same(theirs, in_coefficients @ reduction)
        return reduction if is_same and np.linalg.matrix_rank(reduction) == len(reduction) else None

    def _mean_design(self, odd: Any) -> Design:
        """The first site's, with the mean of each knot. It refuses knots that are not at the same percentiles."""
        sources = list(self.sites.values())
        first, remedy = sources[0], _REMEDY.format(sources[0].variable)
        for site, exposure in self.sites.items():
            if not _is_alike_but_for_knots(first, exposure):
                raise DataError(
                    f"{self._pair(site)} have terms that cannot be compared: {listed(first.covariates)} against "
                    f"{listed(exposure.covariates)}. {remedy}"
                )
        ranks = np.array([_percentiles_of_knots(each) for each in sources]).reshape(len(sources), -1, 2)
        least, most = ranks[..., 0], ranks[..., 1]
        for knot in np.flatnonzero(~(least.max(axis=0) - most.min(axis=0) <= _SAME_PERCENTILE)):
            names, low, high = list(self.sites), most[:, knot].argmin(), least[:, knot].argmax()
            where = (
                f"A knot lies at percentile {most[low, knot]:.0f} in site {shown(names[low])}, and at "
                f"{least[high, knot]:.0f} in site {shown(names[high])}."
                if np.isfinite(least[:, knot]).all()
                else "Its knots are those of a calculated value, so their percentiles are not known."
            )
            raise DataError(
                f"{self._pair(odd)} have different knots for {first.variable}, so their curves cannot be compared. "
                f"{where} {remedy}"
            )
        return _with_learning(first, sources)


def lift(reduction: Floats) -> Floats:
    """(p, k) from the curve's coefficients to coefficients of the design that give that curve."""
    sizes = np.abs(reduction).max(axis=0)
    scales = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    return np.asarray(scales[:, None] * np.linalg.pinv(reduction * scales))


def _is_same(a: Floats, b: Floats) -> bool:
    return a.shape == b.shape and bool((np.abs(a - b) <= _ROUNDING * np.abs(a).max(axis=0)).all())


def _own_columns(exposure: Exposure) -> list[int]:
    return [j for span in exposure.design.blocks_with(exposure.covariates).values() for j in span]


def _require_same_variable(first: Exposure, other: Exposure, pair: str) -> None:
    if first.lags != other.lags:
        raise DataError(
            f"{pair} add up {first.variable} over different lags: {first.lags_in_words()} against "
            f"{other.lags_in_words()}. Fit the same lags in every site."
        )
    ours, theirs = (() if each.coding is None else each.coding.values for each in (first, other))
    if set(ours) != set(theirs) or (not ours and (first.spread is None) != (other.spread is None)):
        raise DataError(
            f"{pair} have different levels of {first.variable}: {listed(ours) or 'none'} against "
            f"{listed(theirs) or 'none'}. Every level must occur in every site, so merge rare ones."
        )


def _coding_of(exposure: Exposure) -> list[Any]:
    """Equal for sites whose columns of the variable are the same functions of it."""
    names = [exposure.design.names[j] for j in _own_columns(exposure)]
    states = [each.state for each in exposure.covariates.values() if each.state]
    learnt = [_plain(value) for _, values in _learning(exposure) for value in _without_medians(values).values()]
    levels = [each.coding.values for each in exposure.covariates.values() if each.coding]
    return [names, levels, learnt, [_plain(value) for state in states for value in state.summaries.values()]]


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _without_medians(learnt: Mapping[str, Any]) -> dict[str, Any]:
    """The medians of quantile groups are only scores for a trend."""
    return {key: value for key, value in learnt.items() if key != "medians"}


def _learning(exposure: Exposure) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each call that learns from the study, with what it has learnt."""
    for covariate in exposure.covariates.values():
        for call in calls(covariate.expression, STATEFUL) if covariate.state else ():
            assert covariate.state is not None
            yield call, covariate.state.learnt[spelt(call)]


def _is_alike_but_for_knots(first: Exposure, other: Exposure) -> bool:
    def outline(exposure: Exposure) -> list[Any]:
        kept = [
            {key: np.shape(x) if key in _PLACES else _plain(x) for key, x in _without_medians(learnt).items()}
            for _, learnt in _learning(exposure)
        ]
        return [kept, [(each.suffixes, each.state is None) for each in exposure.covariates.values()]]

    if outline(first) != outline(other) or first.spread is None:
        return False
    for ours, theirs in zip(first.covariates.values(), other.covariates.values(), strict=True):
        for key, value in ours.state.summaries.items() if ours.state and theirs.state else ():
            assert theirs.state is not None
            if _plain(value) != _plain(theirs.state.summaries.get(key, value)) and not _QUANTILE.search(key):
                return False
    if list(first.covariates) == list(other.covariates):
        return True
    # The knots were typed for each site. With the other's knots, the first site's term must be the other's.
    values, moved = other.grid(), Exposure(Model(_with_learning(first, [other]), first.model.estimates), first.variable)
    return _is_same(*(each.weights(values, values[0])[:, _own_columns(each)] for each in (other, moved)))


def _percentiles_of_knots(exposure: Exposure) -> list[tuple[float, float]]:
    """The least and the greatest percentile of each knot. They differ where values are tied."""
    assert exposure.spread is not None
    percentiles, shares = np.array(exposure.spread.percentiles), np.arange(101.0)
    found: list[tuple[float, float]] = []
    for call, learnt in _learning(exposure):
        knots = np.array([x for key in _PLACES for x in learnt.get(key, ())])
        if call.parts[1].kind == "column":
            least, most = -np.interp(-knots, -percentiles[::-1], -shares[::-1]), np.interp(knots, percentiles, shares)
            found += zip(least.tolist(), most.tolist(), strict=True)
        else:  # such as log(x). Knots that the term placed by itself are at the same percentiles everywhere
            is_placed = all(part.kind == "constant" or part[:2] == ("keyword", "df") for part in call.parts[2:])
            found += [(0.0, 100.0) if is_placed else (np.nan, np.nan)] * len(knots)
    return found


def _with_learning(first: Exposure, sources: Sequence[Exposure]) -> Design:
    """The first's design, with the mean of the knots and the quantiles of these sites."""
    of_calls = iter(zip(*([learnt for _, learnt in _learning(each)] for each in sources), strict=True))
    covariates = dict(first.design.covariates)
    for name, *others in zip(first.covariates, *(each.covariates.values() for each in sources), strict=True):
        if (state := covariates[name].state) is None:
            continue
        learnt, summaries = dict(state.learnt), dict(state.summaries)
        for call in calls(covariates[name].expression, STATEFUL):
            each = next(of_calls)
            means = {key: np.mean([x[key] for x in each], axis=0).tolist() for key in _PLACES if key in each[0]}
            learnt[spelt(call)] = learnt[spelt(call)] | means
        for key in filter(_QUANTILE.search, summaries):
            summaries[key] = np.mean([other.state.summaries.get(key, summaries[key]) for other in others], axis=0)
        moved: State = replace(state, learnt=learnt, summaries=summaries)
        covariates[name] = replace(covariates[name], state=moved)
    return replace(first.design, covariates=covariates)
