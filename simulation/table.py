"""The full table, which is a page of the manual outside its navigation."""

from collections import defaultdict
from pathlib import Path

from simulation.checks import Row
from simulation.designs import kinds

PATH = Path(__file__).parents[1] / "docs" / "levels" / "table.md"
HEADER = "| design | check | runs | size | coverage | no test | verdict |\n|---|---|--:|--:|--:|--:|---|"
PREFACE = """\
# The size of tests and the coverage of intervals

`python -m simulation --write` writes this file. Each design draws studies with a known truth, and analyses them through
the public interface. The manual has a [summary](../levels.md).

| Verdict | Meaning |
|---|---|
| holds | The check erred at most 1.5 times as often as it claims. |
| in doubt | The check erred more often, but within Monte Carlo error of that bound. |
| **FAILS** | The check is past the bound by a one-sided binomial test at 1%. The command then exits with status 1. |
| no test | No study got a test or an interval, which is the right answer in that design. |

Rates are among the studies that got a test, and the column "no test" gives the share that did not. The Monte Carlo
error of a rate near 5% is 1.5 points with 200 runs, 0.7 with 1,000 and 0.5 with 2,000.

Where a design draws its true value from 0, 0.25, ..., 3, the verdict is on the mean coverage, and the worst of the 13
values is in brackets. Each value has a thirteenth of the runs."""


def line(row: Row) -> str:
    return f"| {' | '.join(row)} |"


def read() -> dict[str, list[Row]]:
    """The rows of each design."""
    rows = defaultdict(list)
    for text in PATH.read_text("utf-8").splitlines():
        if len(cells := text[2:-2].split(" | ")) == len(Row._fields):
            rows[cells[0]].append(Row(*cells))
    return rows


def write(measured: dict[str, list[Row]]) -> None:
    """Replace the rows of the designs that were measured, and keep those of the other designs."""
    rows, parts = read() | measured, [PREFACE]
    for kind in kinds().values():
        title, _, description = kind.__doc__.strip().partition("\n\n")
        lines = [line(row) for design in kind.DESIGNS for row in rows[design.name]]
        parts += [f"## {title.removesuffix('.')}", description, "\n".join([HEADER, *lines])]
    PATH.write_text("\n\n".join(filter(None, parts)) + "\n", "utf-8")
