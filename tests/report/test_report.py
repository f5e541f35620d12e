import base64
import pickle
import re
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from shown_studies import OPTIONS, pairs, sets, text_of

import clogit
from clogit.report import report

pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")


@pytest.fixture
def page_of(tmp_path):
    def written(fit, **options):
        fit.report(tmp_path / "study.html", **options)
        return (tmp_path / "study.html").read_text(encoding="utf-8")

    return written


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering takes most of a report's time."""
    monkeypatch.setattr(report, "figure_bytes", lambda ax, kind: b"")


def methods_of(page):
    return text_of(page.partition("<h2>Methods</h2>")[2])


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_the_page_is_self_contained_and_labels_stay_text(page_of):
    label = '<script src="a.js"></script> 喫煙'
    data = sets().assign(level=lambda d: d.level.replace({"mid": label}), set=lambda d: "patient" + d.set.astype(str))
    data = data.rename(columns={"case": "</title><b>", "x": '"><u>'})
    page = page_of(clogit.fit('`</title><b>` ~ bs(`"><u>`, df=3) + level + rare + strata(set)', data))
    assert re.findall("<h2>(.*)</h2>", page) == [
        *("Model and sample", "Odds ratios", "Term tests", "Plots", "Coefficients", "Methods")
    ]
    tags = tags_of(page)
    assert not {"script", "b", "u", "a", "iframe"} & {tag for tag, _ in tags}
    assert all(value.startswith("data:") for _, given in tags for key, value in given.items() if key in ("src", "href"))
    assert label in text_of(page)
    images = [base64.b64decode(given["src"].partition(",")[2]) for tag, given in tags if tag == "img"]
    assert len(images) == 4
    drawn = "".join("".join(ElementTree.fromstring(image).itertext()) for image in images)
    assert "<script" in drawn
    assert "patient" not in page + drawn


# Each phrase is in the paragraph of exactly these fits.
SANDWICHES = {"cluster", "unconditional cluster", "survey", "pairwise"}
PHRASES = {
    "exact conditional likelihood": set(OPTIONS) - {"unconditional", "unconditional cluster", "pairwise"},
    "Firth": {"firth"},
    "penalised likelihood-ratio test": {"firth"},
    "95% Wald confidence": set(OPTIONS) - {"firth"},
    "biased": {"unconditional", "unconditional cluster"},
    "pairwise": {"pairwise"},
    "individuals in its stratum (n)": {"counts"},
    "number of times (copies)": {"counts"},
    "Sampling weights were applied": {"survey", "pairwise"},
    "12 clusters (centre)": {"cluster", "unconditional cluster"},
    "Satterthwaite's degrees of freedom": SANDWICHES,
    "12 primary sampling units (centre) in 2 design strata (region)": {"survey"},
    "60 primary sampling units (the strata)": {"pairwise"},
    "by a Wald test": SANDWICHES,
    "likelihood-ratio": set(OPTIONS) - SANDWICHES,
    "drawn independently": {"pairwise"},
    "strata to be independent": set(OPTIONS) - SANDWICHES,
    "no finite estimate exists for rare": set(OPTIONS) - {"firth"},
    "one-sided": {"plain", "counts"},
    "offset": set(),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_methods_are_true_of_the_options(name, page_of, undrawn):
    methods = methods_of(page_of(clogit.fit("case ~ x + rare + strata(set)", sets(), **OPTIONS[name])))
    assert {phrase for phrase in PHRASES if phrase in methods} == {p for p, names in PHRASES.items() if name in names}


def test_the_methods_follow_the_intervals_the_offset_and_missing_values(page_of, undrawn):
    data = sets().assign(x=lambda d: d.x.mask(d.index == 0))
    fit = clogit.fit("case ~ x + centre + offset(z) + strata(region, set)", data)
    methods = methods_of(page_of(fit, alpha=0.1, method="profile"))
    assert "strata defined by region and set, and z as an offset" in methods
    assert "we left out 1 for a missing value" in methods
    assert "59 cases and 177 controls in 59 informative strata; 1 stratum with no case" in methods
    assert "90% profile-likelihood confidence intervals and two-sided likelihood-ratio p-values" in methods
    assert "could not estimate centre" in methods


def test_a_pickled_fit_reports_wald_tests_and_says_so(page_of, undrawn):
    page = page_of(pickle.loads(pickle.dumps(clogit.fit("case ~ x + strata(set)", pairs(30, 10)))))
    assert "by a Wald test" in methods_of(page)
    assert "x 9.05 1 0.0026 Wald tests" in text_of(page)


def test_many_terms_are_not_refitted_and_the_forest_says_it_is_cut(page_of, undrawn):
    data = pairs(300, 300)
    page = page_of(clogit.fit_arrays(data.case, np.random.default_rng(0).normal(size=(1200, 101)), data.set))
    assert "by a Wald test" in methods_of(page)
    assert "first 60 of 101 rows" in page


@pytest.mark.parametrize("terms", ["", "centre +"])
def test_nothing_to_estimate(terms, page_of):
    page = page_of(clogit.fit(f"case ~ {terms} strata(set)", sets()))
    assert "<img" not in page
    assert "confidence" not in methods_of(page)


def test_a_curve_is_shown_at_each_level_of_its_moderator(page_of, undrawn):
    page = page_of(clogit.fit("case ~ bs(x, df=3)*sex + strata(set)", sets()))
    assert "x, at sex = F" in page and "x, at sex = M" in page


def test_without_matplotlib_the_page_says_what_to_install(page_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    text = text_of(page_of(clogit.fit("case ~ x + strata(set)", pairs(30, 10))))
    assert 'pip install ".[plots]"' in text
    assert "3.00 (1.47 to 6.14)" in text


def test_the_page_does_not_grow_with_the_strata(page_of):
    assert len(page_of(clogit.fit("case ~ x + strata(set)", pairs(30_000, 20_000)))) < 400_000


def test_a_failure_leaves_an_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "study.html"
    path.write_text("yesterday")
    monkeypatch.setattr(report, "figure_bytes", lambda ax, kind: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        clogit.fit("case ~ x + strata(set)", pairs(30, 10)).report(path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "yesterday")]


def test_the_methods_name_a_nested_design(tmp_path):
    rng = np.random.default_rng(0)
    cohort = {"time": rng.random(200), "event": rng.random(200) < 0.2, "x": rng.normal(size=200)}
    clogit.nested_case_control(cohort, quiet=True).to_csv(tmp_path / "sets.csv", index=False)
    clogit.fit("case ~ x + strata(stratum)", tmp_path / "sets.csv").report(tmp_path / "report.html")
    assert "a nested case-control study" in (tmp_path / "report.html").read_text("utf-8")
