"""What a model must supply. Everything else, from reading a file to the report, is shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.engine import by_row
from clogit.engine.objective import PackedLikelihood
from clogit.engine.packing import pack
from clogit.engine.problem import Problem, Response
from clogit.io.columns import Column
from clogit.io.labels import Labels
from clogit.solve.solution import Solution

Method: TypeAlias = Literal["conditional", "unconditional", "firth"]


class Vocabulary(NamedTuple):
    """A family's own words, in the singular.

    Attributes:
        model: Such as "logistic regression".
        ratio: What exp(beta) is.
        case: What an outcome counts.
        control: What the cases are compared with.
        no_control: What a stratum has, if it has cases and yet does not inform. Empty if that cannot happen.
        informs: What a stratum must have, to inform.
    """

    model: str
    ratio: str
    case: str
    control: str
    no_control: str
    informs: str

    @property
    def ratio_column(self) -> str:
        return self.ratio.replace(" ", "_")

    @property
    def ratio_initials(self) -> str:
        return "".join(word[0] for word in self.ratio.split())


class Dispersion(NamedTuple):
    """The variance of the outcomes over the model's.

    Attributes:
        value: The estimate.
        df: Its degrees of freedom.
    """

    value: float
    df: float


class Outcomes(NamedTuple):
    """The outcomes in their strata, for the checks that one column alone does not allow.

    Attributes:
        name: The outcome's.
        column: As it was given.
        y: (rows,) as `read_outcome` gave it.
        labels: The strata.
        of_row: (rows,) each row's stratum, or -1 for a row that is left out.
        blank: (rows,) the rows that lack only their outcome, if any may.
    """

    name: str
    column: Column
    y: NDArray[Any]
    labels: Labels
    of_row: Codes
    blank: Bools | None


class EqualStrata(NamedTuple):
    """Strata of one size, whose outcomes are to be drawn.

    Attributes:
        predictor: (strata, size).
        totals: (strata,) of their outcomes.
        counts: (strata, size) the individuals that each row stands for.
        observed: (strata, size) the outcomes as `read_outcome` gave them, if the data has any.
    """

    predictor: Floats
    totals: Floats
    counts: NDArray[Any]
    observed: NDArray[Any] | None


class Family(ABC):
    """A model of the outcomes of a stratum, given their total.

    Attributes:
        name: What `family=` calls it.
        words: For summaries, tables and messages.
        refuses: Its column of the support table: the reason, by the key of an option or a result.
        is_choice: Whether strata with one case each are choice sets, so that a new one has one case too.
        has_controls: Whether each row is a case or a control.
        has_outcomes: Whether the outcome has several levels in no order, each but the first with its own coefficients.
            `read_outcome` then gets each row's place among those levels.
        is_count: Whether rows are independent given an intercept for each stratum. Then the strata are optional,
            clusters may cut across them, and a fit is clustered by default.
        is_quasi: Whether the variance is multiplied by `dispersion`. Its outcomes need not be whole numbers.
        is_composite: Whether its objective counts rows more than once, so that it is always clustered.
        expands: Whether its response has an `expansion`. Its predictions are then of the row that comes first.
        takes_random: Whether its coefficients may vary between groups.
        result_type: A subclass of `FitResult`, if it has members of its own.
    """

    name: str
    words: Vocabulary
    refuses: Mapping[str, str] = MappingProxyType({})
    is_choice = False
    has_controls = False
    has_outcomes = False
    is_count = False
    is_quasi = False
    is_composite = False
    expands = False
    takes_random = False
    result_type: type[Any] | None = None

    @abstractmethod
    def read_outcome(self, column: Column, name: str, *, formula: bool) -> tuple[NDArray[Any], Bools | None]:
        """A new array of the outcomes, and the rows where they are missing. `formula` says how to word advice."""

    def check_outcomes(self, outcomes: Outcomes) -> list[str]:
        """Refuse what a family that `expands` cannot use. Returns what a reader must know of how it was read."""
        return []

    @abstractmethod
    def response(
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None, method: Method
    ) -> Response:
        """The outcomes in their strata. The arguments are those of `Response.tally`."""

    def with_pair_weights(self, response: Response, weights: Floats) -> Response:
        """The response whose likelihood is a weighted sum over pairs of rows, if `refuses` allows a survey."""
        raise NotImplementedError

    def loglik_constant(self, problem: Problem) -> float:
        """The part of the log-likelihood that the kernels leave out, as it does not depend on the coefficients."""
        return 0.0

    def dispersion(self, solution: Solution) -> Dispersion | None:
        """None if the model has no use for one."""
        return None

    def expected(self, problem: Problem, beta: Floats, threads: int) -> Floats:
        """(rows,) each individual's expected outcome at `beta`, given its stratum's total."""
        residuals = np.zeros(problem.rows)
        if problem.strata.informative.any():
            likelihood = PackedLikelihood(pack(problem, threads))
            residuals = by_row.residuals(likelihood.packed, likelihood.coefficients(beta), problem.rows)
        return problem.response.expected(residuals)

    def draw(self, rng: np.random.Generator, strata: EqualStrata, draws: int, dispersion: float) -> Floats:
        """(draws, strata, size) new outcomes, if `refuses` allows a simulation."""
        raise NotImplementedError

    def estimator(self, features: frozenset[str]) -> str:
        """The likelihood that a fit with these keys of the support table maximises, in words."""
        return "exact conditional likelihood" + ", with Firth's penalty" * ("firth" in features)

    def model_type(self, method: Method) -> type[Any] | None:
        """The subclass of `Model` that an estimator needs, if any."""
        return None
