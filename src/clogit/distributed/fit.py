"""A fit to a Dask frame, from the formula to the usual result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe import DataFrame
from dask.dataframe.utils import make_meta
from scipy.linalg import eigh

from clogit.arrays import Floats, Ints
from clogit.distributed.design import (
    learn_remote_design,
    with_informed_references,
    with_outcome_levels,
    with_roles_calculated,
)
from clogit.distributed.partitions import ColumnRoles, Partitions, read_partitions
from clogit.distributed.parts import Part, PartTotals, RemoteBlocks, joint_totals, make_part
from clogit.distributed.regroup import outline_of, regroup
from clogit.distributed.tasks import Runner, Task, combined, task
from clogit.engine.blocks import LocalBlocks
from clogit.engine.by_cluster import grouped, scores_and_information
from clogit.engine.kernels.sweeps import add_to_groups
from clogit.engine.packed import Packed
from clogit.errors import DataError
from clogit.families.logit.passes import as_conditional
from clogit.families.logit.unconditional import Unconditional
from clogit.formula.design import Design
from clogit.inference.clustered import bread, with_sandwich
from clogit.inference.estimates import StudyFacts, estimates_of
from clogit.inference.model import Model
from clogit.inference.sandwich import Summed
from clogit.inference.variance import Variance
from clogit.io.columns import as_column
from clogit.io.labels import code_labels
from clogit.messages import listed
from clogit.progress import Progress
from clogit.report.result import FitResult, fit_sample, result_of
from clogit.sample.account import require_compared_reference, require_informative
from clogit.sample.default_clusters import default_notes, default_variance
from clogit.sample.options import Options
from clogit.sample.pitfalls import (
    refuse_blank_alternative,
    refuse_rounded,
    warn_of_lagged_outcomes,
    warn_of_unlogged_offset,
)
from clogit.sample.sample import prepare
from clogit.sample.source import from_formula, open_model
from clogit.solve.newton import FLAT, Optimum, maximise
from clogit.solve.rank import IdentifiedModel, identify
from clogit.solve.separation import is_certified
from clogit.solve.solution import Solution, check_scales, finite_solution
from clogit.threads import serial_blas

_MOST_GATHERED = 25_000_000  # values of the design: 200 MB
_SUSPECT_SHARE = 0.01  # of the most that any term moves the predictor along a direction in doubt


def solve_remote(packed: Packed, names: Sequence[str]) -> Solution:
    check_scales(packed, names)
    with Progress("Fitting", "passes") as progress, serial_blas(len(names)):
        model = identify(packed, progress.advance)
        optimum = maximise(model.likelihood, np.zeros(len(model.kept)), model.null_information, model.at_zero)
    if not is_certified(model, optimum.checked("The fit")):
        suspects = _suspects(model, optimum, packed, names)
        raise DataError(
            f"The estimates cannot be shown to be finite. The likely cause is {listed(suspects)}: "
            "some rows are predicted perfectly (separation), or a value is extreme. Merge rare categories, drop the "
            "term or correct the value. Only a local fit can find the infinite estimates or use Firth's penalty: for "
            "one, call .compute() on the frame, or leave out --workers and --scheduler."
        )
    return finite_solution(packed, model, optimum)


def _suspects(model: IdentifiedModel, optimum: Optimum, packed: Packed, names: Sequence[str]) -> list[str]:
    """The terms along which the likelihood has lost its curvature or, failing that, the estimate still moves."""
    shares, directions = eigh(optimum.evaluation.information, model.null_information)
    flat = directions[:, shares < np.sqrt(FLAT)]
    moves = np.abs(model.basis @ (flat if flat.size else optimum.step[:, None])) * packed.max_abs_centred[:, None]
    return [names[j] for j in np.flatnonzero((moves > _SUSPECT_SHARE * moves.max(axis=0)).any(axis=1)).tolist()]


_LABEL, _WEIGHT = "cluster", "weight"


def remote_cluster_variance(solution: Solution, options: Options) -> Variance:
    """Each cluster is brought together on a worker, so what reaches the client does not grow with their number."""
    assert solution.optimum is not None
    likelihood, inverse, name = solution.whole.likelihood, bread(solution), str(options.described("cluster"))
    blocks, point = likelihood.packed.blocks, (likelihood.coefficients(solution.optimum.theta), likelihood.columns)
    assert isinstance(blocks, RemoteBlocks)
    if options.default_variance == "strata":  # which are whole already
        adjusted = blocks.each_part(partial(_adjusted_strata, *point, inverse))
    else:
        frames = blocks.each_part(partial(_scores_and_terms, *point))
        outlines = [task("outline", partial(outline_of, [_LABEL]), each) for each in frames]
        kept = blocks.runner.keep(frames, outlines, "Summing clusters")
        pieces = regroup(blocks.runner, *kept, [_LABEL], len(point[0]) + 2)
        adjusted = [task("adjust", partial(_adjusted, name, inverse), piece) for piece in pieces]
    clusters, whole = blocks.runner.result(combined(adjusted, _joined))
    if clusters < 2:
        raise DataError(
            f"cluster={name!r} has only one cluster that holds an informative stratum, and a sandwich needs at least 2."
        )
    return with_sandwich(solution, None if whole is None else whole.sandwich(inverse), np.array([clusters]))


def _adjusted_strata(
    beta: Floats, columns: Ints, covariance: Floats, part: Part, blocks: LocalBlocks
) -> tuple[int, Summed | None]:
    assert part.cluster_of_stratum is not None
    strata = int(part.cluster_of_stratum.max()) + 1
    clusters = strata if part.copies is None else int(part.copies.sum())
    if not len(covariance):
        return clusters, None
    scores, information = scores_and_information(blocks, beta, columns, part.cluster_of_stratum, strata, 1)
    return clusters, Summed.of(scores, information, covariance, part.copies)


def _scores_and_terms(beta: Floats, columns: Ints, part: Part, blocks: LocalBlocks) -> pd.DataFrame:
    """A row for each cluster's score, which has no weight, and one for each term of its information."""
    assert part.cluster_of_stratum is not None and part.cluster_labels is not None
    codes, distinct = pd.factorize(part.cluster_labels)
    clusters, of_stratum = np.arange(len(distinct)), codes.astype(np.int32)[part.cluster_of_stratum]
    scores, terms = scores_and_information(blocks, beta, columns, of_stratum, len(clusters), 1)
    labels = part.cluster_labels.drop_duplicates().take(np.append(clusters, clusters.repeat(np.diff(terms.start))))
    frame = pd.DataFrame(np.concatenate([scores, terms.x]), copy=False)
    return frame.assign(**{_WEIGHT: np.append(np.full(len(scores), np.nan), terms.weight), _LABEL: labels.array})


def _adjusted(name: str, covariance: Floats, frame: pd.DataFrame) -> tuple[int, Summed | None]:
    clusters = code_labels((name,), [as_column(frame[_LABEL], name, labels=True)])
    if not clusters.count or not len(covariance):
        return clusters.count, None
    x, weight = frame.drop(columns=[_LABEL, _WEIGHT]).to_numpy(np.float64), frame[_WEIGHT].to_numpy(np.float64)
    is_score, scores = np.isnan(weight), np.zeros((clusters.count, len(covariance)))
    add_to_groups(clusters.codes[is_score], np.ones(is_score.sum()), np.ascontiguousarray(x[is_score]), scores)
    terms = grouped(np.ascontiguousarray(x[~is_score]), weight[~is_score], clusters.codes[~is_score], clusters.count)
    return clusters.count, Summed.of(scores, terms, covariance)


def _joined(*pieces: tuple[int, Summed | None]) -> tuple[int, Summed | None]:
    parts = [part for _, part in pieces if part is not None]
    return sum(clusters for clusters, _ in pieces), Summed.joined(parts) if parts else None


def fit_dask(formula: str, data: Any, options: Options) -> FitResult:
    """`clogit.fit`, with its arguments checked as far as they are for any data."""
    if not isinstance(data, DataFrame):
        raise DataError(f"The data is a Dask {type(data).__name__}. Give a Dask DataFrame.")
    given, options = options, replace(options, purpose=("dask",), threads=1)  # a task runs on one thread
    for name, value in options.weighting.items():
        if not isinstance(value, str) and (name == "cluster" or not isinstance(value, Real)):
            raise DataError(
                f"With a Dask frame, {name}= takes a column's name, not a {type(value).__name__}. Add the values to "
                "the frame with assign()."
            )
    model, options, _, notes = open_model(formula, make_meta(data), options)
    with Runner(given.threads) as runner:
        design, packed, totals = _pack(runner, data, roles := ColumnRoles(model, options))
        if (outline := totals.outline) is not None:
            options = replace(options, default_variance=default_variance(options, outline))
        if totals.straddles or (outline and options.default_variance == "months" and not outline.within_months):
            _require_room(totals.account.rows * len(design.names), options)
            source = from_formula(formula, roles.needed(data).compute(), given)
            return fit_sample(prepare(source, takes_sparse=True))
        notes = [*notes, *default_notes(options, outline)]
        if totals.lagged:
            notes = [*notes, warn_of_lagged_outcomes(sorted(totals.lagged))]
        for offset, strata in totals.unlogged.items():
            if 2 * strata > totals.account.informative_strata:  # a small part may misfit by chance
                notes = [*notes, warn_of_unlogged_offset(offset)]
        options = replace(options, threads=given.threads)
        return result_of(_model(design, packed, totals, options, notes))


def _require_room(values: int, options: Options) -> None:
    """Clusters that cut across strata tie all the rows together, so such a fit is made on the client."""
    if values > _MOST_GATHERED:
        raise DataError(
            f"The clusters ({options.described('cluster')}) cut across strata, so the fit needs all the rows in one "
            "process. This Dask frame is too large to gather unasked: call .compute() on it, or leave out --workers "
            "and --scheduler. Or give cluster= a column whose clusters hold whole strata, or pass cluster=False."
        )


def _pack(runner: Runner, data: Any, roles: ColumnRoles) -> tuple[Design, Packed, PartTotals]:
    partitions = read_partitions(runner, data, roles)
    partitions, plain = with_roles_calculated(runner, partitions, with_outcome_levels(runner, partitions, roles))
    design = replace(learn_remote_design(runner, partitions, plain), outcome_coding=plain.outcome_coding)
    parts, by_part = _parts(runner, partitions, plain, design)
    totals = reduce(joint_totals, by_part)
    require_informative(totals.account, design, roles.options.family.words)
    if design.outcomes:
        require_compared_reference(design, totals.level_counts[design.outcome])
    refuse_blank_alternative(totals.blanks)
    refuse_rounded(totals.roundings, design.variables)
    # A reference seldom moves, so packing again when it does costs less than an extra shuffle in every fit.
    if (informed := with_informed_references(design, totals.supports)) is not design:
        runner.release()
        design, (parts, by_part) = informed, _parts(runner, partitions, plain, informed)
        totals = reduce(joint_totals, by_part)
    informative = [part for part, each in zip(parts, by_part, strict=True) if each.account.informative_strata]
    packed = Packed(
        RemoteBlocks(runner, informative), totals.max_abs_centred, totals.max_abs_centre, bool(design.offsets)
    )
    return replace(design, model=roles.model), packed, totals


def _parts(
    runner: Runner, partitions: Partitions, roles: ColumnRoles, design: Design
) -> tuple[list[Task], list[PartTotals]]:
    width = max(len(design.names), len(roles.values)) + len(roles.labels)
    pieces = regroup(runner, partitions.frames, partitions.outlines, roles.model.label_columns, width)
    make = partial(make_part, roles, design, partitions.objects)
    parts = [task("pack", make, piece) for piece in pieces]
    return runner.keep(parts, [task("totals", attrgetter("totals"), part) for part in parts], "Packing")


def _model(design: Design, packed: Packed, totals: PartTotals, options: Options, notes: Sequence[str]) -> Model:
    solution, cluster = solve_remote(packed, design.coefficient_names), options.described("cluster")
    estimates = estimates_of(
        solution,
        design.coefficient_names,
        options,
        StudyFacts(totals.account, totals.common_count, notes),
        None if cluster is None else remote_cluster_variance(solution, options),
        totals.loglik_constant,
    )
    model: Model = (options.family.model_type(options.method) or Model)(design, estimates, None, solution)
    model.keep_level_counts(totals.level_counts)
    if isinstance(model, Unconditional):
        options = replace(options, method="conditional")
        model.conditional = _model(design, packed.changed(as_conditional), totals, options, notes)
    model.settle()
    model.solution = None  # the workers are about to free its rows
    return model
