"""Resampling strata or clusters. A replicate only reweights the packed strata; no row is copied."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral

import numpy as np
import pandas as pd

from clogit.arguments import whole_number
from clogit.arrays import Floats
from clogit.errors import ConvergenceError, DataError
from clogit.inference.model import Model
from clogit.progress import Progress
from clogit.sample.sample import Sample
from clogit.solve.solution import solve_problem
from clogit.threads import map_in_order

MAX_REPLICATES = 1_000_000


def _resampler(sample: Sample) -> Callable[[np.random.Generator], Floats]:
    """A function that draws the multiplier of each stratum's weight."""
    informative, weights, clusters = sample.problem.strata.informative, sample.problem.stratum_weights, sample.clusters
    if clusters is None or clusters.copies is not None:
        copies = informative * (1.0 if weights is None else weights)
        total = int(copies.sum())
        if total < 2:
            raise DataError("The bootstrap resamples strata, and there is only one. Use conf_int() instead.")
        return lambda rng: rng.multinomial(total, copies / total) * informative / np.maximum(copies, 1)

    if clusters.of_row is not None:
        raise DataError(
            "The bootstrap resamples whole strata, and this fit's clusters cut across its strata. Use conf_int(), or "
            "give a cluster= that holds whole strata."
        )
    members, sizes = np.argsort(clusters.design_stratum, kind="stable"), np.bincount(clusters.design_stratum)
    # Rao and Wu: draw one PSU fewer than the design stratum has, and scale up. Else two give half the variance.
    drawn = sizes - clusters.is_sampled
    firsts, choices = np.repeat(np.cumsum(sizes) - sizes, drawn), np.repeat(sizes, drawn)
    scale, cluster = (sizes / drawn)[clusters.design_stratum], np.where(informative, clusters.of_stratum, 0)

    def draw(rng: np.random.Generator) -> Floats:
        times = np.bincount(members[firsts + rng.integers(choices)], minlength=len(members))
        return np.asarray((times * scale)[cluster] * informative)

    return draw


def bootstrap(model: Model, replicates: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """The replicates' estimates, and each term's degrees of freedom."""
    sample, solution = model.solved("bootstrap", are_read=False)
    problem, whole, firth = sample.problem, solution.coefficients, model.options.method == "firth"
    if not isinstance(replicates, Integral) or not 2 <= replicates <= MAX_REPLICATES:
        raise DataError(f"replicates must be a whole number from 2 to {MAX_REPLICATES:,}, not {replicates!r}.")
    seed = whole_number("seed", seed, least=0)
    resample = _resampler(sample)
    # Threads share out the replicates, so each replicate runs on one.
    packed = solution.packed.on_one_thread()
    start = whole.beta if whole.limits is None else None

    def replicate(number: int) -> Floats:
        multipliers = resample(np.random.default_rng([seed, number]))
        params = np.full(len(whole.beta), np.nan)
        if multipliers.any():
            with suppress(ConvergenceError):
                drawn, weighted = problem.reweighted(multipliers), packed.reweighted(multipliers)
                found = solve_problem(drawn, 1, firth=firth, start=start, packed=weighted).coefficients
                # A term that the replicate alone finds collinear with another has changed its meaning.
                new_aliases = found.aliases[:, ~np.isin(found.aliased, whole.aliased)]
                params = np.where(new_aliases.any(axis=1), np.nan, found.params)
        progress.advance()
        return params

    with Progress("Bootstrap", "replicates", replicates) as progress:
        draws = map_in_order(replicate, range(replicates), sample.options.thread_count)
    names, variance = list(sample.design.coefficient_names), model.estimates.variance
    df: Floats | int = sample.account.informative_strata - 1
    if variance.clusters:
        df = np.where(np.isfinite(whole.params), model.inference.terms().df, variance.df)
    return pd.DataFrame(np.array(draws), columns=names), pd.Series(df, names)
