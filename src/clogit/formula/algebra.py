"""The algebra of terms, which formulaic does on stand-ins: it never sees the user's names or rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, TypeAlias

from clogit.errors import DataError
from clogit.formula.expressions import Expression
from clogit.formula.formulaic_compat import Product, Term, scoped_products

Token: TypeAlias = Expression | str

MAX_PRODUCTS = 50_000
MAX_CROSSED_FACTORS = 10  # one more gives over 2,000 columns, even with two levels each
POWERS = ("^", "**")


def expand_product(tokens: Sequence[Token], dot: Sequence[Expression]) -> list[Term]:
    """The terms of one summand, such as `a*b` or `(a + b + c)^2`."""
    text = "".join(_spelling(token) for token in tokens)
    _check_grammar(tokens)
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    slots: dict[Expression, int] = {}

    def stand_in(token: Token) -> str:
        if isinstance(token, Expression):
            return f"v{slots.setdefault(token, len(slots))}"
        return f"({_balanced_sum([stand_in(column) for column in dot])})" if token == "." else token

    skeleton = " ".join(map(stand_in, tokens))
    parser = DefaultFormulaParser(include_intercept=False)
    try:
        _check_size(parser.get_ast(skeleton), text, [each.spelling for each in slots])
        terms = parser.get_terms(skeleton).root
    except RecursionError as error:
        raise DataError(f"{text[:200]} has too many terms within one pair of brackets. Split it in parts.") from error
    except (FormulaicError, AttributeError, TypeError) as error:
        raise DataError(f"Cannot read {text[:200]} in the formula. Each operator needs a term on each side.") from error
    names = [each.name for each in slots]
    return [tuple(names[int(factor.expr[1:])] for factor in term.factors) for term in terms]


def _spelling(token: Token) -> str:
    if isinstance(token, str):
        return f" {token} " if token in "+-" else token
    return token.spelling


def _balanced_sum(names: list[str]) -> str:
    """A sum in nested halves, which formulaic adds up in n log n steps, not n squared."""
    if len(names) <= 8:
        return " + ".join(names)
    return f"({_balanced_sum(names[: len(names) // 2])}) + ({_balanced_sum(names[len(names) // 2 :])})"


def _check_grammar(tokens: Sequence[Token]) -> None:
    if len(tokens) == 3 and isinstance(tokens[0], Expression) and tokens[0] == tokens[2]:
        name = _spelling(tokens[0])
        raise DataError(f"In a formula, {name}{tokens[1]}{name} is just {name}. For its square, write I({name}**2).")
    for before, token in pairwise(["+", *tokens]):
        if isinstance(before, Expression) and isinstance(token, Expression):
            raise DataError(
                f"The formula has no operator between {before.name} and {token.name}. Add a +, or write "
                f"`{before.name} {token.name}` in backticks if that is a column's name."
            )
        is_number = isinstance(token, str) and token[-1].isdigit()
        if is_number and not (before in POWERS and str(token).isdigit() and 0 < int(str(token)) < 100):
            text = "".join(map(_spelling, tokens))
            raise DataError(
                f"In a formula, operators combine terms, so {text} is not arithmetic. Write I({text}) to calculate "
                "it, or put the name in backticks if it is a column's."
            )


def _check_size(tree: Any, text: str, names: list[str]) -> None:
    """Count the products that an expansion would form, and refuse the power of a single term, which is that term."""
    nodes = [tree]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    sizes: dict[int, int] = {}
    for node in reversed(nodes):
        parts = [sizes[id(part)] for part in getattr(node, "args", ())]
        symbol = node.operator.symbol if parts else ""
        if symbol in POWERS and parts[0] == 1:
            base = node.args[0]
            name = "x" if hasattr(base, "args") else names[int(base.token[1:])]
            raise DataError(
                f"In a formula, {symbol} crosses terms, so {text} would not be a power. "
                f"Write I({name}**{node.args[1]})."
            )
        size = max(sum(parts), 1)
        if symbol in POWERS:
            size = parts[0] ** int(node.args[1].token)
        elif symbol in ("*", ":"):
            size = parts[0] * parts[1] + (size if symbol == "*" else 0)
        if size > MAX_PRODUCTS:
            raise DataError(f"{text[:200]} expands to over {MAX_PRODUCTS:,} products. Name the interactions you need.")
        sizes[id(node)] = size


def unspanned_margins(terms: Sequence[Term], categorical: frozenset[str]) -> list[tuple[Term, str]]:
    """Each interaction, with each factor in it whose partners' own effect is in no earlier term."""
    found: list[tuple[Term, str]] = []
    earlier: set[frozenset[str]] = set()
    for term in terms if categorical else ():
        for name in term if len(term) > 1 else ():
            if name in categorical and (margin := frozenset(term) - {name}) not in earlier:
                spanning = (margin <= other and other - margin <= categorical for other in earlier)
                found += [] if any(spanning) else [(term, name)]
        earlier.add(frozenset(term))
    return found


def with_absorbed(terms: tuple[Term, ...], categorical: frozenset[str], constant: frozenset[str]) -> tuple[Term, ...]:
    """The terms, with the margins that the strata absorb: `income` before `alt:income`, if it is constant in each."""
    if not constant:
        return terms
    margins = (
        tuple(name for name in term if name in constant) for term in terms if set(term) - constant <= categorical
    )
    distinct = {frozenset(term): term for term in (*filter(None, margins), *terms)}
    extra = distinct.keys() - map(frozenset, terms)
    return tuple(sorted((*(term for key, term in distinct.items() if key in extra), *terms), key=len))


def refuse_ambiguous_coding(
    terms: Sequence[Term], factors: frozenset[str], logical: frozenset[str], fitted: Sequence[Term], place: str
) -> None:
    """Refuse an interaction to which R would give other columns. `terms` are those `fitted` and those absorbed."""
    for term, name in unspanned_margins(terms, factors | logical):
        if term not in fitted:
            continue
        partners = [other for other in term if other != name]
        text, margin = ":".join(term), ":".join(partners)
        if name in logical:
            raise DataError(
                f"{text} is in {place} without {margin}, and {name} is true or false, so R would fit an effect of "
                f"{margin} for each. Add {margin}, or write {':'.join([*partners, f'C({name})'])}, for that. For an "
                f"effect only where it is true, write {':'.join([*partners, f'as.numeric({name})'])}."
            )
        if wider := next((other for other in fitted[: fitted.index(term)] if set(partners) <= set(other)), None):
            raise DataError(
                f"{text} follows {':'.join(wider)} in {place} without {margin}, so R would leave out the first "
                f"level of {name}. Add {margin} to {place}, to fit every level."
            )


def coded_terms(
    terms: tuple[Term, ...],
    brackets: Sequence[tuple[Term, ...]],
    factors: frozenset[str],
    logical: frozenset[str],
    spanning: frozenset[str],
    constant: frozenset[str],
) -> dict[Term, tuple[Product, ...]]:
    """The products that each of the model's terms contributes.

    Each bracket of random terms is coded on its own, as in lme4, so `(x:f | animal)` has a slope for every level of `f`
    whatever the fixed terms are. A random coefficient's mean is a coefficient of the model, so the other terms add only
    what the brackets do not span. A term with nothing to add, such as `x` here, is left out.

    Args:
        terms: All the model's, random ones included.
        brackets: The terms of each bracket.
        factors: The covariates that are factors.
        logical: Those that are true or false.
        spanning: Those whose columns add up to a constant.
        constant: Those that the strata absorb.
    """
    spanned = []
    for fitted in (*brackets, terms):
        spanned.append(with_absorbed(fitted, factors | logical, constant))
        place = "a bracket of random terms" if len(spanned) <= len(brackets) else "the model"
        refuse_ambiguous_coding(spanned[-1], factors, logical, fitted, place)
    spelling = {frozenset(term): term for term in chain(*spanned)}
    products = full_rank_products(tuple(spelling.values()), spanning)
    for bracket, alone in zip(brackets, spanned, strict=False):
        own = full_rank_products(alone, spanning)
        if shared := [":".join(term) for term in bracket if _as_sets(products[term]) != _as_sets(own[term])]:
            raise DataError(
                f"The random term {shared[0]} shares an effect with another bracket, as x does with x:f, where each "
                "level of f has its own slope of x. Keep one of the two terms, or put both in one bracket, as in "
                "(x + x:f | animal), for the reference level's slope and the differences from it."
            )
    return {term: products[term] for term in terms if products[term]}


def _as_sets(products: Sequence[Product]) -> set[frozenset[tuple[str, bool]]]:
    return set(map(frozenset, products))


@lru_cache(maxsize=256)
def full_rank_products(terms: tuple[Term, ...], factors: frozenset[str]) -> dict[Term, tuple[Product, ...]]:
    """For each term, the products that span it without overlapping earlier terms or the intercept."""
    products: dict[Term, tuple[Product, ...]] = {
        term: (tuple((name, name in factors) for name in term),) for term in terms
    }
    crossed = [term for term in terms if len(term) > 1 and factors.intersection(term)]
    if crossed:
        involved = {name for term in crossed for name in term}
        related = [term for term in terms if involved.issuperset(term)]
        widest = max(related, key=lambda term: len(factors.intersection(term)))
        if len(factors.intersection(widest)) > MAX_CROSSED_FACTORS:
            raise DataError(
                f"{':'.join(widest)} crosses more than {MAX_CROSSED_FACTORS} factors. Use fewer in one term."
            )
        products |= zip(related, scoped_products(related, factors), strict=True)
    return products
