"""One pass over the user's numbers, which finds NaN and infinity now and shows a later change."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clogit.errors import DataError

COPIED_VALUES = 8192  # a smaller array is quicker to copy than to sum in blocks
BLOCK = 1024  # values to a weighted sum: few enough that rounding hides no change that matters
WEIGHTS = np.sqrt(np.arange(BLOCK) + 0.5)  # all different and unevenly spaced, so that moving values changes the sum


@dataclass(slots=True)
class Checksum:
    """An array that we view but do not own, with a checksum of its values and their order."""

    name: str
    values: NDArray[Any]
    finite: bool
    digest: int

    def __reduce__(self) -> tuple[Any, ...]:
        return checksum_of, (self.name, self.values)  # a copy may be laid out, and so rounded, differently

    def verify(self) -> None:
        if checksum_of(self.name, self.values).digest != self.digest:
            raise DataError(
                f"The values of {self.name!r} were changed after the fit, and this needs them as they were. "
                "Fit again, or fit a copy of the data."
            )


def checksum_of(name: str, values: NDArray[Any]) -> Checksum:
    """The checksum of a column or a matrix."""
    is_float = values.dtype.kind == "f"
    if is_float:
        sums = _block_sums(values)
        if math.isfinite(np.einsum("i->", sums)):  # twice as fast as sum(), and never warns
            return Checksum(name, values, True, hash(sums.tobytes()))
    bits = values.view(f"i{values.itemsize}")  # as integers, NaN swamps no sum
    return Checksum(name, values, not is_float, hash(_block_sums(bits).tobytes()))


def _block_sums(values: NDArray[Any]) -> NDArray[Any]:
    """A weighted sum of each whole block of rows, followed by the values that are left over."""
    if values.size <= COPIED_VALUES:
        return values.ravel("K")
    if values.flags.forc:
        values = values.ravel("K")
    whole = len(values) - len(values) % BLOCK
    blocks = values[:whole].reshape(whole // BLOCK, BLOCK, *values.shape[1:])
    if values.dtype == np.float64 and values.flags.c_contiguous:  # the usual case, in half the time
        with np.errstate(all="ignore"):
            return np.append(np.vecdot(blocks, WEIGHTS), values[whole:])
    return np.append(np.einsum("ij...,j->i...", blocks, WEIGHTS), values[whole:])
