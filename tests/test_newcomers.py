"""What a newcomer meets: the data sets, help, completion, and results in a notebook."""

import pydoc
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from crossed import STUDY
from matplotlib.figure import Figure

import clogit
from clogit import progress

FORMULA = "chosen ~ a + b + strata(s)"


@pytest.mark.parametrize("name", clogit.datasets.names())
def test_each_data_set_loads_anywhere_and_says_where_it_is_from(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = clogit.datasets.load(name)
    assert len(table) and any(word in table.attrs["about"] for word in ("simulation", "licence", "public domain"))


def test_an_unknown_data_set_lists_the_known():
    with pytest.raises(clogit.DataError, match="matched_sets"):
        clogit.datasets.load("matched")


def test_help_fits_a_few_screens_and_names_every_function():
    text = pydoc.render_doc(clogit, renderer=pydoc.plaintext)
    assert len(text.splitlines()) < 120
    assert [name for name in dir(clogit) if name.islower() and name not in clogit.__doc__] == []


def test_completion_shows_what_is_documented():
    shown = set(dir(clogit.fit(FORMULA, STUDY)))
    assert shown >= {"params", "summary", "plot", "design", "converged", "conditional", "llf"}
    assert not shown & {"model", "estimates", "inference", "words"}


def test_the_method_exact_points_to_the_function():
    with pytest.raises(clogit.DataError, match=r"call clogit\.exact"):
        clogit.fit(FORMULA, STUDY, method="exact")


@pytest.mark.parametrize(
    "make",
    [
        lambda fit: fit,
        lambda fit: fit.influence(),
        lambda fit: fit.bootstrap(40),
        lambda fit: fit.odds_ratios(),
        lambda fit: clogit.table(fit),
        lambda fit: clogit.cross_validate(fit),
        lambda fit: clogit.subgroups(fit, "a", "sex"),
        lambda fit: clogit.exact(FORMULA, STUDY, "a"),
        lambda fit: clogit.penalized_path(FORMULA, STUDY),
        lambda fit: clogit.fit("chosen ~ (shock | g) + strata(s)", STUDY).random,
        lambda fit: clogit.fit("chosen ~ (shock | g) + strata(s)", STUDY, classes=2).classes,
        lambda fit: clogit.choice.willingness_to_pay(clogit.fit("chosen ~ a + price + strata(s)", STUDY)),
        lambda fit: clogit.replication_path(FORMULA, STUDY, [1, 2]),
    ],
)
def test_each_result_shows_as_a_table_in_html_and_for_word(make):
    result = make(clogit.fit(FORMULA, STUDY))
    assert "<thead>" in result._repr_html_() and "| :--" in result._repr_markdown_()
    assert all(note[:30] in result._repr_markdown_().replace("\\", "") for note in getattr(result, "notes", ()))


def test_progress_in_a_notebook_leaves_no_trace(monkeypatch):
    shown = []
    output = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/plain"]))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: output))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    with progress.Progress("Bootstrap", "replicates", 5) as bar:
        bar.advance()
    assert "Bootstrap" in shown[0] and shown[-1] == ""


def test_counts_have_one_global_test_and_no_r_squared():
    summary = clogit.fit("events ~ x + price + strata(s)", STUDY, family="poisson", cluster=False).summary()
    assert len(summary.tests.rows) == 1 and "McFadden" not in summary


def test_the_start_of_a_lagged_series_is_one_line_of_warning():
    days = clogit.datasets.load("daily_deaths").head(90)
    with pytest.warns(clogit.StudyWarning) as caught:
        clogit.case_crossover(days, count="deaths", exposure=["temp"], lags=range(22), quiet=True)
    [line] = [line for line in str(caught[0].message).splitlines() if "no value" in line]
    assert f"Lost {days.deaths[:21].sum():,} events" in line


def test_one_outlier_does_not_take_a_plots_axis_and_labels_are_rounded():
    data = STUDY.assign(x=STUDY.x.mask(STUDY.index == 5, 40.0))
    ax = clogit.fit("chosen ~ ns(x, df=2) + strata(s)", data).plot.dose_response(
        "x", np.pi / 10, ax=Figure().subplots()
    )
    assert ax.get_xlim()[1] < 6 and "(reference: 0.3142)" in ax.get_xlabel()
