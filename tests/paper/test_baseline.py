"""`describe`, against pandas, R's crude odds ratios, and rows that are written out."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scratch_checkout import ROOT

import clogit
from clogit.cli.main import main

FORMULA = "d ~ est + ob + age + smokes + strata(set)"


@pytest.fixture
def women(bdendo):
    rng = np.random.default_rng(0)
    age = np.where(rng.random(315) < 0.1, np.nan, rng.normal(70, 6, 315).round(1))
    return bdendo.assign(
        age=age, smokes=rng.integers(2, size=315), n=rng.integers(4, size=315), copies=1 + bdendo.set % 3
    )


def test_factors_against_r(women):
    rows = clogit.describe("d ~ est + gall + ob + strata(set)", women).tidy().set_index(["term", "level"])
    assert_allclose(rows.xs("Yes", level="level").odds_ratio, [7.95468094, 3.69190731, 1.49319432], 1e-6)
    assert_allclose(rows.loc[("est", "Yes"), ["cases", "controls", "std_difference"]].tolist(), [56, 127, 0.92178424])
    assert rows.loc["ob", ["cases", "controls"]].to_numpy().tolist() == [[16, 82], [41, 126], [6, 44]]
    assert_allclose(rows.loc["ob"].case_percent, [1600 / 57, 4100 / 57, 600 / 63])


def test_numbers_against_pandas(women):
    women.loc[0, "d"] = 0  # a set that does not inform is still described
    table = clogit.describe("d ~ age + smokes + strata(set)", women, per={"age": 10})
    row, by_outcome = table.tidy().iloc[0], women.groupby("d").age.describe()
    for group, outcome in (("case", 1), ("control", 0)):
        found = row[[f"{group}s", *(f"{group}_{name}" for name in ("mean", "sd", "median", "q1", "q3"))]]
        assert_allclose(found.tolist(), by_outcome.loc[outcome, ["count", "mean", "std", "50%", "25%", "75%"]])
    assert_allclose(row.std_difference, by_outcome["mean"].diff()[1] / np.sqrt((by_outcome["std"] ** 2).mean()))
    assert_allclose(row.odds_ratio, np.exp(10 * clogit.fit("d ~ age + strata(set)", women).params["age"]))
    assert table.tidy().cases[2:].tolist() == pd.crosstab(women.smokes, women.d)[1].tolist()
    assert f"{by_outcome['mean'][1]:.2f} ({by_outcome['std'][1]:.2f})" in str(table) and "per 10" in str(table)


def test_counts_are_rows_written_out(women):
    repeated = women.loc[women.index.repeat(women.n)].reset_index(drop=True)
    copies = pd.concat([women[women.copies > k].assign(set=lambda rows, k=k: rows.set + 100 * k) for k in range(3)])
    for options, written in (
        ({"counts": "n"}, repeated),
        ({"stratum_counts": "copies"}, copies),
        ({"subset": "hyp == 'No'"}, women[women.hyp == "No"]),
    ):
        ours, theirs = clogit.describe(FORMULA, women, **options), clogit.describe(FORMULA, written)
        pd.testing.assert_frame_equal(ours.tidy(), theirs.tidy(), rtol=1e-6)


def test_sampling_weights_leave_the_counts_alone(women):
    survey, cases = clogit.Survey("copies"), women[women.d == 1]
    rows, aged = clogit.describe("d ~ est + age + strata(set)", women, survey=survey).tidy(), cases.dropna(subset="age")
    assert rows.cases[1] == 56
    assert_allclose(rows.case_percent[1], 100 * np.average(cases.est == "Yes", weights=cases.copies))
    assert_allclose(rows.case_mean[2], np.average(aged.age, weights=aged.copies))
    fit = clogit.fit("d ~ est + strata(set)", women, survey=survey)
    assert_allclose(rows.loc[1, ["conf_low", "conf_high"]].tolist(), np.exp(fit.conf_int().iloc[0]))


def test_a_case_series_has_events_and_person_days():
    records = {"id": [1, 2, 3], "a": 1, "b": 100, "event": [12, 50, 25], "drug": [10, 10, 20]}
    windows = {"drug": [(0, 9)]}
    data = clogit.case_series(
        pd.DataFrame(records), id="id", start="a", end="b", event="event", windows=windows, quiet=True
    )
    table = clogit.describe("events ~ drug + offset(log(days)) + strata(stratum)", data, family="poisson")
    assert_allclose(table.tidy()[["cases", "controls", "rate_ratio"]], [[1, 270, 1], [2, 30, 18]])
    assert "Person-days" in str(table)


def test_terms_that_have_no_ratio_are_still_described(women):
    rows = clogit.describe("d ~ copies + ns(age, 2) * I(age > 70) + strata(set)", women).tidy()
    assert rows.note[:2].tolist() == ["does not vary within strata", "a curve, which has no one ratio"]
    assert rows.odds_ratio[:2].isna().all() and rows.case_mean[1] == pytest.approx(women.age[women.d == 1].mean())
    assert rows.level[3:].tolist() == ["False", "True", "Missing"]


@pytest.mark.parametrize("suffix", ["md", "tex", "html", "csv", "docx", "xlsx"])
def test_labels_and_formats(women, tmp_path, suffix):
    labels = {"est": ("Oestrogen", {"Yes": "Ever"}), "smokes": {0: "Never", 1: "=Smoker"}, "age": "Age"}
    table = clogit.describe(FORMULA, women, labels=labels, reference={"ob": "Yes"})
    rows = table.tidy()
    assert rows.level.tolist() == ["No", "Ever", "No", "Yes", "Missing", "", "Missing", "Never", "=Smoker"]
    assert rows.variable.unique().tolist() == ["Oestrogen", "ob", "Age", "smokes"] and rows.note[3] == "reference"
    table.save(path := tmp_path / f"table.{suffix}")
    assert (
        path.read_bytes().startswith(b"PK")
        if suffix.endswith("x") and suffix != "tex"
        else "Ever" in path.read_text("utf-8")
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("d ~ strata(set)", {}, "no variable to describe"),
        (FORMULA, {"labels": {"oest": "Oestrogen"}}, "Did you mean 'est'"),
        (FORMULA, {"labels": {"est": {"yes": "Ever"}}}, "no level 'yes'"),
        (FORMULA, {"per": {"weight": 5}}, "no use for 'weight'"),
        (FORMULA, {"family": "ranked"}, "has neither"),
        (FORMULA + " + absorb(n)", {}, "describe, .* take no absorb"),
        (FORMULA + " + (age | copies)", {}, "describe, .* take no random terms"),
    ],
)
def test_bad_input(women, formula, options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.describe(formula, women, **options)


def test_the_command(tmp_path):
    words = [
        "describe",
        "-",
        "d ~ est + ob + strata(set)",
        "--label",
        "est[Yes]=Ever",
        "--table",
        str(tmp_path / "t.md"),
    ]
    text = (ROOT / "examples" / "data" / "bdendo.csv").read_text()
    assert "56 (88.9%)" in CliRunner().invoke(main, words, input=text).stdout
    assert "Ever" in (tmp_path / "t.md").read_text()
    assert json.loads(CliRunner().invoke(main, [*words, "--json"], input=text).stdout)["rows"][1]["controls"] == 127
