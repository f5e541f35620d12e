"""What a design reports, and how its reports are judged."""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import stats

import clogit

SLACK = 1.5  # a size of 7.5% for 5%, and a coverage of 92.5% for 95%
POWER_SLACK = 0.02
CHANCE = 0.01  # that a check which errs at exactly that rate is marked as failing


class Check(NamedTuple):
    """What became of one test or interval in one study.

    Attributes:
        name: What was checked.
        erred: 1 if a true null was rejected or the truth was missed, 0 if not, and NaN if there was no test.
        is_interval: Whether to report coverage, not size.
        level: How often it may err.
        chance: The study's probability, where a design enumerates its studies. Otherwise 1.
        truth: The true value, for an interval.
        is_power: Whether `erred` is a true effect's detection, whose rate must be near `level` on both sides.
    """

    name: str
    erred: float
    is_interval: bool = False
    level: float = 0.05
    chance: float = 1.0
    truth: float = 0.0
    is_power: bool = False


Checks = Iterator[Check]


class Design(NamedTuple):
    """A kind of study.

    Attributes:
        name: Selects it, and seeds it.
        study: Draws one study, analyses it with default settings, and yields its checks.
        share: Scales its runs: down if it is slow, and up if it lies near the bound.
        is_enumerated: `study` yields every possible study at once, so there is no Monte Carlo error.
        has_test: False where the right answer is to give no test. Elsewhere that is a failure.
    """

    name: str
    study: Callable[[Generator], Checks]
    share: float = 1.0
    is_enumerated: bool = False
    has_test: bool = True


def size(name: str, p_value: float, level: float = 0.05, chance: float = 1.0) -> Check:
    return Check(name, np.nan if np.isnan(p_value) else float(p_value < level), False, level, chance)


def coverage(name: str, limits: Any, truth: float) -> Check:
    low, high = limits[["conf_low", "conf_high"]] if "conf_low" in limits else limits
    return Check(name, np.nan if np.isnan([low, high]).any() else float(not low <= truth <= high), True, truth=truth)


def first_interval(fit: clogit.FitResult, truth: float) -> Check:
    return coverage("interval", fit.conf_int().iloc[0], truth)


class Row(NamedTuple):
    """A line of the table."""

    design: str
    check: str
    runs: str
    size: str
    coverage: str
    no_test: str
    verdict: str


def judge(design: Design, checks: list[Check]) -> Row:
    """Summarise one check over the studies in which it had a test."""
    name, _, is_interval, level, *_ = checks[0]
    erred, chances, truths = np.array([(check.erred, check.chance, check.truth) for check in checks]).T
    tested = ~np.isnan(erred)
    runs = "exact" if design.is_enumerated else str(len(checks))
    untested = "" if tested.all() else f"{np.average(~tested, weights=chances):.1%}"
    if not tested.any():
        return Row(design.name, name, runs, "", "", untested, "**FAILS**" if design.has_test else "no test")
    rate = np.average(erred[tested], weights=chances[tested])
    if checks[0].is_power:
        low, high = stats.binomtest(int(erred.sum()), len(erred)).proportion_ci(1 - 2 * CHANCE)
        fails, is_near = low > level + POWER_SLACK or high < level - POWER_SLACK, abs(rate - level) <= POWER_SLACK
        verdict = "**FAILS**" if fails else "holds" if is_near else "in doubt"
        return Row(design.name, name, runs, f"{rate:.1%}", "", untested, verdict)
    if design.is_enumerated:
        fails = rate > SLACK * level
    else:
        fails = stats.binom.sf(erred[tested].sum() - 1, tested.sum(), SLACK * level) < CHANCE
    by_truth = pd.Series(erred[tested]).groupby(truths[tested]).mean()
    is_grid = 1 < len(by_truth) <= tested.sum() / 10  # not a truth of its own for each study
    worst = f" (worst {1 - by_truth.max():.1%}, at {by_truth.idxmax():g})" if is_grid else ""
    shown = ("", f"{1 - rate:.1%}{worst}") if is_interval else (f"{rate:.1%}" if level >= 0.01 else f"{rate:.1e}", "")
    verdict = "**FAILS**" if fails or not design.has_test else "in doubt" if rate > SLACK * level else "holds"
    return Row(design.name, name, runs, *shown, untested, verdict)


def measure(design: Design, runs: int, seed: int) -> list[Row]:
    """Each design has its own random numbers, so its rows do not depend on which others are run."""
    rng, by_name = np.random.default_rng([seed, zlib.crc32(design.name.encode())]), defaultdict(list)
    studies = 1 if design.is_enumerated else max(round(runs * design.share), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", clogit.SeparationWarning)
        warnings.simplefilter("ignore", clogit.StudyWarning)
        for _ in range(studies):
            for check in design.study(rng):
                by_name[check.name].append(check)
    return [judge(design, checks) for checks in by_name.values()]
