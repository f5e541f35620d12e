"""From a name as a user types it to the design's columns."""

import numpy as np
import pandas as pd
import pytest
from samples import formula_sample

import clogit
from clogit import DataError

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": np.arange(90) % 3 == 0,
        "s": np.arange(90) // 3,
        **{name: rng.uniform(1, 9, 90) for name in ("x", "z", "x_lag1", "x_lag2", "body mass", "a:b")},
        "f": rng.choice(["a", "b", "c"], 90),
        "time": rng.choice(["08:00", "9 am", "9am"], 90),
    }
)


def design_of(terms):
    return formula_sample(f"y ~ {terms} + strata(s)", DATA).design


@pytest.mark.parametrize(
    ("terms", "typed", "spelling", "columns"),
    [
        ("z + I(x/10)", "I(x/10)", "I(x / 10)", (1,)),
        ("z + I(x**2)", " I( x^2 ) ", "I(x ** 2)", (1,)),
        ("z + {x+1}", "{x+1}", "x + 1", (1,)),
        ("z + poly(x, 2)", "poly(x,2)", "poly(x, 2)", (1, 2)),
        ("z + poly(x, 2)", "poly(x,2)[2]", "poly(x, 2)[2]", (2,)),
        ("z + splines::ns(x, df=2)", "splines::ns(x,df = 2)", "ns(x, df=2)", (1, 2)),
        ("C(f, Treatment('b'))", 'C(f,Treatment("b"))[T.c]', "C(f, Treatment('b'))[T.c]", (1,)),
        ("z + `body mass`", "`body mass`", "body mass", (1,)),
        ("z + log(`body mass`)", "`body mass`", "body mass", (1,)),
        ("z * `body mass`", "`body mass` : z", "z:body mass", (2,)),
        ("z * `body mass`", "body mass:z", "z:body mass", (2,)),
        ("z * `a:b`", "a:b:z", "z:a:b", (2,)),
        ("x * f", "f:x", "x:f", (3, 4)),
        ("x * f", "f[T.c]:x", "x:f[T.c]", (4,)),
        ("x:f", "f[a]:x", "x:f[a]", (0,)),
        ("x * time", "time[T.9 am]:x", "x:time[T.9 am]", (3,)),
        ("x * time", "time[T.9am]:x", "x:time[T.9am]", (4,)),
        ("x:time", "time[08:00]:x", "x:time[08:00]", (0,)),
        ("z * cut(x, c(0,5,9))", "cut(x,c(0,5,9))[T.(5,9]]:z", "z:cut(x, c(0, 5, 9))[T.(5,9]]", (2,)),
        ("x * z + I(x**2)", "x", "x", (0,)),
        ("z * poly(x, 2)", "x", "x", (1, 2, 3, 4)),
        ("z + C(f)", "f", "f", (1, 2)),
        ("z + z:C(f)", "C( f )", "C(f)", (1, 2)),
        ("z + crossbasis(x, lags=2)", "x", "x", (1, 2, 3)),
        ("z + x_lag1 + log(x_lag2)", "x", "x", (1, 2)),
    ],
)
def test_a_name_as_typed(terms, typed, spelling, columns):
    design = design_of(terms)
    assert design.spelt(typed) == spelling
    assert design.select(typed) == design.select(spelling) == columns


@pytest.mark.parametrize("name", ["", "w", "x:x", "x:z", "f[T.d]", "f[T.b]:", "x + z", "I(x", "x#z", "s", 0, None, []])
def test_an_unknown_name(name):
    design = design_of("x * f + z")
    assert design.spelt(name) is None
    with pytest.raises(DataError, match="The model has no term"):
        design.select(name)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(DataError, match=r"Did you mean 'poly\(x, 2\)'"):
        design_of("z + poly(x, 2)").select("poly(x,3)")


def test_the_outcome_has_a_spelling_and_no_columns():
    design = formula_sample("I(y==1) ~ x + strata(s)", DATA).design
    assert design.spelt("I(y==1)") == "I(y == 1)"
    with pytest.raises(DataError, match="no term"):
        design.select("I(y==1)")


def test_the_names_of_arrays_are_not_code():
    columns = pd.DataFrame({"I(x/10)": DATA.x, "I(x / 10)": DATA.z})
    design = clogit.fit_arrays(DATA.y, columns, DATA.s).design
    assert [design.select(name) for name in columns] == [(0,), (1,)]
