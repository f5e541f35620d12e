"""Reading the code inside a term, such as `log(dose + 1)`: R's operators and precedence, and Python's methods."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from clogit.errors import DataError
from clogit.messages import ACROSS_STRATA, in_formula

MAX_NESTING = 100
MAX_LAG = 1000
LETTER = r"[^\s!-\-/:-@\[-^`{-~]"  # anything but spaces and ASCII punctuation, save "." and "_"
# An escaped quote opens no text, which also keeps the search for an unclosed text linear.
STRING = r"""(?<!\\)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
PIECE = re.compile(
    rf"(?P<string>{STRING})|`(?P<backticked>[^`]+)`|Q\(\s*(?P<quoted>{STRING})\s*\)"
    rf"|(?P<number>(?:\d++\.?\d*+|\.\d+)(?:[eE][+-]?\d+)?)L?(?!{LETTER})|(?P<attributes>(?<=[)\]`])\.{LETTER}+)"
    rf"|(?P<name>{LETTER}+)(?=\s*(?P<next>[(\[]|=(?!=))?)|(?P<sign>%(?:in|[/*ox]?)%|\*\*|//|&&|\|\||[<>=!]=|<-|\S)"
)
# These are pandas', and R's age.cat.2 is not.
ACCESSOR = re.compile(r"\.(?:dt\.[a-z_]+|cat\.codes)\[?$|\.(?:dt|str|cat)\.[a-z_]+\($|\.(?:i?loc|str)\[$")
MODULES = ("np", "pd", "contr")
WORDS = {"True", "False", "None", "TRUE", "FALSE", "NULL", "Inf"}
CONTRASTS = {"Treatment", "Sum", "Helmert", "Diff", "Poly"}
TYPES = {"int", "float", "str", "bool"}
TRUTHS = {"T": "TRUE", "F": "FALSE"}
# Functions and methods whose value in a row comes from the rows beside it.
ALONG_ROWS = re.compile(
    r"lag|lead|shift|roll|rev|flip(ud)?|diff|ediff1d|gradient|pct_change|(nan)?cum(sum|prod|max|min|mean|count)"
    r"|cumulative_\w+|accumulate|rolling|roll(mean|sum|apply)|expanding|ewm|convolve|correlate|[fb]fill|backfill"
    r"|interpolate|unwrap|sort|sort_values|duplicated"
)


class Level(IntEnum):
    """How tightly an operator binds."""

    OR, AND, NOT, COMPARISON, SUM, PRODUCT, SPECIAL, RANGE, SIGN, POWER, ATOM = range(11)


INFIX = {
    **dict.fromkeys(("|", "||", "or"), Level.OR),
    **dict.fromkeys(("&", "&&", "and"), Level.AND),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Level.COMPARISON),
    **dict.fromkeys(("+", "-"), Level.SUM),
    **dict.fromkeys(("*", "/", "%", "//"), Level.PRODUCT),
    **dict.fromkeys(("%%", "%/%", "%in%"), Level.SPECIAL),
    ":": Level.RANGE,
    **dict.fromkeys(("^", "**"), Level.POWER),
}
PREFIX = {"!": Level.NOT, "not": Level.NOT, "~": Level.SIGN, "-": Level.SIGN, "+": Level.SIGN}
# The one spelling of each operator in the names of coefficients.
USUAL = {"^": "**", "%%": "%", "%/%": "//", "&&": "&", "and": "&", "||": "|", "or": "|", "!": "~", "not": "~"}
REMEDIES = {
    "$": "Name the column alone, without its table.",
    "<-": "Put a space in < -, which R would otherwise read as an assignment.",
    "=": "Write == to compare.",
    "%*%": "Write the products out, as in I(2 * a + 3 * b).",
}
CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Node(NamedTuple):
    """A piece of code.

    Attributes:
        kind: What it is.
        value: A column's, function's, attribute's or keyword's name; a constant; the bracket that opens a collection;
            or the operators between `parts`, which are applied from left to right.
        parts: The operands or items. For a call, attribute or index, the first is what it is applied to.
    """

    kind: Literal[
        "column", "constant", "name", "call", "keyword", "attribute", "index", "slice", "collection", "prefix", "infix"
    ]
    value: Any = None
    parts: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def function(self) -> str | None:
        """The name of the function that it calls, if it is a call and not of a method."""
        return self.parts[0].value if self.kind == "call" and self.parts[0].kind == "name" else None

    @property
    def level(self) -> Level:
        return INFIX[self.value[0]] if self.kind == "infix" else Level.SIGN if self.kind == "prefix" else Level.ATOM


@dataclass(frozen=True)
class Expression:
    """A column, or code over columns.

    Attributes:
        name: How it appears in the names of coefficients.
        variables: The columns that it uses.
        code: None for a bare column.
    """

    name: str
    variables: tuple[str, ...]
    code: Node | None = field(default=None, compare=False)

    @property
    def spelling(self) -> str:
        """As a formula has it, with backticks around a column's name that needs them."""
        return in_formula(self.name) if self.code is None else self.name


def bare_column(name: str) -> Expression:
    return Expression(name, (name,))


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    return expression_of(_Parser(text).whole())


def parse_arguments(call: str) -> list[Expression]:
    """The arguments of `strata(...)`, `offset(...)`, `cluster(...)` or `absorb(...)`."""
    code = _Parser(call).whole()
    if not code.function or len(code.parts) < 2 or any(part.kind == "keyword" for part in code.parts):
        raise DataError(f"Cannot read {call} in the formula. Write columns between the brackets, as in strata(set).")
    return [expression_of(argument) for argument in code.parts[1:]]


def expression_of(code: Node) -> Expression:
    if code.kind == "column":
        return bare_column(code.value)
    variables = tuple(dict.fromkeys(node.value for node in code.walk() if node.kind == "column"))
    if not variables:
        has_keyword = any(node.kind == "keyword" for node in code.walk())
        remedy = "Write a column's name without quotes" + (", and == to compare" if has_keyword else "")
        raise DataError(f"{spelt(code)} in the formula uses no column. {remedy}.")
    if code.function == "crossbasis":
        variables += tuple(lagged(name, lag) for lag in lags_of(code) for name in variables)
    return Expression(spelt(code), tuple(dict.fromkeys(variables)), code)


def lagged(column: str, lag: int) -> str:
    """The name of the column that holds another's value `lag` days earlier."""
    return f"{column}_lag{lag}" if lag else column


def lags_of(crossbasis: Node) -> range:
    """Its `lags`, which says what columns to read, and so cannot be calculated."""
    named = [part.parts[0] for part in crossbasis.parts if part.kind == "keyword" and part.value == "lags"]
    match ends := named or list(crossbasis.parts[2:3]):
        case [Node("collection", "[" | "(", pair) | Node("call", _, (Node("name", "c"), *pair))] if len(pair) == 2:
            ends = list(pair)
        case _:
            ends = [Node("constant", 0), *ends]
    match ends:
        case [Node("constant", int(first)), Node("constant", int(last))] if 0 <= first < last <= MAX_LAG:
            if crossbasis.parts[1].kind != "keyword":
                return range(first, last + 1)
    raise DataError(
        f"{spelt(crossbasis)} needs the exposure, and then its last lag as a whole number from 1 to {MAX_LAG}: "
        "crossbasis(ns(temp, df=4), lags=21, lag_knots=3). For a first and a last lag, write lags=[2, 14]."
    )


def spelt(node: Node, least: int = Level.OR) -> str:
    """Code as text, in brackets if it binds less tightly than `least`."""
    text = _spelt_operators(node) if node.level < Level.ATOM else _spelt_atom(node)
    return f"({text})" if node.level < least else text


def _spelt_operators(node: Node) -> str:
    level, (first, *rest) = node.level, node.parts
    if node.kind == "prefix":
        return f"{node.value}{spelt(first, level)}"

    def operand(part: Node, is_tighter: bool) -> str:
        return spelt(part, Level.ATOM if part.level == Level.COMPARISON else level + is_tighter)

    gap, is_power = "" if level == Level.RANGE else " ", level == Level.POWER
    others = (f"{gap}{sign}{gap}{operand(part, not is_power)}" for sign, part in zip(node.value, rest, strict=True))
    return operand(first, is_power) + "".join(others)


def _spelt_atom(node: Node) -> str:
    if not node.parts and node.kind != "collection":
        return {"column": in_formula, "constant": repr, "name": str}[node.kind](node.value)
    items = [spelt(part) for part in node.parts]
    if node.kind == "keyword":
        return f"{node.value}={items[0]}"
    if node.kind == "slice":
        return ":".join("" if item == "None" else item for item in items)
    if node.kind == "collection":
        if node.value == "{":
            items = [f"{key}: {value}" for key, value in zip(items[::2], items[1::2], strict=True)]
        return f"{node.value}{', '.join(items)}{',' * (node.value == '(' and len(items) == 1)}{CLOSERS[node.value]}"
    subject, inside = items[0] if node.parts[0].level == Level.ATOM else f"({items[0]})", ", ".join(items[1:])
    return subject + {"attribute": f".{node.value}", "call": f"({inside})", "index": f"[{inside}]"}[node.kind]


def _tokens(text: str) -> Iterator[Node | str]:
    """Signs as text, and all else as nodes that have no parts yet."""
    for piece in PIECE.finditer(text):
        name, attributes = piece["name"], piece["attributes"] or ""
        if piece["sign"] or name in ("and", "or", "not"):
            yield piece[0]
        elif piece["string"]:
            yield Node("constant", ast.literal_eval(piece["string"]))
        elif number := piece["number"]:
            yield Node("constant", int(number) if number.isdecimal() else float(number))
        elif piece["backticked"] or piece["quoted"]:
            yield Node("column", piece["backticked"] or ast.literal_eval(piece["quoted"]))
        elif piece["next"] == "=":
            yield Node("keyword", name.replace(".", "_"))
        elif name:
            column, attributes = _split_name(name, piece["next"] or "")
            yield Node("column", column) if column else Node("name", name)
        yield from (Node("attribute", attribute) for attribute in attributes.split(".")[1:])


def _split_name(name: str, following: str) -> tuple[str, str]:
    """The column that a dotted name starts with, if any, and the attributes that follow it."""
    (root, dot, _), is_called = name.partition("."), following == "("
    if (
        name in WORDS
        or (dot and root in MODULES)
        or (is_called and (root in ("as", "is") or not dot or name == "na.omit"))
    ):
        return "", ""
    if accessor := ACCESSOR.search(name + following):
        return name[: accessor.start()], name[accessor.start() :]
    end = name.rindex(".") if is_called else len(name)
    return name[:end], name[end:]


class _Parser:
    """Precedence climbing. A run of operators of one level is one node, so a long sum is not a deep tree."""

    def __init__(self, text: str) -> None:
        self.text, self.depth = text if len(text) <= 200 else f"{text[:200]}...", 0
        try:
            self.tokens = ["", *reversed(list(_tokens(text)))]
        except (SyntaxError, ValueError) as error:
            raise self.refusal("Check the quotes and backslashes in its text.") from error

    def refusal(self, remedy: str | None = None) -> DataError:
        remedy = remedy or (
            "Check its brackets and commas, and put a column's name in backticks if it has spaces or punctuation: "
            "`body mass`."
        )
        return DataError(f"Cannot read {self.text} in the formula. {remedy}")

    @property
    def sign(self) -> str | None:
        return self.tokens[-1] if isinstance(self.tokens[-1], str) else None

    def skip(self, sign: str) -> bool:
        if found := self.sign == sign:
            self.tokens.pop()
        return found

    def expect(self, sign: str) -> None:
        if not self.skip(sign):
            raise self.refusal(REMEDIES.get(self.sign or ""))

    def whole(self) -> Node:
        code = self.expression()
        self.expect("")
        return code

    def expression(self, least: int = Level.OR, until: str = "") -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.refusal(f"It is nested more than {MAX_NESTING} deep. Make it a column of the data.")
        if (sign := self.sign) in PREFIX:
            self.tokens.pop()
            node = Node("prefix", USUAL.get(sign, sign), (self.expression(PREFIX[sign], until),))
        else:
            node = self.with_trailers(self.atom())
        while self.sign != until and (level := INFIX.get(self.sign or "", -1)) >= least:
            signs, operands = [], [node]
            while (sign := self.sign) is not None and INFIX.get(sign) == level:
                self.tokens.pop()
                signs.append(USUAL.get(sign, sign))
                operands.append(self.expression(level + (level != Level.POWER), until))
            if len(signs) > 1 and (level == Level.COMPARISON or "%in%" in signs):
                raise self.refusal(
                    "Put each step in its own brackets, and join conditions with & or |: I((age > 40) & (age <= 60))."
                )
            node = Node("infix", tuple(signs), tuple(operands))
        self.depth -= 1
        return node

    def atom(self) -> Node:
        token = self.tokens.pop()
        if isinstance(token, Node) and token.kind in ("column", "constant", "name"):
            return token
        if token == "(":
            first = self.expression()
            if self.skip(","):
                return Node("collection", "(", (first, *self.items(")", self.expression)))
            self.expect(")")
            return first
        if token == "[":
            return Node("collection", "[", self.items("]", self.expression))
        if token == "{":
            return Node("collection", "{", tuple(part for pair in self.items("}", self.pair) for part in pair.parts))
        raise self.refusal(REMEDIES["="] if isinstance(token, Node) and token.kind == "keyword" else None)

    def items(self, closer: str, item: Callable[[], Node]) -> tuple[Node, ...]:
        found = []
        while not self.skip(closer):
            found.append(item())
            if not self.skip(","):
                self.expect(closer)
                break
        return tuple(found)

    def pair(self) -> Node:
        key = self.expression(until=":")
        self.expect(":")
        return Node("collection", "(", (key, self.expression()))

    def argument(self) -> Node:
        if not (isinstance(token := self.tokens[-1], Node) and token.kind == "keyword"):
            return self.expression()
        del self.tokens[-2:]
        words = CONTRASTS if token.value == "contrasts" else set(TRUTHS)
        return token._replace(parts=(_as_word(self.expression(), words),))

    def with_trailers(self, node: Node) -> Node:
        while True:
            if isinstance(token := self.tokens[-1], Node) and token.kind == "attribute":
                self.tokens.pop()
                node = token._replace(parts=(node,))
            elif self.skip("("):
                node = self.call(node, list(self.items(")", self.argument)))
            elif self.skip("["):
                node = self.index(node)
            else:
                return node

    def call(self, function: Node, arguments: list[Node]) -> Node:
        name = str(function.value)
        if name in ("transform", "apply", "agg") and arguments:  # which take a method by its name
            name = str(arguments[0].value)
        if ALONG_ROWS.fullmatch(name.rpartition(".")[2]) and name != "contr.diff":
            raise DataError(f"A formula cannot call {name}(), in {self.text}. {ACROSS_STRATA}")
        keywords = [argument.value for argument in arguments if argument.kind == "keyword"]
        if len(set(keywords)) < len(keywords):
            raise self.refusal("Give each argument once.")
        if name == "contr.treatment" and len(keywords) < len(arguments) and isinstance(arguments[0].value, int):
            raise self.refusal("R reads that number as how many levels there are. Name the reference: Treatment('a').")
        for owner, place, words in (("C", 1, CONTRASTS), ("astype", 0, TYPES)):
            if name == owner and len(arguments) > place:
                arguments[place] = _as_word(arguments[place], words)
        return Node("call", None, (function, *arguments))

    def index(self, subject: Node) -> Node:
        if subject.kind != "attribute":  # so not pandas' x.iloc[1] or name.str[:2]
            inside = None if self.sign in (":", ",") else self.expression()
            if inside is None or all(node.kind != "column" for node in inside.walk()):
                raise self.refusal(
                    "R counts positions from 1 and Python from 0, so a formula picks nothing by position. Ask for the "
                    "value itself, as in quantile(x, 0.25), or make a column of it."
                )
            self.expect("]")
            return Node("index", None, (subject, inside))
        ends: list[Node] = []
        while not ends or self.skip(":"):
            ends.append(Node("name", "None") if self.sign in (":", "]") else self.expression(until=":"))
        self.expect("]")
        return Node("index", None, (subject, ends[0] if len(ends) == 1 else Node("slice", None, tuple(ends))))


def _as_word(node: Node, words: set[str]) -> Node:
    """In some arguments a bare name is a contrast, a type or R's T and F, and not a column."""
    return Node("name", TRUTHS.get(node.value, node.value)) if node.kind == "column" and node.value in words else node
