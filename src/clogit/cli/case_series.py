"""`clogit case-series`."""

from collections.abc import Callable
from typing import Any

import click

from clogit.cli.builders import build_and_write, columns_option, date_order_option, input_file
from clogit.cli.options import output_option, with_file_options


def _by_exposure(_context: click.Context, _option: click.Parameter, given: Any) -> dict[str, list[Any]] | None:
    windows: dict[str, list[Any]] = {}
    for column, first, last in given:
        windows.setdefault(column, []).append((first, None if last == "stop" else click.INT(last)))
    return windows or None


def _last_days(_context: click.Context, _option: click.Parameter, given: Any) -> dict[str, str] | None:
    if len(by_exposure := dict(given)) < len(given):
        raise click.BadParameter("An exposure is given twice. Give it one column of last days.")
    return by_exposure or None


def _cuts(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [cut for each in given for cut in each.split(",")] or None


def _windows_option(flag: str, help: str, *, required: bool = False) -> Callable[[Any], Any]:
    return click.option(
        flag,
        metavar="COLUMN FIRST LAST",
        type=(str, int, str),
        multiple=True,
        required=required,
        callback=_by_exposure,
        help=f"{help} Repeatable.",
    )


def _cuts_option(flag: str, help: str) -> Callable[[Any], Any]:
    return click.option(flag, metavar="LIST", multiple=True, callback=_cuts, help=help)


@click.command("case-series", short_help="Cut each case's time into risk windows and ages.")
@click.argument("records", type=input_file)
@output_option
@click.option("--id", metavar="COLUMN", default="id", show_default=True, help="The person.")
@click.option("--start", metavar="COLUMN", default="start", show_default=True, help="The first day of observation.")
@click.option("--end", metavar="COLUMN", default="end", show_default=True, help="The last day of observation.")
@click.option("--event", metavar="COLUMN", default="event", show_default=True, help="The day of an event.")
@_windows_option(
    "--windows", "A risk window, in days from the column's. LAST may be 'stop', the day in --until.", required=True
)
@click.option(
    "--until",
    metavar="COLUMN COLUMN",
    nargs=2,
    multiple=True,
    callback=_last_days,
    help="An exposure, and the column of its last days. Repeatable.",
)
@_windows_option("--washout", "A window in days from the exposure's last.")
@_cuts_option("--ages", "The ages at which a new band starts, with commas.")
@click.option("--birth", metavar="COLUMN", help="The day of birth, from which --ages count.")
@click.option(
    "--age-unit",
    type=click.Choice(["day", "week", "month", "year"]),
    default="day",
    show_default=True,
    help="The unit of --ages.",
)
@_cuts_option("--periods", "The dates on which a new calendar period starts, with commas.")
@columns_option("--keep", "A column to carry along; by default all that are the person's own.")
@date_order_option
@with_file_options
def command(records: str, output: str, **options: Any) -> None:
    """Build a self-controlled case series from RECORDS of people's events and exposures.

    What was lost, and the command that fits the result, go to standard error.

    \b
    Example:
      clogit case-series records.csv --windows mmr 0 14 --windows mmr 15 42 --ages 488,610 -o intervals.csv
    """
    from clogit.studies.case_series import case_series

    build_and_write(case_series, [records], output, **options)
