"""A design as JSON: it comes back the same, damage is refused, and a formula from someone else cannot run code."""

import copy
import dataclasses
import datetime
import enum
import hashlib
import json
import re
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import array_sample, logit_options, new_rows

import clogit
from clogit import DataError
from clogit.formula import evaluation
from clogit.formula.safety import require_safe, unsafe_part
from clogit.formula.state import LEARNT, design_from_state, design_to_state
from clogit.formula.stored_values import from_stored, to_stored
from clogit.formula.transforms import STATEFUL
from clogit.sample.sample import prepare
from clogit.sample.source import from_formula


def study(rows):
    rng = np.random.default_rng(0)
    k = rng.integers(1, 4, rows)
    return pd.DataFrame(
        {
            "y": np.arange(rows) % 3 == 0,
            "s": np.arange(rows) // 3,
            "g": np.arange(rows) // 12,
            **{name: rng.uniform(1, 9, rows) for name in ("x", "z", "x_lag1", "x_lag2", "x_lag3", "body mass")},
            "k": k,
            "f": rng.choice(["b", "a", "c"], rows),
            "flag": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-30") + pd.to_timedelta(k, "D"),
            "date": pd.Timestamp("2020-01-30") + pd.to_timedelta(rng.integers(0, 99, rows), "D"),
        }
    )


DATA = study(120)
NEW = DATA.iloc[100:60:-3]


def design_of(terms, data=DATA):
    return prepare(from_formula(f"y ~ {terms} + strata(s)", data, logit_options(), takes_random=True)).design


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False, sort_keys=True))


def described(value):
    """Every field of a design, to any depth, in a form that tells 1 from 1.0 and from true."""
    if dataclasses.is_dataclass(value):
        return {field.name: described(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: described(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | pd.Series | pd.api.extensions.ExtensionArray):
        return isinstance(value, pd.Series), described(value.tolist())
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, frozenset):
        return value
    value = value.item() if isinstance(value, np.generic) else value
    return type(value), str(value)


def assert_round_trip(design, new=NEW, trusted=False):
    state = design_to_state(design)
    assert described(through_json(state)) == described(state)
    loaded = design_from_state(through_json(state), trusted=trusted)
    assert described(loaded) == described(design)
    assert list(loaded.terms) == list(design.terms) and list(loaded.covariates) == list(design.covariates)
    if new is not None:
        ours, theirs = new_rows(loaded, new), new_rows(design, new)
        assert np.array(ours.columns, float).tobytes() == np.array(theirs.columns, float).tobytes()
        np.testing.assert_array_equal(ours.offset, theirs.offset)
    assert design_to_state(loaded) == state
    return loaded


TRANSFORMS = [
    "scale(x) + center(z) + standardize(k) + scale(`body mass`, 5, 2)",
    "poly(x, 3) + poly(z, 2, raw=TRUE)",
    "bs(x, df=5) + bs(z, knots=c(3, 6), degree=2, intercept=TRUE, Boundary.knots=c(0, 10)) + bs(k, degree=1)",
    "ns(x, df=3) * f + rcs(z, 4) + ns(date, df=2)",
    "cr(x, df=4) + cs(z, df=3, constraints='center') + cr(`body mass`, knots=[3, 5], constraints=[[1, 2, 0, 1]])",
    "cc(x, df=4, lower_bound=0, upper_bound=10)",
    "cut(x, c(-Inf, 3, 6, Inf)) + cut(z, 3, labels=FALSE) + cut(k, quantile(k, c(0, 0.5, 1)), include.lowest=TRUE)",
    "quantiles(x, 4) + relevel(quantiles(z, 3, among='controls'), 'Q2')",
]


@pytest.mark.parametrize(
    "terms",
    [
        *TRANSFORMS,
        "1",
        "x + z + offset(k)",
        "(.)^2 - x:f",
        "I((x - mean(x)) / sd(x)) + I(z > median(z)) + offset(center(z)) + offset(log(x))",
        "ns(scale(x), knots=[quantile(z, 0.5) / 100]) + ns(k, df=1) + as.numeric(date)",
        "crossbasis(ns(x, df=3), lags=3, lag_knots=1)",
        "crossbasis(x > mean(x), lags=2) + z",
        "crossbasis(cut(x, c(0, 4, 10)), lags=3, lag_knots=0):f",
        "C(f, Sum) + C(k, Poly) + C(day, Helmert) + C(flag, Diff)",
        "C(f, {'trend': [0, 1, 2]}) + C(k, [[1, 0], [0, 1], [-1, -1]]) + C(day, contr.SAS)",
        "C(f, Treatment('b')) * flag + factor(k, levels=3:1, labels=c('high', 'mid', 'low'))",
        "f:C(k) + x:f + I(k %in% [1, -2]) + C(k, contr.sum):z",
        "f + f:g + cluster(g)",
        "x + x:f + (0 + x:f | g) + (z || g)",
    ],
)
def test_a_design_comes_back_the_same(terms):
    data = DATA[["y", "s", "x", "f", "body mass"]] if "(.)" in terms else DATA
    assert_round_trip(design_of(terms, data))


def test_every_transform_is_stored_and_tried():
    assert set(LEARNT) == set(STATEFUL) <= set(re.findall(r"(\w+)\(", " ".join(TRANSFORMS)))


def test_calculated_roles():
    formula = "I(k == 1) ~ x + strata(g:factor(f), s %/% 2)"
    assert_round_trip(prepare(from_formula(formula, DATA, logit_options())).design)


@pytest.mark.parametrize(
    "terms",
    [
        "np.log(x) + date.dt.month + I(z - z.mean()) + I(mean(x).round(1) * x)",
        "I((date - date.min()).dt.days) + I(f == f.max()) + I(k - k.min())",
        "cut(x, x.quantile([0, 0.5, 1]), include.lowest=TRUE) + ns(z, knots=np.quantile(z, [0.3, 0.6]))",
        "pd.cut(x, [0, 4, np.inf]) + k.map(k.value_counts()) + I(f %in% f.head(2).unique())",
    ],
)
def test_a_trusted_design_comes_back_the_same(terms):
    assert_round_trip(design := design_of(terms), trusted=True)
    with pytest.raises(DataError, match="trusted=True"):
        design_from_state(design_to_state(design), trusted=False)


def test_a_term_that_depends_on_other_rows_is_still_refused_for_new_data():
    loaded = assert_round_trip(design_of("x.rank()"), None, trusted=True)
    with pytest.raises(DataError, match="depends on other rows"):
        new_rows(loaded, NEW)


DAYS = pd.date_range("2020-03-28", periods=3)
LEVELS = {
    "text": ["1", "é\n", "nan"],
    "integers": [2**62 + 1, -1, 0],
    "floats": [0.1 + 0.2, 1.0, 1e-300],
    "float32": np.float32([0.1, 0.2, 3]),
    "booleans": [True, False, True],
    "dates": DAYS,
    "times": DAYS + pd.Timedelta(hours=12, nanoseconds=1),
    "zoned": (DAYS + pd.Timedelta(hours=12)).tz_localize("Europe/Berlin"),
    "datetimes": pd.Series([datetime.datetime(2020, 1, 1, hour) for hour in (1, 2, 3)], dtype=object),
    "clock": [datetime.time(hour) for hour in (1, 2, 3)],
    "durations": pd.to_timedelta([1, 2, 3], "h"),
    "months": pd.period_range("2020-01", periods=3, freq="M"),
    "weeks": pd.period_range("2020-01-01", periods=3, freq="W"),
    "categorical": pd.Categorical([3, 1, 2], categories=[3, 9, 2, 1]),
    "intervals": pd.cut([1, 2, 3], [-np.inf, 1.5, 2.5, np.inf]),
    "date intervals": pd.interval_range(DAYS[0], periods=3, closed="left"),
    "decimals": pd.Categorical([Decimal("1.10"), Decimal(2), Decimal(3)]),
    "mixed": pd.Series(["a", 2, (1, "b")]),
    "bytes": [b"a", b"\xff", b"c"],
    "uuids": [uuid.UUID(int=j) for j in range(3)],
}


@pytest.mark.parametrize("kind", LEVELS)
def test_every_kind_of_level(kind):
    data = DATA.assign(level=pd.Series(LEVELS[kind]).take(DATA.k - 1).reset_index(drop=True))
    assert_round_trip(design_of("C(level) + x:C(level)", data), data.iloc[::-5])


@pytest.mark.parametrize("value", [np.nan, -np.inf, -0.0, pd.NaT, datetime.timedelta(days=1, microseconds=1)])
def test_values_that_json_lacks(value):
    assert repr(from_stored(through_json(to_stored(value)))) == repr(value)


def test_a_level_that_cannot_be_stored_is_named():
    colours = list(enum.Enum("Colour", "red green blue"))
    with pytest.raises(DataError, match=r"type Colour cannot be saved\. Make shade a column of text"):
        design_to_state(design_of("shade", DATA.assign(shade=[colours[k - 1] for k in DATA.k])))


def test_a_transform_that_saw_no_value_is_not_saved():
    with pytest.raises(DataError, match=r"scale\(z\) had no values"):
        design_to_state(design_of("ifelse(is.na(z), x, scale(z))", DATA.assign(z=np.nan)))


def test_a_design_from_arrays():
    X = DATA[["x", "z"]].set_axis(["pd.read_pickle('a')", "a:b"], axis=1)
    assert_round_trip(array_sample(DATA.y, X, DATA[["g", "s"]]).design, X)
    assert_round_trip(array_sample(DATA.y.to_numpy(), X.to_numpy(), DATA.s, DATA.k).design, None)


def test_a_design_from_dask():
    dd = pytest.importorskip("dask.dataframe")
    formula = "I(y == 1) ~ ns(x, df=3) + f * flag + quantiles(z, 3) + offset(scale(k)) + strata(s + 0)"
    assert_round_trip(clogit.fit(formula, dd.from_pandas(DATA, 3)).design)


def test_the_state_holds_no_rows():
    few, many = (len(json.dumps(design_to_state(design_of("ns(x, 3) * f", study(rows))))) for rows in (120, 12_000))
    assert many < few + 100


def signed(state):
    """With the digest that a forger would give it."""
    content = {key: value for key, value in state.items() if key != "sha256"}
    return content | {"sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}


def test_the_first_format_still_loads():
    """Never change this state. The columns are worked by hand."""
    calculation = {
        "transforms": {"scale(x)": {"center": 5.0, "scale": 2.0}},
        "summaries": {"mean(z)": 3.0},
        "row_wise": True,
        "calls_unlisted_functions": False,
    }
    days = [{"type": "date", "value": "2020-01-31"}, {"type": "date", "value": "2020-02-01"}]
    code = "I(scale(x) + mean(z))"
    state = {
        "formula": f"y ~ {code} + C(day) + offset(z) + strata(s)",
        "columns": [code, "C(day)[T.2020-01-31]"],
        "terms": [
            {"covariates": [code], "blocks": [[{"covariate": code, "reduced": False}]]},
            {"covariates": ["C(day)"], "blocks": [[{"covariate": "C(day)", "reduced": True}]]},
        ],
        "random": [],
        "constant_within_strata": [],
        "covariates": [
            {"name": code, "calculation": calculation},
            {
                "name": "C(day)",
                "factor": {"values": days, "labels": days, "reference": 1, "reference_is_chosen": False},
                "calculation": calculation | {"transforms": {}, "summaries": {}},
            },
        ],
        "offsets": [{"name": "z"}],
    }
    design = design_from_state(signed(state), trusted=False)
    built = new_rows(design, {"x": [9, 4], "z": [7, 8], "day": pd.to_datetime(["2020-01-31", "2020-02-01"])})
    assert np.array(built.columns).tolist() == [[5, 2.5], [1, 0]]
    assert built.offset.tolist() == [7, 8]


def paths(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, each in items:
        yield (*path, key)
        yield from paths(each, (*path, key))


def damaged(state, path, replacement):
    state = part = copy.deepcopy(state)
    for key in path[:-1]:
        part = part[key]
    if replacement is ...:
        del part[path[-1]]
    else:
        part[path[-1]] = replacement
    return state


RICH = "ns(x, df=2) * f + C(k, Sum) + I(z - mean(z)) + offset(scale(z)) + (flag | g)"


def test_any_damage_is_refused():
    state = design_to_state(design_of(RICH))
    for path in paths(state):
        for replacement in (..., None, 0.125, "other", [[]], {"a": 1}):
            if (changed := damaged(state, path, replacement)) != state:
                with pytest.raises(DataError):
                    design_from_state(changed, trusted=False)
    for other in (None, [], "text", {}):
        with pytest.raises(DataError, match="damaged"):
            design_from_state(other, trusted=False)


@pytest.mark.parametrize(
    ("path", "replacement"),
    [
        (("covariates", 0, "calculation"), ...),
        (("covariates", 0, "calculation", "transforms", "ns(x, df=2)"), {}),
        (("covariates", 0, "calculation", "transforms", "ns(x, df=2)", "knots"), [1.0] * 10_000),
        (("covariates", 0, "suffixes", 0), ...),
        (("covariates", 1, "factor", "reference"), -1),
        (("covariates", 1, "factor", "values", 0), ...),
        (("covariates", 2, "factor", "contrasts", 0), ...),
        (("covariates", 3, "calculation", "summaries"), {}),
        (("covariates", 3, "name"), "pd.read_pickle(z)"),
        (("terms", 0, "covariates", 0), "pd.read_pickle(z)"),
        (("terms", 1, "blocks", 0), [{"covariate": "f", "reduced": True}] * 60),
        (("random", 0), ...),
        (("offsets", 0), ...),
    ],
)
def test_an_inconsistent_state_is_refused_whatever_its_digest(path, replacement):
    state = design_to_state(design_of(RICH))
    assert signed(state) == state
    with pytest.raises(DataError, match="damaged"):
        design_from_state(signed(damaged(state, path, replacement)), trusted=False)


@pytest.mark.parametrize(
    ("formula", "part"),
    [
        ("y ~ I(x + pd.read_pickle('a'))", "pd.read_pickle"),
        ("y ~ np.where(x > 1, 1, 0)", "np.where"),
        ("y ~ I(x * np.pi)", "np.pi"),
        ("y ~ x.fillna(0)", "x.fillna(0)"),
        ("y ~ date.dt.month", "date.dt.month"),
        ("y ~ {(x).__class__}", "x.__class__"),
        ("y ~ x[flag]", "x[flag]"),
        ("y ~ eval(f)", "eval"),
        ("y ~ base::eval(f)", "eval"),
        ("y ~ as.numeric.__call__(x)", "as.numeric.__call__"),
        ("y ~ C(f, contr.sum.__init__)", "contr.sum.__init__"),
        ("y ~ C(f, {'a': [np.e]})", "np.e"),
        ("y ~ ns(x, df=np.load('a'))", "np.load"),
        ("y ~ I(Treatment(x)(1))", "Treatment(x)(1)"),
        ("np.sign(y) ~ x", "np.sign"),
        ("y ~ x + strata(g:np.sign(s))", "np.sign"),
        ("y ~ x + offset(np.log(z))", "np.log"),
        ("y ~ (np.log(x) | g)", "np.log"),
        ("y ~ I(x + [[1], [2]] * 1:9)", "[[1], [2]]"),
        ("y ~ ns(x, knots=[c(1), c(2)] * 2)", "[c(1), c(2)]"),
        pytest.param(f"y ~ I(x %in% c({'1:9999, ' * 21}))", "over 20 sequences", id="sequences"),
        pytest.param("y ~ x" + " + x" * 30_000, "over 100,000 characters", id="long"),
        pytest.param(f"y ~ crossbasis(x{' + x' * 3000}, 1000)", "over 10,000 characters", id="lags"),
    ],
)
def test_an_unsafe_formula_needs_trust(formula, part):
    state = design_to_state(design_of("x")) | {"formula": formula}
    for each in (state, signed(state)):
        with pytest.raises(DataError, match=f"has {re.escape(part)}.*trusted=True"):
            design_from_state(each, trusted=False)


def test_the_functions_that_the_manual_lists_are_safe():
    manual = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")
    table = manual[manual.index("| Row by row") : manual.index("| Others")]
    names = set(re.findall(r"`([A-Za-z][\w.]*)[(`]", table)) - {"Q1", "Q4"}
    assert len(names) > 40
    assert [name for name in names if unsafe_part(f"y ~ {name}(x, 1)")] == []
    assert unsafe_part("`pd.read_pickle('a')` ~ sepal.length + I(f == 'np.load(a)')  # np.load") is None


def test_loading_evaluates_nothing_and_expands_no_terms(monkeypatch):
    state = design_to_state(design_of("I(x + 9)"))
    text = json.dumps(state).replace("I(x + 9)", "I(x + 9 ** 9 ** 9 ** 9)")
    products = " + ".join("*".join(f"v{j}_{k}" for k in range(15)) for j in range(500))
    forged = signed(json.loads(text.replace("strata(s)", f"{products} + strata(s)")))
    with monkeypatch.context() as patch:
        patch.delattr(evaluation, "_Evaluator")
        design = design_from_state(forged, trusted=False)
    with pytest.raises(DataError, match="infinite"):
        new_rows(design, NEW)


@pytest.mark.parametrize(
    "term",
    ['"' + '\\"' * 45_000, "I(" + "1" * 90_000 + "a +)", "I(x)" + ".a" * 40_000],
    ids=["quotes", "digits", "dots"],
)
def test_text_that_is_hard_to_read_is_refused(term):
    with pytest.raises(DataError, match="cannot be read"):
        require_safe(f"y ~ {term}")
