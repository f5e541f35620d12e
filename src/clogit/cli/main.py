"""The command's entry point: its subcommands, and errors as one message."""

import atexit
import gc
import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from clogit.cli.advice import with_flags
from clogit.errors import ConvergenceError, DataError, MissingExtraError, SeparationWarning, StudyWarning

COMMANDS = (
    "fit",
    "exact",
    "describe",
    "meta",
    "power",
    "path",
    "scan",
    "replication",
    "reproduce",
    "case-crossover",
    "nested-case-control",
    "case-series",
    "add-lags",
    "from-wide",
    "from-pairs",
)


class Commands(click.Group):
    """Finds each subcommand as `command` in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"clogit.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                for category in (SeparationWarning, StudyWarning):  # each command prints these among its notes
                    warnings.simplefilter("ignore", category)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left
        except (DataError, ConvergenceError, MissingExtraError, OSError) as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
            raise click.ClickException(with_flags(str(error), command)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="clogit")
def main() -> None:
    """Exact conditional logistic regression at any stratum size.

    \b
    Example:
      clogit fit study.csv "case ~ dose + C(smoking) + strata(set)"
    """


def run() -> None:
    """The installed command."""
    # Collecting garbage among the libraries' objects would take a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Redirected text is UTF-8, like our files: Windows would choose a code page that lacks most characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    # On Windows click would expand --match "met_*" against file names, since it cannot see the quotes.
    main(windows_expand_args=False)
