"""Exact conditional inference for one coefficient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.exact_inference.distribution import Coefficient, condition, refusing_cost
from clogit.families.logit.family import LOGIT
from clogit.formula.design import Design
from clogit.formula.names import column_of
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import listed
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, confidence
from clogit.sample.account import Account
from clogit.sample.options import Options, RowFilter, RowValues
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import from_formula


def exact(
    formula: str,
    data: Data,
    term: str | None = None,
    *,
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: Literal[False] | None = None,
    file_options: FileOptions | None = None,
    threads: int | None = None,
) -> ExactResult:
    """Test and estimate one coefficient with no large-sample approximation.

    The other coefficients are removed by conditioning on their columns' totals among the cases, so every covariate
    must be discrete.

    Args:
        formula: As for `fit`, such as `"case ~ exposed + smoker + strata(set)"`. It may have offsets.
        data: A data frame, a dict of columns, or the path of a file.
        term: A column of the design, or a formula term that has one column. Optional if the model has one column.
        subset: As for `fit`.
        counts: Individuals that each row stands for: a column's name, an array or one number.
        stratum_counts: Times that each whole stratum occurred, given in the same ways.
        cluster: False, to take the strata of a `case_crossover` table as independent. Exact inference cannot cluster.
        file_options: How to read a file that is ambiguous.
        threads: Threads to use in a large problem. The default is all cores.

    Returns:
        The conditional estimate, with exact and mid-p tests and intervals.

    Raises:
        DataError: If a covariate is continuous, or the work would pass its limit.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> result = clogit.exact(formula, "examples/data/infert.csv", "induced")
        >>> round(result.estimate, 3)
        1.402

    References:
        Mehta and Patel (1995). Exact logistic regression: theory and examples. Statistics in Medicine 14, 2143.
    """
    options = Options(
        LOGIT, "conditional", counts, stratum_counts, cluster, None, file_options, threads, ("exact",), subset=subset
    )
    sample = prepare(from_formula(formula, data, options), keeps_integers=True)
    return exact_result(condition(sample.problem, _column(sample.design, term), options.thread_count), sample)


def _column(design: Design, term: str | None) -> int:
    """The place in the design of the one column that `term` names."""
    if not design.names:
        raise DataError("The formula has no covariate to test. Add the exposure, as in 'case ~ exposed + strata(set)'.")
    if term is None and len(design.names) > 1:
        raise DataError(f"Name the term to test, one of: {listed(design.names)}.")
    return 0 if term is None else column_of(design, term)


_OBSERVED_SHARE = {"exact": 1.0, "mid-p": 0.5}
_LEAST = 1e-300  # near the least probability that a float holds to full precision


@dataclass(frozen=True, repr=False, eq=False)
class ExactResult(Summarised):
    """What `clogit.exact` returns. Estimates and limits are log odds ratios for one unit of the term.

    Attributes:
        term: The design column that was tested.
        statistic: Its total among the cases of informative strata, t.
        p_value: Two-sided: the null probability of all totals that are no more probable than t.
        mid_p_value: Twice the smaller tail, with t itself counted by half.
        p_greater: The null probability of a total of t or more.
        p_less: The null probability of a total of t or less.
        estimate: The conditional maximum likelihood estimate. Infinite if t is the greatest or least possible total,
            and NaN if it is the only one.
        median_unbiased: The median-unbiased estimate, which is finite at either end.
        conditioned_on: The other columns whose totals were held fixed.
        redundant: The other columns, which are constant within strata or follow from those.
        account: What became of the data's rows and strata.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> result = clogit.exact(formula, "examples/data/infert.csv", "induced")
    """

    term: str
    statistic: float
    p_value: float
    mid_p_value: float
    p_greater: float
    p_less: float
    estimate: float
    median_unbiased: float
    conditioned_on: tuple[str, ...]
    redundant: tuple[str, ...]
    account: Account
    _coefficient: Coefficient = field(kw_only=True)
    _data_notes: Sequence[str] = field(kw_only=True)
    # Later integrations move the last digits, so an interval is kept as it was first given.
    _intervals: dict[tuple[float, str], tuple[float, float]] = field(default_factory=dict, init=False)

    def conf_int(self, alpha: float = 0.05, method: Literal["exact", "mid-p"] = "exact") -> tuple[float, float]:
        """Limits for the log odds ratio, with `alpha / 2` in each tail.

        Args:
            alpha: One minus the confidence level.
            method: "exact" covers the truth at least as often as stated. "mid-p" is shorter, and does so on average.

        Returns:
            The lower and upper limits.

        Examples:
            >>> [round(limit, 2) for limit in result.conf_int()]
            [0.68, 2.22]

        References:
            Mehta and Patel (1995). Exact logistic regression: theory and examples. Statistics in Medicine 14, 2143.
        """
        check_alpha(alpha)
        if alpha < _LEAST:
            raise DataError(f"alpha must be at least {_LEAST:g}, not {alpha!r}. For a 95% interval, use alpha=0.05.")
        if method not in _OBSERVED_SHARE:
            raise DataError(f"method must be 'exact' or 'mid-p', not {method!r}.")
        distribution, step = self._coefficient.distribution, self._coefficient.step
        with refusing_cost(self.term, self.conditioned_on):
            low, high = (distribution.limit(sign, alpha / 2, _OBSERVED_SHARE[method]) / step for sign in (1, -1))
        return self._intervals.setdefault((alpha, method), (low, high))

    def to_dict(self, alpha: float = 0.05) -> dict[str, Any]:
        """Plain values, as `clogit exact --json` prints them.

        Args:
            alpha: One minus the confidence level.

        Returns:
            The attributes and both intervals. The account is also under sample, as in every other result.

        Examples:
            >>> result.to_dict()["term"]
            'induced'
        """
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        intervals = {"conf_int": self.conf_int(alpha), "mid_p_conf_int": self.conf_int(alpha, "mid-p")}
        account = dict.fromkeys(("account", "sample"), asdict(self.account))
        return {**public, **account, "alpha": alpha, **intervals, "notes": self.notes}

    def summary(self, alpha: float = 0.05) -> Summary:
        """The study, the tests, and the estimates and intervals on both scales.

        Args:
            alpha: One minus the confidence level.

        Returns:
            Text when printed.

        Examples:
            >>> "mid-p" in result.summary()
            True
        """
        intervals = self.conf_int(alpha), self.conf_int(alpha, "mid-p")
        level = confidence(alpha)
        rows = (
            _row("Conditional MLE", self.estimate),
            _row("Median-unbiased", self.median_unbiased),
            _row(f"Exact {level} interval", *intervals[0]),
            _row(f"Mid-p {level} interval", *intervals[1]),
        )
        p_values = {
            "Two-sided": self.p_value,
            "Two-sided mid-p": self.mid_p_value,
            "One-sided, for an odds ratio above 1": self.p_greater,
            "One-sided, for an odds ratio below 1": self.p_less,
        }
        return Summary(
            f"Exact conditional inference for {self.term}",
            self._facts(),
            TextTable(("", "odds ratio", "log odds ratio"), rows, (True, False, False)),
            self.notes,
            tests=TextTable.of({"Test": p_values, "p-value": map(_p, p_values.values())}),
        )

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The result as a table.

        Args:
            alpha: One minus the confidence level.

        Returns:
            One row, with the exact p-value and limits.

        Examples:
            >>> result.tidy()["term"].tolist()
            ['induced']
        """
        low, high = self.conf_int(alpha)
        row = {
            name: getattr(self, name)
            for name in ("term", "estimate", "median_unbiased", "statistic", "p_value", "mid_p_value")
        }
        return pd.DataFrame([row | {"conf_low": low, "conf_high": high}])

    def _facts(self) -> dict[str, str]:
        account = self.account
        left_out = {
            "rows outside the subset": account.rows_outside_subset,
            "rows with a missing value": account.rows_missing,
            "rows with a zero count": account.rows_zero_weight,
            "strata with no case": account.strata_no_case,
            "strata with no control": account.strata_no_control,
        }
        lists = {
            "Left out": [f"{what}: {number:,}" for what, number in left_out.items() if number],
            "Conditioned on": self.conditioned_on,
            "Constant or collinear": self.redundant,
        }
        return {
            "Analysed": f"{account.cases:,} cases and {account.controls:,} controls in "
            f"{account.informative_strata:,} informative strata",
            **{label: ", ".join(items) for label, items in lists.items() if items},
            "Total among cases": f"{self.statistic:.12g}",
        }

    @property
    def notes(self) -> list[str]:
        """What a reader must know. The summary prints them."""
        return [*self._data_notes, *self._extreme_total()]

    def _extreme_total(self) -> list[str]:
        if math.isnan(self.estimate):
            return [
                f"The strata and the other columns' totals leave {self.term} only one possible total, so the data say "
                "nothing of its coefficient. Conditioning on fewer or coarser columns may leave more."
            ]
        if math.isinf(self.estimate):
            return [
                f"The total is the {'greatest' if self.estimate > 0 else 'least'} possible, so the MLE and one limit "
                "are infinite on the log scale. Report the median-unbiased estimate."
            ]
        return []


def exact_result(coefficient: Coefficient, sample: Sample) -> ExactResult:
    """Work out the tests and estimates. Intervals wait until they are asked for."""
    distribution = coefficient.distribution
    with refusing_cost(coefficient.name, coefficient.conditioned_on):
        return ExactResult(
            term=coefficient.name,
            statistic=coefficient.total,
            p_value=distribution.two_sided(),
            mid_p_value=min(1.0, 2 * distribution.tail(1, 0.5), 2 * distribution.tail(-1, 0.5)),
            p_greater=distribution.tail(1),
            p_less=distribution.tail(-1),
            estimate=distribution.estimate() / coefficient.step,
            median_unbiased=distribution.median_unbiased() / coefficient.step,
            conditioned_on=coefficient.conditioned_on,
            redundant=coefficient.redundant,
            account=sample.account,
            _data_notes=sample.notes,
            _coefficient=coefficient,
        )


def _row(label: str, *logs: float) -> tuple[str, str, str]:
    with np.errstate(over="ignore"):
        return label, " to ".join(f"{np.exp(log):.5g}" for log in logs), " to ".join(f"{log:.5g}" for log in logs)


def _p(value: float) -> str:
    return f"{value:.4g}" if value >= _LEAST else f"<{_LEAST:g}"
