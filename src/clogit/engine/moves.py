"""Moves of rows between several outcomes, as a graph in each stratum.

A stratum's counts are fixed, so its outcomes can only be rearranged by moves that form cycles.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Ints


class Moves(NamedTuple):
    """Each would give one row another outcome.

    Attributes:
        source: (moves,) the outcome that the row has. The reference outcome is 0.
        target: (moves,) the outcome that it would get.
        outcomes: How many the study has.
    """

    source: NDArray[np.intp]
    target: NDArray[np.intp]
    outcomes: int


def edges_of(stratum: Codes, moves: Moves) -> tuple[Ints, tuple[int, int, int]]:
    """Each move's flat place in an array of (strata, source, target), and that array's shape.

    Only the strata that have moves are numbered, and in each only its own outcomes.
    """
    occurs = np.zeros((stratum.max(initial=0) + 1, moves.outcomes), np.bool_)
    occurs[stratum, moves.source] = occurs[stratum, moves.target] = True
    vertex = occurs.cumsum(axis=1) - 1
    graph, size = np.cumsum(vertex[:, -1] >= 0) - 1, int(vertex.max()) + 1
    places = (graph[stratum] * size + vertex[stratum, moves.source]) * size + vertex[stratum, moves.target]
    return places, (int(graph[-1]) + 1, size, size)


def edges_on_cycles(edges: Ints, shape: tuple[int, int, int]) -> Bools:
    """Whether the others lead from each edge's target back to its source, by Warshall's method."""
    leads = np.zeros(shape, np.bool_)
    leads.flat[edges] = True
    for k in range(shape[1]):
        leads |= leads[:, :, k, None] & leads[:, None, k]
    return np.asarray(leads.transpose(0, 2, 1).reshape(-1)[edges])
