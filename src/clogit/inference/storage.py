"""A fit's estimates as plain JSON values, and back. This is a stored format: docs/saving.md describes it.

A reader checks the shape of every array, because the kernels that later get them check no bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.objective import Evaluation
from clogit.formula.stored_values import from_stored, to_stored
from clogit.inference.clustered import ClusterVariance
from clogit.inference.combinations import Inference, df_name
from clogit.inference.estimates import Estimates, Peak, StudyFacts
from clogit.inference.variance import Test, Variance
from clogit.inference.weak_directions import WeakDirections
from clogit.sample.account import Account
from clogit.sample.family import Dispersion, Family
from clogit.sample.options import Options, Survey
from clogit.solve.solution import Coefficients

State: TypeAlias = Mapping[str, Any]
Families: TypeAlias = Callable[[Any], Family]  # gives a family by its name

_BY_ROW = ("counts", "stratum_counts", "cluster", "subset")
_AN_ARRAY = {"type": "array"}
_TOLERABLE_GAP = 0.05  # in 1 / df, as between the normal distribution and t with 20: a test's size is then 6.4%


def numbers(stored: Any, *shape: int) -> Floats:
    """An array from what `json_ready` wrote. -1 stands for any length."""
    values = np.array(stored, np.float64)
    if not values.size and (0 in shape or -1 in shape):
        return values.reshape([max(size, 0) for size in shape])
    if values.ndim != len(shape) or any(
        size not in (-1, found) for size, found in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"an array has the shape {values.shape}, where the model needs {shape}")
    return values


def places(stored: Any, count: int, *shape: int) -> Ints:
    """Positions among `count` things."""
    found = numbers(stored, *shape)
    if ((found < 0) | (found >= count)).any():
        raise ValueError(f"a position is not among the {count} that the model has")
    return found.astype(np.int64)


def triangle(matrix: Floats) -> Floats:
    """The lower triangle of a symmetric matrix, row by row."""
    return matrix[np.tril_indices(len(matrix))]


def symmetric(stored: Any, order: int) -> Floats:
    values, (rows, columns) = numbers(stored, order * (order + 1) // 2), np.tril_indices(order)
    matrix = np.empty((order, order))
    matrix[rows, columns] = matrix[columns, rows] = values
    return matrix


def evaluation_state(at: Evaluation) -> dict[str, Any]:
    return {"loglik": at.loglik, "score": at.score, "information": triangle(at.information)}


def evaluation_from(state: State, order: int) -> Evaluation:
    return Evaluation(float(state["loglik"]), numbers(state["score"], order), symmetric(state["information"], order))


class StoredClusterVariance(Variance):
    """A sandwich without its clusters. It knows the degrees of freedom of the coefficients and the reported effects.

    Any other contrast takes the smallest among its coefficients, unless it lies in directions that have clearly fewer.
    It has no standard error if one of its coefficients has none.
    """

    def __init__(
        self,
        whole: Variance,
        clusters: int,
        df: Floats,
        is_lone: Bools,
        weak: WeakDirections,
        kept: Mapping[str, Sequence[float]],
    ):
        super().__init__(whole.identified, whole.basis, whole.df)
        self.clusters, self.weak, self._df, self._is_lone = clusters, weak, df, is_lone
        self._kept, self._whole = kept, whole

    @cached_property
    def covariance(self) -> Floats:
        return np.where(np.isnan(np.add.outer(self._df, self._df)), np.nan, self._whole.covariance)

    def _df_of(self, weights: Floats) -> float:
        """Of the hypothesis that these rows are all 0."""
        if len(weights) == 1 and (kept := self._kept.get(df_name(weights[0]))):
            return kept[0]
        of_coefficients = self._df[weights.any(axis=0)]
        smallest, rows = float(of_coefficients.min(initial=self.df)), self._on_theta(weights)
        if len(of_coefficients) < 2 or not np.isfinite(rows).all():
            return smallest
        own = self.weak.df(rows)
        return own if 1 / own > 1 / smallest + _TOLERABLE_GAP else smallest

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        return np.array([self._df_of(row[None]) for row in weights], np.float64)

    def errors(self, weights: Floats) -> Floats:
        return np.where(
            np.isnan(self.degrees_of_freedom(weights)) & weights.any(axis=1), np.nan, super().errors(weights)
        )

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        return np.asarray((weights[:, self._is_lone] != 0).any(axis=1) & np.isnan(self.degrees_of_freedom(weights)))

    def wald_test(self, weights: Floats, gaps: Floats) -> Test:
        test = super().wald_test(weights, gaps)
        return test if np.isnan(test.statistic) else self.hotelling_test(test.statistic, test.df, self._df_of(weights))


def _whole_state(variance: Variance) -> dict[str, Any]:
    return {
        "covariance": triangle(variance.identified),
        "basis": variance.basis,
        "df": variance.df,
        "scale": variance.scale,
    }


def _clustered_state(variance: Variance, df: Floats, is_lone: Bools) -> dict[str, Any]:
    if isinstance(variance, ClusterVariance):
        weak = WeakDirections.of(variance)
    else:  # loaded, or left with no coefficient by separation
        weak = getattr(variance, "weak", WeakDirections(variance.identified, 0 * variance.identified))
    clusters = {"count": variance.clusters, "df": df, "rests_on_one": is_lone}
    directions = {"model_covariance": triangle(weak.covariance), "model_covariance_per_df": triangle(weak.per_df)}
    return _whole_state(variance) | {"clusters": clusters | directions}


def _variance_state(inference: Inference) -> dict[str, Any]:
    variance = inference.estimates.variance
    if not variance.clusters:
        return _whole_state(variance)
    terms = inference.terms()
    is_lost, is_lone = np.isfinite(terms.estimates) & np.isnan(terms.errors), np.zeros(len(terms.df), np.bool_)
    is_lone[is_lost] = variance.rests_on_one_cluster(terms.weights[is_lost])
    df = np.where(np.isfinite(terms.estimates), terms.df, np.inf)
    return _clustered_state(variance, df, is_lone)


def parameters_state(variance: Variance) -> dict[str, Any]:
    """For the variance of all of a model's parameters, which may be a `group_sandwich`. `variance_from` reads it."""
    if not variance.clusters:
        return _whole_state(variance)
    each = np.eye(len(variance.covariance))
    is_fixed = False if variance.basis is None else ~variance.basis.any(axis=1)
    df, is_lone = np.where(is_fixed, np.inf, variance.degrees_of_freedom(each)), variance.rests_on_one_cluster(each)
    return _clustered_state(variance, df, is_lone)


def variance_from(state: State, p: int, kept: Mapping[str, Sequence[float]]) -> Variance:
    basis = None if state["basis"] is None else numbers(state["basis"], p, -1)
    identified = symmetric(state["covariance"], p if basis is None else basis.shape[1])
    whole = Variance(identified, basis, float(state["df"]), float(state["scale"]))
    if (own := state.get("clusters")) is None:
        return whole
    weak = WeakDirections(*(symmetric(own[f"model_covariance{end}"], len(identified)) for end in ("", "_per_df")))
    return StoredClusterVariance(
        whole, int(own["count"]), numbers(own["df"], p), numbers(own["rests_on_one"], p) > 0, weak, kept
    )


def _options_state(options: Options) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return _AN_ARRAY if value is ... else value

    survey = options.survey and {each.name: plain(getattr(options.survey, each.name)) for each in fields(Survey)}
    return {
        "family": options.family.name,
        "method": options.method,
        **{name: plain(getattr(options, name)) for name in _BY_ROW},
        "survey": survey,
        "on_dask": "dask" in options.purpose,
        "built_columns": options.built,
        "random_group": options.group,
        "default_variance": options.default_variance,
    }


def _options_from(state: State, families: Families) -> Options:
    def plain(value: Any) -> Any:
        if value != _AN_ARRAY and not isinstance(value, str | int | float | None):
            raise ValueError(f"an option is {value!r}")
        return ... if value == _AN_ARRAY else value

    return Options(
        families(state["family"]),
        state["method"],
        **{name: plain(state[name]) for name in _BY_ROW},
        survey=state["survey"] and Survey(**{name: plain(value) for name, value in state["survey"].items()}),
        purpose=("dask",) if state["on_dask"] else (),
        built=tuple(state["built_columns"]),
        group=state["random_group"],
        default_variance=state["default_variance"],
    )


def estimates_state(inference: Inference) -> dict[str, Any]:
    estimates, variance = inference.estimates, _variance_state(inference)
    (account, common_count, notes, perfect), peak = estimates.facts, estimates.peak
    return {
        "options": _options_state(estimates.options),
        "account": asdict(account),
        "common_count": common_count,
        "notes": notes,
        "predicted_perfectly": perfect,
        "coefficients": estimates.coefficients._asdict(),
        "variance": variance,
        "likelihood": peak
        and {
            "loglik": peak.loglik,
            "null_loglik": peak.null_loglik,
            "at_zero": evaluation_state(peak.fingerprint),
            "dispersion": peak.dispersion,
        },
        "kept": dict(sorted(estimates.kept.items())),
    }


def kept_from(state: State) -> dict[str, Sequence[float]]:
    return {name: numbers(values, -1).tolist() for name, values in state["kept"].items()}


def labels_state(labels: pd.Index[Any]) -> dict[str, Any]:
    levels = [list(map(to_stored, labels.get_level_values(level).tolist())) for level in range(labels.nlevels)]
    return {"names": list(labels.names), "levels": levels}


def labels_from(state: State) -> pd.Index[Any]:
    levels = [pd.Index(list(map(from_stored, level)), tupleize_cols=False) for level in state["levels"]]
    return (
        levels[0].rename(state["names"][0])
        if len(levels) == 1
        else pd.MultiIndex.from_arrays(levels, names=state["names"])
    )


def coefficients_from(state: State, p: int) -> Coefficients:
    coefficients = Coefficients(numbers(state["beta"], p), numbers(state["aliases"], p, -1))
    if state["limits"] is None:
        return coefficients
    return coefficients._replace(divergent=numbers(state["divergent"], p, -1), limits=numbers(state["limits"], p))


def estimates_from(state: State, names: tuple[str, ...], families: Families) -> Estimates:
    p = len(names)
    coefficients = coefficients_from(state["coefficients"], p)
    counts: dict[str, Any] = {name: tuple(x) if isinstance(x, list) else x for name, x in state["account"].items()}
    rows, strata = state["predicted_perfectly"]
    facts = StudyFacts(
        Account(**counts), int(state["common_count"]), list(map(str, state["notes"])), (int(rows), int(strata))
    )
    kept, peak = kept_from(state), None
    if (own := state["likelihood"]) is not None:
        dispersion = own["dispersion"] and Dispersion(*numbers(own["dispersion"], 2).tolist())
        peak = Peak(float(own["loglik"]), float(own["null_loglik"]), evaluation_from(own["at_zero"], p), dispersion)
    variance = variance_from(state["variance"], p, kept)
    return Estimates(names, _options_from(state["options"], families), facts, coefficients, variance, peak, kept)
