"""Every kind of fit, with every kind of term, through every result.

Each cell gives an answer or the support table's refusal, and keeps it under changes that should not matter. By default
each pair of a fit and a term takes one of those changes, in rotation. Set CLOGIT_CROSS_ALL=1 for them all.
"""

import dataclasses
import inspect
import os
import pickle
import re
from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from crossed import KINDS, RESULTS, STUDY, TERMS, Cell
from matplotlib.axes import Axes

import clogit
from clogit.families import FOLDERS
from clogit.sample import support

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning")

TOLERANCE = 1e-6  # two searches for one maximum stop this close
QUADRATURE = 2e-3  # nodes and draws depend on the order and coding of the columns
RESTS_ON_DF = re.compile(r"conf_|_low|_high|p_?value|df|statistic|text|drawn|^conf_int")


def flattened(value, name=""):
    """A result's numbers and text, by name."""
    if isinstance(value, Axes):
        yield (
            f"{name} drawn",
            np.concatenate([[len(value.collections)], *(x.get_xydata().ravel() for x in value.lines)]),
        )
    elif isinstance(value, clogit.ModelTable):
        yield from flattened(value.tidy(), name)
        yield f"{name} text", str(value)
    elif isinstance(value, clogit.Summary):
        yield f"{name} text", str(dataclasses.replace(value, facts={}))
    elif isinstance(value, pd.DataFrame):
        yield from (
            (f"{name} {column}", value[column].to_numpy(float, na_value=np.nan))
            for column in value.select_dtypes("number")
        )
    elif isinstance(value, pd.Series) and "estimate" in value.index:
        yield from flattened(value.to_dict(), name)
    elif dataclasses.is_dataclass(value):
        yield from flattened(dataclasses.asdict(value), name)
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flattened(each, f"{name} {key}")
    elif np.asarray(value).dtype.kind in "biuf":
        yield name, np.asarray(value, float)
    else:
        yield f"{name} text", str(value)


def answers(cell, chosen=lambda result: True):
    """Each result that applies, flattened, or its refusal."""
    found = {}
    for name, result in RESULTS.items():
        if result.applies(cell) and chosen(result):
            try:
                found[name] = dict(flattened(result.ask(cell), name))
            except clogit.DataError as refusal:
                found[name] = refusal
    return found


def lacks_rows(answer):
    return isinstance(answer, Exception) and bool(re.search("needs (the study's|one data set's) rows", str(answer)))


def departures_from_the_table(cell, found):
    model, is_on_dask = cell.fit.model, "dask" in cell.fit.model.options.features
    for name, answer in found.items():
        result = RESULTS[name]
        is_allowed, is_refused = all(map(model.supports, result.needs)), isinstance(answer, Exception)
        may_lack_rows = (result.reads_rows and model.sample is None) or (result.reads_values and is_on_dask)
        if is_allowed and is_refused and not (may_lack_rows and lacks_rows(answer)):
            yield f"{name} is refused: {answer}"
        elif not is_allowed and not is_refused:
            yield f"{name} should be refused"
        elif not is_allowed and not lacks_rows(answer):
            reasons = (
                support.refusal(model.options.family, [each], key)
                for key in result.needs
                for each in model.options.features
            )
            if not any(reason and reason[1] in str(answer) for reason in reasons):
                yield f"{name} is refused, but not for the support table's reason: {answer}"


def differences(before, after, tolerance, ignores=lambda name, key: False):
    for name in before.keys() & after.keys():
        old, new = before[name], after[name]
        if isinstance(old, Exception) or isinstance(new, Exception):
            continue  # `departures_from_the_table` judges those
        for key in old:
            if ignores(name, key) or (isinstance(old[key], str) and tolerance > TOLERANCE):
                continue
            if isinstance(old[key], str):
                is_same = old[key] == new.get(key)
            else:
                is_same = np.shape(old[key]) == np.shape(new.get(key))
                is_same = is_same and np.allclose(old[key], new[key], tolerance, tolerance, equal_nan=True)
            if not is_same:
                yield f"{key} was\n{old[key]}\nand is\n{new.get(key)}"


def of_the_whole(result):
    return not result.is_of_rows


def refitted(cell, data, kind=None):
    kind = kind or cell.kind
    return Cell(kind.fit(cell.term.text, data), kind, cell.term, data)


# Each change gives the changed cell, the results that must stay, and which parts of them may move.


def shuffled(cell, folder):
    return refitted(cell, STUDY.sample(frac=1, random_state=1)), of_the_whole, None


def in_polars(cell, folder):
    is_plain = cell.kind.make is type(cell.kind).make
    return refitted(cell, pl.from_pandas(STUDY) if is_plain else STUDY.convert_dtypes()), of_the_whole, None


def recoded(cell, folder):
    changed = dataclasses.replace(cell, fit=cell.kind.fit(cell.term.recoded, STUDY))
    return changed, lambda result: result.is_effect, None


def pickled(cell, folder):
    fresh = refitted(cell, STUDY)  # so that it has kept nothing from the questions already asked
    return dataclasses.replace(cell, fit=pickle.loads(pickle.dumps(fresh.fit))), lambda result: True, None


def saved(cell, folder):
    refitted(cell, STUDY).fit.save(folder / "fit.json")
    defaults = ("coefficients", "tidy", "to_dict", "conf_int", "summary", "ratios", "table", "global_tests", "forest")

    def is_new_contrast(name, key):
        return cell.fit.estimates.variance.clusters and name not in defaults and RESTS_ON_DF.search(key)

    return dataclasses.replace(cell, fit=clogit.load(folder / "fit.json")), lambda result: True, is_new_contrast


def pooled_twice(cell, folder):
    if "pooled" in cell.fit.model.options.features or not cell.fit.model.options.supports("pooled"):
        with pytest.raises(clogit.DataError):
            clogit.pool([cell.fit, cell.fit])
        return cell, lambda result: False, None
    twice = dataclasses.replace(cell, fit=clogit.pool([cell.fit, cell.fit]))
    # Its tests are Wald's, with Barnard and Rubin's degrees of freedom.
    return twice, lambda result: result.is_effect, lambda name, key: RESTS_ON_DF.search(key)


def written_out(cell, folder):
    if "counts" in cell.kind.options:
        data = STUDY.loc[STUDY.index.repeat(STUDY.n)]
    else:
        data = pd.concat([STUDY, STUDY[STUDY.copies == 2].assign(s=lambda rows: rows.s + 1000)])
    options = {name: value for name, value in cell.kind.options.items() if not name.endswith("counts")}
    changed = refitted(cell, data.reset_index(drop=True), dataclasses.replace(cell.kind, options=options))
    return changed, of_the_whole, None


CHANGES = (shuffled, in_polars, recoded, pickled, saved, pooled_twice)


@pytest.mark.parametrize(("kind", "term"), list(product(KINDS, TERMS)))
def test_each_cell(kind, term, tmp_path):
    turn = list(KINDS).index(kind) + list(TERMS).index(term)
    changes = list(CHANGES) if os.environ.get("CLOGIT_CROSS_ALL") else [CHANGES[turn % len(CHANGES)]]
    changes += [written_out] if any(name.endswith("counts") for name in KINDS[kind].options) else []
    cell = Cell(KINDS[kind].fit(TERMS[term].text, STUDY), KINDS[kind], TERMS[term], STUDY)
    before = answers(cell)
    faults = list(departures_from_the_table(cell, before))
    for change in changes:
        changed, chosen, may_move = change(cell, tmp_path)
        after = answers(changed, chosen)
        is_refitted = change in (shuffled, in_polars, recoded, written_out)
        tolerance = QUADRATURE if "|" in cell.kind.more and is_refitted else TOLERANCE
        found = [
            *departures_from_the_table(changed, after),
            *differences(before, after, tolerance, may_move or (lambda *_: False)),
        ]
        faults += [f"{change.__name__}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)


def slopes(fit, variable, step=1e-6):
    """Of each row's linear predictor, as the variable rises."""
    risen = STUDY.assign(**{variable: STUDY[variable] + step})
    return (fit.predict(risen, kind="linear") - fit.predict(STUDY, kind="linear")) / step


@pytest.mark.parametrize("term", [name for name, term in TERMS.items() if term.is_smooth])
def test_slopes_are_those_of_the_predictions(term):
    text, variable = TERMS[term].text, TERMS[term].variable
    counts, choices = KINDS["poisson"].fit(text, STUDY), KINDS["choices"].fit(text, STUDY)
    name = text if term == "transform" else variable  # a lone covariate's slope is in its own units
    scale = STUDY.dose if term == "transform" else 1
    assert counts.semi_elasticities().estimate[name] == pytest.approx(
        (scale * slopes(counts, variable)).mean(), rel=1e-4
    )
    risen = STUDY.assign(**{variable: STUDY[variable] * np.where(STUDY.alternative == "A", 1 + 1e-7, 1)})
    before, after = (choices.predict(rows).groupby(STUDY.alternative).mean() for rows in (STUDY, risen))
    elasticities = clogit.choice.elasticities(choices, STUDY, variable).estimate
    assert elasticities["A", "A"] == pytest.approx(np.log(after / before)["A"] / 1e-7, rel=1e-4)


@pytest.mark.parametrize("text", ["x * z", "x * I(2 * z - 3) + price:z", "x + I(x * z) + price * z"])
def test_willingness_to_pay_is_a_ratio_of_slopes(text):
    fit = KINDS["choices"].fit(text, STUDY)
    row = STUDY[:1].assign(z=0.7)
    base, more_x, dearer = (
        fit.predict(row.assign(**change), kind="linear").item()
        for change in ({}, {"x": row.x + 1}, {"price": row.price + 1})
    )
    found = clogit.choice.willingness_to_pay(fit, at={"z": 0.7}).estimate["x"]
    assert found == pytest.approx(-(more_x - base) / (dearer - base))


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_every_public_result_is_crossed():
    exported = [getattr(clogit, name) for name in dir(clogit)]
    classes = [
        each for each in exported if inspect.isclass(each) and issubclass(each, clogit.FitResult | clogit.FitPlots)
    ]
    functions = [
        each for each in (*exported, *map(vars(clogit.choice).get, clogit.choice.__all__)) if inspect.isfunction(each)
    ]
    takers = {each.__name__ for each in functions if {"fit", "fits", "larger"} & {*inspect.signature(each).parameters}}
    crossed = {name for key, result in RESULTS.items() for name in (result.covers or key).split()}
    as_changes, internal = {"save", "pool"}, {"plot", "inference", "words"}
    assert takers.union(*map(public, classes)) - crossed - as_changes - internal == set()


def test_every_family_option_and_row_of_the_support_table_is_crossed():
    fits = [kind.fit("x", STUDY) for kind in KINDS.values()]
    assert {fit.model.options.family.name for fit in fits} == set(FOLDERS)
    features = {feature for fit in fits for feature in fit.model.options.features}
    assert set(support.OPTIONS) - features == {"scan", "exact", "lr", "score"}  # those make no fit
    needs = {key for result in RESULTS.values() for key in result.needs}
    assert set(support.RESULTS) - needs == {"odds_ratios", "rate_ratios"}  # each fit is asked for the one that it has
