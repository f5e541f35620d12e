"""The manual and the README: their code runs, and the site leaves out no page, name or command."""

import re
import textwrap
import tomllib

import pytest
from click.testing import CliRunner
from scratch_checkout import ROOT, scratch_checkout

import clogit
from clogit.cli.main import COMMANDS, main

pytestmark = pytest.mark.manual

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [page for page in [ROOT / "README.md", *DOCS] if "```python" in page.read_text("utf-8")]


def text_of(page):
    return (ROOT / "docs" / page).read_text("utf-8")


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning", "ignore::clogit.StudyWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    text, namespace = text_of(page), {"__name__": "manual"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    with scratch_checkout(tmp_path):
        for block in blocks:
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback gives the page's line
            exec(compile(lines_above + textwrap.dedent(block[2]), page, "exec"), namespace)


@pytest.mark.parametrize("page", ["index.md", "../README.md"])
def test_a_first_page_shows_what_its_first_fit_prints(page, tmp_path, capsys):
    text = text_of(page)
    with scratch_checkout(tmp_path):
        exec(BLOCK.search(text)[2], {})
    assert f"```text\n{capsys.readouterr().out}```" in text


def test_every_page_is_in_the_navigation():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    assert set(re.findall(r"[\w-]+\.md", str(navigation))) == {page.name for page in DOCS}


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: clogit\.(\w+)$", text_of("reference.md"), re.MULTILINE)
    assert set(listed) == {*dir(clogit), "ConditionalLogit"}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_carries_an_example(command):
    shown = CliRunner().invoke(main, [*command.split(), "--help"]).output
    assert re.search(rf"Examples?:\n +clogit {command}", shown)
