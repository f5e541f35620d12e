import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scratch_checkout import ROOT

import clogit
from clogit.inference.imputation import PooledVariance
from clogit.inference.variance import Variance

SETS = pd.read_csv(ROOT / "examples/data/ncc_flchain.csv").query("stratum <= 300")
RNG = np.random.default_rng(0)
FILLED = [SETS.fillna({"creatinine": pd.Series(RNG.choice(SETS.creatinine.dropna(), len(SETS)))}) for _ in range(4)]

BETAS = np.array([[0.5, 1.1, -0.3], [0.7, 0.9, -0.1], [0.4, 1.3, -0.35], [0.65, 1, -0.2]])
COVARIANCES = [np.array([[0.09, 0.01, 0], [0.01, 0.16, 0.02], [0, 0.02, 0.04]]) * (1 + i / 10) for i in (1, 2, 3, 4)]


def fits_of(terms, **options):
    return [clogit.fit(f"case ~ {terms} + strata(stratum)", data, **options) for data in FILLED]


@pytest.mark.parametrize(
    ("complete", "df", "fmi"), [(np.inf, 99.0927424224, 0.190177616518), (20, 13.0908977615, 0.276663390173)]
)
def test_one_coefficient_as_in_mice(complete, df, fmi):
    """From pool.scalar in R's mice 3.15."""
    variance, first = PooledVariance([Variance(u, df=complete) for u in COVARIANCES], BETAS), np.eye(3)[:1]
    found = variance.errors(first) ** 2, variance.degrees_of_freedom(first), variance.missing_information(first, df)
    assert_allclose(np.ravel(found), [0.136197916667, df, fmi], rtol=1e-9)
    assert_allclose(variance.wald_test(first, np.ones(1)).p_value, 2 * stats.t.sf(0.136197916667**-0.5, df))


@pytest.mark.parametrize(
    ("m", "k", "f", "df"), [(4, 3, 2.7723752503, 68.3658801951), (3, 2, 3.17783607206, 54.0483037921)]
)
def test_a_joint_test_as_in_mitml(m, k, f, df):
    """From D1 in R's mitml, on each side of its rule for few imputations."""
    variance = PooledVariance([Variance(u) for u in COVARIANCES[:m]], BETAS[:m])
    test = variance.wald_test(np.eye(3)[:k], BETAS[:m, :k].mean(axis=0))
    assert_allclose([test.f_statistic, test.df_denominator, test.p_value], [f, df, stats.f.sf(f, k, df)], rtol=1e-9)


def test_a_joint_test_of_clustered_fits_keeps_hotellings_factor():
    """With no missing information D1 is the fits' own F: W (eta - k + 1) / (eta k), on eta - k + 1 df."""
    [fit, *_] = fits = [
        clogit.fit("case ~ flc + mgus + I(flc > 3) + strata(stratum)", SETS, cluster=SETS.stratum % 9)
    ] * 2
    own, pooled = (each.joint_test(["flc", "I(flc > 3)"]) for each in (fit, clogit.pool(fits)))
    wald = fit.params.iloc[[0, 2]] @ np.linalg.solve(fit.cov_params().iloc[[0, 2], [0, 2]], fit.params.iloc[[0, 2]])
    assert pooled.f_statistic == pytest.approx(wald * own.df_denominator / (own.df_denominator + 1) / 2)
    assert pooled.f_statistic < 0.9 * wald / 2


def test_counts_by_level_are_means_over_the_imputations():
    """The imputations move 0, 0 and 60 cases to another level, so the mean is neither a median nor an extreme."""
    cases = SETS.index[(SETS.case == 1) & (SETS.flc <= 4)][:60]
    completed = [SETS.assign(high=(SETS.flc > 4) | (SETS.index.isin(cases) & moves)) for moves in (False, False, True)]
    pooled = clogit.pool(clogit.fit("case ~ C(high) + strata(stratum)", data) for data in completed)
    informative = SETS[SETS.groupby("stratum").case.transform("size") > 1]
    high = int(((informative.case == 1) & (informative.flc > 4)).sum())
    assert pooled.odds_ratios().cases.tolist() == [informative.case.sum() - high - 20, high + 20]
    groups = clogit.subgroups(pooled, "high", by=SETS.stratum % 2)
    assert abs(groups.table().cases[1::2].sum() - (high + 20)) <= 1  # each subgroup's mean is rounded


def rubin(rows):
    estimates, errors = np.array([(row["estimate"], row["std_error"]) for row in rows]).T
    between = 1.25 * estimates.var(ddof=1)
    total = np.mean(errors**2) + between
    return estimates.mean(), np.sqrt(total), 3 * (total / between) ** 2


@pytest.mark.parametrize(
    "row",
    [
        lambda fit: fit.tidy().iloc[1],
        lambda fit: fit.contrast("flc - age + age").iloc[0],
        lambda fit: fit.curve("creatinine", at=[2], reference=1).iloc[0],
    ],
)
def test_rows_follow_rubins_rules_after_pickling_too(row):
    fits = fits_of("flc + rcs(creatinine, c(0.8, 1.1, 1.6)) + age")
    pooled = clogit.pool(pickle.loads(pickle.dumps(fits)))
    estimate, error, df = rubin(map(row, fits))
    for found in map(row, (pooled, pickle.loads(pickle.dumps(pooled)))):
        assert_allclose(found[["estimate", "std_error", "df"]].astype(float), [estimate, error, df])
        assert_allclose(found["conf_high"], estimate + stats.t.isf(0.025, df) * error)


def test_the_summary_tables_and_default_curve():
    pooled = clogit.pool(fits_of("cut(creatinine, [0, 1, 1.3, 99]) + flc + age"))
    assert "FMI" in pooled.summary() and "Rubin's rules over 4" in pooled.summary() and "age is aliased" in str(pooled)
    assert "averaged over the imputations" in pooled.odds_ratios().footnote
    assert pooled.global_tests().df["wald"] == 3 and pooled.curve("flc")["value"].max() == SETS.flc.max()
    assert "p for trend: Wald" in clogit.table(pooled).footnote


def test_the_summary_of_a_model_with_lags():
    lagged = [data.assign(flc_lag1=data.flc.to_numpy()[::-1], flc_lag2=np.roll(data.flc, 7)) for data in FILLED]
    formula = "case ~ crossbasis(flc, lags=2, lag_knots=1) + creatinine + strata(stratum)"
    pooled = clogit.pool(clogit.fit(formula, data) for data in lagged)
    [row] = pooled.summary().coefficients.rows
    assert row[0] == "creatinine" and f"{pooled.missing_information['creatinine']:.3f}" in row


def test_a_trend_and_subgroups_pool_their_refits():
    pooled = clogit.pool(fits_of("cut(creatinine, [0, 1, 1.3, 99]) + flc"))
    slopes = fits_of("I((creatinine > 1) * 1 + (creatinine > 1.3) * 2) + flc")
    estimate, error, df = rubin(fit.tidy().iloc[0] for fit in slopes)
    assert_allclose(
        pooled.trend_test("creatinine", scores=[0, 1, 3]).p_value, 2 * stats.t.sf(abs(estimate / error), df)
    )
    groups = clogit.subgroups(clogit.pool(fits_of("creatinine")), "creatinine", by="sex")
    crossed = fits_of("creatinine + I(creatinine * (sex == 'M'))")
    assert_allclose(
        groups.tidy().loc[0, ["estimate", "std_error", "df"]].tolist(), rubin(f.tidy().iloc[0] for f in crossed)
    )
    estimate, error, df = rubin(fit.tidy().iloc[1] for fit in crossed)
    assert_allclose(groups.heterogeneity.p_value, 2 * stats.t.sf(abs(estimate / error), df))


def test_fits_that_agree_give_their_own_result():
    [fit, *_] = fits = fits_of("flc + mgus")
    pooled = clogit.pool(fits)
    assert_allclose(pooled.conf_int(), fit.conf_int())
    assert_allclose(pooled.joint_test(["flc", "mgus"]).p_value, fit.joint_test(["flc", "mgus"]).p_value)
    assert not pooled.missing_information.any() and "all the same" in pooled.notes[-1]


def test_clusters_bound_the_degrees_of_freedom():
    [fit, *_] = fits = fits_of("flc + creatinine", cluster=SETS.stratum % 8)
    pooled, both = clogit.pool(fits), ["flc", "creatinine"]
    assert (pooled.tidy().df < 7).all() and pooled.joint_test(both).df_denominator < fit.joint_test(both).df_denominator


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
@pytest.mark.parametrize(
    ("fits", "message"),
    [
        *(
            (lambda term=term: fits_of(term), "knots, cut points or scales")
            for term in ("scale(creatinine)", "poly(creatinine, 2)", "I(creatinine - creatinine.mean())")
        ),
        *(
            (
                lambda t=t: [
                    clogit.fit(f"case ~ {t} + strata(stratum)", SETS.eval(f"flc = flc + {k}")) for k in (0, 1)
                ],
                "knots",
            )
            for t in ("quantiles(flc, 4)", "ns(flc, df=3)", "rcs(flc, 4)", "bs(flc, df=4)")
        ),
        (lambda: [*fits_of("flc"), *fits_of("mgus")], "Fits 1 and 5 differ in their terms"),
        (lambda: [*fits_of("flc"), *fits_of("flc", family="poisson")], "family and options"),
        (lambda: [*fits_of("flc"), *fits_of("flc", cluster="sex")], "family and options"),
        (lambda: [*fits_of("flc"), clogit.fit("case ~ flc + strata(stratum)", SETS[:90])], "numbers of rows"),
        (
            lambda: [clogit.fit("case ~ C(g) + strata(stratum)", SETS.assign(g=SETS.index % k)) for k in (4, 5)],
            "levels",
        ),
        (
            lambda: [clogit.fit("case ~ x + flc + strata(stratum)", SETS.eval(f"x = {x}")) for x in ("age", "mgus")],
            "aliased",
        ),
        (lambda: fits_of("I(case * (stratum < 3))"), "no finite estimate"),
        (lambda: fits_of("flc", method="firth"), "Firth"),
        (lambda: fits_of("flc")[:1], "at least 2"),
        (lambda: fits_of("flc")[0], "at least 2"),
        (lambda: FILLED, "item 1 is a DataFrame"),
    ],
)
def test_refusals(fits, message):
    given = fits()
    with pytest.raises(clogit.DataError, match=message):
        clogit.pool(given)


def test_what_needs_one_likelihood_or_its_rows_is_refused():
    pooled = clogit.pool(fits_of("creatinine"))
    calls = [lambda: pooled.aic, lambda: pooled.conf_int(method="profile"), lambda: pooled.term_tests("lr")]
    for call in (*calls, pooled.residuals, pooled.bootstrap, lambda: pooled.report("page.html")):
        with pytest.raises(clogit.DataError, match=r"pooled fits have several|A fit with pool"):
            call()
