"""Wide tables: how their columns are named, what is ambiguous, and what `fit` says of one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from suggestions import arguments, refusal

import clogit
from clogit.cli.main import main

TRIPS = {"id": [7, 7, 9], "mode": ["car", "bus", "car"], "cost_bus": [1, 2, 3], "cost_car": [4.5, 5, 6]}


def long(data, choice="mode", **options):
    return clogit.choice.from_wide(data, choice, quiet=True, **options)


def rows(frame):
    return frame.astype(object).to_numpy().tolist()


@pytest.mark.parametrize("name", ["cost.{}", "cost_{}", "{}_cost", "cost {}", "cost{}", "{}.cost"])
@pytest.mark.parametrize("labels", [("bus", "car"), ("A", "B"), (1, 10), ("bus", "red_bus")])
def test_names(name, labels):
    first, second = labels
    frame = long({"id": [7, 7], "mode": [second, first], name.format(second): [3, 4], name.format(first): [1, 2]})
    assert list(frame) == ["stratum", "alternative", "case", "cost", "id"]
    assert rows(frame) == [[1, first, 0, 1, 7], [1, second, 1, 3, 7], [2, first, 1, 2, 7], [2, second, 0, 4, 7]]


def test_any_table_or_file_and_the_command(tmp_path):
    expected = rows(long(TRIPS))
    pd.DataFrame(TRIPS).to_csv(path := tmp_path / "wide.csv", index=False)
    shouted = {name.upper() if "_" in name else name: values for name, values in TRIPS.items()}
    for form in (path, pl.DataFrame(TRIPS), pd.DataFrame(TRIPS).set_index("id"), pd.DataFrame(TRIPS).convert_dtypes()):
        assert rows(long(form)) == expected
    assert rows(long(shouted)) == expected
    result = CliRunner().invoke(main, ["from-wide", str(path), "--choice", "mode", "-o", str(tmp_path / "long.csv")])
    assert "case ~ cost + alternative + strata(stratum)" in result.output
    assert rows(pd.read_csv(tmp_path / "long.csv")) == expected


def test_an_alternative_that_nobody_chose():
    numbered = {"mode": [1, 2, 9], **{f"price{k}": [k] * 3 for k in range(1, 12)}}
    assert long(numbered).price.tolist() == long(numbered).alternative.tolist() == [*range(1, 12)] * 3
    named = TRIPS | {"cost_air": [9, 9, 9]}
    with pytest.raises(clogit.DataError, match=r"Nobody chose 'air'.*alternatives=\['air', 'bus', 'car'\]"):
        long(named)
    assert long(named, alternatives=["car", "air", "bus"]).cost.tolist()[:3] == [4.5, 9, 1]
    assert "cost_air" in long(named, alternatives=["car", "bus"])


def test_codes_scenarios_and_attributes_that_end_in_numbers():
    assert rows(long(TRIPS | {"mode": [2, 1, 2]}, alternatives={1: "bus", 2: "car"})) == rows(long(TRIPS))
    assert list(long(TRIPS, None, alternatives=["bus", "car"])) == ["stratum", "alternative", "cost", "id", "mode"]
    frame = long({"mode": [1, 2], "x11": [1, 2], "x12": [3, 4], "x21": [5, 6], "x22": [7, 8]}, attributes=["x1", "x2"])
    assert (frame.x1.tolist(), frame.x2.tolist()) == ([1, 3, 2, 4], [5, 7, 6, 8])


@pytest.mark.parametrize("available", ["av", "av_bus", ["av_bus"], {"bus": "av_bus"}])
def test_what_was_not_on_offer_has_no_row(available):
    frame = long(TRIPS | {"av_bus": [0, 1, 1], "cost_bus": [None, 2, 3]}, available=available)
    assert (list(frame)[3:], frame.cost.tolist()) == (["cost", "id"], [4.5, 2, 5, 3, 6])


def test_an_attribute_that_an_alternative_lacks():
    data = TRIPS | {"wait_bus": [5, 6, 7]}
    with pytest.warns(clogit.StudyWarning, match=r"Kept as the chooser's.*'wait_bus'"):
        assert long(data).wait_bus.tolist() == [5, 5, 6, 6, 7, 7]
    assert long(data, attributes=["cost", "wait"], fill=0).wait.tolist() == [5, 0, 6, 0, 7, 0]


def test_a_missing_choice_is_left_out():
    with pytest.warns(clogit.StudyWarning, match=r"Lost 1 choice: 'mode' is missing \(row 2\)"):
        frame = long({"mode": [1, np.nan, 2], "cost1": [1, 2, 3], "cost2": [4, 5, 6]})
    assert rows(frame) == [[1, 1, 1, 1], [1, 2, 0, 4], [3, 1, 0, 3], [3, 2, 1, 6]]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"mode": ["car", "bus", "buss"]}, {}, "no 'cost' for 'buss'.*fill=.*slip in 'mode'"),
        ({"mode": [1, 2, 1]}, {}, "No attribute was found"),
        ({"bus.cost": [0] * 3}, {}, "Both 'cost_bus' and 'bus.cost'"),
        ({"case": [1, 2, 3]}, {}, "two columns named 'case'"),
        ({"cost": [1, 2, 3]}, {}, "two columns named 'cost'"),
        ({"cost_bus": ["1", "free", "3"]}, {}, "'cost_bus' holds text, such as 'free' in row 2"),
        ({"av_bus": [1, 1, 1], "av_car": [1, 0, 1]}, {}, "available='av'"),
        ({"av_bus": [1, 0, 1]}, {"available": "av"}, "In row 2 the choice is 'bus', but 'av_bus'"),
        ({"av_bus": [1, 1, 2]}, {"available": "av"}, "must be 0/1"),
        ({"av_bus": [1, 1, None]}, {"available": "av"}, "missing in row 3"),
        ({}, {"available": "id"}, "Give a dict"),
        ({}, {"attributes": "time"}, "attributes= names 'time'"),
        ({"cost_air": [1] * 3}, {"alternatives": ["air", "car"]}, "'mode' is 'bus' in row 2"),
        ({}, {"alternatives": ["car", "car"]}, "twice"),
    ],
)
def test_refusals(changes, options, message):
    with pytest.raises(clogit.DataError, match=message):
        long(TRIPS | changes, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "mode ~ cost + strata(id)",
        "case ~ cost + strata(stratum)",
        "mode ~ cost_bus + cost_car + strata(id)",
        "I(mode == 'bus') ~ cost_bus + strata(cost_car)",
        "mode ~ cost",
    ],
)
def test_fit_points_wide_data_to_from_wide(formula):
    with pytest.raises(clogit.DataError, match=r"clogit\.choice\.from_wide"):
        clogit.fit(formula, TRIPS)


def test_an_outcome_that_names_the_choice():
    data = long(TRIPS | {"picked": TRIPS["mode"], "cost_bus": [1, 2, 9]}).rename(columns={"alternative": "alt"})
    with pytest.raises(clogit.DataError, match=r"I\(picked == alt\) ~"):
        clogit.fit("picked ~ cost + strata(stratum)", data)
    advised, plain = (clogit.fit(f"{y} ~ cost + strata(stratum)", data) for y in ("I(picked == alt)", "case"))
    assert advised.llf == plain.llf


def test_an_attribute_of_text():
    data = TRIPS | {"seat_bus": ["hard", "soft", None], "seat_car": ["a", "b", "c"], "av_bus": [0, 1, 1]}
    assert long(data, available="av").seat.fillna("?").tolist() == ["a", "soft", "b", "?", "c"]


def test_a_choice_counted_from_another_start_is_not_taken_for_an_opt_out():
    for codes, numbers in (([0, 1, 2], (1, 2, 3)), ([1, 2, 3], (0, 1, 2))):
        data = {"mode": codes, **{f"cost{k}": [k] * 3 for k in numbers}}
        for fill in (None, 0):
            with pytest.raises(clogit.DataError, match="counted from another start"):
                long(data, fill=fill)
        frame = long(data, alternatives=dict(zip(codes, numbers, strict=True)))
        assert frame.cost[frame.case == 1].tolist() == list(numbers)
    assert long({"mode": [0, 1, 2], "cost1": [1] * 3, "cost2": [2] * 3}, fill=0).cost.tolist() == [0, 1, 2] * 3


def test_availability_beside_codes_and_listed_attributes():
    data = TRIPS | {"mode": [2, 1, 2], "BUS_AV": [0, 1, 1], "CAR_AV": [1, 1, 1]}
    options = {"alternatives": {1: "bus", 2: "car"}, "attributes": "cost"}
    with pytest.raises(clogit.DataError, match="available='AV'"):
        long(data, **options)
    for available in ("av", {1: "BUS_AV", 2: "CAR_AV"}):
        assert long(data, available=available, **options).cost.tolist() == [4.5, 2, 5, 3, 6]
    with pytest.warns(clogit.StudyWarning, match="'av_bus' says what was on offer, pass it as available="):
        long(TRIPS | {"av_bus": [0, 1, 1]})


def test_a_label_may_have_a_space_where_its_columns_have_another_separator():
    frame = long({"mode": ["Red bus", "car"], "cost_red_bus": [1, 2], "cost_car": [3, 4]})
    assert (frame.alternative.tolist(), frame.cost.tolist()) == (["Red bus", "car"] * 2, [1, 3, 2, 4])


def test_an_opt_out_beside_an_attribute_of_text(tmp_path):
    data = pd.DataFrame(TRIPS | {"mode": ["car", "bus", "stay"], "seat_bus": ["hard"] * 3, "seat_car": ["soft"] * 3})
    fill, seats = {"cost": 0, "seat": "none"}, pd.CategoricalDtype(["soft", "hard"])
    frame = long(data, fill=fill)
    assert (frame.cost.tolist()[:3], frame.seat.tolist()[:3]) == ([1, 4.5, 0], ["hard", "soft", "none"])
    seat = long(data.astype({"seat_bus": seats, "seat_car": seats}), fill=fill).seat
    assert (list(seat.cat.categories), seat.tolist()) == (["soft", "hard", "none"], frame.seat.tolist())
    data.to_csv(path := tmp_path / "wide.csv", index=False)
    flags = ["--choice", "mode", "--fill", "cost=0", "--fill", "seat=none", "-o", str(tmp_path / "long.csv")]
    assert CliRunner().invoke(main, ["from-wide", str(path), *flags]).exit_code == 0
    assert rows(pd.read_csv(tmp_path / "long.csv")) == rows(frame)
    for wrong, message in [
        (0, "dict by attribute, with text for 'seat'"),
        ({"cost": 0}, "no 'seat' for 'stay'"),
        (fill | {"cost": "none"}, "'cost' is numeric"),
        (fill | {"time": 0}, "fill= has 'time'"),
    ]:
        with pytest.raises(clogit.DataError, match=message):
            long(data, fill=wrong)


def test_ranks_in_a_wide_table():
    data = TRIPS | {"rank_bus": [2, 1, 2], "rank_car": [1, 2, 1]}
    with pytest.raises(clogit.DataError, match="such as a rank or 0/1, give alternatives= in place of choice="):
        long(data, "rank")
    frame = long(data, None, alternatives=["bus", "car"])
    assert frame["rank"].tolist() == [2, 1, 1, 2, 2, 1]
    with pytest.raises(clogit.DataError, match='family="ranked"'):
        clogit.fit("I(rank + id) ~ cost + strata(stratum)", frame)


def survey(pattern, attributes, size, seed, n=300):
    rng = np.random.RandomState(seed)
    x = rng.randint(0, 4, (n, size, len(attributes)))
    utility = x @ np.array([-0.8, 0.5, 0.2])[: len(attributes)] + rng.gumbel(size=(n, size))
    columns = {pattern.format(j=j + 1, a=a): x[:, j, k] for j in range(size) for k, a in enumerate(attributes)}
    return pd.DataFrame({**columns, "mode": utility.argmax(1) + 1})


@pytest.mark.parametrize(
    ("pattern", "attributes", "size", "seed", "loglik_in_r"),
    [
        ("alt{j}_{a}", ["x1", "x2", "x3"], 3, 1, -246.835492),
        ("alt{j}{a}", ["x1", "x2", "x3"], 3, 1, -246.835492),
        ("option_{j}_{a}", ["1", "2", "3"], 3, 1, -246.835492),
        ("car{j}_{a}", ["a", "b", "c"], 3, 1, -246.835492),
        ("car{j}_{a}", ["1", "2", "3"], 3, 1, -246.835492),
        ("Concept{j}.{a}", ["Att1", "Att2"], 2, 2, -156.751381),
        ("opt{j}_{a}", ["fee", "size2", "size3"], 3, 3, -261.595955),
    ],
)
def test_an_alternative_in_the_middle_of_the_names_is_refused(pattern, attributes, size, seed, loglik_in_r):
    wide = survey(pattern, attributes, size, seed)
    for fill in (None, 0):
        message = refusal(long, wide, fill=fill)
        assert "fill=" not in message
    frame = long(wide, **arguments(message, "alternatives={"))
    formula = frame.attrs["formula"].replace(" + alternative", "")
    assert clogit.fit(formula, frame).llf == pytest.approx(loglik_in_r, abs=1e-6)


@pytest.mark.parametrize("pattern", ["{a}_{j}", "{a}_alt{j}", "{a}_car{j}"])
def test_numbered_attributes_before_the_alternative(pattern):
    wide = survey(pattern, ["x1", "x2", "x3"], 3, 1)
    frame = long(wide, **(arguments(refusal(long, wide), "attributes=[") if "alt" not in pattern else {}))
    assert clogit.fit(frame.attrs["formula"], frame).llf == pytest.approx(-246.835492, abs=1e-6)


@pytest.mark.parametrize(("attributes", "size"), [(["x1", "x2"], 3), (["x1", "x2", "x3"], 2), (["x1", "x2", "fee"], 2)])
def test_numbered_attributes_that_cannot_be_the_alternatives(attributes, size):
    wide = survey("{a}_{j}", attributes, size, 1)
    assert long(wide).x1.tolist() == wide.filter(like="x1_").to_numpy().ravel().tolist()


def test_the_advised_alternatives_are_all_that_were_on_offer():
    columns = {f"alt{j}_x{k}": [10 * j + k] * 3 for j in (1, 2, 3) for k in (1, 2)}
    for picks, expected in (([1, 2, 1], [11, 21, 31]), ([1, 2, 4], None), ([0, 1, 2], None)):
        message = refusal(long, wide := columns | {"mode": picks})
        if expected:
            assert long(wide, **arguments(message, "alternatives={")).x1.tolist()[:3] == expected
        else:
            assert "alternatives= as a dict" in message


def test_the_choosers_own_numbered_columns_stay():
    wide = {"mode": [1, 2], "fee1": [1, 2], "fee2": [3, 4], "child1_age": [5, 6], "child2_age": [7, 8]}
    assert list(long(wide))[3:] == ["fee", "child1_age", "child2_age"]
    wide = {"mode": [1, 2, 3], "fee1": [1] * 3, "fee2": [2] * 3, "fee3": [3] * 3, "farm2": [0] * 3, "farm3": [1] * 3}
    assert list(long(wide, **arguments(refusal(long, wide), "attributes=[")))[3:] == ["fee", "farm2", "farm3"]


@pytest.mark.parametrize("options", [{}, {"alternatives": [1, 2]}])
@pytest.mark.parametrize("attributes", [["fee"], ["fee", "speed"]])
@pytest.mark.parametrize(("stem", "count"), [("Q", 6), ("item_", 12), ("Q5_", 3)])
def test_questions_that_run_past_the_alternatives_are_the_choosers(stem, count, attributes, options):
    questions = {f"{stem}{k}": k for k in range(1, count + 1)}
    wide = survey("{a}_{j}", attributes, 2, 6, n=20).assign(**questions)
    with pytest.warns(clogit.StudyWarning, match="run on past the alternatives") as caught:
        frame = long(wide, **options)
    assert list(frame)[3:] == [*attributes, *questions]
    assert frame.attrs["formula"] == f"case ~ {' + '.join(attributes)} + strata(stratum)"
    advised = long(wide, alternatives=[1, 2], **arguments(str(caught[0].message), "attributes=["))
    assert advised[stem.rstrip("_")].tolist() == [1, 2] * 20


def test_lettered_questions_and_two_sets_of_questions():
    lettered = {"mode": ["A", "B"], "fee_A": [1, 2], "fee_B": [3, 4], **{f"Q1{k}": [0, 1] for k in "abcd"}}
    with pytest.warns(clogit.StudyWarning, match="'Q1a', 'Q1b'"):
        assert list(long(lettered))[3:] == ["fee", "Q1a", "Q1b", "Q1c", "Q1d"]
    wide = survey("{a}_{j}", ["fee"], 2, 6).assign(**{f"{stem}{k}": k for stem in "QR" for k in (1, 2, 3)})
    assert list(long(wide, **arguments(refusal(long, wide), "attributes=[")))[3:6] == ["fee", "Q1", "Q2"]


@pytest.mark.parametrize("name", ["{}", "rank_{}"])
@pytest.mark.parametrize(
    ("items", "last_in_r"),
    [(["tea", "coffee", "juice"], 1.214541), (["tea", "green tea", "green pop", "pop"], 1.359963)],
)
def test_a_column_of_ranks_for_each_item(items, last_in_r, name):
    utility = np.linspace(0, 1.2, len(items)) + np.random.RandomState(12).gumbel(size=(60, len(items)))
    data = long(
        pd.DataFrame((-utility).argsort(1).argsort(1) + 1, columns=map(name.format, items)), None, alternatives=items
    )
    assert list(data) == ["stratum", "alternative", "rank"]
    assert eval(data.attrs["call"]).params.iloc[-1] == pytest.approx(last_in_r, abs=1e-5)


def test_an_item_without_its_column_of_ranks_is_named():
    assert "none for 'cofee'" in refusal(long, {"tea": [1], "coffee": [2]}, None, alternatives=["tea", "cofee"])


def test_no_fit_is_suggested_without_an_outcome(capsys):
    frame = clogit.choice.from_wide(
        TRIPS | {"chosen_bus": [0, 1, 0], "chosen_car": [1, 0, 1]}, alternatives=["bus", "car"]
    )
    assert set(frame.attrs) == {"report", "lost"}
    said = capsys.readouterr().err
    assert "There is no outcome" in said and "Fit with" not in said


def test_a_choice_that_never_varies_gets_no_constants():
    frame = long(TRIPS | {"mode": ["car"] * 3}, alternatives=["bus", "car"])
    assert frame.attrs["formula"] == "case ~ cost + strata(stratum)"
    assert "from_pairs" in frame.attrs["report"]
