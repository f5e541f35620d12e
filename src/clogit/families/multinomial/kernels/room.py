"""How moves lie in the tiles, and the scratch that a pass over them needs beyond `Work`.

A *move* gives a row another of its stratum's outcomes. Its x is the change that this makes to the statistic T.
The strata of a block all have m outcomes, which each stratum numbers as *slots* 0 to m - 1. A row takes m - 1 slabs,
whose moves lead to the other slots in order. Their sign is 1 plus the row's own slot, or 0 if they are ruled out.
"""

from typing import NamedTuple

from clogit.arrays import Floats
from clogit.engine.jit import step
from clogit.engine.kernels.lanes import Lanes, absolute, where
from clogit.engine.kernels.memory import Grid, complex_grid, grid, number_grid
from clogit.engine.kernels.tiles import MAX_NODES, QUEUE_ROWS, SQUARE, Tiles, aligned_slabs


class Room(NamedTuple):
    """Rows are numbered from the start of the current tile."""

    slots: int
    own: Grid  # by row: its slot, or -1 for padding
    eta: Grid  # by row and slot: the predictor, less that of its own slot
    chance: Grid  # by row and slot: p
    moved: Grid  # by move: its chance, given the counts
    both: Grid  # by row and pair of its moves: the average of q q'
    count: Grid  # by slot: k
    tilt: Grid  # by slot: a
    last_tilt: Grid
    gained: Grid  # by slot: the rows that are expected to move to it
    lost: Grid  # by slot: those that are expected to leave it
    newton: Grid  # by slot: the next step in the tilt
    decay: Grid  # by slot: how far the integrand has fallen, along the axes up to this one
    coupling: Grid  # (slots, slots): the sum of p p'
    factor: Grid  # (slots, slots): Cholesky's, with the pivots on its diagonal
    point: Grid  # by slot, complex: the z of the node that is being placed
    phase: Grid  # by slot, complex: z^-k, over the axes up to this one
    z: Grid  # by node and slot, complex
    inverse: Grid  # by node, complex: 1 / f
    weighted: Grid  # by node, complex: c q
    q: Grid  # by a row's move and node, complex
    x: Grid  # (QUEUE_ROWS, columns): a run of moves, with zeros after the last column
    period: Grid  # by slot, numbers: M
    stride: Grid  # by slot, numbers: the nodes that one step along its axis passes over


def _bounds(depth: int, slots: int, columns: int) -> tuple[int, int, int, int, int]:
    """Where the parts of a `Room` start that follow its rows, and where it ends."""
    by_slot = depth // (slots - 1) * (1 + 2 * slots + slots * (slots - 1) // 2) + depth
    points = by_slot + (8 + 2 * slots) * slots
    by_node = points + 4 * slots
    x = by_node + 2 * MAX_NODES * (2 * slots + 1)
    return by_slot, points, by_node, x, x + QUEUE_ROWS * ((columns + SQUARE) | 1)


_compiled_bounds = step(_bounds)


def room_for(tiles: Tiles, slots: int) -> Floats:
    """Memory for `open_room`."""
    return aligned_slabs(_bounds(tiles.depth, slots, tiles.x.shape[1])[-1], 1)


@step
def open_room(tiles: Tiles, memory: Floats, slots: int) -> Room:
    columns = tiles.x.shape[1]
    rows, (by_slot, points, by_node, x, _) = tiles.depth // (slots - 1), _compiled_bounds(tiles.depth, slots, columns)
    moved, after_z = rows * (1 + 2 * slots), by_node + 2 * MAX_NODES * slots
    return Room(
        slots,
        grid(memory, 0, 1),
        grid(memory, rows, slots),
        grid(memory, rows * (1 + slots), slots),
        grid(memory, moved, 1),
        grid(memory, moved + tiles.depth, slots * (slots - 1) // 2),
        grid(memory, by_slot, 7),
        grid(memory, by_slot + 1, 7),
        grid(memory, by_slot + 2, 7),
        grid(memory, by_slot + 3, 7),
        grid(memory, by_slot + 4, 7),
        grid(memory, by_slot + 5, 7),
        grid(memory, by_slot + 6, 7),
        grid(memory, by_slot + 7 * slots, slots),
        grid(memory, by_slot + (7 + slots) * slots, slots),
        complex_grid(memory, points, 2),
        complex_grid(memory, points + 2, 2),
        complex_grid(memory, by_node, slots),
        complex_grid(memory, after_z, 2),
        complex_grid(memory, after_z + 2, 2),
        complex_grid(memory, after_z + 4 * MAX_NODES, MAX_NODES),
        grid(memory, x, (columns + SQUARE) | 1),
        number_grid(memory, points - slots, 1),
        number_grid(memory, points - slots + slots // 2, 1),
    )


@step
def indicator(values: Lanes, whole: int) -> Lanes:
    """1 in the lanes that hold this whole number, and 0 in the others."""
    return where(absolute(values - whole) < 0.5, 1.0, 0.0)
