import os
from pathlib import Path

import pandas as pd
import pytest

# Small studies would otherwise not reach the machine code. engine/test_interpreted.py covers the other way.
os.environ.setdefault("CLOGIT_COMPILE", "1")

EXAMPLE_DATA = Path(__file__).parent.parent / "examples" / "data"


@pytest.fixture
def infert():
    return pd.read_csv(EXAMPLE_DATA / "infert.csv")


@pytest.fixture
def bdendo():
    return pd.read_csv(EXAMPLE_DATA / "bdendo.csv")


@pytest.fixture
def wagepan():
    return pd.read_csv(EXAMPLE_DATA / "wagepan_union.csv")


@pytest.fixture
def esoph():
    return pd.read_csv(EXAMPLE_DATA / "esoph_grouped.csv")
