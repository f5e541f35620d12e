"""What a mixed fit gives, and what it refuses."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from mixed_oracle import GRID, LOG_PRIOR, arrangements, log_joint, study
from scipy import special, stats

import clogit
from clogit.cli.main import main
from clogit.mixed.maximum import Search

ONE = "y ~ a + b + (a | g) + strata(s)"


@pytest.fixture(scope="module")
def frame():
    return study(0, 12, 15, sd=(1.0, 0.6))


@pytest.fixture(scope="module")
def fit(frame):
    return clogit.fit(ONE, frame)


@pytest.mark.parametrize(
    ("terms", "random", "correlations"),
    [
        ("(0 + a + b | g)", ["a", "b"], 1),
        ("b + (1 + a + b || factor(g))", ["a", "b"], 0),
        ("(a + b | g) + (I(a**2) | g)", ["a", "b", "I(a ** 2)"], 1),
        ("a * b + (b:a | g)", ["a:b"], 0),
        ("(C(level) || g)", ["C(level)[T.1]", "C(level)[T.2]"], 0),
    ],
)
def test_syntax(frame, terms, random, correlations):
    fit = clogit.fit(f"y ~ {terms} + strata(s)", frame.assign(level=frame.index % 3))
    assert list(fit.random.sd.index) == random
    assert set(random) <= set(fit.params.index)
    assert (fit.random.tidy().kind == "correlation").sum() == correlations


def test_a_dot_and_missing_groups(frame, fit):
    assert clogit.fit("y ~ . + (a | g) + strata(s)", frame).params.equals(fit.params)
    gaps = clogit.fit(ONE, frame.assign(g=frame.g.where(frame.g != 11)))
    assert (gaps.account.rows_missing, len(gaps.random.groups)) == (45, 11)
    assert gaps.params.to_numpy() == pytest.approx(clogit.fit(ONE, frame[frame.g != 11]).params.to_numpy())


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(a | row)", {}, "straddles more than one group"),
        ("(a | half)", {}, "half has 2 groups"),
        ("a + (half | g)", {}, "random term half is constant within"),
        ("b + (I(a * (g < 2)) | g)", {}, "only 2 groups"),
        ("a + (I(2 * a) | g)", {}, "collinear with 'a'"),
        ("(a | g) + (b | half)", {}, "one grouping factor"),
        ("(a | half/g)", {}, "one grouping factor"),
        ("a + (1 | g)", {}, "random intercept"),
        ("(a | g) + (a | g)", {}, "two brackets"),
        ("(a | g) - a + b", {}, "cannot remove|not in the model"),
        ("(offset(a) | g)", {}, "cannot be random"),
        ("b * (a | g)", {}, "stands alone"),
        ("a | g", {}, "stands alone"),
        ("(a | g)", {"method": "firth"}, "firth.*random terms"),
        ("(a | g)", {"method": "unconditional"}, "random terms.*unconditional"),
        ("(a | g)", {"cluster": "s"}, "cluster='s' splits the group of g"),
        ("(a | g)", {"cluster": "row", "family": "poisson"}, "cluster='row' splits the group of g"),
        ("(a | g)", {"survey": clogit.Survey(1, psu="s")}, "psu='s'. splits the group of g"),
        ("(a | g)", {"survey": clogit.Survey("s")}, "weights='s'. varies within the group of g"),
        ("(a | g)", {"survey": clogit.Survey("row", 1)}, "stratum_weights=.*random terms"),
        ("(a | g) + b", {"lognormal": {"b": "positive"}}, "not a random term"),
        ("(a | g)", {"lognormal": {"a": "up"}}, "positive"),
        ("(a | g)", {"lognormal": ["a"]}, "takes a dict"),
        ("a", {"lognormal": {"a": "positive"}}, "formula has none"),
        ("a", {"reml": True}, "formula has none"),
    ],
)
def test_refusals(frame, terms, options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(f"y ~ {terms} + strata(s)", frame.assign(row=frame.index, half=frame.g // 6), **options)


def test_other_entry_points_refuse(frame):
    dask = pytest.importorskip("dask.dataframe")
    calls = {
        "scan": lambda: clogit.scan(ONE, frame, frame[["a"]]),
        "exact": lambda: clogit.exact(ONE, frame, "b"),
        "penalized_path": lambda: clogit.penalized_path(ONE, frame),
        "replication_path": lambda: clogit.replication_path(ONE, frame),
        "Dask": lambda: clogit.fit(ONE, dask.from_pandas(frame, npartitions=1)),
    }
    for name, call in calls.items():
        with pytest.raises(clogit.DataError, match=f"random terms for g.*{name}"):
            call()


def test_members_that_would_use_the_pooled_fit_refuse(frame, fit):
    for call in (
        lambda: clogit.fit("y ~ quantiles(b, 3) + (a | g) + strata(s)", frame).trend_test("b"),
        lambda: fit.attributable_fraction("a", 0),
        fit.influence,
        fit.concordance,
        fit.bootstrap,
        fit.plot.influence,
        lambda: fit.plot.profile("a"),
        lambda: fit.conf_int(method="profile"),
        lambda: fit.term_tests("lr"),
        lambda: fit.joint_test("a", "lr"),
    ):
        with pytest.raises(clogit.DataError, match="A fit with random terms has no"):
            call()


def test_t_for_what_is_learnt_between_groups(frame, fit):
    assert fit.tidy().df.tolist() == [11, np.inf]
    margins = [stats.t.ppf(0.975, 11), stats.norm.ppf(0.975)] * fit.bse
    assert fit.conf_int()[1].to_numpy() == pytest.approx((fit.params + margins).to_numpy())
    assert fit.term_tests().p_value.to_numpy() == pytest.approx(fit.pvalues.to_numpy())
    assert fit.contrast("a - b").df.item() == 11
    assert fit.compare({"a": 2}, {"a": 0}).estimate.item() == pytest.approx(2 * fit.params["a"])
    assert clogit.fit(f"{ONE} + a:half", frame.assign(half=frame.g // 6)).tidy().df.tolist() == [11, np.inf, 11]
    both = clogit.fit("y ~ (a + b | g) + strata(s)", frame)
    square = both.params @ np.linalg.solve(both.cov_params(), both.params)
    assert both.joint_test(["a", "b"]).p_value == pytest.approx(stats.f.sf(square * 10 / 22, 2, 10))


def test_lr_test_allows_for_the_boundary(frame, fit):
    pooled, apart, together, alone = (
        clogit.fit(f"y ~ {terms} + strata(s)", frame) for terms in ("a + b", "(a + b || g)", "(a + b | g)", "(a | g)")
    )
    for smaller, larger, mixture in ((pooled, fit, [0, 1]), (fit, together, [1, 2]), (apart, together, [1])):
        tails = [stats.chi2.sf(2 * (larger.llf - smaller.llf), df) if df else 0 for df in mixture]
        assert clogit.lr_test(smaller, larger).p_value == pytest.approx(np.mean(tails))
    assert clogit.lr_test(alone, fit).p_value == pytest.approx(stats.chi2.sf(2 * (fit.llf - alone.llf), 1))
    halves = clogit.fit("y ~ (a + b | h) + strata(s)", frame.assign(h=frame.g // 2))
    one_sign = clogit.fit("y ~ (a + b | g) + strata(s)", frame, lognormal={"a": "positive"})
    for smaller, larger, message in ((alone, pooled, "lacks"), (fit, halves, "groups"), (fit, one_sign, "lognormal")):
        with pytest.raises(clogit.DataError, match=message):
            clogit.lr_test(smaller, larger)


def test_predictions(frame, fit):
    slopes = fit.params["a"] + fit.random.sd["a"] * GRID
    posterior = special.softmax(log_joint(arrangements(frame, ["a", "b"]), slopes, [fit.params["b"]]), axis=1)
    eta = np.outer(frame.a, slopes) + fit.params["b"] * frame[["b"]].to_numpy()
    chances = special.softmax(eta.reshape(-1, 3, len(GRID)), axis=1).reshape(eta.shape)
    known, new = (chances * posterior[frame.g]).sum(axis=1), chances @ np.exp(LOG_PRIOR)
    assert fit.predict().to_numpy() == pytest.approx(known, abs=0.005)
    assert fit.residuals().to_numpy() == pytest.approx(frame.y - known, abs=0.005)
    assert fit.predict(kind="linear").to_numpy() == pytest.approx((eta * posterior[frame.g]).sum(axis=1), abs=0.03)
    saved = pickle.loads(pickle.dumps(fit))
    relabelled = frame.assign(g=np.where(frame.g < 6, frame.g.astype(str), "new"))
    assert saved.predict(relabelled).to_numpy() == pytest.approx(np.where(frame.g < 6, known, new), abs=0.005)
    linear = saved.predict(frame.drop(columns="g"), kind="linear")
    assert linear.to_numpy() == pytest.approx((frame[["a", "b"]] @ fit.params).to_numpy())
    assert str(saved) == str(fit)


@pytest.mark.parametrize("cases", [0, 1, 2, 3])
def test_new_groups_with_any_number_of_cases(fit, cases):
    rows = study(9, 1, 1, size=3).drop(columns=["g", "y"]).assign(n=[2, 1, 1])
    people = rows.loc[rows.index.repeat(rows.n)]
    eta = np.outer(people.a, fit.params["a"] + fit.random.sd["a"] * GRID) + fit.params["b"] * people[["b"]].to_numpy()
    sets = np.array([np.isin(range(4), chosen) for chosen in combinations(range(4), cases)], float)
    chances = sets.T @ special.softmax(sets @ eta, axis=0) @ np.exp(LOG_PRIOR)
    assert fit.predict(people, cases=cases).to_numpy() == pytest.approx(chances, abs=0.001)
    assert fit.predict(rows, cases=cases, counts="n").to_numpy() == pytest.approx(chances[1:], abs=0.001)


def test_a_diverging_variance_is_found_before_the_costliest_passes(monkeypatch):
    nodes, evaluate = [], Search.evaluate
    monkeypatch.setattr(Search, "evaluate", lambda self, *given: nodes.append(self.nodes) or evaluate(self, *given))
    with pytest.raises(clogit.ConvergenceError, match="diverges"):
        clogit.fit("y ~ (a + b | g) + strata(s)", study(7, 8, 1, 6, 3, sd=(3, 1)))
    assert sum(nodes) < 200_000


def test_a_pickle_is_small_and_predicts_from_skewed_posteriors():
    frame = study(0, 100, 4, mean=(0.8,), sd=(2.0,))
    fit = clogit.fit("y ~ (a | g) + strata(s)", frame)
    slopes, saved = fit.params["a"] + fit.random.sd["a"] * GRID, pickle.dumps(fit)
    posterior = special.softmax(log_joint(arrangements(frame, ["a"]), slopes, []), axis=1)
    chances = special.softmax(np.outer(frame.a, slopes).reshape(-1, 3, len(GRID)), axis=1).reshape(len(frame), -1)
    assert fit.predict().to_numpy() == pytest.approx((chances * posterior[frame.g]).sum(axis=1), abs=0.005)
    assert pickle.loads(saved).predict(frame).equals(fit.predict(frame))
    assert len(saved) < 20_000


def test_draws(frame):
    fit = clogit.fit("y ~ I(a * b) + (b + a | g) + strata(s)", frame)
    draws, random = fit.random.draws(), fit.random
    assert draws.mean().to_dict() == pytest.approx(fit.params.to_dict(), abs=0.002)
    assert draws[["b", "a"]].corr().to_numpy() == pytest.approx(random.correlation.to_numpy(), abs=0.005)
    assert random.draws(parameters=2 * random.parameters).to_numpy() == pytest.approx(2 * draws.to_numpy())
    assert random.cov_parameters().loc["a", "b"] == pytest.approx(fit.cov_params().loc["a", "b"])


def test_the_plot_and_the_report(fit, tmp_path):
    points = fit.plot.groups().collections[-1].get_offsets()[:, 0]
    pyplot.close("all")
    assert points.tolist() == fit.random.by_group().estimate.tolist()
    fit.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "SD of a" in page and "means over groups" in page and "dispersion" not in page


@pytest.mark.parametrize(("flags", "reml"), [([], True), (["--no-reml"], False)])
def test_the_command_chooses_reml(frame, tmp_path, flags, reml):
    frame.to_csv(file := tmp_path / "study.csv", index=False)
    assert json.loads(CliRunner().invoke(main, ["fit", str(file), ONE, "--json", *flags]).stdout)["reml"] is reml


def test_the_command(frame, tmp_path):
    frame.to_csv(file := tmp_path / "study.csv", index=False)
    flags = ["--reml", "--lognormal", "a=positive", "--json", "--table", str(tmp_path / "table.md")]
    shown = json.loads(CliRunner().invoke(main, ["fit", str(file), ONE, *flags]).stdout)
    fit = clogit.fit(ONE, frame, reml=True, lognormal={"a": "positive"})
    assert pd.DataFrame(shown["random"]).estimate.tolist() == pytest.approx(fit.random.sd.tolist())
    assert "means over groups" in (tmp_path / "table.md").read_text("utf-8")


def test_groups_are_told_apart_by_their_strata_not_their_name():
    sets = clogit.simulate.matched_sets(120).assign(g=lambda d: d.stratum % 6, h=lambda d: -(d.stratum % 6))
    smaller = clogit.fit("y ~ (x1 | g) + strata(stratum)", sets)
    assert clogit.lr_test(smaller, clogit.fit("y ~ x2 + (x1 | h) + strata(stratum)", sets[::-1])).df == 1
    with pytest.raises(clogit.DataError, match="different groups"):
        clogit.lr_test(smaller, clogit.fit("y ~ x2 + (x1 | g) + strata(stratum)", sets.assign(g=sets.stratum // 21)))


def test_a_new_row_that_lacks_its_stratum_s_group_is_left_out():
    sets = clogit.simulate.matched_sets(120).assign(g=lambda d: (d.stratum % 6).mask(d.index == d.y.idxmin()))
    fit = clogit.fit("y ~ (x1 | g) + strata(stratum)", sets)
    np.testing.assert_allclose(fit.predict(sets), fit.predict())
