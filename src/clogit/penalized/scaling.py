"""A problem made ready for the elastic net: confounders settled, columns scaled, and the way back to their units."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.held_out import stratum_copies
from clogit.penalized.wide import StandardisedColumns, standardised_columns
from clogit.solve.solution import Coefficients, Solution, solve_problem

MAX_CANDIDATES = 100_000
MAX_CELLS = 1_000_000_000  # rows times columns, each of which takes 12 bytes


class Confounders(NamedTuple):
    """The fit of the unpenalised columns alone. No penalty can stop them from separating, so that is settled here.

    Attributes:
        columns: Their positions.
        solution: Their fit, or None if there are none.
    """

    columns: Ints
    solution: Solution | None

    @property
    def perfect(self) -> Bools | None:
        """(rows,) the rows that they predict perfectly, if any."""
        return None if self.solution is None else self.solution.perfect

    @property
    def rank(self) -> int:
        return 0 if self.solution is None else len(self.solution.whole.kept)

    def coefficients(self, beta: Floats) -> Coefficients:
        """The penalised solution `beta`, with the confounders that are aliased or diverge."""
        if self.solution is None:
            return Coefficients(beta, np.empty((len(beta), 0)))

        def embed(values: Floats) -> Floats:
            whole = np.zeros((len(beta), *values.shape[1:]))
            whole[self.columns] = values
            return whole

        _, aliases, divergent, limits = self.solution.coefficients
        if divergent is None or limits is None:
            return Coefficients(beta, embed(aliases))
        return Coefficients(beta, embed(aliases), embed(divergent), embed(limits))


def fit_confounders(problem: Problem, columns: Ints, threads: int) -> Confounders:
    if not len(columns):
        return Confounders(columns, None)
    alone = problem.only(columns.tolist())
    solution = solve_problem(alone, threads)
    if solution.finite is None:
        raise DataError(
            f"The unpenalised terms ({', '.join(alone.names)}) predict every outcome perfectly, which leaves nothing "
            "for the others to explain. Penalise them too, or use fewer."
        )
    return Confounders(columns, solution)


def individuals(problem: Problem) -> float:
    """The n that divides the log-likelihood."""
    return float((stratum_copies(problem) * problem.strata.members).sum())


def null_curvature(problem: Problem) -> float:
    """About the information at zero of a standardised column, for each individual."""
    cases, controls = problem.strata.cases, problem.strata.controls
    total = (stratum_copies(problem) * cases * controls / np.maximum(cases + controls - 1, 1)).sum()
    return float(total) / individuals(problem)


@dataclass(frozen=True)
class ElasticNet:
    """The objective in coordinates theta, in which every column has a similar curvature.

    Attributes:
        problem: The rows that the confounders do not predict perfectly.
        individuals: The n of the objective, which counts those rows too.
        columns: The design for theta. The confounders are whitened, and those not identified are 0.
        confounders: The unpenalised columns.
        spreads: (p,) a penalised column's theta over its beta; 0 if it is constant within strata.
        scales: (p,) what multiplies beta in the penalty.
        whitening: (confounders, confounders) their beta = whitening @ theta.
        start: (p,) theta under an infinite penalty.
    """

    problem: Problem
    individuals: float
    columns: StandardisedColumns
    confounders: Confounders
    spreads: Floats
    scales: Floats
    whitening: Floats
    start: Floats

    @property
    def penalty_factors(self) -> Floats:
        """(p,) what multiplies theta in the penalty."""
        penalty_factors = np.divide(self.scales, self.spreads, out=np.ones(len(self.scales)), where=self.spreads > 0)
        penalty_factors[self.confounders.columns] = 0.0
        return penalty_factors

    def beta(self, theta: Floats) -> Floats:
        """A point that predicts as the fit does, in the columns' own units."""
        beta = theta / np.where(self.spreads > 0, self.spreads, np.inf)
        beta[self.confounders.columns] = self.whitening @ theta[self.confounders.columns]
        return beta


def scaled_net(problem: Problem, confounders: Confounders, scales: Floats | None, threads: int) -> ElasticNet:
    """`scales` defaults to the standard deviations within strata."""
    total = individuals(problem)
    if confounders.perfect is not None:
        scales = standardised_columns(problem, threads)[1] if scales is None else scales
        problem = problem.without_rows(confounders.perfect)
    columns, spreads = standardised_columns(problem, threads)
    free, start = confounders.columns, np.zeros(len(spreads))
    whitening = np.zeros((len(free), len(free)))
    if (fit := confounders.solution) is not None and fit.finite is not None and fit.optimum is not None:
        root = np.linalg.cholesky(fit.finite.null_information / (individuals(problem) * null_curvature(problem)))
        whitening[:, : len(root)] = np.linalg.solve(root, fit.finite.basis.T).T
        start[free[: len(root)]] = root.T @ fit.optimum.theta
        columns.exact[free] = np.einsum("jk,jsl->ksl", spreads[free, None] * whitening, columns.exact[free])
    return ElasticNet(
        problem, total, columns, confounders, spreads, spreads if scales is None else scales, whitening, start
    )


def elastic_net(problem: Problem, unpenalised: Ints, standardise: bool, threads: int) -> ElasticNet:
    """The elastic net of a whole study."""
    if (cells := len(problem.columns) * int(problem.strata.sizes[problem.strata.informative].sum())) > MAX_CELLS:
        raise DataError(
            f"The design has {cells:,} values in informative strata, and the elastic net's limit is {MAX_CELLS:,}. "
            "Check that no identifier is used as a factor, or screen the candidates with clogit.scan."
        )
    scales = None if standardise else np.ones(len(problem.columns))
    return scaled_net(problem, fit_confounders(problem, unpenalised, threads), scales, threads)
