"""A fit's attributes and their levels, and each level's utility as a combination of the coefficients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats
from clogit.choice.sets import belongs_to_chooser
from clogit.errors import DataError
from clogit.formula.parser import variables_of
from clogit.formula.transforms import FEW_VALUES
from clogit.inference.combinations import CANCELS
from clogit.inference.contrasts import covariate_values, design_rows
from clogit.inference.exposure import POINTS, Exposure
from clogit.inference.model import Model
from clogit.io.labels import label_texts
from clogit.messages import as_typed, joined, not_in_model, shown, some
from clogit.sample.grouping import column_by

_NEEDS_ROWS = "Leaving out the opt-out's values, where at= does not give the levels,"
_STEPS = 5  # values at which an attribute with many is shown
_MOST_VALUES = 20_000_000  # in the design's rows for one term's profiles: 160 MB


class Attribute(NamedTuple):
    """A column of the data that varies between a set's alternatives.

    Attributes:
        name: The column's.
        levels: Its values, or the groups that the formula makes of them.
        weights: (levels, p) each level's utility less their mean.
    """

    name: str
    levels: list[Any]
    weights: Floats


class Attributes:
    """A term that reads several attributes is averaged over all combinations of the others' levels.

    Attributes:
        choosers: The columns that no set varies. They are moderators only.
        values: By column, the values over which utility is taken.
    """

    def __init__(self, model: Model, opt_out: Mapping[str, Any] | None, at: Mapping[str, Any] | None) -> None:
        for argument, given, example in (("opt_out", opt_out, '"brand": "none"'), ("at", at, '"price": [1, 2, 3]')):
            if not isinstance(given, Mapping | None):
                raise DataError(f"{argument}= takes a dict by column, such as {{{example}}}, not {shown(given)}.")
        self.model, self.design = model, model.design
        self.opt_out = {self.design.spelt(name) or name: _listed("opt_out", x) for name, x in (opt_out or {}).items()}
        variables = variables_of(*(each.expression for each in self.design.covariates.values()))
        self.at = {}
        for name, values in (at or {}).items():
            if (own := self.design.spelt(name)) is None or own not in variables:
                raise not_in_model(name, "variable", variables)
            exposure = Exposure(model, own)
            self.at[own] = list(dict.fromkeys(exposure.checked(list(map(exposure.read, _listed("at", values))))))
        if self.opt_out and model.template.sample is not None:
            _ = self._is_offered  # a wrong opt-out is refused even if `at` gives every level
        self.choosers = list(filter(self._is_choosers, variables))
        self.values = {name: self.at.get(name) or self._default_values(name) for name in variables}

    def found(self) -> list[Attribute]:
        """Without a column whose levels all have the same utility by design, as an indicator of the opt-out has."""
        every = (self._attribute(name) for name in self.values if name not in self.choosers)
        if not (found := [each for each in every if each.weights.any()]):
            raise DataError("No column of the model has two levels to compare. Check opt_out= and at=.")
        return found

    def _recall(self, name: str, what: str, compute: Any) -> Floats:
        without = "; ".join(f"{column} = {values}" for column, values in sorted(self.opt_out.items()))
        return self.model.template.inference.recall(f"{what} of {name} without {without}", compute)

    @cached_property
    def _is_offered(self) -> Bools:
        """(rows,) those of informative sets that are not the opt-out."""
        sample = self.model.template.rows(_NEEDS_ROWS)
        is_offered = (is_used := sample.problem.strata.informative_rows()).copy()
        for name, values in self.opt_out.items():
            try:
                codes, distinct = pd.factorize(pd.Series(column_by(sample, name).to_pandas())[is_used])
            except DataError as error:
                raise DataError(f"opt_out= needs the column {shown(name)}. {error}") from None
            texts, wanted = label_texts(pd.Index(distinct)), label_texts(pd.Index(values))
            if len(absent := wanted.difference(texts)):
                raise DataError(
                    f"No fitted row has {name} = {absent[0]}, as opt_out= says. It has {some(list(texts))}."
                )
            is_offered[is_used] &= ~np.append(texts.isin(wanted), False)[codes]
        if not is_offered.any():
            raise DataError("opt_out= covers every row. Name only the level that stands for choosing nothing.")
        return is_offered

    def _offered(self, name: str) -> pd.Series:
        return self.model.template.rows(_NEEDS_ROWS, are_read=False).variable(name)[self._is_offered].dropna()

    def _is_choosers(self, name: str) -> bool:
        if (is_choosers := belongs_to_chooser(self.model, name)) is not None:
            return is_choosers
        if name not in self.at:
            raise DataError(
                f"Only the study's rows tell whether {name} is an attribute or belongs to the chooser, and this fit "
                f"lacks them. Give {name} in at=: one value if it is the chooser's, or else its levels."
            )
        return len(self.at[name]) == 1

    def _default_values(self, name: str) -> list[Any]:
        exposure = Exposure(self.model, name)
        values, spread = exposure.grid(), None if exposure.coding else exposure.spread
        if name in self.choosers:
            return values if spread is None or len(values) <= 2 else [spread.compared[1]]
        if self.opt_out and spread is None:
            is_seen = self._recall(name, "occurrence", lambda: pd.Series(values).isin(self._offered(name).unique()))
            return list(compress(values, is_seen))
        if self.opt_out:

            def observed() -> Floats:
                seen = np.unique(self._offered(name).to_numpy(np.float64))
                return seen.take(np.unique(np.linspace(0, len(seen) - 1, POINTS).round().astype(int)))

            values = self._recall(name, "values", observed).tolist()
        if (groups := self._groups(name, values)) is not None:
            return list(pd.Series(values)[~pd.Series(groups).duplicated()])
        if spread is None or len(values) <= FEW_VALUES:
            return values
        if any(each.coding for each in exposure.covariates.values()):  # a factor may have no level between the values
            return [values[round(k)] for k in np.linspace(0, len(values) - 1, _STEPS)]
        return list(np.linspace(values[0], values[-1], _STEPS).tolist())

    def _groups(self, name: str, values: Sequence[Any]) -> list[Any] | None:
        """Each value's level, if the column enters only as one factor, as through cut()."""
        (own, covariate), *others = Exposure(self.model, name).covariates.items()
        if others or covariate.coding is None or covariate.expression.variables != (name,) or not values:
            return None
        return [covariate.coding.levels[code] for code in covariate_values(self.design, {name: values})[own][0]]

    def _attribute(self, name: str) -> Attribute:
        design, values = self.design, self.values[name]
        utilities = np.zeros((len(values), len(design.names)))
        for block, span in design.blocks_with(Exposure(self.model, name).covariates).items() if values else ():
            read = variables_of(*(design.covariates[part].expression for part, _ in block))
            grids = {name: values} | {other: self.values[other] for other in read if other != name}
            if not 0 < (count := prod(map(len, grids.values()))) * len(design.names) <= _MOST_VALUES:
                raise DataError(
                    f"The part-worths of {name} are means over {count:,} combinations of {joined(list(grids))}, which "
                    f"is too {'many' if count else 'few'}. Choose their levels with at=."
                )
            profiles = dict(zip(grids, map(list, zip(*product(*grids.values()), strict=True)), strict=True))
            rows = design_rows(design, profiles, count)[:, span]
            utilities[:, span] = rows.reshape(len(values), count // len(values), len(span)).mean(axis=1)
        weights = utilities - utilities.sum(axis=0) / max(len(values), 1)
        weights[np.abs(weights) <= CANCELS**1.5 * np.abs(utilities).max(axis=0, initial=0)] = 0.0  # rounding error
        levels = None if name in self.at else self._groups(name, values)
        return Attribute(name, list(map(as_typed, levels or values)), weights)


def _listed(argument: str, given: Any) -> list[Any]:
    values = [] if np.ndim(given) > 1 or isinstance(given, Mapping) else pd.Series(given, dtype=object).tolist()
    if not values or pd.isna(values).any():
        raise DataError(f"{argument}= takes a value or a list of values for each column, not {shown(given)}.")
    return values
