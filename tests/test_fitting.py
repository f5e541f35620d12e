import _thread
import math
import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from oracles import random_study
from scipy.stats import norm
from threadpoolctl import threadpool_info, threadpool_limits

import clogit
from clogit import progress
from clogit.threads import map_in_order

INFERT = "case ~ spontaneous + induced + strata(stratum)"


def test_infert_matches_r(infert):
    fit = clogit.fit(INFERT, infert)
    estimate, error, loglik = np.array([1.98587552, 1.40901163]), np.array([0.35244354, 0.36071244]), -64.20223692
    margin = norm.isf(0.025) * error
    want = {
        "term": ["spontaneous", "induced"],
        "estimate": estimate,
        "std_error": error,
        "statistic": estimate / error,
        "p_value": 2 * norm.sf(estimate / error),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
        "status": "finite",
    }
    pd.testing.assert_frame_equal(fit.tidy(), pd.DataFrame(want), rtol=1e-6, atol=0)
    np.testing.assert_array_equal(
        np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()]), fit.tidy().iloc[:, 1:7]
    )
    assert (fit.llf, fit.aic, fit.bic) == pytest.approx((loglik, 4 - 2 * loglik, 2 * math.log(248) - 2 * loglik))
    assert (fit.llnull, fit.nobs, fit.converged) == (pytest.approx(-82 * math.log(3) - math.log(2)), 248, True)


def test_grouped_counts_match_r(esoph):
    fit = clogit.fit("case ~ C(alc) + C(tob) + strata(agegp)", esoph, counts="n")
    assert (fit.llf, fit.llnull, fit.nobs) == pytest.approx((-339.16797083574926, -420.86305043883107, 975), rel=1e-12)


def test_a_result_cannot_be_changed_through_what_it_returns(infert):
    fit = clogit.fit(INFERT, infert)
    before = fit.tidy()
    for part in (fit.params, fit.bse, fit.pvalues, fit.conf_int(), fit.cov_params()):
        part.iloc[0] = 0
        part.index.name = "changed"
    pd.testing.assert_frame_equal(fit.tidy(), before)
    assert fit.params.index.name is None


@pytest.fixture(scope="module")
def many_blocks():
    rng = np.random.default_rng(0)
    strata = np.concatenate([rng.integers(0, 30_000, 150_000), rng.integers(-20, 0, 30_000)])
    X = rng.normal(size=(len(strata), 6))
    return rng.logistic(size=len(strata)) < X[:, 0] - 1, X, strata


def numbers(study, **options):
    fit = clogit.fit_arrays(*study, **options)
    return np.concatenate([fit.params, fit.cov_params().to_numpy().ravel(), [fit.llf], fit.residuals()]).tobytes()


@pytest.mark.parametrize("method", ["conditional", "unconditional", "firth"])
def test_bit_identical_for_any_thread_count(many_blocks, method):
    cluster = None if method == "firth" else many_blocks[2] % 97
    assert len({numbers(many_blocks, method=method, cluster=cluster, threads=threads) for threads in (1, 2, 7)}) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_from_threads_and_forked_workers(many_blocks):
    want = numbers(many_blocks)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(numbers, [many_blocks] * 3)) == {want}
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert set(pool.map_async(numbers, [many_blocks] * 2).get(60)) == {want}


def test_ctrl_c_stops_the_work_and_its_threads():
    done = []

    def task(item):
        if item == 5:
            _thread.interrupt_main()
        threading.Event().wait(0.001)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        map_in_order(task, range(5000), 3)
    assert len(done) < 5000
    assert not [thread for thread in threading.enumerate() if thread.name == "clogit"]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_fit_shows_progress_only_on_a_terminal(infert, monkeypatch, capsys, terminal):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "on_terminal", lambda: terminal)
    clogit.fit(INFERT, infert)
    assert ("Fitting" in capsys.readouterr().err) == terminal


def test_extra_memory_is_under_twice_the_design(many_blocks):
    clogit.fit_arrays(*many_blocks)
    tracemalloc.start()
    clogit.fit_arrays(*many_blocks, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * many_blocks[1].nbytes


@pytest.mark.parametrize("method", ["conditional", "unconditional", "firth"])
def test_a_pickle_has_the_estimates_and_no_rows(method):
    fit = clogit.fit_arrays(*random_study(np.random.default_rng(0), 3000), method=method)
    stored = pickle.dumps(fit)
    # An unconditional fit's estimates include each stratum's intercept, with its label.
    small = clogit.fit_arrays(*random_study(np.random.default_rng(0), 300), method=method)
    assert len(stored) < len(pickle.dumps(small)) + 100 + 16 * 3000 * (method == "unconditional")
    copy = pickle.loads(stored)
    assert str(copy.summary()) == str(fit.summary())
    with pytest.raises(clogit.DataError, match="pickled"):
        copy.predict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "induced"}, "(?s)counts=.*stratum_counts=.*survey="),
        ({"method": "breslow"}, "always exact"),
        ({"threads": 0}, "threads"),
        ({"method": "firth", "cluster": "stratum"}, "cannot be combined"),
    ],
)
def test_refused_options(infert, options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(INFERT, infert, **options)


@pytest.mark.parametrize("options", [{"alpha": 95}, {"alpha": 0}, {"method": "exact"}])
def test_refused_intervals(infert, options):
    with pytest.raises(clogit.DataError, match=next(iter(options))):
        clogit.fit(INFERT, infert).conf_int(**options)


def test_a_wide_fit_leaves_blas_as_it_found_it():
    study = random_study(np.random.default_rng(0), 400, columns=40)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(3) as pool:
            assert len(set(pool.map(numbers, [study] * 6))) == 1
        assert threadpool_info() == before


def test_progress_appears_within_one_long_pass(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "on_terminal", lambda: True)
    with progress.Progress("Fitting", "passes"):
        map_in_order(abs, range(3), 1)
    assert "Fitting" in capsys.readouterr().err
