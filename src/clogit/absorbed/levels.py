"""The absorbed factors' levels, and which of them the strata compare with one another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from clogit.absorbed.kernels import join_ties
from clogit.arrays import Bools, Codes, Ints
from clogit.engine.problem import Problem
from clogit.io.labels import Labels, code_values


class Levels(NamedTuple):
    """All the factors' levels, numbered together.

    Attributes:
        codes: (factors, rows) each row's levels. Those of a row that is left out have no meaning.
        first: (factors + 1,) where each factor's numbers start.
    """

    codes: Codes
    first: Ints

    @classmethod
    def of(cls, factors: Sequence[Labels]) -> Levels:
        first = np.cumsum([0, *(factor.count for factor in factors)])
        codes = np.stack([factor.codes for factor in factors], dtype=np.int32)
        codes += first[:-1, None].astype(np.int32)
        return cls(codes, first)

    @property
    def total(self) -> int:
        return int(self.first[-1])

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.first.tolist())]

    def among(self, rows: Bools) -> Bools:
        """(levels,) those that these rows have."""
        found = np.zeros(self.total, np.bool_)
        found[self.codes.compress(rows, axis=1)] = True
        return found


def without_separated_levels(problem: Problem, levels: Levels) -> tuple[Problem, Codes]:
    """Without the rows that any one factor predicts perfectly.

    Also returns each level's component (levels,). The strata that are left compare only levels of one component.
    """
    components, settled, f = np.empty(levels.total, np.int32), 0, 0
    while settled < len(levels.codes):  # what one factor takes away may let another separate more
        span = levels.spans[f]
        found, is_perfect = _components(problem, levels.codes[f], levels.total)
        components[span] = code_values(found[span])[0] + span.start
        if is_perfect is not None:
            problem, settled = problem.without_rows(is_perfect), 0
        settled, f = settled + 1, (f + 1) % len(levels.codes)
    return problem, components


def _components(problem: Problem, level: Codes, count: int) -> tuple[Codes, Bools | None]:
    """The strongly connected components of the levels and then the strata, and any rows that lie between two.

    Along a direction of separation no case falls below its stratum's threshold, and no control rises above it. So a
    case is an arc from its level to its stratum, and a control an arc back. Around a cycle nothing can move apart.
    """
    response, stratum, is_used = problem.response, problem.strata.of_row, problem.strata.informative_rows()
    is_case, sets = response.is_case, np.arange(count + len(problem.strata.sizes), dtype=np.int32)
    is_tie = is_used & is_case & response.is_control
    join_ties(stratum, level, is_tie, count, sets)
    rows = np.flatnonzero(is_used & ~is_tie)
    ends = np.stack([sets.take(level.take(rows)), sets[count:].take(stratum.take(rows))])
    is_arc = ends[0] != ends[1]
    rows, ends = rows[is_arc], ends.compress(is_arc, axis=1)
    if not len(rows):
        return sets, None
    arcs = csr_array((np.ones(len(rows)), tuple(np.where(is_case[rows], ends, ends[::-1]))), shape=(len(sets),) * 2)
    strong = csgraph.connected_components(arcs, connection="strong")[1]
    is_perfect = np.zeros(problem.rows, np.bool_)
    is_perfect[rows] = strong[ends[0]] != strong[ends[1]]
    return strong[sets], is_perfect if is_perfect.any() else None


def cells_of(first: Ints, second: Codes | Ints) -> tuple[Codes, int]:
    """Codes for the pairs of two factors' levels, and their number."""
    return code_values(first.astype(np.int64) * (int(second.max()) + 1) + second)
