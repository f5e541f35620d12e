"""`pool`: the fits to several imputations of a study, as one result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.inference.combinations import Combinations, Inference
from clogit.inference.imputation import PooledVariance, pool_estimates
from clogit.inference.model import Description, Model
from clogit.inference.storage import Families, State, kept_from
from clogit.messages import listed
from clogit.report.result import FitResult, result_of
from clogit.sample.account import LevelCounts
from clogit.sample.sample import Sample
from clogit.sample.sketch import difference
from clogit.sample.support import REFITS


def pool(fits: Iterable[FitResult]) -> PooledResult:
    """Combine the fits of one model to several imputations of a study, by Rubin's rules.

    Args:
        fits: Two or more, with the same terms, levels, knots, cut points and options. They may have been pickled.

    Returns:
        The pooled estimates, with their tables, contrasts, joint tests and curves.

    Raises:
        DataError: The fits differ in their model or their study, or one has an infinite estimate or Firth's penalty.

    Examples:
        >>> women = pd.read_csv("examples/data/bdendo.csv")
        >>> both_ways = [women.fillna({"ob": value}) for value in ("No", "Yes")]  # stand-ins for proper imputations
        >>> clogit.pool(clogit.fit("d ~ est + ob + strata(set)", data) for data in both_ways).imputations
        2

    References:
        Rubin (1987). Multiple Imputation for Nonresponse in Surveys, chapter 3. Wiley.

        Barnard and Rubin (1999). Small-sample degrees of freedom with multiple imputation. Biometrika 86, 948.

        Li, Raghunathan and Rubin (1991). Large-sample significance levels from multiply imputed data using moment-based
        statistics and an F reference distribution. Journal of the American Statistical Association 86, 1065.
    """
    given = list(fits.values() if isinstance(fits, Mapping) else fits) if isinstance(fits, Iterable) else [fits]
    for number, fit in enumerate(given, 1):
        if not isinstance(fit, FitResult) or isinstance(fit, PooledResult):
            raise DataError(f"pool takes a list of results of clogit.fit, but item {number} is a {type(fit).__name__}.")
        options = fit.estimates.options
        replace(options, purpose=(*options.purpose, "pooled"))  # the support table refuses what cannot be pooled
        _require_alike(given[0], fit, f"Fits 1 and {number}")
    if len(given) < 2:
        raise DataError(f"pool needs a fit for each of at least 2 imputations, not {len(given)}. Use 20 or more.")
    pooled = PooledResult(Pooled([fit.model for fit in given]))
    pooled.fits = tuple(given)
    return pooled


def _require_alike(first: FitResult, other: FitResult, which: str) -> None:
    for what, ours, theirs in zip(_SHARED, _model(first), _model(other), strict=True):
        if ours != theirs:
            raise DataError(
                f"{which} differ in their {what}: {listed(ours) or 'none'} against {listed(theirs) or 'none'}. "
                f"Fit one model to each completed copy of one study. {_NOT_IMPUTATIONS}"
            )
    if what := difference(first.model.sketch, other.model.sketch):
        raise DataError(f"{which} differ in {what}, so they are not imputations of one study. {_NOT_IMPUTATIONS}")
    for term, covariate in first.design.covariates.items():
        states = covariate.state, other.design.covariates[term].state
        if not _same(*(state and (state.learnt, state.summaries) for state in states)):
            raise DataError(
                f"{which} learnt different knots, cut points or scales for {term}, so their coefficients mean "
                "different things. Fix them in the formula, as in ns(x, knots=[2, 3], Boundary.knots=[1, 6]), "
                "cut(x, [-np.inf, 2, 3, np.inf]) or I(x / 1.5)."
            )
    if (ours := _columns(first.design)) != (theirs := _columns(other.design)):
        raise DataError(
            f"{which} differ in their levels or reference levels: {listed(ours)} against {listed(theirs)}. "
            "Every level must occur in every imputation, so merge rare ones."
        )


_NOT_IMPUTATIONS = "Different studies or sites need a meta-analysis, by clogit.meta, not Rubin's rules."
_SHARED = ("terms", "outcome and strata", "offsets", "family and options", "numbers of rows and strata")


def _model(fit: FitResult) -> list[list[Any]]:
    """What `_SHARED` names."""
    design, options = fit.design, fit.estimates.options
    return [
        list(design.terms),
        [design.outcome, *design.strata],
        [offset.expression.name for offset in design.offsets],
        [options.family.name, options.method, *map(options.title, options.weighting)],
        [fit.account.rows, fit.account.strata],
    ]


def _columns(design: Design) -> list[str]:
    return [*design.names, *(f"{factor.term}[{factor.reference}]" for factor in design.factors)]


def _same(a: Any, b: Any) -> bool:
    """For what transforms learn, in any nesting. Sums over rows in another order may differ by rounding.

    The medians of quantile groups are only scores for a trend, and do not change what a coefficient means.
    """
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a if key != "medians")
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    a, b = np.asarray(a), np.asarray(b)
    if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
        return bool(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True))
    return bool(np.array_equal(a, b))


class PooledResult(FitResult):
    """What `clogit.pool` returns: a `FitResult` whose tests and intervals are all Wald's, on t and F.

    Its summary shows each term's degrees of freedom and fraction of missing information (FMI). It has no likelihood
    and no rows of its own. For residuals, influence and the like, use one of `fits`.

    Attributes:
        fits: The fit to each imputation.

    Examples:
        >>> women = pd.read_csv("examples/data/bdendo.csv")
        >>> both_ways = [women.fillna({"ob": value}) for value in ("No", "Yes")]  # stand-ins for proper imputations
        >>> pooled = clogit.pool(clogit.fit("d ~ est + ob + strata(set)", data) for data in both_ways)
    """

    model: Pooled

    @cached_property
    def fits(self) -> tuple[FitResult, ...]:
        return tuple(map(result_of, self.model.parts))

    @property
    def imputations(self) -> int:
        """The number of fits."""
        return len(self.model.parts)

    @property
    def missing_information(self) -> pd.Series:
        """By term, the fraction of the information that the missing values cost."""
        return self._by_term(self.model.more_columns(self._terms)["fmi"])


class Pooled(Model):
    """Rubin's rules over the models of several imputations, which are its `parts`."""

    kind = "pooled"
    result_type = PooledResult

    def __init__(self, parts: Sequence[Model]) -> None:
        super().__init__(parts[0].design, pool_estimates([part.inference for part in parts]))
        self.parts, counts = parts, [part.level_counts for part in parts]
        self.keep_level_counts({term: _mean_counts([each[term] for each in counts]) for term in counts[0]})

    @property
    def template(self) -> Model:
        return self.parts[0]

    @property
    def related(self) -> Sequence[Model]:
        return [*self.parts, self.conditional] if self.options.method == "unconditional" else self.parts

    @property
    def _variance(self) -> PooledVariance:
        assert isinstance(self.estimates.variance, PooledVariance)
        return self.estimates.variance

    def supports(self, key: str) -> bool:
        return all(part.supports(key) for part in self.parts) if key in REFITS else super().supports(key)

    def describe(self, label: Callable[[str], str] = str) -> Description:
        own, count = self.template.describe(label), len(self.parts)
        return own._replace(
            title=f"{own.title}, pooled over {count} imputations",
            variance_prefix=f"Rubin's rules over {count} imputations, each ",
            reference="t with Barnard and Rubin's df",
            counts={"imputations": count},
            averaged_over="imputations",
        )

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        """Those on the data are the first fit's."""
        notes = super().notes(columns)
        if not self._variance.deviations.any():
            notes.append("The fits are all the same, so no value that this model uses differs between the imputations.")
        if any(part.estimates.facts.account != self.estimates.facts.account for part in self.parts):
            notes.append("The imputations differ in their cases or rows kept. The account is that of the first.")
        return notes

    def more_columns(self, wanted: Combinations) -> dict[str, Floats]:
        fractions = self._variance.missing_information(wanted.weights, wanted.df)
        return {"fmi": np.where(np.isfinite(wanted.estimates), fractions, np.nan)}

    @property
    def dispersion(self) -> float:
        return float(np.mean([part.dispersion for part in self.parts]))

    @cached_property
    def conditional(self) -> Model:
        return Pooled([part.conditional for part in self.parts])

    @property
    def intercepts(self) -> pd.Series:
        return pd.concat([part.intercepts for part in self.parts], axis=1).mean(axis=1, skipna=False)

    def expected(self, sample: Sample, cases: Any) -> Floats:
        if self.options.method == "unconditional":  # each imputation has its own intercepts
            return np.asarray(np.mean([part.expected(sample, cases) for part in self.parts], axis=0))
        return super().expected(sample, cases)

    def to_state(self) -> dict[str, Any]:
        """The pooled numbers follow from the parts."""
        return {"kind": self.kind, "kept": self.estimates.kept, "related": [part.to_state() for part in self.parts]}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        pooled = cls(related)
        pooled.estimates.kept.update(kept_from(state))
        return pooled

    def refit(self, purpose: str, change: Callable[[Sample], Sample]) -> Inference:
        return Inference(pool_estimates([part.refit(purpose, change) for part in self.parts]), None)


def _mean_counts(counts: Sequence[LevelCounts]) -> LevelCounts:
    means = np.mean([(each.cases, each.controls) for each in counts], axis=0).round().astype(int)
    return LevelCounts(*map(tuple, means.tolist()))
