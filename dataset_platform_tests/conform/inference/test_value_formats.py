from datetime import UTC, date, datetime

import pytest

from dataset_platform import ConfigError


def load(project, written, settings=None, **column):
    project.declare(source={"format": settings}, columns={"v": column})
    return project.load(f'id,v\n1,"{written}"\n')


@pytest.mark.parametrize(
    ("written", "column", "value"),
    [
        ("31012025", {"type": "date", "format": "%d%m%Y"}, date(2025, 1, 31)),
        ("3/4/25", {"type": "date", "format": "%m/%d/%y"}, date(2025, 3, 4)),
        ("Oct-92", {"type": "date", "format": "%b-%y"}, date(1992, 10, 1)),
        ("mardi 4 févr. 2025", {"type": "date", "format": "%A %d %b %Y", "locale": "fr_FR"}, date(2025, 2, 4)),
        (
            "2025-01-31-13.05.06.5",
            {"type": "timestamp", "format": "%Y-%m-%d-%H.%M.%S.%f"},
            datetime(2025, 1, 31, 13, 5, 6, 500000),
        ),
        (
            "12:05am (2025.1) +0100",
            {"type": "timestamp_tz", "format": "%I:%M%p (%Y.%m) %z"},
            datetime(2024, 12, 31, 23, 5, tzinfo=UTC),
        ),
        (
            "1700000000.25",
            {"type": "timestamp_tz", "format": "epoch_seconds"},
            datetime(2023, 11, 14, 22, 13, 20, 250000, UTC),
        ),
        ("-1000", {"type": "timestamp", "format": "epoch_milliseconds"}, datetime(1969, 12, 31, 23, 59, 59)),
        ("45688.75", {"type": "timestamp", "format": "excel_serial"}, datetime(2025, 1, 31, 18)),
        ("+007", {"type": "long", "format": "padded"}, 7),
        ("1.234", {"locale": "de_DE"}, 1234),
        ("１２.５", {}, 12.5),  # noqa: RUF001
        ("Tue, 14 Jan 2025 10:00:00 GMT", {}, datetime(2025, 1, 14, 10, tzinfo=UTC)),
        ("2025-07-01 12:00 Europe/Paris", {}, datetime(2025, 7, 1, 10, tzinfo=UTC)),
        ("2025-01-01T12:00:00+01:00[Europe/Paris]", {}, datetime(2025, 1, 1, 11, tzinfo=UTC)),
        ("2025年1月31日", {}, date(2025, 1, 31)),
        ("01-02-2025 234", {"type": "timestamp", "locale": "en_GB"}, datetime(2025, 2, 1, 2, 34)),
        ("01-02-2025T123456.5", {"type": "timestamp", "locale": "en_US"}, datetime(2025, 1, 2, 12, 34, 56, 500000)),
    ],
)
def test_a_notation_is_parsed(project, written, column, value):
    assert load(project, written, **column).ok
    assert project.column("v") == [value]


@pytest.mark.parametrize(
    ("written", "column"),
    [
        ("2025-01-31", {"type": "date", "format": "%d/%m/%Y"}),
        ("1112025", {"type": "date", "format": "%d%m%Y"}),
        ("45688.5", {"type": "date", "format": "excel_serial"}),
        ("1700000000000", {"type": "timestamp", "format": "epoch_seconds"}),
        ("2025-03-30 02:30 Europe/Paris", {"type": "timestamp_tz"}),
        ("2025-03-30 02:30 Mars/Olympus", {"type": "timestamp_tz"}),
        ("2025-03-30 02:30 CST", {"type": "timestamp_tz"}),
        ("10/28/2020", {"type": "date", "locale": "en_GB"}),
        ("12.5", {"type": "double", "locale": "fr_FR"}),
    ],
)
def test_there_is_no_fallback_from_a_format_or_locale_that_is_set(project, written, column):
    assert f'"{written}" is not' in load(project, written, **column).all_errors()[0].message


@pytest.mark.parametrize(
    ("latest", "ahead", "century"),
    [(None, 20, 0), (None, 50, -100), ("+49", 49, 0), ("+0", 0, 0), ("+0", 1, -100), (1999, 0, -100)],
)
def test_two_digit_years_end_at_the_latest_year(project, latest, ahead, century):
    year = date.today().year + ahead
    load(project, f"31/01/{year % 100:02}", {"latest_year": latest})
    assert project.column("v") == [date(year + century, 1, 31)]


@pytest.mark.parametrize("ahead", [21, 49])
@pytest.mark.parametrize("column", [{}, {"type": "date"}, {"type": "date", "format": "%d/%m/%y"}])
def test_a_two_digit_year_far_ahead_is_rejected_since_it_may_be_a_birth_date(project, ahead, column):
    project.declare(columns={"v": column}, load={"on_invalid": "quarantine"})
    message = project.refuses(f"v\n31/01/99\n31/01/{(date.today().year + ahead) % 100:02}\n")
    assert "line 3, column v" in message and "latest_year" in message


def test_a_year_far_ahead_loads_if_it_is_written_in_full_or_is_no_date(project):
    project.loads("v,w\n31/01/2065,31/01/65\n31/01/99,x\n")
    assert project.rows() == [(date(1999, 1, 31), "x"), (date(2065, 1, 31), "31/01/65")]


@pytest.mark.parametrize(
    "column", [{"type": "date", "format": "dd/MM/yyyy"}, {"format": "%Y%m"}, {"type": "date", "format": "%Y%j"}]
)
def test_a_format_that_cannot_work_is_a_config_mistake(project, column):
    with pytest.raises(ConfigError, match=r"columns\.v\.format"):
        load(project, "x", **column)


def test_nan_and_infinity_are_doubles_beside_numbers_and_words_otherwise(project):
    project.loads("a,b\n1,inf\n-Infinity,NaN\n")
    assert project.rows() == [(float("-inf"), "NaN"), (1, "inf")]
