"""Large factors and sparse matrices, against the same columns written out with their zeros."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import clogit
from clogit.engine import columns

LEVELS = 30
TERMS = "x + f + f:z + offset(o)"


@pytest.fixture(autouse=True)
def _small_studies_are_sparse_too(monkeypatch):
    monkeypatch.setattr(columns, "_MANY_CELLS", 0)


def study(family="logit", seed=0, levels=LEVELS):
    """Strata with one case, one control and several of each, on both sides of 256 rows, in no order."""
    rng = np.random.default_rng(seed)
    sizes = np.concatenate([rng.integers(2, 12, 700), [300, 280, 400]])
    s = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame({"s": s, "f": rng.integers(levels, size=len(s)), "n": rng.integers(1, 4, len(s))})
    data[["x", "z", "o"]] = rng.normal(size=(len(s), 3)) * [1, 1, 0.2]
    eta = 0.5 * data.x + 0.4 * np.sin(data.f)
    data["y"] = {
        "logit": rng.logistic(size=len(s)) < eta,
        "poisson": rng.poisson(np.exp(eta)),
        "ordered": np.digitize(eta + rng.logistic(size=len(s)), [-1, 1]),
    }[family].astype(int)
    data.loc[data.s == 700, "y"] = np.eye(300, dtype=int)[7]
    data["copies"], data["site"] = 1 + data.s % 3, data.s % 40
    data.loc[rng.choice(len(s), 20), "z"] = np.nan
    return data.assign(f=data.f.map("L{:02}".format)).sample(frac=1, random_state=seed)


def written_out(data, fit):
    """The fit's columns, made from their names."""

    def part(name):
        level = name.partition("[")[2].removeprefix("T.").removesuffix("]")
        return data[name.partition("[")[0]] == level if level else data[name]

    return np.column_stack([np.prod([part(each) for each in name.split(":")], axis=0) for name in fit.params.index])


def both(terms, data, **options):
    fit = clogit.fit(f"y ~ {terms} + strata(s)", data, **options)
    assert fit.model.solution.packed.sparse is not None
    arrays = {name: data[value] if value in list(data) else value for name, value in options.items()}
    whole = clogit.fit_arrays(data.y, written_out(data, fit), data.s, data.o if "offset" in terms else None, **arrays)
    assert whole.model.solution.packed.sparse is None
    assert_allclose(fit.params, whole.params, rtol=1e-8, atol=1e-10)
    assert_allclose(fit.bse, whole.bse, rtol=1e-7)
    assert_allclose(fit.llf, whole.llf, rtol=1e-12)
    return fit, whole


@pytest.mark.parametrize(
    "options",
    [{}, {"counts": "n"}, {"counts": 2}, {"stratum_counts": "copies"}, {"cluster": "site"}],
    ids=str,
)
def test_a_large_factor_gives_the_fit_of_its_indicators(options):
    fit, whole = both(TERMS, study(), **options)
    assert_allclose(fit.cov_params(), whole.cov_params(), atol=1e-8)
    assert_allclose(fit.predict(), whole.predict(), atol=1e-8)


@pytest.mark.parametrize(("family", "outcome"), [("quasipoisson", "poisson"), ("ordered", "ordered")])
def test_other_families(family, outcome):
    both(TERMS, study(outcome), family=family)


@pytest.mark.parametrize("terms", ["f", "f:z", "x + f + f:z"])
def test_with_few_whole_columns_or_none(terms):
    both(terms, study().dropna())


def test_what_follows_a_fit():
    data = study().dropna()
    fit, whole = both("x + f", data)
    assert_allclose(fit.predict(data, kind="linear"), whole.predict(kind="linear"), atol=1e-8)
    assert_allclose(fit.predict(data), whole.predict(), atol=1e-8)
    assert_allclose(fit.influence().leverage, whole.influence().leverage, atol=1e-8)
    assert_allclose(fit.bootstrap(3, seed=1).draws, whole.bootstrap(3, seed=1).draws, atol=1e-7)
    rows = data[data.groupby("s").y.transform("nunique") == 2]
    assert fit.model.sample.level_counts()["f"].cases == tuple(rows.groupby("f").y.sum())
    smaller = clogit.fit("y ~ f + strata(s)", data)
    assert clogit.lr_test(smaller, fit).df == 1


def test_aliases_are_found_without_writing_out_the_zeros(monkeypatch):
    """Three markets that share no level, a price that the level fixes, and a level that fills its strata."""
    data = study(levels=12).dropna()
    data["f"] = np.where(data.s % 50 == 1, "alone", (data.s % 3).astype(str) + data.f)
    data["price"] = 1000 + np.sqrt(2 + pd.factorize(data.f)[0])
    expected = both("x + price + f", data)[1].estimates.coefficients.aliases
    monkeypatch.setattr(columns, "MAX_COLUMNS", 10)
    aliases = clogit.fit("y ~ x + price + f + strata(s)", data).estimates.coefficients.aliases
    assert aliases.shape[1] == 4
    assert_array_equal(aliases != 0, expected != 0)
    assert_allclose(aliases, expected, rtol=1e-7)


def test_a_near_alias_is_kept():
    data = study().dropna()
    data["price"] = pd.factorize(data.f)[0] + 1e-5 * data.z
    fit = clogit.fit("y ~ price + f + strata(s)", data)
    assert_allclose(fit.llf, clogit.fit("y ~ z + f + strata(s)", data).llf, rtol=1e-9)


def test_a_far_origin_cancels_within_strata():
    data = study().dropna()
    data["f"] = (data.s % LEVELS).map("L{:02}".format)
    near, far = (clogit.fit(f"y ~ f:I(n + {origin}) + strata(s)", data) for origin in (0, 1e9))
    assert_allclose(far.params, near.params, rtol=1e-9)
    assert_allclose(far.bse, near.bse, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
@pytest.mark.parametrize("never", [["L03", "L17"], ["L00"]])
def test_levels_that_are_never_chosen(never):
    data = study().dropna()
    data.loc[data.f.isin(never), "y"] = 0
    assert np.isinf(both("x + f", data)[0].params).any()


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_matrix(kind):
    data, rng = study().dropna(), np.random.default_rng(1)
    X = rng.normal(size=(len(data), 60)) * (rng.random((len(data), 60)) < 0.03)
    X[:, 5], X[3, 7] = data.x, np.nan
    fit, whole = (clogit.fit_arrays(data.y.to_numpy(), each, data.s.to_numpy()) for each in (kind(X), X))
    assert fit.model.solution.packed.sparse is not None
    assert fit.nobs == whole.nobs
    assert_allclose(fit.params, whole.params, atol=1e-9)
    assert_allclose(fit.cov_params(), whole.cov_params(), atol=1e-9)
    assert_allclose(fit.predict(kind(X), kind="linear"), X @ whole.params, atol=1e-8)
    assert_allclose(fit.predict(kind(X), strata=data.s, cases=1), whole.predict(X, strata=data.s, cases=1), atol=1e-8)


def test_threads_change_no_bit():
    data = pd.concat([study(seed=k).eval(f"s = s + {1000 * k}") for k in range(12)])
    one, three = (clogit.fit(f"y ~ {TERMS} + strata(s)", data, threads=threads) for threads in (1, 3))
    assert_array_equal(one.params, three.params)
    assert_array_equal(one.cov_params(), three.cov_params())


def test_work_that_needs_the_zeros_has_a_limit(monkeypatch):
    fit = clogit.fit("y ~ x + f + strata(s)", study())
    monkeypatch.setattr(columns, "MAX_COLUMNS", 10)
    with pytest.raises(clogit.DataError, match="written out with all its zeros"):
        fit.influence()


@pytest.mark.parametrize("outlier", [1e5, 1e7, 1e9, 1e12])
def test_a_well_predicted_outlier_costs_no_digits(outlier):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(600, 2, 30)) * (rng.random((600, 2, 30)) < 0.03)
    x[:, 0, 0] = np.abs(x[:, 0, 0])
    y, s = np.tile([1, 0], 600), np.repeat(np.arange(600), 2)
    x[-1, 0, 0] = outlier  # this pair is then certain, and says nothing
    X = x.reshape(-1, 30)
    fit, without = clogit.fit_arrays(y, sparse.csr_array(X), s), clogit.fit_arrays(y[:-2], X[:-2], s[:-2])
    assert fit.model.solution.packed.sparse is not None
    assert_allclose(fit.params, without.params, rtol=1e-6)
    assert_allclose(fit.bse, without.bse, rtol=1e-6)


def test_repeated_entries_mean_what_they_do_in_scipy():
    data = study()
    once = sparse.csr_array(pd.get_dummies(data.f, drop_first=True).to_numpy())
    twice = sparse.csr_array((once.data.repeat(2), once.indices.repeat(2), 2 * once.indptr), shape=once.shape)
    fit, whole = (clogit.fit_arrays(data.y, X, data.s) for X in (twice, twice.toarray()))
    assert_allclose(fit.params, whole.params, atol=1e-9)
    assert len(twice.data) == 2 * once.nnz


def test_a_sparse_vector_is_one_column():
    data = study()
    if (vector := sparse.coo_array(data.x.to_numpy())).ndim != 1:
        pytest.skip("this SciPy has no sparse vectors")
    fit, whole = (clogit.fit_arrays(data.y, X, data.s) for X in (vector, data.x.to_numpy()))
    assert_array_equal(fit.params, whole.params)


@pytest.mark.parametrize(
    ("factor", "options", "message"),
    [
        ("row", {}, "10,000 levels, but the informative strata allow only 7,500 comparisons"),
        ("s", {}, "2,500 levels, and never varies"),
        ("row, Sum", {}, "limit is 2,000. C.row, Sum. has 10,000 levels"),
        ("place", {"method": "firth"}, "limit is 2,000.*12,000 columns only in a plain conditional fit"),
    ],
)
def test_a_large_factor_that_cannot_be_fitted_is_refused(factor, options, message):
    row = np.arange(10_000)
    data = pd.DataFrame({"row": row, "s": row // 4, "place": row % 2_101, "y": row % 4 == 0})
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(f"y ~ C({factor}) + strata(s)", data, **options)


def test_a_report_does_without_the_zeros(monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    fit = clogit.fit("y ~ x + f + strata(s)", study())
    monkeypatch.setattr(columns, "MAX_COLUMNS", 10)
    fit.report(tmp_path / "report.html")
    assert "There is no plot of influence" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("variable", "reference"), [("x", 0), ("f", "L03")])
def test_the_attributable_fraction_needs_no_zeros(monkeypatch, variable, reference):
    data = study().assign(twice=lambda data: 2.0 * (data.f == "L05"))
    formula = "y ~ x + f + twice + strata(s)" if variable == "x" else "y ~ x + f + strata(s)"
    with monkeypatch.context() as patch:
        patch.setattr(columns, "_MANY_CELLS", np.inf)
        expected = clogit.fit(formula, data).attributable_fraction(variable, reference=reference)
    fit = clogit.fit(formula, data)
    monkeypatch.setattr(columns.SparseColumns, "__getitem__", None)
    assert_allclose(fit.attributable_fraction(variable, reference=reference), expected, rtol=1e-7)
