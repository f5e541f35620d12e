"""What a summary can leave out, its R-squared and its word on crossed strata, for every kind of fit."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scratch_checkout import ROOT

import clogit
from clogit.cli.main import main

MEN = ROOT / "examples" / "data" / "wagepan_union.csv"
FORMULA = "union ~ married + lwage + C(year) + strata(nr)"


@pytest.fixture(scope="module")
def men():
    return pd.read_csv(MEN).head(1200).assign(town=lambda rows: rows.index // 120)


FITS = {
    "plain": lambda men: clogit.fit(FORMULA, men),
    "clustered": lambda men: clogit.fit(FORMULA, men, cluster="nr"),
    "unconditional": lambda men: clogit.fit(FORMULA, men, method="unconditional"),
    "poisson": lambda men: clogit.fit(FORMULA, men, family="quasipoisson", cluster=False),
    "pooled": lambda men: clogit.pool(clogit.fit(FORMULA, men.assign(lwage=men.lwage * k)) for k in (1, 1.1)),
    "mixed": lambda men: clogit.fit(f"{FORMULA} + (married | town)", men),
}


@pytest.mark.parametrize("kind", FITS)
def test_terms_and_ratios(men, kind):
    fit = FITS[kind](men)
    whole, part = fit.summary(method="wald"), fit.summary(method="wald", terms=["lwage", "married"], ratios=False)
    assert [row[:4] for row in part.coefficients.rows] == [whole.coefficients.rows[j][:4] for j in (1, 0)]
    assert ("df" in part.coefficients.header) == (kind in ("clustered", "pooled", "mixed"))
    limits = [float(limit) for limit in part.coefficients.rows[0][-1].split(" to ")]
    assert limits == pytest.approx(fit.conf_int(method="wald").loc["lwage"].tolist(), abs=5e-5)
    assert (
        fit.words.ratio not in part.coefficients.header
        and "T.1981" not in part
        and "7 coefficients, of C(year)" in part
    )
    assert part.tests == whole.tests and len(fit.summary(terms="year").coefficients.rows) == 7
    assert ("SD of married" in part) == (kind == "mixed") and "SD of" not in fit.summary(terms="lwage")


def test_a_lagged_curve_is_hidden_or_shown_without_ratios():
    days = pd.read_csv(ROOT / "examples" / "data" / "chicago.csv").head(400)
    days = clogit.add_lags(days.assign(s=days.index // 28), {"temp": 2})
    fit = clogit.fit("death ~ crossbasis(temp, lags=2) + o3 + strata(s)", days, family="poisson")
    assert not fit.summary(terms="o3").curves
    [logs], [ratios] = fit.summary(terms="temp", ratios=False).curves, fit.summary().curves
    assert np.exp(float(logs.rows[0][2])) == pytest.approx(float(ratios.rows[0][2]), abs=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"terms": "wage"}, "Did you mean 'lwage'"), ({"terms": []}, "empty"), ({"ratios": 0}, "True")],
)
def test_bad_arguments(men, given, message):
    with pytest.raises(clogit.DataError, match=message):
        FITS["plain"](men).summary(**given)


def test_the_command():
    arguments = ["fit", str(MEN), FORMULA, "--terms", "lwage", "--terms", "married", "--no-ratios"]
    want = clogit.fit(FORMULA, MEN).summary(terms=["lwage", "married"], ratios=False)
    assert CliRunner().invoke(main, arguments).output == f"{want}\n"
    assert "--json replaces" in CliRunner().invoke(main, [*arguments, "--json"]).output


def test_mcfadden_s_r_squared(men):
    fit = clogit.fit_arrays([1, 0] * 4, [1, 0, 1, 0, 1, 0, 0, 1], np.arange(8) // 2)
    assert fit.prsquared == pytest.approx(1 - np.log(0.75**3 * 0.25) / np.log(0.5**4))
    assert "McFadden's R-squared 0.189" in fit.summary() and "McFadden" not in FITS["clustered"](men).summary()


def test_crossed_strata_are_called_so(men):
    summary = clogit.fit("union ~ lwage + strata(nr) + strata(married)", men).summary()
    assert "(nr and married, crossed)" in summary.facts["Strata"] and "crossed" not in FITS["plain"](men).summary()
    with pytest.raises(clogit.DataError, match=r"are crossed.*C\(year\)"):
        clogit.fit("union ~ lwage + strata(nr) + strata(year)", men)


def test_a_table_has_the_spread_of_random_coefficients(men):
    fits = {"Plain": FITS["plain"](men), "Mixed": clogit.fit(f"{FORMULA} + (married + lwage | town)", men)}
    rows = fits["Mixed"].random.tidy()
    table = clogit.table(fits, ["lwage", "married"], scale="coefficient", labels={"lwage": "Wage"})
    assert f"{rows.estimate[1]:.3f} ({rows.std_error[1]:.3f})" in str(table).partition("SD of Wage")[2].split("\n")[0]
    assert table.tidy().estimate.tail(3).tolist() == rows.estimate.tolist()
    assert "Correlation of married with Wage" in str(table) and "Correlation" not in str(clogit.table(fits, "lwage"))
