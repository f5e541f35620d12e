import re
import signal
import threading
import tracemalloc
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import chi2

import clogit
from clogit.scans import scan
from clogit.scans.null import q_values

FORMULA = "case ~ a + b + strata(set)"
TESTS = ["lr", "score"]


def study(sets=40, seed=0):
    """Sets of 3 to 7 rows with 1 to 3 cases, shuffled, and two incomplete rows."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(3, 8, sets)
    case = np.concatenate([np.arange(size) < rng.integers(1, min(size, 4)) for size in sizes])
    label, rows = np.repeat(np.arange(sets), sizes), sizes.sum()
    data = pd.DataFrame({"case": case.astype(int), "set": label, "centre": label % 9, "copies": 1 + label % 3})
    data["a"], data["b"], data["z"] = rng.normal(size=(3, rows)) + 0.3 * case
    data["n"] = rng.integers(0, 4, rows)
    data["year"] = rng.uniform(1990, 2020, rows)
    data["rare"] = (case & (label < 3)).astype(int)
    data.loc[[40, 90], "a"] = np.nan
    return data.sample(frac=1, random_state=seed)


def awkward(data):
    rng, rows = np.random.default_rng(1), len(data)
    noise, in_first_set = rng.normal(size=(4, rows)), data["set"] == 0
    return pd.DataFrame(
        {
            "plain": noise[0],
            "strong": noise[1] + 2 * data["case"],
            "binary": noise[2] > 1,
            "skewed": np.exp(2 * noise[3]),
            "shifted": 1e9 + noise[0],
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, noise[1]),
            "constant": 0.1,
            "by_set": data["set"] / 7,
            "collinear": 2 * data["a"] - data["b"] / 3,
            "nearly_collinear": data["a"] + 1e-5 * noise[2],
            "separating": data["case"] * (data["set"] > 30),
            "protective": (1 - data["case"]) * (data["set"] > 30),
            "separating_with_a": data["a"] + data["case"] * (data["set"] > 30),
            "separating_once_dropped": np.where((noise[0] > 0) == data["case"], noise[0], np.nan),
            "in_first_set": in_first_set * noise[3],
        },
        index=data.index,
    )


def single_fit(formula, data, exposure, **options):
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        return clogit.fit(formula + " + x", data.assign(x=exposure.astype(float)), **options)


def quiet_scan(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        return clogit.scan(*arguments, **options).set_index("exposure")


def assert_same(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)


MODELS = [
    (FORMULA, {}),
    ("case ~ strata(set)", {}),
    ("case ~ a + b + I(a + b) + centre + strata(set)", {}),
    ("case ~ a + b + rare + strata(set)", {}),
    ("case ~ a + b + year + I(year * year) + I(year * year * year) + strata(set)", {}),
    ("case ~ a + b + bs(z, df=5) + strata(set)", {}),
    ("case ~ a + b + offset(z) + strata(set)", {"counts": "n", "stratum_counts": "copies"}),
]
ONLY_IN_FULL = [
    (FORMULA, {"cluster": "centre"}),
    ("case ~ a + b + rare + strata(set)", {"cluster": "set"}),
    (FORMULA, {"method": "firth"}),
    (FORMULA, {"method": "unconditional"}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS + ONLY_IN_FULL)
def test_each_row_is_the_single_fit(formula, options):
    data = study()
    exposures = awkward(data)
    result = quiet_scan(formula, data, exposures, **options)
    assert result.index.tolist() == exposures.columns.tolist()
    for name, row in result.iterrows():
        fit = single_fit(formula, data, exposures[name], **options)
        expected = fit.tidy(method="wald").iloc[-1]
        assert row["status"] == expected["status"], name
        p_value = np.nan if fit.method == "unconditional" else expected["p_value"]
        if "cluster" not in options and options.get("method") != "unconditional" and not np.isnan(fit.params["x"]):
            penalised = single_fit(formula, data, exposures[name], **options | {"method": "firth"})
            p_value = (fit if row["status"] == "finite" else penalised).joint_test("x", "lr").p_value
        found = row[["estimate", "std_error", "p_value"]].to_numpy(float)
        np.testing.assert_allclose(found, [fit.params["x"], fit.bse["x"], p_value], rtol=1e-6, err_msg=name)
        assert row[["nobs", "cases", "strata"]].tolist() == [fit.nobs, fit.sample.cases, fit.sample.informative_strata]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_score_tests_have_the_statuses_and_samples_of_full_fits(formula, options):
    data = study()
    score, full = (quiet_scan(formula, data, awkward(data), test=test, **options) for test in ("score", "wald"))
    columns = ["status", "nobs", "cases", "strata"]
    assert_same(score[columns], full[columns])
    is_finite = full["status"] == "finite"
    assert_same(score.loc[~is_finite, ["estimate", "std_error"]], full.loc[~is_finite, ["estimate", "std_error"]])
    assert score.loc[is_finite, "p_value"].notna().all()


def test_score_statuses_in_studies_so_small_that_many_exposures_separate():
    rng, seen = np.random.default_rng(2), set()
    for seed in range(3):
        data = study(40, seed).query("set < 5")
        exposures = np.where(
            rng.random((len(data), 40)) < np.linspace(0.05, 1, 40), rng.normal(size=(len(data), 40)), 0
        )
        exposures += np.outer(data["case"], np.arange(40) % 3)
        score, full = (quiet_scan(FORMULA, data, exposures, test=test)["status"] for test in ("score", "wald"))
        assert score.tolist() == full.tolist()
        seen |= set(full)
    assert seen >= {"finite", "infinite"}


def enumerated_step(data, exposure, beta):
    """U / V and 1 / sqrt(V) for the exposure, from every arrangement of each set's cases."""
    score, information = 0.0, 0.0
    for _, rows in data.assign(x=exposure).dropna().groupby("set"):
        x, y = rows[["a", "b", "x"]].to_numpy(float), rows["case"].to_numpy()
        x = x - x[0]
        totals = np.array([x[list(cases)].sum(axis=0) for cases in combinations(range(len(y)), y.sum())])
        chances = np.exp(totals[:, :2] @ beta)
        chances /= chances.sum()
        centred = totals - chances @ totals
        score, information = score + y @ x - chances @ totals, information + centred.T @ (chances[:, None] * centred)
    covariance = np.linalg.inv(information)
    return (covariance @ score)[-1], np.sqrt(covariance[-1, -1])


@pytest.mark.parametrize("name", ["plain", "strong", "binary", "shifted", "gappy"])
def test_score_test_agrees_with_enumeration(name):
    data = study()
    exposure = awkward(data)[name]
    beta = clogit.fit(FORMULA, data[exposure.notna()]).params.to_numpy()
    row = quiet_scan(FORMULA, data, exposure, test="score").iloc[0]
    np.testing.assert_allclose([row["estimate"], row["std_error"]], enumerated_step(data, exposure, beta), rtol=1e-9)


def test_score_test_depends_only_on_what_the_columns_span():
    data = study().assign(t=lambda frame: (frame["year"] - 2005) / 10)
    x = awkward(data)["plain"]
    cubic = "case ~ a + {0} + I({0} * {0}) + I({0} * {0} * {0}) + strata(set)".format
    exposures = {"x": x, "hidden": data["a"] + 1e-5 * x, "aliased": data["t"] ** 2}
    raw, centred = (quiet_scan(cubic(name), data, exposures, test="score") for name in ("year", "t"))
    np.testing.assert_allclose([*raw["p_value"][:2], centred["p_value"]["hidden"]], centred["p_value"]["x"], rtol=1e-6)
    assert centred["status"]["aliased"] == "aliased"


def test_score_test_of_pairs_is_mcnemars_even_under_separation():
    # 9 pairs have only the case exposed, and 3 or none only the control.
    data = {"case": [1, 0] * 14, "set": np.repeat(np.arange(14), 2)}
    exposures = {"mixed": [1, 0] * 9 + [0, 1] * 3 + [1, 1] * 2, "one_sided": [1, 0] * 9 + [0, 0] * 5}
    result = quiet_scan("case ~ strata(set)", data, exposures, test="score")
    assert result["estimate"].tolist() == pytest.approx([(9 - 6) / 3, np.inf])
    # The second is under 0.01, so Firth's ratio replaces it: his penalty adds half a pair of each kind.
    penalised = 2 * (9.5 * np.log(0.95 / 0.5) + 0.5 * np.log(0.05 / 0.5))
    assert result["p_value"].tolist() == pytest.approx([0.0832645167, chi2.sf(penalised, 1)])  # chi-square 3


@pytest.mark.parametrize(("test", "p_value"), [(None, 3.602e-5), ("score", 3.602e-5), ("wald", 2.173e-6)])
def test_a_rare_exposure_is_tested_by_the_likelihood_ratio(test, p_value):
    # In ten sets of 1:20 with one exposed member, five are the case: b = log 20, with a variance of 0.4.
    place, s = np.tile(np.arange(21), 10), np.arange(10).repeat(21)
    data = {"y": place == 0, "s": s, "x": (place == (s >= 5)) * 1}
    assert clogit.scan("y ~ strata(s)", data, ["x"], test=test).p_value.item() == pytest.approx(p_value, rel=1e-3)


def test_q_values_are_rs():
    # p.adjust(c(0.01, 0.04, NA, 0.03, 0.005, 0.9), "BH")
    found = q_values(np.array([0.01, 0.04, np.nan, 0.03, 0.005, 0.9]))
    np.testing.assert_allclose(found, [0.025, 0.05, np.nan, 0.05, 0.025, 0.9])


@pytest.mark.parametrize("test", TESTS)
def test_unusable_exposures_get_a_status_and_leave_the_others_alone(test):
    data = study()
    good = awkward(data)[["plain"]]
    bad = good.assign(
        infinite=np.where(np.arange(len(data)) == 4, -np.inf, good["plain"]),
        text=["1.5"] * 6 + ["<LOD"] * (len(data) - 6),
        huge=1e200 * good["plain"],
        empty=np.nan,
        empty_text=pd.array([None] * len(data), dtype="string"),
        cases_only=good["plain"].where(data["case"] == 1),
        infinite_where_dropped=good["plain"].where(data["a"].notna(), np.inf),
    )
    with pytest.warns(UserWarning, match="3 of 8 exposures could not be fitted"):
        result = quiet_scan(FORMULA, data, bad, test=test)
    assert result["status"].tolist() == ["finite", *["invalid"] * 3, *["no_data"] * 3, "finite"]
    assert "-inf) in row 5" in result["note"]["infinite"]
    assert "'<LOD' in row 7" in result["note"]["text"]
    alone = quiet_scan(FORMULA, data, good, test=test)["p_value"].item()
    np.testing.assert_allclose(result["q_value"], [alone, *[np.nan] * 6, alone], rtol=1e-10)
    with pytest.raises(clogit.DataError, match="No exposure can be used"):
        clogit.scan(FORMULA, data, bad[["text"]], test=test)


@pytest.mark.parametrize("test", TESTS)
def test_confounders_that_separate_completely(test):
    data = study().assign(copy=lambda frame: frame["case"])
    with pytest.warns(clogit.SeparationWarning, match="'copy'"):
        result = clogit.scan("case ~ copy + strata(set)", data, ["z", "centre"], test=test)
    assert result["status"].tolist() == ["undetermined", "aliased"]


@pytest.mark.parametrize("test", TESTS)
def test_every_container_and_thread_count_gives_the_same_table(test, tmp_path):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    data = study().reset_index(drop=True)
    matrix = np.random.default_rng(3).integers(0, 3, (len(data), 300 if test == "score" else 40))
    frame = pd.DataFrame(matrix, columns=[f"x{j + 1}" for j in range(matrix.shape[1])])
    np.save(tmp_path / "x.npy", matrix.astype(np.int8))
    expected = clogit.scan(FORMULA, data, matrix.astype(float), test=test, threads=1)
    for exposures in (
        *(np.asfortranarray(matrix, dtype) for dtype in ("f8", "f4", "f2", "u1", ">i4")),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        tmp_path / "x.npy",
        sparse.csr_array(matrix),
        frame,
        frame.astype({"x2": "Int64", "x35": float}),
        pl.from_pandas(frame),
        pa.table(frame),
        dict(frame.items()),
    ):
        assert_same(clogit.scan(FORMULA, data, exposures, test=test, threads=3), expected)
    joined = pd.concat([data, frame], axis=1)
    for exposures in (list(frame), frame.columns, re.compile(r"x\d+|a|case")):
        assert_same(clogit.scan(FORMULA, joined, exposures, test=test), expected)


def test_full_fits_that_are_shared_between_threads_are_the_same():
    data = study(3000)
    matrix = np.random.default_rng(6).normal(size=(len(data), 70))
    matrix[::50, ::7] = np.nan
    assert_same(*(clogit.scan(FORMULA, data, matrix, threads=threads) for threads in (1, 2)))


def test_masks_and_nulls_are_missing_values():
    data = study()
    x = awkward(data)["gappy"].rename("x1")
    expected = clogit.scan(FORMULA, data, x)
    assert expected["nobs"].item() < clogit.fit(FORMULA, data).nobs
    for exposures in (np.ma.masked_array(x.fillna(9), x.isna()), x.astype("Float64"), x.tolist()):
        assert_same(clogit.scan(FORMULA, data, exposures), expected)


def test_rows_are_never_matched_wrongly():
    data = study()
    exposures = awkward(data)[["plain"]]
    for frame, others in ((data, exposures.sort_index()), (data.to_dict("list"), exposures[::-1])):
        with pytest.raises(clogit.DataError, match="indexes"):
            clogit.scan(FORMULA, frame, others)

    data["id"] = 2**60 + np.arange(len(data)) % 150  # people who are in several sets
    people = pd.DataFrame({"id": 2**60 + np.arange(160)[::-1], "x": np.random.default_rng(4).normal(size=160)})
    assert_same(clogit.scan(FORMULA, data, people, on="id"), clogit.scan(FORMULA, data.merge(people, "left"), "x"))
    for others, message in ((people[:-1], "not among the exposures"), (pd.concat([people] * 2), "again in row 161")):
        with pytest.raises(clogit.DataError, match=message):
            clogit.scan(FORMULA, data, others, on="id")


@pytest.mark.parametrize(
    ("exposures", "options", "message"),
    [
        (["z", "yaer"], {}, "Did you mean 'year'"),
        (["z", "z"], {}, "2 exposures are named 'z'"),
        ([], {}, "no exposures"),
        (re.compile("met_.*"), {}, "matches no column"),
        (None, {}, "Give a list of column names"),
        (np.zeros((2, len(study()))), {}, "Transpose"),
        (np.zeros((len(study()), 2)), {"names": ["u"]}, "2 columns"),
        (["z"], {"names": ["u"]}, "names= has no use"),
        (["z"], {"test": "exact"}, "test must be"),
        (["z"], {"test": "lr", "cluster": "centre"}, "needs independent strata"),
        (["z"], {"method": "efron"}, "method must be"),
        (["z"], {"test": "score", "cluster": "centre"}, "cluster= cannot be combined with test="),
        (["z"], {"method": "firth", "cluster": "centre"}, "cannot be combined"),
    ],
)
def test_refusals(exposures, options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.scan(FORMULA, study(), exposures, **options)


def test_memory_is_a_batchs_and_not_the_matrixs():
    data = study(1000)
    matrix = np.random.default_rng(5).integers(0, 3, (len(data), 3000), np.int8)
    clogit.scan(FORMULA, data, matrix[:, :2], test="score")
    peaks = []
    for width in (500, 3000):
        tracemalloc.start()
        clogit.scan(FORMULA, data, matrix[:, :width], test="score", threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2500 * 400  # the result's rows; a copy of an exposure would take 5,000 bytes


def test_ctrl_c_stops_every_thread(monkeypatch):
    fitted, fit_exposure = [], scan.fit_exposure

    def interrupting(*arguments):
        fitted.append(arguments[1])
        if arguments[1] == "x40":
            signal.raise_signal(signal.SIGINT)
        return fit_exposure(*arguments)

    monkeypatch.setattr(scan, "fit_exposure", interrupting)
    data = study(3000)
    matrix = np.broadcast_to(data[["z"]].to_numpy(), (len(data), 3000))
    with pytest.raises(KeyboardInterrupt):
        clogit.scan(FORMULA, data, matrix, threads=2)
    assert len(fitted) < 1500
    assert not [thread for thread in threading.enumerate() if thread.name == "clogit"]


def test_plots_draw_the_tables_numbers():
    pytest.importorskip("matplotlib")
    from clogit.report.plots.figures import detached_axes, figure_bytes

    data = study()
    result = clogit.scan(FORMULA, data, awkward(data).rename(columns={"strong": r"$\bad$"})).sort_values("p_value")
    tested = result.dropna(subset="p_value")
    ax, drawn = result.plot_volcano(ax=detached_axes()), tested[tested["status"] == "finite"]
    points = np.vstack([line.get_xydata() for line in ax.lines[1:]])
    np.testing.assert_allclose(points[np.argsort(-points[:, 1], kind="stable"), 1], -np.log10(drawn["p_value"]))
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(drawn["estimate"]))
    assert ax.texts[0].get_text() == r"\$\bad\$"
    assert figure_bytes(ax, "svg")
    expected, observed = result.plot_qq(detached_axes()).lines[-1].get_data()
    np.testing.assert_allclose(10**-expected, np.arange(1, len(tested) + 1) / (len(tested) + 1))
    np.testing.assert_allclose(10**-observed, tested["p_value"])
    assert result.assign(p_value=0.3173105).inflation == pytest.approx(1 / 0.4549364)


def test_a_confounder_that_floating_point_would_round():
    data = clogit.simulate.matched_sets(20).assign(clock=lambda d: 2**60 + np.arange(len(d)))
    with pytest.raises(clogit.DataError, match="'clock' holds whole numbers"):
        clogit.scan("y ~ clock + strata(stratum)", data, ["x1"])


@pytest.mark.parametrize("test", ["wald", "score"])
def test_exposures_that_floating_point_would_round(test):
    data = clogit.simulate.matched_sets(40)
    ticks = np.random.default_rng(0).integers(0, 500, len(data))
    expected = clogit.scan("y ~ x1 + strata(stratum)", data, ticks, test=test)["estimate"][0]
    clock = 2**60 + ticks
    for exposures in (clock, -clock, {"t": clock}, pd.DataFrame({"t": clock, "x2": data["x2"]})):
        found = clogit.scan("y ~ x1 + strata(stratum)", data, exposures, test=test)
        assert abs(found["estimate"][0]) == pytest.approx(abs(expected), rel=1e-9)


def test_a_path_given_as_text(tmp_path):
    data = clogit.simulate.matched_sets(40)
    np.save(tmp_path / "assays.npy", data[["x2"]].to_numpy())
    found = clogit.scan("y ~ x1 + strata(stratum)", data, str(tmp_path / "assays.npy"))
    assert found["estimate"][0] == pytest.approx(clogit.fit("y ~ x1 + x2 + strata(stratum)", data).params["x2"])
