"""The sites' own characteristics, as columns of the meta-regression."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import is_number
from clogit.arrays import Floats, Ints
from clogit.errors import DataError
from clogit.io.frames import open_table
from clogit.messages import counted, listed, shown
from clogit.sample.matching import label_keys, places_among


class Moderators:
    """Numbers enter as straight lines, and anything else as a factor. Columns are centred on their means over sites.

    Attributes:
        levels: By moderator, a factor's levels with the reference first, or None for a number.
        names: Those of the columns after the first.
        columns: By moderator, the positions of its columns.
        matrix: (sites, 1 + names) a column of ones, then the others.
    """

    def __init__(self, given: Any, sites: pd.Index[Any]) -> None:
        table = pd.DataFrame(index=sites) if given is None else _by_site(given, sites)
        self.levels = {str(name): _levels(str(name), values, sites) for name, values in table.items()}
        self.names: list[str] = []
        self.columns: dict[str, range] = {}
        for name, levels in self.levels.items():
            own = [name] if levels is None else [f"{name}[T.{level}]" for level in levels[1:]]
            self.columns[name] = range(1 + len(self.names), 1 + len(self.names) + len(own))
            self.names += own
        if len(sites) < len(self.names) + 2:
            raise DataError(
                f"{counted(len(self.names), 'column')} of moderators need at least {len(self.names) + 2} sites, not "
                f"{len(sites)}. Use fewer moderators, or merge their levels."
            )
        raw = np.column_stack([np.ones(len(sites)), *(self._coded(str(name), x) for name, x in table.items())])
        self._means, self.scales = np.append(0.0, raw.mean(axis=0)[1:]), np.append(1.0, raw.std(axis=0)[1:])
        self.matrix = (raw - self._means) / self.scales
        for name, columns in self.columns.items():
            if np.linalg.matrix_rank(self.matrix[:, : columns.stop], tol=1e-8 * len(sites)) < columns.stop:
                raise DataError(f"The moderator {name} follows from those before it. Leave one of them out.")

    def _coded(self, name: str, values: Any) -> Floats:
        if (levels := self.levels[name]) is None:
            return np.array(values, np.float64)[:, None]
        return np.array([[value == level for level in levels[1:]] for value in values], np.float64)

    def row(self, given: Mapping[str, Any] | None) -> Floats:
        """A row like those of `matrix`. A moderator that is not given is at its mean over the sites."""
        if not isinstance(given, Mapping | pd.Series | None):
            raise DataError(f'moderators= takes a dict such as {{"latitude": 40}}, not {shown(given)}.')
        row = self._means.copy()
        for name, value in ({} if given is None else given).items():
            if name not in self.levels:
                raise DataError(
                    f"{shown(name)} is not one of the moderators: {listed(self.levels) or 'there are none'}."
                )
            levels = self.levels[name]
            if not (is_number(value) if levels is None else pd.api.types.is_scalar(value) and value in levels):
                wanted = "one number" if levels is None else f"one of {listed(levels)}"
                raise DataError(f"The moderator {name} must be {wanted}, not {shown(value)}.")
            row[self.columns[name]] = self._coded(name, [value])[0]
        return np.append(1.0, ((row - self._means) / self.scales)[1:])


def _levels(name: str, values: pd.Series, sites: pd.Index[Any]) -> list[Any] | None:
    is_numeric = values.dtype.kind in "iuf"
    is_missing = ~np.isfinite(values.to_numpy(np.float64, na_value=np.nan)) if is_numeric else values.isna().to_numpy()
    if is_missing.any():
        raise DataError(f"The moderator {name} has no value for site {listed(sites[is_missing])}. Fill it in.")
    if values.nunique() < 2:
        raise DataError(f"The moderator {name} is the same in every site. Leave it out.")
    return None if is_numeric else pd.Categorical(values).remove_unused_categories().categories.tolist()


def _by_site(given: Any, sites: pd.Index[Any]) -> pd.DataFrame:
    """A row for each site. Sites are named by the index, a column or dicts' keys, or else lists follow them."""
    are_lists = False
    if isinstance(given, pd.Series):
        given = given.to_frame("moderator" if given.name is None else given.name)
    elif isinstance(given, Mapping) and given and all(isinstance(x, Mapping | pd.Series) for x in given.values()):
        given = pd.DataFrame.from_dict(dict(given), orient="index" if set(sites) <= set(given) else "columns")
    elif not isinstance(given, pd.DataFrame):
        are_lists = isinstance(given, Mapping)
        try:
            columns = open_table(given, None).columns
        except DataError as error:
            raise DataError(f"moderators= takes a table with a row for each site. {error}") from error
        given = pd.DataFrame({name: column.to_pandas() for name, column in columns.items()})
    keyed = [(sites if are_lists and len(given) == len(sites) else given.index, given)]
    if isinstance(given.index, pd.RangeIndex):  # mere positions, so a column of the sites' names comes first
        names = sorted(given.columns, key=lambda name: name != "site")[: 1 if "site" in given else None]
        keyed = [(pd.Index(given[name]), given.drop(columns=name)) for name in names if given.shape[1] > 1] + keyed
    nearest: Ints | None = None
    for keys, table in keyed:
        if keys.nlevels == sites.nlevels and not keys.to_frame().isna().any(axis=None) and label_keys(keys).is_unique:
            if ((places := places_among(sites, keys)) >= 0).all():
                return pd.DataFrame(table.iloc[places].infer_objects())
            nearest = places if nearest is None or (places >= 0).sum() > (nearest >= 0).sum() else nearest
    lacking = sites if nearest is None else sites[nearest < 0]
    raise DataError(
        f"moderators= has no row for site {listed(lacking)}. Give it one row for each site, with the sites' names as "
        "its index or in a column."
    )
