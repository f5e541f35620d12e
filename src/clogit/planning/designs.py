"""The power of a fit's default test of one exposure, from many simulated studies that are solved as arrays.

That test is Wald's, with the fit's allowance for a large bias. Where the estimate is infinite, it is
whether the one-sided profile interval leaves out 1.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse, special

from clogit.arrays import Floats
from clogit.inference.combinations import is_biased

STUDIES = 20_000  # a power of 80% then has a standard error of 0.3 points
_SEED = 1  # of NumPy's legacy generator, whose numbers never change
_NEGLIGIBLE = 1e-5  # the chance that a study has a set of some kind, below which the kind is left out
_CONVERGED = 1e-4  # Newton's last step, in the log odds ratio
_MOST_STEPS = 60
_POOL, _SUMMED = 8192, 40  # sets with a normal exposure, and the most of them that are added up in one study
_GRID = np.sinh(np.linspace(-4, 4, 33))  # log odds ratios about the true one, in standard errors: dense in the middle


class Design(Protocol):
    def information(self, log_ratio: float) -> float:
        """About that of one set. It only starts the searches."""

    def power(self, sets: int, log_ratio: float, critical: float) -> float:
        """`critical` is the normal quantile of the two-sided test."""


class Patterns(NamedTuple):
    """The kinds of set that inform a binary exposure.

    Attributes:
        odds: (kinds,) that the case is exposed, if the exposure has no effect.
        chances: (kinds,) that a set is of each kind.
    """

    odds: Floats
    chances: Floats

    def information(self, log_ratio: float) -> float:
        exposed = special.expit(np.log(self.odds) + log_ratio / 2)
        return float(self.chances @ (exposed * (1 - exposed)))

    def power(self, sets: int, log_ratio: float, critical: float) -> float:
        """The number of sets of each kind, and of exposed cases among them all, are sufficient."""
        is_seen = sets * self.chances >= min(_NEGLIGIBLE, sets * self.chances.max())
        offsets, chances = np.log(self.odds[is_seen]), self.chances[is_seen]
        exposed = special.expit(offsets + log_ratio)
        cells = [*(chances * exposed), *(chances * (1 - exposed)), max(1 - chances.sum(), 0.0)]
        drawn = np.random.RandomState(_SEED).multinomial(sets, cells, STUDIES)[:, :-1].reshape(STUDIES, 2, -1)
        counts, cases = drawn.sum(axis=1).astype(np.float64), drawn[:, 0].sum(axis=1)
        is_high, is_low = cases == counts.sum(axis=1), cases == 0
        # Under separation the likelihood's supremum is 1, so the deviance at a ratio of 1 is -2 log L there.
        deviances = 2 * np.where(is_high, counts @ np.logaddexp(0, -offsets), counts @ np.logaddexp(0, offsets))
        is_finite = ~(is_high | is_low)
        statistics = _wald(counts[is_finite], cases[is_finite], offsets)
        return float(((deviances[~is_finite] > critical**2).sum() + (statistics > critical).sum()) / STUDIES)


def _wald(counts: Floats, cases: Floats, offsets: Floats) -> Floats:
    """(studies,) by Newton's method, from the estimate that would hold if all sets had their mean offset."""
    totals = counts.sum(axis=1)
    estimates, odds = special.logit(cases / totals) - counts @ offsets / totals, np.exp(offsets)
    information, moving = np.empty(len(cases)), np.arange(len(cases))
    for _ in range(_MOST_STEPS):
        unexposed = 1 / (1 + np.outer(np.exp(estimates[moving]), odds))
        expected = counts[moving] * (1 - unexposed)
        information[moving] = np.einsum("sk,sk->s", expected, unexposed)
        steps = ((cases[moving] - expected.sum(axis=1)) / information[moving]).clip(-1, 1)
        estimates[moving] += steps
        if not len(moving := moving[np.abs(steps) > _CONVERGED]):
            break
    chances = special.expit(estimates[:, None] + offsets)
    skewness = (counts * chances * (1 - chances) * (1 - 2 * chances)).sum(axis=1)
    return _distance(estimates, information, skewness / information)


def _distance(estimates: Floats, information: Floats, log_slopes: Floats) -> Floats:
    """The standard errors from 0 to the nearer of the estimate and, if its bias is large, the corrected estimate.

    `log_slopes` are the derivatives of the log of the information.
    """
    errors, shifts = information**-0.5, log_slopes / (2 * information)
    corrected = estimates + np.where(is_biased(shifts, errors), shifts, 0.0)
    return np.asarray((np.abs(estimates + corrected) - np.abs(estimates - corrected)) / (2 * errors))


class Binary(NamedTuple):
    """Matched sets with one case. The exposure's prevalence varies between sets, as a beta distribution.

    Attributes:
        exposed: The share of the controls.
        controls: In each set.
        correlation: Between the exposures of a case and its control, as in Dupont (1988).
    """

    exposed: float
    controls: int
    correlation: float

    def _prevalence(self, ratio: float) -> tuple[float, float]:
        """The population's mean prevalence, and the correlation within its sets."""
        if not self.correlation:
            return self.exposed, 0.0
        from scipy.optimize import brentq  # slow to import

        p = self.exposed

        def excess(control_only: float) -> float:
            among_cases = p + (ratio - 1) * control_only
            covariance = p - control_only - p * among_cases
            return covariance - self.correlation * math.sqrt(p * (1 - p) * among_cases * (1 - among_cases))

        control_only = brentq(excess, 0, p * (1 - p) / (1 - p + ratio * p), xtol=1e-300)
        # The population's pairs are the study's, with those of an exposed case divided by the ratio.
        both, neither = (p - control_only) / ratio, 1 - p - ratio * control_only
        total = both + 2 * control_only + neither
        mean = (both + control_only) / total
        return mean, (both / total - mean**2) / (mean * (1 - mean))

    def patterns(self, log_ratio: float) -> Patterns:
        size, ratio = self.controls + 1, math.exp(log_ratio)
        (mean, within), m = self._prevalence(ratio), np.arange(size + 1)
        steps = np.arange(size) * max(within, 0.0) / (1 - within)  # Polya's urn, which with no steps is the binomial
        ones, zeros = (np.append(0.0, np.log(share + steps).cumsum()) for share in (mean, 1 - mean))
        logs = ones + zeros[::-1] - special.betaln(m + 1, size - m + 1) + np.log(ratio * m + size - m)
        return Patterns(m[1:-1] / (size - m[1:-1]), special.softmax(logs)[1:-1])

    def information(self, log_ratio: float) -> float:
        return self.patterns(log_ratio).information(log_ratio)

    def power(self, sets: int, log_ratio: float, critical: float) -> float:
        return self.patterns(log_ratio).power(sets, log_ratio, critical)


class CaseSeries(NamedTuple):
    """Cases with one event each, and a rate that does not change with age.

    Attributes:
        at_risk: The share of an exposed person's time that is in the risk window.
        exposed: The share of the population that is ever exposed.
    """

    at_risk: float
    exposed: float

    def patterns(self, log_ratio: float) -> Patterns:
        of_exposed = self.exposed * (1 + self.at_risk * math.expm1(log_ratio))
        share = of_exposed / (of_exposed + 1 - self.exposed)
        return Patterns(np.array([self.at_risk / (1 - self.at_risk)]), np.array([share]))

    def information(self, log_ratio: float) -> float:
        return self.patterns(log_ratio).information(log_ratio)

    def power(self, sets: int, log_ratio: float, critical: float) -> float:
        return self.patterns(log_ratio).power(sets, log_ratio, critical)


class Normal(NamedTuple):
    """Matched sets with one case, whose exposure is normal too, with its mean higher by the log ratio times sd^2.

    Attributes:
        sd: Among the controls of a set.
        controls: In each set.
    """

    sd: float
    controls: int

    def information(self, log_ratio: float) -> float:
        return self.sd**2 * self.controls / (self.controls + 1 + (log_ratio * self.sd) ** 2)

    def power(self, sets: int, log_ratio: float, critical: float) -> float:
        """Each study's score and information are sums over a pool of sets, on a grid of log odds ratios.

        A large study's sums are nearly normal, so they are those of a smaller one, stretched about their means.
        """
        effect, summed = abs(log_ratio) * self.sd, min(sets, _SUMMED)
        grid = effect + _GRID * self.sd / math.sqrt(sets * self.information(log_ratio))
        gaps = _gaps(self.controls) - np.float32(effect)
        pool = np.column_stack([*_scores_and_information(gaps, grid), (gaps < 0).all(axis=0), (gaps > 0).all(axis=0)])
        means, chosen = pool[:, :-2].mean(axis=0, dtype=np.float64), _studies(summed)
        sums = chosen @ pool.astype(np.float32)
        is_separated = (sums[:, -2:] == summed).any(axis=1)
        centres = sets * means
        centres[: len(grid)] -= centres[len(grid) // 2]  # the mean score at the true ratio is exactly 0
        scores, information = np.hsplit(centres + math.sqrt(sets / summed) * (sums[:, :-2] - summed * means), 2)
        # The estimate is where the score, which falls along the grid, passes 0.
        after, studies = (scores > 0).sum(axis=1).clip(1, len(grid) - 1), np.arange(STUDIES)
        left, right = scores[studies, after - 1], scores[studies, after]
        share = np.divide(left, left - right, out=np.ones(STUDIES), where=left > right).clip(0, 1)
        logs = np.log(information.clip(min=1e-100))
        estimates, log_information, log_slopes = (
            (1 - share) * each[studies, after - 1] + share * each[studies, after]
            for each in (np.broadcast_to(grid, logs.shape), logs, np.gradient(logs, grid, axis=1))
        )
        is_rejected = _distance(estimates, np.exp(log_information), log_slopes) > critical
        return float(np.where(is_separated, 2 * sets * math.log(self.controls + 1) > critical**2, is_rejected).mean())


@lru_cache(maxsize=4)
def _gaps(controls: int) -> Floats:
    """(controls, pool) each control's standard exposure less its case's. Their means and covariance are exact."""
    drawn = np.random.RandomState(_SEED).standard_normal((controls + 1, _POOL // 2))
    half = np.linalg.solve(np.linalg.cholesky(drawn @ drawn.T / drawn.shape[1]), drawn)
    return np.hstack([half[1:] - half[0], half[0] - half[1:]]).astype(np.float32)


def _scores_and_information(gaps: Floats, grid: Floats) -> tuple[Floats, Floats]:
    """Each (pool, grid)."""
    lowest, highest, found = gaps.min(axis=0).clip(max=0), gaps.max(axis=0).clip(min=0), []
    for slope in grid.astype(np.float32):
        leading = highest if slope > 0 else lowest  # measured from it, nothing overflows or cancels
        apart = gaps - leading
        odds, own = np.exp(slope * apart), np.exp(-slope * leading)
        total, moments = odds.sum(axis=0) + own, odds * apart
        mean = (moments.sum(axis=0) - own * leading) / total
        found.append((-mean - leading, ((moments * apart).sum(axis=0) + own * leading**2) / total - mean**2))
    scores, information = np.transpose(found, (1, 2, 0))
    return scores, information


@lru_cache(maxsize=4)
def _studies(sets: int) -> sparse.csr_array:
    """(studies, pool) which sets each study has. A larger study holds the sets of a smaller one."""
    chosen = np.random.RandomState(_SEED).randint(_POOL, size=(sets, STUDIES), dtype=np.int32).T.ravel()
    starts = np.arange(0, len(chosen) + 1, sets, dtype=np.int32)
    return sparse.csr_array((np.ones(len(chosen), np.float32), chosen, starts), (STUDIES, _POOL))
