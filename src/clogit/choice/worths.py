"""A conjoint study's part-worths, and the importance of its attributes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.arrays import Bools, Floats
from clogit.choice.attributes import Attribute, Attributes
from clogit.choice.tables import ChoiceTable, PartWorths, described, for_each_class
from clogit.choice.tastes import model_of_choice
from clogit.errors import DataError
from clogit.formula.parser import variables_of
from clogit.inference.combinations import is_unidentified
from clogit.inference.delta import COLUMNS, Quantity
from clogit.inference.model import Model
from clogit.inference.variance import Variance
from clogit.messages import joined
from clogit.report.result import FitResult
from clogit.report.wording import DisplayNames, level_words

_DRAWS = 4096  # of the estimates' errors. They leave a limit within about 0.03 standard errors
_BISECTIONS = 24  # leave a limit within 1e-7
_MOST_TIED = 100  # levels at each end of a range. More would hardly raise the largest of their errors
_SHARE_OF_ALPHA = 0.1  # the chance of leaving the truly best or worst level out of the tied ones, over alpha


def part_worths(
    fit: FitResult,
    *,
    opt_out: Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    by_class: bool = False,
    labels: Mapping[str, str] | None = None,
) -> PartWorths:
    """The utility of every level of every attribute, less the mean over that attribute's levels.

    An attribute is a column of the data that varies within choice sets. In an interaction, the other attribute's levels
    count equally. With random terms or classes, these are the population's means.

    Args:
        fit: A fit of choices.
        opt_out: The rows that stand for choosing nothing, by any column of the fit's data, as in `{"brand": "none"}`.
            Their values count as no level of any attribute.
        at: Levels to use, by column. By default a factor has all of its levels, and so has a number with up to 12
            values. Any other number has five, evenly over its range. A chooser's own column is held at its median or,
            if it is a factor or has two values, averaged over its levels.
        alpha: One minus the confidence level.
        by_class: For a fit with latent classes, give each class's rows, with the class first in the index.
        labels: What to call the attributes in a saved table and in the plot.

    Returns:
        A row for each level, indexed by (attribute, level): estimate, std_error, conf_low and conf_high.

    Examples:
        >>> fit = clogit.fit("choice ~ brand + zoom + price + strata(id, task)", "examples/data/camera.csv")
        >>> clogit.choice.part_worths(fit, opt_out={"brand": "none"}).loc["brand"].index.tolist()
        ['canon', 'nikon', 'panasonic', 'sony']

    References:
        Hauber and others (2016). Statistical methods for the analysis of discrete choice experiments. Value in Health
        19, 300.
    """
    check_alpha(alpha)
    model = model_of_choice(fit)
    if by_class:
        return for_each_class(model, partial(part_worths, opt_out=opt_out, at=at, alpha=alpha, labels=labels))
    attributes, names = Attributes(model, opt_out, at), DisplayNames(fit.design, labels)
    found = attributes.found()
    weights = np.vstack([each.weights for each in found])
    wanted = model.inference.combine(weights, is_unidentified(model.estimates.coefficients, weights))
    limits = model.inference.limits(wanted, alpha, "wald" if model.inference.is_profiled(None) else None)
    numbers = np.column_stack([wanted.estimates, wanted.errors, limits])
    keys = [(each.name, level) for each in found for level in each.levels]
    index = pd.MultiIndex.from_tuples(keys, names=["attribute", "level"])
    sentences = [
        "A part-worth is a level's utility, less the mean over its attribute's levels.",
        *_conditions(attributes, names),
        "SE: standard error. CI: Wald confidence interval.",
    ]
    words = [(names.variable(name), level_words(level)) for name, level in keys]
    return described(PartWorths(numbers, index, COLUMNS), model, "Part-worth", alpha, words, sentences)


def importance(
    fit: FitResult,
    *,
    opt_out: Mapping[str, Any] | None = None,
    at: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    by_class: bool = False,
    labels: Mapping[str, str] | None = None,
) -> ChoiceTable:
    """Each attribute's range of `part_worths`, as a share of the sum of all the ranges.

    Args:
        fit: A fit of choices.
        opt_out: As in `part_worths`.
        at: As in `part_worths`. An attribute's importance grows with the range of its levels.
        alpha: One minus the confidence level.
        by_class: For a fit with latent classes, give each class's rows, with the class first in the index.
        labels: What to call the attributes in a saved table.

    Returns:
        A row for each attribute: estimate, std_error (by the delta method), conf_low and conf_high. The limits are
        Fieller's, widened where the data leave open which level of some attribute is best or worst.

    Examples:
        >>> fit = clogit.fit("choice ~ brand + zoom + price + strata(id, task)", "examples/data/camera.csv")
        >>> clogit.choice.importance(fit, opt_out={"brand": "none"}).estimate.idxmax()
        'price'

    References:
        Romano, Shaikh and Wolf (2014). A practical two-step method for testing moment inequalities. Econometrica 82,
        1979.
    """
    check_alpha(alpha)
    model = model_of_choice(fit)
    if by_class:
        return for_each_class(model, partial(importance, opt_out=opt_out, at=at, alpha=alpha, labels=labels))
    attributes, names = Attributes(model, opt_out, at), DisplayNames(fit.design, labels)
    found, variance = attributes.found(), model.estimates.variance
    worths = [_in_order(model, each) for each in found]
    spans = [each.rows([-1]).minus(each.rows([0])) for each in worths]
    ranges = Quantity(*map(np.concatenate, zip(*spans, strict=True)))
    if not (total := ranges.values.sum()) > 0:
        raise DataError("Every part-worth is 0, so no attribute has a share of their ranges.")
    shares = ranges.over(Quantity(np.array([total]), ranges.gradients.sum(axis=0, keepdims=True)))
    errors, margins = shares.errors_and_margins(variance, alpha)
    critical = margins / np.where(errors == 0, 1.0, errors)
    limits = _limits(ranges.values, variance.of(ranges.gradients), critical, _noise(worths, variance, alpha), alpha)
    limits[np.isnan(margins)] = np.nan
    index = pd.Index([each.name for each in found], name="attribute")
    sentences = [
        "Importance is the range of an attribute's part-worths, as a share of the sum of the ranges.",
        *_conditions(attributes, names),
        "SE: standard error. CI: confidence interval, which allows for ties between levels.",
    ]
    table = ChoiceTable(np.column_stack([shares.values, errors, limits]), index, COLUMNS)
    return described(table, model, "Importance", alpha, [(names.variable(name), "") for name in index], sentences)


def _conditions(attributes: Attributes, names: DisplayNames) -> list[str]:
    """What a footnote must say of how the utilities were taken."""
    model, design = attributes.model, attributes.design

    def settings(values: Mapping[str, Sequence[Any]]) -> list[str]:
        return [f"{names.variable(name)} = {' or '.join(map(level_words, own))}" for name, own in values.items()]

    read = (variables_of(*(design.covariates[part].expression for part in term)) for term in design.model.terms)
    crossed = {name for variables in read if len(variables) > 1 for name in variables}
    own = {name: values for name, values in attributes.values.items() if name in crossed}
    held = {name: values for name, values in own.items() if len(values) == 1}
    averaged = [names.variable(name) for name in own if name not in held]
    return [
        f"The opt-out ({joined(settings(attributes.opt_out))}) counts as no level." if attributes.opt_out else "",
        f"Interactions are taken at {joined(settings(held))}." if held else "",
        f"Interactions are averaged equally over the levels of {joined(averaged)}." if averaged else "",
        "The offset is left out." if design.offsets else "",
        "" if model.draws().is_one else "Utilities are the population's means.",
    ]


def _in_order(model: Model, attribute: Attribute) -> Quantity:
    """Its part-worths, from the lowest."""
    is_aliased = is_unidentified(model.estimates.coefficients, attribute.weights)
    weights, values = model.inference.values(attribute.weights, is_aliased)
    if not np.isfinite(values).all():
        raise DataError(
            f"The part-worths of {attribute.name} have no finite estimate (see the summary), so no attribute has a "
            "share of the ranges. Pass any opt-out as opt_out=, or leave out the levels at fault with at=."
        )
    return Quantity(values, weights).rows(np.argsort(values))


def _tied(worths: Quantity, variance: Variance, alpha: float) -> tuple[Floats, Floats]:
    """The gradients of the levels that may be the lowest, from the lowest, and likewise of the highest."""
    count, ends = len(worths.values), []
    for own in (worths, worths.rows(slice(None, None, -1))):
        gaps = own.rows(slice(1, _MOST_TIED)).minus(own.rows([0]))
        margins = gaps.errors_and_margins(variance, _SHARE_OF_ALPHA * alpha * 2 / (count * (count - 1)))[1]
        ends.append(own.gradients[:_MOST_TIED][np.append(True, np.abs(gaps.values) < margins)])
    return ends[0], ends[1]


def _noise(worths: Sequence[Quantity], variance: Variance, alpha: float) -> tuple[Floats, Floats] | None:
    """Draws (attributes, draws) of each range's error if its ends are the right levels, and of how much more it may be.

    A range is a maximum, so its error may be the largest among all the tied pairs of levels. None if there are no ties.
    """
    ends = [_tied(each, variance, alpha) for each in worths]
    order = np.argsort([np.ptp(each.values) for each in worths])  # so that the order of the terms changes no draw
    parts = [end for k in order for end in ends[k]]
    if len(gradients := np.vstack(parts)) == 2 * len(worths) or np.isnan(variance.errors(gradients)).any():
        return None
    values, axes = np.linalg.eigh(variance.of(gradients))
    noise = (axes * np.sqrt(values.clip(0))) @ axes.T @ np.random.default_rng(0).normal(size=(len(values), _DRAWS // 2))
    noises = np.split(np.hstack([noise, -noise]), np.cumsum(list(map(len, parts)))[:-1])
    chosen, largest = np.empty((2, len(worths), _DRAWS))
    for k, low, high in zip(order, noises[::2], noises[1::2], strict=True):
        chosen[k], largest[k] = high[0] - low[0], high.max(axis=0) - low.min(axis=0)
    return chosen, largest - chosen


def _limits(
    ranges: Floats, covariance: Floats, critical: Floats, noise: tuple[Floats, Floats] | None, alpha: float
) -> Floats:
    """(attributes, 2) the shares s at which an attribute's range, less s times their sum, is just significant."""
    count, place = len(ranges), int((1 - alpha / 2) * _DRAWS)
    own, side = np.eye(count).repeat(2, axis=0), np.tile([1.0, -1.0], count)

    def is_rejected(shares: Floats) -> Bools:
        contrasts = (own - shares[:, None]) * side[:, None]
        margins = critical.repeat(2) * np.sqrt(((contrasts @ covariance) * contrasts).sum(axis=1).clip(0))
        if noise is not None:  # only the ranges with a positive weight can push a contrast up
            plain = contrasts @ noise[0]
            usual, widened = np.partition([plain, plain + contrasts.clip(min=0) @ noise[1]], place)[..., place]
            margins *= widened / np.where(usual > 0, usual, 1.0)
        return np.asarray(contrasts @ ranges > margins)

    outer = np.tile([0.0, 1.0], count)
    inner = np.where(is_rejected(outer), (ranges / ranges.sum()).repeat(2), outer)
    for _ in range(_BISECTIONS):
        is_beyond = is_rejected(middle := (inner + outer) / 2)
        inner, outer = np.where(is_beyond, inner, middle), np.where(is_beyond, middle, outer)
    return outer.reshape(count, 2)
