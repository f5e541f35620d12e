"""The fixed-effects ordered logit: a conditional logit at every threshold."""
