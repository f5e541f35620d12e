"""Files that repeat what another says, and would otherwise go stale unnoticed."""

import re
import tomllib

from scratch_checkout import ROOT


def text_of(name):
    return (ROOT / name).read_text("utf-8")


def test_the_readme_s_commands_for_windows_are_its_two_commands():
    readme = text_of("README.md") + text_of("docs/installing.md")
    posix, windows = (re.findall(rf"^{python} (-m venv .*)", readme, re.MULTILINE) for python in ("python3", "python"))
    assert len(posix) == 2
    assert windows == [command.replace(".venv/bin/", ".venv\\Scripts\\") for command in posix]


def test_the_citation_is_of_this_version():
    assert f"\nversion: {tomllib.loads(text_of('pyproject.toml'))['project']['version']}\n" in text_of("CITATION.cff")


def test_the_tests_listed_for_other_platforms_exist():
    listed = re.findall(r"(tests/[\w/]+\.py)(?:::(\w+))?", text_of(".ci/platforms"))
    assert listed
    for path, name in listed:
        assert f"def {name or 'test_'}" in text_of(path)
