"""The one rule by which everything is timed. timing.R follows it for R."""

import subprocess
import time
import tracemalloc

BUDGET = 2.0  # seconds


def best_time(call, budget=BUDGET):
    """The least wall-clock time of as many calls as start within `budget` seconds, and the last result."""
    best, started = float("inf"), time.perf_counter()
    while True:
        before = time.perf_counter()
        result = call()
        now = time.perf_counter()
        best = min(best, now - before)
        if now - started > budget:
            return best, result
        del result


def timed(call, budget=BUDGET):
    """`best_time`, after a call that loads or compiles the kernels."""
    call()
    return best_time(call, budget)


def seconds(call, budget=BUDGET):
    return timed(call, budget)[0]


def process(*command, **options):
    """A call that runs a whole process."""
    return lambda: subprocess.run(command, check=True, capture_output=True, **options)


def peak_bytes(call):
    """The most memory that the call holds at once, in Python's objects and NumPy's arrays."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
