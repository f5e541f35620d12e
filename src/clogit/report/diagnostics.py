"""The results of `influence` and `bootstrap`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.display import Summarised
from clogit.errors import DataError, StudyWarning
from clogit.messages import listed
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, interval_text, number

_STRATA_SHOWN = 10
_BIASED = "The unconditional estimate is biased, so it has no bootstrap interval. Use the conditional fit's."
_LEAST_DF = 30  # the percentile interval covers 83%, 90% and 94.5% with 5, 10 and 30 clusters


@dataclass(frozen=True, repr=False)
class Influence(Summarised):
    """One row for each stratum, by label. Under `stratum_counts` the figures are for one copy of the stratum.

    Attributes:
        leverage: tr(I^-1 I_s), the stratum's share of the information. The shares sum to the number of coefficients.
        cooks_distance: U_s' I^-1 U_s over the number of coefficients, and over a quasi-likelihood's dispersion.
        dfbeta: I^-1 U_s: to first order, the estimate less the estimate without the stratum.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> influence = clogit.fit(formula, "examples/data/infert.csv").influence()
    """

    leverage: pd.Series
    cooks_distance: pd.Series
    dfbeta: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """All three in one table.

        Returns:
            A row for each stratum.

        Examples:
            >>> influence.to_frame().columns.tolist()
            ['leverage', 'cooks_distance', 'dfbeta spontaneous', 'dfbeta induced']
        """
        return pd.concat([self.leverage, self.cooks_distance, self.dfbeta.add_prefix("dfbeta ")], axis=1)

    def summary(self) -> Summary:
        """The ten strata with the largest Cook's distances.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> influence.summary().facts["Strata"]
            '83'
        """
        top = self.cooks_distance.reset_index(drop=True).nlargest(_STRATA_SHOWN).index
        changes = self.dfbeta.iloc[top].abs().fillna(0)
        columns = {
            "Stratum": [", ".join(map(str, x)) if isinstance(x, tuple) else x for x in self.leverage.index[top]],
            "Cook's distance": map(number, self.cooks_distance.iloc[top]),
            "leverage": map(number, self.leverage.iloc[top]),
            **({"largest dfbeta": changes.idxmax(axis=1)} if changes.size else {}),
        }
        facts = {"Strata": f"{len(self.leverage):,}", "Shown": "those with the largest Cook's distances"}
        notes = ["to_frame() has every stratum, with its dfbeta for each coefficient."]
        return Summary("Influence of each stratum", facts, TextTable.of(columns, ["largest dfbeta"]), notes)


@dataclass(frozen=True, repr=False)
class Bootstrap(Summarised):
    """The estimates of resampled studies.

    Attributes:
        draws: A row for each replicate. A term is infinite where the replicate is separated, and NaN where the
            replicate does not determine it or its fit fails.
        df: For each term, the degrees of freedom that the fit's clusters give it, or else the strata less one.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> draws = clogit.fit(formula, "examples/data/infert.csv").bootstrap(200)
    """

    draws: pd.DataFrame
    df: pd.Series
    _is_biased: bool = False

    @property
    def not_finite(self) -> pd.Series:
        """For each term, the replicates that gave no finite estimate."""
        return pd.Series((~np.isfinite(self.draws.to_numpy())).sum(axis=0), self.draws.columns)

    def cov_params(self) -> pd.DataFrame:
        """The draws' covariance. NaN for a term with a draw that is not finite: to omit those would flatter it.

        Returns:
            A frame of terms by terms.

        Examples:
            >>> draws.cov_params().shape
            (2, 2)
        """
        usable = self.draws.loc[:, self.not_finite == 0]
        return usable.cov().reindex(index=self.draws.columns, columns=self.draws.columns)

    @property
    def bse(self) -> pd.Series:
        """The draws' standard deviations, NaN as in `cov_params`."""
        return pd.Series(np.sqrt(self.cov_params().to_numpy().diagonal()), self.draws.columns)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Percentile intervals. An undetermined draw counts as beyond both limits.

        With fewer than 30 degrees of freedom they are too short. Such a term gets NaN and a warning.

        Args:
            alpha: One minus the confidence level.

        Returns:
            A row for each term, with the limits in columns 0 and 1.

        Raises:
            DataError: No term has 30 degrees of freedom.

        Examples:
            >>> (draws.conf_int()[0] > 0).tolist()
            [True, True]

        References:
            Efron and Tibshirani (1993). An Introduction to the Bootstrap, chapter 13. Chapman and Hall.
        """
        check_alpha(alpha)
        if self._is_biased:
            raise DataError(_BIASED)
        if (too_few := self.df.index[~(self.df >= _LEAST_DF)]).size:
            message = (
                f"The clusters or strata give {listed(too_few)} fewer than {_LEAST_DF} degrees of freedom, so a "
                "percentile interval would be too short. Use the fit's own conf_int(), which allows for that."
            )
            if len(too_few) == len(self.df):
                raise DataError(message)
            warnings.warn(message, StudyWarning, stacklevel=2)
        return self._percentiles(alpha)

    def _percentiles(self, alpha: float) -> pd.DataFrame:
        draws = self.draws.to_numpy()
        low = np.quantile(np.where(np.isnan(draws), -np.inf, draws), alpha / 2, axis=0, method="lower")
        high = np.quantile(np.where(np.isnan(draws), np.inf, draws), 1 - alpha / 2, axis=0, method="higher")
        return pd.DataFrame({0: low, 1: high}, self.draws.columns).where(
            (self.df >= _LEAST_DF) & (not self._is_biased), axis=0
        )

    def summary(self) -> Summary:
        """The standard errors and 95% percentile intervals.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> draws.summary().facts["Replicates"]
            '200'
        """
        columns: dict[str, Iterable[object]] = {
            "": self.draws.columns,
            "std. error": map(number, self.bse),
            "95% percentile CI": [interval_text(*limits) for limits in self._percentiles(0.05).to_numpy()],
            "not finite": self.not_finite,
        }
        notes = {
            _BIASED: self._is_biased,
            f"A term with fewer than {_LEAST_DF} degrees of freedom has no interval.": not (self.df >= _LEAST_DF).all(),
            "A term with a replicate that is not finite has no standard error.": self.not_finite.any(),
        }
        facts, applying = {"Replicates": f"{len(self.draws):,}"}, [note for note, applies in notes.items() if applies]
        return Summary("Bootstrap of the coefficients", facts, TextTable.of(columns), applying)
