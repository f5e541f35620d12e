"""From a problem and its levels to a `Solution`: set aside what is predicted perfectly, identify, and maximise."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from clogit.absorbed.levels import Levels, without_separated_levels
from clogit.absorbed.maximum import ProfiledLikelihood, Step, Top, absorb_offset, climb
from clogit.absorbed.rank import ABSORBED, Identified, Overlap, identify_columns, overlap_of
from clogit.absorbed.study import Study
from clogit.arrays import Bools, Codes, Floats
from clogit.engine.columns import weighted_sum
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.solve.newton import Optimum, Outcome
from clogit.solve.solution import Coefficients, Solution

# A step is a direction of separation if no control gains on a case by more than this share of its longest lead. It
# then sets aside the rows that lead by a clear share. Any others show in the next round.
_TIED, _CLEAR = 1e-7, 1e-3

_NOTHING_LEFT = (
    "With the absorbed effects, the outcome is predicted perfectly in every stratum, so there is nothing to estimate "
    "from. Check that absorb() names a factor whose levels recur, and not one that identifies rows or follows the "
    "outcome."
)


class Round(NamedTuple):
    """A fit to the rows that are not yet known to be predicted perfectly."""

    problem: Problem
    components: Codes
    identified: Identified
    overlap: Overlap
    top: Top


class Maximum(NamedTuple):
    """The fit, or its limit.

    Attributes:
        solution: Its rows have the levels' effects as a shift, and its objective has the levels profiled out.
        last: The fit to the rows that are not predicted perfectly.
        levels: Those of all the rows.
    """

    solution: Solution
    last: Round
    levels: Levels

    @property
    def study(self) -> Study:
        return self.last.identified.study

    @property
    def parameters(self) -> int:
        """How many the levels have."""
        components = self.last.components
        return len(components) - int(np.count_nonzero(np.bincount(components))) - self.last.overlap.parameters

    def free_shares(self) -> Floats:
        """(levels + 1,) each level's part of those parameters: a component of n levels has n - 1."""
        components = self.last.components
        shares = np.append(1 - 1 / np.bincount(components)[components], 0.0)
        return shares * (self.parameters / shares.sum()) if shares.any() else shares


def maximise_absorbed(problem: Problem, levels: Levels, threads: int, on_pass: Callable[[], None]) -> Maximum:
    run = partial(_rounds, levels=levels, threads=threads, on_pass=on_pass)
    rounds, rest = run(problem)
    if not rest.strata.informative.any():
        raise DataError(_NOTHING_LEFT)
    last = rounds[-1]
    model, at = last.identified.model, last.top.point.evaluation
    optimum = Optimum(last.top.theta, at, np.zeros(len(at.score)), Outcome.CONVERGED)
    first = rounds[0] if len(rounds[0].identified.model.kept) > len(model.kept) else last
    whole, study = first.identified.model, first.identified.study
    coefficients, perfect = Coefficients(model.beta(optimum.theta), whole.null_space), None
    if first is not last:
        divergent = model.null_space[:, np.isin(model.dropped, whole.kept)]
        limits = np.zeros(len(divergent))
        for j in np.flatnonzero(divergent.any(axis=1)).tolist():
            others = run(problem.only(k for k in whole.kept.tolist() if k != j))[1]
            is_needed = others.strata.informative_rows().sum() > rest.strata.informative_rows().sum()
            limits[j] = np.inf * _sign(j, rounds[:-1]) if is_needed else np.nan
        coefficients = coefficients._replace(divergent=divergent, limits=limits)
        perfect = first.problem.strata.informative_rows() & ~rest.strata.informative_rows()
        study.move_to(np.zeros(study.layout.size))  # the plateau is a poor place for refits to start from
    objective, floor = ProfiledLikelihood(study), whole.at_zero.loglik
    solution = Solution(coefficients, at.loglik, floor, study.packed, whole, objective, model, optimum, perfect)
    return Maximum(solution, last, levels)


def _rounds(problem: Problem, levels: Levels, threads: int, on_pass: Callable[[], None]) -> tuple[list[Round], Problem]:
    """Fit until no direction of separation is left. Also returns the rows that remain, which may be none."""
    rounds: list[Round] = []
    while True:
        problem, components = without_separated_levels(problem, levels)
        if not problem.strata.informative.any():
            return rounds, problem
        identified = identify_columns(problem, levels, threads, on_pass)
        overlap, leaders = overlap_of(identified.study, components), partial(_leaders, problem, levels, identified)
        if problem.offset is not None:
            absorb_offset(identified.study)
        top = climb(identified.study, np.zeros(identified.study.columns), leaders=leaders)
        rounds.append(Round(problem, components, identified, overlap, top))
        if top.escape is None:
            return rounds, problem
        problem = problem.without_rows(top.escape.perfect)


def _leaders(problem: Problem, levels: Levels, identified: Identified, step: Step) -> Bools:
    """(rows,) those that the step would predict perfectly if it went on for ever. None unless it harms no row."""
    response, strata, rows = problem.response, problem.strata, np.flatnonzero(problem.strata.informative_rows())
    moves = weighted_sum(problem.columns, identified.model.beta(step.theta), None, problem.rows)[rows]
    moves += step.effects[levels.codes[:, rows]].sum(axis=0)
    stratum, is_case, is_control = strata.of_row[rows], response.is_case[rows], response.is_control[rows]
    lowest_case, highest_control = np.full(len(strata.sizes), np.inf), np.full(len(strata.sizes), -np.inf)
    np.minimum.at(lowest_case, stratum[is_case], moves[is_case])
    np.maximum.at(highest_control, stratum[is_control], moves[is_control])
    leads = np.where(is_case, moves - highest_control[stratum], lowest_case[stratum] - moves)
    found = np.zeros(problem.rows, np.bool_)
    if leads.max() > _CLEAR and leads.min() >= -_TIED * leads.max():
        found[rows] = leads > _CLEAR * leads.max()
    return found


def _sign(j: int, escapes: list[Round]) -> float:
    """That of a coefficient's first move towards the limit. A later round's step is small beside an earlier one's."""
    for each in escapes:
        assert each.top.escape is not None
        model = each.identified.model
        moves = model.beta(each.top.escape.theta) * np.sqrt(model.null_fingerprint.information.diagonal())
        if abs(moves[j]) > _CLEAR * np.abs(moves).max() > ABSORBED:
            return float(np.sign(moves[j]))
    return np.nan
