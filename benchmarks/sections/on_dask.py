"""A fit from Parquet on worker processes with a memory limit, checked against the true coefficients.

The data takes 4 GB of a temporary folder.
"""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tables import table
from timing import best_time
from workloads import coefficients

import clogit
from clogit.distributed.parquet import open_parquet
from clogit.distributed.tasks import local_cluster
from clogit.families import family_named
from clogit.sample.options import Options

ROWS, COLUMNS, SET_SIZE = 50_000_000, 10, 5
WORKERS, MEMORY_LIMIT = 2, "2GB"
FILE_ROWS = 500_000
MOST_ERRORS = 5  # an estimate this many standard errors from the truth fails the check


def write_study(folder, rows, beta, shuffled):
    """Matched sets of one case and four controls. If `shuffled`, no two rows of a set are in one file."""
    files, sets = math.ceil(rows / FILE_ROWS), rows // SET_SIZE
    rng = np.random.default_rng(0)
    # In a random order that interleaves the files, so that every file's labels span the whole range.
    labels = rng.permutation(sets) if shuffled else np.arange(sets)
    batches = np.array_split(labels, max(files // SET_SIZE, 1) if shuffled else files)
    for number, batch in enumerate(batches):
        frame = clogit.simulate.matched_sets(len(batch), 1, SET_SIZE - 1, beta=beta, seed=rng)
        frame["stratum"] = np.repeat(batch, SET_SIZE)
        parts = [frame[k::SET_SIZE].sample(frac=1, random_state=rng) for k in range(SET_SIZE)] if shuffled else [frame]
        for k, part in enumerate(parts):
            part.to_parquet(folder / f"part-{k}-{number:05}.parquet", index=False, use_dictionary=False)


def peak_memory(dask_worker):
    """The worker's greatest resident size in bytes, as Dask samples it twice a second."""
    return max(dask_worker.monitor.quantities["memory"])


def fit_on_workers(folder):
    formula = f"y ~ {' + '.join(f'x{j + 1}' for j in range(COLUMNS))} + strata(stratum)"
    with local_cluster(WORKERS, MEMORY_LIMIT) as client:
        first_workers = set(client.nthreads())
        fit = clogit.fit(formula, open_parquet(folder, formula, Options(family_named("logit"))))
        peaks = client.run(peak_memory)
    return fit, max(peaks.values()), len(first_workers - set(peaks))


def row(what, shuffled):
    beta = coefficients(COLUMNS)
    with TemporaryDirectory(prefix="clogit-benchmark-") as folder:
        write_study(Path(folder), ROWS, beta, shuffled)
        seconds, (fit, peak, restarts) = best_time(lambda: fit_on_workers(folder), 0)
    if fit.sample.informative_strata != ROWS // SET_SIZE or not (abs(fit.params - beta) < MOST_ERRORS * fit.bse).all():
        raise SystemExit("The fit does not match the data that was written.")
    return [what, f"{seconds:.1f}", f"{peak / 1e9:.2f} GB" + (f", with {restarts} restarted" if restarts else "")]


def measure(peers):
    clogit.fit("y ~ x1 + strata(stratum)", clogit.simulate.matched_sets(1000))  # kernels compile once for a machine
    rows = [row("sorted by stratum", False), row("scattered over the files", True)]
    return table(["rows", "seconds", "a worker's peak memory"], rows)
