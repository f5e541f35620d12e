"""The kind of study that a sample comes from, and that study's own words for its rows and strata."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple, get_args

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.io.labels import COHORT_ROW, DAYS
from clogit.sample.account import Account
from clogit.sample.family import Vocabulary
from clogit.sample.options import Options, StudyKind

STUDIES = (*get_args(StudyKind), "case series")

_CHOICE_OUTCOMES = {"choice", "chosen", "chose", "choose", "choiceind", "selected", "picked", "bought", "purchase"}
_CHOICE_COLUMNS = {"price", "task", "chid", "choice_set", "choice_id", "respondent"}
_TIMES = {"year", "wave", "period", "time", "t", "month", "week", "quarter", "visit", "occasion"}
RESPONDENT_COLUMNS = {"id", "person", "respondent", "respondent_id", "resp_id", "respid", "individual", "subject"}
_CASE_OUTCOMES = {"case", "cases", "case_control", "casecontrol"}


class Study(NamedTuple):
    """A study's words. A noun is a pair: its singular and its plural.

    Attributes:
        kind: One of `STUDIES`.
        stratum: What a stratum is.
        row: What a row is.
        case: What the outcome counts.
        control: What the cases are compared with. None if they are told among all the rows.
        no_case: What a stratum has if it has no case.
        no_control: What a stratum has if it has cases and yet does not inform. Empty if that cannot happen.
        headings: Those of a table's columns of cases and controls.
        group: What has random coefficients of its own.
    """

    kind: str
    stratum: tuple[str, str]
    row: tuple[str, str]
    case: tuple[str, str]
    control: tuple[str, str] | None
    no_case: str
    no_control: str
    headings: tuple[str, str]
    group: tuple[str, str] = ("group", "groups")

    def in_tables(self, words: Vocabulary) -> Vocabulary:
        """The family's words for the names of a table's columns. A case series counts days beside its events."""
        return words._replace(control="day") if self.kind == "case series" else words


def _noun(singular: str) -> tuple[str, str]:
    return singular, f"{singular}s"


def study_words(kind: str, words: Vocabulary) -> Study:
    """The family's words, unless the kind of study has its own."""
    if kind == "choice":
        nouns = _noun("choice set"), _noun("alternative"), _noun("choice")
        return Study(kind, *nouns, None, "no choice", "one alternative", ("Chosen", "Not chosen"), _noun("respondent"))
    if kind == "panel":
        nouns = _noun("unit"), _noun("observation"), ("outcome of 1", "outcomes of 1")
        return Study(kind, *nouns, None, "only 0s", "only 1s", ("Outcome 1", "Outcome 0"))
    if kind == "case series":
        nouns = ("person", "people"), _noun("interval"), _noun("event")
        return Study(kind, *nouns, None, "no event", "a single interval", ("Events", "Person-days"))
    if kind == "case-crossover":
        words = words._replace(case="event", control="referent day", no_control="no referent day")
    case, control = _noun(words.case), _noun(words.control)
    headings = case[1].capitalize(), control[1].capitalize()
    return Study(
        kind, ("stratum", "strata"), _noun("row"), case, control, f"no {words.case}", words.no_control, headings
    )


def kind_of_study(options: Options, design: Design, account: Account, columns: Collection[str]) -> str:
    """The user's word, or what a builder's `columns`, the names and the strata show. It decides only words."""
    if options.study == "choice" and account.stratum_cases[1] > 1:
        raise DataError('study="choice" needs one choice in each set, and some strata have more. Leave out study=.')
    if options.study is not None:
        return options.study
    if DAYS in options.built:
        return "case series"
    if not options.family.has_controls:
        return "stratified"
    outcome, names = design.outcome.lower(), {name.lower() for name in (*columns, *design.variables, *design.strata)}
    if account.stratum_cases[1] > 1:
        # Matching gives every set a case and a control. In a panel, many units keep one outcome throughout.
        constant = account.strata - account.informative_strata - account.strata_lost_to_missing
        is_repeated = bool(names & _TIMES) or account.stratum_size[0] == account.stratum_size[1]
        is_panel = constant and is_repeated and options.counts is None and outcome not in _CASE_OUTCOMES
        return "panel" if is_panel else "stratified"
    if options.built:
        return "case-crossover"
    if COHORT_ROW in columns:
        return "nested"
    has_choice_columns = "alternative" in names or (outcome not in _CASE_OUTCOMES and names & _CHOICE_COLUMNS)
    return "choice" if outcome in _CHOICE_OUTCOMES or has_choice_columns else "matched"
