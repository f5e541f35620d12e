"""What the commands that build strata share: their flags, writing the table and telling the user what was done."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import InputPath, check_outputs

input_file = InputPath(exists=True, dir_okay=False, allow_dash=True)
date_orders = click.Choice(["dmy", "mdy", "ymd"])

date_order_option = click.option("--date-order", type=date_orders, help="How to read a date such as 03/04/2020.")


def _lags_by_column(_context: click.Context, _option: click.Parameter, given: Any) -> dict[str, int | list[int]]:
    lags: dict[str, int | list[int]] = {}
    for column, text in given:
        if column in lags:
            raise click.BadParameter(f"{column} is given twice. List its lags with commas, as in 0,1,2.")
        try:
            lags[column] = [int(lag) for lag in text.rstrip(",").split(",")] if "," in text else int(text)
        except ValueError:
            raise click.BadParameter(f"{text!r} is neither a last lag, such as 21, nor a list, such as 0,1.") from None
    return lags


lags_option = click.option(
    "--lags",
    "by_column",
    metavar="COLUMN LAGS",
    nargs=2,
    multiple=True,
    callback=_lags_by_column,
    help="One column's lags: 21 for 0 to 21, or a list such as 1,2. Repeatable.",
)


def _fills(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    def value(text: str) -> float | str:
        for number in (int, float):
            with suppress(ValueError):
                return number(text)
        return text

    if all("=" in each for each in given):
        return {name: value(text) for name, text in (each.split("=", 1) for each in given)} or None
    if len(given) > 1 or isinstance(value(given[0]), str):
        raise click.BadParameter("Give one number, or repeat it as NAME=VALUE for each name.")
    return value(given[0])


def fill_option(help: str) -> Callable[[Any], Any]:
    return click.option("--fill", metavar="VALUE", multiple=True, callback=_fills, help=help)


def columns_option(flag: str, help: str) -> Callable[[Any], Any]:
    """A repeatable flag that gives its columns, or None if it is not used."""
    return click.option(
        flag, metavar="COLUMN", multiple=True, callback=lambda _c, _p, names: names or None, help=f"{help} Repeatable."
    )


def build_and_write(builder: Callable[..., Any], inputs: list[str], output: str, **options: Any) -> None:
    """Run `builder` on the `inputs`, write its frame, and put its account and the next command on standard error."""
    from clogit.io.export import write_table
    from clogit.studies.builder import options_to_state, to_complete

    check_outputs(inputs, tables={"--output": output})
    frame = builder(*inputs, quiet=True, **options)
    advice.echo(frame.attrs["report"], err=True)
    write_table(frame, output)
    if "formula" in frame.attrs:
        stated = options_to_state(frame.attrs["fit_options"]).items()
        flags = [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in stated]
        fit = ["clogit", "fit", "FILE" if output == "-" else output, to_complete(frame.attrs["formula"]), *flags]
        click.echo(f"Fit with: {shlex.join(fit)}", err=True)
