"""`clogit from-wide`."""

from typing import Any

import click

from clogit.cli.builders import build_and_write, fill_option, input_file
from clogit.cli.options import output_option, with_file_options


@click.command("from-wide", short_help="Give each alternative of a choice a row.")
@click.argument("data", type=input_file)
@output_option
@click.option("--choice", metavar="COLUMN", help="What names the chosen alternative. Scenarios and ranks need none.")
@click.option(
    "--alternatives",
    metavar="NAME",
    multiple=True,
    help="One alternative, or CODE=NAME if the choice is coded. Repeat it for all. By default, those chosen.",
)
@click.option("--attributes", metavar="NAME", multiple=True, help="One attribute. Repeatable. By default, all found.")
@click.option(
    "--available",
    metavar="NAME",
    multiple=True,
    help="The common name of the 0/1 columns that say what was on offer, or one of them. Repeatable.",
)
@fill_option("The attributes' value for an alternative that has no column for them, or ATTRIBUTE=VALUE for each.")
@with_file_options
def command(
    data: str,
    output: str,
    alternatives: tuple[str, ...],
    attributes: tuple[str, ...],
    available: tuple[str, ...],
    **options: Any,
) -> None:
    """Turn a row for each choice, with columns such as price_car and price_bus, into a row for each alternative.

    \b
    Examples:
      clogit from-wide trips.csv --choice mode --available av -o long.csv
      clogit fit long.csv "case ~ price + time + C(alternative) + strata(stratum)"
    """
    from clogit.choice.wide import from_wide

    if len(alternatives) == 1:
        raise click.BadParameter(
            "Repeat it for each alternative: a choice has two or more.", param_hint="--alternatives"
        )
    is_coded = all("=" in each for each in alternatives)
    listed = dict(each.split("=", 1) for each in alternatives) if is_coded else alternatives
    options |= {"alternatives": listed or None, "attributes": attributes or None}
    build_and_write(
        from_wide, [data], output, available=available[0] if len(available) == 1 else available or None, **options
    )
