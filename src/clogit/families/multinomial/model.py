"""A multinomial fit's words, and its predictions: a column for each outcome."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from clogit.arrays import Floats
from clogit.engine import by_row
from clogit.engine.objective import PackedLikelihood
from clogit.engine.packed import Packed
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.combinations import direction_limits
from clogit.inference.model import Description, Model
from clogit.inference.prediction import linear_predictor, unknown_effect
from clogit.messages import joined
from clogit.sample.new_data import NewRows
from clogit.sample.sample import Sample, sample_under
from clogit.sample.study import Study
from clogit.sample.weights import option_column
from clogit.solve.solution import Coefficients

# A limit is taken where a diverging direction moves some predictor by this much, and one direction leads by the other
# factor. Rounding then leaves the chances seven digits, and they have settled if they agree to the tolerance.
_FAR, _LEAD, _SETTLED = 1e5, 1e3, 1e-6


class MultinomialModel(Model):
    kind = "multinomial"

    @property
    def study(self) -> Study:
        case, control = (
            ("non-reference outcome", "non-reference outcomes"),
            ("reference outcome", "reference outcomes"),
        )
        nothing = "only the reference outcome", "only one other outcome"
        return Study(
            "stratified",
            ("stratum", "strata"),
            ("row", "rows"),
            case,
            control,
            *nothing,
            ("With outcome", "With reference"),
        )

    def _rows_by_outcome(self) -> dict[str, int]:
        counts = self.level_counts[self.design.outcome]
        return dict(zip(self.design.outcomes, map(int.__add__, counts.cases, counts.controls), strict=True))

    def describe(self, label: Callable[[str], str] = str) -> Description:
        plain, reference = super().describe(label), self.design.outcomes[0]
        rows = [f"{count:,} {outcome}" for outcome, count in self._rows_by_outcome().items()]
        return plain._replace(
            facts={"Outcomes": f"{joined(rows)} in informative strata"},
            caveat=f"Each ratio is for its outcome against the reference outcome, {reference}.",
            tested="each term across all outcomes",
        )

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        idle = [outcome for outcome, count in self._rows_by_outcome().items() if not count]
        note = f"There are no estimates for {joined(idle)}, which no stratum has together with another outcome."
        return [*super().notes(columns), *([note] if idle else [])]

    def fitted(self, *, is_linear: bool) -> Floats:
        sample, _ = self.solved("predict() without new data", are_read=is_linear)
        problem = sample.problem
        if is_linear:
            return self.linear(NewRows(problem.columns, None, problem.strata.of_row < 0, None, None))
        return _chances(problem, self._move_residuals("predict() without new data"))

    def _move_residuals(self, purpose: str) -> Floats:
        sample, solution = self.solved(purpose, are_read=False)
        moves, point = sample.problem.rows * len(self.design.outcomes), solution.at_optimum()
        return np.zeros(moves) if point is None else by_row.residuals(*point, moves)

    def residuals(self) -> Floats:
        sample = self.rows("residuals", are_read=False)
        problem, values = sample.problem, _residuals(sample.problem, self._move_residuals("residuals"))
        if problem.stratum_weights is not None:
            values *= problem.stratum_weights[problem.strata.of_row, None]
        if sample.screened.missing is not None:
            values[sample.screened.missing] = np.nan
        return values

    def linear(self, rows: NewRows) -> Floats:
        """Each outcome's predictor, which is 0 for the reference."""
        coefficients, values = self.estimates.coefficients, np.zeros((len(rows.missing), len(self.design.outcomes)))
        for place, outcome in enumerate(self.design.outcomes[1:], 1):
            own = self.design.places(range(len(self.design.names)), outcome)
            values[:, place] = linear_predictor(coefficients, rows.columns, None, len(values), own)
        values[rows.missing] = np.nan
        return values

    def expected(self, sample: Sample, cases: Any) -> Floats:
        """`cases` are the rows' outcomes, of which only each stratum's counts matter."""
        source = sample.screened.source
        if isinstance(cases, Real) or (cases is None and source.outcome is None):
            column = f", or include {self.design.outcome!r} in the data" if self.design.formula else ""
            raise DataError(
                "The chances are conditional on how often each outcome occurs in a stratum. Pass the new rows' "
                f'outcomes as cases=, in any order within a stratum{column}. Or use kind="linear".'
            )
        if cases is not None:
            outcome = option_column(cases, "cases=", source.table, source.rows)
            sample = sample_under(self.design, replace(source, outcome=outcome))
        return new_chances(sample.problem, self.estimates.coefficients, self.options.thread_count)


def _residuals(problem: Problem, by_move: Floats) -> Floats:
    """(rows, outcomes) observed less expected. A row's own outcome gains what its moves lose."""
    values = by_move.reshape(problem.rows, -1)
    values[np.arange(problem.rows), problem.response.y] = -values.sum(axis=1)
    return values


def _chances(problem: Problem, by_move: Floats) -> Floats:
    values = 0.0 - _residuals(problem, by_move)
    values[np.arange(problem.rows), problem.response.y] += 1
    values[problem.strata.of_row < 0] = np.nan
    return np.clip(values, 0.0, 1.0, out=values)


def new_chances(problem: Problem, coefficients: Coefficients, threads: int) -> Floats:
    """(rows, outcomes) for strata that were not fitted. NaN in a stratum whose limit the data leave open."""
    moves = problem.rows * len(problem.response.outcomes)
    if not problem.strata.informative.any():
        return _chances(problem, np.zeros(moves))
    packed = pack(problem, threads)
    _require_known_effects(packed, coefficients, problem.coefficient_names)
    points = (coefficients.beta + far for far in _far_points(packed, coefficients))
    chances = _chances(problem, by_row.residuals(packed, next(points), moves))
    is_open = np.zeros(len(problem.strata.sizes) + 1, np.bool_)
    for point in points:
        gaps = np.abs(_chances(problem, by_row.residuals(packed, point, moves)) - chances)
        is_open[problem.strata.of_row[~(gaps < _SETTLED).all(axis=1)]] = True
    chances[is_open[problem.strata.of_row]] = np.nan
    return chances


def _require_known_effects(packed: Packed, coefficients: Coefficients, names: Sequence[str]) -> None:
    """An alias must leave the new strata's likelihood flat too."""
    if coefficients.aliased:
        information = PackedLikelihood(packed)(np.zeros(len(names))).information
        for column, alias in zip(coefficients.aliased, coefficients.aliases.T, strict=True):
            if alias @ information @ alias > _SETTLED**2 * (alias**2 @ information.diagonal()):
                raise unknown_effect(names[column])


def _far_points(packed: Packed, coefficients: Coefficients) -> Iterator[Floats]:
    """Ways out along the diverging directions: all together, and with each in the lead on each side that it can take.

    A stratum's likeliest rearrangements are the same between rays on which they are, so these stand for all the ways.
    """
    if coefficients.divergent is None:
        yield np.zeros(len(coefficients.beta))
        return
    reach, signs = packed.max_abs_centred @ np.abs(coefficients.divergent), np.sign(direction_limits(coefficients))
    steps, signs = (_FAR * coefficients.divergent[:, reach > 0] / reach[reach > 0]).T, signs[reach > 0]
    yield (together := np.nan_to_num(signs) @ steps)
    for step, sign in zip(steps, signs, strict=True):
        for side in (-1, 1) if np.isnan(sign) else (sign,):
            yield together + _LEAD * side * step
