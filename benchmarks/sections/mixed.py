"""Random coefficients: time and error beside xlogit and glmmTMB, and how time grows with the study.

The error is the largest gap from the converged means, SDs and correlations, in their standard errors.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from tables import Figure, figure_table, table, target_cell
from timing import best_time, seconds, timed
from workloads import ROOT

import clogit

DATA = ROOT / "tests" / "datasets" / "mixed"
PEER_LIMIT = 135  # seconds, which is enough to judge each target
MOST_ERROR = 0.1  # ours, in standard errors


class Work(NamedTuple):
    """The first q terms are random. `truth` is the converged estimates and their errors, where those are known."""

    name: str
    data: pd.DataFrame
    terms: list[str]
    q: int
    is_full: bool
    targets: dict[str, int]
    truth: np.ndarray | None = None

    def fit(self):
        random = f"({' + '.join(self.terms[: self.q])} {'|' if self.is_full else '||'} group)"
        return clogit.fit(f"y ~ {' + '.join(self.terms)} + {random} + strata(stratum)", self.data, reml=False)

    def estimates(self):
        """Without the profile intervals, which the peers do not compute."""
        fit = self.fit()
        correlations = fit.random.correlation.to_numpy()[np.triu_indices(self.q * self.is_full, 1)]
        return np.concatenate([fit.tidy().estimate, fit.random.sd, correlations])

    def tidy(self):
        fit = self.fit()
        return pd.concat([fit.tidy(), fit.random.tidy()])[["estimate", "std_error"]].to_numpy().T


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


def xlogit(work):
    from xlogit import MixedLogit

    model, data, terms = MixedLogit(), work.data, work.terms
    layout = {"alts": data.groupby("stratum").cumcount(), "ids": data.stratum, "panels": data.group}
    model.fit(
        data[terms], data.y, terms, randvars=dict.fromkeys(terms[: work.q], "n"), n_draws=1000, verbose=0, **layout
    )
    return [*model.coeff_[: len(terms)], *np.abs(model.coeff_[len(terms) :])]


def glmmtmb(work):
    """The stratum intercepts of the Poisson model have a large fixed variance (Muff, Signer and Fieberg 2020)."""
    random = f"{'us' if work.is_full else 'diag'}(0 + {' + '.join(work.terms[: work.q])} | group)"
    free = work.q * (work.q + 1) // 2 if work.is_full else work.q
    return f"""
        fit <- glmmTMB(y ~ 0 + {" + ".join(work.terms)} + (1 | stratum) + {random}, data, poisson,
          map = list(theta = factor(c(NA, 1:{free}))), start = list(theta = c(log(1e3), rep(0, {free}))))
        spread <- VarCorr(fit)$cond$group; correlation <- attr(spread, "correlation")
        c(fixef(fit)$cond, attr(spread, "stddev"), if ({int(work.is_full)}) correlation[lower.tri(correlation)])
    """


def beside_peers(peers, work):
    ours, found = timed(work.estimates)
    truth = work.tidy() if work.truth is None else work.truth
    error = np.max(abs(found - truth[0]) / truth[1])
    if work.truth is not None and not error < MOST_ERROR:
        raise SystemExit(f"{work.name} is {error:.2g} standard errors from the converged estimates.")
    yield [work.name, "clogit", f"{ours:.3g}", "" if work.truth is None else f"{error:.2f}", ""]
    for name, target in work.targets.items():
        if name == "xlogit":
            peer = peers.python(name, partial(xlogit, work), limit=PEER_LIMIT)
        else:
            peer = peers.r(name, glmmtmb(work), work.data, limit=PEER_LIMIT)
        error = f"{peer.gap(*truth):.2f}" if peer.status == "done" else ""
        yield ["", peer.name, peer.cell(ours), error, target_cell(target, peer.is_slower(target * ours))]


def growth(choices, tracks):
    data = choices.data
    copies = pd.concat(data.assign(stratum=data.stratum + 10**5 * k, group=data.group + 1000 * k) for k in range(10))
    for work, what, larger in (
        (choices, "groups", copies),
        (tracks, "groups", steps(200, 2000)),
        (tracks, "rows in a group", steps(20, 20_000)),
    ):
        ratio = best_time(work._replace(data=larger).tidy)[0] / seconds(work.tidy)
        yield Figure(f"{work.name}: ten times the {what}, to `tidy()`", ratio, "x the time", 12)


def intervals(work):
    ratio = seconds(work.tidy) / seconds(work.estimates) - 1
    return Figure(f"{work.name}: the profile intervals of `random.tidy()`", ratio, "x the fit")


def predictions(work):
    whole, fit = timed(work.fit)
    for what, rows in {"known": work.data, "new": work.data.assign(group=-1 - work.data.group)}.items():
        ratio = seconds(partial(fit.predict, rows)) / whole
        yield Figure(f"{work.name}: `predict` for {what} groups", ratio, "x the fit", 2)


def measure(peers):
    choices, _, tracks = works = list(workloads())
    rows = [row for work in works for row in beside_peers(peers, work)]
    figures = figure_table(
        [*map(intervals, works), *growth(choices, tracks), *predictions(choices), *predictions(tracks)]
    )
    return f"{table(['work', 'program', 'seconds', 'error', 'target, times as fast'], rows)}\n\n{figures}"
