"""Writes cities_simulated.csv and cities.csv: three years of daily deaths in twelve cities. No city is real.

Cold and heat raise deaths over four days, from each city's own 40th and 80th percentiles. Heat does more harm further
north, where it is rare.
"""

from pathlib import Path

import numpy as np
import pandas as pd

rng, dates, days = np.random.RandomState(2), pd.date_range("2001-01-01", "2003-12-31"), []
cities = pd.DataFrame({"city": [*"ABCDEFGHIJKL"], "latitude": np.arange(34, 58, 2)})
for city, latitude in cities.itertuples(index=False):
    weather = np.convolve(rng.normal(size=len(dates) + 2), [2.5, 1.5, 1], "valid")
    temp = (38 - latitude / 2 - 8 * np.cos(2 * np.pi * (dates.day_of_year - 15) / 365) + weather).to_numpy().round(1)
    mild, warm = np.percentile(temp, [40, 80])
    heat, cold = rng.normal([0.045 + 0.003 * (latitude - 45), 0.012], [0.008, 0.004])
    risk = np.convolve(heat * (temp - warm).clip(0) + cold * (mild - temp).clip(0), [0.5, 0.3, 0.15, 0.05])
    deaths = rng.poisson(rng.uniform(20, 120) * np.exp(risk[: len(dates)]))
    month = dates.strftime("%Y-%m")
    days.append(
        pd.DataFrame(
            {"city": city, "date": dates, "month": month, "weekday": dates.day_of_week, "temp": temp, "deaths": deaths}
        )
    )
pd.concat(days).to_csv(Path(__file__).with_name("cities_simulated.csv"), index=False, lineterminator="\n")
cities.to_csv(Path(__file__).with_name("cities.csv"), index=False, lineterminator="\n")
