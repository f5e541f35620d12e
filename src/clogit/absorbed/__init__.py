"""Absorbed effects: factors whose levels are estimated, and never made into columns."""
