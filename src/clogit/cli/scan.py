"""clogit scan."""

import fnmatch
import re
import warnings
from pathlib import Path
from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    InputPath,
    check_outputs,
    cluster_option,
    counts_option,
    family_option,
    json_option,
    method_option,
    output_option,
    stratum_counts_option,
    subset_option,
    threads_option,
    with_file_options,
)

_existing_file = InputPath(exists=True, dir_okay=False, path_type=Path)
_FDR = 0.05


@click.command("scan", short_help="Test many exposures, one at a time.")
@click.argument("file")
@click.argument("formula")
@click.argument("columns", nargs=-1)
@click.option("--match", metavar="PATTERN", multiple=True, help="Scan the columns that match, as 'met_*'. Repeatable.")
@click.option("--exposures", type=_existing_file, help="Scan every column of a second table, or of a .npy matrix.")
@click.option("--on", metavar="COLUMN", help="The ids that join a second table to FILE.")
@click.option("--same-order", is_flag=True, help="The second table has FILE's rows, in the same order.")
@click.option("--names", type=_existing_file, help="The names of a matrix's columns, one a line.")
@click.option(
    "--test",
    type=click.Choice(["lr", "wald", "score"]),
    help="lr and wald fit each model in full; score is faster.  [default: lr; wald with clusters]",
)
@family_option
@method_option
@subset_option
@counts_option
@stratum_counts_option
@cluster_option
@click.option("--sort", is_flag=True, help="Put the smallest p-values first.")
@output_option
@click.option("--volcano", metavar="FILE", help="Also draw a volcano plot, as .png, .svg or .pdf.")
@click.option("--qq", metavar="FILE", help="Also draw a Q-Q plot.")
@json_option
@threads_option
@with_file_options
def command(
    file: str,
    formula: str,
    columns: tuple[str, ...],
    *,
    match: tuple[str, ...],
    exposures: Path | None,
    same_order: bool,
    names: Path | None,
    sort: bool,
    output: str,
    volcano: str | None,
    qq: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Add each exposure in turn to FORMULA, and write a table with a row for each.

    FORMULA holds the strata and the confounders. The exposures are COLUMNS of FILE ("-" for standard input), or are
    given by --match or --exposures.

    \b
    Examples:
      clogit scan study.csv "case ~ age + strata(set)" lead mercury cadmium
      clogit scan study.csv "case ~ age + strata(set)" --match "met_*" --sort -o results.csv
      clogit scan study.csv "case ~ age + strata(set)" --exposures assays.csv --on id
      clogit scan study.csv "case ~ strata(set)" --exposures snps.npy --test score --qq qq.png
    """
    import clogit
    from clogit.io import export
    from clogit.report.plots import figures

    chosen = _chosen_exposures(columns, match, exposures, options["on"], same_order)
    if as_json and output != "-":
        raise click.UsageError("--json prints to standard output, so it cannot be combined with --output.")
    check_outputs([file, exposures, names], tables={"--output": output}, plots={"--volcano": volcano, "--qq": qq})

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are among the notes
        result = clogit.scan(formula, file, chosen, names=_read_names(names), **options)
    for line in (*result.notes, *(f"{label}: {text}." for label, text in result.summary(_FDR).facts.items())):
        advice.echo(line, err=True)
    table = result.sort_values("p_value", kind="stable") if sort else result
    if as_json:
        click.echo(export.strict_json({"exposures": table.to_dict("records"), "notes": list(table.notes)}))
    else:
        export.write_table(table, output)
    if volcano is not None:
        figures.save_figure(result.plot_volcano(_FDR, ax=figures.detached_axes()), volcano)
    if qq is not None:
        figures.save_figure(result.plot_qq(figures.detached_axes()), qq)


def _chosen_exposures(
    columns: tuple[str, ...], match: tuple[str, ...], exposures: Path | None, on: str | None, same_order: bool
) -> Any:
    if sum(map(bool, (columns, match, exposures))) != 1:
        raise click.UsageError("Give the exposures in one way: as column names, by --match or by --exposures.")
    if exposures is None:
        if on is not None or same_order:
            raise click.UsageError("--on and --same-order describe a second table, so they need --exposures.")
        return columns or re.compile("|".join(map(fnmatch.translate, match)))
    if exposures.suffix.lower() != ".npy" and (on is not None) == same_order:
        raise click.UsageError("Say how the two files' rows correspond: either --on COLUMN or --same-order.")
    return exposures


def _read_names(path: Path | None) -> list[str] | None:
    if path is None:
        return None
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().splitlines()]
    except UnicodeError as error:
        raise click.ClickException(f"{path} is not UTF-8 text. Save it as that, with one name a line.") from error
