"""Variances that no outcomes could determine are refused, and those that some could are fitted."""

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import study

import clogit

PAIRS = pd.DataFrame(
    {"y": [1, 0] * 80, "x": [1, 0] * 28 + [0, 1] * 10 + [1, 1] * 42, "s": np.arange(80).repeat(2)}
).assign(z=np.tile([0, 0, 1, 1], 40), g=lambda d: d.s % 19)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + (x | s)", {}),
        ("x + (x | s)", {"reml": False}),
        ("(I(1e6 * x + 0.1) | s)", {}),
        ("x:z + (x | s)", {}),
        ("(x | s)", {"lognormal": {"x": "positive"}}),
        ("(x | lone)", {}),  # a group's second pair is concordant, so it says nothing
    ],
)
def test_a_binary_term_with_one_pair_in_each_group(terms, options, seed):
    pairs = PAIRS.assign(s=np.random.default_rng(seed).permutation(80)[PAIRS.s], lone=PAIRS.s % 40)
    with pytest.raises(clogit.DataError, match=r"variance of .*x.* is not identified"):
        clogit.fit(f"y ~ {terms} + strata(s)", pairs, **options)


@pytest.mark.parametrize(("size", "cases"), [(3, 1), (4, 2), (40, 20)])
def test_one_exposed_member_in_each_of_equal_sets(size, cases):
    frame = study(0, 60, 1, size, cases).assign(x=lambda d: (d.index % size == 0) * 1)
    with pytest.raises(clogit.DataError, match="variance of x is not identified"):
        clogit.fit("y ~ (x | g) + strata(s)", frame)


def test_constants_of_alternatives_with_one_choice_each():
    frame = study(0, 90, 1).assign(mode=lambda d: d.index % 3)
    with pytest.raises(clogit.DataError, match=r"variance of C\(mode\)\[T.1\] and C\(mode\)\[T.2\] is not"):
        clogit.fit("y ~ (C(mode) || g) + strata(s)", frame)


def test_a_correlation_of_terms_that_share_no_group():
    frame = study(0, 12, 20, sd=(0.9, 0.9)).assign(a=lambda d: d.a * (d.g < 6), b=lambda d: d.b * (d.g >= 6))
    with pytest.raises(clogit.DataError, match="correlation of a and b is not identified"):
        clogit.fit("y ~ (a + b | g) + strata(s)", frame)
    assert (clogit.fit("y ~ (a + b || g) + strata(s)", frame).random.sd > 0).all()


def test_fixed_terms_that_give_each_group_its_own_slope():
    with pytest.raises(clogit.DataError, match="each group its own coefficient of a"):
        clogit.fit("y ~ a:trait + a:I(trait**2) + (a | g) + strata(s)", study(0, 3, 40).assign(trait=lambda d: d.g))


@pytest.mark.parametrize(
    ("terms", "frame"),
    [
        ("(x | g)", PAIRS),  # two discordant pairs in each group
        ("b + (a | g)", study(0, 400, 1)),
        ("b + (a | g)", study(0, 400, 1, size=2)),
        ("(x | g)", study(1, 300, 1, size=6, cases=3).assign(x=lambda d: (d.index % 6 < 3) * 1)),
        ("b + (x | g)", study(0, 300, 10).assign(x=lambda d: (d.g < 4) * (d.index % 3 == 0))),
    ],
)
def test_weakly_identified_variances_are_fitted(terms, frame):
    (row,) = clogit.fit(f"y ~ {terms} + strata(s)", frame).random.tidy().itertuples()
    assert row.conf_low <= row.estimate < row.conf_high
