"""The unconditional model, which has an intercept for each stratum."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.families.logit.passes import as_conditional, fitted_log_odds
from clogit.formula.design import Design
from clogit.inference.estimates import estimate_sample
from clogit.inference.model import Description, Height, Model
from clogit.inference.prediction import along_direction, linear_predictor, unknown_effect
from clogit.inference.storage import Families, State, estimates_from, labels_from, labels_state, numbers
from clogit.sample.matching import places_among
from clogit.sample.sample import Sample


class Unconditional(Model):
    kind = "unconditional"

    def describe(self, label: Callable[[str], str] = str) -> Description:
        return super().describe(label)._replace(title=f"Unconditional {self.options.family.words.model}")

    @property
    def related(self) -> Sequence[Model]:
        return [self.conditional]

    @property
    def height(self) -> Height:
        height = super().height
        return height._replace(parameters=height.parameters + self.estimates.facts.account.informative_strata)

    @cached_property
    def by_stratum(self) -> pd.DataFrame:
        """Each stratum's intercept, then what it absorbs of each alias: its value of that combination of columns."""
        sample, solution = self.solved("intercepts")
        problem, coefficients = sample.problem, solution.coefficients
        strata = problem.strata
        values = np.zeros((len(strata.sizes), 1 + coefficients.aliases.shape[1]))
        values[:, 0] = np.where(
            strata.informative | (strata.sizes == 0), np.nan, np.where(strata.cases > 0, np.inf, -np.inf)
        )
        if (point := solution.at_optimum()) is not None:
            rows, log_odds = fitted_log_odds(*point)
            columns, offset = [column[rows] for column in problem.columns], problem.offset
            predictor = linear_predictor(coefficients, columns, None if offset is None else offset[rows], len(rows))
            absorbed = (along_direction(columns, alias, len(rows))[0] for alias in coefficients.aliases.T)
            values[strata.of_row[rows]] = np.column_stack([log_odds - predictor, *absorbed])
        return pd.DataFrame(values, sample.stratum_labels())

    @property
    def intercepts(self) -> pd.Series:
        return self.by_stratum[0].rename(None).copy()

    @cached_property
    def conditional(self) -> Model:
        sample, solution = self.solved("The conditional fit", are_read=False)
        sample = sample.by_method("conditional")
        estimates, solution = estimate_sample(sample, solution.packed.changed(as_conditional))
        return Model(self.design, estimates, sample, solution)

    def expected(self, sample: Sample, cases: Any) -> Floats:
        """Strata that the fit has seen keep their intercepts. A new one gets that which gives its number of cases."""
        fitted, problem, coefficients = self.by_stratum, sample.problem, self.estimates.coefficients
        places = np.append(places_among(sample.stratum_labels(), fitted.index), -1)[problem.strata.of_row]
        is_seen, expected = places >= 0, np.full(problem.rows, np.nan)
        if (~is_seen & (problem.strata.of_row >= 0)).any():
            expected = super().expected(sample.without(is_seen), cases)
        elif cases is not None:
            raise DataError("cases= has no use here: the fit has seen these strata, so they keep their intercepts.")
        intercepts, *absorbed = fitted.to_numpy()[places].T
        for column, alias, before in zip(coefficients.aliased, coefficients.aliases.T, absorbed, strict=True):
            now, slack = along_direction(problem.columns, alias, problem.rows)
            if (is_seen & np.isfinite(intercepts) & (np.abs(now - before) > slack)).any():
                raise unknown_effect(problem.names[column])
        with np.errstate(invalid="ignore"):  # separation can leave the sum open
            log_odds = intercepts + linear_predictor(coefficients, problem.columns, problem.offset, problem.rows)
        return np.where(is_seen, special.expit(log_odds), expected)

    def settle(self) -> None:
        super().settle()
        _ = self.conditional
        with suppress(DataError):  # changed inputs should not stop the estimates from being passed on
            _ = self.by_stratum

    def to_state(self) -> dict[str, Any]:
        if (fitted := vars(self).get("by_stratum")) is None:  # the rows were on Dask's workers, or have changed
            return super().to_state()
        return super().to_state() | {"intercepts": {"strata": labels_state(fitted.index), "values": fitted.to_numpy()}}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        model = cls(design, estimates_from(state, design.names, families))
        [model.conditional] = related
        if (own := state.get("intercepts")) is not None:
            labels, aliases = labels_from(own["strata"]), model.estimates.coefficients.aliases
            model.by_stratum = pd.DataFrame(numbers(own["values"], len(labels), 1 + aliases.shape[1]), labels)
        return model
