"""Other implementations, each run in a process of its own so that it can be stopped."""

import shutil
import subprocess
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.csv import write_csv
from workloads import WORKLOADS, best_time, family_of

R_PACKAGES = {"R clogit": "survival", "R clogistic": "Epi", "R fixest": "fixest"}
FIXED_EFFECTS = ("R fixest", "pyfixest")  # they fit an intercept for each stratum


class Timing(NamedTuple):
    seconds: float
    params: np.ndarray
    errors: np.ndarray


def pypi_survival(workload):
    import survival

    fit = survival.clogit(workload.formula, workload.data)
    return fit.coefficients, np.sqrt(np.diag(fit.var))


def statsmodels(workload):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    fit = ConditionalLogit.from_formula(f"y ~ 0 + {workload.terms}", workload.data, groups="s").fit(method="newton")
    return fit.params, fit.bse


def pyfixest(workload, family="logit"):
    import pyfixest

    model = f"y ~ {workload.terms} | s", workload.data
    fit = pyfixest.fepois(*model) if family == "poisson" else pyfixest.feglm(*model, family)
    return fit.coef(), fit.se()


PYTHON_PEERS = {"PyPI survival": pypi_survival, "statsmodels": statsmodels, "pyfixest": pyfixest}


def is_installed(peer):
    if peer in PYTHON_PEERS:
        return find_spec(peer.split()[-1]) is not None
    load = ["Rscript", "-e", f"library({R_PACKAGES[peer]})"]
    return shutil.which("Rscript") is not None and subprocess.run(load, capture_output=True).returncode == 0


def time_peer(peer, name, workload, csv, limit):
    """None if the peer is still at work `limit` seconds after it has loaded the data. NaN if it fails.

    R reads the data from `csv`.
    """
    if peer in PYTHON_PEERS:
        command = [sys.executable, __file__, peer, name]
    else:
        if not csv.exists():
            write_csv(pa.Table.from_pandas(workload.data), csv)
        command = ["Rscript", Path(__file__).with_suffix(".R"), peer, csv, workload.terms, family_of(name)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            process.wait(limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            process.kill()
        if process.returncode:
            return Timing(np.nan, np.full(1, np.nan), np.full(1, np.nan))
        seconds, *values = map(float, process.stdout.read().replace("NA", "nan").split())
    return Timing(seconds, *np.reshape(values, (2, -1)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.tracebacklimit = 0
    run, workload = PYTHON_PEERS[sys.argv[1]], WORKLOADS[sys.argv[2]]()
    if (family := family_of(sys.argv[2])) != "logit":
        run = partial(run, family=family)
    run(WORKLOADS["infert"]())  # imports and compiles
    print("ready", flush=True)
    seconds, (params, errors) = best_time(lambda: run(workload))
    print(seconds, *params, *errors)
