"""`Loss`: the conditional likelihood as a function of each row's predictor, for boosting and neural networks."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from clogit.arrays import Floats
from clogit.engine.by_row import loglik_and_residuals
from clogit.engine.packing import pack
from clogit.errors import DataError
from clogit.families import family_named
from clogit.io.frames import common_index
from clogit.sample.options import Options
from clogit.sample.sample import prepare
from clogit.sample.source import from_arrays


class Loss:
    """The exact negative conditional log-likelihood. Call it with each row's predictor, from a model of any kind.

    The outcomes and strata are checked and packed once. A row that cannot inform has a gradient of 0. That is a row
    with a missing outcome or stratum, or one in a stratum that has no case or no control.

    Args:
        y: The outcome of each row, 0 or 1.
        strata: Each row's stratum label.
        threads: Threads to use. The default is all cores.

    Attributes:
        account (Account): What became of the data's rows and strata.

    Examples:
        >>> loss = clogit.Loss([1, 0, 0, 0], ["a", "a", "a", "a"])

    References:
        He and Ouyang. An asymptotic result of conditional logistic regression estimator.
    """

    def __init__(self, y: ArrayLike, strata: ArrayLike, *, threads: int | None = None) -> None:
        options = Options(family_named("logit"), threads=threads)
        sample = prepare(from_arrays(y, np.zeros((*np.shape(y)[:1], 1)), strata, None, None, options))
        self.account, self._index, self._rows = sample.account, sample.row_index, sample.problem.rows
        self._packed = pack(sample.problem, options.thread_count)

    def __call__(self, eta: ArrayLike) -> tuple[float, Floats, Floats]:
        """Evaluate the loss.

        Args:
            eta: Each row's predictor, on the scale of log odds. Only its differences within a stratum matter.

        Returns:
            The loss, its gradient for each row, and the Hessian's diagonal for each row. With p for a row's chance of
            being a case, those are p - y and p (1 - p).

        Examples:
            >>> value, gradient, curvature = loss([0.0, 0.0, 0.0, 0.0])
            >>> round(value, 4), gradient.tolist(), curvature.tolist()
            (1.3863, [-0.75, 0.25, 0.25, 0.25], [0.1875, 0.1875, 0.1875, 0.1875])
        """
        common_index({"eta": eta}, self._index)
        predictor = np.asarray(eta)
        if predictor.shape != (self._rows,) or predictor.dtype.kind not in "iuf":
            raise DataError(f"eta needs {self._rows:,} numbers, one for each row. Its shape is {predictor.shape}.")
        if not np.isfinite(predictor).all():
            raise DataError(f"eta is not finite in row {np.isfinite(predictor).argmin() + 1:,}. Give finite values.")
        loglik, residuals = loglik_and_residuals(self._packed, predictor.astype(np.float64, copy=False))
        curvature = np.abs(residuals)  # the chance of the outcome that was not observed
        curvature *= 1 - curvature
        return -loglik, np.negative(residuals, out=residuals), curvature
