"""The conditional Poisson model's response, its likelihood as the engine runs it, and its words."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Self

import numpy as np
from scipy.special import gammaln

from clogit.arrays import Bools, Codes, Floats
from clogit.engine.blocks import Block, Kernel
from clogit.engine.kernels.tiles import scratch
from clogit.engine.problem import Layout, Problem, Response, Strata
from clogit.errors import DataError
from clogit.families.poisson.draws import draw_events
from clogit.families.poisson.kernels import (
    count_events,
    log_coefficients,
    multinomial_covariance,
    multinomial_pass,
    multinomial_skewness,
    pearson,
)
from clogit.families.poisson.result import PoissonResult
from clogit.io.columns import Column
from clogit.sample.family import Dispersion, EqualStrata, Family, Method, Vocabulary
from clogit.sample.weights import MAX_STRATUM_COUNT, read_amounts
from clogit.solve.solution import Solution

_LOG_FACTORIALS = gammaln(np.arange(1024) + 1.0)  # looking one up is ten times as fast as computing it


class MultinomialKernel(Kernel):
    rank = 1
    block_work = 100_000
    fill_totals = staticmethod(multinomial_pass)
    fill_skewness = staticmethod(multinomial_skewness)
    fill_covariance = staticmethod(multinomial_covariance)


@dataclass(frozen=True, slots=True)
class CountResponse(Response):
    """Counts of events. Any row could have had them, so every row is a control, and one with an event a case too."""

    @staticmethod
    def tally(y: Floats, counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None) -> Strata:
        sizes, totals = np.zeros(strata, np.int32), np.zeros(strata)
        count_events(y, of_row, sizes, totals)
        rows = sizes.astype(np.float64)
        return Strata(of_row, sizes, rows, totals, rows, (totals > 0) & (sizes > 1))

    @property
    def is_control(self) -> Bools:
        return np.ones(len(self.y), np.bool_)

    @property
    def most_cases(self) -> Floats:
        return np.where(self.strata.sizes > 0, np.inf, 0.0)

    def layout(self) -> Layout:
        return Layout(MultinomialKernel(), self.is_case, self.y)

    def given(self, totals: Floats) -> Self:
        """One row of each stratum has all its events."""
        of_row, y = self.strata.of_row, np.zeros(len(self.y))
        strata, rows = np.unique(of_row, return_index=True)
        y[rows[strata >= 0]] = totals[strata[strata >= 0]]
        return replace(self, y=y, strata=self.tally(y, 1, of_row, len(totals)))


def _pearson_sums(beta: Floats, block: Block) -> Floats:
    return np.array(pearson(block.tiles, beta, scratch(block.tiles, 0)))


class Poisson(Family):
    name = "poisson"
    is_count = True
    takes_random = True
    result_type = PoissonResult
    words = Vocabulary("Poisson regression", "rate ratio", "event", "row", "a single row", "an event and two rows")
    refuses = MappingProxyType(
        {
            "unconditional": "An intercept for each stratum would give the very same estimates. Leave out method=.",
            "counts": "Make the outcome the events of all that a row stands for, and add their number to the formula "
            "as offset(log(number)).",
            "survey": 'Sampling weights are defined for family="logit" only. For dependent strata use cluster=.',
            "concordance": "It ranks cases against controls, and counts have neither. Use residuals().",
            "odds_ratios": "Its coefficients are log rate ratios: use rate_ratios().",
        }
    )

    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[Floats, Bools | None]:
        rates = (
            "For a rate, make the events the outcome, and give the log of the time or population as an offset. Other "
            'amounts take family="quasipoisson".'
        )
        y, missing = read_amounts(column, f"The outcome {name!r}", if_fraction="" if self.is_quasi else rates)
        if y.max(initial=0) > MAX_STRATUM_COUNT:
            remedy = "Give it in larger units." if self.is_quasi else "Check that it counts events."
            raise DataError(f"The outcome {name!r} reaches {y.max():.3g}, and the limit is 1e12. {remedy}")
        return y, missing

    def response(
        self, y: Floats, counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> CountResponse:
        return CountResponse(y, counts, CountResponse.tally(y, counts, of_row, strata))

    def loglik_constant(self, problem: Problem) -> float:
        """The multinomial coefficients. That of a stratum which does not inform is 1."""
        strata, weights = problem.strata, problem.stratum_weights
        y, logs = problem.response.y, np.empty(len(strata.sizes))
        if self.is_quasi and (y != np.floor(y)).any():
            logs = gammaln(strata.cases + 1) - np.bincount(strata.of_row + 1, gammaln(y + 1), len(logs) + 1)[1:]
        else:
            log_coefficients(y, strata.of_row, strata.cases, _LOG_FACTORIALS, logs)
        return float((logs if weights is None else logs * weights).sum())

    def draw(self, rng: np.random.Generator, strata: EqualStrata, draws: int, dispersion: float) -> Floats:
        return draw_events(rng, strata, draws, dispersion)

    def dispersion(self, solution: Solution) -> Dispersion:
        """Pearson's. Rows that are predicted perfectly tell nothing of it, and add no degree of freedom."""
        if solution.finite is None or (point := solution.at_optimum()) is None:
            return Dispersion(math.nan, 0.0)
        blocks, beta = point[0].at(point[1])
        squares, free = blocks.reduce(partial(_pearson_sums, beta), operator.add).tolist()
        df = free - len(solution.finite.kept)
        return Dispersion(squares / df if df > 0 else math.nan, df)


class QuasiPoisson(Poisson):
    """The same estimates, with variances in proportion to the Poisson's (Wedderburn, 1974)."""

    name = "quasipoisson"
    words = Poisson.words._replace(model="quasi-Poisson regression")
    is_quasi = True
    refuses = MappingProxyType(
        {
            **Poisson.refuses,
            "firth": 'The penalty needs a true likelihood. Use family="poisson", or merge rare categories.',
            "classes": 'The chances of the classes need a true likelihood. Use family="poisson".',
            "comparison": "They need a true likelihood. Use qaic, or the F tests of term_tests() and joint_test().",
        }
    )


POISSON, QUASIPOISSON = Poisson(), QuasiPoisson()
