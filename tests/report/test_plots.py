import math
import pickle

import numpy as np
import pytest
from matplotlib import pyplot, rc_context
from shown_studies import pairs, sets

import clogit
from clogit.report.plots.figures import detached_axes, figure_bytes, save_figure

pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
Z = 1.959964


@pytest.fixture(autouse=True)
def no_display():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def fit_of(terms, data=None, **options):
    return clogit.fit(f"case ~ {terms} + strata(set)", sets() if data is None else data, **options)


def marks(ax, marker):
    return [point for line in ax.lines if line.get_marker() == marker for point in line.get_xydata().tolist()]


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_forest_by_hand():
    ax, margin = fit_of("C(x)", pairs(30, 10)).plot.forest(), Z * math.sqrt(1 / 30 + 1 / 10)
    assert (labels(ax), ax.get_xscale()) == (["x: 0", "x: 1"], "log")
    np.testing.assert_allclose(marks(ax, "s"), [[3, 1], [1, 0]])
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], 3 * np.exp([-margin, margin]), rtol=1e-6)


@pytest.mark.parametrize(("counts", "arrow", "other"), [((8, 0), ">", "<"), ((0, 8), "<", ">")])
def test_an_infinite_bound_is_an_arrow(counts, arrow, other):
    ax = fit_of("x", pairs(*counts)).plot.forest()
    assert marks(ax, arrow) == [[ax.get_xlim()[arrow == ">"], 0]]
    assert marks(ax, "s") == marks(ax, other) == []


def test_forest_rows_can_be_chosen():
    plot = fit_of("C(sex)*z + bs(x, df=3)").plot
    shown = labels(plot.forest())
    assert [*shown[:3], shown[-1]] == ["sex: F", "sex: M (at z = 0)", "z (at sex = F)", "sex:z: M (interaction)"]
    assert [label[:3] for label in shown[3:-1]] == ["x: "] * 7
    assert labels(plot.forest(["z", "C(sex)"])) == ["z (at sex = F)", "sex: F", "sex: M (at z = 0)"]


def test_dose_response_follows_the_quadratic_and_its_variance():
    fit = fit_of("x + I(x**2)")
    ax = fit.plot.dose_response("x", 0.5, values=np.linspace(-1, 2, 31))
    x, ratio = ax.lines[-1].get_data()
    weights = np.column_stack([x - 0.5, x**2 - 0.25])
    np.testing.assert_allclose(np.log(ratio), weights @ fit.params, atol=1e-12)
    band, margin = ax.collections[0].get_paths()[0].vertices, Z * math.sqrt(weights[0] @ fit.cov_params() @ weights[0])
    np.testing.assert_allclose(np.unique(band[band[:, 0] == -1, 1]), ratio[0] * np.exp([-margin, margin]), rtol=1e-6)


def test_dose_response_defaults_to_the_informative_rows():
    data = sets()
    data.loc[len(data)] = {**data.iloc[0], "set": 99, "x": 1000.0}
    x, ratio = fit_of("bs(x, df=3)", data).plot.dose_response("x").lines[-1].get_data()
    assert (x[0], x[-1]) == (sets().x.min(), sets().x.max())
    assert ratio[x == np.sort(sets().x)[119]] == [1]


def test_dose_response_of_a_factor_within_an_interaction():
    fit = fit_of("sex*z")
    ax = fit.plot.dose_response("sex", {"z": 2})
    np.testing.assert_allclose(marks(ax, "s"), [[0, 1], [1, np.exp(fit.params @ [1, 0, 2])]])
    assert ax.get_xlabel() == "sex (reference: F, at z = 2)"


def test_a_pickled_fit_plots_what_needs_no_rows():
    plot = pickle.loads(pickle.dumps(fit_of("x", pairs(30, 10)))).plot
    np.testing.assert_allclose(marks(plot.dose_response("x", 0, values=[0, 2]), "s"), [[0, 1], [2, 9]])
    assert labels(plot.forest()) == ["x"]
    np.testing.assert_allclose(marks(plot.dose_response("x"), "s"), [[0, 1], [1, 3]])
    with pytest.raises(clogit.DataError, match="needs the study's rows"):
        plot.influence()


def test_influence_names_the_outlier_among_many_strata():
    data = pairs(3000, 2000).assign(set=lambda d: "s" + d.set.astype(str))
    data.loc[data.set == "s4321", "x"] *= 40
    fit = fit_of("x", data)
    ax = fit.plot.influence("x", label=1)
    assert [text.get_text() for text in ax.texts] == ["s4321"]
    spikes = np.array(ax.collections[0].get_segments())
    assert len(spikes) <= 1000
    assert spikes[..., 1].min() == fit.influence().dfbeta.x["s4321"]


@pytest.mark.parametrize(("a", "b"), [(30, 10), (8, 0), (0, 8)])
def test_profile_is_the_binomial_deviance(a, b):
    ax = fit_of("x", pairs(a, b)).plot.profile("x")
    beta, deviance = ax.lines[0].get_data()
    top = sum(k * math.log(k / (a + b)) for k in (a, b) if k)
    np.testing.assert_allclose(deviance, 2 * (top - a * beta + (a + b) * np.logaddexp(0, beta)), atol=1e-7)
    assert deviance.min() < 0.02
    assert deviance.max() > Z**2
    assert len(marks(ax, "o")) == (2 if a * b else 1)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda plot: plot.forest("sexx"), "Did you mean 'sex'"),
        (lambda plot: plot.forest([]), "terms= is empty"),
        (lambda plot: plot.dose_response("w"), "no variable 'w'"),
        (lambda plot: plot.dose_response("x"), "depends on 'sex'"),
        (lambda plot: plot.dose_response("x", [0, 1]), "one value of x"),
        (lambda plot: plot.influence("cook"), "cooks_distance"),
        (lambda plot: plot.influence(label=-1), "number of strata"),
        (lambda plot: plot.profile("centre"), "aliased"),
        (lambda plot: plot.profile("age"), "no term 'age'"),
        (lambda plot: fit_of("x", cluster="centre").plot.profile("x"), "cluster="),
    ],
)
def test_a_refusal_leaves_no_figure(draw, words):
    with pytest.raises(clogit.DataError, match=words):
        draw(fit_of("x*sex + centre").plot)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("kind", ["forest", "dose_response", "influence", "profile"])
def test_names_are_drawn_as_typed_on_the_given_axes(kind):
    name, data, ax = r"$\nonsense$ a_b", sets(), detached_axes()
    plot = clogit.fit_arrays(data.case, data[["x"]], data.set, names=[name]).plot
    assert getattr(plot, kind)(name, ax=ax) is ax
    with rc_context({"svg.fonttype": "none"}):
        assert any(name in line for line in figure_bytes(ax, "svg").decode().splitlines() if "<text" in line)
    assert not pyplot.get_fignums()


def test_a_figure_is_saved_whole_or_not_at_all(tmp_path):
    ax, path = detached_axes(), tmp_path / "plot.PNG"
    save_figure(ax, path)
    saved = path.read_bytes()
    assert saved.startswith(b"\x89PNG")
    ax.set_title(r"$\nonsense$")
    with pytest.raises(ValueError, match="nonsense"):
        save_figure(ax, path)
    assert path.read_bytes() == saved
    with pytest.raises(clogit.DataError, match=r"\.png, \.svg"):
        save_figure(ax, tmp_path / "plot.txt")
