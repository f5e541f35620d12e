"""A packed study whose levels' effects are a shift of the predictor, and whose columns are freed of the levels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.absorbed import kernels
from clogit.absorbed.kernels import PRODUCTS, RESIDUAL, PlacedLevels
from clogit.absorbed.levels import Levels
from clogit.arrays import Codes, Floats
from clogit.engine.blocks import Block, LocalBlocks, Totals, each_block
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import Covariance
from clogit.engine.kernels.tiles import aligned_slabs
from clogit.engine.objective import Evaluation
from clogit.engine.packed import Packed
from clogit.errors import ConvergenceError
from clogit.threads import THREADED_ROWS, map_in_order

MOST_PRODUCTS = 20_000  # of one solve. Well mixed levels take about ten, and a chain of levels one for each link
_MOST_SHARES = 8
_ROWS_PER_LEVEL = 4  # that a share must have, to be worth its own table of sums
# A residual that asks the levels to move by less, in root mean square, is rounding error. It has a part that no step
# can remove, as the information is singular, so chasing it would diverge.
_ROUNDING_STEP = 1e-13

POORLY_CONNECTED = (
    "The absorbed effects did not converge. That happens where few strata link one group of levels to the next, as "
    "when workers seldom change firms. Merge rare levels, or fit a well connected part with subset=."
)


class Layout(NamedTuple):
    """Where the rows lie. It depends on the data alone, so the number of threads changes no sum.

    Attributes:
        row: (places,) each place's input row, or -1.
        levels: (places, factors) as the kernels take them.
        spans: Each block's places.
        shares: Runs of blocks that add into one table.
        size: The rows of a table: the levels, and one for none.
    """

    row: Codes
    levels: PlacedLevels
    spans: Sequence[slice]
    shares: Sequence[range]
    size: int

    @property
    def factors(self) -> int:
        return int(self.levels.shape[1])

    @classmethod
    def of(cls, blocks: Sequence[Block], levels: Levels, threads: int) -> Layout:
        ends = np.cumsum([0, *(LANES * (len(block.tiles.x) + len(block.stratum)) for block in blocks)]).tolist()
        row, spans = np.full(ends[-1], -1, np.int32), [slice(*pair) for pair in pairwise(ends)]
        placed = np.full((ends[-1], len(levels.codes)), levels.total, np.uint32)

        def fill(k: int) -> None:
            block, span = blocks[k], spans[k]
            where = block.tiles, block.rows, block.anchors, block.kernel.omits_anchor
            kernels.place_levels(*where, levels.codes, row[span], placed[span])

        map_in_order(fill, range(len(blocks)), threads)
        worth = 2 * (ends[-1] // (2 * max(THREADED_ROWS, _ROWS_PER_LEVEL * levels.total)))  # even, to suit two cores
        count = max(min(worth, len(blocks), _MOST_SHARES), 1)
        shares = [range(*pair) for pair in pairwise((np.arange(count + 1) * len(blocks) // count).tolist())]
        return cls(row, placed, spans, shares, levels.total + 1)


class Study:
    """The predictor is x'theta + offset + Z `effects`, where x is what is left of the columns after Z `loadings`.

    Attributes:
        packed: The rows. Its columns are the coordinates theta, and then any offset.
        blocks: The blocks of `packed`, which are changed in place.
        effects: (levels + 1,).
        loadings: (levels + 1, columns).
    """

    def __init__(
        self, packed: Packed, layout: Layout, loadings: Floats, threads: int, on_pass: Callable[[], None] | None
    ) -> None:
        self.blocks = each_block(packed.blocks, lambda block: block.with_tiles(shift=np.zeros(block.rows.shape)))
        self.threads = threads if len(layout.row) >= THREADED_ROWS else 1
        self.packed = packed._replace(blocks=LocalBlocks(self.blocks, self.threads), is_large=False)
        self.layout, self.loadings, self.effects, self.on_pass = layout, loadings, np.zeros(layout.size), on_pass
        self.columns = loadings.shape[1]

    def copy(self) -> Study:
        """For refits, which must leave the fit's own columns as they are."""
        packed = self.packed.changed(lambda block: block.with_tiles(x=block.tiles.x.copy()))
        other = Study(packed, self.layout, self.loadings.copy(), self.threads, None)
        other.move_to(self.effects)
        return other

    def coefficients(self, theta: Floats, offset: float = 1.0) -> Floats:
        return np.append(theta, offset) if self.packed.has_offset else theta

    def _add_effects(self, effects: Floats, target: Callable[[Block], Floats]) -> None:
        def add(k: int) -> None:
            block, levels = self.blocks[k], self.layout.levels[self.layout.spans[k]]
            memory = np.empty((block.tiles.depth + 1, LANES))
            kernels.add_effects(block.tiles, levels, block.kernel.omits_anchor, effects, memory, target(block))

        map_in_order(add, range(len(self.blocks)), self.threads)

    def move_to(self, effects: Floats) -> None:
        def cleared(block: Block) -> Floats:
            block.tiles.shift[:] = 0.0
            return block.tiles.shift.reshape(-1, 1, LANES)

        self.effects = effects
        self._add_effects(effects.reshape(-1, 1), cleared)

    def take_out(self, loadings: Floats) -> None:
        """Subtract Z `loadings` from the columns. To keep the predictor, add loadings @ theta to the effects."""
        self._add_effects(np.ascontiguousarray(-loadings), lambda block: block.tiles.x)
        self.loadings += loadings

    def reach(self) -> Floats:
        """(columns,) the largest size of each."""
        sizes = [[np.abs(block.tiles.x[:, j]).max() for j in range(self.columns)] for block in self.blocks]
        return np.asarray(np.max(sizes, axis=0))

    def at(self, beta: Floats, blocks: Sequence[Block] | None = None) -> Point:
        """`beta` is as for a `Kernel`. Other `blocks` must have the same layout."""
        return Point(self, self.blocks if blocks is None else blocks, beta, self.columns)


class Point:
    """A study at one predictor, with A = Z'C Z, the information of its levels.

    Attributes:
        evaluation: The likelihood in theta, with the effects held fixed.
    """

    def __init__(self, study: Study, blocks: Sequence[Block], beta: Floats, columns: int) -> None:
        """It takes the first so many packed `columns` as theta."""
        self._blocks, self._beta, self._layout, self._threads = blocks, beta, study.layout, study.threads
        self._on_pass, self._columns = study.on_pass, columns
        self._residuals = [np.empty(block.rows.shape) for block in blocks]
        self._covariances: dict[int, Covariance] = {}

    @cached_property
    def evaluation(self) -> Evaluation:
        def run(k: int) -> Floats:
            return self._blocks[k].run(self._beta, len(self._beta), self._residuals[k])

        p, sums = self._columns, reduce(np.add, map_in_order(run, range(len(self._blocks)), self._threads))
        loglik, score, _, information = Totals.of(sums, len(self._beta), len(self._beta))
        return Evaluation(loglik, score[:p], information[:p, :p])

    def _covariance(self, k: int) -> Covariance:
        if k not in self._covariances:
            self._covariances[k] = self._blocks[k].kernel.covariance(self._blocks[k], self._beta)
        return self._covariances[k]

    def _by_share(self, add: Callable[[int, Block, PlacedLevels, Floats], None], sums: Floats) -> Floats:
        """Run `add` on each block, with its share's part of `sums`."""
        layout = self._layout

        def run(share: int) -> None:
            for k in layout.shares[share]:
                add(k, self._blocks[k], layout.levels[layout.spans[k]], sums[share])

        map_in_order(run, range(len(layout.shares)), self._threads)
        return sums

    def _zeros(self, *shape: int) -> Floats:
        return np.zeros((len(self._layout.shares), self._layout.size, *shape))

    def _terms_of(self, k: int, terms: Floats) -> Floats:
        block = self._blocks[k]
        kernels.row_terms(block.tiles, self._covariance(k), block.kernel.omits_anchor, self._residuals[k], terms)
        return terms

    def terms(self) -> Floats:
        """What `row_terms` gives, for all the places."""
        _, spans = self.evaluation, self._layout.spans
        terms = np.empty((spans[-1].stop // LANES, PRODUCTS + self._columns, LANES))
        parts = [terms[span.start // LANES : span.stop // LANES] for span in spans]
        map_in_order(lambda k: self._terms_of(k, parts[k]), range(len(spans)), self._threads)
        return terms

    @cached_property
    def sums(self) -> Floats:
        """(levels + 1, terms) Z' `terms`."""
        _, width = self.evaluation, PRODUCTS + self._columns

        def add(k: int, _: Block, levels: PlacedLevels, sums: Floats) -> None:
            kernels.add_by_level(levels, self._terms_of(k, np.empty((len(levels) // LANES, width, LANES))), sums)

        sums: Floats = reduce(np.add, self._by_share(add, self._zeros(width)))
        sums[-1] = 0.0
        return sums

    @cached_property
    def diagonal(self) -> Floats:
        """(levels + 1,) that of A. It is 0 for a level that the strata compare with no other."""

        def add(k: int, block: Block, levels: PlacedLevels, sums: Floats) -> None:
            kernels.add_diagonal(block.tiles, levels, self._covariance(k), block.kernel.omits_anchor, sums[1], sums[0])

        sums = self._by_share(add, np.zeros((len(self._layout.shares), 2, self._layout.size)))
        diagonal: Floats = sums[:, 0].sum(axis=0).clip(0)
        diagonal[-1] = 0.0
        return diagonal

    def _add_products(self, table: Floats, sums: Floats) -> Floats:
        def add(k: int, block: Block, levels: PlacedLevels, part: Floats) -> None:
            tiles, memory = block.tiles, kernels.product_memory(block.tiles)
            kernels.add_product(tiles, levels, self._covariance(k), block.kernel.omits_anchor, table, memory, part)

        if self._on_pass is not None:
            self._on_pass()
        return self._by_share(add, sums)

    def times(self, table: Floats) -> Floats:
        """A @ table."""
        return np.asarray(self._add_products(table, self._zeros(LANES)).sum(axis=0))

    def solve(self, right: Floats, goals: Floats, diagonal: Floats) -> tuple[Floats, Floats]:
        """A solution of A x = right (levels + 1, any), and its residuals, by conjugate gradients.

        `diagonal` is about that of A. Each column stops when the sum of residual^2 / diagonal is down to its goal.
        """
        inverse, size, shares = reciprocal(diagonal), self._layout.size, len(self._layout.shares)
        solution, residuals, norms = np.empty(right.shape), np.empty(right.shape), np.empty((2, LANES))
        tables = aligned_slabs(3 + shares, size)
        (x, r, direction), products = tables[:3], tables[3:]
        for first in range(0, right.shape[1], LANES):
            some, used = slice(first, first + LANES), min(LANES, right.shape[1] - first)
            tables[:], norms[:] = 0.0, 0.0
            r[:, :used], norms[1, :used] = right[:, some], goals[some]
            np.multiply(r, inverse[:, None], out=direction)
            norms[0] = np.einsum("lk,lk->k", r, direction)
            for _ in range(MOST_PRODUCTS):
                if not (norms[0] > norms[1]).any():
                    break
                kernels.conjugate_step(inverse, self._add_products(direction, products), x, r, direction, norms)
            else:
                raise ConvergenceError(POORLY_CONNECTED)
            solution[:, some], residuals[:, some] = x[:, :used], r[:, :used]
        return solution, residuals

    def regress(
        self, tolerance: float, diagonal: Floats, *, has_step: bool = True, sizes: Floats | None = None
    ) -> Regression:
        """The regressions of the working residual and of the columns on the levels, to this relative accuracy.

        The columns' `sizes` are by default their own informations.
        """
        at, score, crossed = self.evaluation, self.sums[:, RESIDUAL], self.sums[:, PRODUCTS:]
        sizes = at.information.diagonal() if sizes is None else sizes
        of_step = max(tolerance**2 * (score**2 @ reciprocal(diagonal)), _ROUNDING_STEP**2 * diagonal.sum())
        goals = np.append(of_step if has_step else np.inf, tolerance**2 * sizes)
        solution, residuals = self.solve(np.column_stack([score, crossed]), goals, diagonal)
        step, loadings, left = solution[:, 0], solution[:, 1:], residuals[:, 1:]
        information = at.information - crossed.T @ loadings - loadings.T @ left
        profiled = Evaluation(at.loglik, at.score - score @ loadings - step @ left, (information + information.T) / 2)
        return Regression(step, float(score @ step), loadings, profiled)


class Regression(NamedTuple):
    """Newton's equations, solved for the levels.

    Attributes:
        step: (levels + 1,) that of the effects, with theta fixed.
        decrement: Its square, in standard errors.
        loadings: (levels + 1, columns) the part of the columns that the levels explain.
        profiled: The score and information of theta, once both are taken.
    """

    step: Floats
    decrement: float
    loadings: Floats
    profiled: Evaluation


def reciprocal(values: NDArray[Any]) -> Floats:
    """0 for what is not positive."""
    return np.asarray(np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0))
