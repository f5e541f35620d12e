"""What choosers would pay: for a unit of an attribute, and for a change in what is on offer."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha, single_columns
from clogit.arrays import Bools, Floats, Ints
from clogit.choice.kernels import add_surplus, padded, work_for
from clogit.choice.sets import ChoiceSets, chooser_variables, read_sets, stacked
from clogit.choice.sparse import SparseChances
from clogit.choice.tables import SPREADS, ChoiceTable, columns_of, described, for_each_class
from clogit.choice.tastes import (
    NO_SLOPE,
    fieller_limits,
    free_directions,
    model_of_choice,
    quantity_of,
    require_known,
)
from clogit.engine.columns import chosen_rows
from clogit.errors import DataError, StudyWarning
from clogit.formula.parser import variables_of
from clogit.formula.slopes import Slopes, Variable
from clogit.groups.study import bracket_columns
from clogit.inference.combinations import CANCELS, is_unidentified
from clogit.inference.delta import COLUMNS, Quantity
from clogit.inference.draws import Draws
from clogit.inference.effects import Where, effects
from clogit.inference.exposure import Exposure
from clogit.inference.model import Model
from clogit.inference.prediction import along_direction
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, is_file_source, open_table
from clogit.io.labels import label_texts
from clogit.messages import joined, shown
from clogit.report.effect_rows import labelled
from clogit.report.result import FitResult
from clogit.report.wording import Conditions, DisplayNames, held_words, level_words
from clogit.sample.matching import places_among
from clogit.sample.options import RowValues
from clogit.sample.screening import screen_variables


def willingness_to_pay(
    fit: FitResult,
    price: str = "price",
    *,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    method: Literal["fieller", "delta"] = "fieller",
    by_class: bool = False,
    labels: Mapping[str, str] | None = None,
) -> ChoiceTable:
    """The rise in price that makes up for each other effect: minus that effect over the price's.

    For a mixed fit it is the mean over the population, which needs a price whose coefficient is fixed or lognormal.
    With latent classes it is the mean over the classes, which needs a price whose coefficient has one sign in all.

    Args:
        fit: A fit in which the price is a straight line, such as `price`, `I(price / 100)` or `price:income`.
        price: The data's column of prices. The results are in its units.
        at: The values of the columns that the price or an attribute interacts with, as in `{"income": 4000}`. A
            curved attribute with a value here gets its slope at that value.
        alpha: One minus the confidence level.
        method: "fieller" gives the r at which b + r b_price is just significant by Wald's test. If the price itself
            is not significant, the limits are infinite. "delta" gives the estimate plus and minus its margin.
        by_class: For a fit with latent classes, give each class's amounts, indexed by (class, term).
        labels: What to call variables or terms in a saved table, as in `odds_ratios`.

    Returns:
        A row for each effect that does not involve the price, as in `odds_ratios`: estimate, std_error (by the delta
        method), conf_low and conf_high. An aliased term's are NaN, and a term that diverges has only an infinite
        estimate. A mixed fit adds the population's median and sd, each with columns such as sd_std_error.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> fit = clogit.fit("case ~ price + catch + alternative * income + strata(stratum)", long)
        >>> round(float(clogit.choice.willingness_to_pay(fit, price="price").estimate["catch"]), 2)
        14.24

    References:
        Fieller (1954). Some problems in interval estimation. Journal of the Royal Statistical Society B 16, 175.

        Daly, Hess and Train (2012). Assuring finite moments for willingness to pay in random coefficient models.
        Transportation 39, 19.
    """
    _check(alpha, method)
    if by_class:
        return for_each_class(
            model_of_choice(fit),
            partial(willingness_to_pay, price=price, at=at, alpha=alpha, method=method, labels=labels),
        )
    model, at = model_of_choice(fit), {} if at is None else at
    attribute, draws, only_row = _price(fit, price), model.draws(), np.zeros(1, np.int64)
    if not isinstance(at, Mapping) or any(np.ndim(value) or pd.isna(value) for value in at.values()):
        raise DataError(f'at= takes one value for each column, as in {{"income": 4000}}, not {shown(at)}.')
    at = {name: Exposure(model, name).read(x) if name in fit.design.variables else x for name, x in at.items()}
    slopes = _slopes_at(attribute, {name: at[name] for name in attribute.partners() if name in at})
    require_known(model, slopes, only_row, price)
    display = DisplayNames(fit.design, labels)
    names, words, weights, used = _other_effects(model, attribute, at, display)
    if extra := [name for name in at if name not in (*used, *attribute.partners())]:
        raise DataError(f"at= has no use for {extra[0]!r}: no effect depends on it.")
    weights, values = model.inference.values(weights, is_unidentified(draws.coefficients, weights))
    is_finite = np.isfinite(values)
    numerators = np.zeros((len(names) + 1, weights.shape[1] + 1))
    numerators[:-1, :-1], numerators[-1, -1] = -weights * is_finite[:, None], 1.0
    denominator = _as_matrix(draws, slopes, price, only_row).toarray()[0]
    ratios = draws.mean_ratios(numerators, denominator)
    if (reciprocal := ratios.rows(slice(-1, None))).values[0] > 0:
        warnings.warn(
            f"In this fit a higher {price!r} attracts choosers, so what they like has a negative value. Check the "
            "model, and that the column is a cost.",
            StudyWarning,
            stacklevel=2,
        )
    result = _in_money(draws, ratios.rows(slice(-1)), reciprocal, price, alpha, method)
    columns, sentences = COLUMNS, [f"Amounts are in the units of {display.variable(price)}."]
    sentences += [f"They are taken {held_words(at, display)}."] if at else []
    if (spread := draws.spread_of_ratios(numerators, denominator)) is not None:
        medians, sds = spread
        with warnings.catch_warnings(action="ignore", category=StudyWarning):  # the means have given it
            of_medians = _in_money(draws, medians.rows(slice(-1)), medians.rows([-1]), price, alpha, method)
        random = [j for bracket in bracket_columns(fit.design) for j in bracket]
        is_random = weights[:, random].any(axis=1) | denominator[random].any()
        result = np.hstack([result, of_medians, _sds(sds.rows(slice(-1)), is_random, draws, alpha)])
        columns = [*columns, *(name for measure in SPREADS for name in columns_of(measure))]
        sentences.append(
            "The mean, median and standard deviation (SD) are over the population. An SD has Wald's interval."
        )
    result[~is_finite] = np.nan
    result[~is_finite, 0] = -values[~is_finite] * np.sign(reciprocal.values[0])
    kind = "Fieller's" if method == "fieller" else "Wald's"
    sentences.append(f"SE: standard error. CI: {kind} confidence interval.")
    table = ChoiceTable(result, pd.Index(names, name="term"), columns)
    return described(table, model, "Willingness to pay", alpha, words, sentences)


def _sds(sds: Quantity, is_random: Bools, draws: Draws, alpha: float) -> Floats:
    """(ratios, 4). An SD that is estimated as 0 has no error. One that is 0 by the model is exact."""
    table = sds.table(draws.variance, alpha).clip(min=0)
    table[is_random & (sds.values == 0), 1:] = np.nan
    return table


def _other_effects(
    model: Model, price: Variable, at: Mapping[str, Any], labels: DisplayNames
) -> tuple[list[str], list[tuple[str, str]], Floats, set[str]]:
    """The names, words and weights of the effects that do not involve the price, and the columns of `at` they need."""
    design = model.design
    held = {name: value for name, value in at.items() if name in design.variables}
    slopes, used = {}, set[str]()
    for name in held:  # a curved attribute has a slope at its own value
        with suppress(DataError):  # it enters in steps, so its steps are its effects
            attribute = Variable(design, name, "")
            needed = set(
                variables_of(
                    *(each.expression for each in (*attribute.part.covariates.values(), *attribute.part.offsets))
                )
            )
            if attribute.curved() and needed <= held.keys():
                point = screen_variables(
                    open_table({k: [held[k]] for k in needed}, None).columns, attribute.part.states(), ()
                )
                slope = attribute.slopes(point).matrix(np.zeros(1, np.int64), len(design.names) + 1).toarray()[0, :-1]
                slopes[name], used = (attribute.positions, slope), used | needed
    taken = {*price.positions, *(j for positions, _ in slopes.values() for j in positions)}
    found = effects(
        model, Where(reference=held), [j for j in range(len(design.names)) if j not in taken], keep=["names"]
    )
    texts = labelled(pd.DataFrame(index=range(len(found.rows))), found.rows, design, labels)
    bases = dict(texts.loc[texts["is_reference"], ["variable", "level"]].to_numpy())
    where, rows = Conditions(design, labels), []
    for row, weights, (variable, level) in zip(
        found.rows, found.weights, texts[["variable", "level"]].to_numpy(), strict=True
    ):
        if not row.is_reference:
            level = f"{level} against {bases[variable]}" if variable in bases else level
            condition = "" if row.kind == "curve" else where(row.term, row.held)
            rows.append((row.columns[0], row.name, (variable, ", ".join(filter(None, [level, condition]))), weights))
    for name, (positions, slope) in slopes.items():
        rows.append((positions[0], name, (labels.variable(name), f"slope at {level_words(held[name])}"), slope))
    rows.sort(key=lambda row: row[0])
    weights = np.reshape([row[3] for row in rows], (len(rows), len(design.names)))
    return [row[1] for row in rows], [row[2] for row in rows], weights, used | {name for _, name in found.used}


def surplus(
    fit: FitResult,
    data: Data,
    scenario: Data,
    price: str = "price",
    *,
    alpha: float = 0.05,
    method: Literal["fieller", "delta"] = "fieller",
    weights: RowValues | None = None,
    counts: str | int | None = None,
    file_options: FileOptions | None = None,
) -> pd.Series:
    """The gain in consumer surplus for each choice: the mean change in log sum exp(predictor), in money.

    The price must be a straight line, whose slope is the same for all of a set's alternatives, before and after. It
    may differ between choosers. In a mixed fit it must be fixed or lognormal.

    Args:
        fit: As in `shares`.
        data: The choice sets as they are.
        scenario: The same sets, under the same labels, with attributes changed or alternatives withdrawn or added.
        price: The data's column of prices. The result is in its units.
        alpha: One minus the confidence level.
        method: As in `willingness_to_pay`.
        weights: As in `shares`. They are read from `data` alone.
        counts: As in `shares`, but a column of both tables or one number.
        file_options: As in `clogit.fit`, for whichever of the two is a file.

    Returns:
        The estimate, std_error, conf_low and conf_high. A loss is negative.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> fit = clogit.fit("case ~ price + catch + alternative + strata(stratum)", long)
        >>> round(float(clogit.choice.surplus(fit, long, long.assign(price=long.price + 5))["estimate"]), 6)
        -5.0

    References:
        Small and Rosen (1981). Applied welfare economics with discrete choice models. Econometrica 49, 105.
    """
    _check(alpha, method)
    if np.ndim(counts):  # type: ignore[arg-type]
        raise DataError("counts= must be the name of a column of both tables, or one number, as their rows may differ.")
    model = model_of_choice(fit)
    attribute = _price(fit, price)
    # Options for files are refused if neither table is one.
    for_data = file_options if is_file_source(data) or not is_file_source(scenario) else None
    with _naming("data"):
        before = read_sets(model, data, None, weights, counts, for_data)
    with _naming("scenario"):
        after = read_sets(model, scenario, None, ..., counts, file_options if is_file_source(scenario) else None)
    assert before.weights is not None
    after = replace(after, draws=before.draws)  # the same choosers
    sets, places = _paired(before, after)
    old, new = (_slopes_of_sets(attribute, each) for each in (before, after))
    if (differs := _rows_differ(old[sets], new[places])).any():
        raise DataError(
            f"The scenario changes the effect of {price!r} in the set with {_described(before, sets[differs][0])}, so "
            f"money has no one value there. Leave {joined(attribute.partners())} as in the data."
        )
    if (old[sets] @ np.append(before.draws.coefficients.beta, 1.0) >= 0).any():
        raise DataError(
            f"In this fit a higher {price!r} does not put {'every chooser' if attribute.partners() else 'choosers'} "
            "off, so it gives no value of money. Check the model, and that the column is a cost."
        )
    _require_same_zero(before, after, sets, places, price)
    new_weights = np.zeros(after.labels.count)
    new_weights[places] = before.weights[sets]
    start, end = quantity_of(_log_sums(before, old, before.weights)), quantity_of(_log_sums(after, new, new_weights))
    result = _in_money(before.draws, end.minus(start).rows([0]), start.rows([1]), price, alpha, method)
    return pd.Series(result[0], COLUMNS, name="surplus")


def _check(alpha: float, method: str) -> None:
    check_alpha(alpha)
    if method not in ("fieller", "delta"):
        raise DataError(f"method must be 'fieller' or 'delta', not {method!r}.")


def _price(fit: FitResult, price: str) -> Variable:
    single_columns(price=price)
    attribute = Variable(fit.design, price, NO_SLOPE)
    if curved := attribute.curved():
        raise DataError(
            f"The price enters non-linearly, through {curved}, so a unit of money has no one value. Refit with {price} "
            "as a straight line, or report shares() and elasticities(), which take any form."
        )
    return attribute


def _slopes_at(attribute: Variable, at: Mapping[str, Any]) -> Slopes:
    partners, price, part = attribute.partners(), attribute.name, attribute.part
    if absent := [name for name in partners if name not in at]:
        raise DataError(
            f"Through an interaction, the effect of {price!r} depends on {joined(absent)}, and so does willingness to "
            f"pay. Say where to take it, as in at={{{absent[0]!r}: ...}}, or refit without the interaction."
        )
    # A column that is only added to the price leaves its slope alone, so any value serves.
    values = {name: [1.0] for each in attribute.uses for name in each.expression.variables}
    variables = open_table(values | {name: [value] for name, value in at.items()}, None).columns
    return attribute.of_line(screen_variables(variables, part.states(), ()))


def _as_matrix(draws: Draws, slopes: Slopes, price: str, rows: Ints) -> Any:
    """Sparse (rows, columns and the offset), of a price by which money can be valued."""
    matrix = slopes.matrix(rows, len(draws.coefficients.beta) + 1)
    if not abs(matrix).sum(axis=1).all():
        raise DataError(f"{price!r} has no effect at these values of the other columns, so it gives no value of money.")
    draws.require_one_sign(matrix, price)
    return matrix


def _in_money(draws: Draws, ratios: Quantity, reciprocal: Quantity, price: str, alpha: float, method: str) -> Floats:
    """(ratios, 4) their estimates, errors and limits. `reciprocal` is one over the price's coefficient."""
    if method == "delta":
        return ratios.table(draws.variance, alpha)
    errors = ratios.errors(draws.variance)
    if np.isinf(limits := fieller_limits(draws.variance, ratios, errors, reciprocal, alpha)).any():
        warnings.warn(
            f"The effect of {price!r} is too uncertain to be told from 0 at this level, so the data put no bounds "
            "on an amount in money.",
            StudyWarning,
            stacklevel=3,
        )
    return np.column_stack([ratios.values, errors, limits])


@contextmanager
def _naming(role: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In the {role}: {error}") from error


def _described(sets: ChoiceSets, code: int) -> str:
    return sets.labels.describe(np.argmax(sets.labels.codes == code))


def _paired(before: ChoiceSets, after: ChoiceSets) -> tuple[Ints, Ints]:
    """The sets that count, and where each is in the scenario."""
    assert before.weights is not None
    places, sets = places_among(before.labels.index(), after.labels.index()), np.flatnonzero(before.weights)
    is_empty, is_new = np.append(after.sizes, 0)[places[sets]] == 0, after.sizes > 0
    is_new[places[(places >= 0) & (before.sizes > 0)]] = False
    if is_empty.any() or is_new.any():
        lone = _described(before, sets[is_empty][0]) if is_empty.any() else _described(after, int(is_new.argmax()))
        raise DataError(
            f"The set with {lone} has no complete row in the {'scenario' if is_empty.any() else 'data'}, so its change "
            "in surplus is unknown. Give both tables the same choice sets, each with at least one alternative."
        )
    return sets, places[sets]


def _differ(a: Floats, b: Floats) -> Any:
    return np.abs(a - b) > CANCELS * np.maximum(np.abs(a), np.abs(b))


def _rows_differ(a: Any, b: Any) -> Any:
    """Of sparse matrices."""
    return (abs(a - b) > CANCELS * abs(a)).sum(axis=1) > 0


def _shared_within_sets(before: ChoiceSets, after: ChoiceSets, price: str) -> Iterator[str]:
    """The columns with no term of their own that no set varies, as a chooser's is in I(income * (mode == "air"))."""
    design = before.model.design
    alone = [design.covariates[term[0]] for term in design.model.terms if len(term) == 1]
    has_own_term = {each.expression.variables for each in (*alone, *design.offsets)}

    def is_shared(name: str, sets: ChoiceSets) -> bool:
        values = sets.table.columns[name].values
        return np.array_equal(values[sets.order], values[sets.first_rows].repeat(sets.sizes))

    for name in design.model.predictor_variables:
        if name != price and (name,) not in has_own_term and is_shared(name, before) and is_shared(name, after):
            yield name


def _require_same_zero(before: ChoiceSets, after: ChoiceSets, sets: Ints, places: Ints, price: str) -> None:
    """Choices tell only differences within a set, so the scenario may not move what the strata absorb."""
    model, pairs = before.model, ((before, sets), (after, places))
    rows = [each.first_rows[codes] for each, codes in pairs]
    traits = () if model.design.membership is None else model.design.membership.variables
    traits = tuple(name for name in traits if name in before.table.columns and name in after.table.columns)
    for name in dict.fromkeys([*chooser_variables(model.design), *traits, *_shared_within_sets(before, after, price)]):
        old, new = (each.table.columns[name].take(first) for (each, _), first in zip(pairs, rows, strict=True))
        if old.is_numeric and new.is_numeric:
            is_changed = _differ(old.values.astype(np.float64), new.values.astype(np.float64)).any()
        else:
            is_changed = not label_texts(pd.Index(old.to_pandas())).equals(label_texts(pd.Index(new.to_pandas())))
        if is_changed:
            raise DataError(
                f"The scenario changes {name!r}, which belongs to the chooser. Choices do not tell what that is worth. "
                "Give it the same values in both tables."
            )
    for direction in free_directions(model):
        (start, slack), (end, more_slack) = (
            along_direction(chosen_rows(each.columns, first), np.append(direction, 0.0), len(first))
            for (each, _), first in zip(pairs, rows, strict=True)
        )
        if (np.abs(end - start) > slack + more_slack).any():
            raise DataError(
                f"The scenario changes {model.design.names[np.flatnonzero(direction)[-1]]}, which has no finite "
                "estimate (see the summary), so the change has no value in money. Leave it as in the data, or refit "
                "without it."
            )


def _slopes_of_sets(attribute: Variable, sets: ChoiceSets) -> Any:
    """Sparse (sets, columns and the offset): the price's slopes, which a set's rows must share."""
    slopes, width = attribute.of_line(sets.rows), len(sets.columns)
    require_known(sets.model, slopes, sets.order, attribute.name)
    firsts = sets.first_rows.repeat(sets.sizes)
    if attribute.partners() and _rows_differ(slopes.matrix(sets.order, width), slopes.matrix(firsts, width)).any():
        raise DataError(
            f"The effect of {attribute.name!r} differs between a set's alternatives, through "
            f"{joined(attribute.partners())}, so money has no one value. Refit with one coefficient for it."
        )
    return _as_matrix(sets.draws, slopes, attribute.name, sets.first_rows)


def _log_sums(sets: ChoiceSets, price_slopes: Any, weights: Floats) -> Floats:
    """The rows of `add_surplus`'s quantities."""
    if sets.is_sparse:
        return SparseChances(sets, weights).log_sums(price_slopes)

    def add(rows: Any, piece: Ints, starts: Ints, b: Floats, sums: Floats) -> None:
        x = stacked(sets.columns, rows, starts[-1])
        add_surplus(x, padded(price_slopes[piece].toarray()), starts, weights[piece], b, work_for(starts, len(x)), sums)

    return sets.mean(add, 2, weights)
