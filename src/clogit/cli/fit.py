"""`clogit fit`, on this machine or on Dask workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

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
    lognormal_option,
    method_option,
    stratum_counts_option,
    subset_option,
    survey_of,
    threads_option,
    with_effect_options,
    with_file_options,
    with_survey_options,
)
from clogit.errors import DataError, import_extra
from clogit.families import family_named

if TYPE_CHECKING:
    from clogit.report.result import FitResult


_OPTIONS = (
    click.option("--scheduler", metavar="ADDRESS", help="Fit a Parquet file or folder on this Dask cluster."),
    click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Or on N processes on this machine."),
    click.option("--memory-limit", metavar="SIZE", help="For each of --workers, such as 4GB.  [default: equal shares]"),
)


def with_cluster_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def fit_file(
    formula: str, file: str, *, scheduler: str | None, workers: int | None, memory_limit: str | None, **options: Any
) -> FitResult:
    """`clogit.fit`, on workers if the flags ask for them."""
    import clogit

    if memory_limit is not None and workers is None:
        raise DataError("--memory-limit is for the processes that --workers starts. Add --workers, or leave it out.")
    if scheduler is None and workers is None:
        return clogit.fit(formula, file, **options)
    if scheduler is not None and workers is not None:
        raise DataError("--scheduler joins a cluster and --workers starts one. Give only one of them.")
    if options["file_options"] is not None:
        raise DataError(
            "Workers read Parquet as it is stored, so flags such as --missing do not apply. Leave them out."
        )
    return _fit_on_workers(formula, file, scheduler, workers, memory_limit, options)


def _fit_on_workers(
    formula: str, file: str, scheduler: str | None, workers: int | None, memory: str | None, options: dict[str, Any]
) -> FitResult:
    import clogit

    distributed = import_extra("distributed", "dask", "Fitting on workers")
    from clogit.distributed.parquet import open_parquet
    from clogit.distributed.tasks import OUT_OF_MEMORY, connect, local_cluster
    from clogit.sample.options import Options

    try:
        weighting = {name: options[name] for name in ("subset", "counts", "stratum_counts", "cluster")}
        data = open_parquet(file, formula, Options(family_named(options["family"]), **weighting))
        cluster = (
            connect(scheduler or "") if workers is None else local_cluster(workers, memory, options.pop("threads"))
        )
        with cluster as client:
            if not client.nthreads():
                click.echo("The cluster has no workers yet. Waiting for one to join.", err=True)
            return clogit.fit(formula, data, **options)
    except distributed.KilledWorker as error:
        raise DataError(OUT_OF_MEMORY) from error


_WEIGHTS_ARE_AMBIGUOUS = (
    '"Weight" means three different models, so say which you have:\n'
    "  --counts          a row stands for that many individuals in its stratum\n"
    "  --stratum-counts  the whole stratum occurred that many times\n"
    "  --survey-weights  sampling weights; treated as counts they bias the estimate"
)


@click.command("fit", short_help="Fit a model, and print its summary.")
@click.argument("file")
@click.argument("formula")
@family_option
@method_option
@subset_option
@counts_option
@stratum_counts_option
@cluster_option
@with_survey_options
@click.option("--weights", hidden=True)
@click.option(
    "--study",
    type=click.Choice(["matched", "nested", "case-crossover", "choice", "panel", "stratified"]),
    help="Whose words the output uses.  [default: from the data]",
)
@lognormal_option
@click.option(
    "--reml/--no-reml",
    default=None,
    help="Restricted likelihood for the variances of random terms. It is the default below 50 groups.",
)
@click.option("--classes", type=int, metavar="N", help="Fit this many latent classes of the terms in the bracket.")
@click.option("--membership", metavar="TERMS", help='The traits that predict the classes, such as "age + sex".')
@alpha_option
@click.option(
    "--intervals",
    type=click.Choice(["wald", "profile"]),
    help="The kind of interval.  [default: wald; profile for firth]",
)
@click.option("--terms", multiple=True, metavar="NAME", help="Show only this variable or term. It can be repeated.")
@click.option("--ratios/--no-ratios", default=True, help="Show odds or rate ratios, or only the coefficients.")
@click.option("--report", metavar="PAGE.html", help="Also write a self-contained report.")
@click.option("--table", metavar="FILE", help="Also write the ratios, as .docx, .xlsx, .md, .tex, .html or .csv.")
@click.option("--save", metavar="FIT.json", help="Also save the fit, for clogit.load.")
@with_effect_options
@label_option
@json_option
@threads_option
@with_cluster_options
@with_file_options
def command(
    file: str,
    formula: str,
    *,
    weights: str | None,
    alpha: float,
    intervals: Any,
    terms: tuple[str, ...],
    ratios: bool,
    report: str | None,
    table: str | None,
    save: str | None,
    labels: dict[str, str],
    as_json: bool,
    **options: Any,
) -> None:
    """Fit FORMULA to FILE ("-" for standard input) and print the summary.

    \b
    Examples:
      clogit fit study.csv "case ~ dose + C(smoking) + strata(set)"
      clogit fit panel.dta "union ~ married + strata(id)" --cluster id --report study.html
      clogit fit panel.dta "union ~ married + C(year) + strata(id)" --terms married --no-ratios
      clogit fit days.csv "deaths ~ ns(temp, df=4) + o3 + strata(month)" --family poisson --at temp=p99 --per o3=10
      clogit fit register/ "case ~ pm25 + strata(id)" --workers 4 --memory-limit 8GB
      clogit fit steps.csv "case ~ forest + (forest | animal) + strata(animal, step)"
      clogit fit tasks.csv "chosen ~ (price + size | person) + strata(person, task)" --classes 3 --membership age
    """
    from clogit.io.export import strict_json

    if weights is not None:
        raise DataError(_WEIGHTS_ARE_AMBIGUOUS)
    options["survey"] = survey_of(options)
    if labels and report is None and table is None:
        raise DataError("--label is for --report and --table. Add one of them, or leave it out.")
    if as_json and (terms or not ratios):
        raise DataError(
            "--terms and --no-ratios shape the printed summary, which --json replaces. Leave out one of them."
        )
    where = {name: options.pop(name) for name in ("at", "reference", "per")}
    if as_json and any(where.values()) and report is None and table is None:
        raise DataError(
            "--at, --reference and --per shape the summary and tables, and --json has the coefficients. Leave out "
            "one of them."
        )
    check_outputs([file], reports={"--report": report}, ratios={"--table": table}, fits={"--save": save})
    fit = fit_file(formula, file, **options)
    if as_json:
        text = strict_json(fit.to_dict(alpha, intervals))
        for note in fit.notes:
            advice.echo(note, err=True)
    else:
        text = advice.with_flags(
            str(fit.summary(alpha, intervals, terms=terms or None, ratios=ratios, **where)), command
        )
    if report is not None:
        fit.report(report, alpha, intervals, labels=labels, **where)
    if table is not None:
        tabulate = fit.rate_ratios if fit.model.supports("rate_ratios") else fit.odds_ratios
        tabulate(alpha, intervals, labels=labels, **where).save(table)
    if save is not None:
        fit.save(save)
    click.echo(text)
