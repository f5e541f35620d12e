"""Which group each stratum is in."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Codes
from clogit.errors import DataError
from clogit.io.labels import Labels, code_labels, label_texts
from clogit.messages import counted
from clogit.sample.grouping import groups_of_strata
from clogit.sample.sample import Sample

FEWEST_GROUPS = 3


def group_labels(sample: Sample) -> Labels:
    source = sample.screened.source
    assert source.table is not None and source.options.group is not None
    return code_labels((source.options.group,), [source.table.labels[source.options.group]])


def fitted_groups(sample: Sample, informative: Bools) -> tuple[pd.Index[Any], Codes]:
    """The groups with an `informative` stratum, in an order that is not the rows', and each stratum's place or -1."""
    labels = group_labels(sample)
    of_stratum, index = groups_of_strata(sample, labels), labels.index()
    used = np.unique(of_stratum[informative])
    if len(used) < FEWEST_GROUPS:
        raise DataError(
            f"{labels.names[0]} has {counted(len(used), 'group')} with an informative stratum, and random terms need "
            f"at least {FEWEST_GROUPS}. For so few, fit an effect for each by an interaction with C({labels.names[0]})."
        )
    # Shorter labels first, so that whole numbers are in order whether they were read as numbers or as text.
    texts = label_texts(index[used]).to_numpy(str)
    used = used[np.lexsort((texts, np.char.str_len(texts)))]
    place = np.full(labels.count + 1, -1, np.int32)
    place[used] = np.arange(len(used))
    return index[used], place[of_stratum]
