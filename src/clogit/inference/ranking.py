"""How well a predictor ranks each stratum's cases above its controls: the concordance and the hit rate."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.problem import Problem
from clogit.threads import THREADED_ROWS, map_in_order

_FEW_CASES = 12  # comparing so many with every row of a run costs less than dividing the run
_CASES_IN_BUCKET = 2
_PARTS = 8  # of the strata, for threads to share


class Ranking(NamedTuple):
    """Sums over informative strata, with their weights and counts.

    Attributes:
        concordant: Case-control pairs whose case has the higher predictor. A tie counts a half.
        pairs: All case-control pairs.
        hits: Cases among their stratum's top m, where it has m. Those tied at the edge share the places left.
        cases: All cases.
    """

    concordant: float
    pairs: float
    hits: float
    cases: float

    @property
    def concordance(self) -> float:
        return self.concordant / self.pairs

    @property
    def hit_rate(self) -> float:
        return self.hits / self.cases


def rank_cases(problem: Problem, predictor: Floats, threads: int) -> Ranking:
    """For a binary response. The `predictor` (rows,) must be finite in informative strata."""
    strata, response = problem.strata, problem.response
    first = np.append(0, np.cumsum(strata.sizes * strata.informative, dtype=np.int64))
    values, members = np.empty(first[-1]), np.empty(first[-1], np.int64)
    counts = np.atleast_1d(np.asarray(response.counts, np.float64))
    _gather(strata.of_row, strata.informative, predictor, response.is_case, counts, first[:-1].copy(), values, members)
    concordant, hits = np.zeros((2, len(strata.sizes)))

    def rank(bounds: tuple[int, int]) -> None:
        _rank(first, values, members, strata.cases, *bounds, concordant, hits)

    parts = _PARTS if first[-1] >= THREADED_ROWS else 1
    cuts = np.unique(np.searchsorted(first, np.arange(parts + 1) * first[-1] // parts))
    map_in_order(rank, list(pairwise(cuts.tolist())), threads)
    weights = strata.informative * (1.0 if problem.stratum_weights is None else problem.stratum_weights)
    sums = (concordant, strata.cases * strata.controls, hits, strata.cases)
    return Ranking(*(float(np.einsum("s,s->", weights, each)) for each in sums))


@kernel
def _gather(
    of_row: Codes,
    informative: Bools,
    predictor: Floats,
    is_case: Bools,
    counts: Floats,
    place: Ints,
    values: Floats,
    members: Ints,
) -> None:
    """Put each stratum's rows together. `members` gets their counts, negative for controls."""
    stride = np.int64(len(counts) > 1)
    for i in range(len(of_row)):
        s = of_row[i]
        if s >= 0 and informative[s]:
            at = place[s]
            values[at], members[at] = predictor[i], np.int64(counts[i * stride]) * (2 * np.int64(is_case[i]) - 1)
            place[s] = at + 1


@step
def _compare(
    values: Floats, members: Ints, begin: int, end: int, value: float, count: int, below: int, places: float
) -> tuple[float, float]:
    """The concordant pairs and hits of `count` cases at `value`, within a run of a stratum's rows.

    `below` counts the controls under the run, and `places` the top places that the rows over it leave.
    """
    lower = level = higher = tied = 0
    for j in range(np.uint64(begin), np.uint64(end)):  # unsigned, and in whole numbers, so that it is vectorised
        controls, size = max(-members[j], 0), abs(members[j])
        lower += controls if values[j] < value else 0
        level += controls if values[j] == value else 0
        higher += size if values[j] > value else 0
        tied += size if values[j] == value else 0
    return count * (below + lower + level / 2), count * min(max((places - higher) / tied, 0.0), 1.0)


@step
def _compare_each(
    values: Floats, members: Ints, cases: Ints, begin: int, end: int, below: int, places: float
) -> tuple[bool, float, float]:
    """Whether the run has few rows of cases, and if so their concordant pairs and hits. `cases` is scratch."""
    found = 0
    for j in range(begin, end):
        cases[found] = j
        found += members[j] > 0
        if found > _FEW_CASES:
            return False, 0.0, 0.0
    concordant = hits = 0.0
    for k in range(found):
        pairs, top = _compare(values, members, begin, end, values[cases[k]], members[cases[k]], below, places)
        concordant, hits = concordant + pairs, hits + top
    return True, concordant, hits


@kernel
def _rank(
    first: Ints, values: Floats, members: Ints, totals: Floats, start: int, stop: int, concordant: Floats, hits: Floats
) -> None:
    """Fill `concordant` and `hits` for the strata from `start` to `stop`, whose rows it reorders.

    A run with many cases is dealt into buckets of equal width, as in a bucket sort, until each has few or all are tied.
    Nothing is fully sorted, so the usual cost is linear in the rows.
    """
    longest = 0
    for s in range(start, stop):
        longest = max(longest, first[s + 1] - first[s])
    cases, bucket_of = np.empty(_FEW_CASES + 1, np.int64), np.empty(longest, np.int32)
    spare_values, spare_members = np.empty(longest), np.empty(longest, np.int64)
    ends = np.empty(longest // _CASES_IN_BUCKET + 1, np.int64)
    waiting = np.empty((longest // _FEW_CASES + 1, 4), np.int64)  # disjoint runs: begin, end, `below` and `places`
    for s in range(start, stop):
        is_done, concordant[s], hits[s] = _compare_each(values, members, cases, first[s], first[s + 1], 0, totals[s])
        if is_done:
            continue
        waiting[0, 0], waiting[0, 1], waiting[0, 2], waiting[0, 3] = first[s], first[s + 1], 0, totals[s]
        depth = 1
        while depth:
            depth -= 1
            begin, end, below, places = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2], waiting[depth, 3]
            low, high, case_rows, count, size = math.inf, -math.inf, 0, 0, 0
            for j in range(begin, end):
                low, high = min(low, values[j]), max(high, values[j])
                case_rows, count, size = (
                    case_rows + (members[j] > 0),
                    count + max(members[j], 0),
                    size + abs(members[j]),
                )
            if not 0 < high - low < math.inf:
                pairs, top = _compare(values, members, begin, end, low, count, below, places)
                concordant[s], hits[s] = concordant[s] + pairs, hits[s] + top
                continue
            buckets = case_rows // _CASES_IN_BUCKET
            for b in range(buckets + 1):
                ends[b] = 0
            for i in range(end - begin):
                spare_values[i], spare_members[i] = values[begin + i], members[begin + i]
                bucket_of[i] = max(0, min(int((spare_values[i] - low) / (high - low) * buckets), buckets - 1))
                ends[bucket_of[i] + 1] += 1
            ends[0] = begin
            for b in range(buckets):
                ends[b + 1] += ends[b]
            for i in range(end - begin):
                at = ends[bucket_of[i]]
                values[at], members[at] = spare_values[i], spare_members[i]
                ends[bucket_of[i]] = at + 1
            places -= size
            for b in range(buckets):
                controls = 0
                for j in range(begin, ends[b]):
                    controls, places = controls + max(-members[j], 0), places + abs(members[j])
                is_done, pairs, top = _compare_each(values, members, cases, begin, ends[b], below, places)
                concordant[s], hits[s] = concordant[s] + pairs, hits[s] + top
                if not is_done:
                    waiting[depth, 0], waiting[depth, 1] = begin, ends[b]
                    waiting[depth, 2], waiting[depth, 3] = below, places
                    depth += 1
                begin, below = ends[b], below + controls
