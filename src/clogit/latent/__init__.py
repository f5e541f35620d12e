"""Latent classes: the conditional logit whose groups each have one of a few sets of coefficients."""
