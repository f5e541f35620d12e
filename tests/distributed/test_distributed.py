"""Fits on two worker processes. The expected values are the local fit's, which other tests tie to outside ones."""

import json
import os
import pickle
import signal
import socket
import threading
import time
from concurrent.futures import CancelledError
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import clogit
from clogit.cli.main import main

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")
pytest.importorskip("distributed")

from clogit.distributed import evidence, regroup  # noqa: E402
from clogit.distributed import fit as remote_fit  # noqa: E402
from clogit.distributed.tasks import _watched, local_cluster  # noqa: E402

pytestmark = pytest.mark.xdist_group("dask")

PLAIN = "y ~ x + z + strata(set)"


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2, "2GB", threads=1) as client:
        yield client


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that a small study is packed in several parts."""
    monkeypatch.setattr(regroup, "PIECE_CELLS", 1500)


@pytest.fixture(autouse=True)
def local_threads(request):
    """Tests that do not ask for the cluster use Dask's own threads, which are quicker to schedule."""
    with dask.config.set({} if "cluster" in request.fixturenames else {"scheduler": "threads"}):
        yield


@pytest.fixture
def study():
    rng = np.random.default_rng(5)
    labels = np.repeat(np.arange(150), rng.integers(1, 12, 150))
    rows = len(labels)
    frame = pd.DataFrame({"set": labels, "x": rng.normal(size=rows), "z": rng.gamma(2, size=rows)})
    frame["y"] = (rng.logistic(size=rows) < 0.7 * frame.x - 0.3 * frame.z).astype(int)
    frame["group"] = rng.choice(["b", "c", "d"], rows)
    frame.loc[rows - 40 :: 3, "group"] = "a"  # the reference level is only in the last partition
    frame["dose"], frame["n"] = rng.integers(0, 4, rows), rng.integers(0, 4, rows)
    frame["copies"], frame["clinic"] = labels % 3, np.char.add("c", (labels % 23).astype(str))
    frame.loc[[3, 400, 401], "x"] = np.nan
    frame.loc[3, "group"] = "only in a row left out"
    return frame


def shuffled(frame):
    return frame.sample(frac=1, random_state=1).reset_index(drop=True)


def thirds(frame):
    return [frame.iloc[rows].copy() for rows in np.array_split(np.arange(len(frame)), 3)]


def from_parts(parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0].iloc[:0], verify_meta=False)


def assert_same(remote, local):
    assert remote.sample == local.sample
    assert remote.level_counts == local.level_counts
    assert (remote.notes, remote.df_inference) == (local.notes, local.df_inference)
    pd.testing.assert_series_equal(remote.params, local.params, rtol=1e-10, atol=1e-12)
    pd.testing.assert_frame_equal(remote.cov_params(), local.cov_params(), rtol=1e-10, atol=1e-13)
    assert (remote.llf, remote.llnull) == pytest.approx((local.llf, local.llnull), rel=1e-12)


def check(formula, frame, partitions=4, **options):
    remote, local = (clogit.fit(formula, data, **options) for data in (dd.from_pandas(frame, partitions), frame))
    assert_same(remote, local)
    return remote, local


def test_shuffled_rows_on_workers_give_the_local_result(cluster, study):
    formula = "y ~ x * group + ns(z, df=3) + offset(0.1 * dose) + strata(set)"
    remote, local = check(formula, shuffled(study), counts="n", stratum_counts="copies", cluster="clinic")
    assert str(remote.summary(reference={"z": "p50"})) == str(local.summary(reference={"z": "p50"}))
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(remote)).predict(study[4:]), local.predict(study[4:]))


def test_rankings_whose_items_lie_in_different_partitions(study):
    study = shuffled(study.assign(place=study.z.groupby(study.set).rank().clip(upper=5)))
    check("place ~ x + group + strata(set)", study, family="ranked", cluster="clinic", stratum_counts="copies")
    for wrong, message in (np.nan, "is missing in"), (1, "share the rank 1"):
        ranks = study.place.mask((study.place == 2) & (study.set == study.set.mode()[0]), wrong)
        with pytest.raises(clogit.DataError, match=message):
            clogit.fit("place ~ x + strata(set)", dd.from_pandas(study.assign(place=ranks), 4), family="ranked")
    with pytest.raises(clogit.DataError, match="thresholds come from the levels of all rows"):
        clogit.fit("dose ~ x + strata(set)", dd.from_pandas(study, 4), family="ordered")


@pytest.fixture
def series():
    rng, days = np.random.default_rng(3), pd.date_range("2020-01-01", periods=240)
    frame = pd.DataFrame({"date": days.repeat(3), "site": np.tile(np.arange(3), 240), "x": rng.normal(size=720)})
    frame = frame.assign(month=frame.date.dt.month, weekday=frame.date.dt.day_of_week, z=rng.normal(size=720))
    return shuffled(frame.assign(y=rng.poisson(rng.gamma(2, 1, 720)), twice=2))


def assert_same_variance(formula, frame, kind, **options):
    local = clogit.fit(formula, frame, family="poisson", **options)
    remote = clogit.fit(formula, dd.from_pandas(frame, 4, sort=False), family="poisson", **options)
    assert remote.estimates.options.default_variance == kind and remote.notes == local.notes
    assert remote.estimates.variance.clusters == local.estimates.variance.clusters
    np.testing.assert_allclose(remote.conf_int(), local.conf_int(), rtol=1e-7)
    np.testing.assert_allclose(remote.joint_test("x = z = 0").p_value, local.joint_test("x = z = 0").p_value, 1e-6)


def test_counts_get_the_local_default_clusters(series):
    formula, undated = "y ~ x + z + strata(site, month, weekday)", series.drop(columns="date")
    assert_same_variance(formula, series, "months")
    assert_same_variance(formula, series.assign(date=series.date.dt.strftime("%Y-%m-%d")), "months")
    assert_same_variance(formula, undated, "strata")
    assert_same_variance(formula, series.assign(date=series.date.mask(series.x > 2)), "strata")
    assert_same_variance("y ~ x + z + strata(site, weekday)", series, "strata")
    assert_same_variance(formula, series, None, cluster=False)
    assert_same_variance(formula, undated, "strata", stratum_counts="twice")
    first = 1 * ~series.duplicated(["site", "month", "weekday"])
    assert_same_variance(formula, series.assign(y=first), "model")


def test_clusters_that_cut_across_strata_are_gathered_or_refused(series, monkeypatch):
    assert_same_variance("y ~ x + z + strata(weekday)", series[series.site == 0], "months")
    assert_same_variance("y ~ x + z + strata(site)", series, None, cluster="month")
    monkeypatch.setattr(remote_fit, "_MOST_GATHERED", 1000)
    with pytest.raises(clogit.DataError, match=r"cut across strata.*compute\(\)"):
        clogit.fit("y ~ x + z + strata(site)", dd.from_pandas(series, 4), family="poisson", cluster="month")


def test_an_offset_without_its_logarithm(series):
    rng = np.random.default_rng(0)
    series = series.assign(people=rng.uniform(1, 12, 720)).assign(y=lambda d: rng.poisson(5 * d.people))
    data, formula = dd.from_pandas(series, 4), "y ~ x + offset({}) + strata(site, month)"
    with pytest.warns(clogit.StudyWarning, match=r"offset\(log\(people\)\)"):
        assert "offset(log(people))" in clogit.fit(formula.format("people"), data, family="poisson").notes[-1]
    assert not clogit.fit(formula.format("logged"), data.assign(logged=np.log(data.people)), family="poisson").notes


def test_an_opt_out_with_blank_attributes():
    sets = clogit.simulate.matched_sets(200, cases=1, controls=3, seed=1).sample(frac=1, random_state=0)
    blank = sets.assign(x1=sets.x1.mask(~sets.stratum.duplicated() & (sets.stratum >= 5)))
    with pytest.raises(clogit.DataError, match="196 of 200 strata have a row that lacks x1"):
        clogit.fit("y ~ x1 + strata(stratum)", dd.from_pandas(blank.sort_index(), 4))
    few = blank.assign(x1=blank.x1.where(blank.stratum < 50, sets.x1)).sort_index()  # one partition's alone
    assert clogit.fit("y ~ x1 + strata(stratum)", dd.from_pandas(few, 4)).sample.rows_missing == 45


def test_workers_and_threads_agree_to_the_last_bit(cluster, study):
    data = dd.from_pandas(shuffled(study), 4)
    remote = clogit.fit(PLAIN, data)
    with dask.config.set(scheduler="threads"):
        assert clogit.fit(PLAIN, data, threads=1).params.equals(remote.params)


def test_errors_from_workers_are_the_local_ones_and_nothing_is_left(cluster, study):
    study.loc[700, "z"] = np.inf
    with pytest.raises(clogit.DataError, match=r"'z' is infinite \(inf\) in row 701,") as _holds_the_traceback:
        clogit.fit(PLAIN, dd.from_pandas(study, 4))
    fit = clogit.fit("y ~ x + strata(set)", dd.from_pandas(study, 4))
    deadline = time.monotonic() + 20
    while any(cluster.has_what().values()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(cluster.has_what().values())
    assert fit.params["x"] > 0
    with pytest.raises(clogit.DataError, match="threads= has no use"):
        clogit.fit(PLAIN, dd.from_pandas(study, 4), threads=2)


def test_command_reads_a_parquet_folder_through_a_scheduler(cluster, study, tmp_path):
    dd.from_pandas(study, 3).to_parquet(tmp_path / "study")
    arguments = ["fit", str(tmp_path / "study"), "y ~ x + group + strata(set)", "--json"]
    outcome = CliRunner().invoke(main, [*arguments, "--scheduler", cluster.scheduler.address])
    assert outcome.exit_code == 0, outcome.output
    expected = clogit.fit("y ~ x + group + strata(set)", study).params.to_dict()
    terms = json.loads(outcome.stdout)["terms"]
    assert {term["term"]: term["estimate"] for term in terms} == pytest.approx(expected, rel=1e-10)


def test_command_starts_workers_for_a_file_with_long_ids(cluster, study, tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    study["set"] = (study.set + 2**60).astype("Int64").mask(study.index == 20)
    table = arrow.Table.from_pandas(study).replace_schema_metadata(None)
    parquet.write_table(table, tmp_path / "study.parquet", row_group_size=200)
    asked = []
    monkeypatch.setattr(
        "clogit.distributed.tasks.local_cluster", lambda *sizes: asked.append(sizes) or nullcontext(cluster)
    )
    arguments = ["fit", str(tmp_path / "study.parquet"), PLAIN]
    remote = CliRunner().invoke(main, [*arguments, "--workers", "2", "--memory-limit", "2GB", "--threads", "1"])
    assert asked == [(2, "2GB", 1)]
    assert (remote.exit_code, remote.stdout) == (0, CliRunner().invoke(main, arguments).stdout)


def test_cluster_listens_only_on_this_machine(cluster):
    def hosts(node):
        sockets = node.http_server._sockets.values()
        return {node.listen_address.rpartition(":")[0], *(f"tcp://{each.getsockname()[0]}" for each in sockets)}

    found = cluster.run(lambda dask_worker: hosts(dask_worker))
    assert [hosts(cluster.cluster.scheduler), *found.values()] == [{"tcp://127.0.0.1"}] * 3


@pytest.mark.parametrize("order", [shuffled, lambda frame: frame, lambda frame: frame[::-1].reset_index(drop=True)])
def test_strata_that_straddle_partitions(study, order):
    check(PLAIN, order(study), 7, cluster="set")


def test_sorted_rows_are_not_shuffled_even_if_a_stratum_fills_partitions(study, monkeypatch):
    monkeypatch.setattr(regroup, "_shuffled", None)
    check(PLAIN, study.assign(set=study.set.where(~study.set.between(10, 140), 10)), 9)
    check("y ~ x + strata(centre, set)", study.assign(centre=study.set // 40, set=study.set % 40), 5)


def test_one_large_partition_is_split(study, monkeypatch):
    monkeypatch.setattr(regroup, "PIECE_CELLS", 600)
    check(PLAIN, study, 1)


def test_a_stratum_hidden_inside_another_partitions_range(study):
    study.loc[len(study) - 5, "set"] = 20
    check(PLAIN, study)


LABELS = {
    "integers and floats": lambda s, k: s.astype(["int32", "float64", "Int64"][k]),
    "large integers": lambda s, k: (s + 2**62).astype(["int64", "Int64", "category"][k]),
    "own categories": lambda s, k: s.astype(str).astype("category"),
    "kinds of text": lambda s, k: s.astype(str).astype([object, "string", "category"][k]),
    "units of time": lambda s, k: pd.to_datetime(s, unit="D").dt.as_unit(["s", "ms", "ns"][k]),
    "zones": lambda s, k: pd.to_datetime(s, unit="D", utc=True).dt.tz_convert(["UTC", "Asia/Tokyo", "UTC"][k]),
    "mixed objects": lambda s, k: s.map(lambda label: label if label % 2 else f"s{label}"),
}


@pytest.mark.parametrize("relabel", LABELS.values(), ids=LABELS)
def test_labels_whose_type_differs_between_partitions(study, relabel):
    parts = [part.assign(set=relabel(part.set, k)) for k, part in enumerate(thirds(shuffled(study)))]
    assert_same(clogit.fit(PLAIN, from_parts(parts), cluster="set"), clogit.fit(PLAIN, study, cluster="set"))


def test_missing_labels_and_empty_partitions(study):
    study["set"] = study.set.astype(str).mask(study.index % 50 == 0, "").mask(study.index % 70 == 0)
    blank = study[:5].assign(group=np.nan, x=None, set=np.nan)
    parts = [study[:0], blank, *thirds(study)]
    formula = "y ~ x + group + strata(set)"
    assert_same(clogit.fit(formula, from_parts(parts)), clogit.fit(formula, pd.concat([blank, study])))


def test_factors_whose_type_differs_between_partitions(study):
    study["dose"] = study.dose.astype("Int64").mask(study.index == 10)
    parts = [part.assign(group=part.group.astype("category")) for part in thirds(study)]
    formula = "y ~ x + group + C(dose) + strata(set)"
    assert_same(clogit.fit(formula, from_parts(parts)), clogit.fit(formula, study))


def test_levels_too_large_for_a_float_stay_apart(study):
    study["dose"] = (study.dose + 2**60).astype("Int64").mask(study.index == 10)
    remote, _ = check("y ~ x + C(dose) + strata(set)", study)
    assert len(remote.params) == 4


def test_a_cluster_of_mixed_labels_counts_once(study):
    """The first parts hold only the number, and the last only text."""
    study["clinic"] = study.set.map(lambda label: 1 if label < 80 else f"c{label % 5}")
    parts = [study[:200].copy(), study[200:]]
    parts[0].loc[3, "clinic"] = "only in a row left out"
    assert_same(clogit.fit(PLAIN, from_parts(parts), cluster="clinic"), clogit.fit(PLAIN, study, cluster="clinic"))


def test_text_in_one_partition_and_numbers_in_another_is_refused(study):
    first, second, third = thirds(study)
    with pytest.raises(clogit.DataError, match=r"'set' holds numbers in partition 0 .* but text in partition 2"):
        clogit.fit(PLAIN, from_parts([first, second, third.astype({"set": str})]))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(x) + poly(z, 2) + C(dose, Sum) + strata(set)",
        "y ~ bs(x, df=4) + cut(z, 2) + relevel(group, 'c') + strata(set)",
        "y ~ cr(x, knots=[0]) + I(group.isin(['a', 'b'])) + ifelse(z > 2, 'high', 'low') + strata(set)",
        "I(y == 0) ~ x + strata(set // 2, cut(z, c(0, 2, 50)))",
        "y ~ x + I(2 * x) + copies + I(x + 1e-5 * z) + strata(set)",
        "y ~ strata(set)",
    ],
)
def test_terms_are_decided_over_all_rows(study, formula):
    remote, local = (clogit.fit(formula, data, counts="n") for data in (dd.from_pandas(study, 4), study))
    pd.testing.assert_series_equal(remote.params, local.params, rtol=1e-8 if "1e-5" in formula else 1e-10)
    assert (remote.sample, remote.llf) == (local.sample, pytest.approx(local.llf, rel=1e-12))


@pytest.mark.parametrize(
    "terms",
    [
        "ifelse(dose == 0, 0, packs) + I(x > 0 | packs > 2) + scale(z)",
        "ns(packs, df=2) + cut(log(z), 3) + ifelse(is.na(kind), 'none', kind) + x * kind.str.contains('b')",
        "packs.fillna(0) + is.na(packs) + C(ifelse(x > 0, dose, 9)) + cluster(clinic)",
        "C(dose) + C(dose):copies + C(dose):x",
        "I(z > 2) + I(z > 2):copies",
    ],
)
def test_terms_are_calculated_before_rows_are_left_out(study, terms):
    """The first partition has no packs or kind at all, and the greatest z is in a row that may be left out."""
    study = shuffled(study)
    study["packs"] = (study.z + study.n).where((study.dose > 0) & (study.index > 300) & (study.index % 9 > 0))
    study["kind"] = study.group.where((study.index > 300) & (study.index % 7 > 0) & (study.group.str.len() == 1))
    study.loc[5, "z"] = study.z.max() + 1
    check(f"y ~ {terms} + strata(set)", study)


def test_an_outcome_that_covers_missing_values(study):
    study["late"] = (study.z > 3).astype(float).where(study.index > 300)
    remote, _ = check("I(y == 1 | late) ~ dose + strata(set)", study)
    assert remote.sample.rows_missing == (study.y[:301] == 0).sum()


def test_with_many_distinct_values_ranges_are_found_but_not_quantiles(study, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_DISTINCT", 50)
    monkeypatch.setattr(evidence, "_SAMPLED_ROWS", 5)
    check("y ~ ns(abs(x), knots=[0.5, 1]) + bs(z, knots=[2], lower_bound=0, upper_bound=20) + strata(set)", study)
    timed = study.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(study.x, "D"))
    check("y ~ ns(time, knots=[18262]) + strata(set)", timed)
    check("y ~ ns(time, knots=[18262]) + strata(set)", timed.assign(time=timed.time.dt.strftime("%Y-%m-%d %H:%M")))
    check("y ~ cut(x, 3) + scale(z, 2, 3) + scale(dose) + strata(set)", study)
    for term in ("ns(x, df=3)", "scale(x)", "poly(x, 2)"):
        with pytest.raises(clogit.DataError, match=r"needs means or quantiles .* knots="):
            clogit.fit(f"y ~ {term} + strata(set)", dd.from_pandas(study, 4))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x > x.mean()) + strata(set)",
        "y ~ I(x.rank()) + strata(set)",
        "y ~ I(group.astype('category').cat.codes) + strata(set)",
        "y ~ ns(x, knots=quantile(x, 0.5)) + strata(set)",
        "I(z > z.median()) ~ x + strata(set)",
        "y ~ x + strata(cut(z, 5))",
    ],
)
def test_terms_that_would_differ_between_partitions_are_refused(study, formula):
    with pytest.raises(clogit.DataError, match="depends on other rows"):
        clogit.fit(formula, dd.from_pandas(study, 4))


def test_unconditional_fit_comes_with_the_conditional_one(study):
    remote, local = check(PLAIN, study, method="unconditional", counts=2)
    assert_same(remote.conditional, local.conditional)
    assert str(remote.summary()) == str(local.summary())


@pytest.mark.parametrize(
    ("formula", "options", "changes"),
    [
        ("y ~ log(z) + strata(set)", {}, {"z": 0}),
        (PLAIN, {"counts": "n"}, {"n": -1}),
        (PLAIN, {"cluster": "clinic"}, {"clinic": "row 2"}),
        (PLAIN, {"stratum_counts": "copies"}, {"copies": 9}),
        ("y ~ cut(z, c(0, 50)) + strata(set)", {}, {"z": 99}),
        ("y ~ relevel(group, 'e') + strata(set)", {}, {}),
        ("y ~ x:I(z > 2) + strata(set)", {}, {}),
        ("y ~ x:flag + strata(set)", {}, {}),
        ("y ~ x + cluster(clinic) + strata(set)", {"cluster": "set"}, {}),
        ("y ~ xx + strata(set)", {}, {}),
        ("y ~ x + strata(set, y)", {}, {}),
    ],
)
def test_faults_in_shuffled_data_get_the_local_message(study, formula, options, changes):
    study = shuffled(study).assign(flag=study.dose > 1)
    for name, value in changes.items():
        study.loc[700, name] = value
    with pytest.raises(clogit.DataError) as local:
        clogit.fit(formula, study, **options)
    with pytest.raises(clogit.DataError) as remote:
        clogit.fit(formula, dd.from_pandas(study, 4), **options)
    assert str(remote.value) == str(local.value)


def test_separation_is_refused_with_the_term(study):
    study["rare"] = (study.y == 1) & (study.index % 100 == 0)
    with pytest.raises(clogit.DataError, match=r"likely cause is 'rare':.*compute"):
        clogit.fit("y ~ x + rare + z + strata(set)", dd.from_pandas(study, 2))


def test_what_cannot_be_done_is_refused(study):
    data = dd.from_pandas(study, 2)
    refusals = {
        "cannot be combined": {"method": "firth"},
        "all rows at once": {"survey": clogit.Survey("z")},
        "column's name": {"counts": data.n},
        "only one cluster": {"cluster": "one"},
    }
    for message, options in refusals.items():
        with pytest.raises(clogit.DataError, match=message):
            clogit.fit(PLAIN, data.assign(one=1), **options)
    with pytest.raises(clogit.DataError, match="'x' is missing in all 875 rows"):
        clogit.fit("y ~ x + group + strata(set)", data.assign(x=np.nan))
    with pytest.raises(clogit.DataError, match="leaves on the workers"):
        clogit.fit(PLAIN, data).residuals()


def test_a_frame_that_changes_between_readings_is_refused(study):
    sizes = iter([300, 200])
    data = dd.from_delayed([dask.delayed(lambda: study[: next(sizes)])()], meta=study[:0])
    with pytest.raises(clogit.DataError, match="different rows when it was read again"):
        clogit.fit(PLAIN, data)


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [
        ("study.csv", ["--workers", "2"], "is not Parquet"),
        ("absent", ["--workers", "2"], "no file or folder"),
        ("empty", ["--workers", "2"], "no Parquet data"),
        ("cut.parquet", ["--workers", "2"], "cannot be read as Parquet"),
        ("study.parquet", ["--workers", "2", "--memory-limit", "4"], "such as 4GB"),
        ("study.parquet", ["--workers", "2", "--missing", "-99"], "do not apply"),
        ("study.parquet", ["--workers", "2", "--scheduler", "127.0.0.1:1"], "only one"),
        ("study.parquet", ["--memory-limit", "2GB"], "Add --workers"),
    ],
)
def test_command_refuses_before_it_starts_workers(study, tmp_path, file, flags, message):
    study.to_csv(tmp_path / "study.csv")
    study.to_parquet(tmp_path / "study.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "study.parquet").read_bytes()[:500])
    (tmp_path / "empty").mkdir()
    outcome = CliRunner().invoke(main, ["fit", str(tmp_path / file), PLAIN, *flags])
    assert outcome.exit_code == 1
    assert message in outcome.stderr


def test_command_explains_a_scheduler_that_is_not_there(study, tmp_path):
    study.to_parquet(tmp_path / "study.parquet")
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        outcome = CliRunner().invoke(main, ["fit", str(tmp_path / "study.parquet"), PLAIN, "--scheduler", address])
    assert outcome.exit_code == 1
    assert f"Cannot reach a Dask scheduler at {address}" in outcome.stderr


def test_work_ends_with_an_error_when_workers_keep_dying():
    closed = threading.Event()
    scheduler = SimpleNamespace(workers=dict.fromkeys(range(8)), running={0, 1})  # two, and six that replaced them
    client = SimpleNamespace(close=closed.set)
    with pytest.raises(clogit.DataError, match="--memory-limit"), _watched(scheduler, client, workers=2):
        closed.wait(20)
        raise CancelledError


def test_same_result_when_a_worker_is_killed_in_mid_fit(cluster, study, monkeypatch):
    """The partitions' rows come in a new order each time that they are computed."""
    data = dd.from_pandas(shuffled(study), 4).map_partitions(lambda part: part.sample(frac=1))
    maximise, killed = remote_fit.maximise, []

    def kill_then_maximise(*arguments):
        held = {worker: sum("pack" in str(key) for key in keys) for worker, keys in cluster.has_what().items()}
        victim = max(held, key=held.get)
        killed.append(held[victim])
        os.kill(cluster.run(os.getpid, workers=[victim])[victim], getattr(signal, "SIGKILL", signal.SIGTERM))
        return maximise(*arguments)

    monkeypatch.setattr(remote_fit, "maximise", kill_then_maximise)
    assert_same(clogit.fit(PLAIN, data, cluster="clinic"), clogit.fit(PLAIN, study, cluster="clinic"))
    assert killed[0] > 0


def pairs_of(levels):
    return pd.DataFrame({"f": list(levels), "y": [1, 0] * (len(levels) // 2), "set": np.arange(len(levels)) // 2})


def test_a_reference_that_no_stratum_compares_is_passed_over(cluster, monkeypatch):
    monkeypatch.setattr(regroup, "PIECE_CELLS", 12)
    data = shuffled(pairs_of("aacbcbcbbc"))
    remote = clogit.fit("y ~ f + strata(set)", from_parts(thirds(data)))
    assert remote.params["f[T.c]"] == pytest.approx(np.log(3))  # three discordant pairs to one
    assert_same(remote, clogit.fit("y ~ f + strata(set)", data))
    with pytest.raises(clogit.DataError, match=r"reference level 'a' .* Choose one of: 'b', 'c'"):
        clogit.fit("y ~ C(f, Treatment('a')) + strata(set)", from_parts(thirds(data)))


def test_a_reference_that_only_one_part_compares_stays(monkeypatch):
    monkeypatch.setattr(regroup, "PIECE_CELLS", 12)
    remote = clogit.fit("y ~ f + strata(set)", from_parts(thirds(pairs_of("aacbcbcbbcbababaab"))))
    assert remote.params.to_dict() == pytest.approx({"f[T.b]": np.log(3), "f[T.c]": np.log(9)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"z": 2**60 + d.dose}, rf"I\(z - {2**60}\)"),
        (lambda d: {"z": np.nan}, "'z' is missing in all"),
        (lambda d: {"set": d.set + 2.0**53}, "too large to be exact"),
    ],
)
def test_data_that_a_local_fit_refuses(study, change, message):
    data = study.assign(**change(study))
    for frame in (data, from_parts(thirds(data))):
        with pytest.raises(clogit.DataError, match=message):
            clogit.fit(PLAIN, frame)


def test_huge_integers_are_judged_over_all_parts(study):
    data = study.assign(z=2**60 + study.dose * np.where(study.set < 100, 1, 10**12))
    assert_same(clogit.fit(PLAIN, from_parts(thirds(data))), clogit.fit(PLAIN, data))


@pytest.mark.parametrize(
    "call",
    [
        lambda d, lazy: clogit.fit(PLAIN, d).predict(lazy),
        lambda d, lazy: clogit.fit(PLAIN, d).predict(lazy, kind="linear"),
        lambda d, lazy: clogit.fit(PLAIN, d).compare(lazy[["x"]], {"x": 0}),
        lambda d, lazy: clogit.fit(PLAIN, d, counts=lazy.n),
        lambda d, lazy: clogit.fit(PLAIN, d, cluster=lazy.clinic),
        lambda d, lazy: clogit.fit(PLAIN, {**d, "z": lazy.z}),
        lambda d, lazy: clogit.scan(PLAIN, lazy, ["dose"]),
        lambda d, lazy: clogit.scan(PLAIN, d, lazy.dose),
        lambda d, lazy: clogit.scan(PLAIN, d, lazy[["dose"]].values),
        lambda d, lazy: clogit.exact("y ~ dose + strata(set)", lazy),
        lambda d, lazy: clogit.penalized_path("y ~ . + strata(set)", lazy),
        lambda d, lazy: clogit.replication_path(PLAIN, lazy),
        lambda d, lazy: clogit.fit_arrays(lazy.y, d.z, d.set),
        lambda d, lazy: clogit.fit_arrays(d.y, lazy[["z"]].values, d.set),
        lambda d, lazy: clogit.fit_arrays(d.y, d.z, lazy.set),
        lambda d, lazy: clogit.ConditionalLogit(0.1).fit(lazy[["z"]], d.y, d.set),
        lambda d, lazy: clogit.ConditionalLogit().fit(d[["z"]], d.y, d.set).decision_function(lazy[["z"]]),
    ],
)
def test_nothing_else_gathers_a_dask_collection(study, call):
    lazy = dd.from_pandas(study, npartitions=2)
    with (
        dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was computed.")),
        pytest.raises(clogit.DataError, match=r"is a Dask .*\.compute\(\)"),
    ):
        call(study, lazy)


def test_term_tests_suggest_wald(study):
    with pytest.raises(clogit.DataError, match='method="wald"'):
        clogit.fit(PLAIN, from_parts(thirds(study))).term_tests()


def test_contrast_of_nearly_collinear_columns(study):
    data = study.assign(w=study.z + 1e-7 * study.dose)
    remote = clogit.fit("y ~ z + w + strata(set)", from_parts(thirds(data)))
    plain = clogit.fit("y ~ z + dose + strata(set)", data)  # the same model, in which z's coefficient is that sum
    assert remote.contrast({"z": 1, "w": 1})["std_error"].item() == pytest.approx(plain.bse["z"], rel=1e-6)


def test_parquet_text_is_tidied_as_in_a_local_fit(cluster, study, tmp_path):
    pad = np.where(study.index % 5, "", " ")
    padded = study.assign(set=study.set.astype(str) + pad, group=pad + study.group)
    padded.to_parquet(tmp_path / "padded.parquet", row_group_size=200)
    formula, flags = "y ~ . - clinic + strata(set)", ["--counts", "n", "--scheduler", cluster.scheduler.address]
    outcome = CliRunner().invoke(main, ["fit", str(tmp_path / "padded.parquet"), formula, *flags])
    assert (outcome.exit_code, outcome.stdout) == (0, f"{clogit.fit(formula, study, counts='n').summary()}\n")
