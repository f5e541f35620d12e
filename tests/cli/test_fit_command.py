import inspect
import json
import math
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from shown_studies import pairs, sets

import clogit
from clogit.cli.fit import command
from clogit.cli.main import main

FORMULA = "case ~ x + strata(set)"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sets().to_csv("sets.csv", index=False)
    pairs(30, 10).to_csv("pairs.csv", index=False)


def run(*arguments, **options):
    return CliRunner().invoke(main, ["fit", *arguments], catch_exceptions=False, **options)


def parsed(*arguments, **options):
    result = run(*arguments, "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--threads 1", {}),
        ("--method firth", {"method": "firth"}),
        ("--method unconditional", {"method": "unconditional"}),
        ("--counts n --stratum-counts 2", {"counts": "n", "stratum_counts": 2}),
        ("--counts 3 --stratum-counts copies", {"counts": 3, "stratum_counts": "copies"}),
        ("--cluster centre", {"cluster": "centre"}),
        ("--survey-weights w --stratum-weights 1", {"survey": clogit.Survey("w", 1)}),
        (
            "--survey-weights w --stratum-weights copies --psu centre --design-strata region",
            {"survey": clogit.Survey("w", "copies", "centre", "region")},
        ),
    ],
)
def test_it_prints_the_summary_of_the_same_fit(flags, options):
    result = run("sets.csv", FORMULA, *flags.split())
    assert (result.exit_code, result.stderr) == (0, "")
    summary = f"{clogit.fit(FORMULA, sets(), **options).summary()}\n"
    assert result.stdout == summary.replace("survey=", "--survey-weights").replace('method="wald"', "--intervals wald")


def test_every_option_of_fit_has_a_flag():
    options = set(inspect.signature(clogit.fit).parameters) - {"data", "survey", "file_options"}
    assert options <= {parameter.name for parameter in command.params}


def test_json_by_hand():
    output, error = parsed("pairs.csv", FORMULA, "--alpha", "0.1"), math.sqrt(1 / 30 + 1 / 10)
    assert list(output) == ["terms", "loglik", "sample", "notes"]
    (term,) = output["terms"]
    assert list(term) == ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "status"]
    assert (term["estimate"], term["conf_high"]) == pytest.approx((math.log(3), math.log(3) + 1.644854 * error))
    assert output["loglik"] == pytest.approx(30 * math.log(0.75) + 10 * math.log(0.25))
    assert (output["sample"]["rows"], output["sample"]["informative_strata"]) == (80, 40)


def test_profile_intervals():
    high = parsed("pairs.csv", FORMULA, "--intervals", "profile")["terms"][0]["conf_high"]
    fall = 30 * math.log(0.75) + 10 * math.log(0.25) - 30 * high + 40 * math.log1p(math.exp(high))
    assert 2 * fall == pytest.approx(3.841459)
    assert "90% profile CI" in run("pairs.csv", FORMULA, "--intervals", "profile", "--alpha", "0.1").stdout


def test_json_is_strict_and_notes_go_to_standard_error():
    arguments = "sets.csv", "case ~ rare + centre + strata(set)"
    rare, centre = parsed(*arguments)["terms"]
    assert (rare["estimate"], rare["std_error"], rare["conf_high"], rare["status"]) == ("inf", None, "inf", "infinite")
    assert (centre["estimate"], centre["status"]) == (None, "aliased")
    assert run(*arguments, "--json").stderr.count("Separation") == run(*arguments).output.count("Separation") == 1


CLEAN = pairs(30, 10).to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "flags", "ratio"),
    [
        (CLEAN, "", 3),
        (CLEAN + "0,0,-99\n1,0,-98\n", "--missing -99 --missing -98", 3),
        (CLEAN + "NA,1,1\nNA,0,0\n", "--not-missing NA", 3.1),
        (CLEAN.replace(",", "~"), "--delimiter ~", 3),
        (CLEAN.replace(",", ";").replace(";1\n", ";1,000\n"), "--decimal ,", 3),
        (CLEAN.replace(",1\n", ",b\n").replace(",0\n", ",a\n") + "x,1,B\nx,0,a\n", "--letter-case merge", 3.1),
        (CLEAN.encode("utf-32"), "--encoding utf-32", 3),
    ],
    ids=["plain", "missing", "not-missing", "delimiter", "decimal", "letter-case", "encoding"],
)
def test_standard_input_with_the_flags_for_text(content, flags, ratio):
    assert parsed("-", FORMULA, *flags.split(), input=content)["terms"][0]["estimate"] == pytest.approx(math.log(ratio))


def test_the_flags_for_workbooks_and_labelled_files():
    with pd.ExcelWriter("study.xlsx") as book:
        pairs(5, 5).to_excel(book, sheet_name="pilot", index=False)
        pairs(30, 10).to_excel(book, sheet_name="main", index=False)
    assert parsed("study.xlsx", FORMULA, "--sheet", "main")["sample"]["rows"] == 80
    data, formula = pairs(30, 10).rename(columns={"case": "y"}), "y ~ x + strata(set)"  # Stata reserves "case"
    data.assign(x=data.x + 1).to_stata("study.dta", write_index=False, value_labels={"x": {1: "no", 2: "yes"}})
    names = [parsed("study.dta", formula, "--value-labels", way)["terms"][0]["term"] for way in ("codes", "text")]
    assert names == ["x", "x[T.yes]"]


def test_report_and_table(tmp_path):
    assert parsed("pairs.csv", FORMULA, "--report", "study.html", "--table", "odds.md", "--alpha", "0.1")["terms"]
    for name in ("study.html", "odds.md"):
        assert "3.00 (1.65 to 5.47)" in (tmp_path / name).read_text(encoding="utf-8")


def test_a_label_and_its_term_may_both_hold_an_equals_sign(tmp_path):
    labels = "--label", "bs(x, df=3)=Dose (1 = low)", "--label", "z=Age"
    assert parsed("sets.csv", "case ~ bs(x, df=3) + z + strata(set)", "--table", "odds.csv", *labels)["terms"]
    assert pd.read_csv("odds.csv").variable.tolist() == ["Dose (1 = low)"] * 7 + ["Age"]
    assert "--report and --table" in run("sets.csv", FORMULA, "--label", "x=Dose").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv", FORMULA], "absent.csv"),
        (["sets.csv", "case ~ x"], "strata("),
        (["sets.csv", "case ~ levle + strata(set)"], "Did you mean 'level'"),
        (["sets.csv", "n ~ x + strata(set)"], "'n'"),
        (["sets.csv", FORMULA, "--weights", "w"], "--stratum-counts"),
        (["sets.csv", FORMULA, "--psu", "centre"], "--survey-weights"),
        (["sets.csv", FORMULA, "--counts", "w"], "survey"),
        (["sets.csv", FORMULA, "--cluster", "centre", "--method", "firth"], "cannot be combined"),
        (["sets.csv", FORMULA, "--cluster", "centre", "--intervals", "profile"], "profile intervals"),
        (["sets.csv", FORMULA, "--table", "absent/odds.md"], "absent"),
        (["sets.csv", FORMULA, "--table", "odds.pdf"], ".md, .tex, .html or .csv"),
        (["sets.csv", FORMULA, "--table", "./study.html"], "name the same file"),
        (["sets.csv", FORMULA, "--report", "study.pdf"], "End the name in .html"),
        (["sets.csv", FORMULA, "--report", "-"], "cannot go to standard output"),
        (["sets.csv", FORMULA, "--label", "z=Age"], "no variable or term 'z'"),
        (["sets.csv", FORMULA, "--table", "sets.csv"], "overwrite the input"),
        (["sets.csv", FORMULA, "--report", "sets.csv"], "overwrite the input"),
    ],
)
def test_an_error_is_one_message_and_changes_no_file(arguments, words, tmp_path):
    (tmp_path / "study.html").write_text("yesterday")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run("--report", "study.html", *arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: ")
    assert result.stderr.count("Error") == 1
    assert words in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("flags", ["--alpha 95", "--threads 0", "--method efron", "--intervals exact", "--label x"])
def test_a_bad_flag_is_a_usage_error(flags):
    result = run("sets.csv", FORMULA, *flags.split())
    assert result.exit_code == 2
    assert flags.split()[0] in result.stderr


def test_importing_and_help_load_nothing_slow():
    program = (
        "import sys, clogit; from clogit.cli.main import main; main(['fit', '--help'], standalone_mode=False); "
        "print(sorted({'numba', 'pandas', 'numpy', 'matplotlib'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "clogit fit study.csv" in output
    assert output.endswith("[]\n")
