"""`cross_validate`: how well a fit's model predicts strata that it has not seen."""

from __future__ import annotations

import math
import warnings
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clogit.arguments import Seed, generator, whole_number
from clogit.arrays import Codes
from clogit.display import Summarised
from clogit.errors import ConvergenceError, DataError, SeparationWarning
from clogit.inference.diagnostics import ranking_of
from clogit.inference.held_out import Fold, deal_folds, folds_table, limiting_outcomes, logliks, uncertain_part
from clogit.inference.model import HeldOut
from clogit.inference.ranking import Ranking
from clogit.io.frames import own_name
from clogit.io.labels import code_labels
from clogit.messages import as_typed, at_row, counted, named
from clogit.progress import Progress
from clogit.report.result import FitResult
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, statistic
from clogit.report.wording import model_facts
from clogit.sample.grouping import column_by, groups_of_strata
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients

_MOST_FOLDS_SHOWN = 20


def cross_validate(
    fit: FitResult, folds: int = 5, by: str | ArrayLike | None = None, *, seed: Seed = 0
) -> CrossValidation:
    """Refit without each fold of strata in turn, and score the strata that were held out.

    The refits keep the fit's options, weights, knots and levels. Fits to the same rows get the same folds from the same
    seed and groups, as `penalized_path` does, so their scores can be compared.

    Args:
        fit: A fit that has its rows.
        folds: The number of folds. At most the number of informative strata, or of groups.
        by: The name of any column of the fit's data, or a label for each row. The strata of a group share a fold. By
            default the groups are the fit's clusters or PSUs, or those of its random terms, if it has any.
        seed: Decides the folds: an integer, a NumPy generator, or None for fresh randomness.

    Returns:
        The held-out log-likelihood, concordance and hit rate, in all and by fold.

    Warns:
        SeparationWarning: Some refit has no finite estimate for a term.

    Examples:
        >>> fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", "examples/data/infert.csv")
        >>> scores = clogit.cross_validate(fit)
        >>> scores.null_loglik < scores.loglik < fit.llf
        True

    References:
        Stone (1974). Cross-validatory choice and assessment of statistical predictions. Journal of the Royal
        Statistical Society B 36, 111.
    """
    if not isinstance(fit, FitResult):
        raise DataError(
            f"cross_validate takes a result of clogit.fit, not a {type(fit).__name__}. For a penalty, use "
            "penalized_path(..., cv=10)."
        )
    count, rng = whole_number("folds", folds, least=2), generator(seed)
    sample = fit.model.rows("cross_validation")
    options, (whole, groups, labels) = sample.options, _kept_whole(sample, by)
    dealt = deal_folds(sample, count, rng, "folds", groups)
    names: list[Any] = list(range(1, count + 1))
    if by is not None and groups is not None and len({*groups[sample.problem.strata.informative].tolist()}) == count:
        # Each group is a fold, so the folds keep the user's labels.
        names = [_fold_name(labels[groups[fold.strata[0]]]) for fold in dealt]
        order = pd.Index(names).argsort() if len(set(map(type, names))) == 1 else np.argsort(list(map(str, names)))
        dealt, names = [dealt[k] for k in order], [names[k] for k in order]
    # An unconditional fit has no intercept for a new stratum, so it too is scored given the stratum's total.
    scored = sample.by_method("conditional") if fit.method == "unconditional" else sample
    refit, scores = fit.model.without_strata(groups), []
    with Progress("Cross-validating", "folds", count) as progress:
        for fold in dealt:
            try:
                scores.append(_score(scored, fold, refit(fold.split(sample.problem)[0])))
            except (DataError, ConvergenceError) as error:
                raise type(error)(f"With one fold of the cross-validation held out: {error}") from error
            progress.advance()
    if options.survey is not None:  # a sampling weight does not count copies of a stratum
        dealt = [fold._replace(copies=np.ones(len(fold.strata))) for fold in dealt]
    result = CrossValidation(fit, scores, dict(zip(names, dealt, strict=True)), whole)
    if any(score.coefficients.limits is not None for score in scores):
        warnings.warn(result.notes[0], SeparationWarning, stacklevel=2)
    return result


def _fold_name(label: Any) -> Any:
    """A label that was read from a file as the text "2" names the fold 2."""
    is_whole = isinstance(label, str) and label.isdecimal() and str(int(label)) == label
    return int(label) if is_whole else as_typed(label)


def _kept_whole(sample: Sample, by: Any) -> tuple[str, Codes | None, list[Any]]:
    """The name of the units that folds keep whole, each stratum's group (strata,), and the groups' labels.

    The groups are None if the units are the strata or the clusters.
    """
    options = sample.options
    if by is None and options.group is None:
        column = options.described("cluster") or options.described("psu")
        are_whole = column and sample.clusters is not None and sample.clusters.of_row is None
        return f"{'clusters' if options.survey is None else 'PSUs'} ({column})" if are_whole else "strata", None, []
    if by is None:  # clusters hold whole groups
        by = next(filter(lambda each: each is not None, map(options.weighting.get, ("cluster", "psu", "group"))))
    name = by if isinstance(by, str) else own_name(by, "by")
    labels = code_labels((name,), [column_by(sample, by, as_labels=True)])
    if (unlabelled := (labels.codes < 0) & sample.problem.strata.informative_rows()).any():
        raise DataError(f"{name} is missing in {at_row(unlabelled.argmax())}, so that row has no fold. Fill it in.")
    return (
        f"groups ({name})",
        groups_of_strata(sample, labels, sample.problem.strata.informative_rows()),
        labels.index().tolist(),
    )


class _Score(NamedTuple):
    """The scores of one fold.

    Attributes:
        coefficients: The coefficients of the refit.
        loglik: The log-likelihood of the held-out strata.
        null_loglik: That log-likelihood with every coefficient 0.
        ranking: None if the family has no cases and controls.
        unscored: The number of strata whose outcome has a probability of 0, or an unknown one, under separation.
    """

    coefficients: Coefficients
    loglik: float
    null_loglik: float
    ranking: Ranking | None
    unscored: int


def _score(sample: Sample, fold: Fold, refit: HeldOut) -> _Score:
    """A ranking is scored by its successive choices, and an ordered outcome at each of its thresholds."""
    options, coefficients = sample.options, refit.coefficients
    held, origins = fold.split(sample.problem)[1].expanded()
    places = np.arange(len(held.strata.sizes)) if origins is None else origins.stratum
    signs, constant = limiting_outcomes(coefficients, held, options), options.family.loglik_constant(held)
    rest, lost = uncertain_part(held, signs)
    null = logliks(held, np.zeros((1, len(coefficients.beta))), options.thread_count).item()
    ranking = None if options.family.is_count else ranking_of(held, coefficients.beta, signs, options.thread_count)
    height = -math.inf if lost.any() else refit.loglik(rest, places) + constant
    return _Score(coefficients, height, null + constant, ranking, len(np.unique(places[lost])))


class CrossValidation(Summarised):
    """What `clogit.cross_validate` returns. Each measure is over all the folds, with the fit's weights and counts.

    Attributes:
        loglik (float): The conditional log-likelihood of each stratum, under the refit that held it out, summed.
        null_loglik (float): The same with every coefficient 0, which a useful model must beat.
        concordance (float): The share of case-control pairs within strata whose case has the higher predictor.
        hit_rate (float): The share of cases that are among their stratum's top m, where it has m cases. Rows that are
            tied at the edge share the places left.
        folds (pandas.DataFrame): By label, the fold of each informative stratum, and its copies there. Folds count
            from 1, unless each group of `by` is a fold and gives it its label.
        account (Account): What became of the data's rows and strata.
        notes (list): Cautions about the scores, as sentences.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> scores = clogit.cross_validate(clogit.fit(formula, "examples/data/infert.csv"))
    """

    def __init__(self, fit: FitResult, scores: list[_Score], folds: dict[Any, Fold], kept_whole: str) -> None:
        sizes = [int(fold.copies.sum()) for fold in folds.values()]
        rows = [_measures([score]) for score in scores]
        self._table = pd.DataFrame({"fold": list(folds), "strata": sizes}).join(pd.DataFrame(rows))
        self.loglik, self.null_loglik, self.concordance, self.hit_rate = _measures(scores).values()
        self.folds = folds_table(list(folds.values()), fit.model.rows("cross_validation").stratum_labels(), list(folds))
        self.account, self.notes = fit.account, _notes(fit, scores)
        self._title = f"Cross-validation of a {fit.words.model}"
        facts = {label: text for label, text in model_facts(fit.model).items() if label != "Variance"}
        self._facts = facts | {"Folds": f"{len(folds):,}, of whole {kept_whole}"}

    def tidy(self) -> pd.DataFrame:
        """The measures of each fold.

        Returns:
            A row for each: fold, strata, loglik, null_loglik, concordance and hit_rate.

        Examples:
            >>> scores.tidy()["strata"].tolist()
            [17, 17, 17, 16, 16]
        """
        return self._table.copy()

    def _totals(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self._table.columns[2:]}

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values.

        Returns:
            loglik, null_loglik, concordance and hit_rate, then the rows of `tidy` as folds, sample and notes.

        Examples:
            >>> len(scores.to_dict()["folds"])
            5
        """
        folds = self._table.to_dict("records")
        return {**self._totals(), "folds": folds, "sample": asdict(self.account), "notes": self.notes}

    def summary(self) -> Summary:
        """The account of the data, and the measures in all and, for up to 20 folds, in each.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> scores.summary().facts["Folds"]
            '5, of whole strata'
        """
        each = self._table.to_dict("records") if len(self._table) <= _MOST_FOLDS_SHOWN else []
        rows = pd.DataFrame([{"strata": self._table["strata"].sum(), **self._totals()}, *each])
        columns: dict[str, Any] = {
            "Held out": ["All", *(f"Fold {row['fold']}" for row in each)],
            "strata": map("{:,}".format, rows["strata"]),
            "log-likelihood": map(statistic, rows["loglik"]),
            "with all coefficients 0": map(statistic, rows["null_loglik"]),
        }
        if not math.isnan(self.concordance):
            columns |= {
                name.replace("_", " "): map("{:.3f}".format, rows[name]) for name in ("concordance", "hit_rate")
            }
        return Summary(self._title, self._facts, TextTable.of(columns), self.notes)


def _measures(scores: list[_Score]) -> dict[str, float]:
    rankings = [score.ranking for score in scores if score.ranking is not None]
    total = Ranking(*map(math.fsum, zip(*rankings, strict=True))) if rankings else Ranking(*[math.nan] * 4)
    return {
        "loglik": sum(score.loglik for score in scores),
        "null_loglik": sum(score.null_loglik for score in scores),
        "concordance": total.concordance,
        "hit_rate": total.hit_rate,
    }


def _notes(fit: FitResult, scores: list[_Score]) -> list[str]:
    """The note on separation comes first, since the warning quotes it."""
    notes, is_known = [], fit.term_status.to_numpy() != "aliased"
    status = np.array([score.coefficients.status for score in scores], str).reshape(len(scores), -1)

    def where(*kinds: str) -> str:
        found = np.isin(status, kinds) & is_known
        terms = named(list(fit.params.index[found.any(axis=0)]))
        return terms and f"{terms} in {found.any(axis=1).sum():,} of {len(scores):,} refits"

    if diverging := where("infinite", "undetermined"):
        note = f"Separation leaves no finite estimate for {diverging}. Their predictions use the infinite limit."
        if unscored := sum(score.unscored for score in scores):
            note += (
                f" In {counted(unscored, 'stratum', 'strata')} held out, the observed outcome then has a probability "
                "that is 0 or unknown, so the log-likelihood is minus infinity."
            )
        has_firth = fit.estimates.options.supports("firth")
        notes.append(f"{note} Merge rare categories" + (', or fit with method="firth".' if has_firth else "."))
    if aliased := where("aliased"):
        notes.append(f"The training strata give no estimate for {aliased}. There the coefficient is taken as 0.")
    if scores[0].ranking is None:
        notes.append("Counts have no cases and controls to rank, so there is no concordance or hit rate.")
    if (family := fit.estimates.options.family).expands:
        parts = "at every threshold, as outcomes of 0 and 1" if family.is_composite else "by their successive choices"
        notes.append(f"The strata are scored {parts}.")
    if (group := fit.estimates.options.group) is not None:
        notes.append(
            f"Each group ({group}) is new to its refit. Its likelihood is integrated over the population, and its rows "
            "are ranked by the mean coefficients."
        )
    return notes
