"""`power`, against sums over every possible study, published formulas and studies that are fitted one by one."""

import json
import math
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import stats

import clogit
from clogit.cli.main import main

NOISE = 0.011  # three standard errors of 20,000 studies, at a power of a half
Z = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)


@cache
def is_significant(exposed, unexposed, at_risk=0.5):
    """By the fit itself, for sets of two rows in which the case is the exposed one, or the other."""
    if not exposed + unexposed:
        return False
    x = np.array([1.0, 0] * exposed + [0, 1] * unexposed)
    offset, strata = np.log(np.where(x, at_risk, 1 - at_risk)), np.arange(len(x)) // 2
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        low, high = clogit.fit_arrays(1 - np.arange(len(x)) % 2, x, strata, offset=offset).conf_int().iloc[0]
    return low > 0 or high < 0


@pytest.mark.parametrize(("ratio", "exposed", "correlation"), [(6, 0.1, 0), (0.15, 0.5, 0), (5, 0.3, 0.3)])
def test_pairs_against_every_possible_study(ratio, exposed, correlation):
    """The discordant pairs' chances follow from Dupont's two-by-two table."""
    p1 = np.linspace(1e-6, 1 - 1e-6, 200_001)
    both = p1 * exposed + correlation * np.sqrt(p1 * (1 - p1) * exposed * (1 - exposed))
    best = np.abs(p1 - both - ratio * (exposed - both)).argmin()
    chances, sets = [p1[best] - both[best], exposed - both[best]], 20
    studies = [(a, b) for a in range(sets + 1) for b in range(sets + 1 - a) if is_significant(a, b)]
    exact = stats.multinomial(sets, [*chances, 1 - sum(chances)]).pmf([(a, b, sets - a - b) for a, b in studies]).sum()
    found = clogit.power(odds_ratio=ratio, exposed=exposed, correlation=correlation, sets=sets).power
    assert found == pytest.approx(exact, abs=NOISE)


def test_a_case_series_against_every_possible_study():
    exact = sum(stats.binom.pmf(k, 30, 0.25) for k in range(31) if is_significant(k, 30 - k, 0.1))
    assert clogit.power(rate_ratio=3, at_risk=0.1, sets=30).power == pytest.approx(exact, abs=NOISE)


@pytest.mark.parametrize(
    ("design", "information"),
    [
        ({"exposed": 0.2, "controls": 4}, 0.16 * 4 / 5),
        ({"exposed": 0.2, "controls": 4, "correlation": 0.25}, 0.16 * 4 / 5 * 0.75),
        ({"sd": 2, "controls": 3, "correlation": 0.5}, 4 * 3 / 4 * 0.5),
        ({"at_risk": 0.1, "exposed": 0.5}, 0.09 * 0.5),
    ],
)
def test_a_small_effect_needs_the_sets_of_the_normal_approximation(design, information):
    plan = clogit.power(odds_ratio=1.02, power=0.8, **design)
    assert plan.sets == pytest.approx((Z / math.log(1.02)) ** 2 / information, rel=0.03)


def test_a_small_study_of_a_normal_exposure_against_its_fits():
    rng, y, strata, found = np.random.default_rng(0), np.tile([1, 0], 21), np.arange(42) // 2, []
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        for _ in range(1000):
            found.append(clogit.fit_arrays(y, rng.normal(size=42) + y * math.log(5), strata).conf_int().iloc[0, 0] > 0)
    assert clogit.power(odds_ratio=5, sd=1, sets=21).power == pytest.approx(np.mean(found), abs=0.045)  # 3 errors


@pytest.mark.parametrize("design", [{"exposed": 0.05, "controls": 4}, {"sd": 3, "controls": 2}, {"at_risk": 0.3}])
@pytest.mark.parametrize("ratio", [1.4, 0.7])
def test_the_three_questions_agree(design, ratio):
    sets = clogit.power(odds_ratio=ratio, power=0.9, **design).sets
    assert isinstance(sets, int) and sets == clogit.power(odds_ratio=ratio, power=0.9, **design).sets
    assert 0.9 <= clogit.power(odds_ratio=ratio, sets=sets, **design).power < 0.92
    found = clogit.power(sets=sets, power=0.9, protective=ratio < 1, **design).odds_ratio
    assert math.log(found) == pytest.approx(math.log(ratio), rel=0.04)


def test_tables_and_plots_over_ranges(tmp_path):
    plan = clogit.power(odds_ratio=2, exposed=0.2, controls=4, power=0.8)
    plans = clogit.power(odds_ratio=[1.5, 2, 3], exposed=0.2, controls=(1, 4), power=0.8)
    pd.testing.assert_frame_equal(plan.table(odds_ratio=[1.5, 2, 3], controls=[1, 4]), plans.tidy())
    assert plans.sets[3] == plan.sets and plan.table(sets=[50]).columns[-1] == "power"
    assert plans.plot(Figure().subplots()).lines[1].get_ydata().tolist() == plans.sets[1::2].tolist()
    [curve] = plan.plot(Figure().subplots()).lines
    assert np.interp(plan.sets, *curve.get_data()) == pytest.approx(0.8, abs=0.01)
    plans.save(tmp_path / "plans.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "plans.csv"), plans.tidy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sets": 100}, "Give two of"),
        ({"power": None}, "Give two of"),
        ({"power": 80}, "power= must be a share"),
        ({"power": 0.04}, "greater than alpha"),
        ({"exposed": 20}, "exposed= must be a share"),
        ({"exposed": 1}, "no set could inform"),
        ({"exposed": []}, "exposed= must be"),
        ({"sd": 1}, "one of exposed="),
        ({"odds_ratio": 1}, "no effect"),
        ({"odds_ratio": 1 + 1e-9}, "more than 1,000,000,000 sets"),
        ({"rate_ratio": 2}, "two names"),
        ({"controls": 2.5}, "whole number"),
        ({"controls": 2, "at_risk": 0.1}, "no use for controls="),
        ({"protective": True}, "for finding the ratio"),
        ({"odds_ratio": None, "sets": 2}, "no effect has a power"),
        ({"exposed": None, "sd": 100}, "for one unit"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.power(**{"odds_ratio": 2, "exposed": 0.2, "power": 0.8} | change)


def test_the_command(tmp_path):
    words = f"power --odds-ratio 2,3 --exposed 0.2 --power 0.8 --json --table {tmp_path}/t.md --plot {tmp_path}/p.png"
    plans = json.loads(CliRunner().invoke(main, words.split()).stdout)["plans"]
    assert plans == clogit.power(odds_ratio=[2, 3], exposed=0.2, power=0.8).to_dict()["plans"]
    assert str(plans[0]["sets"]) in (tmp_path / "t.md").read_text() and (tmp_path / "p.png").exists()
    assert "Give two of --odds-ratio, --sets and --power" in CliRunner().invoke(main, ["power", "--sd", "1"]).stderr
