"""Formulas: their columns, R's habits, and the mistakes that must not pass in silence."""

import pickle
import subprocess
import sys
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from samples import formula_sample, logit_options, new_rows

from clogit import DataError
from clogit.formula.design import Factor
from clogit.sample.sample import sample_under
from clogit.sample.source import from_formula

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": np.arange(60) % 3 == 0,
        "s": np.arange(60) // 3,
        "x": rng.uniform(1, 9, 60),
        "z": rng.normal(size=60),
        "k": rng.integers(1, 4, 60),
        "f": rng.choice(["b", "a", "c"], 60),
        "g": rng.choice(["u", "v"], 60),
        "flag": rng.random(60) < 0.5,
    }
)


def sample(terms, data=DATA, **options):
    return formula_sample(f"y ~ {terms} + strata(s)", data, **options)


def matrix(terms, data=DATA):
    return np.array(sample(terms, data).problem.columns, dtype=float).T


@pytest.mark.parametrize(
    "terms",
    [
        "x + f + flag + C(k) + C(flag) + C(k / 2)",
        "x:z + f*g + z",
        "f:g",
        "f:g:C(k)",
        "x:f + x:g",
        "f + f:x",
        "g/f/x",
        "(x + f + g)^2 - x:g",
        "(x + z)*(f + k)",
        "f*g*x - g",
        "C(f, Treatment('b'))*z + C(k, contr.treatment(base=3))",
        "C(f, contr.SAS)",
        "C(f, Sum)*g + C(k, contr.poly)",
        "C(f, contr.helmert):x + C(k, Diff)",
        "C(f, levels=['c', 'a', 'b'])",
        "C(f, {'step': [0, 1, 1]})",
        "log(x) + np.sqrt(x) + I(x**2) + {x*z} + I(x > 5) + I(f == 'a')",
        "scale(x) + center(z):g + standardize(k)",
        "poly(x, 3) + poly(z, 2, raw=True)",
        "bs(x, df=5)*g + bs(z, knots=[0], degree=2)",
        "bs(x, df=5, include_intercept=True) + cr(z, df=4, constraints='center')",
    ],
)
def test_names_and_values_are_formulaics(terms):
    expected = formulaic.Formula(terms).get_model_matrix(DATA.astype({"f": object, "g": object})).iloc[:, 1:]
    assert sample(terms).design.names == tuple(expected.columns)
    np.testing.assert_allclose(matrix(terms), expected.to_numpy(float), atol=1e-12)


def test_the_design_describes_its_terms():
    design = sample("x*C(f, Treatment('b')) + offset(z)").design
    term = "C(f, Treatment('b'))"
    assert design.terms == {"x": (0,), term: (1, 2), f"x:{term}": (3, 4)}
    assert design.factors == (Factor(term, "f", ("a", "b", "c"), "b", (1, None, 2)),)
    assert (design.outcome, design.strata, design.variables) == ("y", ("s",), ("x", "f"))


def test_splines_and_polynomials_are_rs():
    """The values are from R's splines::ns, splines::bs and poly."""
    data = pd.DataFrame({"x": [1, 2, 4, 7, 8, 11, 15, 20], "y": [0, 1] * 4, "s": 1})
    natural = [[-0.0691364879153, 0.176496190549, -0.105897714329], [0.4661323183523, 0.409195519909, -0.131117311945]]
    np.testing.assert_allclose(matrix("ns(x, df=3)", data)[[1, 5]], natural, atol=1e-11)
    beyond = new_rows(sample("ns(x, 3)", data).design, {"x": [-3, 25]}).columns
    straight = [[0.286242145997, -0.715605364993, 0.429363218996], [-0.789473684211, 0.473684210526, 1.315789473684]]
    np.testing.assert_allclose(np.transpose(beyond), straight, atol=1e-11)
    np.testing.assert_allclose(matrix("bs(x, df=5)", data)[5], [0, 0.2557894736842, 0.55421052631579, 0.189, 0.001])
    np.testing.assert_allclose(matrix("poly(x, 2)", data)[1], [-0.374032969471, 0.266773809105])


@pytest.mark.parametrize(
    ("habit", "meaning"),
    [
        ("factor(k)", "C(k)"),
        ("as.factor(k)", "C(k)"),
        ("relevel(factor(k), ref='2')", "C(k, Treatment(2))"),
        ('relevel(f, "c")', "C(f, Treatment('c'))"),
        ("factor(k, levels=c(3, 1, 2), labels=c('hi', 'lo', 'mid'))", "C(k, levels=[3, 1, 2])"),
        ("I(x^2 + 1)", "I(x*x + 1)"),
        ("I(k %% 2) + I(k %/% 2L)", "I(k % 2) + I(k // 2)"),
        ("poly(x, 2, raw=TRUE) + poly(z, 1, raw=T)", "x + I(x**2) + z"),
        ("ifelse(x > 5, 1, 0) + as.numeric(flag)", "I(x > 5) + flag"),
        ("pmax(z, 0) + log(x, 2)", "z.clip(lower=0) + log2(x)"),
        ("cut(x, c(-Inf, 5, Inf))", "I(x > 5)"),
        ("bs(x, df=4, Boundary.knots=c(0, 10))", "bs(x, df=4, lower_bound=0, upper_bound=10)"),
        ("0 + f", "f"),
        ("f - 1", "f"),
        ("1 + x +\n z", "x + z"),
        (". - flag - k", "x + z + f + g"),
        (". - f - g - k - flag + offset(z)", "x"),
        ("(. - f - g - k - flag)^2", "x*z"),
    ],
)
def test_other_spellings(habit, meaning):
    np.testing.assert_allclose(matrix(habit), matrix(meaning))


def test_arithmetic_is_on_numbers_whatever_their_storage():
    data = DATA.assign(small=np.int8(100) + DATA.k.astype(np.int8), big=DATA.k * 10**10, zero_one=DATA.flag * 1)
    columns = matrix("I(small**2) + small:big + I(big*big) + I(flag + flag) + I(~zero_one) + exp10(k)", data).T
    expected = [(100 + DATA.k) ** 2, DATA.k**2 * 1e20, 2 * DATA.flag, ~DATA.flag, 10**DATA.k]
    np.testing.assert_allclose(columns, [*expected, (100 + DATA.k) * DATA.k * 1e10])


def test_awkward_names():
    names = {"x": "body mass", "z": "âge.début", "f": "age.cat.new", "k": "class", "g": "I", "s": "set #", "y": "2nd"}
    formula = "2nd ~ log(`body mass`) + I(âge.début^2) + C(age.cat.new) + C(class):I + `body mass` + strata(`set #`)"
    design = formula_sample(formula, DATA.rename(columns=names)).design
    assert list(design.terms) == ["log(`body mass`)", "I(âge.début ** 2)", "C(age.cat.new)", "body mass", "C(class):I"]
    assert sample("Q('a b')", DATA.rename(columns={"x": "a b"})).design.names == ("a b",)


def test_column_names_are_never_evaluated():
    name = "1 / 0 + exit()"
    data = DATA[["y", "s", "z"]].assign(**{name: DATA.x})
    assert sample(".^2", data).design.names == ("z", name, f"z:{name}")


def test_the_callers_variables_are_not_seen():
    I = knots = [5]  # noqa: E741, F841
    np.testing.assert_array_equal(matrix("I(x)"), matrix("x"))
    with pytest.raises(DataError, match="no column 'knots'"):
        sample("bs(x, knots=knots)")


def test_strata_and_offsets_add_up():
    data = DATA.assign(a=DATA.s // 4, b=DATA.s % 4)
    both = formula_sample("y ~ strata(a) + offset(z) + strata(b) + offset(log(x))", data)
    assert both.design.names == ()
    assert both.stratum_labels().names == ["a", "b"]
    np.testing.assert_array_equal(both.problem.strata.of_row, DATA.s)
    np.testing.assert_allclose(both.problem.offset, DATA.z + np.log(DATA.x))
    assert formula_sample("y ~ x + strata(s // 10)", data).account.strata == 2


def test_dot_leaves_out_the_columns_of_options():
    assert sample(".", DATA[["x", "y", "k", "s", "z"]], counts="k").design.names == ("x", "z")


def test_terms_are_calculated_before_any_row_is_left_out():
    data = DATA.assign(x=DATA.x.where(DATA.index != 4), k=DATA.k.where(DATA.index != 7))
    found = formula_sample("I(k == 2) ~ scale(x) + I(x > 5) + scale(z) + strata(s)", data)
    kept = found.problem.strata.of_row >= 0
    assert np.flatnonzero(~kept).tolist() == [4, 7]
    np.testing.assert_allclose(found.problem.columns[2][kept], ((data.z - data.z.mean()) / data.z.std())[kept])
    np.testing.assert_array_equal(found.problem.response.y[kept], data.k[kept] == 2)


def test_the_reference_level_occurs_in_the_rows_kept():
    unused = DATA.assign(f=pd.Categorical(DATA.f, categories=["none", "c", "b", "a"]))
    assert sample("f", unused).design.names == ("f[T.b]", "f[T.a]")
    incomplete = DATA.assign(x=DATA.x.where(DATA.f != "a"))
    assert sample("f + x", incomplete).design.names == ("f[T.c]", "x")
    with pytest.raises(DataError, match=r"reference level 'a' .* does not occur"):
        sample("C(f, Treatment('a')) + x", incomplete)


def test_a_measurement_is_not_made_into_dummies():
    data = DATA.assign(lead=DATA.x.round(2).astype(str).where(DATA.index != 16, "<5"))
    for terms in ("lead", "log(lead)", "lead:z", "I(lead * 2)"):
        with pytest.raises(DataError, match=r"'<5' in row 17.*C\(lead\)"):
            sample(terms, data)
    assert len(sample("C(lead)", data).problem.columns) == data.lead.nunique() - 1
    with pytest.raises(DataError, match="numbers stored as text"):
        sample("lead", data.drop(index=16))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "no strata"),
        ("x + strata(s)", "one ~"),
        ("y ~", "no terms"),
        ("y ~ x + strata(s) +", "no term after"),
        ("y ~ x + strata()", "between the brackets"),
        ("y ~ x + strata('s')", "without quotes"),
        ("y ~ x | s", "strata"),
        ("y ~ x + Strata(s) + strata(s)", r"Did you mean strata\(\)"),
        ("y ~ flagg + strata(s)", "Did you mean 'flag'"),
        ("y ~ . - flagg + strata(s)", "Did you mean 'flag'"),
        ("y ~ x^2 + strata(s)", r"I\(x\*\*2\)"),
        ("y ~ z + x**3 + strata(s)", r"I\(x\*\*3\)"),
        ("y ~ f*log(x)^2 + strata(s)", r"I\(log\(x\)\*\*2\)"),
        ("y ~ x*x + strata(s)", r"I\(x\*\*2\)"),
        ("y ~ x + strata(*s)", "Check its brackets"),
        ("y ~ x + strata(s, na.group=TRUE)", "between the brackets"),
        ("y ~ relevel(f, g) + strata(s)", "text in quotes"),
        ("y ~ x/10 + strata(s)", r"I\(x/10\)"),
        ("y ~ x - z + strata(s)", r"I\(a - b\)"),
        ("y ~ x > 5 + strata(s)", r"I\(age > 60\)"),
        ("y ~ body mass + strata(s)", "`body mass`"),
        ("y ~ log(x + strata(s)", "never closed"),
        ("y ~ (x + z + strata(s)", "do not match"),
        ("y ~ x* + strata(s)", "each side"),
        ("y ~ x*strata(s)", "must stand alone"),
        ("y ~ x - offset(z) + strata(s)", "must stand alone"),
        ("y ~ x + offset(f) + strata(s)", "offset 'f' must be numbers"),
        ("y ~ x + offset(C(k)) + strata(s)", "one column of numbers"),
        ("Surv(x, y) ~ z + strata(s)", "case indicator"),
        ("k == 2 ~ x + strata(s)", r"I\(k == 2\) ~"),
        ("k ~ x + strata(s)", r"holds 1, 2, 3.*I\(k == 3\) ~"),
        ("y ~ y + x + strata(s)", "also among the terms"),
        ("y ~ log(z) + strata(s)", r"log\(z\) is undefined \(NaN\) in row \d+, where z = -"),
        ("y ~ log(k - 1) + strata(s)", r"infinite \(-inf\)"),
        ("y ~ cut(x, [2, 5, 9]) + strata(s)", "undefined"),
        ("y ~ I(1 < x < 3) + strata(s)", "own brackets"),
        ("y ~ sin(2*pi*x) + strata(s)", "np.pi"),
        ("y ~ sqrt(x, z) + strata(s)", r"do not fit sqrt\(x\)"),
        ("y ~ np.sqrt(x, z) + strata(s)", "1 argument"),
        ("y ~ lag(x) + strata(s)", "across strata"),
        ("y ~ x.mean() + strata(s)", "one value for each row"),
        ("y ~ C(f, 'b') + strata(s)", r"Treatment\('b'\)"),
        ("y ~ C(f, levels=['a', 'b']) + strata(s)", "'c', which levels= must list"),
        ("y ~ C(x > 0) + strata(s)", "only one level"),
        ("y ~ poly(k, 3) + strata(s)", "distinct values"),
        ("y ~ bs(x, df=10**9) + strata(s)", "limit is 2,000"),
        ("y ~ poly(x, 101) + strata(s)", "at most 100"),
        ("y ~ cc(x, df=4) + strata(s)", "needs its period"),
        ("y ~ cc(x, df=4, upper_bound=9) + strata(s)", "needs its period"),
        ("y ~ cr(x, df=4, cyclic=TRUE) + strata(s)", "do not fit cr"),
        ("y ~ (x + z + f + g + k)^20 + strata(s)", "over 50,000 products"),
        ("y ~ C(x):C(z) + strata(s)", "limit is 2,000"),
        pytest.param("y ~ strata(s)" + " + x" * 300_000, "limit is 1,000,000", id="long"),
        (None, "must be text"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(DataError, match=message):
        formula_sample(formula, DATA)


def test_an_id_as_a_factor_is_refused_before_its_columns_exist():
    rows = np.arange(600_000)
    data = {"y": rows % 2, "s": rows // 2, "ward": rows % 1999}
    with pytest.raises(DataError, match=r"C\(s\) has 300,000 levels"):
        sample("C(s)", data)
    with pytest.raises(DataError, match="1,998 columns of 600,000 rows"):
        sample("C(ward)", data)


@pytest.mark.parametrize(
    "terms", ["scale(x)*f", "poly(x, 2) + bs(z, df=4) + cr(x, df=3)", "I((x - x.mean()) / sd(x))", "cut(x, 3)"]
)
def test_new_rows_get_the_fitted_state(terms):
    fitted = sample(terms + " + offset(center(z))")
    design = pickle.loads(pickle.dumps(fitted.design))
    built = new_rows(design, DATA.iloc[[8, 3]].drop(columns=["y", "s"]))
    np.testing.assert_allclose(built.columns, np.array(fitted.problem.columns)[:, [8, 3]], atol=1e-14)
    np.testing.assert_allclose(built.offset, fitted.problem.offset[[8, 3]])
    few, many = (len(pickle.dumps(sample(terms, pd.concat([DATA] * copies)).design)) for copies in (2, 50))
    assert many < few + 100  # it holds no rows


def test_building_new_rows():
    design = sample("f + log(x) + offset(z)").design
    built = new_rows(design, {"f": ["c", None, "a"], "x": [1, 2, np.nan], "z": [7, 8, 9]})
    assert built.missing.tolist() == [False, True, True]
    assert [column[0] for column in built.columns] == [0, 1, 0]
    assert built.offset[0] == 7
    with pytest.raises(DataError, match=r"f is 'd' in row 2, which is not among its levels"):
        new_rows(design, {"f": ["c", "d"], "x": [1, 2], "z": [0, 0]})
    with pytest.raises(DataError, match="no column 'z'"):
        new_rows(design, {"f": ["c"], "x": [1]})
    with pytest.raises(DataError, match="outside the spline's range"):
        new_rows(sample("bs(x, df=4)").design, {"x": [99]})


@pytest.mark.parametrize(
    "term", ["x.rank()", "I(x - x.iloc[0])", "pd.qcut(x, 3, labels=False)", "I(x - x.groupby(s).transform('mean'))"]
)
def test_a_term_that_looks_at_other_rows_is_not_applied_to_new_ones(term):
    design = sample(term).design
    with pytest.raises(DataError, match="depends on other rows"):
        new_rows(design, DATA)


def test_a_part_of_a_study_takes_a_fixed_design():
    design = sample("f").design
    part = sample_under(design, from_formula("y ~ f + strata(s)", DATA[(DATA.f == "c") & ~DATA.y], logit_options()))
    assert part.account.informative_strata == 0
    assert [column.mean() for column in part.problem.columns] == [0, 1]


def test_sums_of_columns_and_factors_do_not_import_formulaic():
    script = """
import sys
from samples import formula_sample
data = {f"m{j}": [j, 1] for j in range(2000)} | {"y": [0, 1], "s": [1, 1]}
assert len(formula_sample(f"y ~ {' + '.join(list(data)[:2000])} + strata(s)", data).problem.columns) == 2000
formula_sample("y ~ C(m0) + log(m2) + strata(s)", data)
assert "formulaic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize("term", ["cr(x, df=4)", "cr(x, knots=[3, 5])", "cc(x, df=4, lower_bound=0, upper_bound=10)"])
def test_a_spline_that_spans_the_intercept_drops_a_column(term):
    whole = formulaic.Formula(f"0 + {term}").get_model_matrix(DATA).to_numpy()
    np.testing.assert_allclose(whole.sum(axis=1), 1)
    np.testing.assert_allclose(matrix(term), whole[:, 1:], atol=1e-12)


@pytest.mark.parametrize("term", ["I(f == 1)", "I((k != '2') & flag)", "f.isin([1, 2])", "k.isin(['1'])"])
def test_text_is_not_compared_with_numbers(term):
    with pytest.raises(DataError, match=r"compares (text|numbers), such as"):
        sample(term)


@pytest.mark.parametrize("name", ["y", "s", "x"])
def test_an_empty_column_is_named_first(name):
    with pytest.raises(DataError, match=f"^'{name}' is missing in all 60 rows"):
        formula_sample("y ~ z + x + strata(s)", DATA.assign(**{name: np.nan}))


@pytest.mark.parametrize("data", [DATA, "study.csv", "~/study.csv"], ids=["frame", "path", "home"])
def test_swapped_arguments_are_named(data):
    with pytest.raises(DataError, match="swapped"):
        formula_sample(data, "y ~ x + strata(s)")


def test_integers_that_a_double_would_blur():
    origin = 1_700_000_000_000_000_000
    data = DATA.assign(clock=origin + DATA.k, seconds=origin + DATA.k * 10**9, id=origin + DATA.s)
    with pytest.raises(DataError, match=r"I\(clock - \d{19}\)"):
        sample("clock", data)
    np.testing.assert_array_equal(matrix("I(clock - clock.min())", data)[:, 0], DATA.k - 1)
    assert sample("seconds + id", data).design.names == ("seconds", "id")
