"""`clogit from-pairs`."""

from typing import Any

import click

from clogit.cli.builders import build_and_write, input_file
from clogit.cli.options import output_option, with_file_options


@click.command("from-pairs", short_help="Give each member of a matched pair or set a row.")
@click.argument("data", type=input_file)
@output_option
@click.option("--case", metavar="WORD", default="case", show_default=True, help="What marks the case's columns.")
@click.option(
    "--control",
    metavar="WORD",
    multiple=True,
    default=["control"],
    show_default=True,
    help="What marks the controls' columns. Repeat it if each control has a word of its own.",
)
@with_file_options
def command(data: str, output: str, **options: Any) -> None:
    """Turn a row for each matched set, with columns such as case_smoker and control_smoker, into a row for each person.

    \b
    Examples:
      clogit from-pairs pairs.csv -o people.csv
      clogit fit people.csv "case ~ smoker + strata(stratum)"
    """
    from clogit.studies.pairs import from_pairs

    build_and_write(from_pairs, [data], output, **options)
