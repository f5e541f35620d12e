"""Each worked study runs, and writes the table and figure that examples/README.md describes."""

import runpy

import pytest
from matplotlib import pyplot
from scratch_checkout import ROOT, scratch_checkout

pytestmark = pytest.mark.manual

# A row of each table. The estimates and their limits or errors were worked out in R.
FINDINGS = {
    "endometrial": "7.60 (3.03 to 23.44)",
    "union": "1.91 (1.23 to 2.95)",
    "biomarker": "1.92 (1.55 to 2.37)",
    "temperature": "1.154",
    "cities": "1.32 (1.21 to 1.45)",
    "case_series": "4.81 (2.65 to 8.34)",
    "step_selection": "1.45 (1.15 to 1.8",
    "fishing": "0.358 (0.110)",
    "camera": "0.819*** (0.042)",
    "weights": "20.76 (15.83 to 27.21)",
}


@pytest.mark.parametrize("study", sorted(script.stem for script in (ROOT / "examples").glob("*.py")))
def test_study(study, tmp_path):
    with scratch_checkout(tmp_path):
        runpy.run_path(f"examples/{study}.py", run_name="__main__")
    output = tmp_path / "examples" / "output"
    for table in (output / f"{study}.md", output / f"{study}.tex", ROOT / "examples" / "README.md"):
        assert FINDINGS[study] in table.read_text("utf-8").replace("\\*", "*").replace("{*}", "*")
    assert pyplot.imread(output / f"{study}.png").std() > 0
