"""The kinds of fit, term and result that crossing/test_crossing.py crosses. A new one joins by being listed here."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import clogit


def simulated_study(sets=72, size=4):
    """Choice sets in groups, with an outcome for each family. Every covariate matters, and x's slope varies."""
    rng, rows = np.random.default_rng(4), sets * size
    study = pd.DataFrame({"s": np.arange(sets).repeat(size), "alternative": np.tile([*"ABCD"], sets)})
    study["g"] = study.s % 12
    for name in ("x", "x_lag1", "x_lag2", "z", "shock"):
        study[name] = rng.normal(size=rows)
    study["price"], study["dose"] = rng.uniform(1, 4, rows), rng.uniform(1, 9, rows)
    study["f"], study["grade"] = rng.choice([*"abc"], rows), rng.integers(1, 4, rows)
    study["a"], study["b"] = rng.integers(0, 2, (2, rows))
    utility = 0.5 * study.x - 0.9 * study.price + 0.5 * (study.f == "b") + 0.1 * study.dose + 0.2 * study.grade
    utility += rng.normal(size=12)[study.g] * study.shock
    study["rank"] = (-utility - rng.gumbel(size=rows)).groupby(study.s).rank().astype(int)
    study["chosen"] = (study["rank"] == 1) * 1
    study["y"] = study["case"] = (utility + 1 + rng.logistic(size=rows) > 0) * 1
    study["level"] = np.digitize(utility + 1 + rng.logistic(size=rows), [-1, 1])
    study["events"] = rng.poisson(np.exp(2 + utility / 2))
    study["n"], study["copies"] = rng.integers(1, 3, rows), 1 + (study.s % 3 == 0)
    study["w"], study["set_weight"] = rng.uniform(1, 2, rows), 1.0 + study.s % 3
    study["sex"] = np.where(study.s % 5 < 2, "F", "M")
    study["kind"] = np.argmax(np.outer(utility + 1, [0, 1, -0.5]) + rng.gumbel(size=(rows, 3)), axis=1)
    study["days"] = 7 + study.index % 3
    return study


STUDY = simulated_study()
NEW = STUDY.assign(n=1, copies=1)  # to predict for


@dataclass(frozen=True)
class Term:
    """A way to put a variable in the model.

    Attributes:
        text: As in the formula.
        recoded: Another coding of the same model.
        variable: Whose effect is asked for.
        values: Two of its values, the second being the reference.
        moderators: Their values, at which the effect is taken.
        is_smooth: Whether the predictor has a slope in the variable.
        is_curved: Whether there is a straight line to test it against.
    """

    text: str
    recoded: str
    variable: str = "x"
    values: tuple = (1.0, -0.5)
    moderators: dict = field(default_factory=dict)
    is_smooth: bool = True
    is_curved: bool = False

    @property
    def where(self):
        return {"at": {self.variable: [self.values[0]]}, "reference": self.reference}

    @property
    def reference(self):
        return {self.variable: self.values[1], **self.moderators}


TERMS = {
    "number": Term("x", "I(x / 10 + 3)"),
    "transform": Term("log(dose)", "log2(dose)", "dose", (6.0, 2.0)),
    "factor": Term("f", "C(f, Sum)", "f", ("c", "b"), is_smooth=False),
    "groups": Term("quantiles(x, 3)", "C(quantiles(x, 3), Sum)", is_smooth=False),
    "spline": Term("ns(x, df=2)", "ns(I(2 * x + 1), df=2)", is_curved=True),
    "interaction": Term("x * z", "x * I(2 * z - 3)", moderators={"z": 0.7}),
    "curve by factor": Term("poly(x, 2) * f", "(x + I(x^2)) * C(f, Sum)", moderators={"f": "b"}),
    "lags": Term("crossbasis(ns(x, df=2), lags=2)", "ns(x, df=2) + crossbasis(ns(x, df=2), lags=2)", is_curved=True),
    "lagged condition": Term("crossbasis(x > 0.5, lags=2)", "crossbasis(x <= 0.5, lags=2)", is_smooth=False),
    "lag shape": Term(
        "crossbasis(ns(x, df=2), lags=[1, 2], lag_degree=1)",
        "crossbasis(ns(x, df=2), lags=[1, 2], lag_breaks=[2])",
        is_curved=True,
    ),
}


@dataclass(frozen=True)
class Kind:
    """A kind of fit.

    Attributes:
        outcome: Its column.
        options: For `clogit.fit`.
        more: Terms that it adds to the formula.
        make: Turns a function that fits a table, and the table, into the fit.
    """

    outcome: str
    options: dict = field(default_factory=dict)
    more: str = ""
    make: object = lambda fit, data: fit(data)

    @property
    def is_choice(self):
        return self.outcome in ("chosen", "rank")

    def fit(self, term, data):
        formula = f"{self.outcome} ~ {term} + price + C(grade){self.more} + strata(s)"
        return self.make(lambda table: clogit.fit(formula, table, **self.options), data)


def imputed(fit, data):
    data = pd.DataFrame(data, columns=data.columns) if not isinstance(data, pd.DataFrame) else data
    return clogit.pool(fit(data.assign(price=data.price.mask(data.s % 9 == k, data.price / 2))) for k in range(3))


KINDS = {
    "choices": Kind("chosen"),
    "panel": Kind("y"),
    "firth": Kind("chosen", {"method": "firth"}),
    "unconditional": Kind("y", {"method": "unconditional"}),
    "counts": Kind("case", {"counts": "n"}),
    "stratum_counts": Kind("chosen", {"stratum_counts": "copies"}),
    "cluster": Kind("chosen", {"cluster": "g"}),
    "survey": Kind("chosen", {"survey": clogit.Survey("set_weight", psu="g")}),
    "pairwise": Kind("y", {"survey": clogit.Survey("w", stratum_weights=1)}),
    "poisson": Kind("events", {"family": "poisson"}),
    "quasipoisson": Kind("events", {"family": "quasipoisson", "cluster": False}),
    "ranked": Kind("rank", {"family": "ranked"}),
    "ordered": Kind("level", {"family": "ordered"}),
    "multinomial": Kind("kind", {"family": "multinomial"}),
    "random": Kind("chosen", more=" + (shock | g)"),
    "classes": Kind("chosen", {"classes": 2, "membership": "I(g % 4)"}, " + (shock | g)"),
    "random survey": Kind("chosen", {"survey": clogit.Survey("set_weight", psu="g")}, " + (shock | g)"),
    "random counts": Kind("events", {"family": "poisson"}, " + (shock | g)"),
    "absorbed": Kind("chosen", more=" + absorb(alternative)"),
    "absorbed counts": Kind("events", {"family": "poisson"}, " + absorb(alternative, sex) + absorb(a)"),
    "pooled": Kind("chosen", make=imputed),
    "pooled counts": Kind("events", {"family": "quasipoisson"}, make=imputed),
    "dask": Kind("chosen", make=lambda fit, data: fit(dd.from_pandas(data, npartitions=2))),
    "case series": Kind(
        "events", {"family": "poisson"}, " + offset(log(days))", lambda fit, data: fit(data.assign(first_day=0))
    ),
}


@dataclass(frozen=True)
class Cell:
    """What a result is asked of."""

    fit: object
    kind: Kind
    term: Term
    data: object

    def ratios(self, **options):
        is_count = self.fit.model.options.family.is_count
        return (self.fit.rate_ratios if is_count else self.fit.odds_ratios)(**options)

    def named(self, column):
        """Its coefficient, which is the last outcome's if there are several."""
        return "".join(f"{outcome}:" for outcome in self.fit.design.outcomes[-1:]) + column

    def smaller(self):
        return self.kind.fit("1", self.data)


@dataclass(frozen=True)
class Result:
    """Something to ask of a fit.

    Attributes:
        ask: Takes a `Cell`.
        covers: The public names that it exercises, if not only its own.
        needs: Its keys in the support table.
        applies: Whether the question means anything for a `Cell`.
        is_effect: Whether it is the same under any coding of the term.
        reads_rows: Whether a fit without its rows may refuse it, beyond what the support table says.
        reads_values: Whether it needs the variable's percentiles, which a Dask fit has only for a spline.
        is_of_rows: Whether it describes the table's rows or strata one by one, or draws from them.
    """

    ask: object
    covers: str = ""
    needs: tuple = ()
    applies: object = lambda cell: True
    is_effect: bool = False
    reads_rows: bool = False
    reads_values: bool = False
    is_of_rows: bool = False


def axes():
    return Figure().subplots()


def report(cell):
    with tempfile.TemporaryDirectory() as folder:
        cell.fit.report(path := Path(folder, "report.html"), **cell.term.where)
        return path.read_text(encoding="utf-8").count("<table")


def members(*names):
    return Result(lambda cell: {name: getattr(cell.fit, name) for name in names}, " ".join(names))


def is_choice(cell):
    return cell.kind.is_choice


def has_classes(cell):
    return isinstance(cell.fit, clogit.LatentClassResult)


def stands_alone(cell):
    return not cell.term.moderators


def dearer(data):
    return data.assign(price=data.price + (data.alternative == "A"))


RESULTS = {
    "coefficients": members("params", "bse", "pvalues", "tvalues", "term_status", "df_model", "converged"),
    "words": members("method", "estimator", "notes", "endog_names"),
    "sizes": members("nobs", "df_inference", "level_counts"),
    "account": Result(lambda c: c.fit.account, "account sample", is_of_rows=True),
    "likelihood": Result(lambda c: [c.fit.llf, c.fit.llnull], "llf llnull", applies=lambda c: c.kind.make != imputed),
    "criteria": Result(lambda c: [c.fit.aic, c.fit.bic, c.fit.prsquared], "aic bic prsquared", ("comparison",)),
    "lr_test": Result(lambda c: clogit.lr_test(c.smaller(), c.fit), needs=("comparison",), is_effect=True),
    "tidy": Result(lambda c: c.fit.tidy()),
    "to_dict": Result(lambda c: c.fit.to_dict()["terms"]),
    "cov_params": Result(lambda c: c.fit.cov_params()),
    "conf_int": Result(lambda c: c.fit.conf_int()),
    "profile limits": Result(
        lambda c: c.fit.contrast("price", method="profile"), "contrast", ("likelihood",), reads_rows=True
    ),
    "summary": Result(lambda c: c.fit.summary()),
    "summary at values": Result(
        lambda c: c.fit.summary(terms=c.term.variable, **c.term.where), "summary", reads_rows=True
    ),
    "ratios": Result(lambda c: c.ratios(), "odds_ratios rate_ratios"),
    "ratios at values": Result(lambda c: c.ratios(per={"price": 2}, **c.term.where), "odds_ratios", reads_rows=True),
    "table": Result(lambda c: clogit.table(c.fit, stars=True)),
    "report": Result(report, needs=("report",), applies=lambda c: c.term == TERMS["lags"], reads_rows=True),
    "global_tests": Result(lambda c: c.fit.global_tests()),
    "term_tests": Result(lambda c: c.fit.term_tests("wald")),
    "term_tests by likelihood": Result(
        lambda c: c.fit.term_tests("lr"), "term_tests", ("likelihood",), reads_rows=True
    ),
    "joint_test": Result(lambda c: c.fit.joint_test(["price", "grade"], "wald"), is_effect=True),
    "compare": Result(
        lambda c: c.fit.compare({c.term.variable: [c.term.values[0]]}, c.term.reference, method="wald"),
        is_effect=True,
        applies=lambda c: "crossbasis" not in c.term.text,
    ),
    "curve": Result(
        lambda c: c.fit.curve(c.term.variable, [c.term.values[0]], c.term.reference, method="wald"), is_effect=True
    ),
    "default curve": Result(
        lambda c: c.fit.curve(c.term.variable, method="wald"), "curve", applies=stands_alone, reads_values=True
    ),
    "curve from its minimum": Result(
        lambda c: c.fit.curve("x", [1.0], "minimum", method="wald").estimate,
        "curve",
        ("minimum",),
        lambda c: c.term == TERMS["spline"],
    ),
    "trend_test": Result(lambda c: c.fit.trend_test("grade"), needs=("trend",), is_effect=True),
    "nonlinearity_test": Result(lambda c: c.fit.nonlinearity_test("x", "wald"), applies=lambda c: c.term.is_curved),
    "reri": Result(
        lambda c: c.fit.reri(c.named("x"), c.named("z")),
        applies=lambda c: c.term == TERMS["interaction"] and c.fit.method != "firth",
    ),
    "subgroups": Result(
        lambda c: clogit.subgroups(c.fit, c.term.variable, "sex", **c.term.where).table(),
        needs=("subgroups",),
        applies=stands_alone,
    ),
    "attributable_fraction": Result(
        lambda c: c.fit.attributable_fraction(c.term.variable, c.term.values[1]),
        needs=("attributable",),
        is_effect=True,
    ),
    "meta": Result(
        lambda c: clogit.meta({1: c.fit, 2: c.fit}, c.term.variable).curve(c.term.values[:1], c.term.values[1], site=1),
        needs=("meta",),
        applies=stands_alone,
        reads_values=True,
    ),
    "semi_elasticities": Result(
        lambda c: c.fit.semi_elasticities(),
        needs=("semi_elasticities",),
        applies=lambda c: not is_choice(c) and c.term.is_smooth,
    ),
    "predict": Result(
        lambda c: c.fit.predict(NEW),
        needs=("prediction",),
        is_effect=True,
    ),
    "fitted values": Result(lambda c: c.fit.predict(), "predict", ("prediction",), reads_rows=True, is_of_rows=True),
    "linear predictor": Result(
        lambda c: np.diff(c.fit.predict(NEW, kind="linear")[:4], axis=0), "predict", is_effect=True
    ),
    "simulate": Result(lambda c: c.fit.simulate(STUDY, 2), needs=("simulation",), is_effect=True, is_of_rows=True),
    "residuals": Result(lambda c: c.fit.residuals(), needs=("residuals",), is_effect=True, is_of_rows=True),
    "influence": Result(
        lambda c: c.fit.influence().leverage.sort_index(), needs=("influence",), is_effect=True, is_of_rows=True
    ),
    "concordance": Result(lambda c: c.fit.concordance(NEW), needs=("concordance",), is_effect=True),
    "bootstrap": Result(
        lambda c: c.fit.bootstrap(40).bse,
        needs=("bootstrap",),
        applies=lambda c: c.term == TERMS["number"],
        is_of_rows=True,
    ),
    "cross_validate": Result(
        lambda c: clogit.cross_validate(c.fit, 2).tidy(), needs=("cross_validation",), is_of_rows=True
    ),
    "shares": Result(lambda c: clogit.choice.shares(c.fit, NEW), needs=("choices",), applies=is_choice, is_effect=True),
    "elasticities": Result(
        lambda c: clogit.choice.elasticities(c.fit, NEW, "price"),
        needs=("choices",),
        applies=is_choice,
        is_effect=True,
    ),
    "surplus": Result(
        lambda c: clogit.choice.surplus(c.fit, NEW, dearer(NEW)),
        needs=("choices",),
        applies=is_choice,
        is_effect=True,
    ),
    "willingness_to_pay": Result(
        lambda c: clogit.choice.willingness_to_pay(c.fit, at=c.term.moderators or None),
        needs=("choices",),
        applies=is_choice,
    ),
    "part_worths": Result(
        lambda c: clogit.choice.part_worths(c.fit),
        needs=("choices",),
        applies=is_choice,
        is_effect=True,
        reads_values=True,
    ),
    "importance": Result(
        lambda c: clogit.choice.importance(c.fit, opt_out={"alternative": "D"}),
        needs=("choices",),
        applies=is_choice,
        is_effect=True,
        reads_rows=True,
    ),
    "forest": Result(lambda c: c.fit.plot.forest(ax=axes())),
    "dose_response": Result(
        lambda c: c.fit.plot.dose_response(c.term.variable, c.term.reference, method="wald", ax=axes()),
        reads_values=True,
    ),
    "lag_curve": Result(
        lambda c: c.fit.plot.lag_curve("x", 1.0, -0.5, method="wald", ax=axes()),
        needs=("lag_plots",),
        applies=lambda c: "crossbasis" in c.term.text,
    ),
    "surface": Result(
        lambda c: c.fit.plot.surface("x", ax=axes()), needs=("lag_plots",), applies=lambda c: c.term == TERMS["lags"]
    ),
    "plot of influence": Result(
        lambda c: c.fit.plot.influence(ax=axes()),
        "influence",
        ("influence",),
        lambda c: c.term == TERMS["number"],
        is_of_rows=True,
    ),
    "profile": Result(
        lambda c: c.fit.plot.profile(c.named("price"), ax=axes()),
        needs=("likelihood",),
        applies=lambda c: c.term == TERMS["number"],
        reads_rows=True,
    ),
    # What only some fits have
    "intercepts": Result(lambda c: c.fit.intercepts.sort_index(), applies=lambda c: c.fit.method == "unconditional"),
    "absorbed_effects": Result(lambda c: c.fit.absorbed_effects, applies=lambda c: "absorb" in c.kind.more),
    "conditional": Result(lambda c: c.fit.conditional.tidy(), applies=lambda c: c.fit.method == "unconditional"),
    "dispersion": Result(
        lambda c: [c.fit.dispersion, c.fit.qaic],
        "dispersion qaic",
        applies=lambda c: isinstance(c.fit, clogit.PoissonResult),
    ),
    "heterogeneity_test": Result(
        lambda c: [c.fit.outcomes, c.fit.heterogeneity_test("grade", method="wald")],
        "outcomes heterogeneity_test",
        applies=lambda c: isinstance(c.fit, clogit.MultinomialResult),
        is_effect=True,
    ),
    "random": Result(
        lambda c: [c.fit.random.tidy(), c.fit.random.by_group().sort_index()],
        applies=lambda c: isinstance(c.fit, clogit.MixedResult),
    ),
    "groups": Result(
        lambda c: c.fit.plot.groups(ax=axes()), applies=lambda c: isinstance(c.fit, clogit.MixedResult), is_of_rows=True
    ),
    "classes": Result(
        lambda c: [c.fit.classes.tidy(), c.fit.caic, c.fit.plot.classes(ax=axes())], "classes caic", applies=has_classes
    ),
    "by_class": Result(
        lambda c: clogit.choice.willingness_to_pay(c.fit, at=c.term.moderators or None, by_class=True),
        applies=has_classes,
    ),
    "imputations": Result(
        lambda c: [c.fit.imputations, len(c.fit.fits), c.fit.missing_information],
        "imputations fits missing_information",
        applies=lambda c: c.kind.make == imputed,
    ),
}
