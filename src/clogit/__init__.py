"""Exact conditional logistic regression at any stratum size.

    >>> import clogit
    >>> sets = clogit.datasets.load("matched_sets")
    >>> fit = clogit.fit("case ~ smoker + bmi + strata(set)", sets)
    >>> print(fit.summary())

Ask for help on any of these names, as in help(clogit.fit). For what a fit can do, see help(clogit.FitResult).

    Plan a study        power
    Fit a model         fit, fit_arrays, exact, scan, penalized_path, replication_path
    Describe its data   describe, Survey, FileOptions
    Build the strata    from_pairs, case_crossover, case_series, nested_case_control, add_lags, choice.from_wide
    Compare fits        table, lr_test, subgroups, pool, meta, cross_validate
    Read a saved fit    load
    Value choices       choice: part_worths, importance, willingness_to_pay, shares, elasticities, surplus
    Machine learning    ConditionalLogit, Loss, Likelihood
    Data to try         datasets.load, datasets.names, simulate
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clogit.errors import ConvergenceError as ConvergenceError
from clogit.errors import DataError as DataError
from clogit.errors import SeparationWarning as SeparationWarning
from clogit.errors import StudyWarning as StudyWarning

# Each name is imported on first use, so that `import clogit` loads neither Numba nor pandas.
_HOMES = {
    "Account": "clogit.sample.account",
    "BaselineTable": "clogit.paper.baseline",
    "Bootstrap": "clogit.report.diagnostics",
    "ConditionalLogit": "clogit.penalized.estimator",
    "CrossValidation": "clogit.validation",
    "Evaluation": "clogit.engine.objective",
    "ExactResult": "clogit.exact_inference.exact",
    "FTest": "clogit.inference.variance",
    "FileOptions": "clogit.io.file_options",
    "FitPlots": "clogit.report.plots.methods",
    "FitResult": "clogit.report.result",
    "Influence": "clogit.report.diagnostics",
    "LatentClassPlots": "clogit.latent.plots",
    "LatentClassResult": "clogit.latent.result",
    "LatentClasses": "clogit.latent.classes",
    "Likelihood": "clogit.fitting",
    "MetaPlots": "clogit.sites.plots",
    "MetaResult": "clogit.sites.result",
    "Loss": "clogit.loss",
    "MixedPlots": "clogit.mixed.plots",
    "MixedResult": "clogit.mixed.result",
    "ModelTable": "clogit.paper.side_by_side",
    "PenalizedPath": "clogit.penalized.result",
    "MultinomialResult": "clogit.families.multinomial.result",
    "PoissonResult": "clogit.families.poisson.result",
    "PooledResult": "clogit.paper.pooling",
    "PowerResult": "clogit.planning.power",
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
    "datasets": "clogit.datasets",
    "describe": "clogit.paper.baseline",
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
    "power": "clogit.planning.power",
    "replication_path": "clogit.replication.path",
    "scan": "clogit.scans.scan",
    "simulate": "clogit.studies.simulate",
    "subgroups": "clogit.paper.subgroups",
    "table": "clogit.paper.side_by_side",
}

if TYPE_CHECKING:
    from clogit import choice as choice
    from clogit import datasets as datasets
    from clogit.engine.objective import Evaluation as Evaluation
    from clogit.exact_inference.exact import ExactResult as ExactResult
    from clogit.exact_inference.exact import exact as exact
    from clogit.families.multinomial.result import MultinomialResult as MultinomialResult
    from clogit.families.poisson.result import PoissonResult as PoissonResult
    from clogit.fitting import Likelihood as Likelihood
    from clogit.fitting import fit as fit
    from clogit.fitting import fit_arrays as fit_arrays
    from clogit.inference.nesting import lr_test as lr_test
    from clogit.inference.variance import FTest as FTest
    from clogit.inference.variance import Test as Test
    from clogit.io.file_options import FileOptions as FileOptions
    from clogit.latent.classes import LatentClasses as LatentClasses
    from clogit.latent.plots import LatentClassPlots as LatentClassPlots
    from clogit.latent.result import LatentClassResult as LatentClassResult
    from clogit.loading import load as load
    from clogit.loss import Loss as Loss
    from clogit.mixed.plots import MixedPlots as MixedPlots
    from clogit.mixed.random import RandomCoefficients as RandomCoefficients
    from clogit.mixed.result import MixedResult as MixedResult
    from clogit.paper.baseline import BaselineTable as BaselineTable
    from clogit.paper.baseline import describe as describe
    from clogit.paper.pooling import PooledResult as PooledResult
    from clogit.paper.pooling import pool as pool
    from clogit.paper.side_by_side import ModelTable as ModelTable
    from clogit.paper.side_by_side import table as table
    from clogit.paper.subgroups import Subgroups as Subgroups
    from clogit.paper.subgroups import subgroups as subgroups
    from clogit.penalized.estimator import ConditionalLogit as ConditionalLogit
    from clogit.penalized.path import penalized_path as penalized_path
    from clogit.penalized.result import PenalizedPath as PenalizedPath
    from clogit.planning.power import PowerResult as PowerResult
    from clogit.planning.power import power as power
    from clogit.replication.path import ReplicationPath as ReplicationPath
    from clogit.replication.path import replication_path as replication_path
    from clogit.report.diagnostics import Bootstrap as Bootstrap
    from clogit.report.diagnostics import Influence as Influence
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
    # There is no __all__, because help(clogit) would then print every function and class in full.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("clogit")
        if name not in _HOMES:
            raise AttributeError(f"module 'clogit' has no attribute {name!r}")
        module = import_module(_HOMES[name])
        globals()[name] = value = module if name in ("choice", "datasets", "simulate") else getattr(module, name)
        return value

    def __dir__() -> list[str]:
        """ConditionalLogit needs an extra, and help() asks for every name here."""
        errors = ["ConvergenceError", "DataError", "SeparationWarning", "StudyWarning"]
        return [*errors, *(name for name in _HOMES if name != "ConditionalLogit")]
