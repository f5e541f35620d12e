"""Linear combinations of the coefficients: their estimates, errors, intervals and tests."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from clogit.arrays import Bools, Floats
from clogit.errors import ConvergenceError, DataError
from clogit.inference.estimates import Estimates
from clogit.inference.variance import Test, critical_values, t_p_values
from clogit.progress import Progress
from clogit.solve.profile import Profile, profile_limit
from clogit.solve.solution import Coefficients, Solution
from clogit.solve.trace import Tracer, can_trace
from clogit.threads import serial_blas

IntervalMethod: TypeAlias = Literal["wald", "profile"] | None
TestMethod: TypeAlias = Literal["wald", "lr"] | None

CANCELS = 1e-8  # a sum this small beside its parts is 0, within the accuracy of a null space
REFIT_FAILED = (
    "A refit with a term held fixed did not converge, so its p-value or limit is left out. That happens where the "
    "value tried is far from what the data support, or the offset is extreme. "
    'For an approximation use method="wald".'
)


class Combinations(NamedTuple):
    """Row by row, weights @ beta.

    Attributes:
        weights: (m, p).
        estimates: (m,) infinite under separation, and NaN where the data do not say.
        errors: (m,) standard errors, NaN where the estimate is not finite.
        df: (m,) the degrees of freedom of t, which are infinite for the normal distribution.
    """

    weights: Floats
    estimates: Floats
    errors: Floats
    df: Floats


def along(weights: Floats, directions: Floats) -> Floats:
    """weights @ directions, with what merely fails to cancel set to 0."""
    product = weights @ directions
    return np.where(np.abs(product) > CANCELS * (np.abs(weights) @ np.abs(directions)), product, 0.0)


def direction_limits(coefficients: Coefficients) -> Floats:
    """How far the fit goes along each divergent direction. Each is 1 at its last column, and 0 at the others' last."""
    assert coefficients.divergent is not None and coefficients.limits is not None
    return coefficients.limits[[np.flatnonzero(direction)[-1] for direction in coefficients.divergent.T]]


def divergent_part(coefficients: Coefficients, slopes: Floats) -> Floats:
    """0, +inf, -inf or NaN for each row of `slopes` (m, q), its rates along the divergent directions."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.where(slopes != 0, slopes * direction_limits(coefficients), 0.0).sum(axis=1))


def is_unidentified(coefficients: Coefficients, weights: Floats) -> Bools:
    """Whether each row gives an aliased term a weight that its other weights do not make up for."""
    involves = weights[:, coefficients.aliased] != 0
    return np.asarray((involves & (along(weights, coefficients.aliases) != 0)).any(axis=1))


def _or_nan(refit: Callable[[], float]) -> float:
    """One refit that fails should not take the other terms' results with it."""
    try:
        return refit()
    except ConvergenceError:
        warnings.warn(REFIT_FAILED, RuntimeWarning, stacklevel=1)
        return math.nan


class Inference(NamedTuple):
    """Tests and intervals for combinations, each by the method that the fit calls for.

    Attributes:
        estimates: The fit.
        solution: For refits. None in a fit that was pickled, or made on a cluster.
    """

    estimates: Estimates
    solution: Solution | None

    def lacks_rows(self, purpose: str, *, has_wald: bool = False) -> DataError:
        remedy = (
            "a Dask fit leaves on the workers. Call .compute() on the frame, or on part of it, and fit that"
            if "dask" in self.estimates.options.features
            else "a pickled fit leaves out. Ask for it before pickling, or fit again"
        )
        instead = ' Or pass method="wald", which needs no rows.' * has_wald
        return DataError(f"{purpose} needs the study's rows, which {remedy}.{instead}")

    def _refitting(self, purpose: str) -> Solution:
        self.estimates.options.require("likelihood")
        if self.solution is None:
            raise self.lacks_rows(purpose, has_wald=True)
        return self.solution

    def terms(self, chosen: slice = slice(None)) -> Combinations:
        """Each coefficient alone."""
        estimates = self.estimates
        weights = np.eye(len(estimates.names))[chosen]
        return self._with_df(weights, estimates.coefficients.params[chosen], estimates.errors()[chosen])

    def _with_df(self, weights: Floats, values: Floats, errors: Floats) -> Combinations:
        errors, df = np.where(np.isfinite(values), errors, np.nan), self.estimates.variance.degrees_of_freedom(weights)
        return Combinations(weights, values, errors, df if self.estimates.has_likelihood else df + 0 * errors)

    def identified(self, weights: Floats) -> Floats:
        """The same combinations with no weight on aliased terms, which are 0. Refuses one that needs such a term."""
        coefficients = self.estimates.coefficients
        if (unidentified := is_unidentified(coefficients, weights)).any():
            needed = [self.estimates.names[j] for j in coefficients.aliased if weights[unidentified, j].any()]
            raise DataError(
                f"This needs the effect of {', '.join(needed)}, which these strata do not identify (see the summary). "
                "Leave that term unchanged."
            )
        weights = weights.copy()
        weights[:, coefficients.aliased] = 0.0
        return weights

    def combine(self, weights: Floats) -> Combinations:
        """Where the rows are at hand, the cone of separating directions settles a sign that seems to be open."""
        weights, coefficients = self.identified(weights), self.estimates.coefficients
        values = weights @ coefficients.beta
        if coefficients.divergent is not None and coefficients.limits is not None:
            far = divergent_part(coefficients, along(weights, coefficients.divergent))
            # Where the directions leave the sign open, that of a lone diverging term is still known.
            diverging = np.where(coefficients.limits != 0, weights, 0.0)
            for row in np.flatnonzero(np.count_nonzero(diverging, axis=1) == 1):
                j = np.flatnonzero(diverging[row])[0]
                far[row] = diverging[row, j] * coefficients.limits[j]
            is_open = np.isnan(far) & (np.count_nonzero(diverging, axis=1) > 1)
            if is_open.any() and self.solution is not None and self.solution.recession is not None:
                far[is_open] = self.solution.recession.limits(weights[is_open])
            values = values + far
        return self._with_df(weights, values, self.estimates.variance.errors(weights))

    def is_profiled(self, method: IntervalMethod) -> bool:
        """Whether finite terms get profile intervals and likelihood-ratio p-values, rather than Wald's."""
        return method == "profile" or (method is None and self.estimates.options.method == "firth")

    def critical_root(self, alpha: float) -> float:
        """The root of the deviance at a profile limit."""
        variance = self.estimates.variance
        return critical_values(alpha, np.array(variance.df)).item() * math.sqrt(variance.scale)

    def limits(self, wanted: Combinations, alpha: float, method: IntervalMethod) -> Floats:
        """(m, 2). By default Wald's, but profile limits for Firth's fit and for an infinite estimate."""
        if method not in (None, "wald", "profile"):
            raise DataError(f"method must be 'wald' or 'profile', not {method!r}. For a bootstrap, call bootstrap().")
        margins = np.where(wanted.errors == 0, 0.0, critical_values(alpha, wanted.df) * wanted.errors)
        limits = np.column_stack([wanted.estimates - margins, wanted.estimates + margins])
        can_bound = method is None and self.estimates.has_likelihood and self.solution is not None
        profiled: Bools = np.isinf(wanted.estimates) & can_bound
        if self.is_profiled(method):
            self.estimates.options.require("likelihood")
            profiled = ~np.isnan(wanted.estimates)
        if profiled.any():
            limits[profiled] = self._profile_limits(Combinations(*(part[profiled] for part in wanted)), alpha)
        return limits

    def _tracer(self, solution: Solution, searches: int) -> Tracer:
        variance = self.estimates.variance
        covariance = variance.identified if variance.scale == 1 else variance.identified / variance.scale
        return Tracer(solution, covariance, searches, self.estimates.options.thread_count)

    def _profile_limits(self, wanted: Combinations, alpha: float) -> Floats:
        solution, root = self._refitting("A profile interval"), self.critical_root(alpha)
        weights, values, errors, _ = wanted
        unscaled, limits = errors / math.sqrt(self.estimates.variance.scale), np.full((len(values), 2), np.nan)
        with Progress("Profiling", "intervals", len(values)) as progress, serial_blas(len(self.estimates.names)):
            if is_traced := can_trace(solution):
                limits = self._tracer(solution, len(values)).limits(weights, values, root, progress.advance)
            for row, side in np.argwhere(np.isnan(limits)).tolist():
                search = partial(profile_limit, solution, weights[row], values[row], unscaled[row], (-root, root)[side])
                limits[row, side] = _or_nan(search) if weights[row].any() else values[row]
                progress.advance(0 if is_traced else side)
        return limits

    def _deviance(self, solution: Solution, weights: Floats, values: Floats) -> float:
        return _or_nan(lambda: Profile(solution, weights).deviance(values)[0]) if weights.any() else math.nan

    def _deviances(self, weights: Floats, estimates: Floats, values: Floats) -> Floats:
        """For each row alone."""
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
        if self.is_profiled(method):
            statistics = np.full(len(values), np.nan)
            if len(rows := np.flatnonzero(~np.isnan(gaps))):
                deviances = self._deviances(wanted.weights[rows], wanted.estimates[rows], values[rows])
                statistics[rows] = np.copysign(np.sqrt(deviances / self.estimates.variance.scale), gaps[rows])
        else:
            with np.errstate(invalid="ignore"):  # 0 / 0 for a profile compared with itself
                statistics = gaps / wanted.errors
        return statistics, t_p_values(statistics, wanted.df)

    def test(self, weights: Floats, values: Floats, method: TestMethod) -> Test:
        """That independent rows of weights @ beta equal `values`. By default by the likelihood ratio, if any."""
        if method not in (None, "wald", "lr"):
            raise DataError(f"method must be 'wald' or 'lr', not {method!r}.")
        coefficients, variance = self.estimates.coefficients, self.estimates.variance
        if method == "wald" or (method is None and not self.estimates.has_likelihood):
            if coefficients.divergent is not None and along(weights, coefficients.divergent).any():
                return variance.no_test(len(weights))
            return variance.wald_test(weights, weights @ coefficients.beta - values)
        solution = self._refitting("A likelihood-ratio test")
        if len(weights) == 1:
            diverges = coefficients.divergent is not None and along(weights, coefficients.divergent).any()
            deviance = self._deviances(weights, weights @ coefficients.beta + (math.nan if diverges else 0), values)[0]
        else:
            with serial_blas(len(coefficients.beta)):
                deviance = self._deviance(solution, weights, values)
        return variance.test(deviance / variance.scale, len(weights))

    def table(self, wanted: Combinations, constants: Floats, alpha: float, method: IntervalMethod) -> dict[str, Floats]:
        """The columns of `contrast`, for the combinations plus `constants`."""
        values, (low, high) = wanted.estimates + constants, self.limits(wanted, alpha, method).T + constants
        statistics, p_values = self.tests(wanted, -constants, method)
        words = self.estimates.options.family.words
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
            } | ({"df": wanted.df} if self.estimates.variance.is_estimated else {})
