"""The checked data of a logit, for tests of what lies between the user's input and the solver."""

from clogit.families import family_named
from clogit.sample import new_data
from clogit.sample.options import Options
from clogit.sample.sample import prepare
from clogit.sample.source import from_arrays, from_formula


def logit_options(threads=1, **options):
    return Options(family_named("logit"), threads=threads, **options)


def formula_sample(formula, data, **options):
    return prepare(from_formula(formula, data, logit_options(**options)))


def array_sample(y, X, strata, offset=None, names=None, **options):
    return prepare(from_arrays(y, X, strata, offset, names, logit_options(**options)))


def new_rows(design, data):
    """The design's columns for other rows, with its offset and which of the rows are incomplete."""
    return new_data.new_rows(design, new_data.NewData(data))
