"""Other programs, each timed in a process of its own so that it can be stopped."""

import multiprocessing
import shutil
import subprocess
import warnings
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow.csv import write_csv
from timing import BUDGET, best_time

AGREEMENT = 1e-3  # in standard errors. Peers stop on the log-likelihood's relative change, well short of rounding.


class Timing(NamedTuple):
    """`status` is "done", "stopped", "failed" or "not installed". A stopped peer has the limit as `seconds`."""

    name: str
    status: str
    seconds: float = np.nan
    values: np.ndarray | None = None

    def cell(self, ours):
        ratio = self.seconds / ours
        if self.status == "done":
            return f"{self.seconds:.3g} ({ratio:,.{int(ratio < 10)}f}x)"
        return f"stopped (> {ratio:,.0f}x)" if self.status == "stopped" else self.status

    def is_slower(self, seconds):
        """None if that is not known."""
        return True if self.seconds >= seconds else False if self.status == "done" else None

    def gap(self, values, errors):
        """The largest difference from our values, in these standard errors. NaN if the peer gave none."""
        if self.values is None:
            return np.nan
        return np.max(np.abs(self.values.reshape(np.shape(values)) - np.asarray(values)) / np.asarray(errors))

    def agreeing(self, values, errors, tolerance=AGREEMENT):
        """The same timing. The run ends if the peer's values are not ours."""
        if self.values is not None and not (gap := self.gap(values, errors)) < tolerance:
            raise SystemExit(f"{self.name} disagrees by {gap:.1e} standard errors: {self.values} for {values}")
        return self


def _finished(name, seconds, values):
    values = np.ravel(np.asarray(values, float))
    return Timing(name, "done", seconds, values) if np.isfinite(values).all() else Timing(name, "failed")


def _module(package):
    return package.partition("-")[0]


def _serve(package, call, warm_up, connection):
    warnings.simplefilter("ignore")
    import_module(_module(package))
    if warm_up is not None:
        warm_up()
    connection.send("ready")
    connection.send(best_time(call))


class Peers:
    """A peer is stopped `limit` seconds after it has loaded its data. `versions` names those that have run."""

    def __init__(self, rscripts, limit):
        self.rscripts, self.limit, self.versions = rscripts, limit, {}

    def python(self, package, call, warm_up=None, limit=None):
        """`call` returns the numbers to compare. It and `warm_up`, which is not timed, must be able to be pickled."""
        if find_spec(_module(package)) is None:
            return Timing(package, "not installed")
        self.versions[package], limit = version(package), limit or self.limit
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_serve, args=(package, call, warm_up, theirs))
        worker.start()
        theirs.close()
        try:
            ours.recv()
            return _finished(package, *ours.recv()) if ours.poll(limit) else Timing(package, "stopped", limit)
        except EOFError:
            return Timing(package, "failed")
        finally:
            worker.kill()
            worker.join()

    def r(self, package, call, data, setup="", limit=None):
        """`call` is R code whose value is the numbers to compare. It and `setup`, which is not timed, read `data`."""
        name, limit = f"R's {package}", limit or self.limit
        ask = f"cat(format(packageVersion('{package}')))"
        for rscript in filter(shutil.which, self.rscripts):
            if not (found := subprocess.run([rscript, "-e", ask], capture_output=True, text=True)).returncode:
                break
        else:
            return Timing(name, "not installed")
        self.versions[name] = found.stdout
        with TemporaryDirectory() as folder:
            files = [Path(folder, file) for file in ("data.csv", "setup.R", "call.R")]
            write_csv(pa.Table.from_pandas(data, preserve_index=False), files[0])
            files[1].write_text(setup)
            files[2].write_text(call)
            command = [rscript, Path(__file__).with_name("timing.R"), package, *files, str(BUDGET)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                try:
                    process.stdout.readline()
                    printed = process.communicate(timeout=limit)[0]
                except subprocess.TimeoutExpired:
                    return Timing(name, "stopped", limit)
                finally:
                    process.kill()
        if process.returncode:
            return Timing(name, "failed")
        seconds, *values = map(float, printed.splitlines()[-1].replace("NA", "nan").split())
        return _finished(name, seconds, values)

    def fixest(self, call, data):
        """On all cores, and without its notes."""
        return self.r("fixest", call, data, "setFixest_nthreads(0); setFixest_notes(FALSE)")
