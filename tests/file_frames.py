"""A file's columns as pandas frames, which are easier to compare."""

from types import SimpleNamespace

import pandas as pd

from clogit.io.files import reader


def read_file(source, **request):
    table = reader.read_file(source, **request)

    def frame(columns):
        return pd.DataFrame({name: column.to_pandas() for name, column in columns.items()}, pd.RangeIndex(table.rows))

    return SimpleNamespace(values=frame(table.values), labels=frame(table.labels))
