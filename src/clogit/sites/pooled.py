"""The second stage, and its pooled and predicted curves as models that the shared results can read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from clogit.arguments import Seed
from clogit.arrays import Bools, Floats
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.inference.combinations import is_unidentified
from clogit.inference.curves import curve_table
from clogit.inference.estimates import Estimates
from clogit.inference.exposure import Exposure
from clogit.inference.model import Model
from clogit.inference.variance import Test, Variance, f_test, t_quantiles
from clogit.messages import listed, shown
from clogit.sample.matching import places_among
from clogit.sites.bases import Bases, MeanExposure, lift
from clogit.sites.moderators import Moderators
from clogit.sites.random_effects import RandomEffects, Sites
from clogit.solve.solution import Coefficients

_SINGULAR = 1e-10  # the least eigenvalue of a site's correlation matrix that its inverse can bear


class SitesVariance(Variance):
    """That of pooled coefficients. One contrast has t, and several have Hotelling's T-squared, on the sites' df."""

    def __init__(self, identified: Floats, basis: Floats | None, df: float, curve_size: int) -> None:
        super().__init__(identified, basis, df)
        self._curve_size = curve_size

    def refer(self, statistic: float, rows: Floats) -> Test:
        k, q = self._curve_size, len(rows) // self._curve_size
        if q == 1:
            return self.hotelling_test(statistic, k, self.df)
        if k == 1:
            return self.test(statistic, q)
        if self.df <= k + 3:
            return self.no_test(k * q)
        # McKeon's (1974) F for the Lawley-Hotelling trace.
        ratio = (self.df + q - k - 1) * (self.df - 1) / ((self.df - k - 3) * (self.df - k))
        rest = 4 + (k * q + 2) / (ratio - 1)
        return f_test(statistic, k * q, statistic / self.df * rest * (self.df - k - 1) / (k * q * (rest - 2)), rest)


class PredictionVariance(Variance):
    """That of a site's prediction. Where few sites leave it less sure than the site's own estimate, that serves."""

    def __init__(self, identified: Floats, basis: Floats, df: float, own: Variance) -> None:
        super().__init__(identified, basis, df)
        self._own = own

    def _prefers_own(self, weights: Floats) -> Bools:
        ours, theirs = t_quantiles(0.05, np.array([self.df, self._own.df]))
        return np.asarray(theirs * self._own.errors(weights) < ours * super().errors(weights))

    def errors(self, weights: Floats) -> Floats:
        return np.where(self._prefers_own(weights), self._own.errors(weights), super().errors(weights))

    def coefficient_errors(self, columns: Any) -> Floats:
        return self.errors(np.eye(len(self.covariance))[columns])

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        return np.where(self._prefers_own(weights), self._own.df, self.df)


class SecondStage:
    """The meta-regression of the sites' curves.

    Attributes:
        sites: Their names.
        within_df: (sites,) the degrees of freedom of each site's sandwich, or infinity if it has none.
        effects: The fit, in its standard units.
    """

    def __init__(self, exposures: Mapping[Any, Exposure], moderators: Any) -> None:
        self.sites, self.exposures = pd.Index(list(exposures)), list(exposures.values())
        self.moderators, self.bases = Moderators(moderators, self.sites), Bases(exposures)
        reduced = map(_reduced, self.sites, self.exposures, self.bases.reductions)
        estimates, within, self.within_df = map(np.array, zip(*reduced, strict=True))
        self.effects = RandomEffects(Sites(estimates, within, self.moderators.matrix))

    @property
    def curve_size(self) -> int:
        return len(self.effects.unit)

    def place_of(self, site: Any) -> int:
        is_name = isinstance(site, tuple) or pd.api.types.is_scalar(site)
        wanted = pd.Index([site if is_name else None])
        if not is_name or wanted.nlevels != self.sites.nlevels or (place := places_among(wanted, self.sites)[0]) < 0:
            raise DataError(f"There is no site {shown(site)}. The sites are {listed(self.sites)}.")
        return int(place)

    def parameters(self) -> tuple[Floats, Variance]:
        """G in the users' units, with its variance."""
        effects = self.effects
        units = block_diag(*(effects.unit / scale for scale in self.moderators.scales))
        variance = SitesVariance(effects.fit.covariance, units, effects.df, self.curve_size)
        return units @ effects.fit.coefficients.ravel(), variance

    @cached_property
    def heterogeneity(self) -> tuple[Test, float]:
        return self.effects.heterogeneity(self.within_df)

    @property
    def i_squared(self) -> float:
        test, expected = self.heterogeneity
        return 0.0 if test.statistic <= expected else 1 - expected / test.statistic

    def test(self, columns: Iterable[int]) -> Test:
        """That these columns of the moderators have no effect. For column 0, that the pooled curve is flat."""
        values, variance = self.parameters()
        rows = np.eye(len(values)).reshape(-1, self.curve_size, len(values))[list(columns)].reshape(-1, len(values))
        return variance.wald_test(rows, rows @ values)

    def moderator_tests(self) -> dict[str, Test]:
        return {name: self.test(columns) for name, columns in self.moderators.columns.items()}

    def curve(self, exposure: Exposure, at: Any, reference: Any, alpha: float, seed: Seed = 0) -> pd.DataFrame:
        if not pd.api.types.is_scalar(reference):
            raise DataError(f"reference must be one value of {exposure.variable}, not {shown(reference)}.")
        table = curve_table(exposure, reference=reference, at=at, lag=None, alpha=alpha, method=None, seed=seed)
        if self.bases.on_percentiles and exposure.spread is not None:
            for place, (name, column) in enumerate(
                {"percentile": "value", "reference_percentile": "reference"}.items()
            ):
                shares = np.interp(table[column].to_numpy(np.float64), exposure.spread.percentiles, np.arange(101.0))
                if not place and at is not None:  # between the whole percentiles, interpolation is only near
                    shares = pd.Series(list(map(exposure.share_of, pd.Series(at))), dtype=float).fillna(
                        pd.Series(shares)
                    )
                table.insert(list(table).index(column) + 1, name, shares)
        return table

    def chosen(self, site: Any, moderators: Mapping[str, Any] | None) -> Exposure:
        if site is not None and moderators is not None:
            raise DataError("A site's prediction uses that site's own moderators. Leave out site= or moderators=.")
        return self.pooled(moderators) if site is None else self.predicted(self.place_of(site))

    def pooled(self, moderators: Mapping[str, Any] | None = None) -> Exposure:
        """The mean curve of sites that have these moderators."""
        effects, basis = self.effects, lift(self.bases.pooled) @ self.effects.unit
        rows = np.kron(self.moderators.row(moderators), np.eye(self.curve_size))
        variance = Variance(rows @ effects.fit.covariance @ rows.T, basis, effects.df)
        model = self._model(self.bases.design, rows @ effects.fit.coefficients.ravel(), variance)
        return MeanExposure(model, self.exposures)

    def predicted(self, place: int) -> Exposure:
        """A site's best linear unbiased prediction, on its own basis."""
        effects, slopes, own = self.effects, self.effects.slopes_in_mean[place], self._own_variance(place)
        assert own.basis is not None
        errors = effects.own_errors[place] + slopes @ effects.fit.covariance @ slopes.T
        variance = PredictionVariance(errors, own.basis, effects.df, own)
        return self._of_site(place, effects.predictions[place], variance)

    def alone(self, place: int) -> Exposure:
        """A site's own estimate."""
        return self._of_site(place, self.effects.sites.estimates[place], self._own_variance(place))

    def _own_variance(self, place: int) -> Variance:
        basis, own = lift(self.bases.reductions[place]) @ self.effects.unit, self.exposures[place].model.estimates
        return Variance(self.effects.sites.within[place], basis, min(self.within_df[place], own.variance.df))

    def _of_site(self, place: int, coefficients: Floats, variance: Variance) -> Exposure:
        source = self.exposures[place]
        return MeanExposure(self._model(source.design, coefficients, variance), [source])

    def _model(self, design: Design, coefficients: Floats, variance: Variance) -> Model:
        assert variance.basis is not None
        first, beta = self.exposures[0].model.estimates, variance.basis @ coefficients
        options, found = replace(first.options, method="conditional"), Coefficients(beta, np.empty((len(beta), 0)))
        return Model(design, Estimates(design.names, options, first.facts, found, variance))


def _reduced(site: Any, exposure: Exposure, reduction: Floats) -> tuple[Floats, Floats, float]:
    """A site's coefficients, their covariance, and its degrees of freedom if it is a sandwich."""
    estimates, where = exposure.model.estimates, f"In site {shown(site)}, the curve of {exposure.variable}"
    coefficients, variance, inference = estimates.coefficients, estimates.variance, exposure.model.inference
    if is_unidentified(coefficients, reduction).any():
        raise DataError(f"{where} is not identified: see that fit's summary. Use fewer knots, or leave the site out.")
    used = np.flatnonzero((weights := inference.identified(reduction)).any(axis=0))
    if not np.isfinite(coefficients.params[used]).all():
        raise DataError(f'{where} is infinite. Fit every site with method="firth", or use fewer knots.')
    covariance, errors = variance.of(weights), estimates.errors(used)
    if np.isnan(errors).any() or not _is_regular(covariance):
        raise DataError(
            f"{where} has no variance, as too few clusters inform it. Use fewer knots, or leave the site out. If the "
            "counts are independent, fit with cluster=False."
        )
    df = float(inference.terms(used.tolist()).df.mean()) if variance.clusters else math.inf
    return weights @ coefficients.beta, covariance, df


def _is_regular(covariance: Floats) -> bool:
    if not (covariance.diagonal() > 0).all():
        return False
    errors = np.sqrt(covariance.diagonal())
    return bool(np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] > _SINGULAR)
