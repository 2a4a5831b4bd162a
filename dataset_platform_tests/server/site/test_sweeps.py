"""With the background sweep of `dsp serve`: what a request checks for itself, and what it leaves to the sweep."""

import threading
import time

import pytest

from dataset_platform.api import project_cache, sweeper
from dataset_platform.catalog import cache
from dataset_platform.server.site import catalog
from dataset_platform.storage import change_detector
from dataset_platform_tests.server.site.forms import act
from dataset_platform_tests.server.site.test_browsing import listed, text
from dataset_platform_tests.server.site.visitors import logged_in

pytestmark = pytest.mark.slow


@pytest.fixture
def swept(project, monkeypatch):
    """Gives a client whose server sweeps at its start, and then only when a request asks for it."""
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", -60)
    monkeypatch.setattr(sweeper, "LOCAL_PAUSE_SECONDS", 600)
    monkeypatch.setattr(project_cache, "MAX_UNCHECKED_SECONDS", 600)
    monkeypatch.setattr(catalog, "SWEEP_WAIT_SECONDS", 60)
    sweepers = []

    def swept(*roles):
        client = logged_in(project, *roles)
        time.sleep(0.02)  # the kernel's file times are coarser than this test's steps
        sweepers.append(client.app.state.catalog_reader.sweeper)
        sweepers[-1].start()
        return client

    yield swept
    for started in sweepers:
        started.stop()


def edit(project, name, settings):
    """In place, so that its folder does not change."""
    (project.root / "datasets" / f"{name}.yaml").write_text(settings)


def test_a_page_checks_no_file_of_a_dataset_that_it_does_not_show(project, swept, monkeypatch):
    project.loads("n\n1\n")
    project.other("unrelated").declare()
    project.other("unrelated").loads("n\n1\n")
    monkeypatch.setattr(catalog, "PAGE_SIZE", 1)
    viewer = swept("view")
    assert "Healthy 2" in text(viewer, "/problems")
    checked = []
    change_time = change_detector._change_time
    monkeypatch.setattr(change_detector, "_change_time", lambda path: checked.append(path) or change_time(path))
    for path in ("/", "/?q=n", "/?status=success", "/?sort=rows", "/problems", "/catalog/d", "/catalog/d/rows"):
        assert viewer.get(path).status_code == 200
    names = {part for path in checked for part in path.decode().split("/")}
    assert {"d.yaml", "grants.yaml"} <= names
    assert not names & {"unrelated", "unrelated.yaml"}


@pytest.mark.parametrize("path", ["/", "/problems", "/history", "/catalog/d", "/catalog/total"])
def test_a_dataset_that_becomes_hidden_is_gone_at_the_next_request(project, swept, path):
    project.declare(name="Wages")
    project.refuses({"bad.csv": "a,b\n1,2,3\n"})
    project.other("total").declare(source={"type": "query", "sql": "select 1 as n from d"})
    viewer = swept("view")
    text(viewer, "/problems")
    assert "Wages" in text(viewer, path)
    edit(project, "d", "name: Wages\nvisibility: space")
    assert "Wages" not in viewer.get(path).text


def test_a_raised_sensitivity_closes_a_consumer_and_a_removed_role_all_at_the_next_request(project, swept):
    project.loads("n\n1\n")
    project.other("total").declare(source={"type": "query", "sql": "select sum(n) as n from d"})
    viewer = swept("view")
    text(viewer, "/catalog/total/rows")
    edit(project, "d", "sensitivity: sensitive")
    text(viewer, "/catalog/total/rows", 403)
    assert listed(viewer) == ["d", "total"]
    (project.root / "grants.yaml").write_text("")
    assert listed(viewer) == []


def test_the_result_of_an_action_is_in_the_lists_at_once(project, swept):
    project.loads("n\n1\n")
    project.refuses({"bad.csv": "n\nx\n"})
    loader = swept("load")
    assert listed(loader, status="failure") == ["d"]
    act(loader, "/catalog/d/actions/dismiss?problem=rejected_file&subject=bad.csv")
    assert listed(loader, status="failure") == []
    assert "All is well" in text(loader, "/problems")


@pytest.mark.parametrize("idle_seconds", [600, 0])
def test_a_sweep_finds_what_others_have_loaded_even_after_a_rest(project, swept, monkeypatch, idle_seconds):
    monkeypatch.setattr(sweeper, "LOCAL_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(sweeper, "IDLE_SECONDS", idle_seconds)
    viewer = swept("view")
    assert listed(viewer, q="colour") == []
    project.loads("n,colour\n2,red\n")
    deadline = time.monotonic() + 60
    while listed(viewer, q="colour", status="success") != ["d"]:
        assert time.monotonic() < deadline


def test_a_list_does_not_wait_for_a_slow_first_sweep(project, swept, monkeypatch):
    may_finish = threading.Event()
    describe = cache.describe_with_problems
    monkeypatch.setattr(
        cache, "describe_with_problems", lambda *arguments: may_finish.wait(60) and describe(*arguments)
    )
    monkeypatch.setattr(catalog, "SWEEP_WAIT_SECONDS", 0)
    viewer = swept("view")
    page = viewer.get("/problems")
    may_finish.set()
    assert "refresh" in page.headers
    assert "may be incomplete" in page.text
    assert "All is well" not in page.text
    monkeypatch.setattr(catalog, "SWEEP_WAIT_SECONDS", 60)
    assert "All is well" in text(viewer, "/problems")
