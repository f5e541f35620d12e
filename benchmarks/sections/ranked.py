"""Rankings, beside a plain fit of their choices written out. Writing the choices out is not timed."""

from functools import partial

import numpy as np
import pandas as pd
from tables import Figure, figure_table
from timing import timed

import clogit

STUDIES = [(200, 50, 5), (2_000, 50, 1), (2_000, 50, 5), (1_000, 50, 20), (50_000, 5, 5)]  # rankings, items, columns


def rankings(people: int, items: int, columns: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(people, items, columns))
    utility = x.sum(axis=2) / columns + rng.gumbel(size=(people, items))
    data = pd.DataFrame(x.reshape(-1, columns)).add_prefix("x")
    return data.assign(place=(-utility).argsort().argsort().ravel() + 1, person=np.arange(people).repeat(items))


def written_out(data: pd.DataFrame, items: int) -> pd.DataFrame:
    """Sorted by choice, which is the order that the plain fit reads fastest."""
    choices = (
        data[data.place >= k].assign(case=lambda d, k=k: d.place == k, choice=lambda d, k=k: d.person * items + k)
        for k in range(1, items)
    )
    return pd.concat(choices).sort_values("choice", kind="stable", ignore_index=True)


def figure(people, items, columns):
    data, terms = rankings(people, items, columns), " + ".join(f"x{j}" for j in range(columns))
    ranked, fit = timed(partial(clogit.fit, f"place ~ {terms} + strata(person)", data, family="ranked"))
    plain, same = timed(partial(clogit.fit, f"case ~ {terms} + strata(choice)", written_out(data, items)))
    np.testing.assert_allclose(fit.bse, same.bse, rtol=1e-8)
    what = f"{people:,} rankings of {items} items, width {columns}"
    return Figure(what, ranked / plain, "x the plain fit", 2 if items == 50 else None)


def measure(peers):
    return figure_table([figure(*study) for study in STUDIES])
