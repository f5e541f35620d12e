"""The simulation of sizes and coverages: every design runs, and its verdicts are right."""

import numpy as np
import pytest
from click.testing import CliRunner

from simulation import command, table
from simulation.checks import Design, coverage, judge, measure, size


@pytest.mark.parametrize(
    ("p_values", "options", "verdict"),
    [
        ([0.01] * 70 + [0.5] * 930, {}, "holds"),
        ([0.01] * 85 + [0.5] * 915, {}, "in doubt"),  # 7.5% of 1,000 is 75, with a standard deviation of 8.3
        ([0.01] * 100 + [0.5] * 900, {}, "**FAILS**"),
        ([0.01] * 85 + [0.5] * 915, {"is_enumerated": True}, "**FAILS**"),
        ([0.01] * 30 + [0.5] * 70 + [np.nan] * 900, {}, "**FAILS**"),
        ([np.nan] * 10, {}, "**FAILS**"),
        ([np.nan] * 10, {"has_test": False}, "no test"),
        ([0.5] * 10, {"has_test": False}, "**FAILS**"),
    ],
)
def test_verdicts(p_values, options, verdict):
    assert judge(Design("a", None, **options), [size("b", p) for p in p_values]).verdict == verdict


def test_coverage_over_several_true_values_is_judged_by_its_mean_and_shows_its_worst():
    limits = {0: [(-1, 1)] * 100, 2: [(1, 3)] * 88 + [(2.5, 3)] * 12}
    checks = [coverage("b", pair, truth) for truth, pairs in limits.items() for pair in pairs]
    row = judge(Design("a", None), checks)
    assert (row.coverage, row.verdict) == ("94.0% (worst 88.0%, at 2)", "holds")


@pytest.mark.parametrize("design", command.chosen(), ids=lambda design: design.name)
def test_the_table_has_a_row_for_each_check(design):
    checks = {row.check for row in measure(design, 1, 0)}
    assert checks and checks <= {row.check for row in table.read()[design.name]}


def test_a_name_selects_a_file_or_the_designs_that_start_with_it():
    names = [design.name for design in command.chosen(("matched", "survey: F"))]
    assert {name.split(":")[0] for name in names} == {"matched", "small", "RERI", "survey"}
    assert "survey: F" in names and "survey: A" not in names


def run(*arguments):
    return CliRunner().invoke(command.main, [*arguments, "--runs", "20"], catch_exceptions=False)


@pytest.mark.parametrize(("p_value", "status"), [(0.5, 0), (0.01, 1)])
def test_the_exit_status(monkeypatch, p_value, status):
    monkeypatch.setattr(command, "chosen", lambda _: [Design("a", lambda _: [size("b", p_value)])])
    assert run().exit_code == status


def test_an_unknown_name_is_refused():
    assert run("none").exit_code == 2


def test_writing_replaces_only_the_rows_that_were_run(monkeypatch, tmp_path):
    before, copy = table.read(), tmp_path / "results.md"
    copy.write_bytes(table.PATH.read_bytes())
    monkeypatch.setattr(table, "PATH", copy)
    run("matched: a spline", "--write")
    after = table.read()
    assert [row.runs for row in after.pop("matched: a spline")] == ["20"]
    assert after == {name: rows for name, rows in before.items() if name != "matched: a spline"}
