"""Rankings and ordered outcomes, against their definitions and against plain fits of their copies written out."""

import itertools
import math
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import clogit
from clogit import DataError

FORMULA, WRITTEN = "y ~ a + C(b) + strata(s)", "case ~ a + C(b) + strata(s, copy)"
WORDS = ["poor", "fair", "good", "best"]


def study(family, strata=40):
    """Shuffled rows. Rankings have gaps and unranked items; ordered strata skip levels."""
    rng = np.random.default_rng(1)
    s = rng.permutation(np.repeat(np.arange(strata), rng.integers(1, 8, strata)))
    data = pd.DataFrame({"a": rng.normal(size=len(s)), "b": rng.integers(0, 3, len(s)), "s": s, "region": s % 9})
    predictor = data.a * (0.8 + rng.normal(size=9)[data.region]) - 0.3 * data.b
    if family == "ranked":
        ranks = (-predictor - rng.gumbel(size=len(s))).groupby(s).rank()
        return data.assign(y=np.where(ranks > 4, 99, 3 * ranks))
    latent = predictor + rng.normal(size=strata)[s] + rng.logistic(size=len(s))
    return data.assign(y=np.digitize(latent, [-1, 0, 1]) ** 2)


def written_out(family, data):
    """The copies, under the index of the rows that they come from."""
    if family == "ranked":
        copies = [data[data.y >= rank].assign(case=lambda d, r=rank: d.y == r, copy=rank) for rank in set(data.y)]
    else:
        copies = [data.assign(case=data.y >= level, copy=level) for level in sorted(set(data.y))[1:]]
    return pd.concat(copies)


def both(family, data, more="", **options):
    written = options if family == "ranked" or "survey" in options else {"cluster": "s"} | options
    fit = clogit.fit(FORMULA + more, data, family=family, **options)
    return fit, clogit.fit(WRITTEN + more, written_out(family, data), **written)


def numbers(fit):
    return [*fit.params, *fit.bse, *fit.pvalues, *fit.conf_int().to_numpy().ravel(), fit.llf, fit.llnull]


@pytest.fixture(params=["ranked", "ordered"])
def family(request):
    return request.param


def test_a_partial_ranking_by_hand():
    """Two rankings of three items, of which x marks one: it comes second in one, and is unranked in the other."""
    data = {"y": [1, 2, 3, 1, np.inf, np.inf], "x": [0, 1, 0, 0, 1, 0], "s": [1, 1, 1, 2, 2, 2]}
    fit = clogit.fit("y ~ x + strata(s)", data, family="ranked")
    odds = (math.sqrt(17) - 1) / 4  # the maximum of w / ((w + 2)^2 (w + 1)) solves 2 w^2 + w = 2
    assert_allclose([fit.params["x"], fit.llf], np.log([odds, odds / ((odds + 2) ** 2 * (odds + 1))]))
    assert_allclose(fit.predict(), np.tile([1, odds, 1], 2) / (odds + 2))
    assert (fit.nobs, fit.account.strata, fit.account.cases, fit.account.stratum_cases) == (6, 2, 3, (1, 2))


def test_an_ordered_stratum_counts_each_threshold_that_it_skips():
    data = pd.DataFrame({"y": [0, 7, 7, 1, 1, 2], "x": [0.5, 1, 0, 0, 2, 2], "s": [1, 1, 1, 2, 2, 2]})
    fit = clogit.fit("y ~ x + strata(s)", data, family="ordered")
    b = fit.params["x"]

    def loglik(x, cases):
        return b * sum(cases) - math.log(sum(math.exp(b * sum(c)) for c in itertools.combinations(x, len(cases))))

    assert fit.llf == pytest.approx(3 * loglik([0.5, 1, 0], [1, 0]) + loglik([0, 2, 2], [2]))


@pytest.mark.parametrize("options", [{}, {"cluster": "region"}, {"survey": clogit.Survey("w", psu="region")}])
def test_the_fit_is_that_of_the_copies(family, options):
    data = study(family).assign(w=lambda d: 1 + d.s % 4, o=lambda d: np.sin(d.index))
    fit, want = both(family, data, " + offset(o)", **options)
    scale = fit.llnull / want.llnull if "survey" in options else 1  # weights have a mean of 1 over different rows
    assert_allclose(numbers(fit), [*numbers(want)[:-2], want.llf * scale, want.llnull * scale], rtol=1e-8)
    assert_allclose(fit.residuals(), scale * want.residuals().groupby(level=0).sum(), atol=1e-9)
    assert_allclose(fit.term_tests(), want.term_tests(), rtol=1e-7)
    assert_allclose(fit.trend_test("b"), want.trend_test("b"), rtol=1e-7)
    influence, by_copy = fit.influence(), want.influence()
    assert_allclose(influence.dfbeta.sort_index(), by_copy.dfbeta.groupby(level=0).sum(), atol=1e-9)
    assert_allclose(influence.leverage.sort_index(), by_copy.leverage.groupby(level=0).sum(), atol=1e-9)


def test_a_survey_of_ordered_strata_is_clustered_on_them():
    data = study("ordered").assign(w=lambda d: 1 + d.s % 4)
    want = both("ordered", data, survey=clogit.Survey("w", psu="s"))[1]
    assert_allclose(clogit.fit(FORMULA, data, family="ordered", survey=clogit.Survey("w")).bse, want.bse, rtol=1e-8)


def test_what_only_one_family_takes():
    for family, options in ("ranked", {"method": "firth"}), ("ordered", {"counts": "k"}), ("ordered", {"counts": 2}):
        fit, want = both(family, study(family).assign(k=lambda d: 1 + d.index % 3), **options)
        assert_allclose(numbers(fit), numbers(want), rtol=1e-7)


def test_the_account_is_in_the_users_rows(family):
    data = study(family)
    data.loc[data.index % 9 == 0, "a"] = np.nan
    fit, kept = clogit.fit(FORMULA, data, family=family), data.dropna()
    levels = kept.y.groupby(kept.s).nunique().reindex(range(40), fill_value=0)
    used = kept[kept.s.map(levels) > 1]
    is_case = used.y != used.y.groupby(used.s).transform("max" if family == "ranked" else "min")
    lost = ((levels < 2) & (data.y.groupby(data.s).nunique() > 1)).sum()
    account = fit.account
    assert (account.rows, account.strata, account.informative_strata) == (len(data), 40, used.s.nunique())
    assert (fit.nobs, account.cases, account.strata_lost_to_missing) == (len(used), is_case.sum(), lost)
    assert fit.level_counts["C(b)"].cases == tuple(is_case.groupby(used.b).sum())
    assert fit.level_counts["C(b)"].controls == tuple(used.groupby("b").size())
    assert fit.residuals().isna().equals(data.a.isna())
    assert_allclose(numbers(fit), numbers(both(family, kept)[1]), rtol=1e-8)


def test_the_bootstrap_draws_whole_strata(family):
    data = study(family).sort_values("s")
    fit = clogit.fit(FORMULA, data, family=family, cluster="s")
    want = clogit.fit(WRITTEN, written_out(family, data).sort_values("s"), cluster="s")
    assert_allclose(fit.bootstrap(5).draws, want.bootstrap(5).draws, rtol=1e-6)


def with_separation(family):
    """z marks the two best items of some strata: the rest are certain to lose to them, but still compete."""
    data = study(family)
    return data.assign(z=1 * ((data.y <= 6 if family == "ranked" else data.y >= 4) & (data.s % 4 == 0)))


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
def test_rows_that_are_certain_in_only_some_copies(family):
    data = with_separation(family)
    fit, want = both(family, data, " + z")
    assert fit.params["z"] == np.inf
    assert_allclose(numbers(fit), numbers(want), rtol=1e-6)
    assert_allclose(fit.residuals(), want.residuals().groupby(level=0).sum(), atol=1e-7)
    rows = data.loc[written_out(family, data).index[want.model.solution.perfect].unique()]
    assert f"for {len(rows)} rows in {rows.s.nunique()} strata" in fit.notes[0]
    data["gappy"] = data.a.mask(data.index % 10 == 0)
    found = clogit.scan("y ~ C(b) + z + strata(s)", data, ["a", "gappy"], family=family)
    for row, rows in zip(found.itertuples(), (data, data.dropna()), strict=True):
        want = both(family, rows, " + z")[1]
        p_value = want.term_tests().p_value["a"]
        assert_allclose([row.estimate, row.std_error, row.p_value], [want.params["a"], want.bse["a"], p_value], 1e-6)


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
@pytest.mark.parametrize("more", ["", " + z"])
def test_random_coefficients_of_rankings(more):
    data = with_separation("ranked")
    fit, want = both("ranked", data, more + " + (a | region)")
    assert_allclose(numbers(fit), numbers(want), rtol=1e-5)
    assert_allclose(fit.residuals(), want.residuals().groupby(level=0).sum(), atol=1e-5)
    first = want.predict(data.assign(copy=0))
    assert_allclose([fit.predict(), fit.predict(data.drop(columns="y"))], [first, first], atol=1e-5)


def test_a_ranking_predicts_first_choices():
    data = study("ranked")
    fit = clogit.fit(FORMULA, data, family="ranked")
    odds = np.exp(fit.predict(kind="linear"))
    for found in fit.predict(), fit.predict(data.assign(y=0)), fit.predict(data.drop(columns="y")):
        assert_allclose(found, odds / odds.groupby(data.s).transform("sum"))
    with pytest.raises(DataError, match="chance of coming first"):
        fit.predict(data, cases=2)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([1, 2, np.nan, np.nan], r"missing in .*ifelse\(is.na\(y\), 9999, y\)"),
        ([1, 2, 0, 0], r"start at 1.*ifelse\(y < 1, 9999, y\)"),
        ([1, 1, 2, 3], "share the rank 1"),
        ([1, 2, 2, 4], "share the rank 2"),
        (["a", "b", "c", "d"], "must be numbers"),
        ([2, 2, 2, 2], "No stratum has two different ranks"),
    ],
)
def test_ranks_that_are_refused(ranks, message):
    with pytest.raises(DataError, match=message):
        clogit.fit("y ~ x + strata(s)", {"y": ranks, "x": [1, 3, 2, 0], "s": [1] * 4}, family="ranked")


def test_ways_to_write_unranked():
    data = study("ranked")
    want = numbers(clogit.fit(FORMULA, data, family="ranked"))
    absent = pd.DataFrame({"s": [0, 77, 77], "a": [np.nan, 1, 2], "b": 0})  # not offered, and nobody's ranking
    for outcome, unranked in ("ifelse(is.na(y), 9999, y)", np.nan), ("ifelse(y < 1, 9999, y)", 0), ("y", np.inf):
        rows = pd.concat([data.replace({"y": {99: unranked}}), absent])
        assert_allclose(numbers(clogit.fit(outcome + FORMULA[1:], rows, family="ranked")), want, rtol=1e-9)


def test_the_limits():
    long = np.arange(1.0, 15_001)
    with pytest.raises(DataError, match="112,507,499 rows, and the limit is 100,000,000"):
        clogit.fit_arrays(long, np.sin(long), long * 0, family="ranked")
    with pytest.raises(DataError, match="102 levels, and the limit is 101"):
        clogit.fit_arrays(long % 102, np.sin(long), long // 5, family="ordered")


def in_words(ordered=True):
    data = study("ordered")
    levels = [WORDS[0], "unused", *WORDS[1:]]
    return data.assign(y=pd.Categorical(np.array(WORDS)[np.sqrt(data.y).astype(int)], levels, ordered=ordered))


def test_ordered_categoricals_from_anywhere(tmp_path):
    data, want = in_words(), numbers(clogit.fit(FORMULA, study("ordered"), family="ordered"))
    polars = pl.from_pandas(data.astype({"y": str})).cast({"y": pl.Enum(WORDS)})
    arrow = pa.Table.from_pandas(data).replace_schema_metadata()
    data.to_parquet(tmp_path / "pandas.parquet")
    polars.write_parquet(tmp_path / "polars.parquet")
    pq.write_table(arrow, tmp_path / "arrow.parquet", row_group_size=50)
    data.to_stata(tmp_path / "labelled.dta")
    for source in data, polars, arrow, *tmp_path.iterdir():
        fit = clogit.fit(FORMULA, source, family="ordered")
        assert_allclose(numbers(fit), want, rtol=1e-9)
        assert "poor < fair < good < best" in fit.notes[0]
    for outcome, source in (f"factor(y, levels={WORDS})", data.astype({"y": str})), ("I(y)", data):
        assert_allclose(numbers(clogit.fit(outcome + FORMULA[1:], source, family="ordered")), want, rtol=1e-9)
    backwards = clogit.fit("factor(y, levels=c(9, 4, 1, 0))" + FORMULA[1:], study("ordered"), family="ordered")
    assert_allclose(-backwards.params, want[:3], rtol=1e-9)


def test_what_has_no_order_is_refused(tmp_path):
    data = in_words(ordered=False)
    data.to_parquet(tmp_path / "unordered.parquet")
    data.to_csv(tmp_path / "text.csv")
    sources = [data, data.astype({"y": str}), pl.from_pandas(data), pa.Table.from_pandas(data), *tmp_path.iterdir()]
    for outcome, source in [*(("y", source) for source in sources), ("I(y)", data), ("C(y)", data)]:
        with pytest.raises(DataError, match="nothing says which is higher"):
            clogit.fit(outcome + FORMULA[1:], source, family="ordered")


def test_an_ordered_factor_of_r():
    pytest.importorskip("rdata")
    file = Path(__file__).parents[1] / "datasets" / "r_files" / "ordered.rds"
    data = {"y": [1, 3, 2, 3, 2, 1, 1, 2, 2], "x": [0, 1, 2, 2, 0, 1, 1, 3, 0], "person": np.repeat([1, 2, 3], 3)}
    want = clogit.fit("y ~ x + strata(person)", data, family="ordered")
    assert_allclose(numbers(clogit.fit("ordered ~ x + strata(person)", file, family="ordered")), numbers(want))
    with pytest.raises(DataError, match="nothing says which is higher"):
        clogit.fit("unordered ~ x + strata(person)", file, family="ordered")


def test_an_ordered_fit_is_no_likelihood():
    data = study("ordered")
    fit = clogit.fit(FORMULA, data, family="ordered")
    for ask in (
        lambda: fit.aic,
        lambda: fit.conf_int(method="profile"),
        lambda: fit.term_tests("lr"),
        lambda: clogit.lr_test(fit, fit),
        lambda: clogit.fit(FORMULA, data, family="ordered", method="firth"),
        lambda: clogit.fit(FORMULA + " + (a | region)", data, family="ordered"),
        lambda: clogit.scan("y ~ strata(s)", data, ["a"], family="ordered", test="lr"),
    ):
        with pytest.raises(DataError, match="no likelihood"):
            ask()
    with pytest.raises(DataError, match="always clustered"):
        clogit.fit(FORMULA, data, family="ordered", cluster=False)
    for new_data in None, data:
        with pytest.raises(DataError, match='kind="linear"'):
            fit.predict(new_data)
    assert "clusters (the strata)" in fit.summary() and "Log-likelihood" not in fit.summary()


def test_what_needs_cases_and_controls_is_refused(family):
    data = study(family)
    fit = clogit.fit(FORMULA, data, family=family)
    for ask in (
        fit.concordance,
        lambda: fit.attributable_fraction("b"),
        lambda: clogit.fit(FORMULA, data, family=family, method="unconditional"),
        lambda: clogit.fit(FORMULA, data, family=family, survey=clogit.Survey(1, stratum_weights=1)),
        lambda: clogit.scan("y ~ strata(s)", data, ["a"], family=family, test="score"),
    ):
        with pytest.raises(DataError, match=f'family="{family}"'):
            ask()
