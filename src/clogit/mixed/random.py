"""`fit.random`: how the coefficients vary between groups."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from clogit.arguments import check_alpha
from clogit.arrays import Floats
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.mixed.deferred import Deferred, DeferredLimits
from clogit.mixed.population import Population, Posteriors
from clogit.mixed.quadrature import MOST_NODES
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, confidence, interval_text, number

_PERFECT = 1 - 1e-9  # a correlation of 1, but for rounding


class Integration(NamedTuple):
    """How well the integrals were computed, by the fit's own estimate.

    Attributes:
        nodes: For each group, behind the estimates.
        error: Of the estimates, in standard errors.
        loglik_nodes: For each group, behind `llf`.
        loglik_error: Of `llf`.
    """

    nodes: int
    error: float
    loglik_nodes: int
    loglik_error: float


class LogLikelihood(NamedTuple):
    """The maximum of the unrestricted log-likelihood, with its nodes for each group and its error of integration."""

    value: float
    nodes: int
    error: float


class Estimation(NamedTuple):
    """How the estimates were found. `loglik` takes more nodes than they did, and after REML a refit.

    `dispersion` is Pearson's, about each group's own coefficients. It is NaN unless the outcomes are counts.
    `draws` is how many points of the population a new group's prediction averages over.
    """

    reml: bool
    nodes: int
    error: float
    loglik: Deferred[LogLikelihood]
    dispersion: float
    draws: int


class RandomCoefficients(Summarised):
    """What `MixedResult.random` gives. SDs and correlations are of the coefficients themselves, lognormal ones too.

    Attributes:
        groups (pandas.Index): The labels of the groups that have an informative stratum, sorted as text.
        terms (tuple): The names of the random coefficients.
        reml (bool): Whether the variances maximise the restricted likelihood.

    Examples:
        >>> formula = "case ~ forest + (forest | animal) + strata(animal, step)"
        >>> random = clogit.fit(formula, "examples/data/fisher_steps.csv").random
    """

    def __init__(
        self,
        names: Sequence[str],
        groups: pd.Index[Any],
        blocks: Sequence[Sequence[int]],
        population: Population,
        posteriors: Deferred[Posteriors],
        limits: DeferredLimits,
        estimation: Estimation,
    ) -> None:
        self.groups, self.population, self.estimation, self.reml = groups, population, estimation, estimation.reml
        self._posteriors, self.limits = posteriors, limits
        self._names = [names[j] for j in population.columns]
        self.terms = tuple(self._names[: len(population.signs)])
        self.blocks, self.pairs = blocks, [pair for block in blocks for pair in combinations(block, 2)]

    @property
    def posteriors(self) -> Posteriors:
        """They take a pass over the rows, so they wait until they are wanted, or the fit is pickled."""
        return self._posteriors.value

    @property
    def integration(self) -> Integration:
        """The `nodes` and `error` of the estimates, and the `loglik_nodes` and `loglik_error` of `llf`."""
        loglik = self.estimation.loglik.value
        return Integration(self.estimation.nodes, self.estimation.error, loglik.nodes, loglik.error)

    def _sds_and_correlations(self, parameters: NDArray[Any]) -> NDArray[Any]:
        spread = self.population.spread(parameters)
        sd = np.sqrt(spread.diagonal())
        return np.concatenate([sd, [spread[i, j] / (sd[i] * sd[j]) for i, j in self.pairs]])

    @property
    def sd(self) -> pd.Series:
        """By term, the standard deviation between groups. It is exactly 0 at the boundary."""
        return pd.Series(np.sqrt(self.population.spread(self.population.parameters).diagonal()), list(self.terms))

    @property
    def correlation(self) -> pd.DataFrame:
        """Terms by terms: 0 where the model has them independent, and NaN where an SD is 0."""
        matrix = np.eye(len(self.terms))
        with np.errstate(invalid="ignore"):
            values = self._sds_and_correlations(self.population.parameters)[len(matrix) :]
        for (i, j), value in zip(self.pairs, values.clip(-1, 1), strict=True):
            matrix[i, j] = matrix[j, i] = value
        return pd.DataFrame(matrix, list(self.terms), list(self.terms))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The SDs and correlations, with profile-likelihood intervals. After REML, those profile its likelihood.

        Args:
            alpha: One minus the confidence level.

        Returns:
            A row for each: kind ("sd" or "correlation"), term, estimate, std_error, conf_low, conf_high and status. An
            SD of 0 or a correlation of 1 or -1 has the status "boundary", and no standard error.

        Examples:
            >>> random.tidy()[["kind", "term"]].to_numpy().tolist()
            [['sd', 'forest']]

        References:
            Bates, Maechler, Bolker and Walker (2015). Fitting linear mixed-effects models using lme4. Journal of
            Statistical Software 67(1).
        """
        check_alpha(alpha)
        low, high = self.limits.at(float(alpha)).T
        values, errors = self.population.estimate(self._sds_and_correlations)
        is_sd = np.arange(len(values)) < len(self.terms)
        values = np.where(~is_sd & (np.abs(values) > _PERFECT), np.sign(values), values)
        # For overdispersed counts the limits are the quasi-likelihood's, whose maximum is at smaller SDs.
        low, high = np.fmin(low, values), np.fmax(high, values)
        is_inside = np.where(is_sd, values > 0, np.abs(values) < 1)
        errors = np.where(is_inside, errors, np.nan)
        return pd.DataFrame(
            {
                "kind": np.where(is_sd, "sd", "correlation"),
                "term": [*self.terms, *(f"{self.terms[i]}, {self.terms[j]}" for i, j in self.pairs)],
                "estimate": values,
                "std_error": errors,
                "conf_low": low,
                "conf_high": high,
                "status": np.where(is_inside, "finite", np.where(np.isnan(values), "undetermined", "boundary")),
            }
        )

    def by_group(self) -> pd.DataFrame:
        """Each group's own coefficients, given its data. The fitted population is taken as known.

        Returns:
            A row for each group and random term: group, term, estimate (the posterior mean) and sd (the posterior's).

        Examples:
            >>> random.by_group().shape
            (4, 4)

        References:
            Train (2009). Discrete Choice Methods with Simulation, 2nd edition, chapter 11. Cambridge.
        """
        return pd.DataFrame(
            {
                "group": self.groups.repeat(len(self.terms)),
                "term": self.terms * len(self.groups),
                "estimate": self.posteriors.mean.ravel(),
                "sd": self.posteriors.sd.ravel(),
            }
        )

    def lognormal(self) -> pd.DataFrame:
        """The coefficients that have one sign.

        Returns:
            A row for each: its mean and median, and the log_mean and log_sd of its size, each followed by its standard
            error, as in median_se.

        Examples:
            >>> len(random.lognormal())
            0
        """
        population, logs = self.population, np.flatnonzero(self.population.signs)
        measures = {
            "mean": lambda parameters: population.means(parameters)[logs],
            "median": lambda parameters: population.signs[logs] * np.exp(parameters[logs]),
            "log_mean": lambda parameters: parameters[logs],
            "log_sd": lambda parameters: np.sqrt(population.normal_covariance(parameters)[logs, logs]),
        }
        table = {}
        for name, measure in measures.items():
            values, errors = population.estimate(measure)
            table[name] = values
            table[f"{name}_se"] = np.where((values == 0) & (name == "log_sd"), np.nan, errors)
        return pd.DataFrame(table, [self.terms[j] for j in logs])

    @property
    def parameters(self) -> pd.Series:
        """All that was estimated: the means (of the logarithm, if lognormal), then the factor L of the covariance."""
        names = [f"L[{self._names[r]}, {c}]" if c else self._names[r] for r, c in self.population.free.tolist()]
        return pd.Series(self.population.parameters, names, copy=True)

    def cov_parameters(self) -> pd.DataFrame:
        """The covariance of `parameters`, which is the inverse of their observed information, or the fit's sandwich.

        Returns:
            A square frame.

        Examples:
            >>> random.cov_parameters().columns.tolist()
            ['forest', 'L[forest, 1]']
        """
        names = self.parameters.index
        return pd.DataFrame(self.population.variance.covariance, names, names, copy=True)

    def draws(self, count: int = 4096, parameters: ArrayLike | None = None) -> pd.DataFrame:
        """Coefficients of new groups, for averaging over the population. They are Sobol's points, so there is no seed.

        Args:
            count: How many, up to 65,536. A power of 2 is best.
            parameters: Other values of `parameters`, as for the delta method. The same points are used.

        Returns:
            A row for each draw, and a column for each coefficient that was estimated, fixed ones too.

        Examples:
            >>> random.draws(256).shape
            (256, 1)

        References:
            Train (2009). Discrete Choice Methods with Simulation, 2nd edition, chapter 9. Cambridge.
        """
        if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= MOST_NODES:
            raise DataError(f"count must be a whole number from 1 to {MOST_NODES:,}, not {count!r}.")
        population = self.population
        values: Floats = population.parameters if parameters is None else np.asarray(parameters, np.float64)
        if values.shape != population.parameters.shape or not np.isfinite(values).all():
            raise DataError(f"parameters must be {len(population.parameters)} finite numbers, as in random.parameters.")
        frame = pd.DataFrame(population.draws(int(count), values), columns=self._names)
        return frame.iloc[:, population.columns.argsort()]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The SDs and correlations, with their intervals.

        Args:
            alpha: One minus the confidence level.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> random.summary().facts["Groups"]
            '4'
        """
        first, *others = map(TextTable.of, random_tables(self, alpha, self._names))
        return Summary("Random coefficients", {"Groups": f"{len(self.groups):,}"}, first, (), more=tuple(others))


def spreads(random: RandomCoefficients, alpha: float) -> pd.DataFrame:
    """`random.tidy`, with the column `terms`: the one or two coefficients that each row is about."""
    terms = random.terms
    about = [*((term,) for term in terms), *((terms[i], terms[j]) for i, j in random.pairs)]
    return random.tidy(alpha).assign(terms=pd.Series(about))


def random_tables(
    random: RandomCoefficients, alpha: float, shown: Collection[str]
) -> list[Mapping[str, Iterable[str]]]:
    rows, logs = spreads(random, alpha), random.lognormal()
    rows, logs = rows[rows["terms"].map(set(shown).issuperset)], logs[logs.index.isin(list(shown))]
    spread = {
        "Between groups": rows["kind"].replace("sd", "SD") + " of " + rows["term"],
        "estimate": map(number, rows["estimate"]),
        "std. error": map(number, rows["std_error"]),
        f"{confidence(alpha)} profile CI": [
            interval_text(low, high, 3) for low, high in rows[["conf_low", "conf_high"]].to_numpy()
        ],
    }
    titles = {"mean": "mean", "median": "median", "log_mean": "mean of log", "log_sd": "SD of log"}
    return [spread, {"Lognormal": logs.index, **{title: map(number, logs[name]) for name, title in titles.items()}}]
