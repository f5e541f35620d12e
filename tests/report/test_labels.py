import pytest
from shown_studies import sets, text_of

import clogit
from clogit.report.plots.figures import detached_axes

LABELS = {"x": "Dose", "sex": "Sex at birth", "level": "Grade", "z": "Age <b>", "case": "Cancer"}


def fit_of(terms, data=None):
    return clogit.fit(f"case ~ {terms} + strata(set)", sets() if data is None else data)


@pytest.mark.parametrize(
    ("terms", "variables"),
    [
        ("x + C(sex)", ["Dose", "Sex at birth", "Sex at birth"]),
        ("x*z", ["Dose", "Age <b>", "Dose:Age <b>"]),
        ("I(x / 10) + exp(z)", ["I(Dose / 10)", "exp(Age <b>)"]),  # the unit is not a dose's, and must not look so
        ("bs(x, df=3)", ["Dose"] * 7),
        ("sex:x", ["Sex at birth[F]:Dose", "Sex at birth[M]:Dose"]),
    ],
)
def test_a_variable_is_labelled_wherever_it_stands(terms, variables):
    fit = fit_of(terms)
    table = fit.odds_ratios(labels={name: LABELS[name] for name in fit.design.variables})
    assert table.variable.tolist() == variables
    assert table.odds_ratio.equals(fit.odds_ratios().odds_ratio)


def test_a_term_has_its_own_label_and_notes_use_labels():
    table = fit_of("sex*x").odds_ratios(labels={"sex": "Sex", "sex:x": "Extra for men"})
    assert table.variable.tolist() == ["Sex", "Sex", "x", "Extra for men"]
    assert table.note["x"] == "at Sex = F"
    assert fit_of("I(x/10)").odds_ratios(labels={"I(x/10)": "Per ten"}).variable.tolist() == ["Per ten"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"sexx": "Sex"}, "Did you mean 'sex'"),
        ({"x": 1}, "must be text"),
        (["Dose"], "must be a dict"),
        ({"x": "sex"}, "x and sex would both be shown"),
    ],
)
def test_bad_labels_are_refused(labels, words):
    with pytest.raises(clogit.DataError, match=words):
        fit_of("x + sex").odds_ratios(labels=labels)


def test_plots_are_asked_for_by_name_and_show_labels():
    plot = fit_of("bs(x, df=3) + C(sex) + level + z").plot
    forest = plot.forest(["sex", "z"], labels=LABELS, ax=detached_axes())
    assert [tick.get_text() for tick in forest.get_yticklabels()] == ["Sex at birth: F", "Sex at birth: M", "Age <b>"]
    assert len(plot.forest("x", ax=detached_axes()).get_yticks()) == 7
    assert plot.dose_response("x", 0, labels=LABELS, ax=detached_axes()).get_xlabel() == "Dose (reference: 0)"
    assert plot.profile("sex", labels=LABELS, ax=detached_axes()).get_xlabel().endswith("of Sex at birth[T.M]")
    assert plot.influence("sex", ax=detached_axes()).get_ylabel() == "dfbeta of C(sex)[T.M]"


def test_the_report_is_labelled(tmp_path):
    fit_of("x + sex + level + z").report(tmp_path / "study.html", method="profile", labels=LABELS)
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    assert "of Cancer on Dose, Sex at birth, Grade and Age <b>," in text_of(page)
    assert "<b>" not in page
    assert 'class="note"' not in page


@pytest.mark.parametrize(
    "labels",
    [
        {"sex": {"F": "Women", "M": "Men"}},
        {"sex": ("sex", {"F": "Women", "M": "Men"})},
        {"sex[F]": "Women", "C(sex)[T.M]": "Men"},
    ],
)
def test_levels_are_labelled_wherever_they_stand(labels):
    fit = fit_of("C(sex) * x")
    table = fit.odds_ratios(labels=labels)
    assert table.level.tolist() == ["Women", "Men", "", "Men"] and table.note["x"] == "at sex = Women"
    assert table.index.equals(fit.odds_ratios().index)
    assert fit_of("C(sex):x").odds_ratios(labels=labels).variable.tolist() == ["sex[Women]:x", "sex[Men]:x"]
    assert "at sex = Men" in fit_of("C(sex) * ns(x, 2)").odds_ratios(labels=labels).to_markdown()
    assert clogit.table({"a": fit_of("z"), "b": fit}, labels=labels).tidy().level.tolist()[1:3] == ["Women", "Men"]
    ax = fit_of("C(sex)").plot.dose_response("sex", labels=labels, ax=detached_axes())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["Women", "Men"]


def test_levels_of_groups_switches_and_subgroups():
    data = sets().assign(on=lambda rows: (rows.z > 0) * 1)
    labels = {"x": {"Q1": "Low", "Q2": "High"}, "on": {0: "Off", 1: "On"}}
    assert fit_of("quantiles(x, 2) + on", data).odds_ratios(labels=labels).level.tolist() == [
        "Low",
        "High",
        "On against Off",
    ]
    table = clogit.subgroups(fit_of("x"), "x", "sex").table(labels={"sex": ("Sex", {"F": "Women"})})
    assert table.variable.tolist() == ["Sex: Women", "Sex: M"]


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({"sex": {"f": "Women"}}, "no level 'f'"),
        ({"sex[F]": "M"}, "would both be shown"),
        ({"sex": {"F": 1}}, "must be text"),
        ({"x": {2: "Two"}}, "no factor"),
    ],
)
def test_bad_labels_of_levels(labels, words):
    with pytest.raises(clogit.DataError, match=words):
        fit_of("sex + x").odds_ratios(labels=labels)
