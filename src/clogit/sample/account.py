"""What became of the data: the account of a sample, and its counts by a factor's levels."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from clogit.arrays import Bools, Floats
from clogit.engine.problem import Strata, coefficient_names
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.messages import CROSSED, WIDE_DATA
from clogit.sample.family import Vocabulary


@dataclass(frozen=True)
class Account:
    """What became of the data. Strata and individuals are counted as if `counts` and `stratum_counts` were written out.

    In a model of counts, the cases are events, the controls are rows, and a stratum with one row has no control.
    Totals of fractional outcomes are rounded.

    Attributes:
        rows: Rows given.
        rows_missing: Rows left out for a missing value.
        rows_zero_weight: Complete rows left out for a zero count or weight.
        strata: Distinct stratum labels: informative ones, those with no case and those with no control.
        informative_strata: Strata with a case and a control. Only these enter the likelihood.
        strata_no_case: Strata with no case left, including those with no row left.
        strata_no_control: Strata with cases only.
        strata_lost_to_missing: Of the last two, those that missing values made so.
        cases: Cases in informative strata.
        controls: Controls in informative strata.
        individuals: Individuals in informative strata.
        stratum_size: The least and greatest numbers of rows in a stratum that keeps any, with `counts` applied. A
            range that is wider than the design allows is the sign of labels reused between animals or sites.
        stratum_cases: The least and greatest numbers of cases in those strata.
        rows_outside_subset: Rows left out by `subset=`. No other figure but `rows` counts them, or their strata.
    """

    rows: int
    rows_missing: int
    rows_zero_weight: int
    strata: int
    informative_strata: int
    strata_no_case: int
    strata_no_control: int
    strata_lost_to_missing: int
    cases: int
    controls: int
    individuals: int
    stratum_size: tuple[int, int]
    stratum_cases: tuple[int, int]
    rows_outside_subset: int = field(default=0, kw_only=True)

    def __add__(self, other: Account) -> Account:
        """The account of two parts of a study that share no stratum."""
        ranged = [each for each in (self, other) if each.stratum_size[1]] or [self]
        joint: dict[str, Any] = {name: value + getattr(other, name) for name, value in asdict(self).items()}
        for name in ("stratum_size", "stratum_cases"):
            ends = [end for each in ranged for end in getattr(each, name)]
            joint[name] = min(ends), max(ends)
        return Account(**joint)


@dataclass(frozen=True)
class LevelCounts:
    """Individuals in informative strata, for each of a factor's levels in order.

    In a case series, the cases are events and the controls are days.
    """

    cases: tuple[int, ...]
    controls: tuple[int, ...]


def take_account(
    strata: Strata, copies: Floats | None, lost: Bools | None, missing: int, zero_weight: int, outside: int = 0
) -> Account:
    """Sum up a sample in which each stratum occurs `copies` times, and missing values spoilt the `lost` strata."""
    informative = strata.informative

    def count(among: Bools) -> int:
        return int(np.count_nonzero(among) if copies is None else copies.sum(where=among))

    total = len(informative) if copies is None else int(copies.sum())
    n_informative = count(informative)
    n_with_case = total if n_informative == total else count(strata.cases > 0)

    def individuals(by_stratum: Floats) -> int:
        if copies is not None:
            by_stratum = by_stratum * copies
        return round(float(np.add.reduce(by_stratum if n_informative == total else by_stratum * informative)))

    sizes, cases = strata.members, strata.cases
    if n_informative < total or copies is not None:
        sizes, cases = sizes[sizes > 0], cases[sizes > 0]

    def extremes(values: Floats) -> tuple[int, int]:
        return (round(values.item(values.argmin())), round(values.item(values.argmax()))) if len(values) else (0, 0)

    return Account(
        rows=len(strata.of_row),
        rows_missing=missing,
        rows_zero_weight=zero_weight,
        strata=total,
        informative_strata=n_informative,
        strata_no_case=total - n_with_case,
        strata_no_control=n_with_case - n_informative,
        strata_lost_to_missing=0 if lost is None else count(lost),
        cases=individuals(strata.cases),
        controls=individuals(strata.controls),
        individuals=individuals(strata.members),
        stratum_size=extremes(sizes),
        stratum_cases=extremes(cases),
        rows_outside_subset=outside,
    )


def counted_factors(design: Design) -> list[str]:
    """The keys of a fit's `LevelCounts`: its factors, for each outcome if there are several, and then the outcome."""
    factors = coefficient_names(tuple(factor.term for factor in design.factors), design.outcomes)
    return [*factors, design.outcome] if design.outcomes else [*factors]


def require_compared_reference(design: Design, by_outcome: LevelCounts) -> None:
    """Refuse a reference outcome against which no other can be estimated."""
    if not by_outcome.controls[0]:
        commonest = design.outcomes[int(np.argmax(by_outcome.cases))]
        raise DataError(
            f"No stratum has both the reference outcome, {design.outcomes[0]!r}, and another outcome, so nothing can "
            f"be compared with it. Choose another reference, as relevel(..., ref={commonest!r}) does in a formula."
        )


def require_informative(account: Account, design: Design, words: Vocabulary) -> None:
    """Refuse a sample that no stratum informs."""
    if account.informative_strata:
        return
    if not account.rows:
        raise DataError("The data has no rows, so there is no informative stratum.")
    if account.rows_outside_subset == account.rows:
        raise DataError(f"subset= is false in all {account.rows:,} rows. Check the condition's values and spelling.")
    dropped = {
        "by subset=": account.rows_outside_subset,
        "for a missing value": account.rows_missing,
        "for a zero count or weight": account.rows_zero_weight,
    }
    notes = "".join(f" {rows:,} of {account.rows:,} rows were left out {why}." for why, rows in dropped.items() if rows)
    labels = f" and that {', '.join(map(repr, design.strata))} labels the matched sets" if design.strata else ""
    no_control = f" and {account.strata_no_control:,} have {words.no_control}" if words.no_control else ""
    crossed = f" {CROSSED}. For additive effects, keep one there and make the others terms, as in C(year)."
    crossed *= len(design.strata) > 1
    raise DataError(
        f"No stratum has {words.informs}, so there is nothing to estimate from: of {account.strata:,} strata, "
        f"{account.strata_no_case:,} have no {words.case}{no_control}."
        f"{notes} Check that {design.outcome!r} is the outcome{labels}."
        f"{crossed or f' {WIDE_DATA}' * (account.strata == account.rows)}"
    )
