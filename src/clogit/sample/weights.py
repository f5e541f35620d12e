"""Counts, clusters and survey designs: read and checked row by row, then applied to the rows kept."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.problem import Strata
from clogit.errors import DataError
from clogit.io.columns import Column, as_column, either, if_any, require_numbers
from clogit.io.frames import Table, label_columns
from clogit.io.labels import SITE_MONTH, STRATUM_COUNT, Labels, code_labels, code_values
from clogit.messages import at_row, listed, shown
from clogit.sample.options import LABEL_OPTIONS, SPELLINGS, Options, refuse_events_as_counts

MAX_STRATUM_COUNT = 1e12
MAX_PAIRS = 1e9
_NOT_COUNTS = (
    "Sampling weights are not counts, and rounding them gives a biased estimate: pass them as "
    "survey=clogit.Survey(weights)."
)
SAME_WEIGHT = 1e-13  # relative: above the rounding in a computed weight, and below a step of 1 in the largest count
_SAME_SCALE = 1e-3  # relative: allows for rescaled weights that were saved to a few decimals


@dataclass(frozen=True)
class Clusters:
    """The independent units of a sandwich variance: clusters, or a survey's PSUs.

    Attributes:
        of_stratum: (strata,) each stratum's cluster. Only the entries of informative strata have meaning.
        design_stratum: (clusters,) rising codes from 0, all 0 without design strata. Every cluster that counts has one.
        is_sampled: Whether the weights are sampling weights, whose squares enter the variance of a score.
        of_row: (rows,) each input row's cluster, set only if an informative stratum straddles clusters. Only the
            entries of informative rows have meaning, and `of_stratum` then has none.
        copies: (clusters,) how many independent clusters each stands for, if they are strata that `stratum_counts`
            repeats. A cluster that the user names holds all the copies of its strata.
    """

    of_stratum: Codes
    design_stratum: Codes
    is_sampled: bool = False
    of_row: Codes | None = None
    copies: Floats | None = None

    @property
    def sizes(self) -> Ints:
        """The number of clusters in each design stratum."""
        return np.bincount(self.design_stratum, self.copies).astype(np.int64)


@dataclass(frozen=True, slots=True)
class Weights:
    """The weighting options, read and checked row by row.

    Attributes:
        options: What the user passed.
        counts: (rows,) with 0 where it is missing, or one number.
        copies: (strata,) `stratum_counts`, with 1 where it is missing in every row.
        copies_by_row: (rows,) the same as it was given, with 0 where it is missing.
        sampling: (rows,) survey weights, with 0 where one is missing.
        stratum_sampling: (rows,) the survey's stratum weights, likewise.
        units: Clusters, or PSUs within design strata.
        design_strata: The survey's design strata.
        missing: (rows,) where any of these is missing.
        zero: (rows,) where a count or weight is zero.
    """

    options: Options
    counts: Floats | int = 1
    copies: Floats | None = None
    copies_by_row: Floats | None = None
    sampling: Floats | None = None
    stratum_sampling: Floats | None = None
    units: Labels | None = None
    design_strata: Labels | None = None
    missing: Bools | None = None
    zero: Bools | None = None

    def individuals(self, of_row: Codes) -> Floats | None:
        """(rows,) individuals that each row stands for in the data written out, or None if that is 1 for all."""
        if self.copies is not None:
            copies: Floats = np.append(self.copies, 0)[of_row]
            return copies * self.counts
        return None if self.options.counts is None else np.broadcast_to(np.asarray(self.counts, float), of_row.shape)

    def by_stratum(self, strata: Strata, labels: Labels) -> tuple[Floats | None, Floats | None]:
        """The multipliers of the strata's log-likelihoods or, given the strata's own weights, the rows' in pairs."""
        if self.sampling is None:
            return self.copies, None
        kept = strata.of_row >= 0
        weights = _with_mean_one(self.sampling, kept)
        if self.stratum_sampling is None:
            of_stratum, differs = _spread(weights, strata.of_row, labels)
            if differs is not None and (differs := differs & strata.informative_rows()).any():
                raise _needs_stratum_weights(labels.describe(differs.argmax()), self.options)
            return of_stratum, None
        what = self.options.title("survey_stratum_weights")
        if (is_zero := kept & (self.stratum_sampling == 0)).any():
            raise DataError(f"{what} is 0 in {at_row(is_zero.argmax())}, whose weight is not. It must be positive.")
        constant_within(self.stratum_sampling, strata.of_row, labels, what)
        _refuse_too_many_pairs(strata)
        of_strata = _with_mean_one(self.stratum_sampling, kept)
        within = _with_mean_one(np.divide(weights, of_strata, out=np.zeros(len(kept)), where=kept), kept)
        return None, within * np.sqrt(of_strata)

    def clusters(self, strata: Strata, labels: Labels) -> Clusters | None:
        """The independent units, if the variance is a sandwich."""
        if self.units is None:
            return None
        if self.units is labels and self.copies is not None and self.options.cluster is None:
            copies, of_stratum = self.copies[strata.informative], np.cumsum(strata.informative, dtype=np.int32) - 1
            return Clusters(of_stratum.clip(0), np.zeros(len(copies), dtype=np.int32), copies=copies)
        if self.units is labels:
            of_stratum, straddles = np.arange(labels.count, dtype=np.int32), None
        else:
            of_stratum, straddles = _spread(self.units.codes, strata.of_row, labels)
        if straddles is not None:
            if not self.options.family.is_count:
                raise self._straddling(self.units, int(straddles.argmax()), strata, labels)
            if (straddles & (rows := strata.informative_rows())).any():
                of_row = np.zeros(len(rows), np.int32)
                of_row[rows], count = code_values(self.units.codes[rows])
                return Clusters(np.zeros_like(of_stratum), np.zeros(count, dtype=np.int32), of_row=of_row)
        if self.sampling is None and not (informative := strata.informative).all():
            of_informative, count = code_values(of_stratum[informative])
            of_stratum = np.zeros_like(of_stratum)
            of_stratum[informative] = of_informative
            return Clusters(of_stratum, np.zeros(count, dtype=np.int32))
        if self.design_strata is None:
            return Clusters(of_stratum, np.zeros(self.units.count, dtype=np.int32), self.sampling is not None)
        design_stratum = self._design_stratum_of_units()
        order = np.argsort(design_stratum, kind="stable")
        return Clusters(np.argsort(order).astype(np.int32)[of_stratum], design_stratum[order], is_sampled=True)

    def _design_stratum_of_units(self) -> Codes:
        assert self.design_strata is not None and self.units is not None
        return code_values(_spread(self.design_strata.codes, self.units.codes, self.units)[0])[0]

    def _straddling(self, units: Labels, row: int, strata: Strata, labels: Labels) -> DataError:
        other = np.argmax((strata.of_row == strata.of_row[row]) & (units.codes != units.codes[row]))
        unit = "cluster" if self.sampling is None else "PSU" if "psu" in self.options.weighting else "design stratum"
        return DataError(
            f"The stratum with {labels.describe(row)} straddles more than one {unit}: {at_row(row)} has "
            f"{units.describe(row)} and {at_row(other)} has {units.describe(other)}. Each stratum must lie within one "
            f"{unit}. If stratum labels are reused from one {unit} to the next, put both columns in strata(), which "
            "crosses them."
        )

    def require_two_units(self, clusters: Clusters | None) -> None:
        """Refuse a design from which no variance can be estimated."""
        if clusters is None or self.units is None:
            return
        if self.sampling is None and clusters.sizes.sum() < 2:
            raise DataError(
                f"{self.options.title('cluster')} has only one cluster that holds an informative stratum. "
                "A cluster-robust variance needs at least 2, and many to be reliable."
                + (" Pass cluster=False to fit without clusters." if SITE_MONTH in self.options.built else "")
            )
        if self.design_strata is None:
            if len(clusters.design_stratum) < 2:
                raise DataError("The survey has only one PSU. A design-based variance needs at least 2.")
            return
        design_stratum = self._design_stratum_of_units()
        if not (is_lonely := np.bincount(design_stratum)[design_stratum] < 2).any():
            return
        row = np.argmax(self.units.codes == is_lonely.argmax())
        raise DataError(
            f"The design stratum with {self.design_strata.describe(row)} has only one PSU, and a design-based variance "
            "needs at least 2 in each. Merge it with a similar design stratum. To analyse a subgroup, keep all rows "
            "and pass subset=."
        )


def _spread(values: NDArray[Any], of_row: Codes, labels: Labels, default: int = 0) -> tuple[NDArray[Any], Bools | None]:
    """One of each group's values, and the rows whose value is another. Rows at -1 are in no group."""
    in_runs = labels.sizes is not None and of_row is labels.codes
    if in_runs and not np.count_nonzero((values[1:] != values[:-1]) & (of_row[1:] == of_row[:-1])):
        return values.take(np.cumsum(np.asarray(labels.sizes), dtype=np.intp) - 1), None
    groups = of_row.astype(np.intp)
    of_group = np.full(labels.count + 1, default, dtype=values.dtype)
    of_group[groups] = values
    expected = of_group.take(groups)
    differs = if_any(values != expected)
    if differs is not None:
        differs &= of_row >= 0
        if values.dtype.kind == "f":
            differs &= abs(values - expected) > SAME_WEIGHT * expected
    return of_group[:-1], None if differs is None else if_any(differs)


def constant_within(values: Floats, of_row: Codes, labels: Labels, what: str, default: int = 0) -> Floats:
    """(strata,) the value that each stratum's rows must share."""
    of_stratum, differs = _spread(values, of_row, labels, default)
    if differs is not None:
        row = differs.argmax()
        raise DataError(
            f"{what} describes a whole stratum, so it must be the same in all its rows, but the stratum with "
            f"{labels.describe(row)} has both {values[row]:.15g} ({at_row(row)}) and {of_stratum[of_row[row]]:.15g}."
        )
    return of_stratum


def _with_mean_one(weights: Floats, kept: Bools) -> Floats:
    """Rescaled, with 0 in the other rows."""
    weights = np.where(kept, weights, 0.0)
    if kept.any():
        weights /= weights.max()  # or the sum could overflow
        weights /= weights.sum() / np.count_nonzero(kept)
    return weights


def _needs_stratum_weights(stratum: str, options: Options) -> DataError:
    fault = f"The survey weights vary within the stratum with {stratum}."
    if not options.supports("pairwise"):
        return DataError(f'{fault} With family="{options.family.name}", give each stratum one weight.')
    return DataError(
        f"{fault} The fit then needs the part of each weight that comes from drawing the stratum itself: give it as "
        "Survey(stratum_weights=...). That is 1 only if all strata had the same chance of being drawn, and a false 1 "
        "biases the estimate. Within a stratum, rows must have been drawn independently, or as fixed numbers of cases "
        "and of controls."
    )


def refuse_rescaled(weights: Floats, stratum_weights: Floats, labels: Labels, what: str) -> None:
    """Refuse weights that were rescaled within strata: w / W has one mean in all of them, but not one range."""
    rows = np.flatnonzero((weights > 0) & (stratum_weights > 0) & (labels.codes >= 0))
    if not len(rows):
        return
    within = (weights[rows] / weights.max()) / (stratum_weights[rows] / stratum_weights.max())
    by_stratum = pd.Series(within).groupby(labels.codes[rows], sort=False)

    def is_one_value(values: Any) -> bool:
        return bool(values.max() - values.min() <= _SAME_SCALE * values.max())

    if is_one_value(by_stratum.mean()) and not (is_one_value(by_stratum.min()) and is_one_value(by_stratum.max())):
        raise DataError(
            f"{what} seems to have been rescaled within strata: over the stratum's own weight, it has the same mean "
            "in every stratum. The scale then depends on who became a case, which biases the estimate. Give the "
            "original weights: one over each row's chance of being drawn."
        )


def _refuse_too_many_pairs(strata: Strata) -> None:
    if (pairs := float((strata.cases * strata.controls).sum())) > MAX_PAIRS:
        raise DataError(
            f"With Survey(stratum_weights=) the fit goes through every case-control pair. There are {pairs:.3g}, and "
            "the limit is 1e9. Use finer strata, or subsample the controls and raise their weights."
        )


def read_weights(
    options: Options, table: Table | None, strata: Labels, excluded: Bools | None = None, sampled: Labels | None = None
) -> Weights:
    """Check the options against the rows. Without a table, they cannot name columns.

    Under a subset, `strata` has no label for the `excluded` rows, and `sampled` has a survey's strata with all rows.
    """
    sampled = strata if sampled is None else sampled
    clusters = strata if options.clusters_on_strata else None
    if not options.weighting:
        return Weights(options, units=clusters)
    rows = len(strata.codes)
    numbers: dict[str, Floats] = {}
    groups: dict[str, Labels] = {}
    missing = zero = None
    for option, value in options.weighting.items():
        what = options.title(option)
        if option in LABEL_OPTIONS:
            is_strata = isinstance(value, str) and table is not None and (value,) == strata.names
            groups[option] = sampled if is_strata else code_labels(*_label_columns(value, option, table, rows))
            missing = either(missing, groups[option].gaps)
        elif isinstance(value, Real):
            _check_single(value, option)
            if option != "counts":
                numbers[option] = np.full(rows, float(value))
        else:
            column = option_column(value, SPELLINGS[option], table, rows)
            if excluded is not None and column.is_numeric:  # such as a code of -9, which is why the row is excluded
                column = replace(column, gaps=either(column.gaps, if_any(excluded & (column.values < 0))))
            numbers[option], gaps = read_amounts(column, what, if_fraction=_NOT_COUNTS if "counts" in option else "")
            missing = either(missing, gaps)
            if option != "survey_stratum_weights":
                zero = either(zero, if_any(numbers[option] == 0 if gaps is None else (numbers[option] == 0) & ~gaps))
            if option == "stratum_counts" and gaps is not None:
                numbers[option][gaps] = np.nan
    if "counts" in numbers and table is not None and STRATUM_COUNT in options.built:
        refuse_events_as_counts(numbers["counts"], table.columns[STRATUM_COUNT], options.title("counts"))
    if excluded is not None and options.survey is not None:  # as in R, terms learn from the domain alone
        zero = either(zero, excluded)
    if "survey_stratum_weights" in numbers:
        what = options.title("survey_weights")
        refuse_rescaled(numbers["survey_weights"], numbers["survey_stratum_weights"], strata, what)
    return Weights(
        options=options,
        counts=numbers["counts"] if "counts" in numbers else int(options.weighting.get("counts", 1)),
        copies=_copies(numbers["stratum_counts"], strata, options) if "stratum_counts" in numbers else None,
        copies_by_row=np.nan_to_num(numbers["stratum_counts"]) if "stratum_counts" in numbers else None,
        sampling=numbers.get("survey_weights"),
        stratum_sampling=numbers.get("survey_stratum_weights"),
        units=_survey_units(groups, sampled) if "survey_weights" in numbers else groups.get("cluster", clusters),
        design_strata=groups.get("design_strata"),
        missing=missing,
        zero=zero,
    )


def option_column(value: Any, what: str, table: Table | None, rows: int) -> Column:
    """An option's values: the column that it names, or its own array."""
    if isinstance(value, str):
        return _table_for(value, what, table).columns[value]
    return _with_length(as_column(value, what), what, rows)


def _label_columns(value: Any, option: str, table: Table | None, rows: int) -> tuple[tuple[str, ...], list[Column]]:
    what = SPELLINGS[option]
    if isinstance(value, str):
        return (value,), [_table_for(value, what, table).labels[value]]
    if isinstance(value, list | tuple) and 0 < len(value) < rows and all(isinstance(each, str) for each in value):
        raise DataError(
            f"{what} takes one column's name, or a label for each row, not the list {listed(value)}. To cluster on "
            "their combinations, make that a column. Two-way clustering is not offered: give the coarser of the two."
        )
    names, columns = label_columns(value, option)
    return names, [_with_length(column, what, rows) for column in columns]


def _table_for(name: str, what: str, table: Table | None) -> Table:
    if table is None:
        raise DataError(f"{what} is the name {name!r}, but arrays have no named columns. Pass the values themselves.")
    return table


def _with_length(column: Column, what: str, rows: int) -> Column:
    if len(column) != rows:
        raise DataError(f"{what} has {len(column):,} values, but the data has {rows:,} rows. Give one for each row.")
    return column


def _check_single(value: Any, option: str) -> None:
    what = SPELLINGS[option]
    if isinstance(value, bool) or not 0 < value <= MAX_STRATUM_COUNT:
        raise DataError(f"{what} is {value}. Give a column's name, an array, or one positive number up to 1e12.")
    if "counts" in option and value != int(value):
        raise _fraction(what, value, "", _NOT_COUNTS)


def _fraction(what: str, value: object, where: str, remedy: str) -> DataError:
    return DataError(f"{what} must be whole numbers, but it is {shown(value)}{where}. {remedy}")


def read_amounts(column: Column, what: str, *, if_fraction: str = "") -> tuple[Floats, Bools | None]:
    """A new array of numbers that are not negative, with 0 at the missing rows, and those rows.

    With `if_fraction`, the remedy to give, they must be whole.
    """
    require_numbers(column, what, "Convert it first.")
    gaps = column.missing()
    values = column.values.astype(np.float64)
    if gaps is not None:
        values[gaps] = 0
    if values.min(initial=0) < 0 or values.max(initial=0) == np.inf:
        row = np.argmax((values < 0) | (values == np.inf))
        raise DataError(f"{what} is {shown(column.value(row))} in {at_row(row)}. It must be finite and not negative.")
    if if_fraction and column.values.dtype.kind == "f" and (is_fraction := values != np.floor(values)).any():
        row = is_fraction.argmax()
        raise _fraction(what, values[row], f" in {at_row(row)}", if_fraction)
    return values, gaps


def _copies(of_row: Floats, strata: Labels, options: Options) -> Floats:
    what = options.title("stratum_counts")
    unknown = if_any(np.isnan(of_row))
    codes = strata.codes if unknown is None else np.where(unknown, -1, strata.codes)
    copies = constant_within(of_row, codes, strata, what, default=1)
    if copies.max(initial=0) > MAX_STRATUM_COUNT:
        raise DataError(f"{what} reaches {copies.max():.3g}, and the limit is 1e12. Check that it holds counts.")
    return copies


def _survey_units(groups: Mapping[str, Labels], strata: Labels) -> Labels:
    units = groups.get("psu", groups.get("group", strata))
    if (outer := groups.get("design_strata")) is None:
        return units
    return code_labels((*outer.names, *units.names), [*outer.columns, *units.columns])
