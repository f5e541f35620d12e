"""Exact inference against published tables, closed forms and enumeration, by each of its methods."""

from collections import defaultdict
from fractions import Fraction
from itertools import combinations, product
from math import comb, exp, inf, isnan, log

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, logit, logsumexp

import clogit
from clogit.exact_inference import counts, strata

ONE = "y ~ x + strata(s)"


@pytest.fixture(params=["enumeration", "contour", "open strata"])
def method(request, monkeypatch):
    """Send small studies down the paths that large ones take."""
    if request.param == "enumeration":
        monkeypatch.setattr(counts, "QUICK_ENUMERATION", 10**9)
    else:
        monkeypatch.setattr(counts, "QUICK_ENUMERATION", 0)
    if request.param == "open strata":
        monkeypatch.setattr(strata, "STRATUM_WORK", 0)
        monkeypatch.setattr(strata, "MAX_LISTED", 0)
    return request.param


@pytest.fixture
def no_fallback(monkeypatch):
    """Make the contour method answer by itself."""
    monkeypatch.setattr(counts, "MAX_ENUMERATION", 0)


def tables(*cells):
    """Each table is exposed cases, exposed controls, unexposed cases, unexposed controls."""
    rows = [
        (s, x, y, n) for s, table in enumerate(cells) for (x, y), n in zip(product((1, 0), (1, 0)), table, strict=True)
    ]
    return pd.DataFrame(rows, columns=["s", "x", "y", "n"])


def pairs(case_exposed, control_exposed):
    data = {"s": [1, 1, 2, 2], "y": [1, 0, 1, 0], "x": [1, 0, 0, 1]}
    return clogit.exact(ONE, data, "x", stratum_counts=np.repeat([case_exposed, control_exposed], 2))


def matched_sets(seed, sets, size, confounders, effect):
    rng = np.random.default_rng(seed)
    X = rng.binomial(1, 0.4, (sets, size, 1 + confounders))
    utility = X @ [effect, *[0.3] * confounders] + rng.gumbel(size=(sets, size))
    names = ["x", *(f"z{j}" for j in range(confounders))]
    data = pd.DataFrame(X.reshape(sets * size, -1), columns=names)
    data["y"] = (utility == utility.max(axis=1, keepdims=True)).ravel()
    data["s"] = np.repeat(np.arange(sets), size)
    return f"y ~ {' + '.join(names)} + strata(s)", data


def p_values(result):
    return [result.p_value, result.mid_p_value, result.p_greater, result.p_less]


def log_odds(result, alpha=0.05):
    return [result.estimate, *result.conf_int(alpha), *result.conf_int(alpha, "mid-p"), result.median_unbiased]


def from_definitions(weights, observed, alpha):
    """`p_values` and `log_odds`, given the null weight of each total."""
    totals = np.array(list(weights), float) - observed
    logs = np.log(list(weights.values()))

    def law(b):
        return np.exp(logs + b * totals - logsumexp(logs + b * totals))

    def upper(b, share):
        return law(b) @ ((totals > 0) + share * (totals == 0))

    def lower(b, share):
        return law(b) @ ((totals < 0) + share * (totals == 0))

    def root(function, target):
        return brentq(lambda b: function(b) - target, -200, 200, xtol=1e-13)

    def interval(share):
        return [
            -inf if least else root(lambda b: upper(b, share), alpha / 2),
            inf if greatest else root(lambda b: lower(b, share), alpha / 2),
        ]

    null, least, greatest = law(0), totals.min() == 0, totals.max() == 0
    two_sided = null[null <= null[totals == 0] * (1 + 1e-7)].sum()
    tests = [two_sided, 2 * min(upper(0, 0.5), lower(0, 0.5)), upper(0, 1), lower(0, 1)]
    if least and greatest:
        estimate = median = np.nan
    elif least or greatest:
        estimate, median = inf if greatest else -inf, root(lambda b: law(b)[totals == 0][0], 0.5)
    else:
        estimate, median = root(lambda b: law(b) @ totals, 0), root(lambda b: upper(b, 0.5), 0.5)
    return tests, [estimate, *interval(1), *interval(0.5), median]


def every_arrangement(data):
    """The weight of each total of x over all choices of cases that leave the totals of z and w as observed."""
    choices = []
    for _, stratum in data.groupby("s"):
        rows = stratum[["x", "z", "w", "o"]].to_numpy()
        choices.append([np.sum(chosen, axis=0) for chosen in combinations(rows, stratum.y.sum())])
    observed = data.loc[data.y == 1, ["x", "z", "w"]].sum().to_numpy()
    weights = defaultdict(float)
    for x, z, w, offset in np.array(list(product(*choices))).sum(axis=1):
        if z == observed[1] and w == observed[2]:
            weights[x] += exp(offset)
    return weights, observed[0]


# Bickel, Hammel and O'Connell (1975), and Mantel (1963), as R has them in UCBAdmissions and ?mantelhaen.test.
ADMISSIONS = tables(
    (512, 313, 89, 19),
    (353, 207, 17, 8),
    (120, 205, 202, 391),
    (138, 279, 131, 244),
    (53, 138, 94, 299),
    (22, 351, 24, 317),
)
RABBITS = tables((0, 6, 0, 5), (3, 3, 0, 6), (6, 0, 2, 4), (5, 1, 6, 0), (2, 0, 5, 0))


# The two-sided p-values are also those of R's mantelhaen.test(exact=TRUE) and fisher.test.
@pytest.mark.parametrize(
    ("data", "total", "tests", "odds_ratios"),
    [
        (
            ADMISSIONS,
            1198,
            [0.2277625268, 0.2169858302],
            [0.90506996, 0.76973036, 1.0634292, 0.77216978, 1.0601270, 0.90517709],
        ),
        (RABBITS, 16, [0.0399449036, 0.0213498623], [10.361046, 1.0773878, 531.51278, 1.3390291, 266.54233, 9.4126595]),
        (
            tables((3, 1, 1, 3)),
            3,
            [34 / 70, 18 / 70],
            [6.4083197, 0.2117356, 626.24353, 0.31005488, 308.55677, 6.2129831],
        ),
        (tables((4, 0, 0, 4)), 4, [2 / 70, 1 / 70], [inf, 1.3390717, inf, 2.0038871, inf, 18.04439]),
    ],
)
def test_published_tables(data, total, tests, odds_ratios, method, no_fallback):
    result = clogit.exact(ONE, data, "x", counts="n")
    uninformative_cases = 2 if data is RABBITS else 0  # the last table has no control
    assert result.statistic == total - uninformative_cases
    assert p_values(result)[:2] == pytest.approx(tests, abs=1e-10)
    assert np.exp(log_odds(result)) == pytest.approx(odds_ratios, rel=3e-7)  # the figures have seven or eight digits


def test_infert(infert, method, no_fallback):
    result = clogit.exact("case ~ induced + spontaneous + strata(stratum)", infert, "induced")
    assert result.statistic == 49
    assert result.p_greater == pytest.approx(1.185690717e-5, rel=1e-9)
    found = [result.estimate, *result.conf_int(), result.median_unbiased]
    assert found == pytest.approx([1.40161765, 0.68115026, 2.22455624, 1.38869046], abs=1e-8)


@pytest.mark.parametrize("seed", range(12))
def test_random_studies_match_every_arrangement(seed, method):
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([2, 3, 3, 4, 5])
    s = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame(
        {
            "s": s,
            "y": np.concatenate([np.arange(size) < rng.integers(1, size) for size in sizes]).astype(int),
            "x": rng.choice([-1, 0, 0.5, 2], len(s)),
            "z": rng.integers(0, 2, len(s)) * -1.5,
            "w": rng.integers(0, 3, len(s)) * (seed % 2),
            "o": rng.normal(size=len(s)) * (seed % 3),
        }
    ).sample(frac=1, random_state=seed)
    alpha = [0.05, 0.4, 1e-6][seed % 3]
    tests, estimates = from_definitions(*every_arrangement(data), alpha)
    result = clogit.exact("y ~ z + x + w + offset(o) + strata(s)", data, "x")
    assert p_values(result) == pytest.approx(tests, rel=1e-8, abs=0)
    assert log_odds(result, alpha) == pytest.approx(estimates, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize(("sets", "size", "confounders", "effect"), [(150, 4, 1, 3), (50, 4, 2, -1), (24, 3, 3, 0.5)])
def test_contour_matches_enumeration_in_larger_studies(sets, size, confounders, effect, monkeypatch, no_fallback):
    formula, data = matched_sets(1, sets, size, confounders, effect)
    monkeypatch.setattr(counts, "QUICK_ENUMERATION", 10**9)
    enumerated = clogit.exact(formula, data, "x")
    monkeypatch.setattr(counts, "QUICK_ENUMERATION", 0)
    integrated = clogit.exact(formula, data, "x")
    assert enumerated._coefficient.distribution.counts.enumerated
    assert p_values(integrated) == pytest.approx(p_values(enumerated), rel=1e-8, abs=0)
    assert log_odds(integrated, 1e-9) == pytest.approx(log_odds(enumerated, 1e-9), abs=1e-8)


def test_a_peak_far_from_the_origin_is_found(method, no_fallback):
    # The difference in z is even in all pairs but the first, so given z's total that pair cannot switch. The others
    # have 250 of 400 exposed among those that differ in x alone.
    differences = [(1, 1), (1, 0), (-1, 0), (0, 2), (0, -2)]
    data = pd.DataFrame([(s, y, x * y, z * y) for s, (x, z) in enumerate(differences) for y in (1, 0)], None, [*"syxz"])
    result = clogit.exact("y ~ x + z + strata(s)", data, "x", stratum_counts=np.repeat([1, 250, 150, 200, 200], 2))
    assert result.estimate == pytest.approx(log(250 / 150), abs=1e-9)
    assert result.p_greater == pytest.approx(betainc(250, 151, 0.5), rel=1e-8, abs=0)


@pytest.mark.parametrize(("a", "b"), [(1500, 280), (280, 1500), (2600, 2400), (660, 1)])
def test_pairs_give_the_binomial_test_however_far_in_the_tail(a, b, method, no_fallback):
    result = pairs(a, b)
    tail = Fraction(sum(comb(a + b, k) for k in range(min(a, b) + 1)), 2 ** (a + b))
    assert result.p_value == pytest.approx(float(2 * tail), rel=1e-8, abs=0)
    assert result.estimate == pytest.approx(log(a / b), abs=1e-9)
    for alpha in (0.05, 1e-30):
        clopper_pearson = logit(betaincinv(a, b + 1, alpha / 2)), -logit(betaincinv(b, a + 1, alpha / 2))
        assert result.conf_int(alpha) == pytest.approx(clopper_pearson, abs=1e-8)


def test_estimates_survive_a_p_value_that_underflows(method, no_fallback):
    result = pairs(9000, 1000)
    assert (result.p_value, result.p_less) == (0, 1)
    assert result.estimate == pytest.approx(log(9), abs=1e-9)
    assert "<1e-300" in result.summary()


def test_a_far_tail_of_a_lopsided_table(method, no_fallback):
    result = clogit.exact(ONE, tables((420, 180, 80, 1320)), "x", counts="n")
    ways = [comb(600, u) * comb(1400, 500 - u) for u in range(501)]
    expected = Fraction(sum(way for way in ways if way <= ways[420]), comb(2000, 500))
    assert expected < 1e-190
    assert result.p_value == pytest.approx(float(expected), rel=1e-8, abs=0)


def test_the_least_total_mirrors_the_greatest(method, no_fallback):
    result = clogit.exact(ONE, tables((0, 4, 4, 0)), "x", counts="n")
    assert np.exp(-np.array(log_odds(result))) == pytest.approx([inf, inf, 1.3390717, inf, 2.0038871, 18.04439], 3e-7)


def test_an_end_that_only_the_conditioning_makes(method, no_fallback):
    # Pair 1 could raise x's total, but only by changing z's. The other 30 pairs all have the case exposed.
    data = {"s": [1, 1, 2, 2], "y": [1, 0, 1, 0], "x": [0, 1, 1, 0], "z": [0, 1, 0, 0]}
    result = clogit.exact("y ~ x + z + strata(s)", data, "x", stratum_counts=np.array([1, 1, 30, 30]))
    assert result.estimate == inf
    assert result.conf_int() == pytest.approx((logit(0.025 ** (1 / 30)), inf), abs=1e-8)
    assert result.median_unbiased == pytest.approx(logit(0.5 ** (1 / 30)), abs=1e-8)


@pytest.mark.parametrize(
    ("x", "z"),
    [([1, 1, 0, 0], [0, 1, 1, 0]), ([1, 0, 0, 1], [2, 0, 0, 2]), ([1, 0, 0, 1], [1, 0, 3, 0])],
    ids=["constant within strata", "collinear", "fixed by the observed total"],
)
def test_one_possible_total_carries_no_information(x, z, method):
    result = clogit.exact("y ~ x + z + strata(s)", {"s": [1, 1, 2, 2], "y": [1, 0, 1, 0], "x": x, "z": z}, "x")
    assert p_values(result) == [1, 1, 1, 1]
    assert isnan(result.estimate) and isnan(result.median_unbiased)
    assert result.conf_int() == result.conf_int(method="mid-p") == (-inf, inf)
    assert "only one possible total" in result.summary()


def test_a_huge_offset_shifts_the_estimates(method, no_fallback):
    result = clogit.exact("y ~ x + offset(o) + strata(s)", RABBITS.assign(o=900.0 * RABBITS.x), "x", counts="n")
    assert result.estimate + 900 == pytest.approx(log(10.361046), abs=1e-7)
    assert result.p_less == 0


def test_a_few_cases_among_very_many_controls():
    result = clogit.exact(ONE, tables((7, 10**8, 3, 10**8)), "x", counts="n")
    ways = [comb(10**8 + 7, u) * comb(10**8 + 3, 10 - u) for u in range(11)]
    assert result.p_greater == pytest.approx(sum(ways[7:]) / sum(ways), rel=1e-11)


@pytest.mark.parametrize(("sets", "size", "confounders"), [(300, 5, 3), (4000, 2, 2)])
def test_ordinary_studies_run(sets, size, confounders):
    formula, data = matched_sets(2, sets, size, confounders, 0.5)
    low, high = clogit.exact(formula, data, "x").conf_int(0.001)
    assert low < 0.5 < high < low + 1


def test_too_many_confounders_are_refused():
    with pytest.raises(clogit.DataError, match=r"'x' given 'z0', .* limit on its work.*firth"):
        clogit.exact(*matched_sets(3, 400, 5, 8, 0.5), "x")
