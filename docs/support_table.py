"""Rewrites the table that ends weights.md, from the package's own refusals: python docs/support_table.py"""

from pathlib import Path

from clogit.families import FOLDERS, family_named
from clogit.sample.family import Family
from clogit.sample.support import NEED_ROWS, OPTIONS, REFITS, RESULTS, clash, refusal, with_needs

# How much of each other result a fit without rows can give.
_WITHOUT_ROWS = {
    "likelihood": "those of the summary",
    "comparison": "if the larger model only adds columns",
    "concordance": "for new data",
    "prediction": "for new data",
    "simulation": "for new data",
}


def _cell(row: str, column: str) -> str:
    if row == column or {row, column} in ({"unconditional", "firth"}, {"random", "classes"}):
        return ""
    if clash(row, column):
        return "no"
    if row == "rate_ratios":
        return "for counts"
    if column in ("dask", "saved", "pooled") and row in NEED_ROWS and not (column == "pooled" and row in REFITS):
        return "no"
    if column in ("dask", "saved", "pooled"):
        return _WITHOUT_ROWS.get(row, "yes")
    return "without stratum_weights" if column == "survey" and clash("pairwise", row) else "yes"


def _family_cell(row: str, family: Family) -> str:
    if any(refusal(family, (), key) for key in with_needs(row)):
        return "no"
    if row == "cluster" and family.is_composite:
        return "always"
    if row == "cluster" and family.is_count:
        return "by default"
    return "without stratum_weights" if row == "survey" and "pairwise" in family.refuses else "yes"


def markdown_table() -> str:
    """The manual's table, with a column for each family that refuses something."""
    columns = ("unconditional", "firth", "cluster", "survey", "dask", "random", "classes", "absorb", "pooled", "saved")
    families = [family for family in map(family_named, FOLDERS) if family.refuses]
    titles = [
        *(OPTIONS.get(column, "a saved fit") for column in columns),
        *(f'family="{family.name}"' for family in families),
    ]
    lines = ["| | " + " | ".join(titles) + " |", "|---" * (len(titles) + 1) + "|"]
    for row in (
        "unconditional",
        "firth",
        "counts",
        "stratum_counts",
        "cluster",
        "survey",
        "dask",
        "random",
        "classes",
        "absorb",
        *RESULTS,
    ):
        cells = [_cell(row, column) for column in columns]
        cells += [_family_cell(row, family) for family in families]
        lines.append(f"| {(OPTIONS | RESULTS)[row]} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


if __name__ == "__main__":
    page = Path(__file__).with_name("weights.md")
    text = page.read_text("utf-8")
    page.write_text(text[: text.index('| | method="unconditional"')] + markdown_table() + "\n", "utf-8")
