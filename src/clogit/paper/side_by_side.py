"""`table`: several fits side by side, as a paper's main table has them."""

from __future__ import annotations

import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from textwrap import fill
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.errors import DataError
from clogit.formula.evaluation import calls
from clogit.formula.names import terms_named
from clogit.inference.combinations import IntervalMethod, TestMethod
from clogit.inference.hypotheses import term_constraints
from clogit.inference.variance import Test
from clogit.io.export import InertFrame
from clogit.messages import joined, not_in_model, one_line
from clogit.paper.pooling import PooledResult
from clogit.report import wording
from clogit.report.design_prose import units
from clogit.report.documents import Destination, Document, deliver
from clogit.report.ratios import CURVE, REFERENCE, interval_key, ratio_table, shown_ratios, term_labels
from clogit.report.result import FitResult
from clogit.report.tables import (
    WIDTH,
    TextTable,
    confidence,
    interval_text,
    journal_p_value,
    noted_table,
    number,
    statistic,
)
from clogit.report.wording import DisplayNames

Scale: TypeAlias = Literal["ratio", "coefficient"]

_LONGEST_LIST = 32  # characters; a longer list of adjustments would widen its column, so it goes in the footnote
_BOUNDARY = "at the boundary"
_IF_NONE = {"Adjusted for": "nothing", "Rows with a missing value": "0"}  # beside a model that has some


def table(
    fits: FitResult | Sequence[FitResult] | Mapping[str, FitResult],
    terms: str | Sequence[str] | None = None,
    *,
    scale: Scale = "ratio",
    alpha: float = 0.05,
    method: IntervalMethod = None,
    labels: Mapping[str, str] | None = None,
) -> ModelTable:
    """Put fits of any family side by side, with their counts, tests for trend, adjustments, samples and fit.

    Args:
        fits: A dict from each column's title to its fit, a list of fits, or one. They may be pooled.
        terms: The variables, terms or coefficients to show, in order. The others are listed as adjusted for. By
            default all are shown.
        scale: "ratio" for odds or rate ratios with intervals, or "coefficient" for their logarithms with standard
            errors.
        alpha: One minus the confidence level.
        method: As in `conf_int`. It also decides the tests for trend and of curves: "wald" makes them Wald's, and
            otherwise they are by the likelihood ratio where there is one.
        labels: What to call variables or terms, as in `odds_ratios`. Each must be in at least one fit.

    Returns:
        The finished table, which prints, and saves as Word, Excel, LaTeX, HTML, Markdown or CSV.

    Examples:
        >>> crude = clogit.fit("case ~ C(induced) + strata(stratum)", "examples/data/infert.csv")
        >>> adjusted = clogit.fit("case ~ C(induced) + spontaneous + strata(stratum)", "examples/data/infert.csv")
        >>> clogit.table({"Crude": crude, "Adjusted": adjusted}, terms=["induced"]).save("table2.docx")

    References:
        Vandenbroucke and others (2007). Strengthening the reporting of observational studies in epidemiology (STROBE):
        explanation and elaboration, item 16. PLoS Medicine 4, e297.
    """
    check_alpha(alpha)
    if scale not in ("ratio", "coefficient"):
        raise DataError(f'scale must be "ratio" or "coefficient", not {scale!r}.')
    if scale == "coefficient" and (alpha != 0.05 or method == "profile"):
        raise DataError('scale="coefficient" shows standard errors, not intervals. Leave out alpha= and method=.')
    named = _named(fits)
    wanted = None if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if wanted == []:
        raise DataError("terms= is empty. Name the variables to show, or leave it out to show all.")
    known = [name for fit in named.values() for name in (*fit.design.variables, *fit.design.terms, *fit.design.names)]
    for name in wanted or ():
        if not any(_chosen(fit, name) for fit in named.values()):
            raise not_in_model(name, "term", [each for each in known if each != name])
    own_labels = _share_labels(list(named.values()), labels, known)
    models = [
        _Model(title, fit, wanted, scale, alpha, method, own)
        for (title, fit), own in zip(named.items(), own_labels, strict=True)
    ]
    return ModelTable(Document(joined(list(named)), _laid_out(models), _footnote(models)), _numbers(models))


def _named(fits: object) -> dict[str, FitResult]:
    if isinstance(fits, Mapping):
        named = {one_line(title): fit for title, fit in fits.items()}
        if len(named) < len(fits):
            raise DataError("Two of the fits' titles read the same. Give each its own.")
    else:
        named = {f"Model {n}": fit for n, fit in enumerate(fits if isinstance(fits, list | tuple) else [fits], 1)}
    if not named:
        raise DataError('There are no fits to show. Give a dict such as {"Crude": crude, "Adjusted": adjusted}.')
    for title, fit in named.items():
        if not isinstance(fit, FitResult):
            raise DataError(f"table takes results of clogit.fit or clogit.pool, but {title} is a {type(fit).__name__}.")
    return named


def _chosen(fit: FitResult, name: str) -> list[tuple[str, int | None]]:
    """The terms that a name stands for, each with the one column that is meant, or None for all."""
    design = fit.design
    columns = [(term, j) for term, positions in design.terms.items() for j in positions if design.names[j] == name]
    return [(term, None) for term in terms_named(design, name)] or [*columns]


def _share_labels(fits: list[FitResult], labels: Mapping[str, str] | None, known: list[str]) -> list[dict[str, str]]:
    """The labels that each fit has a use for."""
    if not isinstance(labels, Mapping | None):
        DisplayNames(fits[0].design, labels)  # refuses it
    shares: list[dict[str, str]] = [{} for _ in fits]
    for name, label in (labels or {}).items():
        for fit, share in zip(fits, shares, strict=True):
            with suppress(DataError):
                DisplayNames(fit.design, {name: "\0"})
                share[name] = label
        if not any(name in share for share in shares):
            raise not_in_model(name, "variable or term", known)
    return shares


class _Line(NamedTuple):
    """One model's part of a row. Rows of different models are the same if their `variable` and `level` are."""

    variable: str
    level: str
    cell: str
    counts: tuple[str, str] = ("", "")
    note: str = ""
    is_test: bool = False


class _Model:
    """One fit's column."""

    def __init__(
        self,
        title: str,
        fit: FitResult,
        wanted: list[str] | None,
        scale: Scale,
        alpha: float,
        method: IntervalMethod,
        labels: Mapping[str, str],
    ) -> None:
        self.title, self.fit, self.scale, self.method, design = title, fit, scale, method, fit.design
        self.names, self.remarks = term_labels(design, DisplayNames(design, labels)), dict[str, None]()
        self.heading = f"{fit.words.ratio.capitalize()} ({confidence(alpha)} CI)"
        if scale == "coefficient":
            self.heading = f"Log {fit.words.ratio} (SE)"
        own_table = getattr(fit, f"{fit.words.ratio_column}s", partial(ratio_table, fit))  # such as odds_ratios
        self.ratios = own_table(alpha, method, labels=labels)
        self.rows = self._rows(alpha)
        every: list[list[tuple[str, int | None]]] = [[(term, None) for term in design.terms]]
        chosen = every if wanted is None else [_chosen(fit, name) for name in wanted]
        self.shown = {term for parts in chosen for term, _ in parts}
        self.sections = [[line for part in parts for line in self._lines(*part)] for parts in chosen]
        columns = (design.terms[term] if j is None else [j] for parts in chosen for term, j in parts)
        self.spreads = self._spreads(alpha, {design.names[j] for own in columns for j in own}, labels)
        self.sections.append([_Line(*row) for row in self.spreads[["variable", "level", "cell"]].to_numpy()])

    def _spreads(self, alpha: float, shown: set[str], labels: Mapping[str, str]) -> pd.DataFrame:
        """A mixed fit's SDs and correlations of the coefficients that are shown. Neither scale transforms them."""
        if (rows := self.fit._spreads(alpha)) is None:
            return pd.DataFrame(columns=["variable", "level", "cell"])
        rows, names = rows[rows["terms"].map(shown.issuperset)], DisplayNames(self.fit.design, labels)
        if self.scale == "ratio":
            brackets = [interval_text(low, high, 2) for low, high in rows[["conf_low", "conf_high"]].to_numpy()]
        else:
            brackets = [number(error, 3) for error in rows["std_error"]]
        values = [number(value, 2 if self.scale == "ratio" else 3) or "not estimable" for value in rows["estimate"]]
        brackets = [
            _BOUNDARY if status == "boundary" else text for status, text in zip(rows["status"], brackets, strict=True)
        ]
        if len(rows):
            group, ratio = self.fit.design.model.group, self.fit.words.ratio
            self.remarks[f"SD: standard deviation between groups ({group}) of the log {ratio}."] = None
        kinds = rows["kind"].map({"sd": "SD", "correlation": "Correlation"})
        about = [" with ".join(map(names.column, terms)) for terms in rows["terms"]]
        return rows.assign(
            variable=[f"{kind} of {terms}" for kind, terms in zip(kinds, about, strict=True)],
            level="",
            cell=[value + f" ({text})" * bool(text) for value, text in zip(values, brackets, strict=True)],
        )

    def _rows(self, alpha: float) -> pd.DataFrame:
        fit, design = self.fit, self.fit.design
        ratios, tidy = self.ratios, fit.tidy(alpha, self.method).set_index("term")
        rows = pd.DataFrame(ratios).join(tidy[["estimate", "std_error"]])
        rows.columns = pd.Index(["variable", "level", "cases", "controls", "ratio", *rows.columns[5:]])
        factors = {factor.term: factor.levels for factor in design.factors}
        rows["of_term"] = [term for term, columns in design.terms.items() for _ in factors.get(term, columns)]
        if self.scale == "ratio":
            return rows.assign(cell=shown_ratios(ratios))
        return rows.assign(cell=list(map(_coefficient, rows["estimate"], rows["std_error"], rows["note"])))

    def _lines(self, term: str, column: int | None) -> Iterator[_Line]:
        fit, label = self.fit, self.names[term]
        rows = self.rows[self.rows["of_term"] == term] if column is None else self.rows.loc[[fit.design.names[column]]]
        if column is None and self.scale == "ratio" and all(note.startswith(CURVE) for note in rows["note"]):
            yield from self._curve(term, label, rows["note"].iloc[0].removeprefix(CURVE).removeprefix("; "))
            return
        for row in rows.to_dict("records"):
            cases, controls = ("" if pd.isna(row[name]) else f"{row[name]:,}" for name in ("cases", "controls"))
            note = "" if row["note"] == REFERENCE else row["note"]
            yield _Line(row["variable"], row["level"], row["cell"], (cases, controls), note)
        if column is None and any(factor.term == term and len(factor.levels) > 2 for factor in fit.design.factors):
            yield from self._trend(term, label)

    def _trend(self, term: str, label: str) -> Iterator[_Line]:
        """Only for levels that are known to be in order: the numbers in C(x) may be mere codes."""
        fit = self.fit.fits[0] if isinstance(self.fit, PooledResult) else self.fit
        [factor] = [each for each in fit.design.factors if each.term == term]
        is_cut = factor.medians is not None or bool(calls(fit.design.covariates[term].expression, ["cut"]))
        if fit.state is None:
            if is_cut:
                self.remarks["There is no test for trend, as the fit has no rows to refit."] = None
            return
        if is_cut or getattr(fit.state.sample.variable(factor.variable).dtype, "ordered", False):
            scores = "the categories' medians" if is_cut else "the levels in order"
            yield from self._test(label, "p for trend", partial(self.fit.trend_test, term), f", by {scores}")

    def _curve(self, term: str, label: str, note: str) -> Iterator[_Line]:
        """A spline's coefficients are no ratios to report."""
        fit, variables = self.fit, self.fit.design.covariates[term].expression.variables
        weights = term_constraints(fit.estimates.coefficients, fit.design.terms[term])
        yield _Line(label, "", "a curve", note=note)
        yield from self._test(label, "p overall", partial(fit.inference.test, weights, np.zeros(len(weights))))
        yield from self._test(label, "p for nonlinearity", partial(fit.nonlinearity_test, variables[0]))

    def _test(self, label: str, name: str, test: Callable[[TestMethod], Test], how: str = "") -> Iterator[_Line]:
        can_refit = self.fit.estimates.has_likelihood and self.fit.state is not None and self.method != "wald"
        try:
            p_value = test("lr" if can_refit else "wald").p_value
        except DataError as error:
            self.remarks[f"No {name}: {str(error).partition('. ')[0].rstrip('.')}."] = None
        else:
            self.remarks[f"{name}: {wording.likelihood_ratio(self.fit) if can_refit else 'Wald'} test{how}."] = None
            yield _Line(label, name, journal_p_value(p_value) or "none", is_test=True)

    def facts(self) -> dict[str, str]:
        """The rows under the estimates."""
        fit, account, words, estimates = self.fit, self.fit.account, units(self.fit), self.fit.estimates
        others = [label for term, label in self.names.items() if term not in self.shown]
        facts = {"Adjusted for": ", ".join(others)}
        counts = {f"{words.case}s": account.cases, f"{words.control}s": account.controls}
        counts |= {"informative strata": account.informative_strata, "rows with a missing value": account.rows_missing}
        counts |= {"clusters": estimates.variance.clusters}
        counts |= {"imputations": fit.imputations if isinstance(fit, PooledResult) else 0}
        facts |= {name.capitalize(): f"{count:,}" if count else "" for name, count in counts.items()}
        is_comparable = estimates.options.supports("comparison")
        is_shown = is_comparable or estimates.has_likelihood
        facts[f"{'Penalised log' if fit.method == 'firth' else 'Log'}-likelihood"] = statistic(fit.llf) * is_shown
        facts["AIC"] = statistic(fit.aic) if is_comparable else ""
        return facts | {"Dispersion": "" if estimates.dispersion is None else number(estimates.dispersion.value, 3)}

    def sentences(self) -> list[str]:
        """For the footnote. They are those under the fit's own table, which has p-values where this has none."""
        interval = f"CI: {wording.interval_kind(self.fit, self.method)} confidence interval."
        key = interval if self.scale == "ratio" else "SE: standard error."
        source = self.ratios.footnote.replace(interval_key(self.fit, self.method), key)
        return [*re.split(r"(?<=\.) (?=[A-Z])", source), *self.remarks]

    def notes(self) -> Iterator[str]:
        """Those that cells refer to by a mark."""
        yield from (line.note for lines in self.sections for line in lines if line.note)
        if len(others := self.facts()["Adjusted for"]) > _LONGEST_LIST:
            yield others


def _coefficient(estimate: float, error: float, note: str) -> str:
    if note == REFERENCE:
        return f"0 ({REFERENCE})"
    if math.isnan(estimate):
        return "not estimable"
    return number(estimate, 3) + f" ({number(error, 3)})" * math.isfinite(error)


def _row_order(models: list[_Model]) -> list[tuple[str, str]]:
    """Each variable's rows stay together, with its tests last."""
    levels: dict[str, dict[str, bool]] = defaultdict(dict)
    for sections in zip(*(model.sections for model in models), strict=True):
        for lines in sections:
            for line in lines:
                levels[line.variable].setdefault(line.level, line.is_test)
    return [(variable, level) for variable, own in levels.items() for level in sorted(own, key=own.__getitem__)]


def _marks(models: list[_Model]) -> dict[str, str]:
    notes = dict.fromkeys(note for model in models for note in model.notes())
    return {note: f"[{n}]" for n, note in enumerate(notes, 1)}


def _laid_out(models: list[_Model]) -> TextTable:
    keys, marks, blank = _row_order(models), _marks(models), _Line("", "", "")
    found = [{line[:2]: line for lines in model.sections for line in lines} for model in models]
    grid = [[lines.get(key, blank) for key in keys] for lines in found]
    facts = [model.facts() for model in models]
    for own in facts:
        own["Adjusted for"] = f"see {marks[others]}" if (others := own["Adjusted for"]) in marks else others
    measures = sorted(
        dict.fromkeys(name for own in facts for name, text in own.items() if text),
        key=lambda name: next(list(own).index(name) for own in facts if name in own),
    )
    below = [""] * len(measures)
    variables = ["" if i and keys[i - 1][0] == variable else variable for i, (variable, _) in enumerate(keys)]
    columns = [["Variable", "", *variables, *measures], ["Level", "", *(level for _, level in keys), *below]]
    columns = columns[: 1 + any(level for _, level in keys)]
    text_columns = len(columns)

    def add_counts(model: _Model, counts: list[tuple[str, str]]) -> None:
        for side, noun in enumerate((units(model.fit).case, units(model.fit).control)):
            if any(pair[side] for pair in counts):
                columns.append(["", f"{noun.capitalize()}s", *(pair[side] for pair in counts), *below])

    by_row = [{line.counts for line in lines if line.counts[0]} for lines in zip(*grid, strict=True)]
    are_shared = all(len(each) < 2 for each in by_row) and len({(m.fit.words, m.fit.nobs) for m in models}) == 1
    if are_shared:
        add_counts(models[0], [next(iter(each), ("", "")) for each in by_row])
    for model, lines, own in zip(models, grid, facts, strict=True):
        cells = [f"{line.cell} {marks[line.note]}" if line.note else line.cell for line in lines]
        columns.append(
            [model.title, model.heading, *cells, *(own.get(name) or _IF_NONE.get(name, "") for name in measures)]
        )
        if not are_shared:
            add_counts(model, [line.counts for line in lines])
    header, *rows = zip(*([one_line(cell) for cell in column] for column in columns), strict=True)
    return TextTable(header, tuple(rows), tuple(j < text_columns for j in range(len(columns))), (1, 1 + len(keys)))


def _footnote(models: list[_Model]) -> str:
    """Each sentence once, with the titles of its models unless it holds for all."""
    owners: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for sentence in model.sentences():
            owners[sentence].append(model.title)
    sentences = [text if len(who) == len(models) else f"{joined(who)}: {text}" for text, who in owners.items()]
    return " ".join([*sentences, *(f"{mark} {note}." for note, mark in _marks(models).items())])


def _numbers(models: list[_Model]) -> pd.DataFrame:
    parts = []
    for model in models:
        parts.append(model.rows[model.rows["of_term"].isin(model.shown)].reset_index().assign(model=model.title))
        if len(spreads := model.spreads):
            parts.append(spreads.assign(model=model.title, term=spreads["kind"] + " of " + spreads["term"], note=""))
    names = ["model", "term", "variable", "level", "cases", "controls", "estimate", "std_error", "ratio"]
    return pd.concat(parts, ignore_index=True)[[*names, "conf_low", "conf_high", "p_value", "note"]]


class ModelTable:
    """What `clogit.table` returns. It prints as text, and shows as HTML in a notebook.

    Examples:
        >>> crude = clogit.fit("case ~ induced + strata(stratum)", "examples/data/infert.csv")
        >>> adjusted = clogit.fit("case ~ induced + spontaneous + strata(stratum)", "examples/data/infert.csv")
        >>> table = clogit.table({"Crude": crude, "Adjusted": adjusted}, terms="induced")
    """

    def __init__(self, document: Document, numbers: pd.DataFrame) -> None:
        self._document, self._numbers = document, numbers

    @property
    def footnote(self) -> str:
        """The estimators, the kinds of interval and test, and the notes on marked cells."""
        return self._document.footnote

    def tidy(self) -> pd.DataFrame:
        """The unrounded numbers of the terms shown.

        Returns:
            A row for each model and coefficient or reference level: model, term, variable, level, cases, controls,
            estimate, std_error, ratio, the ratio's conf_low and conf_high, p_value and note. A mixed fit adds rows such
            as "sd of price", which have no ratio, and their estimate's own limits.

        Examples:
            >>> table.tidy()["ratio"].round(2).tolist()
            [1.08, 4.09]
        """
        return InertFrame(self._numbers.copy())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table and its footnote to a file. A failure leaves an existing one as it was.

        Args:
            path: Its name, which ends in .docx, .xlsx, .md, .tex, .html or .csv.

        Examples:
            >>> table.save("table2.xlsx")
        """
        self._document.save(path)

    def to_markdown(self, buf: Destination = None) -> str | None:
        """The table and its footnote, as Markdown.

        Args:
            buf: A path or an open stream. Without one, the text is returned.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> "4.09 (2.02 to 8.30)" in table.to_markdown()
            True
        """
        return deliver(self._document.markdown(), buf)

    def to_latex(self, buf: Destination = None) -> str | None:
        """The table and its footnote, as a LaTeX tabular.

        Args:
            buf: A path or an open stream. Without one, the text is returned.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> table.to_latex("table2.tex")
        """
        return deliver(self._document.latex(), buf)

    def to_html(self, buf: Destination = None) -> str | None:
        """The table and its footnote, as a page.

        Args:
            buf: A path or an open stream. Without one, the text is returned.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> table.to_html("table2.html")
        """
        return deliver(self._document.html(), buf)

    def __repr__(self) -> str:
        return f"{self._document.table.as_text(sys.maxsize)}\n\n{fill(one_line(self.footnote), WIDTH)}"

    def _repr_html_(self) -> str:
        parts = noted_table(self._document.table, self.footnote)
        return '<div class="clogit tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"
