"""Choices among alternatives: from a wide table to choice sets, and from a fit to what a choice study reports."""

from clogit.choice.demand import elasticities, shares
from clogit.choice.welfare import surplus, willingness_to_pay
from clogit.choice.wide import from_wide

__all__ = ["elasticities", "from_wide", "shares", "surplus", "willingness_to_pay"]
