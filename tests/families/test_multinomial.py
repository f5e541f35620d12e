"""A multinomial fit as users meet it: its outcome, tests, predictions, tables, plots, files and Dask."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from multinomial_oracle import by_enumeration, rearrangements, summed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import softmax

import clogit
from clogit.cli.main import main

PATH = Path(__file__).parents[2] / "examples" / "data" / "occupations.csv"
FORMULA = "occ ~ union + married + exper + strata(nr)"
OUTCOMES = ["blue", "service", "white"]
JOBS = pd.read_csv(PATH).query("year >= 1984").reset_index(drop=True)


def fit(formula=FORMULA, data=JOBS, **options):
    return clogit.fit(formula, data, family="multinomial", **options)


@pytest.fixture(scope="module")
def jobs():
    return fit()


def enumerated(beta):
    y = pd.Categorical(JOBS.occ).codes
    return summed(
        by_enumeration, np.reshape(beta, (2, 3)), JOBS[["union", "married", "exper"]].to_numpy(), y, JOBS.nr.to_numpy()
    )


def test_estimates_against_enumeration(jobs):
    loglik, score, information = enumerated(jobs.params)
    assert list(jobs.params.index) == [f"{o}:{x}" for o in OUTCOMES[1:] for x in ("union", "married", "exper")]
    assert_allclose([jobs.llf, *score], [loglik, *np.zeros(6)], atol=1e-8)
    assert_allclose(jobs.cov_params(), np.linalg.inv(information), rtol=1e-7)
    assert isinstance(jobs, clogit.MultinomialResult)


def test_any_coding_of_the_outcome_gives_the_fit(jobs):
    codes = pd.Categorical(JOBS.occ).codes
    for outcome in (codes, 5 * codes - 3, codes * 1.0, pd.Categorical(JOBS.occ, ["unused", *OUTCOMES])):
        assert_allclose(fit(data=JOBS.assign(occ=outcome)).params, jobs.params, rtol=1e-10)
    assert fit(data=JOBS.assign(occ=codes * 1.0)).outcomes == ("0", "1", "2")
    arrays = clogit.fit_arrays(JOBS.occ, JOBS[["union", "married", "exper"]], JOBS.nr, family="multinomial")
    assert arrays.params.equals(jobs.params)


@pytest.mark.parametrize(
    "outcome",
    [
        "relevel(occ, 'white')",
        "factor(occ, levels=c('white', 'blue', 'service'))",
        "C(occ, Treatment('white'))",
        "ordered",
    ],
)
def test_another_reference_gives_the_differences(jobs, outcome):
    data = JOBS.assign(ordered=pd.Categorical(JOBS.occ, ["white", "blue", "service"]))
    moved, (service, white) = fit(FORMULA.replace("occ", outcome), data), jobs.params.to_numpy().reshape(2, 3)
    assert moved.outcomes == ("white", "blue", "service")
    assert_allclose([*moved.params, moved.llf], [*-white, *service - white, jobs.llf], rtol=1e-8)
    assert_allclose(moved.term_tests(), jobs.term_tests(), rtol=1e-6)
    few = data[(data.occ != "white") & (data.nr < 200)]  # which lack the reference
    assert_allclose(moved.predict(few)[OUTCOMES], jobs.predict(few), atol=1e-9)


def test_a_subset_decides_the_levels():
    two = fit(subset="occ != 'blue'")
    binary = clogit.fit(FORMULA.replace("occ", "I(occ == 'white')"), JOBS[JOBS.occ != "blue"])
    assert two.outcomes == ("service", "white")
    assert_allclose([*two.params, *two.bse], [*binary.params, *binary.bse], rtol=1e-8)


def test_term_tests_are_across_outcomes(jobs):
    smaller = fit("occ ~ married + exper + strata(nr)")
    test = jobs.term_tests().loc["union"]
    assert_allclose([test.statistic, test.df], [2 * (jobs.llf - smaller.llf), 2], rtol=1e-7)
    assert_allclose(tuple(clogit.lr_test(smaller, jobs)), test, rtol=1e-7)
    assert_allclose(tuple(jobs.joint_test("union")), jobs.term_tests("wald").loc["union"])
    assert clogit.lr_test(jobs, fit("occ ~ union + married + ns(exper, df=3) + strata(nr)")).df == 4
    with pytest.raises(clogit.DataError, match="differ in their outcome's levels or reference"):
        clogit.lr_test(smaller, fit(FORMULA.replace("occ", "relevel(occ, 'white')")))


def test_two_outcomes_sharing_an_effect(jobs):
    shared = np.eye(5)[[0, 1, 2, 0, 3, 4]]
    X, y = JOBS[["union", "married", "exper"]].to_numpy(), pd.Categorical(JOBS.occ).codes
    gains = [rearrangements(X[k : k + 4], y[k : k + 4], 3)[1] @ shared for k in range(0, len(y), 4)]
    sets = np.arange(len(gains)).repeat(list(map(len, gains)))
    constrained = minimize(lambda beta: np.log(np.bincount(sets, np.exp(np.vstack(gains) @ beta))).sum(), np.zeros(5))
    test = jobs.heterogeneity_test("union")
    assert (test.statistic, test.df) == (pytest.approx(2 * (jobs.llf + constrained.fun), rel=1e-5), 1)
    assert jobs.heterogeneity_test("union", ["white", "service"], "wald") == jobs.joint_test(
        "white:union = service:union"
    )
    assert_allclose(tuple(jobs.heterogeneity_test("union", OUTCOMES)), jobs.term_tests().loc["union"], rtol=1e-7)
    assert jobs.heterogeneity_test("union", ["blue", "white"], "wald").p_value == pytest.approx(
        jobs.pvalues["white:union"]
    )
    assert fit("occ ~ ns(exper, df=3) + strata(nr)", cluster="nr").heterogeneity_test("exper").df == 3


def test_predictions_against_enumeration(jobs):
    X, y = JOBS[["union", "married", "exper"]].to_numpy(), pd.Categorical(JOBS.occ).codes
    each = (rearrangements(X[k : k + 4], y[k : k + 4], 3) for k in range(0, len(y), 4))
    chances = np.vstack([np.tensordot(softmax(gains @ jobs.params), orders, 1) for orders, gains in each])
    assert list(jobs.predict().columns) == OUTCOMES
    assert_allclose(jobs.predict(), chances, atol=1e-10)
    backwards = JOBS.occ.groupby(JOBS.nr).transform(lambda outcomes: outcomes.to_numpy()[::-1])
    assert_allclose(jobs.predict(JOBS.drop(columns="occ"), cases=backwards), chances, atol=1e-10)
    linear = np.c_[np.zeros(len(X)), X @ jobs.params.to_numpy().reshape(2, 3).T]
    for data in None, JOBS.drop(columns=["occ", "nr"]):
        assert_allclose(jobs.predict(data, kind="linear"), linear, atol=1e-12)


def test_a_row_that_is_left_out_has_no_prediction():
    data = JOBS.assign(occ=JOBS.occ.mask(JOBS.index == 1), union=JOBS.union.mask(JOBS.index == 6))
    result = fit(data=data)
    for values in result.predict(), result.predict(data), result.residuals():
        assert list(values.index[values.isna().any(axis=1)]) == [1, 6]


def test_an_outcome_that_no_stratum_compares():
    data = JOBS.assign(occ=JOBS.occ.mask(JOBS.nr == 13, "zoo"))
    result = fit(data=data)
    assert_allclose(result.params, [*fit(data=JOBS[JOBS.nr != 13]).params, *[np.nan] * 3], rtol=1e-9)
    assert "There are no estimates for zoo" in result.notes[-1]
    with pytest.raises(clogit.DataError, match="'zoo:union' varies as it did not"):
        result.predict(JOBS.assign(occ=JOBS.occ.mask(JOBS.index % 9 == 0, "zoo")))
    with pytest.raises(clogit.DataError, match="No stratum has both the reference outcome, 'army',"):
        fit(data=data.replace("zoo", "army"))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_lagged_outcome_gets_a_warning(is_shuffled):
    data = pd.read_csv(PATH).assign(before=lambda d: d.groupby("nr").occ.shift())
    with pytest.warns(clogit.StudyWarning, match=r"before\[T.service\] and before\[T.white\] equals the outcome"):
        fit("occ ~ union + before + strata(nr)", data.sample(frac=1, random_state=0) if is_shuffled else data)


def test_tables_are_grouped_by_outcome():
    result = fit("occ ~ C(union) + ns(exper, df=2) + strata(nr)")
    table = result.odds_ratios(at={"exper": [9]}, reference={"exper": 7})
    assert list(table.outcome) == ["service"] * 4 + ["white"] * 4
    compared = result.compare({"exper": [9]}, {"exper": 7})["relative_risk_ratio"]
    want = np.column_stack([[1, 1], np.exp(result.params[::3]), [1, 1], compared[["service", "white"]]])
    assert_allclose(table.relative_risk_ratio, want.ravel())
    assert_allclose(result.curve("exper", [9], 7).relative_risk_ratio, compared)
    movers = JOBS[JOBS.groupby("nr").occ.transform("nunique") > 1]
    counts = pd.crosstab(movers.occ, movers.union)
    assert list(table.cases.dropna()) == counts.loc[["service", "white"]].to_numpy().ravel().tolist()
    assert list(table.controls.dropna()) == counts.loc["blue"].tolist() * 2
    assert "| white   | union " in table.to_markdown()
    assert "{} blue, {} service and {} white".format(*counts.sum(axis=1)) in result.summary().facts["Outcomes"]
    assert [each.header[0] for each in result.summary().curves] == [f"{o}: exper, against 8" for o in OUTCOMES[1:]]
    lines = str(clogit.table([result, fit("occ ~ married + strata(nr)")])).splitlines()
    names = [line.split("  ")[0] for line in lines if line.startswith(("service:", "white:"))]
    assert names == [f"{o}: {x}" for o in OUTCOMES[1:] for x in ("union", "exper", "married")]


def test_tests_of_shape_are_across_outcomes():
    straight, curved = fit("occ ~ exper + strata(nr)"), fit("occ ~ ns(exper, df=3) + strata(nr)")
    assert_allclose(tuple(curved.nonlinearity_test("exper")), tuple(clogit.lr_test(straight, curved)), rtol=1e-6)
    trend = fit("occ ~ C(year) + union + strata(nr)").trend_test("year")
    assert_allclose(tuple(trend), fit("occ ~ year + union + strata(nr)").term_tests().loc["year"], rtol=1e-6)


def test_reri_is_for_one_outcome():
    result = fit("occ ~ union * married + strata(nr)")
    a, b, product = np.exp(result.params[3:])
    assert result.reri("white:union", "white:married")["estimate"] == pytest.approx(a * b * product - a - b + 1)
    with pytest.raises(clogit.DataError, match="belong to different outcomes"):
        result.reri("white:union", "service:married")


def test_plots_and_the_report(jobs, tmp_path):
    figures = pytest.importorskip("matplotlib.figure")
    forest = jobs.plot.forest("union", ax=figures.Figure().subplots())
    assert [each.get_text() for each in forest.get_yticklabels()] == ["service, union", "white, union"]
    curves = jobs.plot.dose_response("exper", 8, values=[8, 9], ax=figures.Figure().subplots())
    assert [each.get_text() for each in curves.get_legend().get_texts()] == OUTCOMES[1:]
    assert_allclose([line.get_ydata()[1] for line in curves.lines[-2:]], np.exp(jobs.params[2::3]))
    jobs.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "tests of each term across all outcomes" in page
    assert "against the reference outcome, blue" in page


def test_a_saved_or_pickled_fit(tmp_path):
    result = fit("relevel(occ, 'white') ~ C(union) + ns(exper, df=2) + strata(nr)", cluster="nr")
    test = result.heterogeneity_test("exper")
    result.save(tmp_path / "fit.json")
    for copy in clogit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(result)):
        assert str(copy) == str(result)
        assert copy.heterogeneity_test("exper") == test
        assert_array_equal(copy.predict(JOBS), result.predict(JOBS))


@pytest.mark.parametrize("outcome", ["occ", "relevel(occ, 'white')", "ordered"])
def test_dask_learns_the_levels_from_all_partitions(outcome):
    frames = pytest.importorskip("dask.dataframe")
    data = JOBS.assign(ordered=pd.Categorical(JOBS.occ, OUTCOMES[::-1]), k=JOBS.nr % 3).sort_values("occ")
    formula = f"{outcome} ~ C(union) + exper + strata(nr)"
    options = {"stratum_counts": "k"} if outcome == "occ" else {"cluster": "nr"}
    remote = fit(formula, frames.from_pandas(data, npartitions=4, sort=False), **options)
    assert remote.odds_ratios().to_markdown() == fit(formula, data, **options).odds_ratios().to_markdown()
    assert_allclose(remote.bse, fit(formula, data, **options).bse, rtol=1e-8)


def test_the_command():
    run = CliRunner().invoke(main, ["fit", str(PATH), FORMULA, "--family", "multinomial", "--json"])
    assert_allclose([row["estimate"] for row in json.loads(run.stdout)["terms"]], fit(data=PATH).params)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: fit(data=JOBS.assign(occ=JOBS.exper / 4)), "must be text or whole numbers"),
        (lambda _: fit(data=JOBS.assign(occ=JOBS.nr)), "545 levels, and the limit is 50"),
        (lambda _: fit(data=JOBS.assign(occ=JOBS.occ.mask(JOBS.index == 0, "Blue "))), "only in spaces or letter case"),
        (lambda _: fit(data=JOBS.assign(occ="blue")), "No stratum has two different outcomes"),
        (lambda _: fit(FORMULA + " + offset(year)"), "takes no offset"),
        (lambda _: fit(FORMULA.replace("occ", "C(occ, Sum)")), "cannot have contrasts"),
        (lambda _: fit(FORMULA.replace("occ", "relevel(occ, 'red')")), "'red' .* does not occur"),
        (lambda _: fit(counts=2), "Write the rows out"),
        (lambda _: clogit.scan(FORMULA, JOBS, ["year"], family="multinomial"), "cannot be combined with scan"),
        (lambda jobs: jobs.predict(JOBS.drop(columns="occ")), "Pass the new rows' outcomes as cases="),
        (lambda jobs: jobs.predict(JOBS, cases=1), "Pass the new rows' outcomes as cases="),
        (lambda jobs: jobs.predict(JOBS.replace("blue", "red")), "'red' in row .* not among its levels"),
        (lambda jobs: jobs.contrast("union + exper"), "Name one of: 'service:union', 'white:union'"),
        (lambda jobs: jobs.curve("exper", reference="minimum"), "a minimum of its own"),
        (lambda jobs: jobs.heterogeneity_test("union", ["white", "red"]), "'red' is not an outcome"),
        (lambda jobs: jobs.heterogeneity_test("union", "white"), "two or more outcomes"),
    ],
)
def test_refusals(jobs, call, message):
    with pytest.raises(clogit.DataError, match=message):
        call(jobs)


@pytest.mark.parametrize("outcomes", [["a", "b", "c"], [1, 2, 3]])
def test_the_binary_model_points_to_this_family(outcomes):
    with pytest.raises(clogit.DataError, match='family="multinomial"'):
        clogit.fit("y ~ x + strata(s)", {"y": outcomes, "x": [0, 1, 3], "s": [1, 1, 1]})
