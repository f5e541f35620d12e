"""Each cluster's score and information. `beta` is as for a `Kernel`, and `columns` are the packed ones wanted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.blocks import Block, Blocks, each_block
from clogit.engine.kernels.cluster_terms import Terms, factorise, lay_out_runs, write_out
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sweeps import add_to_groups
from clogit.engine.kernels.tiles import Sink
from clogit.threads import map_in_order

Result = TypeVar("Result")

_RUN_VALUES = 2**18  # about a millisecond's work, which stays in the cache


class _Units(NamedTuple):
    """The parts of clusters that one block holds.

    Attributes:
        block: The block.
        of_lane: (tiles, 8) each lane's unit.
        cluster: (units,) each one's cluster.
        terms: (units,) the terms of its information, or more than p if they are to be summed.
    """

    block: Block
    of_lane: Codes
    cluster: Codes
    terms: Ints


def _units(beta: Floats, columns: Ints, cluster_of_stratum: Codes, block: Block) -> _Units:
    p, tiles = len(columns), block.tiles
    of_lane, cluster = pd.factorize(cluster_of_stratum.take(block.stratum).reshape(-1))
    rows = np.bincount(of_lane, np.diff(tiles.start).repeat(LANES))
    units = _Units(block, of_lane.astype(np.int32).reshape(-1, LANES), cluster, np.where(rows > p, p + 1, 0))
    if not (is_summed := rows > p).all():
        block.run(beta, 0, sink=_sink(units, columns, units.terms, is_summed, np.empty((0, p)), np.empty(0)))
    return units


def _sink(units: _Units, columns: Ints, cursor: Ints, is_summed: Bools, x: Floats, weight: Floats) -> Sink:
    return Sink(units.of_lane, columns, cursor, is_summed, x, weight, np.zeros(1, np.int64))


def scores_and_information(
    blocks: Blocks, beta: Floats, columns: Ints, cluster_of_stratum: Codes, clusters: int, threads: int
) -> tuple[Floats, Terms]:
    """(clusters, p) the weighted sums of the strata's scores, and those of their informations."""
    p, by_block = len(columns), each_block(blocks, partial(_units, beta, columns, cluster_of_stratum))
    cluster, terms = np.concatenate([u.cluster for u in by_block]), np.concatenate([u.terms for u in by_block])
    start, places = lay_out_runs(cluster, np.minimum(terms, p), clusters)
    x, weight = np.zeros((start[-1], p)), np.empty(start[-1])

    def fill(job: tuple[_Units, Ints]) -> Floats:
        (units, cursor), sums = job, np.zeros((len(job[1]), len(beta)))
        block, is_summed = units.block, units.terms > p
        by_stratum = block.stratum_scores(beta, _sink(units, columns, cursor, is_summed, x, weight))
        factorise(cursor[is_summed], x, weight, np.empty((p + 1, p)))
        groups, weights = (np.ascontiguousarray(block.by_stratum(each)) for each in (units.of_lane, block.tiles.weight))
        add_to_groups(groups, weights, by_stratum, sums)
        return sums

    cursors = np.split(places, np.cumsum([len(u.cluster) for u in by_block[:-1]], dtype=np.int64))
    scores = np.zeros((clusters, len(beta)))
    for units, sums in zip(
        by_block, map_in_order(fill, list(zip(by_block, cursors, strict=True)), threads), strict=True
    ):
        add_to_groups(units.cluster, np.ones(len(sums)), sums, scores)
    return scores if p == len(beta) else scores.take(columns, axis=1), compressed(Terms(start, x, weight), threads)


def grouped(x: Floats, weight: Floats, cluster: Codes, clusters: int) -> Terms:
    """Terms that are in any order, by cluster."""
    start = np.concatenate([[0], np.bincount(cluster, minlength=clusters).cumsum()])
    order = np.argsort(cluster, kind="stable")
    return compressed(Terms(start, x[order], weight[order]), 1)


def compressed(terms: Terms, threads: int) -> Terms:
    """The same matrices, in at most p terms each. Up to twice as many are left alone, as not worth a copy of all."""
    p, sizes = terms.x.shape[1], np.diff(terms.start)
    if sizes.max(initial=0) <= 2 * p:
        return terms
    start = np.concatenate([[0], np.minimum(sizes, p).cumsum()])
    result = Terms(start, np.empty((start[-1], p)), np.empty(start[-1]))

    def compress(run: slice) -> None:
        old, new, is_long = run_of(terms, run), run_of(result, run), sizes[run] > p
        is_short = np.repeat(~is_long, np.diff(new.start))
        if not is_long.all():
            was_short = np.repeat(~is_long, sizes[run])
            new.x[is_short], new.weight[is_short] = old.x[was_short], old.weight[was_short]
            old = Terms(np.append(0, sizes[run][is_long].cumsum()), old.x[~was_short], old.weight[~was_short])
        new.x[~is_short] = matrices(old).reshape(-1, p)
        factorise(new.start[:-1][is_long], new.x, new.weight, np.empty((p + 1, p)))

    each_run(terms, compress, threads)
    return result


def run_of(terms: Terms, run: slice) -> Terms:
    """A view of a run of the matrices."""
    start = terms.start[run.start : run.stop + 1]
    return Terms(start - start[0], terms.x[start[0] : start[-1]], terms.weight[start[0] : start[-1]])


def matrices(terms: Terms, *, diagonal: bool = False) -> Floats:
    """(matrices, p, p) written out as lower triangles, or (matrices, 1, p) their diagonals."""
    p = terms.x.shape[1]
    sums = np.zeros((len(terms.start) - 1, 1 if diagonal else p, p))
    write_out(terms.start, terms.x, terms.weight, sums)
    return sums


def each_run(terms: Terms, task: Callable[[slice], Result], threads: int, values_each: int = 0) -> list[Result]:
    """`task` on runs of the matrices, whose bounds depend on the data alone. Each takes `values_each` more memory."""
    count, p = len(terms.start) - 1, terms.x.shape[1]
    if terms.x.size + count * (p + values_each) <= _RUN_VALUES:
        return [task(slice(0, count))]
    effort = terms.start * p + np.arange(count + 1) * (p + values_each)
    cuts = np.unique(np.append(np.searchsorted(effort, np.arange(0, effort[-1], _RUN_VALUES)), count))
    return map_in_order(task, [slice(*ends) for ends in pairwise(cuts.tolist())], threads)
