"""Each call or formula that a builder or a message suggests is taken from the text itself, and run."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from shown_studies import sets
from suggestions import arguments, code, refusal

import clogit
from clogit.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning", "ignore::clogit.StudyWarning")


def study():
    """It has a column for each name that the messages use in their examples."""
    rng, data = np.random.default_rng(0), sets()
    rows, place = len(data), np.tile(np.arange(4), 60)
    data = data.assign(**{name: rng.uniform(1, 30, rows).round(1) for name in ("a", "b", "dose", "temp", "dose (mg)")})
    data["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D")
    data["score"] = rng.permuted(place.reshape(-1, 4), axis=1).ravel() + 1
    return data.assign(
        **{f"temp_lag{lag}": rng.normal(size=rows) for lag in range(1, 22)},
        **{"my score": data.score - 1, "Rank(0-3)": data.score - 1, "weight": data.copies},
        age=rng.integers(20, 80, rows),
        stage=rng.integers(1, 5, rows),
        grade=rng.integers(1, 4, rows),
        exposed=rng.integers(0, 2, rows),
        f=rng.choice(["a", "b", "never"], rows),
        hot=rng.random(rows) < 0.5,
        status=data.case + 1,
        alt=np.array(list("pqrs"))[place],
        picked="p",
        top=data.score.where(data.score < 3),
        clinic=data.centre,
        year=2000 + place % 2,
        huge=2**60 + rng.integers(0, 9, rows),
        spelt=rng.integers(0, 30, rows).astype(str),
        person=data.set // 2,
        task=data.set % 2,
    )


DATA = study()


def fitted(formula, data=DATA, **options):
    """A fit in which something was estimated."""
    fit = clogit.fit(formula, data, **options)
    assert np.isfinite(fit.params).any() and fit.llf < 0
    return fit


def with_term(term):
    return f"case ~ {term} + strata(set)"


# The term that is refused, how each suggestion in its message begins, and where the suggestion goes if it is no term.
TERMS = [
    ("x*x", ["I("], "{}"),
    ("x^2", ["I("], "{}"),
    ("log(a)^2", ["I("], "{}"),
    ("`my score`^2", ["I("], "{}"),
    ("`dose (mg)`^2", ["I("], "{}"),
    ("x/10", ["I("], "{}"),
    ("x - z", ["I("], "{}"),
    ("x:hot", ["x:C(", "x:as.numeric("], "{}"),
    ("x#z", ["a:b", "a*b"], "{}"),
    ("x %in% f", ["x:f", "f/x", "I("], "{}"),
    ("age > 60", ["I(age", "`dose"], "{}"),
    ("I(40 < age <= 60)", ["I(("], "{}"),
    ("I(a %*% b)", ["I(2"], "{}"),
    ("I(x - x[1])", ["quantile("], "I(x - {})"),
    ("sd(x)", ["I("], "{}"),
    ("I(x * pi)", ["np.pi"], "I(x * {})"),
    ("I(x == NA)", ["is.na("], "x + {}"),
    ("i.stage", ["C("], "{}"),
    ("ib2.stage", ["C("], "{}"),
    ("spelt", ["C("], "{}"),
    ("C(f, contr.treatment(2))", ["Treatment("], "C(f, {})"),
    ("C(f, 'b')", ["Treatment("], "C(f, {})"),
    ("relevel(factor(stage), ref=2)", ["ref='"], "relevel(factor(stage), {})"),
    ("factor(exposed, labels=c('no', 'yes'))", ["levels=0"], "factor(exposed, {})"),
    ("date", ["as.numeric(", "I(date"], "{}"),
    ("huge", ["I("], "{}"),
    ("interaction(a, b)", ["a:b"], "{}"),
    ("I(x - min(x))", ["x.min(", "pmin("], "I(z - {})"),
    ("I(x - max(x))", ["x.max(", "pmax("], "I(z - {})"),
    ("ns(x, df=3, Boundary.knots=range(x))", ["c(x"], "ns(x, df=3, Boundary.knots={})"),
    ("I(x / sum(x))", ["x.sum(", "I(a"], "I(x / {})"),
    ("I(x / var(x))", ["sd("], "I(x / {})"),
    ("I(x / IQR(x))", ["quantile(x, 0.75"], "I(x / ({}))"),
    ("rank(x)", ["x.rank("], "{}"),
    ("trunc(x)", ["as.integer("], "{}"),
    ("xor(a, b)", ["a !="], "x + I({})"),
    ("as.logical(x)", ["x !="], "x + I({})"),
    ("s(x)", ["ns(", "rcs(", "bs(", "cr("], "{}"),
    ("ntile(x, 4)", ["quantiles("], "{}"),
    ("crossbasis(temp)", ["crossbasis(ns"], "{}"),
    ("crossbasis(temp, lags=21, lag_knots=logknots(21, 3))", ["lag_knots=3"], "crossbasis(temp, lags=21, {})"),
    ("rcs(a, c(1, 1, 2))", ["rcs(x"], "{}"),
    ("x + x:offset(z)", ["offset(-"], "x + {}"),
    ("x + cluster(clinic, region)", ["cluster(c"], "x + {}"),
    ("x + (1 | centre)", ["(dose"], "{}"),
]


@pytest.mark.parametrize(("term", "starts", "place"), TERMS, ids=[each[0] for each in TERMS])
def test_a_suggested_term(term, starts, place):
    message = refusal(clogit.fit, with_term(term), DATA)
    for start in starts:
        fitted(with_term(place.format(code(message, start))))


@pytest.mark.parametrize(
    ("term", "starts", "column"),
    [
        ("ordered(x)", ["C(x, Poly", "C(x)"], "stage"),
        ("as.character(x)", ["factor(", "x.astype("], "f"),
        ("addNA(x)", ["x.fillna("], "f"),
    ],
)
def test_a_suggested_term_for_a_factor(term, starts, column):
    data = DATA.assign(x=DATA[column])
    message = refusal(clogit.fit, with_term(term), data)
    for start in starts:
        fitted(with_term(code(message, start)), data)


FORMULAS = [
    ("case ~ dose", "logit", '"case ~'),
    ("dose + strata(set)", "logit", '"case ~'),
    ("Surv(n, case) ~ dose + strata(set)", "logit", "case ~"),
    ("case ~ dose + dose:strata(set)", "logit", "dose + dose:C"),
    ("status ~ x + strata(set)", "logit", "I(status == 2"),
    ("status == 2 ~ x + strata(set)", "logit", "I(status"),
    ("I(case + 1) ~ x + strata(set)", "logit", "I(I(case + 1) == 2"),
    ("I(-score) ~ x + strata(set)", "ranked", "I(I("),
    ("{-score} ~ x + strata(set)", "ranked", "I("),
    ("`Rank(0-3)` ~ x + strata(set)", "ranked", "I("),
    ("I(2.5 - score) ~ x + strata(set)", "ranked", "I(I("),
    ("I(score - 1) ~ x + strata(set)", "ranked", "ifelse("),
    ("`my score` ~ x + strata(set)", "ranked", "ifelse("),
    ("`my score` ~ x + strata(set)", "ranked", "I("),
    ("top ~ x + strata(set)", "ranked", "ifelse("),
    ("I(2 * top) ~ x + strata(set)", "ranked", "ifelse("),
]


@pytest.mark.parametrize(("formula", "family", "start"), FORMULAS)
def test_a_suggested_formula_or_outcome(formula, family, start):
    advised = code(refusal(clogit.fit, formula, DATA, family=family), start).removesuffix(" ~ ...").strip('"')
    if "~" not in advised:
        advised = f"case ~ {advised}" if "strata" in advised else f"{advised} ~ x + strata(set)"
    fitted(advised, family=family)


def test_the_remedy_for_a_calculated_grade_of_text():
    advised = code(refusal(clogit.fit, "I(f) ~ x + strata(set)", DATA, family="ordered"), "factor(")
    fitted(advised.replace("...", "'never', 'a', 'b'") + " ~ x + strata(set)", family="ordered")


def test_the_remedy_for_reversed_ranks_keeps_their_order():
    advised = code(refusal(clogit.fit, "I(-score) ~ x + strata(set)", DATA, family="ranked"), "I(I(")
    by_hand = fitted("place ~ x + strata(set)", DATA.assign(place=5 - DATA.score), family="ranked")
    assert fitted(f"{advised} ~ x + strata(set)", family="ranked").llf == by_hand.llf


@pytest.mark.parametrize(
    ("formula", "options", "starts"),
    [
        ("n ~ x + strata(set)", {}, ['family="quasi', 'family="poisson', 'family="ordered']),
        ("score ~ x + strata(set)", {}, ['family="ranked']),
        ("grade ~ x + strata(set)", {"family": "ranked"}, ['family="ordered']),
        ("n ~ x + strata(set)", {"family": "quasipoisson", "method": "firth"}, ['family="poisson']),
        ("case ~ x + strata(set)", {"survey": "weight"}, ["survey=clogit"]),
    ],
)
def test_a_suggested_option(formula, options, starts):
    message = refusal(clogit.fit, formula, DATA, **options)
    for start in starts:
        fitted(formula, **options | arguments(message, start))


def test_firths_method_where_it_is_suggested():
    formula = with_term("x + rare")
    advised = arguments(str(fitted(formula).summary()), 'method="')
    assert np.isfinite(fitted(formula, **advised).params).all()
    advised = arguments(refusal(clogit.exact, with_term("x + z"), DATA, "x"), "method=")
    fitted(with_term("x + z"), **advised)


@pytest.mark.parametrize(
    ("term", "method", "start"),
    [("x", "nonlinearity_test", "rcs("), ("x", "trend_test", "quantiles("), ("stage", "trend_test", "C(")],
)
def test_a_term_that_a_test_needs(term, method, start):
    advised = code(refusal(getattr(fitted(with_term(term)), method), term), start)
    assert 0 <= getattr(fitted(with_term(advised)), method)(term).p_value <= 1


def test_arguments_after_the_fit():
    fit = fitted(with_term("ns(a, df=2) + z"))
    assert len(fit.attributable_fraction("a", **arguments(refusal(fit.attributable_fraction, "a"), 'reference="')))
    path = clogit.penalized_path(with_term("x + z"), DATA, n_alphas=3)
    advised = arguments(refusal(path.coef, 0.0123), "alphas=[") | arguments(refusal(path.coef), "cv=")
    assert len(clogit.penalized_path(with_term("x + z"), DATA, **advised).coef(0.0123)) == 2
    by_person = clogit.fit("case ~ x + strata(person)", DATA)
    advised = code(refusal(clogit.choice.shares, by_person, DATA), "strata(")
    assert len(clogit.choice.shares(fitted(f"case ~ x + {advised}"), DATA, by="alt")) == 4


def test_advice_for_random_coefficients_and_money():
    formula = with_term("x + (z | centre)")
    message = refusal(clogit.choice.willingness_to_pay, fitted(formula), price="z")
    lognormal = fitted(formula, DATA.assign(z=-DATA.x - DATA.z), **arguments(message, "lognormal="))
    assert len(clogit.choice.willingness_to_pay(lognormal, price="z"))
    advised = code(refusal(clogit.fit, with_term("x"), DATA, reml=True), "(dose")
    fitted(with_term(advised), reml=True)
    advised = code(refusal(clogit.fit, with_term("(x | region)"), DATA), "C(")
    fitted(with_term(f"x:{advised}"))
    fit = fitted(with_term("x + z + z:income"), DATA.assign(income=DATA.set * 100))
    advised = arguments(refusal(clogit.choice.willingness_to_pay, fit, price="z"), "at={")
    assert len(clogit.choice.willingness_to_pay(fit, price="z", at=dict.fromkeys(advised["at"], 4000)))


def test_advice_for_contrasts_groups_and_new_rows():
    fit = fitted(with_term("x + z"))
    assert len(fit.contrast(code(refusal(fit.contrast, "x * z"), '"x +').strip('"'))) == 1
    data = pd.concat([DATA, DATA.assign(set=DATA.set + 60)], ignore_index=True).assign(age=lambda each: each.set)
    fit = fitted(with_term("x"), data)
    by = eval(code(refusal(clogit.subgroups, fit, "x", by="age"), "data.age"))
    assert len(clogit.subgroups(fit, "x", by=by).tidy()) == 2
    fit = fitted(with_term("x"), counts=DATA.copies.to_numpy())
    new = DATA[["x", "set"]]
    assert len(fit.predict(new, cases=1, **arguments(refusal(fit.predict, new, cases=1), "counts="))) == len(DATA)


def test_terms_that_can_be_pooled():
    copies = [DATA.assign(x=1 + DATA.a / k) for k in (6, 7)]
    message = refusal(clogit.pool, [fitted(with_term("ns(x, df=2)"), each) for each in copies])
    for start in ("ns(x, knots", "cut(", "I("):
        assert len(clogit.pool([fitted(with_term(code(message, start)), each) for each in copies]).params)


def test_terms_that_a_dask_fit_can_calculate(monkeypatch):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("clogit.distributed.evidence.MAX_DISTINCT", 20)
    frame = dd.from_pandas(DATA[["case", "set"]].assign(x=2 * DATA.a), npartitions=2)
    with dask.config.set(scheduler="threads"):
        for term, starts in (("ns(x, df=3)", ["ns(x, knots", "scale(", "poly("]), ("I(x - x.mean())", ["I(x - 5"])):
            message = refusal(clogit.fit, with_term(term), frame)
            for start in starts:
                fitted(with_term(code(message, start)), frame)


def test_whole_calls():
    names = {"clogit": clogit, "fit": clogit.fit, "data": DATA, "y": DATA.case, "X": DATA[["x"]], "groups": DATA.set}
    swapped = refusal(clogit.fit, DATA, with_term("x"))
    assert eval(code(swapped, 'fit("'), names).llf == fitted(with_term("dose")).llf
    statsmodels = refusal(clogit.ConditionalLogit, DATA.case, DATA[["x"]], groups=DATA.set)
    assert eval(code(statsmodels, "clogit.fit_arrays("), names).llf == fitted(with_term("x")).llf
    advised = refusal(clogit.exact, "case ~ strata(set)", DATA).split("'")[1]
    assert 0 < clogit.exact(advised, DATA).p_value <= 1


def in_file(column, values):
    return DATA[["case", "set", "x"]].assign(**{column: np.resize(values, len(DATA))}).to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "term"),
    [
        (in_file("f", ["EU", "NA", "AS", "EU", "EU"]), "x + strata(f)"),
        (in_file("f", ["Oak", "oak", "Elm"]), "f"),
        (in_file("a", ["1.5", "#DIV/0!", "3", "4", "2"]), "a"),
        (in_file("a", ["1,5", "2,25", "3,5"]), "a"),
        (in_file("a", ["1,500", "2,250", "3,125"]), "a"),
    ],
    ids=range(5),
)
def test_suggested_options_for_a_file(text, term):
    message = refusal(clogit.fit, with_term(term), io.StringIO(text))
    offers = ["file_options=" + each for each in message.split("file_options=")[1:]]
    assert offers
    for offer in offers:
        fitted(with_term(term), io.StringIO(text), **arguments(offer, "file_options="))


RNG = np.random.default_rng(1)
DAYS = pd.date_range("2021-01-01", "2021-12-31")
DAILY = pd.DataFrame({"date": DAYS, "deaths": RNG.poisson(1, 365), "air quality": RNG.normal(size=365)})
COHORT = pd.DataFrame({"time": RNG.random(80), "event": RNG.integers(0, 2, 80), "EXPOSURE": RNG.normal(size=80)})
WIDE = pd.DataFrame({f"{name} {j}": RNG.normal(size=50) for name in ("unit cost", "time") for j in (1, 2, 3)})
RANKS = pd.DataFrame(RNG.permuted(np.tile([1, 2, 3], (50, 1)), axis=1), columns=["1", "2", "3"])
ITEMS = ["1", "2", "3"]
BUILDS = [
    (clogit.case_crossover, DAILY, {"count": "deaths"}),
    (clogit.case_crossover, DAILY[:31], {"count": "deaths"}),
    (clogit.nested_case_control, COHORT, {}),
    (clogit.choice.from_wide, WIDE.assign(pick=RANKS["1"]), {"choice": "pick"}),
    (clogit.choice.from_wide, RANKS, {"alternatives": ITEMS}),
    (clogit.choice.from_wide, WIDE.join(RANKS.add_prefix("Rank")), {"alternatives": ITEMS}),
    (clogit.from_pairs, WIDE, {"case": "1", "control": ["2", "3"]}),
]


@pytest.mark.parametrize(("builder", "table", "options"), BUILDS)
def test_the_fit_that_a_builder_and_its_command_suggest(builder, table, options, capsys, tmp_path, monkeypatch):
    data = builder(table, **options)
    fit = eval(capsys.readouterr().err.partition("Fit with: ")[2], {"clogit": clogit, "data": data})
    assert np.isfinite(fit.params).all()

    monkeypatch.chdir(tmp_path)
    flags = [f"--{name}={each}" for name, value in options.items() for each in np.atleast_1d(value)]
    line = [builder.__name__.replace("_", "-"), "-", *flags, "-o", "built.csv"]
    said = CliRunner().invoke(main, line, table.to_csv(index=False)).stderr
    result = CliRunner().invoke(main, shlex.split(said.partition("Fit with: clogit ")[2]))
    assert result.exit_code == 0, result.output
    assert f"{fit.params.iloc[0]:.4f}" in result.stdout


def test_arguments_that_a_builder_suggests():
    cohort = COHORT.assign(age=np.arange(80) % 5, entry=COHORT.time / 2)
    advised = arguments(refusal(clogit.nested_case_control, cohort, match={"age": 2}), "caliper={")
    advised |= arguments(clogit.nested_case_control(cohort).attrs["report"], 'entry="')
    assert "entry" not in clogit.nested_case_control(cohort, **advised).attrs["report"]

    days = {"date": ["01/02/2020", "02/02/2020", "03/02/2020"], "temp": [1, 2, 3]}
    advised = arguments(refusal(clogit.add_lags, days), "lags={")
    advised |= arguments(refusal(clogit.add_lags, days, **advised), 'date_order="dmy')
    assert clogit.add_lags(days, **advised).temp_lag1.tolist()[1:] == [1, 2]

    events = pd.DataFrame({"date": DAYS[40:60], "stratum_count": 2})
    options = {"exposures": DAILY, "period": (DAYS[0], DAYS[-1])}
    advised = arguments(refusal(clogit.case_crossover, events, **options), 'count="')
    advised |= {"averages": eval(code(refusal(clogit.case_crossover, events, **options, averages=[2]), "[("))}
    assert "Kept 40 of 40" in clogit.case_crossover(events, **options, **advised).attrs["report"]

    trips = {"mode": ["car", "bus"], "cost_bus": [1, 2], "cost_car": [3, 4]}
    for more, start, rows in (
        ({"cost_air": [5, 6]}, "alternatives=['air", 6),
        ({"av_bus": [0, 1], "av_car": [1, 1]}, "available=", 3),
    ):
        advised = arguments(refusal(clogit.choice.from_wide, trips | more, "mode"), start)
        assert len(clogit.choice.from_wide(trips | more, "mode", **advised)) == rows
