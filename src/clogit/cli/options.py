"""What the commands share: their flags, and the check of every file that they will write, before a long run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import click

from clogit.errors import DataError
from clogit.families import FOLDERS
from clogit.io.paths import PARQUET_SUFFIXES, local_path

# NAME ends at the first "=" that is outside parentheses, so bs(x, df=4)=Dose is read as meant.
_NAME_AND_TEXT = re.compile(r"((?:[^=(]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))+)=(.+)", re.DOTALL)


def column_or_number(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | int | None:
    return int(value) if value is not None and value.isdecimal() else value


def _by_name(values: tuple[str, ...], form: str, what: str) -> dict[str, str]:
    texts = {}
    for value in values:
        if not (found := _NAME_AND_TEXT.fullmatch(value)):
            raise click.BadParameter(f"{value!r} is not {form}.")
        if (name := found[1].strip()) in texts:
            raise click.BadParameter(f"{name} is given two {what}.")
        texts[name] = found[2].strip()
    return texts


def _labels(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    return _by_name(values, "NAME=TEXT, such as est=Oestrogen", "labels")


def _signs(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    return _by_name(values, "TERM=SIGN, such as price=negative", "signs") or None


def read_value(text: str) -> Any:
    """A number, true or false if the text spells one."""
    for read in (int, float, {"true": True, "false": False}.__getitem__):
        with suppress(ValueError, KeyError):
            return read(text.strip().lower())
    return text.strip()


def _values(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Any] | None:
    texts = _by_name(values, f"{parameter.metavar}, such as temp=20", "values")
    if parameter.name == "at":
        return {name: list(map(read_value, text.split(","))) for name, text in texts.items()} or None
    return {name: read_value(text) for name, text in texts.items()} or None


def _effect_option(flag: str, metavar: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(flag, metavar=metavar, multiple=True, callback=_values, help=f"{text} Repeatable.")


per_option = _effect_option("--per", "NAME=STEP", "The step for a straight line's effect, such as o3=10 or o3=IQR.")
reference_option = _effect_option(
    "--reference", "NAME=VALUE", "The value to compare with: a number, a level, a percentile or minimum."
)
_at_option = _effect_option("--at", "NAME=VALUES", "The values at which to show a variable, such as temp=-15,30,p99.")


def with_effect_options(function: Callable[..., Any]) -> Callable[..., Any]:
    return _at_option(reference_option(per_option(function)))


_SURVEY_OPTIONS = (
    click.option("--survey-weights", metavar="COLUMN", help="Overall sampling weights."),
    click.option(
        "--stratum-weights", metavar="COLUMN|N", callback=column_or_number, help="A survey's weights of strata."
    ),
    click.option("--psu", metavar="COLUMN", help="A survey's primary sampling units.  [default: the strata]"),
    click.option("--design-strata", metavar="COLUMN", help="A survey's design strata."),
)


def with_survey_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SURVEY_OPTIONS):
        function = option(function)
    return function


def survey_of(options: dict[str, Any]) -> Any:
    """Take the flags of `with_survey_options` out of `options`, and return their `Survey` or None."""
    from clogit.sample.options import Survey

    weights, *design = (options.pop(name) for name in ("survey_weights", "stratum_weights", "psu", "design_strata"))
    if weights is None and design != [None] * 3:
        raise DataError(
            "--stratum-weights, --psu and --design-strata describe a survey, so they need --survey-weights. "
            "Without weights, use --cluster."
        )
    return None if weights is None else Survey(weights, *design)


label_option = click.option(
    "--label",
    "labels",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_labels,
    help="What to call a variable, a term or a level, such as sex[F]=Female. Repeatable.",
)
lognormal_option = click.option(
    "--lognormal",
    metavar="TERM=SIGN",
    multiple=True,
    callback=_signs,
    help="A random coefficient that is positive, or negative, in every group. Repeatable.",
)
method_option = click.option(
    "--method",
    type=click.Choice(["conditional", "firth", "unconditional"]),
    default="conditional",
    show_default=True,
    help="The likelihood to maximise.",
)
family_option = click.option(
    "--family", type=click.Choice(list(FOLDERS)), default="logit", show_default=True, help="The model of the outcome."
)


def with_clusters(help: str | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add --no-cluster and, given its `help`, --cluster. The command's function gets them as one `cluster`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def gather(*args: Any, no_cluster: bool, cluster: str | None = None, **kwargs: Any) -> Any:
            if no_cluster and cluster is not None:
                raise click.UsageError("Give --cluster or --no-cluster, not both.")
            return function(*args, cluster=False if no_cluster else cluster, **kwargs)

        click.option("--no-cluster", is_flag=True, help="Treat counts, or case-crossover strata, as independent.")(
            gather
        )
        return gather if help is None else click.option("--cluster", metavar="COLUMN", help=help)(gather)

    return decorate


cluster_option = with_clusters("Clusters, for sandwich standard errors. Counts are clustered by default.")
alpha_option = click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="One minus the confidence level.",
)
subset_option = click.option(
    "--subset", metavar="CONDITION", help="Use only the rows where this holds, as 'age >= 18'."
)
counts_option = click.option(
    "--counts", metavar="COLUMN|N", callback=column_or_number, help="Individuals that each row stands for."
)
stratum_counts_option = click.option(
    "--stratum-counts", metavar="COLUMN|N", callback=column_or_number, help="Times that each whole stratum occurred."
)
threads_option = click.option("--threads", type=click.IntRange(min=1), help="Threads to use.  [default: all cores]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print strict JSON in place of the text.")


FLAGS: dict[str, dict[str, Any]] = {
    "decimal": {"type": click.Choice([".", ","]), "help": "Decimal mark, where the file leaves it in doubt."},
    "missing": {"metavar": "TEXT", "multiple": True, "help": "Another spelling of missing, such as -99. Repeatable."},
    "not_missing": {"metavar": "TEXT", "multiple": True, "help": "A spelling, such as NA, that is ordinary text."},
    "letter_case": {"type": click.Choice(["merge", "keep"]), "help": "Whether 'Male' and 'male' are one level."},
    "delimiter": {"metavar": "CHAR", "help": "Character between fields, or 'tab'."},
    "encoding": {"metavar": "NAME", "help": "Encoding, if not UTF-8, UTF-16 or Windows-1252."},
    "sheet": {"metavar": "NAME", "help": "Sheet, or R data frame, by name or by position from 1."},
    "value_labels": {
        "type": click.Choice(["codes", "text"]),
        "help": "Read labelled Stata and SPSS columns as numbers or as factors.",
    },
    "time_zone": {"metavar": "NAME", "help": "Zone of the times in an R file that name none."},
}


class InputPath(click.Path):
    """A path that click checks where the readers will look for it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(value if value == "-" else str(local_path(value)), param, ctx)


def with_file_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command's function, which gets them as one `file_options`: None if no flag is given.

    Put it below `@click.command`, among the options.
    """

    @wraps(function)
    def gather(*args: Any, **kwargs: Any) -> Any:
        from clogit.io.file_options import FileOptions

        given = {name: value for name in FLAGS if (value := kwargs.pop(f"file_{name}")) not in (None, ())}
        return function(*args, file_options=FileOptions(**given) if given else None, **kwargs)

    for name, settings in reversed(FLAGS.items()):
        click.option(f"--{name.replace('_', '-')}", f"file_{name}", **settings)(gather)
    return gather


Paths = Mapping[str, str | None]
_NONE: Paths = {}

output_option = click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="Where to write: .csv, .tsv (either with .gz) or .parquet.  [default: standard output]",
)


def check_outputs(
    inputs: Iterable[str | Path | None],
    *,
    tables: Paths = _NONE,
    plots: Paths = _NONE,
    ratios: Paths = _NONE,
    reports: Paths = _NONE,
    fits: Paths = _NONE,
    as_json: bool = False,
) -> None:
    """Refuse what cannot be written, or would destroy something. Each kind of output maps flags to their paths."""
    from clogit.io.export import table_format
    from clogit.io.fit_file import check_fit_path
    from clogit.report.documents import document_format
    from clogit.report.plots.figures import figure_format
    from clogit.report.tables import page_format

    printing = ["--json"] * as_json + [flag for flag, path in tables.items() if path == "-"]
    if len(printing) > 1:
        raise DataError(
            f"{' and '.join(printing)} both write to standard output. Choose one, or give {printing[-1]} a file."
        )
    sources = ["/dev/stdin" if source == "-" else source for source in inputs if source is not None]
    written: dict[str, str] = {}
    kinds = (tables, table_format), (plots, figure_format), (ratios, document_format), (reports, page_format)
    for paths, check_format in (*kinds, (fits, check_fit_path)):
        for flag, path in paths.items():
            if path is None or flag in printing:
                continue
            _check_place(flag, path, sources)
            check_format(path)
            if (other := written.setdefault(os.path.normcase(local_path(path).resolve()), flag)) != flag:
                raise DataError(f"{other} and {flag} name the same file, {path}. Give each its own.")


def _check_place(flag: str, path: str, sources: Iterable[str | Path]) -> None:
    if path == "-":
        raise DataError(f"{flag} cannot go to standard output. Give it a file.")
    target = local_path(path)
    if target.is_dir():
        raise DataError(f"{flag} needs the name of a file, but {path or '.'} is a folder.")
    if target.exists() and not target.is_file():  # a pipe or a device
        return
    target = target.resolve()
    for source in sources:
        if _is_same(target, local_path(source)):
            raise DataError(f"Writing to {path} would overwrite the input {source}. Choose another output file.")
        # In a folder of Parquet files, one more would be read as data the next time.
        if target.suffix.lower() in PARQUET_SUFFIXES and any(_is_same(up, local_path(source)) for up in target.parents):
            raise DataError(f"Writing to {path} would change the input folder {source}. Choose a file outside it.")
    if not target.parent.is_dir():
        raise DataError(f"Cannot write to {path}: there is no folder {target.parent}. Create it first.")
    for place in filter(Path.exists, (target, target.parent)):
        if not os.access(place, os.W_OK):
            raise DataError(f"Cannot write to {path}: {place} is read-only. Choose another output file.")


def _is_same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)
