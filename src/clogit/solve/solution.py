"""From a problem to its solution: pack, identify, maximise, and certify or find the limit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats
from clogit.engine import by_row
from clogit.engine.objective import Objective
from clogit.engine.packed import Packed
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.errors import ConvergenceError, DataError
from clogit.solve.firth import Penalised, highest
from clogit.solve.linalg import inverse
from clogit.solve.newton import Optimum, maximise
from clogit.solve.rank import IdentifiedModel, identify
from clogit.solve.separation import PartialFit, Recession, Separation, fit_model, is_certified, settle
from clogit.threads import serial_blas

# Beyond this a column's square, or Firth's cube, overflows or underflows.
_LARGEST_SCALE = 1e80


class Coefficients(NamedTuple):
    """Where a fit ended, in the columns' own units. It is all that a prediction needs.

    Attributes:
        beta: (p,) a point that predicts as the fit does wherever its predictions are not certain. Entries of terms
            that are not finite have no meaning alone.
        aliases: (p, a) the null space of the design, as `IdentifiedModel.null_space`.
        divergent: (p, q) further directions that separation leaves free.
        limits: (p,) +inf, -inf or NaN for a term that diverges, else 0. None without separation.
    """

    beta: Floats
    aliases: Floats
    divergent: Floats | None = None
    limits: Floats | None = None

    @property
    def aliased(self) -> list[int]:
        """The dropped column of each alias: the last that it involves."""
        return [int(np.flatnonzero(direction)[-1]) for direction in self.aliases.T]

    @property
    def is_regular(self) -> bool:
        return self.limits is None and not self.aliases.size

    @property
    def params(self) -> Floats:
        params = self.beta.copy() if self.limits is None else np.where(self.limits == 0, self.beta, self.limits)
        if self.aliases.size:
            params[self.aliased] = np.nan
        return params

    @property
    def status(self) -> list[str]:
        aliased = set(self.aliased)
        return [
            "aliased" if j in aliased else "undetermined" if np.isnan(b) else "infinite" if np.isinf(b) else "finite"
            for j, b in enumerate(self.params.tolist())
        ]


class Solution(NamedTuple):
    """A maximum or its limit, with the packed data that refits and diagnostics reuse.

    Attributes:
        coefficients: Where it is.
        loglik: Its height.
        null_loglik: The same objective at zero.
        packed: The problem, as it was packed.
        whole: The model of all rows.
        objective: What was maximised, in the coordinates of `whole`.
        finite: The model of the rows that are not predicted perfectly: `whole` without separation, None with no rows.
        optimum: The maximum of `finite`.
        perfect: (rows,) the rows that are predicted perfectly, or None without separation. Where the response
            expands, those of which any copy is.
        lesser_peaks: The other maxima of Firth's objective.
        perfect_copies: `perfect` for the rows of `Problem.expanded`, which a refit may leave out.
        recession: Under separation, the directions that lead to the limit.
    """

    coefficients: Coefficients
    loglik: float
    null_loglik: float
    packed: Packed
    whole: IdentifiedModel
    objective: Objective
    finite: IdentifiedModel | None
    optimum: Optimum | None
    perfect: Bools | None = None
    lesser_peaks: Sequence[Optimum] = ()
    perfect_copies: Bools | None = None
    recession: Recession | None = None

    def at_optimum(self) -> tuple[Packed, Floats] | None:
        """The rows that are not predicted perfectly, if there are any, and their packed columns' coefficients."""
        if self.finite is None or self.optimum is None:
            return None
        likelihood = self.finite.likelihood
        return likelihood.packed, likelihood.coefficients(self.optimum.theta)

    def residuals(self, rows: int) -> Floats:
        """(rows,) observed less expected outcomes, without stratum weights."""
        if (point := self.at_optimum()) is None:
            return np.zeros(rows)
        if (origins := self.packed.origins) is None:
            return by_row.residuals(*point, rows)
        return by_row.summed(by_row.residuals(*point, len(origins.row)), origins.row, rows)

    def inverse_information(self) -> Floats:
        """In the coordinates of `finite`."""
        with serial_blas(len(self.coefficients.beta)):
            covariance = np.empty((0, 0)) if self.optimum is None else inverse(self.optimum.evaluation.information)
        if covariance is None:
            raise ConvergenceError(
                "The information at the maximum is singular, so there are no standard errors. Look for extreme values "
                "in the covariates or the offset."
            )
        return covariance

    @property
    def basis(self) -> Floats | None:
        """(p, rank) such that beta = basis @ theta in those coordinates, or None if theta is beta."""
        if self.finite is None:
            return np.empty((len(self.coefficients.beta), 0))
        return None if self.finite.is_plain else self.finite.basis

    def unit_scores(self, strata: int) -> tuple[Floats, Floats]:
        """Each stratum's score (strata, rank) in those coordinates, and its leverage. Both are without its weight."""
        if self.finite is None or (point := self.at_optimum()) is None or not len(self.finite.kept):
            return np.zeros((strata, 0)), np.zeros(strata)
        likelihood, origins = self.finite.likelihood, self.packed.origins
        packed = strata if origins is None else len(origins.stratum)
        leverages = by_row.stratum_traces(*point, likelihood.embed(self.inverse_information()), packed)
        scores = by_row.stratum_scores(*point, packed)[:, likelihood.free]
        if origins is None:
            return scores, leverages
        return by_row.summed(scores, origins.stratum, strata), by_row.summed(leverages, origins.stratum, strata)


def solve_problem(
    problem: Problem,
    threads: int,
    *,
    firth: bool = False,
    start: Floats | None = None,
    packed: Packed | None = None,
    on_pass: Callable[[], None] | None = None,
) -> Solution:
    """Maximise from beta = `start` or zero. `packed` is the problem's packing, if that is at hand."""
    packed = pack(problem, threads) if packed is None else packed
    check_scales(packed, problem.coefficient_names)
    with serial_blas(len(packed.max_abs_centred)):
        model = identify(packed, on_pass)
        return _solve_firth(packed, model) if firth else _solve(problem, packed, model, threads, start)


def _solve(problem: Problem, packed: Packed, model: IdentifiedModel, threads: int, start: Floats | None) -> Solution:
    def model_of(part: Problem) -> IdentifiedModel:
        fewer = pack(part, threads)
        fewer.max_abs_centred[model.dropped] = 0.0  # so that rounding cannot let these rows identify an aliased column
        return identify(fewer, model.likelihood.on_pass)

    fit: PartialFit | Separation = fit_model(problem, model, start)
    if isinstance(fit, PartialFit) and not is_certified(model, fit.optimum):
        problem.verify_unchanged()  # a refit comes here long after the problem was made
        fit = settle(fit._replace(problem=problem.expanded()[0]), model_of, threads)
    if isinstance(fit, PartialFit):
        return finite_solution(packed, fit.model, fit.optimum)
    return _limit_solution(packed, model, fit, problem.rows)


def check_scales(packed: Packed, names: Sequence[str]) -> None:
    for name, reach in zip(names, packed.max_abs_centred.tolist(), strict=True):
        if reach and not 1 / _LARGEST_SCALE < reach < _LARGEST_SCALE:
            raise DataError(
                f"Column '{name}' varies by {reach:.3g} within strata, too extreme a scale to compute with. "
                "Change its units, or look for a miscoded value."
            )


def finite_solution(packed: Packed, model: IdentifiedModel, optimum: Optimum) -> Solution:
    """The solution at a finite maximum of the model's likelihood."""
    coefficients, loglik = Coefficients(model.beta(optimum.theta), model.null_space), optimum.evaluation.loglik
    return Solution(coefficients, loglik, model.at_zero.loglik, packed, model, model.likelihood, model, optimum)


def _limit_solution(packed: Packed, model: IdentifiedModel, separation: Separation, rows: int) -> Solution:
    copies, rest, divergent, limits, recession = separation
    perfect = copies if packed.origins is None else np.bincount(packed.origins.row[copies], minlength=rows) > 0
    finite, optimum = (None, None) if rest is None else (rest.model, rest.optimum)
    beta = np.zeros(len(limits)) if rest is None else rest.model.beta(rest.optimum.theta)
    loglik = 0.0 if optimum is None else optimum.evaluation.loglik
    coefficients = Coefficients(beta, model.null_space, divergent, limits)
    return Solution(
        coefficients,
        loglik,
        model.at_zero.loglik,
        packed,
        model,
        model.likelihood,
        finite,
        optimum,
        perfect,
        (),
        copies,
        recession,
    )


def _solve_firth(packed: Packed, model: IdentifiedModel) -> Solution:
    """The penalty falls without bound along any separating direction, so this maximum is always finite."""
    objective, zero = Penalised(model), np.zeros(len(model.kept))
    at_zero = objective(zero)
    optimum = maximise(objective, zero, model.null_information, at_zero, stop_if_flat=False).checked("Firth's fit")
    optimum, others = highest(objective, optimum, model.null_information)
    solution = finite_solution(packed, model, optimum)
    return solution._replace(null_loglik=at_zero.loglik, objective=objective, lesser_peaks=others)
