"""Checks that a fit can estimate a choice quantity, and Fieller's limits for amounts of money."""

from __future__ import annotations

import math

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.columns import chosen_rows
from clogit.errors import DataError
from clogit.formula.slopes import Slopes
from clogit.inference.delta import Quantity
from clogit.inference.fitted import FittedModel
from clogit.inference.model import Model
from clogit.inference.prediction import along_direction
from clogit.inference.variance import Variance, critical_values
from clogit.messages import some

NO_SLOPE = "Compare the shares() of two scenarios, or refit with it as a number."
_BISECTIONS = 50  # enough to find an angle to within rounding error


def model_of_choice(fit: FittedModel) -> Model:
    if not isinstance(fit, FittedModel):
        raise DataError(
            f"The first argument must be what clogit.fit returns, with standard errors, not a {type(fit).__name__}."
        )
    fit.estimates.options.require("choices")
    return fit.model


def quantity_of(rows: Floats) -> Quantity:
    """A `Quantity` from the kernels' output, in which each row is a gradient followed by a value."""
    return Quantity(rows[:, -1], rows[:, :-1])


def free_directions(model: Model) -> list[Floats]:
    """The directions in which collinearity or separation leaves the coefficients undetermined."""
    coefficients = model.estimates.coefficients
    return [*coefficients.aliases.T, *(() if coefficients.divergent is None else coefficients.divergent.T)]


def require_known(model: Model, slopes: Slopes, rows: Ints, name: str) -> None:
    """Refuse an attribute if the fit cannot estimate its effect in these rows."""
    for direction in free_directions(model):
        if not (own := np.append(direction, 0.0)[slopes.positions]).any():
            continue
        if (np.abs(along_direction(chosen_rows(slopes.columns, rows), own, len(rows))[0]) > 0).any():
            terms = [model.design.names[j] for j in np.flatnonzero(direction)]
            raise DataError(
                f"This needs the effect of {name!r}, but the fit has no finite estimate of its own for {some(terms)} "
                "(see the summary). Refit without the terms that are aliased, or if one is infinite, with "
                'method="firth".'
            )


def fieller_limits(variance: Variance, ratios: Quantity, errors: Floats, reciprocal: Quantity, alpha: float) -> Floats:
    """(ratios, 2) for each N / D, the r at which N - r D is just significant by its own test.

    `errors` are those of the `ratios`, and `reciprocal` is 1 / D.
    """
    # N - r D is D u, where u is the ratio less r, and its gradient is D (of_ratio + u of_denominator).
    of_denominator = -reciprocal.gradients[0] / reciprocal.values[0]
    (relative_error,), (relative_margin,) = Quantity(np.ones(1), of_denominator[None]).errors_and_margins(
        variance, alpha
    )
    limits: Floats = np.where(np.isnan(errors + relative_margin), np.nan, ratios.values)[:, None].repeat(2, axis=1)
    varies = errors > 0
    if relative_margin >= 1:
        limits[varies] = -math.inf, math.inf
    if not (relative_margin < 1 and varies.any()):
        return limits
    firsts, second = ratios.gradients[varies] / errors[varies, None], of_denominator / (relative_error or 1)
    correlations, df = variance.between(firsts, second), variance.df_in_planes(firsts, second)
    if df is None:
        fewer = np.minimum(variance.degrees_of_freedom(firsts), variance.degrees_of_freedom(second[None]))
        critical = critical_values(alpha, fewer)
    # Bisect the angle at which u = error tan(angle), which brings an infinite u within reach.
    inner, outer = np.zeros((2, len(firsts))), np.outer([1, -1], np.full(len(firsts), math.pi / 2))
    for _ in range(_BISECTIONS):
        angle = (inner + outer) / 2
        a, b = np.cos(angle), np.sin(angle) * relative_error
        if df is not None:
            critical = critical_values(alpha, df(a, b))
        is_beyond = np.sin(angle) ** 2 > critical**2 * (a * a + 2 * a * b * correlations + b * b)
        inner, outer = np.where(is_beyond, inner, angle), np.where(is_beyond, angle, outer)
    limits[varies] -= (errors[varies] * np.where(np.abs(outer) < math.pi / 2, np.tan(outer), outer * math.inf)).T
    return limits
