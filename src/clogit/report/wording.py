"""What summaries, tables, plots and reports all say of a fit: its intervals, its sample and its terms."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.names import short_name
from clogit.inference.combinations import IntervalMethod
from clogit.inference.fitted import FittedModel
from clogit.messages import as_typed, counted, joined, not_in_model, some
from clogit.report.tables import confidence
from clogit.sample.account import Account
from clogit.sample.family import Vocabulary

# A quoted text, a column in backticks, or a name that is neither a function nor a keyword argument.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[\w.]++(?!\(|\s*=[^=])""")


class DisplayNames:
    """The user's `labels`, checked against a design. Whatever has no label keeps its own name."""

    def __init__(self, design: Design, given: Mapping[str, str] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise DataError(f'labels must be a dict such as {{"est": "Oestrogen"}}, not {given!r}.')
        self._design, self._given = design, dict[str, str]()
        known = dict.fromkeys([*design.variables, *design.terms, *design.covariates, design.outcome])
        respelt = {_squeezed(name): name for name in known if "(" in name}  # I(x/10) is known as I(x / 10)
        for name, label in (given or {}).items():
            if (found := name if name in known else respelt.get(_squeezed(name))) is None:
                raise not_in_model(name, "variable or term", known)
            if not isinstance(label, str) or not label.strip():
                raise DataError(f"The label of {name} must be text, not {label!r}.")
            self._given[found] = label
        owners: dict[str, str] = {}
        for term, label in self.terms().items() if self._given else ():
            if owners.setdefault(label, term) != term and label in self._given.values():
                raise DataError(
                    f"{owners[label]} and {term} would both be shown as {label!r}. Give each its own label."
                )

    def variable(self, name: str) -> str:
        return self._given.get(name, name)

    def covariate(self, name: str) -> str:
        """`C(x, ...)` takes the label of x. Any other transform stays in sight, as it changes what a unit is."""
        variables = self._design.covariates[name].expression.variables
        if name in self._given or name in variables:
            return self.variable(name)
        if (short := short_name(self._design, name)) != name:
            return self.variable(short)
        labelled = {variable: self._given[variable] for variable in variables if variable in self._given}
        return _TOKEN.sub(lambda token: labelled.get(token[0].strip("`"), token[0]), name)

    def column(self, name: str) -> str:
        """A coefficient's name, with each covariate in it replaced by its label."""
        if not self._given:
            return name
        covariates = "|".join(map(re.escape, sorted(self._design.covariates, key=len, reverse=True)))
        return re.sub(rf"(?<![^:])({covariates})(?![^\[:])", lambda found: self.covariate(found[1]), name)

    def terms(self) -> dict[str, str]:
        """The label of each term of the formula."""
        return {
            term: self._given.get(term) or ":".join(map(self.covariate, parts))
            for term, parts in zip(self._design.terms, self._design.model.terms, strict=True)
        }


def _squeezed(name: object) -> str:
    return str(name).replace(" ", "").replace('"', "'")


def level_words(value: object) -> str:
    """A level or a value as a reader would write it: 1, not 1.0."""
    return f"{value:z.6g}" if isinstance(value, float) and abs(value) < 1e5 else str(as_typed(value))


def interval_kind(fit: FittedModel, method: IntervalMethod) -> str:
    if fit.inference.is_profiled(method):
        return "penalised profile-likelihood" if fit.method == "firth" else "profile-likelihood"
    return "Wald"


def ratio_label(fit: FittedModel, alpha: float, method: IntervalMethod) -> str:
    """The start of an axis's label, such as "Odds ratio, with 95% Wald"."""
    return f"{fit.words.ratio.capitalize()}, with {confidence(alpha)} {interval_kind(fit, method)}"


def likelihood_ratio(fit: FittedModel) -> str:
    return "penalised likelihood-ratio" if fit.method == "firth" else "likelihood-ratio"


def p_value_kind(fit: FittedModel, method: IntervalMethod) -> str:
    return likelihood_ratio(fit) if fit.inference.is_profiled(method) else "Wald"


def variance_words(fit: FittedModel) -> str:
    variance, given = fit.estimates.variance, fit.estimates.options.described
    if not variance.is_estimated:
        return "model-based (inverse information)"
    if fit.estimates.options.group is not None:
        return f"model-based; t with {variance.df:,.0f} df for what is learnt by comparing groups"
    if not variance.clusters:
        return f"model-based, times the dispersion; t with {variance.df:,.0f} df"
    if given("survey_weights") is None:
        units = f"CR2 sandwich, from {counted(variance.clusters, 'cluster')} ({given('cluster')})"
    else:
        units = f"design-based CR2 sandwich, from {counted(variance.clusters, 'PSU')} ({given('psu') or 'the strata'})"
        units += design_strata_words(fit)
    return f"{units}; t with Satterthwaite's df"


def design_strata_words(fit: FittedModel) -> str:
    variance, column = fit.estimates.variance, fit.estimates.options.described("design_strata")
    return (
        f" in {counted(variance.clusters - variance.df, 'design stratum', 'design strata')} ({column})"
        if column
        else ""
    )


def weighting_words(fit: FittedModel) -> str:
    given = fit.estimates.options
    kinds = {
        "counts of individuals": given.described("counts"),
        "counts of whole strata": given.described("stratum_counts"),
        "sampling weights": given.described("survey_weights"),
        "sampling weights of strata": given.described("survey_stratum_weights"),
    }
    return "; ".join(f"{kind} ({source})" for kind, source in kinds.items() if source is not None) or "none"


def account_facts(account: Account, words: Vocabulary, strata: Sequence[str]) -> dict[str, str]:
    """`strata` are the columns that label them."""
    crossed = f" ({joined(strata)}, crossed)" * (len(strata) > 1)
    zero = f", {account.rows_zero_weight:,} for a zero count or weight" * bool(account.rows_zero_weight)
    lost = f" ({account.strata_lost_to_missing:,} lost to missing values)" * bool(account.rows_missing)
    no_control = f", {account.strata_no_control:,} with {words.no_control}" * bool(words.no_control)
    return {
        "Rows": f"{account.rows:,} given; {account.rows_missing:,} left out for a missing value{zero}",
        "Strata": f"{account.strata:,} in all{crossed}; {account.informative_strata:,} informative, "
        f"{account.strata_no_case:,} with no {words.case}{no_control}{lost}",
        "In each": f"{_span(*account.stratum_size, 'row')}, {_span(*account.stratum_cases, words.case)}",
        "Analysed": f"{individuals(account, words)} in informative strata",
    }


def _span(least: int, most: int, noun: str) -> str:
    return counted(most, noun) if least == most else f"{least:,} to {most:,} {noun}s"


def individuals(account: Account, words: Vocabulary) -> str:
    return f"{counted(account.cases, words.case)} and {counted(account.controls, words.control)}"


def conditions(design: Design, labels: DisplayNames) -> dict[str, str]:
    """For each term whose odds ratios are not overall ones, where they hold: such as "at sex = F"."""
    users, terms = defaultdict(list), labels.terms()
    for term in design.model.terms:
        for variable in _variables(design, term):
            users[variable].append(term)
    found = {}
    for term in design.model.terms:
        sharing = dict.fromkeys(other for variable in _variables(design, term) for other in users[variable])
        larger = [other for other in sharing if set(term) < set(other)]
        partners = dict.fromkeys(name for other in larger for name in other if name not in term)
        parts = [_held(design, name, labels.covariate(name)) for name in partners]
        rivals = [terms[":".join(other)] for other in sharing if len(term) == 1 and term[0] not in other]
        if rivals:
            parts.append(f"with {some(rivals)} held fixed")
        if parts:
            found[":".join(term)] = some(parts)
    return found


def stand_ins(fit: FittedModel) -> dict[int, int]:
    """For each level that the strata compare with an aliased level but not with the reference, that level's column."""
    design, estimate = fit.design, fit.estimates.coefficients
    found: dict[int, int] = {}
    if not estimate.aliases.size:
        return found
    in_one_alias = np.count_nonzero(estimate.aliases, axis=1) == 1
    direction_of = dict(zip(estimate.aliased, estimate.aliases.T, strict=True))
    for parts, positions in zip(design.model.terms, design.terms.values(), strict=True):
        codings = [coding for name in parts if (coding := design.covariates[name].coding) is not None]
        if not codings or any(coding.reference is None for coding in codings):
            continue
        columns = np.array(positions, dtype=np.intp)
        for dropped in filter(direction_of.__contains__, positions):
            # Two columns that every alias moves alike have a difference that is identified.
            direction = direction_of[dropped]
            is_alike = in_one_alias[columns] & np.isclose(direction[columns] / direction[dropped], 1)
            found |= {j: dropped for j in columns[is_alike].tolist() if j != dropped}
    return found


def _variables(design: Design, term: tuple[str, ...]) -> dict[str, None]:
    return dict.fromkeys(variable for name in term for variable in design.covariates[name].expression.variables)


def _held(design: Design, name: str, label: str) -> str:
    coding = design.covariates[name].coding
    if coding is None:
        return f"at {label} = 0"
    if coding.reference is None:
        return f"averaged over {label}"
    return f"at {label} = {as_typed(coding.levels[coding.reference])}"
