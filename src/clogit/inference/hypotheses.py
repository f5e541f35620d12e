"""Hypotheses as users write them, and that of removing a term."""

import ast
import re
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from clogit.arrays import Floats
from clogit.engine.problem import coefficient_names
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.names import column_of
from clogit.inference.combinations import along
from clogit.messages import shown
from clogit.solve.solution import Coefficients


def term_constraints(coefficients: Coefficients, columns: Sequence[int]) -> Floats:
    """What removing these columns sets to 0: only as much of them as the other columns cannot stand in for."""
    constraints = np.zeros((len(columns), len(coefficients.beta)))
    constraints[range(len(columns)), list(columns)] = 1.0
    return identified_part(coefficients, constraints)


def identified_part(coefficients: Coefficients, constraints: Floats) -> Floats:
    """The combinations of these rows that no alias can change."""
    aliases = along(constraints, coefficients.aliases)
    aliases = aliases[:, aliases.any(axis=0)]
    if not aliases.size:
        return constraints
    basis = null_space((aliases / np.abs(aliases).max(axis=0)).T).T
    return np.asarray(np.where(np.abs(basis) < 1e-12, 0.0, basis) @ constraints)  # rounding, in rows of length 1


class Hypotheses(NamedTuple):
    """Row by row, weights @ beta = values."""

    labels: list[str]
    weights: Floats
    values: Floats

    def independent(self) -> "Hypotheses":
        """Without the rows that follow from earlier ones."""
        scales = np.abs(self.weights).max(axis=0)
        scaled = self.weights / np.where(scales > 0, scales, 1.0)
        kept: list[int] = []
        for row, label in enumerate(self.labels):
            if np.linalg.matrix_rank(scaled[[*kept, row]]) > len(kept):
                kept.append(row)
            elif np.linalg.matrix_rank(np.column_stack([scaled, self.values])[[*kept, row]]) > len(kept):
                raise DataError(f"'{label}' contradicts the hypotheses before it. Leave it out.")
        return Hypotheses([self.labels[row] for row in kept], self.weights[kept], self.values[kept])


def read_hypotheses(given: Any, design: Design) -> Hypotheses:
    """From text such as "a + b" or "a = 2*b", a mapping of term to weight, a vector, or a list of any of these.

    A term's name alone stands for each of its columns.
    """
    if not design.coefficient_names:
        raise DataError("The model has no covariates, so there is nothing to combine or test.")
    if isinstance(given, pd.DataFrame):
        given = given.to_dict("records")
    is_list = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "keys")
    given = list(given) if is_list else [given]
    if is_list and given and isinstance(given[0], Real):  # one vector of weights
        given = [given]
    rows = []
    for one in given:
        if not isinstance(one, str):
            rows.append(_read_weights(one, design))
        elif columns := design.coefficients_named(one):
            rows += [(design.coefficient_names[j] if len(columns) > 1 else one, _unit(design, j)) for j in columns]
        else:
            known = (*design.names, *design.terms, *design.variables)
            rows += _parse(one, design, list(dict.fromkeys([*coefficient_names(known, design.outcomes), *known])))
    if not rows:
        raise DataError(f'No combination was given. Name at least one, such as "{design.coefficient_names[0]}".')
    for label, row in rows:
        if not row[:-1].any() or not np.isfinite(row).all():
            raise DataError(f"'{label}' must give some term a weight other than 0, and all weights must be finite.")
    matrix = np.array([row for _, row in rows])
    return Hypotheses([label for label, _ in rows], matrix[:, :-1], 0.0 - matrix[:, -1])


def _unit(design: Design, column: int) -> Floats:
    """A row holds the columns' weights, followed by a constant."""
    row = np.zeros(len(design.coefficient_names) + 1)
    row[column] = 1.0
    return row


def _read_weights(given: Any, design: Design) -> tuple[str, Floats]:
    names, row = design.coefficient_names, np.zeros(len(design.coefficient_names) + 1)
    if hasattr(given, "keys"):
        pairs = [(column_of(design, name), weight) for name, weight in dict(given).items()]
    elif np.shape(given) == (len(names),):
        pairs = list(enumerate(given))
    else:
        raise DataError(
            f"A vector of weights needs one for each of the {len(names)} terms, not shape {np.shape(given)}."
        )
    for column, weight in pairs:
        if not isinstance(weight, Real | np.bool_):
            raise DataError(f"The weight of {names[column]!r} must be a number, not {shown(weight)}.")
        row[column] += weight
    parts = [name if weight == 1 else f"{weight:g}*{name}" for name, weight in zip(names, row, strict=False) if weight]
    return " + ".join(parts).replace("+ -", "- "), row


def _parse(text: str, design: Design, known: list[str]) -> list[tuple[str, Floats]]:
    """Commas separate hypotheses, and "a = b = 0" is two.

    Names are swapped for placeholders first, so they may hold any characters and are never evaluated.
    """
    choices, names = "|".join(map(re.escape, sorted(known, key=len, reverse=True))), design.coefficient_names
    name_pattern = rf"(?<![\w.])`?({choices})`?(?![\w.\[])"
    plain = re.sub(name_pattern, lambda found: f"_{known.index(found[1])}_", text)
    refusal = DataError(
        f"'{text}' is not a linear combination of the fit's terms. Write it like \"{names[0]} + 2*{names[-1]}\", with "
        f"the names in fit.params: {', '.join(names[:20])}{', ...' * (len(names) > 20)}."
    )
    if re.search(r"\b_\d+_\b", re.sub(name_pattern, " ", text)):  # it would pass for a placeholder
        raise refusal

    def weights(node: ast.expr) -> Floats:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return np.asarray(number * _unit(design, -1))
            case ast.Name(id=name) if re.fullmatch(r"_\d+_", name):
                return _unit(design, column_of(design, known[int(name.strip("_"))]))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -weights(operand) if isinstance(sign, ast.USub) else weights(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                a, b = weights(left), weights(right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return a + b if isinstance(operator, ast.Add) else a - b
                if isinstance(operator, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return np.asarray(a * b[-1] if a[:-1].any() else b * a[-1])
                if isinstance(operator, ast.Div) and not b[:-1].any() and b[-1]:
                    return np.asarray(a / b[-1])
        raise refusal

    rows = []
    for hypothesis in plain.split(","):
        sides = re.split("==?", hypothesis)
        try:
            values = [weights(ast.parse(side.strip(), mode="eval").body) for side in sides]
        except SyntaxError:
            raise refusal from None
        words = [re.sub(r"\b_(\d+)_\b", lambda found: known[int(found[1])], side).strip() for side in sides]
        equations = [(f"{word} = {words[-1]}", value - values[-1]) for word, value in zip(words, values, strict=True)]
        rows += equations[:-1] or [(words[0], values[0])]
    return [(text, rows[0][1])] if len(rows) == 1 else rows
