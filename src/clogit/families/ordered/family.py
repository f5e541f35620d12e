"""Ordered outcomes: how they are read and checked, and the thresholds at which they are cut."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.errors import DataError
from clogit.families.logit.graded import GRADED_REFUSALS, Cuts, GradedResponse, grades_of
from clogit.io.columns import Column
from clogit.messages import as_typed, listed
from clogit.sample.family import Family, Method, Outcomes, Vocabulary

MOST_LEVELS = 101  # a scale from 0 to 100
_LEVELS_SHOWN = 12
_NO_LIKELIHOOD = "Its thresholds reuse the same rows, so their sum is no likelihood."
_USE_WALD = f"{_NO_LIKELIHOOD} Use the Wald tests and intervals, which are the default."


@dataclass(frozen=True, slots=True)
class OrderedResponse(GradedResponse):
    @staticmethod
    def cuts(steps: Ints, drops: Ints, begin: Ints, end: Ints) -> Cuts:
        """The whole stratum, once for each threshold between its neighbouring grades."""
        return Cuts(begin.repeat(drops), steps.repeat(drops) + 1, end.repeat(drops))


class Ordered(Family):
    """The "blow up and cluster" estimator of Baetschmann, Staub and Winkelmann (2015)."""

    name = "ordered"
    expands = True
    is_composite = True
    words = Vocabulary("ordered logistic regression", "odds ratio", "higher outcome", "row", "", "two different levels")
    refuses = MappingProxyType(
        {
            **GRADED_REFUSALS,
            "likelihood": _USE_WALD,
            "comparison": _USE_WALD,
            "lr": f"{_NO_LIKELIHOOD} Leave out test=.",
            "firth": f"{_NO_LIKELIHOOD} Leave out method=, or merge rare categories.",
            "random": f"{_NO_LIKELIHOOD} Leave them out, and pass their groups as cluster=.",
            "semi_elasticities": "They differ by threshold. Fit one, as in I(grade >= 2) ~ ..., with the logit.",
            "choices": "Its rows are occasions, not alternatives.",
            "dask": "The thresholds come from the levels of all rows at once. Call .compute() on the frame.",
            "simulation": "Conditioning removes the thresholds. Fit one, as in I(grade >= 2) ~ ..., with the logit.",
            "prediction": 'Conditioning removes the thresholds with the strata\'s intercepts. Use kind="linear".',
        }
    )

    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[NDArray[Any], Bools | None]:
        y, missing = column.values.copy(), column.missing()
        if not (column.is_numeric or column.is_ordinal or (missing is not None and missing.all())):
            seen = listed(map(as_typed, pd.Series(column.to_pandas()).dropna().unique().tolist()))
            written = f", or write factor({name}, levels=c(...)) with the lowest level first" if formula else ""
            raise DataError(
                f"The outcome {name!r} holds {seen}, and nothing says which is higher. Make it a number or an ordered "
                f"categorical{written}."
            )
        if missing is not None:
            y[missing] = 0
        return y, missing

    def check_outcomes(self, outcomes: Outcomes) -> list[str]:
        levels, column = pd.unique(outcomes.y[outcomes.of_row >= 0]), outcomes.column
        if len(levels) > MOST_LEVELS:
            raise DataError(
                f"The outcome {outcomes.name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS}. If it is a "
                "measurement, group it, as quantiles() and cut() do, or fit a linear model."
            )
        levels.sort()
        names = [str(as_typed(x)) for x in (levels if column.is_numeric else column.level_values()[levels]).tolist()]
        if len(names) > _LEVELS_SHOWN:
            names[2:-1] = ["..."]
        return [
            f"The outcome has {len(levels)} levels: {' < '.join(names)}. An odds ratio above 1 favours the higher "
            "ones. A higher outcome is counted for each row above the lowest of its stratum."
        ]

    def response(
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> OrderedResponse:
        grades = grades_of(y, of_row)
        return OrderedResponse(grades, counts, OrderedResponse.tally(grades, counts, of_row, strata, runs))

    def estimator(self, features: frozenset[str]) -> str:
        return "weighted " * ("survey" in features) + "sum of the exact conditional log-likelihoods at all thresholds"


ORDERED = Ordered()
