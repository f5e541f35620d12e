"""The manual and the README: their code runs and prints what they show, and the site leaves out no page or name.

CLOGIT_WRITE_OUTPUTS=1 rewrites each page's outputs and figures from its code.
"""

import os
import re
import shutil
import textwrap
import tomllib

import pandas as pd
import pytest
from click.testing import CliRunner
from scratch_checkout import ROOT, scratch_checkout

import clogit
from clogit.cli.main import COMMANDS, main

pytestmark = pytest.mark.manual

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$(?:\n\n```text\n(?P<output>.*?)^```$)?", re.MULTILINE | re.DOTALL)
DOCS = sorted((ROOT / "docs").glob("*.md"))
REFERENCE = [f"reference/{page.name}" for page in (ROOT / "docs" / "reference").glob("*.md")]
PAGES = [page for page in [ROOT / "README.md", *DOCS] if "```python" in page.read_text("utf-8")]


def text_of(page):
    return (ROOT / "docs" / page).read_text("utf-8")


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning", "ignore::clogit.StudyWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs_and_prints_what_it_shows(page, tmp_path, capsys):
    text, namespace = text_of(page), {"__name__": "manual"}
    blocks, printed = list(BLOCK.finditer(text)), []
    assert len(blocks) == text.count("```python")
    with scratch_checkout(tmp_path), pd.option_context("display.width", 100, "display.max_columns", 20):
        for block in blocks:
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's line
            exec(compile(lines_above + textwrap.dedent(block[2]), page, "exec"), namespace)
            printed.append(re.sub(" +\n", "\n", capsys.readouterr().out).strip("\n") + "\n")
    shown = [(block, output) for block, output in zip(blocks, printed, strict=True) if block["output"] is not None]
    figures = set(re.findall(r"images/([\w-]+\.png)", text)) - {"speed.png"}  # the benchmarks draw that one
    if os.environ.get("CLOGIT_WRITE_OUTPUTS"):
        for block, output in reversed(shown):
            text = text[: block.start("output")] + output + text[block.end("output") :]
        page.write_text(text, "utf-8")
        for figure in figures:
            shutil.copy(tmp_path / figure, ROOT / "docs" / "images")
    else:
        assert [block["output"] for block, _ in shown] == [output for _, output in shown]
    assert all((tmp_path / figure).exists() and (ROOT / "docs" / "images" / figure).exists() for figure in figures)


def test_every_page_is_in_the_navigation():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    assert set(re.findall(r"[\w/-]+\.md", str(navigation))) == {page.name for page in DOCS} | set(REFERENCE)


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: clogit\.(\w+)$", "".join(map(text_of, REFERENCE)), re.MULTILINE)
    assert set(listed) == {*dir(clogit), "ConditionalLogit"}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_carries_an_example(command):
    shown = CliRunner().invoke(main, [*command.split(), "--help"]).output
    assert re.search(rf"Examples?:\n +clogit {command}", shown)
