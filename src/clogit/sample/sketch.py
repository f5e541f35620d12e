"""A few sums that tell whether two samples are copies of one study, and from which no row can be read back.

Each outcome that is not 0 is hashed with its stratum into 128 signs, and the signs are added up. The squared distance
between two such sums estimates the number of outcomes that differ (Alon, Matias and Szegedy, 1999).
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Floats
from clogit.sample.matching import label_keys
from clogit.sample.sample import Sample

_SIGNS = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
_EXACT = 2**52  # a float holds such a whole number exactly


def _hashed(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.uint64]:
    return pd.util.hash_array(first + pd.util.hash_array(second.astype(np.float64)))


def _sums(items: NDArray[np.uint64]) -> Floats:
    """The number of items, and then the sums of their signs."""
    digits = np.column_stack([items, pd.util.hash_array(items)]).astype("<u8").view(np.uint8)
    return np.concatenate([[len(items)], *(np.bincount(each, minlength=256) @ _SIGNS for each in digits.T)])


def sketch_of(sample: Sample) -> Floats:
    """A digest of the strata, one of their order, and the sums for the outcomes: in any order, and in their places."""
    codes, y = sample.screened.labels.codes, sample.problem.response.y
    strata = np.append(pd.util.hash_array(label_keys(sample.stratum_labels()).to_numpy()), np.uint64(0))[codes]
    places = _hashed(strata, np.arange(len(codes)))
    outcomes = _hashed(strata[y != 0], y[y != 0])
    repeats = pd.Series(outcomes).groupby(outcomes, sort=False).cumcount().to_numpy()
    digests = [int(each.sum()) % _EXACT for each in (strata, places)]
    return np.concatenate([digests, _sums(_hashed(outcomes, repeats)), _sums(_hashed(places[y != 0], y[y != 0]))])


def difference(first: Floats, second: Floats) -> str:
    """In what two sketches show different studies. Empty if they do not, or if either is unknown."""
    if not len(first) or not len(second):
        return ""
    if first[0] != second[0]:
        return "their strata"
    (ours, theirs), is_in_order = (each[2:].reshape(2, -1) for each in (first, second)), first[1] == second[1]
    shares = np.square(ours - theirs)[:, 1:].mean(axis=1) / (ours + theirs)[:, 0]
    return "most of their outcomes" if shares[: 1 + is_in_order].max() > 0.5 else ""
