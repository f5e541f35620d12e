"""The choice quantities for rankings, and the fits that are no models of choice."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import clogit

PRICE, SIZE, NOISE = np.random.default_rng(0).gumbel(size=(3, 60, 4))
DATA = pd.DataFrame({"price": PRICE.ravel(), "size": SIZE.ravel(), "set": np.arange(60).repeat(4)})
DATA["alternative"], DATA["rank"] = [*"abcd"] * 60, 1 + (PRICE - SIZE - NOISE).argsort().argsort().ravel()


def test_a_ranked_fit_gives_first_choices():
    fit, scenario = clogit.fit("rank ~ price + size + strata(set)", DATA, family="ranked"), DATA.drop(columns="rank")
    chances = special.softmax(fit.params["price"] * PRICE + fit.params["size"] * SIZE, axis=1)
    assert_allclose(clogit.choice.shares(fit, scenario).estimate, chances.mean(axis=0))
    assert_allclose(clogit.choice.surplus(fit, DATA, scenario.assign(price=DATA.price + 1))["estimate"], -1)


@pytest.mark.parametrize(
    ("outcome", "options"), [("rank", {"family": "ordered"}), ("I(rank == 1)", {"method": "unconditional"})]
)
def test_other_models_are_refused(outcome, options):
    fit = clogit.fit(f"{outcome} ~ price + size + strata(set)", DATA, **options)
    for call in (clogit.choice.willingness_to_pay, lambda fit: clogit.choice.shares(fit, DATA)):
        with pytest.raises(clogit.DataError, match="has no shares"):
            call(fit)
