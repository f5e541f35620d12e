"""The benchmarks' plumbing. Nothing is timed here."""

import re
from importlib import import_module

import numpy as np
import pytest
from peers import Timing
from tables import Race, race_table


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv("CLOGIT_COMPILE", "1")
    return import_module("run")


def test_each_section_has_one_place_in_the_manual(run):
    marks = re.findall(r"<!-- (\w+) -->", run.PAGE.read_text("utf-8"))
    assert sorted(marks[::2]) == run.SECTIONS and set(marks[1::2]) == {"end"}


def test_a_section_rewrites_only_its_own_table(run):
    page = "<!-- a -->\n1\n<!-- end -->\n<!-- b -->\n2\n<!-- end -->\n<!-- c -->\n3\n<!-- end -->"
    assert run.with_section(page, "b", r"\1") == page.replace("\n2\n", "\n\n\\1\n\n")


def test_a_peer_that_disagrees_ends_the_run():
    peer = Timing("peer", "done", 1.0, np.array([1.0, 2.0]))
    assert peer.agreeing([1.0, 2.0001], [1.0, 1.0]) is peer
    with pytest.raises(SystemExit, match=r"peer disagrees by 1\.0e-02"):
        peer.agreeing([1.0, 2.0001], [1.0, 0.01])


@pytest.mark.parametrize(
    ("peer", "cells"),
    [
        (Timing("peer", "done", 8.0), "8 (4.0x) | 5 (missed) |"),
        (Timing("peer", "stopped", 8.0), "stopped (> 4x) | 5 (not judged) |"),
        (Timing("peer", "stopped", 40.0), "stopped (> 20x) | 5 |"),
        (Timing("peer", "not installed"), "not installed | 5 (not judged) |"),
    ],
)
def test_a_target_is_met_only_on_evidence(peer, cells):
    assert race_table([Race("work", 2.0, peer, 5)]).endswith(cells)
