"""The design's columns: their names, their terms, and how to build them from new data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import accumulate, pairwise, product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from clogit.arrays import Floats
from clogit.engine.columns import (
    MAX_BUILT_VALUES,
    MAX_SPARSE_COLUMNS,
    Columns,
    SparseColumns,
    compressed_rows,
    prefers_sparse,
)
from clogit.engine.problem import Strata, coefficient_names
from clogit.errors import DataError
from clogit.formula.algebra import coded_terms, unspanned_margins
from clogit.formula.covariates import Covariate, Rows, Values, learn_covariate
from clogit.formula.evaluation import State
from clogit.formula.expressions import Expression, bare_column, spelt
from clogit.formula.factors import Coding
from clogit.formula.formulaic_compat import Product, Term
from clogit.formula.functions import FACTOR_MAKERS
from clogit.formula.lags import lag_columns
from clogit.formula.outcomes import outcome_names
from clogit.formula.parser import Model
from clogit.formula.references import is_constant_within, level_support, with_informed_reference
from clogit.formula.spelling import readings, usual_spelling
from clogit.io.columns import require_numbers
from clogit.messages import IN_STRATA, not_in_model, too_many_columns
from clogit.threads import THREADED_ROWS, map_in_order

OFFSET = "offset="  # the variable that holds an offset which came as an array

_MORE_IF_PLAIN = (
    f"Factors and sparse matrices may have {MAX_SPARSE_COLUMNS:,} columns only in a plain conditional fit, with no "
    "survey, penalty or random terms."
)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Factor:
    """A main effect whose levels are each compared with a reference level.

    Attributes:
        term: The formula's term.
        variable: The data column that it comes from; the first, if it uses several.
        levels: All its levels, in order.
        reference: The level that the others are compared with.
        positions: Each level's design column, with None for the reference.
        bounds: For `quantiles()`, each level's cut points (low, high]. The outer ones are infinite.
        medians: For `quantiles()`, each level's median, among those whose quantiles were taken.
    """

    term: str
    variable: str
    levels: tuple[Any, ...]
    reference: Any
    positions: tuple[int | None, ...]
    bounds: tuple[tuple[float, float], ...] | None = None
    medians: tuple[float, ...] | None = None


@dataclass(frozen=True, eq=False)
class Design:
    """A model's columns. It pickles, and holds levels and knots but none of the study's rows.

    Attributes:
        formula: The formula, or None for a fit from arrays.
        outcome: The outcome's name.
        strata: The stratum columns' names.
        names: The columns' names.
        terms: Each term's column positions.
        variables: The data columns that the covariates use.
        factors: The treatment-coded main effects.
        model: The formula, read.
        covariates: What each name in a term turned out to be.
        offsets: The same for each offset.
        products: The blocks of columns, in order.
        constant: The covariates whose own effect is not in the model because the strata absorb it.
        outcome_coding: The levels of an outcome that has several in no order, with the reference first.
        membership: With latent classes, the design of the groups' traits, if they have any.
    """

    formula: str | None
    outcome: str
    strata: tuple[str, ...]
    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    variables: tuple[str, ...]
    factors: tuple[Factor, ...]
    model: Model = field(repr=False)
    covariates: dict[str, Covariate] = field(repr=False)
    offsets: tuple[Covariate, ...] = field(repr=False)
    products: tuple[Product, ...] = field(repr=False)
    constant: frozenset[str] = field(repr=False)
    outcome_coding: Coding | None = field(default=None, repr=False)
    membership: Design | None = field(default=None, repr=False)

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        """As `Response.outcomes`: empty unless each column has a coefficient for each outcome but the first."""
        return outcome_names(self.outcome_coding)

    @cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        return coefficient_names(self.names, self.outcomes)

    @property
    def equations(self) -> tuple[str, ...]:
        """The outcomes that have coefficients of their own, or else one that has no name."""
        return self.outcomes[1:] or ("",)

    def places(self, columns: Sequence[int], outcome: str | None = None) -> list[int]:
        """The positions of these columns' coefficients, for one of `equations` or for all."""
        chosen = range(len(self.equations)) if outcome is None else [self.equations.index(outcome)]
        return [k * len(self.names) + j for k in chosen for j in columns]

    def for_each_outcome(self, weights: Floats) -> Floats:
        """From weights on the columns to weights on the coefficients: these rows, for each of `equations` in turn."""
        return weights if len(self.equations) == 1 else block_diag(*[weights] * len(self.equations))

    def coefficients_named(self, name: str) -> list[int] | None:
        """As `select`, for all outcomes, or for one if its name and a colon come first. None for an unknown name."""
        for outcome in self.outcomes[1:]:
            if isinstance(name, str) and name.startswith(f"{outcome}:") and self.spelt(own := name[len(outcome) + 1 :]):
                return self.places(self.select(own), outcome)
        return self.places(self.select(name)) if self.spelt(name) else None

    def spelt(self, name: str) -> str | None:
        """The design's own spelling of a column, term, covariate, variable or the outcome, or None if it has none.

        Spaces, quotes, backticks and the order of an interaction's parts may differ, as they may in a formula.
        """
        if not isinstance(name, str):
            return None
        known = {*self.names, *self.terms, *self.covariates, *self.variables, self.outcome}
        for spelling in self._spellings(name):
            if spelling in known or lag_columns(spelling, self.variables):
                return spelling
        return None

    def _spellings(self, name: str) -> Iterator[str]:
        yield name
        yield usual_spelling(name)
        for suffixes in readings(name, self.covariates):
            orders = (*self.model.terms, *([part for part, _ in block] for block in self.products))
            yield from (":".join(k + suffixes[k] for k in order) for order in orders if set(order) == set(suffixes))

    def select(self, name: str) -> tuple[int, ...]:
        """The positions of the columns that a user's name means, in any spelling that `spelt` accepts.

        A column or a term means itself. A variable, or a covariate that is only in interactions, means every term
        that reads it. An exposure of which the model has only lags, such as `o3_lag1`, means those lags' terms.
        """
        own = self.spelt(name) or ""
        if own in self.names:
            return (self.names.index(own),)
        if own in self.terms:
            return self.terms[own]
        read = {own} if own in self.variables else set(lag_columns(own, self.variables) if own else ())
        readers = [key for key, each in self.covariates.items() if key == own or read & set(each.expression.variables)]
        if not readers:
            raise not_in_model(name, "term", [*self.terms, *self.variables, *self.names])
        return tuple(j for columns in self.blocks_with(readers).values() for j in columns)

    def states(self) -> dict[Expression, State]:
        """What each calculated term has learnt, for use on new data."""
        covariates = (*self.covariates.values(), *self.offsets)
        return {each.expression: each.state_for_new_data() for each in covariates if each.expression.code}

    def apply(self, rows: Rows, threads: int = 1) -> tuple[Columns, Floats | None]:
        """The columns and the offset for rows that are already screened."""
        offsets = [covariate.values(rows)[0] for covariate in self.offsets]
        if rows.sparse is not None:
            return rows.sparse, _total(offsets)
        values = {name: covariate.values(rows) for name, covariate in self.covariates.items()}
        return self.expand(values, threads), _total(offsets)

    def expand(self, values: Mapping[str, Values], threads: int) -> Columns:
        """Make factors' columns, and multiply out the interactions. Those of a large factor leave out their zeros."""
        if not values:
            return []
        rows, start = len(next(iter(values.values()))[0]), 0
        operands: dict[int, tuple[NDArray[Any], ...]] = {}
        entries: list[tuple[NDArray[Any], NDArray[Any]]] = []
        made = cache(lambda name, reduced: self.covariates[name].columns(values[name], reduced=reduced))
        for block in self.products:
            width, in_row = _extent(block, self.covariates)
            if prefers_sparse(rows, width, rows * in_row):
                entries += self._entries(block, start, values)
            else:
                operands.update(enumerate(_crossed([made(*part) for part in block]), start))
            start += width
        numeric = [j for j, each in operands.items() if len(each) > 1 and any(x.dtype.kind != "b" for x in each)]
        out = dict(zip(numeric, np.empty((len(numeric), rows)), strict=True))  # one block is faster to page in

        def column(j: int) -> NDArray[Any]:
            return _multiplied(operands[j], out[j], self.names[j]) if j in out else reduce(np.logical_and, operands[j])

        whole = map_in_order(column, list(operands), threads if out and rows >= THREADED_ROWS else 1)
        if not entries:
            return whole
        positions, numbers = zip(*entries, strict=True)
        return SparseColumns(dict(zip(operands, whole, strict=True)), compressed_rows(positions, numbers, start))

    def blocks_with(self, covariates: Collection[str]) -> dict[Product, range]:
        """The blocks that have any of these covariates, and the positions of their columns."""
        ends = accumulate((_extent(block, self.covariates)[0] for block in self.products), initial=0)
        spans = zip(self.products, pairwise(ends), strict=True)
        return {block: range(*span) for block, span in spans if any(name in covariates for name, _ in block)}

    def _entries(self, block: Product, start: int, values: Mapping[str, Values]) -> Iterator[tuple[Any, NDArray[Any]]]:
        """For each value that a row can have in the block's columns: its column and the value, both by row."""
        choices, stride = [], 1
        for name, reduced in block:
            covariate = self.covariates[name]
            choices.append([(stride * j, x) for j, x in covariate.entries(values[name], reduced=reduced)])
            stride *= len(covariate.names(reduced=reduced))
        for choice in product(*choices):
            places, operands = zip(*choice, strict=True)
            name = ":".join(name for name, _ in block)
            yield sum(places, start), _multiplied(operands, np.empty(len(operands[0])), name)


def _refuse_identifier(model: Model, factor: Covariate, values: Values, strata: Strata) -> None:
    """Refuse a large factor that names rows or sets, before minutes are spent to find that it has no estimates."""
    name, levels = factor.expression.name, len(factor.suffixes)
    comparisons = int((strata.sizes[strata.informative] - 1).sum())
    if levels - 1 > comparisons > 0:
        fault = f"but the informative strata allow only {comparisons:,} comparisons of rows"
    elif all(term == (name,) for term in model.terms if name in term) and is_constant_within(values, strata):
        fault = "and never varies within an informative stratum"
    else:
        return
    raise DataError(f"{name} has {levels:,} levels, {fault}. If it identifies subjects or sets, {IN_STRATA}.")


def learn_design(
    model: Model, rows: Rows, max_columns: int, threads: int = 1, *, takes_sparse: bool = False
) -> tuple[Design, Columns, Floats | None]:
    """Fix the levels on the rows kept. Gives the design, its columns and the offset.

    With `takes_sparse`, columns that leave out their zeros do not count against `max_columns`.
    """
    if rows.sparse is not None:
        if len(model.terms) > max_columns and not takes_sparse:
            raise too_many_columns(len(model.terms), max_columns, _MORE_IF_PLAIN)
        given = _unexpanded(model)
        return given, *given.apply(rows)
    if len(model.terms) > max_columns:
        raise too_many_columns(len(model.terms), max_columns, "Use fewer terms, or clogit.penalized_path.")
    design = _plain_design(model)
    if design is not None and all(rows.columns[name].is_numeric for name in model.predictor_variables):
        offsets = [rows.columns[offset.name].values for offset in model.offsets]
        return design, [rows.columns[name].values for name in design.names], _total(offsets)
    covariates, values = {}, {}
    for name, expression in model.covariates.items():
        covariates[name], values[name] = learn_covariate(expression, rows, max_columns, MAX_SPARSE_COLUMNS)
        if rows.strata is not None:
            if covariates[name].coding and len(covariates[name].suffixes) - 1 > max_columns:
                _refuse_identifier(model, covariates[name], values[name], rows.strata)
            support = partial(level_support, values[name][0], rows.strata)
            covariates[name] = with_informed_reference(covariates[name], support, is_term=(name,) in model.terms)
    learnt_offsets = [_learn_offset(model, position, rows) for position in range(len(model.offsets))]
    size = len(next(iter(values.values()))[0]) if values else 0
    partners = unaccompanied(model, covariates) if rows.strata is not None else []
    constant = frozenset(name for name in partners if rows.strata and is_constant_within(values[name], rows.strata))
    learnt = tuple(offset for offset, _ in learnt_offsets)
    design = lay_out(model, covariates, learnt, max_columns, size, constant, takes_sparse=takes_sparse)
    return design, design.expand(values, threads), _total([column for _, column in learnt_offsets])


@lru_cache(maxsize=32)
def array_model(outcome: str, strata: tuple[str, ...], names: tuple[str, ...], has_offset: bool) -> Model:
    """The model whose columns are the inputs themselves."""
    offsets = (bare_column(OFFSET),) if has_offset else ()
    covariates = {name: bare_column(name) for name in names}
    terms = tuple((name,) for name in names)
    return Model(None, bare_column(outcome), tuple(map(bare_column, strata)), offsets, terms, covariates)


def empty_design(model: Model) -> Design:
    """For data with no row kept, from which no term can be learnt. The account then says what became of them."""
    return _unexpanded(replace(model, offsets=(), terms=(), covariates={}))


@lru_cache(maxsize=256)
def _plain_design(model: Model) -> Design | None:
    """The design of a plain sum of columns, should they all be numbers."""
    is_plain = all(len(term) == 1 for term in model.terms)
    is_plain &= all(expression.code is None for expression in (*model.covariates.values(), *model.offsets))
    return _unexpanded(model) if is_plain else None


def _unexpanded(model: Model) -> Design:
    covariates = {name: Covariate(expression) for name, expression in model.covariates.items()}
    return lay_out(model, covariates, tuple(map(Covariate, model.offsets)), len(covariates), 0)


def _learn_offset(model: Model, position: int, rows: Rows) -> tuple[Covariate, NDArray[Any]]:
    expression = model.offsets[position]
    if expression.code is None:
        require_numbers(rows.columns[expression.name], f"The offset {expression.name!r}", "Convert it first.")
    covariate, values = learn_covariate(expression, rows, MAX_BUILT_VALUES)
    if len(covariate.suffixes) > 1:
        raise DataError(f"offset({expression.name}) must be one column of numbers.")
    return covariate, values[0]


def unaccompanied(model: Model, covariates: Mapping[str, Covariate]) -> list[str]:
    """The covariates that a factor interacts with while their own effect is absent, perhaps as the strata absorb it."""
    categorical = frozenset(name for name, each in covariates.items() if each.coding or each.is_logical)
    coded_apart = (model.terms, *(bracket.terms for bracket in model.random))
    found = [margin for terms in coded_apart for margin in unspanned_margins(terms, categorical)]
    return list(dict.fromkeys(partner for term, name in found for partner in term if partner != name))


def lay_out(
    model: Model,
    covariates: dict[str, Covariate],
    offsets: tuple[Covariate, ...],
    max_columns: int,
    rows: int,
    constant: frozenset[str] = frozenset(),
    *,
    takes_sparse: bool = False,
) -> Design:
    """Name and place the columns of covariates that are already learnt.

    `rows` serves only the limit on size. `constant` holds those of `unaccompanied` that no stratum has two values of.
    """
    factors = frozenset(name for name, covariate in covariates.items() if covariate.coding)
    logical = frozenset(name for name, covariate in covariates.items() if covariate.is_logical)
    spanning = frozenset(name for name, covariate in covariates.items() if covariate.spans_intercept)
    blocks_of = coded_terms(model.terms, [each.terms for each in model.random], factors, logical, spanning, constant)
    if len(blocks_of) < len(model.terms):
        model = replace(model, terms=tuple(blocks_of))
    extents = {":".join(term): [_extent(block, covariates) for block in blocks] for term, blocks in blocks_of.items()}
    widths = whole = {term: sum(width for width, _ in each) for term, each in extents.items()}
    bases = {name for name, covariate in covariates.items() if name not in factors and len(covariate.suffixes) > 1}
    with_factor = {":".join(term) for term in model.terms if not factors.isdisjoint(term) and bases.isdisjoint(term)}
    if takes_sparse:
        _check_size(widths, with_factor, MAX_SPARSE_COLUMNS, 0)
        whole = {
            term: sum(width for width, in_row in each if not prefers_sparse(rows, width, rows * in_row))
            for term, each in extents.items()
        }
    spares = any(prefers_sparse(rows, width, rows * in_row) for each in extents.values() for width, in_row in each)
    _check_size(whole, with_factor, max_columns, rows, f" {_MORE_IF_PLAIN}" if spares and not takes_sparse else "")
    return assemble(model, covariates, offsets, blocks_of, constant)


def assemble(
    model: Model,
    covariates: dict[str, Covariate],
    offsets: tuple[Covariate, ...],
    blocks_of: Mapping[Term, tuple[Product, ...]],
    constant: frozenset[str],
) -> Design:
    """The design in which each term has these blocks of columns."""
    by_term = {":".join(term): blocks_of[term] for term in model.terms}
    products = tuple(block for blocks in by_term.values() for block in blocks)
    part_names = {part: covariates[part[0]].names(reduced=part[1]) for block in products for part in block}
    names = tuple(":".join(parts) for block in products for parts in _crossed([part_names[part] for part in block]))
    if len(set(names)) < len(names) or len(by_term) < len(model.terms):
        name = Counter([*names, *(":".join(term) for term in model.terms if len(term) > 1)]).most_common(1)[0][0]
        raise DataError(f"Two of the model's columns would both be called {name!r}. Rename a column or a level.")
    terms, start = {}, 0
    for term, blocks in by_term.items():
        width = sum(math.prod(len(part_names[part]) for part in block) for block in blocks)
        terms[term], start = tuple(range(start, start + width)), start + width
    return Design(
        formula=model.text,
        outcome=model.outcome.name,
        strata=tuple(expression.name for expression in model.strata),
        names=names,
        terms=terms,
        variables=model.variables,
        factors=_factors(covariates, terms),
        model=model,
        covariates=covariates,
        offsets=offsets,
        products=products,
        constant=constant,
    )


def _extent(block: Product, covariates: Mapping[str, Covariate]) -> tuple[int, int]:
    """The number of a block's columns, and the most of them in which one row is not 0."""
    width = in_row = 1
    for name, reduced in block:
        size = len(covariates[name].names(reduced=reduced))
        width, in_row = width * size, in_row * (1 if covariates[name].has_indicators(reduced=reduced) else size)
    return width, in_row


def _check_size(widths: dict[str, int], with_factor: set[str], max_columns: int, rows: int, hint: str = "") -> None:
    total, built = sum(widths.values()), sum(width for term, width in widths.items() if width > 1 or ":" in term)
    if total <= max_columns and built * rows <= MAX_BUILT_VALUES:
        return
    widest = max(widths, key=widths.__getitem__)
    advice = f"If it identifies sets, {IN_STRATA}" if widest in with_factor else "Use fewer terms, or fewer knots"
    remedy = f"The widest term is {widest}, with {widths[widest]:,}. {advice}.{hint}"
    if total > max_columns:
        raise too_many_columns(total, max_columns, remedy)
    raise DataError(
        f"Factors and interactions would add {built:,} columns of {rows:,} rows, and the limit is "
        f"{MAX_BUILT_VALUES:,} values. {remedy}"
    )


def _factors(covariates: dict[str, Covariate], terms: dict[str, tuple[int, ...]]) -> tuple[Factor, ...]:
    factors = []
    for term, covariate in covariates.items():
        coding = covariate.coding
        if term in terms and coding is not None and (place := coding.reference) is not None:
            positions = (*terms[term][:place], None, *terms[term][place:])
            variable = covariate.expression.variables[0]
            factors.append(Factor(term, variable, coding.levels, coding.levels[place], positions, *_groups(covariate)))
    return tuple(factors)


def _groups(covariate: Covariate) -> tuple[Any, ...]:
    """`bounds` and `medians`, for the levels that occur of `quantiles()`, or of a factor that only reorders them."""
    code, coding = covariate.expression.code, covariate.coding
    while code is not None and code.function in FACTOR_MAKERS and len(code.parts) > 1:
        code = code.parts[1]
    if code is None or code.function != "quantiles" or covariate.state is None or coding is None:
        return ()
    learnt, groups = covariate.state.learnt[spelt(code)], [int(value.removeprefix("Q")) - 1 for value in coding.values]
    bounds = list(pairwise([-math.inf, *learnt["cut_points"], math.inf]))
    return tuple(bounds[group] for group in groups), tuple(learnt["medians"][group] for group in groups)


def _crossed(parts: Sequence[Sequence[Item]]) -> list[tuple[Item, ...]]:
    """Every choice of one item from each part, with the first part changing fastest."""
    return [choice[::-1] for choice in product(*reversed(parts))]


def _multiplied(operands: tuple[NDArray[Any], ...], out: Floats, name: str) -> Floats:
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):  # rows left out may hold infinity
            return reduce(lambda left, right: np.multiply(left, right, out=out, dtype=np.float64), operands)
    except FloatingPointError as error:
        raise DataError(f"{name} is infinite, as its product overflows. Rescale its columns.") from error


def _total(offsets: Values) -> Floats | None:
    if not offsets:
        return None
    with np.errstate(invalid="ignore"):  # rows left out may hold infinity
        return reduce(np.add, [offset.astype(np.float64, copy=False) for offset in offsets])
