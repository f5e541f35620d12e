"""The numbers of a fit, with none of its rows, and the one way to get them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.objective import Evaluation
from clogit.engine.packed import Packed
from clogit.engine.problem import Problem
from clogit.inference.clustered import cluster_variance
from clogit.inference.variance import Variance, model_variance
from clogit.progress import Progress
from clogit.sample.account import Account
from clogit.sample.family import Dispersion
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.sample.weights import Clusters
from clogit.solve.solution import Coefficients, Solution, solve_problem


class Peak(NamedTuple):
    """The maximum of one conditional or unconditional likelihood.

    Attributes:
        loglik: Its height, or the supremum under separation.
        null_loglik: The same objective with every coefficient 0.
        fingerprint: As `IdentifiedModel.null_fingerprint`. Fits to the same rows share it.
        dispersion: If the family has one.
    """

    loglik: float
    null_loglik: float
    fingerprint: Evaluation
    dispersion: Dispersion | None = None


class StudyFacts(NamedTuple):
    """What every fit to one sample has in common.

    Attributes:
        account: What became of the data.
        common_count: The greatest common divisor of the counts.
        notes: What a reader must know of the data.
        perfect: The rows that are predicted perfectly, and the strata that hold them, with `stratum_counts` applied.
    """

    account: Account
    common_count: int = 1
    notes: Sequence[str] = ()
    perfect: tuple[int, int] = (0, 0)


@dataclass(frozen=True, slots=True)
class Estimates:
    """Plain data, with none of the rows: all that tables, Wald tests and predictions need.

    Attributes:
        names: The coefficients' names.
        options: What the fit was made with, without any arrays.
        facts: The account of the data.
        coefficients: Their values, aliases and limits.
        variance: Their covariance and reference distribution.
        peak: None where the estimates are no such maximum, as for a mixed or a pooled fit.
        kept: Results that needed the rows or the clusters, by name. A pickled or saved fit gives them again.
    """

    names: tuple[str, ...]
    options: Options
    facts: StudyFacts
    coefficients: Coefficients
    variance: Variance
    peak: Peak | None = None
    kept: dict[str, Sequence[float]] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return len(self.names) - len(self.coefficients.aliases.T)

    @property
    def has_likelihood(self) -> bool:
        """Whether likelihood-ratio tests and profile intervals can be asked for."""
        return self.options.supports("likelihood")

    @property
    def prefers_likelihood(self) -> bool:
        """Whether a default test is the likelihood ratio's. Under default clusters it must be asked for by name."""
        return self.has_likelihood and not self.variance.clusters

    @property
    def likelihood_scale(self) -> Variance:
        """The `scale` and `df` of the likelihood's own tests, which take no account of clusters."""
        dispersion = self.options.scaling(self.peak and self.peak.dispersion)
        no_covariance = np.empty((0, 0))
        return Variance(no_covariance, None, dispersion.df, dispersion.value) if dispersion else Variance(no_covariance)

    def errors(self, columns: Ints | None = None) -> Floats:
        """The standard errors of these coefficients, or of all. NaN for one that is not finite."""
        columns = np.arange(len(self.names)) if columns is None else columns
        errors, coefficients = self.variance.coefficient_errors(columns), self.coefficients
        return (
            errors if coefficients.is_regular else np.where(np.isfinite(coefficients.params[columns]), errors, np.nan)
        )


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
    common_count: int = 1,
    notes: Sequence[str] = (),
) -> tuple[Estimates, Solution]:
    """Maximise as `solve_problem` does, and estimate the variance."""
    firth = options.method == "firth"
    solution = solve_problem(problem, threads, firth=firth, start=start, packed=packed, on_pass=on_pass)
    facts = StudyFacts(account, common_count, notes)
    if (perfect := solution.perfect) is not None:
        is_involved = np.bincount(problem.strata.of_row[perfect], minlength=len(problem.strata.sizes)) > 0
        copies = problem.stratum_weights if options.stratum_counts is not None else None
        strata = is_involved.sum() if copies is None else copies @ is_involved
        facts = facts._replace(perfect=(int(perfect.sum()), int(strata)))
    sandwich = None if clusters is None else cluster_variance(solution, clusters, threads)
    constant = options.family.loglik_constant(problem)
    return estimates_of(solution, problem.coefficient_names, options, facts, sandwich, constant), solution


def estimate_sample(sample: Sample, packed: Packed | None = None) -> tuple[Estimates, Solution]:
    """`estimate` with the sample's own options and clusters. `packed` is its packing, if that is at hand."""
    options = sample.options
    with Progress("Fitting", "passes") as progress:
        return estimate(
            sample.problem,
            options,
            sample.account,
            sample.clusters,
            options.thread_count,
            packed=packed,
            on_pass=progress.advance,
            common_count=sample.common_count(),
            notes=sample.notes,
        )


def estimates_of(
    solution: Solution,
    names: tuple[str, ...],
    options: Options,
    facts: StudyFacts,
    sandwich: Variance | None,
    loglik_constant: float,
) -> Estimates:
    """For a solution, wherever its rows are. The variance is the family's own unless a `sandwich` is given."""
    dispersion = options.family.dispersion(solution)
    variance = sandwich or model_variance(solution, options.scaling(dispersion))
    logliks = solution.loglik + loglik_constant, solution.null_loglik + loglik_constant
    peak = Peak(*logliks, solution.whole.null_fingerprint, dispersion)
    return Estimates(names, options.without_arrays, facts, solution.coefficients, variance, peak)
