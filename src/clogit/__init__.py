"""Exact conditional logistic regression at any stratum size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clogit.errors import ConvergenceError as ConvergenceError
from clogit.errors import DataError as DataError
from clogit.errors import SeparationWarning as SeparationWarning
from clogit.errors import StudyWarning as StudyWarning

# Each name is imported on first use, so that `import clogit` loads neither Numba nor pandas.
_HOMES = {
    "Account": "clogit.sample.account",
    "Bootstrap": "clogit.inference.bootstrap",
    "ConditionalLogit": "clogit.penalized.estimator",
    "CrossValidation": "clogit.validation",
    "Evaluation": "clogit.engine.objective",
    "ExactResult": "clogit.exact_inference.exact",
    "FTest": "clogit.inference.variance",
    "FileOptions": "clogit.io.file_options",
    "FitPlots": "clogit.report.plots.methods",
    "FitResult": "clogit.report.result",
    "Influence": "clogit.inference.diagnostics",
    "LatentClassPlots": "clogit.latent.plots",
    "LatentClassResult": "clogit.latent.result",
    "LatentClasses": "clogit.latent.classes",
    "Likelihood": "clogit.fitting",
    "MetaPlots": "clogit.sites.plots",
    "MetaResult": "clogit.sites.result",
    "MixedPlots": "clogit.mixed.plots",
    "MixedResult": "clogit.mixed.result",
    "ModelTable": "clogit.paper.side_by_side",
    "PenalizedPath": "clogit.penalized.result",
    "MultinomialResult": "clogit.families.multinomial.result",
    "PoissonResult": "clogit.families.poisson.result",
    "PooledResult": "clogit.paper.pooling",
    "RandomCoefficients": "clogit.mixed.random",
    "RatioTable": "clogit.report.ratios",
    "ReplicationPath": "clogit.replication.path",
    "ScanResult": "clogit.scans.result",
    "Subgroups": "clogit.paper.subgroups",
    "Summary": "clogit.report.summary",
    "Survey": "clogit.sample.options",
    "Test": "clogit.inference.variance",
    "add_lags": "clogit.studies.add_lags",
    "case_crossover": "clogit.studies.case_crossover",
    "case_series": "clogit.studies.case_series",
    "choice": "clogit.choice",
    "cross_validate": "clogit.validation",
    "exact": "clogit.exact_inference.exact",
    "fit": "clogit.fitting",
    "fit_arrays": "clogit.fitting",
    "from_pairs": "clogit.studies.pairs",
    "load": "clogit.loading",
    "lr_test": "clogit.inference.nesting",
    "meta": "clogit.sites.meta",
    "nested_case_control": "clogit.studies.nested_case_control",
    "penalized_path": "clogit.penalized.path",
    "pool": "clogit.paper.pooling",
    "replication_path": "clogit.replication.path",
    "scan": "clogit.scans.scan",
    "simulate": "clogit.studies.simulate",
    "subgroups": "clogit.paper.subgroups",
    "table": "clogit.paper.side_by_side",
}

if TYPE_CHECKING:
    from clogit import choice as choice
    from clogit.engine.objective import Evaluation as Evaluation
    from clogit.exact_inference.exact import ExactResult as ExactResult
    from clogit.exact_inference.exact import exact as exact
    from clogit.families.multinomial.result import MultinomialResult as MultinomialResult
    from clogit.families.poisson.result import PoissonResult as PoissonResult
    from clogit.fitting import Likelihood as Likelihood
    from clogit.fitting import fit as fit
    from clogit.fitting import fit_arrays as fit_arrays
    from clogit.inference.bootstrap import Bootstrap as Bootstrap
    from clogit.inference.diagnostics import Influence as Influence
    from clogit.inference.nesting import lr_test as lr_test
    from clogit.inference.variance import FTest as FTest
    from clogit.inference.variance import Test as Test
    from clogit.io.file_options import FileOptions as FileOptions
    from clogit.latent.classes import LatentClasses as LatentClasses
    from clogit.latent.plots import LatentClassPlots as LatentClassPlots
    from clogit.latent.result import LatentClassResult as LatentClassResult
    from clogit.loading import load as load
    from clogit.mixed.plots import MixedPlots as MixedPlots
    from clogit.mixed.random import RandomCoefficients as RandomCoefficients
    from clogit.mixed.result import MixedResult as MixedResult
    from clogit.paper.pooling import PooledResult as PooledResult
    from clogit.paper.pooling import pool as pool
    from clogit.paper.side_by_side import ModelTable as ModelTable
    from clogit.paper.side_by_side import table as table
    from clogit.paper.subgroups import Subgroups as Subgroups
    from clogit.paper.subgroups import subgroups as subgroups
    from clogit.penalized.estimator import ConditionalLogit as ConditionalLogit
    from clogit.penalized.path import penalized_path as penalized_path
    from clogit.penalized.result import PenalizedPath as PenalizedPath
    from clogit.replication.path import ReplicationPath as ReplicationPath
    from clogit.replication.path import replication_path as replication_path
    from clogit.report.plots.methods import FitPlots as FitPlots
    from clogit.report.ratios import RatioTable as RatioTable
    from clogit.report.result import FitResult as FitResult
    from clogit.report.summary import Summary as Summary
    from clogit.sample.account import Account as Account
    from clogit.sample.options import Survey as Survey
    from clogit.scans.result import ScanResult as ScanResult
    from clogit.scans.scan import scan as scan
    from clogit.sites.meta import meta as meta
    from clogit.sites.plots import MetaPlots as MetaPlots
    from clogit.sites.result import MetaResult as MetaResult
    from clogit.studies import simulate as simulate
    from clogit.studies.add_lags import add_lags as add_lags
    from clogit.studies.case_crossover import case_crossover as case_crossover
    from clogit.studies.case_series import case_series as case_series
    from clogit.studies.nested_case_control import nested_case_control as nested_case_control
    from clogit.studies.pairs import from_pairs as from_pairs
    from clogit.validation import CrossValidation as CrossValidation
    from clogit.validation import cross_validate as cross_validate
else:
    # ConditionalLogit needs an extra, so `from clogit import *` must not ask for it.
    __all__ = ["ConvergenceError", "DataError", "SeparationWarning", "StudyWarning", *_HOMES]
    __all__.remove("ConditionalLogit")

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("clogit")
        if name not in _HOMES:
            raise AttributeError(f"module 'clogit' has no attribute {name!r}")
        module = import_module(_HOMES[name])
        globals()[name] = value = module if name in ("choice", "simulate") else getattr(module, name)
        return value

    def __dir__() -> list[str]:
        return __all__
