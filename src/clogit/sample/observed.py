"""New strata with their outcomes, to judge a fit by. They are weighted as the fit's own were."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.value_labels import as_the_model_uses
from clogit.io.columns import as_column
from clogit.io.frames import common_index, common_length, open_table
from clogit.sample.account import Account, require_informative
from clogit.sample.new_data import NewData, new_sample
from clogit.sample.options import Options, Survey
from clogit.sample.sample import Sample, sample_under
from clogit.sample.source import OpenedModel


def observed_sample(
    design: Design, fitted: Options, account: Account, new: NewData, y: Any, stratum_counts: Any
) -> Sample:
    """`y` is the outcome after a fit to arrays. A weight that is not given comes from the fit's column or number."""
    weights = {"counts": new.counts, "stratum_counts": stratum_counts}
    for name in [name for name, given in weights.items() if given is None]:
        if fitted.described(name) == "an array":
            raise DataError(f"The fit had {name}=, so give the new rows' too: {name}=1 if each stands for itself.")
        weights[name] = fitted.weighting.get(name)
    if fitted.described("survey_weights") == "an array":
        raise DataError("The fit's sampling weights were an array, so new data has none. Fit with them as a column.")
    survey = fitted.survey and Survey(fitted.survey.weights)
    options = Options(fitted.family, survey=survey, threads=fitted.threads, **weights)
    if design.formula is None:
        if y is None or (new.strata is None and design.strata):
            raise DataError("The model was fitted to arrays, so pass the new rows' outcomes as y=, and strata=.")
        source = new_sample(design, replace(options, counts=None), account, new._replace(counts=None)).screened.source
        outcome = as_column(y, "y")
        common_length({"X": range(source.rows), "y": outcome})
        common_index({"y": y, **options.weighting}, source.index)
        source = replace(source, outcome=outcome, options=options)
    else:
        new.refuse(("strata", "offset"), "the formula names those columns")
        if y is not None:
            raise DataError("y= has no use here: the formula names the outcome.")
        model = design.model
        needed = [*model.value_columns, *options.named_columns()[0]]
        table = as_the_model_uses(open_table(new.data, needed, model.label_columns, new.file_options), model)
        source = OpenedModel(model, options, table).source()
    sample = sample_under(design, source)
    require_informative(sample.account, design, fitted.family.words)
    return sample
