import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import clustered, direct_maximum, enumerated, random_study
from scipy.stats import chi2, norm, t
from scipy.stats import f as f_distribution

import clogit

INFERT = "case ~ spontaneous + induced + strata(stratum)"
ENDOMETRIAL = "d ~ gall*est + hyp + ob + strata(set)"
CRITICAL = chi2.isf(0.05, 1)


def held_fixed(y, X, strata, column, value, **options):
    """The highest log-likelihood with one coefficient fixed."""

    def loglik(rest):
        return enumerated(y, X, strata, np.insert(rest, column, value), **options)[0]

    return direct_maximum(loglik, np.full(X.shape[1] - 1, 0.1))[1]


def test_global_tests_match_r(bdendo):
    fit = clogit.fit(ENDOMETRIAL, bdendo)
    statistics = [38.185906515394265, 19.476767630989613, 31.1010360599145]  # survival::clogit
    want = pd.DataFrame({"statistic": statistics, "df": 5, "p_value": chi2.sf(statistics, 5)}, ["lr", "wald", "score"])
    pd.testing.assert_frame_equal(fit.global_tests(), want, rtol=1e-7, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_profile_limits_and_term_tests_against_a_direct_search(seed):
    rng = np.random.default_rng(seed)
    y, X, strata = random_study(rng, 8, (3, 4), 2)
    options = {"offset": rng.normal(size=len(y)), "counts": rng.integers(1, 3, len(y))}
    fit = clogit.fit_arrays(y, X, strata, **options)
    limits = fit.conf_int(0.1, method="profile")
    assert ((limits[0] < fit.params) & (fit.params < limits[1])).all()
    deviances = [2 * (fit.llf - held_fixed(y, X, strata, 1, value, **options)) for value in (*limits.iloc[1], 0)]
    np.testing.assert_allclose(deviances, [chi2.isf(0.1, 1)] * 2 + [fit.term_tests().statistic["x2"]], atol=1e-7)


@pytest.mark.parametrize(("pairs", "sign"), [(1, 1), (5, -1), (400, 1)])
def test_an_infinite_term_has_a_one_sided_bound(pairs, sign):
    y = np.tile([1, 0], pairs)
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit_arrays(y, sign * y, np.arange(2 * pairs) // 2)
    # -2 n log expit(b) = the critical value.
    want = sorted([-sign * math.log(math.expm1(CRITICAL / (2 * pairs))), sign * math.inf])
    for limits in (fit.conf_int(), fit.conf_int(method="profile"), pickle.loads(pickle.dumps(fit)).conf_int()):
        np.testing.assert_allclose(limits.iloc[0], want, rtol=1e-8)
    assert fit.conf_int(method="wald").isna().all(axis=None)
    assert fit.term_tests().statistic.item() == pytest.approx(2 * pairs * math.log(2))


def test_profiles_beside_an_infinite_term():
    y, X, strata = random_study(np.random.default_rng(5), 10, (3, 4), 2)
    X[:, 0] = y * (strata < 3)
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit_arrays(y, X, strata)
    (bound, _), finite = fit.conf_int(method="profile").to_numpy()
    assert 2 * (fit.llf - held_fixed(y, X, strata, 0, bound)) == pytest.approx(CRITICAL, abs=1e-6)
    deviances = [2 * (fit.llf - enumerated(y, X, strata, [60, value])[0]) for value in (*finite, 0)]
    np.testing.assert_allclose(deviances, [CRITICAL, CRITICAL, fit.term_tests().statistic["x2"]], atol=1e-6)


def test_term_tests_match_r(infert):
    # From three fits of survival::clogit.
    tests = clogit.fit("case ~ C(spontaneous) + C(induced) + strata(stratum)", infert).term_tests()
    assert list(tests.index) == ["C(spontaneous)", "C(induced)"]
    assert list(tests.df) == [2, 2]
    np.testing.assert_allclose(tests.statistic, [53.082753196572, 19.153432293089], rtol=1e-8)


def test_a_term_that_others_stand_in_for_has_no_test(infert):
    data = infert.assign(twice=2 * infert.induced, any_loss=infert.spontaneous > 0)
    tests = clogit.fit("case ~ induced + twice + any_loss + C(spontaneous) + strata(stratum)", data).term_tests()
    assert list(tests.df) == [0, 0, 0, 1]
    smaller, larger = (
        clogit.fit(f"case ~ induced + {x} + strata(stratum)", data) for x in ("any_loss", "C(spontaneous)")
    )
    assert tests.statistic.iloc[3] == pytest.approx(2 * (larger.llf - smaller.llf))


def test_clustered_tests_use_the_sandwich_and_f(wagepan):
    fit = clogit.fit("union ~ married + C(year) + strata(nr)", wagepan, cluster="nr")
    b, V = fit.params.to_numpy()[1:], fit.cov_params().to_numpy()[1:, 1:]
    wald = b @ np.linalg.solve(V, b)
    X = np.column_stack([wagepan.married, pd.get_dummies(wagepan.year, drop_first=True)]).astype(float)
    expected = clustered(wagepan.union.to_numpy(), X, wagepan.nr.to_numpy(), fit.params, wagepan.nr)
    df = expected.df(np.eye(8)[1:])
    f = wald * (df - 6) / (7 * df)
    assert tuple(fit.term_tests().loc["C(year)"]) == pytest.approx(
        (wald, 7, f_distribution.sf(f, 7, df - 6), f, df - 6)
    )
    married = 2 * t.sf(abs(fit.tvalues["married"]), expected.df(np.eye(8)[0]))
    assert (fit.term_tests().p_value["married"], fit.pvalues["married"]) == pytest.approx((married, married))
    for refused in (
        lambda: fit.term_tests("lr"),
        lambda: fit.conf_int(method="profile"),
        lambda: clogit.lr_test(fit, fit),
    ):
        with pytest.raises(clogit.DataError, match="cluster="):
            refused()


def test_a_model_without_covariates_has_empty_tables(infert):
    fit = clogit.fit("case ~ strata(stratum)", infert)
    assert fit.conf_int(method="profile").shape == (0, 2)
    assert fit.term_tests().empty


def test_labels_reach_the_table_and_the_report(infert, tmp_path):
    fit, labels = clogit.fit(INFERT, infert), {"induced": "Earlier terminations"}
    fit.report(tmp_path / "study.html", labels=labels)
    assert "Earlier terminations" in str(fit.odds_ratios(labels=labels))
    assert "Earlier terminations" in (tmp_path / "study.html").read_text(encoding="utf-8")


def test_a_copy_keeps_the_rows(infert):
    assert copy.deepcopy(clogit.fit(INFERT, infert)).predict().sum() == pytest.approx(83)


class TestLrTest:
    def test_different_rows_are_refused_and_the_remedy_works(self, bdendo):
        larger = clogit.fit(ENDOMETRIAL, bdendo)
        with pytest.raises(clogit.DataError, match="different rows"):
            clogit.lr_test(clogit.fit("d ~ gall*est + hyp + strata(set)", bdendo), larger)
        smaller = clogit.fit("d ~ gall*est + hyp + strata(set)", bdendo.dropna().sample(frac=1, random_state=0))
        test = clogit.lr_test(*pickle.loads(pickle.dumps((smaller, larger))))
        assert test == pytest.approx(tuple(larger.term_tests().loc["ob"]))

    def test_as_many_rows_but_other_ones(self, wagepan):
        people = wagepan.groupby("nr").union.sum().loc[lambda cases: cases == 2].index
        smaller = clogit.fit("union ~ lwage + strata(nr)", wagepan[wagepan.nr != people[0]])
        with pytest.raises(clogit.DataError, match="different rows"):
            clogit.lr_test(smaller, clogit.fit("union ~ lwage + hours + strata(nr)", wagepan[wagepan.nr != people[1]]))

    @pytest.mark.parametrize(("terms", "df"), [("spontaneous + induced", 2), ("offset(induced)", 4), ("1", 4)])
    def test_nested_though_written_differently(self, infert, terms, df):
        smaller = clogit.fit(f"case ~ {terms} + strata(stratum)", infert)
        larger = clogit.fit("case ~ C(spontaneous) + C(induced) + strata(stratum)", infert)
        statistic = 2 * (-64.17623295572555 - smaller.llf)
        assert clogit.lr_test(smaller, larger) == pytest.approx((statistic, df, chi2.sf(statistic, df)))

    def test_not_nested_or_the_wrong_way_round(self, infert):
        one, other = (clogit.fit(f"case ~ {x} + strata(stratum)", infert) for x in ("induced", "C(spontaneous)"))
        with pytest.raises(clogit.DataError, match="not a special case"):
            clogit.lr_test(one, other)
        with pytest.raises(clogit.DataError, match="smaller model first"):
            clogit.lr_test(other, one)

    def test_arrays_whose_default_names_shift(self):
        y, X, strata = random_study(np.random.default_rng(0), 30)
        larger = clogit.fit_arrays(y, X, strata)
        assert clogit.lr_test(clogit.fit_arrays(y, X[:, 1:], strata), larger) == pytest.approx(
            tuple(larger.term_tests().iloc[0])
        )


class TestContrasts:
    @pytest.mark.parametrize(
        "written",
        [
            "spontaneous + 2*induced",
            "(2*`spontaneous` + induced*4)/2",
            {"spontaneous": 1, "induced": 2},
            [1, 2],
            np.array([[1, 2]]),
        ],
    )
    def test_equals_a_coefficient_of_the_reparametrised_model(self, infert, written):
        same = clogit.fit("case ~ spontaneous + I(induced - 2*spontaneous) + strata(stratum)", infert)
        for method in ("wald", "profile"):
            row, want = (
                clogit.fit(INFERT, infert).contrast(written, method=method).iloc[0],
                same.tidy(method=method).iloc[0],
            )
            np.testing.assert_allclose(row[:6], want[1:7].astype(float), rtol=1e-6)
            np.testing.assert_allclose(row[6:], np.exp(row[["estimate", "conf_low", "conf_high"]]))

    def test_equations_and_joint_tests(self, bdendo):
        fit = clogit.fit(ENDOMETRIAL, bdendo)
        assert fit.contrast("gall[T.Yes] = 1").statistic.item() == pytest.approx(
            (fit.params.iloc[0] - 1) / fit.bse.iloc[0]
        )
        redundant = [*fit.params.index, "gall[T.Yes] + gall[T.Yes]:est[T.Yes]"]
        assert fit.joint_test(redundant)[:2] == pytest.approx((19.476767630989613, 5))
        assert fit.joint_test(redundant, "lr")[:2] == pytest.approx((38.185906515394265, 5))
        with pytest.raises(clogit.DataError, match="contradicts"):
            fit.joint_test(["ob[T.Yes] = 1", "ob[T.Yes] = 2"])

    @pytest.mark.parametrize(
        "written", ["induce", "induced * spontaneous", "3", "print(1)", "induced +", "_0_", [1], {"x": 1}, [], 5]
    )
    def test_refusals(self, infert, written):
        with pytest.raises(clogit.DataError):
            clogit.fit(INFERT, infert).contrast(written)

    def test_a_term_or_variable_names_its_columns(self, bdendo, infert):
        fit = clogit.fit("d ~ gall*est + C(hyp) + strata(set)", bdendo)
        b = fit.params
        got = fit.contrast(["est", "gall + gall:est", {"hyp": 2}])
        want = [b["est[T.Yes]"], b["gall[T.Yes]"] + b["gall[T.Yes]:est[T.Yes]"], 2 * b["C(hyp)[T.Yes]"]]
        np.testing.assert_allclose(got.estimate, want)
        fit = clogit.fit("case ~ C(spontaneous) + C(induced) + strata(stratum)", infert)
        assert fit.joint_test("induced", "lr")[:2] == pytest.approx((19.153432293089, 2))
        with pytest.raises(clogit.DataError, match="has several"):
            fit.contrast("2*induced")
        in_two_terms = clogit.fit("case ~ C(induced > 0) + I(induced**2) + strata(stratum)", infert)
        assert in_two_terms.contrast("induced").index.tolist() == in_two_terms.params.index.tolist()

    @pytest.mark.parametrize("written", ["gall = est = 0", "gall, est", "gall = 0, est - gall == 0"])
    def test_several_hypotheses_in_one_text(self, bdendo, written):
        fit = clogit.fit("d ~ gall + est + strata(set)", bdendo)
        assert fit.joint_test(written) == pytest.approx(tuple(fit.global_tests().loc["wald"]))

    @pytest.mark.parametrize("cluster", [None, "nr"])
    def test_nearly_collinear_columns_lose_no_accuracy(self, wagepan, cluster):
        raw, centred = (
            clogit.fit(
                "union ~ t + I(t**2) + I(t**3) + strata(nr)", wagepan.assign(t=wagepan.year - origin), cluster=cluster
            )
            for origin in (0.0, 1983.0)
        )
        np.testing.assert_allclose(
            raw.compare({"t": [1981, 1987]}, {"t": 1983}), centred.compare({"t": [-2, 4]}, {"t": 0}), rtol=1e-5
        )
        assert raw.joint_test(np.eye(3)) == pytest.approx(centred.joint_test(np.eye(3)), rel=1e-5)

    def test_a_slope_that_one_cluster_informs_has_no_sandwich(self, infert):
        data = infert.assign(site=np.maximum(infert.stratum, 30), first=1 * (infert.stratum <= 30))
        fit = clogit.fit("case ~ spontaneous + spontaneous:first + strata(stratum)", data, cluster="site")
        assert fit.bse.notna().tolist() == [True, False]
        assert fit.contrast([1, 1])[["std_error", "p_value"]].isna().all(axis=None)
        assert math.isnan(fit.joint_test([1, 1]).p_value)

    def test_the_sign_of_a_sum_of_diverging_terms(self):
        # Five pairs differ by (1, 0) and three by (1, 1), so a and a + b run to infinity and b may go either way.
        X = np.zeros((16, 2))
        X[::2, 0], X[10::2, 1] = 1, 1
        with pytest.warns(clogit.SeparationWarning):
            fit = clogit.fit_arrays(np.tile([1, 0], 8), X, np.arange(16) // 2)
        got = fit.contrast([[1, 1], [-2, -1], [1, 2]])
        np.testing.assert_array_equal(got.estimate, [np.inf, -np.inf, np.nan])
        assert got.conf_low.iloc[0] == pytest.approx(-math.log(math.expm1(CRITICAL / 6)))

    def test_hypotheses_that_differ_only_by_an_alias(self, infert):
        fit = clogit.fit("case ~ induced + I(2*induced) + strata(stratum)", infert)
        for method in ("wald", "lr"):
            assert fit.joint_test([[1, 0], [1, 2]], method) == pytest.approx(tuple(fit.global_tests().loc[method]))

    def test_the_forms_of_a_profile(self, infert):
        fit = clogit.fit(INFERT, infert)
        arrays = clogit.fit_arrays(infert.case, infert[["spontaneous", "induced"]].to_numpy(), infert.stratum)
        zero, rows = {"spontaneous": 0, "induced": 0}, infert.iloc[:2].assign(spontaneous=[1, 0], induced=[0, 1])
        for got in (
            fit.compare([{"spontaneous": 1}, {"induced": 1}], zero),
            fit.compare(rows, infert.assign(**zero).iloc[0]),
            arrays.compare(np.eye(2), [0, 0]),
            fit.contrast(rows[["induced", "spontaneous"]]),
        ):
            np.testing.assert_allclose(got.estimate, [1.98587552, 1.40901163])
        for misspelt in ([{"induced": 1, "spont": 1}], pd.DataFrame({"induced": [1], "spont": 1})):
            with pytest.raises(clogit.DataError, match="'spont' in the profiles"):
                fit.compare(misspelt, zero)

    def test_reri_refuses_an_exposure_that_has_a_curve(self, infert):
        fit = clogit.fit("case ~ spontaneous*induced + I(induced**2) + strata(stratum)", infert)
        with pytest.raises(clogit.DataError, match="cannot change without"):
            fit.reri("spontaneous", "induced")

    def test_an_aliased_term_is_not_taken_for_zero(self, infert):
        fit = clogit.fit("case ~ induced + stratum + strata(stratum)", infert)
        with pytest.raises(clogit.DataError, match="effect of stratum"):
            fit.contrast("induced + stratum")

    def test_profiles_through_an_interaction(self, bdendo):
        fit = clogit.fit(ENDOMETRIAL, bdendo)
        got = fit.compare({"gall": ["Yes", "No"]}, {"gall": "No", "est": "Yes"})
        np.testing.assert_allclose(got.loc["Yes"], fit.contrast("gall[T.Yes] + gall[T.Yes]:est[T.Yes]").iloc[0])
        assert list(got.loc["No", ["odds_ratio", "or_low", "or_high"]]) == [1, 1, 1]
        with pytest.raises(clogit.DataError, match="depends on 'est'"):
            fit.compare({"gall": "Yes"}, {"gall": "No"})
        with pytest.raises(clogit.DataError, match="Maybe"):
            fit.compare({"hyp": "Maybe"}, {"hyp": "No"})

    def test_profiles_through_a_spline(self, wagepan):
        # A cubic B-spline with no inner knot spans the cubics.
        spline = pickle.loads(pickle.dumps(clogit.fit("union ~ bs(lwage, df=3) + C(year) + strata(nr)", wagepan)))
        cubic = clogit.fit("union ~ lwage + I(lwage**2) + I(lwage**3) + C(year) + strata(nr)", wagepan)
        want = cubic.contrast([[x - 1, x**2 - 1, x**3 - 1] + [0] * 7 for x in (0.5, 2)])
        np.testing.assert_allclose(spline.compare({"lwage": [0.5, 2]}, {"lwage": 1}), want, rtol=1e-7)

    def test_reri_by_mover(self, bdendo):
        fit = clogit.fit("d ~ gall*est + strata(set)", bdendo)

        def reri(b):
            return np.exp(b.sum()) - np.exp(b[0]) - np.exp(b[1]) + 1

        b = fit.params.to_numpy()
        gradient = np.array([reri(b + 1e-20j * unit).imag / 1e-20 for unit in np.eye(3)])
        got = fit.reri("gall", "est")
        assert (got.estimate, got.std_error) == pytest.approx(
            (reri(b), math.sqrt(gradient @ fit.cov_params() @ gradient))
        )
        weights = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1]])
        covariance = weights @ fit.cov_params().to_numpy() @ weights.T
        errors, (first, second, both) = np.sqrt(covariance.diagonal()), np.exp(weights @ b)
        low, high = (np.exp(weights @ b + side * norm.isf(0.025) * errors) for side in (-1, 1))
        down = np.array([first - high[0], second - high[1], both - low[2]])
        up = np.array([low[0] - first, low[1] - second, high[2] - both])
        correlation = covariance / np.outer(errors, errors)
        limits = reri(b) - np.sqrt(down @ correlation @ down), reri(b) + np.sqrt(up @ correlation @ up)
        assert (got.conf_low, got.conf_high) == pytest.approx(limits)
        other = clogit.fit("d ~ hyp*ob + strata(set)", bdendo)
        at_its_p = other.reri("hyp", "ob", alpha=other.reri("hyp", "ob").p_value)
        assert min(abs(at_its_p.conf_low), abs(at_its_p.conf_high)) < 1e-8
        with pytest.raises(clogit.DataError, match="no term"):
            clogit.fit("d ~ gall + est + strata(set)", bdendo).reri("gall", "est")


def test_the_statistic_beside_a_likelihood_ratio_p_value_is_its_signed_root():
    # Firth's penalty adds half a pair of each kind to the 2 pairs with an exposed case and the 9 without.
    up = np.arange(11) < 2
    fit = clogit.fit_arrays([1, 0] * 11, np.c_[up, ~up].ravel(), np.arange(11).repeat(2), method="firth")
    root = -math.sqrt(2 * (2.5 * math.log(2.5 / 6) + 9.5 * math.log(9.5 / 6)))
    for row in fit.tidy().iloc[0], fit.contrast("x1").iloc[0]:
        assert (row.statistic, row.p_value) == pytest.approx((root, 2 * norm.cdf(root)))
    assert fit.tvalues.item() == pytest.approx(root)
    assert fit.tidy(method="wald").statistic.item() == pytest.approx(fit.params.item() / fit.bse.item())
