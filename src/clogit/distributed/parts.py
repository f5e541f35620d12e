"""Packed strata that stay on the workers, and the `Blocks` through which the solver reaches them."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Codes, Floats
from clogit.distributed.keys import spelt, without_categories
from clogit.distributed.partitions import DAY, ColumnRoles
from clogit.distributed.tasks import Runner, Task, combined, task
from clogit.engine.blocks import Block, LocalBlocks, Result, each_block
from clogit.engine.packing import pack
from clogit.engine.problem import Strata
from clogit.formula.design import Design
from clogit.formula.references import LevelSupport, level_support
from clogit.messages import rows_at
from clogit.sample.account import Account, LevelCounts
from clogit.sample.default_clusters import Outline, months_of, outline_of
from clogit.sample.pitfalls import (
    Blanks,
    Rounding,
    blanks_in,
    joint_blanks,
    joint_roundings,
    lagged_outcomes,
    roundings,
    unlogged_offset,
)
from clogit.sample.sample import Sample, sample_under

_NO_ROWS = np.empty((0, 0), np.int32)


class PartTotals(NamedTuple):
    """What a fit keeps of the rows of one part, or of several.

    Attributes:
        account: What became of them.
        level_counts: By factor.
        supports: By level, for each factor that has a reference.
        max_abs_centred: As in `Packed`.
        max_abs_centre: Likewise.
        common_count: The greatest common divisor of the counts.
        loglik_constant: As in `Family`.
        roundings: Of the columns of huge whole numbers.
        lagged: The columns that are a lagged outcome in some part.
        outline: What the choice of default clusters needs, if there is one to make and any stratum informs.
        straddles: Whether the user's clusters cut across a stratum.
        blanks: What missing covariates take from the strata.
        unlogged: By offset, the informative strata of the parts in which it seems to lack its logarithm.
    """

    account: Account
    level_counts: dict[str, LevelCounts]
    supports: dict[str, list[LevelSupport]]
    max_abs_centred: Floats
    max_abs_centre: Floats
    common_count: int = 0
    loglik_constant: float = 0.0
    roundings: Mapping[str, Rounding] = {}
    lagged: frozenset[str] = frozenset()
    outline: Outline | None = None
    straddles: bool = False
    blanks: Blanks | None = None
    unlogged: Mapping[str, int] = {}


def joint_totals(a: PartTotals, b: PartTotals) -> PartTotals:
    def added(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(operator.add, first, second))

    return PartTotals(
        a.account + b.account,
        {
            term: LevelCounts(*map(added, astuple(n), astuple(b.level_counts[term])))
            for term, n in a.level_counts.items()
        },
        {name: list(map(max, each, b.supports[name])) for name, each in a.supports.items()},
        np.maximum(a.max_abs_centred, b.max_abs_centred),
        np.maximum(a.max_abs_centre, b.max_abs_centre),
        math.gcd(a.common_count, b.common_count),
        a.loglik_constant + b.loglik_constant,
        joint_roundings(a.roundings, b.roundings),
        a.lagged | b.lagged,
        a.outline + b.outline if a.outline and b.outline else a.outline or b.outline,
        a.straddles or b.straddles,
        joint_blanks(a.blanks, b.blanks),
        Counter(a.unlogged) + Counter(b.unlogged),
    )


@dataclass(frozen=True)
class Part:
    """Some whole strata, packed.

    Its codes mean nothing outside it, as a part that is made again after a worker's death may number its strata anew.

    Attributes:
        blocks: The informative strata.
        totals: What became of the rows.
        cluster_of_stratum: (strata,) codes from 0, under `cluster=`. For default clusters each stratum has its own.
        cluster_labels: The label of each code, which several may share. For default clusters, the month if any.
        copies: For default clusters, the `stratum_counts` of each code, if any.
    """

    blocks: list[Block]
    totals: PartTotals
    cluster_of_stratum: Codes | None = None
    cluster_labels: pd.Series | None = None
    copies: Floats | None = None

    def __sizeof__(self) -> int:
        """Dask decides by this when to spill."""
        fields = (field for block in self.blocks for field in (*block, *block.tiles))
        size = sum(field.nbytes for field in (*fields, self.cluster_of_stratum) if isinstance(field, np.ndarray))
        return size + (0 if self.cluster_labels is None else self.cluster_labels.memory_usage(deep=True))


def make_part(roles: ColumnRoles, design: Design, objects: Collection[str], frame: pd.DataFrame) -> Part:
    with rows_at(frame.index):
        sample = sample_under(design, roles.source(frame))
    problem, nothing = sample.problem, np.zeros(len(design.coefficient_names))
    totals = PartTotals(sample.account, sample.level_counts(), _level_supports(sample), nothing, nothing)
    totals = totals._replace(blanks=blanks_in(sample.screened))
    if not sample.account.informative_strata:
        return Part([], totals)
    packed = pack(problem, 1)
    blocks = each_block(packed.blocks, lambda block: block._replace(rows=_NO_ROWS, anchors=_NO_ROWS))
    totals = totals._replace(
        max_abs_centred=packed.max_abs_centred,
        max_abs_centre=packed.max_abs_centre,
        common_count=sample.common_count(),
        loglik_constant=roles.options.family.loglik_constant(problem),
        roundings=roundings(problem),
        lagged=frozenset(lagged_outcomes(problem, sample.screened)),
    )
    if roles.options.family.is_count and (offset := unlogged_offset(problem, design, sample.screened)):
        totals = totals._replace(unlogged={offset: sample.account.informative_strata})
    if roles.options.clusters_by_default:
        return _with_default_clusters(Part(blocks, totals), sample, frame)
    if sample.clusters is None:
        return Part(blocks, totals)
    if sample.clusters.of_row is not None:
        return Part(blocks, totals._replace(straddles=True))
    name, rows = str(roles.options.cluster), _row_of_each(sample.clusters.of_stratum, problem.strata)
    labels = without_categories(frame[name].iloc[rows].reset_index(drop=True))
    # A part may hold only the numbers, or only the text, of a column that mixes them.
    of_stratum = packed.by_packed_stratum(sample.clusters.of_stratum)
    return Part(blocks, totals, of_stratum, spelt(labels) if name in objects else labels)


def _with_default_clusters(part: Part, sample: Sample, frame: pd.DataFrame) -> Part:
    """The choice between strata and months needs all the parts, so each keeps its informative strata's months."""
    strata, days = sample.problem.strata, frame[DAY].to_numpy().astype("datetime64[D]") if DAY in frame else None
    copies = sample.screened.weights.copies
    totals = part.totals._replace(outline=outline_of(strata, days, copies))
    of_stratum = (np.cumsum(strata.informative, dtype=np.int32) - 1).clip(0)
    months = None if days is None else pd.Series(months_of(days[_row_of_each(of_stratum, strata)]))
    return Part(part.blocks, totals, of_stratum, months, None if copies is None else copies[strata.informative])


def _level_supports(sample: Sample) -> dict[str, list[LevelSupport]]:
    """Once a reference is compared in one part, the other levels' standings are never read, so they are not found."""
    found = {}
    for name, covariate in sample.design.covariates.items():
        if (coding := covariate.coding) is not None and coding.reference is not None:
            support = partial(level_support, covariate.values(sample.screened.rows())[0], sample.problem.strata)
            found[name] = [LevelSupport.ABSENT] * len(coding.levels)
            found[name][coding.reference] = support(coding.reference)
            if found[name][coding.reference] < LevelSupport.COMPARED:
                found[name] = list(map(support, range(len(coding.levels))))
    return found


def _row_of_each(cluster_of_stratum: Codes, strata: Strata) -> Any:
    """An informative row of each cluster."""
    rows = np.flatnonzero(strata.informative_rows())
    clusters = cluster_of_stratum[strata.of_row[rows]]
    found = np.empty(clusters.max() + 1, dtype=np.intp)
    found[clusters] = rows
    return found


@dataclass(frozen=True)
class RemoteBlocks:
    """The blocks of parts that have some. `changes` are made anew in each pass, so no second copy is stored."""

    runner: Runner
    parts: Sequence[Task]
    changes: tuple[Callable[[Block], Block], ...] = ()

    def reduce(self, task: Callable[[Block], Result], combine: Callable[[Result, Result], Result]) -> Result:
        result: Result = self.runner.result(combined(self.each_part(partial(_reduce, task, combine)), combine))
        return result

    def changed(self, change: Callable[[Block], Block]) -> RemoteBlocks:
        return RemoteBlocks(self.runner, self.parts, (*self.changes, change))

    def each_part(self, function: Callable[[Part, LocalBlocks], Any]) -> list[Task]:
        return [task("pass", partial(_on_part, function, self.changes), part) for part in self.parts]


def _on_part(function: Callable[[Part, LocalBlocks], Any], changes: Sequence[Any], part: Part) -> Any:
    return function(part, reduce(LocalBlocks.changed, changes, LocalBlocks(part.blocks, 1)))


def _reduce(task: Callable[[Block], Result], combine: Any, _: Part, blocks: LocalBlocks) -> Result:
    return blocks.reduce(task, combine)
