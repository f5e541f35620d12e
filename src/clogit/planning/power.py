"""`power`: the size, the power or the detectable effect of a planned study."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from clogit.arguments import is_number
from clogit.display import Summarised
from clogit.errors import DataError
from clogit.io.export import InertFrame
from clogit.io.paths import PathLike, write_atomically
from clogit.messages import shown
from clogit.planning import search
from clogit.planning.designs import STUDIES, Binary, CaseSeries, Design, Normal
from clogit.report.documents import Document, document_format
from clogit.report.plots.figures import Axes, axes_for
from clogit.report.summary import Summary
from clogit.report.tables import TextTable

Values: TypeAlias = float | Sequence[float] | np.ndarray[Any, Any]

MOST_CONTROLS, MOST_PLANS = 100, 1000
_POINTS = 20  # of a lone plan's power curve
_RATIOS = ("odds_ratio", "rate_ratio")
_RULES: dict[str, tuple[Callable[[float], bool], str]] = {
    **dict.fromkeys(_RATIOS, (lambda x: x > 0, "a ratio above 0, such as 2")),
    "exposed": (lambda x: 1e-9 <= x <= 1, "a share between 0 and 1, such as 0.2"),
    "at_risk": (lambda x: 1e-9 <= x < 1, "a share between 0 and 1, such as 42 / 365"),
    "sd": (lambda x: 1e-100 < x < 1e100, "above 0"),
    "controls": (lambda x: x % 1 == 0 and 1 <= x <= MOST_CONTROLS, f"a whole number from 1 to {MOST_CONTROLS}"),
    "correlation": (lambda x: 0 <= x <= 0.99, "from 0 to 0.99"),
    "sets": (lambda x: x % 1 == 0 and 1 <= x <= search.MOST_SETS, f"a whole number from 1 to {search.MOST_SETS:,}"),
    "power": (lambda x: 0 < x <= 0.999, "a share between 0 and 0.999, such as 0.8"),
    "alpha": (lambda x: 0 < x < 0.5, "between 0 and 0.5, such as 0.05"),
}
_TITLES = {"at_risk": "Time at risk", "sd": "SD"}


def power(
    *,
    odds_ratio: Values | None = None,
    rate_ratio: Values | None = None,
    exposed: Values | None = None,
    sd: Values | None = None,
    at_risk: Values | None = None,
    controls: Values | None = None,
    correlation: Values | None = None,
    sets: Values | None = None,
    power: Values | None = None,
    alpha: Values = 0.05,
    protective: bool = False,
) -> PowerResult:
    """Plan a matched study or a case series. Give two of the ratio, `sets` and `power`, and it finds the third.

    The power is that of the two-sided test which `clogit.fit` reports for a lone exposure. It comes from 20,000
    simulated studies with a fixed seed. Any number may be a list, which gives a plan for each combination. For other
    designs, use `FitResult.simulate`.

    Args:
        odds_ratio: The effect to detect. With `sd`, it is for one unit of the exposure.
        rate_ratio: The same under the name that it has in a case series.
        exposed: For a binary exposure, the share of controls who are exposed. In a case series, the share of the
            population who are ever exposed, by default all.
        sd: For a normal exposure, its standard deviation among the controls.
        at_risk: For a self-controlled case series, the share of an exposed person's time that is in the risk window.
        controls: The controls of each case, by default 1.
        correlation: That between the exposures of a case and its controls, which matching causes. By default 0.
        sets: The number of matched sets, or of cases in a case series.
        power: The chance of a significant result, such as 0.8.
        alpha: The test's level.
        protective: Look for the detectable ratio below 1, and not above.

    Returns:
        The plan, with its `sets`, `power` and `odds_ratio`.

    Raises:
        DataError: The arguments describe no one design, or no study reaches that power.

    Examples:
        >>> clogit.power(odds_ratio=2, exposed=0.2, controls=4, power=0.8).sets
        105
        >>> round(clogit.power(rate_ratio=3, at_risk=42 / 365, sets=50).power, 1)
        0.9

    References:
        Dupont (1988). Power calculations for matched case-control studies. Biometrics 44, 1157.

        Musonda, Farrington and Whitaker (2006). Sample sizes for self-controlled case series studies. Statistics in
        Medicine 25, 2618.
    """
    given = {"odds_ratio": odds_ratio, "rate_ratio": rate_ratio, "exposed": exposed, "sd": sd, "at_risk": at_risk}
    given |= {"controls": controls, "correlation": correlation, "sets": sets, "power": power, "alpha": alpha}
    return PowerResult({name: value for name, value in given.items() if value is not None}, protective)


def _numbers(name: str, given: Any) -> list[float]:
    values, (holds, rule) = list(given) if np.iterable(given) and not isinstance(given, str) else [given], _RULES[name]
    for value in values or [given]:
        if not is_number(value) or not holds(value):
            raise DataError(f"{name}= must be {rule}, not {shown(value)}.")
    return [int(value) if name in ("sets", "controls") else float(value) for value in values]


def _with_defaults(given: Mapping[str, Any], protective: bool) -> tuple[dict[str, Any], str]:
    """The arguments of the one design that they describe, and the name of what is to be found."""
    given, ratio = dict(given), "rate_ratio" if "at_risk" in given else "odds_ratio"
    if len(ratios := [given.pop(name) for name in _RATIOS if name in given]) > 1:
        raise DataError("odds_ratio= and rate_ratio= are two names for the effect. Give one of them.")
    given |= {ratio: ratios[0]} if ratios else {}
    if len(unknown := [name for name in (ratio, "sets", "power") if name not in given]) != 1:
        raise DataError(f"Give two of {ratio}=, sets= and power=, and leave out the one to find.")
    if not isinstance(protective, bool) or (protective and unknown != [ratio]):
        raise DataError(f"protective=True is for finding the ratio. To plan for protection, give {ratio}= below 1.")
    if "at_risk" in given:
        if unused := [name for name in ("sd", "controls", "correlation") if name in given]:
            raise DataError(f"at_risk= plans a case series, which has no use for {unused[0]}=. Leave out one of them.")
        return {"exposed": 1.0} | given, unknown[0]
    if ("exposed" in given) == ("sd" in given):
        raise DataError(
            "Describe the exposure by one of exposed=, if it is binary; sd=, if it is normal; and at_risk=, in a case "
            "series."
        )
    return {"controls": 1, "correlation": 0.0} | given, unknown[0]


def _design(plan: Mapping[str, Any]) -> Design:
    if "at_risk" in plan:
        return CaseSeries(plan["at_risk"], plan["exposed"])
    if "sd" in plan:
        return Normal(plan["sd"] * math.sqrt(1 - plan["correlation"]), plan["controls"])
    if plan["exposed"] == 1:
        raise DataError("With exposed= at 1, no set could inform. Give the share of the controls, such as 0.2.")
    return Binary(plan["exposed"], plan["controls"], plan["correlation"])


def _solved(plan: Mapping[str, Any], unknown: str, protective: bool) -> dict[str, Any]:
    design, critical = _design(plan), -float(special.ndtri(plan["alpha"] / 2))
    unit = 1 / design.sd if isinstance(design, Normal) else 1.0
    if unknown != "power" and plan["power"] <= plan["alpha"]:
        raise DataError(
            "power= must be greater than alpha=, which is the chance of a significant result with no effect."
        )
    if unknown in _RATIOS:
        found = search.detectable(design, plan["sets"], plan["power"], critical, -unit if protective else unit)
        if abs(found) > math.log(np.finfo(np.float64).max):
            raise DataError("The ratio for one unit would be out of range. Give sd= in smaller units.")
        return {**plan, unknown: math.exp(found)}
    log_ratio = math.log(next(plan[name] for name in _RATIOS if name in plan))
    if abs(log_ratio) > search.LARGEST_LOG_RATIO * unit:
        per_unit = " With sd=, the ratio is for one unit. For a ratio per SD, give sd=1." if "sd" in plan else ""
        raise DataError(f"That effect is too large to plan for.{per_unit}")
    if unknown == "power":
        return {**plan, "power": design.power(plan["sets"], log_ratio, critical)}
    if not log_ratio:
        raise DataError("A ratio of 1 is no effect, so no number of sets can detect it.")
    return {**plan, "sets": search.sets_needed(design, log_ratio, plan["power"], critical)}


class PowerResult(Summarised):
    """What `clogit.power` returns. Where it was given lists, `sets`, `power` and the ratio are columns of `tidy()`.

    Examples:
        >>> plan = clogit.power(odds_ratio=2, exposed=0.2, controls=4, power=0.8)
    """

    def __init__(self, given: Mapping[str, Any], protective: bool) -> None:
        self._given, self._protective = given, protective
        arguments, self._unknown = _with_defaults(given, protective)
        self._has_lists = any(map(np.iterable, arguments.values()))
        self._ranges = {name: _numbers(name, arguments[name]) for name in _RULES if name in arguments}
        if (count := math.prod(map(len, self._ranges.values()))) > MOST_PLANS:
            raise DataError(f"The lists combine into {count:,} plans, and the limit is {MOST_PLANS:,}. Shorten them.")
        plans = (dict(zip(self._ranges, values, strict=True)) for values in product(*self._ranges.values()))
        self._table = pd.DataFrame([_solved(plan, self._unknown, protective) for plan in plans])

    def _column(self, name: str) -> Any:
        return self._table[name].copy() if self._has_lists else self._table[name].item()

    @property
    def sets(self) -> Any:
        """The number of matched sets, or of cases in a case series."""
        return self._column("sets")

    @property
    def power(self) -> Any:
        """The chance of a significant result: as it was given, or as it was found."""
        return self._column("power")

    @property
    def odds_ratio(self) -> Any:
        """The effect: as it was given, or the least that can be detected."""
        return self._column("rate_ratio" if "at_risk" in self._ranges else "odds_ratio")

    @property
    def rate_ratio(self) -> Any:
        """The same as `odds_ratio`."""
        return self.odds_ratio

    @property
    def notes(self) -> list[str]:
        """What the plan assumes. The summary prints them."""
        notes = [
            f"The power is that of the fit's two-sided Wald test, from {STUDIES:,} simulated studies. An infinite "
            "estimate counts as significant if its profile interval leaves out 1."
        ]
        if "at_risk" in self._ranges:
            return [*notes, "Each case has one event, and the rate does not change with age."]
        return [*notes, "Each set has one case. Adjusting for a confounder will need more sets."]

    def tidy(self) -> pd.DataFrame:
        """The plans.

        Returns:
            A row for each combination of the arguments, with what was found in the last column.

        Examples:
            >>> plan.tidy().columns[-1]
            'sets'
        """
        return self._table.copy()

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values.

        Returns:
            The rows of `tidy` as plans, then solved_for and notes.

        Examples:
            >>> plan.to_dict()["solved_for"]
            'sets'
        """
        return {"plans": self._table.to_dict("records"), "solved_for": self._unknown, "notes": self.notes}

    def table(self, **ranges: Values) -> pd.DataFrame:
        """The same plan, over ranges of its inputs.

        Args:
            ranges: Any numbers that `clogit.power` takes, each with a list of values.

        Returns:
            As `tidy`.

        Examples:
            >>> plan.table(odds_ratio=[1.5, 2], controls=[1, 2, 4]).shape
            (6, 7)
        """
        return self._over(ranges).tidy()

    def _over(self, ranges: Mapping[str, Any]) -> PowerResult:
        """A range of the unknown takes the place of the power, or of the sets if the unknown is the power."""
        for name in ranges.keys() - _RULES.keys():
            raise DataError(f"power has no input {name!r}. It has {', '.join(_RULES)}.")
        named = {*ranges, *(_RATIOS if ranges.keys() & _RATIOS else ())}
        given = {name: value for name, value in self._given.items() if name not in named}
        if is_known := self._unknown in named:
            given.pop("sets" if self._unknown == "power" else "power", None)
        return PowerResult(given | dict(ranges), self._protective and not is_known) if ranges else self

    def plot(self, ax: Axes | None = None, **ranges: Values) -> Axes:
        """What was found against the longest list, with a line for each combination of the other lists.

        With no list, it is the power against the number of sets.

        Args:
            ax: Where to draw. By default, on new pyplot axes.
            ranges: As in `table`.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = plan.plot(sets=[50, 100, 150], controls=[1, 4])
        """
        plans = self._over(ranges)
        if len(plans._table) == 1:
            [row] = plans._table.drop(columns="power").to_dict("records")
            sizes = np.unique(np.linspace(0, min(2 * row["sets"], search.MOST_SETS), _POINTS + 1).round().clip(min=1))
            plans = PowerResult({str(name): value for name, value in row.items()} | {"sets": sizes}, False)
        along, *others = sorted(plans._varied(), key=lambda name: -len(plans._ranges[name]))
        ax, table, found = axes_for(ax), plans._table.sort_values(along), plans._unknown
        for values, rows in table.groupby(others) if others else [((), table)]:
            label = ", ".join(f"{_title(name)} {_cell(name, x)}" for name, x in zip(others, values, strict=True))
            ax.plot(rows[along], rows[found], marker="o", markersize=3, label=label)
        ax.set(xlabel=plans._title(along), ylabel=plans._title(found))
        if found not in _RATIOS:
            ax.set_ylim(0, 1 if found == "power" else None)
        if others:
            ax.legend(frameon=False)
        return ax

    def _varied(self) -> list[str]:
        return [name for name, values in self._ranges.items() if len(values) > 1]

    def _title(self, name: str) -> str:
        return "Cases" if name == "sets" and "at_risk" in self._ranges else _title(name)

    def _text_table(self, names: Sequence[str]) -> TextTable:
        cells = {self._title(name): [_cell(name, value) for value in self._table[name]] for name in names}
        return TextTable.of(cells)

    def summary(self) -> Summary:
        """The design, and what was found.

        Returns:
            Text when printed, and HTML in a notebook.

        Examples:
            >>> plan.summary().facts["Controls"]
            '4'
        """
        varied, kind = self._varied(), "normal" if "sd" in self._ranges else "binary"
        study = (
            "a self-controlled case series" if "at_risk" in self._ranges else f"matched sets, with a {kind} exposure"
        )
        facts = {self._title(name): _cell(name, x[0]) for name, x in self._ranges.items() if name not in varied}
        return Summary(f"Power of {study}", facts, self._text_table([*varied, self._unknown]), self.notes)

    def save(self, path: PathLike) -> None:
        """Write the table of plans to a file. A failure leaves an existing one as it was.

        Args:
            path: Its name, which ends in .docx, .xlsx, .md, .tex, .html or .csv. CSV has the unrounded numbers.

        Examples:
            >>> plan.save("plan.md")
        """
        if document_format(path) == ".csv":
            write_atomically(path, InertFrame(self._table).to_csv(index=False))
        else:
            Document(self.summary().title, self._text_table([*self._ranges, self._unknown]), " ".join(self.notes)).save(
                path
            )


def _title(name: str) -> str:
    return _TITLES.get(name) or name.replace("_", " ").capitalize()


def _cell(name: str, value: Any) -> str:
    if name in ("sets", "controls"):
        return f"{value:,}"
    if name in _RATIOS:  # enough digits to tell the ratio from 1
        return f"{value:.{3 + max(0, -math.floor(math.log10(abs(value - 1) or 1)) - 1)}g}"
    return f"{100 * value:.3g}%" if name in ("power", "exposed", "at_risk") else f"{value:.4g}"
