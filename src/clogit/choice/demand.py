"""Each alternative's share of the choices, and how it answers to an attribute."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from clogit.arguments import check_alpha, single_columns
from clogit.arrays import Floats, Ints
from clogit.choice.kernels import add_demand, work_for
from clogit.choice.sets import ChoiceSets, alternatives_of, belongs_to_chooser, read_sets, stacked, stacked_slopes
from clogit.choice.sparse import SparseChances
from clogit.choice.tastes import NO_SLOPE, model_of_choice, quantity_of, require_known
from clogit.errors import DataError
from clogit.formula.slopes import Slopes, Variable
from clogit.inference.delta import Quantity, Scale, as_frame
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.report.result import FitResult
from clogit.sample.options import RowValues

MOST_VALUES = 20_000_000  # in the gradients of all the elasticities: 160 MB, for each thread
MOST_SHARE_VALUES = 150_000_000  # in those of the shares: room for a constant for each level of the largest factor


def shares(
    fit: FitResult,
    data: Data,
    by: str = "alternative",
    *,
    alpha: float = 0.05,
    weights: RowValues | None = None,
    counts: RowValues | None = None,
    file_options: FileOptions | None = None,
) -> pd.DataFrame:
    """Each alternative's share: the mean over choice sets of its chance, which is 0 where it is not offered.

    A mixed fit's chances are averaged over the population, and a ranked fit's are those of coming first. The choice
    sets are taken as given, so the standard errors are the coefficients' alone, by the delta method.

    Args:
        fit: A fit to a formula, with a stratum for each choice.
        data: The choice sets, as any frame or file. A scenario may change attributes, and withdraw or add rows. It
            needs no outcome. A row with a missing value is left out, with a warning.
        by: The column that names each row's alternative, or any grouping of the alternatives.
        alpha: One minus the confidence level.
        weights: Each choice set's weight, by row: a column's name, an array, or 1 for none. By default the fit's own
            `stratum_counts` or survey weights, and for a Poisson fit also the number of choices that the set had.
        counts: The identical alternatives that each row stands for. By default as in the fit.
        file_options: As in `clogit.fit`.

    Returns:
        A row for each alternative on offer: estimate, std_error, conf_low and conf_high. The limits are Wald's for
        the share's logit, so they lie between 0 and 1.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> fit = clogit.fit("case ~ price + catch + alternative + strata(stratum)", long)
        >>> clogit.choice.shares(fit, long[long.alternative != "pier"]).index.tolist()
        ['beach', 'boat', 'charter']

    References:
        Train (2009). Discrete Choice Methods with Simulation, 2nd edition, sections 2.6 and 2.7. Cambridge.
    """
    check_alpha(alpha)
    single_columns(by=by)
    sets = read_sets(model_of_choice(fit), data, str(by), weights, counts, file_options)
    alternatives, codes = alternatives_of(sets, by)
    _require_room(by, len(alternatives), MOST_SHARE_VALUES // len(sets.columns))
    share, gradients = _demand(sets, codes, len(alternatives), None)
    share = share.clip(0, 1) if len(share) > 1 else np.ones(1)
    rest = 1 - share
    rest[share.argmax()] = np.delete(share, share.argmax()).sum()  # a share near 1 leaves the rest no digits
    with np.errstate(divide="ignore"):
        logit = Scale(np.log(share / rest), 1 / (share * rest), special.expit)
    table = Quantity(share, gradients * (len(share) > 1)).table(sets.draws.variance, alpha, logit)
    if sets.impossible is not None and len(share) > 1:
        table[(share == 0) | (np.count_nonzero(share) == 1), 1:] = np.nan
    return as_frame(table, alternatives)


def elasticities(
    fit: FitResult,
    data: Data,
    attribute: str,
    by: str = "alternative",
    *,
    alpha: float = 0.05,
    weights: RowValues | None = None,
    counts: RowValues | None = None,
    file_options: FileOptions | None = None,
) -> pd.DataFrame:
    """d log share / d log attribute, when the attribute changes by one factor in all rows of one alternative.

    These are the elasticities of `shares`, and not the means of the choosers' own. The change goes through every
    transform, interaction and offset that uses the attribute.

    Args:
        fit: As in `shares`.
        data: As in `shares`.
        attribute: The column of numbers that changes.
        by: As in `shares`.
        alpha: One minus the confidence level.
        weights: As in `shares`.
        counts: As in `shares`.
        file_options: As in `clogit.fit`.

    Returns:
        A row for each pair of alternatives, indexed by (changed, affected): estimate, std_error, and Wald's conf_low
        and conf_high. `table.estimate.unstack()` is the matrix.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> fit = clogit.fit("case ~ price + catch + alternative + strata(stratum)", long)
        >>> clogit.choice.elasticities(fit, long, "price").estimate.unstack().shape
        (4, 4)

    References:
        Ben-Akiva and Lerman (1985). Discrete Choice Analysis, chapter 5. MIT Press.
    """
    check_alpha(alpha)
    single_columns(by=by, attribute=attribute)
    model = model_of_choice(fit)
    changing = Variable(fit.design, attribute, NO_SLOPE)
    if belongs_to_chooser(model, attribute):
        raise DataError(
            f"{attribute!r} belongs to the chooser, so it cannot change for one alternative alone. Compare the "
            "shares() of two scenarios that change it in all rows."
        )
    sets = read_sets(model, data, str(by), weights, counts, file_options)
    alternatives, codes = alternatives_of(sets, by)
    count = len(alternatives)
    _require_room(by, count, math.isqrt(MOST_VALUES // len(sets.columns)))
    slopes = changing.slopes(sets.rows, in_logs=True)
    require_known(model, slopes, sets.order, attribute)
    demand = _demand(sets, codes, count, slopes)
    is_chosen = demand.values[:count] > 0
    share = Quantity(np.where(is_chosen, demand.values[:count], 1.0), demand.gradients[:count])
    table = (
        demand.rows(slice(count, None))
        .over(share.rows(np.tile(np.arange(count), count)))
        .table(sets.draws.variance, alpha)
    )
    if sets.impossible is not None:
        table[~is_chosen.repeat(count), 1:] = np.nan
    table[~np.tile(is_chosen, count)] = np.nan
    return as_frame(table, pd.MultiIndex.from_product([alternatives, alternatives], names=["changed", "affected"]))


def _require_room(by: str, count: int, limit: int) -> None:
    if count > limit:
        raise DataError(
            f"{by!r} has {count:,} alternatives, and the limit for this model is {limit:,}. Pass as by= a column that "
            "groups the lesser ones."
        )


def _demand(sets: ChoiceSets, alternative: Ints, count: int, slopes: Slopes | None) -> Quantity:
    """All of `add_demand`'s quantities."""
    weights, width = sets.weights, len(sets.columns)
    assert weights is not None
    if sets.is_sparse:
        return quantity_of(SparseChances(sets, weights).demand(alternative, count, slopes))

    def add(rows: Any, piece: Ints, starts: Ints, b: Floats, sums: Floats) -> None:
        x = stacked(sets.columns, rows, starts[-1])
        dx = x[:0] if slopes is None else stacked_slopes(slopes, width, rows, starts[-1])
        places = np.full((2, count), -1, np.int64)
        add_demand(x, dx, starts, weights[piece], alternative[rows], places, b, work_for(starts, width), sums)

    return quantity_of(sets.mean(add, count if slopes is None else count * (1 + count), weights))
