"""The semi-elasticities of a panel.

The units' intercepts go with the covariate. The truth is the mean slope of log p in a million units.
"""

from functools import cache, partial

import numpy as np
from numpy.random import Generator
from scipy import special

import clogit
from simulation.checks import Checks, Design, coverage

CURVED = {"x": 1.0, "square": -0.3, "product": 0.5}


def units(rng: Generator, count: int, periods: int, spread: float, effect: float, is_curved: bool) -> dict:
    """Intercepts have the SD `spread`, and are correlated with x. `slope` is the true d log P / dx of each row."""
    intercept = rng.normal(size=(count, 1))
    x, z = rng.normal(size=(count, periods)) + intercept / 2, rng.integers(2, size=(count, periods))
    square, product = (CURVED["square"], CURVED["product"]) if is_curved else (0, 0)
    chance = special.expit(spread * intercept + effect * x + square * x**2 + product * x * z - z / 2)
    slope = (1 - chance) * (effect + 2 * square * x + product * z)
    columns = {"y": rng.random(x.shape) < chance, "x": x, "z": z, "slope": slope, "unit": np.arange(count)[:, None]}
    return {name: np.broadcast_to(values, x.shape).ravel() for name, values in columns.items()}


@cache
def truth(spread: float, effect: float, is_curved: bool) -> float:
    return units(np.random.default_rng(0), 1_000_000, 1, spread, effect, is_curved)["slope"].mean()


def panel(
    rng: Generator, count: int, periods: int, spread: float, effect: float = 1.0, is_curved: bool = False, **options
) -> Checks:
    data, terms = units(rng, count, periods, spread, effect, is_curved), "x * z + I(x**2)" if is_curved else "x + z"
    fit = clogit.fit(f"y ~ {terms} + strata(unit)", data | {"state": data["unit"] % 15}, **options)
    yield coverage("`semi_elasticities`", fit.semi_elasticities().loc["x"], truth(spread, effect, is_curved))


def sampled(rng: Generator) -> Checks:
    """Units whose first x is high are drawn three times as often."""
    data = units(rng, 600, 6, 2.0, 1.0, False)
    weight = np.where(data["x"][::6] > 0, 1, 3)
    is_drawn = (rng.random(600) < 1 / weight).repeat(6)
    data = {name: values[is_drawn] for name, values in (data | {"w": weight.repeat(6)}).items()}
    fit = clogit.fit("y ~ x + z + strata(unit)", data, survey=clogit.Survey("w"))
    yield coverage("`semi_elasticities`", fit.semi_elasticities().loc["x"], truth(2.0, 1.0, False))


DESIGNS = [
    Design("panel: 300 units of 4", partial(panel, count=300, periods=4, spread=1.0)),
    Design("panel: 100 unlike units of 40", partial(panel, count=100, periods=40, spread=3.0)),
    Design("panel: a square and a product", partial(panel, count=200, periods=10, spread=2.0, is_curved=True)),
    Design("panel: 15 clusters", partial(panel, count=150, periods=20, spread=2.0, cluster="state")),
    Design("panel: Firth, 40 units of 4", partial(panel, count=40, periods=4, spread=1.0, method="firth"), share=0.5),
    Design("panel: sampling weights", sampled),
]
