"""Terms typed as in R have R's values and R's missing rows, or are refused with the spelling that works."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import formula_sample, new_rows

import clogit
from clogit import DataError
from clogit.formula.expressions import parse_expression

STUDY, *TABLE = map(json.loads, (Path(__file__).parents[1] / "datasets/r_terms.jsonl").read_text().splitlines())
DATA = pd.DataFrame(STUDY).assign(y=np.arange(24) % 3 == 0, s=np.arange(24) // 12)
DATA["day"] = pd.to_datetime("2020-01-30") + pd.to_timedelta(DATA.k, "D")
PYTHONS_OWN_WORDS = r"<lambda>|(positional|keyword) argument|float\(\)|Recursion|object|ufunc|dtype|Series|operand"


def sample(terms, data=DATA, **options):
    return formula_sample(f"y ~ {terms}\n + strata(s)", data, **options)


def columns(terms, data=DATA):
    """With NaN in the rows that are left out."""
    found = sample(terms, data)
    return np.where(found.problem.strata.of_row >= 0, np.array(found.problem.columns, dtype=float), np.nan)


@pytest.mark.parametrize("case", TABLE, ids=lambda case: case["terms"])
def test_values_and_missing_rows_are_rs(case):
    expected = np.array(case["columns"], dtype=float)
    for data in (DATA, DATA.convert_dtypes()):
        np.testing.assert_allclose(columns(case["terms"], data), expected, rtol=1e-11, atol=1e-12)
    design = pickle.loads(pickle.dumps(sample(case["terms"]))).design
    if case["intervals"]:
        assert list(design.factors[0].levels) == case["intervals"]
    for rows in ([9], [2, 4, 0], slice(12, None)):  # of which the first has no x or z at all
        built = new_rows(design, DATA.iloc[rows])
        new = np.where(built.missing, np.nan, np.array(built.columns, dtype=float))
        np.testing.assert_allclose(new, expected[:, rows], rtol=1e-11, atol=1e-12)
    for expression in design.model.calculated:
        assert parse_expression(expression.name).code == expression.code


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("x.fillna(0) + x.isna()", "ifelse(is.na(x), 0, x) + is.na(x)"),
        ("f.fillna('unknown')", "ifelse(is.na(f), 'unknown', f)"),
        ("f.astype('category').fillna('unknown')", "ifelse(is.na(f), 'unknown', f)"),
        ("I((x > 5).fillna(False))", "I(x > 5 & !is.na(x))"),
        ("x.fillna(x.median()).clip(upper=6)", "pmin(ifelse(is.na(x), median(x, na.rm=TRUE), x), 6)"),
        ("np.where(e == 0, 0, packs) + np.nan_to_num(x)", "ifelse(e == 0, 0, packs) + ifelse(is.na(x), 0, x)"),
        ("packs.where(e == 1, 0) + z.mask(x > 5, 0)", "ifelse(e == 0, 0, packs) + ifelse(x > 5, 0, z)"),
        ("I((x > 5) | ~flag)", "I(x > 5 | !flag)"),
        ("I(x > 5 or not flag and z > 0)", "I(x > 5 | !flag & z > 0)"),
        ("np.logical_or(x > 5, flag)", "I(x > 5 | flag)"),
        ("I(5 * k // 5) + I(2 * k % 3)", "I((5 * k) %/% 5) + I((2 * k) %% 3)"),
        ("x.between(2, 6) + z.gt(0)", "I(x >= 2 & x <= 6) + I(z > 0)"),
        ("k.isin([1, 2])", "I(k == 1 | k == 2)"),
        ("f.str.contains('a') + I(g.str[:1] == 'u')", "I(f == 'a') + I(g == 'u')"),
        ("np.digitize(x, [3, 6])", "I((x >= 3) + (x >= 6))"),
        ("np.select([x > 6, x > 3], [2, 1], 0)", "I((x > 3) + (x > 6))"),
        ("x.astype(int) + k.astype(str).astype(float)", "as.integer(x) + k"),
        ("I(x - np.quantile(x, 0.3)) + I(z / sd(z))", "I(x - quantile(x, 0.3, na.rm=TRUE)) + I(z / sd(z, na.rm=TRUE))"),
        ("I(day > '2020-02-01') + C(day.dt.month)", "I(k > 2) + I(k > 1)"),
        ("I((day - day.min()).dt.days)", "I(k - k.min())"),
        ("exp2(z) + exp10(k) + center(x)", "I(2^z) + I(10^k) + scale(x, scale=FALSE)"),
        ("standardize(x)", "I(scale(x) * sqrt(22 / 21))"),
        ("cut(x, [0, 3, 10], include_lowest=True)", "cut(x, c(0, 3, 10), include.lowest=TRUE)"),
    ],
)
def test_pythons_spellings_have_the_same_values_and_missing_rows(python, r):
    np.testing.assert_allclose(columns(python), columns(r), rtol=1e-12)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x:flag", r"x:C\(flag\).*x:as.numeric\(flag\)"),
        ("flag + x:flag", "without x"),
        ("f:I(x > 5)", "true or false"),
        ("x:z + x:f", "first level of f. Add x"),
        ("x %in% f", "x:f .* f/x"),
        ("relevel(factor(e), ref=1)", "position.*ref='1'"),
        ("relevel(f, 2)", "position"),
        ("C(k, contr.treatment(3))", "how many levels"),
        ("sd(x, na.rm=TRUE)", "single value"),
        ("I(x - x[1])", "from 1 and Python from 0"),
        ("I(x > quantile(x)[2])", r"quantile\(x, 0.25\)"),
        ("I(f == c('a', 'b'))", "%in%"),
        ("I(x<-1)", "space"),
        ("I(k = 1)", "== to compare"),
        ("ifelse(k + 1 = 2, 1, 0)", "== to compare"),
        ("I(f:g)", r"strata\(a, b\)"),
        ("I(k %in% 1:1e9)", "10,000 values"),
        ("as.numeric(factor(k))", "values and positions"),
        ("as.numeric(f)", "'[abc]' is not a number"),
        ("log(day - day.min())", r"as\.numeric\(end - start\)"),
        ("I(factor(k) == 2)", "is a factor"),
        ("I(e * ns(x, 2))", "interaction"),
        ("factor(e, labels=c('no', 'yes'))", "levels=0:1"),
        ("factor(f, c('a', 'b', 'c'), c('p', 'p', 'q'))", "must all differ"),
        ("factor(f, ordered=TRUE)", r"factor\(x, levels=, labels=\)"),
        ("I(x - mean(x, 0.1))", r"mean\(x, na.rm=\)"),
        ("I(x - mean(x, na.rm=FALSE))", "na.rm=TRUE"),
        ("I(x > quantile(x, 0.5, type=2))", r"quantile\(x, probs="),
        ("I(x > quantile(x, 50))", "from 0 to 1"),
        ("ifelse(x > 5, 1)", r"ifelse\(test, yes, no\)"),
        ("ifelse(mean(x) > 1, x, z)", "for each row"),
        ("ifelse(f, 1, 0)", "needs a condition"),
        ("ifelse(x > 5, NA, x)", r"is\.na\(x\)"),
        ("ifelse(x > 5, T, F)", "write TRUE"),
        ("I(log(z) > 0)", r"undefined \(NaN\) in row"),
        ("scale(log(z))", r"undefined \(NaN\) in row"),
        ("I(k %/% 0)", "infinite"),
        ("log(f)", "text or categories"),
        ("I(f - 1)", "needs numbers"),
        ("I(f > 1)", "compares text"),
        ("I(2 == f)", "compares numbers"),
        ("I(day > 3)", "dt.year"),
        ("x.nothing()", "no function or method nothing"),
        ("np.nothing(x)", "no function or method nothing"),
        ("x.clip(least=1)", "do not take these arguments"),
        ("poly(x, z, degree=2)", r"poly\(x, degree=, raw=\)"),
        ("poly(x, 1.5)", "whole number"),
        ("poly(h, 20)", "too high"),
        ("ns(x, df='3')", "whole number"),
        ("ns(x, df=3, intercept=TRUE)", "absorb"),
        ("bs(pmax(z, 0), df=8)", "tied"),
        ("cut(x, c(0, 5, 5, 10))", "must all differ"),
        ("cut(x, c(0, 5, 10), labels='a')", "2 intervals"),
        ("rms::rcs(x, 4)", "functions of rms"),
        ("i.k", r"C\(k\) for a factor"),
        ("ib2.k", r"C\(k, Treatment\(2\)\)"),
        ("c.x##i.k", r"a\*b"),
        ("L.x", "within each stratum"),
        ("I(" + "(" * 500 + "x" + ")" * 500 + ")", "nested more than"),
        ("x + cluster(g) + cluster(e)", "one cluster"),
        ("x + cluster(g, e)", "one cluster"),
        ("x + cluster(s // 2)", "one column"),
        ("x + z:cluster(g)", "stand alone"),
        ("x - cluster(g)", "stand alone"),
        ("x + log(cluster(e))", "stand alone"),
    ],
    ids=lambda text: text[:40],
)
def test_refusals_name_the_cause(terms, message):
    with pytest.raises(DataError, match=message) as refusal:
        sample(terms)
    assert not re.search(PYTHONS_OWN_WORDS, str(refusal.value))


@pytest.mark.parametrize(
    "term",
    [
        *("lag(y)", "lead(x)", "diff(x)", "cumsum(x)", "stats::lag(x)", "np.roll(x, 1)", "np.diff(x, prepend=0)"),
        *("y.shift()", "x.diff()", "x.cummax()", "x.rolling(2).mean()", "x.ffill()", "x.pct_change()"),
        *("x.interpolate()", "np.maximum.accumulate(x)", "y.groupby(s).shift()", "x.groupby(s).transform('cumsum')"),
    ],
)
def test_nothing_reaches_along_the_rows(term):
    with pytest.raises(DataError, match=r"across strata.*within each stratum.*Never use a lagged outcome"):
        sample(term)


def test_a_column_may_have_the_name_of_such_a_function():
    data = DATA.rename(columns={"x": "lag", "z": "diff"})
    np.testing.assert_array_equal(columns("log(lag) + diff.abs()", data), columns("log(x) + abs(z)"))


def test_a_sum_of_thousands_of_columns():
    items = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (24, 3000))).add_prefix("q")
    [total] = columns(f"I({' + '.join(items)})", pd.concat([DATA, items], axis=1))
    np.testing.assert_array_equal(total, items.sum(axis=1))


def test_comments_and_packages():
    data = DATA.rename(columns={"z": "a#b"})
    formula = "y ~ x + # the mother's (dose\n `a#b` + I(g == '#') + survival::strata(s) # + k"
    assert formula_sample(formula, data).design.names == ("x", "a#b", "I(g == '#')")


def test_an_outcome_and_strata_may_cover_missing_values():
    found = formula_sample("I(x > 5 | e == 1) ~ h + strata(is.na(z))", DATA)
    # x is missing in rows 2 and 9, and e is 1 in row 9.
    assert np.flatnonzero(found.problem.strata.of_row < 0).tolist() == [2]
    assert found.problem.response.y[9]
    assert found.account.strata == 2


def test_a_term_need_not_be_defined_in_a_row_that_is_left_out():
    data = DATA.assign(h=np.where(DATA.x.isna(), 0, DATA.h.abs() + 1))
    logs = np.log(data.h.where(data.h > 0))
    np.testing.assert_allclose(columns("center(log(h)) + x", data)[0], logs - logs.mean())


def test_predictions_and_profiles_keep_the_rows_that_a_term_covers():
    fit = clogit.fit("y ~ ifelse(e == 0, 0, packs) + strata(s)", DATA)
    [slope] = fit.params
    new = pd.DataFrame({"e": [0, 1, 1], "packs": [np.nan, 10, np.nan], "s": 1})
    np.testing.assert_allclose(fit.predict(new, kind="linear"), [0, 10 * slope, np.nan])
    odds = np.exp(10 * slope)
    np.testing.assert_allclose(fit.predict(new, cases=1), [1 / (1 + odds), odds / (1 + odds), np.nan])
    compared = fit.compare({"e": 1, "packs": 10}, {"e": 0, "packs": np.nan})
    assert compared["odds_ratio"].iloc[0] == pytest.approx(odds)
    with pytest.raises(DataError, match="'packs' is missing in the profiles"):
        fit.compare({"e": 1, "packs": np.nan}, {"e": 0, "packs": 0})


@pytest.fixture
def choices():
    rng = np.random.default_rng(1)
    chooser = np.arange(180) // 3
    data = pd.DataFrame({"s": chooser, "alt": ["bus", "car", "rail"] * 60, "cost": rng.normal(size=180)})
    data["y"] = np.arange(180) % 3 == rng.integers(0, 3, 60)[chooser]
    return data.assign(income=rng.normal(size=60)[chooser], sex=rng.choice(["f", "m"], 60)[chooser], town=chooser // 4)


@pytest.mark.parametrize(
    ("terms", "whole"),
    [
        ("alt + alt:income", "alt * income"),
        ("alt + alt:sex + alt:income", "alt * sex + alt * income"),
        ("relevel(alt, 'car') / log(income + 9)", "relevel(alt, 'car') * log(income + 9)"),
        ("I(alt == 'car') + I(alt == 'car'):income", "I(alt == 'car') * income"),
        ("alt + alt:I(sex == 'm')", "alt * I(sex == 'm')"),
    ],
)
def test_a_margin_that_the_strata_absorb_leaves_the_reference_level_no_column(choices, terms, whole):
    fit, expected = (clogit.fit(f"y ~ {each} + strata(s)", choices) for each in (terms, whole))
    pd.testing.assert_series_equal(fit.params, expected.params.dropna())


def test_a_margin_that_varies_in_one_stratum_is_not_absorbed(choices):
    choices.loc[100, "income"] += 1
    assert sample("alt:income", choices).design.names == tuple(f"alt[{alt}]:income" for alt in ("bus", "car", "rail"))


def test_cluster_in_the_formula_is_the_option(choices, tmp_path):
    expected = clogit.fit("y ~ cost + strata(s)", choices, cluster="town")
    choices[["y", "cost", "s", "town"]].to_csv(path := tmp_path / "choices.csv", index=False)
    for formula, data, options in [
        ("y ~ cost + cluster(town) + strata(s)", choices, {}),
        ("y ~ cost + survival::cluster(factor(town)) + strata(s)", choices, {"cluster": "town"}),
        ("y ~ . + cluster(town) + strata(s)", path, {}),
    ]:
        fit = clogit.fit(formula, data, **options)
        pd.testing.assert_frame_equal(fit.conf_int(), expected.conf_int())
    assert len(fit.predict(choices[["cost", "s"]])) == 180
    for other in ("s", choices.town):
        with pytest.raises(DataError, match=r"cluster\(town\), but this call has other clusters"):
            sample("cost + cluster(town)", choices, cluster=other)
