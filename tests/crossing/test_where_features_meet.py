"""Values, worked out apart from the code under test, for places where two features meet."""

import pickle

import docx
import numpy as np
import pandas as pd
import pytest
from crossed import STUDY
from numpy.testing import assert_allclose
from scipy import stats
from scratch_checkout import ROOT

import clogit

CHICAGO = clogit.add_lags(pd.read_csv(ROOT / "examples/data/chicago.csv", parse_dates=["date"]), {"temp": 3})
MONTHS = "strata(year, month, weekday)"


def choices(terms, data=STUDY, **options):
    return clogit.fit(f"chosen ~ {terms} + strata(s)", data, **options)


def deaths(terms, data=CHICAGO):
    return clogit.fit(f"death ~ {terms} + {MONTHS}", data, family="quasipoisson", cluster=False)


def test_willingness_to_pay_takes_the_values_given_for_price_and_attribute_alike():
    fit = choices("price * z + x * z")
    b, found = fit.params, clogit.choice.willingness_to_pay(fit, at={"z": 0.5})
    assert found.estimate["x"] == pytest.approx(-(b["x"] + 0.5 * b["x:z"]) / (b["price"] + 0.5 * b["price:z"]))


def test_willingness_to_pay_does_not_depend_on_the_contrast():
    plain, summed = choices("price + C(a)"), choices("price + C(a, Sum)")
    [found] = clogit.choice.willingness_to_pay(summed).estimate
    assert found == pytest.approx(-plain.params.iloc[1] / plain.params["price"])


def test_a_lagged_condition_shows_its_cumulative_effect_in_every_table():
    fit = deaths("crossbasis(temp > 29, lags=3)")
    hot = {f"hot{lag}": (CHICAGO.temp.shift(lag) > 29).where(CHICAGO.index >= lag) * 1.0 for lag in range(4)}
    ratio = np.exp(deaths(" + ".join(hot), CHICAGO.assign(**hot).astype(dict.fromkeys(hot, float))).params.sum())
    assert fit.rate_ratios().rate_ratio.tolist() == pytest.approx([1, ratio])
    assert f"{ratio:.3f}" in fit.summary() and "(temp > 29)" in fit.summary()
    assert f"{ratio:.2f} (" in str(clogit.table(fit)) and "nonlinearity" not in str(clogit.table(fit))
    assert len(clogit.subgroups(fit, "temp", by=CHICAGO.year > 1990).table()) == 4


def test_a_rare_exposure_over_many_lags_is_shown_for_one_exposed_day():
    storms = CHICAGO.assign(storm=(np.random.default_rng(0).random(len(CHICAGO)) < 0.02) * 1)
    fit = deaths("crossbasis(storm, lags=91, lag_knots=2)", clogit.add_lags(storms, {"storm": 91}))
    by_lag = fit.curve("storm", 1, 0, lag=range(92)).estimate
    assert fit.rate_ratios().rate_ratio.iloc[1:3].tolist() == pytest.approx(np.exp([by_lag.mean(), by_lag.iloc[0]]))


def test_at_reference_and_per_reach_every_table():
    fit = deaths("temp + I(temp^2) + o3")
    b, where = fit.params.to_numpy(), {"at": {"temp": [-15, "p99"]}, "reference": {"temp": 20}, "per": {"o3": 10}}
    values = np.array([-15, CHICAGO.temp.quantile(0.99)])
    expected = np.exp([*(b[0] * (values - 20) + b[1] * (values**2 - 400)), 10 * b[2]])
    assert_allclose(fit.rate_ratios(**where).rate_ratio, [1, *expected])
    assert_allclose(clogit.table(fit, **where).tidy().ratio, [1, *expected])
    assert all(f"{ratio:.3f}" in fit.summary(**where) for ratio in expected)
    lowest = fit.rate_ratios(reference={"temp": "minimum"}).query("note == 'reference'").level.item()
    assert float(lowest.split()[0]) == pytest.approx(-b[0] / (2 * b[1]), abs=1e-3)


@pytest.mark.parametrize("argument", ["at", "reference", "per"])
def test_a_value_for_no_variable_of_the_model_is_refused(argument):
    with pytest.raises(clogit.DataError, match="no variable 'prize'"):
        choices("price").odds_ratios(**{argument: {"prize": 2}})


def test_an_elasticity_on_a_kink_is_that_of_a_rise():
    data = STUDY.assign(price=STUDY.price.round())
    fit, dearer = choices("pmax(price - 2, 0)", data), data.price * np.where(data.alternative == "A", 1 + 1e-7, 1)
    before, after = (fit.predict(rows)[data.alternative == "A"].mean() for rows in (data, data.assign(price=dearer)))
    found = clogit.choice.elasticities(fit, data, "price").estimate["A", "A"]
    assert found == pytest.approx(np.log(after / before) / 1e-7, rel=1e-4)


def test_a_pool_of_unconditional_fits_predicts_with_their_intercepts():
    fit = clogit.fit("y ~ x + strata(s)", STUDY, method="unconditional")
    log_odds = fit.intercepts[STUDY.s].to_numpy() + fit.params["x"] * (STUDY.x + 1)
    assert_allclose(clogit.pool([fit, fit]).predict(STUDY.assign(x=STUDY.x + 1)), stats.logistic.cdf(log_odds))


def test_a_pickle_refuses_shares_as_its_fit_does():
    fit = clogit.fit("y ~ x + price + strata(s)", STUDY)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        with pytest.raises(clogit.DataError, match="one"):
            clogit.choice.shares(each, STUDY)


def test_different_towns_are_not_imputations():
    towns = [STUDY.assign(events=np.random.default_rng(town).poisson(5, len(STUDY))) for town in range(3)]
    with pytest.raises(clogit.DataError, match="meta"):
        clogit.pool(clogit.fit("events ~ x + strata(s)", town, family="poisson") for town in towns)
    with pytest.raises(clogit.DataError, match="meta"):
        clogit.pool(choices("x", STUDY.assign(s=STUDY.s + 1000 * town)) for town in range(2))


def test_a_mixed_fit_knows_its_groups_however_they_are_read_and_whatever_the_frame_becomes(tmp_path):
    padded = STUDY.assign(g=STUDY.g.map("{:03}".format))
    fit = choices("price + (shock | g)", padded)
    known, fitted = fit.predict(padded), fit.predict()
    assert not np.allclose(known, fit.predict(padded.assign(g="new")))
    assert_allclose(fit.predict(STUDY), known)
    padded["g"] = padded.g[::-1].to_numpy()
    assert_allclose(fit.predict(), fitted)


def test_folds_keep_the_users_labels():
    folds = np.select([STUDY.s < 12, STUDY.s < 32], [7, 3], 5)
    scores = clogit.cross_validate(choices("x + price"), folds=3, by=folds)
    assert scores.tidy().set_index("fold").strata.to_dict() == {3: 20, 5: 40, 7: 12}


def test_scores_for_a_trend_are_matched_by_their_index():
    scores = pd.Series({"c": 1.0, "a": 0.0, "b": 5.0})
    expected = choices("score + price", STUDY.assign(score=STUDY.f.map(scores))).term_tests().statistic["score"]
    assert choices("f + price").trend_test("f", scores=scores).statistic == pytest.approx(expected)


def test_a_term_may_be_named_as_it_was_typed():
    fit = choices("x + (I(price/10) | g)", lognormal={"I(price/10)": "negative"})
    assert len(fit.summary(terms="I(price/10)").coefficients.rows) == 1
    assert "lognormal" in clogit.table(fit, terms="I(price/10)").footnote


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (path := tmp_path / "or.csv").write_text("old")
    with pytest.raises(UnicodeError):
        choices("x").odds_ratios(labels={"x": "PM\u2082"}).to_csv(path, encoding="cp1252")
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 1


def test_long_titles_fit_in_word(tmp_path):
    titles = [f"Adjusted for age, sex, smoking, alcohol and deprivation, model {n}" for n in range(4)]
    clogit.table(dict.fromkeys(titles, choices("f + x"))).save(tmp_path / "table.docx")
    assert set(titles) <= {cell.text for cell in docx.Document(tmp_path / "table.docx").tables[0].rows[0].cells}


def test_a_table_gives_aics_only_for_one_sample():
    assert "AIC " in str(clogit.table([choices("x"), choices("price")]))
    table = clogit.table([choices("x"), choices("x", STUDY[STUDY.s > 5])])
    assert "\nAIC " not in str(table) and "There is no AIC" in table.footnote


def test_notes_reach_the_markdown_that_quarto_turns_into_word():
    fit = choices("x * f")
    for shown in fit, fit.summary(), fit.odds_ratios(), clogit.table(fit):
        assert "at f = a" in shown._repr_markdown_()


@pytest.mark.parametrize("ask", ["conf_int", "tidy", "summary", "odds_ratios"])
def test_a_confidence_level_is_not_taken_for_alpha(ask):
    with pytest.raises(clogit.DataError, match=r"use 0\.05"):
        getattr(choices("x"), ask)(0.95)


@pytest.mark.parametrize(
    ("outcome", "words", "absent"), [("chosen", "72 choices among 288 alternatives", "case"), ("y", "units", "control")]
)
def test_output_uses_the_studys_own_words(outcome, words, absent, tmp_path):
    fit = clogit.fit(f"{outcome} ~ x + f + price + strata(s)", STUDY)
    assert words in fit.summary() and absent not in f"{fit.summary()}{clogit.table(fit)}".lower()


def test_the_kind_of_study_can_be_named():
    fit = clogit.fit("chosen ~ x + price + strata(s)", STUDY, study="matched")
    assert "72 cases and 216 controls" in fit.summary()
    assert "units" in clogit.fit_arrays(STUDY.case, STUDY[["x"]], STUDY.s, study="panel").summary()
    with pytest.raises(clogit.DataError, match="matched, nested"):
        clogit.fit("chosen ~ x + strata(s)", STUDY, study="cohort")
    with pytest.raises(clogit.DataError, match="one choice"):
        clogit.fit("y ~ x + strata(s)", STUDY, study="choice")


MATCHED = STUDY.assign(age=40.0 + STUDY.s % 30)


@pytest.mark.parametrize("terms", ["x * age", "x + x:age"])
def test_values_of_a_matching_variable_give_the_effects_that_it_modifies(terms):
    fit = choices(terms, MATCHED)
    table = fit.odds_ratios(at={"age": [45, 65]})
    expected = np.exp(fit.params["x"] + fit.params["x:age"] * np.array([45, 65]))
    assert_allclose(table.odds_ratio[["x:age[45]", "x:age[65]"]], expected)
    assert table.variable.tolist()[:2] == ["x, at age = 45", "x, at age = 65"]


@pytest.mark.parametrize("exposure", ["a", "f"])
def test_a_curved_matching_variable_is_no_exposure(exposure):
    fits = [choices(terms.replace("E", exposure), MATCHED) for terms in ("E * ns(age, df=2)", "E + E:ns(age, df=2)")]
    tables = [fit.odds_ratios().query("note != 'reference'") for fit in fits]
    pd.testing.assert_frame_equal(*tables)
    value, base = (1, 0) if exposure == "a" else ("b", "a")
    youngest = fits[0].compare({exposure: value}, {exposure: base, "age": MATCHED.age.quantile(0.1)})
    assert tables[0].odds_ratio.iloc[0] == pytest.approx(youngest.odds_ratio.item())
    assert len(fits[0].summary(terms="age").coefficients.rows) == len(tables[0]) == 3 * (1 + (exposure == "f"))


def test_a_factor_that_was_matched_gives_an_effect_for_each_level():
    fit = choices("x * sex")
    assert fit.odds_ratios(at={"sex": ["F", "M"]}).odds_ratio["x:sex[M]"] == pytest.approx(np.exp(fit.params.sum()))


def test_a_square_beside_its_variable_is_a_curve_in_a_table_and_two_coefficients_in_the_summary():
    written, basis = choices("x + I(x^2)"), choices("poly(x, 2)")
    assert_allclose(written.odds_ratios().odds_ratio, basis.odds_ratios().odds_ratio)
    assert len(written.summary().coefficients.rows) == 2


@pytest.mark.parametrize("values", [STUDY.a, STUDY.a > 0], ids=["numbers", "logical"])
def test_an_indicator_takes_a_reference(values):
    fit = choices("flag", STUDY.assign(flag=values))
    ratios = fit.odds_ratios(reference={"flag": values.max().item()}).odds_ratio
    assert sorted(ratios) == pytest.approx(sorted([1, np.exp(-fit.params.item())]))


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"reference": {"f": "zz"}}, "f has no level 'zz'. Its levels are"),
        ({"reference": {"f": "minimum"}}, "needs numbers"),
        ({"at": {"x": [np.nan]}}, "A value of x is missing"),
    ],
)
def test_a_value_that_the_model_cannot_take_is_named(where, words):
    with pytest.raises(clogit.DataError, match=words):
        choices("f + x").odds_ratios(**where)


def test_an_exact_interval_does_not_take_a_confidence_level():
    with pytest.raises(clogit.DataError, match=r"use 0\.05"):
        clogit.exact("chosen ~ a + strata(s)", STUDY, "a").conf_int(0.95)


def test_an_unconditional_fit_has_no_interval_from_subgroups_or_the_bootstrap():
    fit = clogit.fit("y ~ x + strata(s)", STUDY, method="unconditional")
    table, conditional = (clogit.subgroups(each, "x", "sex").table() for each in (fit, fit.conditional))
    assert table.conf_low.isna().all() and f"conditional: {conditional.odds_ratio.iloc[0]:.2f}" in table.note.iloc[0]
    with pytest.raises(clogit.DataError, match="biased"):
        fit.bootstrap(40).conf_int()


def test_cases_and_controls_are_not_taken_for_choices_or_a_panel(infert, esoph):
    assert "83 cases" in clogit.fit("case ~ price + strata(stratum)", infert.assign(price=infert.induced)).summary()
    people = esoph.loc[esoph.index.repeat(esoph.n)].rename(columns={"case": "cancer"})
    assert "cases" in clogit.fit("cancer ~ alc + strata(agegp, tob)", people).summary()


def test_a_capital_date_makes_a_daily_series_too():
    days = CHICAGO.head(400)
    fits = [
        clogit.fit(f"death ~ temp + {MONTHS}", x, family="poisson")
        for x in (days, days.rename(columns={"date": "Date"}))
    ]
    assert fits[1].bse.item() == fits[0].bse.item()
