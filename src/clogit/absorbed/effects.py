"""The levels' estimates, and the predictions that use them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.absorbed.solution import Maximum
from clogit.arrays import Bools, Floats
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.inference.combinations import CANCELS
from clogit.inference.prediction import along_direction, expected_outcomes, unknown_effect
from clogit.inference.storage import State, labels_from, labels_state, numbers
from clogit.io.labels import Labels
from clogit.messages import at_row
from clogit.sample.matching import places_among
from clogit.sample.options import Options
from clogit.solve.solution import Coefficients

EFFECT, DRIFT, ALIASES = range(3)
_SAME = 1e-6  # of values that come from iterative solves, relative to their sizes
_CERTAIN = 800.0  # a lead in the predictor beyond which a chance rounds to 0


class LevelEffects(NamedTuple):
    """What is known of the levels.

    Attributes:
        labels: Each factor's levels.
        values: (levels, `ALIASES` + aliases) each one's effect. Then a direction in which the effects can drift
            without changing the fit, and what the level explains of each alias of the coefficients.
    """

    labels: Sequence[pd.Index[Any]]
    values: Floats

    @classmethod
    def of(cls, maximum: Maximum, problem: Problem, factors: Sequence[Labels]) -> LevelEffects:
        """`problem` has all the rows, those that are predicted perfectly too."""
        (rest, components, identified, overlap, top), study = maximum.last, maximum.study
        coefficients, levels = maximum.solution.coefficients, maximum.levels
        effects, sizes = (study.effects - study.loadings @ top.theta)[:-1], np.bincount(components)
        effects -= np.bincount(components, effects)[components] / sizes[components]
        effects[~levels.among(rest.strata.informative_rows())] = np.nan
        rows, response = problem.strata.informative_rows(), problem.response
        has_case, has_control = levels.among(rows & response.is_case), levels.among(rows & response.is_control)
        effects[has_control & ~has_case], effects[has_case & ~has_control] = -np.inf, np.inf

        # Irrational steps keep one factor's components from making up for another's.
        steps = np.sqrt(math.pi + np.arange(len(factors))).repeat(np.diff(levels.first))
        drift, loadings = components * steps + overlap.drift[:-1], identified.loadings[:-1]
        if coefficients.divergent is not None:  # the levels may go to infinity along with a term
            drift += loadings @ coefficients.divergent @ np.sqrt(math.e + np.arange(coefficients.divergent.shape[1]))
        return cls(
            [each.index() for each in factors], np.column_stack([effects, drift, loadings @ coefficients.aliases])
        )

    def by_factor(self) -> list[pd.Series]:
        parts = np.split(self.values[:, EFFECT], np.cumsum(list(map(len, self.labels)))[:-1])
        return [pd.Series(part, index, copy=True).sort_index() for part, index in zip(parts, self.labels, strict=True)]

    def of_rows(self, factors: Sequence[Labels], is_used: Bools) -> Floats:
        """(factors, rows, values) for new rows. Those that are not used, or lack a label, get NaN."""
        found, first = [], 0
        for given, known in zip(factors, self.labels, strict=True):
            places = np.append(places_among(given.index(), known), -1)[given.codes]
            if (is_new := (places < 0) & is_used & (given.codes >= 0)).any():
                row = int(is_new.argmax())
                raise DataError(
                    f"The fit had no level with {given.describe(row)} ({at_row(row)}), so its absorbed effect is "
                    "unknown. Leave out such rows, or fit again with them."
                )
            found.append(np.where((is_used & (places >= 0))[:, None], self.values[first + places], np.nan))
            first += len(known)
        return np.array(found)

    def to_state(self) -> dict[str, Any]:
        return {"labels": list(map(labels_state, self.labels)), "values": self.values}

    @classmethod
    def from_state(cls, state: State, factors: int, aliases: int) -> LevelEffects:
        if len(labels := list(map(labels_from, state["labels"]))) != factors:
            raise ValueError("its absorbed effects are not those of its formula")
        return cls(labels, numbers(state["values"], sum(map(len, labels)), ALIASES + aliases))


def total_effect(by_factor: Floats) -> Floats:
    """(rows,) from (factors, rows). NaN where infinities of both signs meet."""
    with np.errstate(invalid="ignore"):
        return np.asarray(by_factor.sum(axis=0))


def expected_with_levels(coefficients: Coefficients, values: Floats, problem: Problem, options: Options) -> Floats:
    """`values` is from `LevelEffects.of_rows`. NaN in a stratum whose levels the fit did not compare."""
    effects, stratum = values[:, :, EFFECT], problem.strata.of_row
    is_low, is_high = (effects == -np.inf).any(axis=0), (effects == np.inf).any(axis=0)
    is_compared = problem.strata.informative_rows() & ~is_low & ~is_high

    def in_stratum_of(rows: Bools) -> Bools:
        return np.isin(stratum, stratum[rows])

    def varies(key: Floats, slack: float) -> Bools:
        some = np.zeros(len(problem.strata.sizes) + 1)
        some[stratum[is_compared]] = key[is_compared]
        with np.errstate(invalid="ignore"):  # rows left out may hold anything
            return np.asarray(is_compared & (np.abs(key - some[stratum]) > slack))

    is_open = in_stratum_of(varies(values[:, :, DRIFT].sum(axis=0), _SAME) | (is_low & is_high))
    for k, (column, alias) in enumerate(zip(coefficients.aliased, coefficients.aliases.T, strict=True)):
        own, slack = along_direction(problem.columns, alias, problem.rows)
        explained = values[:, :, ALIASES + k].sum(axis=0)
        noise = _SAME * (slack / CANCELS + np.abs(explained))[is_compared].max(initial=0.0)
        if (varies(own - explained, noise) & ~is_open).any():
            raise unknown_effect(problem.names[column])
    offset = np.where(np.isfinite(effects), effects, 0.0).sum(axis=0) + (
        0 if problem.offset is None else problem.offset
    )
    offset += (_CERTAIN + 2 * np.abs(offset[stratum >= 0]).max(initial=0.0)) * (1.0 * is_high - is_low)
    known = coefficients._replace(aliases=coefficients.aliases[:, :0])
    expected = expected_outcomes(known, replace(problem, offset=offset), options)
    # Infinite levels that must share a total are in no known order.
    is_open |= in_stratum_of((is_low & (expected > _SAME)) | (is_high & (expected < 1 - _SAME)))
    return np.where(is_open & problem.strata.informative_rows(), np.nan, expected)
