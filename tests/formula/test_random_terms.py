"""Brackets of random terms: their columns, which are lme4's, and their grouping factor."""

import numpy as np
import pandas as pd
import pytest
from samples import logit_options

import clogit
from clogit import DataError
from clogit.formula.parser import parse_formula, resolve
from clogit.sample.sample import prepare
from clogit.sample.source import from_formula


def tracks(seed, periods, spreads, animals=20, steps=90, size=4):
    """The slope of `cover` varies between animals by spreads[k] in period k. A step has one period."""
    rng = np.random.RandomState(seed)
    animal, period = np.arange(animals).repeat(steps), np.tile(np.arange(steps) % len(periods), animals)
    slope = 0.5 + rng.normal(size=(animals, len(periods))) * spreads
    cover = rng.normal(size=(animals * steps, size)).round(3)
    utility = cover * slope[animal, period][:, None] + rng.gumbel(size=cover.shape)
    return pd.DataFrame(
        {
            "animal": animal.repeat(size),
            "step": np.arange(animals * steps).repeat(size),
            "period": np.array(periods)[period].repeat(size),
            "cover": cover.ravel(),
            "used": (utility == utility.max(1, keepdims=True)).ravel().astype(int),
            "habitat": rng.choice(["field", "wood"], cover.size),
            "z": rng.normal(size=cover.size),
        }
    ).assign(night=lambda d: d.period == "night", age=lambda d: d.step % 7)


STEPS = tracks(4, ["day", "night"], [1.0, 0.5])
SLOPES = ["cover:period[day]", "cover:period[night]"]


def sample(terms):
    return prepare(from_formula(f"used ~ {terms} + strata(step)", STEPS, logit_options(), takes_random=True))


@pytest.mark.parametrize(
    ("fixed", "bracket", "random", "others"),
    [
        ("cover + cover:period", "0 + cover:period", SLOPES, []),
        ("cover + cover:period", "period:cover", SLOPES, []),
        ("cover + cover:period", "cover + cover:period", ["cover", "cover:period[T.night]"], []),
        ("cover + cover:period", "cover", ["cover"], ["cover:period[T.night]"]),
        ("cover + cover:period + cover:habitat", "cover:period", SLOPES, ["cover:habitat[T.wood]"]),
        ("cover + z + cover:period", "z + cover:period", ["z", *SLOPES], []),
        (
            "habitat + habitat:period",
            "habitat:period",
            ["habitat[T.wood]:period[day]", "habitat[T.wood]:period[night]"],
            [],
        ),
        ("habitat * age", "habitat:age", ["habitat[T.wood]:age"], ["habitat[T.wood]", "age"]),
    ],
)
def test_a_bracket_is_coded_on_its_own(fixed, bracket, random, others):
    mixed, plain = sample(f"{fixed} + ({bracket} | animal)"), sample(fixed)
    design = mixed.design
    positions = [j for term in design.model.random[0].terms for j in design.terms[":".join(term)]]
    assert [design.names[j] for j in positions] == random
    assert [name for name in design.names if name not in random] == others
    assert list(design.terms) == [":".join(term) for term in design.model.terms]
    ours, theirs = (np.array(each.problem.columns, float) for each in (mixed, plain))
    assert np.linalg.matrix_rank(np.vstack([ours, theirs])) == len(ours) == len(theirs)


@pytest.mark.parametrize(
    ("steps", "bar", "gain"),
    [
        (STEPS, "|", 195.420905),
        (STEPS, "||", 195.148230),
        (tracks(5, ["autumn", "spring", "winter"], [0.9, 0.5, 0.6]), "||", 77.578237),
    ],
)
def test_a_random_slope_for_each_period(steps, bar, gain):
    """The gains in log-likelihood are glmmTMB's. It uses Laplace's approximation, hence the tolerance."""
    fixed = "used ~ cover + cover:period + strata(step)"
    fit = clogit.fit(f"{fixed} + (0 + cover:period {bar} animal)", steps, reml=False)
    assert fit.llf - clogit.fit(fixed, steps).llf == pytest.approx(gain, abs=1.0)
    assert len(fit.random.sd) == steps.period.nunique()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("(cover | animal) + (cover:period | animal)", "cover:period shares an effect with another bracket"),
        ("(cover:period | animal) + (cover | animal)", "cover shares an effect"),
        ("(cover:period | animal) + (cover:habitat | animal)", "cover:habitat shares an effect"),
        ("cover + (cover:night | animal)", r"in a bracket of random terms without cover.*cover:C\(night\)"),
        ("(cover | animal/period)", "one grouping factor"),
        ("(cover | animal:period) + (z | animal)", "animal:period and animal"),
        ("(cover | animal:log(z))", "name the column"),
        ("(cover | animal:)", "name the column"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(DataError, match=message):
        sample(terms)


def test_a_colon_crosses_grouping_columns():
    model = resolve(parse_formula("y ~ (x | animal:factor(year)) + (z | year:animal) + strata(s)"))
    assert (model.group, model.group_columns) == ("animal:year", ("animal", "year"))


def test_crossed_groups_are_those_of_a_column_of_their_combinations(tmp_path):
    steps = STEPS.assign(both=STEPS.animal.astype(str) + ":" + STEPS.period)
    steps.to_csv(path := tmp_path / "steps.csv", index=False)
    made = clogit.fit("used ~ (cover | both) + strata(step)", steps)
    for data in (steps, path):
        crossed = clogit.fit("used ~ (cover | animal:period) + strata(step)", data)
        assert list(crossed.random.groups) == list(made.random.groups)
        assert crossed.llf == pytest.approx(made.llf)
        np.testing.assert_allclose(crossed.predict(steps), made.predict(steps))
    scores = [clogit.cross_validate(fit, folds=2, by="animal", seed=1).tidy() for fit in (crossed, made)]
    pd.testing.assert_frame_equal(*scores)
