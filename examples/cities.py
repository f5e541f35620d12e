"""A two-stage study: how do heat and cold raise deaths across twelve cities, and does latitude matter?

The cities are simulated, by data/simulate_cities.py. Each gets its own distributed lag model, and the cumulative curves
are then pooled.
"""

from pathlib import Path

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

daily = clogit.add_lags(HERE / "data" / "cities_simulated.csv", {"temp": 3}, site="city")

# The climates differ, so each city has its own knots, at the same percentiles.
temperature = "crossbasis(ns(temp, knots=quantile(temp, c(0.4, 0.8))), lags=3, lag_knots=[1])"
formula = f"deaths ~ {temperature} + strata(month, weekday)"
fits = {city: clogit.fit(formula, days, family="quasipoisson", cluster=False) for city, days in daily.groupby("city")}

pooled = clogit.meta(fits, "temp")
print(pooled.summary())
labels = {"temp": "Temperature, °C"}
table = pooled.ratios(labels=labels)
table.save(OUTPUT / "cities.md")
table.save(OUTPUT / "cities.tex")

# Does latitude explain the differences? The attributable deaths then come from each city's predicted curve.
by_latitude = clogit.meta(fits, "temp", HERE / "data" / "cities.csv")
print("", by_latitude.moderator_tests().round(3), sep="\n")
heat = by_latitude.attributable_fraction("minimum", range=("minimum", None))
print("", heat.round(3).to_string(), sep="\n")

pooled.plot.dose_response("minimum", sites=True, labels=labels).figure.savefig(OUTPUT / "cities.png", dpi=150)
pooled.plot.forest("p99", "p50").figure.savefig(OUTPUT / "cities_heat.png", dpi=150)
