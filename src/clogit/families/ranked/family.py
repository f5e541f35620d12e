"""Rankings: how they are read and checked, and the choices that they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.errors import DataError
from clogit.families.logit.family import Logit
from clogit.families.logit.graded import (
    GRADED_REFUSALS,
    Cuts,
    GradedResponse,
    are_above_lowest,
    best_first,
    grades_of,
)
from clogit.io.columns import Column, require_numbers
from clogit.messages import at_row, shown
from clogit.sample.family import EqualStrata, Method, Outcomes, Vocabulary

_UNRANKED = "give all unranked items one rank that is larger than any other"


@dataclass(frozen=True, slots=True)
class RankedResponse(GradedResponse):
    @staticmethod
    def cuts(steps: Ints, drops: Ints, begin: Ints, end: Ints) -> Cuts:
        """Each item but the last is chosen from itself and those below it."""
        return Cuts(steps, steps + 1, end)


class Ranked(Logit):
    """Luce (1959), Plackett (1975), and Beggs, Cardell and Hausman (1981)."""

    name = "ranked"
    expands = True
    has_controls = False
    words = Vocabulary("rank-ordered logistic regression", "odds ratio", "choice", "item", "", "two different ranks")
    refuses = MappingProxyType(
        {
            **GRADED_REFUSALS,
            "semi_elasticities": "They are for outcomes of 0 and 1. Use clogit.choice.elasticities.",
            "counts": "Items that share a row would be tied. If a whole ranking occurred often, use stratum_counts=.",
        }
    )

    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[Floats, Bools | None]:
        codes = " For the codes behind a file's labels, pass file_options=FileOptions(value_labels='codes')."
        require_numbers(column, f"The ranks {name!r}", "Number the items from 1, the best." + codes * column.is_ordinal)
        ranks, missing = column.values.astype(np.float64), column.missing()
        if missing is not None:
            ranks[missing] = 0
        return ranks, missing

    def check_outcomes(self, outcomes: Outcomes) -> list[str]:
        _refuse_below_first(outcomes)
        _refuse_blanks(outcomes)
        _refuse_ties(outcomes)
        return []

    def response(
        self, y: Floats, counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> RankedResponse:
        grades = grades_of(-y, of_row)
        return RankedResponse(grades, counts, RankedResponse.tally(grades, counts, of_row, strata, runs))

    def draw(self, rng: np.random.Generator, strata: EqualStrata, draws: int, dispersion: float) -> Floats:
        """A stratum's own ranks go to its items in the order of their utilities, so a partial ranking stays one."""
        places = (-strata.predictor - rng.gumbel(size=(draws, *strata.predictor.shape))).argsort().argsort()
        ranks = places + 1 if strata.observed is None else np.take_along_axis(np.sort(strata.observed)[None], places, 2)
        return np.asarray(ranks, np.float64)

    def estimator(self, features: frozenset[str]) -> str:
        return super().estimator(features).replace("likelihood", "likelihood of the successive choices")


def _refuse_below_first(outcomes: Outcomes) -> None:
    """A 0 that means unranked would be read as the best."""
    if (is_below := (outcomes.y < 1) & (outcomes.of_row >= 0)).any():
        row, name, ranks = is_below.argmax(), outcomes.name, outcomes.y[outcomes.of_row >= 0]
        shifted = f"I({name} + {1 - np.floor(ranks.min()):.0f})"
        unranked = f" If that means unranked, {_UNRANKED}, as in ifelse({name} < 1, 9999, {name})."
        raise DataError(
            f"Ranks start at 1, the best, but {outcomes.name!r} is {shown(outcomes.column.value(row))} in "
            f"{at_row(row)}.{unranked if ranks.max() >= 1 else ''} If the lowest value is the best, write {shifted}."
        )


def _refuse_blanks(outcomes: Outcomes) -> None:
    """To leave out an item that was offered and passed over would bias the choices above it."""
    if outcomes.blank is None:
        return
    labels, has_rank = outcomes.labels, np.zeros(outcomes.labels.count + 1, np.bool_)
    has_rank[outcomes.of_row] = True
    if (is_ambiguous := outcomes.blank & has_rank[labels.codes]).any():
        row, name = is_ambiguous.argmax(), outcomes.name
        raise DataError(
            f"{outcomes.name!r} is missing in {at_row(row)}, though other items of the stratum with "
            f"{labels.describe(row)} have ranks. If the item was offered and left unranked, {_UNRANKED}, as in "
            f"ifelse(is.na({name}), 9999, {name}). If it was not offered, or its rank was lost, remove its row."
        )


def _refuse_ties(outcomes: Outcomes) -> None:
    of_row, labels = outcomes.of_row, outcomes.labels
    grades = grades_of(-outcomes.y, of_row)
    chosen = best_first(grades, of_row, are_above_lowest(grades, of_row, labels.count))
    if (is_tied := (np.diff(of_row[chosen]) == 0) & (np.diff(grades[chosen]) == 0)).any():
        row, other = chosen[is_tied.argmax() :][:2]
        raise DataError(
            f"In the stratum with {labels.describe(row)}, {at_row(row)} and {at_row(other)} share the rank "
            f"{shown(outcomes.column.value(row))}. Only the last items of a ranking may be tied. Give these and all "
            'below them one rank, or use family="ordered" if the outcome is a rating.'
        )


RANKED = Ranked()
