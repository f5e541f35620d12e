"""Fitting one model for each of many exposures, in batches over threads."""

from __future__ import annotations

import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools
from clogit.errors import ConvergenceError, DataError, SeparationWarning
from clogit.families import FamilyName, family_named
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import at_row, listed
from clogit.progress import Progress
from clogit.sample import support
from clogit.sample.default_clusters import ASSUMES_INDEPENDENCE, warn_of_lone_clusters
from clogit.sample.family import Method
from clogit.sample.options import Options, RowFilter, RowValues
from clogit.sample.sample import Sample, prepare
from clogit.scans.inputs import Exposures, open_scan
from clogit.scans.null import (
    FINDING_FIELDS,
    INVALID,
    NO_DATA,
    NOT_CONVERGED,
    Finding,
    Findings,
    Null,
    blank_findings,
    failure,
    fit_exposure,
    fit_null,
    q_values,
    record_size,
)
from clogit.scans.result import ScanResult
from clogit.scans.score import ScoreTests
from clogit.threads import map_in_order


def scan(
    formula: str,
    data: Data,
    exposures: Any,
    *,
    test: TestName | None = None,
    names: Iterable[str] | None = None,
    on: str | None = None,
    family: FamilyName = "logit",
    method: Method = "conditional",
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    threads: int | None = None,
    file_options: FileOptions | None = None,
) -> ScanResult:
    """Add each exposure in turn to a model of strata and confounders.

    An exposure's missing values drop rows for that exposure only. One that cannot be estimated gets a status, and
    the scan goes on.

    Args:
        formula: The model without any exposure, such as "case ~ age + strata(set)" or "case ~ strata(set)".
        data: A pandas, Polars or Arrow table, a dict of columns, or a file's path. It is not modified.
        exposures: A list of the data's columns; a compiled pattern that matches whole column names; another table;
            a matrix, which may be memory-mapped or sparse; or the path of a table or a .npy matrix.
        test: "lr", the default, fits each model in full and tests by the likelihood ratio, with Firth's penalty where
            the estimate is infinite. "score" is much faster: it fits in full only where its own p-value is under 0.01,
            and its estimate is the first Newton step from the null model. "wald" finds rare exposures far too often,
            but under `cluster` it is the only test. It is the default there, and for counts, which are clustered by
            default.
        names: The names of a matrix's columns. The default is x1, x2, ...
        on: A column of ids in both the data and a table of exposures. Without it, rows are matched by position.
        family: As in `fit`.
        method: As in `fit`, for full fits.
        subset: As in `fit`.
        counts: As in `fit`.
        stratum_counts: As in `fit`.
        cluster: As in `fit`, for full fits.
        threads: Threads to use. The default is all cores; the results are the same for any number.
        file_options: What settles an ambiguous file. It applies to the data and to a file of exposures.

    Returns:
        A DataFrame with a row for each exposure.

    Raises:
        DataError: The data, formula or options cannot be used, or no exposure can.
        ConvergenceError: The null model's maximum was not reached.

    Warns:
        SeparationWarning: The confounders alone predict some rows perfectly.
        StudyWarning: As in `fit`.
        UserWarning: Some exposures are "invalid" or "not_converged".

    Examples:
        >>> study = clogit.simulate.matched_sets(200, beta=[1.0, 0.0, 0.0])
        >>> found = clogit.scan("y ~ strata(stratum)", study, ["x1", "x2", "x3"])
        >>> found.query("q_value < 0.05")["exposure"].tolist()
        ['x1']

    References:
        Benjamini and Hochberg (1995). Controlling the false discovery rate. Journal of the Royal Statistical Society B
        57, 289.

        Heinze and Puhr (2010). Bias-reduced and separation-proof conditional logistic regression with small or sparse
        data sets. Statistics in Medicine 29, 770.
    """
    if test is not None and test not in get_args(TestName):
        raise DataError(f"test must be 'lr' or 'wald', for full fits, or 'score', not {test!r}.")
    purpose = (test,) if test in ("lr", "score") else ()
    options = Options(
        family_named(family),
        method,
        counts,
        stratum_counts,
        cluster,
        None,
        file_options,
        threads,
        purpose,
        subset=subset,
    )
    support.check_options(options.family, options.features | {"scan"})
    source, columns = open_scan(formula, data, exposures, options, names, on)
    sample = prepare(source)
    is_withheld = test is None and method == "unconditional"
    test = test or ("lr" if sample.clusters is None and not is_withheld else "wald")
    null = fit_null(sample, sample.problem, options.thread_count)
    notes = [*sample.notes, *_warn_of_separation(null)]
    if purpose and options.family.is_count and sample.options.cluster is None and method != "firth":
        notes.append(f'test="{test}" takes no clusters, so it {ASSUMES_INDEPENDENCE}. The default test does not.')
    findings = Scan(null, columns, test, options.thread_count).run()
    if is_withheld:
        findings["p_value"][:] = np.nan
        notes.append(
            'The unconditional estimate is biased, so it has no p-value unless you name a test, as in test="lr".'
        )
    notes += _report_failures(columns.names, findings)
    if sample.options.has_default_clusters:
        notes.append(f"The tests are Wald's, clustered on {sample.options.described('cluster')}.")
        is_lost = np.isfinite(findings["estimate"]) & np.isnan(findings["std_error"])
        notes += warn_of_lone_clusters(list(compress(columns.names, is_lost)), sample.options, stacklevel=3)
    result = ScanResult(
        {"exposure": columns.names}
        | {name: findings[name] for name in ("estimate", "std_error", "p_value")}
        | {"q_value": q_values(findings["p_value"])}
        | {name: findings[name] for name in ("status", "nobs", "cases", "strata", "note")}
    )
    result.account, result.notes, result.words = sample.account, notes, options.family.words
    return result


def _warn_of_separation(null: Null) -> list[str]:
    """Returns what it said, for the notes."""
    if null.solution.perfect is None:
        return []
    terms = np.array(null.sample.design.names)[null.solution.coefficients.limits != 0]
    note = (
        f"Separation: before any exposure is added, {listed(terms)} can predict the outcome perfectly in "
        f"{np.count_nonzero(null.solution.perfect):,} of the rows. Exposures are estimated from the other rows."
    )
    warnings.warn(note, SeparationWarning, stacklevel=3)
    return [note]


def _report_failures(names: Sequence[str], findings: Findings) -> list[str]:
    if (findings["status"] == INVALID).all():
        raise DataError(f"No exposure can be used. {findings['note'][0]}")
    failed = np.flatnonzero((findings["status"] == INVALID) | (findings["status"] == NOT_CONVERGED)).tolist()
    if not failed:
        return []
    note = (
        f"{len(failed):,} of {len(names):,} exposures could not be fitted: {listed(names[j] for j in failed)}. "
        f"The note column says why. For the first: {findings['note'][failed[0]]}"
    )
    warnings.warn(note, stacklevel=3)
    return [note]


TestName = Literal["lr", "wald", "score"]

# Wide enough to spread the cost of packing the confounders again, small enough for the cache and for Ctrl-C.
_BATCH_VALUES, _NARROWEST, _WIDEST = 640_000, 8, {"lr": 32, "wald": 32, "score": 256}
_LONG = 500_000  # from this many rows, threads share each fit, so that there is one batch in memory and not one each
# A fit holds the interpreter's lock for about as long as its kernels take over this many values. More threads than
# that ratio allows would only wait for each other.
_VALUES_FOR_A_THREAD = 40_000


class Scan:
    """One run. The batches depend on the data alone, so the number of threads changes no result."""

    def __init__(self, null: Null, exposures: Exposures, test: TestName, threads: int) -> None:
        self._null, self._exposures, self._test = null, exposures, test
        self._threads_in_fit, self._threads_over_batches = (threads, 1) if exposures.rows >= _LONG else (1, threads)
        if test != "score":
            values = exposures.rows * (len(null.sample.design.names) + 1)
            self._threads_over_batches = min(self._threads_over_batches, 1 + values // _VALUES_FOR_A_THREAD)
        self._score_tests = ScoreTests(null, self._threads_in_fit, is_shared=True)
        self._is_kept = null.sample.problem.strata.of_row >= 0
        self._findings = blank_findings(len(exposures.names))
        self._progress, self._lock = Progress("Scanning", "exposures", len(exposures.names)), threading.Lock()

    def run(self) -> Findings:
        width = min(max(_BATCH_VALUES // self._exposures.rows, _NARROWEST), _WIDEST[self._test])
        batches = [slice(first, first + width) for first in range(0, len(self._findings), width)]
        with self._progress:
            map_in_order(self._scan_batch, batches, self._threads_over_batches)
        return self._findings

    def _scan_batch(self, part: slice) -> None:
        names, findings = self._exposures.names[part], self._findings[part]
        values, refusals = self._exposures.read(part)
        with np.errstate(all="ignore"):
            is_finite = np.isfinite(values.sum(axis=0)) if values.dtype.kind == "f" else np.ones(len(names), bool)
        if self._test != "score" or not is_finite.all():
            values = np.asfortranarray(values)  # each column is about to be read by itself
        columns = list(values.T)

        by_gaps: dict[bytes, list[int]] = defaultdict(list)
        for j, name in enumerate(names):
            try:
                if j not in refusals:
                    by_gaps[b"" if is_finite[j] else self._gaps(name, columns[j])].append(j)
            except DataError as error:
                refusals[j] = str(error)
        for j, note in refusals.items():
            findings[FINDING_FIELDS][j] = Finding(INVALID, note=note)
        self._advance(len(refusals))

        for gaps, group in by_gaps.items():
            sample = self._null.sample.without(np.frombuffer(gaps, np.bool_)) if gaps else self._null.sample
            findings[group] = self._scan_group(sample, [names[j] for j in group], [columns[j] for j in group])
            record_size(findings, group, sample.account)
            self._advance(len(group))

    def _gaps(self, name: str, column: NDArray[Any]) -> bytes:
        """The mask of the rows that this exposure alone loses, as a key. Empty if there are none."""
        gaps: Bools = self._is_kept & ~np.isfinite(column)
        if np.isinf(column[gaps]).any():
            row = (gaps & np.isinf(column)).argmax()
            raise DataError(f"{name!r} is infinite ({column[row]}) in {at_row(row)}. Correct it, or make it missing.")
        return gaps.tobytes() if gaps.any() else b""

    def _scan_group(self, sample: Sample, names: Sequence[str], columns: Sequence[NDArray[Any]]) -> Findings:
        """Exposures that keep the same rows, those of `sample`."""
        null, threads, findings = self._null, self._threads_in_fit, blank_findings(len(names))
        if not sample.account.informative_strata:
            note = f"Its missing values leave no stratum with {sample.options.family.words.informs}."
            findings[FINDING_FIELDS] = Finding(NO_DATA, note=note)
            return findings
        if sample is not null.sample:
            try:
                sample.screened.weights.require_two_units(sample.clusters)
                null = null.on_rows_of(sample, threads, refit=self._test != "wald")
            except (DataError, ConvergenceError) as error:
                findings[FINDING_FIELDS] = failure(error)
                return findings
        if self._test == "score":
            tests = self._score_tests if null is self._null else ScoreTests(null, threads, is_shared=False)
            return tests(names, columns)
        findings[FINDING_FIELDS] = [
            fit_exposure(null, name, column, self._test, threads) for name, column in zip(names, columns, strict=True)
        ]
        return findings

    def _advance(self, exposures: int) -> None:
        with self._lock:
            self._progress.advance(exposures)
