"""`clogit add-lags`."""

from typing import Any

import click

from clogit.cli.builders import date_order_option, fill_option, input_file, lags_option
from clogit.cli.options import check_outputs, output_option, with_file_options


@click.command("add-lags", short_help="Add earlier values to a time series.")
@click.argument("data", type=input_file)
@output_option
@lags_option
@click.option(
    "--average",
    "averages",
    metavar="COLUMN LAG LAG",
    type=(str, int, int),
    multiple=True,
    help="A column's moving average. Repeatable.",
)
@click.option("--date", metavar="COLUMN", default="date", show_default=True, help="The dates.")
@click.option("--site", metavar="COLUMN", help="What tells the series apart, if there are several.")
@click.option(
    "--unit",
    type=click.Choice(["hour", "day", "week", "month", "quarter", "year"]),
    default="day",
    show_default=True,
    help="What a lag counts.",
)
@fill_option("The value before a series starts, or COLUMN=VALUE for each lagged column.")
@date_order_option
@with_file_options
def command(
    data: str, output: str, by_column: dict[str, Any], averages: tuple[tuple[str, int, int], ...], **options: Any
) -> None:
    """Add columns such as temp_lag1, by date and site, for a distributed lag model.

    \b
    Examples:
      clogit add-lags daily.csv --lags temp 21 --lags pm10 1 --site city -o lagged.csv
      clogit fit lagged.csv --family quasipoisson \\
        "deaths ~ crossbasis(ns(temp, df=4), lags=21, lag_knots=3) + strata(city, month, weekday)"
    """
    from clogit.io.export import write_table
    from clogit.studies.add_lags import add_lags

    if not by_column and not averages:
        raise click.UsageError("Give --lags or --average, as in --lags temp 21.")
    check_outputs([data], tables={"--output": output})
    spans = {column: [ends for name, *ends in averages if name == column] for column, _, _ in averages}
    write_table(add_lags(data, by_column, averages=spans, **options), output)
