"""What a latent-class fit adds to the summary, the tables and the report."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from clogit.groups.model import NOTABLE_DISPERSION
from clogit.inference.model import Description, Model
from clogit.latent.boundary import Surplus
from clogit.latent.classes import LatentClasses
from clogit.latent.membership import membership_text
from clogit.latent.search import ENOUGH_HITS
from clogit.messages import counted, joined, named
from clogit.report.tables import confidence, interval_text, number, p_value, statistic

_FEW_MEMBERS = 10


def describe(model: Model, classes: LatentClasses, caic: float, label: Callable[[str], str]) -> Description:
    words, study, group = model.options.family.words, model.study, model.design.model.group
    variance, traits = model.estimates.variance, model.design.membership
    groups, count = counted(len(classes.groups), *study.group), counted(len(classes), "latent class", "latent classes")
    reached = f"{classes.hits:,} of {classes.starts:,} random starts reached the highest maximum"
    facts = {
        "Groups": f"{f'{len(classes.groups):,}' if study.control else groups} with an informative {study.stratum[0]} "
        f"({group})",
        "Classes": f"{len(classes)}" + (f"; membership by {membership_text(traits)}" if traits else ""),
        "Search": reached if classes.starts > 1 else "",
        "Dispersion": "" if math.isnan(model.dispersion) else f"{model.dispersion:.3f}, within groups",
    }
    measures = {
        "CAIC": statistic(caic) if model.supports("comparison") else "",
        "Entropy": number(classes.entropy, 3),
    }
    methods = [
        f"The {groups} ({group}) were modelled as {count}, each with its own coefficients of "
        f"{joined(list(map(label, classes.terms)))}.",
        f"Class membership was a multinomial logit in {joined(list(traits.terms))}." if traits else "",
        f"The likelihood was maximised by EM and Newton steps, and {reached}." if classes.starts > 1 else "",
    ]
    return Description(
        title=f"Latent-class conditional {words.model}",
        estimator="conditional likelihood summed over latent classes",
        facts={name: text for name, text in facts.items() if text},
        reference="" if variance.clusters else f"t with {variance.df:,.0f} df",
        caveat=f"Estimates, tests and contrasts are of the means over classes of the log {words.ratio}s.",
        tested="each term's mean",
        methods=list(filter(None, methods)),
        counts={study.group[1]: len(classes.groups), "classes": len(classes)},
        measures={name: text for name, text in measures.items() if text},
    )


def surplus_note(asked: int, surplus: Sequence[Surplus]) -> str:
    reasons = [
        text
        for text, count in (
            (f"{counted(surplus.count('empty'), 'class is', 'classes are')} empty", surplus.count("empty")),
            (f"{counted(surplus.count('equal'), 'class is', 'classes are')} equal to another", surplus.count("equal")),
        )
        if count
    ]
    left = asked - len(surplus)
    return (
        f"At the highest maximum of {asked} classes, {joined(reasons)}. So the fit has "
        f"{counted(left, 'class', 'classes')}, with the same likelihood. Use classes={left}."
    )


def separation_notes(classes: LatentClasses) -> list[str]:
    """One note on all the estimates that are infinite or undetermined, if any is."""
    if not (limits := classes.population.limits).any():
        return []
    parts, table = classes.population.parts(limits), classes.tidy()
    table = table[table["status"].isin(["infinite", "undetermined"])]
    names = table["term"].mask(table["kind"] == "membership", table["term"] + " (membership)").replace("", "the share")
    states = names + [" is undetermined" if np.isnan(value) else f" is {value:+}" for value in table["estimate"]]
    found = [f"in class {k}, {named(list(each))}" for k, each in states.groupby(table["class"])]
    found += ["some shared terms have no finite estimate"] * bool(parts.coefficients[0, len(classes.terms) :].any())
    places = {"within a class": parts.coefficients, "in the membership model": parts.membership}
    where = joined([place for place, part in places.items() if np.isinf(part).any()])
    cause = f"Separation {where}" if where else "The data do not identify these classes"
    others = " The other estimates are at their finite limits." * bool(where)
    return [f"{cause}: {'; '.join(found)}.{others} Use fewer classes or fewer terms, or merge rare categories."]


def search_notes(classes: LatentClasses) -> list[str]:
    if classes.starts == 1 or classes.hits >= ENOUGH_HITS:
        return []
    return [
        f"Only {classes.hits} of {classes.starts:,} starts reached the highest maximum that was found, so a higher one "
        "may exist. That is a sign of too many classes for the data."
    ]


def other_notes(model: Model, classes: LatentClasses) -> list[str]:
    notes, traits = [], model.design.membership
    if traits and (
        aliased := [name for name, x in zip(traits.names, classes.population.is_aliased[1:], strict=True) if x]
    ):
        notes.append(f"In the membership model, {named(aliased)}: aliased, as constant or collinear with other traits.")
    if small := [str(k) for k, size in enumerate(classes.posteriors.sum(axis=0), 1) if size < _FEW_MEMBERS]:
        notes.append(
            f"Fewer than {_FEW_MEMBERS} {model.study.group[1]} are in class {joined(small)}, which is too few to rely "
            "on the intervals. A class so small may only reflect chance."
        )
    if model.dispersion > NOTABLE_DISPERSION:
        allowed = "The intervals allow for it." if model.estimates.variance.clusters else "Leave out cluster=False."
        notes.append(
            f"The counts are overdispersed (Pearson's dispersion is {model.dispersion:.2f}), which makes AIC, BIC and "
            f"the posterior chances favour classes that are not there. {allowed}"
        )
    return notes


def tables(
    classes: LatentClasses, alpha: float, shown: Collection[str]
) -> dict[str, list[Mapping[str, Iterable[str]]]]:
    rows = classes.tidy(alpha)
    is_membership = rows["kind"] == "membership"
    own = rows[(rows["kind"] == "share") | (~is_membership & rows["term"].isin(list(shown)))]
    own = own.assign(term=own["term"].replace("", "share")).sort_values("class", kind="stable")
    found = {"Classes": [_table("By class", own, alpha)]}
    if rows.loc[is_membership, "term"].nunique() > 1:
        found["Membership"] = [_table("Log odds against class 1", rows[is_membership], alpha)]
    return found


def _table(title: str, rows: pd.DataFrame, alpha: float) -> Mapping[str, Iterable[str]]:
    return {
        title: "Class " + rows["class"].astype(str) + ": " + rows["term"],
        "estimate": [number(value) or status for value, status in zip(rows["estimate"], rows["status"], strict=True)],
        "std. error": map(number, rows["std_error"]),
        "p-value": map(p_value, rows["p_value"]),
        f"{confidence(alpha)} Wald CI": [
            interval_text(low, high, 3) for low, high in rows[["conf_low", "conf_high"]].to_numpy()
        ],
    }
