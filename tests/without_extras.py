"""Run by CI in an environment that has no extra: the main job works, and each extra names its install command."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd

import clogit

INFERT = Path(__file__).parent.parent / "examples" / "data" / "infert.csv"
FORMULA = "case ~ spontaneous + induced + strata(stratum)"
COMMAND = [Path(sys.executable).with_name("clogit"), "fit"]


def run(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)


def message_of(call):
    try:
        call()
    except ImportError as error:
        return str(error)
    raise AssertionError("an extra is installed")


assert files("clogit").joinpath("py.typed").is_file()
assert abs(json.loads(run(INFERT, FORMULA, "--json").stdout)["loglik"] + 64.20223692) < 1e-8
fit = clogit.fit("case ~ C(spontaneous) + bs(induced, df=2, degree=2) + strata(stratum)", INFERT)
assert abs(fit.llf + 64.17623296) < 1e-8
assert "spontaneous" in fit.odds_ratios().to_markdown()

assert len(clogit.from_pairs(clogit.datasets.load("pairs"), quiet=True)) == 400

pd.read_csv(INFERT).to_parquet("study.parquet")
assert run("study.parquet", FORMULA).returncode == 0
Path("study.rds").write_bytes(b"X\n" + bytes(20))
assert 'pip install ".[files]"' in run("study.rds", FORMULA).stderr
assert 'pip install ".[dask]"' in run("study.parquet", FORMULA, "--workers", "2").stderr
assert 'pip install ".[plots]"' in message_of(lambda: fit.plot.forest())
assert 'pip install ".[tables]"' in message_of(lambda: clogit.table(fit).save("table.docx"))
assert 'pip install ".[sklearn]"' in message_of(lambda: clogit.ConditionalLogit)
print("The package works without extras.")
