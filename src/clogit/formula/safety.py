"""Which formulas may be run when they come from someone else, as in a saved fit.

The evaluator reaches Python only through names, attributes and indexes. So a formula is safe if it has none of the last
two, and its names are our own functions, none of which runs text or opens a file. The check evaluates nothing.
"""

from __future__ import annotations

from clogit.errors import DataError
from clogit.formula.expressions import CONTRASTS, MODULES, WORDS, Level, Node, spelt
from clogit.formula.functions import FACTOR_MAKERS, FUNCTIONS
from clogit.formula.parser import labels_of, parse_formula
from clogit.formula.transforms import STATEFUL

# These bound the work that a short text can ask for. Real formulas are far below them.
MAX_LENGTH = 100_000  # 2,000 terms of 50 characters
MAX_LENGTH_WITH_LAGS = 10_000  # each variable of a cross-basis stands for up to 1,000 columns
MAX_SEQUENCES = 20  # in one term, each of up to 10,000 values

_CONTRASTS = {
    *CONTRASTS,
    *(f"contr.{name}" for name in ("treatment", "sum", "poly", "helmert", "diff", "SAS", "custom")),
}
_SAFE_NAMES = {*WORDS, *_CONTRASTS, *(name for name in FUNCTIONS if name.partition(".")[0] not in MODULES)}
_TAKE_LISTS = {*FACTOR_MAKERS, *STATEFUL, *_CONTRASTS, "crossbasis"}  # others would broadcast a list of lists


def unsafe_part(formula: str | None) -> str | None:
    """The first part of a formula that only a trusted source may use, or None. A fit to arrays has no formula."""
    if formula is None:
        return None
    if len(formula) > (limit := MAX_LENGTH_WITH_LAGS if "crossbasis" in formula else MAX_LENGTH):
        return f"over {limit:,} characters"
    parsed = parse_formula(formula)
    for expression in (parsed.outcome, *labels_of(parsed), *parsed.offsets, *parsed.expressions()):
        if (code := expression.code) is None:
            continue
        if node := _unsafe_node(code):
            return spelt(node)[:200]
        if sum(node.function == "seq" or node.level == Level.RANGE for node in code.walk()) > MAX_SEQUENCES:
            return f"over {MAX_SEQUENCES} sequences in {expression.name[:200]}"
    return None


def require_safe(formula: str | None) -> None:
    """Refuse a formula that has an `unsafe_part`."""
    try:
        part = unsafe_part(formula)
    except (DataError, RecursionError) as error:
        raise DataError(f"The saved formula cannot be read, even with trusted=True. {error}") from error
    if part is not None:
        raise DataError(
            f"The saved formula has {part}. A formula is code, so a loaded formula may use only operators and the "
            "functions that the manual lists by name. If you trust the file's author, load it with trusted=True."
        )


def _unsafe_node(node: Node, *, takes_list: bool = False) -> Node | None:
    match node.kind:
        case "constant" | "column":
            return None
        case "name":
            return None if node.value in _SAFE_NAMES else node
        case "prefix" | "infix":
            takes_list = False
        case "call" if node.function:
            takes_list = node.function in _TAKE_LISTS
        case "keyword":
            pass
        case "collection" if takes_list or all(map(_is_single_value, node.parts)):
            pass
        case _:
            return node
    return next(filter(None, (_unsafe_node(part, takes_list=takes_list) for part in node.parts)), None)


def _is_single_value(item: Node) -> bool:
    kinds = ("constant", "name", "prefix", "infix")
    return all(node.kind in kinds and node.level != Level.RANGE for node in item.walk())
