"""Part-worths, importance and the spread of willingness to pay, against hand calculation from the coefficients."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import clogit
from clogit import choice

NONE = {"brand": "none"}
BASE = "y ~ brand + big + price + strata(s)"


def study(people=60, tasks=8, spread=0.0):
    """Three products and an opt-out, whose attributes are filled with 0."""
    rng, shape = np.random.default_rng(0), (people, tasks, 4)
    is_product, person = np.arange(4) < 3, np.arange(people)[:, None, None]
    brand = np.where(is_product, rng.integers(3, size=shape), 3)
    big, price = rng.integers(2, size=shape) * is_product, rng.choice([1, 2, 4], shape) * is_product
    u = spread * rng.normal(size=(2, people, 1, 1))
    utility = np.array([1.5, 0.7, 2.3, 0])[brand] + (0.8 + u[0] + u[1]) * big - 0.6 * np.exp(u[1] / 1.5) * price
    utility += rng.gumbel(size=shape)
    columns = {
        "y": utility == utility.max(axis=2, keepdims=True),
        "brand": np.array(["a", "b", "c", "none"])[brand],
        "big": big,
        "price": price,
        "alt": np.arange(4),
        "s": np.arange(people * tasks).reshape(people, tasks, 1),
        "person": person,
        "income": rng.uniform(1, 3, people)[person],
    }
    return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()})


@pytest.fixture(scope="module")
def data():
    return study()


@pytest.fixture(scope="module")
def fit(data):
    return clogit.fit(BASE, data)


def by_hand(b):
    brands = np.array([0, b["brand[T.b]"], b["brand[T.c]"]])
    return [each - each.mean() for each in (brands, b["big"] * np.arange(2), b["price"] * np.array([1, 2, 4]))]


def shares_by_hand(b):
    ranges = np.array(list(map(np.ptp, by_hand(b))))
    return ranges / ranges.sum()


def by_delta(function, point, covariance):
    slopes = np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))])
    return function(point), np.sqrt((slopes.T @ np.asarray(covariance) @ slopes).diagonal())


def test_part_worths(fit):
    table = choice.part_worths(fit, opt_out=NONE, alpha=0.1)
    assert table.index.tolist() == [
        *zip(["brand"] * 3 + ["big"] * 2 + ["price"] * 3, [*"abc", 0, 1, 1, 2, 4], strict=True)
    ]
    values, errors = by_delta(lambda b: np.concatenate(by_hand(b)), fit.params, fit.cov_params())
    assert_allclose(table, np.c_[values, errors, np.transpose(stats.norm.interval(0.9, values, errors))], rtol=1e-6)
    assert table.estimate["brand", "b"] == table.loc[("brand", "b"), "estimate"] == pytest.approx(values[1])
    whole = choice.part_worths(fit)
    assert whole.loc["price"].index.tolist() == [0, 1, 2, 4] and "none" in whole.loc["brand"].index


def test_importance(fit):
    table = choice.importance(fit, opt_out=NONE)
    assert_allclose(
        table[["estimate", "std_error"]].T, by_delta(shares_by_hand, fit.params, fit.cov_params()), rtol=1e-6
    )
    # No levels are tied, so at a limit s the range of big less s times the sum is just significant.
    for s in table.loc["big", ["conf_low", "conf_high"]]:
        weights = {"big": 1 - s, "brand[T.c]": -s, "brand[T.b]": s, "price": 3 * s}
        assert fit.contrast(weights).p_value.item() == pytest.approx(0.05, abs=1e-5)


def test_an_attribute_with_no_effect_may_have_no_importance(data):
    rng, is_covered = np.random.default_rng(1), []
    for _ in range(40):  # Wald's limits would leave out 0 about half of the time
        noisy = clogit.fit(f"{BASE} + C(noise)", data.assign(noise=rng.integers(8, size=len(data))))
        is_covered.append(choice.importance(noisy, opt_out=NONE).conf_low["noise"] == 0)
    assert sum(is_covered) >= 36


@pytest.mark.parametrize(
    ("terms", "opt_out"),
    [
        ("C(brand, Sum) + C(big) + I(price / 100)", NONE),
        ("I(3 - price) + relevel(brand, 'c') + I(big == 1)", {"alt": 3}),
        ("brand + I(alt == 3) + C(big, Helmert) + price", {"alt": [3]}),
    ],
)
def test_coding_changes_nothing(data, fit, terms, opt_out):
    other = clogit.fit(f"y ~ {terms} + strata(s)", data)
    for result in (choice.part_worths, choice.importance):
        want = result(fit, opt_out=NONE)
        assert_allclose(result(other, opt_out=opt_out).loc[want.index], want, atol=1e-6)
        assert len(result(other, opt_out=opt_out)) == len(want)


def test_interactions_are_averaged_and_choosers_held(data):
    fit = clogit.fit("y ~ brand * big + I(price / income) + strata(s)", data)
    b, table = fit.params, choice.part_worths(fit, opt_out=NONE, at={"income": 2, "price": [1, 5]})
    assert table.index.unique("attribute").tolist() == ["brand", "big", "price"]
    assert table.estimate["big", 1] == pytest.approx((b["big"] + (b["brand[T.b]:big"] + b["brand[T.c]:big"]) / 3) / 2)
    assert table.estimate["price", 5] == pytest.approx(b["I(price / income)"])
    assert "at income = 2" in table.footnote
    median = np.quantile(data.income, 0.5, method="lower")
    assert choice.part_worths(fit, at={"price": [1, 5]}).estimate["price", 5] == pytest.approx(
        2 * b["I(price / income)"] / median
    )
    recoded = clogit.fit("y ~ C(big, Sum) * C(brand, Sum) + I(price / income) + strata(s)", data)
    again = choice.part_worths(recoded, opt_out=NONE, at={"income": 2, "price": [1, 5]})
    assert_allclose(again.loc[table.index], table, atol=1e-6)


def test_levels_of_numbers(data):
    data = data.assign(size=np.random.default_rng(2).uniform(10, 20, len(data)) * (data.alt < 3))
    offered = data["size"][data.alt < 3]
    line, steps = (clogit.fit(f"{BASE} + {term}", data) for term in ("size", "cut(size, c(-1, 12, 15, 20))"))
    assert_allclose(
        list(choice.part_worths(line, opt_out=NONE).loc["size"].index), np.linspace(offered.min(), offered.max(), 5)
    )
    levels = np.append(0, steps.params.filter(like="cut"))
    assert_allclose(choice.part_worths(steps, opt_out=NONE).estimate["size"], levels - levels.mean())


def test_without_the_rows(data, tmp_path):
    fit = clogit.fit(BASE, data)
    bare = pickle.loads(pickle.dumps(fit))
    want = choice.part_worths(fit, opt_out=NONE)
    assert_allclose(choice.part_worths(bare), choice.part_worths(fit))
    with pytest.raises(clogit.DataError, match="where at= does not give the levels, needs the study's rows"):
        choice.part_worths(bare, opt_out=NONE)
    assert_allclose(choice.part_worths(bare, at={"brand": [*"abc"], "price": [1, 2, 4]}), want)
    fit.save(tmp_path / "fit.json")
    assert_allclose(choice.part_worths(clogit.load(tmp_path / "fit.json"), opt_out=NONE), want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opt_out": "none"}, "takes a dict"),
        ({"opt_out": {"brand": "nothing"}}, "No fitted row has brand = nothing"),
        ({"opt_out": {"make": "none"}}, "needs the column 'make'"),
        ({"opt_out": {"alt": [0, 1, 2, 3]}}, "covers every row"),
        ({"opt_out": {"brand": None}}, "takes a value"),
        ({"at": {"colour": [1, 2]}}, "colour"),
        ({"at": {"price": ["low", "high"]}}, "must be a number"),
        ({"alpha": 2}, "alpha"),
    ],
)
def test_refusals(fit, options, message):
    for result in (choice.part_worths, choice.importance):
        with pytest.raises(clogit.DataError, match=message):
            result(fit, **options)


def test_a_level_that_nobody_chose(data):
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit(BASE, data.assign(brand=data.brand.mask(~data.y & (data.index % 40 == 1), "z")))
    assert choice.part_worths(fit, opt_out=NONE).estimate["brand", "z"] == -np.inf
    with pytest.raises(clogit.DataError, match="brand have no finite estimate"):
        choice.importance(fit, opt_out=NONE)
    assert_allclose(choice.importance(fit, opt_out=NONE, at={"brand": [*"abc"]}).estimate, shares_by_hand(fit.params))


@pytest.mark.parametrize("result", [choice.part_worths, choice.importance, choice.willingness_to_pay])
def test_saving(fit, tmp_path, result):
    table = result(fit, labels={"brand": "=Make", "big": "Size"})
    for suffix in (".md", ".tex", ".html", ".csv", ".docx", ".xlsx"):
        if suffix in (".docx", ".xlsx"):
            pytest.importorskip("docx" if suffix == ".docx" else "openpyxl")
        table.iloc[::-1].save(tmp_path / f"table{suffix}")
    saved = pd.read_csv(tmp_path / "table.csv")
    assert_allclose(saved[table.columns], table.iloc[::-1])
    assert saved.attribute.iloc[-1] == "'=Make"
    text = (tmp_path / "table.md").read_text()
    assert "| Size" in text and "95% CI" in text and "[T." not in text
    assert ("b against a" in text) == (result is choice.willingness_to_pay)
    assert "twice" in table.assign(twice=2 * table.estimate).to_markdown()


def test_the_plot(fit):
    pytest.importorskip("matplotlib")
    from clogit.report.plots.figures import detached_axes

    table = choice.part_worths(fit, opt_out=NONE)
    ax = table.plot(ax=detached_axes())
    assert [label.get_text() for label in ax.get_xticklabels()] == [*"abc01124"]
    assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines[:3]]), table.estimate)


@pytest.fixture(scope="module")
def varied():
    return study(120, 8, spread=0.7)


def test_a_mixed_fit_with_a_fixed_price(varied):
    fit = clogit.fit(f"{BASE} + (big | person)", varied)
    assert_allclose(choice.part_worths(fit, opt_out=NONE).estimate, np.concatenate(by_hand(fit.params)))
    assert_allclose(choice.importance(fit, opt_out=NONE).estimate, shares_by_hand(fit.params))
    table, random = choice.willingness_to_pay(fit), fit.random
    assert_allclose(table.filter(like="median"), table.iloc[:, :4], rtol=1e-6)
    want = by_delta(lambda t: np.abs([t["L[big, 1]"] / t["price"]]), random.parameters, random.cov_parameters())
    assert_allclose(table.loc["big", ["sd", "sd_std_error"]], np.ravel(want), rtol=1e-6)
    assert (table.filter(like="sd").drop("big") == 0).all(axis=None)
    assert "Median (95% CI)" in table.to_markdown()


def test_a_mixed_fit_with_a_lognormal_price(varied):
    fit = clogit.fit(f"{BASE} + (price + big | person)", varied, lognormal={"price": "negative"})
    (u, weights), parameters = special.roots_hermitenorm(60), fit.random.parameters
    weights /= weights.sum()
    names = [f"L[{term}, {k}]" for term in ("price", "big") for k in (1, 2)]

    def spread(t):
        """Given the price's coefficient, that of `big` is normal."""
        of_price, of_big = t.reindex(names, fill_value=0).to_numpy().reshape(2, 2)
        along = of_big @ of_price / np.linalg.norm(of_price)
        price, mean, rest = (
            np.exp(t["price"] + np.linalg.norm(of_price) * u),
            t["big"] + along * u,
            of_big @ of_big - along**2,
        )
        median = optimize.brentq(
            lambda m: weights @ special.ndtr((m * price - mean) / rest**0.5) - 0.5, -9, 9, xtol=1e-14
        )
        sd = np.sqrt(weights @ ((mean**2 + rest) / price**2) - (weights @ (mean / price)) ** 2)
        return np.array([median, sd, t["brand[T.b]"] / np.exp(t["price"])])

    (values, errors), table = by_delta(spread, parameters, fit.random.cov_parameters()), choice.willingness_to_pay(fit)
    places = [("big", "median"), ("big", "sd"), ("brand[T.b]", "median")]
    assert_allclose([table.loc[place] for place in places], values, rtol=2e-3)
    assert_allclose([table.loc[term, f"{name}_std_error"] for term, name in places], errors, rtol=0.02)


def test_respondents_bic_and_stars_in_a_table_of_fits(data):
    formula, data = (
        "y ~ big + price + z + strata(person, s)",
        data.assign(z=np.random.default_rng(3).normal(size=len(data))),
    )
    plain, clustered = clogit.fit(formula, data), clogit.fit(BASE, data, cluster="person")
    fits = [pickle.loads(pickle.dumps(plain)), clustered, clogit.fit(f"{BASE} + (big | person)", data)]
    rows = {
        line.split()[0]: line.split()[1:]
        for line in str(clogit.table(fits, scale="coefficient", stars=True)).splitlines()
        if line.strip()
    }
    assert rows["Respondents"] == ["60"] * 3
    assert rows["BIC"][0] == f"{-2 * plain.llf + 3 * np.log(plain.nobs):.2f}"
    assert plain.pvalues["price"] < 0.001 and plain.pvalues["z"] > 0.05
    assert rows["price"][0] == f"{plain.params['price']:.3f}***" and "*" not in rows["z"][0]
    assert "*" not in str(clogit.table(plain))


def test_latent_classes(varied):
    plain, fit = clogit.fit(BASE, varied), clogit.fit(f"{BASE} + (big | person)", varied, classes=2)
    assert_allclose(choice.importance(fit, opt_out=NONE).estimate, shares_by_hand(fit.params))
    worths, shares = (each(fit, opt_out=NONE, by_class=True) for each in (choice.part_worths, choice.importance))
    for k, big in enumerate(fit.classes.coefficients.loc["big"], 1):
        own = fit.params.mask(fit.params.index == "big", big)
        assert_allclose(worths.estimate[k], np.concatenate(by_hand(own)))
        assert_allclose(shares.estimate[k], shares_by_hand(own))
    assert (
        "Class 2: big" in worths.to_markdown()
        and "Class 2: big" in choice.willingness_to_pay(fit, by_class=True).to_markdown()
    )
    [row] = [line.split() for line in str(clogit.table([plain, fit])).splitlines() if line.startswith("BIC")]
    assert row[1:] == [f"{-2 * plain.llf + 5 * np.log(120):.2f}", f"{fit.bic:.2f}"]


@pytest.mark.parametrize("terms", ["price + price:income", "price * income", "price + price:sex", "price * sex"])
def test_a_trait_that_moderates_a_number_is_no_attribute(data, terms):
    data = data.assign(sex=np.where(data.person % 2, "m", "f"))
    fit, trait = clogit.fit(f"y ~ brand + {terms} + strata(s)", data), "sex" if "sex" in terms else "income"
    saved, b = pickle.loads(pickle.dumps(fit)), fit.params
    held = 0.5 if trait == "sex" else np.quantile(data.income, 0.5, method="lower")
    ranges = np.array([np.ptp([0, b["brand[T.b]"], b["brand[T.c]"]]), 3 * abs(b["price"] + held * b.iloc[-1])])
    table = choice.importance(fit, opt_out=NONE)
    assert table.index.tolist() == ["brand", "price"]
    assert_allclose(table.estimate, ranges / ranges.sum())
    assert choice.importance(saved).index.tolist() == ["brand", "price"]
    del saved.estimates.kept[f"constancy of {trait}"]  # as in a fit that never had its rows in one place
    with pytest.raises(clogit.DataError, match=f"Give {trait} in at="):
        choice.importance(saved)
    assert choice.importance(saved, at={trait: data[trait][0]}).index.tolist() == ["brand", "price"]


def test_classes_take_an_opt_out_that_is_a_level_of_two_attributes():
    once = study(spread=1.0).assign(size=lambda rows: np.where(rows.big, "large", "small"))
    twice = once.assign(size=once["size"].mask(once.brand == "none", "none"))
    got, want = (clogit.fit("y ~ price + (brand + size | person) + strata(s)", d, classes=2) for d in (twice, once))
    assert_allclose([got.llf, got.bic], [want.llf, want.bic])
    assert_allclose(got.predict(twice), want.predict(), atol=1e-6)
    assert_allclose(*(choice.part_worths(each, opt_out=NONE, by_class=True) for each in (got, want)), atol=1e-5)
    with pytest.raises(clogit.DataError, match="put that one in the bracket"):
        clogit.fit("y ~ price + brand + (size | person) + strata(s)", twice, classes=2)
