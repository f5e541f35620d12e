"""A distributed lag study: how do heat and cold raise deaths in Chicago, and for how long?

The data are each day's deaths from 1987 to 2000. The model is the usual time-series regression for temperature.
"""

from pathlib import Path

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

daily = clogit.add_lags(HERE / "data" / "chicago.csv", {"temp": 21}, averages={"pm10": [(0, 1)]})

# Heat kills within days and cold over weeks, so temperature gets a curve that changes over three weeks of lags.
temperature = "crossbasis(ns(temp, knots=quantile(temp, c(0.1, 0.75, 0.9))), lags=21, lag_knots=3)"
# A spline of the date, with eight degrees of freedom a year, removes season and trend.
formula = f"death ~ {temperature} + I(pm10_lag0_1 / 10) + C(weekday) + ns(date, df=8 * 14)"
fit = clogit.fit(formula, daily, family="quasipoisson")
summary = fit.summary(terms=["temp", "I(pm10_lag0_1 / 10)"])
print(summary)

# The paper's table has the cumulative rate ratios at some percentiles, against the median.
[table] = summary.curves
(OUTPUT / "temperature.md").write_text(table.as_markdown(), "utf-8")
(OUTPUT / "temperature.tex").write_text(table.as_latex(), "utf-8")

# The safest temperature, with its interval, and the shares of deaths that are due to each side of it.
curve = fit.curve("temp", at=[-15, 32], reference="minimum")
print("", curve.filter(regex="^value|^r").round(2), sep="\n")
for side, ends in {"Cold": (None, "minimum"), "Heat": ("minimum", None)}.items():
    share = fit.attributable_fraction("temp", reference="minimum", range=ends)
    limits = f"{share.conf_low:.2%} to {share.conf_high:.2%}"
    print(f"{side}: {share.number:,.0f} deaths, or {share.estimate:.2%} ({limits})")

# Heat acts quickly, so its effect is clearest over the first days.
early = fit.curve("temp", at=32, reference="minimum", over=(0, 3))
print("", "Over lags 0 to 3:", early.filter(regex="^value|^rate|^rr").round(2), sep="\n")

labels = {"temp": "Temperature, °C", "I(pm10_lag0_1 / 10)": "PM10, per 10 µg/m³"}
figures = {
    "temperature": fit.plot.dose_response("temp", "minimum", labels=labels),
    "temperature_cold": fit.plot.lag_curve("temp", -15, "minimum", labels=labels),
    "temperature_heat": fit.plot.lag_curve("temp", 32, "minimum", labels=labels),
    "temperature_surface": fit.plot.surface("temp", "minimum", labels=labels),
}
for name, ax in figures.items():
    ax.figure.savefig(OUTPUT / f"{name}.png", dpi=150)
fit.report(OUTPUT / "temperature.html", labels=labels)
