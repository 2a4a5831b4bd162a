import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.api.maintenance import maintain_project
from dataset_platform.config.project import ProjectConfig
from dataset_platform.sources.pulls import checkpoint
from dataset_platform_tests.servers.s3 import storage_settings
from dataset_platform_tests.servers.web import Reply


@pytest.fixture
def failed(project, api):
    """A pull that has failed on the last of five pages."""
    state = SimpleNamespace(records=[{"id": n, "name": f"Jo Doe {n}"} for n in range(10)], is_down=True)

    def answer(call):
        start = int(call.query.get("offset", 0))
        if start == 8 and state.is_down:
            return Reply("down", 503)
        link = f"?offset={start + 2}&key={call.query['key']}" if start + 2 < len(state.records) else None
        return {"data": state.records[start : start + 2], "next": link}

    def offsets():
        state.server.calls.clear()
        state.report = project.refreshes()
        assert project.rows("id") == [(record["id"],) for record in state.records]
        assert not saved(project)
        return [int(call.query.get("offset", 0)) for call in state.server.calls]

    project.write(".env", "KEY=hush-hush")
    connection = {"retries": 0, "auth": {"type": "api_key", "key": "${KEY}", "name": "key", "send_in": "query"}}
    state.server = api(answer, connection, pagination={"type": "link", "next_path": "$.next"})
    assert "The next pull goes on" in project.refresh_fails()
    state.is_down = False
    state.offsets = offsets
    return state


def saved(project):
    return list(project.table.glob("_work/checkpoint/*"))


def test_the_next_pull_goes_on_from_the_last_page_and_commits_once(project, failed):
    (segment,) = saved(project)
    assert b"hush" not in segment.read_bytes()
    assert failed.offsets() == [6, 8]
    assert (failed.report.version, "It went on from" in failed.report.notes[0].message) == (0, True)


def test_it_starts_over_if_the_records_have_moved(failed):
    del failed.records[0]
    assert failed.offsets() == [6, 0, 2, 4, 6, 8]


@pytest.mark.parametrize("change", ["variable", "setting"])
def test_it_starts_over_under_other_settings(project, failed, change):
    if change == "variable":
        project.write(".env", "KEY=another")
    else:
        project.pulls("rest", endpoint="/orders", path="$.data", pagination={"type": "link", "next_path": "$.next"})
    assert failed.offsets() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("is_maintained", [True, False])
def test_what_was_fetched_expires(project, failed, monkeypatch, is_maintained):
    maintain_project(ProjectConfig(project.root))
    assert saved(project)
    later = SimpleNamespace(time=lambda: time.time() + 3 * 86_400, monotonic=time.monotonic)
    monkeypatch.setattr(checkpoint, "time", later)
    if is_maintained:
        maintain_project(ProjectConfig(project.root))
        assert not saved(project)
    assert failed.offsets() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("by_tag", [True, False])
def test_any_erasure_deletes_what_was_fetched(project, failed, by_tag):
    if by_tag:
        open_project(project.root).erase_person("name", "Jo Doe 1")
    else:
        people = project.other("people")
        people.declare()
        people.loads("name\nJo Doe 1\n")
        people.dataset.erase("name = 'Jo Doe 1'")
    assert not saved(project)


def test_a_drop_deletes_what_was_fetched(project, failed):
    project.write("lake/stray", "")
    maintain_project(ProjectConfig(project.root))
    project.dsp("drop", project.id, "--yes")
    assert not saved(project)


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
def test_a_pull_into_an_object_store_resumes_too(project, api, s3):
    replies = [[{"id": 1}], [{"id": 2}], Reply("", 503)]
    pagination = {"type": "page", "first_page": 0}
    server = api(lambda call: replies[int(call.query["page"])], {"retries": 0}, pagination=pagination)
    platform = yaml.safe_load((project.root / "platform.yaml").read_text())
    project.write("platform.yaml", yaml.safe_dump(platform | storage_settings(s3, "lake")))
    assert not project.refresh().ok
    replies[2] = []
    assert project.refreshes().table_rows == 2
    assert [call.query["page"] for call in server.calls] == ["0", "1", "2", "1", "2"]
    assert not list(ProjectConfig(project.root).lake.glob("*/_work/checkpoint/*"))


def test_the_cursor_looks_back_to_when_the_failed_pull_began(project, api, monkeypatch):
    replies = [[{"id": 1, "at": "2025-01-02T00:00:00Z"}], [{"id": 2, "at": "2025-01-02T00:00:00Z"}], Reply("", 503)]
    source = {"cursor": "at", "params": {"since": "{cursor}"}, "pagination": {"type": "page", "first_page": 0}}
    server = api(lambda call: replies[int(call.query["page"])], {"retries": 0}, **source)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "datetime", SimpleNamespace(now=lambda _: datetime.now(UTC) - timedelta(hours=12)))
        project.refresh_fails()
    replies[2] = []
    project.refreshes()
    project.refreshes()
    assert server.calls[-1].query["since"].startswith("2025-01-01T11:4")


@pytest.mark.parametrize("dataset", [None, {"load": {"key": "id"}}], ids=["no key", "key"])
@pytest.mark.parametrize("failures", [1, 2])
def test_a_counter_does_not_pass_updates_to_the_pages_that_were_kept(project, serve, dataset, failures):
    versions = {n: 2000 * n for n in range(1, 7)}

    def answer(call):
        page = int(call.query["page"])
        records = [{"id": n, "rev": rev} for n, rev in versions.items() if rev >= int(call.query.get("since", 0))]
        return Reply("", 503) if page == failing_page else records[page : page + 1]

    project.connect(type="rest", base_url=serve(answer).url, retries=0)
    source = {"params": {"since": "{cursor}"}, "pagination": {"type": "page", "first_page": 0}}
    project.pulls("rest", dataset, cursor="rev", **source)
    failing_page = 3
    project.refresh_fails()
    versions |= {1: 20_000, 4: 90_000}
    if failures == 2:
        failing_page = 5
        project.refresh_fails()
    failing_page = None
    assert "It went on from" in project.refreshes().notes[0].message
    project.refreshes()
    assert project.rows("id", "rev") == [(1, 2000)] * (dataset is None) + list(versions.items())
