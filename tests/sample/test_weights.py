"""Each kind of count against the data written out, and what does not combine."""

import runpy
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import random_study
from scratch_checkout import ROOT

import clogit

FORMULA = "y ~ x + z + C(level) + offset(shift) + strata(set)"
SANDWICHES = [{"cluster": "site"}, {"survey": clogit.Survey("copies")}, {"survey": clogit.Survey("n", 1)}]


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    y, X, strata = random_study(rng, strata=36, sizes=(2, 6))
    y[strata == 0], y[strata == 1] = 0, 1
    frame = pd.DataFrame({"y": y, "x": X[:, 0], "z": X[:, 1], "shift": X[:, 2] / 4, "set": strata})
    frame.loc[3, "x"] = np.nan
    return frame.assign(
        level=rng.choice(list("abc"), len(y)),
        rare=(y == 1) & (strata == 5),
        site=strata % 7,
        n=rng.integers(0, 4, len(y)),
        copies=np.array([2, 3, 0, *rng.integers(1, 5, 33)])[strata],
    )


def rows_written_out(study):
    return study.loc[study.index.repeat(study.n)]


def strata_written_out(study):
    copies = study.loc[study.index.repeat(study.copies)]
    return copies.assign(set=copies.set + 100 * copies.groupby(level=0).cumcount())


def fit(formula, data, **options):
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        return clogit.fit(formula, data, **options)


def results(fit):
    """Everything that has no row or stratum as its unit."""
    found = {
        "tidy": fit.tidy(),
        "covariance": fit.cov_params(),
        "global": fit.global_tests(),
        "terms": fit.term_tests(),
        "contrast": fit.contrast([[1, -1] + [0] * (len(fit.params) - 2)]),
        "odds ratios": pd.DataFrame(fit.odds_ratios()),
    }
    numbers = [fit.llf, fit.llnull, fit.nobs, fit.df_inference, fit.concordance()]
    if fit.df_inference == np.inf:
        found["profile"] = fit.conf_int(method="profile")
        numbers += [] if fit.method == "firth" else [fit.aic, fit.bic]
    return found | {"numbers": pd.DataFrame(numbers)}


def assert_same_results(compact, written):
    expected = results(written)
    for name, table in results(compact).items():
        pd.testing.assert_frame_equal(table, expected[name], rtol=1e-6, atol=1e-10, obj=name)
    rows = {"rows": 0, "rows_missing": 0, "rows_zero_weight": 0}
    assert replace(compact.sample, **rows) == replace(written.sample, **rows)
    chances, residuals = written.predict().groupby(level=0).first(), written.residuals().groupby(level=0).sum()
    np.testing.assert_allclose(compact.predict()[chances.index], chances, atol=1e-8)
    np.testing.assert_allclose(compact.residuals()[residuals.index].fillna(0), residuals, atol=1e-7)


OPTIONS = [{}, {"method": "firth"}, {"method": "unconditional"}, {"cluster": "site"}]
FORMULAS = [FORMULA, FORMULA.replace("+ z", "+ z + rare"), "y ~ scale(x) + bs(z, df=4) + strata(set)"]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("options", [*OPTIONS, {"counts": "n"}])
def test_stratum_counts_equal_the_strata_written_out(study, formula, options):
    compact = fit(formula, study, stratum_counts="copies", **options)
    assert_same_results(compact, fit(formula, strata_written_out(study), **options))


@pytest.mark.parametrize("options", OPTIONS)
def test_counts_equal_the_rows_written_out(study, options):
    study = study.assign(n=study.n + 1)
    compact = fit(FORMULA, study, counts="n", **options)
    assert_same_results(compact, fit(FORMULA, rows_written_out(study), **options))


def test_a_zero_count_is_no_row(study):
    compact, written = fit(FORMULA, study, counts="n"), fit(FORMULA, rows_written_out(study))
    pd.testing.assert_frame_equal(compact.tidy(), written.tidy(), rtol=1e-7)
    assert compact.sample.rows_zero_weight == ((study.n == 0) & study.x.notna()).sum()


def test_results_by_stratum_are_those_of_one_copy(study):
    compact = fit(FORMULA, study, stratum_counts="copies", method="unconditional")
    written, first = fit(FORMULA, strata_written_out(study), method="unconditional"), [0, 1, *range(3, 36)]
    np.testing.assert_allclose(compact.intercepts[first], written.intercepts[first], rtol=1e-8)
    for a, b in (compact, written), (compact.conditional, written.conditional):
        np.testing.assert_allclose(a.influence().to_frame().loc[first], b.influence().to_frame().loc[first], atol=1e-8)


def test_other_entry_points_honour_stratum_counts(study):
    def answers(data, **options):
        small, large = (fit(formula, data, **options) for formula in (FORMULA.replace("+ z", ""), FORMULA))
        path = clogit.replication_path(FORMULA, data, [1, 5], **options)
        exact = clogit.exact("y ~ I(z > 0) + strata(set)", data, **options)
        return [*clogit.lr_test(small, large), *path.params.x, *path.bse.x, exact.p_value, *exact.conf_int()]

    assert answers(study, stratum_counts="copies") == pytest.approx(answers(strata_written_out(study)), rel=1e-7)


def test_the_bootstrap_resamples_the_copies():
    counted = clogit.fit_arrays([1, 0, 1, 0], [1, 0, 0, 1], [1, 1, 2, 2], stratum_counts=[300, 300, 100, 100])
    assert counted.bootstrap(400).bse.item() == pytest.approx(np.sqrt(1 / 300 + 1 / 100), rel=0.11)  # three errors


@pytest.mark.parametrize(("counts", "factor"), [(10, 10), ([4, 6], 2), ([2, 3], None)])
def test_the_summary_says_when_counts_share_a_factor(study, counts, factor):
    counts = counts if isinstance(counts, int) else np.resize(counts, len(study))
    text = " ".join(str(fit(FORMULA, study, counts=counts).summary()).split())
    assert (f"All counts are multiples of {factor}. Replicating" in text) if factor else ("He and Ouyang" not in text)


def test_a_bare_weight_is_refused_with_its_three_meanings(study):
    with pytest.raises(clogit.DataError, match=r"(?s) counts=.*stratum_counts=.*survey="):
        clogit.fit(FORMULA, study, weights="n")
    with pytest.raises(clogit.DataError, match=r"(?s) counts=.*stratum_counts=.*survey="):
        clogit.fit_arrays(study.y, study.z, study.set, weights=study.n)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counts": 2.5}, "whole numbers.*survey="),
        ({"counts": "half"}, "whole numbers.*survey="),
        ({"stratum_counts": "half"}, "whole numbers.*survey="),
        ({"stratum_counts": "n"}, "same in all its rows"),
        ({"cluster": "site", "method": "firth"}, "cannot be combined"),
        *(
            ({"survey": clogit.Survey("copies"), option: value}, "cannot be combined")
            for option, value in [
                ("counts", "n"),
                ("stratum_counts", "copies"),
                ("cluster", "site"),
                ("method", "firth"),
                ("method", "unconditional"),
            ]
        ),
    ],
)
def test_refused_options(study, options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(FORMULA, study.assign(half=study.copies / 2), **options)


NEED_A_LIKELIHOOD = {
    "aic": lambda fit: fit.aic,
    "bic": lambda fit: fit.bic,
    "lr_test": lambda fit: clogit.lr_test(fit, fit),
    "term_tests": lambda fit: fit.term_tests("lr"),
    "joint_test": lambda fit: fit.joint_test(["x", "z"], "lr"),
    "conf_int": lambda fit: fit.conf_int(method="profile"),
    "contrast": lambda fit: fit.contrast("x + z", method="profile"),
    "summary": lambda fit: fit.summary(method="profile"),
    "odds_ratios": lambda fit: fit.odds_ratios(method="profile"),
}


@pytest.mark.parametrize("options", SANDWICHES)
@pytest.mark.parametrize("result", NEED_A_LIKELIHOOD)
def test_a_sandwich_refuses_what_needs_a_likelihood(study, options, result):
    with pytest.raises(clogit.DataError, match="true likelihood"):
        NEED_A_LIKELIHOOD[result](clogit.fit(FORMULA, study, **options))


@pytest.mark.parametrize("options", SANDWICHES)
def test_a_sandwich_leaves_them_out_of_the_summary(study, options):
    plain, sandwich = clogit.fit(FORMULA, study), clogit.fit(FORMULA, study, **options)
    assert list(sandwich.global_tests().index) == ["wald"]
    for word in ("AIC", "Likelihood", "Score", "Log-likelihood"):
        assert word in str(plain.summary())
        assert word not in str(sandwich.summary())


@pytest.mark.parametrize("result", ["influence", "concordance"])
def test_a_pairwise_fit_refuses_diagnostics_of_the_exact_likelihood(study, result):
    with pytest.raises(clogit.DataError, match="stratum_weights=\\) has no"):
        getattr(clogit.fit(FORMULA, study, **SANDWICHES[2]), result)()


def test_the_manual_ends_with_the_support_table():
    page = (Path(__file__).parents[2] / "docs" / "weights.md").read_text(encoding="utf-8")
    assert page.endswith(runpy.run_path(ROOT / "docs" / "support_table.py")["markdown_table"]() + "\n")
