from datetime import UTC, datetime

import pytest

from resight.data.times import parse_time
from resight.errors import InputError

TIMESTAMP = datetime(2024, 3, 15, 14, 30, 5, tzinfo=UTC).timestamp()


@pytest.fixture
def parse_times(parse_table):
    def parse(*cells):
        body = "".join(f"{index}.jpg;{cell}\n" for index, cell in enumerate(cells))
        return parse_table("path;time\n" + body).times.tolist()

    return parse


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15 14:30:05",
        "2024-03-15T14:30:05.000Z",
        "2024-03-15T15:30:05+01:00",
        "2024-03-15 09:00:05 -0530",
        "2024-03-15 14:30:05,0 UTC",
        "2024/3/15 14:30:05",
        "20240315T143005Z",
        "15/03/2024 14:30:05",
        "15.03.24, 14:30:05",
        "3/15/2024 2:30:05 PM",
        "March 15th, 2024 at 2:30:05\u202fp.m.",
        "15-Mar-24 14:30:05",
        "Fri, 15 Mar 2024 14:30:05 GMT",
    ],
)
def test_datetime_formats_yield_same_timestamp(parse_times, cell):
    assert parse_times(cell) == [TIMESTAMP]


@pytest.mark.parametrize(
    ("cells", "expected_seconds"),
    [
        (["1.234", "-2", "+1e3", ".5"], [1.234, -2, 1000, 0.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1 710 513 005,5"], [TIMESTAMP + 0.5]),
        (["0:00:01.5", "12:00:00 AM", "12:10 PM"], [1.5, 0, 43800]),
        (["01/03/2024 14:30:05", "15/03/2024 14:30:05"], [TIMESTAMP - 14 * 86400, TIMESTAMP]),
        (["03/01/2024 14:30:05", "03/15/2024 14:30:05"], [TIMESTAMP - 14 * 86400, TIMESTAMP]),
        (["01.03.2024 14:30:05"], [TIMESTAMP - 14 * 86400]),
        (["1970-01-02", "1970-01-02 00:01"], [86400, 86460]),
    ],
)
def test_time_format_is_inferred_per_column(parse_times, cells, expected_seconds):
    assert parse_times(*cells) == expected_seconds


def test_spreadsheet_serial_dates_log_warning(parse_times, caplog):
    parse_times("45352.04", "45360.12")
    assert not caplog.text
    assert parse_times("45352.378553", "45366.604224") == [45352.378553, 45366.604224]
    assert "count of days" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024 10:00"], "row 2: time '01/02/2024 10:00' is ambiguous.*year first"),
        (["15/03/2024", "03/16/2024"], "row 3: .* has the month first"),
        (["5", "1,234"], "row 3: time '1,234' is ambiguous"),
        (["1.5", "2,5"], "row 3: time '2,5' is ambiguous"),
        (["1", "", "2024-03-15 10:00", "2"], "row 4: .* mixes numbers and dates"),
        (["2024-03-15 10:00Z", "2024-03-15 10:00"], "row 3: .* has no time zone"),
        (["2024-03-15 10:00", "10:00:00"], "row 3: .* has no date"),
        (["2024-03-15 10:00 CST"], "unknown time zone"),
        (["2024-02-30 10:00"], "neither seconds nor a date"),
        (["2024-03-15 10:61"], "neither seconds nor a date"),
        (["1", "soon"], "row 3: time 'soon' is neither"),
        (["12:30"], "hours or minutes"),
        (["1", "NaN"], "row 3: time 'NaN' is not finite"),
        (["1e999"], "not finite"),
        (["1710513005000"], "milliseconds"),
    ],
)
def test_invalid_or_ambiguous_times_are_rejected(parse_times, cells, message):
    with pytest.raises(InputError, match=message):
        parse_times(*cells)


@pytest.mark.parametrize(
    ("value", "expected_prefix"), [("soon", "--before: time 'soon' is"), (" ", "--before must be")]
)
def test_parse_time_errors_reference_parameter(value, expected_prefix):
    with pytest.raises(InputError, match=r"^before") as error_info:
        parse_time(value, "before")
    assert error_info.value.format_message(lambda name: f"--{name}").startswith(expected_prefix)
