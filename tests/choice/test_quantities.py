"""Shares, elasticities, surplus and willingness to pay, against their definitions and numerical derivatives."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import clogit
from clogit import choice
from clogit.engine.columns import SparseColumns
from clogit.inference.freedom import ByCluster

FISHING = Path(__file__).parents[2] / "examples/data/fishing.csv"
LINEAR = "case ~ price + time + alternative + alternative:income + strata(stratum)"
CURVED = "case ~ log(price) + I(price * time) + price:income + alternative + offset(-sqrt(price)) + strata(stratum)"
MIXED = "case ~ price + time + alternative + (price + time | person) + strata(stratum)"


@cache
def study(people=40, each=8):
    """Three alternatives, of which "c" is not always offered, in shuffled rows."""
    rng, sets = np.random.default_rng(0), people * each
    stratum = np.arange(sets).repeat(3)
    data = pd.DataFrame({"stratum": stratum, "person": stratum // each, "alternative": ["a", "b", "c"] * sets})
    data["price"], data["time"] = rng.uniform(1, 4, (2, len(data)))
    data["income"], data["w"] = rng.uniform(1, 3, sets)[stratum], rng.integers(1, 5, sets)[stratum]
    data = data[(data.alternative != "c") | (data.stratum % 5 > 0)]
    cost, haste = rng.normal(size=(2, people))[:, data.person]
    utility = -np.exp(0.5 * cost) * data.price + (0.7 * haste - 0.6) * data.time + rng.gumbel(size=len(data))
    return data.assign(case=utility == utility.groupby(data.stratum).transform("max")).sample(frac=1, random_state=0)


def dearer(data, alternative="b", factor=1.3):
    return data.assign(price=data.price * np.where(data.alternative == alternative, factor, 1))


def predictor(b, data, factor=1.0):
    """(rows, draws), for any of the formulas. `b` has a row for each draw, and a column for each coefficient."""
    price, time, income = (data[name].to_numpy() for name in ("price", "time", "income"))
    price = price * factor
    columns = {"price": price, "time": time, "log(price)": np.log(price)}
    columns |= {"I(price * time)": price * time, "price:income": price * income}
    for name in "bc":
        columns[f"alternative[T.{name}]"] = is_it = data.alternative.to_numpy() == name
        columns[f"alternative[T.{name}]:income"] = is_it * income
    offset = -np.sqrt(price) * ("log(price)" in b)
    return np.column_stack([columns[name] for name in b]) @ b.to_numpy().T + offset[:, None]


def totals(odds, data):
    stratum = data.stratum.to_numpy()
    return (np.arange(stratum.max() + 1)[:, None] == stratum) @ odds


def direct_shares(b, data, factor=1.0):
    odds = np.exp(predictor(b, data, factor))
    weighted = (odds / totals(odds, data)[data.stratum.to_numpy()]).mean(axis=1) * data.w.to_numpy()
    return (np.array([*"abc"], object)[:, None] == data.alternative.to_numpy()) @ weighted / weighted.sum()


def direct_elasticities(b, data, h=1e-4):
    changed = [data.alternative.to_numpy() == each for each in "abc"]
    up, down = ([direct_shares(b, data, np.exp(step * rows)) for rows in changed] for step in (h, -h))
    return np.log(np.divide(up, down)).ravel() / (2 * h)


def direct_surplus(b, data, scenario):
    before, after = (np.log(totals(np.exp(predictor(b, each)), each)) for each in (data, scenario))
    sets = data.groupby("stratum").first()
    slope = b.price.to_numpy() + (np.outer(sets.income, b["price:income"]) if "price:income" in b else 0)
    return np.array([np.average(((before - after) / slope).mean(axis=1), weights=sets.w)])


def check(table, fit, direct, rtol=1e-5):
    """`direct` is the quantity as a function of the coefficients' draws."""
    if isinstance(fit, clogit.MixedResult):
        point, covariance = fit.random.parameters, fit.random.cov_parameters().to_numpy()
    else:
        point, covariance = fit.params, fit.cov_params().to_numpy()

    def at(parameters):
        is_mixed = isinstance(fit, clogit.MixedResult)
        return direct(fit.random.draws(4096, parameters) if is_mixed else parameters.to_frame().T)

    slopes = np.array([at(point + step) - at(point - step) for step in 1e-4 * np.eye(len(point))]) / 2e-4
    assert_allclose(table["estimate"], at(point), rtol=rtol)
    assert_allclose(table["std_error"], np.sqrt((slopes.T @ covariance @ slopes).diagonal()), rtol=10 * rtol)


OPTIONS = {
    "plain": {},
    "clustered": {"cluster": "person"},
    "counted": {"stratum_counts": "w"},
    "survey": {"survey": clogit.Survey("w", psu="person")},
    "firth": {"method": "firth"},
}


@pytest.mark.parametrize("kind", OPTIONS)
def test_against_numerical_derivatives(kind):
    data = study(15) if kind in ("counted", "survey") else study(15).assign(w=1)
    scenario = dearer(data).drop(columns="case").query("alternative != 'a' or stratum % 3 > 0")
    fit = clogit.fit(CURVED, data, **OPTIONS[kind])
    check(choice.shares(fit, scenario), fit, lambda b: direct_shares(b, scenario))
    check(choice.elasticities(fit, data, "price"), fit, lambda b: direct_elasticities(b, data))
    fit = clogit.fit(LINEAR, data, **OPTIONS[kind])
    check(choice.surplus(fit, data, scenario), fit, lambda b: direct_surplus(b, data, scenario))
    check(choice.willingness_to_pay(fit), fit, lambda b: -(b.drop(columns="price").iloc[0] / b.price[0]).to_numpy())


@cache
def mixed(is_lognormal):
    if is_lognormal:
        return clogit.fit(MIXED, study(), lognormal={"price": "negative"})
    return clogit.fit(MIXED.replace("(price + ", "("), study())


@pytest.mark.parametrize("is_lognormal", [False, True])
def test_a_mixed_fit_against_numerical_derivatives(is_lognormal):
    fit, data = pickle.loads(pickle.dumps(mixed(is_lognormal))), study().query("stratum < 3").assign(w=1)
    check(choice.shares(fit, data), fit, lambda b: direct_shares(b, data))
    check(choice.elasticities(fit, data, "price"), fit, lambda b: direct_elasticities(b, data))
    check(choice.surplus(fit, data, dearer(data)), fit, lambda b: direct_surplus(b, data, dearer(data)))
    # This one is in closed form, so the draws are the approximation.
    table = choice.willingness_to_pay(fit)
    check(table, fit, lambda b: -b[table.index].div(b.price, axis=0).mean().to_numpy(), rtol=3e-3)


def test_draws_dealt_among_many_sets_give_the_same_means_in_any_order():
    fit, few = mixed(True), study().query("stratum < 100").assign(w=1)
    many = pd.concat([few.assign(stratum=few.stratum + 100 * k) for k in range(20)])
    shares = choice.shares(fit, many)
    assert_allclose(shares, choice.shares(fit, few), atol=3e-4)
    assert_allclose(shares, choice.shares(fit, many[::-1].astype({"stratum": str})), rtol=1e-10)
    assert_allclose(choice.surplus(fit, many, many[::-1].assign(price=many.price[::-1] + 2))["estimate"], -2)


def test_a_normal_price_has_no_value_in_money():
    fit = clogit.fit(MIXED, study())
    for call in (lambda: choice.willingness_to_pay(fit), lambda: choice.surplus(fit, study(), study())):
        with pytest.raises(clogit.DataError, match=r'is normal.*lognormal=\{"price": "negative"\}'):
            call()


def test_fishing_against_mlogit():
    long = choice.from_wide(FISHING, "mode", quiet=True)
    fit = clogit.fit(LINEAR.replace("time", "catch"), long)
    scenario = dearer(long, "charter", 1.2)
    assert_allclose(choice.shares(fit, scenario).estimate, [0.1222686443, 0.4018153937, 0.3133583064, 0.1625576557])
    assert_allclose(choice.surplus(fit, long, scenario)["estimate"], -4.441645624)
    assert_allclose(choice.willingness_to_pay(fit).estimate["catch"], 0.3577819577 / 0.02511656973, rtol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "clustered", "survey", "firth", "mixed"])
def test_at_fiellers_limits_the_contrast_is_just_significant(kind):
    fit = mixed(False) if kind == "mixed" else clogit.fit(LINEAR, study(), **OPTIONS[kind])
    for limit in choice.willingness_to_pay(fit, alpha=0.1).loc["time", ["conf_low", "conf_high"]]:
        assert_allclose(fit.contrast({"time": 1, "price": limit}, method="wald").p_value, 0.1)


def test_a_weak_price_leaves_no_bounds():
    data = study().assign(price=np.random.default_rng(1).random(len(study())))
    fit = clogit.fit(LINEAR, data)
    with pytest.warns(clogit.StudyWarning, match="no bounds"):
        assert choice.willingness_to_pay(fit).loc["time"].tolist()[2:] == [-np.inf, np.inf]
    row = choice.willingness_to_pay(fit, method="delta").loc["time"]
    assert_allclose(row.conf_high - row.estimate, stats.norm.ppf(0.975) * row.std_error)


@pytest.mark.parametrize("term", ["I(price / 100)", "scale(price)", "I(-price / sd(price))", "I(price + income)"])
def test_money_is_in_the_columns_own_units(term):
    plain, fit = (clogit.fit(f"case ~ {each} + time + strata(stratum)", study()) for each in ("price", term))
    for call in (choice.willingness_to_pay, lambda fit: choice.surplus(fit, study(), dearer(study()))):
        assert_allclose(call(fit), call(plain), rtol=1e-6)


def test_a_price_whose_effect_depends_on_the_chooser():
    data = study().assign(w=1)
    fit = clogit.fit("case ~ price + price:income + time + strata(stratum)", data)
    with pytest.raises(clogit.DataError, match=r"depends on income.*at="):
        choice.willingness_to_pay(fit)
    table = choice.willingness_to_pay(fit, at={"income": 2})
    check(table, fit, lambda b: (-b.time / (b.price + 2 * b["price:income"])).to_numpy())
    check(choice.surplus(fit, data, dearer(data)), fit, lambda b: direct_surplus(b, data, dearer(data)))
    with pytest.raises(clogit.DataError, match="changes the effect of 'price'"):
        choice.surplus(fit, data, data.assign(income=data.income + 1))
    known = clogit.fit("case ~ time + offset(-2 * price) + strata(stratum)", data)
    assert_allclose(choice.willingness_to_pay(known).loc["time"].iloc[2:], known.conf_int().loc["time"] / 2)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("log(price)", r"non-linearly, through log\(price\)"),
        ("price + I(price^2)", "non-linearly"),
        ("I(1 / price)", "non-linearly"),
        ("pmin(price, 9)", "non-linearly"),
        ("price + price:center(price)", "non-linearly"),
        ("cut(price, 3)", "changes in steps"),
        ("price:alternative", "differs between a set's alternatives"),
        ("price + twice", "no finite estimate of its own"),
        ("income:time", "no variable 'price'"),
    ],
)
def test_prices_that_give_no_surplus(terms, message):
    fit = clogit.fit(f"case ~ {terms} + time + strata(stratum)", twice())
    with pytest.raises(clogit.DataError, match=message):
        choice.surplus(fit, twice(), twice())


def twice():
    return study().assign(twice=2 * study().price)


def test_what_a_surplus_cannot_compare():
    data = study()
    fit = clogit.fit(LINEAR, data)
    for scenario, message in [
        (data[data.stratum != 7], "stratum = 7 has no complete row in the scenario"),
        (pd.concat([data, data.assign(stratum=999).head(2)]), "stratum = 999 has no complete row in the data"),
        (data.assign(income=9), "changes 'income', which belongs to the chooser"),
        (data.drop(columns="time"), "In the scenario: The data has no column 'time'"),
    ]:
        with pytest.raises(clogit.DataError, match=message):
            choice.surplus(fit, data, scenario)
    by_hand = clogit.fit(f"case ~ price + I(income * (alternative == {data.alternative[0]!r})) + strata(stratum)", data)
    with pytest.raises(clogit.DataError, match="changes 'income', which belongs to the chooser"):
        choice.surplus(by_hand, data, data.assign(income=9))
    gain = data.assign(price=-data.price)
    with pytest.warns(clogit.StudyWarning, match="attracts choosers"):
        choice.willingness_to_pay(clogit.fit(LINEAR, gain))
    with pytest.raises(clogit.DataError, match="does not put choosers off"):
        choice.surplus(clogit.fit(LINEAR, gain), gain, gain)


def test_elasticities_that_do_not_exist():
    data = study().assign(cents=lambda rows: 100 * rows.price, w=lambda rows: np.roll(rows.w, 1))
    for terms, attribute, message in [
        ("price + alternative:income", "income", "belongs to the chooser"),
        ("price + income", "income", "belongs to the chooser"),
        ("price + price:income", "income", "belongs to the chooser"),
        ("price + cents", "cents", "no finite estimate"),
        ("ifelse(w > 2, time, 0) + price", "w", "changes in steps"),
        ("ifelse(price > 2.5, 1, 0) + price", "price", "changes in steps"),
        ("I(time * w * (w > 2)) + price", "w", "changes in steps"),
    ]:
        with pytest.raises(clogit.DataError, match=message):
            choice.elasticities(clogit.fit(f"case ~ {terms} + strata(stratum)", data), data, attribute)


@pytest.mark.parametrize("term", ["bs(price, df=4)", "ns(price, df=3):alternative", "poly(price, 2)", "pmin(price, 3)"])
def test_elasticities_of_grouped_alternatives_are_those_of_their_shares(term):
    data = study().assign(kind=np.where(study().alternative == "a", "own", "hired"))
    fit = clogit.fit(f"case ~ {term} + time + strata(stratum)", data)
    fit, bounded = clogit.fit(fit.design.formula.replace("df=4", "df=4, extrapolation='extend'"), data), fit
    moved = (data.assign(price=data.price * np.exp(h * (data.kind == "hired"))) for h in (1e-6, -1e-6))
    up, down = (choice.shares(fit, each, "kind").estimate for each in moved)
    assert_allclose(
        choice.elasticities(bounded, data, "price", "kind").estimate["hired"], np.log(up / down) / 2e-6, 1e-5
    )


def test_limits_of_a_share_are_those_of_its_logit():
    """With one set of two, the share is the logistic function of one contrast."""
    fit = clogit.fit("case ~ price + strata(stratum)", study(), cluster="person")
    pair = {"stratum": [1, 1], "alternative": [2, 1], "price": [60.0, 0.0]}
    shares, limits = choice.shares(fit, pair), fit.conf_int().loc["price"].to_numpy()
    assert_allclose(shares.loc[2, ["conf_low", "conf_high"]], special.expit(60 * limits))
    assert shares.loc[1, "conf_low"] <= shares.loc[1, "conf_high"] <= 1
    assert choice.shares(fit, pair, "stratum").to_numpy().tolist() == [[1, 0, 1, 1]]


def test_scenarios_in_any_form(tmp_path):
    data = study()
    fit = clogit.fit(LINEAR, data, stratum_counts="w")
    added = data[data.alternative == "b"].assign(name="d", w=np.nan)
    scenario = pd.concat([data.assign(name=data.alternative), added]).drop(columns="case")
    scenario.to_csv(path := tmp_path / "scenario.csv", index=False)
    shares = choice.shares(fit, scenario, "name")
    assert_allclose(shares.loc["d"], shares.loc["b"])
    assert_allclose(
        shares.loc["b"] * [2, 2, 0, 0],
        choice.shares(fit, data, counts=1 + (data.alternative == "b")).loc["b"] * [1, 1, 0, 0],
    )
    for form in (path, pl.read_csv(path)):
        assert_allclose(choice.shares(fit, form, "name"), shares)
        assert_allclose(choice.surplus(fit, data, form), choice.surplus(fit, data, scenario))
    with pytest.raises(clogit.DataError, match=r"'d' was not fitted.*most like"):
        choice.shares(fit, scenario.assign(alternative=scenario.name))
    with pytest.raises(clogit.DataError, match=r"weighted by 'w'.*weights="):
        choice.shares(fit, data.drop(columns="w"))
    with pytest.warns(clogit.StudyWarning, match=r"Left out 256 rows.*lacks 'price'"):
        gaps = choice.elasticities(fit, data.assign(price=data.price.where(data.alternative != "c")), "price")
    assert_allclose(gaps, choice.elasticities(fit, data[data.alternative != "c"], "price"))


def test_counts_of_choices_give_what_the_choices_give():
    data = study().assign(n=lambda d: d.w * d.case + (d.alternative == "a"))
    choices = data[["stratum", "alternative"]].loc[data.index.repeat(data.n)].assign(k=range(data.n.sum()))
    each = data.merge(choices.rename(columns={"alternative": "chosen"}), on="stratum")
    each = each.assign(case=each.alternative == each.chosen, stratum=each.k)
    counted = clogit.fit(LINEAR.replace("case", "n"), data, family="poisson", cluster=False)
    single = clogit.fit(LINEAR, each)
    withdrawn = "alternative != 'a'"
    assert_allclose(choice.shares(counted, data.query(withdrawn)), choice.shares(single, each.query(withdrawn)), 1e-6)
    with pytest.raises(clogit.DataError, match=r"were not fitted.*weights="):
        choice.shares(counted, data.assign(stratum=data.stratum + 1))


def test_an_alternative_that_nobody_chose():
    data = study().query("not (case and alternative == 'c')").groupby("stratum").filter(lambda d: d.case.any())
    formula, rest = "case ~ price + time + alternative + strata(stratum)", data[data.alternative != "c"]
    without = clogit.fit(formula, rest)
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit(formula, data)
        shares, elasticities = choice.shares(fit, data), choice.elasticities(fit, data, "price")
        surplus = choice.surplus(fit, data, dearer(data))
    assert_allclose(shares, [*choice.shares(without, rest).to_numpy(), [0, np.nan, np.nan, np.nan]], rtol=1e-6)
    assert_allclose(elasticities.dropna(), choice.elasticities(without, rest, "price"), rtol=1e-6)
    assert_allclose(surplus, choice.surplus(without, rest, dearer(rest)), rtol=1e-6)
    expected = [*choice.willingness_to_pay(without).to_numpy(), [-np.inf, np.nan, np.nan, np.nan]]
    assert_allclose(choice.willingness_to_pay(fit), expected, rtol=1e-6)
    with pytest.raises(clogit.DataError, match="no value in money"), pytest.warns(clogit.SeparationWarning):
        choice.surplus(fit, data.query("stratum == 1"), data.query("stratum == 1 and alternative == 'c'"))


def test_an_aliased_term():
    fit, plain = (clogit.fit(f"case ~ price + time{more} + strata(stratum)", study()) for more in (" + income", ""))
    assert_allclose(choice.shares(fit, study()), choice.shares(plain, study()))
    assert_allclose(choice.willingness_to_pay(fit), [*choice.willingness_to_pay(plain).to_numpy(), [np.nan] * 4])
    with pytest.raises(clogit.DataError, match="'income' varies as it did not"):
        choice.shares(fit, study().assign(income=study().time))


def test_fits_that_read_no_scenario():
    data = study()
    arrays = clogit.fit_arrays(data.case, data[["price", "time"]], data.stratum)
    assert_allclose(choice.willingness_to_pay(arrays).estimate, -arrays.params["time"] / arrays.params["price"])
    for fit, message in [
        (arrays, "use clogit.fit"),
        (clogit.fit("case ~ price + strata(person)", data), "up to 8"),
        (clogit.fit(LINEAR, data, stratum_counts=data.w), "as an array.*weights="),
        (data, "what clogit.fit returns"),
    ]:
        with pytest.raises(clogit.DataError, match=message):
            choice.shares(fit, data)


@cache
def products(count=80, sets=3000):
    """Enough for a factor's columns to be stored without their zeros."""
    rng, stratum = np.random.default_rng(0), np.arange(sets).repeat(3)
    product = (rng.integers(count, size=(sets, 1)) + np.array([0, 1, 7])).ravel() % count
    price = 1 + 3 * rng.random(3 * sets)
    utility = rng.gumbel(size=(sets, 3)) - price.reshape(-1, 3)
    case = (utility == utility.max(axis=1, keepdims=True)).ravel()
    data = pd.DataFrame({"stratum": stratum, "product": product, "price": price, "case": case, "w": 1 + stratum % 3})
    return data.assign(alternative=np.array([*"abc"])[product // 2 % 3], region=stratum % 60)


def test_a_factor_of_many_products():
    data = products()
    fit = clogit.fit("case ~ price + C(product) + strata(stratum)", data)
    # With a constant for each, the fitted shares are the observed ones.
    assert_allclose(choice.shares(fit, data, "product").estimate, np.bincount(data["product"][data.case]) / 3000, 1e-6)
    assert_allclose(choice.surplus(fit, data, data.assign(price=data.price + 1))["estimate"], -1)


@pytest.mark.parametrize("terms", ["price:C(region) + C(product)", "log(price):C(product) + offset(-price / 2)"])
def test_sparse_columns_give_what_whole_ones_give(terms, monkeypatch):
    data = products()
    fit = clogit.fit(f"case ~ {terms} + strata(stratum)", data, stratum_counts="w")
    scenario = dearer(data).query("alternative != 'a' or stratum % 3 > 0").sample(frac=1, random_state=0)
    scenario = pd.concat([scenario, data[~data.stratum.isin(scenario.stratum)]])
    data = data.assign(w=data.w * (data.stratum > 5))

    def tables():
        found = [choice.shares(fit, scenario, "product"), choice.elasticities(fit, data, "price")]
        return found + ([] if "log" in terms else [choice.surplus(fit, data, scenario)])

    with monkeypatch.context() as patch:
        patch.setattr(SparseColumns, "__getitem__", lambda *_: pytest.fail("A column was written out."))
        sparse = tables()
    monkeypatch.setattr("clogit.formula.design.prefers_sparse", lambda *_: False)
    for got, want in zip(sparse, tables(), strict=True):
        assert_allclose(got, want, rtol=1e-8)


def test_fiellers_limits_read_the_clusters_once(monkeypatch):
    data = study().assign(person=lambda d: d.person % 5, rare=lambda d: d.time * (d.person < 2))
    fit = clogit.fit("case ~ price + time + rare + alternative + strata(stratum)", data, cluster="person")
    passes, moments = [], ByCluster.moments
    monkeypatch.setattr(ByCluster, "moments", lambda *given: passes.append(1) or moments(*given))
    table = choice.willingness_to_pay(fit)
    assert len(passes) == 2  # for the price and for the planes
    for name, limits in table[["conf_low", "conf_high"]].iterrows():
        for limit in limits:
            assert_allclose(fit.contrast({name: 1, "price": limit}).p_value, 0.05)


@pytest.mark.parametrize("term", ["ifelse(is.na(price), 0, price)", "I(price.fillna(0))"])
def test_a_price_that_the_formula_fills_in_is_a_straight_line(term):
    blank = study().assign(price=study().price.mask(study().stratum % 7 + study().time < 3))
    fit = clogit.fit(f"case ~ {term} + time + strata(stratum)", blank)
    plain = clogit.fit("case ~ price + time + strata(stratum)", blank.fillna(0))
    assert_allclose(choice.willingness_to_pay(fit), choice.willingness_to_pay(plain))
    assert_allclose(choice.elasticities(fit, blank, "price"), choice.elasticities(plain, blank.fillna(0), "price"))


def test_a_curve_of_an_attribute_that_an_alternative_lacks():
    blank = study().assign(price=study().price.mask(study().alternative == "c"))
    fit = clogit.fit("case ~ ifelse(is.na(price), 0, log(price)) + alternative + strata(stratum)", blank)
    plain = clogit.fit("case ~ log(price) + alternative + strata(stratum)", blank.fillna(1))
    got, want = choice.elasticities(fit, blank, "price"), choice.elasticities(plain, blank.fillna(1), "price")
    assert_allclose(got[:6], want[:6], rtol=1e-6)
    assert not got.loc["c"].any(axis=None)
