"""The multinomial logit's words, and what it refuses."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.families.multinomial.model import MultinomialModel
from clogit.families.multinomial.response import CategoricalResponse
from clogit.families.multinomial.result import MultinomialResult
from clogit.io.columns import Column
from clogit.sample.family import Family, Method, Vocabulary

_ONE_AT_A_TIME = "Keep the rows of one outcome and the reference, and fit those with the logit."


class Multinomial(Family):
    """Chamberlain's (1980) conditional likelihood, given how often each outcome occurs in each stratum."""

    name = "multinomial"
    has_outcomes = True
    result_type = MultinomialResult
    words = Vocabulary(
        "multinomial logistic regression",
        "relative risk ratio",
        "case",
        "control",
        "only cases of one kind",
        "two different outcomes",
    )
    refuses = MappingProxyType(
        {
            "unconditional": "Its estimates would be biased, as they are with two outcomes. Leave out method=.",
            "firth": "Leave out method=. Infinite estimates get a one-sided bound, or you can merge rare categories.",
            "counts": "Write the rows out, one for each individual. For whole strata, use stratum_counts=.",
            "pairwise": "The pairwise likelihood is for two outcomes. Give each stratum one weight: Survey(weights).",
            "pooled": _ONE_AT_A_TIME,
            "meta": _ONE_AT_A_TIME,
            "simulation": _ONE_AT_A_TIME,
            "scan": f"Each exposure would have several coefficients. {_ONE_AT_A_TIME}",
            "influence": "Use residuals() or bootstrap().",
            "concordance": f"It compares two outcomes. {_ONE_AT_A_TIME}",
            "subgroups": "Write the interaction in the formula, and use compare().",
            "attributable": _ONE_AT_A_TIME,
            "semi_elasticities": "They depend on the strata's intercepts, which conditioning removes.",
            "cross_validation": "Compare models by aic or lr_test.",
            "choices": "Its rows are occasions, not alternatives.",
            "minimum": "Each outcome's curve has a minimum of its own. Give a value as the reference.",
            "lag_plots": "Use curve() with lag=, which gives the numbers for each outcome.",
        }
    )

    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[NDArray[Any], Bools | None]:
        return column.values.astype("int32"), column.gaps

    def response(
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> CategoricalResponse:
        return CategoricalResponse(y, counts, CategoricalResponse.tally(y, counts, of_row, strata, runs))

    def model_type(self, method: Method) -> type[MultinomialModel]:
        return MultinomialModel


MULTINOMIAL = Multinomial()
