"""Step selection: do fishers prefer forest and high ground, and do they all agree?

The tracks of these four fishers are simulated. Each step taken is a stratum, with ten steps that the animal could have
taken instead. A pooled fit treats 800 steps as 800 independent opinions.
The mixed fit knows that there are four.
"""

from pathlib import Path

import pandas as pd

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

steps = pd.read_csv(HERE / "data" / "fisher_steps.csv")
steps["elev"] /= 10  # so that a unit is 10 m

# The terms in a step's length correct the gamma distribution from which the available steps were drawn.
terms = "case ~ forest + elev + sl + log(sl) + strata(animal, step)"
pooled = clogit.fit(terms, steps)
mixed = clogit.fit(f"{terms} + (forest + elev || animal)", steps)  # by REML, as there are few animals
print(f"Do the animals differ? p = {clogit.lr_test(pooled, mixed).p_value:.2g}\n")
print(mixed.summary())
print("", mixed.random.by_group().round(3), sep="\n")

# Relative selection strength: how many times as likely a step is, all else being equal.
places = pd.DataFrame({"forest": [1, 0, 1], "elev": [9, 10, 10]}, ["forest", "10 m higher", "both"])
for name, fit in {"Pooled": pooled, "Mixed": mixed}.items():
    strength = fit.compare(places, {"forest": 0, "elev": 9})[["odds_ratio", "or_low", "or_high"]]
    print("", f"{name}: relative selection strength against open ground at 90 m", strength.round(2), sep="\n")

labels = {"forest": "Forest", "elev": "Elevation (10 m)", "sl": "step length"}
table = mixed.odds_ratios(labels=labels)
table.save(OUTPUT / "step_selection.md")
table.save(OUTPUT / "step_selection.tex")
mixed.plot.groups(labels=labels).figure.savefig(OUTPUT / "step_selection.png", dpi=150)
print(f"\n{table.to_markdown()}")
