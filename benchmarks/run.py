"""Time clogit beside its peers, check that they agree, and write the manual's tables and chart.

python benchmarks/run.py [--limit SECONDS] [--only WORKLOAD ... | --no-peers] [--write]
"""

import argparse
import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import peers
import targets
from matplotlib.figure import Figure
from workloads import WORKLOADS, best_time, family_of

import clogit
from clogit.engine.jit import HAS_AVX512

DOCS = Path(__file__).parent.parent / "docs"
EXACT_PEERS = ("R clogit", "PyPI survival", "R clogistic", "statsmodels")
SLOW_PEERS_ON = ("sets", "panel", "infert")  # the last two are never the fastest, and take minutes
# Times as fast as PyPI's survival, with AVX2.
GOALS = {"pairs": 90, "sets of 7": 70, "wide": 25, "panel of 13": 55, "clinics": 130, "regions": 1500}
GOALS |= {
    "sets": 25,
    "steps": 25,
    "panel": 25,
    "sets, shuffled": 50,
    "panel, shuffled": 15,
    "sets, factor": 15,
    "infert": 2,
}
R_GOAL = 100
POISSON_GOAL = 40  # times as fast as the faster peer
AGREEMENT = 1e-3  # in standard errors. The peers stop on the log-likelihood's relative change, well short of rounding.


class Row(NamedTuple):
    name: str
    shape: str
    ours: float
    one_thread: float
    peers: dict  # seconds by peer, None if it was stopped, NaN if it gave no estimate
    gap: float  # the largest disagreement, in standard errors


def measure(name, against, limit, method="conditional"):
    workload = WORKLOADS[name]()

    def fit(threads=None):
        result = clogit.fit(workload.formula, workload.data, family=family_of(name), method=method, threads=threads)
        return result.params, result.bse

    fit()
    (ours, (params, errors)), one_thread = best_time(fit), best_time(lambda: fit(1))[0]
    times, gap = {}, 0.0
    with TemporaryDirectory() as folder:
        for peer in filter(peers.is_installed, against):
            timing = peers.time_peer(peer, name, workload, Path(folder, "data.csv"), limit)
            times[peer] = timing and (timing.seconds if np.isfinite(timing.params).all() else np.nan)
            if timing and np.isfinite(times[peer]):
                # Peers order a factor's columns differently, and fixest scales its errors for the intercepts.
                gap = np.max(np.abs(np.sort(timing.params) - np.sort(params)) / errors.min(), initial=gap)
                if peer not in peers.FIXED_EFFECTS:
                    gap = np.max(np.abs(np.sort(timing.errors) / np.sort(errors) - 1), initial=gap)
                if not gap < AGREEMENT:
                    raise SystemExit(f"{peer} disagrees on {name} by {gap:.1e} standard errors")
    row = Row(
        name,
        f"{workload.data.s.nunique():,} x {len(workload.data) / workload.data.s.nunique():,.0f}",
        ours,
        one_thread,
        times,
        gap,
    )
    print(row, flush=True)
    return row


def table(header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def peer_table(rows, against, limit):
    def cell(row, peer):
        if peer not in row.peers:
            return ""
        if row.peers[peer] is None:
            return f"stopped (> {limit / row.ours:,.0f}x)"
        ratio = row.peers[peer] / row.ours
        return "failed" if np.isnan(ratio) else f"{row.peers[peer]:.3g} ({ratio:,.{int(ratio < 10)}f}x)"

    header = ["workload", "strata x rows", "clogit", "one thread", *against, "largest gap"]
    return table(
        header,
        [
            [row.name, row.shape, f"{row.ours:.3g}", f"{row.one_thread:.3g} ({row.one_thread / row.ours:.2f}x)"]
            + [cell(row, peer) for peer in against]
            + [f"{row.gap:.0e}" if row.gap else ""]
            for row in rows
        ],
    )


def missed_goals(rows, limit):
    for row in rows:
        for peer, goal in (("PyPI survival", GOALS[row.name]), ("R clogit", R_GOAL * (row.name != "infert"))):
            if peer in row.peers and (row.peers[peer] or limit) / row.ours < goal:
                yield f"`{row.name}`: {goal} times {peer}"
        if row.ours > 0.005 and row.one_thread / row.ours < 1.7:
            yield f"`{row.name}`: 1.7 times one thread"


def chart(rows, limit):
    rows = [row for row in rows if "," not in row.name and row.name != "infert"]
    figure = Figure((7, 3.4), layout="constrained")
    ax, places = figure.add_subplot(), np.arange(len(rows))
    ax.scatter([row.ours for row in rows], places, color="black", label="clogit", zorder=3)
    for k, peer in enumerate(peer for peer in EXACT_PEERS[:2] if peer in rows[0].peers):
        times, shifted = np.array([row.peers[peer] or np.inf for row in rows]), places + 0.14 * (k - 0.5)
        ax.scatter(times[np.isfinite(times)], shifted[np.isfinite(times)], color=f"C{k}", label=peer)
        ax.scatter(np.full(np.isinf(times).sum(), limit), shifted[np.isinf(times)], color=f"C{k}", marker=">")
    ax.set(xscale="log", xlabel=f"Seconds for a whole fit (an arrow: stopped at {limit:g} s)")
    ax.set_yticks(places, [row.name for row in rows])
    ax.invert_yaxis()
    ax.grid(axis="x", alpha=0.3)
    ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=1, handletextpad=0.1)
    figure.savefig(DOCS / "images" / "speed.png", dpi=130)


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    names = ["numba", "numpy", "pandas", *(peer.split()[-1] for peer in peers.PYTHON_PEERS if peers.is_installed(peer))]
    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in names)]
    for peer in filter(peers.is_installed, peers.R_PACKAGES):
        ask = f"cat(format(packageVersion('{peers.R_PACKAGES[peer]}')))"
        versions.append(f"R's {peers.R_PACKAGES[peer]} {subprocess.check_output(['Rscript', '-e', ask], text=True)}")
    processor = model[1] if model else platform.machine()
    vectors = "AVX-512" if HAS_AVX512 else "AVX2" if cpuinfo.exists() and " avx2" in cpuinfo.read_text() else "no AVX2"
    return f"Measured on {os.cpu_count()} cores of {processor}, compiled for {vectors}, with {', '.join(versions)}."


def poisson_table(row, limit):
    times = [seconds or limit for seconds in row.peers.values()]
    if len(times) < len(peers.FIXED_EFFECTS) or np.isnan(times).any():
        verdict = "The goal is not judged, as a peer gave no time."
    else:
        verdict = f"The goal is {'met' if min(times) / row.ours >= POISSON_GOAL else 'missed'}."
    return f"{peer_table([row], peers.FIXED_EFFECTS, limit)}\n\n{verdict}"


def beside_peers(names, limit):
    def against(name):
        return ["PyPI survival"] if "," in name else EXACT_PEERS if name in SLOW_PEERS_ON else EXACT_PEERS[:2]

    logits = [name for name in names if family_of(name) == "logit"]
    rows = [measure(name, against(name), limit) for name in logits]
    missed = "; ".join(missed_goals(rows, limit)) or "none"
    parts = {"peers": f"{peer_table(rows, EXACT_PEERS, limit)}\n\nGoals missed: {missed}."} if rows else {}
    if "panel" in names:
        unconditional = measure("panel", peers.FIXED_EFFECTS, limit, "unconditional")
        parts["unconditional"] = peer_table([unconditional], peers.FIXED_EFFECTS, limit)
    if "counts" in names:
        parts["poisson"] = poisson_table(measure("counts", peers.FIXED_EFFECTS, limit), limit)
    return rows, parts


def target_table():
    figures = [figure for group in targets.GROUPS for figure in group()]
    lines = [[f.what, f"{f.value:.3g} {f.unit}", f"{f.target:g}" + " (missed)" * (not f.is_met)] for f in figures]
    return table(["work", "measured", "target, at most"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=30, help="seconds after which a peer is stopped")
    parser.add_argument("--write", action="store_true", help="put the results in docs/benchmarks.md")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=list(WORKLOADS), help="just these workloads, beside their peers")
    choice.add_argument("--no-peers", action="store_true", help="just the targets that need no peer")
    options = parser.parse_args()
    if options.only and options.write:
        parser.error("--write needs all the workloads, so leave out --only")
    rows, parts = ([], {}) if options.no_peers else beside_peers(options.only or list(WORKLOADS), options.limit)
    if not options.only:
        parts["targets"] = target_table()
    if not options.no_peers:
        parts["machine"] = machine()
    print(*parts.values(), sep="\n\n")
    if options.write:
        page = (DOCS / "benchmarks.md").read_text()
        for name, text in parts.items():
            page = re.sub(rf"(?s)(<!-- {name} -->).*?(<!-- end -->)", rf"\1\n\n{text}\n\n\2", page)
        (DOCS / "benchmarks.md").write_text(page)
        if rows:
            chart(rows, options.limit)


if __name__ == "__main__":
    main()
