"""Untidy spellings of a level give one result, or one refusal, in a frame, a file and a Dask frame."""

import io
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import clogit

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

# 28 pairs in which only the case is exposed and 10 in which only the control is, so the odds ratio is 2.8.
IS_EXPOSED = np.array([1, 0] * 28 + [0, 1] * 10, bool)


def pairs(exposed, unexposed):
    x = np.empty(76, object)
    x[IS_EXPOSED], x[~IS_EXPOSED] = (np.resize(np.array(each, object), 38) for each in (exposed, unexposed))
    return pd.DataFrame({"y": [1, 0] * 38, "x": x, "s": np.arange(76) // 2})


UNTIDY = pairs(["yes", "Yes", "Yes "], ["no", "No", " No"])
FORMS = {
    "pandas": lambda data: data,
    "categorical": lambda data: data.astype({"x": "category"}),
    "polars": pl.from_pandas,
    "csv": lambda data: io.StringIO(data.to_csv(index=False)),
    "parquet": lambda data: io.BytesIO(data.to_parquet()),
    "dask": lambda data: dd.from_pandas(data, 30),
    "dask categorical": lambda data: dd.from_pandas(data.astype({"x": "category"}), 5),
}


@pytest.fixture(params=FORMS)
def odds_ratios(request):
    def fitted(data, term, outcome="y"):
        with dask.config.set(scheduler="synchronous"):
            fit = clogit.fit(f"{outcome} ~ {term} + strata(s)", FORMS[request.param](data))
        return np.exp(fit.params).round(6).to_dict()

    return fitted


def test_answers_and_spaces_take_the_commonest_spelling(odds_ratios):
    assert odds_ratios(UNTIDY, "x") == {"x[T.Yes]": 2.8}
    assert odds_ratios(pairs(["New York ", "New\u00a0York"], ["Bern"]), "x") == {"x[T.New York]": 2.8}


def test_a_cell_of_spaces_is_missing(odds_ratios):
    blank = pd.DataFrame({"y": [0, 0], "x": [" ", "  "], "s": [0, 37]})
    assert odds_ratios(pd.concat([pairs(["b"], ["a"]), blank], ignore_index=True), "x") == {"x[T.b]": 2.8}


@pytest.mark.parametrize("term", ["I(x == 'Yes')", "I('YES' == x)", "I(x != 'no')", "I(x %in% c('yes', 'often'))"])
def test_a_comparison_finds_every_spelling(odds_ratios, term):
    assert list(odds_ratios(UNTIDY, term).values()) == [2.8]


def test_a_comparison_in_the_outcome(odds_ratios):
    assert odds_ratios(UNTIDY, "y", outcome="I(x == 'Yes')") == {"y": 2.8}


def test_other_differences_in_letter_case_are_refused_and_the_remedies_run(odds_ratios):
    genotypes = pairs(["aa"], ["Aa"])
    for term, remedy in (("x", "C(x)"), ("I(x == 'aa')", "x.isin(['aa'])")):
        with pytest.raises(clogit.DataError, match=rf"only in letter case: 'Aa', 'aa'.*{re.escape(remedy)}"):
            odds_ratios(genotypes, term)
        assert list(odds_ratios(genotypes, f"I({remedy})").values()) == [2.8]


def test_a_formula_that_deals_with_letter_case_is_left_alone(odds_ratios):
    data = pairs(["Male", "male"], ["female", "Female"])
    for term in ("I(x %in% c('Male', 'male'))", "I(x.str.lower() == 'male')"):
        assert list(odds_ratios(data, term).values()) == [2.8]


@pytest.mark.parametrize(("choice", "data"), [("keep", pairs(["aa"], ["Aa"])), ("merge", pairs(["aa", "Aa"], ["0x"]))])
def test_the_option_for_a_file(choice, data):
    fit = clogit.fit("y ~ x + strata(s)", FORMS["csv"](data), file_options=clogit.FileOptions(letter_case=choice))
    assert np.exp(fit.params).tolist() == pytest.approx([2.8])


def test_c_says_that_a_frame_s_levels_are_meant():
    fit = clogit.fit("y ~ C(x) + strata(s)", pairs(["Yes", "yes", "Yes "], ["No"]))
    assert list(fit.params.index) == ["C(x)[T.Yes]", "C(x)[T.Yes ]", "C(x)[T.yes]"]
    with pytest.raises(clogit.DataError, match=r"'YES' in row 1, which is not among its levels"):
        fit.predict({"x": ["YES"]}, kind="linear")


@pytest.mark.parametrize("term", ["x", "I(x == 'Yes')"])
def test_new_data_may_prefer_another_spelling(term):
    fit = clogit.fit(f"y ~ {term} + strata(s)", UNTIDY)
    assert np.exp(fit.predict({"x": ["YES", "no "]}, kind="linear")).tolist() == pytest.approx([2.8, 1])


def test_merged_spellings_are_not_taken_for_changed_data():
    fit = clogit.fit("y ~ x + strata(s)", UNTIDY.assign(half=lambda data: data.s % 2))
    assert len(clogit.subgroups(fit, "x", by="half").tidy()) == 2


@pytest.mark.parametrize("term", ["y", "y + x"])
def test_a_subset_finds_every_spelling(term):
    data = UNTIDY.assign(case=IS_EXPOSED, x=np.repeat(["yes", "Yes", "Yes ", "no", "No"], [10, 30, 30, 2, 4]))
    data.loc[data.s == 0, "x"] = ["other", "Yes"]
    with warnings.catch_warnings(action="ignore"):
        fit = clogit.fit(f"case ~ {term} + strata(s)", data, subset="x != 'no'")
    assert fit.nobs == 70
