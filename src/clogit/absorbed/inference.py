"""Tests and intervals beside absorbed effects. Thin levels bias the estimates however many of them there are."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from clogit.absorbed.bias import level_cumulant
from clogit.absorbed.solution import Maximum
from clogit.arrays import Floats
from clogit.errors import ConvergenceError
from clogit.inference.combinations import (
    ALLOWS_FOR_BIAS,
    BIAS,
    TOLERABLE_BIAS,
    Combinations,
    Inference,
    IntervalMethod,
    TestMethod,
)
from clogit.inference.variance import FTest, Test, chi_square_test, f_test
from clogit.solve.bias import bias_shift
from clogit.solve.linalg import solve
from clogit.threads import SERIAL_BLAS

# Levels that inflate an estimate by this share inflate its spread too, so that a test of 5% has a size of about 6%.
_TOLERABLE_INFLATION = 0.075
_NEGLIGIBLE_BIAS = 0.1  # standard errors


def allowance(shifts: Floats, estimates: Floats, errors: Floats) -> Floats:
    """The multiple of each first-order correction that the default limits take in.

    A large study's bias can be many standard errors, and so can the first order's own error. So the part past
    `TOLERABLE_BIAS` is doubled. The largest bias in simulations was 1.3 times the first order.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        sizes = np.abs(shifts) / errors
        is_inflated = (np.abs(shifts) > _TOLERABLE_INFLATION * np.abs(estimates)) & (sizes > _NEGLIGIBLE_BIAS)
        return np.where(sizes > TOLERABLE_BIAS, 2 - TOLERABLE_BIAS / sizes, 1.0 * is_inflated)


class AbsorbedInference(Inference):
    """Its bias includes the levels' part, and its null model has the levels."""

    maximum: Maximum | None = None

    def bias(self) -> Floats:
        def compute() -> Floats:
            solution, peak = self.solution, self.estimates.peak
            assert self.maximum is not None and solution is not None and solution.finite is not None
            # Overdispersion makes the levels' estimates vary more, whether or not the variance is scaled by it.
            scale = np.nan_to_num(peak.dispersion.value, nan=1.0) if peak and peak.dispersion else 1.0
            scale = scale if self.estimates.options.family.is_quasi else max(scale, 1.0)
            inverse = solution.inverse_information()
            with SERIAL_BLAS:
                of_levels = solution.finite.beta(inverse @ level_cumulant(self.maximum)) * (scale / 2)
            return of_levels + bias_shift(solution, inverse * self.estimates.likelihood_scale.scale)

        return self.recall(BIAS, compute)

    def shifts(self, wanted: Combinations, method: IntervalMethod) -> Floats:
        if method is not None:
            return np.zeros(len(wanted.errors))
        shifts = wanted.weights @ self.bias()
        return np.asarray(shifts * allowance(shifts, wanted.estimates, wanted.errors))

    def _allows_for_bias(self, method: TestMethod) -> bool:
        beta = self.estimates.coefficients.beta
        return method is None and bool(allowance(self.bias(), beta, self.estimates.errors()).any())

    def allowing_for_bias(self, test: Test, weights: Floats, values: Floats | float = 0.0) -> Test:
        """The p-value is that of a statistic which has shrunk as Wald's can, between the estimate and its allowance."""
        estimates = self.estimates
        if not (len(weights) and math.isfinite(test.statistic) and self._allows_for_bias(None)):
            return test
        if np.isnan(self.combine(weights).errors).any():
            return test
        found = weights @ estimates.coefficients.beta
        vectors = np.column_stack([weights @ self.bias(), found, found - values])
        if (solved := solve(estimates.variance.of(weights), vectors)) is None:
            return test
        (of_shift, _, along), (_, of_estimate, _), (_, _, of_gap) = (vectors.T @ solved).tolist()
        if not (most := allowance(np.sqrt(of_shift), np.sqrt(of_estimate), np.ones(1)).item()) or along >= 0:
            return test
        moved = min(most, -along / of_shift)
        share = max(1 + moved * (2 * along + moved * of_shift) / of_gap, 0.0)
        if isinstance(test, FTest):
            shrunk: Test = f_test(share * test.statistic, test.df, share * test.f_statistic, test.df_denominator)
        else:
            shrunk = chi_square_test(share * test.statistic, test.df)
        return replace(test, p_value=max(test.p_value, shrunk.p_value), note=test.note or ALLOWS_FOR_BIAS)

    def test(self, weights: Floats, values: Floats | None, method: TestMethod, default: TestMethod = None) -> Test:
        test = super().test(weights, values, method, default)
        return test if method else self.allowing_for_bias(test, weights, 0.0 if values is None else values)

    def null_model(self) -> Floats:
        """The log-likelihood with the levels alone, and the score statistic there."""

        def compute() -> list[float]:
            solution, peak = self.solution, self.estimates.peak
            assert solution is not None and peak is not None
            try:
                with SERIAL_BLAS:
                    loglik, score, information = solution.objective(np.zeros(len(solution.whole.kept)))
            except ConvergenceError:
                return [np.nan, np.nan]
            step = solve(information, score)
            return [peak.loglik + (loglik - solution.loglik), np.nan if step is None else float(score @ step)]

        return self.recall("null model", compute)

    def global_tests(self) -> dict[str, Test]:
        estimates, _ = self.estimates, self.bias()  # which is then kept for the plain tests too
        if estimates.prefers_likelihood and estimates.peak is not None:
            loglik, statistic = self.null_model().tolist()
            estimates.kept["score statistic"] = [statistic]
            estimates = replace(estimates, peak=estimates.peak._replace(null_loglik=loglik))
        tests = Inference(estimates, self.solution).global_tests()
        weights = np.delete(np.eye(len(estimates.names)), estimates.coefficients.aliased, 0)
        return {name: self.allowing_for_bias(test, weights) for name, test in tests.items()}
