"""`clogit describe`."""

from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    alpha_option,
    check_outputs,
    cluster_option,
    counts_option,
    json_option,
    label_option,
    per_option,
    reference_option,
    stratum_counts_option,
    subset_option,
    survey_of,
    threads_option,
    with_file_options,
    with_survey_options,
)


@click.command("describe", short_help="Describe the cases and the controls, as in Table 1.")
@click.argument("file")
@click.argument("formula")
@click.option(
    "--family",
    type=click.Choice(["logit", "poisson", "quasipoisson"]),
    default="logit",
    show_default=True,
    help="The model of the outcome.",
)
@subset_option
@counts_option
@stratum_counts_option
@cluster_option
@with_survey_options
@alpha_option
@reference_option
@per_option
@label_option
@click.option("--table", metavar="FILE", help="Also write the table, as .docx, .xlsx, .md, .tex, .html or .csv.")
@json_option
@threads_option
@with_file_options
def command(file: str, formula: str, table: str | None, as_json: bool, **options: Any) -> None:
    """Describe the cases and the controls by each variable of FORMULA, with its crude odds ratio.

    \b
    Example:
      clogit describe study.csv "case ~ age + smoker + strata(set)" --label "smoker[1]=Ever" --table table1.docx
    """
    import clogit
    from clogit.io.export import strict_json

    survey = survey_of(options)
    check_outputs([file], ratios={"--table": table})
    described = clogit.describe(formula, file, survey=survey, **options)
    if table is not None:
        described.save(table)
    if as_json:
        click.echo(strict_json({"rows": described.tidy().to_dict("records"), "footnote": described.footnote}))
    else:
        advice.echo(described)
