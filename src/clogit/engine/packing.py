"""From a problem to blocks. This makes the only copy of the design."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import call
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.engine.blocks import UNWANTED, Block, DeferredBlocks, Kernel, LocalBlocks, each_block
from clogit.engine.columns import MAX_BUILT_VALUES, MAX_COLUMNS, Columns, SparseColumns, has_room
from clogit.engine.kernels.arrange import Plan, copy_columns, place_rows, plan_tiles
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.memory import COLUMN_DTYPES
from clogit.engine.kernels.tiles import Tiles, aligned_slabs
from clogit.engine.packed import Origins, Packed
from clogit.engine.problem import Layout, Problem, Strata
from clogit.engine.sparse import SparseBlock, SparseStudy, with_entries
from clogit.messages import too_wide_to_densify
from clogit.threads import THREADED_ROWS, map_in_order

# Eight or more strata of a size share out as blocks. A piece, like a block, is about half a millisecond's work.
_DOMINANT_SHARE, _SLABS_IN_PIECE, _MOST_PIECES = 0.125, 4096, 32
_SEVERAL_COLUMNS, _MANY_VALUES = 4, 200_000  # with fewer, a pass costs much the same without the information
_WORTH_A_THREAD = 0.5  # blocks' work: starting one takes about as long
_KINDS = {dtype: kind for kind, dtype in enumerate(COLUMN_DTYPES)}
_Span: TypeAlias = tuple[Kernel, bool, int, int]  # a block's kernel, whether it is spread, and its range of tiles


def pack(problem: Problem, threads: int) -> Packed:
    """Pack the informative strata, of which there must be one."""
    response, origins = problem.response.expansion() or (problem.response, None)
    layout, columns = response.layout(), problem.columns
    if not isinstance(layout, Layout):
        return layout(problem, origins, threads)
    pack_dense = partial(_pack_dense, problem, response.strata, layout, origins, threads)
    if not isinstance(columns, SparseColumns):
        return pack_dense(columns)

    def densified() -> Packed:
        if not has_room(len(layout.is_case), len(columns)):
            raise too_wide_to_densify(len(layout.is_case), len(columns), MAX_COLUMNS, MAX_BUILT_VALUES)
        problem.verify_unchanged()
        return pack_dense(columns)

    def beside(block: Block) -> tuple[SparseBlock, Floats]:
        return with_entries(columns.matrix, block, _reading(block, origins))

    if not layout.kernel.rank:
        return densified()
    part, dense = pack_dense(list(columns.dense.values())), list(columns.dense)
    blocks, extents = zip(*map_in_order(beside, each_block(part.blocks, lambda block: block), threads), strict=True)
    extent = reduce(np.maximum, extents)
    extent[:, dense] = part.max_abs_centred, part.max_abs_centre
    positions = np.array(dense + [len(columns)] * part.has_offset, np.int64)
    study = SparseStudy(blocks, positions, (len(layout.is_case), len(columns)), threads)
    deferred = DeferredBlocks(lambda: densified().blocks)
    return Packed(deferred, extent[0], extent[1], part.has_offset, True, origins, study)


def refilled(block: Block, column: Floats) -> Block:
    """A block of one column, with these values by input row in its place."""
    block = block.with_tiles(x=aligned_slabs(len(block.tiles.x), 1))
    _copy_into(address_table([column]), (0, 1), block)
    return block


def _reading(block: Block, origins: Origins | None) -> Block:
    """The block with the input's rows in place of their copies."""
    if origins is None:
        return block
    return block._replace(rows=origins.row.take(block.rows), anchors=origins.row.take(block.anchors))


def _pack_dense(
    problem: Problem, strata: Strata, layout: Layout, origins: Origins | None, threads: int, columns: Columns
) -> Packed:
    weights, sources = problem.stratum_weights, list(columns)
    covariates = len(sources)
    if problem.offset is not None:
        sources.append(problem.offset)
    width = len(sources)
    has_counts = isinstance(layout.counts, np.ndarray)
    replication = 1.0 if isinstance(layout.counts, np.ndarray) else float(layout.counts)
    if isinstance(layout.counts, np.ndarray):
        sources.append(layout.counts if origins is None else np.asarray(problem.response.counts))
    sources = readable(sources)
    table = address_table(sources)

    is_case, use_lone = np.ascontiguousarray(layout.is_case), layout.lone_kernel is not None
    plan = plan_tiles(strata.of_row, strata.sizes, strata.informative, strata.cases, strata.controls, use_lone)
    x = aligned_slabs(plan.start.item(-1), width)  # one allocation, which the system can back with huge pages

    def lay_out(span: _Span) -> Block:
        kernel, spread, begin, end = span
        stratum, first = plan.stratum[begin:end], plan.start.item(begin)
        slabs = plan.start.item(end) - first
        tiles = Tiles(
            x=x[first : first + slabs],
            sign=np.empty((slabs, LANES), np.int8),
            counts=np.empty((slabs, LANES)) if has_counts else UNWANTED,
            shift=UNWANTED,
            start=plan.start[begin : end + 1] - first,
            weight=np.empty(stratum.shape),
            replication=replication,
            depth=0,
            spread=spread,
        )
        rows, anchors = np.empty((slabs, LANES), np.int32), np.empty(stratum.shape, np.int32)
        depth = place_rows(plan, is_case, strata.cases, kernel.omits_anchor, stratum, tiles, rows, anchors)
        if weights is not None:
            tiles.weight[:] *= weights[stratum if origins is None else origins.stratum[stratum]]
        block = Block(kernel, tiles._replace(depth=depth), rows, anchors, stratum)
        if spread and end == begin + 1 and kernel.shares_strata:
            block = _split_if_dominant(block, slabs / len(x), threads)
        return block

    def fill(span: _Span) -> tuple[Block, Floats]:
        return (block := lay_out(span)), _copy_into(table, (0, len(table)), _reading(block, origins))

    spans = list(_spans(plan, width, layout))
    if threads > 1 and len(spans) > 1 and _work(plan, width, spans) < _WORTH_A_THREAD:
        threads = 1  # a small study has a block for each of its kernels
    if origins is None and len(plan.order) >= THREADED_ROWS and not _is_laid_out_by_rows(sources):
        # Each read is from a random place. One column at a time, they find it in the cache.
        blocks = map_in_order(lay_out, spans, threads)
        copies = [partial(_copy_into, table, (j, j + 1), block) for j in range(len(table)) for block in blocks]
        extents = map_in_order(call, copies, threads)
    else:
        blocks, extents = map(list, zip(*map_in_order(fill, spans, threads), strict=True))
    centred, centre = reduce(np.maximum, extents)[:, :covariates]
    is_large = pays_to_skip_information(covariates, x.size)
    return Packed(LocalBlocks(blocks, threads), centred, centre, width > covariates, is_large, origins)


def pays_to_skip_information(covariates: int, values: int) -> bool:
    """For `Packed.is_large`."""
    return covariates >= _SEVERAL_COLUMNS and values >= _MANY_VALUES


def _split_if_dominant(block: Block, share: float, threads: int) -> Block:
    """A stratum that is a large `share` of a large study would keep one thread busy while the others wait."""
    pieces = min(2 * (block.tiles.depth // (2 * _SLABS_IN_PIECE)), _MOST_PIECES)
    if share < _DOMINANT_SHARE or not pieces:
        return block
    bounds = np.arange(pieces + 1) * block.tiles.depth // pieces
    return block._replace(pieces=bounds, threads=max(1, round(share * threads)))


def _is_laid_out_by_rows(sources: Sequence[NDArray[Any]]) -> bool:
    return all(abs(source.strides[0]) > source.itemsize for source in sources[:1])


def _copy_into(table: Ints, columns: tuple[int, int], block: Block) -> Floats:
    """Fill these columns of the block's x and counts. Returns their largest centred values, and largest centres."""
    tiles = block.tiles

    def copy(slabs: tuple[int, int]) -> Floats:
        extents = np.zeros((2, tiles.x.shape[1]))
        copy_columns(table, columns, slabs, block.kernel.omits_anchor, block.rows, block.anchors, tiles, extents)
        return extents

    if block.pieces is None:
        return copy((0, len(tiles.x)))
    return reduce(np.maximum, map_in_order(copy, list(pairwise(block.pieces.tolist())), block.threads))


def readable(sources: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """In types that kernels read. They must be kept for as long as their `address_table` is used."""
    return [source if source.dtype in _KINDS else source.astype(np.float64) for source in sources]


def address_table(sources: Sequence[NDArray[Any]]) -> Ints:
    """Where each column lies, so that one compiled kernel reads them all without a copy."""
    rows = [(source.ctypes.data, source.strides[0], _KINDS[source.dtype]) for source in sources]
    return np.array(rows, np.int64).reshape(-1, 3)


def _work(plan: Plan, width: int, spans: Sequence[_Span]) -> float:
    """Of a pass, in full blocks."""
    efforts = (kernel.effort(plan.start[begin : end + 1], spread, width) for kernel, spread, begin, end in spans)
    return float(sum((effort.item(-1) - effort.item(0)) / per_block for effort, per_block in efforts))


def _spans(plan: Plan, width: int, layout: Layout) -> Iterator[_Span]:
    """The blocks, those of the costly kernel first."""
    groups = plan.groups.tolist()
    for group in (3, 2, 1, 0):
        begin, end, spread = groups[group], groups[group + 1], group % 2 == 1
        kernel = layout.lone_kernel if group < 2 else layout.kernel
        if begin == end or kernel is None:
            continue
        effort, per_block = kernel.effort(plan.start[begin : end + 1], spread, width)
        count = (effort.item(-1) - effort.item(0)) // per_block
        if count < 1:
            yield kernel, spread, begin, end
            continue
        marks = np.linspace(effort[0], effort[-1], 2 * (count // 2 + 1) + 1)  # an even number, to suit two cores
        cuts = np.searchsorted(effort, marks)
        if spread:  # a stratum longer than a block gets a block of its own
            cuts = np.concatenate([cuts, np.flatnonzero(np.diff(effort) > per_block)])
        for low, high in pairwise(np.unique(cuts).tolist()):
            yield kernel, spread, begin + low, begin + high
