"""Random coefficients: time and error beside each peer that is installed, and how time grows with the study.

    python benchmarks/mixed.py [--rscript PATH] [--limit SECONDS]

The peers are xlogit, and glmmTMB in the given R. The error is the largest gap from the converged means, SDs and
correlations, in their standard errors. Times are wall-clock seconds for the fit alone, and ours beside a peer is the
best of three. A peer that passes the limit is stopped, which gives a bound on the ratio.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd

import clogit

DATA = Path(__file__).parents[1] / "tests" / "datasets" / "mixed"

# A peer prints a line when it starts to fit, and then its seconds and its estimates in the order of `Work.truth`.
# The stratum intercepts of the Poisson model have a large fixed variance (Muff, Signer and Fieberg 2020).
GLMMTMB = """
suppressMessages(library(glmmTMB))
given <- commandArgs(TRUE); data <- read.csv(given[1])
terms <- strsplit(given[2], ",")[[1]]; q <- as.integer(given[3]); full <- given[4] == "True"
random <- sprintf("%s(0 + %s | group)", if (full) "us" else "diag", paste(terms[1:q], collapse = "+"))
formula <- as.formula(paste("y ~ 0 +", paste(terms, collapse = "+"), "+ (1 | stratum) +", random))
free <- if (full) q * (q + 1) / 2 else q
cat("started\\n"); flush(stdout())
seconds <- system.time(fit <- glmmTMB(formula, data, poisson,
  map = list(theta = factor(c(NA, 1:free))), start = list(theta = c(log(1e3), rep(0, free)))))[["elapsed"]]
spread <- VarCorr(fit)$cond$group; correlation <- attr(spread, "correlation")
cat(seconds, fixef(fit)$cond, attr(spread, "stddev"), if (full) correlation[lower.tri(correlation)], "\\n")
"""
XLOGIT = """
import sys, time, numpy as np, pandas as pd, xlogit
data, terms, q = pd.read_csv(sys.argv[1]), sys.argv[2].split(","), int(sys.argv[3])
model, alternatives = xlogit.MixedLogit(), data.groupby("stratum").cumcount()
print("started", flush=True)
start = time.perf_counter()
model.fit(X=data[terms], y=data.y, varnames=terms, alts=alternatives, ids=data.stratum, panels=data.group,
          randvars=dict.fromkeys(terms[:q], "n"), n_draws=1000, verbose=0)
print(time.perf_counter() - start, *model.coeff_[:len(terms)], *np.abs(model.coeff_[len(terms):]))
"""


class Work(NamedTuple):
    """The first q terms are random. `truth` is the converged estimates and their errors, where those are known."""

    name: str
    data: pd.DataFrame
    terms: list[str]
    q: int
    is_full: bool
    targets: dict[str, int]
    truth: np.ndarray | None = None

    def fit(self, repeats: int = 3) -> tuple[float, np.ndarray, np.ndarray, int]:
        """Seconds, the estimates, their errors and the nodes."""
        random = f"({' + '.join(self.terms[: self.q])} {'|' if self.is_full else '||'} group)"
        formula, seconds = f"y ~ {' + '.join(self.terms)} + {random} + strata(stratum)", []
        for _ in range(repeats):
            start = time.perf_counter()
            fit = clogit.fit(formula, self.data, reml=False)
            seconds.append(time.perf_counter() - start)
        table = pd.concat([fit.tidy(), fit.random.tidy()])
        return min(seconds), table["estimate"].to_numpy(), table["std_error"].to_numpy(), fit.random.integration.nodes


def steps(animals: int, each: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(animals, each, 11, 6))
    slopes = rng.normal([0.5, -0.3, 0.2, 0.4, -0.2, 0.1], [0.3, 0.3, 0.3, 0.3, 0, 0], (animals, 6))
    utility = np.einsum("gsrp,gp->gsr", x, slopes) + rng.gumbel(size=x.shape[:3])
    stratum, y = np.arange(animals * each).repeat(11), utility == utility.max(axis=2, keepdims=True)
    frame = pd.DataFrame(x.reshape(-1, 6), columns=list("abcdef"))
    return frame.assign(y=y.ravel().astype(int), stratum=stratum, group=stratum // each)


def workloads() -> Iterator[Work]:
    cases, data = json.loads((DATA / "expected.json").read_text())["cases"], pd.read_csv(DATA / "electricity.csv")
    for name, key, targets in (
        ("Electricity, independent", "electricity_diagonal", {"xlogit": 100, "glmmTMB": 25}),
        ("Electricity, full", "electricity_full", {"glmmTMB": 15}),
    ):
        case, terms = cases[key], list(cases[key]["beta"])
        pairs = [f"{a}:{b}" for i, a in enumerate(terms) for b in terms[i + 1 :] if case["correlation"]]
        order = [(kind, term) for kind in ("beta", "sd") for term in terms] + [("correlation", p) for p in pairs]
        truth = np.array([[source[kind][term] for kind, term in order] for source in (case, case["se"])])
        yield Work(name, data, terms, 6, bool(pairs), targets, truth)
    yield Work("Steps", steps(20, 2000), list("abcdef"), 4, False, {"glmmTMB": 500})


def run_peer(command: list[str], work: Work, limit: float) -> np.ndarray | None:
    """Seconds, then the estimates. None if it was stopped."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "script")).write_text(command[1])
        work.data.to_csv(file := Path(folder, "data.csv"), index=False)
        arguments = [command[0], str(script), str(file), ",".join(work.terms), str(work.q), str(work.is_full)]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            process.stdout.readline()
            try:
                process.wait(limit)
            except subprocess.TimeoutExpired:
                process.kill()
                return None
            if process.returncode:
                raise click.ClickException(f"{command[0]} failed on {work.name}.")
            return np.array(process.stdout.read().splitlines()[-1].split(), float)


@click.command(help=__doc__)
@click.option("--rscript", help="An Rscript that has glmmTMB.")
@click.option("--limit", default=130.0, show_default=True, help="Seconds for each peer's fit.")
def main(rscript: str | None, limit: float) -> None:
    peers = {"xlogit": [sys.executable, XLOGIT]} if find_spec("xlogit") else {}
    peers |= {"glmmTMB": [rscript, GLMMTMB]} if rscript else {}
    click.echo("| work | program | seconds | error | ratio | target |\n|---|---|--:|--:|--:|--:|")
    works, times = list(workloads()), {}
    for work in works:
        ours, estimates, errors, _ = work.fit()
        truth, errors = (estimates, errors) if work.truth is None else work.truth
        error = "" if work.truth is None else f"{abs((estimates - truth) / errors).max():.2f}"
        times[work.name] = ours
        click.echo(f"| {work.name} | clogit | {ours:.3f} | {error} | | |")
        for peer, target in work.targets.items():
            if peer not in peers:
                cells = "not installed | | "
            elif (found := run_peer(peers[peer], work, limit)) is None:
                cells = f"over {limit:.0f} | | over {limit / ours:.0f}"
            else:
                cells = f"{found[0]:.1f} | {abs((found[1:] - truth) / errors).max():.2f} | {found[0] / ours:.0f}"
            click.echo(f"| {work.name} | {peer} | {cells} | {target} |")

    click.echo("\n| work | ten times the | seconds | growth | nodes |\n|---|---|--:|--:|--:|")
    choices, tracks = works[0], works[2]
    copies = [choices.data.assign(stratum=choices.data.stratum + 10**5 * k) for k in range(10)]
    for work, what, make in (
        (
            choices,
            "groups",
            lambda: pd.concat(each.assign(group=each.group + 1000 * k) for k, each in enumerate(copies)),
        ),
        (tracks, "groups", lambda: steps(200, 2000)),
        (tracks, "rows in a group", lambda: steps(20, 20_000)),
    ):
        seconds, _, _, nodes = work._replace(data=make()).fit(1)
        click.echo(f"| {work.name} | {what} | {seconds:.2f} | {seconds / times[work.name]:.1f} | {nodes} |")


if __name__ == "__main__":
    main()
