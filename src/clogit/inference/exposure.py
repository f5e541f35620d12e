"""One variable of a fit: where its values lie, which to show, and the design's rows for a change in it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from clogit.arguments import Seed, generator, whole_number
from clogit.arrays import Bools, Floats
from clogit.engine.columns import weighted_sum
from clogit.errors import DataError, StudyWarning
from clogit.formula.evaluation import calls
from clogit.formula.expressions import Level, lags_of, spelt
from clogit.formula.factors import Coding
from clogit.formula.lags import LAG_SHAPE, acting_variables, crossbasis, is_crossbasis, lag_columns
from clogit.formula.names import short_name
from clogit.formula.transforms import Spread, quantiles_of, spread_of
from clogit.inference.contrasts import design_rows, require_partners
from clogit.inference.means import row_weights
from clogit.inference.model import Model
from clogit.io.columns import as_column
from clogit.messages import listed, not_in_model

MINIMUM = "minimum"
POINTS = 201
USUAL_PERCENTILES = (0.1, 0.5, 2.5, 97.5, 99.5, 99.9)  # which a fit keeps without its rows, besides the whole ones
_SHOWN_PERCENTILES = (1, 10, 25, 75, 90, 99)
_PERCENTILE = re.compile(r"p(\d+(?:\.\d+)?)")
_SAME_ROW = 1e-12  # relative: rows of the design that differ by no more than rounding, as beyond a threshold
_MOST_LEVELS = 60
_SEARCHED = 501  # points at which the minimum is sought, and then as many again between the best one's neighbours
_PLAUSIBLE_MINIMA = 9
_DRAWS = 4000  # leaves each 95% limit within about 0.04 standard errors of its value with endless draws


def is_number(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def spanning_rows(matrix: Floats) -> list[int]:
    """As few rows as span all of them, chosen by pivoting so that they are far from collinear."""
    scaled = matrix / np.linalg.norm(matrix, axis=0).clip(min=np.finfo(np.float64).tiny)
    return sorted(qr(scaled.T, mode="r", pivoting=True)[1][: np.linalg.matrix_rank(scaled)].tolist())


class Exposure:
    """A variable of a fit, with the columns that hold its lags.

    Attributes:
        columns: The model's data columns that change with it, each with the lags that it covers.
        held: The values of the variables that it interacts with.
    """

    def __init__(self, model: Model, variable: str, held: Mapping[str, Any] | None = None) -> None:
        self.model, self.design, self.held = model, model.design, dict(held or {})
        self.variable, variables = self.design.spelt(variable) or variable, self.design.variables
        self.columns = lag_columns(self.variable, variables) if isinstance(variable, str) else {}
        if not self.columns:
            raise not_in_model(variable, "variable", variables)
        for name in self.held:
            if name in self.columns or name not in variables:
                others = listed(each for each in variables if each not in self.columns) or "none"
                raise DataError(f"{name!r} in the reference is not one of the model's other covariates: {others}.")
        self.covariates = {
            name: each
            for name, each in self.design.covariates.items()
            if not self.columns.keys().isdisjoint(each.expression.variables)
        }

    @cached_property
    def lags(self) -> list[int]:
        """Those at which it can have an effect."""
        readers = (each.expression for each in (*self.covariates.values(), *self.design.offsets))
        acting = {name for expression in readers for name in acting_variables(expression)}
        return sorted({lag for name, covered in self.columns.items() if name in acting for lag in covered})

    def spanning_lags(self) -> list[int]:
        """Lags whose curves determine those at all the others: for a cross-basis, one for each shape over the lags."""
        bases, lags = [], np.array(self.lags)[:, None]
        for covariate in self.covariates.values():
            expression, state = covariate.expression, covariate.state
            if expression.code is not None and state is not None and is_crossbasis(expression):
                own = lags_of(expression.code)
                basis = crossbasis(None, (own[0], own[-1]), **state.summaries[LAG_SHAPE]).columns
                bases.append((lags == own) @ basis)
            else:
                bases.append(lags == [self.columns[name][0] for name in expression.variables if name in self.columns])
        return [self.lags[k] for k in spanning_rows(np.hstack(bases).astype(np.float64))]

    @cached_property
    def coding(self) -> Coding | None:
        """Its levels, if it is itself a factor."""
        own = (each.coding for name, each in self.covariates.items() if short_name(self.design, name) in self.columns)
        return next(filter(None, own), None)

    @cached_property
    def condition(self) -> str:
        """Such as "temp > 29", if it enters only as the cross-basis of one comparison. Otherwise empty."""
        expression, *others = (each.expression for each in self.covariates.values())
        if others or expression.code is None or not is_crossbasis(expression):
            return ""
        return spelt(inner) if (inner := expression.code.parts[1]).level == Level.COMPARISON else ""

    @cached_property
    def _by_row(self) -> tuple[pd.Series, Floats | None, Bools]:
        """Its values, what each row stands for if that differs, and which rows are in informative strata."""
        sample = self.model.template.rows(f"Choosing values of {self.variable}, where they are not given,")
        values = sample.variable(min(self.columns, key=lambda name: self.columns[name].start))
        if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype.kind in "iuf":
            values = values.astype(values.cat.categories.dtype if values.notna().all() else np.float64)
        weights = sample.screened.weights.individuals(sample.screened.labels.codes)
        if sample.options.survey is not None:
            weights = row_weights(sample) * np.count_nonzero(row_weights(sample)) / row_weights(sample).sum()
        return values, weights, sample.problem.strata.informative_rows() & values.notna().to_numpy()

    @property
    def _observed(self) -> pd.Series:
        values, _, informative = self._by_row
        return values[informative]

    @cached_property
    def spread(self) -> Spread | None:
        """Where its values lie, with counts and weights applied. None unless it is numbers."""
        learnt = next(filter(None, (each.state.spread for each in self.covariates.values() if each.state)), None)
        if learnt is not None and self.model.options.survey is None:  # as a spline's knots do, that ignores a survey
            return learnt

        def compute() -> list[float]:
            values, weights, informative = self._by_row
            column = as_column(values, self.variable)
            if not is_number(values) or (spread := spread_of(column, weights)) is None:
                return []
            compared = spread.among(column.values[informative], None if weights is None else weights[informative])
            return [*spread.percentiles, *compared.compared, *(spread.values or ())]

        if not (kept := self.model.template.inference.recall(f"spread of {self.variable}", compute).tolist()):
            return None
        return Spread(tuple(kept[:101]), tuple(kept[104:]) or None, (kept[101], kept[102], kept[103]))

    @property
    def known_spread(self) -> Spread | None:
        """`spread`, or None if that needs rows which the fit lacks."""
        with suppress(DataError):
            return self.spread
        return None

    def percentile(self, share: float) -> float:
        if self.spread is None or not 0 <= share <= 100:
            raise DataError(f"{self.variable} has no percentile {share:g}. It needs numbers, and p0 to p100.")
        if share % 1 == 0:
            return self.spread.percentiles[int(share)]

        def compute() -> Floats:
            values, weights, _ = self._by_row
            is_known = np.isfinite(x := values.to_numpy(np.float64, na_value=np.nan))
            return quantiles_of(x[is_known], None if weights is None else weights[is_known], np.array([share / 100]))

        return float(self.model.template.inference.recall(f"percentile {share:g} of {self.variable}", compute).item())

    def read(self, value: Any) -> Any:
        """A user's value. Unless it is a level, "p99" is a percentile and "minimum" the curve's lowest point."""
        if self.means_minimum(value):
            return self.minimum
        if (share := self.share_of(value)) is not None:
            return self.percentile(share)
        return value

    def share_of(self, value: Any) -> float | None:
        """99 for "p99"."""
        found = (
            isinstance(value, str) and value not in getattr(self.coding, "values", ()) and _PERCENTILE.fullmatch(value)
        )
        return float(found[1]) if found else None

    def default_reference(self) -> Any:
        """A factor's reference level, or the median."""
        if self.coding is not None:
            return self.coding.values[self.coding.reference or 0]
        return self.grid()[0] if self.spread is None else self.spread.compared[1]

    def grid(self, points: int = POINTS) -> list[Any]:
        """All its values if they are few, and otherwise about this many over their range."""
        if self.coding is not None:
            return (
                list(self.coding.values) if "dask" in self.model.options.features else self._among(self.coding.values)
            )
        if self.spread is None:
            if self.model.template.sample is None or self._observed.dtype.kind == "b":
                return self._among((False, True))
            distinct = self._observed.drop_duplicates().sort_values()
            if len(distinct) > _MOST_LEVELS:
                raise DataError(f"{self.variable} has {len(distinct):,} values that are not numbers. Choose some.")
            return distinct.tolist()
        low, _, high = self.spread.compared
        if self.spread.values is not None:
            return [value for value in self.spread.values if low <= value <= high]
        if any(each.coding for each in self.covariates.values()) and "dask" not in self.model.options.features:

            def observed() -> Floats:  # between the observed values a factor may have no level
                seen = np.unique(self._observed)
                return np.unique(seen[np.linspace(0, len(seen) - 1, points).round().astype(int)])

            return list(self.model.template.inference.recall(f"{points} values of {self.variable}", observed).tolist())
        # Half are even and half follow the data, so that the curve is smooth where a skewed variable is dense.
        dense = np.interp(np.linspace(0, 100, points // 2 + 1), range(101), self.spread.percentiles).clip(low, high)
        return list(np.union1d(np.linspace(low, high, len(dense)), dense).tolist())

    def without_outliers(self, curve: pd.DataFrame) -> pd.DataFrame:
        """The rows of a default curve to draw: the middle 98% of the data then get at least half of the axis."""
        if not self._is_smooth or self.spread is None:
            return curve
        low, high = self.spread.percentiles[1], self.spread.percentiles[99]
        reach = (high - low) / 2 or np.inf
        return curve[curve["value"].between(low - reach, high + reach)]

    def _among(self, candidates: Sequence[Any]) -> list[Any]:
        """Those that occur in informative strata."""

        def compute() -> Any:
            return pd.Series(candidates).isin(self._observed.unique())

        return list(
            compress(candidates, self.model.template.inference.recall(f"occurrence of {self.variable}", compute))
        )

    def values_shown(self, reference: Any) -> dict[Any, float | None]:
        """A table's default values, each with its percentile if it is one. No two have the same effect by design."""
        if self.coding is not None or self.spread is None or self.spread.values is not None:
            return {value: None for value in self.grid() if value != reference}
        low, _, high = self.spread.compared
        shown: dict[Any, float | None] = {self.percentile(share): share for share in _SHOWN_PERCENTILES}
        others = [value for value in sorted({float(f"{value:.3g}") for value in self.grid()}) if low <= value <= high]
        is_moved = np.abs(weights := self.weights([*shown, *others], reference)) > _SAME_ROW * np.abs(weights).max()
        # A threshold or a step may lie beyond or between the percentiles. Add the middle of the values that reach it.
        rows = list(range(len(shown)))
        for column in np.flatnonzero(is_moved.any(axis=0)):
            if not is_moved[rows, column].any():
                reaching = np.flatnonzero(is_moved[:, column])
                rows.append(int(reaching[len(reaching) // 2]))
        values, scale = [*shown, *others], _SAME_ROW * np.abs(weights).max()
        rows = sorted((row for row in rows if is_moved[row].any()), key=lambda row: abs(values[row] - reference))
        is_new = [
            np.abs(weights[rows[:k]] - weights[row]).max(axis=1).min(initial=np.inf) > scale
            for k, row in enumerate(rows)
        ]
        return {value: shown.get(value) for value in sorted(values[row] for row in compress(rows, is_new))}

    def is_sustained(self, value: Any, reference: Any) -> bool:
        """Whether some row is exposed at half of its lags or more, for an exposure that is either present or absent."""

        def compute() -> bool:
            sample = self.model.template.rows("Finding the longest exposure")
            term = next(name for name, each in self.covariates.items() if is_crossbasis(each.expression))
            columns = list(self.design.terms[term])
            # The columns add up over the lags, and a constant is among the lag basis's shapes, so one sum counts days.
            by_lag = self.weights([value], reference, self.lags)[:, columns]
            days = np.asarray(np.linalg.lstsq(by_lag, np.ones(len(by_lag)))[0], np.float64)
            absent = design_rows(self.design, dict.fromkeys(self.columns, (reference,)), 1)[0, columns] @ days
            counts = weighted_sum(sample.problem.only(columns).columns, days, None, sample.problem.rows) - absent
            return bool(counts[sample.problem.strata.informative_rows()].max().round() >= len(self.lags) / 2)

        return bool(self.model.template.inference.recall(f"sustained {self.variable} at {value}", compute).item())

    def weights(
        self, values: Sequence[Any], reference: Any, lags: Sequence[int] | None = None, over: range | None = None
    ) -> Floats:
        """The design's row for each value less the reference's.

        With `lags`, each value at each of them alone. With `over`, at those lags together, and otherwise at all.
        """
        design, repeats = self.design, 1 if lags is None else len(lags)
        require_partners(design, self.columns, [*self.columns, *self.held])
        pool = pd.Series(self.checked([reference, *values])).to_numpy()
        places = np.append(0, np.arange(1, len(pool)).repeat(repeats))
        if lags is None:
            given = {name: pool[places * (over is None or lag[0] in over)] for name, lag in self.columns.items()}
        else:
            lag_of_row = np.append(-1, np.tile(lags, len(values)))
            given = {name: pool[places * (lag_of_row == lag[0])] for name, lag in self.columns.items()}
        held = {name: [value] * len(places) for name, value in self.held.items()}
        matrix = design_rows(design, {**given, **held}, len(places))
        return np.asarray(matrix[1:] - matrix[0])

    def checked(self, values: list[Any]) -> list[Any]:
        """Refuse a missing value, an unknown level, and text for a variable of numbers."""
        if any(pd.api.types.is_scalar(value) and pd.isna(value) for value in values):
            raise DataError(f"A value of {self.variable} is missing. Leave it out.")
        texts = [value for value in values if isinstance(value, str)]
        if self.coding is not None and (unknown := [x for x in texts if x not in map(str, self.coding.values)]):
            raise DataError(
                f"{self.variable} has no level {unknown[0]!r}. Its levels are {listed(self.coding.values)}."
            )
        if texts and self.coding is None and self.known_spread is not None:
            raise DataError(
                f'A value of {self.variable} must be a number or a percentile such as "p99", not {texts[0]!r}. The '
                'reference may be "minimum".'
            )
        return values

    def checked_lags(self, lag: int | Iterable[int]) -> list[int]:
        lags = [whole_number("lag", each, least=0) for each in (lag if isinstance(lag, Iterable) else [lag])]
        if averaged := [name for name, covered in self.columns.items() if len(covered) > 1]:
            raise DataError(f"{averaged[0]} is a mean over several lags, so one cannot change alone. Leave out lag=.")
        if not lags or not set(lags) <= set(self.lags):
            raise DataError(f"lag must be among the model's lags of {self.variable}: {self.lags_in_words()}.")
        return lags

    def checked_span(self, over: Any) -> range:
        """The argument `over`: a first and a last lag."""
        if not isinstance(over, tuple | list | np.ndarray) or len(over) != 2:
            raise DataError(f"over= takes a first and a last lag, as in over=(0, 3), not {over!r}.")
        first, last = (whole_number("over", each, least=0) for each in over)
        span = range(first, last + 1)
        if first < self.lags[0] or last > self.lags[-1] or not any(lag in span for lag in self.lags):
            raise DataError(
                f"over= must run from a first to a last lag within those of {self.variable}: {self.lags_in_words()}."
            )
        for name, covered in self.columns.items():
            if 0 < sum(lag in span for lag in covered) < len(covered):
                raise DataError(f"{name} is a mean over several lags, so over= must take in all of them or none.")
        return span

    def lags_in_words(self, over: range | None = None) -> str:
        lags = [lag for lag in self.lags if over is None or lag in over]
        return f"{lags[0]} to {lags[-1]}" if len(lags) == lags[-1] - lags[0] + 1 > 1 else listed(lags)

    def means_minimum(self, reference: Any) -> bool:
        """A level of that name is itself."""
        return isinstance(reference, str) and reference == MINIMUM and MINIMUM not in getattr(self.coding, "values", ())

    def _heights(self, values: Floats) -> tuple[Floats, Floats]:
        """The cumulative curve against its first value, and the weights that give it."""
        self.model.options.require("minimum")
        weights, heights = self.model.inference.values(self.weights(values.tolist(), values[0]))
        if not np.isfinite(heights).all():
            raise DataError(f"Under separation the curve of {self.variable} has no minimum. Give a reference value.")
        return heights, weights

    @cached_property
    def _search(self) -> tuple[Floats, Floats, Floats]:
        """The values among which the minimum is sought, with their `_heights`."""
        if self.spread is None:
            raise DataError(f'reference="minimum" needs numbers, and {self.variable} has levels. Name one of them.')
        if any(calls(each.expression, ["cut", "quantiles"]) for each in self.covariates.values()):
            raise DataError(f"In groups, {self.variable} has no one lowest point. Give a value in the lowest group.")
        low, high = self.spread.percentiles[1], self.spread.percentiles[99]
        values = np.linspace(low, high, _SEARCHED) if self._is_smooth else np.array(self.grid(), np.float64)
        values = values[(values >= low) & (values <= high)]
        heights, weights = self._heights(values)
        is_lowest = np.abs(weights - weights[heights.argmin()]).max(axis=1) <= _SAME_ROW * np.abs(weights).max()
        if is_lowest.sum() > 1:
            raise DataError(
                f"The curve of {self.variable} is flat from {values[is_lowest][0]:.4g} to {values[is_lowest][-1]:.4g}, "
                "so it has no one lowest point. Give a reference value."
            )
        return values, heights, weights

    @property
    def _is_smooth(self) -> bool:
        is_continuous = self.spread is not None and self.spread.values is None
        return is_continuous and not any(each.coding for each in self.covariates.values())

    @cached_property
    def minimum(self) -> float:
        """Where the cumulative curve is lowest, between the 1st and 99th percentiles."""
        values, heights, _ = self._search
        if (best := int(heights.argmin())) in (0, len(values) - 1):
            warnings.warn(
                f"The curve of {self.variable} is lowest at the {'upper' if best else 'lower'} edge of the search, "
                f"{values[best]:.4g}, so it has no minimum inside the data. Effects are measured from that edge. "
                "Consider giving a reference value.",
                StudyWarning,
                stacklevel=2,
            )
        if self._is_smooth:
            values = np.linspace(values[max(best - 1, 0)], values[min(best + 1, len(values) - 1)], _SEARCHED)
            heights, _ = self._heights(values)
        return float(values[heights.argmin()])

    def plausible_minima(self, alpha: float) -> Floats:
        """Values across the minimum's own interval. They are NaN if it has none."""
        low, high = self.minimum_limits(alpha, 0)
        if self._is_smooth or np.isnan(low):
            return np.linspace(low, high, _PLAUSIBLE_MINIMA)
        return np.array([value for value in self._search[0] if low <= value <= high])

    def minimum_limits(self, alpha: float, seed: Seed) -> tuple[float, float]:
        """Percentiles of the minimum over draws of the coefficients: normal ones, or t if the variance is estimated."""
        (values, heights, weights), variance, rng = self._search, self.model.estimates.variance, generator(seed)
        used = np.flatnonzero(weights.any(axis=0))
        if not len(used):
            return float(values[0]), float(values[-1])
        if np.isnan(variance.errors(weights[weights.any(axis=1)])).any():
            return np.nan, np.nan
        # The signs of the shapes are fixed and the root is symmetric, so that a seed gives the same draws anywhere.
        shapes = np.linalg.svd(weights, full_matrices=False)[0][:, : np.linalg.matrix_rank(weights)]
        shapes *= np.sign(shapes[np.abs(shapes).argmax(axis=0), np.arange(shapes.shape[1])])
        scales, axes = np.linalg.eigh(variance.of(shapes.T @ weights))
        draws = rng.standard_normal((_DRAWS, len(scales))) @ (axes * np.sqrt(scales.clip(min=0))) @ axes.T
        if np.isfinite(df := self.model.inference.combine(shapes.T @ weights).df.min()):
            draws *= np.sqrt(df / rng.chisquare(df, (_DRAWS, 1)))
        minima = values[(heights + draws @ shapes.T).argmin(axis=1)]
        low, high = np.quantile(minima, [alpha / 2, 1 - alpha / 2], method="inverted_cdf")
        return min(float(low), self.minimum), max(float(high), self.minimum)
