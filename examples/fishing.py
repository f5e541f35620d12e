"""A choice study: what is a fish worth to an angler, and where do anglers go if charter boats cost more?

Each of 1,182 anglers chose to fish from the beach, a pier, a private boat or a charter boat.
"""

from pathlib import Path

import pandas as pd
from matplotlib import pyplot

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

long = clogit.choice.from_wide(HERE / "data" / "fishing.csv", choice="mode")

# Each angler chose once, so in the mixed model each stratum is a group with its own taste for the catch.
terms = "case ~ price + catch + alternative + alternative:I(income / 1000) + strata(stratum)"
plain, mixed = clogit.fit(terms, long), clogit.fit(f"{terms} + (catch | stratum)", long)
table = clogit.table({"Plain": plain, "Mixed": mixed}, scale="coefficient")
table.save(OUTPUT / "fishing.md")
table.save(OUTPUT / "fishing.tex")
print(table)
print("\nWillingness to pay, in dollars", clogit.choice.willingness_to_pay(mixed).round(2).to_string(), sep="\n")

rises, (figure, axes) = range(0, 101, 20), pyplot.subplots()
scenarios = [long.assign(price=long.price * (1 + rise / 100 * (long.alternative == "charter"))) for rise in rises]
shares = pd.concat({rise: clogit.choice.shares(mixed, each) for rise, each in zip(rises, scenarios, strict=True)})
for mode, share in shares.groupby("alternative"):
    axes.plot(rises, share.estimate, label=mode)
    axes.fill_between(rises, share.conf_low, share.conf_high, alpha=0.2)
axes.set(xlabel="Rise in the price of a charter (%)", ylabel="Share of anglers, with 95% limits", ylim=0)
axes.legend(ncols=4, loc="lower center", frameon=False)
figure.savefig(OUTPUT / "fishing.png", dpi=150)
