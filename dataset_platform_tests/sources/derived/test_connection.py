"""A Python dataset with a connection and a cursor."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from dataset_platform import ConfigError
from dataset_platform_tests.servers.web import Reply

TOKEN = "s3cret-token"


@pytest.fixture
def api(project, serve, pauses):
    def start(answer, code, dataset=None, connection=None, **source):
        server = serve(answer)
        project.write(".env", f"TOKEN={TOKEN}\nSIGNING=s3cret-signing\n")
        auth = {"type": "bearer", "token": "${TOKEN}"}
        project.connect(type="rest", base_url=f"{server.url}/v1", auth=auth, **connection or {})
        project.write("f.py", f"def build(connection, cursor=None):\n    {code}\n")
        project.pulls("python", dataset, function="f.py:build", **source)
        return server

    return start


def test_the_manuals_example_keeps_its_cursor_with_its_rows(project, serve, pauses):
    changes = [{"id": n, "state": "open", "at": f"2025-01-0{n}T00:00:00Z"} for n in (1, 2, 3)]
    failures = [Reply("busy", 503)]

    def answer(call):
        assert (call.path, call.headers["Authorization"]) == ("/v2/tickets/changes", f"Bearer {TOKEN}")
        start = int(call.query.get("since", 0))
        end = min(start + 2, len(changes))
        page = {"tickets": changes[start:end], "sync_token": str(end), "has_more": end < len(changes)}
        return failures.pop() if failures else page

    server = serve(answer)
    manual = (Path(__file__).parents[3] / "docs/python-sources.md").read_text()
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        project.write(name, text.replace("https://api.example.com", server.url).replace("second: 5", "second: 500"))
    project.write(".env", f"HELPDESK_TOKEN={TOKEN}\n")
    tickets = project.other("tickets")

    def first_position(run):
        server.calls.clear()
        run()
        return server.calls[0].query.get("since")

    tickets.refreshes()
    assert tickets.rows()[0] == (1, "open", datetime(2025, 1, 1, tzinfo=UTC))
    assert not tickets.refreshes().changed
    changes.append({"id": 1, "state": "closed"})
    assert first_position(tickets.dataset.preview) == first_position(tickets.refreshes) == "3"
    assert tickets.rows("id", "state") == [(1, "closed"), (2, "open"), (3, "open")]
    assert tickets.dataset.undo().ok
    changes.append({"id": None, "state": "invalid"})
    assert first_position(tickets.refresh_fails) == "3"
    changes[-1] = {"id": 4, "state": "open"}
    assert first_position(tickets.refreshes) == "3"
    assert first_position(lambda: tickets.refreshes(full=True)) is None
    assert first_position(tickets.refreshes) == "5"
    assert tickets.rows("id", "state") == [(1, "closed"), (2, "open"), (3, "open"), (4, "open")]


def test_requests_and_records_keep_their_values(project, api):
    code = """from datetime import date; from decimal import Decimal
    options = {"params": {"q": ["${TOKEN}", "a&b"], "no": None, "yes": True}}
    options["headers"] = {"authorization": "x", "A": "b"}
    assert connection.get("missing", allow=[404]).status_code == 404
    record = connection.post("search", json={"a": 1}, **options).json(parse_float=Decimal)
    return [record | {"day": date(2025, 1, 2), "nothing": float("nan")}]"""
    server = api(lambda call: '{"n": 12345678901234567.89}' if call.body else Reply("", 404), code)
    project.refreshes()
    call = server.calls[-1]
    assert call.target == "/v1/search?q=%24%7BTOKEN%7D&q=a%26b&yes=true"
    assert (call.json, call.headers.get_all("Authorization"), call.headers["A"]) == ({"a": 1}, [f"Bearer {TOKEN}"], "b")
    assert project.rows("n", "day") == [(Decimal("12345678901234567.89"), datetime(2025, 1, 2).date())]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("connection.get('denied')", "answered 403"),
        ("raise ValueError(connection.get().text + connection.secret('SIGNING'))", "at f.py, line 2"),
        ("cursor.value = connection.get().text; return []", "holds a secret"),
        ("cursor.value = {1: (2,)}; return []", "cursor.value must be"),
        ("yield {'a': 1}; cursor.value = 1; yield 3", "must be a dict"),
        ("yield {'a': {1}}", "JSON cannot hold"),
    ],
)
def test_failures_are_clear_and_show_no_secret(project, api, code, message):
    api(
        lambda call: Reply(call.headers["Authorization"], 403 if "denied" in call.path else 200), code, keep_cursor=True
    )
    assert message in project.refresh_fails()
    assert project.holders_of("s3cret") == [".env"]


@pytest.mark.parametrize("is_redirect", [False, True])
def test_the_login_goes_to_no_other_server(project, api, serve, is_redirect):
    other = serve(lambda call: [{"id": 1}])
    code = f"return connection.get({'' if is_redirect else other.url!r}).json()"
    api(lambda call: Reply("", 302, {"Location": other.url}), code)
    assert "another server" in project.refresh_fails()
    api(lambda call: Reply("", 302, {"Location": other.url}), code, connection={"other_hosts": [other.url]})
    project.refreshes()
    assert [call.headers["Authorization"] for call in other.calls] == [None]


def test_an_empty_or_cut_answer_does_not_replace_the_table(project, api):
    records = [{"id": n} for n in range(200)]
    api(lambda call: records, "return connection.get().json()")
    project.refreshes()
    assert not project.refreshes().changed
    del records[10:]
    assert "shrink" in project.refresh_fails()
    records.clear()
    assert "has no rows" in project.refresh_fails()


def test_without_a_key_a_cursor_that_may_not_hold_stops_the_run(project, api):
    code = "cursor.value = (cursor.value or 0) + 1; return [{'n': cursor.value}]"
    api(lambda call: [], "return [{'n': 0}]")
    project.refreshes()
    api(lambda call: [], code, keep_cursor=True)
    assert "built without a cursor" in project.refresh_fails()
    project.refreshes(full=True)
    api(lambda call: [], code, keep_cursor=True)
    assert "another server" in project.refresh_fails()
    project.refreshes(force=True)
    project.refreshes()
    assert project.rows() == [(1,), (2,), (3,)]


def test_an_erased_person_does_not_come_back(project, api):
    records = [{"id": 1, "email": "jo@example.com"}, {"id": 2, "email": "al@example.com"}]
    api(lambda call: records, "return connection.get().json()", {"load": {"key": "id"}}, keep_cursor=True)
    project.refreshes()
    assert project.dataset.erase("email = 'jo@example.com'").ok
    records.append({"id": 3, "email": "bo@example.com"})
    project.refreshes()
    assert (project.rows("id"), project.holders_of("jo@example.com")) == ([(2,), (3,)], [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"connection": {"sensitivity": "restricted"}}, "needs a grant"),
        ({"keep_cursor": True, "dataset": {"load": {"mode": "replace"}}}, "only the latest run's rows"),
        ({"inputs": ["connection"]}, "two parameters"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, api, options, message):
    api(lambda call: [], "return []", **options)
    with pytest.raises(ConfigError, match=message):
        project.refresh()
