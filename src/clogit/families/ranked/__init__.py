"""The rank-ordered logit: a ranking is a sequence of choices."""
