"""`meta`: one variable's curves, pooled over the fits of many sites."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

from clogit.errors import DataError
from clogit.inference.exposure import Exposure
from clogit.loading import load
from clogit.messages import listed, shown
from clogit.report.result import FitResult
from clogit.sites.pooled import SecondStage
from clogit.sites.result import MetaResult


def meta(fits: Mapping[Any, FitResult | str | PathLike[str]], variable: str, moderators: Any = None) -> MetaResult:
    """Pool a variable's curves over sites, by multivariate random-effects meta-analysis with REML.

    The curve is cumulative over the variable's lags. A plain term is a curve with one coefficient. The sites' terms
    must have the same knots, or knots at the same percentiles. Their other terms may differ.

    Args:
        fits: The fit of each site, by the site's name. A fit may be saved, or be the path of a saved fit.
        variable: A data column, such as "temp" for a `crossbasis` of it.
        moderators: What may explain the differences between sites: a table or file with a row for each site, which
            has the sites' names as its index or in a column. A dict of lists in the order of `fits` will also do.
            Numbers enter as straight lines, and text as factors.

    Returns:
        The pooled curve, each site's predicted curve, and the heterogeneity.

    Raises:
        DataError: The sites' curves cannot be compared, or some site's curve is not identified or is infinite.

    Examples:
        >>> daily = clogit.add_lags("examples/data/chicago.csv", {"temp": 3})
        >>> formula = "death ~ crossbasis(ns(temp, df=3), lags=3) + strata(month, weekday)"
        >>> fits = {year: clogit.fit(formula, days, family="poisson") for year, days in daily.groupby("year")}
        >>> len(clogit.meta(fits, "temp").sites)  # Chicago's years stand in for cities
        14

    References:
        Gasparrini, Armstrong and Kenward (2012). Multivariate meta-analysis for non-linear and other multi-parameter
        associations. Statistics in Medicine 31, 3821.

        Gasparrini and Armstrong (2013). Reducing and meta-analysing estimates from distributed lag non-linear models.
        BMC Medical Research Methodology 13, 1.

        Follmann and Proschan (1999). Valid inference in random effects meta-analysis. Biometrics 55, 732.
    """
    if not isinstance(fits, Mapping):
        raise DataError(f'meta takes a dict of fits by site, such as {{"Leeds": fit}}, not a {type(fits).__name__}.')
    if len(fits) < 2:
        raise DataError(f"meta needs the fits of at least 2 sites, not {len(fits)}.")
    exposures = {site: _exposure(site, fit, variable) for site, fit in fits.items()}
    ratios = {each.model.options.family.words.ratio: site for site, each in exposures.items()}
    if len(ratios) > 1:
        kinds = (f"site {shown(site)} has {ratio}s" for ratio, site in ratios.items())
        raise DataError(f"The fits are of different families: {' and '.join(kinds)}. Fit one model in every site.")
    return MetaResult(SecondStage(exposures, moderators))


def _exposure(site: Any, fit: Any, variable: str) -> Exposure:
    try:
        fit = load(fit) if isinstance(fit, str | PathLike) else fit
        if not isinstance(fit, FitResult):
            raise DataError(f"meta takes results of clogit.fit, not a {type(fit).__name__}.")
        fit.model.options.require("meta")
        exposure, design = Exposure(fit.model, variable), fit.design
        parts = (name for block in design.blocks_with(exposure.covariates) for name, _ in block)
        read = (column for name in parts for column in design.covariates[name].expression.variables)
        if others := [column for column in dict.fromkeys(read) if column not in exposure.columns]:
            raise DataError(
                f"{variable} interacts with {listed(others)}, so it has no one curve. Fit without the interaction, or "
                "fit each group with subset= and pool the groups apart."
            )
        if exposure.coding is None and exposure.spread is None and set(exposure.grid()) - {False, True}:
            raise DataError(f"{variable} must hold numbers, or be a factor. Make the term a column of the data.")
    except DataError as error:
        raise DataError(f"In site {shown(site)}: {error}") from error
    return exposure
