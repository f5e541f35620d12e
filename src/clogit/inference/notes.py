"""What a reader of a fit must know, in words."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from clogit.arrays import Ints
from clogit.inference.combinations import REFIT_FAILED, UNCONVERGED, Inference, is_biased
from clogit.inference.estimates import Estimates
from clogit.messages import counted, named
from clogit.solve.solution import Coefficients


def separation_note(estimates: Estimates) -> str:
    coefficients, options, (rows, strata) = estimates.coefficients, estimates.options, estimates.facts.perfect
    terms = [
        f"{name} is {'undetermined' if np.isnan(value) else format(value, '+')}"
        for name, value, status in zip(estimates.names, coefficients.params, coefficients.status, strict=True)
        if status in ("infinite", "undetermined")
    ]
    others = " The other terms are at their finite limits." if "finite" in coefficients.status else ""
    condition = "" if estimates.has_likelihood else " (which takes neither cluster= nor survey=)"
    has_firth = "firth" not in options.family.refuses and options.features.isdisjoint({"random", "absorb"})
    firth = f' use method="firth"{condition}, or' if has_firth else ""
    what = "an outcome is ruled out" if options.family.has_outcomes else "the outcome is predicted perfectly"
    return (
        f"Separation: {what} for {counted(rows, 'row')} in "
        f"{counted(strata, 'stratum', 'strata')}, so {named(terms)}.{others} "
        f"For finite estimates{firth} merge rare categories."
    )


def alias_notes(coefficients: Coefficients, names: Sequence[str], skipped: Collection[int] = ()) -> list[str]:
    constant, notes = [], []
    for column, direction in zip(coefficients.aliased, coefficients.aliases.T, strict=True):
        if column in skipped:
            continue
        if partners := [names[j] for j in np.flatnonzero(direction[:column]).tolist()]:
            notes.append(f"{names[column]} is aliased: within strata it is collinear with {named(partners)}.")
        else:
            constant.append(names[column])
    if constant:
        verb = "is" if len(constant) == 1 else "are"
        notes.insert(0, f"{', '.join(constant)} {verb} aliased: constant within every stratum that is informative.")
    return notes


def notes_of(inference: Inference, columns: Sequence[int] | None = None, spanned: Collection[int] = ()) -> list[str]:
    """The note on separation comes first. Notes on single coefficients are only for `columns`, if given.

    It is no news that the columns `spanned` are aliased.
    """
    estimates = inference.estimates
    coefficients, options, facts = estimates.coefficients, estimates.options, estimates.facts
    found = [] if coefficients.limits is None else [separation_note(estimates)]
    found += [*facts.notes, *alias_notes(coefficients, estimates.names, spanned)]
    if options.method == "unconditional":
        found.append(
            "The unconditional estimate is biased away from 0 in small strata, twofold in pairs, however many strata "
            'there are. So it has no interval or p-value, unless you ask for method="wald". The conditional estimate '
            "is not biased in this way."
        )
    elif facts.common_count > 1:
        found.append(
            f"All counts are multiples of {facts.common_count:,}. Replicating rows drags the estimate towards the "
            "biased unconditional one (He and Ouyang), and shrinks its standard error. That is right only if each row "
            "truly stands for that many individuals; for sampling weights use survey=."
        )
    if "pairwise" in options.features:
        found.append(
            "The pairwise fit assumes that within each stratum rows were drawn independently, or as fixed numbers of "
            "cases and of controls. The data cannot show whether they were."
        )
    return found + _coefficient_notes(
        inference, np.arange(len(estimates.names)) if columns is None else np.array(columns, int)
    )


def _coefficient_notes(inference: Inference, columns: Ints) -> list[str]:
    estimates = inference.estimates
    errors = estimates.errors(columns)
    is_lost = np.isfinite(estimates.coefficients.params[columns]) & np.isnan(errors)
    is_lone = is_lost.copy()
    if is_lost.any():
        is_lone[is_lost] = estimates.variance.rests_on_one_cluster(inference.terms(columns[is_lost].tolist()).weights)
    remedy = 'Use method="firth", which removes that bias' if estimates.options.supports("firth") else "Use fewer terms"
    cause = "the model has many coefficients for its data, which biases"
    if estimates.options.group is not None:
        cause, remedy = "overdispersion biases", 'Use family="quasipoisson"'
    if "absorb" in estimates.options.features:
        cause, remedy = "absorbed levels with few cases or events bias", "Coarser levels would narrow the limits"
    reasons = {
        "no standard error or test, as part of the information comes from one cluster alone, whose variation a "
        "sandwich cannot tell.": is_lone,
        "no standard error or test, as the score is alike in all clusters.": is_lost & ~is_lone,
        f"{cause} the estimate by over half a standard error. "
        f"The default limits and p-value allow for that. {remedy}.": is_biased(inference.bias()[columns], errors),
        REFIT_FAILED: np.isin(columns, estimates.kept.get(UNCONVERGED, ())),
    }
    names = np.array(estimates.names, object)[columns]
    return [f"{named(names[chosen].tolist())}: {reason}" for reason, chosen in reasons.items() if chosen.any()]
