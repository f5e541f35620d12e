"""Latent classes.

Two classes differ in their coefficients of an attribute and a price, and share a third. A fitted class is matched to
the true one by its coefficient of the attribute.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

import clogit
from simulation.checks import Checks, Design, coverage, size
from simulation.draws import EFFECT, one_case_each


class Tastes(NamedTuple):
    """Each class's coefficients."""

    a: Any
    price: Any


APART = Tastes(np.array([1.2, -0.6]), np.array([-0.6, -1.2]))
CLOSE = Tastes(np.array([0.8, 0.0]), np.array([-0.6, -0.9]))  # with 8 choices each, the entropy is about 0.5
LOG_ODDS = np.array([-1.2, 1.2])  # of the second class: the intercept, and the effect of a trait that half have
SHARE = expit([LOG_ODDS[0], LOG_ODDS.sum()]).mean()
SHARES = np.array([1 - SHARE, SHARE])
FORMULA = "y ~ (a + price | group) + c + strata(stratum)"


def draw(
    rng: Generator, second: Any, strata: int, tastes: Tastes = APART, **by_group: Any
) -> tuple[Any, dict[str, Any]]:
    """The predictors of three alternatives, and the columns. `second` marks the groups of the second class."""
    a, price, c = rng.normal(size=(3, len(second) * strata, 3))
    group = np.arange(len(second)).repeat(strata)[:, None]
    own = second.astype(int)[group]
    columns = {name: values[group] for name, values in by_group.items()}
    return tastes.a[own] * a + tastes.price[own] * price + EFFECT * c, dict(
        a=a, price=price, c=c, group=group, **columns
    )


def intervals(fit: Any, tastes: Tastes = APART) -> Checks:
    """Of the smaller class, and of the population."""
    table, second = fit.classes.tidy(), fit.classes.coefficients.loc["a"].idxmin()
    own = table[table["class"] == second].set_index(["kind", "term"])[["conf_low", "conf_high"]]
    yield coverage("class's coefficient", own.loc["coefficient", "a"], tastes.a[1])
    yield coverage("class's share", own.loc["share", ""], SHARE)
    yield coverage("mean", fit.conf_int().loc["a"], SHARES @ tastes.a)
    yield coverage("shared term", fit.conf_int().loc["c"], EFFECT)


def choices(rng: Generator, groups: int, strata: int, tastes: Tastes = APART) -> Checks:
    trait = rng.integers(2, size=groups)
    second = rng.random(groups) < expit(LOG_ODDS[0] + LOG_ODDS[1] * trait)
    predictors, columns = draw(rng, second, strata, tastes, trait=trait)
    fit = clogit.fit(FORMULA, one_case_each(rng, predictors, **columns), classes=2, membership="trait", threads=1)
    yield from intervals(fit, tastes)
    k, membership = fit.classes.coefficients.loc["a"].idxmin(), fit.classes.tidy().iloc[-1]
    yield coverage("membership", membership, LOG_ODDS[1] * (1 if k == 2 else -1))
    ratios = -tastes.a / tastes.price
    yield coverage("willingness to pay", clogit.choice.willingness_to_pay(fit).loc["a"], SHARES @ ratios)
    by_class = clogit.choice.willingness_to_pay(fit, by_class=True)
    yield coverage("class's willingness to pay", by_class.loc[k, "a"], ratios[1])
    market = {"stratum": [0, 0], "alternative": [0, 1], "a": [1.0, 0.0], "price": [0.0, 0.0], "c": [0.0, 0.0]}
    yield coverage("market share", clogit.choice.shares(fit, market).iloc[0], SHARES @ expit(tastes.a))


def idle_trait(rng: Generator, groups: int) -> Checks:
    predictors, columns = draw(rng, rng.random(groups) < SHARE, 8, trait=rng.normal(size=groups))
    data = one_case_each(rng, predictors, **columns)
    fits = (clogit.fit(FORMULA, data, classes=2, membership=terms, threads=1) for terms in (None, "trait"))
    yield size("lr_test", clogit.lr_test(*fits).p_value)


def clustered(rng: Generator, clusters: int, members: int) -> Checks:
    """Half of the groups take the class of their cluster."""
    cluster = np.arange(clusters).repeat(members)
    luck = np.where(rng.random(len(cluster)) < 0.5, rng.random(clusters)[cluster], rng.random(len(cluster)))
    predictors, columns = draw(rng, luck < SHARE, 8, cluster=cluster)
    data = one_case_each(rng, predictors, **columns)
    yield from intervals(clogit.fit(FORMULA, data, classes=2, cluster="cluster", threads=1))


def sampled(rng: Generator, population: int) -> Checks:
    """The second class is three times as likely to be drawn."""
    second = rng.random(population) < SHARE
    chance = np.where(second, 0.3, 0.1)
    is_drawn = rng.random(population) < chance
    predictors, columns = draw(rng, second[is_drawn], 12, weight=1 / chance[is_drawn])
    data = one_case_each(rng, predictors, **columns)
    yield from intervals(clogit.fit(FORMULA, data, classes=2, survey=clogit.Survey("weight"), threads=1))


def counts(rng: Generator, groups: int) -> Checks:
    """The variance is three times the mean."""
    predictors, columns = draw(rng, rng.random(groups) < SHARE, 8)
    means = 5 * np.exp(predictors) / np.exp(predictors).mean(axis=1, keepdims=True)
    data = one_case_each(rng, predictors, **columns) | {"y": rng.negative_binomial(means / 2, 1 / 3).ravel()}
    yield from intervals(clogit.fit(FORMULA, data, classes=2, family="poisson", threads=1))


DESIGNS = [
    Design("classes: 200 groups of 8 choices", partial(choices, groups=200, strata=8), share=0.2),
    Design("classes: 50 groups of 12 choices", partial(choices, groups=50, strata=12), share=0.4),
    Design("classes: close together", partial(choices, groups=200, strata=8, tastes=CLOSE), share=0.8),
    Design("classes: a trait with no effect", partial(idle_trait, groups=80), share=0.2),
    Design("classes: 25 clusters of 5 groups", partial(clustered, clusters=25, members=5), share=0.2),
    Design("classes: survey", partial(sampled, population=600), share=0.2),
    Design("classes: overdispersed counts", partial(counts, groups=50), share=0.2),
]
