import base64
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime

import pytest

from dataset_platform.sources import http_session
from dataset_platform_tests.servers.web import Reply

RECORDS = [{"id": n} for n in range(1, 29)]
EVERYTHING = [(n,) for n in range(1, 29)]


def paged(call, first=1):
    """Three records a page, whatever is asked for, in every style at once."""
    query = call.query | (call.json.get("paging", {}) if call.body else {})
    start = (int(query["page"]) - first) * 3 if "page" in query else int(query.get("offset", query.get("after", 0)))
    if start < 0:
        return Reply({"error": "no such page"}, 400)
    link = f"orders?offset={start + 3}&a=b;c" if start + 3 < len(RECORDS) else None
    body = {"results": RECORDS[start : start + 3], "meta": {"pages": 10, "total": 28, "more": bool(link)}}
    body |= {"token": link and start + 3, "next": link, "@odata.nextLink": link}
    return Reply(body, headers={"Link": f'<x>; rel="prev"; title="a, b", <{link}>; REL="NEXT last"'} if link else {})


STYLES = {
    "until an empty page": {"type": "page"},
    "total pages": {"type": "page", "total_pages_path": "$.meta.pages", "page_size": 3, "size_param": "size"},
    "has more": {"type": "page", "has_more_path": "$.meta.more", "first_page": 1},
    "offset": {"type": "offset", "page_size": 100},
    "offset and total": {"type": "offset", "total_path": "$.meta.total"},
    "cursor": {"type": "cursor", "param": "after", "next_path": "$.token"},
    "last id": {"type": "cursor", "param": "after", "next_path": "$.results[-1].id", "has_more_path": "$.meta.more"},
    "link": {"type": "link", "next_path": "$.next"},
    "header": {"type": "header_link"},
    "odata": {"type": "odata"},
}


@pytest.mark.parametrize("pagination", STYLES.values(), ids=STYLES)
def test_every_style_of_pagination_brings_every_record(project, api, pagination):
    server = api(paged, {"params": {"tenant": "é &"}}, pagination=pagination)
    project.refreshes()
    assert project.rows() == EVERYTHING
    assert {(call.path, call.query["tenant"]) for call in server.calls} == {("/v1/orders", "é &")}
    assert len(server.calls) <= 12


def test_a_post_pages_in_its_body_whose_values_keep_their_json_types(project, api):
    server = api(paged)
    project.declare("""source:
      {type: rest, connection: c, method: POST, body: {n: 1, code: "1", zip: 01000, on: true, list: [a, 2.5]},
       pagination: {type: offset, param: paging.offset}}""")
    project.refreshes()
    assert project.rows() == EVERYTHING
    assert server.calls[1].json == {
        "n": 1,
        "code": "1",
        "zip": "01000",
        "on": True,
        "list": ["a", 2.5],
        "paging": {"offset": 3},
    }


def test_an_api_that_counts_pages_from_0_does_not_lose_its_first(project, api):
    api(lambda call: paged(call, first=0), pagination={"type": "page"})
    assert "Set source.pagination.first_page" in project.refresh_fails()
    project.pulls("rest", pagination={"type": "page", "first_page": 0, "total_pages_path": "$.meta.pages"})
    project.refreshes()
    assert project.rows() == EVERYTHING


def test_a_token_of_0_and_an_empty_page_in_the_middle_do_not_end_the_pull(project, api):
    pages = {None: ([{"id": 1}], 0), "0": ([], "b"), "b": ([{"id": 2}], "")}
    pagination = {"type": "cursor", "next_path": "$.next"}
    api(lambda call: dict(zip(["data", "next"], pages[call.query.get("cursor")], strict=True)), pagination=pagination)
    project.refreshes()
    assert project.rows() == [(1,), (2,)]


@pytest.mark.parametrize(
    ("pagination", "words"),
    [
        ({"type": "page", "param": "ignored"}, "loop"),
        ({"type": "cursor", "param": "ignored", "next_path": "$.token"}, "loop"),
        ({"type": "offset", "max_pages": 5}, "more than 5 pages"),
        ({"type": "cursor", "next_path": "$.tokn"}, "one page of several"),
        ({"type": "page", "has_more_path": "$.more"}, "no single value at $.more"),
        ({"type": "link", "next_path": "$.no", "has_more_path": "$.meta.more"}, "gives no way to it"),
        ({"type": "link", "next_path": "$.no", "total_path": "$.meta.total"}, "after 3 of 28 records"),
    ],
)
def test_pagination_that_goes_wrong_fails(project, api, pagination, words):
    api(paged, pagination=pagination)
    assert words in project.refresh_fails()


@pytest.mark.parametrize(
    ("more", "headers"),
    [
        ({"next": "/2"}, {}),
        ({"meta": {"paging": {"hasNextPage": True}}}, {}),
        ({"_links": {"next": {"href": "/2"}}}, {}),
        ({"nextPageToken": "a"}, {}),
        ({"@odata.nextLink": "/2"}, {}),
        ({"total_count": 2}, {}),
        ({"total_pages": "2"}, {}),
        ({"has_more": 1}, {}),
        ({"offset": "itrA"}, {}),
        ({"hits": {"total": {"value": 9}}}, {}),
        ({"link": [{"relation": "next", "url": "/2"}]}, {}),
        ({}, {"Link": "</2>; rel=next"}),
        ({}, {"X-Total-Count": "2"}),
    ],
)
def test_a_first_page_with_a_hint_of_more_fails_the_pull(project, api, more, headers):
    api(lambda _: Reply({"data": [{"id": 1}], **more}, headers=headers), path="$.data")
    assert "one page of several" in project.refresh_fails()
    project.pulls("rest", path="$.data", pagination={"type": "none"})
    project.refreshes()
    assert project.rows() == [(1,)]


def test_a_response_that_is_complete_needs_no_settings_and_keeps_every_digit(project, api):
    api(lambda _: '{"data": [{"n": 12345678901234567.89, "big": 99999999999999999999}], "next": null, "total": 1}')
    project.refreshes()
    assert project.rows() == [(Decimal("12345678901234567.89"), "9" * 20)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "failure",
    [
        Reply("down", 503),
        Reply("no", 400),
        Reply("<html>"),
        Reply({"error": "x"}),
        Reply({"results": [], "errors": [{"message": "Throttled"}]}),
        Reply({"results": [], "success": False}),
        Reply({}, 202),
        Reply({"results": RECORDS}, is_cut=True),
    ],
)
def test_a_failure_on_page_7_of_10_leaves_table_and_cursor_untouched(project, api, failure):
    pages = {"good": 1}

    def answer(call):
        start = int(call.query["offset"]) // 3
        return failure if start == 6 == pages["good"] else paged(call) if start < pages["good"] else {"results": []}

    api(answer, cursor="id", look_back=0, pagination={"type": "offset", "check_total": False})
    project.refreshes()
    pages["good"] = 6
    assert "That was page 7" in project.refresh_fails()
    pages["good"] = 10
    project.refreshes()
    assert project.rows() == EVERYTHING


def test_retries_wait_as_long_as_the_server_asks_and_then_give_up(project, api, pauses):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    replies = [Reply("", 429, {"Retry-After": "7"}), Reply("", 503, {"Retry-After": later}), Reply("", 500), RECORDS]
    server = api(lambda _: replies.pop(0) if replies else Reply("busy", 502))
    project.refreshes()
    assert (project.rows(), pauses[0], 100 < pauses[1] <= 200, 1 < pauses[2] < 3) == (EVERYTHING, 7, True, True)
    assert "answered 502 Bad Gateway. It was tried 5 times" in project.refresh_fails()
    replies.append(Reply("", 429, {"Retry-After": "3600"}))
    assert "a wait of 3,600 s" in project.refresh_fails()
    assert len(server.calls) == 10


def test_a_timeout_and_an_endless_response_fail_the_pull(project, api, monkeypatch):
    done = threading.Event()
    api(lambda _: done.wait(60), {"timeout_seconds": 0.2, "retries": 1})
    assert "timed out after 0.2 s" in project.refresh_fails()
    done.set()
    monkeypatch.setattr(http_session, "MAX_RESPONSE_BYTES", 2**20)
    api(lambda _: " " * 2**21)
    assert "over 1 MiB" in project.refresh_fails()


@pytest.mark.parametrize("empty", [{"data": []}, {"data": None}, {}, Reply("", 204)])
def test_an_empty_response_keeps_the_schema(project, api, empty):
    replies = [empty, {"data": [{"node": {"id": 1}}]}, empty, empty]
    api(lambda _: replies.pop(0), dataset={"load": {"allow_empty": True}}, path="$.data[*].node")
    for options in ({}, {}, {}, {"full": True}):
        project.refreshes(**options)
    assert (project.rows(), project.types()) == ([], {"id": "long"})


def test_a_dataset_overrides_the_connections_request(project, api):
    connection = {"endpoint": "a", "params": {"x": 1, "y": 1, "z": 1}, "headers": {"X-A": 1, "X-B": 1, "X-C": 1}}
    server = api(lambda _: RECORDS, connection)
    project.pulls(
        "rest", base_url=f"{server.url}/v2/", params={"x": [2, 3], "y": None}, headers={"x-a": 2, "X-B": None}
    )
    project.refreshes()
    (call,) = server.calls
    assert (call.target, [call.headers[f"X-{name}"] for name in "ABC"]) == ("/v2/a?x=2&x=3&z=1", ["2", None, "1"])


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"type": "api_key", "key": "${KEY}"}, "X-API-Key", "k&y 1"),
        ({"type": "api_key", "key": "${KEY}", "name": "key", "send_in": "query"}, None, "k&y 1"),
        ({"type": "bearer", "token": "${KEY}"}, "Authorization", "Bearer k&y 1"),
        (
            {"type": "basic", "user": "é", "password": "${KEY}"},
            "Authorization",
            f"Basic {base64.b64encode('é:k&y 1'.encode()).decode()}",
        ),
    ],
)
def test_every_page_has_the_login(project, api, auth, header, value, monkeypatch):
    project.write(".env", "KEY='k&y 1'")
    monkeypatch.setenv("NETRC", str(project.write("netrc", "default login other password other")))
    server = api(paged, {"auth": auth}, pagination={"type": "header_link"})
    project.refreshes()
    assert [call.headers[header] if header else call.query["key"] for call in server.calls] == [value] * 10


@pytest.mark.parametrize("send_in", ["body", "header"])
@pytest.mark.parametrize("lifetime", [3600, 0])
def test_a_token_is_renewed_when_it_expires_or_is_refused(project, api, serve, send_in, lifetime):
    uses = {}

    def grant(call):
        if call.form.get("client_secret") != "hush" and call.headers["Authorization"] != "Basic YXBwOmh1c2g=":
            return Reply({"error": "invalid_client"}, 401)
        uses[f"Bearer t{len(uses)}"] = 0
        return {"access_token": f"t{len(uses) - 1}", "expires_in": lifetime}

    def answer(call):
        uses[call.headers["Authorization"]] += 1
        return Reply("expired", 401) if uses[call.headers["Authorization"]] > 4 else paged(call)

    auth = {
        "type": "oauth2",
        "token_url": serve(grant).url,
        "client_id": "app",
        "client_secret": "hush",
        "send_in": send_in,
    }
    api(answer, {"auth": auth}, pagination={"type": "odata"})
    project.refreshes()
    assert (project.rows(), len(uses)) == (EVERYTHING, 3 if lifetime else 10)
    api(answer, {"auth": auth | {"client_secret": "wrong"}})
    assert "invalid_client" in project.refresh_fails()


@pytest.mark.parametrize("way", ["link", "redirect", "base_url"])
def test_credentials_never_go_to_another_server(project, api, serve, way):
    other = serve(lambda _: {"data": [{"id": 2}]})
    reply = {"data": [], "next": other.url} if way == "link" else Reply("", 302, {"Location": other.url})
    source = {"pagination": {"type": "link", "next_path": "$.next"}} | (
        {"base_url": other.url} if way == "base_url" else {}
    )
    connection = {
        "auth": {"type": "api_key", "key": "hush", "send_in": "query"},
        "headers": {"X-Own": "hush"},
        "params": {"p": "hush"},
    }
    api(lambda _: reply, connection, **source)
    assert "another server" in project.refresh_fails()
    assert not other.calls
    api(lambda _: reply, connection | {"other_hosts": [other.url]}, **source)
    project.refreshes()
    assert project.rows() == [(2,)]
    assert "hush" not in f"{other.calls[0].target}{other.calls[0].headers}"


def test_a_certificate_is_verified(project, serve):
    server = serve(lambda _: RECORDS, tls=True)
    project.connect(type="rest", base_url=server.url)
    project.pulls("rest")
    assert "set connections.c.ca_file" in project.refresh_fails()
    project.connect(type="rest", base_url=server.url, ca_file=str(server.ca_file))
    project.refreshes()
    assert project.rows() == EVERYTHING


@pytest.mark.parametrize("cursor", ["changed_at", "meta.at"])
def test_a_cursor_is_sent_to_the_api_and_ties_come_once(project, api, cursor):
    def record(n, at):
        return {"id": n, "changedAt": at, "meta": {"at": at}}

    records = [record(1, "2025-01-01T00:00:00Z"), record(2, "2025-02-01T14:00:00+02:00"), record(3, None)]
    params = {"filter": "at ge {cursor}", "x": "1"}
    server = api(lambda _: records, cursor=cursor, params=params, first_cursor="1970-01-01", null_cursor="newest")
    project.refreshes()
    records += [record(4, records[1]["changedAt"])]
    records[1] = dict(reversed(records[1].items()))
    project.refreshes()
    assert not project.refreshes().changed
    assert project.rows("id", "_batch") == [(1, 1), (2, 1), (3, 1), (4, 2)]
    filled = project.frame().filter(id=3).row(0, named=True)
    assert (filled["meta"]["at"] if "." in cursor else filled[cursor]) == datetime(2025, 2, 1, 12, tzinfo=UTC)
    assert server.calls[0].query == {"filter": "at ge 1970-01-01", "x": "1"}
    assert "at ge 2025-02-01T11:49:00Z" < server.calls[1].query["filter"] <= "at ge 2025-02-01T11:50:00Z"


def test_a_cursor_that_no_record_has_is_refused(project, api):
    api(lambda _: [{"updated": 1}], cursor="updatd")
    assert 'Did you mean "updated"' in project.refresh_fails()


def test_file_settings_among_the_defaults_do_not_touch_a_pull(project, api):
    server = api(lambda _: [{"n": 1.234, "s": "é"}])
    defaults = "{source: {pattern: '*.csv', format: {type: csv, encoding: cp1252, locale: de_DE, skip_rows: 1}}}"
    project.write(
        "platform.yaml", f"defaults: {defaults}\nconnections: {{c: {{type: rest, base_url: '{server.url}'}}}}"
    )
    project.refreshes()
    assert project.rows() == [(1.234, "é")]


@pytest.mark.slow
def test_discover_add_and_preview(project, api):
    def answer(call):
        start = int(call.query.get("from", 0))
        link = {"Link": f"<?from={start + 20}>; rel=next"} if start < 180 else {}
        return Reply({"items": [{"id": start + n} for n in range(20)]}, 200 if "items" in call.path else 404, link)

    server = api(answer)
    assert "20 records at $.items[*]" in project.dsp("discover", "c", "items")
    project.dsp("add", "--from", "c", "/items")
    server.calls.clear()
    assert (project.dsp_json("preview", "items")["rows"]["read"], len(server.calls)) == (50, 3)
    assert "The table has 200 rows" in project.dsp("refresh", "items")


@pytest.mark.parametrize("second", [{}, {"results": None}, Reply("", 204)])
def test_a_page_that_a_token_promised_must_have_its_list(project, api, second):
    api(lambda call: second if "after" in call.query else paged(call), pagination=STYLES["cursor"])
    assert "That was page 2" in project.refresh_fails()


@pytest.mark.parametrize(("path", "count"), [("$.results[*].lines[*]", 56), ("$.results[?@.id > 20]", 8)])
@pytest.mark.parametrize("style", ["offset and total", "until an empty page"])
def test_pagination_counts_what_the_server_sent_and_not_what_the_path_selects(project, api, path, count, style):
    def answer(call):
        reply = paged(call)
        reply.body["results"] = [r | {"lines": [r, r]} for r in reply.body.get("results", ())]
        return reply

    api(answer, path=path, pagination=STYLES[style])
    assert project.refreshes().table_rows == count


def test_a_throttled_probe_of_page_0_is_tried_again(project, api):
    busy = [Reply("", 429)]
    api(lambda call: busy.pop() if busy and call.query["page"] == "0" else paged(call, 0), pagination={"type": "page"})
    assert "first_page" in project.refresh_fails()


def test_offsets_may_start_at_1(project, api):
    def answer(call):
        start = max(int(call.query["offset"]), 1) - 1
        return RECORDS[start : start + 3]

    api(answer, {"retries": 0}, pagination={"type": "offset"})
    assert "first_offset" in project.refresh_fails()
    project.pulls("rest", pagination={"type": "offset", "first_offset": 1})
    project.refreshes()
    assert project.rows() == EVERYTHING


def test_a_cursor_inside_a_longer_filter_needs_a_first_value(project, api):
    api(lambda _: [], cursor="at", params={"filter": "open and at ge {cursor}"})
    assert "needs first_cursor" in project.dsp("validate", status=2)


def test_a_secret_that_comes_back_escaped_is_hidden(project, api):
    connection = {"auth": {"type": "bearer", "token": "plant/ed+1"}, "headers": {"X-Api-Key": "literal-key"}}
    api(lambda _: Reply(r'{"bad": ["plant\/ed\u002B1", "literal-key"]}', 401), connection)
    assert '{"bad": ["***", "***"]}' in project.refresh_fails()
