"""One study, spelt in awkward ways, through every entry point. The expected values come from enumeration."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from oracles import enumerate_strata, enumerated
from scipy.optimize import brentq
from scipy.special import softmax

import clogit
from clogit.cli.main import main

VANISHING = 1e-10  # a ridge penalty that moves the estimates by less than the tolerance
TOLERANCE = 1e-6  # for the elastic net's solver; a row or count that is misread moves a value far more
SMOKING = np.array(["never", "former", "current"])


def clean_study():
    """30 sets of 3 or 4 rows with 1 or 2 cases. The covariates are discrete, for exact inference."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(3, 5, 30)
    case = np.concatenate([np.arange(size) < rng.integers(1, 3) for size in sizes])
    rows = len(case)
    columns = {"case": case * 1, "set": np.arange(30).repeat(sizes), "x": (rng.random(rows) < 0.3 + 0.3 * case) * 1}
    columns |= {"smoke": rng.integers(0, 3, rows), "z": rng.integers(-4, 5, rows) / 8, "n": rng.integers(1, 3, rows)}
    return pd.DataFrame(columns)


STUDY = clean_study()


@dataclass(frozen=True)
class Input:
    """The study as a user gives it, and what it means.

    Attributes:
        table: What the user has. It is saved first if there is a `suffix`.
        meaning: The rows of `STUDY` that it holds, in its order, with NaN in those that are incomplete.
        names: Of the outcome, the exposure, smoking and the strata.
        confounder: The term for smoking, if that is not its column.
        refusal: A pattern for the message, if the input is bad.
        data: The table or its file, once the test has a `folder` to save it in.
    """

    table: object = field(default_factory=STUDY.copy)
    meaning: pd.DataFrame = field(default_factory=STUDY.copy)
    suffix: str | None = None
    names: tuple[str, ...] = ("case", "x", "smoke", "set")
    confounder: str | None = None
    is_factor: bool = False
    offset: str | None = None
    counts: str | int | None = None
    subset: str | None = None
    refusal: str | None = None
    data: object = None
    folder: Path | None = None

    def formula(self, with_exposure=True):
        case, x, smoke, strata = (name if name.isidentifier() else f"`{name}`" for name in self.names)
        terms = [x] * with_exposure + [self.confounder or smoke] + [f"offset({self.offset})"] * bool(self.offset)
        return f"{case} ~ {' + '.join(terms)} + strata({strata})"

    def saved(self, suffix):
        path = self.folder / f"study{suffix}"
        if suffix == ".dta":
            self.table.to_stata(path, write_index=False, value_labels={"smoke": dict(enumerate(SMOKING.tolist()))})
        elif suffix == ".csv":
            self.table.to_csv(path, index=False)
        else:
            self.table.to_parquet(path)
        return path

    def arrays(self):
        """y, X and the strata, and the keyword arguments, in the table's own types."""
        case, x, smoke, strata = self.names
        X = self.table.select([x, smoke]) if isinstance(self.table, pa.Table) else self.table[[x, smoke]]
        counts = self.table[self.counts] if isinstance(self.counts, str) else self.counts
        return self.table[case], X, self.table[strata], {"offset": self.offset and self.table["z"], "counts": counts}

    def mask(self):
        return self.subset and self.table["wave"] != "pilot"

    def options(self):
        return {"counts": self.counts, "subset": self.subset}


def with_gaps():
    table = STUDY.astype(float)
    for row, name in {2: "x", 17: "smoke", 30: "case", 44: "set", 61: "z", 80: "n"}.items():
        table.loc[row, name] = np.nan
    return table


def shuffled_text():
    """Labels that would merge if they were read as numbers."""
    rows = STUDY.sample(frac=1, random_state=0)
    labels = ["0" * (label % 3) + str(label // 3) for label in rows["set"]]
    return Input(rows.assign(set=labels).reset_index(drop=True), rows)


def smoking_as_categories():
    smoke = pd.Categorical(SMOKING[STUDY.smoke], ["unused", *SMOKING])
    return Input(STUDY.assign(smoke=smoke, set=pd.Categorical(STUDY["set"], range(40, -1, -1))), is_factor=True)


def with_a_pilot():
    """The rows that the subset leaves out hold what would be refused."""
    is_pilot = (STUDY.index % 9 == 0) | (STUDY["set"] == 4)
    table = STUDY.assign(wave=np.where(is_pilot, "pilot", "main"))
    table.loc[is_pilot, ["case", "n"]] = 2, -9
    return Input(table, STUDY[~is_pilot].reindex(STUDY.index), counts="n", subset="wave != 'pilot'")


GAPS = Input(with_gaps(), with_gaps(), offset="z", counts="n")
NULLABLE = {"case": "boolean", "x": "boolean", "smoke": "Int8", "set": "UInt64", "z": "Float32", "n": "Int64"}
QUOTED = ("is case", "pm2.5 > 10", "packs/day", "set #")
RENAMED = STUDY.rename(columns=dict(zip(Input().names, QUOTED, strict=True)))
STATA = Input(STUDY.rename(columns={"case": "ill"}), suffix=".dta", names=("ill", "x", "smoke", "set"))
GOOD = {
    "plain": Input(),
    "labelled Stata column as a factor": replace(STATA, is_factor=True),
    "labelled Stata column as a trend": replace(STATA, confounder="I(smoke + 1)"),
    "missing values": GAPS,
    "shuffled text labels": shuffled_text(),
    "shuffled text labels in CSV": replace(shuffled_text(), suffix=".csv"),
    "categorical": smoking_as_categories(),
    "nullable": replace(GAPS, table=with_gaps().astype(NULLABLE)),
    "boolean": Input(STUDY.astype({"case": bool, "x": bool})),
    "duplicated index": replace(GAPS, table=with_gaps().set_axis([f"r{row % 7}" for row in STUDY.index])),
    "Polars": replace(GAPS, table=pl.from_pandas(with_gaps())),
    "Arrow": replace(GAPS, table=pa.Table.from_pandas(with_gaps())),
    "CSV": replace(GAPS, suffix=".csv"),
    "Parquet": replace(GAPS, suffix=".parquet"),
    "counts": Input(counts="n"),
    "one count for all": Input(counts=2),
    "subset": with_a_pilot(),
    "subset in CSV": replace(with_a_pilot(), suffix=".csv"),
    "offset": Input(offset="z"),
    "names in quotes": Input(RENAMED, names=QUOTED),
    "names in quotes in CSV": Input(RENAMED, names=QUOTED, suffix=".csv"),
}


def spoilt(name, value):
    return STUDY.assign(**{name: np.where(STUDY.index == 50, value, STUDY[name])})


BAD = {
    "outcome of 1 and 2": Input(STUDY.assign(case=STUDY.case + 1), refusal=r"'case' .*holds 1, 2"),
    "no case": Input(STUDY.assign(case=0), refusal="No stratum has both a case and a control"),
    "infinite value": Input(spoilt("smoke", np.inf), refusal=r"'smoke' is infinite \(inf\) in row 51"),
    "empty column": Input(STUDY.assign(smoke=np.nan), refusal=f"'smoke' is missing in all {len(STUDY)} rows"),
    "negative count": Input(spoilt("n", -1), counts="n", refusal="-1 in row 51.*not negative"),
    "fractional count": Input(spoilt("n", 0.5), counts="n", refusal="whole numbers, but it is 0.5 in row 51"),
    "rounded labels": Input(STUDY.assign(set=STUDY["set"] + 2.0**53), refusal="too large to be exact"),
    "empty subset": Input(subset="x > 5", refusal="false in all"),
    "misspelt column": Input(confounder="smoek", refusal="no column 'smoek'.*'smoke'"),
}
INPUTS = GOOD | BAD


@cache
def truth(name):
    """The exposure's estimate, standard error and exact estimate, and each row's chance of being a case."""
    given = INPUTS[name]
    is_complete = given.meaning.notna().all(axis=1).to_numpy()
    rows = given.meaning[is_complete].astype({"case": int, "n": int})
    X = np.column_stack([rows.x, *([rows.smoke == 1, rows.smoke == 2] if given.is_factor else [rows.smoke])]) * 1.0
    y, strata, offset = rows.case.to_numpy(), rows["set"].to_numpy(), rows.z.to_numpy() * bool(given.offset)
    counts = rows.n.to_numpy() if given.counts == "n" else np.full(len(y), given.counts or 1)
    beta = np.zeros(X.shape[1])
    for _ in range(7):
        _, score, information = enumerated(y, X, strata, beta, offset, counts)
        beta += np.linalg.solve(information, score)
    fitted, chances = y.astype(float), np.full(len(is_complete), np.nan)
    for label, part in enumerate_strata(y, X, strata, beta, offset, counts).items():
        fitted[strata == label] = part.probabilities
    chances[is_complete] = fitted
    exact = exact_estimate(*(np.repeat(each, counts, axis=0) for each in (y, X, strata, offset)))
    return {
        "estimate": beta[0],
        "std_error": np.linalg.inv(information)[0, 0] ** 0.5,
        "exact": exact,
        "chances": chances,
    }


def exact_estimate(y, X, strata, offset):
    """Of the first column, from every choice of cases that gives the other columns their observed totals."""
    place_values = 1000 ** np.arange(X.shape[1])  # so that one number holds all the totals
    keys, weights = X.astype(int) @ place_values, Counter({0: 1.0})
    for label in np.unique(strata):
        rows, own, joint = np.flatnonzero(strata == label), Counter(), Counter()
        for cases in map(list, combinations(rows, y[rows].sum())):
            own[int(keys[cases].sum())] += np.exp(offset[cases].sum())
        for key, weight in own.items():
            for before, weight_before in weights.items():
                joint[before + key] += weight * weight_before
        weights = joint
    observed = keys @ y
    gaps, weights = np.array([(key - observed, w) for key, w in weights.items() if key // 1000 == observed // 1000]).T
    return brentq(lambda beta: softmax(np.log(weights) + beta * gaps) @ gaps, -5, 5, xtol=1e-12)


def first(fit):
    return {"estimate": fit.params.iloc[0], "std_error": fit.bse.iloc[0]}


def again(predict, given, *arguments, **options):
    """Predictions for the input as new data, to which a subset does not apply."""
    return [] if given.subset else [aligned(predict(*arguments, **options), given)]


def aligned(chances, given):
    if isinstance(given.data, pd.DataFrame):
        assert chances.index.equals(given.data.index)
    return chances


def cases_by_row(given):
    """Arrays for a prediction have no outcome, so a row that lacked only that is left out through `cases`."""
    rows = given.meaning
    cases = rows.case * rows.notna().all(axis=1) * (rows.n if given.counts == "n" else given.counts or 1)
    return np.where(rows.case.isna(), np.nan, cases.groupby(rows["set"]).transform("sum"))


def by_fit(given):
    fit = clogit.fit(given.formula(), given.data, **given.options())
    return first(fit) | {"chances": [aligned(fit.predict(), given), *again(fit.predict, given, given.data)]}


def by_dask(given):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    with dask.config.set(scheduler="threads"):
        data = dd.read_parquet(given.data) if given.suffix else dd.from_pandas(given.data, 3, sort=False)
        fit = clogit.fit(given.formula(), data, **given.options())
    return first(fit) | {"chances": again(fit.predict, given, given.data)}


def by_arrays(given):
    y, X, strata, options = given.arrays()
    fit = clogit.fit_arrays(y, X, strata, subset=given.mask(), **options)
    new = again(fit.predict, given, X, strata=strata, cases=cases_by_row(given), **options)
    return first(fit) | {"chances": [aligned(fit.predict(), given), *new]}


def by_estimator(given, alpha=0.0):
    y, X, strata, options = given.arrays()
    model = clogit.ConditionalLogit(alpha, l1_ratio=0).fit(X, y, strata, **options)
    chances = model.predict_proba(X, strata, cases_by_row(given), **options)[:, 1]
    return {"estimate": model.coef_[0], "chances": [chances]}


def by_penalised_estimator(given):
    return by_estimator(given, VANISHING)


def by_path(given):
    path = clogit.penalized_path(given.formula(), given.data, alphas=VANISHING, l1_ratio=0, **given.options())
    return {"estimate": path.coefs.iloc[0, 0], "chances": again(path.predict, given, given.data, VANISHING)}


def by_exact(given):
    return {"exact": clogit.exact(given.formula(), given.data, given.names[1], **given.options()).estimate}


def by_scan(given):
    row = clogit.scan(given.formula(with_exposure=False), given.data, [given.names[1]], **given.options()).iloc[0]
    return {"estimate": row.estimate, "std_error": row.std_error}


def by_replication(given):
    path = clogit.replication_path(given.formula(), given.data, 1, **given.options())
    return {"estimate": path.params.iloc[0, 0], "std_error": path.bse.iloc[0, 0]}


def run(command, given, *arguments):
    path = given.data if given.suffix else given.saved(".parquet")
    flags = ["--json", *(["--counts", str(given.counts)] if given.counts else [])]
    flags += ["--subset", given.subset] if given.subset else []
    outcome = CliRunner().invoke(main, [command, str(path), *arguments, *flags], catch_exceptions=False)
    if outcome.exit_code:
        assert (outcome.exit_code, outcome.stdout) == (1, "")
        raise clogit.DataError(" ".join(outcome.stderr.split()))
    return json.loads(outcome.stdout)


def estimate_and_error(row):
    return {key: row[key] for key in ("estimate", "std_error")}


def by_fit_command(given):
    return estimate_and_error(run("fit", given, given.formula())["terms"][0])


def by_exact_command(given):
    return {"exact": run("exact", given, given.formula(), given.names[1])["estimate"]}


def by_path_command(given):
    [step] = run("path", given, given.formula(), "--alpha", str(VANISHING), "--l1-ratio", "0")["steps"]
    return {"estimate": next(iter(step["coefficients"].values()))}


def by_scan_command(given):
    return estimate_and_error(run("scan", given, given.formula(with_exposure=False), given.names[1])["exposures"][0])


def by_replication_command(given):
    return estimate_and_error(run("replication", given, given.formula(), "-R", "1")["path"][0])


OF_FORMULAS = (by_fit, by_path, by_exact, by_scan, by_replication, by_dask)
OF_ARRAYS = (by_arrays, by_estimator, by_penalised_estimator)
COMMANDS = (by_fit_command, by_exact_command, by_path_command, by_scan_command, by_replication_command)


def takes(entry, given):
    if given.subset and entry in OF_ARRAYS and (entry is not by_arrays or given.refusal):
        return False
    if entry in OF_ARRAYS:
        return not (given.suffix or given.is_factor or given.confounder)
    if entry is by_dask and given.suffix not in (None, ".parquet"):
        return False
    return isinstance(given.table, pd.DataFrame) or entry not in (by_dask, *COMMANDS)


@pytest.mark.parametrize(
    ("name", "entry"),
    [(name, entry) for name in INPUTS for entry in (*OF_FORMULAS, *OF_ARRAYS, *COMMANDS) if takes(entry, INPUTS[name])],
)
def test_every_entry_point_reads_an_input_alike(name, entry, tmp_path):
    given = replace(INPUTS[name], folder=tmp_path)
    given = replace(given, data=given.saved(given.suffix) if given.suffix else given.table)
    if given.refusal is None:
        for key, found in entry(given).items():
            for each in found if key == "chances" else [found]:
                np.testing.assert_allclose(each, truth(name)[key], rtol=0, atol=TOLERANCE, err_msg=key)
        return
    with pytest.raises(clogit.DataError, match=given.refusal) as refused:
        entry(given)
    if entry in OF_FORMULAS:  # arrays have no names for their options, and commands spell them as flags
        with pytest.raises(clogit.DataError) as by_default:
            by_fit(given)
        assert str(refused.value) == str(by_default.value)
