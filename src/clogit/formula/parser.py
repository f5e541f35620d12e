"""From a formula's text to its outcome, strata, offsets and terms. Sums are read here, and products in `algebra`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

from clogit.errors import DataError
from clogit.formula.algebra import Token, expand_product
from clogit.formula.expressions import (
    ACCESSOR,
    LETTER,
    STRING,
    Expression,
    Level,
    bare_column,
    expression_of,
    parse_arguments,
    parse_expression,
)
from clogit.formula.formulaic_compat import Term
from clogit.messages import CROSSED, WIDE_DATA, in_formula, joined

MAX_FORMULA_LENGTH = 1_000_000
EXAMPLE = '"case ~ dose + strata(set)"'
TOKEN = re.compile(rf"\s*(?:(?P<name>{LETTER}+)(?P<call>\s*[(\[])?|`(?P<quoted>[^`]+)`|(?P<sign>\*\*|%in%|\S))")
BRACKET = re.compile(rf"{STRING}|`[^`]*`|(?P<open>[(\[{{])|(?P<close>[)\]}}])")
TRAILER = re.compile(rf"(?:\.{LETTER}+)?[(\[]|\.{LETTER}+")
NUMBER = re.compile(r"(?:\d++\.?\d*+|\.\d+)(?:e\d+)?")
OPERATORS = {"~", "+", "-", "*", ":", "/", "^", "**", "(", ")", ".", "|"}
AS_FACTOR = ("C", "factor", "as.factor")
ROLES = re.compile(r"(strata|offset|cluster|absorb)\s*\(")
PACKAGES = ("base", "stats", "splines", "survival")
ASIDE = re.compile(
    rf"{STRING}|`[^`]*`|(?P<stata>(?<={LETTER})##?(?={LETTER}))|(?P<comment>#.*)|(?<!{LETTER})(?P<package>[A-Za-z][\w.]*)::"
)


@dataclass(frozen=True)
class RandomTerms:
    """Terms whose coefficients vary between groups: together for `|`, and independently for `||`."""

    terms: tuple[Term, ...]
    is_correlated: bool


@dataclass(frozen=True, eq=False)
class Model:
    """A formula with its terms written out.

    Attributes:
        text: The formula as it was given.
        outcome: The left-hand side.
        strata: The arguments of every `strata()`. With none, the whole table is one stratum.
        offsets: The argument of every `offset()`.
        terms: Main effects, then interactions, each as the names of its covariates.
        covariates: What those names stand for.
        cluster: The column in `cluster()`, if there is one.
        random: The terms of each bracket such as `(a + b | animal)`.
        group_columns: The columns after those brackets' bars, whose combinations are the groups.
        absorbed: The arguments of each `absorb()`, whose combinations are its levels.
    """

    text: str | None
    outcome: Expression
    strata: tuple[Expression, ...]
    offsets: tuple[Expression, ...]
    terms: tuple[Term, ...]
    covariates: dict[str, Expression]
    cluster: str | None = None
    random: tuple[RandomTerms, ...] = ()
    group_columns: tuple[str, ...] = ()
    absorbed: tuple[tuple[Expression, ...], ...] = ()

    @property
    def group(self) -> str | None:
        """The name of the grouping factor, such as `animal` or `animal:year`."""
        return ":".join(self.group_columns) or None

    @cached_property
    def calculated(self) -> tuple[Expression, ...]:
        """The covariates and offsets that are not bare columns."""
        return tuple(dict.fromkeys(each for each in (*self.covariates.values(), *self.offsets) if each.code))

    @cached_property
    def only_in_code(self) -> frozenset[str]:
        """The columns that those use, and that are not covariates or offsets themselves."""
        bare = (each.name for each in (*self.covariates.values(), *self.offsets) if each.code is None)
        return frozenset(variables_of(*self.calculated)).difference(bare)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that the covariates use."""
        return variables_of(*self.covariates.values())

    @cached_property
    def predictor_variables(self) -> tuple[str, ...]:
        """The columns that the covariates and offsets use."""
        return variables_of(*self.covariates.values(), *self.offsets)

    @cached_property
    def label_columns(self) -> tuple[str, ...]:
        """The columns that label strata or absorbed levels as they stand."""
        return variables_of(*(each for each in labels_of(self) if each.code is None))

    @cached_property
    def value_columns(self) -> tuple[str, ...]:
        """The columns that are needed for their values."""
        computed_labels = [each for each in labels_of(self) if each.code is not None]
        return variables_of(self.outcome, *self.covariates.values(), *self.offsets, *computed_labels)


def labels_of(formula: Model | ParsedFormula) -> tuple[Expression, ...]:
    """The arguments of every `strata()` and `absorb()`."""
    return (*formula.strata, *(each for crossed in formula.absorbed for each in crossed))


def variables_of(*expressions: Expression) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable for expression in expressions for variable in expression.variables))


@dataclass(frozen=True)
class Summand:
    """What stands between two top-level signs."""

    removed: bool
    tokens: tuple[Token, ...]


@dataclass(frozen=True)
class Bar:
    """A bracket such as `(a + b | animal)`, before its terms are written out."""

    summands: tuple[Summand, ...]
    is_correlated: bool
    group_columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ParsedFormula:
    """A formula as far as it can be read without the data's column names."""

    text: str
    outcome: Expression
    strata: tuple[Expression, ...]
    offsets: tuple[Expression, ...]
    summands: tuple[Summand, ...]
    cluster: str | None
    bars: tuple[Bar, ...] = ()
    absorbed: tuple[tuple[Expression, ...], ...] = ()
    omits_intercept: bool = False

    @property
    def group_columns(self) -> tuple[str, ...]:
        return self.bars[0].group_columns if self.bars else ()

    @property
    def group(self) -> str | None:
        return ":".join(self.group_columns) or None

    @cached_property
    def _all_summands(self) -> tuple[Summand, ...]:
        return (*self.summands, *(summand for bar in self.bars for summand in bar.summands))

    @cached_property
    def has_dot(self) -> bool:
        return any("." in summand.tokens for summand in self._all_summands)

    @cached_property
    def named(self) -> tuple[str, ...]:
        """The columns that the terms mention, even to remove them."""
        return variables_of(*self.expressions())

    def expressions(self) -> Iterator[Expression]:
        """The columns and calculations that the terms mention, even to remove them."""
        return (token for summand in self._all_summands for token in summand.tokens if isinstance(token, Expression))


def parse_formula(text: str) -> ParsedFormula:
    """Read a formula, or say what is wrong with it."""
    if not isinstance(text, str):
        raise DataError(f"The formula must be text, such as {EXAMPLE}, not a {type(text).__name__}.")
    if len(text) > MAX_FORMULA_LENGTH:
        raise DataError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_FORMULA_LENGTH:,}. "
            "Write . for all the other columns."
        )
    return _parse_formula(text)


def parse_covariate(text: str) -> Expression:
    """Read one column or calculation that stands outside a formula."""
    code = ASIDE.sub(_without_aside, text).strip()
    return parse_expression(code[1:-1] if code.startswith("{") and code.endswith("}") else code)


@lru_cache(maxsize=256)
def _parse_formula(text: str) -> ParsedFormula:
    tokens = list(_tokens(ASIDE.sub(_without_aside, text)))
    if tokens.count("~") != 1 or tokens[0] == "~":
        raise DataError(f"The formula needs an outcome, one ~ and then its terms, as in {EXAMPLE}.")
    if tokens[1] != "~" or not isinstance(tokens[0], Expression):
        raise _bad_outcome(text)
    roles: dict[str, dict[Expression, None]] = {"strata": {}, "offset": {}, "cluster": {}}
    absorbed: dict[frozenset[Expression], tuple[Expression, ...]] = {}
    summands, bars = [], []
    for summand in _summands(tokens[2:]):
        if "|" in summand.tokens:
            bars.append(_bar(summand))
            continue
        calls = [token for token in summand.tokens if isinstance(token, str) and ROLES.match(token)]
        if not calls:
            summands.append(summand)
            continue
        role, arguments = _role(calls[0], summand)
        if role == "absorb":
            absorbed.setdefault(frozenset(arguments), tuple(dict.fromkeys(arguments)))
        else:
            roles[role] |= dict.fromkeys(arguments)
    if len(roles["cluster"]) > 1 or any(each.code for each in roles["cluster"]):
        raise DataError(
            "A formula takes one cluster(), of one column: cluster(clinic). If clusters are nested, give the outer "
            "ones. Otherwise make a column that labels them."
        )
    cluster = next((each.name for each in roles["cluster"]), None)
    if len(groups := {frozenset(bar.group_columns): ":".join(bar.group_columns) for bar in bars}) > 1:
        raise _two_groupings(list(groups.values()))
    strata, offsets = tuple(roles["strata"]), tuple(roles["offset"])
    omits_intercept = "0" in tokens or ("-", "1") in pairwise(tokens)
    return ParsedFormula(
        text, tokens[0], strata, offsets, tuple(summands), cluster, tuple(bars), (*absorbed.values(),), omits_intercept
    )


def _bar(summand: Summand) -> Bar:
    tokens, place = summand.tokens, summand.tokens.index("|")
    is_correlated = tokens[place + 1 : place + 2] != ("|",)
    left, right = tokens[1:place], tokens[place + 2 - is_correlated : -1]
    depths = list(accumulate((token == "(") - (token == ")") for token in tokens))
    if summand.removed or 0 in depths[:-1] or depths[place] != 1 or not left or not right or "|" in right:
        raise DataError(
            "The formula cannot have a | except in a bracket of random terms that stands alone after a +, such as "
            f"(dose | centre). Put the matched sets in strata(), as in {EXAMPLE}. {CROSSED}."
        )
    group = _group_columns(right)
    if calls := [token for token in left if isinstance(token, str) and ROLES.match(token)]:
        raise DataError(f"{calls[0]} has no coefficient, so it cannot be random. Move it out of the bracket.")
    if not (summands := tuple(_summands(left))):
        raise DataError(
            f"A random intercept for {':'.join(group)} cancels within strata, as every intercept does. If it labels "
            f"the matched sets, write strata({', '.join(map(in_formula, group))}) in its place. Otherwise leave it "
            f"out, or name the terms whose effects vary: (dose | {':'.join(map(in_formula, group))})."
        )
    return Bar(summands, is_correlated, group)


def _group_columns(tokens: Sequence[Token]) -> tuple[str, ...]:
    """What follows a bar: one column, or several that colons cross."""
    columns = [_as_labels(token) for token in tokens if isinstance(token, Expression)]
    is_crossed = len(tokens) == 2 * len(columns) - 1 and all(token == ":" for token in tokens[1::2])
    if len(columns) > 1 and not is_crossed:
        raise _two_groupings([each.name for each in columns])
    if not is_crossed or any(each.code for each in columns):
        raise DataError("After the | of random terms, name the column that labels the groups: (dose | centre).")
    return variables_of(*columns)


def _two_groupings(names: Sequence[str]) -> DataError:
    return DataError(
        f"Random terms take one grouping factor, and the formula has {joined(list(names))}. Keep one, or cross "
        "them with a colon, as in (dose | centre:year)."
    )


def _without_aside(found: re.Match[str]) -> str:
    """Spaces in place of a comment or the name of an R package, so that messages count characters rightly."""
    if found["stata"]:
        raise DataError("In a formula, # starts a comment. For Stata's a#b write a:b, and for a##b write a*b.")
    if found["package"] and found["package"] not in PACKAGES:
        raise DataError(f"A formula cannot call the functions of {found['package']}. Make the column in the data.")
    return " " * len(found[0]) if found.lastgroup else found[0]


def _bad_outcome(text: str) -> DataError:
    outcome = text.partition("~")[0].strip()
    return DataError(
        f"The outcome must be one column or one expression. Write I({outcome}) ~ ... to compute it, or "
        f"`{outcome}` ~ ... if that is a column's name."
    )


def _tokens(text: str) -> Iterator[Token]:
    """Columns and calls as expressions; operators, numbers, and calls such as `strata(...)` as text."""
    position = 0
    while match := TOKEN.match(text, position):
        position = match.end()
        if match["call"] or (match["quoted"] and TRAILER.match(text, position)):
            position = _end_of_call(text, match.start("call") if match["call"] else position)
            call = text[match.start() : position].strip()
            yield call if ROLES.match(call) else parse_expression(call)
        elif match["sign"] == "{":
            position = _end_of_brackets(text, match.start("sign"))
            yield parse_expression(text[match.end() : position - 1])
        elif match["quoted"]:
            yield bare_column(match["quoted"])
        elif match["name"] and ACCESSOR.search(match["name"]):
            yield parse_expression(match["name"])
        elif match["name"]:
            name = match["name"]
            yield name if name == "." or NUMBER.fullmatch(name) else bare_column(name)
        elif match["sign"] in OPERATORS:
            yield match["sign"]
        else:
            raise _stray(match["sign"], text, match.start("sign"))


def _stray(sign: str, text: str, position: int) -> DataError:
    if "~" in text[position:]:
        return _bad_outcome(text)
    if sign == "%in%":
        return DataError(
            "Between terms, write x:f for R's x %in% f, or f/x to have the main effect of f too. To test for a set "
            "of values, write I(stage %in% c(3, 4))."
        )
    return DataError(
        f"Cannot read {sign!r} at character {position + 1} of the formula. Put a calculation in I(), as in "
        "I(age > 60), and a column's name in backticks if it has punctuation: `dose (mg)`."
    )


def _end_of_call(text: str, position: int) -> int:
    """The end of a chain of brackets and attributes, such as `(x).round()`."""
    if text[position] != ".":
        position = _end_of_brackets(text, position)
    while trailer := TRAILER.match(text, position):
        position = _end_of_brackets(text, position) if trailer[0][-1] in "([" else trailer.end()
    return position


def _end_of_brackets(text: str, position: int) -> int:
    depth = 0
    for bracket in BRACKET.finditer(text, position):
        depth += bool(bracket["open"]) - bool(bracket["close"])
        if bracket["close"] and depth == 0:
            return bracket.end()
    raise DataError(f"The bracket at character {position + 1} of the formula is never closed.")


def _summands(tokens: Sequence[Token]) -> Iterator[Summand]:
    depth, removed = 0, False
    current: list[Token] = []
    for position, token in enumerate([*tokens, "+"]):
        if isinstance(token, str):
            depth += (token == "(") - (token == ")")
        if depth or token not in ("+", "-"):
            current.append(token)
            continue
        if not current and (position or not tokens) and (removed or position == len(tokens)):
            raise DataError(f"The formula has a + or - with no term after it, or no terms. An example: {EXAMPLE}.")
        if current and current not in (["0"], ["1"]):  # the strata absorb the intercept, so it is never fitted
            yield Summand(removed, tuple(current))
        removed, current = token == "-", []
    if depth:
        raise DataError("The formula's brackets do not match.")


def _role(call: str, summand: Summand) -> tuple[str, list[Expression]]:
    role, arguments = call.partition("(")[0].strip(), parse_arguments(call)
    if role == "strata" and (len(summand.tokens) > 1 or summand.removed):
        raise DataError(
            f"{call} must stand alone, after a +. To let an effect differ between groups of strata, interact it with "
            "the group's column: dose + dose:C(centre) + strata(centre, set)."
        )
    if role == "offset" and (len(summand.tokens) > 1 or summand.removed or len(arguments) > 1):
        raise DataError(f"{call} must stand alone, after a +, with one argument. Calculate inside it: offset(-2 * z).")
    if role in ("cluster", "absorb") and (len(summand.tokens) > 1 or summand.removed):
        raise DataError(f"{call} must stand alone, after a +.")
    return role, arguments if role == "offset" else [label for each in arguments for label in _crossed_labels(each)]


def _crossed_labels(expression: Expression) -> list[Expression]:
    """`year` and `month` for `year:month`, which among labels is no range."""
    if expression.code is None or expression.code.level != Level.RANGE:
        return [_as_labels(expression)]
    return [label for part in expression.code.parts for label in _crossed_labels(expression_of(part))]


def _as_labels(expression: Expression) -> Expression:
    """`set` for `factor(set)`: labels are categories already, and only a bare column is read from a file as text."""
    code = expression.code
    is_plain_factor = code and code.function in AS_FACTOR and [part.kind for part in code.parts[1:]] == ["column"]
    return bare_column(expression.variables[0]) if is_plain_factor else expression


@lru_cache(maxsize=256)
def resolve(formula: ParsedFormula, others: tuple[str, ...] = (), *, needs_strata: bool = True) -> Model:
    """Write out a formula's terms, with `others` as the columns that `.` stands for."""
    if needs_strata and not formula.strata:
        raise DataError(
            f"The formula has no strata() term. Name the column that labels the matched sets: {EXAMPLE}. {WIDE_DATA}"
        )
    dot = [bare_column(name) for name in others]
    expressions = _by_name([*dot, *formula.expressions()])
    terms, random = _terms(formula, formula.summands, dot), []
    for bar in formula.bars:  # a random term is a fixed one too, under the name that it has there
        varying = [terms.setdefault(key, term) for key, term in _terms(formula, bar.summands, dot).items()]
        random.append(RandomTerms(tuple(sorted(varying, key=len)), bar.is_correlated))
    _check_random(formula, random, dot)
    ordered = tuple(sorted(terms.values(), key=len))
    covariates = {name: expressions[name] for term in ordered for name in term}
    if formula.outcome.name in covariates:
        raise DataError(f"The outcome {formula.outcome.name!r} is also among the terms. Remove it from the right of ~.")
    roles = formula.outcome, formula.strata, formula.offsets, ordered, covariates
    return Model(formula.text, *roles, formula.cluster, tuple(random), formula.group_columns, formula.absorbed)


def _terms(formula: ParsedFormula, summands: Sequence[Summand], dot: list[Expression]) -> dict[frozenset[str], Term]:
    terms: dict[frozenset[str], Term] = {}
    for summand in summands:
        products = _products(summand, dot)
        if not summand.removed:
            for term in products:
                terms.setdefault(frozenset(term), term)
        elif not [term for term in products if terms.pop(frozenset(term), None)]:
            _check_idle_removal(formula, products)
    return terms


def _check_random(formula: ParsedFormula, random: list[RandomTerms], dot: list[Expression]) -> None:
    if not all(each.terms for each in random):
        raise DataError("A bracket of random terms has no term left. Name one, or leave the bracket out.")
    removed = {frozenset(term) for each in formula.summands if each.removed and random for term in _products(each, dot)}
    for term, times in Counter(term for each in random for term in each.terms).items():
        if times > 1:
            raise DataError(f"{':'.join(term)} is in two brackets of random terms. Keep it in one.")
        if frozenset(term) in removed:
            raise DataError(f"{':'.join(term)} is random, so its mean is in the model, and - cannot remove it.")


def _by_name(expressions: list[Expression]) -> dict[str, Expression]:
    distinct = dict.fromkeys(expressions)
    by_name = {expression.name: expression for expression in distinct}
    if len(by_name) < len(distinct):
        name = Counter(expression.name for expression in distinct).most_common(1)[0][0]
        raise DataError(f"{name} is both a column's name and a calculation in the formula. Rename the column.")
    return by_name


def _products(summand: Summand, dot: list[Expression]) -> list[Term]:
    match summand.tokens:
        case (".",):
            return [(column.name,) for column in dot]
        case (Expression(name=name),):
            return [(name,)]
    return expand_product(summand.tokens, dot)


def _check_idle_removal(formula: ParsedFormula, products: list[Term]) -> None:
    """Removing what is not there is usually meant as subtraction. Beside `.`, it may name a column that is in use."""
    if formula.has_dot and all(name in formula.named for term in products for name in term):
        return
    name = " + ".join(":".join(term) for term in products)
    raise DataError(f"In a formula, - removes a term, and {name} is not in the model. To subtract, write I(a - b).")
