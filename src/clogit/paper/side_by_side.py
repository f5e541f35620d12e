"""`table`: several fits side by side, as a paper's main table has them."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from os import PathLike
from textwrap import fill
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

from clogit.arguments import check_alpha
from clogit.errors import DataError
from clogit.formula.names import columns_shown, listed_names
from clogit.inference.combinations import IntervalMethod
from clogit.inference.effects import Kept, Where, effects, refuse_unused
from clogit.inference.nesting import have_same_rows
from clogit.io.export import InertFrame
from clogit.messages import joined, not_in_model, one_line
from clogit.report import wording
from clogit.report.documents import Destination, Document, deliver
from clogit.report.effect_rows import (
    REFERENCE,
    count_cells,
    effect_rows,
    ratio_cells,
    records,
    term_labels,
    without_bases,
)
from clogit.report.labels import LabelTexts, labels_within, read_labels
from clogit.report.result import FitResult
from clogit.report.shape_tests import shape_tests
from clogit.report.tables import WIDTH, TextTable, confidence, interval_text, journal_p_value, number, statistic
from clogit.report.wording import DisplayNames

Scale: TypeAlias = Literal["ratio", "coefficient"]

_LONGEST_LIST = 32  # characters; a longer list of adjustments would widen its column, so it goes in the footnote
_STARRED = (0.05, 0.01, 0.001)
_BOUNDARY = "at the boundary"
_IF_NONE = {"Adjusted for": "nothing", "Rows with a missing value": "0"}  # beside a model that has some


def table(
    fits: FitResult | Sequence[FitResult] | Mapping[str, FitResult],
    terms: str | Sequence[str] | None = None,
    *,
    scale: Scale = "ratio",
    alpha: float = 0.05,
    method: IntervalMethod = None,
    labels: LabelTexts | None = None,
    at: Mapping[str, Any] | None = None,
    reference: Mapping[str, Any] | None = None,
    per: Mapping[str, Any] | None = None,
    stars: bool = False,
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
            by default they are those of `term_tests`.
        labels: What to call variables or terms, as in `odds_ratios`. Each must be in at least one fit.
        at: As in `odds_ratios`, for the fits that have the variable.
        reference: Likewise.
        per: Likewise.
        stars: Whether to mark each effect's p-value below 0.05, 0.01 and 0.001 with one, two and three stars.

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
    if isinstance(terms, FitResult):
        raise DataError("table takes its fits in one list or dict, as in table([crude, adjusted]).")
    named, where = _named(fits), Where(at, reference, per).checked()
    wanted = None if terms is None else listed_names(terms)
    labelled = [each.name for each in read_labels(labels, lambda x: any(fit.design.spelt(x) for fit in named.values()))]
    known = [name for fit in named.values() for name in (*fit.design.variables, *fit.design.terms, *fit.design.names)]
    for name in (*(wanted or ()), *labelled, *(name for _, name in where.names())):
        if not any(fit.design.spelt(name) for fit in named.values()):
            raise not_in_model(name, "variable or term", known)
    columns = []
    for title, fit in named.items():
        columns.append(_Column(title, fit, wanted, scale, alpha, method, labels or {}, where, stars))
        if fit.inference.is_withheld(method):  # it has no intervals, so the conditional fit stands beside it
            columns.append(
                _Column(
                    f"{title}, conditional", fit.conditional, wanted, scale, alpha, method, labels or {}, where, stars
                )
            )
    refuse_unused(where, *(found for column in columns for found in column.found))
    compared = [column.fit for column in columns if column.fit.model.supports("comparison")]
    has_aic = all(have_same_rows(compared[0], fit) for fit in compared[1:])
    footnote = _footnote(columns) + (
        "" if has_aic else " There is no AIC or BIC, as the fits differ in their rows or likelihood."
    )
    # Latent classes count groups, and the BICs of a table can be compared only if they all count alike.
    units = max((fit.model.height.units for fit in compared), default=0) if has_aic else 0
    footnote += f" Each BIC has the sample size {units:,}, the number of groups in the latent classes." if units else ""
    return ModelTable(Document(joined(list(named)), _laid_out(columns, has_aic, units), footnote), _numbers(columns))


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


class _Line(NamedTuple):
    """One model's part of a row. Rows of different models are the same if their `variable` and `level` are."""

    variable: str
    level: str
    cell: str
    counts: tuple[str, str] = ("", "")
    note: str = ""
    is_test: bool = False


class _Column:
    """One fit's part of the table."""

    def __init__(
        self,
        title: str,
        fit: FitResult,
        wanted: list[str] | None,
        scale: Scale,
        alpha: float,
        method: IntervalMethod,
        labels: LabelTexts,
        where: Where,
        stars: bool,
    ) -> None:
        self.stars = stars
        self.title, self.fit, self.scale, self.method, design = title, fit, scale, method, fit.design
        self.labels = DisplayNames(design, labels_within(labels, design))
        self.remarks, self.heading = dict[str, None](), f"Log {fit.words.ratio} (SE)"
        if scale == "ratio":
            self.heading = fit.words.ratio.capitalize() + (
                "" if fit.inference.is_withheld(method) else f" ({confidence(alpha)} CI)"
            )
        # A section for each name, so that the rows of different fits keep the order in which they were asked for.
        chosen = [columns_shown(design, name) if design.spelt(name) else [] for name in wanted or ()]
        chosen = chosen or [columns_shown(design, None)]
        keep: list[Kept] = [] if scale == "ratio" else ["contrasts", "curves"]
        self.found = [effects(fit.model, where.within(design), columns, keep) for columns in chosen]
        parts = [effect_rows(fit.model, found, alpha, method, self.labels) for found in self.found]
        parts = [without_bases(rows, design) for rows in parts] if scale == "ratio" else parts
        self.sections, self.rows = [list(self._lines(rows)) for rows in parts], pd.concat(parts)
        self.shown = {j for found in self.found for effect in found.rows for j in effect.columns}
        self.spreads = self._spreads(alpha, {design.names[j] for j in self.shown})
        self.sections.append([_Line(*row) for row in self.spreads[["variable", "level", "cell"]].to_numpy()])

    def _spreads(self, alpha: float, shown: set[str]) -> pd.DataFrame:
        """A mixed fit's SDs and correlations of the coefficients that are shown. Neither scale transforms them."""
        if (rows := self.fit.model.spreads(alpha)) is None:
            return pd.DataFrame(columns=["variable", "level", "cell"])
        rows, names = rows[rows["terms"].map(shown.issuperset)], self.labels
        if self.scale == "ratio":
            brackets = [interval_text(low, high, 2) for low, high in rows[["conf_low", "conf_high"]].to_numpy()]
        else:
            brackets = [number(error, 3) for error in rows["std_error"]]
        values = [number(value, 2 if self.scale == "ratio" else 3) or "not estimable" for value in rows["estimate"]]
        brackets = [
            text or (_BOUNDARY if status == "boundary" else "")
            for status, text in zip(rows["status"], brackets, strict=True)
        ]
        if len(rows):
            group, ratio = self.fit.design.model.group, self.fit.words.ratio
            self.remarks[
                f"SD: standard deviation between {self.fit.model.study.group[1]} ({group}) of the log {ratio}."
            ] = None
        kinds = rows["kind"].map({"sd": "SD", "correlation": "Correlation"})
        about = [" with ".join(map(names.column, terms)) for terms in rows["terms"]]
        return rows.assign(
            variable=[f"{kind} of {terms}" for kind, terms in zip(kinds, about, strict=True)],
            level="",
            cell=[f"{value} ({text})" if text else value for value, text in zip(values, brackets, strict=True)],
        )

    def _lines(self, rows: pd.DataFrame) -> Iterator[_Line]:
        """Each term's effects, followed by its tests."""
        cells = ratio_cells(rows) if self.scale == "ratio" else list(map(_coefficient, rows.itertuples()))
        if self.stars:
            cells = list(map(_starred, cells, rows["p_value"]))
            levels = "; ".join(f"{'*' * count} p < {level}" for count, level in enumerate(_STARRED, 1))
            self.remarks[f"{levels}, by the {wording.p_value_kind(self.fit.model, self.method)} test."] = None
        counts = zip(count_cells(rows["cases"]), count_cells(rows["controls"]), strict=True)
        notes = rows["note"].mask(rows["is_reference"], "")
        variables = [row.effect.under_outcome(row.variable, ": ") for row in records(rows)]
        lines, last = map(_Line, variables, rows["level"], cells, counts, notes), self.fit.design.equations[-1]
        for _, pairs in groupby(zip(rows["effect"], lines, strict=True), lambda pair: (pair[0].outcome, pair[0].term)):
            own, term_lines = zip(*pairs, strict=True)
            yield from term_lines
            is_whole = {j for effect in own for j in effect.columns} >= {*self.fit.design.terms[own[0].term]}
            is_tested = is_whole and own[0].outcome == last and (self.scale == "ratio" or own[0].kind != "basis")
            for test in shape_tests(self.fit.model, own[0], self.method) if is_tested else ():
                self.remarks[test.remark] = None
                if test.p_value is not None:
                    name = f"{test.name}, in all outcomes" if last else test.name
                    yield _Line(term_lines[-1].variable, name, journal_p_value(test.p_value) or "none", is_test=True)

    def facts(self, has_aic: bool = True, units: int = 0) -> dict[str, str]:
        """The rows under the estimates. `units` is BIC's sample size, if that is not the number of individuals."""
        fit, account, model, study = self.fit, self.fit.account, self.fit.model, self.fit.model.study
        terms = term_labels(fit.design, self.labels)
        facts = {
            "Adjusted for": ", ".join(
                label for term, label in terms.items() if self.shown.isdisjoint(fit.design.terms[term])
            )
        }
        others = (study.control[1], account.controls) if study.control else (study.row[1], account.individuals)
        counts = dict(
            [(study.case[1], account.cases), others, (f"informative {study.stratum[1]}", account.informative_strata)]
        )
        counts["respondents"] = model.respondents
        counts |= {"rows with a missing value": account.rows_missing, "clusters": fit.estimates.variance.clusters}
        facts |= {
            name.capitalize(): f"{count:,}" if count else ""
            for name, count in (counts | dict(model.describe().counts)).items()
        }
        is_shown = model.supports("comparison") or fit.estimates.has_likelihood
        facts[f"{'Penalised log' if fit.method == 'firth' else 'Log'}-likelihood"] = (
            statistic(fit.llf) if is_shown else ""
        )
        facts["AIC"] = statistic(fit.aic) if model.supports("comparison") and has_aic else ""
        height = model.height if facts["AIC"] else None
        facts["BIC"] = statistic(height.criterion(math.log(units or fit.nobs))) if height else ""
        if height and units:  # a fit without classes is the one to beat
            facts["CAIC"] = statistic(height.criterion(1 + math.log(units)))
        facts |= model.describe().measures if has_aic else {}
        return facts | {"Dispersion": number(model.dispersion, 3)}

    def sentences(self) -> list[str]:
        """For the footnote."""
        model, has_counts = self.fit.model, bool(self.rows["cases"].notna().any())
        interval = f"CI: {wording.interval_kind(model, self.method)} confidence interval."
        key = interval if self.scale == "ratio" else "SE: standard error."
        sentences = wording.source_sentences(model, self.method, key, self.labels, has_counts=has_counts)
        if model.estimates.variance.clusters and model.estimates.has_likelihood:
            sentences.append("The log-likelihood assumes independent counts.")
        return [*sentences, *self.remarks]

    def notes(self) -> Iterator[str]:
        """Those that cells refer to by a mark."""
        yield from (line.note for lines in self.sections for line in lines if line.note)
        if len(others := self.facts()["Adjusted for"]) > _LONGEST_LIST:
            yield others


def _coefficient(row: Any) -> str:
    if row.is_reference:
        return f"0 ({REFERENCE})"
    error = f" ({number(row.std_error, 3)})" if math.isfinite(row.std_error) else ""
    return "not estimable" if math.isnan(row.estimate) else number(row.estimate, 3) + error


def _starred(cell: str, p_value: float) -> str:
    """The stars follow the estimate, before its bracket."""
    estimate, space, rest = cell.partition(" (")
    return estimate + "*" * sum(p_value < level for level in _STARRED) + space + rest


def _row_order(models: list[_Column]) -> list[tuple[str, str]]:
    """Each variable's rows stay together, with its tests last. So do each outcome's, if there are several."""
    levels: dict[str, dict[str, bool]] = defaultdict(dict)
    for sections in zip(*(model.sections for model in models), strict=True):
        for lines in sections:
            for line in lines:
                levels[line.variable].setdefault(line.level, line.is_test)
    outcomes = [f"{outcome}: " for model in models for outcome in model.fit.design.outcomes]
    order = sorted(levels, key=lambda name: next((k for k, each in enumerate(outcomes) if name.startswith(each)), -1))
    return [(name, level) for name in order for level in sorted(levels[name], key=levels[name].__getitem__)]


def _marks(models: list[_Column]) -> dict[str, str]:
    notes = dict.fromkeys(note for model in models for note in model.notes())
    return {note: f"[{n}]" for n, note in enumerate(notes, 1)}


def _laid_out(models: list[_Column], has_aic: bool, units: int) -> TextTable:
    keys, marks, blank = _row_order(models), _marks(models), _Line("", "", "")
    found = [{line[:2]: line for lines in model.sections for line in lines} for model in models]
    grid = [[lines.get(key, blank) for key in keys] for lines in found]
    facts = [model.facts(has_aic, units) for model in models]
    for own in facts:
        own["Adjusted for"] = f"see {marks[others]}" if (others := own["Adjusted for"]) in marks else others
    measures = sorted(
        dict.fromkeys(name for own in facts for name, text in own.items() if text),
        key=lambda name: max(list(own).index(name) for own in facts if name in own),
    )
    below = [""] * len(measures)
    variables = ["" if i and keys[i - 1][0] == variable else variable for i, (variable, _) in enumerate(keys)]
    columns = [["Variable", "", *variables, *measures], ["Level", "", *(level for _, level in keys), *below]]
    columns = columns[: 1 + any(level for _, level in keys)]
    text_columns = len(columns)

    def add_counts(model: _Column, counts: list[tuple[str, str]]) -> None:
        for side, heading in enumerate(model.fit.model.study.headings):
            if any(pair[side] for pair in counts):
                columns.append(["", heading, *(pair[side] for pair in counts), *below])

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


def _footnote(models: list[_Column]) -> str:
    """Each sentence once, with the titles of its models unless it holds for all."""
    owners: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for sentence in model.sentences():
            owners[sentence].append(model.title)
    by_owners: dict[str, list[str]] = {"": []}
    for text, who in owners.items():
        by_owners.setdefault("" if len(who) == len(models) else f"{joined(who)}: ", []).append(text)
    sentences = [prefix + " ".join(texts) for prefix, texts in by_owners.items() if texts]
    return " ".join([*sentences, *(f"{mark} {note}." for note, mark in _marks(models).items())])


def _numbers(models: list[_Column]) -> pd.DataFrame:
    parts = []
    for model in models:
        rows = model.rows[~model.rows.index.duplicated()]
        parts.append(
            rows.assign(estimate=rows["estimate"].mask(rows["is_reference"])).reset_index().assign(model=model.title)
        )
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
            A row for each model and effect or reference level: model, term, variable, level, cases, controls,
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
        return self._document.fragment()

    def _repr_markdown_(self) -> str:
        return self._document.markdown()
