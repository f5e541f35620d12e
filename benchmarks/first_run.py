"""A process's first run after installing, as a multiple of a later run whose kernels are all compiled and on disk.

Run this file with the names of some cases to measure only those.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

TARGET = 2.5
EXAMPLES = Path(__file__).parent.parent / "examples"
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


def seconds(arguments, folder, cache, compile_at_once=False):
    """On the clock, and of the processor, which other work on the machine disturbs less. Windows reports no second."""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache), "CLOGIT_COMPILE": str(int(compile_at_once))}
    started, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=settings, check=True, capture_output=True)
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def main(names):
    print(f"| Case | First run | Later run | Ratio (target {TARGET}) | In processor time |\n|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(EXAMPLES, Path(scratch, "examples")))
        for name in names:
            seconds(CASES[name], folder, "full", compile_at_once=True)
            later, later_cpu = min(seconds(CASES[name], folder, "full") for _ in range(2))
            first, first_cpu = seconds(CASES[name], folder, f"empty for {name}")
            of_processor = f"{first_cpu / later_cpu:.2f}" if later_cpu else ""
            print(f"| {name} | {first:.2f} s | {later:.2f} s | {first / later:.2f} | {of_processor} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
