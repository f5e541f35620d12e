"""Choosing designs and running them."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click
from threadpoolctl import threadpool_limits

from simulation import table
from simulation.checks import Design, Row, measure
from simulation.designs import kinds


def chosen(names: tuple[str, ...] = ()) -> list[Design]:
    """The designs of the named files and those whose names start with a name, or all if there is no name."""
    every = [(kind, design) for kind, module in kinds().items() for design in module.DESIGNS]
    for name in names:
        if not any(name == kind or design.name.startswith(name) for kind, design in every):
            raise click.UsageError(f"{name!r} is no file and starts no design. The files are {', '.join(kinds())}.")
    return [design for kind, design in every if kind in names or design.name.startswith(names or "")]


def timed(design: Design, runs: int, seed: int) -> tuple[list[Row], float]:
    start = time.process_time()
    with threadpool_limits(1):
        return measure(design, runs, seed), time.process_time() - start


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--runs", type=click.IntRange(min=1), default=1000, show_default=True, help="Each design scales it.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1), default=1, show_default=True, help="Processes to run at once.")
@click.option("--write", is_flag=True, help="Put the rows in docs/levels/table.md.")
def main(names: tuple[str, ...], runs: int, seed: int, jobs: int, write: bool) -> None:
    """Simulate the size of every default test and the coverage of every default interval.

    A NAME selects a file of simulation/designs, or the designs whose names start with it. The exit status is 1 if a
    test or an interval errs over 1.5 times as often as it claims, beyond Monte Carlo error.
    """
    designs, failures = chosen(names), []
    click.echo(table.HEADER)
    with ProcessPoolExecutor(jobs) as pool:
        results = (pool.map if jobs > 1 else map)(partial(timed, runs=runs, seed=seed), designs)
        for design, (rows, seconds) in zip(designs, results, strict=True):
            click.echo("\n".join(map(table.line, rows)))
            click.echo(f"{design.name} took {seconds:.1f} s of processor time.", err=True)
            failures += [f"{row.design} ({row.check})" for row in rows if "FAILS" in row.verdict]
            if write:
                table.write({design.name: rows})
    if failures:
        raise click.ClickException(f"These do not hold their level: {'; '.join(failures)}.")
