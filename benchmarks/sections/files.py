"""Fits from CSV and Parquet files, beside pyarrow's readers."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet
from tables import Figure, figure_table
from timing import seconds
from workloads import WORKLOADS, Workload, fit_seconds

from clogit.io.frames import open_table
from clogit.threads import thread_count


def files():
    data, terms = workload = WORKLOADS["sets"]()
    short, rng = data.round(4), np.random.default_rng(0)
    texts = short.assign(s="id-" + short.s.astype(str), x10=rng.choice(["never", "former", "current"], len(data)))
    gaps = short.assign(**{name: short[name].mask(rng.random(len(data)) < 0.01) for name in ("x1", "x2", "x3")})

    def as_csv(frame, **style):
        return partial(pl.from_pandas(frame).write_csv, **style)

    semicolons = partial(
        pyarrow.csv.read_csv,
        parse_options=pyarrow.csv.ParseOptions(delimiter=";"),
        convert_options=pyarrow.csv.ConvertOptions(decimal_point=","),
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "study")
        for what, write, read in (
            ("CSV of four decimals", as_csv(short), pyarrow.csv.read_csv),
            ("CSV of 17 digits", as_csv(data), pyarrow.csv.read_csv),
            ("CSV with quoted labels and a factor", as_csv(texts, quote_style="non_numeric"), pyarrow.csv.read_csv),
            ("CSV with missing values", as_csv(gaps, null_value="NA"), pyarrow.csv.read_csv),
            ("CSV with decimal commas", as_csv(short, separator=";", decimal_comma=True), semicolons),
            ("Parquet file", data.to_parquet, pyarrow.parquet.read_table),
            ("Parquet file with text labels and a factor", texts.to_parquet, pyarrow.parquet.read_table),
        ):
            write(path)
            least = seconds(partial(read, path)) + fit_seconds(Workload(read(path).to_pandas(), terms))
            taken = fit_seconds(workload._replace(data=path))
            yield Figure(f"a fit of a million-row {what}", taken / least, "x pyarrow's read and a frame's fit")
        genotypes = pd.DataFrame(rng.integers(3, size=(10_000, 5_000), dtype=np.int8)).add_prefix("g")
        as_csv(genotypes)(path)
        taken = seconds(lambda: open_table(path, None, threads=thread_count(None)), 3)
        yield Figure("reading a CSV of 10,000 rows and 5,000 integer columns", taken, "s")


def measure(peers):
    return figure_table(files())
