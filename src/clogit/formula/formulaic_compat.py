"""Every use of formulaic's private names, which is why its version has a ceiling. It is slow to import."""

from __future__ import annotations

from typing import Any, TypeAlias

import pandas as pd

Term: TypeAlias = tuple[str, ...]


Product: TypeAlias = tuple[tuple[str, bool], ...]  # covariates, each with whether it drops its reference level


def scoped_products(terms: list[Term], factors: frozenset[str]) -> list[tuple[Product, ...]]:
    """For each term, the products of full and reduced codings that span it beside the earlier terms."""
    from formulaic import SimpleFormula
    from formulaic.parser import types

    slots = {name: f"v{j}" for j, name in enumerate(dict.fromkeys(name for term in terms for name in term))}
    names = {slot: name for name, slot in slots.items()}
    frame = pd.DataFrame({slots[name]: pd.Categorical([0, 1]) if name in factors else [0.0, 1.0] for name in slots})
    intercept = types.Term([types.Factor("1", eval_method="literal")])
    stand_ins = [types.Term([types.Factor(slots[name], eval_method="lookup") for name in term]) for term in terms]
    formula = SimpleFormula([intercept, *stand_ins], _ordering="none")
    structure = formula.get_model_matrix(frame, context={}, output="numpy").model_spec.structure
    return [
        tuple(tuple((names[each.factor.expr], each.reduced) for each in scoped.factors) for scoped in term.scoped_terms)
        for term in structure[1:]
    ]


def spline_basis(name: str, *arguments: Any, **options: Any) -> dict[int, Any]:
    """One of its splines, by column. Given all the knots and both bounds, it learns nothing from the values."""
    from formulaic.transforms import TRANSFORMS

    transform: Any = TRANSFORMS[name]
    return dict(transform(*arguments, **{"_state": {}} | options).items())


def cubic_spline_settings(name: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """The knots that one of its cubic splines chooses, with both bounds, and the matrix of its constraints or None."""
    state: dict[str, Any] = {}
    spline_basis(name, *arguments, **options, _state=state)
    constraints = None if state["constraints"] is None else state["constraints"].astype(float).tolist()
    return {"knots": state["knots"], "constraints": constraints}


def has_base(treatment: Any) -> bool:
    """Whether a treatment contrast names its reference level."""
    from formulaic.utils.sentinels import UNSET

    return treatment.base is not UNSET
