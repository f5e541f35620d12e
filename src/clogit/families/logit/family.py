"""The conditional logit's response, predictions and words."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.engine.columns import chosen_rows
from clogit.engine.problem import Layout, Problem, Response, Strata
from clogit.families.logit.draws import draw_cases
from clogit.families.logit.passes import CONTOUR, PAIRWISE, SOFTMAX, UNCONDITIONAL
from clogit.families.logit.unconditional import Unconditional
from clogit.io.columns import Column
from clogit.io.outcome import read_outcome
from clogit.sample.family import EqualStrata, Family, Method, Vocabulary


@dataclass(frozen=True, slots=True)
class BinaryResponse(Response):
    """Cases and controls.

    Attributes:
        is_conditional: False for the likelihood with an intercept for each stratum.
        pair_weights: (rows,) for the pairwise likelihood, w / sqrt(W): a pair's weight is the product of its rows'.
    """

    is_conditional: bool = True
    pair_weights: Floats | None = None

    @staticmethod
    def tally(y: Bools, counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None) -> Strata:
        if runs is None:
            bins, first = np.add(of_row, 1, dtype=np.intp), 1
            sizes = np.bincount(bins, minlength=strata + 1)[1:].astype(np.int32)
        else:
            bins, first, sizes = of_row, 0, runs
        if isinstance(counts, np.ndarray):
            case_rows = y.nonzero()[0]
            cases = np.bincount(bins[case_rows], counts[case_rows], strata + first)[first:].astype(float, copy=False)
            return _strata(
                of_row, sizes, np.bincount(bins, counts, strata + first)[first:].astype(float, copy=False), cases
            )
        if runs is not None and _are_short_and_equal(runs, len(y)):
            cases = np.einsum("ij->i", y.view(np.uint8).reshape(strata, -1)).astype(np.float64)
        else:
            cases = np.bincount(bins.take(y.nonzero()[0]), minlength=strata + first)[first:].astype(np.float64)
        members = sizes.astype(np.float64)
        if counts != 1:
            cases *= counts
            members *= counts
        return _strata(of_row, sizes, members, cases)

    @property
    def is_control(self) -> Bools:
        return ~self.is_case

    @property
    def most_cases(self) -> Floats:
        return self.strata.members

    def layout(self) -> Layout:
        if self.pair_weights is not None:
            return Layout(PAIRWISE, self.y, self.pair_weights)
        if self.is_conditional:
            return Layout(CONTOUR, self.y, self.counts, SOFTMAX)
        return Layout(UNCONDITIONAL, self.y, self.counts)

    def given(self, totals: Floats) -> Self:
        """Each stratum's leading rows are its cases: under `counts`, as many whole rows as its total covers."""
        of_row, members = self.strata.of_row, self.strata.members
        order = np.argsort(of_row, kind="stable")[len(of_row) - int(self.strata.sizes.sum()) :]
        codes = of_row[order]
        so_far = np.broadcast_to(self.counts, of_row.shape)[order].cumsum() - (members.cumsum() - members)[codes]
        y = np.zeros(len(of_row), dtype=np.bool_)
        y[order] = so_far <= totals[codes]
        return replace(self, y=y, strata=_strata(of_row, self.strata.sizes, members, totals))

    def repeated(self, times: int) -> Self:
        """The conditional likelihood with every row written out that many times."""
        strata = _strata(self.strata.of_row, self.strata.sizes, self.strata.members * times, self.strata.cases * times)
        return replace(self, counts=self.counts * times, strata=strata, is_conditional=True)


def _strata(of_row: Codes, sizes: Codes, members: Floats, cases: Floats) -> Strata:
    controls = members - cases
    return Strata(of_row, sizes, members, cases, controls, (cases > 0) & (controls > 0))


def _are_short_and_equal(runs: Codes, rows: int) -> bool:
    """Whether the rows form a rectangle, in which a byte can hold each stratum's count."""
    return bool(runs[0] < 256 and int(runs[0]) * len(runs) == rows and runs.max() == runs[0])


class Logit(Family):
    name = "logit"
    is_choice = True
    has_controls = True
    takes_random = True
    words = Vocabulary(
        "logistic regression", "odds ratio", "case", "control", "no control", "both a case and a control"
    )

    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[NDArray[Any], Bools | None]:
        return read_outcome(column, name, formula=formula)

    def response(
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> Response:
        return BinaryResponse(
            y, counts, BinaryResponse.tally(y, counts, of_row, strata, runs), method != "unconditional"
        )

    def with_pair_weights(self, response: Response, weights: Floats) -> BinaryResponse:
        return BinaryResponse(response.y, response.counts, response.strata, pair_weights=weights)

    def expected(self, problem: Problem, beta: Floats, threads: int) -> Floats:
        """Sampling weights have no part in a row's chance, so the exact likelihood serves a pairwise fit too."""
        response = problem.response
        assert isinstance(response, BinaryResponse)
        whole = _with_all_cases(problem, replace(response, pair_weights=None))
        return super().expected(whole, beta, threads)[: problem.rows]

    def draw(self, rng: np.random.Generator, strata: EqualStrata, draws: int, dispersion: float) -> Floats:
        return draw_cases(rng, strata, draws)

    def estimator(self, features: frozenset[str]) -> str:
        if "pairwise" in features:
            return "weighted pairwise likelihood"
        if "unconditional" in features:
            return "unconditional likelihood, with an intercept for each stratum"
        return "weighted " * ("survey" in features) + super().estimator(features)

    def model_type(self, method: Method) -> type[Unconditional] | None:
        return Unconditional if method == "unconditional" else None


def _with_all_cases(problem: Problem, response: BinaryResponse) -> Problem:
    """Under `counts`, whole rows may not add up to a stratum's cases. The rest are split off the next row."""
    problem, strata, y = replace(problem, response=response), response.strata, response.y
    if isinstance(response.counts, int) and response.counts == 1:
        return problem
    used, counts = strata.of_row >= 0, np.broadcast_to(np.asarray(response.counts, np.float64), len(y))
    short = strata.cases - np.bincount(strata.of_row[used & y], counts[used & y], len(strata.cases))
    if not short.any():
        return problem
    controls = np.flatnonzero(used & ~y & (short > 0)[strata.of_row])
    divided = controls[np.unique(strata.of_row[controls], return_index=True)[1]]
    rows = np.concatenate([np.arange(len(y)), divided])
    new_counts = np.concatenate([counts, short[short > 0]])
    new_counts[divided] -= short[short > 0]
    response = replace(
        response,
        y=np.concatenate([y, np.ones(len(divided), bool)]),
        counts=new_counts,
        strata=replace(strata, of_row=strata.of_row[rows], sizes=strata.sizes + (short > 0)),
    )
    columns, offset = chosen_rows(problem.columns, rows), problem.offset
    return Problem(response, columns, problem.names, None if offset is None else offset[rows])


LOGIT = Logit()
