"""Rankings, beside a plain fit of their choices written out. The goal with 50 ranks is at most twice its time.

    python benchmarks/ranked.py [--threads N]

Times are the best of five, in wall-clock seconds, from a data frame to standard errors. Writing the choices out is not
timed. The exit status is 1 if the goal is missed.
"""

import timeit
from functools import partial

import click
import numpy as np
import pandas as pd

import clogit

GOAL, GOAL_RANKS = 2.0, 50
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


@click.command(help=__doc__)
@click.option("--threads", type=int)
def main(threads: int | None) -> None:
    click.echo("| rankings | items | columns | ranked | written out | ratio |\n|--:|--:|--:|--:|--:|--:|")
    is_missed = False
    for people, items, columns in STUDIES:
        data, terms = rankings(people, items, columns), " + ".join(f"x{j}" for j in range(columns))
        fits = (
            partial(clogit.fit, f"place ~ {terms} + strata(person)", data, family="ranked", threads=threads),
            partial(clogit.fit, f"case ~ {terms} + strata(choice)", written_out(data, items), threads=threads),
        )
        np.testing.assert_allclose(fits[0]().bse, fits[1]().bse, rtol=1e-8)
        ranked, plain = (min(timeit.repeat(fit, number=1, repeat=5)) for fit in fits)
        click.echo(f"| {people:,} | {items} | {columns} | {ranked:.4f} | {plain:.4f} | {ranked / plain:.2f} |")
        is_missed |= items == GOAL_RANKS and ranked > GOAL * plain
    raise SystemExit(is_missed)


if __name__ == "__main__":
    main()
