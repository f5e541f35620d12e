"""The multinomial conditional logit, for outcomes with several categories in no order."""
