"""Semi-elasticities against their formulas, worked on the data frame."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scratch_checkout import ROOT

import clogit
from clogit.engine.columns import SparseColumns

DATA = ROOT / "examples" / "data"


@pytest.fixture(scope="module")
def men():
    return pd.read_csv(DATA / "wagepan_union.csv").assign(w=lambda d: 1 + d.nr % 3, trait=lambda d: d.nr % 5)


def table(terms, data, **options):
    fit = clogit.fit(f"union ~ {terms} + strata(nr)", data, **options)
    return fit, fit.semi_elasticities()


def test_a_plain_term_is_its_coefficient_times_the_share_of_zeros(men):
    men = men.assign(lwage=men.lwage.mask(men.index % 7 == 0))
    fit, got = table("married + lwage + log(hours) + C(year)", men)
    pd.testing.assert_series_equal(got.estimate, fit.params * (1 - men.dropna().union.mean()), check_names=False)


def test_the_error_of_the_mean_enters(men):
    """The conditional score is uncorrelated with a stratum's total, so the variances add but for chance."""
    fit, got = table("lwage", men)
    b, means = fit.params.item(), men.groupby("nr").union.mean()
    beside = got.std_error.item() ** 2 - (fit.bse.item() * (1 - means.mean())) ** 2
    own = -b * (means - means.mean()) / len(means)
    moves = fit.influence().dfbeta["lwage"] * (1 - means.mean())
    joint = own @ moves * fit.bse.item() * (1 - means.mean()) / np.linalg.norm(moves)
    assert beside == pytest.approx(own @ own + 2 * joint)
    assert_allclose(got.conf_high - got.estimate, 1.959964 * got.std_error, rtol=1e-6)


def test_slopes_go_through_interactions_and_shared_variables(men):
    fit, got = table("married * log(hours) + lwage + I(lwage**2) + offset(lwage / 4)", men, cluster="nr")
    b, zeros = fit.params, 1 - men.union
    want = {
        "married": b["married"] + b["married:log(hours)"] * np.log(men.hours),
        "log(hours)": b["log(hours)"] + b["married:log(hours)"] * men.married,
        "lwage": b["lwage"] + 2 * b.filter(like="**").item() * men.lwage + 1 / 4,
    }
    assert list(got.index) == list(want)
    assert_allclose(got.estimate, [(zeros * slope).mean() for slope in want.values()], rtol=1e-6)


def test_a_large_factor_stays_sparse(monkeypatch):
    rng, rows, levels = np.random.default_rng(0), 9000, 70
    data = pd.DataFrame(
        {"nr": np.arange(rows) // 6, "job": rng.integers(levels, size=rows), "x": rng.normal(size=rows)}
    )
    data = data.assign(union=rng.random(rows) < 0.3, z=rng.uniform(1, 2, rows), firm=rng.integers(levels, size=rows))
    fit = clogit.fit("union ~ C(job) * x + C(firm):log(z) + z + strata(nr)", data)
    with monkeypatch.context() as patch:
        patch.setattr(SparseColumns, "__getitem__", lambda *_: pytest.fail("A column was written out."))
        got = fit.semi_elasticities()
    b, zeros = fit.params, ~data.union
    by_job = np.append(0, b[[f"C(job)[T.{k}]:x" for k in range(1, levels)]])
    by_firm = b[[f"C(firm)[{k}]:log(z)" for k in range(levels)]].to_numpy()
    want = {
        "C(job)[T.9]": b["C(job)[T.9]"] + by_job[9] * data.x,
        "x": b["x"] + by_job[data.job],
        "C(firm)[T.5]": (by_firm[5] - by_firm[0]) * np.log(data.z),
        "z": b["z"] + by_firm[data.firm] / data.z,
    }
    assert_allclose(got.estimate[list(want)], [(zeros * slope).mean() for slope in want.values()], rtol=1e-6)
    monkeypatch.setattr("clogit.formula.design.prefers_sparse", lambda *_: False)
    assert_allclose(got, clogit.fit(fit.design.formula, data).semi_elasticities(), rtol=1e-5)


def test_the_same_model_in_other_columns(men):
    cubic = table("lwage + I(lwage**2) + I(lwage**3)", men)[1]
    for terms in ("poly(lwage, 3)", "bs(lwage, df=3)"):
        assert_allclose(table(terms, men)[1], cubic, rtol=1e-5)
    assert_allclose(table("C(year, Sum) * lwage", men)[1], table("C(year) * lwage", men)[1], rtol=1e-6)
    arrays = clogit.fit_arrays(men.union, men[["lwage"]], men.nr).semi_elasticities()
    pd.testing.assert_frame_equal(arrays, table("lwage", men)[1])


def test_weights_are_the_rows_written_out(men):
    men = men.assign(n=1 + men.index % 2)
    copies = pd.concat([men[men.w > k].assign(nr=lambda d, k=k: d.nr + k / 4) for k in range(3)], ignore_index=True)
    want = table("married * lwage", copies.loc[copies.index.repeat(copies.n)])[1]
    assert_allclose(table("married * lwage", men, counts="n", stratum_counts="w")[1], want, rtol=1e-6)
    fit, got = table("lwage", men, survey=clogit.Survey("w", design_strata="trait"))
    assert_allclose(got.estimate, fit.params * (1 - np.average(men.union, weights=men.w)))


def test_design_strata_that_fix_the_mean_remove_its_error(men):
    men = men.assign(total=men.groupby("nr").union.transform("sum"))
    fit, got = table("lwage", men, survey=clogit.Survey(1, design_strata="total"))
    assert_allclose(got.iloc[:, 1:], fit.tidy()[["std_error", "conf_low", "conf_high"]] * (1 - men.union.mean()))


def test_for_counts_a_plain_term_s_is_its_coefficient(men):
    fit = clogit.fit("hours ~ lwage + married + strata(nr)", men, family="poisson", cluster="nr")
    assert_allclose(fit.semi_elasticities(), fit.tidy()[["estimate", "std_error", "conf_low", "conf_high"]])


def test_profile_limits_keep_their_shape(men):
    men = men.assign(rare=(men.union == 1) & (men.index % 400 == 1))
    fit, got = table("rare", men, method="firth")
    (low, high), b = fit.conf_int().iloc[0], fit.params.item()
    assert ((got.conf_high - got.estimate) / (got.estimate - got.conf_low)).item() == pytest.approx(
        (high - b) / (b - low)
    )
    with pytest.warns(clogit.SeparationWarning):
        fit, got = table("rare", men)
    assert got.estimate.item() == np.inf and got.conf_low.item() == pytest.approx(
        fit.conf_int()[0].item() * 0.75596, 1e-4
    )


@pytest.mark.parametrize(
    ("terms", "name", "reason"),
    [
        ("trait", "trait", "absorb"),
        ("married:trait", "trait", "absorb"),
        ("poly(trait, 2)", "trait", "absorb"),
        ("lwage + I(lwage > 2)", "lwage", "in steps"),
        ("lwage + ifelse(lwage > 9 / 7, 1, 0)", "lwage", "in steps"),
        ("year + I(year * (year > 1983))", "year", "in steps"),
    ],
)
def test_a_slope_that_is_not_known_is_nan_with_the_reason(men, terms, name, reason):
    with pytest.warns(clogit.StudyWarning, match=f"for {name}\\. .*{reason}"):
        got = table(f"married + {terms}", men)[1]
    assert got.loc[name].isna().all() and got.loc["married"].notna().all()


def test_designs_that_do_not_identify_them(men):
    sets = clogit.simulate.matched_sets(30, cases=2, controls=3, beta=[0.5])
    days = pd.DataFrame({"date": pd.date_range("2001-01-01", periods=90), "x": np.sin(np.arange(90.0)), "n": 1})
    fits = {
        "more than one case": clogit.fit("d ~ ob + strata(set)", pd.read_csv(DATA / "bdendo.csv").dropna()),
        "has 2 cases": clogit.fit("y ~ x1 + strata(stratum)", sets.assign(x1=sets.x1.mask(sets.index < 7))),
        "built": clogit.fit("case ~ x + strata(stratum)", clogit.case_crossover(days, count="n", quiet=True)),
        "random terms": clogit.fit(
            "case ~ forest + (forest | animal) + strata(animal, step)", DATA / "fisher_steps.csv"
        ),
        "threshold": clogit.fit("I(union + married) ~ lwage + strata(nr)", men, family="ordered"),
        "pickled": pickle.loads(pickle.dumps(table("lwage", men)[0])),
    }
    for message, fit in fits.items():
        with pytest.raises(clogit.DataError, match=message):
            fit.semi_elasticities()
    with pytest.warns(clogit.StudyWarning, match="never changes"):
        table("lwage", men[men.groupby("nr").union.transform("std") > 0])
