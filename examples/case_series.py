"""A self-controlled case series: does the MMR vaccine raise the rate of a bleeding disorder, ITP?

35 children were admitted with ITP in their second year. Each child's year is cut into intervals by age and by time
since the vaccine, and each child is a stratum, so whatever is fixed about the child cancels.
"""

from pathlib import Path

import pandas as pd

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

intervals = pd.read_csv(HERE / "data" / "itp_intervals.csv")
windows = ["Other times", "0-14 days", "15-28 days", "29-42 days"]
intervals["window"] = pd.Categorical.from_codes(intervals["risk"], windows)

# The intervals differ in length, so its logarithm is an offset. Age is the one confounder that changes within a child.
fit = clogit.fit("n ~ window + C(age) + offset(log(len)) + strata(id)", intervals, family="poisson")
print(fit.summary())
print("", fit.term_tests().round(4), sep="\n")

# The summary is clustered on the children. Profile intervals assume independent admissions instead, and suit windows
# with only two or three events.
labels = {"window": "Time since MMR", "age": "Age group"}
table = fit.rate_ratios(method="profile", labels=labels)
table.save(OUTPUT / "case_series.md")
table.save(OUTPUT / "case_series.tex")
fit.plot.forest(method="profile", labels=labels).figure.savefig(OUTPUT / "case_series.png", dpi=150)
print(f"\n{table.to_markdown()}")
