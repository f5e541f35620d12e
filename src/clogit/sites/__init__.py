"""Curves pooled over sites: the second stage of a two-stage study."""
