"""`clogit meta`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    alpha_option,
    check_outputs,
    cluster_option,
    counts_option,
    family_option,
    json_option,
    label_option,
    method_option,
    read_value,
    stratum_counts_option,
    subset_option,
    threads_option,
    with_file_options,
)
from clogit.errors import DataError

_OF_FITS = ("family", "method", "subset", "counts", "stratum_counts", "cluster", "no_cluster", "threads")


@click.command("meta", short_help="Pool a variable's curve over many sites.")
@click.argument("variable")
@click.argument("files", nargs=-1, required=True)
@click.option("--formula", help="The model to fit in each site of one table.")
@click.option("--site", metavar="COLUMN", help="What tells the table's sites apart.")
@family_option
@method_option
@subset_option
@counts_option
@stratum_counts_option
@cluster_option
@click.option("--moderators", metavar="FILE", help="A table with a row for each site, and its name in a column.")
@click.option("--at", metavar="VALUES", help="The values to show, such as -15,30,p99.")
@click.option("--reference", metavar="VALUE", help="The value to compare with: a number, a percentile or minimum.")
@alpha_option
@click.option("--table", metavar="FILE", help="Also write the ratios, as .docx, .xlsx, .md, .tex, .html or .csv.")
@click.option("--curves", metavar="FILE", help="Also write the pooled curve and every site's, as .csv or .parquet.")
@click.option("--attributable", metavar="FILE", help="Also write the attributable fractions, as .csv or .parquet.")
@click.option("--plot", metavar="FILE", help="Also draw the pooled curve, as .png, .svg or .pdf.")
@label_option
@json_option
@threads_option
@with_file_options
def command(
    variable: str,
    files: tuple[str, ...],
    *,
    formula: str | None,
    site: str | None,
    moderators: str | None,
    at: str | None,
    reference: str | None,
    alpha: float,
    table: str | None,
    curves: str | None,
    attributable: str | None,
    plot: str | None,
    labels: dict[str, Any],
    as_json: bool,
    **options: Any,
) -> None:
    """Pool the curves of VARIABLE by random-effects meta-analysis.

    FILES are the fits that `clogit fit --save` wrote, each named after its site. With --formula and --site, give one
    table of all the sites instead.

    \b
    Examples:
      clogit meta temp leeds.json london.json york.json --reference minimum --plot pooled.png
      clogit meta temp lagged.csv --site city --family quasipoisson --moderators cities.csv \\
        --formula "deaths ~ crossbasis(ns(temp, df=4), lags=21, lag_knots=3) + strata(month, weekday)"
    """
    import pandas as pd

    import clogit
    from clogit.io.export import strict_json, write_table
    from clogit.report.plots.figures import detached_axes, save_figure

    if labels and table is None and plot is None:
        raise DataError("--label is for --table and --plot. Add one of them, or leave it out.")
    if as_json and (at or reference) and not (table or curves or attributable or plot):
        raise DataError("--at and --reference shape the summary and tables, and --json has the coefficients.")
    if "-" in (curves, attributable):
        raise DataError("The summary goes to standard output. Give --curves and --attributable files.")
    tables = {"--curves": curves, "--attributable": attributable}
    check_outputs([*files, moderators], tables=tables, plots={"--plot": plot}, ratios={"--table": table})
    fits = _saved(files, options) if formula is None and site is None else _fitted(files, formula, site, options)
    pooled = clogit.meta(fits, variable, moderators)
    values, base = at and list(map(read_value, at.split(","))), reference and read_value(reference)
    text = strict_json(pooled.to_dict(alpha)) if as_json else pooled.summary(alpha, at=values, reference=base)
    if attributable is not None:
        write_table(pooled.attributable_fraction(base, alpha=alpha).rename(index=str).reset_index(), attributable)
    if table is not None:
        pooled.ratios(values, base, alpha=alpha, labels=labels).save(table)
    if curves is not None:
        each = [pooled.curve(values, base, site=name, alpha=alpha) for name in (None, *pooled.sites)]
        write_table(
            pd.concat(each, keys=["pooled", *map(str, pooled.sites)], names=["site"]).reset_index("site"), curves
        )
    if plot is not None:
        save_figure(pooled.plot.dose_response(base, alpha=alpha, labels=labels, ax=detached_axes()), plot)
    if as_json:
        click.echo(text)
    else:
        advice.echo(text)


def _saved(files: tuple[str, ...], options: dict[str, Any]) -> dict[Any, Any]:
    context = click.get_current_context()
    is_given = (context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE for name in _OF_FITS)
    if any(is_given) or options["file_options"] is not None or not all(x.lower().endswith(".json") for x in files):
        raise DataError("To fit the sites of a table, give --formula and --site. Saved fits, in .json, take no model.")
    fits = {Path(file).stem: file for file in files}
    if len(fits) < len(files):
        raise DataError("Each saved fit's name is that of its site, and two are the same. Rename one.")
    return fits


def _fitted(files: tuple[str, ...], formula: str | None, site: str | None, options: dict[str, Any]) -> dict[Any, Any]:
    import clogit
    from clogit.messages import shown
    from clogit.progress import Progress
    from clogit.studies.builder import read_table

    if formula is None or site is None or len(files) > 1:
        raise DataError("--formula and --site go together, and take one table that holds all the sites.")
    rows, _ = read_table(files[0], "table", [], [site], True, options.pop("file_options"))
    if rows[site].isna().any():
        raise DataError(f"{site} is missing in some rows, so they belong to no site. Fill it in.")
    fits, groups = {}, rows.groupby(site, observed=True)
    with Progress("Fitting", "sites", len(groups)) as progress:
        for name, part in groups:
            try:
                fits[name] = clogit.fit(formula, part, **options)
            except DataError as error:
                raise DataError(f"In site {shown(name)}: {error}") from error
            progress.advance()
    return fits
