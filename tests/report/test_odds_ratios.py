import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from shown_studies import pairs, sets, text_of

import clogit

pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")


def table_of(terms, data=None, **options):
    return clogit.fit(f"case ~ {terms} + strata(set)", sets() if data is None else data, **options).odds_ratios()


@pytest.fixture
def smoking():
    data = pairs(30, 10).assign(smoker=lambda d: d.x.map({0: "no", 1: "yes"}))
    return table_of("C(smoker)", pd.concat([data, pd.DataFrame({"set": [99], "case": [1], "smoker": ["yes"]})]))


def test_pairs_by_hand(smoking):
    margin = 1.959964 * np.sqrt(1 / 30 + 1 / 10)
    assert isinstance(smoking, pd.DataFrame)
    assert list(smoking.index) == ["C(smoker)[no]", "C(smoker)[T.yes]"]
    assert smoking[["cases", "controls"]].to_numpy().tolist() == [[10, 30], [30, 10]]  # the lone case is not counted
    expected = [[1, np.nan, np.nan], 3 * np.exp([0, -margin, margin])]
    np.testing.assert_allclose(smoking[["odds_ratio", "conf_low", "conf_high"]], expected, rtol=1e-6)


def test_markdown(smoking):
    assert smoking.to_markdown().splitlines()[:4] == [
        "| Variable | Level | Cases | Controls | Odds ratio (95% CI) |     p |",
        "| :------- | :---- | ----: | -------: | ------------------: | ----: |",
        "| smoker   | no    |    10 |       30 |       1 (reference) |       |",
        "|          | yes   |    30 |       10 | 3.00 (1.47 to 6.14) | 0.003 |",
    ]


def test_latex(smoking):
    lines = [" ".join(line.split()) for line in smoking.to_latex().splitlines()]
    assert (lines[0], lines[-1]) == (r"\begin{tabular}{llrrrr}", r"\end{tabular}")
    assert r"Variable & Level & Cases & Controls & Odds ratio (95\% CI) & p \\" in lines
    assert r"& yes & 30 & 10 & 3.00 (1.47 to 6.14) & 0.003 \\" in lines


def test_csv_keeps_full_precision_and_takes_pandas_options(smoking):
    back = csv.DictReader(io.StringIO(smoking.to_csv(sep=";")), delimiter=";")
    assert [float(row["odds_ratio"]) for row in back] == smoking.odds_ratio.tolist()
    assert smoking.to_csv(index=False).startswith("variable,")


def test_a_chosen_reference_stands_in_its_place():
    table = table_of("C(level, Treatment('low'))")
    assert table.level.tolist() == ["high", "low", "mid"]
    assert table.note.tolist() == ["", "reference", ""]
    assert table.cases.tolist() == sets().groupby("level").case.sum().tolist()


@pytest.mark.parametrize(
    ("terms", "name", "note"),
    [
        ("level*sex", "level[T.low]", "at sex = F"),
        ("level*sex", "level[T.low]:sex[T.M]", "interaction"),
        ("sex*x", "sex[T.M]", "at x = 0"),
        ("sex*x*z", "x:z", "interaction; at sex = F"),
        ("sex*x + sex*z", "sex[T.M]", "at x = 0 and at z = 0"),
        ("x*C(level, Sum)", "x", "averaged over level"),
        ("x + I(x*z)", "x", "with I(x * z) held fixed"),
        ("x + I(2*z) + z", "z", "aliased; with I(2 * z) held fixed"),
        ("sex*x + z", "z", ""),
        ("rare", "rare", "separation; one-sided profile bound"),
    ],
)
def test_no_row_passes_for_an_overall_effect_that_is_not_one(terms, name, note):
    table = table_of(terms)
    assert table.note[name].replace(" ", "") == note.replace(" ", "")
    assert table.note[name] in repr(table)


def test_a_column_within_a_level_keeps_its_full_name():
    table = table_of("sex:level")
    assert table.variable.tolist() == table.index.tolist()
    assert table_of("sex*level").loc["sex[T.M]:level[T.low]", ["variable", "level"]].tolist() == ["sex:level", "M:low"]


def test_overflow_is_not_shown_as_separation():
    text = table_of("x + rare + centre", sets().assign(x=lambda d: d.x * 1e-6)).to_markdown()
    overflow, infinite, aliased = text.splitlines()[2:5]
    assert ">1e+300" in overflow
    assert "inf" not in overflow
    assert "to inf)" in infinite
    assert "not estimable" in aliased


def test_labels_stay_text():
    labels = {"high": "=1+1", "low": "[a|b] <i>*50%* & $x_1$", "mid": '@a,"b"\nc'}
    table = table_of("level", sets().assign(level=lambda d: d.level.map(labels)))
    cells = {row["level"] for row in csv.DictReader(io.StringIO(table.to_csv(), newline=""))}
    assert cells == {"'=1+1", labels["low"], "'" + labels["mid"]}
    assert r"\[a\|b\] \<i>\*50%\* \& \$x\_1\$" in table.to_markdown()
    assert r"{[}a\textbar{}b{]} \textless{}i\textgreater{}{*}50\%{*} \& \$x\_1\$" in table.to_latex()
    named = clogit.fit_arrays(sets().case, sets()[["x"]], sets().set, names=["=A1"]).odds_ratios()
    assert named.to_csv().splitlines()[1].startswith("'=A1,'=A1,")


def test_it_can_be_edited_and_pickled_before_export():
    table = clogit.fit("case ~ x + sex + strata(set)", sets(), method="firth").odds_ratios(0.1)
    edited = pickle.loads(pickle.dumps(table)).iloc[1:].replace({"sex": "Sex at birth"}).to_markdown()
    assert "Sex at birth" in edited
    assert "90% CI" in edited
    assert "penalised profile-likelihood" in edited
    assert table[["odds_ratio"]].to_markdown().splitlines()[0].split() == ["|", "|", "odds\\_ratio", "|"]


def test_save_goes_by_suffix(smoking, tmp_path):
    for name, text in {"t.md": smoking.to_markdown(), "t.TEX": smoking.to_latex(), "t.csv": smoking.to_csv()}.items():
        smoking.save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == text.encode()
    with pytest.raises(clogit.DataError, match=r"\.md, \.tex, \.html or \.csv"):
        smoking.save(tmp_path / "t.pdf")
    assert not (tmp_path / "t.pdf").exists()


def test_no_covariates():
    table = clogit.fit("case ~ strata(set)", sets()).odds_ratios()
    assert table.empty
    assert table.to_csv().startswith("term,variable")


def test_a_page_for_word(smoking, tmp_path):
    smoking.replace({"smoker": "<b>é"}).save(tmp_path / "t.html")
    page = (tmp_path / "t.html").read_text(encoding="utf-8")
    assert "<b>é no 10 30 1 (reference) yes 30 10 3.00 (1.47 to 6.14) 0.003 From the exact" in text_of(page)
    assert '<meta charset="utf-8">' in page


def test_a_row_without_counts_leaves_them_blank():
    table = table_of("x + sex")
    assert "NA" not in repr(table) + table._repr_html_()
    rows = list(csv.DictReader(io.StringIO(table.to_csv())))
    assert [row["cases"] for row in rows] == ["", *map(str, sets().groupby("sex").case.sum())]


def test_stacked_tables_keep_what_is_true_of_them():
    crude, adjusted, firth = table_of("x"), table_of("x + z"), table_of("x", method="firth")
    both = pd.concat({"Crude": crude, "Adjusted": adjusted})
    assert (both.alpha, both.footnote) == (0.05, crude.footnote)
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in both.to_markdown().splitlines()[2:5]]
    assert rows == [["Crude", "x"], ["Adjusted", "x"], ["", "z"]]
    assert pd.concat([crude, firth, adjusted]).footnote == f"Fits 1 and 3: {crude.footnote} Fit 2: {firth.footnote}"
    mixed = pd.concat([crude, clogit.fit("case ~ z + strata(set)", sets()).odds_ratios(0.1)]).to_markdown()
    assert "Odds ratio (CI)" in mixed
    assert "in order: 95%, 90%." in mixed
    assert pd.concat([crude, adjusted], axis=1).to_markdown().count("odds\\_ratio") == 2


def test_rounding_by_hand_does_not_shrink_a_p_value(smoking):
    last = smoking.round(2).iloc[1:].to_markdown(index=False).splitlines()[2]  # p is 0.003
    assert [cell.strip() for cell in last.split("|")[1:9]] == ["smoker", "yes", "30", "10", "3", "1.47", "6.14", "0"]


def test_levels_that_no_stratum_links_to_the_reference():
    data = pd.DataFrame({"f": list("ababbacdcdcddcba"), "case": [1, 0] * 8, "set": np.arange(16) // 2})
    fit = clogit.fit("case ~ f + strata(set)", data)
    table = fit.odds_ratios()
    assert list(table["note"]) == ["reference", "", "against d, not the reference", "aliased"]
    assert table.loc["f[T.c]", "odds_ratio"] == pytest.approx(3)  # three pairs to one
    assert "f[T.c] is against f[T.d]." in " ".join(fit.summary().notes)
    assert "against d" in fit.plot.forest().get_yticklabels()[2].get_text()
    separated = table_of("f", data[data.set != 6])
    assert separated.loc["f[T.c]", "note"].endswith("against d, not the reference")
    beside_a_marker = table_of("far + f", data.assign(far=data.f.isin(["c", "d"]) * (data.set + 1)))
    assert beside_a_marker.loc["f[T.c]", "note"] == "against d, not the reference"
