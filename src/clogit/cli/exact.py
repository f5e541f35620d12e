"""`clogit exact`."""

from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    alpha_option,
    counts_option,
    json_option,
    stratum_counts_option,
    subset_option,
    threads_option,
    with_clusters,
    with_file_options,
)


@click.command("exact", short_help="Exact test, estimate and interval for one coefficient.")
@click.argument("file")
@click.argument("formula")
@click.argument("term", required=False)
@click.option("--term", "flagged_term", metavar="TERM", help="The same as the TERM argument.")
@alpha_option
@subset_option
@counts_option
@stratum_counts_option
@with_clusters(None)
@threads_option
@json_option
@with_file_options
def command(
    file: str, formula: str, term: str | None, flagged_term: str | None, alpha: float, as_json: bool, **options: Any
) -> None:
    """Exact test, estimate and interval for one coefficient.

    TERM is the coefficient; it may be left out if FORMULA has only one. The others are conditioned out, so every
    covariate must be discrete. FILE may be - for standard input.

    \b
    Example:
      clogit exact infert.csv "case ~ induced + spontaneous + strata(stratum)" induced
    """
    if term is not None and flagged_term is not None:
        raise click.UsageError("Give the term once: as TERM or with --term.")

    from clogit.exact_inference.exact import exact
    from clogit.io.export import strict_json

    result = exact(formula, file, flagged_term if term is None else term, **options)
    if as_json:
        click.echo(strict_json(result.to_dict(alpha)))
    else:
        advice.echo(result.summary(alpha))
