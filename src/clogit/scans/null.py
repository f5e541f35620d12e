"""The model of the confounders alone, and each exposure's fit, which starts from it."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats
from clogit.engine.problem import Problem
from clogit.errors import ConvergenceError, DataError
from clogit.inference.combinations import Inference
from clogit.inference.estimates import Estimates, estimate
from clogit.sample.account import Account
from clogit.sample.sample import Sample
from clogit.solve.profile import Profile
from clogit.solve.solution import Solution, solve_problem

# Beside the statuses of a fit's terms, for exposures whose single fit would raise an error.
NO_DATA, INVALID, NOT_CONVERGED = "no_data", "invalid", "not_converged"


class Finding(NamedTuple):
    """One exposure's result. `note` says why there is none."""

    status: str
    estimate: float = math.nan
    std_error: float = math.nan
    p_value: float = math.nan
    note: str = ""


def failure(error: DataError | ConvergenceError) -> Finding:
    return Finding(INVALID if isinstance(error, DataError) else NOT_CONVERGED, note=str(error))


# One record for each exposure: the fields of `Finding`, then the size of its sample.
Findings: TypeAlias = NDArray[np.void]
FINDING_FIELDS = list(Finding._fields)
_RECORD: Any = [
    *zip(FINDING_FIELDS, (object, float, float, float, object), strict=True),
    *((name, np.int64) for name in ("nobs", "cases", "strata")),
]


def blank_findings(exposures: int) -> Findings:
    findings = np.zeros(exposures, _RECORD)
    findings[FINDING_FIELDS] = Finding("finite")
    return findings


def record_size(findings: Findings, positions: list[int], account: Account) -> None:
    findings["nobs"][positions] = account.individuals
    findings["cases"][positions] = account.cases
    findings["strata"][positions] = account.informative_strata


def q_values(p_values: Floats) -> Floats:
    """Benjamini and Hochberg's adjustment, among the p-values that are not NaN."""
    tests = np.count_nonzero(~np.isnan(p_values))
    descending = np.argsort(p_values)[:tests][::-1]  # NaN sorts last
    adjusted = np.full(len(p_values), np.nan)
    adjusted[descending] = np.minimum.accumulate(p_values[descending] * (tests / np.arange(tests, 0, -1)))
    return adjusted


_ONE_CLUSTER = "The clusters cannot tell its standard error, as when one of them alone informs it."


class Start(NamedTuple):
    """Confounders, and their coefficients without any exposure."""

    problem: Problem
    beta: Floats

    def with_exposure(self, name: str, column: NDArray[Any]) -> Start:
        """The exposure comes last, so that it is the column dropped if it is collinear with the others."""
        problem = self.problem
        return Start(problem.with_more([column], [name]), np.append(self.beta, 0))


class Null(NamedTuple):
    """The confounders' fit, with what would slow each exposure's fit taken out once.

    A row that the confounders predict perfectly stays so when an exposure is added or other rows are dropped, and an
    aliased confounder stays aliased. Neither changes a finite estimate for an exposure.

    Attributes:
        sample: The study, whole.
        solution: A fit of all its columns, though perhaps to other rows: see `on_rows_of`.
        core: The rows that are not predicted perfectly, with the columns that they identify. None if no row is left,
            or if the response expands, so that a row may be certain in only some of its copies.
        conditioned: The same in well-conditioned columns. It is `core` itself unless the confounders are nearly
            collinear.
        separates: Whether the confounders predict any row perfectly.
    """

    sample: Sample
    solution: Solution
    core: Start | None
    conditioned: Start | None
    separates: bool

    def on_rows_of(self, subset: Sample, threads: int, *, refit: bool) -> Null:
        """For fewer rows. Without `refit` it is only a place to start from, and may not be at its maximum."""
        core = _core(subset.problem, self.solution)  # not whitened, which would hide a collinearity of these rows only
        if not refit:
            return Null(subset, self.solution, core, core, self.separates)
        if core is None or subset.options.method == "firth":
            return fit_null(subset, subset.problem, threads)
        uncertain = replace(subset.problem, response=core.problem.response)
        rest = fit_null(subset, uncertain, threads, self.solution.coefficients.beta)
        return rest._replace(separates=self.separates or rest.separates)


def fit_null(sample: Sample, problem: Problem, threads: int, start: Floats | None = None) -> Null:
    """`problem` is the sample's, perhaps without rows that are known to be predicted perfectly."""
    solution = solve_problem(problem, threads, firth=sample.options.method == "firth", start=start)
    core, separates = _core(problem, solution), solution.perfect is not None
    if core is None or solution.optimum is None or solution.finite is None or solution.finite.whitening is None:
        return Null(sample, solution, core, core, separates)
    whitened = _whitened(core.problem, solution.finite.whitening)
    return Null(sample, solution, core, Start(whitened, solution.optimum.theta), separates)


def _core(problem: Problem, solution: Solution) -> Start | None:
    if solution.finite is None:
        return None
    if solution.perfect is not None:
        if solution.packed.origins is not None:
            return None
        problem = problem.without_rows(solution.perfect)
        if not problem.strata.informative.any():
            return None
    kept = solution.finite.kept
    return Start(problem.only(kept.tolist()), solution.coefficients.beta[kept])


def _whitened(problem: Problem, whitening: Floats) -> Problem:
    """Centred on a row of each stratum first, so that large common values do not cancel in the product."""
    rows, anchors = problem.strata.with_anchors()
    centred = [np.subtract(column[rows], column[anchors], dtype=np.float64) for column in problem.columns]
    whitened = np.zeros((len(centred), problem.rows))
    whitened[:, rows] = whitening.T @ centred
    return problem.with_columns(list(whitened), problem.names)


def fit_exposure(null: Null, name: str, column: NDArray[Any], test: str | None, threads: int) -> Finding:
    """The exposure's row of the single fit, or the reason that there is no such fit.

    `test` is "wald", "lr", which needs `null` at its maximum, or None for no p-value.
    """
    try:
        fit = _fit(null, name, column, threads)
        coefficients = fit.estimates.coefficients
        value, error, p_value = coefficients.params[-1], fit.estimates.errors()[-1], math.nan
        if test == "wald":
            p_value = fit.tests(fit.terms(slice(-1, None)), np.zeros(1), "wald")[1].item()
        elif test == "lr" and not math.isnan(value):
            p_value = _likelihood_ratio_p_value(fit, null, name, column, threads)
    except (DataError, ConvergenceError) as failed:
        return failure(failed)
    note = _ONE_CLUSTER * bool(math.isfinite(value) and math.isnan(error))
    return Finding(coefficients.status[-1], value, error, p_value, note)


def _likelihood_ratio_p_value(fit: Inference, null: Null, name: str, column: NDArray[Any], threads: int) -> float:
    """Where the estimate is infinite the plain ratio rejects too often, so Firth's penalised one takes its place."""
    (estimates, solution, _), variance = fit, fit.estimates.variance
    assert solution is not None
    if not math.isfinite(estimates.coefficients.params[-1]):
        problem = Start(null.sample.problem, null.solution.coefficients.beta).with_exposure(name, column).problem
        solution = solve_problem(problem, threads, firth=True)
    elif estimates.options.method != "firth":
        return variance.test(2 * (solution.loglik - null.solution.loglik) / variance.scale, 1).p_value
    exposure = np.eye(len(solution.coefficients.beta))[-1:]
    return variance.test(Profile(solution, exposure).deviance(np.zeros(1))[0] / variance.scale, 1).p_value


def _fit(null: Null, name: str, column: NDArray[Any], threads: int) -> Inference:
    """Fit to the null's core, unless only the whole study can say what becomes of this exposure."""
    sample = null.sample

    def fit_from(start: Start) -> tuple[Estimates, Solution]:
        problem, beta = start.with_exposure(name, column)
        return estimate(problem, sample.options, sample.account, sample.clusters, threads, start=beta)

    if null.conditioned is not None:
        is_whitened = null.conditioned is not null.core
        if not null.separates and not is_whitened:
            return Inference(*fit_from(null.conditioned))
        with suppress(ConvergenceError):
            estimates, solution = fit_from(null.conditioned)
            # Rounding in whitened columns can pass for the last trace of a collinear exposure.
            is_in_doubt = is_whitened and solution.whole.whitening is not None
            if np.isfinite(solution.coefficients.params[-1]) and not is_in_doubt:
                return Inference(estimates, solution)
    return Inference(*fit_from(Start(sample.problem, null.solution.coefficients.beta)))
