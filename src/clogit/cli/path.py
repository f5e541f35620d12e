"""clogit path."""

from typing import Any

import click

from clogit.cli import advice
from clogit.cli.options import (
    check_outputs,
    counts_option,
    json_option,
    stratum_counts_option,
    subset_option,
    threads_option,
    with_clusters,
    with_file_options,
)


@click.command("path", short_help="Fit the lasso, ridge or elastic net.")
@click.argument("file")
@click.argument("formula")
@click.option("--l1-ratio", type=click.FloatRange(0, 1), default=1.0, show_default=True, help="1 is lasso, 0 is ridge.")
@click.option("--unpenalized", metavar="TERM", multiple=True, help="A confounder that is never shrunk. Repeatable.")
@click.option("--standardize/--no-standardize", default=True, help="Scale by the spread within strata.  [default: on]")
@click.option("--alpha", "alphas", type=float, multiple=True, help="A penalty, in place of automatic ones. Repeatable.")
@click.option("--n-alphas", type=int, help="How many automatic penalties.  [default: 100]")
@click.option("--min-alpha-ratio", type=float, help="The smallest automatic penalty over the largest.")
@click.option("--cv", type=click.IntRange(min=2), metavar="FOLDS", help="Choose a penalty by cross-validation.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Decides the folds.")
@with_clusters("Clusters, whose strata share a fold.")
@subset_option
@counts_option
@stratum_counts_option
@click.option("--output", "-o", metavar="FILE", help="Also write every non-zero coefficient: alpha, term, estimate.")
@click.option("--plot", metavar="FILE", help="Also draw the path, as .png, .svg or .pdf.")
@click.option("--cv-plot", metavar="FILE", help="Also draw the cross-validation curve.")
@json_option
@threads_option
@with_file_options
def command(
    file: str,
    formula: str,
    *,
    alphas: tuple[float, ...],
    output: str | None,
    plot: str | None,
    cv_plot: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit the lasso, ridge or elastic net to FILE ("-" for standard input), over a range of penalties.

    \b
    Examples:
      clogit path study.csv "case ~ . + strata(set)" --unpenalized age --cv 10
      clogit path study.csv "case ~ . - id + strata(set)" --l1-ratio 0.5 -o path.csv --plot path.png
    """
    from clogit.io import export
    from clogit.penalized.path import penalized_path
    from clogit.report.plots import figures

    if options["cv"] is None and (cv_plot is not None or options["cluster"]):
        raise click.UsageError("--cv-plot and --cluster belong to cross-validation, so they need --cv.")
    check_outputs([file], tables={"--output": output}, plots={"--plot": plot, "--cv-plot": cv_plot}, as_json=as_json)
    path = penalized_path(formula, file, alphas=alphas or None, **options)
    if as_json:
        click.echo(export.strict_json(path.to_dict()))
    else:
        advice.echo(path.summary(), err=output == "-")
    if output is not None:
        export.write_table(path.tidy(), output)
    if plot is not None:
        figures.save_figure(path.plot_path(figures.detached_axes()), plot)
    if cv_plot is not None:
        figures.save_figure(path.plot_cv(figures.detached_axes()), cv_plot)
