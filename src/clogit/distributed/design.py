"""Levels, knots and scales from all the rows, or the refusal of a term that needs them all in one place."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clogit.distributed import evidence
from clogit.distributed.evidence import PartitionProbe, ValueCounts
from clogit.distributed.keys import without_categories
from clogit.distributed.partitions import ColumnRoles, Partitions, inspect_partitions
from clogit.distributed.regroup import regroup
from clogit.distributed.tasks import Runner, combined, task
from clogit.engine.columns import MAX_COLUMNS
from clogit.errors import DataError
from clogit.formula.covariates import (
    Covariate,
    Rows,
    calculate,
    curved_variable,
    learn_covariate,
    same_values,
    values_at,
)
from clogit.formula.design import Design, empty_design, lay_out, unaccompanied
from clogit.formula.evaluation import State
from clogit.formula.expressions import Expression, bare_column
from clogit.formula.lags import is_crossbasis, unlagged
from clogit.formula.outcomes import distinct_outcomes
from clogit.formula.references import LevelSupport, is_constant_within, with_informed_reference
from clogit.formula.transforms import Spread, spread_of
from clogit.messages import rows_at
from clogit.sample.screening import screen
from clogit.sample.source import value_of

_BLIND_TO_COUNTS = ("cr", "cs", "cc")  # formulaic's splines, which cannot learn from a tally


TransformState: TypeAlias = dict[str, dict[str, Any]]  # what a term's transforms learn from all the data


def with_outcome_levels(runner: Runner, partitions: Partitions, roles: ColumnRoles) -> ColumnRoles:
    """Learn the levels of an outcome that has several, from a row of each."""
    if not roles.options.family.has_outcomes:
        return roles
    look = partial(_row_of_each_outcome, roles)
    frame = pd.concat(runner.results([task("levels", look, frame) for frame in partitions.frames], "Finding outcomes"))
    return replace(roles, outcome_coding=roles.source(frame).with_outcome_levels().outcome_coding)


def _row_of_each_outcome(roles: ColumnRoles, frame: pd.DataFrame) -> pd.DataFrame:
    with rows_at(frame.index):
        distinct, rows = distinct_outcomes(roles.source(frame).outcome_in_subset, roles.model.outcome.name)
    return frame.iloc[rows[np.unique(distinct.codes, return_index=True)[1]]]


def with_roles_calculated(runner: Runner, partitions: Partitions, roles: ColumnRoles) -> tuple[Partitions, ColumnRoles]:
    """Make columns of an outcome or strata that the formula calculates, before any row moves."""
    model = roles.model
    calculated = [each for each in (model.outcome, *model.strata) if each.code is not None]
    if not calculated:
        return partitions, roles
    look = partial(_probe_roles, calculated, roles)
    found = runner.results([task("witness", look, frame) for frame in partitions.frames], "Checking")
    for expression in calculated:
        _require_row_wise(expression, [each[expression] for each in found], {})
    frames = [task("calculate", partial(_with_roles, calculated, roles), frame) for frame in partitions.frames]
    strata = tuple(bare_column(each.name) for each in model.strata)
    plain = replace(roles, model=replace(model, outcome=bare_column(model.outcome.name), strata=strata))
    outlines = partitions.outlines if strata == model.strata else inspect_partitions(runner, frames, plain)[1]
    return partitions._replace(frames=frames, outlines=outlines), plain


def _probe_roles(
    calculated: list[Expression], roles: ColumnRoles, frame: pd.DataFrame
) -> dict[Expression, PartitionProbe]:
    columns, found = roles.table(frame).columns, {}
    for expression in calculated:
        with rows_at(frame.index):
            calculation = calculate(expression, Rows(columns, None), State())
            rows = Rows(columns, calculation.missing, calculations={expression: calculation})
            found[expression] = evidence.probe(expression, frame, rows, None)
    return found


def _with_roles(calculated: list[Expression], roles: ColumnRoles, frame: pd.DataFrame) -> pd.DataFrame:
    table, result = roles.table(frame), frame.copy(deep=False)
    for expression in calculated:
        with rows_at(frame.index):
            column = value_of(expression, table)
        values = without_categories(pd.Series(column.to_pandas(), frame.index))
        result[expression.name] = values if column.gaps is None else values.mask(column.gaps)
    return result


def learn_remote_design(runner: Runner, partitions: Partitions, roles: ColumnRoles) -> Design:
    """The design that a local fit would have. A sum of numeric columns needs no look at the rows."""
    model = roles.model
    expressions = dict.fromkeys((*model.covariates.values(), *model.offsets))
    unknown = [each for each in expressions if each.code is not None or each.name not in partitions.numeric]
    learning = [each for each in unknown if evidence.transforms_in(each.code) or is_crossbasis(each)]
    states_by_term, spreads = _transform_states(runner, partitions, roles, learning)
    covariates = {each: Covariate(each, is_logical=each.name in partitions.logical) for each in expressions}
    if unknown:
        look = partial(_probes, roles, {expression: states_by_term.get(expression, {}) for expression in unknown})
        found = runner.results([task("witness", look, frame) for frame in partitions.frames], "Finding levels")
        if not any(each[unknown[0]].is_kept.any() for each in found):  # which the account will explain
            return empty_design(model)
        for expression in unknown:
            probes = [each[expression] for each in found]
            covariates[expression] = _learn(expression, probes, states_by_term.get(expression, {}))
            if (state := covariates[expression].state) is not None:
                state.spread = spreads.get(expression)
    offsets = tuple(covariates[expression] for expression in model.offsets)
    for offset in offsets:
        if len(offset.suffixes) > 1:
            raise DataError(f"offset({offset.expression.name}) must be one column of numbers. Convert it first.")
    by_name = {name: covariates[each] for name, each in model.covariates.items()}
    states = {expression: covariates[expression].state_for_new_data() for expression in model.calculated}
    constant = _constant(runner, partitions, roles, states, [by_name[name] for name in unaccompanied(model, by_name)])
    return lay_out(model, by_name, offsets, MAX_COLUMNS, 0, constant)


def _constant(
    runner: Runner,
    partitions: Partitions,
    roles: ColumnRoles,
    states: Mapping[Expression, State],
    covariates: Sequence[Covariate],
) -> frozenset[str]:
    """Those of the covariates that are constant within strata. It takes a pass over whole strata, if there are any."""
    if not covariates:
        return frozenset()
    width = len(roles.values) + len(roles.labels)
    pieces = regroup(runner, partitions.frames, partitions.outlines, roles.model.label_columns, width)
    look = partial(_constant_in, roles, states, covariates)
    return frozenset.intersection(*runner.results([task("vary", look, piece) for piece in pieces], "Checking"))


def _constant_in(
    roles: ColumnRoles, states: Mapping[Expression, State], covariates: Sequence[Covariate], frame: pd.DataFrame
) -> frozenset[str]:
    with rows_at(frame.index):
        screened = screen(roles.source(frame), states)
        rows, strata = screened.rows(), screened.response().strata
        return frozenset(each.expression.name for each in covariates if is_constant_within(each.values(rows), strata))


def with_informed_references(design: Design, supports: Mapping[str, Sequence[LevelSupport]]) -> Design:
    """The same design, or a new one if the standings of a factor's levels in all the strata move its reference."""
    model, covariates = design.model, dict(design.covariates)
    for name, by_level in supports.items():
        is_term = (name,) in model.terms
        covariates[name] = with_informed_reference(covariates[name], by_level.__getitem__, is_term=is_term)
    if all(covariates[name] is design.covariates[name] for name in supports):
        return design
    informed = lay_out(model, covariates, design.offsets, MAX_COLUMNS, 0, design.constant)
    return replace(informed, outcome_coding=design.outcome_coding)


def _probes(
    roles: ColumnRoles, states_by_term: Mapping[Expression, TransformState], frame: pd.DataFrame
) -> dict[Expression, PartitionProbe]:
    states = {each: State(copy.deepcopy(states_by_term[each])) for each in roles.model.calculated}
    with rows_at(frame.index):
        rows = screen(roles.source(frame), states).rows()
        return {each: evidence.probe(each, frame, rows, MAX_COLUMNS) for each in states_by_term}


def _value_counts(
    roles: ColumnRoles, expressions: Sequence[Expression], frame: pd.DataFrame
) -> dict[Expression, ValueCounts]:
    """Nothing, if no row of the partition stands for anybody."""
    with rows_at(frame.index):
        screened = screen(roles.source(frame), {})
    rows = screened.written_out()
    counted = slice(None) if rows.kept is None else rows.kept
    everyone = np.ones(len(frame)) if rows.individuals is None else rows.individuals
    individuals = np.column_stack([everyone, screened.cases_and_controls()])[counted]
    if not len(individuals):
        return {}
    return {
        each: evidence.count_values(same_day, frame[list(same_day.variables)].iloc[counted], individuals)
        for each, same_day in zip(expressions, map(unlagged, expressions), strict=True)
    }


def _transform_states(
    runner: Runner, partitions: Partitions, roles: ColumnRoles, expressions: Sequence[Expression]
) -> tuple[dict[Expression, TransformState], dict[Expression, Spread | None]]:
    """What the terms learn, and the spread of each curve's variable, unless it has too many values to gather."""
    if not expressions:
        return {}, {}
    for expression in expressions:
        for call in evidence.transforms_in(expression.code):
            name, settings = call.function, call.parts[2:]
            learns = any(each.kind != "keyword" or each.value in ("df", "constraints") for each in settings)
            if name in _BLIND_TO_COUNTS and learns:
                raise DataError(
                    f"{expression.name} cannot be learnt from a Dask frame. Give {name}() knots= and no df or "
                    "constraints, or use ns()."
                )
    look = partial(_value_counts, roles, expressions)
    by_term = runner.result(combined([task("tally", look, frame) for frame in partitions.frames], _joint_counts))
    states = {expression: _transform_state(unlagged(expression), counts) for expression, counts in by_term.items()}
    return states, {expression: _spread(expression, counts) for expression, counts in by_term.items()}


def _spread(expression: Expression, counts: ValueCounts) -> Spread | None:
    if (variable := curved_variable(expression)) is None or counts.distinct is None:
        return None
    rows = evidence.as_rows(counts.distinct, counts.individuals)
    return spread_of(rows.columns[variable], rows.individuals)


def _joint_counts(a: dict[Expression, ValueCounts], b: dict[Expression, ValueCounts]) -> dict[Expression, ValueCounts]:
    return {each: evidence.joint_counts(a[each], b[each]) for each in a} if a and b else a or b


def _transform_state(expression: Expression, counts: ValueCounts) -> TransformState:
    rows = counts.ends if counts.distinct is None else counts.distinct
    individuals = np.ones((len(rows), 3)) if counts.individuals is None else counts.individuals
    state = evidence.calculate_in(rows, expression, State(), individuals).state
    if counts.distinct is None and not _needs_only_ranges(expression, rows, state):
        raise DataError(
            f"{expression.name} needs means or quantiles of more than {evidence.MAX_DISTINCT:,} distinct values, "
            "which a Dask fit does not gather. Give the numbers, as in ns(x, knots=[20, 40]), scale(x, 50, 10) or "
            "poly(x, 2, raw=True), or round the variable."
        )
    return state.learnt


def _needs_only_ranges(expression: Expression, ends: pd.DataFrame, state: State) -> bool:
    """A mean or a quantile cannot come out the same when the rows' counts are unknown."""
    if not all(map(evidence.plain_argument, evidence.transforms_in(expression.code))):
        return False
    try:
        blind = evidence.calculate_in(ends, expression, State(), np.full((len(ends), 3), np.nan)).state
    except DataError:
        return False
    return evidence.digest(blind) == evidence.digest(state)


def _learn(expression: Expression, probes: Sequence[PartitionProbe], learnt: TransformState) -> Covariate:
    _require_row_wise(expression, probes, learnt)
    filled = [each for each in probes if len(each.rows)]
    frame = pd.concat([each.rows for each in filled])
    rows = replace(evidence.as_rows(frame), dropped=~np.concatenate([each.is_kept for each in filled]))
    if expression.code is not None:
        calculation = evidence.calculate_in(frame, expression, State(copy.deepcopy(learnt)))
        rows = replace(rows, calculations={expression: calculation})
    with rows_at(frame.index):
        covariate, _ = learn_covariate(expression, rows, MAX_COLUMNS)
    if not covariate.portable:
        raise _mixes_rows(expression)
    return covariate


def _require_row_wise(expression: Expression, probes: Sequence[PartitionProbe], learnt: TransformState) -> None:
    """The probes, put together in reverse, must get the values that they had in their own partitions."""
    filled = [each for each in probes if len(each.rows)]
    if expression.code is None or not filled:
        return
    rows = pd.concat([each.rows for each in filled]).iloc[::-1]
    before = pd.concat([each.values for each in filled]).iloc[::-1]
    after = evidence.calculate_in(rows, expression, State(copy.deepcopy(learnt)))
    memories = {each.memory for each in probes if len(each.rows) or each.memory != evidence.digest(State())}
    if memories != {evidence.digest(after.state)} or not same_values(before, values_at(after.result, slice(None))):
        raise _mixes_rows(expression)


def _mixes_rows(expression: Expression) -> DataError:
    return DataError(
        f"{expression.name} depends on other rows, which in a Dask frame lie in other partitions. Write the number "
        "into the formula, as in I(x - 50) for I(x - x.mean()), or make the term a column of the frame."
    )
