"""`clogit power`."""

from collections.abc import Callable
from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import check_outputs, json_option

_NUMBERS = {
    "--odds-ratio": "The effect to detect. With --sd, for one unit.",
    "--rate-ratio": "The same, in a case series.",
    "--exposed": "The share of controls with a binary exposure.",
    "--sd": "The SD of a normal exposure among the controls.",
    "--at-risk": "In a case series, the share of time in the risk window.",
    "--controls": "The controls of each case.  [default: 1]",
    "--correlation": "That of the exposures of a case and its controls.  [default: 0]",
    "--sets": "The matched sets, or the cases of a case series.",
    "--power": "The chance of a significant result, such as 0.8.",
    "--alpha": "The two-sided level.  [default: 0.05]",
}


def _numbers(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[float] | None:
    try:
        return [float(text) for value in values for text in value.split(",")] or None
    except ValueError:
        raise click.BadParameter(f"{' '.join(values)!r} is not a number, or numbers such as 1.5,2,3.") from None


def _with_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    for flag, text in reversed(_NUMBERS.items()):
        function = click.option(flag, metavar="X", multiple=True, callback=_numbers, help=text)(function)
    return function


@click.command("power", short_help="Find a study's size, power or detectable effect.")
@_with_numbers
@click.option("--protective", is_flag=True, help="Find the detectable ratio below 1.")
@click.option("--table", metavar="FILE", help="Also write the plans, as .docx, .xlsx, .md, .tex, .html or .csv.")
@click.option("--plot", metavar="FILE", help="Also draw them, as .png, .svg or .pdf.")
@json_option
def command(table: str | None, plot: str | None, as_json: bool, **options: Any) -> None:
    """Plan a matched study or a case series.

    Give two of the ratio, --sets and --power, and it finds the third. Any number may be a list, such as 1,2,4.

    \b
    Examples:
      clogit power --odds-ratio 1.5,2,3 --exposed 0.2 --controls 1,4 --power 0.8 --table plans.docx
      clogit power --rate-ratio 3 --at-risk 0.115 --sets 50
    """
    import clogit
    from clogit.io.export import strict_json
    from clogit.report.plots.figures import detached_axes, save_figure

    check_outputs([], ratios={"--table": table}, plots={"--plot": plot})
    plans = clogit.power(**{name: value for name, value in options.items() if value is not None})
    if table is not None:
        plans.save(table)
    if plot is not None:
        save_figure(plans.plot(detached_axes()), plot)
    if as_json:
        click.echo(strict_json(plans.to_dict()))
    else:
        advice.echo(plans.summary())
