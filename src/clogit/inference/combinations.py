"""Linear combinations of the coefficients: their estimates, errors, intervals and tests."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import partial
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from clogit.arrays import Bools, Floats
from clogit.errors import ConvergenceError, DataError
from clogit.inference.estimates import Estimates
from clogit.inference.variance import FTest, Test, critical_values, model_variance, t_p_values
from clogit.progress import Progress
from clogit.sample.support import lacks_rows
from clogit.solve.bias import bias_shift
from clogit.solve.linalg import solve
from clogit.solve.profile import Profile, profile_limit
from clogit.solve.separation import Recession
from clogit.solve.solution import Coefficients, Solution
from clogit.solve.trace import Tracer, can_trace
from clogit.threads import serial_blas

IntervalMethod: TypeAlias = Literal["wald", "profile"] | None
TestMethod: TypeAlias = Literal["wald", "lr"] | None

CANCELS = 1e-8  # a sum this small, relative to its terms, is 0 within the accuracy of a computed null space
REFIT_FAILED = (
    "A refit with a term held fixed did not converge, so its p-value or limit is left out. That happens where the "
    "value tried is far from what the data support, or the offset is extreme. "
    'For an approximation use method="wald".'
)
INDEPENDENT_COUNTS = "The likelihood assumes independent counts, so what comes from it does not allow for the clusters."
BIAS = "bias"  # the key in `Estimates.kept` of the coefficients' bias corrections
ALLOWS_FOR_BIAS = (
    "With so many coefficients, the estimates are biased. The p-value allows for that; the statistic does not."
)
UNCONVERGED = "unconverged"  # the key in `Estimates.kept` of the columns whose refits failed

TOLERABLE_BIAS = 0.5  # standard errors. More takes a 95% interval's coverage below 92.1%
_MOST_KEPT = 500  # combinations cached per request, besides the coefficients. A default curve has about 200
_KEY_DIGITS = 9  # a cache key rounds the weights to these digits, so that it is the same on any machine


class Combinations(NamedTuple):
    """Linear combinations of the coefficients, one for each row of `weights`.

    Attributes:
        weights: (m, p).
        estimates: (m,) infinite under separation, and NaN where undetermined.
        errors: (m,) standard errors, NaN where the estimate is not finite.
        df: (m,) the degrees of freedom of t, which are infinite for the normal distribution.
    """

    weights: Floats
    estimates: Floats
    errors: Floats
    df: Floats

    def rows(self, chosen: Bools) -> "Combinations":
        return Combinations(*(part[chosen] for part in self))


def name_and_size(weights: Floats) -> tuple[str, float]:
    """A cache key that all multiples of a combination share, and this multiple's signed scale."""
    columns = np.flatnonzero(np.abs(weights) > 10.0**-_KEY_DIGITS * np.abs(weights).max(initial=0))
    if len(columns) < 2:
        return f"column {columns[0] if len(columns) else None}", float(weights[columns].sum()) or 1.0
    size = math.copysign(np.abs(weights).max(), weights[columns[0]])
    digits = np.rint(weights[columns] / size * 10**_KEY_DIGITS)
    return blake2b(np.array([columns, digits], "<i8").tobytes(), digest_size=8).hexdigest(), size


def df_name(weights: Floats) -> str:
    return f"df of {name_and_size(weights)[0]}"


def along(weights: Floats, directions: Floats) -> Floats:
    """weights @ directions, with entries that are only rounding error set to 0."""
    product = weights @ directions
    return np.where(np.abs(product) > CANCELS * (np.abs(weights) @ np.abs(directions)), product, 0.0)


def direction_limits(coefficients: Coefficients) -> Floats:
    """The limit along each separating direction: +inf, -inf or NaN.

    Each direction is 1 at its last nonzero column, where the other directions are 0.
    """
    assert coefficients.divergent is not None and coefficients.limits is not None
    return coefficients.limits[[np.flatnonzero(direction)[-1] for direction in coefficients.divergent.T]]


def divergent_part(coefficients: Coefficients, slopes: Floats) -> Floats:
    """0, +inf, -inf or NaN for each row of `slopes` (m, q), its rates along the divergent directions."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(slopes != 0, slopes * direction_limits(coefficients), 0.0).sum(axis=1))


def is_unidentified(coefficients: Coefficients, weights: Floats) -> Bools:
    """Whether each combination is not estimable, because it depends on an aliased coefficient."""
    involves = weights[:, coefficients.aliased] != 0
    return np.asarray((involves & (along(weights, coefficients.aliases) != 0)).any(axis=1))


def is_biased(shifts: Floats, errors: Floats) -> Bools:
    return np.abs(shifts) > TOLERABLE_BIAS * errors


class Inference(NamedTuple):
    """Tests and intervals for combinations, each by the method that the fit calls for.

    Attributes:
        estimates: The fit.
        solution: What refits start from. None if the fit has no rows, or no single likelihood.
        recession: The separating directions, for a fit that has them and no `solution`.
    """

    estimates: Estimates
    solution: Solution | None
    recession: Recession | None = None

    def recall(self, name: str, compute: Callable[[], ArrayLike]) -> Floats:
        """Numbers that are computed once and then kept, so that a fit without its rows still has them."""
        if name not in self.estimates.kept:
            self.estimates.kept[name] = np.asarray(compute(), np.float64).ravel().tolist()
        return np.array(self.estimates.kept[name], np.float64)

    def recall_test(self, name: str, method: TestMethod, compute: Callable[[], Test]) -> Test:
        """`recall` for a test."""
        name += ", allowing for bias" if self._allows_for_bias(method) else ""

        def numbers() -> list[float]:
            return [value for value in astuple(compute()) if not isinstance(value, str)]

        statistic, df, *rest = self.recall(f"{self.test_method(method)} test of {name}", numbers).tolist()
        return self._noted((FTest if len(rest) > 1 else Test)(statistic, int(df), *rest), method)

    def _recall_each(self, names: Sequence[str], compute: Callable[[Bools], Floats]) -> Floats:
        """`recall` for many combinations. `compute` takes a mask of the combinations that are not yet cached."""
        kept = self.estimates.kept
        if len(names) > _MOST_KEPT + len(self.estimates.names):
            return compute(np.ones(len(names), np.bool_)).reshape(len(names), -1)
        if (is_new := np.array([name not in kept for name in names])).any():
            found = compute(is_new).reshape(is_new.sum(), -1).tolist()
            kept.update(zip(np.array(names)[is_new].tolist(), found, strict=True))
        return np.array([kept[name] for name in names], np.float64)

    def _refitting(self, purpose: str) -> Solution:
        self.estimates.options.require("likelihood")
        if self.solution is None:
            raise lacks_rows(self.estimates.options.features, purpose, has_wald=True)
        return self.solution

    def terms(self, chosen: slice | Sequence[int] = slice(None)) -> Combinations:
        """The combinations that are single coefficients."""
        estimates = self.estimates
        columns = np.arange(len(estimates.names))[chosen]
        weights = np.zeros((len(columns), len(estimates.names)))
        weights[np.arange(len(columns)), columns] = 1.0
        return self._with_df(weights, estimates.coefficients.params[columns], estimates.errors(columns))

    def _with_df(self, weights: Floats, values: Floats, errors: Floats) -> Combinations:
        errors, variance = np.where(np.isfinite(values), errors, np.nan), self.estimates.variance

        def of_clusters(rows: Bools) -> Floats:
            return np.where(np.isnan(errors[rows]), np.nan, variance.degrees_of_freedom(weights[rows]))

        if variance.clusters and len(weights):
            df = self._recall_each(list(map(df_name, weights)), of_clusters)[:, 0]
        else:
            df = variance.degrees_of_freedom(weights)
        is_known = self.estimates.prefers_likelihood | ~np.isnan(errors)
        return Combinations(weights, values, errors, np.where(is_known, df, np.nan))

    def identified(self, weights: Floats) -> Floats:
        """The same combinations with no weight on aliased terms, which are 0. Refuses one that needs such a term."""
        coefficients = self.estimates.coefficients
        if not coefficients.aliases.size:
            return weights
        if (unidentified := is_unidentified(coefficients, weights)).any():
            needed = [self.estimates.names[j] for j in coefficients.aliased if weights[unidentified, j].any()]
            raise DataError(
                f"This needs the effect of {', '.join(needed)}, which these strata do not identify (see the summary). "
                "Leave that term unchanged."
            )
        weights = weights.copy()
        weights[:, coefficients.aliased] = 0.0
        return weights

    def values(self, weights: Floats, unidentified: Bools | None = None) -> tuple[Floats, Floats]:
        """The `weights` and `estimates` of `combine`, without the cost of their errors."""
        if unidentified is not None and unidentified.any():
            weights = np.where(unidentified[:, None], 0.0, weights)
        weights = self.identified(weights)
        values = weights @ self.estimates.coefficients.beta + self._far(weights)
        values[slice(0) if unidentified is None else unidentified] = np.nan
        return weights, values

    def combine(self, weights: Floats, unidentified: Bools | None = None) -> Combinations:
        """Rows that need an aliased term are refused, unless they are marked as `unidentified`. Those get NaN."""
        (weights, values), estimates = self.values(weights, unidentified), self.estimates
        # The errors of single coefficients need no product with the covariance, which a large factor makes slow.
        is_single, errors = np.count_nonzero(weights, axis=1) == 1, np.empty(len(weights))
        if is_single.any():
            rows, columns = np.nonzero((weights != 0) & is_single[:, None])
            errors[rows] = np.abs(weights[rows, columns]) * estimates.errors(columns)
        if not is_single.all():
            errors[~is_single] = estimates.variance.errors(weights[~is_single])
        return self._with_df(weights, values, errors)

    def _far(self, weights: Floats) -> Floats | float:
        """What separation adds to each combination: 0, an infinity, or NaN if its sign is undetermined."""
        coefficients = self.estimates.coefficients
        if coefficients.divergent is None or coefficients.limits is None:
            return 0.0
        far = divergent_part(coefficients, along(weights, coefficients.divergent))
        # A combination with only one infinite term has that term's sign, even if the directions do not show it.
        diverging = np.where(coefficients.limits != 0, weights, 0.0)
        for row in np.flatnonzero(np.count_nonzero(diverging, axis=1) == 1):
            j = np.flatnonzero(diverging[row])[0]
            far[row] = diverging[row, j] * coefficients.limits[j]
        if (is_open := np.isnan(far) & (np.count_nonzero(diverging, axis=1) > 1)).any():
            cone = self.recession if self.solution is None else self.solution.recession
            names, sizes = _names_and_sizes("sign of", weights[is_open])
            units = weights[is_open] / sizes[:, None]
            signs = self._recall_each(names, lambda rows: cone.limits(units[rows]) if cone else np.nan * sizes[rows])
            far[is_open] = signs[:, 0] * sizes
        return far

    def is_profiled(self, method: IntervalMethod) -> bool:
        """Whether finite terms get profile intervals and likelihood-ratio p-values, rather than Wald's."""
        return method == "profile" or (method is None and self.estimates.options.method == "firth")

    def is_withheld(self, method: str | None) -> bool:
        """Whether there is no interval or test. The unconditional estimate is too biased for either."""
        return method is None and self.estimates.options.method == "unconditional"

    def test_method(self, method: TestMethod) -> TestMethod:
        """The test to use. The default is the likelihood-ratio test if it is valid. None if tests are withheld."""
        if method not in (None, "wald", "lr"):
            raise DataError(f"method must be 'wald' or 'lr', not {method!r}.")
        if method is not None or self.is_withheld(method):
            return method
        return "lr" if self.estimates.prefers_likelihood else "wald"

    def bias(self) -> Floats:
        """(p,) the corrections for first-order bias, or zeros if the bias is known to be small."""
        estimates, solution = self.estimates, self.solution

        def compute() -> Floats:
            options = estimates.options
            if solution is None or options.method != "conditional":
                return np.zeros(len(estimates.names))
            if (
                options.family.is_composite or options.survey is not None
            ):  # here the variance is not the inverse information
                return bias_shift(solution, estimates.variance.identified)
            return bias_shift(solution, self._inverse_information(solution) * estimates.likelihood_scale.scale)

        return self.recall(BIAS, compute)

    def shifts(self, wanted: Combinations, method: IntervalMethod) -> Floats:
        """The correction of each combination whose default limits allow for bias, and 0 for the others."""
        if method is not None:
            return np.zeros(len(wanted.errors))
        shifts = wanted.weights @ self.bias()
        return np.where(is_biased(shifts, wanted.errors), shifts, 0.0)

    def _allows_for_bias(self, method: TestMethod) -> bool:
        """A default joint test allows for bias if the limits of any coefficient do."""
        shifts = self.bias() if method is None else np.zeros(0)
        return bool(shifts.any() and is_biased(shifts, self.estimates.errors()).any())

    def _inflation(self) -> float:
        """What a likelihood-ratio statistic is divided by, to allow for bias.

        Many coefficients inflate the statistic about as much as the estimates (Sur, Chen and Candès, 2019, derive the
        factor for normal covariates). Taking it from the estimates' relative bias is our own rule.
        """
        errors, shifts = self.estimates.errors(), self.bias()
        z, moves = (each[errors > 0] / errors[errors > 0] for each in (self.estimates.coefficients.beta, shifts))
        return 1 + max(-float(z @ moves), 0.0) / float(z @ z) if z.any() else 1.0

    def critical_root(self, alpha: float) -> float:
        """The square root of the likelihood-ratio statistic at a profile limit."""
        variance = self.estimates.likelihood_scale
        return critical_values(alpha, np.array(variance.df)).item() * math.sqrt(variance.scale)

    def limits(self, wanted: Combinations, alpha: float, method: IntervalMethod) -> Floats:
        """(m, 2). By default Wald's, but profile limits for Firth's fit and for an infinite estimate."""
        if method not in (None, "wald", "profile"):
            raise DataError(f"method must be 'wald' or 'profile', not {method!r}. For a bootstrap, call bootstrap().")
        margins = np.where(wanted.errors == 0, 0.0, critical_values(alpha, wanted.df) * wanted.errors)
        if self.is_withheld(method):
            margins[wanted.errors != 0] = np.nan
        shifts = self.shifts(wanted, method)
        limits: Floats = wanted.estimates[:, None] + np.column_stack(
            [shifts.clip(max=0) - margins, shifts.clip(0) + margins]
        )
        if (is_log := self.estimates.variance.is_lognormal(wanted.weights)).any():
            values = wanted.estimates[is_log, None]
            limits[is_log] = values * np.exp((limits[is_log] - values) / values)
        is_bounded = method is None and not self.is_withheld(method) and self.estimates.has_likelihood
        profiled: Bools = np.isinf(wanted.estimates) & is_bounded
        if self.is_profiled(method):
            self.estimates.options.require("likelihood")
            profiled = ~np.isnan(wanted.estimates)
        if method == "profile":  # the profile of what separation leaves undetermined is flat
            is_estimable = wanted.weights.any(axis=1) & ~is_unidentified(self.estimates.coefficients, wanted.weights)
            limits[np.isnan(wanted.estimates) & is_estimable] = -np.inf, np.inf
        if profiled.any():
            limits[profiled] = self._kept_profile_limits(wanted.rows(profiled), alpha, not self.is_profiled(method))
        return limits

    def _kept_profile_limits(self, wanted: Combinations, alpha: float, is_optional: bool) -> Floats:
        names, sizes = _names_and_sizes(f"profile limits at {float(alpha)!r} of", wanted.weights)

        def compute(rows: Bools) -> Floats:
            if is_optional and self.solution is None:
                return np.full((rows.sum(), 2), np.nan)
            return _scaled(self._profile_limits(wanted.rows(rows), alpha), 1 / sizes[rows])

        return _scaled(self._recall_each(names, compute), sizes)

    def _inverse_information(self, solution: Solution) -> Floats:
        variance = self.estimates.variance
        if variance.clusters:
            return solution.inverse_information()
        return variance.identified if variance.scale == 1 else variance.identified / variance.scale

    def _tracer(self, solution: Solution, searches: int) -> Tracer:
        return Tracer(solution, self._inverse_information(solution), searches, self.estimates.options.thread_count)

    def likelihood_errors(self, wanted: Combinations) -> Floats:
        """The standard errors that the likelihood's curvature gives, with no dispersion or clusters."""
        variance = self.estimates.variance
        if not variance.clusters:
            return wanted.errors / math.sqrt(variance.scale)
        errors = model_variance(self._refitting("A profile")).errors(wanted.weights)
        return np.where(np.isfinite(wanted.estimates), errors, np.nan)

    def _profile_limits(self, wanted: Combinations, alpha: float) -> Floats:
        solution, root = self._refitting("A profile interval"), self.critical_root(alpha)
        weights, values, errors = wanted.weights, wanted.estimates, self.likelihood_errors(wanted)
        limits = np.full((len(values), 2), np.nan)
        with Progress("Profiling", "intervals", len(values)) as progress, serial_blas(len(self.estimates.names)):
            if is_traced := can_trace(solution):
                limits = self._tracer(solution, len(values)).limits(weights, values, root, progress.advance)
            for row, side in np.argwhere(np.isnan(limits)).tolist():
                search = partial(profile_limit, solution, weights[row], values[row], errors[row], (-root, root)[side])
                limits[row, side] = self._or_nan(search, weights[[row]]) if weights[row].any() else values[row]
                progress.advance(0 if is_traced else side)
        return limits

    def _or_nan(self, refit: Callable[[], float], weights: Floats) -> float:
        """NaN for a refit that fails, so that the other terms keep their results."""
        try:
            return refit()
        except ConvergenceError:
            warnings.warn(REFIT_FAILED, RuntimeWarning, stacklevel=1)
            kept = self.estimates.kept
            kept[UNCONVERGED] = sorted({*kept.get(UNCONVERGED, ()), *np.flatnonzero(weights.any(axis=0)).tolist()})
            return math.nan

    def _deviance(self, solution: Solution, weights: Floats, values: Floats) -> float:
        if not weights.any():
            return math.nan
        return self._or_nan(lambda: Profile(solution, weights).deviance(values)[0], weights)

    def _deviances(self, weights: Floats, estimates: Floats, values: Floats) -> Floats:
        """The likelihood-ratio statistic of each combination, tested alone."""
        solution, deviances = self._refitting("A likelihood-ratio test"), np.full(len(values), np.nan)
        with serial_blas(len(self.estimates.names)):
            # Modelling Firth's penalty costs as much as one refit.
            if (len(values) > 1 or solution.objective.has_exact_curvature) and can_trace(solution):
                deviances = self._tracer(solution, len(values)).deviances(weights, estimates, values)
            for row in np.flatnonzero(np.isnan(deviances)):
                deviances[row] = self._deviance(solution, weights[[row]], values[[row]])
        return deviances

    def tests(self, wanted: Combinations, values: Floats, method: IntervalMethod) -> tuple[Floats, Floats]:
        """The statistics and p-values of the hypotheses that the combinations equal `values`, one by one.

        The test matches the interval's method: Wald's z or t, or the signed root of the likelihood-ratio statistic.
        """
        gaps = wanted.estimates - values
        if not self.is_profiled(method):
            with np.errstate(invalid="ignore"):  # 0 / 0 for a profile compared with itself
                statistics, corrected = gaps / wanted.errors, (gaps + self.shifts(wanted, method)) / wanted.errors
            nearest = np.clip(0.0, np.minimum(statistics, corrected), np.maximum(statistics, corrected))
            p_values = t_p_values(nearest, wanted.df)
            return statistics, np.full(len(gaps), np.nan) if self.is_withheld(method) else p_values
        self.estimates.options.require("likelihood")
        statistics, scale = np.full(len(values), np.nan), self.estimates.likelihood_scale
        if (is_known := ~np.isnan(gaps)).any():
            (weights, estimates, _, _), held = wanted.rows(is_known), values[is_known]
            names, sizes = _names_and_sizes("of", weights)
            names = [f"deviance at {value:z.12g} {name}" for name, value in zip(names, held / sizes, strict=True)]
            deviances = self._recall_each(
                names, lambda rows: self._deviances(weights[rows], estimates[rows], held[rows])
            )
            statistics[is_known] = np.copysign(np.sqrt(deviances[:, 0] / scale.scale), gaps[is_known])
        return statistics, t_p_values(statistics, np.array(scale.df))

    def test(self, weights: Floats, values: Floats | None, method: TestMethod, default: TestMethod = None) -> Test:
        """Test that weights @ beta equals `values`, or 0. The rows of `weights` must be independent."""
        coefficients, variance = self.estimates.coefficients, self.estimates.variance
        used, values = self.test_method(method), np.zeros(len(weights)) if values is None else values
        used = used and (method or default or used)
        diverges = coefficients.divergent is not None and along(weights, coefficients.divergent).any()
        if used is None or (used == "wald" and diverges):
            return variance.no_test(len(weights))
        if used == "wald":
            return self._noted(self._wald_test(weights, weights @ coefficients.beta - values, method), method)
        solution = self._refitting("A likelihood-ratio test")
        if len(weights) == 1:
            deviance = self._deviances(weights, weights @ coefficients.beta + (math.nan if diverges else 0), values)[0]
        else:
            with serial_blas(len(coefficients.beta)):
                deviance = self._deviance(solution, weights, values)
        scale = self.estimates.likelihood_scale
        test = scale.test(deviance / scale.scale, len(weights))
        if self._allows_for_bias(method):
            test = replace(test, p_value=scale.test(test.statistic / self._inflation(), test.df).p_value)
        return self._noted(test, method)

    def _wald_test(self, weights: Floats, gaps: Floats, method: TestMethod) -> Test:
        """Wald's test. If a combination of the rows is biased, take the larger of the plain and corrected p-values."""
        test_of = partial(self.estimates.variance.wald_test, weights)
        test = test_of(gaps)
        if self._allows_for_bias(method) and test_of(shifts := weights @ self.bias()).statistic > TOLERABLE_BIAS**2:
            return replace(test, p_value=max(test.p_value, test_of(gaps + shifts).p_value))
        return test

    def allowing_for_bias(self, test: Test, weights: Floats, values: Floats | float = 0.0) -> Test:
        """A test of weights @ beta = `values`, with the larger p-value that absorbed effects may call for."""
        return test

    def _noted(self, test: Test, method: TestMethod) -> Test:
        if method == "lr" and self.estimates.variance.clusters:
            return replace(test, note=INDEPENDENT_COUNTS)
        return replace(test, note=ALLOWS_FOR_BIAS) if self._allows_for_bias(method) else test

    def global_tests(self) -> dict[str, Test]:
        """The tests that every coefficient is 0."""
        estimates, rank, variance = self.estimates, self.estimates.rank, self.estimates.variance

        def wald() -> Test:
            if estimates.coefficients.limits is not None or not rank:
                return variance.no_test(rank)
            if self.solution is None or (optimum := self.solution.optimum) is None:
                return self.test(
                    np.delete(np.eye(len(estimates.names)), estimates.coefficients.aliased, 0), None, "wald"
                )
            if variance.clusters:  # the solver's coordinates are well conditioned
                return variance.test_of_theta(np.eye(rank), optimum.theta)
            return variance.test(
                float(optimum.theta @ optimum.evaluation.information @ optimum.theta) / variance.scale, rank
            )

        def score() -> float:
            at_zero = self._refitting("A score test").whole.at_zero
            step = solve(at_zero.information, at_zero.score)
            return math.nan if step is None else float(at_zero.score @ step)

        tests = {"wald": self.recall_test("all coefficients", "wald", wald)}
        if estimates.prefers_likelihood and (peak := estimates.peak) is not None:
            tests = {
                "lr": variance.test(2 * (peak.loglik - peak.null_loglik) / variance.scale, rank),
                **tests,
                "score": variance.test(self.recall("score statistic", score).item() / variance.scale, rank),
            }
        if self.is_withheld(None):
            return {name: replace(test, p_value=math.nan) for name, test in tests.items()}
        return tests

    def table(self, wanted: Combinations, alpha: float, method: IntervalMethod, plus: Any = 0.0) -> dict[str, Floats]:
        """The columns of `contrast`, for the combinations `plus` constants."""
        values, (low, high) = wanted.estimates + plus, self.limits(wanted, alpha, method).T + plus
        statistics, p_values = self.tests(wanted, np.zeros(len(values)) - plus, method)
        words, scale = self.estimates.options.family.words, self.estimates.likelihood_scale
        df = np.full(len(values), scale.df) if self.is_profiled(method) else wanted.df
        with np.errstate(over="ignore"):
            return {
                "estimate": values,
                "std_error": wanted.errors,
                "statistic": statistics,
                "p_value": p_values,
                "conf_low": low,
                "conf_high": high,
                words.ratio_column: np.exp(values),
                f"{words.ratio_initials}_low": np.exp(low),
                f"{words.ratio_initials}_high": np.exp(high),
            } | ({"df": df} if self.estimates.variance.is_estimated else {})


def _names_and_sizes(prefix: str, weights: Floats) -> tuple[list[str], Floats]:
    names, sizes = zip(*map(name_and_size, weights), strict=True)
    return [f"{prefix} {name}" for name in names], np.array(sizes)


def _scaled(limits: Floats, factors: Floats) -> Floats:
    """(m, 2) the limits of a multiple of each combination."""
    return np.where(factors[:, None] < 0, limits[:, ::-1], limits) * factors[:, None]
