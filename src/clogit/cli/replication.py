"""`clogit replication`."""

from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    check_outputs,
    cluster_option,
    counts_option,
    json_option,
    stratum_counts_option,
    subset_option,
    threads_option,
    with_file_options,
)


def _numbers(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[float]:
    try:
        return [float(part) for value in values for part in value.split(",")]
    except ValueError:
        raise click.BadParameter(f"{' '.join(values)!r} is not a list of numbers such as 1,2,10,1e6.") from None


@click.command("replication", short_help="Show how repeating each row moves the estimates.")
@click.argument("file")
@click.argument("formula")
@click.option(
    "-R",
    "--replications",
    metavar="R,R,...",
    multiple=True,
    callback=_numbers,
    help="Times that each row is repeated.  [default: nine values from 1 to 1000]",
)
@subset_option
@counts_option
@stratum_counts_option
@cluster_option
@click.option("--plot", metavar="FILE", help="Also draw the path, as .png, .svg or .pdf.")
@click.option("--table", metavar="FILE", help="Also write the estimates, as .csv, .tsv or .parquet.")
@json_option
@threads_option
@with_file_options
def command(
    file: str,
    formula: str,
    replications: list[float],
    plot: str | None,
    table: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Show how repeating each row R times moves the estimates.

    They move from the conditional estimates to the biased unconditional ones, as they do when sampling weights are
    treated as counts. FILE may be - for standard input.

    \b
    Example:
      clogit replication infert.csv "case ~ induced + strata(stratum)" -R 1,2,10,1e6 --plot path.png
    """
    from clogit.io import export
    from clogit.replication.path import replication_path
    from clogit.report.plots import figures

    check_outputs([file], tables={"--table": table}, plots={"--plot": plot}, as_json=as_json)
    if replications:
        options["replications"] = replications
    path = replication_path(formula, file, **options)
    if plot is not None:
        figures.save_figure(path.plot(figures.detached_axes()), plot)
    if table is not None:
        export.write_table(path.tidy(), table)
    if as_json:
        click.echo(export.strict_json(path.to_dict()))
    else:
        advice.echo(path.summary(), err=table == "-")
