"""What the solver maximises: a sum over blocks, perhaps restricted to a subspace."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.kernels.tiles import SCORE_ONLY
from clogit.engine.packed import Packed


class Evaluation(NamedTuple):
    """A log-likelihood and its derivatives at one point.

    Attributes:
        loglik: The value.
        score: (p,) the gradient.
        information: (p, p) minus the Hessian.
    """

    loglik: float
    score: Floats
    information: Floats


class Objective(Protocol):
    @property
    def has_exact_curvature(self) -> bool:
        """False if `information` only approximates minus the Hessian."""

    def __call__(self, theta: Floats) -> Evaluation: ...

    def max_predictor_change(self, step: Floats) -> Floats:
        """For each packed covariate, the most that its part of `step` can move a row's predictor."""


class PackedLikelihood:
    """The log-likelihood of packed strata, as a function of the coefficients of the `free` covariates.

    Which likelihood it is was settled by the packing, whose blocks hold their kernels.
    """

    has_exact_curvature = True

    def __init__(self, packed: Packed, free: Ints | None = None, on_pass: Callable[[], None] | None = None) -> None:
        self.packed, self.on_pass = packed, on_pass
        self.free: Ints | slice = slice(len(packed.max_abs_centred)) if free is None else free
        self._max_abs_centred = packed.max_abs_centred[self.free]
        self._is_plain = free is None and not packed.has_offset

    def on_one_thread(self) -> PackedLikelihood:
        """For a caller that shares out work of its own."""
        return PackedLikelihood(self.packed.on_one_thread(), None if isinstance(self.free, slice) else self.free)

    @property
    def columns(self) -> Ints:
        """The positions of the free covariates among the packed columns."""
        return np.arange(len(self.packed.max_abs_centred))[self.free]

    def coefficients(self, theta: Floats, offset: float = 1.0) -> Floats:
        """One for each packed column."""
        if self._is_plain:
            return theta
        beta = np.zeros(len(self.packed.max_abs_centred) + self.packed.has_offset)
        beta[self.free] = theta
        beta[len(self.packed.max_abs_centred) :] = offset
        return beta

    def embed(self, matrix: Floats) -> Floats:
        """A matrix over the free covariates, with zeros for the other packed columns."""
        if self._is_plain:
            return matrix
        whole = np.zeros((len(self.packed.max_abs_centred) + self.packed.has_offset,) * 2)
        whole[np.ix_(self.columns, self.columns)] = matrix
        return whole

    def __call__(self, theta: Floats, offset: float = 1.0) -> Evaluation:
        beta = self.coefficients(theta, offset)
        loglik, score, _, information = self.packed.totals(beta, len(beta))
        if self.on_pass is not None:
            self.on_pass()
        if not self._is_plain:
            score, information = score[self.free], information[self.free]
            information = information[:, self.free] if isinstance(self.free, slice) else information.take(self.free, 1)
        return Evaluation(loglik, score, information)

    def slope(self, theta: Floats, offset: float = 1.0) -> tuple[float, Floats]:
        """The log-likelihood and the score, without the cost of the information."""
        totals = self.packed.totals(self.coefficients(theta, offset), SCORE_ONLY)
        if self.on_pass is not None:
            self.on_pass()
        return totals.loglik, totals.score[self.free]

    def max_predictor_change(self, step: Floats) -> Floats:
        return self._max_abs_centred * np.abs(step)


class Plane(NamedTuple):
    """The directions in which the `free` coordinates move at will, and the `bound` ones follow.

    Attributes:
        free: (f,) positions.
        bound: (m,) the other positions.
        coupling: (m, f) how the bound coordinates follow, or None if they stay fixed.
    """

    free: Ints
    bound: Ints
    coupling: Floats | None

    def expand(self, step: Floats) -> Floats:
        """B @ step, where B is the (f + m, f) basis of the plane, which is never formed."""
        whole = np.zeros(len(self.free) + len(self.bound))
        whole[self.free] = step
        if self.coupling is not None:
            whole[self.bound] = self.coupling @ step
        return whole

    def project(self, values: Floats) -> Floats:
        """B' @ values."""
        return values[self.free] if self.coupling is None else values[self.free] + self.coupling.T @ values[self.bound]

    def curvature(self, information: Floats) -> Floats:
        """B' @ information @ B."""
        if self.coupling is None:
            return information.take(self.free, 0).take(self.free, 1)
        return self.project(self.project(information).T)


class Restricted:
    """`objective` on the plane through `origin`, as a function of the step in the free coordinates."""

    def __init__(self, objective: Objective, origin: Floats, plane: Plane) -> None:
        self._objective, self._origin, self._plane = objective, origin, plane
        self.has_exact_curvature = objective.has_exact_curvature
        self.latest: Evaluation | None = None  # of the unrestricted objective

    def point(self, theta: Floats) -> Floats:
        return self._origin + self._plane.expand(theta)

    def __call__(self, theta: Floats) -> Evaluation:
        self.latest = at = self._objective(self.point(theta))
        return Evaluation(at.loglik, self._plane.project(at.score), self._plane.curvature(at.information))

    def max_predictor_change(self, step: Floats) -> Floats:
        return self._objective.max_predictor_change(self._plane.expand(step))
