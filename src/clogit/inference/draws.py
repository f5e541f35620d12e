"""The coefficients of a population's members, for quantities that are means over the population."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats, Ints
from clogit.inference.delta import Quantity
from clogit.inference.estimates import Estimates
from clogit.io.frames import Table
from clogit.io.labels import Labels
from clogit.sample.matching import label_keys


class Draws:
    """Coefficients that everyone shares, so that there is one draw. The parameters are those coefficients.

    Attributes:
        coefficients: Their values, or their means over the population.
        variance: That of all the parameters.
        is_one: Whether there is only one draw.
    """

    is_one = True

    def __init__(self, estimates: Estimates) -> None:
        self.coefficients, self.variance = estimates.coefficients, estimates.variance

    def lots(self, sets: int) -> int:
        """Into how many lots to deal that many choice sets, each with draws of its own."""
        return 1

    def given(self, table: Table, labels: Labels) -> Draws:
        """The draws for the choosers of this table, whose sets have these labels. Their traits may matter."""
        return self

    def deal(self, labels: Labels, sets: Ints) -> tuple[int, Ints]:
        """The number of lots, and the lot of each of these sets.

        A set's draws go by its label, so they are the same in every scenario and for any order of the rows.
        """
        if (lots := self.lots(len(sets))) == 1:
            return 1, np.zeros(len(sets), np.int64)
        return lots, (pd.util.hash_array(label_keys(labels.index()).to_numpy()[sets]) % lots).astype(np.int64)

    def values(self, lots: int) -> Floats:
        """(lots, draws, columns) coefficients."""
        return self.coefficients.beta[None, None]

    def in_parameters(self, gradients: Floats, lots: int, lot: int, draws: slice) -> Floats:
        """From gradients in those draws' coefficients, (draws, quantities, columns), to that of their sum."""
        return np.asarray(gradients[0])

    def total(self, values: Floats, gradients: Floats, lots: int, lot: int, draws: slice) -> Quantity:
        """The sum of `values` (draws, quantities), in which draws may have unequal weights. Those average 1."""
        return Quantity(values.sum(axis=0), self.in_parameters(gradients, lots, lot, draws))

    def require_one_sign(self, slopes: Any, price: str) -> None:
        """Refuse a price whose coefficient, sparse `slopes` @ (coefficients, 1), can be 0 for some members."""

    def mean_ratios(self, numerators: Floats, denominator: Floats) -> Quantity:
        """The mean of each row of numerators @ (coefficients, 1), over denominator @ (coefficients, 1)."""
        beta = np.append(self.coefficients.beta, 1.0)
        above, below = (Quantity(rows @ beta, rows[:, :-1]) for rows in (numerators, denominator[None]))
        return above.over(below)

    def spread_of_ratios(self, numerators: Floats, denominator: Floats) -> tuple[Quantity, Quantity] | None:
        """The medians and the SDs of those ratios, if the coefficients have a continuous distribution."""
        return None
