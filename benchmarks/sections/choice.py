"""From a wide table of choices to standard errors, against xlogit, and what shares and elasticities then cost."""

from functools import partial

import numpy as np
import pandas as pd
from tables import Figure, Race, figure_table, race_table
from timing import seconds, timed

import clogit

ALTERNATIVES = list("ABCDEFGHIJ")
EFFECTS = {"price": -1.0, "time": -0.5, "comfort": 0.5, "safety": 0.3, "noise": -0.2}
MODELS = {"attributes": "", "with constants": " + alternative"}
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


def measure(peers):
    wide, races, figures = wide_table(100_000), [], []
    long = clogit.choice.from_wide(wide, choice="mode", quiet=True)
    for model, constants in MODELS.items():
        formula = f"case ~ {' + '.join(EFFECTS)}{constants} + strata(stratum)"
        whole, found = timed(partial(ours, wide, formula))
        peer = peers.python("xlogit", partial(theirs, wide, bool(constants)))
        races.append(Race(model, whole, peer.agreeing(found, found[["std_error"]], AGREEMENT), 50))
        alone, fit = timed(partial(clogit.fit, formula, long))
        for what, call in (
            ("shares", partial(clogit.choice.shares, fit, long)),
            ("elasticities", partial(clogit.choice.elasticities, fit, long, "price")),
        ):
            figures.append(Figure(f"{what}, {model}", seconds(call) / alone, "x the fit", 3))
    return f"{race_table(races)}\n\n{figure_table(figures)}"
