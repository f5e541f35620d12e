"""What the models whose coefficients vary between groups of strata have in common."""
