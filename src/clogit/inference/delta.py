"""The delta method, for any smooth function of a fit's parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.inference.variance import Variance, critical_values

COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


class Quantity(NamedTuple):
    """Values that depend on the parameters.

    Attributes:
        values: (m,) at the estimates.
        gradients: (m, parameters).
    """

    values: Floats
    gradients: Floats

    def rows(self, chosen: Any) -> Quantity:
        return Quantity(self.values[chosen], self.gradients[chosen])

    def minus(self, other: Quantity) -> Quantity:
        return Quantity(self.values - other.values, self.gradients - other.gradients)

    def over(self, other: Quantity) -> Quantity:
        ratios = self.values / other.values
        return Quantity(ratios, (self.gradients - ratios[:, None] * other.gradients) / other.values[:, None])

    def errors(self, variance: Variance) -> Floats:
        """Standard errors, which are 0 for a constant."""
        errors = np.zeros(len(self.values))
        if (varies := self.gradients.any(axis=1)).any():
            errors[varies] = variance.errors(self.gradients[varies])
        return errors

    def errors_and_margins(self, variance: Variance, alpha: float) -> tuple[Floats, Floats]:
        """Standard errors, and the half widths of Wald's intervals."""
        errors, margins = self.errors(variance), np.zeros(len(self.values))
        if (varies := self.gradients.any(axis=1)).any():
            margins[varies] = errors[varies] * critical_values(
                alpha, variance.degrees_of_freedom(self.gradients[varies])
            )
        return errors, margins

    def table(self, variance: Variance, alpha: float, scale: Scale | None = None) -> Floats:
        """(m, 4) the `COLUMNS`. With a `scale`, the limits are Wald's on that scale."""
        errors, margins = self.errors_and_margins(variance, alpha)
        steps = np.outer(margins, [-1, 1])
        if scale is None:
            return np.column_stack([self.values, errors, self.values[:, None] + steps])
        with np.errstate(all="ignore"):  # a value at the end of its range has no place on the scale
            limits = scale.inverse(scale.values[:, None] + steps * scale.slopes[:, None])
        return np.column_stack([self.values, errors, np.where(errors[:, None] == 0, self.values[:, None], limits)])


class Scale(NamedTuple):
    """A rising transform on which a quantity is nearer to normal, such as a share's logit.

    Attributes:
        values: (m,) the quantity, transformed.
        slopes: (m,) the transform's derivative there.
        inverse: The way back.
    """

    values: Floats
    slopes: Floats
    inverse: Callable[[Floats], Floats]


def as_frame(table: Floats, index: Any) -> pd.DataFrame:
    return pd.DataFrame(table, index, COLUMNS)
