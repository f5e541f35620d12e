"""Saved fits. crossing/test_crossing.py holds every result of a loaded fit against its original's."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from crossed import KINDS, NEW, STUDY, simulated_study
from numpy.testing import assert_allclose, assert_array_equal
from saved.make import FOLDER, results

import clogit
from clogit.cli.main import main
from clogit.io.fit_file import read_fit, write_fit

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning", "ignore::clogit.SeparationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def choices(terms="x + f", data=STUDY, **options):
    return clogit.fit(f"chosen ~ {terms} + strata(s)", data, **options)


@pytest.mark.parametrize("file", sorted(FOLDER.parent.glob("version_*/*.json")), ids=lambda file: file.stem)
def test_the_files_of_every_version_give_what_they_gave(file):
    fit, record = clogit.load(file), json.loads(file.with_suffix(".results").read_text("utf-8"))
    found = results(fit, pd.DataFrame(record["rows"]))
    for name, values in record["results"].items():
        # Another processor rounds in another order.
        assert_allclose(found[name], np.array(values, float), rtol=1e-9, atol=1e-12, err_msg=name)
    assert "Formula" in fit.summary() and str(clogit.table(fit))


def test_every_kind_of_fit_has_a_file():
    assert {name.replace(" ", "_") for name in KINDS} <= {file.stem for file in FOLDER.glob("*.json")}


@pytest.mark.parametrize(
    "kind", ["choices", "unconditional", "cluster", "poisson", "ranked", "random", "classes", "pooled"]
)
def test_predictions_keep_every_bit_through_two_savings(kind, path):
    fit = KINDS[kind].fit("ns(x, df=3) * f + scale(z)", STUDY)
    fit.save(path)
    clogit.load(path).save(path)
    loaded = clogit.load(path)
    assert type(loaded) is type(fit) and str(loaded.summary()) == str(fit.summary())
    assert_array_equal(loaded.predict(NEW), fit.predict(NEW))


def test_separation_and_aliases_are_kept(path):
    fit = choices("x + I(2 * x) + I(chosen * (s < 5))")
    fit.save(path)
    pd.testing.assert_frame_equal(clogit.load(path).tidy(), fit.tidy())
    assert fit.term_status.tolist() == ["finite", "aliased", "infinite"]


def test_a_fit_to_arrays(path):
    fit = clogit.fit_arrays(STUDY.chosen, STUDY[["x", "price"]], STUDY.s, cluster=STUDY.g)
    fit.save(path)
    assert_array_equal(*(each.predict(STUDY[["x", "price"]], strata=STUDY.s) for each in (fit, clogit.load(path))))


@pytest.mark.parametrize("options", [{}, {"cluster": "s"}], ids=str)
def test_the_file_holds_no_labels_and_does_not_grow_with_rows_or_clusters(path, options):
    sizes = []
    for sets in 100, 3000:
        study = simulated_study(sets)
        choices("ns(x, df=3) + f", study.assign(s="patient " + study.s.astype(str)), **options).save(path)
        sizes.append(len(text := path.read_text("utf-8")))
        assert "patient" not in text
    assert sizes[1] < 1.05 * sizes[0]  # numbers differ in their digits


def test_what_needs_rows_says_so(path):
    choices().save(path)
    for fit in clogit.load(path), pickle.loads(pickle.dumps(clogit.load(path))):
        with pytest.raises(clogit.DataError, match="needs the study's rows"):
            fit.influence()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[: len(text) // 2], "damaged: it is not whole JSON"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace('"beta":[', '"beta":[1,'), "do not match their digest"),
        (lambda text: text.replace('"version":1', '"version":99'), "version 99.*Upgrade"),
        (lambda text: '{"terms": []}', "not a saved fit"),
    ],
)
def test_a_spoilt_file_gets_a_clear_error(path, spoil, words):
    choices().save(path)
    path.write_text(spoil(path.read_text("utf-8")), encoding="utf-8")
    with pytest.raises(clogit.DataError, match=words):
        clogit.load(path)


def test_an_array_of_the_wrong_shape_never_reaches_a_kernel(path):
    choices().save(path)
    contents = read_fit(path)
    contents["model"]["coefficients"]["beta"].pop()
    write_fit(contents, path)
    with pytest.raises(clogit.DataError, match="damaged"):
        clogit.load(path)


def test_a_formula_with_attributes_needs_trust(path):
    fit = choices("np.log(dose)")
    fit.save(path)
    with pytest.raises(clogit.DataError, match="trusted=True"):
        clogit.load(path)
    assert_array_equal(clogit.load(path, trusted=True).predict(NEW), fit.predict(NEW))


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(clogit.DataError, match=r"End the name in \.json"):
        choices().save(tmp_path / "fit.docx")


def test_the_command_saves_and_takes_values(tmp_path, path):
    STUDY.to_csv(data := tmp_path / "study.csv", index=False)
    flags = ["--save", str(path), "--at", "x=-1,p90", "--reference", "x=0", "--per", "price=2"]
    result = CliRunner().invoke(main, ["fit", str(data), "chosen ~ ns(x, df=2) + price + strata(s)", *flags])
    expected = clogit.load(path).summary(at={"x": [-1, "p90"]}, reference={"x": 0}, per={"price": 2})
    assert result.exit_code == 0 and str(expected.curves[0].as_text()) in result.stdout and "per 2" in result.stdout
