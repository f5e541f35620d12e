"""Time clogit, check that its peers agree, and write the manual's tables.

A section is a file of benchmarks/sections whose measure(peers) returns Markdown. Name some to run only those.
"""

import os
import platform
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import click
from peers import Peers

os.environ.setdefault("CLOGIT_COMPILE", "1")  # or small fits would be timed while they are still interpreted

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
SECTIONS = sorted(file.stem for file in (HERE / "sections").glob("*.py"))


def machine(peers):
    from clogit.engine.jit import HAS_AVX512

    cpuinfo = file.read_text() if (file := Path("/proc/cpuinfo")).exists() else ""
    processor = model[1] if (model := re.search(r"model name\s*: (.*)", cpuinfo)) else platform.machine()
    vectors = "AVX-512" if HAS_AVX512 else "AVX2" if " avx2" in cpuinfo else "no AVX2"
    versions = {"Python": platform.python_version(), "Numba": version("numba"), **peers.versions}
    return f"*{os.cpu_count()} cores of {processor}, {vectors}; {', '.join(map(' '.join, versions.items()))}.*"


def with_section(page, name, text):
    """The page, with this text between the section's marks."""
    before, mark, rest = page.partition(f"<!-- {name} -->")
    _, end, after = rest.partition("<!-- end -->")
    if not end:
        raise click.ClickException(f"Add the lines <!-- {name} --> and <!-- end --> to {PAGE}.")
    return f"{before}{mark}\n\n{text}\n\n{end}{after}"


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--write", is_flag=True, help="Put each section's tables in docs/benchmarks.md.")
@click.option(
    "--rscript", multiple=True, default=["Rscript"], help="Each R peer runs in the first of these that has it."
)
@click.option("--limit", default=40.0, show_default=True, help="Seconds after which a peer is stopped.")
def main(sections, write, rscript, limit):
    for name in sections or SECTIONS:
        section, peers = import_module(f"sections.{name}"), Peers(rscript, limit)
        text = f"{section.measure(peers)}\n\n{machine(peers)}"
        click.echo(f"## {name}\n\n{text}\n")
        if write:
            PAGE.write_text(with_section(PAGE.read_text("utf-8"), name, text), "utf-8")
            if hasattr(section, "draw"):
                section.draw(PAGE.parent / "images")


if __name__ == "__main__":
    main()
