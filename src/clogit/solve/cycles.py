"""The cone of directions along which no rearrangement of a stratum's several outcomes gains on the observed one.

A rearrangement is made of cycles of moves, so the constraints are that no cycle has a negative height. With two
outcomes a cycle is a case and a control, as in `Cone`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.moves import edges_on_cycles
from clogit.solve.cone import Cone, Side, without_ties

_SQUARINGS = 30  # of a random walk's matrix, after which the walk has long forgotten where it began


def _one_step_on(walks: Floats, edges: Floats) -> Floats:
    """(strata, from, to) the least heights of walks that are one edge longer."""
    longer = np.full(walks.shape, np.inf)
    for k in range(edges.shape[1]):
        np.minimum(longer, walks[:, :, k, None] + edges[:, None, k], out=longer)
    return longer


class CycleCone(Cone):
    """Its one `Side` holds moves, grouped by edge. A move's z is what the statistic would lose by it."""

    def __init__(self, moves: Side, edges: Ints, shape: tuple[int, int, int], hint: Floats, given: Any = None) -> None:
        """`edges` are rising places in an array of that `shape`, as from `edges_of`. Each must lie on a cycle."""
        self._edges, self._shape = edges, shape
        super().__init__((moves,), hint, given)

    def _walks(self, lowest: Floats, steps: int) -> list[Floats]:
        """The least heights of the walks of 1 to `steps` edges."""
        walks = [np.full(self._shape, np.inf)]
        walks[0].flat[self._edges] = lowest
        while len(walks) < steps:
            walks.append(_one_step_on(walks[-1], walks[0]))
        return walks

    def _closest_pairs(self, heights: list[Floats], below: float) -> Any:
        """The cycles of least mean height under `below`, at most one through each outcome of a stratum."""
        [side], [lowest], size = self._sides, self._lowest(heights), self._shape[1]
        walks = self._walks(lowest, size)
        means = np.array([each.diagonal(axis1=1, axis2=2).reshape(-1) / k for k, each in enumerate(walks, 1)])
        if not len(chosen := self._worst(means.min(axis=0), below)):
            return np.empty((0, len(self._hint)))
        (stratum, start), length = np.divmod(chosen, size), means[:, chosen].argmin(axis=0) + 1
        end, (total, magnitude) = start, np.zeros((2, len(chosen), len(self._hint)))
        for step in range(length.max() - 1, -1, -1):  # back from its last edge
            before = (walks[step - 1][stratum, start] + walks[0][stratum, :, end]).argmin(axis=1) if step else start
            on = step < length
            edges = np.searchsorted(self._edges, ((stratum * size + before) * size + end)[on])
            z = np.zeros(total.shape)
            z[on] = side.z[side.lowest_rows(heights[0], lowest, edges)]
            end, total, magnitude = np.where(on, before, end), total + z, magnitude + np.abs(z)
        return self._as_cuts(total, magnitude)

    def _mean_difference(self) -> Floats:
        """The height of a flow around all the cycles: that of a random walk among each stratum's outcomes."""
        [side], steps = self._sides, np.zeros(self._shape)
        steps.flat[self._edges] = 1.0
        steps += np.eye(self._shape[1])  # so that the walk has no period
        far = steps = steps / steps.sum(axis=2, keepdims=True)
        for _ in range(_SQUARINGS):
            last, far = far, far @ far
            far /= far.sum(axis=2, keepdims=True)
            if np.allclose(far, last, rtol=1e-14, atol=0):
                break
        flows = ((far.sum(axis=1)[:, :, None] * steps).reshape(-1)[self._edges] / side.sizes).repeat(side.sizes)
        return np.asarray(without_ties(flows @ side.z, flows @ np.abs(side.z)))

    def perfectly_predicted(self) -> tuple[list[Bools], Floats]:
        """The moves all of whose cycles some direction puts strictly behind, and one that does so by 1 or more."""
        [side], direction, size = self._sides, self.furthest(self._mean_difference()), self._shape[1]
        if direction is None:
            return [np.zeros(len(side.slack), bool)], np.zeros(len(self._hint))
        heights, edges = side.z @ direction - side.slack, self._edges.repeat(side.sizes)
        back = np.minimum.reduce(self._walks(self._lowest([heights])[0], size - 1)).transpose(0, 2, 1)
        margins = heights + back.reshape(-1)[edges]
        perfect, least = margins > 0, margins.min(where=margins > 0, initial=np.inf)
        perfect[~perfect] = ~edges_on_cycles(edges[~perfect], self._shape)
        if perfect.all() or least == np.inf:
            return [perfect], direction / least
        rest = CycleCone(side.only(~perfect), np.unique(edges[~perfect]), self._shape, self._hint, self._given)
        [perfect[~perfect]], added = rest.perfectly_predicted()
        setback = -size * min((side.z @ added).min(), 0.0)
        return [perfect], direction * ((1 + setback) / least) + added
