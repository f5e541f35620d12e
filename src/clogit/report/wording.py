"""What summaries, tables, plots and reports all say of a fit: its intervals, its sample and its terms."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import product

import numpy as np

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.lags import lag_columns
from clogit.formula.names import short_name
from clogit.inference.combinations import INDEPENDENT_COUNTS, IntervalMethod
from clogit.inference.estimates import Estimates
from clogit.inference.model import Model
from clogit.messages import as_typed, counted, joined, not_in_model, some
from clogit.report.labels import Label, LabelTexts, level_key, level_texts, read_labels
from clogit.report.tables import confidence
from clogit.sample.account import Account
from clogit.sample.study import Study

# A quoted text, a column in backticks, or a name that is neither a function nor a keyword argument.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[\w.]++(?!\(|\s*=[^=])""")


class DisplayNames:
    """The user's `labels`, checked against a design. Whatever has no label keeps its own name."""

    def __init__(self, design: Design, given: LabelTexts | None = None) -> None:
        self._design, self._given, self._levels = design, dict[str, str](), dict[str, dict[str, str]]()
        known = dict.fromkeys([*design.variables, *design.terms, *design.covariates, design.outcome])
        of_levels: dict[str, list[Label]] = {}
        for entry in read_labels(given, design.spelt):
            if (found := design.spelt(entry.name)) is None or (found in design.names and found not in known):
                raise not_in_model(entry.name, "variable or term", known)
            if entry.level is None:
                self._given[found] = entry.text
            else:
                for covariate in self._with_levels(found):
                    of_levels.setdefault(covariate, []).append(entry)
        for name, labels in of_levels.items():
            self._name_levels(name, labels)
        owners: dict[str, str] = {}
        for term, label in self.terms().items() if self._given else ():
            if owners.setdefault(label, term) != term and label in self._given.values():
                raise DataError(
                    f"{owners[label]} and {term} would both be shown as {label!r}. Give each its own label."
                )

    def _with_levels(self, name: str) -> list[str]:
        """The covariates whose levels a name means: itself, or the factors that are made of that variable alone."""
        covariates = self._design.covariates
        factors = [key for key, each in covariates.items() if each.coding and each.expression.variables == (name,)]
        if not factors and name not in covariates:
            raise DataError(f"{name} is no factor among the covariates, so it has no levels to label.")
        return factors or [name]

    def _name_levels(self, name: str, labels: list[Label]) -> None:
        covariate = self._design.covariates[name]
        if (coding := covariate.coding) is not None:
            pairs = [*zip(coding.values, coding.levels, strict=True), *((x, x) for x in coding.levels)]
        elif {label.level for label in labels} <= {"0", "1", "False", "True"}:
            off, on = (False, True) if covariate.is_logical else (0, 1)
            pairs = [(0, off), (1, on), (False, off), (True, on)]
        else:
            raise DataError(f"{name} is no factor in the model, so it has no levels to label. Write C({name}).")
        texts = level_texts(name, labels, {level_key(spelling): level_key(level) for spelling, level in pairs})
        self._levels[name] = self._levels[short_name(self._design, name)] = texts

    def level(self, name: str, level: object, default: str | None = None) -> str:
        """A level of a covariate, or a value of a variable."""
        return self._levels.get(name, {}).get(level_key(level)) or (level_words(level) if default is None else default)

    def switch(self, name: str) -> str:
        """Such as "Ever against Never", for a covariate of 0 and 1 whose levels are labelled. Otherwise empty."""
        if name not in self._levels or (covariate := self._design.covariates[name]).coding is not None:
            return ""
        return " against ".join(self.level(name, x) for x in ((True, False) if covariate.is_logical else (1, 0)))

    def variable(self, name: str) -> str:
        return self._given.get(name, name)

    def curve(self, term: str, variable: str) -> str:
        """A curve goes by its variable, unless its term has a label."""
        return self._given.get(term) or self.variable(variable)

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
        if not self._given and not self._levels:
            return name
        for covariate, levels in self._levels.items():
            if covariate in self._design.covariates and levels:
                pattern = rf"(?<![^:])({re.escape(covariate)}\[(?:T\.)?)({'|'.join(map(re.escape, levels))})(?:\.0)?\]"
                name = re.sub(pattern, partial(_with_level, levels), name)
        covariates = "|".join(map(re.escape, sorted(self._design.covariates, key=len, reverse=True)))
        return re.sub(rf"(?<![^:])({covariates})(?![^\[:])", lambda found: self.covariate(found[1]), name)

    def terms(self) -> dict[str, str]:
        """The label of each term of the formula."""
        return {
            term: self._given.get(term) or ":".join(map(self.covariate, parts))
            for term, parts in zip(self._design.terms, self._design.model.terms, strict=True)
        }


def _with_level(levels: Mapping[str, str], found: re.Match[str]) -> str:
    return f"{found[1]}{levels[found[2]]}]"


def level_words(value: object) -> str:
    """A level or a value as a reader would write it: 1, not 1.0. A value with over six digits is rounded."""
    if not isinstance(value, float) or not abs(value) < 1e5:
        return str(as_typed(value))
    is_short = float(f"{value:.6g}") == value
    return f"{value:z.{6 if is_short else max(4, len(f'{abs(value):.0f}') + 1)}g}"


def interval_kind(model: Model, method: IntervalMethod) -> str:
    if model.inference.is_profiled(method):
        return "penalised profile-likelihood" if model.options.method == "firth" else "profile-likelihood"
    return "Wald"


def ratio_label(model: Model, alpha: float, method: IntervalMethod) -> str:
    """The start of an axis's label, such as "Odds ratio, with 95% Wald"."""
    kind = "no" if model.inference.is_withheld(method) else f"{confidence(alpha)} {interval_kind(model, method)}"
    return f"{model.options.family.words.ratio.capitalize()}, with {kind}"


def likelihood_ratio(model: Model) -> str:
    return "penalised likelihood-ratio" if model.options.method == "firth" else "likelihood-ratio"


def p_value_kind(model: Model, method: IntervalMethod) -> str:
    return likelihood_ratio(model) if model.inference.is_profiled(method) else "Wald"


def variance_words(model: Model, refit: Estimates | None = None) -> str:
    """`refit` is for a table of other estimates by the same model, which may have fewer clusters."""
    variance, given, own = (refit or model.estimates).variance, model.options.described, model.describe()
    reference = "t with Satterthwaite's df"
    if given("survey_weights") is not None:
        kind = f"design-based CR2 sandwich, from {counted(variance.clusters, 'PSU')} ({given('psu') or 'the strata'})"
        kind += design_strata_words(model)
    elif variance.clusters:
        kind = f"CR2 sandwich, from {counted(variance.clusters, 'cluster')} ({given('cluster')})"
    elif variance.scale != 1:
        kind, reference = "model-based, times the dispersion", f"t with {variance.df:,.0f} df"
    else:
        kind, reference = "model-based" if own.reference else "model-based (inverse information)", ""
    return own.variance_prefix + "; ".join(filter(None, [kind, own.reference or reference]))


def source_sentences(
    model: Model,
    method: IntervalMethod,
    key: str,
    labels: DisplayNames,
    *,
    has_counts: bool,
    refit: Estimates | None = None,
) -> list[str]:
    """For a footnote: how the numbers were made. `key` explains the table's abbreviations."""
    own, variance = model.describe(labels.column), model.estimates.variance
    if model.inference.is_withheld(method):
        key = "The estimates are biased away from 0, so they have no intervals or p-values."
    sentences = [f"From the {own.estimator}.", key]
    if variance.clusters and model.inference.is_profiled(method):
        sentences.append(INDEPENDENT_COUNTS)
    elif variance.is_estimated:
        sentences.append(f"Variance: {variance_words(model, refit)}.")
    if has_counts:
        how = [", without sampling weights"] if model.options.survey is not None else []
        how += [f", and averaged over the {own.averaged_over}"] if own.averaged_over else []
        study = model.study
        counts = (
            f"{study.case[1].capitalize()} and {study.control[1]} are"
            if study.control
            else f"{study.row[1].capitalize()} are"
        )
        counts = "Events and person-days are" if study.kind == "case series" else counts
        sentences.append(f"{counts} counted in informative {study.stratum[1]}{''.join(how)}.")
    return [*sentences, own.caveat] if own.caveat else sentences


def interval_key(model: Model, method: IntervalMethod) -> str:
    return f"CI: {interval_kind(model, method)} confidence interval; p: {p_value_kind(model, method)} test."


def design_strata_words(model: Model) -> str:
    variance, column = model.estimates.variance, model.options.described("design_strata")
    return (
        f" in {counted(variance.clusters - variance.df, 'design stratum', 'design strata')} ({column})"
        if column
        else ""
    )


def weighting_words(model: Model) -> str:
    given = model.options
    kinds = {
        "counts of individuals": given.described("counts"),
        "counts of whole strata": given.described("stratum_counts"),
        "sampling weights": given.described("survey_weights"),
        "sampling weights of strata": given.described("survey_stratum_weights"),
    }
    return "; ".join(f"{kind} ({source})" for kind, source in kinds.items() if source is not None) or "none"


def model_facts(model: Model) -> dict[str, str]:
    """The head of a summary."""
    design, own = model.design, model.describe()
    facts = {} if design.formula is None else {"Formula": " ".join(design.formula.split())}
    if design.formula is None and design.offsets:
        facts["Offset"] = "an array"
    if model.options.subset is not None:
        facts["Subset"] = model.options.subset if isinstance(model.options.subset, str) else "an array"
    facts |= {"Estimator": own.estimator, "Variance": variance_words(model), "Weighting": weighting_words(model)}
    return {**facts, **account_facts(model.estimates.facts.account, model.study, design.strata), **own.facts}


def account_facts(account: Account, study: Study, strata: Sequence[str]) -> dict[str, str]:
    """`strata` are the columns that label them."""
    crossed = f" ({joined(strata)}, crossed)" if len(strata) > 1 else ""
    outside = f"{account.rows_outside_subset:,} outside the subset; " if account.rows_outside_subset else ""
    zero = f", {account.rows_zero_weight:,} for a zero count or weight" if account.rows_zero_weight else ""
    lost = f" ({account.strata_lost_to_missing:,} lost to missing values)" if account.rows_missing else ""
    no_control = f", {account.strata_no_control:,} with {study.no_control}" if study.no_control else ""
    total = f"{account.strata:,}" if study.control else counted(account.strata, *study.stratum)
    return {
        "Rows": f"{account.rows:,} given; {outside}{account.rows_missing:,} left out for a missing value{zero}",
        "Strata": f"{total} in all{crossed}; {account.informative_strata:,} informative, "
        f"{account.strata_no_case:,} with {study.no_case}{no_control}{lost}",
        "In each": f"{_span(*account.stratum_size, study.row)}, {_span(*account.stratum_cases, study.case)}",
        "Analysed": f"{individuals(account, study)} in informative {study.stratum[1]}",
    }


def _span(least: int, most: int, noun: tuple[str, str]) -> str:
    return counted(most, *noun) if least == most else f"{least:,} to {most:,} {noun[1]}"


def individuals(account: Account, study: Study) -> str:
    if study.control is None:
        return f"{counted(account.cases, *study.case)} among {counted(account.individuals, *study.row)}"
    return f"{counted(account.cases, *study.case)} and {counted(account.controls, *study.control)}"


class Conditions:
    """Where an effect holds, if it is not an overall one: such as "at sex = F"."""

    def __init__(self, design: Design, labels: DisplayNames) -> None:
        self._design, self._labels, self._names = design, labels, labels.terms()
        self._parts = dict(zip(design.terms, design.model.terms, strict=True))
        self._users = defaultdict(list)
        for term in design.model.terms:
            for variable in _variables(design, term):
                self._users[variable].append(term)

    def __call__(self, name: str, held: Mapping[str, object], said: Collection[str] = ()) -> str:
        """`said` are the variables whose values the row's label already gives."""
        design, labels, term = self._design, self._labels, self._parts[name]
        own = _variables(design, term)
        sharing = dict.fromkeys(other for variable in own for other in self._users[variable])
        known = {*own, *(column for variable in held for column in lag_columns(variable, design.variables))}
        partners = dict.fromkeys(
            part for other in sharing if set(term) < set(other) for part in other if part not in term
        )
        unsaid = {variable: value for variable, value in held.items() if variable not in said}
        parts = [held_words(unsaid, labels)] if unsaid else []
        parts += [_held(design, k, labels) for k in partners if not (held and known >= {*_variables(design, (k,))})]
        rivals = [other for other in sharing if len(term) == 1 and term[0] not in other]
        if rivals and not (held and all(known >= {*_variables(design, other)} > {*own} for other in rivals)):
            parts.append(f"with {some([self._names[':'.join(other)] for other in rivals])} held fixed")
        return some(parts)


def held_words(held: Mapping[str, object], labels: DisplayNames) -> str:
    return "at " + " and ".join(
        f"{labels.variable(name)} = {labels.level(name, value)}" for name, value in held.items()
    )


def stand_ins(model: Model) -> dict[int, int]:
    """For each level that the strata compare with an aliased level but not with the reference, that level's column."""
    design, estimate = model.design, model.estimates.coefficients
    found: dict[int, int] = {}
    if not estimate.aliases.size:
        return found
    in_one_alias = np.count_nonzero(estimate.aliases, axis=1) == 1
    direction_of = dict(zip(estimate.aliased, estimate.aliases.T, strict=True))
    for outcome, (parts, own) in product(design.equations, zip(design.model.terms, design.terms.values(), strict=True)):
        positions = design.places(own, outcome)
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


def _held(design: Design, name: str, labels: DisplayNames) -> str:
    coding, label = design.covariates[name].coding, labels.covariate(name)
    if coding is None:
        return f"at {label} = {labels.level(name, False if design.covariates[name].is_logical else 0, '0')}"
    if coding.reference is None:
        return f"averaged over {label}"
    level = coding.levels[coding.reference]
    return f"at {label} = {labels.level(name, level, str(as_typed(level)))}"
