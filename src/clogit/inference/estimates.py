"""The numbers of a fit, with none of its rows, and the one way to get them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from clogit.arrays import Floats
from clogit.engine.objective import Evaluation
from clogit.engine.packed import Packed
from clogit.engine.problem import Problem
from clogit.inference.clustered import cluster_variance
from clogit.inference.variance import Test, Variance, model_variance
from clogit.sample.account import Account, LevelCounts
from clogit.sample.family import Dispersion
from clogit.sample.options import Options
from clogit.sample.weights import Clusters
from clogit.solve.linalg import solve
from clogit.solve.newton import Optimum
from clogit.solve.solution import Coefficients, Solution, solve_problem


@dataclass(frozen=True, slots=True)
class Estimates:
    """Plain data: all that tables, Wald tests and predictions need.

    Attributes:
        names: The coefficients'.
        options: What the fit was made with, without any arrays.
        account: What became of the data.
        coefficients: Their values, aliases and limits.
        variance: Their covariance and reference distribution.
        loglik: The maximum, or the supremum under separation.
        null_loglik: The same objective with every coefficient 0.
        at_zero: The unpenalised likelihood at zero, in the solver's coordinates.
        optimum: The maximum in those coordinates. None under separation.
        null_fingerprint: As in `IdentifiedModel`.
        dispersion: If the family has one.
        perfect: The rows that are predicted perfectly, and the strata that hold them, with `stratum_counts` applied.
        common_count: The greatest common divisor of the counts.
        data_notes: What a reader must know of the data.
        level_counts: By factor. None while the rows are at hand to count them from.
    """

    names: tuple[str, ...]
    options: Options
    account: Account
    coefficients: Coefficients
    variance: Variance
    loglik: float
    null_loglik: float
    at_zero: Evaluation
    optimum: Optimum | None
    null_fingerprint: Evaluation
    dispersion: Dispersion | None = None
    perfect: tuple[int, int] = (0, 0)
    common_count: int = 1
    data_notes: Sequence[str] = ()
    level_counts: Mapping[str, LevelCounts] | None = None

    @property
    def rank(self) -> int:
        return len(self.at_zero.score)

    @property
    def has_likelihood(self) -> bool:
        """Whether likelihood-ratio tests and profile intervals hold."""
        return self.options.supports("likelihood")

    def errors(self) -> Floats:
        """NaN for a term that is not finite."""
        variances, coefficients = self.variance.covariance.diagonal(), self.coefficients
        return np.sqrt(
            variances if coefficients.is_regular else np.where(np.isfinite(coefficients.params), variances, np.nan)
        )

    def global_tests(self) -> dict[str, Test]:
        """That every coefficient is 0. They are computed in the solver's coordinates, which are well conditioned."""
        rank, variance, optimum = self.rank, self.variance, self.optimum
        if optimum is None:
            wald = variance.no_test(rank)
        elif not variance.clusters:
            wald = variance.test(
                float(optimum.theta @ optimum.evaluation.information @ optimum.theta) / variance.scale, rank
            )
        else:
            wald = variance.test_of_theta(np.eye(rank), optimum.theta)
        if not self.has_likelihood:
            return {"wald": wald}
        step = solve(self.at_zero.information, self.at_zero.score)
        return {
            "lr": variance.test(2 * (self.loglik - self.null_loglik) / variance.scale, rank),
            "wald": wald,
            "score": variance.test(
                math.nan if step is None else float(self.at_zero.score @ step) / variance.scale, rank
            ),
        }


def estimate(
    problem: Problem,
    options: Options,
    account: Account,
    clusters: Clusters | None,
    threads: int,
    *,
    start: Floats | None = None,
    packed: Packed | None = None,
    on_pass: Callable[[], None] | None = None,
    **facts: Any,
) -> tuple[Estimates, Solution]:
    """Maximise as `solve_problem` does, and estimate the variance. `facts` are further fields of `Estimates`."""
    firth = options.method == "firth"
    solution = solve_problem(problem, threads, firth=firth, start=start, packed=packed, on_pass=on_pass)
    if (perfect := solution.perfect) is not None:
        is_involved = np.bincount(problem.strata.of_row[perfect], minlength=len(problem.strata.sizes)) > 0
        copies = problem.stratum_weights if options.stratum_counts is not None else None
        facts["perfect"] = int(perfect.sum()), int(is_involved.sum() if copies is None else copies @ is_involved)
    sandwich = None if clusters is None else cluster_variance(solution, clusters, threads)
    constant = options.family.loglik_constant(problem)
    return estimates_of(solution, problem.names, options, account, sandwich, constant, **facts), solution


def estimates_of(
    solution: Solution,
    names: tuple[str, ...],
    options: Options,
    account: Account,
    sandwich: Variance | None,
    loglik_constant: float,
    **facts: Any,
) -> Estimates:
    """For a solution, wherever its rows are. The variance is the family's own unless a `sandwich` is given."""
    family = options.family
    dispersion = family.dispersion(solution)
    if dispersion is not None and sandwich is None:
        facts["data_notes"] = [*facts.get("data_notes", ()), *family.dispersion_notes(dispersion)]
    return Estimates(
        names,
        options.without_arrays,
        account,
        solution.coefficients,
        model_variance(solution, dispersion if family.is_quasi else None) if sandwich is None else sandwich,
        solution.loglik + loglik_constant,
        solution.null_loglik + loglik_constant,
        solution.whole.at_zero,
        solution.optimum if solution.perfect is None else None,
        solution.whole.null_fingerprint,
        dispersion,
        **facts,
    )
