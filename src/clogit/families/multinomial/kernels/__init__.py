"""The compiled passes of the multinomial logit."""
