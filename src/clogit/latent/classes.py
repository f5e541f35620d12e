"""The classes of a fit, as tables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from clogit.arrays import Floats
from clogit.display import Summarised
from clogit.formula.design import Design
from clogit.inference.delta import COLUMNS, Quantity, Scale
from clogit.inference.variance import t_p_values
from clogit.latent.membership import CONSTANT
from clogit.latent.population import Population
from clogit.latent.search import Search
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, number
from clogit.solve.solution import Coefficients


class LatentClasses(Summarised):
    """What `LatentClassResult.classes` gives. The classes are numbered from 1, in order of falling share.

    Attributes:
        groups (pandas.Index): The labels of the groups that have an informative stratum, sorted as text.
        terms (tuple): The names of the coefficients that differ between classes.
        starts (int): The number of random starts of the search.
        hits (int): How many of them reached the highest maximum.
        entropy (float): From 0, if the data say nothing of any group's class, to 1 if every group's class is certain.

    Examples:
        >>> formula = "choice ~ brand + zoom + (price | id) + strata(id, task)"
        >>> classes = clogit.fit(formula, "examples/data/camera.csv", classes=2).classes
    """

    def __init__(
        self,
        design: Design,
        shared: Coefficients,
        population: Population,
        groups: pd.Index[Any],
        posteriors: Floats,
        entropy: float,
        search: Search,
    ) -> None:
        self.population, self.groups, self.posteriors, self.entropy = population, groups, posteriors, entropy
        self.starts, self.hits = search
        self.terms = tuple(design.names[j] for j in population.columns[: population.varying])
        self._names, self.shared = list(design.names), shared
        self.traits = [CONSTANT, *(design.membership.names if design.membership else ())]

    def __len__(self) -> int:
        return self.population.classes

    def summary(self) -> Summary:
        """Each class's share and coefficients. The fit's own summary has their errors too.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> classes.summary().coefficients.header
            ('', 'Class 1', 'Class 2')
        """
        values = pd.concat([self.shares.to_frame().T, self.coefficients])
        columns = {f"Class {k}": map(number, column) for k, column in values.items()}
        facts = {"Groups": f"{len(self.groups):,}", "Entropy": f"{self.entropy:.3f}"}
        return Summary("Latent classes", facts, TextTable.of({"": values.index, **columns}), ())

    @property
    def _index(self) -> pd.Index[int]:
        return pd.RangeIndex(1, len(self) + 1, name="class")

    @property
    def _estimates(self) -> Floats:
        return np.where(self.population.limits == 0, self.population.parameters, self.population.limits)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Terms by classes. One that diverges is infinite, and an aliased or undetermined one is NaN."""
        values = np.tile(self.shared.params, (len(self), 1))
        values[:, self.population.columns] = self.population.parts(self._estimates).coefficients
        return pd.DataFrame(values.T, pd.Index(self._names, name="term"), self._index)

    @property
    def shares(self) -> pd.Series:
        """Each class's share of the population: the mean over groups of its chance, given their traits."""
        return pd.Series(self.population.parts(self._estimates).shares, self._index, name="share")

    def posterior(self) -> pd.DataFrame:
        """The chance that each group is in each class, given its outcomes and traits.

        Returns:
            Groups by classes. Each row adds up to 1.

        Examples:
            >>> classes.posterior().shape
            (332, 2)
        """
        return pd.DataFrame(self.posteriors, self.groups, self._index, copy=True)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The shares, the coefficients that differ between classes, and the membership model, with Wald intervals.

        A membership coefficient is on the log odds of its class against class 1. A share's limits are those of its
        logit, and a share has no test.

        Args:
            alpha: One minus the confidence level.

        Returns:
            A row for each: kind ("share", "coefficient" or "membership"), class, term, estimate, std_error,
            statistic, p_value, conf_low, conf_high and status. The status is as in `term_status`.

        Examples:
            >>> classes.tidy()["kind"].tolist()
            ['share', 'share', 'coefficient', 'coefficient', 'membership']

        References:
            Louis (1982). Finding the observed information matrix when using the EM algorithm. Journal of the Royal
            Statistical Society B 44, 226.
        """
        population, count = self.population, len(self.population.parameters)
        own, membership, shares = (
            each.astype(np.int64) for each in population.parts(np.arange(count, dtype=np.float64))
        )
        rows = [("share", k, "", j) for k, j in enumerate(shares, 1)]
        for kind, names, places, first in (
            ("coefficient", self.terms, own, 1),
            ("membership", self.traits, membership, 2),
        ):
            rows += [
                (kind, k, *pair) for k, each in enumerate(places, first) for pair in zip(names, each, strict=False)
            ]
        table = pd.DataFrame(rows, columns=["kind", "class", "term", "place"])
        place = table.pop("place").to_numpy()
        is_aliased = np.isin(place, membership[:, population.is_aliased])
        values = np.where(is_aliased, np.nan, self._estimates[place])
        is_share, is_free = np.isin(place, shares), np.isfinite(values) & ~(np.isin(place, shares) & (len(self) == 1))
        found, variance = Quantity(values, np.eye(count)[place] * is_free[:, None]), population.variance
        numbers, share = found.table(variance, alpha), values[is_share]
        with np.errstate(divide="ignore", invalid="ignore"):
            logit = Scale(special.logit(share), 1 / (share * (1 - share)), special.expit)
            numbers[is_share] = found.rows(is_share).table(variance, alpha, logit)
            numbers[~is_free, 1:] = np.nan
            statistics = np.where(is_share, np.nan, values / numbers[:, 1])
        table[COLUMNS] = numbers
        table.insert(5, "statistic", statistics)
        table.insert(6, "p_value", t_p_values(statistics, variance.degrees_of_freedom(found.gradients)))
        states = [is_aliased, np.isnan(values), np.isinf(values)]
        return table.assign(status=np.select(states, ["aliased", "undetermined", "infinite"], "finite"))


def relative_entropy(posteriors: Floats, weights: Floats) -> float:
    if (classes := posteriors.shape[1]) == 1:
        return math.nan
    return float(1 - np.average(special.entr(posteriors).sum(axis=1), weights=weights) / math.log(classes))
