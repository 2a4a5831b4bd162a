import json
import random
import re
import threading
import time
from types import SimpleNamespace

import polars as pl
import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.privacy.tags.classification import personal_columns
from dataset_platform_tests.projects import REPOSITORY
from dataset_platform_tests.servers.web import Reply

COMMENTS = "/issues/{parent.number}/comments"
NEW = {"parent": {"dataset": "issues", "rows": "new"}, "dataset": {"load": {"key": "id"}}}


@pytest.fixture
def tracker(project, api):
    """An API of issues 7 and 8. The project's dataset has their comments."""
    state = SimpleNamespace(
        issues={7: {"title": "a", "email": "jo@example.com"}, 8: {"title": "b", "email": "al@example.com"}},
        comments={7: [{"id": 1}, {"id": 2}], 8: [{"id": 3}, {"id": 4}, {"id": 5}]},
        parent=project.other("issues"),
    )

    def answer(call):
        match call.path.split("/")[2:]:
            case ["issues"]:
                return [{"number": number} | issue for number, issue in state.issues.items()]
            case ["issues", number, "comments"] if int(number) in state.comments:
                return state.comments[int(number)]
            case ["comments", comment, "reactions"]:
                return [{"emoji": f"e{comment}"}]
        return Reply({"message": f"{call.target} is unknown"}, 404)

    def declare(dataset=None, **source):
        project.pulls("rest", dataset, **{"parent": "issues", "endpoint": COMMENTS} | source)

    def refresh(**options):
        """Returns the issues that were asked for."""
        state.parent.refreshes(force=True)
        state.server.calls.clear()
        state.report = project.refreshes(**options)
        return sorted({int(call.path.split("/")[3]) for call in state.server.calls})

    state.server = api(answer, {"retries": 0})
    state.parent.pulls("rest", endpoint="/issues")
    state.declare = declare
    state.refresh = refresh
    state.expected = lambda: sorted((c["id"], n) for n in state.issues for c in state.comments.get(n, ()))
    declare()
    return state


@pytest.mark.slow
def test_the_guide_works_as_written(project, tracker):
    guide = (REPOSITORY / "docs/rest.md").read_text().partition("## An API with child endpoints")[2]
    guide = guide.partition("\n## ")[0]
    (project.root / f"datasets/{project.id}.yaml").unlink()
    platform = {"connections": {"tracker": {"type": "rest", "base_url": f"{tracker.server.url}/v1"}}}
    project.write("platform.yaml", yaml.safe_dump(platform))
    for name, text in re.findall(r"```yaml\n# (datasets/\S+)\n(.*?)```", guide, re.S):
        project.write(name, text)
    for command in re.findall(r"^dsp ([^#\n]+)", guide, re.M):
        output = project.dsp(*command.split())
    assert "issues" in output
    assert project.other("comments").rows("id", "parent_number", "parent_title")[2] == (3, 8, "b")
    assert project.other("reactions").rows("emoji", "parent_id", "parent_parent_number")[2] == ("e3", 3, 8)


def test_a_child_needs_its_parents_table_and_columns(project, tracker):
    assert "issues has no table yet" in project.refresh_fails()
    tracker.parent.refreshes()
    tracker.declare(endpoint="/{parent.numbr}")
    assert 'Did you mean "number"' in project.refresh_fails()


def test_an_unchanged_child_commits_nothing(project, tracker):
    assert tracker.refresh() == tracker.refresh() == [7, 8]
    assert (project.rows(), tracker.report.changed) == (tracker.expected(), False)


def test_values_stay_text_wherever_they_stand(project, api):
    value = "a/../b?c#d %2F '\"\\ ${HOME} {cursor} é"
    parent = project.other("p")
    parent.declare()
    parent.loads(
        {"a.json": json.dumps([{"n": 1, "u": {"s": text}, "untyped": None} for text in (value, value, "..", None)])}
    )
    body = {"n": "{parent.n}", "query": '{ user(name: "{parent.u.s}") {id} }'}
    params = {"plain": "{parent.u.s}", "filter": "name eq '{parent.u.s}'"}
    server = api(lambda _: [{"id": 1}], parent="p", endpoint="/{parent.u.s}/x", params=params, method="POST", body=body)
    assert "2 rows of p without a usable value" in project.refreshes().notes[0].message
    (call,) = server.calls
    assert (call.path, call.target.partition("?")[0].count("/")) == (f"/v1/{value}/x", 3)
    assert call.query == {"plain": value, "filter": "name eq '" + value.replace("'", "''") + "'"}
    assert call.json == {"n": 1, "query": f"{{ user(name: {json.dumps(value, ensure_ascii=False)}) {{id}} }}"}
    assert project.rows("parent_u_s", "parent_n") == [(value, 1)]


def test_calls_run_side_by_side_with_one_token_and_one_probe_each_at_most(project, api, serve):
    barrier = threading.Barrier(4, timeout=30)

    def answer(call):
        if call.query["page"] != "1":
            return []
        barrier.wait()
        return [{"at": call.path}]

    parent = project.other("p")
    parent.declare()
    parent.loads("n\n" + "\n".join(map(str, range(20))))
    login = serve(lambda _: {"access_token": "token"})
    auth = {"type": "oauth2", "token_url": login.url, "client_id": "app", "client_secret": "hush"}
    server = api(answer, {"auth": auth}, parent="p", endpoint="/{parent.n}", concurrency=4, pagination={"type": "page"})
    project.refreshes()
    assert project.frame().select("at", "parent_n").rows() == [(f"/v1/{n}", n) for n in range(20)]
    assert (len(login.calls), len(server.calls) <= 44) == (1, True)


def test_a_records_own_key_is_never_overwritten(project, tracker):
    tracker.comments[7] = [{"id": 1, "parentNumber": 99}]
    tracker.parent.refreshes()
    assert "source.parent.prefix" in project.refresh_fails()
    tracker.declare(parent={"dataset": "issues", "prefix": "issue_"})
    project.refreshes()
    assert project.rows("id", "parent_number", "issue_number")[0] == (1, 99, 7)


def test_a_404_is_noted_unless_every_call_has_one(project, tracker):
    del tracker.comments[7]
    tracker.refresh()
    (note,) = tracker.report.notes
    assert (project.rows(), "number 7" in note.message, "7" in note.without_values) == (tracker.expected(), True, False)
    del tracker.comments[8]
    assert "for every row of issues" in project.refresh_fails()


def test_a_personal_value_of_the_parent_is_in_no_message_and_stays_personal(project, tracker):
    tracker.declare(params={"by": "{parent.email}"})
    del tracker.comments[7]
    tracker.refresh()
    tracker.comments.clear()
    texts = [tracker.report.model_dump_json(), project.refresh_fails()]
    assert all("number 7 and email ***" in text and "example.com" not in text for text in texts)
    assert personal_columns(ProjectConfig(project.root).dataset(project.id)) == {"parent_email"}


def test_a_server_cannot_repeat_a_personal_value_into_a_report(project, api, tracker):
    tracker.refresh()
    api(lambda call: Reply(call.path.upper(), 400), parent="issues", endpoint="/users/{parent.email}")
    assert "EXAMPLE" not in project.refresh_fails()


def test_a_child_inherits_sensitivity_and_needs_a_grant(project, tracker):
    tracker.parent.pulls("rest", {"sensitivity": "restricted"}, endpoint="/issues")
    assert project.dataset.config.sensitivity == "restricted"
    project.write("datasets/sales/copy.yaml", (project.root / f"datasets/{project.id}.yaml").read_text())
    with pytest.raises(ConfigError, match="needs a grant"):
        open_project(project.root).dataset("copy")


def test_only_new_and_changed_parents_are_called(project, tracker):
    tracker.declare(**NEW)
    assert (tracker.refresh(), tracker.refresh(), tracker.report.version) == ([7, 8], [], None)
    tracker.issues[7]["title"] = "edited"
    assert (tracker.refresh(), tracker.refresh()) == ([7], [])
    tracker.issues[9] = {"title": "not known yet"}
    assert (tracker.refresh(), tracker.refresh()) == ([9], [9])
    tracker.comments[9] = [{"id": 6}]
    del tracker.issues[7]
    assert (tracker.refresh(), project.rows()) == ([9], tracker.expected())
    project.dataset.undo()
    assert (tracker.refresh(), project.rows()) == ([9], tracker.expected())
    tracker.comments[8].append({"id": 7})
    assert (tracker.refresh(force=True), project.rows()) == ([8, 9], tracker.expected())


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "history"])
def test_a_child_follows_random_changes_of_its_parents(project, tracker, mode):
    chance = random.Random(mode)
    tracker.declare(parent=NEW["parent"], dataset={"load": {"key": "id", "mode": mode, "allow_shrink": True}})
    for step in range(8):
        for number in chance.sample(range(8, 13), 2):
            if chance.random() < 0.3:
                tracker.issues.pop(number, None)
            else:
                tracker.issues[number] = {"title": f"v{step}"}
                tracker.comments[number] = [{"id": number * 10 + n} for n in range(3) if chance.random() < 0.6]
        tracker.refresh()
        current = project.frame().filter(pl.col("valid_to").is_null()) if mode == "history" else project.frame()
        assert sorted(current.select("id", "parent_number").rows()) == tracker.expected()


@pytest.mark.parametrize("values", [[" a ", "NULL", "007"], ["2025-01-01", "2025-01-02"], [1.5, 2.0], [True, False]])
def test_unchanged_parents_keep_their_children_whatever_their_values(project, api, values):
    parent = project.other("p")
    parent.declare(columns={"v": {"type": "string"}} if isinstance(values[0], str) else {})
    parent.loads({"a.json": json.dumps([{"v": value} for value in values])})
    source = {"parent": {"dataset": "p", "rows": "new"}, "endpoint": "/{parent.v}"}
    api(lambda call: [{"id": call.target}], dataset=NEW["dataset"], **source)
    before = project.refreshes().table_rows
    assert project.refreshes().table_rows == before == len(values)


def test_a_changed_parents_record_without_a_key_is_not_dropped_silently(project, tracker):
    tracker.declare(**NEW)
    tracker.refresh()
    tracker.issues[7]["title"] = "edited"
    tracker.comments[7].append({"id": None})
    tracker.parent.refreshes()
    assert "column id" in project.refresh_fails()


def test_a_new_parents_old_records_come_despite_the_cursor(project, tracker):
    tracker.comments = {7: [{"id": 1, "at": "2025-06-01"}], 8: [], 9: [{"id": 2, "at": "2020-01-01"}]}
    tracker.declare({"load": {"key": "id"}}, cursor="at", params={"since": "{cursor}"})
    tracker.refresh()
    tracker.issues[9] = {"title": "c"}
    tracker.refresh()
    assert project.rows("id", "parent_number") == [(1, 7), (2, 9)]
    assert [call.path for call in tracker.server.calls if call.query] == ["/v1/issues/7/comments"]


def test_a_failed_pull_calls_again_only_for_the_rest_and_for_changed_parents(project, tracker):
    tracker.issues[9] = {"title": "c"}
    tracker.comments[9] = Reply("down", 503)
    tracker.declare(concurrency=1)
    tracker.parent.refreshes()
    assert "number 9" in project.refresh_fails()
    tracker.comments[9] = [{"id": 6}]
    tracker.issues[8]["title"] = "edited"
    tracker.declare(concurrency=2)
    assert (tracker.refresh(), project.rows()) == ([8, 9], tracker.expected())


def test_an_erasure_in_the_parent_reaches_the_child(project, tracker):
    tracker.parent.pulls("rest", {"load": {"key": "number"}}, endpoint="/issues")
    tracker.comments[7] = [{"id": 1, "text": "planted"}]
    tracker.refresh()
    report = tracker.parent.dataset.erase("email = 'jo@example.com'")
    assert (report.ok, project.rows("id")) == (True, [(3,), (4,), (5,)])
    assert tracker.refresh() == [8]
    project.dataset.reload()
    assert project.rows("id") == [(3,), (4,), (5,)]


def test_many_calls_at_a_time_get_through_a_rate_limit(project, api, monkeypatch):
    """Each wait earns the client one request, which the other calls must not take from the one that waited."""
    allowance = threading.Semaphore(1)

    def wait(seconds):
        time.sleep(0.01)
        allowance.acquire(blocking=False)
        allowance.release()

    def answer(call):
        if not allowance.acquire(blocking=False):
            return Reply("", 429, {"Retry-After": "1"})
        return [{"number": number} for number in range(40)] if call.path == "/v1/issues" else [{"path": call.path}]

    monkeypatch.setattr("dataset_platform.connections.context.sleep", wait)
    api(answer, parent="issues", endpoint=COMMENTS)
    issues = project.other("issues")
    issues.pulls("rest", endpoint="/issues")
    issues.refreshes()
    project.refreshes()
    assert len(set(project.rows("path"))) == 40
