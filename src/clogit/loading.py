"""`load`: a fit that `save` wrote."""

from __future__ import annotations

from importlib import import_module

from clogit.errors import DataError
from clogit.families import family_named
from clogit.formula.design import Design
from clogit.formula.state import design_from_state
from clogit.inference.model import Model
from clogit.inference.storage import State
from clogit.io.fit_file import damaged, read_fit
from clogit.io.paths import PathLike
from clogit.report.result import FitResult, result_of

# By `Model.kind`. A model's module is imported only for a file that has it.
_MODELS = {
    "conditional": ("clogit.inference.model", "Model"),
    "unconditional": ("clogit.families.logit.unconditional", "Unconditional"),
    "multinomial": ("clogit.families.multinomial.model", "MultinomialModel"),
    "mixed": ("clogit.mixed.model", "Mixed"),
    "latent_classes": ("clogit.latent.model", "Latent"),
    "absorbed": ("clogit.absorbed.model", "Absorbed"),
    "pooled": ("clogit.paper.pooling", "Pooled"),
}


def load(path: PathLike, *, trusted: bool = False) -> FitResult:
    """Read a fit that `FitResult.save` wrote, in this release or an earlier one.

    It gives the same summary, tables, curves and predictions for new data. It has no rows, so it cannot refit.

    Args:
        path: The file.
        trusted: Allow any formula. A formula is code, so by default it may use only operators and the functions that
            the manual lists by name. Pass True only for a file from someone whose code you would run.

    Returns:
        The fit, of the class that it had.

    Raises:
        DataError: The file is damaged or of a later format, or its formula needs `trusted=True`.

    Examples:
        >>> clogit.fit("case ~ induced + strata(stratum)", "examples/data/infert.csv").save("fit.json")
        >>> clogit.load("fit.json").params.round(3).to_dict()
        {'induced': 0.074}

    References:
        Bray (2017). The JavaScript Object Notation (JSON) Data Interchange Format. RFC 8259.
    """
    if not isinstance(trusted, bool):
        raise DataError(f"trusted= is True or False, not {trusted!r}.")
    contents = read_fit(path)
    try:
        return result_of(_model(design_from_state(contents["design"], trusted=trusted), contents["model"]))
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise damaged(path, f"a part is missing or malformed ({error!r})") from None


def _model(design: Design, state: State) -> Model:
    module, name = _MODELS[state["kind"]]
    related = [_model(design, each) for each in state["related"]]
    model: Model = getattr(import_module(module), name).from_state(design, related, state, family_named)
    return model
