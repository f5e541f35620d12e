"""A panel with clustered errors: in which years is a man a member of a union?

545 young men were followed from 1980 to 1987. Each is his own stratum, so whatever is fixed about him cancels.
"""

from pathlib import Path

import pandas as pd

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

men = HERE / "data" / "wagepan_union.csv"

# A man's years are not independent, even given his intercept, so cluster on him.
# Hours are in thousands, as the odds ratio for one hour a year would print as 0.9999.
formula = "union ~ married + lwage + I(hours/1000) + poorhlth + C(year) + strata(nr)"
fit = clogit.fit(formula, men, cluster="nr")
print(fit.summary(terms=["married", "lwage", "hours", "poorhlth"], ratios=False))
print("", fit.term_tests().round(4), sep="\n")

# Effects on the chance of membership need the intercepts, but those on its logarithm do not.
# The wage is in logs, so its row is an elasticity: the percentage by which the chance rises with 1% more pay.
print("\nMean semi-elasticities", fit.semi_elasticities().head(4).round(3), sep="\n")

# What two shortcuts would give: errors that assume independent years, and a dummy for each man.
independent = clogit.fit(formula, men)
dummies = clogit.fit(formula, men, method="unconditional")
shortcuts = {"estimate": fit.params, "with dummies": dummies.params, "SE": fit.bse, "unclustered SE": independent.bse}
print("", pd.DataFrame(shortcuts).head(4).round(3), sep="\n")

# These are associations: membership may raise the wage as well as follow it.
labels = {
    "married": "Married",
    "lwage": "Log hourly wage",
    "I(hours/1000)": "Hours, per 1,000",
    "poorhlth": "Poor health",
    "year": "Year",
}
table = fit.odds_ratios(labels=labels)
table.save(OUTPUT / "union.md")
table.save(OUTPUT / "union.tex")
fit.plot.forest(labels=labels).figure.savefig(OUTPUT / "union.png", dpi=150)
print(f"\n{table.to_markdown()}")
