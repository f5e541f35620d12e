"""A Stata or SPSS column with value labels is both numbers and a factor. How the formula uses it says which."""

from dataclasses import replace

from clogit.errors import DataError
from clogit.formula.expressions import Expression
from clogit.formula.functions import FACTOR_MAKERS
from clogit.formula.parser import Model, labels_of
from clogit.formula.text_levels import text_uses
from clogit.io.columns import Column
from clogit.io.frames import Table


def as_the_model_uses(table: Table, model: Model) -> Table:
    """The table with one spelling for each level of its text, and with one reading of each labelled column.

    A labelled column is a factor where it is a term, and its codes in a calculation.
    """
    columns, others = dict(table.columns), dict(table.other_readings)
    columns |= {name: _reading(name, columns[name], other, model) for name, other in others.items()}
    if not others and all(column.levels is None for column in columns.values()):
        return table
    for use in text_uses(model):
        if (given := columns.get(use.name)) is not None and given.levels is not None:
            columns[use.name] = use.tidied(given, keeps_case=table.keeps_case)
            if columns[use.name] is not given:
                others[use.name] = given
    return replace(table, columns=columns, other_readings=others)


def _reading(name: str, usual: Column, other: Column, model: Model) -> Column:
    numbers, factor = (usual, other) if usual.is_numeric else (other, usual)
    calculated = [each for each in (model.outcome, *labels_of(model)) if each.code is not None]
    uses = [each for each in (*model.covariates.values(), *model.offsets, *calculated) if name in each.variables]
    labels = set(factor.level_values())
    by_label = [each for each in uses if not labels.isdisjoint(_constants(each))]
    by_code = [each for each in uses if each in model.offsets or not (each in by_label or _is_whole(each))]
    if not by_code:
        return factor if uses else usual
    if len(by_code) == len(uses) or (usual.is_numeric and not by_label):  # for 0 and 1 the two readings agree
        return numbers
    as_factor = next(each for each in (*by_label, *uses) if each not in by_code)
    raise DataError(
        f"Column {name!r} has value labels, and the formula uses it both as a factor ({as_factor.name}) and as a "
        f"number ({by_code[0].name}). Compare it with a label, as in {name} == {factor.level_values()[0]!r}, or pass "
        "--value-labels codes (in Python, file_options=FileOptions(value_labels='codes'))."
    )


def _constants(expression: Expression) -> set[object]:
    return {node.value for node in expression.code.walk() if node.kind == "constant"} if expression.code else set()


def _is_whole(expression: Expression) -> bool:
    """Whether it is a bare column, or a factor made of one."""
    code = expression.code
    while code is not None and code.function in FACTOR_MAKERS and len(code.parts) > 1:
        code = code.parts[1]
    return code is None or code.kind == "column"
