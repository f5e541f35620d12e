"""Every kernel, run as Python with bounds checks, must leave the bits that its machine code leaves."""

import math
import os
import re
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clogit
from clogit.engine import columns, jit, packing
from clogit.engine.kernels.lanes import LANES, lane, multiply_add, splat
from clogit.engine.kernels.memory import complex_grid, grid, in_parts, number_grid
from clogit.exact_inference import counts
from clogit.families.poisson.family import _LOG_FACTORIALS
from clogit.families.poisson.kernels import log_coefficients
from clogit.penalized import solver

SOURCE = Path(clogit.__file__).parent
# Outside tests these are never interpreted, and NumPy rounds their powers and complex products in its own way.
ROUNDED_OTHERWISE = {"_survivors", "_evaluate"}


def arrays_in(value):
    if isinstance(value, tuple):
        return [array for part in value for array in arrays_in(part)]
    return [] if value is None else [np.asarray(value)]


def bits(array):
    """But for a NaN's, which nothing reads."""
    return np.where(np.isnan(array), np.nan, array).astype(float).view(np.int64)


class BothWays:
    """Runs each kernel's first and third call on each kind of tiles twice, from the same memory."""

    def __init__(self):
        self.calls, self.compared, self._is_interpreting = Counter(), set(), False

    def __call__(self, kernel, arguments):
        if self._is_interpreting:
            return jit._run_as_python(kernel.py_func, arguments)
        kind = kernel, tuple(getattr(value, "spread", value is None) for value in arguments)
        self.calls[kind] += 1
        if self.calls[kind] not in (1, 3):
            return super(jit._Kernel, kernel).__call__(*arguments)
        given = [array for array in arrays_in(arguments) if array.flags.writeable]
        before = [array.copy() for array in given]
        self._is_interpreting = True
        interpreted = [array.copy() for array in arrays_in(jit._run_as_python(kernel.py_func, arguments)) + given]
        self._is_interpreting = False
        for array, old in zip(given, before, strict=True):
            array[...] = old
        result = super(jit._Kernel, kernel).__call__(*arguments)
        for ours, compiled in zip(interpreted, arrays_in(result) + given, strict=True):
            if kernel.__name__ in ROUNDED_OTHERWISE:
                assert_allclose(ours, compiled, rtol=1e-12, atol=1e-15, err_msg=kernel.__name__)
            else:
                assert_array_equal(bits(ours), bits(compiled), err_msg=kernel.__name__)
        self.compared.add(f"{kernel.__module__}.{kernel.__name__}")
        return result


def awkward_study():
    """Shuffled strata of many sizes, with one case, one control, several or none; two lie across the lanes."""
    rng = np.random.default_rng(0)
    sizes = [1, 2, 2, 2, 3, 3, 4, 5, 5, 6, 7, 9, 3, 4, 4, 5, 6, 8, 17, 35, 259, 261]
    cases = [1, 1, 1, 0, 1, 2, 1, 1, 4, 1, 1, 1, 1, 2, 2, 3, 2, 4, 8, 3, 1, 3]
    s = np.repeat(np.arange(len(sizes)), sizes)
    rows = len(s)
    study = {
        "s": s,
        "y": np.concatenate([np.arange(size) < m for size, m in zip(sizes, cases, strict=True)]).astype(int),
        "x": rng.normal(size=rows),
        "single": rng.normal(size=rows).astype(np.float32),
        "flag": rng.random(rows) < 0.5,
        "whole": rng.integers(-1, 2, rows),
        "o": rng.normal(size=rows) + 40 * (s == 6) * rng.normal(size=rows),
        "n": rng.integers(1, 4, rows),
        "events": rng.poisson(2, rows) * np.where(s == 7, 900, 1),
        "f": pd.Categorical(rng.integers(30, size=rows)),
        "site": s % 5,
    }
    return pd.DataFrame(study).sample(frac=1, random_state=0)


def uses(patch):
    """Between them these reach every kernel. A new kernel needs a line here."""
    study = awkward_study()
    small = study[study.s < 19]

    def fit(terms, data=study, outcome="y", **options):
        return clogit.fit(f"{outcome} ~ {terms} + strata(s)", data, threads=1, **options)

    yield fit("x + single + flag + whole + offset(o)").residuals()
    yield fit("x + flag", counts="n").influence()
    yield fit("x + flag", cluster="site").tidy()
    yield fit("x + whole", study.assign(y=study.y | study.flag))
    yield fit("x + flag + single", small, cluster="s")
    yield fit("x + I(x + 1e-5 * single)", small, method="unconditional")
    yield fit("x", study[study.s != 21].assign(one=1), survey=clogit.Survey("n", stratum_weights="one"))
    yield fit("x + flag", outcome="events", family="quasipoisson", cluster="site").influence()
    yield fit("x + flag", small.assign(cut=small.index % 3), "events", family="poisson", cluster="cut").tidy()
    yield fit("x + absorb(whole) + absorb(n)", cluster="site").tidy()
    yield fit("x + absorb(f)", outcome="events", family="poisson", cluster="n")
    kinds = small[small.s < 18].assign(kind=lambda d: d.whole)
    long = study[study.s == 21].head(66).assign(kind=lambda d: 1 * d.flag)
    yield fit("x + I(x + 1e-5 * single)", pd.concat([kinds, long]), "kind", family="multinomial", cluster="site")
    mixed = clogit.simulate.matched_sets(18, beta=[0.5, 0.5]).assign(g=lambda sets: sets.stratum % 6)
    yield (varying := clogit.fit("y ~ x1 + x2 + (x1 | g) + strata(stratum)", mixed, threads=1))
    yield varying.predict(mixed[mixed.stratum == 1])
    yield fit("x + (x | site)", small)
    path = partial(clogit.penalized_path, "y ~ x + single + flag + whole + n + strata(s)", small, n_alphas=4, threads=1)
    yield path()
    patch(solver, "NEWTON_COLUMNS", 0)
    yield path()
    patch(counts, "QUICK_ENUMERATION", 0)
    patch(counts, "MAX_ENUMERATION", 0)
    yield clogit.exact("y ~ flag + whole + strata(s)", small, "flag", threads=1)
    sets = clogit.simulate.matched_sets(11, beta=[-2.0, 0.5]).assign(alternative=lambda rows: rows.index % 3)
    chosen = clogit.fit("y ~ x1 + x2 + strata(stratum)", sets)
    yield clogit.choice.elasticities(chosen, sets, "x2")
    yield clogit.choice.surplus(chosen, sets, sets.assign(x2=sets.x2 + 1), price="x1")
    cohort = small.assign(time=small.x.rank(), event=small.y)
    yield clogit.nested_case_control(cohort, controls=2, caliper={"single": 1.0}, quiet=True)
    patch(packing, "_SLABS_IN_PIECE", 8)
    yield fit("x", study[study.s == 21])
    patch(packing, "_SLABS_IN_PIECE", 4096)
    patch(columns, "_MANY_CELLS", 0)
    yield fit("x + f").tidy()  # the limits allow for bias
    yield fit("x + f", cluster="site")
    yield fit("x + f", outcome="events", family="poisson")


@pytest.mark.filterwarnings("ignore::clogit.StudyWarning", "ignore::clogit.SeparationWarning")
def test_every_kernel_stays_in_bounds_and_gives_the_compiled_bits(monkeypatch):
    both_ways = BothWays()
    monkeypatch.setenv("CLOGIT_COMPILE", "1")
    monkeypatch.setattr(jit._Kernel, "__call__", lambda kernel, *arguments: both_ways(kernel, arguments))
    for _ in uses(monkeypatch.setattr):
        both_ways.calls.clear()
    kernels = {
        ".".join(("clogit", *path.relative_to(SOURCE).with_suffix("").parts, name))
        for path in SOURCE.rglob("*.py")
        for name in re.findall(r"^@kernel.*\ndef (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
    }
    assert both_ways.compared == kernels


def test_a_first_small_fit_compiles_nothing_and_has_the_compiled_bits(tmp_path):
    fit = "clogit.fit('y ~ x1 + x2 + strata(stratum)', clogit.simulate.matched_sets(30, beta=[1, 0]))"
    program = f"import clogit; fit = {fit}; print([*fit.params.tolist(), *fit.bse.tolist(), float(fit.llf)])"
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "CLOGIT_COMPILE": "0"}
    first = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True, check=True)
    assert not list(tmp_path.rglob("*.nbi"))
    compiled = eval(fit)
    assert first.stdout.strip() == str([*compiled.params.tolist(), *compiled.bse.tolist(), float(compiled.llf)])


def test_numba_disable_jit_runs_every_kernel_as_python(tmp_path):
    """CLOGIT_COMPILE stands in for a large study. With 28 and 10 discordant pairs the odds ratio is 2.8."""
    pairs = "{'y': [1, 0] * 38, 'x': [1, 0] * 28 + [0, 1] * 10, 's': [row // 2 for row in range(76)]}"
    program = f"import clogit; print(clogit.fit('y ~ x + strata(s)', {pairs}).params['x'])"
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DISABLE_JIT": "1", "CLOGIT_COMPILE": "1"}
    run = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True, check=True)
    assert float(run.stdout) == pytest.approx(math.log(2.8))
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(
    ("make", "last", "beyond"),
    [
        (lambda memory: grid(memory, 0, 3), (3, 2), [(4, 0), (0, 3), (-1, 0), (1, -1), 4]),
        (lambda memory: grid(memory, 2, 1), 9, [10, -1]),
        (lambda memory: complex_grid(memory, 1, 1), 4, [5]),
        (lambda memory: number_grid(memory, 1, 1), 87, [88, -1]),
        (lambda memory: in_parts(grid(memory, 0, 3), 1), (3, 0), [(4, 0)]),
    ],
)
def test_an_interpreted_grid_has_bounds(make, last, beyond):
    values = make(np.zeros(12 * LANES))
    values[last] = element = values[last]
    for index in beyond:
        with pytest.raises(IndexError):
            values[index]
        with pytest.raises(IndexError):
            values[index] = element


def test_only_multiply_add_is_fused():
    def both(x):
        return lane(splat(x) * x - 1.0, 0), lane(multiply_add(x, x, -1.0), 0)

    x = 1 + 2.0**-30
    expected = x * x - 1, float(Fraction(x) ** 2 - 1)
    assert expected[0] != expected[1]
    assert both(x) == numba.njit(both)(x) == expected


def test_log_factorials_on_both_sides_of_the_table():
    totals, logs = np.array([0.0, 1023, 1024, 1025, 20_000]), np.empty(5)
    log_coefficients(totals[:0], np.empty(0, np.int32), totals, _LOG_FACTORIALS, logs)
    assert_allclose(logs, [math.log(math.factorial(int(total))) for total in totals], rtol=1e-15)
