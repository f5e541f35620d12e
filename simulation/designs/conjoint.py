"""Part-worths, importance and the spread of willingness to pay.

Choices are among three products. One brand is clearly best and two are tied, and colour has no effect.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage
from simulation.draws import one_case_each

BRANDS, QUALITY, COST, SPREAD = np.array([0.0, 0.0, 0.2, 0.8]), 0.6, 0.5, 0.5


def conjoint(rng: Generator, sets: int) -> Checks:
    (brand, colour), price = rng.integers(4, size=(2, sets, 3)), rng.integers(1, 5, (sets, 3))
    data = one_case_each(rng, BRANDS[brand] - COST * price, brand=brand, colour=colour, price=price)
    fit = clogit.fit("y ~ C(brand) + C(colour) + price + strata(stratum)", data, threads=1)
    yield coverage("part-worth", clogit.choice.part_worths(fit).loc["brand", 0], -BRANDS.mean())
    table, ranges = clogit.choice.importance(fit), {"brand": np.ptp(BRANDS), "colour": 0.0, "price": 3 * COST}
    for name, size in ranges.items():
        yield coverage(f"importance of {name}", table.loc[name], size / sum(ranges.values()))


def spread(rng: Generator, people: int, each: int, is_lognormal: bool) -> Checks:
    """The price's coefficient is lognormal, or else that of quality is normal."""
    price, quality = rng.uniform(1, 5, (people * each, 3)), rng.normal(size=(people * each, 3))
    person = np.arange(people).repeat(each)[:, None]
    u = SPREAD * rng.normal(size=people)[person]
    utility = QUALITY * quality - COST * np.exp(u) * price if is_lognormal else (QUALITY + u) * quality - COST * price
    data = one_case_each(rng, utility, price=price, quality=quality, person=person)
    formula = f"y ~ price + quality + ({'price' if is_lognormal else 'quality'} | person) + strata(stratum)"
    fit = clogit.fit(formula, data, lognormal={"price": "negative"} if is_lognormal else None, threads=1)
    row = clogit.choice.willingness_to_pay(fit).loc["quality"]
    sd = QUALITY * np.sqrt(np.exp(SPREAD**2) * np.expm1(SPREAD**2)) if is_lognormal else SPREAD
    yield coverage("median", row[["median_conf_low", "median_conf_high"]].tolist(), QUALITY / COST)
    yield coverage("SD", row[["sd_conf_low", "sd_conf_high"]].tolist(), sd / COST)


DESIGNS = [
    Design("conjoint: 400 sets", partial(conjoint, sets=400), share=0.3),
    Design("conjoint: normal taste, 25 people", partial(spread, people=25, each=12, is_lognormal=False), share=0.3),
    Design("conjoint: lognormal price, 60 people", partial(spread, people=60, each=12, is_lognormal=True), share=0.3),
]
