import math
import pickle

import numpy as np
import pandas as pd
import pytest
from shown_studies import OPTIONS, pairs, sets, text_of

import clogit
from clogit.report.tables import exponentiated, number, p_value, ratios

pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")


def row(text, start):
    return next(line for line in str(text).splitlines() if line.startswith(start)).split()


def flat(summary):
    return " ".join(str(summary).split())


def test_pairs_by_hand():
    # 30 against 10 discordant pairs: log 3, sqrt(1/30 + 1/10), and McNemar's (30 - 10)^2 / 40.
    summary = clogit.fit("case ~ x + strata(set)", pairs(30, 10)).summary()
    assert row(summary, "x ") == ["x", "1.0986", "0.3651", "3.01", "0.0026", "3.000", "1.467", "to", "6.137"]
    assert row(summary, "Score") == ["Score", "10.00", "1", "0.0016"]
    assert row(summary, "Likelihood-ratio")[1] == "10.46"
    assert "Log-likelihood -22.49 (-27.73 with all coefficients 0), AIC 46.99, BIC 49.37" in str(summary)
    assert "95% Wald CI" in str(summary)
    assert repr(summary) == str(summary) == summary.as_text()


def test_the_account_is_whole():
    data = pairs(3, 2).assign(n=1.0, x=lambda d: d.x.astype(float))
    extra = [(10, 0, 1, 1), (11, 1, 1, 1), (12, 1, np.nan, 1), (12, 0, 1, 1), (0, 0, 1, 0)]
    data = pd.concat([data, pd.DataFrame(extra, columns=["set", "case", "x", "n"])])
    text = flat(clogit.fit("case ~ x + strata(set)", data, counts="n").summary())
    assert "15 given; 1 left out for a missing value, 1 for a zero count or weight" in text
    assert "8 in all; 5 informative, 2 with no case, 1 with no control (1 lost to missing values)" in text
    assert "5 cases and 5 controls" in text
    assert "counts of individuals (n)" in text


@pytest.mark.parametrize("name", OPTIONS)
def test_it_shows_only_what_the_fit_supports_and_survives_a_pickle(name):
    options = OPTIONS[name]
    fit = clogit.fit("case ~ x + rare + level + strata(set)", sets(), **options)
    text, is_sandwich = str(fit), "cluster" in options or "survey" in options
    for word in ("likelihood-ratio", "score", "log-likelihood", "profile", "model-based"):
        is_withheld = fit.method == "unconditional" and word in ("likelihood-ratio", "score", "profile")
        assert (word in text.lower()) != (is_sandwich or is_withheld), word
    assert ("AIC" in text) == (not is_sandwich and fit.method != "firth")
    assert ("sandwich" in text) == is_sandwich
    assert fit.estimator in text
    assert max(map(len, text.splitlines())) <= 100
    assert text.isascii()
    assert str(pickle.loads(pickle.dumps(fit))) == text


def test_a_sandwich_names_its_units_and_shows_f():
    fit = clogit.fit("case ~ x + level + strata(set)", sets(), cluster="centre")
    assert "from 12 clusters (centre); t with Satterthwaite's df" in flat(fit)
    wald = fit.global_tests().loc["wald"]
    assert row(fit, "Wald")[1:4] == [f"{wald.f_statistic:.2f}", "3,", f"{wald.df_denominator:.1f}"]
    assert row(fit, "x")[4] == f"{fit.tidy().df[0]:.1f}"
    survey = clogit.fit("case ~ x + strata(set)", sets(), **OPTIONS["survey"])
    assert "from 12 PSUs (centre) in 2 design strata (region); t with" in flat(survey)


def test_an_unconditional_fit_has_the_conditional_one_beside_it():
    summary = clogit.fit("case ~ x + strata(set)", pairs(30, 10), method="unconditional").summary()
    assert "x 2.1972 1.0986 0.3651 0.0026 3.000 1.467 to 6.137" in flat(summary)
    assert "biased" in str(summary)


def test_an_infinite_term_shows_its_bound():
    # With 8 pairs all one way the deviance is 16 log(1 + 1/OR).
    bound = 1 / math.expm1(3.841459 / 16)
    summary = clogit.fit("case ~ x + strata(set)", pairs(8, 0)).summary()
    assert row(summary, "x ") == ["x", "inf", "inf", "*", f"{bound:.3f}", "to", "inf"]
    assert "one-sided" in str(summary)
    assert "Separation" in str(summary)


def test_the_level_and_kind_of_interval_are_named():
    text = flat(clogit.fit("case ~ x + strata(set)", pairs(30, 10)).summary(0.025, "profile"))
    assert "97.5% profile CI" in text
    assert "p-values are from likelihood-ratio tests" in text


@pytest.mark.parametrize(("terms", "words"), [("", "no covariates"), ("centre +", "constant within every stratum")])
def test_nothing_to_estimate(terms, words):
    fit = clogit.fit(f"case ~ {terms} strata(set)", sets())
    assert words in flat(fit)
    assert words in text_of(fit._repr_html_())
    assert "nan" not in str(fit)


def test_long_names_and_extreme_numbers_fit_in_100_columns():
    data, long = sets(), "exposure_" * 9
    data = data.assign(**{long: data.x * 1e-9, "big": data.z * 1e12, "喫煙": data.w})
    lines = str(clogit.fit(f"case ~ {long} + big + 喫煙 + strata(set)", data)).splitlines()
    assert max(map(len, lines)) <= 100
    assert long in lines
    header, _, *rows = lines[lines.index(long) - 1 :][:5]
    assert [len(line) for line in rows] == [len(header), len(header), len(header) - 2]  # two double-width characters
    assert ">1e+300" in rows[0]
    assert f"give {long} and big a larger or smaller step" in " ".join(" ".join(lines).split())


def test_names_stay_text():
    data = sets().assign(level=lambda d: d.level.replace({"mid": "<script>x</script>", "low": "two\nlines\x1b[2J"}))
    summary = clogit.fit("case ~ C(level, Treatment('high')) + strata(set)", data).summary()
    assert "<script>" not in summary.as_html()
    assert "[T.<script>x</script>]" in text_of(summary.as_html())
    assert r"two\nlines\x1b[2J" in str(summary)


@pytest.mark.parametrize(
    ("logs", "shown"),
    [
        (np.log([2.5, 1.2, 5.208]), ("2.50", "1.20 to 5.21")),
        (np.log([1.0004, 1.0001, 1.0007]), ("1.0004", "1.0001 to 1.0007")),
        (np.log([0.004, 2e-5, 0.8]), ("0.0040", "2.0e-05 to 0.80")),
        ([-np.inf, -np.inf, 0], ("0", "0 to 1.00")),
        ([-800, -900, 800], ("<1e-300", "<1e-300 to >1e+300")),
        ([np.nan] * 3, ("", "")),
    ],
)
def test_ratios(logs, shown):
    assert ratios(exponentiated(logs), 2) == shown


def test_small_numbers_never_print_as_zero():
    assert [number(x) for x in (0.0, -1.23456, 1.5e-7, 2e9)] == ["0.0000", "-1.2346", "1.500e-07", "2.000e+09"]
    assert [p_value(p) for p in (0.04999, 3.7e-19, 0.0)] == ["0.0500", "3.7e-19", "<1e-300"]


def test_the_ranges_show_labels_that_two_animals_share():
    steps = {"y": [1, 0, 0] * 3, "x": [1, 0, 2, 0, 1, 3, 2, 0, 1], "step": [1, 1, 1, 2, 2, 2, 1, 1, 1]}
    fit = clogit.fit("y ~ x + strata(step)", steps)
    assert (fit.sample.stratum_size, fit.sample.stratum_cases) == ((3, 6), (1, 2))
    assert "In each 3 to 6 rows, 1 to 2 cases" in flat(fit)
