import csv
import pickle

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scratch_checkout import ROOT

import clogit

SETS = pd.read_csv(ROOT / "examples/data/ncc_flchain.csv")
QUARTILES = 'quantiles(flc, 4, among="controls")'
HOSTILE = ["=1+1", "#N/A", "<b>x</b> & $y_1$", 'a|b "c" \\ 5%']


def fit_of(terms, data=SETS, **options):
    return clogit.fit(f"case ~ {terms} + strata(stratum)", data, **options)


def cells(table):
    rows = BeautifulSoup(table.to_html(), "html.parser").find_all("tr")
    return [[cell.text for cell in row.find_all(["th", "td"])] for row in rows]


def test_the_main_table():
    """The adjusted odds ratio is from R's survival::clogit."""
    fits = {"Crude": fit_of(QUARTILES), "Adjusted": fit_of(f"{QUARTILES} + log(creatinine)")}
    header, heading, *rows = cells(clogit.table(fits, terms=["flc"], labels={"flc": "FLC", "creatinine": "Cr"}))
    assert header == ["Variable", "Level", "Crude", "", "", "Adjusted", "", ""]
    assert heading[2:] == ["Odds ratio (95% CI)", "Cases", "Controls"] * 2
    low, _, high = SETS.flc[SETS.case == 0].quantile([0.25, 0.5, 0.75])
    lowest = SETS.case[SETS.flc <= low].value_counts()
    assert rows[0][:5] == ["FLC", f"Q1 (\u2264{low:g})", "1 (reference)", str(lowest[1]), str(lowest[0])]
    assert rows[3][1] == f"Q4 (>{high:g})" and rows[3][5] == "1.92 (1.55 to 2.37)"
    assert rows[4][1:3] == ["p for trend", "<0.001"]
    below = {row[0]: [row[2], row[5]] for row in rows[5:]}
    assert below["Adjusted for"] == ["nothing", "log(Cr)"] and below["Cases"][0] == f"{SETS.case.sum():,}"
    assert below["Rows with a missing value"] == ["0", str(SETS.creatinine.isna().sum())]


def test_coefficients_of_two_families():
    """Six pairs with the case exposed and three with the control: log 2, with variance 1/6 + 1/3."""
    pairs = {"case": [1, 0] * 9, "x": [1.0, 0.0] * 6 + [0.0, 1.0] * 3, "stratum": np.arange(18) // 2}
    rows = cells(clogit.table([fit_of("C(x)", pairs), fit_of("C(x)", pairs, family="poisson")], scale="coefficient"))
    assert rows[1][2:] == ["Log odds ratio (SE)", "Cases", "Controls", "Log rate ratio (SE)", "Events", "Rows"]
    assert rows[2] == ["x", "0", "0 (reference)", "3", "6", "0 (reference)", "3", "9"]
    assert rows[3] == ["", "1", "0.693 (0.707)", "6", "3", "0.693 (0.707)", "6", "9"]


def test_whole_levels_have_no_decimal_point():
    data = SETS.assign(a=SETS.mgus * 1.0, b=(SETS.flc > 3) * 1.0 + 0.5 * (SETS.flc > 4))
    assert fit_of("C(a) * C(b)", data).odds_ratios()["level"].tolist() == ["0", "1", "0", "1", "1.5", "1:1", "1:1.5"]


def test_rows_line_up_and_carry_their_notes():
    fits = [fit_of("mgus"), fit_of("rcs(flc, 4) + mgus * sex + age"), fit_of("mgus + flc", cluster="age")]
    table = clogit.table(fits, ["mgus", "age", "flc"])
    rows = cells(table)
    assert [row[0] for row in rows[2:6]] == ["mgus", "age", "flc", ""]
    assert rows[2][3].endswith("[1]") and "[1] at sex = F." in table.footnote and "Model 3: Variance" in table.footnote
    assert rows[3][2:] == ["", "not estimable [2]", ""]
    assert ["p for nonlinearity", "", f"{fits[1].nonlinearity_test('flc').p_value:.3f}"] in [row[1:4] for row in rows]
    assert [row[0] for row in rows[-2:]] == ["AIC", "BIC"] and rows[-1][4] == ""


def test_a_trend_needs_ordered_levels_and_outlasts_the_rows():
    ordered = SETS.assign(q=pd.Categorical(SETS.q, ordered=True))
    fits = [fit_of("q", ordered), fit_of("q"), pickle.loads(pickle.dumps(fit_of(QUARTILES)))]
    table = clogit.table(fits)
    assert next(row for row in cells(table) if row[1] == "p for trend")[-3:] == ["<0.001", "", ""]
    assert [row for row in cells(table) if row[1] == "p for trend"][-1][-1] == "<0.001"


@pytest.mark.parametrize("is_one_fit", [False, True])
def test_users_text_stays_text_in_every_format(tmp_path, is_one_fit):
    fit = fit_of("kind", SETS.assign(kind=np.resize(HOSTILE, len(SETS))))
    labels = {"kind": "@SUM(A1)\x07"}
    table = fit.odds_ratios(labels=labels) if is_one_fit else clogit.table({"-A1": fit}, labels=labels)
    for suffix in ("docx", "xlsx", "csv", "md", "tex"):
        table.save(tmp_path / f"t.{suffix}")
    shown, word = cells(table), docx.Document(tmp_path / "t.docx")
    assert {*HOSTILE, r"@SUM(A1)\x07"} <= {cell for row in shown for cell in row}
    assert [[cell.text for cell in row.cells] for row in word.tables[0].rows] == shown
    assert word.paragraphs[-1].text == table.footnote
    *sheet, footnote = openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows
    assert [[cell.value or "" for cell in row] for row in sheet] == shown and footnote[0].value == table.footnote
    assert {cell.data_type for row in sheet for cell in row if cell.value} == {"s"}
    plain = {cell for row in csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()) for cell in row}
    assert {"'=1+1", *HOSTILE[1:]} <= plain and not any(cell.startswith(("=", "@", "-A")) for cell in plain)
    assert r"\<b>x\</b> \& \$y\_1\$" in (tmp_path / "t.md").read_text("utf-8")
    assert r"\textbackslash{} 5\%" in (tmp_path / "t.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fits": {}}, "no fits"),
        ({"fits": {"A": SETS}}, "A is a DataFrame"),
        ({"terms": ["flk"]}, "Did you mean 'flc'"),
        ({"terms": []}, "empty"),
        ({"labels": {"flk": "F"}}, "Did you mean 'flc'"),
        ({"labels": ["F"]}, "must be a dict"),
        ({"scale": "log"}, "scale must be"),
        ({"scale": "coefficient", "alpha": 0.1}, "not intervals"),
        ({"method": "exact"}, "method must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.table(**{"fits": fit_of("flc"), **options})


def test_fits_outside_a_list_are_told_to_go_in_one():
    with pytest.raises(clogit.DataError, match="in one list or dict"):
        clogit.table(fit_of("flc"), fit_of("log(flc)"))
