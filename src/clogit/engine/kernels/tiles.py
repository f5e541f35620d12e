"""The packed layout, and the working memory of a pass over it.

A *slab* is eight rows, one to a lane. A *tile* is a run of slabs that holds either eight strata side by side, or one
large stratum *spread* over all eight lanes. The same code serves both: a sum over a stratum is a sum over the tile's
slabs, then `across` the lanes if the stratum is spread. Short lanes end in padding, which has sign and count 0.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.jit import step
from clogit.engine.kernels.lanes import LANES, Lanes, evens, maximum, multiply_add, odds, splat
from clogit.engine.kernels.memory import Grid, complex_grid, grid, number_grid

MAX_NODES = 36  # the contour needs at most about 30, near a variance of 22
_NODE_WIDTH = MAX_NODES + 1  # odd, like every width, so that a column's entries fall in different cache sets
QUEUE_ROWS = 32  # with ten columns the queue then stays in the first-level cache
LEAD = 16  # slabs by which prefetching runs ahead, about the time that memory takes to answer
_CACHED_VECTORS = 4096  # a quarter of a usual second-level cache
SQUARE = 3  # the matrix products fill squares of this side
SCORE_ONLY = -1  # as a pass's `border`: none of the information is wanted, not even its diagonal


class Tiles(NamedTuple):
    """What the kernels read.

    Attributes:
        x: (slabs, columns, 8) covariates, centred within strata. Padding is 0.
        sign: (slabs, 8) +1 for a control, -1 for a case.
        counts: (slabs, 8) individuals in each row, or sampling weights for pairs. Empty if all rows count alike.
        shift: (slabs, 8) the part of the predictor that comes from columns which are not in `x`, or empty.
        start: (tiles + 1,) the first slab of each tile.
        weight: (tiles, 8) each stratum's multiplier. A lane left over repeats a stratum, with weight 0.
        replication: The count of every row, when `counts` is empty.
        depth: The most slabs in a tile.
        spread: Whether each tile is one stratum.
    """

    x: Floats
    sign: NDArray[np.int8]
    counts: Floats
    shift: Floats
    start: Ints
    weight: Floats
    replication: float
    depth: int
    spread: bool


class Sink(NamedTuple):
    """Where a pass puts the terms w x x' of the information, by *unit*: some of the block's strata.

    Attributes:
        unit: (tiles, 8) the unit of each lane.
        columns: (p,) the packed columns that are wanted.
        cursor: (units,) each one's next row of `x`. If `x` has no rows, the terms are only counted here.
        is_summed: (units,) true where the terms are added, as a lower triangle, into p rows of `x`.
        x: (terms, p).
        weight: (terms,).
        tile: (1,) the tile that the queue belongs to.
    """

    unit: Codes
    columns: Ints
    cursor: Ints
    is_summed: Bools
    x: Floats
    weight: Floats
    tile: Ints


class Work(NamedTuple):
    """A pass's view of the tiles, and its scratch. Rows of scratch are numbered from the start of the current tile."""

    x: Grid
    sign: Grid
    given_count: Grid
    shift: Grid
    weight: Grid
    has_counts: bool
    has_shift: bool
    replication: float
    spread: bool
    share: float  # of a stratum, that one lane carries
    columns: int
    eta: Grid  # by row
    flip: Grid  # by row: the chance of the outcome that was not observed
    stay: Grid  # by row: 1 - flip
    score: Grid  # by column
    centre: Grid  # by column
    mean: Grid  # by column
    queue: Grid  # (QUEUE_ROWS, columns): rows waiting to enter the information
    queue_weight: Grid
    weighted: Grid  # (QUEUE_ROWS, SQUARE): some of the queue's columns, times its weights
    node: Grid  # by node, complex: z - 1
    node_weight: Grid  # by node, complex: c
    factor: Grid  # by node, complex: a part of c on its way to being raised to a power
    deviation: Grid  # (QUEUE_ROWS, nodes), complex: r D
    total: Grid  # (columns, nodes), complex: U
    border: int  # leading columns of the information that are wanted
    gram: Grid  # numbers, not lanes: the information's diagonal, then the upper triangle of its first `border` rows


def aligned_slabs(slabs: int, columns: int) -> Floats:
    """Room for `Tiles.x`, starting on a cache line."""
    size = slabs * columns * LANES
    memory = np.empty(size + LANES)
    skip = -(memory.ctypes.data // memory.itemsize) % LANES
    return memory[skip : skip + size].reshape(slabs, columns, LANES)


def private_vectors(columns: int, border: int) -> int:
    """The size of a `Work`'s scratch, apart from its rows'."""
    width = (columns + SQUARE) | 1
    by_column, by_node = 3 + QUEUE_ROWS + 2 * _NODE_WIDTH, 2 * (3 + QUEUE_ROWS)
    return (
        by_column * width + by_node * _NODE_WIDTH + (1 + SQUARE) * QUEUE_ROWS + (border + SQUARE) * width // LANES + 1
    )


_private_vectors, _cached_private_vectors = step(private_vectors), lru_cache(maxsize=64)(private_vectors)


def scratch(tiles: Tiles, border: int, pieces: int = 1) -> Floats:
    """Memory for `open_work`, with one vector to spare for aligning it."""
    return np.empty(LANES * (1 + 3 * tiles.depth + pieces * _cached_private_vectors(tiles.x.shape[1], border)))


@step
def open_work(tiles: Tiles, memory: Any, border: int, piece: int) -> Work:
    """Carve `memory`. The pieces of a split stratum share the scratch by row, and each has its own of the rest."""
    memory = memory[(-(memory.ctypes.data // 8)) % LANES :]  # so that no vector straddles a cache line
    columns = tiles.x.shape[1]
    width = (columns + SQUARE) | 1  # with room for the last square
    by_column = 3 * tiles.depth + piece * _private_vectors(columns, border)
    queue = by_column + 3 * width
    queue_weight = queue + QUEUE_ROWS * width
    node = queue_weight + (1 + SQUARE) * QUEUE_ROWS
    deviation = node + 6 * _NODE_WIDTH
    total = deviation + 2 * _NODE_WIDTH * QUEUE_ROWS
    gram = total + 2 * _NODE_WIDTH * width
    return Work(
        grid(tiles.x, 0, columns),
        grid(tiles.sign, 0, 1),
        grid(tiles.counts, 0, 1),
        grid(tiles.shift, 0, 1),
        grid(tiles.weight, 0, 1),
        len(tiles.counts) > 0,
        len(tiles.shift) > 0,
        tiles.replication,
        tiles.spread,
        1 / LANES if tiles.spread else 1.0,
        columns,
        grid(memory, 0, 3),
        grid(memory, 1, 3),
        grid(memory, 2, 3),
        grid(memory, by_column, 3),
        grid(memory, by_column + 1, 3),
        grid(memory, by_column + 2, 3),
        grid(memory, queue, width),
        grid(memory, queue_weight, 1),
        grid(memory, queue_weight + QUEUE_ROWS, SQUARE),
        complex_grid(memory, node, 3),
        complex_grid(memory, node + 2, 3),
        complex_grid(memory, node + 4, 3),
        complex_grid(memory, deviation, _NODE_WIDTH),
        complex_grid(memory, total, _NODE_WIDTH),
        border,
        number_grid(memory, gram, width),
    )


@step
def clear_sums(work: Work) -> None:
    """Zero the score, the information, and the queue's columns past the last."""
    for j in range(work.columns):
        work.score[j] = splat(0.0)
    for row in range(QUEUE_ROWS):
        for j in range(work.columns, work.columns + SQUARE):
            work.queue[row, j] = splat(0.0)
    for k in range(work.border + SQUARE):
        for j in range(work.columns + SQUARE):
            work.gram[k, j] = 0.0


@step
def count_at(work: Work, slab: int) -> Lanes:
    """r: the individuals that each row of a slab stands for."""
    if work.has_counts:
        return work.given_count[slab]
    return work.sign[slab] * work.sign[slab] * work.replication


@step
def slabs_ahead(work: Work, depth: int) -> int:
    """How far ahead to prefetch while computing on a tile: into the next one, if both fit in the cache."""
    return LEAD + (depth if depth * work.columns < _CACHED_VECTORS else 0)


@step
def predictor(work: Work, slab: int, beta: Floats) -> Lanes:
    """x'beta, in two sums so that neither waits for the other."""
    last = work.columns - 1
    even = work.x[slab, last] * beta[last] if work.columns % 2 else splat(0.0)
    odd = work.shift[slab] if work.has_shift else splat(0.0)
    for j in range(0, last, 2):
        even = multiply_add(work.x[slab, j], beta[j], even)
        odd = multiply_add(work.x[slab, j + 1], beta[j + 1], odd)
    return even + odd


@step
def across(values: Lanes, spread: bool) -> Lanes:
    """Each stratum's total, given each lane's."""
    if spread:
        for _ in range(3):
            values = evens(values, values) + odds(values, values)
    return values


@step
def largest_across(values: Lanes, spread: bool) -> Lanes:
    if spread:
        for _ in range(3):
            values = maximum(evens(values, values), odds(values, values))
    return values


@step
def by_node(array: Any, group: int) -> Grid:
    """One group's quantities by slabs of eight nodes."""
    slabs = array.shape[2] // LANES
    return grid(array, group * array.shape[1] * slabs, slabs)
