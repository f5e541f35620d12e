"""The coefficients near one tilt's centre, by the trapezoid rule on a torus.

The rule's errors are absolute: a small fraction of the largest tilted probability. So a tilt gives the coefficients
within several standard deviations of its centre, however small they are under the null, and only bounds the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import prod
from typing import Self

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel_always_compiled, step
from clogit.exact_inference.nodes import Complex, Envelope, Nodes, Search, phases
from clogit.exact_inference.product import Product, TooCostly, distinct_rows
from clogit.exact_inference.saddle import Tilt, tail_bound
from clogit.progress import Progress
from clogit.threads import map_in_order

LANES = 128  # nodes evaluated together, so that every inner loop vectorises
BATCH = 1_000_000  # phases held at a time


@dataclass(frozen=True)
class Characteristic:
    """The characteristic function of independent factors. Each distinct point's phase is found once for each node.

    Attributes:
        heads: The distinct points without their last coordinate.
        tails: (values, 1) the distinct last coordinates.
        patterns: (distinct points, 2) each one's head and tail.
        pattern: (terms,) each term's distinct point.
        probabilities: (terms,)
        bounds: (factors + 1,) where each factor's terms start and stop.
        repeats: (factors,)
        floor: Values of a smaller modulus may be given as zero.
    """

    heads: Ints
    tails: Ints
    patterns: Ints
    pattern: Ints
    probabilities: Floats
    bounds: Ints
    repeats: Ints
    floor: float

    @classmethod
    def of_terms(cls, points: Ints, probabilities: Floats, factor: Ints, repeats: Ints, floor: float) -> Self:
        """Build it from terms sorted by `factor`, which indexes `repeats`."""
        (heads, head), (tails, tail) = distinct_rows(points[:, :-1]), distinct_rows(points[:, -1:])
        patterns, pattern = distinct_rows(np.column_stack([head, tail]))
        factors, starts = np.unique(factor, return_index=True)
        bounds = np.append(starts, len(factor))
        return cls(heads, tails, patterns, pattern, probabilities, bounds, repeats[factors], floor)

    @property
    def cost(self) -> float:
        """Work for one node, in terms evaluated. The weights are rough ratios of measured times."""
        return float(len(self.pattern) + 2 * np.log2(2 * self.repeats).sum() + 8 * len(self.patterns))

    def __call__(self, nodes: Nodes, periods: Ints) -> Complex:
        values = np.empty(len(nodes.line), complex)
        size = max(LANES, BATCH // (len(self.heads) + len(self.tails)))
        for start in range(0, len(values), size):
            line, last = nodes.line[start : start + size], nodes.last[start : start + size]
            lasts = np.flatnonzero(np.bincount(last))
            values[start : start + size] = _evaluate(
                phases(nodes.lines[line[0] : line[-1] + 1], self.heads, periods[:-1]),
                line - line[0],
                phases(lasts[:, None], self.tails, periods[-1:]),
                np.searchsorted(lasts, last),
                self.patterns,
                self.pattern,
                self.probabilities,
                self.bounds,
                self.repeats,
                self.floor,
            )
        return values


@kernel_always_compiled
def _evaluate(
    head_phases: Complex,
    line: Ints,
    tail_phases: Complex,
    last: Ints,
    patterns: Ints,
    pattern: Ints,
    probabilities: Floats,
    bounds: Ints,
    repeats: Ints,
    floor: float,
) -> Complex:
    """At each node, the product over factors of (sum of probability * phase)^repeats."""
    values = np.empty(len(line), np.complex128)
    phase = np.zeros((len(patterns), 2 * LANES))  # real parts and then imaginary parts, here and below
    factor_value, product = np.empty(2 * LANES), np.empty(2 * LANES)
    for start in range(0, len(line), LANES):
        lanes = min(LANES, len(line) - start)
        for point in range(len(patterns)):
            head, tail = patterns[point, 0], patterns[point, 1]
            for lane in range(lanes):
                value = head_phases[line[start + lane], head] * tail_phases[last[start + lane], tail]
                phase[point, lane], phase[point, LANES + lane] = value.real, value.imag
        product[:LANES], product[LANES:] = 1.0, 0.0
        for factor in range(len(repeats)):
            factor_value[:] = 0.0
            for term in range(bounds[factor], bounds[factor + 1]):
                probability, point = probabilities[term], pattern[term]
                for lane in range(2 * LANES):
                    factor_value[lane] += probability * phase[point, lane]
            _multiply_by_power(product, factor_value, repeats[factor])
            if _is_below(product, floor):  # no later factor has a modulus above 1
                product[:] = 0.0
                break
        for lane in range(lanes):
            values[start + lane] = complex(product[lane], product[LANES + lane])
    return values


@step
def _is_below(product: Floats, floor: float) -> bool:
    for lane in range(LANES):  # noqa: SIM110 (Numba has no generator expressions)
        if abs(product[lane]) + abs(product[LANES + lane]) > floor:
            return False
    return True


@step
def _multiply_by_power(product: Floats, base: Floats, power: int) -> None:
    """By repeated squaring, which overwrites `base`."""
    while True:
        if power & 1:
            for lane in range(LANES):
                real, imaginary = product[lane], product[LANES + lane]
                product[lane] = real * base[lane] - imaginary * base[LANES + lane]
                product[LANES + lane] = real * base[LANES + lane] + imaginary * base[lane]
        power >>= 1
        if not power:
            return
        for lane in range(LANES):
            real, imaginary = base[lane], base[LANES + lane]
            base[lane], base[LANES + lane] = real * real - imaginary * imaginary, 2 * real * imaginary


ACCURACY = 2e-11  # aimed at, relative to the largest probability; leaves room to sum a window's errors within 1e-8
MAX_WORK = 8e10  # terms evaluated for the first tilt
NODE_COST = 1_000  # finding and summing one node, in terms evaluated
OPEN_NODE_COST = 400  # the same for a node on an open stratum's own axis
LEEWAY = 4  # later tilts may cost this much more, so that work is seldom refused half way
MAX_PERIOD = 1_000_000
LEAST_LOG_PEAK = -500  # below this, the probabilities and their errors come too near underflow


@dataclass(frozen=True)
class TiltedWindow:
    """Logarithms of estimates of the coefficients, and of bounds on their errors, at each total in reach."""

    log_counts: Floats
    log_errors: Floats


class TorusIntegral:
    """Integrates one product at any number of tilts."""

    def __init__(self, product: Product, threads: int) -> None:
        self._product, self._threads = product, threads
        self._envelope = Envelope(product)
        self._max_work = MAX_WORK

    def window(self, tilt: Tilt, totals: Ints) -> TiltedWindow:
        """The coefficients at `totals`, which are measured from the observed total."""
        product, axes = self._product, len(self._product.observed)
        if tilt.log_peak < LEAST_LOG_PEAK:
            raise TooCostly
        allowance = ACCURACY * np.exp(tilt.log_peak)
        log_tail = float(np.log(allowance / (2 * axes)))
        below = [tail_bound(product, tilt, axis, -1, log_tail) for axis in range(axes)]
        above = [tail_bound(product, tilt, axis, 1, log_tail) for axis in range(axes)]
        (low, rate_below), (high, rate_above) = below[-1], above[-1]
        # The rule adds the probabilities of totals a whole period away, so those must lie beyond the tail bounds.
        others = [max(-lower, upper) + 1 for (lower, _), (upper, _) in zip(below[:-1], above[:-1], strict=True)]
        periods = np.array([*others, high - low + 1])
        if periods.max() > MAX_PERIOD:
            raise TooCostly
        integrand = _Integrand(product, tilt, periods, allowance)
        probabilities, error = integrand.integrate(self._envelope, self._max_work, self._threads)
        self._max_work = LEEWAY * MAX_WORK
        # Totals that cluster on a coarser grid peak higher than a normal distribution does, in the tails too.
        clustering = max(1.0, probabilities.max() / np.exp(tilt.log_peak))
        error, log_tail = error + clustering * allowance, log_tail + np.log(clustering)

        inside = (totals >= low) & (totals <= high)
        found = probabilities[totals[inside] % periods[-1]]
        log_counts = np.full(len(totals), -np.inf)
        log_counts[inside] = np.log(found, out=np.full(len(found), -np.inf), where=found > error)
        log_errors = log_tail - np.maximum(rate_below * (low - totals - 1), rate_above * (totals - high - 1))
        log_errors[inside] = np.log(2 * error)  # twice, since values within their error of zero were set to zero
        untilt = tilt.log_scale - tilt.slopes[-1] * totals
        return TiltedWindow(log_counts + untilt, log_errors + untilt)


class _Integrand:
    """The tilted characteristic function over the covariates' axes, with the open strata's own axes summed out."""

    def __init__(self, product: Product, tilt: Tilt, periods: Ints, allowance: float) -> None:
        opened = product.open_strata
        self._product, self._allowance = product, allowance
        self._stratum_periods, self._periods = periods[:opened], periods[opened:]
        self._probabilities = np.exp(tilt.log_probabilities)
        factor = np.repeat(np.arange(len(product.sizes)), product.sizes)
        # Leaving out improbable terms, and abandoning tiny products, each cost a tenth of the allowance at most.
        floor = allowance / (10 * (opened + 1))
        matters = self._probabilities * product.repeats[factor] > allowance / (10 * len(factor))
        stratum = (product.most[:, :opened] @ np.arange(1, opened + 1))[factor] - 1

        def part(number: int, columns: list[int]) -> Characteristic:
            terms = matters & (stratum == number)
            points = product.points[terms][:, columns]
            return Characteristic.of_terms(points, self._probabilities[terms], factor[terms], product.repeats, floor)

        covariates = list(range(opened, len(periods)))
        self._closed = [part(-1, covariates)] if (stratum == -1).any() else []
        self._open = [part(number, [*covariates, number]) for number in range(opened)]

    def integrate(self, envelope: Envelope, max_work: float, threads: int) -> tuple[Floats, float]:
        """Return the probability of each total of the term, modulo its period, and the error but for aliasing."""
        cost = NODE_COST + sum(part.cost for part in self._closed)
        cost += sum(
            (part.cost + OPEN_NODE_COST) * period
            for part, period in zip(self._open, self._stratum_periods, strict=True)
        )
        torus = prod(map(float, self._periods))
        negligible = 10 * self._allowance * torus
        cutoff = negligible / 10.0 ** min(len(self._periods) + 1, 8)  # about right where the function is Gaussian
        while True:
            search = Search(envelope, self._probabilities, self._periods, cutoff)
            spectrum, moduli = self._sum_batches(search.batches(cost, max_work, negligible), threads)
            if search.neglected <= negligible:
                break
            cutoff *= (negligible / search.neglected) ** 1.5 / 2  # what is neglected falls more slowly than the cutoff
        # Each multiplication, and each repeat of a factor, adds about one rounding error to a node's value.
        roundings = 2 * float(self._product.repeats.sum()) + np.sqrt(len(self._probabilities)) + 50
        rounding = roundings * np.finfo(float).eps * moduli
        return np.fft.fft(spectrum).real / torus, (search.neglected + rounding) / torus + self._allowance / 5

    def _sum_batches(self, batches: Iterator[Nodes], threads: int) -> tuple[Complex, float]:
        spectrum, moduli = np.zeros(self._periods[-1], complex), 0.0
        with Progress("Integrating", "batches") as progress:
            while some := list(islice(batches, 4 * threads)):
                for sums, modulus in map_in_order(self._sum_lines, some, threads):
                    spectrum, moduli = spectrum + sums, moduli + modulus
                progress.advance(len(some))
        return spectrum, moduli

    def _sum_lines(self, nodes: Nodes) -> tuple[Complex, float]:
        """Sum these nodes' values for each index on the last axis. Also return the sum of their moduli."""
        period, observed = self._periods[-1], self._product.observed[None, len(self._open) :]
        first = nodes.lines[nodes.line, 0] if nodes.lines.shape[1] else nodes.last
        values = np.where(2 * first % self._periods[0], 2.0, 1.0).astype(complex)  # counts the conjugate nodes
        values *= phases(nodes.lines, -observed[:, :-1], self._periods[:-1])[nodes.line, 0]
        for part in self._closed:
            values *= part(nodes, self._periods)
        moduli = np.abs(values)
        for stratum in range(len(self._open)):
            mean, mean_modulus = self._open_stratum(stratum, nodes.indices())
            values, moduli = values * mean, moduli * mean_modulus
        sums = np.bincount(nodes.last, values.real, period) + 1j * np.bincount(nodes.last, values.imag, period)
        return sums * phases(np.arange(period)[:, None], -observed[:, -1:], self._periods[-1:])[:, 0], moduli.sum()

    def _open_stratum(self, stratum: int, indices: Ints) -> tuple[Complex, Floats]:
        """At each node, the mean round the stratum's own axis that picks out its number of cases, and the modulus's."""
        periods = np.append(self._periods, self._stratum_periods[stratum])
        circle = np.arange(periods[-1], dtype=np.int32)
        pick = phases(circle[:, None], -self._product.observed[None, [stratum]], periods[-1:])[:, 0] / len(circle)
        means, moduli = [], []
        for lines in np.array_split(indices, min(len(indices), len(indices) * len(circle) // BATCH + 1)):
            line = np.repeat(np.arange(len(lines), dtype=np.int32), len(circle))
            values = self._open[stratum](Nodes(lines, line, np.tile(circle, len(lines))), periods)
            means.append(values.reshape(len(lines), -1) @ pick)
            moduli.append(np.abs(values).reshape(len(lines), -1).mean(axis=1))
        return np.concatenate(means), np.concatenate(moduli)
