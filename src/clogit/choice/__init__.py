"""Choices among alternatives: from a wide table to choice sets, and from a fit to what a choice study reports."""

from clogit.choice.demand import elasticities, shares
from clogit.choice.tables import ChoiceTable, PartWorths
from clogit.choice.welfare import surplus, willingness_to_pay
from clogit.choice.wide import from_wide
from clogit.choice.worths import importance, part_worths

__all__ = [
    "ChoiceTable",
    "PartWorths",
    "elasticities",
    "from_wide",
    "importance",
    "part_worths",
    "shares",
    "surplus",
    "willingness_to_pay",
]
