"""Write itp_simulated.csv and itp_intervals.csv. No child in them is real.

Admissions in the second year of life are Poisson counts. Their rate falls with age, and is 1.5, 6 and 2.5 times as high
in the three fortnights after the MMR vaccine. Only children with an admission are recorded.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import clogit

HERE = Path(__file__).parent
AGES, WINDOWS = [427, 488, 549, 610, 671], [(0, 14), (15, 28), (29, 42)]

rng, children, days = np.random.RandomState(1), 600, np.arange(366, 731)
start = np.where(rng.random(children) < 0.1, rng.randint(367, 460, children), 366)
mmr = np.where(rng.random(children) < 0.9, (380 + rng.gamma(2, 45, children)).round(), np.nan)
rate = rng.gamma(0.5, 2, (children, 1)) * 0.0007 * 0.85 ** np.digitize(days, AGES) * (days >= start[:, None])
for (first, last), ratio in zip(WINDOWS, [1.5, 6, 2.5], strict=True):
    rate[(days - mmr[:, None] >= first) & (days - mmr[:, None] <= last)] *= ratio
child, day = np.nonzero(rng.poisson(rate))
records = pd.DataFrame({"id": pd.factorize(child)[0] + 1, "start": start[child], "end": 730, "itp": days[day]})
records["mmr"] = pd.array(mmr[child], "Int64")
records.to_csv(HERE / "itp_simulated.csv", index=False)

cut = clogit.case_series(records, event="itp", windows={"mmr": WINDOWS}, ages=AGES)
intervals = {"id": cut["id"], "a": cut["first_day"], "b": cut["first_day"] + cut["days"], "len": cut["days"]}
intervals |= {"age": cut["age"].cat.codes, "risk": cut["mmr"].cat.codes, "n": cut["events"]}
pd.DataFrame(intervals).to_csv(HERE / "itp_intervals.csv", index=False)
