"""Markdown for the sections' results."""

from typing import NamedTuple

from peers import Timing


class Figure(NamedTuple):
    """A cost, with the most that it should be. One without a target is measured so that a loss shows."""

    what: str
    value: float
    unit: str
    target: float | None = None


def table(header, rows):
    """The first column is text, and the others are aligned as numbers."""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def target_cell(target, is_met):
    """`is_met` is None if that cannot be told."""
    return "" if target is None else f"{target:,g}" + {True: "", False: " (missed)", None: " (not judged)"}[is_met]


def figure_table(figures):
    rows = [
        [f.what, f"{f.value:.3g} {f.unit}", target_cell(f.target, bool(f.value <= (f.target or 0)))] for f in figures
    ]
    if any(row[2] for row in rows):
        return table(["work", "measured", "target, at most"], rows)
    return table(["work", "measured"], [row[:2] for row in rows])


class Race(NamedTuple):
    """Our seconds beside a peer's `Timing`, and how many times as fast we should be."""

    what: str
    ours: float
    peer: Timing
    target: float | None = None


def race_table(races):
    def row(what, ours, peer, target):
        is_met = peer.is_slower(ours * (target or 0))
        return [what, f"{ours:.3g}", peer.name, peer.cell(ours), target_cell(target, is_met)]

    return table(["work", "clogit", "peer", "its seconds", "target, times as fast"], [row(*race) for race in races])
