import re
import time

import pytest

from dataset_platform.errors import ConfigError
from dataset_platform_tests.servers.web import Reply

ONE, TWO, THREE = ({"id": n} for n in (1, 2, 3))
PAGE = {"type": "page", "first_page": 1}


def pages(*replies):
    return lambda call: replies[min(int(call.query["page"]), len(replies)) - 1]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"status": "error", "data": []}, "reports an error"),
        ({"status": "OVER_QUERY_LIMIT", "data": []}, "reports an error"),
        ({"status": "ok", "message": "Daily quota exceeded", "data": []}, "quota"),
        ({"status": "ok", "errorCode": 17, "data": []}, "reports an error"),
        ({"status": "ok", "meta": {"code": 429}, "data": []}, "reports an error"),
        ({"status": "paused", "data": []}, "another status"),
        ({"status": "ok", "hinweis": "Bitte warten", "data": []}, "a field that the pages before it lack"),
        ({"status": "ok", "data": None}, "no list of records"),
        ({}, "no list of records"),
        (Reply("", 204), "end_status: 204"),
        (Reply("", 404), "end_status: 404"),
    ],
)
def test_a_page_unlike_the_others_does_not_end_the_pull(project, api, second, words):
    api(pages({"status": "ok", "data": [ONE]}, second), pagination=PAGE)
    assert words in project.refresh_fails()


@pytest.mark.parametrize(
    ("replies", "settings"),
    [
        (([ONE, TWO], [THREE], Reply("", 400)), {}),
        (([ONE, TWO], [THREE], Reply("", 204)), {}),
        (([ONE, TWO, THREE], Reply("", 404)), {"page_size": 4}),
        (([ONE, TWO, THREE], Reply("", 204)), {"end_status": 204}),
        (({"data": [ONE, TWO, THREE]}, {"data": None}), {"end_status": 200}),
        (({"data": [ONE, TWO, THREE], "total": 3}, Reply("", 404)), {}),
        (({"data": [ONE, TWO, THREE], "next": None}, Reply("", 404)), {}),
        (({"data": [ONE, TWO, THREE], "id": "a"}, {"data": [], "id": "b", "previous": "/1"}), {}),
        (({"data": [ONE, TWO, THREE], "total": 99}, {"data": []}), {"check_total": False}),
        (({"data": [ONE, TWO, THREE], "summary": {"total": 99}}, {"data": []}), {}),
        (({"data": [ONE, TWO, THREE], "total": 3}, {"data": [], "total": 4}), {}),
        (({"data": [ONE, TWO, THREE], "paging": {"count": 100, "total": 3}}, {"data": []}), {}),
        (({"data": [ONE, TWO, THREE], "count": 9}, {"data": [], "count": 9}), {"page_size": 9, "size_param": "count"}),
        (({"data": [ONE, TWO, THREE], "totalValue": 1200}, {"data": []}), {}),
        (({"data": [ONE, TWO, THREE], "message": "Success"}, {"data": [], "message": "No records found."}), {}),
        (({"data": [ONE, TWO, THREE], "status": "OK"}, {"data": [], "status": "ZERO_RESULTS"}), {}),
        (({"data": [ONE, TWO, THREE], "status": "NO_ERROR"}, {"data": [], "status": "NO_ERROR"}), {}),
        (({"data": [ONE, TWO, THREE], "empty": False, "took": 0}, {"data": [], "empty": True, "took": 2}), {}),
    ],
)
def test_ordinary_ends_are_no_failures(project, api, replies, settings):
    api(pages(*replies), pagination=PAGE | settings)
    project.refreshes()
    assert project.rows() == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    "replies",
    [
        ({"data": [ONE], "meta": {"total_count": 3}}, {"data": [], "meta": {"total_count": 0}}),
        ({"data": [ONE, TWO]}, {"data": [THREE], "total": 9}, Reply("", 404)),
        (Reply([ONE], headers={"X-Total-Count": "3"}), []),
        (Reply([ONE], 206, {"Content-Range": "items 0-0/3"}), []),
        ({"data": [ONE], "pages": 2}, {"data": [], "pages": 2}),
    ],
)
def test_a_total_that_any_page_states_is_held_to(project, api, replies):
    api(pages(*replies), pagination=PAGE)
    assert "its pages end after" in project.refresh_fails()


@pytest.mark.parametrize(
    "replies",
    [
        ({"data": [ONE], "next": "/orders?page=2"}, Reply("", 400)),
        ([ONE], Reply({"error": "Daily quota exceeded"}, 400)),
        ({"data": [ONE], "code": 0, "next": "/orders?page=2"}, {"data": [], "code": 17}),
    ],
)
def test_a_short_page_does_not_excuse_every_error(project, api, replies):
    api(pages(*replies), pagination=PAGE | {"page_size": 100})
    assert "That was page 2" in project.refresh_fails()


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"total": 1}, Reply("", 400), "400"),
        ({}, {"data": [TWO], "has_more": True}, "gives no way to it"),
        ({"total": 4}, {"data": [TWO], "total": 3}, "2 of 3"),
    ],
)
def test_tokens_that_end_early_fail_the_pull(project, api, first, second, words):
    first = first | {"data": [ONE], "next": "b"}
    api(lambda call: second if call.query else first, pagination={"type": "cursor", "next_path": "$.next"})
    assert words in project.refresh_fails()


@pytest.mark.parametrize(("before", "after"), [(3, 2), (2, 3)])
def test_records_may_come_and_go_between_tokens(project, api, before, after):
    first = {"data": [ONE], "next": "b", "total": before}
    second = {"data": [TWO], "total": after}
    api(lambda call: second if call.query else first, pagination={"type": "cursor", "next_path": "$.next"})
    project.refreshes()
    assert project.rows() == [(1,), (2,)]


def test_several_records_that_shift_to_the_next_page_are_not_doubled(project, api):
    answer = pages([ONE, TWO, THREE], [TWO, THREE, {"id": 4}], [])
    api(answer, pagination=PAGE)
    assert "starts with the last records" in project.refresh_fails()
    api(answer, dataset={"load": {"key": "id"}}, pagination=PAGE, cursor="id")
    project.refreshes()
    assert project.rows() == [(1,), (2,), (3,), (4,)]


def test_a_deeply_nested_graphql_connection_shows_that_there_is_more(project, api):
    issues = {"nodes": [ONE], "pageInfo": {"hasNextPage": True}}
    api(lambda _: {"data": {"repository": {"issues": issues}}}, path="$.data.repository.issues.nodes")
    assert "one page of several" in project.refresh_fails()


def test_a_filter_that_the_response_repeats_is_no_token(project, api):
    api(lambda call: {"data": [ONE], "filters": call.query}, params={"after": "2025-01-01"})
    project.refreshes()


def test_a_server_that_caps_the_page_size_has_no_short_page(project, api):
    api(pages([ONE], [TWO], Reply("", 400)), pagination=PAGE | {"page_size": 100})
    assert "That was page 3" in project.refresh_fails()


@pytest.mark.parametrize(
    "reply",
    [
        Reply([ONE], 206),
        Reply([ONE], headers={"Content-Range": "0-0/900"}),
        Reply([ONE], headers={"x-ms-continuation": "abc"}),
        Reply([ONE], headers={"X-Continuation-Token": "abc"}),
        Reply([ONE], headers={"X-Pagination-Page-Count": "2"}),
        {"data": [ONE], "continuation": "abc"},
        {"data": [ONE], "NextMarker": "abc"},
        {"data": [ONE], "pages": {"total": 2}},
    ],
)
def test_further_signs_of_more_pages(project, api, reply):
    api(lambda _: reply)
    assert "one page of several" in project.refresh_fails()


@pytest.mark.parametrize(
    "reply",
    [
        {"data": [ONE], "error": 0},
        {"data": [ONE], "error": {"code": 0, "message": "fine"}, "errcode": "0", "errmsg": "ok"},
        {"data": [ONE], "status": "failed"},
        {"data": [ONE], "errorCode": 0, "errorMessage": "Operation completed"},
        {"data": [ONE], "errorCode": "000000", "errorMessage": "Operation completed"},
        Reply([ONE], 206, {"Content-Range": "0-0/1"}),
    ],
)
def test_what_only_looks_like_an_error_or_a_part(project, api, reply):
    api(lambda _: reply)
    project.refreshes()
    assert project.rows() == [(1,)]


def test_a_token_may_come_in_a_header(project, api):
    first = Reply([ONE], headers={"X-Next": "b"})
    api(lambda call: [TWO] if call.query else first, pagination={"type": "cursor", "next_header": "x-next"})
    project.refreshes()
    assert project.rows() == [(1,), (2,)]


def test_a_403_waits_only_for_a_rate_limit(project, api, pauses):
    reset = str(int(time.time()) + 300)
    replies = [
        Reply("", 403, {"Retry-After": "3"}),
        Reply("", 403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": reset}),
        Reply("", 403, {"X-RateLimit-Remaining": "99", "X-RateLimit-Reset": reset}),
    ]
    api(lambda _: replies.pop(0))
    assert "what it may read" in project.refresh_fails()
    assert (len(pauses), pauses[0], 200 < pauses[1] < 302) == (2, 3, True)


@pytest.mark.parametrize("bad", [r'"t": "a\ud83d"', r'"n": {"s": ["\udc00"]}', r'"\ud83d": 1'])
def test_a_record_with_a_lone_surrogate_is_an_invalid_row(project, api, bad):
    body = f'[{{"id": 1, "t": "\\\\ud83d", "n": {{"s": ["x"]}}}}, {{"id": 2, {bad}}}]'
    api(lambda _: body, cursor="id")
    assert "surrogate" in project.refresh_fails()
    api(lambda _: body, dataset={"load": {"on_invalid": "quarantine"}}, cursor="id")
    assert project.refresh().rows.rejected == 1
    assert project.rows("id", "t") == [(1, r"\ud83d")]


def test_braces_are_placeholders_only_around_a_name(project, api):
    params = {"q": '{"a":{"b":1}}', "fields": "from{{id}},to{id,name}"}
    body = {"query": "{orders{id} at{start}}", "text": "{{name}}"}
    server = api(lambda _: [ONE], endpoint="/{{x}}", params=params, method="POST", body=body)
    project.refreshes()
    (call,) = server.calls
    assert (call.path, call.query, call.json) == ("/v1/{x}", params | {"fields": "from{id},to{id,name}"}, body)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"params": {"a": "{since}"}}, "write {{since}}"),
        ({"endpoint": "/{parent.id}"}, "needs source.parent"),
        ({"params": {"a": "{start}"}}, "needs source.window"),
        ({"window": {"start": "2025-01-01", "step": "1d"}}, "needs {start} and {end}"),
        ({"parent": "nobody", "endpoint": "/{parent.id}"}, 'no dataset "nobody"'),
        ({"parent": {"dataset": "p", "rows": "new"}, "endpoint": "/{parent.id}"}, "needs load.key"),
    ],
)
def test_a_placeholder_that_nothing_fills_is_a_mistake(project, api, source, words):
    api(lambda _: [], **source)
    with pytest.raises(ConfigError, match=re.escape(words)):
        _ = project.dataset
