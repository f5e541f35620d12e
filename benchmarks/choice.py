"""From a wide table of choices to standard errors, against xlogit, and what shares and elasticities then cost.

    python benchmarks/choice.py [--choices 100000]

The exit status is 1 if a target is missed.
"""

from functools import partial

import click
import numpy as np
import pandas as pd
from workloads import best_time

import clogit

ALTERNATIVES = list("ABCDEFGHIJ")
EFFECTS = {"price": -1.0, "time": -0.5, "comfort": 0.5, "safety": 0.3, "noise": -0.2}
MODELS = {"attributes": "", "with constants": " + alternative"}
TIMES_FASTER = 50
MOST_FITS = 3
AGREEMENT = 0.05  # of the estimates in standard errors, and of the errors as a ratio: xlogit stops early


def wide_table(choices: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 4, (len(EFFECTS), len(ALTERNATIVES), choices))
    utility = np.tensordot(list(EFFECTS.values()), values, 1) + rng.gumbel(size=values.shape[1:])
    names = [f"{attribute}_{alternative}" for attribute in EFFECTS for alternative in ALTERNATIVES]
    columns = dict(zip(names, values.reshape(len(names), choices), strict=True))
    return pd.DataFrame({"id": np.arange(choices), "mode": np.array(ALTERNATIVES)[utility.argmax(axis=0)], **columns})


def ours(wide: pd.DataFrame, formula: str) -> pd.DataFrame:
    fit = clogit.fit(formula, clogit.choice.from_wide(wide, choice="mode", quiet=True))
    return pd.DataFrame({"estimate": fit.params, "std_error": fit.bse}).loc[list(EFFECTS)]


def theirs(wide: pd.DataFrame, has_constants: bool) -> pd.DataFrame:
    from xlogit import MultinomialLogit
    from xlogit.utils import wide_to_long

    long, names = wide_to_long(wide, "id", ALTERNATIVES, "alt", list(EFFECTS)), list(EFFECTS)
    model = MultinomialLogit()
    model.fit(long[names], long["mode"], names, long["alt"], long["id"], fit_intercept=has_constants, verbose=0)
    return pd.DataFrame({"estimate": model.coeff_, "std_error": model.stderr}, model.coeff_names).loc[names]


@click.command(help=__doc__)
@click.option("--choices", type=click.IntRange(min=1000), default=100_000, show_default=True)
def main(choices: int) -> None:
    wide, missed = wide_table(choices), []
    long = clogit.choice.from_wide(wide, choice="mode", quiet=True)
    click.echo("| model | wide table to errors | xlogit | times as fast | fit alone | shares | elasticities |")
    click.echo("|---|--:|--:|--:|--:|--:|--:|")
    for model, constants in MODELS.items():
        formula = f"case ~ {' + '.join(EFFECTS)}{constants} + strata(stratum)"
        clogit.choice.shares(clogit.fit(formula, long), long.head(10))  # compiles
        whole, table = best_time(partial(ours, wide, formula))
        peer, peers_table = best_time(partial(theirs, wide, bool(constants)))
        alone, fit = best_time(partial(clogit.fit, formula, long))
        shares = best_time(partial(clogit.choice.shares, fit, long))[0] / alone
        elasticities = best_time(partial(clogit.choice.elasticities, fit, long, "price"))[0] / alone
        click.echo(
            f"| {model} | {whole:.3f} s | {peer:.1f} s | {peer / whole:.0f} | {alone:.3f} s | {shares:.1f} fits | "
            f"{elasticities:.1f} fits |"
        )
        gap = (table - peers_table).div(table.std_error, axis=0).abs().max(axis=None)
        targets = {
            f"the estimates differ by {gap:.2g} standard errors": not gap < AGREEMENT,
            f"under {TIMES_FASTER} times as fast": peer < TIMES_FASTER * whole,
            f"shares or elasticities cost over {MOST_FITS} fits": max(shares, elasticities) > MOST_FITS,
        }
        missed += [f"{model}: {target}" for target, is_missed in targets.items() if is_missed]
    if missed:
        raise click.ClickException("; ".join(missed))


if __name__ == "__main__":
    main()
