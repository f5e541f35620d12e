"""What a reader of a fit must know, in words."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np

from clogit.arrays import Bools
from clogit.inference.combinations import REFIT_FAILED
from clogit.inference.estimates import Estimates
from clogit.messages import counted, named
from clogit.solve.solution import Coefficients


def separation_note(estimates: Estimates) -> str:
    coefficients, options, (rows, strata) = estimates.coefficients, estimates.options, estimates.perfect
    terms = [
        f"{name} is {'undetermined' if np.isnan(value) else format(value, '+')}"
        for name, value, status in zip(estimates.names, coefficients.params, coefficients.status, strict=True)
        if status in ("infinite", "undetermined")
    ]
    others = " The other terms are at their finite limits." if "finite" in coefficients.status else ""
    condition = "" if estimates.has_likelihood else " (which takes neither cluster= nor survey=)"
    has_firth = "firth" not in options.family.refuses and options.group is None
    firth = f' use method="firth"{condition}, or' * has_firth
    return (
        f"Separation: the outcome is predicted perfectly for {counted(rows, 'row')} in "
        f"{counted(strata, 'stratum', 'strata')}, so {named(terms)}.{others} "
        f"For finite estimates{firth} merge rare categories."
    )


def alias_notes(coefficients: Coefficients, names: Sequence[str]) -> list[str]:
    constant, notes = [], []
    for column, direction in zip(coefficients.aliased, coefficients.aliases.T, strict=True):
        if partners := [names[j] for j in np.flatnonzero(direction[:column]).tolist()]:
            notes.append(f"{names[column]} is aliased: within strata it is collinear with {named(partners)}.")
        else:
            constant.append(names[column])
    if constant:
        verb = "is" if len(constant) == 1 else "are"
        notes.insert(0, f"{', '.join(constant)} {verb} aliased: constant within every stratum that is informative.")
    return notes


def refit_notes(names: Sequence[str], has_failed: Bools) -> list[str]:
    return [f"{named(list(compress(names, has_failed)))}: {REFIT_FAILED}"] if has_failed.any() else []


def notes_of(estimates: Estimates) -> list[str]:
    coefficients, variance, options, names = (
        estimates.coefficients,
        estimates.variance,
        estimates.options,
        estimates.names,
    )
    found = [] if coefficients.limits is None else [separation_note(estimates)]
    found += [*estimates.data_notes, *alias_notes(coefficients, names)]
    if options.method == "unconditional":
        found.append(
            "The unconditional estimate is biased away from 0 in small strata, twofold in pairs, however many strata "
            "there are. The conditional estimate is not."
        )
    elif estimates.common_count > 1:
        found.append(
            f"All counts are multiples of {estimates.common_count:,}. Replicating rows drags the estimate towards the "
            "biased unconditional one (He and Ouyang), and shrinks its standard error. That is right only if each row "
            "truly stands for that many individuals; for sampling weights use survey=."
        )
    if "pairwise" in options.features:
        found.append(
            "The pairwise fit assumes that within each stratum rows were drawn independently, or as fixed numbers of "
            "cases and of controls. The data cannot show whether they were."
        )
    is_lost = np.isfinite(coefficients.params) & np.isnan(variance.covariance.diagonal())
    is_lone = is_lost & (is_lost.any() and variance.rests_on_one_cluster(np.eye(len(names))))
    reasons = {
        "part of the information comes from one cluster alone, whose variation a sandwich cannot tell": is_lone,
        "the score is alike in all clusters": is_lost & ~is_lone,
    }
    for reason, terms in reasons.items():
        if terms.any():
            found.append(f"{named(list(compress(names, terms)))}: no standard error or test, as {reason}.")
    return found
