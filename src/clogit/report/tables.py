"""Numbers, labels and tables as finished text, for a terminal, Markdown, LaTeX or a self-contained page."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from pathlib import Path
from unicodedata import combining, east_asian_width

import numpy as np
from numpy.typing import ArrayLike

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.io.paths import PathLike
from clogit.messages import one_line

_EDGE = 1e300  # near the end of what a float holds to full precision
_MOST_DECIMALS = 7


def confidence(alpha: float) -> str:
    return f"{100 * (1 - alpha):.12g}%"


def number(value: float, decimals: int = 4) -> str:
    """With fixed decimals, or in scientific form where those would show too few digits or too many. NaN is blank."""
    if math.isnan(value):
        return ""
    return f"{value:.{decimals}f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.{decimals - 1}e}"


def statistic(value: float) -> str:
    return "" if math.isnan(value) else f"{value:z.2f}" if abs(value) < 1e9 else f"{value:.3e}"


def degrees_of_freedom(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.1f}" if value < 100 else f"{value:.0f}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}" if value >= 1 / _EDGE else "<1e-300"


def journal_p_value(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}" if value >= 1e-3 else "<0.001"


def p_equals(value: float) -> str:
    """For a sentence: "p = 0.031" or "p < 0.001"."""
    return "p " + ("< 0.001" if value < 1e-3 else f"= {journal_p_value(value)}")


def exponentiated(logs: ArrayLike) -> Floats:
    """Odds ratios for `ratios` to print. A finite estimate stays finite and positive, however large."""
    logs, edge = np.asarray(logs, dtype=np.float64), math.log(10 * _EDGE)
    return np.exp(np.where(np.isinf(logs), logs, logs.clip(-edge, edge)))


def needs_rescaling(estimate: float, error: float) -> bool:
    """Whether a finite log odds ratio's unit is so far off that its odds ratio prints as out of range, or as 1."""
    return math.isfinite(estimate) and (abs(estimate) > math.log(_EDGE) or abs(estimate) + error < 10**-_MOST_DECIMALS)


def ratios(row: ArrayLike, decimals: int) -> tuple[str, str]:
    """An odds ratio and its two limits, with more decimals where the interval would otherwise shrink to a point."""
    ratio, low, high = np.asarray(row, dtype=np.float64).tolist()
    if 0.1 < low < high < low + 0.1:
        decimals = min(max(decimals, math.ceil(math.log10(3 / (high - low)))), _MOST_DECIMALS)
    interval = "" if math.isnan(low) or math.isnan(high) else f"{_ratio(low, decimals)} to {_ratio(high, decimals)}"
    return _ratio(ratio, decimals), interval


def with_intervals(rows: Floats, *, as_ratios: bool) -> tuple[list[str], list[str]]:
    """Rows of an estimate and its two limits as text: the values and the intervals, or their exponentials'."""
    if as_ratios:
        cells = [ratios(row, decimals=3) for row in exponentiated(rows)]
    else:
        cells = [(number(value), interval_text(low, high)) for value, low, high in rows]
    return [value for value, _ in cells], [interval for _, interval in cells]


def interval_text(low: float, high: float, decimals: int = 4) -> str:
    return "" if math.isnan(low) or math.isnan(high) else f"{number(low, decimals)} to {number(high, decimals)}"


def _ratio(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if value in (0, math.inf):
        return f"{value:.0f}"
    if not 1 / _EDGE <= value <= _EDGE:
        return ">1e+300" if value > 1 else "<1e-300"
    if not 1e-3 <= value < 1e4:
        return f"{value:.1e}"
    return f"{value:.{max(decimals, 1 - math.floor(math.log10(value)))}f}"


WIDTH = 100
_GAP = "  "
_LEFT, _RIGHT = ' style="text-align:left"', ' style="text-align:right"'
# A "<" before a digit opens no tag, so "<0.001" stays legible. The last two would become links.
_MARKDOWN = re.compile(r"[\\`*_\[\]|~$&@^]|<(?!\d)|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {c: "\\" + c for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "\u2264": r"$\leq$", "\u2265": r"$\geq$"}
    # After a row's end, a bare [ or * would be read as its argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclass(frozen=True)
class TextTable:
    """Cells of text.

    Attributes:
        header: The columns' titles.
        rows: The cells.
        is_text: For each column, whether it is set to the left, as words are, rather than to the right.
        breaks: How many of the rows stand above each inner rule, in the formats that have rules.
    """

    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    is_text: tuple[bool, ...]
    breaks: tuple[int, ...] = (0,)

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[object]], text: Sequence[str] = ()) -> TextTable:
        """From columns by title. The first, and those named in `text`, are words."""
        cells = [map(one_line, column) for column in columns.values()]
        is_text = tuple(place == 0 or title in text for place, title in enumerate(columns))
        return cls(tuple(map(one_line, columns)), tuple(zip(*cells, strict=True)), is_text)

    def as_text(self, width: int = WIDTH) -> str:
        """A first cell that would push its row past `width` gets a line of its own, and is never cut short."""
        lines = [self.header, *self.rows]
        widths = _widths(lines)
        room = max(width - sum(widths[1:]) - len(_GAP) * len(widths[1:]), _width(self.header[0]))
        widths[0] = max(size for line in lines if (size := _width(line[0])) <= room)
        laid = []
        for first, *rest in lines:
            if _width(first) > room:
                laid += [first[start : start + width] for start in range(0, len(first), width)]
                first = ""
            laid.append(_GAP.join(self._padded([first, *rest], widths)).rstrip())
        return "\n".join(laid)

    def as_html(self, footnote: str = "") -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            sides = (_LEFT if is_text else _RIGHT for is_text in self.is_text)
            return "".join(f"<{tag}{side}>{escape(cell)}</{tag}>" for cell, side in zip(cells, sides, strict=True))

        head, *blocks = self._blocks([row(self.header, "th"), *(row(cells, "td") for cells in self.rows)])
        body = "\n</tbody>\n<tbody>\n".join("\n".join(f"<tr>{line}</tr>" for line in block) for block in blocks)
        foot = f'<tfoot><tr><td colspan="{len(self.header)}"{_LEFT}>{escape(one_line(footnote))}</td></tr></tfoot>\n'
        whole = f"<thead><tr>{'</tr><tr>'.join(head)}</tr></thead>\n<tbody>\n{body}\n</tbody>\n"
        return f"<table>\n{whole}{foot if footnote else ''}</table>"

    def as_markdown(self) -> str:
        lines = [[markdown_text(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = [max(size, 3) for size in _widths(lines)]
        rule = [
            ":".ljust(size, "-") if is_text else ":".rjust(size, "-")
            for size, is_text in zip(widths, self.is_text, strict=True)
        ]
        return "\n".join(f"| {' | '.join(self._padded(line, widths))} |" for line in (lines[0], rule, *lines[1:]))

    def as_latex(self, footnote: str = "") -> str:
        """A tabular that needs no package."""
        lines = [[latex_text(cell) for cell in line] for line in (self.header, *self.rows)]
        widths = _widths(lines)
        blocks = self._blocks([" & ".join(self._padded(line, widths)) + r" \\" for line in lines])
        sides = "".join("l" if is_text else "r" for is_text in self.is_text)
        foot = rf"\multicolumn{{{len(sides)}}}{{p{{0.8\linewidth}}}}{{\footnotesize {latex_text(footnote)}}}"
        parts = [
            rf"\begin{{tabular}}{{{sides}}}",
            r"\hline",
            *(line for block in blocks for line in (*block, r"\hline")),
        ]
        return "\n".join([*parts, *[foot] * bool(footnote), r"\end{tabular}"])

    def _blocks(self, lines: list[str]) -> list[list[str]]:
        """The header's line and the rows', cut at the rules."""
        return [lines[start:stop] for start, stop in pairwise([0, *(rows + 1 for rows in self.breaks), len(lines)])]

    def _padded(self, cells: Sequence[str], widths: Sequence[int]) -> list[str]:
        blanks = (" " * (size - _width(cell)) for cell, size in zip(cells, widths, strict=True))
        return [
            cell + blank if is_text else blank + cell
            for cell, blank, is_text in zip(cells, blanks, self.is_text, strict=True)
        ]


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def latex_text(text: str) -> str:
    return one_line(text).translate(_LATEX)


def facts_html(facts: Mapping[str, str]) -> str:
    """A table with a label and its words on each row."""
    rows = (
        f"<tr><th{_LEFT}>{escape(label)}</th><td{_LEFT}>{escape(text)}</td></tr>\n" for label, text in facts.items()
    )
    return f'<table class="facts">\n{"".join(rows)}</table>'


def _width(text: str) -> int:
    """Columns on a terminal."""
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(_width, column)) for column in zip(*lines, strict=True)]


_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }}
h1 {{ font-size: 1.6rem }}
h2 {{ font-size: 1.2rem; color: #1f4e79; margin: 2.2rem 0 .6rem; break-after: avoid }}
.wide {{ overflow-x: auto; margin: 1rem 0 }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; border-block: 1px solid #444 }}
th, td {{ padding: .2rem .6rem; vertical-align: top }}
tbody {{ border-top: 1px solid #444 }}
td[style$=right] {{ white-space: nowrap }}
.facts td {{ overflow-wrap: anywhere }}
.note {{ border-left: 4px solid #c77700; background: #fff8ec; padding: .4rem .8rem }}
.small, figcaption {{ font-size: .875rem; color: #555 }}
figure {{ margin: 1.5rem 0; break-inside: avoid }}
img {{ max-width: 100% }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def page_format(path: PathLike) -> None:
    """Refuse a name such as study.pdf, which would promise another format."""
    if Path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise DataError(f"Cannot write the report to {path}. End the name in .html.")


def page(title: str, parts: Iterable[str]) -> str:
    """`title` is text, and the `parts` of the body are HTML."""
    return _PAGE.format(title=escape(one_line(title)), body="\n".join(parts))


def in_notebook(parts: Iterable[str]) -> str:
    """The two classes keep a notebook from reading the text between dollar signs as mathematics."""
    return '<div class="clogit tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def paragraph(text: str, kind: str) -> str:
    return f'<p class="{kind}">{escape(one_line(text))}</p>'


def noted_table(table: TextTable | None, footnote: str = "") -> list[str]:
    if table is None or not table.rows:
        return []
    return [f'<div class="wide">{table.as_html()}</div>', *[paragraph(footnote, "small")] * bool(footnote)]
