from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

from clogit import DataError
from clogit.io.dates import calendar_days


def read(values, order=None):
    return calendar_days(pd.Series(values, name="when"), order).astype(str).tolist()


@pytest.mark.parametrize(
    "value",
    [
        *["2020-03-14", " 2020/3/14 ", "20200314", "2020-03-14T23:59:59-08:00", "2020-03-14 00:10"],
        *["14/03/2020", "3/14/2020", "14.3.2020", "3/14/20 11:30 PM", "14 March 2020", "14-Mar-20", "14MAR2020"],
        *["14MAR2020:10:00:00", "March 14th, 2020", "Sat, 14 Mar 2020", "2020-Mar-14", 20200314],
        *[date(2020, 3, 14), datetime(2020, 3, 14, 23), pd.Timestamp("2020-03-14 23:30", tz="America/New_York")],
    ],
)
def test_ordinary_spellings(value):
    assert read([value, None]) == ["2020-03-14", "NaT"]


def test_other_column_types():
    pytest.importorskip("pyarrow")
    assert read(pd.array([date(1950, 3, 4), None], dtype="date32[pyarrow]")) == ["1950-03-04", "NaT"]
    assert read(pd.Categorical(["4 Sept 2020", " "])) == ["2020-09-04", "NaT"]
    assert read(np.array(["1950-03-04T12"], dtype="datetime64[ns]")) == ["1950-03-04"]


def test_one_date_settles_the_order_of_its_column():
    assert read(["03/04/2020", "13/04/2020"]) == ["2020-04-03", "2020-04-13"]
    assert read(["03/04/2020", "04/13/2020"]) == ["2020-03-04", "2020-04-13"]


@pytest.mark.parametrize(("order", "day"), [("dmy", "2005-04-03"), ("mdy", "2005-03-04"), ("ymd", "2003-04-05")])
def test_the_option_settles_the_order(order, day):
    assert read(["03/04/05"], order) == [day]


@pytest.mark.parametrize(
    ("values", "order", "message"),
    [
        (["01/01/2020", "03/04/2020"], None, r"'03/04/2020' \(row 2\) is 2020-04-03 or 2020-03-04.*date_order=\"dmy\""),
        (["20-03-15"], None, "day-first or year-first"),
        (["13/04/2020", "04/13/2020"], None, "mixes orders"),
        (["04/13/2020"], "dmy", "not a day-first date"),
        (["2020-01-01", "2021-02-29"], None, r"'when' has '2021-02-29' \(row 2\)"),
        (["1 Jan 75", "1 Jan 65"], None, "century is in doubt, such as '1 Jan 65'"),
        (["2020-03"], None, "not a date"),
        ([43904], None, "43904"),
        (["2020-01-01"], "uk", "must be 'dmy'"),
    ],
)
def test_doubtful_dates_are_refused(values, order, message):
    with pytest.raises(DataError, match=message):
        read(values, order)
