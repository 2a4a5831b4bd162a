from datetime import UTC, date, datetime, timedelta

import pytest

from dataset_platform.config.models.rest import Window
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.rest.windows import window_bounds
from dataset_platform_tests.servers.web import Reply

FIRST = datetime.now(UTC).date() - timedelta(30)
DAYS = [str(FIRST + timedelta(n)) for n in range(31)]
RANGE = {"from": "{start}", "to": "{end}"}


def by_day(*, includes_end, with_id=True):
    def answer(call):
        start, end = call.query["from"], call.query["to"]
        if (date.fromisoformat(end) - date.fromisoformat(start)).days > 7:
            return Reply("too long", 400)
        days = [day for day in DAYS if start <= day < end or (includes_end and day == end)]
        return [{"id": day, "day": day} if with_id else {"day": day} for day in days]

    return answer


@pytest.mark.parametrize(("includes_end", "inclusive"), [(True, None), (False, None), (True, True), (False, False)])
def test_each_day_comes_once_and_a_cursor_skips_the_old_windows(project, api, includes_end, inclusive):
    window = {"start": DAYS[0], "step": "7d", "inclusive": inclusive}
    server = api(by_day(includes_end=includes_end), params=RANGE, window=window, cursor="day")
    project.refreshes()
    server.calls.clear()
    project.refreshes()
    assert [str(day) for (day,) in project.rows("day")] == DAYS
    assert [call.query["from"] for call in server.calls] == [DAYS[-2]]


def test_a_cursor_that_is_sent_beside_the_windows_does_not_shorten_them(project, api):
    window = {"start": DAYS[0], "step": "7d"}
    server = api(by_day(includes_end=False), params=RANGE | {"changed": "{cursor}"}, window=window, cursor="day")
    project.refreshes()
    project.refreshes()
    assert sorted(call.query["from"] for call in server.calls if "changed" in call.query) == DAYS[::7]


def test_equal_records_without_an_id_need_the_setting(project, api):
    api(by_day(includes_end=True, with_id=False), params=RANGE, window={"start": DAYS[0], "step": "7d"})
    assert "source.window.inclusive" in project.refresh_fails()


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"start": "2025-01-01", "inclusive": True}, [("2025-03-29", "2025-03-30"), ("2025-03-31", "2025-03-31")]),
        ({"start": "2025-01-01", "format": "%d.%m."}, [("29.03.", "31.03."), ("31.03.", "01.04.")]),
        ({"start": "2025-01-01", "format": "unix"}, [(1743246000, 1743418800), (1743418800, 1743458400)]),
        (
            {"start": "2025-01-01T00:00:00Z"},
            [("2025-03-29T11:00:00Z", "2025-03-31T11:00:00Z"), ("2025-03-31T11:00:00Z", "2025-03-31T22:00:00Z")],
        ),
    ],
)
def test_windows_span_the_wanted_range_across_a_change_of_clocks(window, expected):
    options = ExtractOptions(since=Watermark(datetime(2025, 3, 29, 12), datetime.now(UTC)), until=date(2025, 3, 31))
    bounds = window_bounds(Window.model_validate(window | {"step": "2d"}), options, "Europe/Paris")
    assert [(each["start"], each["end"]) for each in bounds] == expected


def test_an_api_that_counts_days_in_its_own_time_zone_loses_no_rows(project, api):
    day = date.today() - timedelta(days=3)
    rows = [{"id": 1, "at": f"{day}T23:30:00-05:00"}]

    def answer(call):
        return [row for row in rows if call.query["from"] <= row["at"][:10] <= call.query["to"]]

    window = {"start": str(day - timedelta(days=9)), "step": "7d"}
    api(answer, params={"from": "{start}", "to": "{end}"}, window=window, cursor="at")
    project.refreshes()
    rows.append({"id": 2, "at": f"{day}T23:50:00-05:00"})
    project.refreshes()
    assert project.rows("id") == [(1,), (2,)]
