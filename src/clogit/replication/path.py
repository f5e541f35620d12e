"""What repeating every row R times does to the conditional estimate. One packing serves every R."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from clogit.display import Summarised
from clogit.engine.blocks import Block
from clogit.engine.problem import Strata
from clogit.errors import DataError, SeparationWarning
from clogit.families.logit.family import LOGIT, BinaryResponse
from clogit.families.logit.passes import as_conditional
from clogit.inference.estimates import Estimates, estimate
from clogit.inference.notes import alias_notes, separation_note
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import shown
from clogit.progress import Progress
from clogit.report.plots.figures import Axes, axes_for, plain
from clogit.report.result import FitResult, fit_sample
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, number
from clogit.report.wording import DisplayNames
from clogit.sample.account import Account
from clogit.sample.options import Options, RowFilter, RowValues
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import from_formula
from clogit.sample.weights import MAX_STRATUM_COUNT
from clogit.solve.solution import Solution

REPLICATIONS = (1, 2, 3, 5, 10, 20, 50, 100, 1000)
MAX_REPLICATIONS = 10_000


def replication_path(
    formula: str,
    data: Data,
    replications: int | Iterable[int] = REPLICATIONS,
    *,
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    threads: int | None = None,
    file_options: FileOptions | None = None,
) -> ReplicationPath:
    """The conditional estimates when each row is repeated R times within its stratum, and their limit as R grows.

    The limit is the unconditional estimate (He and Ouyang, Theorem 1), so the path shows how far sampling weights
    would drag this study's estimates if they were treated as counts. No row is copied, whatever R is.

    Args:
        formula: As for `fit`.
        data: A data frame, a dict of columns, or the path of a file.
        replications: The values of R: whole numbers from 1, in any order.
        subset: As for `fit`.
        counts: As for `fit`. R multiplies them.
        stratum_counts: As for `fit`.
        cluster: As for `fit`.
        threads: Threads to use. The default is all cores; the results are the same for any number.
        file_options: What settles an ambiguous file.

    Returns:
        The estimates and standard errors at each R, and at the limit.

    Raises:
        DataError: The data, formula or options cannot be used.

    Warns:
        SeparationWarning: Some coefficients have no finite estimate, which then holds at every R.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> path = clogit.replication_path(formula, "examples/data/infert.csv", [1, 10])
        >>> path.params["induced"].round(2).tolist()
        [1.41, 2.06, 2.19]

    References:
        He and Ouyang. An asymptotic result of conditional logistic regression estimator.
    """
    options = Options(
        LOGIT, "unconditional", counts, stratum_counts, cluster, None, file_options, threads, subset=subset
    )
    replications, sample = _checked(replications), prepare(from_formula(formula, data, options))
    _check_size(sample.problem.strata, replications[-1])
    limit = fit_sample(sample)
    with Progress("Replicating", "passes") as progress:
        _, solution = limit.model.solved("The path", are_read=False)
        estimates = replicated_estimates(sample, solution, replications, progress.advance)
    path = ReplicationPath(replications, estimates, limit)
    if solution.perfect is not None:
        warnings.warn(path.notes[0], SeparationWarning, stacklevel=2)
    return path


def _checked(replications: Any) -> list[int]:
    """The distinct values, ascending."""
    is_several = isinstance(replications, Iterable) and not isinstance(replications, str)
    values: set[int] = set()
    for value in replications if is_several else [replications]:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and 1 <= value <= MAX_STRATUM_COUNT and value == int(value)):
            raise DataError(
                f"replications must be whole numbers from 1 to 1e12, not {shown(value)}. The limit is added."
            )
        values.add(int(value))
        if len(values) > MAX_REPLICATIONS:
            raise DataError(f"replications has over {MAX_REPLICATIONS:,} values. A few on a log scale show the path.")
    if not values:
        raise DataError("replications is empty. Give the values of R, such as [1, 2, 10, 100].")
    return sorted(values)


def _check_size(strata: Strata, times: int) -> None:
    largest = strata.members.max()
    if largest * times > MAX_STRATUM_COUNT:
        raise DataError(
            f"R = {times:,} would put {largest * times:.3g} individuals in one stratum, and the limit is 1e12. "
            f"Keep replications at or below {MAX_STRATUM_COUNT // largest:,.0f}."
        )


def replicated_estimates(
    sample: Sample, unconditional: Solution, replications: Sequence[int], on_pass: Callable[[], None] | None = None
) -> list[Estimates]:
    """The estimates at each of the ascending `replications`, each fit starting from the one before.

    The packing is the unconditional fit's, which, unlike the softmax's, keeps every row.
    """
    options, response, limit = sample.options, sample.problem.response, unconditional.coefficients
    assert isinstance(response, BinaryResponse)
    found: list[Estimates] = []
    for position, times in enumerate(replications):
        start = None
        if found and limit.limits is None:  # the distance from a finite limit falls as 1 / R
            start = limit.beta + (found[-1].coefficients.beta - limit.beta) * (replications[position - 1] / times)
        problem = replace(sample.problem, response=response.repeated(times))
        packed = unconditional.packed.changed(partial(_repeated_block, times))
        solving: dict[str, Any] = {"start": start, "packed": packed, "on_pass": on_pass}
        found.append(estimate(problem, options, sample.account, sample.clusters, options.thread_count, **solving)[0])
    return found


def _repeated_block(times: int, block: Block) -> Block:
    tiles, block = block.tiles, as_conditional(block)
    if len(tiles.counts):
        return block.with_tiles(counts=tiles.counts * times)
    return block.with_tiles(replication=tiles.replication * times)


_SIDE_BY_SIDE = 4  # terms that fit a terminal's width
_MOST_IN_LEGEND = 10  # Matplotlib's colours repeat after these
_READING = (
    "R = 1 is the conditional fit to the data as they are. The last row is the unconditional fit to the same rows, "
    "which the estimates approach as R grows. It is biased in small strata."
)


def replication_label(times: float) -> str:
    return "MLE" if times == math.inf else f"{times:,.0f}"


class ReplicationPath(Summarised):
    """What `clogit.replication_path` returns.

    Attributes:
        params (DataFrame): Log odds ratios, with a column for each term and a row for each R. The last row, R = inf,
            is the limit.
        bse (DataFrame): The standard errors that a fit to the repeated rows would report, which fall as 1 / sqrt(R).
            The last row has those of the unconditional fit to the rows as they are.
        unconditional (FitResult): That fit.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> path = clogit.replication_path(formula, "examples/data/infert.csv", [1, 10])
    """

    def __init__(self, replications: Sequence[int], estimates: Sequence[Estimates], unconditional: FitResult) -> None:
        self.unconditional = unconditional
        rows = [*estimates, unconditional.estimates]
        index, terms = pd.Index([*replications, math.inf], name="R"), list(unconditional.design.names)
        self.params = pd.DataFrame(np.array([row.coefficients.params for row in rows]), index, terms)
        self.bse = pd.DataFrame(np.array([row.errors() for row in rows]), index, terms)

    @property
    def account(self) -> Account:
        """What became of the data's rows and strata."""
        return self.unconditional.account

    @property
    def limit(self) -> pd.Series:
        """The unconditional estimates."""
        return self.unconditional.params

    @property
    def notes(self) -> list[str]:
        """Separation and aliased terms, which are the same at every R."""
        estimates = self.unconditional.estimates
        found = [*estimates.facts.notes, *alias_notes(estimates.coefficients, estimates.names)]
        return found if estimates.coefficients.limits is None else [separation_note(estimates), *found]

    def to_dict(self) -> dict[str, Any]:
        """Plain values.

        Returns:
            The estimates and standard errors by R, with the account and the notes.

        Examples:
            >>> "notes" in path.to_dict()
            True
        """
        return {"path": self.tidy().to_dict("records"), "sample": asdict(self.account), "notes": self.notes}

    def tidy(self) -> pd.DataFrame:
        """The path as a table.

        Returns:
            A row for each R and term: R, term, estimate and std_error.

        Examples:
            >>> path.tidy().shape
            (6, 4)
        """
        rows = pd.MultiIndex.from_product([self.params.index, self.params.columns], names=["R", "term"])
        columns = {"estimate": self.params.to_numpy().ravel(), "std_error": self.bse.to_numpy().ravel()}
        return pd.DataFrame(columns, rows).reset_index()

    def summary(self) -> Summary:
        """The estimates and their standard errors.

        Returns:
            Text when printed.

        Examples:
            >>> "induced" in path.summary()
            True
        """
        title = "Log odds ratios (standard errors) with each row repeated R times"
        terms = list(self.params.columns)
        tables = [
            self._table(terms[first : first + _SIDE_BY_SIDE]) for first in range(0, len(terms) or 1, _SIDE_BY_SIDE)
        ]
        return Summary(title, {}, tables[0], [_READING, *self.notes], more=tuple(tables[1:]))

    def _table(self, terms: Sequence[str]) -> TextTable:
        def cell(estimate: float, error: float) -> str:
            return f"{number(estimate)} ({number(error)})" if math.isfinite(estimate) else number(estimate) or "none"

        columns = {f" {term}": map(cell, self.params[term], self.bse[term]) for term in terms}  # a term may be named R
        return TextTable.of({"R": map(replication_label, self.params.index), **columns})

    def plot(self, ax: Axes | None = None, *, labels: Mapping[str, str] | None = None) -> Axes:
        """Plot each finite term's estimates over R, with its limit as a dashed line.

        Args:
            ax: The axes to draw on. The default is a new figure.
            labels: What to call variables or terms, as in `odds_ratios`.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = path.plot()
        """
        names = DisplayNames(self.unconditional.design, labels)
        finite = self.params.loc[:, np.isfinite(self.limit.to_numpy())]
        if finite.empty:
            raise DataError("No term has a finite estimate, so there is no path to plot.")
        ax, lines = axes_for(ax), []
        for _, estimates in finite.items():
            lines += ax.plot(finite.index[:-1], estimates.iloc[:-1], marker="o", markersize=4)
            ax.axhline(estimates.iloc[-1], color=lines[-1].get_color(), linestyle="--", linewidth=1)
        ax.set(
            xscale="log", xlabel="Times each row is repeated, R (dashed: unconditional fit)", ylabel="Log odds ratio"
        )
        ax.xaxis.set_major_formatter("{x:,.0f}")
        # Between powers of ten, Matplotlib labels ticks only on a short axis.
        is_short = max(finite.index[:-1]) < 10 * min(finite.index[:-1])
        ax.xaxis.set_minor_formatter(lambda times, _: f"{times:,.0f}" if is_short and times % 1 == 0 else "")
        if len(lines) <= _MOST_IN_LEGEND:
            ax.legend(lines, [plain(names.column(term)) for term in finite.columns], frameon=False)
        return ax
