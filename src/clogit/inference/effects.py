"""The effects that a table shows. A coefficient depends on how its term is coded, and a reader's question does not.

Each effect is a combination of the coefficients, found by passing values through the design: a factor's level against
its reference, a number's rise by one unit, or a curve at some value against another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from math import prod
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from clogit.arguments import is_number
from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.covariates import Covariate, Values
from clogit.formula.design import Design
from clogit.formula.formulaic_compat import Product
from clogit.formula.lags import is_crossbasis, lag_columns, unlagged
from clogit.formula.slopes import Variable
from clogit.inference.contrasts import covariate_values
from clogit.inference.exposure import Exposure
from clogit.inference.model import Model
from clogit.messages import as_typed, not_in_model, shown

_MOST_SETTINGS = 12  # of a curve's moderators. With more, the curve is shown only at their references
_LAGS_SHOWN = 5
_MODERATOR_PERCENTILES = (10, 50, 90)
_NOTHING: Mapping[str, Any] = MappingProxyType({})

# What stays as the formula coded it, unless `Where` names it: a factor's contrasts, or a curve's basis. With "names",
# every row keeps its name, so that a reference only sets the value of a moderator.
Kept: TypeAlias = Literal["contrasts", "curves", "names"]

# A value of a curve's variable, its `Effect.detail`, and its `Effect.lags`.
_Point: TypeAlias = tuple[Any, str, Sequence[int] | None]


class Where(NamedTuple):
    """The arguments `at`, `reference` and `per` of a table, each by variable."""

    at: Mapping[str, Any] | None = None
    reference: Mapping[str, Any] | None = None
    per: Mapping[str, Any] | None = None

    def checked(self) -> Where:
        examples = '{"temp": [-15, 30]}', '{"temp": 20}', '{"o3": 10}'
        for argument, given, example in zip(self._fields, self, examples, strict=True):
            if not isinstance(given, Mapping | None):
                raise DataError(f"{argument}= takes a dict by variable, such as {example}, not {shown(given)}.")
        return self

    def names(self) -> set[tuple[str, str]]:
        """Each argument with each name that it has."""
        return {(argument, name) for argument, given in zip(self._fields, self, strict=True) for name in given or ()}

    def within(self, design: Design) -> Where:
        """With only the names that a design knows."""
        return Where(
            *({name: x for name, x in (given or {}).items() if design.spelt(name)} for given in self.checked())
        )


class Effect(NamedTuple):
    """One row of a table.

    Attributes:
        name: Its key. For a plain coefficient, that coefficient's name.
        term: The formula's term. A curve has that of its variable's first.
        columns: The design's columns that it stands for, alone or with the other rows of its curve or factor.
        kind: A "basis" is a column of a curve that cannot be shown at values, and "contrast" one of a factor's.
        levels: For each of the term's covariates, a factor's level, or else None. For a curve, its value.
        is_reference: Whether the others are compared with it, so that it is 0.
        detail: Such as "per 10" or "percentile 99".
        held: The values at which other variables are held.
        exposure: The variable of a curve.
        lags: The lags at which alone a curve's variable changes, or None for all together.
        is_within: Whether it holds within a factor's level, and is not against another level.
        setting: Those of `held` that tell it from the other rows of its term.
        outcome: Which of `Design.equations` it is for.
    """

    name: str
    term: str
    columns: Sequence[int]
    kind: Literal["coefficient", "interaction", "contrast", "basis", "curve"]
    levels: tuple[Any, ...] = ()
    is_reference: bool = False
    detail: str = ""
    held: Mapping[str, Any] = _NOTHING
    exposure: Exposure | None = None
    lags: Sequence[int] | None = None
    is_within: bool = False
    setting: Mapping[str, Any] = _NOTHING
    outcome: str = ""

    def under_outcome(self, name: str, separator: str = ":") -> str:
        return f"{self.outcome}{separator}{name}" if self.outcome else name


class Effects(NamedTuple):
    """A table's rows.

    Attributes:
        rows: In the order of the columns that were asked for.
        weights: (rows, p).
        used: The arguments and names of `Where.names` that had a part in them.
    """

    rows: list[Effect]
    weights: Floats
    used: set[tuple[str, str]]


def refuse_unused(where: Where, *tables: Effects) -> None:
    for argument, name in sorted(where.names().difference(*(table.used for table in tables))):
        why = ": it is a straight line, and modifies no other effect. For a step in it, use per= or at="
        raise DataError(
            f"{argument}= has no use for {name!r} among the effects shown{why if argument == 'reference' else ''}."
        )


def effects(model: Model, where: Where, columns: Sequence[int] | None = None, keep: Collection[Kept] = ()) -> Effects:
    """The effects that stand for these columns, or for all."""
    return _Table(model, where, columns, keep).effects()


def curved_variables(design: Design) -> list[str]:
    """Those of the splines, polynomials and cross-bases."""
    curved = (each for each in design.covariates.values() if _is_basis(each))
    variables = (unlagged(each.expression).variables for each in curved)
    return list(dict.fromkeys(names[0] for names in variables if len(names) == 1))


def _is_basis(covariate: Covariate) -> bool:
    return (covariate.coding is None and len(covariate.suffixes) > 1) or is_crossbasis(covariate.expression)


def _is_straight(design: Design, variable: str) -> bool:
    try:
        return Variable(design, variable, "").curved() is None
    except DataError:  # it enters in steps
        return False


class _Steps(NamedTuple):
    """The changes in one covariate that get a row each.

    Attributes:
        suffixes: The ends of their names.
        levels: A factor's level for each, or else None.
        values: The covariate's values after each.
        base: Its values before, or None for zeros.
    """

    suffixes: Sequence[str]
    levels: Sequence[Any]
    values: Values
    base: Values | None = None

    def matrix(self, covariate: Covariate, reduced: bool) -> Floats:
        """(steps, columns) under a coding."""
        after = np.array(covariate.columns(self.values, reduced=reduced), np.float64).T
        if self.base is not None:
            after -= np.array(covariate.columns(self.base, reduced=reduced), np.float64).T
        return after


class _Table:
    def __init__(self, model: Model, where: Where, columns: Sequence[int] | None, keep: Collection[Kept]) -> None:
        self.model, self.design, self.keep = model, model.design, keep
        self.order = {j: k for k, j in enumerate(range(len(self.design.names)) if columns is None else columns)}
        self.used: set[tuple[str, str]] = set()
        self.spellings: dict[tuple[str, str], str] = {}
        self.at, self.reference, self.per = (self._spelt(*each) for each in where.checked()._asdict().items())
        self.term_of = {j: term for term, own in self.design.terms.items() for j in own}
        self.blocks = self.design.blocks_with(self.design.covariates)
        self.block_of = {j: block for block, span in self.blocks.items() for j in span}
        self.held_values: Mapping[str, Values] = {}  # the covariates at `values_of`, which follows `held`
        self.values_of: Mapping[str, Any] = {}
        self.held: dict[str, Any] = {}  # the moderators' values, by the data's columns
        for name, value in self.reference.items():
            if value is None or not pd.api.types.is_scalar(value):
                raise DataError(f"reference= takes one value for {name}, not {shown(value)}.")
            if not (exposure := Exposure(model, name)).means_minimum(value) or exposure.coding is not None:
                self.held |= dict.fromkeys(exposure.columns, exposure.checked([exposure.read(value)])[0])

    def _spelt(self, argument: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
        design, found = self.design, {}
        for name, value in (given or {}).items():
            own = design.spelt(name) or ""
            if own in design.covariates and not (argument == "per" or own in design.variables):
                variables = unlagged(design.covariates[own].expression).variables
                is_own = design.covariates[own].coding is not None or _is_basis(design.covariates[own])
                own = variables[0] if is_own and len(variables) == 1 else own
            if not (lag_columns(own, design.variables) if own else ()) and not (
                argument == "per" and own in design.covariates
            ):
                raise not_in_model(name, "variable", design.variables)
            found[own], self.spellings[argument, own] = value, name
        return found

    def _use(self, argument: str, name: str) -> None:
        if (argument, name) in self.spellings:
            self.used.add((argument, self.spellings[argument, name]))

    def _use_held(self, columns: Collection[str]) -> dict[str, Any]:
        """The values of these columns, by variable, so that the lags of one are named once."""
        owners = {name: name for name in columns} | {
            column: name for name in self.reference for column in lag_columns(name, columns)
        }
        for name in owners.values():
            self._use("reference", name)
        return {name: self.held[column] for column, name in owners.items()}

    def effects(self) -> Effects:
        parts, in_curves = [], set[int]()
        for variable in self._curves():
            try:
                rows, weights = self._curve(variable)
            except DataError:
                if any(variable in given for given in (self.at, self.reference, self.per)):
                    raise
                continue  # it has no default values, as for dates or on Dask, so its columns stand for it
            parts.append((rows, weights))
            in_curves.update(rows[0].columns)
        asked = {j for j in self.order if j not in in_curves}
        spans = {block: span for block, span in self.blocks.items() if span and span[0] not in in_curves}
        moderators = self._moderators(spans)
        for block, span in spans.items():
            own = {name: blocks for name, blocks in moderators.items() if block in blocks}
            above = [j for blocks in own.values() for j in blocks[block] if self._kind(self.block_of[j]) == "basis"]
            is_replaced = self._kind(block) == "basis" and not moderators.keys().isdisjoint(self._variables(block))
            if not is_replaced and not asked.isdisjoint([*span, *above]):
                parts += self._at_each_setting(block, span, list(own), above)
        rows = [row for each, _ in parts for row in each]
        weights = (
            parts[0][1]
            if len(parts) == 1
            else np.vstack([np.empty((0, len(self.design.names))), *(w for _, w in parts)])
        )
        places = [self.order.get(row.columns[0], len(self.order)) for row in rows]
        if (order := sorted(range(len(rows)), key=places.__getitem__)) != list(range(len(rows))):
            rows, weights = [rows[k] for k in order], weights[order]
        if (design := self.design).outcomes:
            rows = [row._replace(name=f"{each}:{row.name}", outcome=each) for each in design.equations for row in rows]
        return Effects(rows, design.for_each_outcome(weights), self.used)

    # Moderators that have no effect of their own, such as a matching variable

    def _variables(self, block: Product) -> list[str]:
        return [x for name, _ in block for x in self.design.covariates[name].expression.variables]

    def _moderated(self, variable: str) -> dict[Product, list[int]]:
        """The blocks whose effects it modifies, each with the columns that do that. Empty if it has its own effect."""
        design, names = self.design, Exposure(self.model, variable).covariates
        blocks, own = design.blocks_with(names), [j for name in names for j in design.terms.get(name, ())]
        has_factor = any(design.covariates[name].coding for block in blocks for name, _ in block if name not in names)
        if not {*own} <= {*self.model.estimates.coefficients.aliased}:
            return {}
        if not own and has_factor and not design.constant >= names.keys():  # a curve within each level
            return {}
        by_parts = {frozenset(name for name, _ in block): block for block in self.blocks}
        found: dict[Product, list[int]] = {}
        for block, span in blocks.items():
            if rest := by_parts.get(frozenset(name for name, _ in block if name not in names)):
                found.setdefault(rest, [*own]).extend(span)
        return found

    def _moderators(self, spans: Collection[Product]) -> dict[str, dict[Product, list[int]]]:
        """Those whose values get a row each: the curved ones, and those that `at` names."""
        curved = [] if "curves" in self.keep else curved_variables(self.design)
        is_known = {name: name in (*self.at, *self.held) or Exposure(self.model, name).known_spread for name in curved}
        found = {name: self._moderated(name) for name in (*filter(is_known.get, curved), *self.at)}
        return {name: blocks for name, blocks in found.items() if blocks}

    def _at_each_setting(
        self, block: Product, span: range, moderators: Sequence[str], above: Sequence[int]
    ) -> Iterator[tuple[list[Effect], Floats]]:
        """`above` are the columns of its products with curved moderators, for which its rows then stand too."""
        shown = [name for name in moderators if name in self.at or name not in self.reference]
        before = self.held
        for setting in self._settings(shown, _MODERATOR_PERCENTILES):
            self.held = before | setting
            if self.held != self.values_of:
                self.values_of = self.held
                self.held_values = covariate_values(self.design, {name: [x] for name, x in self.held.items()})
            rows, weights = self._block(block, span, is_whole=bool(above))
            if setting or above:
                suffix = _suffix(setting)
                rows = [x._replace(name=x.name + suffix, columns=[*x.columns, *above], setting=setting) for x in rows]
            yield rows, weights
        self.held = before

    # Curves

    def _curves(self) -> Iterator[str]:
        """The variables to show at values, where all the columns of their own terms are asked for."""
        design = self.design
        curved = (name for name in curved_variables(design) if "curves" not in self.keep or name in self.per)
        # Coefficients such as those of x + I(x^2) have a meaning, so a summary keeps them. Their ratios have none.
        uses = Counter(each.expression.variables for each in design.covariates.values() if each.coding is None)
        spread_out = [names[0] for names, count in uses.items() if count > 1 and len(names) == 1 and not self.keep]
        bent = [name for name in (*spread_out, *self.reference) if not _is_straight(design, name)]
        bent += [name for name in self.reference if self._is_lone_indicator(name)]
        for variable in dict.fromkeys([*curved, *self.at, *(() if "names" in self.keep else bent)]):
            exposure = Exposure(self.model, variable)
            own = [j for name in exposure.covariates for j in design.terms.get(name, ())]
            is_asked = all(j in self.order for j in own or design.select(variable))
            if exposure.coding is None and is_asked and not self._moderated(variable):
                yield variable

    def _is_lone_indicator(self, variable: str) -> bool:
        """Whether it is a column of two values that is in no product, so that a reference can only be its own."""
        exposure = Exposure(self.model, variable)
        if exposure.coding is not None or any(len(block) > 1 for block in self.design.blocks_with(exposure.covariates)):
            return False
        with suppress(DataError):  # a Dask fit does not know the values
            return len(exposure.grid()) == 2
        return False

    def _curve(self, variable: str) -> tuple[list[Effect], Floats]:
        design, exposure = self.design, Exposure(self.model, variable)
        blocks = design.blocks_with(exposure.covariates)
        columns = [j for span in blocks.values() for j in span]
        read = (name for block in blocks for part, _ in block for name in design.covariates[part].expression.variables)
        others = [name for name in dict.fromkeys(read) if name not in exposure.columns]
        rows, weights = list[Effect](), list[Floats]()
        for held in self._settings(others):
            exposure = Exposure(self.model, variable, held)
            reference = self._reference(exposure)
            points: list[_Point] = [
                (reference, "minimum" if exposure.means_minimum(self.reference.get(variable)) else "", None)
            ]
            points += self._points(exposure, reference)
            if is_number(reference) and variable not in self.at:
                points.sort(key=lambda point: point[0])
            texts = _told_apart([value for value, _, _ in points])
            for value, detail, lags in points:
                is_reference = value == reference and lags is None
                name = f"{variable}[{texts[value]}{'' if lags is None else f', {detail}'}]{_suffix(held)}"
                rows.append(
                    Effect(
                        name,
                        self.term_of[columns[0]],
                        columns,
                        "curve",
                        (value,),
                        is_reference,
                        detail,
                        held,
                        exposure,
                        lags,
                    )
                )
                weights.append(exposure.weights([value], reference, lags).mean(axis=0))
            if not self.held.keys() & exposure.columns.keys():  # other effects are taken at its reference
                self.held |= dict.fromkeys(exposure.columns, reference)
        for argument in Where._fields:
            self._use(argument, variable)
        return rows, np.array(weights)

    def _settings(self, moderators: Sequence[str], percentiles: Sequence[int] = (25, 75)) -> list[dict[str, Any]]:
        """The moderators' values at which to show an effect: each level of a factor, and a number's percentiles."""
        choices, exposures = {}, {name: Exposure(self.model, name) for name in moderators}
        for name, exposure in exposures.items():
            if name in self.at:
                choices[name] = self._given(exposure)
                self._use("at", name)
            elif name in self.held:
                choices[name] = list(self._use_held([name]).values())
            elif exposure.coding is not None or exposure.spread is None or exposure.spread.values is not None:
                choices[name] = exposure.grid()
            else:
                choices[name] = list(dict.fromkeys(map(exposure.percentile, percentiles)))
        if prod(map(len, choices.values())) > _MOST_SETTINGS:
            choices |= {name: [self._reference(each)] for name, each in exposures.items() if name not in self.at}
        return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]

    def _given(self, exposure: Exposure) -> list[Any]:
        given = self.at[exposure.variable]
        if np.ndim(given) > 1 or not len(values := pd.Series(given, dtype=object).tolist()):
            raise DataError(f"at= takes a list of the values of {exposure.variable} to show, not {shown(given)}.")
        return exposure.checked(list(map(exposure.read, values)))

    def _reference(self, exposure: Exposure) -> Any:
        if exposure.variable in self.reference:
            return exposure.read(self.reference[exposure.variable])
        is_few = exposure.coding is None and (exposure.spread is None or exposure.spread.values is not None)
        reference = exposure.grid()[0] if is_few else exposure.default_reference()
        for name, covariate in exposure.covariates.items():  # as with any condition, the effect is that of its truth
            if is_crossbasis(covariate.expression) and name in self.design.terms and not (is_few or exposure.held):
                values = list(exposure.values_shown(reference))
                if len(values) == 1 and exposure.weights(values, reference)[0, self.design.terms[name][0]] < 0:
                    return values[0]
        return reference

    def _points(self, exposure: Exposure, reference: Any) -> list[_Point]:
        """The values to compare with the reference."""
        variable = exposure.variable
        if variable in self.per:
            if variable in self.at:
                raise DataError(f"{variable} is in both at= and per=. Keep one of them.")
            return [(reference + (step := self._step(variable)), f"a rise of {step:.6g}", None)]
        if variable in self.at:
            shares = map(exposure.share_of, pd.Series(self.at[variable], dtype=object))
            values = dict(zip(self._given(exposure), shares, strict=True))
        else:
            values = exposure.values_shown(reference)
        points = [
            (x, "" if share is None else f"percentile {share:g}", None) for x, share in values.items() if x != reference
        ]
        if variable in self.at and (spread := exposure.known_spread) is not None:
            low, high = spread.percentiles[::100]
            points = [(x, detail if low <= x <= high else "beyond the data", None) for x, detail, _ in points]
        if exposure.condition and not {*self.at, *self.reference} & {variable}:
            points = [(x, exposure.condition, None) for x, _, _ in points]
        is_crossed = any(is_crossbasis(each.expression) for each in exposure.covariates.values())
        is_on_or_off = is_crossed and len(points) == 1 and variable not in self.at and not exposure.held
        if not is_on_or_off or any(len(lags) > 1 for lags in exposure.columns.values()):
            return [*points]
        [(value, _, _)], lags = points, exposure.lags
        if "dask" not in self.model.options.features and exposure.is_sustained(value, reference):
            return [*points]
        # The cumulative ratio would be that of a run of exposed days which never occurs. Show one exposed day.
        some = sorted({lags[round(k)] for k in np.linspace(0, len(lags) - 1, _LAGS_SHOWN)})
        return [(value, "once, mean over the lags", lags), *((value, f"once, at lag {lag}", [lag]) for lag in some)]

    def _step(self, name: str) -> float:
        step = self.per[name]
        if isinstance(step, str) and step.lower() == "iqr" and name in self.design.variables:
            step = (exposure := Exposure(self.model, name)).percentile(75) - exposure.percentile(25)
        if not is_number(step) or not step:
            raise DataError(f'per= takes a number other than 0 for {name}, or "IQR" for a variable, not {shown(step)}.')
        self._use("per", name)
        return float(step)

    # The other terms

    def _block(self, block: Product, span: range, *, is_whole: bool) -> tuple[list[Effect], Floats]:
        """A row for each product of its covariates' steps. Larger blocks add to it where their other parts are held."""
        design, term, names = self.design, self.term_of[span[0]], [name for name, _ in block]
        scales = [self._scale(name) for name in names]
        steps = {
            name: self._steps(name, reduced, scale) for (name, reduced), (scale, _) in zip(block, scales, strict=True)
        }
        held: dict[str, Any] = {}
        weights = np.zeros((prod(len(each.suffixes) for each in steps.values()), len(design.names)))
        for other, columns in (self.blocks if self.held else {block: span}).items():
            extra = [name for name, _ in other if name not in steps]
            if len(other) - len(extra) == len(block) and all(name in self.held_values for name in extra):
                weights[:, columns.start : columns.stop] += self._part_in(other, steps)
                held |= self._use_held([x for name in extra for x in design.covariates[name].expression.variables])
        if len(block) == 1 and names[0] in design.variables and design.covariates[names[0]].coding is None:
            held |= self._through_shared_covariates(names[0], scales[0][0], weights)
        is_own = all(
            list(steps[name].suffixes) == _own_suffixes(design.covariates[name], reduced) for name, reduced in block
        )
        kind = self._kind(block)
        is_within = ":".join(names) not in design.terms or any(design.covariates[k].coding and not r for k, r in block)
        detail, rows = " and ".join(text for _, text in scales if text), []
        choices = product(*(zip(steps[name].suffixes, steps[name].levels, strict=True) for name in reversed(names)))
        for k, choice in enumerate(choices):
            suffixes, levels = zip(*reversed(choice), strict=True)
            name = ":".join(map(str.__add__, names, suffixes))
            rows.append(
                Effect(
                    name, term, (span[k],) if is_own else span, kind, levels, False, detail, held, is_within=is_within
                )
            )
        if is_own and not is_whole and not all(j in self.order for j in span):
            chosen = [k for k, j in enumerate(span) if j in self.order]
            return [rows[k] for k in chosen], weights[chosen]
        if names != [term] or (base := steps[term].base) is None or (coding := design.covariates[term].coding) is None:
            return rows, weights
        level, place = coding.levels[base[0][0]], int(np.count_nonzero(steps[term].values[0] < base[0]))
        beside = rows[min(place, len(rows) - 1)].columns if rows else span
        rows.insert(place, Effect(f"{term}[{level}]", term, beside, kind, (level,), is_reference=True))
        return rows, np.insert(weights, place, 0.0, axis=0)

    def _kind(self, block: Product) -> Any:
        covariates = [self.design.covariates[name] for name, _ in block]
        if any(map(_is_basis, covariates)):
            return "basis"
        if len(block) > 1:
            return "interaction"
        return "contrast" if self._keeps_contrast(block[0][0]) else "coefficient"

    def _keeps_contrast(self, name: str) -> bool:
        covariate = self.design.covariates[name]
        is_named = any(variable in (*self.at, *self.reference) for variable in covariate.expression.variables)
        return (
            "contrasts" in self.keep
            and covariate.coding is not None
            and covariate.coding.reference is None
            and not is_named
        )

    def _scale(self, name: str) -> tuple[float, str]:
        """How far a covariate of numbers moves under `per`, and the words for that."""
        covariate = self.design.covariates[name]
        variables = covariate.expression.variables
        if (
            key := name if name in self.per else next((k for k in self.per if lag_columns(k, variables)), None)
        ) is None:
            return 1.0, ""
        is_line = key == name or (len(variables) == 1 and _is_straight(self.design, variables[0]))
        if covariate.coding is not None or covariate.is_logical or _is_basis(covariate) or not is_line:
            raise DataError(
                f"per= needs a straight line in {key}, and the model has {name}. Give the values to compare in at= and "
                "reference=, or name that term in per=."
            )
        step = self._step(key)
        if key == name:
            return step, f"per {step:.6g}"
        [ends] = covariate_values(self.design, {variables[0]: [0.0, step]})[name]
        return float(ends[1] - ends[0]), f"per {step:.6g}{'' if name in variables else f' of {key}'}"

    def _steps(self, name: str, reduced: bool, scale: float) -> _Steps:
        covariate = self.design.covariates[name]
        if (coding := covariate.coding) is None:
            units = scale * np.eye(len(covariate.suffixes))[:, reduced:]
            return _Steps(covariate.suffixes[reduced:], [None] * units.shape[1], list(units))
        if reduced and self._keeps_contrast(name):
            return _Steps(coding.suffixes, [None] * len(coding.suffixes), [])
        codes, variable = np.arange(len(coding.levels)), covariate.expression.variables[0]
        if variable in self.at and (exposure := Exposure(self.model, variable)).coding is coding:
            codes = np.unique(covariate_values(self.design, {variable: self._given(exposure)})[name][0])
            self._use("at", variable)
        if not reduced:
            return _Steps([covariate.suffixes[k] for k in codes], [coding.levels[k] for k in codes], [codes])
        base = coding.reference or 0
        if variable in self.reference and name in self.held_values and "names" not in self.keep:
            base = int(self.held_values[name][0][0])
            self._use("reference", variable)
        levels = [coding.levels[k] for k in codes if k != base]
        return _Steps([f"[T.{level}]" for level in levels], levels, [codes[codes != base]], [np.array([base])])

    def _part_in(self, block: Product, steps: Mapping[str, _Steps]) -> Floats:
        """(rows, the block's columns), where rows and columns both have their first covariate changing fastest."""
        matrices: dict[str, Any] = {}
        for name, reduced in block:
            covariate = self.design.covariates[name]
            if name not in steps:
                matrices[name] = np.array(covariate.columns(self.held_values[name], reduced=reduced), np.float64).T
            elif steps[name].values:
                matrices[name] = steps[name].matrix(covariate, reduced)
            else:  # a contrast's own coefficients
                contrasts = None if covariate.coding is None else covariate.coding.contrasts
                matrices[name] = (
                    np.eye(len(steps[name].suffixes)) if reduced or contrasts is None else np.linalg.pinv(contrasts)
                )
        whole = np.asarray(reduce(np.kron, reversed(matrices.values())), np.float64)
        # Its rows are in this block's order of the covariates. Put them in the order of the steps.
        inner = [name for name in reversed(matrices) if name in steps]
        shaped = whole.reshape(*(len(matrices[name]) for name in inner), whole.shape[1])
        return shaped.transpose(*(inner.index(name) for name in reversed(list(steps))), -1).reshape(whole.shape)

    def _through_shared_covariates(self, variable: str, step: float, weights: Floats) -> dict[str, Any]:
        """Where a covariate such as I(x * income) reads x too, and the others are held, x's slope goes through it."""
        design = self.design
        if (
            not self.held
            or len((exposure := Exposure(self.model, variable)).covariates) < 2
            or len(exposure.columns) > 1
        ):
            return {}
        parts = {name for block in design.blocks_with(exposure.covariates) for name, _ in block}
        others = [x for name in sorted(parts) for x in design.covariates[name].expression.variables if x != variable]
        if not others or not self.held.keys() >= set(others) or not _is_straight(design, variable):
            return {}
        weights[:] = Exposure(self.model, variable, {name: self.held[name] for name in others}).weights([step], 0.0)
        return self._use_held(others)


def _suffix(held: Mapping[str, Any]) -> str:
    return "".join(f":{name}[{_told_apart([value], 10)[value]}]" for name, value in held.items())


def _told_apart(values: Sequence[Any], digits: int = 6) -> dict[Any, str]:
    """Each value as text: rounded, unless two would then read the same."""
    texts = {value: f"{value:z.{digits}g}" if isinstance(value, float) else str(as_typed(value)) for value in values}
    return texts if len(set(texts.values())) == len(texts) else {value: str(as_typed(value)) for value in values}


def _own_suffixes(covariate: Covariate, reduced: bool) -> list[str]:
    return [name.removeprefix(covariate.expression.name) for name in covariate.names(reduced=reduced)]
