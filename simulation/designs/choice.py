"""Willingness to pay, shares, elasticities and surplus.

Choices follow Gumbel utilities, with a price, an attribute and a rare alternative.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.random import Generator
from scipy import special

import clogit
from simulation.checks import Checks, Design, coverage
from simulation.draws import one_case_each

QUALITY, SPREAD, RISE = 0.5, 0.5, 1.5
CONSTANTS = np.array([0.0, 0.3, -2.0])  # the last alternative is rarely chosen
FORMULA = "y ~ price + quality + C(alternative) + strata(stratum)"


def choices(
    rng: Generator, people: int, each: int = 1, cost: float = 1.0, random: str | None = None, **options: Any
) -> Checks:
    """Choices among three. The coefficient of `random` varies between people, and lognormally if it is the price."""
    price, quality = rng.uniform(1, 3, (people * each, 3)), rng.normal(size=(people * each, 3))
    person, (nodes, chances) = np.arange(people).repeat(each)[:, None], hermegauss(21 if random else 1)

    def tastes(u: Any) -> tuple[Any, Any]:
        return -cost * np.exp(SPREAD * u * (random == "price")), QUALITY + SPREAD * u * (random == "quality")

    def utility(u: Any, price: Any = price, quality: Any = quality) -> Any:
        return tastes(u)[0] * price + tastes(u)[1] * quality + CONSTANTS

    weight = rng.uniform(1, 4, people)[person] if options.pop("is_weighted", False) else np.ones_like(person)
    columns = {"price": price, "quality": quality, "alternative": np.arange(3), "person": person, "w": weight}
    data = one_case_each(rng, utility(rng.normal(size=people)[person]), **columns)
    fit = clogit.fit(FORMULA + f" + ({random} | person)" * bool(random), data, threads=1, **options)

    some = slice(0, 30)  # the scenario is a few of the sets, which keeps a mixed fit's integrals quick
    data = {name: values.reshape(-1, 3)[some].ravel() for name, values in data.items()}
    price, quality, u, is_first = price[some], quality[some], nodes[:, None, None], np.arange(3) == 0

    def mean(values: Any) -> Any:
        return np.average(np.average(values, axis=0, weights=chances), axis=0, weights=weight[some, 0])

    def shares(factor: float) -> Any:
        return mean(special.softmax(utility(u, price * factor**is_first, quality), axis=2))

    truth = np.average(-tastes(nodes)[1] / tastes(nodes)[0], weights=chances)
    yield coverage("`willingness_to_pay`", clogit.choice.willingness_to_pay(fit).loc["quality"], truth)
    dearer = data | {"price": (price * RISE**is_first).ravel()}
    table = clogit.choice.shares(fit, dearer)
    yield coverage("share", table.loc[0], shares(RISE)[0])
    yield coverage("rare share", table.loc[2], shares(RISE)[2])
    table, truths = clogit.choice.elasticities(fit, data, "price"), np.log(shares(1 + 1e-6) / shares(1)) / 1e-6
    yield coverage("own elasticity", table.loc[0, 0], truths[0])
    yield coverage("cross elasticity", table.loc[0, 1], truths[1])
    before, after = (special.logsumexp(utility(u, price, quality + gain * is_first), axis=2) for gain in (0, 1))
    better = data | {"quality": (quality + is_first).ravel()}
    limits = clogit.choice.surplus(fit, data, better) if fit.params["price"] < 0 else [np.nan, np.nan]  # or refused
    yield coverage("`surplus`", limits, mean((before - after) / tastes(u[..., 0])[0]))


DESIGNS = [
    Design("choice: 300 sets", partial(choices, people=300)),
    Design("choice: a weak price", partial(choices, people=300, cost=0.25)),
    Design("choice: 60 sets, Firth", partial(choices, people=60, method="firth")),
    Design("choice: 12 clusters", partial(choices, people=12, each=25, cluster="person")),
    Design("choice: survey", partial(choices, people=300, is_weighted=True, survey=clogit.Survey("w"))),
    Design("choice: mixed, 30 people", partial(choices, people=30, each=15, random="quality"), share=0.5),
    Design(
        "choice: lognormal price, 100 people",
        partial(choices, people=100, each=10, random="price", lognormal={"price": "negative"}),
        share=0.5,
    ),
]
