"""Which columns the levels leave identified, and how many parameters the levels themselves have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clogit.absorbed.levels import Levels
from clogit.absorbed.study import Layout, Point, Study, reciprocal
from clogit.arrays import Codes, Floats
from clogit.engine.blocks import each_block
from clogit.engine.kernels.lanes import LANES
from clogit.engine.objective import PackedLikelihood
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.solve.linalg import is_positive_definite
from clogit.solve.rank import ROUNDING, IdentifiedModel, identify
from clogit.solve.solution import check_scales

# A rough regression on the levels settles the rank if every direction keeps this share of its information. What the
# regression misses is its tolerance squared, times the levels' condition number.
_ROUGH, _CLEARLY_KEPT = 1e-6, 1e-4
_FINE = 1e-13  # a little above the rounding of the sums by level
ABSORBED = 1e-9  # a column that keeps a smaller share of its length is explained by the levels
_SURVIVES = 1e-4  # a random vector keeps about 1 of each null direction, and `_FINE` times the condition of any other
_LEAST_PROBES, _MOST_PROBES, _PROBED_PLACES = 32, 512, 2**23


class Identified(NamedTuple):
    """A study in the coordinates of its model.

    Attributes:
        study: With every effect 0.
        model: Its likelihood is that of the study, so it takes the levels as known.
        loadings: (levels + 1, p) the part of the given columns that the levels explain.
    """

    study: Study
    model: IdentifiedModel
    loadings: Floats


def identify_columns(problem: Problem, levels: Levels, threads: int, on_pass: Callable[[], None]) -> Identified:
    """Regress the columns on the levels, and decide the rank of what is left."""
    packed, p = pack(problem, threads), len(problem.names)
    check_scales(packed, problem.names)
    layout = Layout.of(each_block(packed.blocks, lambda block: block), levels, threads)
    study = Study(packed, layout, np.zeros((layout.size, p)), threads, on_pass)
    point = at_zero(study)
    given, diagonal = point.evaluation, point.diagonal
    found, sizes = point.regress(_ROUGH, diagonal, has_step=False), given.information.diagonal()
    study.take_out(found.loadings)
    if not is_positive_definite(found.profiled.information - _CLEARLY_KEPT * np.diag(sizes)):
        found = at_zero(study).regress(_FINE, diagonal, has_step=False, sizes=sizes)
        study.take_out(found.loadings)
    # The regression's error is passed off as rounding, for which `identify` allows.
    reach = np.where(found.profiled.information.diagonal() > ABSORBED**2 * sizes, study.reach(), 0.0)
    centres = packed.max_abs_centre + ABSORBED * np.sqrt(sizes / -given.loglik) / ROUNDING
    model = identify(study.packed._replace(max_abs_centred=reach, max_abs_centre=centres))
    model = model._replace(null_fingerprint=given)
    packed = model.likelihood.packed
    if model.whitening is None and not model.is_plain:
        packed = packed.substituted(model.kept, np.eye(len(model.kept)))
    own = Study(packed, layout, study.loadings @ model.basis, threads, on_pass)
    return Identified(own, model._replace(likelihood=PackedLikelihood(own.packed)), study.loadings)


def at_zero(study: Study) -> Point:
    """Without the offset, so that the rows of a stratum weigh alike."""
    return study.at(study.coefficients(np.zeros(study.columns), offset=0.0))


class Overlap(NamedTuple):
    """What several factors say twice, beyond the constant of each one's components.

    Attributes:
        parameters: The dimensions that the levels lose.
        is_exact: False if they are too many to count, and so estimated.
        drift: (levels + 1,) a random one among those directions, which changes no fitted stratum.
    """

    parameters: int
    is_exact: bool
    drift: Floats


def overlap_of(study: Study, components: Codes) -> Overlap:
    """Project random vectors on the null space of the levels' information, until they stop adding to its span."""
    size = study.layout.size
    if study.layout.factors == 1:
        return Overlap(0, True, np.zeros(size))
    point, rng, components = at_zero(study), np.random.default_rng(0), np.append(components, size - 1)
    diagonal, most = point.diagonal, np.clip(_PROBED_PLACES // len(study.layout.row), _LEAST_PROBES, _MOST_PROBES)
    scales, totals = np.sqrt(reciprocal(diagonal))[:, None], reciprocal(np.bincount(components, diagonal))
    span, squares = np.empty((size, 0)), list[float]()
    while len(squares) * LANES < most:
        probes = rng.standard_normal((size, LANES)) * scales
        probes -= point.solve(point.times(probes), np.full(LANES, _FINE**2 * size), diagonal)[0]
        probes -= np.column_stack([(np.bincount(components, diagonal * x) * totals)[components] for x in probes.T])
        white = probes * np.sqrt(diagonal)[:, None]
        squares.append(float(np.vdot(white, white)) / LANES)
        axes, lengths, _ = np.linalg.svd(white - span @ (span.T @ white), full_matrices=False)
        span = np.hstack([span, axes[:, lengths > _SURVIVES]])
        if (lengths > _SURVIVES).sum() < LANES:
            break
    drift = probes[:, 0] * math.sqrt(diagonal.mean()) * bool(span.size)
    if span.shape[1] < len(squares) * LANES:
        return Overlap(span.shape[1], True, drift)
    return Overlap(max(round(np.mean(squares)), span.shape[1]), False, drift)  # Hutchinson's estimate of the trace
