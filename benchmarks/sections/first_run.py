"""A process's first run after installing, as a multiple of a later run whose kernels are all compiled and on disk."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tables import Figure, figure_table
from timing import best_time, process
from workloads import ROOT

INFERT = "case ~ spontaneous + induced + strata(stratum)"


def summary_of(formula, file, options=""):
    return ["-c", f"import clogit; print(clogit.fit({formula!r}, 'data/{file}', {options}).summary())"]


CASES = {
    "infert": summary_of(INFERT, "infert.csv"),
    "command": ["-m", "clogit", "fit", "data/infert.csv", INFERT],
    "panel": summary_of("union ~ married + lwage + strata(nr)", "wagepan_union.csv"),
    "poisson": summary_of("spontaneous ~ case + induced + strata(stratum)", "infert.csv", "family='poisson'"),
    "clustered": summary_of(INFERT, "infert.csv", "cluster='stratum'"),
    "study": ["endometrial.py"],
}


def figure(name, folder):
    def run(cache, compile_at_once):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache), "CLOGIT_COMPILE": compile_at_once}
        return process(sys.executable, *CASES[name], cwd=folder, env=settings)

    run("full", "1")()
    later, first = best_time(run("full", "0"), 4)[0], best_time(run(f"empty for {name}", "0"), 0)[0]
    return Figure(f"`{name}`, whose later runs take {later:.2f} s", first / later, "x a later run", 2.5)


def measure(peers):
    with TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(ROOT / "examples", Path(scratch, "examples")))
        return figure_table([figure(name, folder) for name in CASES])
