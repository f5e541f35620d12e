"""Contrasts that are stated in the data's own terms: covariate profiles, and additive interaction."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.engine.columns import SparseColumns, as_sparse
from clogit.errors import DataError
from clogit.formula.covariates import Values
from clogit.formula.design import Design
from clogit.formula.names import column_of
from clogit.inference.combinations import Combinations
from clogit.inference.variance import t_quantiles
from clogit.io.frames import open_table
from clogit.messages import listed
from clogit.sample.screening import screen_variables


def differences(design: Design, profiles: Any, reference: Any) -> tuple[pd.Index[Any], Floats]:
    """A label for each profile, and its row of the design less the reference's."""
    base = _as_frame(reference, "reference", design)
    if len(base) != 1:
        raise DataError(f"The reference must be one profile, but it has {len(base)} rows.")
    if isinstance(profiles, list | tuple) and all(isinstance(each, Mapping) for each in profiles):
        named = {name: base[name].iloc[0] for name in base if any(name in each for each in profiles)}
        profiles = [{**named, **each} for each in profiles]
    given = _as_frame(profiles, "profiles", design)
    if extra := [name for name in given if name not in base]:
        raise DataError(f"The reference has no value for {extra[0]!r}. Give the value to compare the profiles with.")
    values = {
        str(name): [*base[name], *(given[name] if name in given else [*base[name]] * len(given))] for name in base
    }
    require_partners(design, {name for name, column in values.items() if len(set(column)) > 1}, values)
    matrix = design_rows(design, values, len(given) + 1)
    labels = given.index
    if not isinstance(profiles, pd.DataFrame) and len(given.columns):
        labels = given.set_index(list(given.columns)).index
    if design.outcomes:
        labels = pd.concat(dict.fromkeys(design.equations, pd.Series(0, labels)), names=["outcome"]).index
    return labels, design.for_each_outcome(matrix[1:] - matrix[0])


def require_partners(design: Design, changing: Collection[str], given: Collection[str]) -> None:
    """Refuse a comparison that depends on a variable whose value is not given."""
    for term in design.model.terms:
        variables = {variable for name in term for variable in design.covariates[name].expression.variables}
        if variables.intersection(changing) and (absent := sorted(variables.difference(given))):
            raise DataError(
                f"Through {':'.join(term)}, the comparison depends on {absent[0]!r}. Give its value in the reference."
            )


def _as_frame(given: Any, role: str, design: Design) -> pd.DataFrame:
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if isinstance(given, Mapping):
        lengths = {name: len(value) for name, value in given.items() if np.ndim(value)}
        if len(set(lengths.values())) > 1:
            raise DataError(f"The lists in the {role} differ in length: {lengths}. Give one value for each profile.")
        columns = {name: list(value) if np.ndim(value) else value for name, value in given.items()}
        frame = pd.DataFrame(columns, index=range(max(lengths.values(), default=1)))
    elif design.formula is None and isinstance(given, np.ndarray | list | tuple) and np.asarray(given).dtype != object:
        if (matrix := np.atleast_2d(given)).shape[1:] != (len(design.names),):
            raise DataError(f"The {role} must be rows of X, with {len(design.names)} values, not shape {matrix.shape}.")
        frame = pd.DataFrame(matrix, columns=list(design.names))
    elif isinstance(given, pd.DataFrame | list | tuple):
        frame = pd.DataFrame(given)
    else:
        frame = pd.DataFrame({name: column.to_pandas() for name, column in open_table(given, None).columns.items()})
    if not set(design.variables) <= set(frame):  # whole rows of the study may hold anything else
        for name in frame:
            if name not in (*design.variables, *design.strata):
                raise DataError(
                    f"{name!r} in the {role} is not one of the model's covariates: {listed(design.variables)}. "
                    "Correct it, or leave it out."
                )
    frame = frame[[name for name in design.variables if name in frame]]
    if frame.empty:
        raise DataError(f"The {role} must give a value for at least one of: {', '.join(design.variables)}.")
    return frame


def covariate_values(design: Design, values: Mapping[str, Any]) -> dict[str, Values]:
    """Those of the covariates whose variables are all given."""
    given = {name: each for name, each in design.covariates.items() if set(each.expression.variables) <= values.keys()}
    states = {each.expression: each.state_for_new_data() for each in given.values() if each.expression.code}
    rows = screen_variables(open_table(values, None).columns, states, design.model.only_in_code)
    if rows.dropped is not None:
        row = int(rows.dropped.argmax())
        name = next(name for name, column in values.items() if pd.isna(column[row]))
        raise DataError(f"A value of {name!r} is missing in the {'profiles' if row else 'reference'}. Fill it in.")
    return {name: covariate.values(rows) for name, covariate in given.items()}


def design_rows(design: Design, values: Mapping[str, Any], count: int, *, may_be_sparse: bool = False) -> Any:
    """A covariate that was not given takes any one value: it is only in terms that are equal in every row.

    With `may_be_sparse`, the rows of a design with a large factor are SciPy's compressed rows.
    """
    others = {name: [np.zeros(count, np.uint8)] * len(each.suffixes) for name, each in design.covariates.items()}
    columns = design.expand(others | covariate_values(design, values), 1)
    if may_be_sparse and isinstance(columns, SparseColumns):
        matrix = as_sparse(columns)
        infinite = matrix.indices[~np.isfinite(matrix.data)]
    else:
        matrix = np.array(columns, np.float64).T
        infinite = np.flatnonzero(~np.isfinite(matrix).all(axis=0))
    if len(infinite):
        raise DataError(f"{design.names[infinite.min()]} is infinite in a profile.")
    return matrix


_SIGNS = np.array([-1.0, -1.0, 1.0])
_FAR = 1e150  # keeps the square of an unbounded distance finite
_LOG_LEVELS = (math.log(1e-100), -1e-12)  # beyond these, a p-value is 0 or 1 for any purpose


def _require_alone(design: Design, column: int) -> None:
    """Refuse an exposure that cannot change without another covariate, such as its square, changing too."""
    term = next(term for term, columns in design.terms.items() if column in columns)
    variables = {name: set(covariate.expression.variables) for name, covariate in design.covariates.items()}
    for other, used in variables.items():
        if other != term and used & variables.get(term, set()):
            raise DataError(
                f"{term} cannot change without {other}, so its coefficient is not its effect. "
                "Take the three ratios from compare() instead."
            )


def exposure_weights(design: Design, first: str, second: str) -> Floats:
    """(3, p) the log odds ratios of the first exposure alone, the second alone, and both, against neither."""
    names: Sequence[str] = design.names
    (outcome, a), (other, b) = (divmod(column_of(design, name), len(names)) for name in (first, second))
    if outcome != other:
        raise DataError(f"{first} and {second} belong to different outcomes. Name both exposures for one outcome.")
    for column in (a, b):
        _require_alone(design, column)
    products = [name for name in (f"{names[a]}:{names[b]}", f"{names[b]}:{names[a]}") if name in names]
    if not products:
        raise DataError(
            f"The model has no term {names[a]}:{names[b]}, so it fixes the joint effect in advance. "
            "Put both exposures in the formula with * between them."
        )
    weights = np.zeros((3, len(names)))
    weights[0, a] = weights[1, b] = weights[2, [a, b, names.index(products[0])]] = 1.0
    return design.for_each_outcome(weights)[3 * outcome : 3 * outcome + 3]


def excess_risk(effects: Combinations, covariance: Floats, alpha: float) -> tuple[float, float, float, float, float]:
    """RERI = OR(both) - OR(first) - OR(second) + 1, its standard error, its p-value and its limits by MOVER."""
    from scipy.optimize import brentq  # slow to import

    signed = np.exp(effects.estimates) * _SIGNS
    estimate, correlation = float(signed.sum() + 1), covariance / np.outer(effects.errors, effects.errors)

    def margin(side: float, level: float) -> float:
        """From each odds ratio's distance to whichever of its own limits moves RERI to that side."""
        with np.errstate(over="ignore"):
            moves = np.expm1(side * _SIGNS * t_quantiles(level, effects.df) * effects.errors)
        distances = np.abs(signed * moves).clip(max=_FAR) * _SIGNS
        return float(np.sqrt(distances @ correlation @ distances))

    low, high = estimate - margin(-1, alpha), estimate + margin(1, alpha)
    if np.isnan(effects.errors).any():
        return estimate, math.nan, math.nan, low, high

    def overshoot(log_level: float) -> float:
        return margin(-math.copysign(1, estimate), math.exp(log_level)) - abs(estimate)

    if overshoot(_LOG_LEVELS[1]) >= 0 or overshoot(_LOG_LEVELS[0]) <= 0:
        p_value = float(overshoot(_LOG_LEVELS[1]) >= 0)
    else:
        p_value = math.exp(brentq(overshoot, *_LOG_LEVELS))
    return estimate, float(np.sqrt(signed @ covariance @ signed)), p_value, low, high
