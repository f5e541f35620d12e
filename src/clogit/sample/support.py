"""Which estimators, weights and results go together. Every refusal, and the manual's table, comes from here."""

from collections.abc import Collection
from functools import lru_cache

from clogit.errors import DataError
from clogit.sample.family import Family

# What a fit can be made with. "pairwise" is a survey with the strata's own weights.
OPTIONS = {
    "unconditional": 'method="unconditional"',
    "firth": 'method="firth"',
    "counts": "counts=",
    "stratum_counts": "stratum_counts=",
    "cluster": "cluster=",
    "survey": "survey=",
    "pairwise": "Survey(stratum_weights=)",
    "dask": "a Dask frame",
    "random": "random terms",
    "classes": "classes=",
    "absorb": "absorb()",
    "pooled": "pool()",
    "scan": "scan()",
    "exact": "exact inference",
    "lr": 'test="lr"',
    "score": 'test="score"',
}
# What can be asked of a fit.
RESULTS = {
    "likelihood": "likelihood-ratio tests, score tests and profile intervals",
    "comparison": "AIC, BIC and lr_test",
    "influence": "influence measures",
    "concordance": "concordance",
    "bootstrap": "bootstrap",
    "trend": "trend tests",
    "subgroups": "subgroups",
    "attributable": "attributable fractions",
    "semi_elasticities": "semi-elasticities",
    "cross_validation": "cross-validation",
    "prediction": "predicted chances or counts",
    "simulation": "simulated outcomes",
    "choices": "shares, elasticities, surplus and willingness to pay",
    "residuals": "residuals",
    "minimum": "minimum of a curve",
    "lag_plots": "plots over lags",
    "odds_ratios": "odds ratios",
    "rate_ratios": "rate ratios",
    "report": "report",
    "meta": "pooling over sites with meta",
}

_NO_LIKELIHOOD = (
    "They need a true likelihood, which dependent or sampled strata do not have. Use the Wald tests and intervals, "
    "which are the default."
)
_NO_SCORE_TEST = "It needs the conditional likelihood of independent strata. Leave out test=, for full fits."
ONLY_FIT_TAKES_RANDOM = (
    "describe, scan, exact, penalized_path, replication_path and a fit on Dask take no random terms. Leave out the "
    "bracket with the |, or use clogit.fit on a table in memory or a file."
)
_AS_A_TERM = "Write the factor as a term, C(f), in place of absorb(f)."
ONLY_FIT_ABSORBS = f"describe, scan, exact, penalized_path and replication_path take no absorb(). {_AS_A_TERM}"
_SHARED_COEFFICIENTS = "That needs the same coefficients in all strata. Use the fit without random terms."
_SEVERAL_LIKELIHOODS = (
    "Each imputation has its own likelihood. Use the Wald tests and intervals, which are the default."
)
_REFUSED = {
    ("classes", "firth"): "The penalty is not defined for a mixture. Leave out method=.",
    ("random", "unconditional"): "Random terms need the conditional likelihood. Leave out method=.",
    ("random", "firth"): "The penalty is not defined for an integrated likelihood. Leave out method=.",
    ("random", "pairwise"): "With random terms, a weight must apply to a whole group. Leave out stratum_weights.",
    ("random", "dask"): "Call .compute() on the frame.",
    ("random", "likelihood"): "Use the Wald tests and intervals, or fit both models and call lr_test.",
    ("random", "influence"): "Strata of one group are not independent. See random.by_group() for unusual groups.",
    ("classes", "influence"): "Strata of one group are not independent. See classes.posterior() for unusual groups.",
    ("random", "concordance"): _SHARED_COEFFICIENTS,
    ("random", "bootstrap"): _SHARED_COEFFICIENTS,
    ("random", "trend"): _SHARED_COEFFICIENTS,
    ("random", "subgroups"): "Write the interaction in the formula, and use compare().",
    ("random", "attributable"): _SHARED_COEFFICIENTS,
    ("random", "semi_elasticities"): _SHARED_COEFFICIENTS,
    ("unconditional", "simulation"): "Its estimates are biased. Use fit.conditional.simulate().",
    ("pairwise", "simulation"): "Individuals were sampled with unequal chances, so their outcomes do not follow the "
    "model. Use an unweighted fit.",
    ("stratum_counts", "simulation"): "Each copy of a stratum needs outcomes of its own. Write the strata out, or fit "
    'the daily counts with family="poisson".',
    ("unconditional", "meta"): "Its estimates are biased, and pooling would keep the bias. Leave out method=.",
    ("absorb", "dask"): "Call .compute() on the frame.",
    **{("absorb", option): _AS_A_TERM for option in ("unconditional", "firth", "survey", "random", "pooled")},
    **{
        (
            "absorb",
            result,
        ): f"That needs standard errors for the absorbed levels, or refits that lack some levels. {_AS_A_TERM}"
        for result in (
            *("influence", "concordance", "bootstrap", "attributable"),
            *("semi_elasticities", "cross_validation", "choices"),
        )
    },
    ("absorb", "simulation"): _AS_A_TERM,
    (
        "unconditional",
        "choices",
    ): "The unconditional fit does not give the probabilities of a choice. Leave out method=.",
    (
        "pairwise",
        "cross_validation",
    ): "The pairwise fit has no likelihood with which to score a fold. Use an unweighted fit.",
    (
        "pooled",
        "firth",
    ): "Rubin's rules take each estimate to be normal, which Firth's is not. Fit without the penalty, "
    "merging rare categories if need be.",
    ("pooled", "random"): "Fit without random terms, and pass their groups as cluster=.",
    ("pooled", "likelihood"): _SEVERAL_LIKELIHOODS,
    ("pooled", "comparison"): _SEVERAL_LIKELIHOODS,
    ("pooled", "report"): "Its methods paragraph could not say how the values were imputed. Use summary(), and "
    "clogit.table(pooled).save(path).",
    ("survey", "counts"): "Sampling weights belong to individuals. Give each individual a row.",
    ("survey", "stratum_counts"): "Sampling weights belong to individuals. Give each copy of a stratum its own rows.",
    ("survey", "cluster"): "Give the clusters as Survey(psu=).",
    ("survey", "unconditional"): "The weighted unconditional estimate is biased. Leave out method=.",
    ("survey", "firth"): "The penalty needs a true likelihood. Leave out method=, or merge rare categories.",
    ("cluster", "firth"): "The penalty needs independent strata. Leave out one of the two.",
    ("dask", "survey"): "A survey's weights and design need all rows at once. Call .compute() on the frame.",
    ("dask", "firth"): "Firth's intervals need refits with all the rows in memory. Call .compute() on the frame.",
    ("cluster", "exact"): "The exact distribution assumes independent strata. Use the clustered fit's own test.",
    ("cluster", "lr"): "A likelihood-ratio test needs independent strata. Leave out test=.",
    **{(option, "score"): _NO_SCORE_TEST for option in ("cluster", "firth", "unconditional")},
    ("cluster", "likelihood"): _NO_LIKELIHOOD,
    ("cluster", "comparison"): _NO_LIKELIHOOD,
    ("survey", "likelihood"): _NO_LIKELIHOOD,
    ("survey", "comparison"): _NO_LIKELIHOOD,
    ("firth", "comparison"): "Different models have different penalties. Use term_tests() of the larger fit.",
    ("firth", "influence"): "The penalty is not a sum over strata. Use the fit without the penalty, or bootstrap().",
    ("pairwise", "influence"): "They are defined for the exact likelihood. Use residuals() or bootstrap().",
    ("pairwise", "concordance"): "It is defined for pairs of equal weight within a stratum. Use an unweighted fit.",
}
# The results that need the study's rows, each by the call that asks for it.
NEED_ROWS = {
    "influence": "influence()",
    "bootstrap": "bootstrap()",
    "trend": "trend_test()",
    "subgroups": "subgroups()",
    "attributable": "attributable_fraction()",
    "semi_elasticities": "semi_elasticities()",
    "cross_validation": "cross_validate()",
    "residuals": "residuals()",
}
REFITS = ("trend", "subgroups")  # pooled fits make these in each imputation


def lacks_rows(features: Collection[str], purpose: str, *, has_wald: bool = False) -> DataError:
    if "pooled" in features:
        return DataError(f"{purpose} needs one data set's rows, and pooled fits have several. Use one of pooled.fits.")
    remedy = (
        "a Dask fit leaves on the workers. Call .compute() on the frame, or on part of it, and fit that"
        if "dask" in features
        else "a saved or pickled fit leaves out. Ask for it before saving or pickling, or fit again"
    )
    instead = ' Or pass method="wald", which needs no rows.' if has_wald else ""
    return DataError(f"{purpose} needs the study's rows, which {remedy}.{instead}")


def _reason(a: str, b: str) -> str | None:
    return _REFUSED.get((a, b)) or _REFUSED.get((b, a))


def refusal(family: Family, features: Collection[str], key: str) -> tuple[str, str] | None:
    """What stands in the way of an option or a result, and why."""
    if key in family.refuses:
        return f'family="{family.name}"', family.refuses[key]
    if key == "rate_ratios" and not family.is_count:
        return f'family="{family.name}"', "Its coefficients are log odds ratios: use odds_ratios()."
    if key == "random" and not family.takes_random:
        return f'family="{family.name}"', "Leave them out. To allow for the groups, pass them as cluster=."
    if key == "absorb" and not (family.is_count or family.has_controls):
        return f'family="{family.name}"', _AS_A_TERM
    for option in sorted(features):
        if reason := _reason(option, key):
            return OPTIONS[option], reason
    return None


@lru_cache(maxsize=256)
def check_options(family: Family, features: frozenset[str]) -> None:
    """Refuse options that do not go together."""
    for key in sorted(features, reverse=True):
        if found := refusal(family, features, key):
            raise DataError(f"{found[0]} cannot be combined with {OPTIONS[key]}. {found[1]}")


def with_needs(key: str) -> tuple[str, ...]:
    return (key, "random") if key == "classes" else (key,)


def clash(a: str, b: str) -> bool:
    return any(_reason(first, second) for first in with_needs(a) for second in with_needs(b))
