"""Estimates against brute-force quadrature. Errors are measured in standard errors."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import GRID, arrangements, log_joint, loglik, maximum, study
from scipy import special, stats

import clogit
from clogit.mixed.maximum import maximise

DATA = Path(__file__).parents[1] / "datasets" / "mixed"
CASES = json.loads((DATA / "expected.json").read_text())["cases"]
ONE = "y ~ a + b + (a | g) + strata(s)"


def assert_same(fit, other, tolerance=1e-6):
    assert fit.params.to_numpy() == pytest.approx(other.params.to_numpy(), abs=tolerance, nan_ok=True)
    assert fit.random.sd.to_numpy() == pytest.approx(other.random.sd.to_numpy(), abs=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_converged_values(name):
    case = CASES[name]
    fit, errors = clogit.fit(case["formula"], DATA / case["file"], reml=False), case["se"]
    spread = fit.random.tidy().set_index("term")
    for kind in ("beta", "sd", "correlation"):
        table = fit.tidy().set_index("term") if kind == "beta" else spread
        for term, value in case[kind].items():
            estimate, error = table.loc[term.replace(":", ", "), ["estimate", "std_error"]]
            assert abs(estimate - value) < 0.07 * errors[kind][term], term
            assert error == pytest.approx(errors[kind][term], rel=0.05), term
    assert fit.llf == pytest.approx(case["loglik"], abs=0.1)
    assert fit.random.integration.error < 0.05


@pytest.mark.parametrize(("size", "cases"), [(3, 1), (3, 2), (4, 2)])
def test_an_offset_and_posteriors(size, cases):
    frame = study(1, 20, 5, size, cases, mean=(0.8, -0.5, 1.0), sd=(1.0, 0, 0))
    fit, sets = clogit.fit(f"{ONE} + offset(c)", frame, reml=False), arrangements(frame, ["a", "b", "c"])
    point, height, covariance = maximum(lambda t: loglik(sets, t[0] + t[2] * GRID, [t[1], 1]), [0.8, -0.5, 1.0])
    errors = np.sqrt(covariance.diagonal())
    assert (abs(np.append(fit.params, fit.random.sd) - point) < 0.05 * errors).all()
    assert np.append(fit.bse, fit.random.tidy().std_error) == pytest.approx(errors, rel=0.03)
    assert fit.llf == pytest.approx(height, abs=0.1)
    assert fit.aic == pytest.approx(-2 * fit.llf + 6)

    slopes = fit.params["a"] + fit.random.sd["a"] * GRID
    weights = special.softmax(log_joint(sets, slopes, [fit.params["b"], 1]), axis=1)
    mean, sd = weights @ slopes, np.sqrt(weights @ slopes**2 - (weights @ slopes) ** 2)
    assert (abs(fit.random.by_group().estimate - mean) < 0.05 * sd).all()
    assert fit.random.by_group().sd.to_numpy() == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize(("sign", "word"), [(1, "positive"), (-1, "negative")])
def test_lognormal(sign, word):
    frame = study(2, 40, 8, slopes=lambda rng: np.c_[sign * rng.lognormal(0, 0.7, 40), np.full(40, -0.5)])
    fit, sets = clogit.fit(ONE, frame, lognormal={"a": word}, reml=False), arrangements(frame, ["a", "b"])
    point, height, covariance = maximum(lambda t: loglik(sets, sign * np.exp(t[0] + t[2] * GRID), t[1:2]), [0, 0, 0.7])
    row, errors = fit.random.lognormal().loc["a"], np.sqrt(covariance.diagonal())
    assert (abs([row.log_mean, fit.params["b"], row.log_sd] - point) < 0.05 * errors).all()
    assert [row.log_mean_se, fit.bse["b"], row.log_sd_se] == pytest.approx(errors, rel=0.03)
    assert fit.llf == pytest.approx(height, abs=0.1)
    law, slope = stats.lognorm(row.log_sd, scale=np.exp(row.log_mean)), np.array([1, 0, point[2]])
    assert [fit.params["a"], row["median"]] == pytest.approx([sign * law.mean(), sign * law.median()])
    assert fit.random.sd["a"] == pytest.approx(law.std())
    assert fit.bse["a"] == pytest.approx(law.mean() * np.sqrt(slope @ covariance @ slope), rel=0.03)
    assert fit.random.draws()["a"].mean() == pytest.approx(fit.params["a"], rel=0.01)
    assert "median" in fit.summary()


def test_a_lognormal_of_the_wrong_sign():
    with pytest.raises(clogit.ConvergenceError, match="lognormal coefficient of a tends to 0"):
        clogit.fit(ONE, study(2, 20, 8, sd=(0.3, 0)), lognormal={"a": "negative"})


def test_reml_integrates_the_mean_out(monkeypatch):
    frame = study(3, 6, 60, mean=(0.5,), sd=(0.6,))
    sets, means = arrangements(frame, ["a"]), np.linspace(-4, 5, 181)
    own = -special.logsumexp(sets * GRID, axis=2).sum(axis=1)  # each group's likelihood, along its own coefficient

    def restricted(sd):
        density = stats.norm.logpdf(GRID, means[:, None, None], abs(sd[0])) + np.log(GRID[1] - GRID[0])
        return special.logsumexp(special.logsumexp(own + density, axis=2).sum(axis=1)) + np.log(0.05)

    (sd,), height, ((variance,),) = maximum(restricted, [0.6])
    formula = "y ~ (a | g) + strata(s)"
    maxima = []
    monkeypatch.setattr("clogit.mixed.fit.maximise", lambda *given: maxima.append(maximise(*given)) or maxima[-1])
    fit, ml = clogit.fit(formula, frame), clogit.fit(formula, frame, reml=False)
    assert abs(fit.random.sd["a"] - sd) < 0.05 * variance**0.5 < (sd - ml.random.sd["a"]) / 3
    assert fit.random.tidy().std_error[0] == pytest.approx(variance**0.5, rel=0.05)
    assert maxima[0].loglik == pytest.approx(height, abs=0.1)  # `llf` is that of a refit by maximum likelihood


@pytest.mark.parametrize(("groups", "reml"), [(49, True), (50, False)])
def test_reml_is_the_default_below_50_groups(groups, reml):
    frame = study(3, groups, 6)
    fit, same, other = (clogit.fit(ONE, frame, reml=choice) for choice in (None, reml, not reml))
    assert fit.random.reml is reml
    assert fit.random.sd["a"] == same.random.sd["a"] != other.random.sd["a"]


def test_reml_fits_compare_by_maximum_likelihood():
    frame = study(3, 6, 40)
    fit, ml = pickle.loads(pickle.dumps(clogit.fit(ONE, frame))), clogit.fit(ONE, frame, reml=False)
    assert [fit.llf, fit.aic, fit.bic, fit.prsquared] == [ml.llf, ml.aic, ml.bic, ml.prsquared]
    pooled = clogit.fit("y ~ a + b + strata(s)", frame)
    assert clogit.lr_test(pooled, fit).statistic == clogit.lr_test(pooled, ml).statistic
    assert "from a refit by maximum likelihood" in fit.summary().facts["Variances"] and "refit" not in ml.summary()


def test_the_default_gives_way_where_reml_has_no_maximum():
    frame, formula = study(4, 4, 2, sd=(3, 0)), "y ~ b + (a | g) + strata(s)"
    with pytest.raises(clogit.ConvergenceError, match="diverges"):
        clogit.fit(formula, frame, reml=True)
    fit = clogit.fit(formula, frame)
    assert fit.params.equals(clogit.fit(formula, frame, reml=False).params)
    assert "(REML) has no maximum" in " ".join(fit.notes)


def test_threads_and_row_order():
    frame = study(4, 250, 4, sd=(0.9, 0.6)).sample(frac=0.9, random_state=0).sort_index()
    formula = "y ~ (a + b | g) + strata(s)"
    fit = clogit.fit(formula, frame, threads=1)
    assert fit.to_dict() == clogit.fit(formula, frame, threads=3).to_dict()
    assert_same(fit, clogit.fit(formula, frame.sample(frac=1, random_state=1).astype({"g": str})), 1e-9)


@pytest.mark.parametrize("strata", [6, 400])  # small groups, and those that the engine packs
def test_counts_are_rows_written_out(strata):
    frame = study(5, 8, strata)
    frame["n"] = np.where(frame.y == 1, 1 + (frame.s == 3), 1 + frame.index % 3)
    assert_same(clogit.fit(ONE, frame, counts="n"), clogit.fit(ONE, frame.loc[frame.index.repeat(frame.n)]), 0.01)
    twice = frame[frame.s % 2 == 1]
    written_out = pd.concat([frame, twice.assign(s=-twice.s)])
    assert_same(clogit.fit(ONE, frame, stratum_counts=1 + frame.s % 2), clogit.fit(ONE, written_out), 0.01)


def test_units_do_not_matter():
    frame, formula = study(6, 30, 10, sd=(0.9, 0.6)), "y ~ (a + b | g) + strata(s)"
    fit, other = clogit.fit(formula, frame), clogit.fit(formula, frame.assign(a=1e6 * frame.a + 1e7, b=frame.b / 1e4))
    assert (other.params * [1e6, 1e-4]).to_numpy() == pytest.approx(fit.params.to_numpy(), rel=1e-4)
    assert other.random.correlation.to_numpy() == pytest.approx(fit.random.correlation.to_numpy(), abs=1e-4)


def test_an_outlier_is_not_taken_for_a_diverging_variance():
    frame = study(11, 10, 60, mean=(2.0, -0.5), sd=(0.5, 0))
    row = frame.index[frame.y == 0][0]
    fit = clogit.fit(ONE, frame.assign(a=frame.a.mask(frame.index == row, -1e5)))
    assert_same(fit, clogit.fit(ONE, frame.drop(row)), 0.01)


def test_a_variance_of_zero_gives_the_pooled_fit():
    one = study(7, 1, 30)
    frame = pd.concat([one.assign(g=g, s=one.s + 30 * g) for g in range(5)])
    fit, pooled = clogit.fit("y ~ (a + b | g) + strata(s)", frame), clogit.fit("y ~ a + b + strata(s)", frame)
    assert fit.random.sd.tolist() == [0, 0]
    assert fit.random.tidy().status.tolist() == ["boundary", "boundary", "undetermined"]
    assert fit.random.tidy().conf_low.tolist() == [0, 0, -1] and (fit.random.tidy().conf_high > 0.1).all()
    assert [*fit.params, *fit.bse, fit.llf] == pytest.approx([*pooled.params, *pooled.bse, pooled.llf], abs=1e-3)
    assert "estimated as 0" in fit.notes[0]


def test_one_group_may_be_separated():
    frame = study(8, 10, 12)
    frame.loc[frame.g == 0, "y"] = (frame.a == frame.groupby("s").a.transform("max")).astype(int)
    sets = arrangements(frame, ["a", "b"])
    point, _, covariance = maximum(lambda t: loglik(sets, t[0] + t[2] * GRID, t[1:2]), [0.8, -0.5, 1.0])
    fit = clogit.fit(ONE, frame, reml=False)
    assert (abs(np.append(fit.params, fit.random.sd) - point) < 0.05 * np.sqrt(covariance.diagonal())).all()


def test_separation_of_a_fixed_term_gives_the_limit():
    frame = study(9, 12, 10)
    frame["rare"] = frame.y * (frame.s % 17 == 0)
    with pytest.warns(clogit.SeparationWarning, match=r"rare is \+inf"):
        fit = clogit.fit(f"{ONE} + rare + I(2 * b)", frame)
    rest = clogit.fit(ONE, frame[frame.s % 17 != 0])
    assert fit.term_status.tolist() == ["finite", "finite", "infinite", "aliased"]
    assert [*fit.params[:2], fit.llf] == pytest.approx([*rest.params, rest.llf], abs=0.01)
    assert fit.predict()[frame.rare == 1].to_numpy() == pytest.approx(1)
    assert "Separation" in fit.summary()


@pytest.mark.parametrize(("groups", "strata", "flipped"), [(8, 10, 2), (30, 3, 3), (4, 40, 4)])
def test_a_variance_that_diverges(groups, strata, flipped):
    frame = study(10, groups, strata)
    towards = frame.a * np.where(frame.g % flipped == 0, -1, 1)
    frame["y"] = towards == towards.groupby(frame.s).transform("max")
    with pytest.raises(clogit.ConvergenceError, match="variance of a diverges"):
        clogit.fit(ONE, frame)
    with pytest.raises(clogit.ConvergenceError, match="Separation: the random term a"):
        clogit.fit("y ~ (a | g) + strata(s)", frame.assign(a=towards))


def test_a_variance_that_diverges_with_ties():
    frame = study(25, 4, 3)
    frame["a"] = (frame.a > 0) * 1.0
    towards = frame.a * np.where(frame.g % 3 == 0, -1, 1) + 1e-9 * np.random.default_rng(25).random(len(frame))
    with pytest.raises(clogit.ConvergenceError, match="variance of a diverges"):
        clogit.fit("y ~ (a | g) + strata(s)", frame.assign(y=towards == towards.groupby(frame.s).transform("max")))
