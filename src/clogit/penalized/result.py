"""The result of the elastic net: coefficients along the path, and the penalties that cross-validation chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from textwrap import shorten
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from clogit.arguments import whole_number
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.families.logit.family import LOGIT
from clogit.inference.held_out import folds_table
from clogit.inference.notes import alias_notes
from clogit.inference.prediction import predict_expected
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import counted, one_line, some
from clogit.penalized.cross_validation import HeldOutScores
from clogit.penalized.scaling import ElasticNet
from clogit.penalized.solver import Step
from clogit.report.plots.figures import GUIDE, INK, Axes, axes_for, plain
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, number, statistic
from clogit.report.wording import account_facts
from clogit.sample.new_data import NewData, new_sample
from clogit.sample.options import RowValues
from clogit.sample.sample import Sample
from clogit.sample.study import study_words
from clogit.solve.solution import Coefficients

Choice: TypeAlias = float | Literal["best", "one_se"]

SATURATED = 0.99  # the share of the deviance at which an automatic path ends
_SAME_ALPHA = 1e-5  # a penalty copied from the summary has six digits


def divergence_note(coefficients: Coefficients, names: Sequence[str]) -> str:
    terms = [
        name for name, state in zip(names, coefficients.status, strict=True) if state in ("infinite", "undetermined")
    ]
    return (
        f"Separation: the unpenalised terms predict some rows perfectly, so there is no finite estimate for "
        f"{some(terms)}. The other terms are at their finite limits. Penalise those terms, or merge rare categories."
    )


class PenalizedPath(Summarised):
    """What `clogit.penalized_path` returns. It holds none of the study's rows, and has no p-values.

    Where a method takes `alpha`, that is "best", "one_se", or one of `alphas`.

    Attributes:
        alphas (ndarray): The penalties, from the largest to the smallest.
        coefs (DataFrame): Log odds ratios in the columns' own units: a row for each penalty, a column for each term.
            An unpenalised term is NaN if it is aliased, and infinite or NaN if it diverges.
        steps (DataFrame): A row for each penalty: alpha, nonzero (penalised terms), loglik and deviance_explained;
            with `cv=`, also cv_loglik (held out, for each informative stratum) and cv_std_error.
        scales (Series): The s that multiplies each coefficient in the penalty.
        unpenalized (tuple[str, ...]): The columns that are not penalised.
        l1_ratio (float): The lasso's share of the penalty.
        standardize (bool): Whether `scales` are the standard deviations within strata.
        notes (list[str]): What a reader must know. The summary prints them.
        account (Account): The account of the data. `sample` is the same.
        design (Design): The formula, and its columns and terms.

    Examples:
        >>> study = clogit.simulate.matched_sets(200, beta=[1.0, 0.0, 0.0])
        >>> path = clogit.penalized_path("y ~ . + strata(stratum)", study, cv=5)
    """

    def __init__(
        self,
        sample: Sample,
        net: ElasticNet,
        l1_ratio: float,
        standardize: bool,
        steps: Sequence[Step],
        null_loglik: float,
        curve: HeldOutScores | None,
        planned: int,
    ) -> None:
        self.account = self.sample = sample.account
        self.design, self._options = sample.design, sample.options.without_arrays
        self.l1_ratio, self.standardize = float(l1_ratio), bool(standardize)
        names, self._curve = pd.Index(sample.design.names), curve
        self._labels = None if curve is None else sample.stratum_labels()
        self.alphas, self._betas, logliks = (np.array(values) for values in zip(*steps, strict=True))
        self._confounders = net.confounders.coefficients(np.zeros(len(names)))
        # At beta = 0, `params` is 0 but for the terms that are not finite.
        self.coefs = pd.DataFrame(self._betas + self._confounders.params, pd.Index(self.alphas, name="alpha"), names)
        self.scales = pd.Series(net.scales, names)
        self.unpenalized = tuple(names[net.confounders.columns])
        is_penalised = net.penalty_factors > 0
        columns = {
            "alpha": self.alphas,
            "nonzero": np.count_nonzero(self._betas[:, is_penalised], axis=1),
            "loglik": logliks,
            "deviance_explained": np.maximum(1 - logliks / null_loglik, 0.0),
        }
        self.steps = pd.DataFrame(columns | ({"cv_loglik": curve.mean, "cv_std_error": curve.error} if curve else {}))
        self.notes = [*self._notes(list(names[is_penalised & (net.spreads == 0)]), planned), *sample.notes]

    def _notes(self, constant: list[str], planned: int) -> list[str]:
        names, curve = self.design.names, self._curve
        notes = [] if self._confounders.limits is None else [divergence_note(self._confounders, names)]
        notes += alias_notes(self._confounders, names)
        if constant:
            notes.append(f"Constant within every informative stratum, so 0 at every penalty: {some(constant, 12)}.")
        if len(self.alphas) < planned:
            notes.append(
                f"The path ends after {len(self.alphas)} of {planned} penalties, where it explains {SATURATED:.0%} of "
                "the deviance: the outcome is all but predicted perfectly. Penalties given as alphas are all fitted."
            )
        if curve is not None and curve.best == len(self.alphas) - 1 == planned - 1 > 0:
            notes.append("The best penalty is the smallest that was tried, so a smaller one may be better still.")
        if curve is not None and curve.unscored:
            notes.append(
                f"Cross-validation leaves out {counted(curve.unscored, 'stratum', 'strata')} with no finite score at "
                "any penalty, because unpenalised terms separate in the other folds."
            )
        return notes

    def _cross_validated(self) -> HeldOutScores:
        if self._curve is None:
            raise DataError("This path was not cross-validated. Fit it with cv=10, or name one of its alphas.")
        return self._curve

    def _position(self, alpha: Choice) -> int:
        if isinstance(alpha, str) and alpha in ("best", "one_se"):
            return self._cross_validated().best if alpha == "best" else self._cross_validated().within_one_error
        if not isinstance(alpha, Real):
            raise DataError(f"alpha must be 'best', 'one_se' or one of the path's alphas, not {alpha!r}.")
        nearest = int(np.abs(self.alphas - alpha).argmin())
        if not abs(self.alphas[nearest] - alpha) <= _SAME_ALPHA * self.alphas[nearest]:
            raise DataError(
                f"alpha = {alpha} is not on the path; the nearest is {self.alphas[nearest]:.6g}. Use that, or fit "
                f"again with alphas=[{alpha}]."
            )
        return nearest

    @property
    def best_alpha(self) -> float:
        """The penalty with the highest held-out log-likelihood."""
        return float(self.alphas[self._position("best")])

    @property
    def one_se_alpha(self) -> float:
        """The largest penalty whose held-out log-likelihood is within one standard error of the best."""
        return float(self.alphas[self._position("one_se")])

    @property
    def folds(self) -> pd.DataFrame:
        """The fold, from 1, in which each informative stratum was held out, and its copies there. Indexed by label."""
        folds = self._cross_validated().folds
        assert self._labels is not None
        return folds_table(folds, self._labels)

    def coef(self, alpha: Choice = "best") -> pd.Series:
        """Every term's coefficient at one penalty.

        Args:
            alpha: One of the path's penalties, or "best" or "one_se" after cross-validation.

        Returns:
            A log odds ratio for each term.

        Examples:
            >>> path.coef("one_se").round(1).to_dict()
            {'x1': 0.8, 'x2': 0.0, 'x3': 0.0}
        """
        return self.coefs.iloc[self._position(alpha)].copy()

    def selected(self, alpha: Choice = "best") -> pd.Series:
        """The penalised terms that are not 0 at one penalty.

        Args:
            alpha: One of the path's penalties, or "best" or "one_se" after cross-validation.

        Returns:
            Their coefficients, by term.

        Examples:
            >>> path.selected("one_se").index.tolist()
            ['x1']
        """
        coefficients = self.coef(alpha).drop(list(self.unpenalized))
        return coefficients[coefficients != 0]

    def tidy(self) -> pd.DataFrame:
        """The whole path as a table.

        Returns:
            A row for each coefficient that is not 0, at each penalty: alpha, term and estimate.

        Examples:
            >>> path.tidy()["term"].iloc[0]
            'x1'
        """
        values = self.coefs.to_numpy()
        step, term = values.nonzero()
        return pd.DataFrame(
            {"alpha": self.alphas[step], "term": self.coefs.columns[term], "estimate": values[step, term]}
        )

    def predict(
        self,
        new_data: Data,
        alpha: Choice = "best",
        *,
        cases: RowValues | None = None,
        counts: RowValues | None = None,
        file_options: FileOptions | None = None,
    ) -> pd.Series:
        """Each row's chance of being a case, given its stratum's number of cases, as in `FitResult.predict`.

        Args:
            new_data: Strata, in any form that `fit` takes.
            alpha: One of the path's penalties, or "best" or "one_se" after cross-validation.
            cases: As in `FitResult.predict`.
            counts: Likewise. By default the path's own column of counts.
            file_options: As in `fit`.

        Returns:
            A value for each row, and NaN for a row that is left out.

        Examples:
            >>> path.predict(study).sum().round(6).item()
            200.0
        """
        coefficients = self._confounders._replace(beta=self._betas[self._position(alpha)])
        new = NewData(new_data, cases, counts, file_options=file_options)
        sample = new_sample(self.design, self._options, self.account, new)
        return pd.Series(predict_expected(coefficients, sample, cases, self.account), sample.row_index)

    @property
    def chosen(self) -> dict[str, int]:
        """The rows of `steps` and `coefs` that hold the "best" and "one_se" penalties. Empty without `cv=`."""
        return {} if self._curve is None else {"best": self._curve.best, "one_se": self._curve.within_one_error}

    def summary(self) -> Summary:
        """The account of the data, the leading coefficients and the chosen penalties.

        Returns:
            Text when printed.

        Examples:
            >>> "x1" in path.summary()
            True
        """
        return summarise(self, 0 if self._curve is None else len(self._curve.folds))

    def plot_path(self, ax: Axes | None = None, labels: int = 8) -> Axes:
        """Plot each penalised coefficient, times its scale, against the penalty.

        Args:
            ax: The axes to draw on. The default is a new figure.
            labels: How many of the largest to name.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = path.plot_path(labels=2)
        """
        return plot_path(self, ax, labels)

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Plot the held-out log-likelihood and one standard error either side, with the two chosen penalties.

        Args:
            ax: The axes to draw on. The default is a new figure.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = path.plot_cv()
        """
        self._cross_validated()
        return plot_curve(self, ax)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `clogit path --json` prints them.

        Returns:
            The settings and the steps, each with its coefficients that are not 0.

        Examples:
            >>> path.to_dict()["l1_ratio"]
            1.0
        """
        names, values = self.coefs.columns.to_numpy(), self.coefs.to_numpy()
        steps = [
            {**step, "coefficients": dict(zip(names[row != 0].tolist(), row[row != 0].tolist(), strict=True))}
            for step, row in zip(self.steps.to_dict("records"), values, strict=True)
        ]
        return {
            "l1_ratio": self.l1_ratio,
            "standardize": self.standardize,
            "unpenalized": list(self.unpenalized),
            **{f"{name}_alpha": float(self.alphas[position]) for name, position in self.chosen.items()},
            "steps": steps,
            "sample": asdict(self.sample),
            "notes": self.notes,
        }


CHOICE_NAMES = {"best": "best", "one_se": "one s.e."}
_TERMS_SHOWN, _STEPS_SHOWN = 25, 5
_NO_TESTS = "The coefficients are shrunk, and chosen by the data, so they have no standard errors or p-values."


def summarise(path: PenalizedPath, folds: int) -> Summary:
    """The chosen penalties or, without cross-validation, a few along the path."""
    shown = {CHOICE_NAMES[name]: position for name, position in path.chosen.items()}
    if not shown:
        last = len(path.alphas) - 1
        shown = {f"step {k + 1}": k for k in (last * (part + 1) // _STEPS_SHOWN for part in range(_STEPS_SHOWN))}
    coefficients, hidden = _coefficients(path, shown)
    notes = [*path.notes, _NO_TESTS]
    if hidden:
        notes.append(f"Not shown: {counted(hidden, 'smaller coefficient')}. See coefs, or the command's --output.")
    if not folds:
        notes.append("To choose a penalty, cross-validate: cv=10.")
    kind = {0.0: "Ridge", 1.0: "Lasso"}.get(path.l1_ratio, "Elastic-net")
    title = f"{kind} path of a conditional logistic regression"
    return Summary(title, _facts(path, folds), coefficients, notes, more=(_steps(path, shown),))


def _facts(path: PenalizedPath, folds: int) -> dict[str, str]:
    scaling = "scaled by their spread within strata" if path.standardize else "in their own units"
    penalised, given = len(path.design.names) - len(path.unpenalized), path._options.described
    counts = {"Counts": given("counts"), "Stratum counts": given("stratum_counts")}
    facts = {
        "Formula": shorten(path.design.formula or "", 250, placeholder=" ..."),
        "Penalised": f"{counted(penalised, 'column')}, {scaling}; l1_ratio {path.l1_ratio:g}",
        "Unpenalised": some(list(path.unpenalized), 12) or "none",
        "Penalties": f"{len(path.alphas):,}, from {path.alphas[0]:.6g} to {path.alphas[-1]:.6g}",
        **{label: source for label, source in counts.items() if source is not None},
        **account_facts(path.account, study_words("stratified", LOGIT.words), path.design.strata),
    }
    if folds:
        facts["Folds"] = f"{folds:,}, of whole " + (f"clusters ({given('cluster')})" if given("cluster") else "strata")
    return {label: one_line(text) for label, text in facts.items()}


def _coefficients(path: PenalizedPath, shown: dict[str, int]) -> tuple[TextTable, int]:
    """The unpenalised terms, then the largest of the others, and how many more are not 0."""
    values = path.coefs.iloc[list(shown.values())]
    sizes = (values.abs() * path.scales).sum().drop(list(path.unpenalized))
    order = sizes[sizes > 0].sort_values(ascending=False, kind="stable").index
    terms = [*path.unpenalized, *order[:_TERMS_SHOWN]]
    columns = {
        label: ["0" if value == 0 else "none" if np.isnan(value) else number(value) for value in row]
        for label, row in zip(shown, values[terms].to_numpy(), strict=True)
    }
    return TextTable.of({"Log odds ratios": terms, **columns}), max(len(order) - _TERMS_SHOWN, 0)


def _steps(path: PenalizedPath, shown: dict[str, int]) -> TextTable:
    steps = path.steps.iloc[list(shown.values())]
    columns = {
        "Penalty": list(shown),
        "alpha": [f"{alpha:.6g}" for alpha in steps["alpha"]],
        "non-zero": [f"{count:,}" for count in steps["nonzero"]],
        "log-likelihood": [statistic(loglik) for loglik in steps["loglik"]],
        "deviance explained": [f"{share:.1%}" for share in steps["deviance_explained"]],
    }
    if path.chosen:
        pairs = zip(steps["cv_loglik"], steps["cv_std_error"], strict=True)
        columns["held out (s.e.)"] = [f"{mean:.4f} ({error:.2g})" for mean, error in pairs]
    return TextTable.of(columns)


def plot_path(path: PenalizedPath, ax: Axes | None, labels: int) -> Axes:
    labels, ax = whole_number("labels", labels, least=0), axes_for(ax)
    scaled = (path.coefs * path.scales).drop(columns=list(path.unpenalized))
    sizes = scaled.abs().sum()
    order = sizes[sizes > 0].sort_values(ascending=False, kind="stable").index
    marker = "o" if len(path.alphas) == 1 else ""
    # One line with gaps: thousands of separate lines take seconds to draw.
    others = np.pad(scaled[order[labels:]].to_numpy().T, ((0, 0), (0, 1)), constant_values=np.nan)
    ax.plot(np.resize(np.append(path.alphas, np.nan), others.size), others.ravel(), color="0.8", lw=0.6, marker=marker)
    lines = [ax.plot(path.alphas, scaled[name].to_numpy(), marker=marker)[0] for name in order[:labels]]
    if lines:
        ax.legend(
            lines, [plain(name) for name in order[:labels]], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    ax.set_ylabel("Log odds ratio for one s.d. within strata" if path.standardize else "Log odds ratio")
    return _with_penalties(path, ax)


def plot_curve(path: PenalizedPath, ax: Axes | None) -> Axes:
    ax, mean, error = axes_for(ax), path.steps["cv_loglik"].to_numpy(), path.steps["cv_std_error"].to_numpy()
    ax.fill_between(path.alphas, mean - error, mean + error, color=INK, alpha=0.15, linewidth=0)
    ax.plot(path.alphas, mean, color=INK, marker=".", markersize=4)
    ax.set_ylabel("Held-out log-likelihood for each stratum")
    return _with_penalties(path, ax)


def _with_penalties(path: PenalizedPath, ax: Axes) -> Axes:
    """The axis of penalties, falling to the right, with the chosen ones marked."""
    ax.set(xscale="log", xlabel="Penalty (alpha)")
    ax.xaxis.set_inverted(True)
    ax.xaxis.set_major_formatter("{x:g}")
    if path.alphas[0] > 10 * path.alphas[-1]:  # a power of ten is in view, and labels between powers would collide
        ax.xaxis.set_minor_formatter("")
    for name, position in path.chosen.items():
        alpha, is_best = path.alphas[position], name == "best"
        ax.axvline(alpha, color=GUIDE, linewidth=0.8, linestyle="--" if is_best else ":")
        label, side = f" {CHOICE_NAMES[name]} ", "left" if is_best else "right"
        ax.text(alpha, 1.01, label, transform=ax.get_xaxis_transform(), ha=side, color=GUIDE)
    return ax
