"""`clogit.exact` and its result, as users meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import clogit

FORMULA = "case ~ induced + spontaneous + strata(stratum)"
ESTIMATE = 1.40161765


@pytest.fixture
def result(infert):
    return clogit.exact(FORMULA, infert, "induced")


def numbers(result):
    return [result.p_value, result.mid_p_value, result.estimate, result.median_unbiased, *result.conf_int()]


@pytest.mark.parametrize(
    ("scale", "shift", "dtype", "rel"),
    [
        (0.5, -7, float, 1e-8),
        (0.1, 2024.3, float, 1e-8),
        (-1 / 3, 0.1, float, 1e-8),
        (np.pi * 1e-9, 0, float, 1e-8),
        (86_400, 2**60, np.int64, 1e-8),
        (100, 0, np.uint8, 1e-8),
        (0.1, 1, np.float32, 1e-6),
    ],
)
def test_any_grid_only_rescales_the_estimate(infert, result, scale, shift, dtype, rel):
    moved = infert.assign(**{name: (infert[name] * scale + shift).astype(dtype) for name in ("induced", "spontaneous")})
    rescaled = clogit.exact(FORMULA, moved, "induced")
    assert rescaled.estimate * scale == pytest.approx(ESTIMATE, rel=rel)
    assert sorted(np.multiply(rescaled.conf_int(), scale)) == pytest.approx(result.conf_int(), rel=rel)
    assert rescaled.p_value == pytest.approx(result.p_value, rel=1e-9)


@pytest.mark.parametrize("column", ["induced", "spontaneous"])
def test_a_continuous_column_is_refused_by_name(infert, column):
    noisy = infert.assign(**{column: np.random.default_rng(0).normal(size=len(infert))})
    with pytest.raises(clogit.DataError, match=f"'{column}' is continuous.*Round or group it"):
        clogit.exact(FORMULA, noisy, "induced")


def test_columns_that_add_nothing_are_named_and_change_nothing(infert):
    data = infert.assign(age=np.sqrt(infert.stratum), twice=2 * infert.spontaneous + infert.stratum)
    found = clogit.exact("case ~ age + induced + spontaneous + twice + strata(stratum)", data, "induced")
    assert found.estimate == pytest.approx(ESTIMATE)
    assert (found.conditioned_on, found.redundant) == (("spontaneous",), ("age", "twice"))
    assert found.summary().facts["Constant or collinear"] == "age, twice"


def test_counts_equal_the_data_written_out(infert):
    rng = np.random.default_rng(0)
    data = infert[infert.stratum <= 12].assign(n=lambda d: rng.integers(0, 4, len(d)), m=lambda d: d.stratum % 3 + 1)
    people = data.loc[data.index.repeat(data.n)]
    copies = [people[people.m > copy].assign(copy=copy) for copy in range(3)]
    written_out = clogit.exact(FORMULA.replace("stratum", "stratum, copy"), pd.concat(copies), "induced")
    counted = clogit.exact(FORMULA, data, "induced", counts="n", stratum_counts="m")
    assert counted.statistic == written_out.statistic
    assert numbers(counted) == pytest.approx(numbers(written_out), rel=1e-8)


def test_a_two_level_factor_is_named_by_its_variable_or_its_column(bdendo):
    # 0:1 coding by hand, on the complete rows, is the reference.
    coded = bdendo.assign(est=bdendo.est == "Yes", ob=bdendo.ob == "Yes")[bdendo.ob.notna()]
    expected = numbers(clogit.exact("d ~ I(1 * est) + I(1 * ob) + strata(set)", coded, "I(1 * est)"))
    for term in ("est", "C(est)", "C(est)[T.Yes]"):
        found = clogit.exact("d ~ C(est) + ob + strata(set)", bdendo, term)
        assert numbers(found) == pytest.approx(expected, rel=1e-9)
    assert f"rows with a missing value: {bdendo.ob.isna().sum()}" in str(found.summary())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("dose", r"no term 'dose'.*spontaneous"),
        (["spontaneous"], "no term"),
        (None, "Name the term"),
        ("induced", r"has several.*'C\(induced\)\[T.1\]'"),
    ],
)
def test_the_term_must_be_one_column(infert, term, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.exact("case ~ C(induced) + spontaneous + strata(stratum)", infert, term)


@pytest.mark.parametrize("arguments", [{"alpha": 95}, {"alpha": 0}, {"alpha": np.nan}, {"method": "wald"}])
def test_bad_interval_options(result, arguments):
    with pytest.raises(clogit.DataError, match=f"{next(iter(arguments))} .*must"):
        result.conf_int(**arguments)


def test_summary(result):
    lines = [" ".join(line.split()) for line in str(result.summary()).splitlines()]
    assert "Conditioned on spontaneous" in lines
    assert "Exact 95% interval 1.9761 to 9.2494 0.68115 to 2.2246" in lines
    assert "Mid-p 99.9% interval" in str(result.summary(alpha=0.001))


def test_an_integrated_result_gives_new_intervals_after_pickling(esoph):
    found = clogit.exact("case ~ alc + tob + strata(agegp)", esoph, "alc", counts="n")
    assert pickle.loads(pickle.dumps(found)).conf_int(1e-6) == found.conf_int(1e-6)
