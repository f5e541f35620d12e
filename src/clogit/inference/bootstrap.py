"""Resampling strata or clusters. A replicate only reweights the packed strata; no row is copied."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha, whole_number
from clogit.arrays import Floats
from clogit.errors import ConvergenceError, DataError, StudyWarning
from clogit.inference.model import Model
from clogit.messages import listed
from clogit.progress import Progress
from clogit.sample.sample import Sample
from clogit.solve.solution import solve_problem
from clogit.threads import map_in_order

MAX_REPLICATES = 1_000_000
_LEAST_DF = 30  # the percentile interval covers 83%, 90% and 94.5% with 5, 10 and 30 clusters


@dataclass(frozen=True)
class Bootstrap:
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
        return pd.DataFrame({0: low, 1: high}, self.draws.columns).where(self.df >= _LEAST_DF, axis=0)

    def __repr__(self) -> str:
        limits = self._percentiles(0.05).set_axis(["2.5%", "97.5%"], axis=1)
        table = limits.assign(std_error=self.bse, not_finite=self.not_finite)
        return f"Bootstrap, {len(self.draws)} replicates\n{table}"


def _resampler(sample: Sample) -> Callable[[np.random.Generator], Floats]:
    """A function that draws the multiplier of each stratum's weight."""
    informative, weights, clusters = sample.problem.strata.informative, sample.problem.stratum_weights, sample.clusters
    if clusters is None or clusters.copies is not None:
        copies = informative * (1.0 if weights is None else weights)
        total = int(copies.sum())
        if total < 2:
            raise DataError("The bootstrap resamples strata, and there is only one. Use conf_int() instead.")
        return lambda rng: rng.multinomial(total, copies / total) * informative / np.maximum(copies, 1)

    if clusters.of_row is not None:
        raise DataError(
            "The bootstrap resamples whole strata, and this fit's clusters cut across its strata. Use conf_int(), or "
            "give a cluster= that holds whole strata."
        )
    members, sizes = np.argsort(clusters.design_stratum, kind="stable"), np.bincount(clusters.design_stratum)
    # Rao and Wu: draw one PSU fewer than the design stratum has, and scale up. Else two give half the variance.
    drawn = sizes - clusters.is_sampled
    firsts, choices = np.repeat(np.cumsum(sizes) - sizes, drawn), np.repeat(sizes, drawn)
    scale, cluster = (sizes / drawn)[clusters.design_stratum], np.where(informative, clusters.of_stratum, 0)

    def draw(rng: np.random.Generator) -> Floats:
        times = np.bincount(members[firsts + rng.integers(choices)], minlength=len(members))
        return np.asarray((times * scale)[cluster] * informative)

    return draw


def bootstrap(model: Model, replicates: int, seed: int) -> Bootstrap:
    sample, solution = model.solved("bootstrap", are_read=False)
    problem, whole, firth = sample.problem, solution.coefficients, model.options.method == "firth"
    if not isinstance(replicates, Integral) or not 2 <= replicates <= MAX_REPLICATES:
        raise DataError(f"replicates must be a whole number from 2 to {MAX_REPLICATES:,}, not {replicates!r}.")
    seed = whole_number("seed", seed, least=0)
    resample = _resampler(sample)
    # Threads share out the replicates, so each replicate runs on one.
    packed = solution.packed.on_one_thread()
    start = whole.beta if whole.limits is None else None

    def replicate(number: int) -> Floats:
        multipliers = resample(np.random.default_rng([seed, number]))
        params = np.full(len(whole.beta), np.nan)
        if multipliers.any():
            with suppress(ConvergenceError):
                drawn, weighted = problem.reweighted(multipliers), packed.reweighted(multipliers)
                found = solve_problem(drawn, 1, firth=firth, start=start, packed=weighted).coefficients
                # A term that the replicate alone finds collinear with another has changed its meaning.
                new_aliases = found.aliases[:, ~np.isin(found.aliased, whole.aliased)]
                params = np.where(new_aliases.any(axis=1), np.nan, found.params)
        progress.advance()
        return params

    with Progress("Bootstrap", "replicates", replicates) as progress:
        draws = map_in_order(replicate, range(replicates), sample.options.thread_count)
    names, variance = list(sample.design.coefficient_names), model.estimates.variance
    df: Floats | int = sample.account.informative_strata - 1
    if variance.clusters:
        df = np.where(np.isfinite(whole.params), model.inference.terms().df, variance.df)
    return Bootstrap(pd.DataFrame(np.array(draws), columns=names), pd.Series(df, names))
