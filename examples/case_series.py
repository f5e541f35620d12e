"""A self-controlled case series: does the MMR vaccine raise the rate of a bleeding disorder, ITP?

The records are simulated. Each child's second year is cut into intervals by age and by time since the vaccine, and
each child is a stratum, so whatever is fixed about the child cancels.
"""

from pathlib import Path

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

# A record is an admission. Its times are the child's ages in days.
intervals = clogit.case_series(
    HERE / "data" / "itp_simulated.csv",
    event="itp",
    windows={"mmr": [(0, 14), (15, 28), (29, 42)]},
    ages=[427, 488, 549, 610, 671],
)

# The intervals differ in length, so its logarithm is an offset. Age is the one confounder that changes within a child.
fit = clogit.fit("events ~ mmr + age + offset(log(days)) + strata(stratum)", intervals, family="poisson")
print(fit.summary())
print("", fit.term_tests().round(4), sep="\n")

# The summary is clustered on the children. Profile intervals assume independent admissions instead, and suit windows
# with few events.
labels = {"mmr": "Time since MMR", "age": "Age in days"}
table = fit.rate_ratios(method="profile", labels=labels)
table.save(OUTPUT / "case_series.md")
table.save(OUTPUT / "case_series.tex")
fit.plot.forest(method="profile", labels=labels).figure.savefig(OUTPUT / "case_series.png", dpi=150)
print(f"\n{table.to_markdown()}")
