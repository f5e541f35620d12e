"""Maxima that are not ordinary, and input that is refused."""

import numpy as np
import pandas as pd
import pytest
from latent_oracle import FORMULA, study
from numpy.testing import assert_allclose

import clogit
from clogit.latent import fit as fitting
from clogit.latent.search import Search, polished


def test_equal_classes_are_merged():
    """Groups with the same data have the same likelihood, so no mixture beats one class."""
    one = study(groups=1, strata=30)
    data = pd.concat([one.assign(g=g, s=one.s + 100 * g) for g in range(12)])
    with pytest.warns(clogit.StudyWarning, match="2 classes are equal to another. So the fit has 1 class"):
        fit = clogit.fit(FORMULA, data, classes=3)
    assert_allclose(fit.classes.coefficients[1], clogit.fit("y ~ w + x + price + strata(s)", one).params, rtol=1e-6)
    assert fit.classes.coefficients.shape == (3, 1) and "Use classes=1" in " ".join(fit.notes)


def test_an_empty_class_is_dropped(monkeypatch):
    data = study()
    two = clogit.fit(FORMULA, data, classes=2)

    def with_a_class_that_nobody_fits(mixture, *_):
        values = np.column_stack([two.classes.coefficients.loc[["x", "price", "w"]].T, np.log(two.classes.shares)])
        values = np.vstack([values, [9, 9, values[0, 2], -60]])
        return polished(mixture, mixture.units.parameters(values)), Search(64, 64)

    monkeypatch.setattr(fitting, "highest", with_a_class_that_nobody_fits)
    with pytest.warns(clogit.StudyWarning, match="1 class is empty. So the fit has 2 classes"):
        fit = clogit.fit(FORMULA, data, classes=3)
    assert_allclose(fit.classes.coefficients, two.classes.coefficients, rtol=1e-5)


@pytest.fixture(scope="module")
def avoiders():
    """The classes are far apart, and the second never takes a row with b. Its other rows follow the model."""
    data = study(strata=25, betas=[[3, -1], [-3, -1]])
    is_offered = (data.alternative == 0) & (data.s % 2 == 0)
    data = data.assign(b=is_offered * 1.0).groupby("s").filter(lambda rows: not (rows.b * rows.k * rows.y).any())
    with pytest.warns(clogit.SeparationWarning, match="Separation within a class: in class 2, b is -inf"):
        return data, clogit.fit("y ~ (x + price + b | g) + strata(s)", data, classes=2)


def test_separation_within_a_class_leaves_the_others_at_their_limits(avoiders):
    data, fit = avoiders
    with pytest.warns(clogit.SeparationWarning):
        known = [clogit.fit("y ~ x + price + b + strata(s)", rows) for _, rows in data.groupby("k")]
    table = fit.classes.tidy().query("kind == 'coefficient'")
    assert_allclose(table.estimate, np.concatenate([each.params for each in known]), rtol=1e-5)
    assert_allclose(table.std_error, np.concatenate([each.bse for each in known]), rtol=1e-4)
    assert table.status.tolist() == ["finite"] * 5 + ["infinite"]
    assert fit.params["b"] == -np.inf and np.isfinite(fit.bse[["x", "price"]]).all()
    assert "supremum" in fit.summary()


def test_separation_within_a_class_binds_only_that_class(avoiders, tmp_path):
    _, fit = avoiders
    market = pd.DataFrame({"s": 0, "alternative": [0, 1], "x": 0.0, "price": 0.0, "b": [1.0, 0.0]})
    expected = fit.classes.shares[1] / (1 + np.exp(-fit.classes.coefficients.loc["b", 1]))
    fit.save(tmp_path / "fit.json")
    for each in (fit, clogit.load(tmp_path / "fit.json")):
        assert_allclose(each.predict(market)[0], expected, rtol=1e-6)
        with pytest.warns(clogit.SeparationWarning, match="no finite estimate"):
            assert_allclose(clogit.choice.shares(each, market).estimate[0], expected, rtol=1e-6)
        by_class = clogit.choice.willingness_to_pay(each, by_class=True).estimate
        assert np.isfinite(by_class[1, "b"]) and by_class[2, "b"] == -np.inf
        assert clogit.choice.willingness_to_pay(each).estimate["b"] == -np.inf
    assert np.isfinite(clogit.cross_validate(fit, folds=2).loglik)
    assert any(line.get_marker() == "<" for line in fit.plot.classes().lines)


def test_a_trait_that_gives_the_class_away():
    data = study(strata=25, betas=[[3, -1], [-3, -1]])
    with pytest.warns(clogit.SeparationWarning, match=r"membership model: in class 2, .*k \(membership\) is \+inf"):
        fit = clogit.fit(FORMULA, data, classes=2, membership="k")
    share = fit.classes.tidy().iloc[1]
    assert_allclose([share.estimate, share.std_error], [data.k.mean(), data.k.std(ddof=0) / np.sqrt(80)], rtol=1e-5)
    assert np.isfinite(fit.bse).all()


def test_classes_that_no_data_could_identify():
    """One choice between two, with a binary term, tells only the mean chance."""
    data = study(groups=200, strata=1, rows=2).assign(x=lambda rows: rows.alternative)
    with pytest.warns(clogit.SeparationWarning, match="The data do not identify these classes"):
        fit = clogit.fit("y ~ (x | g) + strata(s)", data, classes=2)
    assert set(fit.classes.tidy().status) == {"undetermined"} and fit.params.isna().all()


def test_shared_terms_that_are_aliased_or_separate():
    data = study().assign(sure=lambda rows: rows.y * (rows.s % 40 == 0))
    with pytest.warns(clogit.SeparationWarning, match=r"sure is \+inf"):
        fit = clogit.fit(f"{FORMULA} + sure + z", data, classes=2)
    rest = clogit.fit(FORMULA, data[data.s % 40 > 0], classes=2)
    assert_allclose(fit.classes.coefficients.loc[["w", "x", "price"]], rest.classes.coefficients, rtol=1e-5)
    assert_allclose(fit.classes.coefficients.loc[["sure", "z"], 1], [np.inf, np.nan])


def test_traits_that_are_missing_or_aliased():
    data = study()
    fit = clogit.fit(FORMULA, data.assign(z=data.z.where(data.g > 4)), classes=2, membership="~ z + I(2 * z)")
    rest = clogit.fit(FORMULA, data[data.g > 4], classes=2, membership="z")
    assert fit.account.rows_missing == 5 * 18 and fit.classes.tidy().status.iloc[-1] == "aliased"
    assert_allclose([fit.bic, *fit.bse], [rest.bic, *rest.bse], rtol=1e-6)
    assert "I(2 * z): aliased" in " ".join(fit.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 0}, "whole number from 1 to 20"),
        ({"classes": 2.0}, "whole number"),
        ({"classes": True}, "whole number"),
        ({"classes": 20, "subset": "g < 20"}, "needs more groups than the 20"),
        ({"classes": 20, "membership": "C(g % 30)"}, "the limit is 600"),
        ({"classes": None, "membership": "z"}, "needs classes= of 2 or more"),
        ({"classes": 1, "membership": "z"}, "needs classes= of 2 or more"),
        ({"membership": ["z"]}, "right-hand side of a formula"),
        ({"membership": "k ~ z"}, "right-hand side of a formula"),
        ({"membership": "z + strata(g)"}, "Name the traits"),
        ({"membership": "zz"}, "'zz'"),
        ({"membership": "z $ k"}, "at character 3 of"),
        ({"membership": " ~ log(z"}, "at character 7 of"),
        ({"membership": "0 + z"}, "always has an intercept"),
        ({"membership": "z - 1"}, "always has an intercept"),
        ({"membership": "blank"}, "'blank'"),
        ({"membership": "x"}, "'x' varies within a group of g"),
        ({"reml": True}, "classes= replaces"),
        ({"lognormal": {"price": "negative"}}, "classes= replaces"),
        ({"method": "firth"}, "not defined for a mixture"),
        ({"family": "quasipoisson"}, "cannot be combined"),
        ({"cluster": "s"}, "splits the group"),
        ({"survey": clogit.Survey("stratum_weight")}, "varies within the group"),
        ({"formula": "y ~ x + strata(s)"}, "classes= is for random terms"),
    ],
)
def test_refusals(options, message):
    data = study().assign(stratum_weight=lambda rows: 1 + rows.s % 2, blank=np.nan)
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(**{"formula": FORMULA, "data": data, "classes": 2} | options)
