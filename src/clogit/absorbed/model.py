"""The model with absorbed effects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from clogit.absorbed.effects import EFFECT, LevelEffects, expected_with_levels, total_effect
from clogit.absorbed.inference import AbsorbedInference
from clogit.absorbed.levels import Levels
from clogit.absorbed.sandwich import absorbed_variance
from clogit.absorbed.solution import Maximum, maximise_absorbed
from clogit.arrays import Floats
from clogit.formula.design import Design
from clogit.inference.combinations import Inference
from clogit.inference.estimates import Estimates, Peak, StudyFacts
from clogit.inference.model import Description, Height, Model
from clogit.inference.notes import notes_of
from clogit.inference.storage import Families, State, estimates_from
from clogit.inference.variance import model_variance
from clogit.messages import counted, joined, named
from clogit.progress import Progress
from clogit.sample.account import Account
from clogit.sample.family import Dispersion
from clogit.sample.new_data import NewRows, with_totals
from clogit.sample.sample import Sample
from clogit.sample.source import absorbed_labels
from clogit.threads import SERIAL_BLAS


@dataclass(frozen=True)
class AbsorbedAccount(Account):
    """An `Account` that also counts the absorbed levels. Its other figures include the separated rows.

    Attributes:
        absorbed_levels: The levels that informative strata have, of all the absorbed factors.
        absorbed_parameters: How many of their effects were estimated.
        levels_separated: The levels whose rows are all predicted perfectly, such as those with no case or event.
        rows_separated: The rows of informative strata that are predicted perfectly, and so add nothing to the fit.
    """

    absorbed_levels: int
    absorbed_parameters: int
    levels_separated: int
    rows_separated: int


class Absorbed(Model):
    """Its `estimates` are those of the other terms. Their peak's `null_loglik` has the levels at 0 too."""

    kind = "absorbed"

    def __init__(
        self, design: Design, estimates: Estimates, sample: Sample | None = None, maximum: Maximum | None = None
    ) -> None:
        super().__init__(design, estimates, sample, maximum and maximum.solution)
        self._maximum = maximum

    @property
    def inference(self) -> AbsorbedInference:
        inference = AbsorbedInference(self.estimates, self.solution)
        inference.maximum = self._maximum
        return inference

    @property
    def _account(self) -> AbsorbedAccount:
        account = self.estimates.facts.account
        assert isinstance(account, AbsorbedAccount)
        return account

    @property
    def _factors(self) -> list[str]:
        return [":".join(each.name for each in term) for term in self.design.model.absorbed]

    def describe(self, label: Callable[[str], str] = str) -> Description:
        own, account, factors = super().describe(label), self._account, joined(self._factors)
        levels = counted(account.absorbed_levels, "level")
        separated = f"{account.levels_separated:,} separated, {counted(account.rows_separated, 'row')}"
        methods = [
            f"The {own.estimator} was maximised over the coefficients and an effect for each of the {levels} of "
            f"{factors}, which are not reported."
        ]
        if account.rows_separated:
            methods.append(f"{counted(account.rows_separated, 'row')} that the model predicts perfectly added nothing.")
        if self.estimates.variance.clusters:
            methods.append("The sandwich's correction approximated the leverage of those levels.")
        return own._replace(
            facts={"Absorbed": f"{levels} of {factors}; {separated} predicted perfectly"},
            methods=methods,
            counts={f"levels of {factors} absorbed": account.absorbed_levels},
        )

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        aliased = self.estimates.coefficients.aliased
        notes = notes_of(self.inference, columns, aliased)
        if aliased:
            notes.append(
                f"{named([self.design.names[j] for j in aliased])}: aliased, as no variation is left beside the "
                "strata, the absorbed effects and the earlier terms, in the rows that are not predicted perfectly."
            )
        return notes

    @property
    def height(self) -> Height:
        height = super().height
        return height._replace(parameters=height.parameters + self._account.absorbed_parameters)

    @property
    def null_loglik(self) -> float:
        return float(self.inference.null_model()[0])

    @cached_property
    def effects(self) -> LevelEffects:
        sample = self.rows("The absorbed effects", are_read=False)
        assert self._maximum is not None
        return LevelEffects.of(self._maximum, sample.problem, sample.screened.absorbed)

    @property
    def absorbed_effects(self) -> dict[str, pd.Series]:
        return dict(zip(self._factors, self.effects.by_factor(), strict=True))

    def fitted(self, *, is_linear: bool) -> Floats:
        values = super().fitted(is_linear=is_linear)
        if not is_linear:
            return values
        assert self._maximum is not None
        return total_effect(np.vstack([values, self.effects.values[self._maximum.levels.codes, EFFECT]]))

    def linear(self, rows: NewRows) -> Floats:
        effects = self.effects.of_rows(absorbed_labels(self.design.model, rows.table), ~rows.missing)[:, :, EFFECT]
        return total_effect(np.vstack([super().linear(rows), effects]))

    def expected(self, sample: Sample, cases: Any) -> Floats:
        problem = with_totals(sample, cases, self._account)
        values = self.effects.of_rows(sample.screened.absorbed, problem.strata.of_row >= 0)
        return expected_with_levels(self.estimates.coefficients, values, problem, sample.options)

    def refit(self, purpose: str, change: Callable[[Sample], Sample]) -> Inference:
        return fit_absorbed(change(self.rows(purpose))).inference

    def settle(self) -> None:
        super().settle()
        _ = self.effects, self.null_loglik

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_maximum": None}

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"absorbed": self.effects.to_state()}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        counts, shared = state["account"], [each.name for each in fields(Account)]
        estimates = estimates_from(
            {**state, "account": {name: counts[name] for name in shared}}, design.names, families
        )
        own: dict[str, Any] = {name: int(count) for name, count in counts.items() if name not in shared}
        facts = estimates.facts._replace(account=AbsorbedAccount(**asdict(estimates.facts.account), **own))
        model = cls(design, replace(estimates, options=replace(estimates.options, purpose=("absorb",)), facts=facts))
        aliases = estimates.coefficients.aliases.shape[1]
        model.effects = LevelEffects.from_state(state["absorbed"], len(design.model.absorbed), aliases)
        return model


def fit_absorbed(sample: Sample) -> Absorbed:
    problem, options, threads = sample.problem, sample.options, sample.options.thread_count
    with Progress("Fitting", "passes") as progress, SERIAL_BLAS:
        maximum = maximise_absorbed(problem, Levels.of(sample.screened.absorbed), threads, progress.advance)
        solution, dispersion = maximum.solution, _dispersion(sample, maximum)
        if sample.clusters is None:
            variance = model_variance(solution, options.scaling(dispersion))
        else:
            variance = absorbed_variance(maximum, sample.clusters, threads)
    maximum.study.on_pass, constant = None, options.family.loglik_constant(problem)
    logliks = solution.loglik + constant, solution.null_loglik + constant
    peak, facts = Peak(*logliks, solution.whole.null_fingerprint, dispersion), _facts(sample, maximum)
    estimates = Estimates(problem.names, options.without_arrays, facts, solution.coefficients, variance, peak)
    return Absorbed(sample.design, estimates, sample, maximum)


def _dispersion(sample: Sample, maximum: Maximum) -> Dispersion | None:
    """The family's, less the levels' degrees of freedom."""
    if (own := sample.options.family.dispersion(maximum.solution)) is None:
        return None
    df = own.df - maximum.parameters
    return Dispersion(own.value * own.df / df if df > 0 else np.nan, df)


def _facts(sample: Sample, maximum: Maximum) -> StudyFacts:
    strata, levels = sample.problem.strata, maximum.levels
    given, kept = strata.informative_rows(), maximum.last.problem.strata.informative_rows()
    occurs, is_separated = levels.among(given), given & ~kept
    separated = int(np.count_nonzero(occurs & ~levels.among(kept))) if is_separated.any() else 0
    account = AbsorbedAccount(
        **asdict(sample.account),
        absorbed_levels=int(occurs.sum()),
        absorbed_parameters=maximum.parameters,
        levels_separated=separated,
        rows_separated=int(is_separated.sum()),
    )
    facts = StudyFacts(account, sample.common_count(), sample.notes)
    if not maximum.last.overlap.is_exact:
        note = "The absorbed factors overlap so much that their number of parameters, for AIC, is an estimate."
        facts = facts._replace(notes=[*facts.notes, note])
    if (perfect := maximum.solution.perfect) is not None:
        facts = facts._replace(perfect=(int(perfect.sum()), len(np.unique(strata.of_row[perfect]))))
    return facts
