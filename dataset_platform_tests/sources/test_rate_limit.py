from itertools import pairwise

from dataset_platform import open_project
from dataset_platform.sources import rate_limit
from dataset_platform_tests.servers.web import Reply


def test_all_threads_and_datasets_of_a_connection_share_its_limit(project, serve, pauses, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(rate_limit, "monotonic", lambda: clock[-1])
    monkeypatch.setattr(rate_limit, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    failures = [Reply("busy", 503)]
    server = serve(lambda call: failures.pop() if call.path == "/d/1" and failures else [{"id": 1}])
    project.connect(type="rest", base_url=server.url, requests_per_second=4)
    parents = project.other("parents")
    parents.declare()
    parents.loads("n\n" + "".join(f"{n}\n" for n in range(10)))
    for name in "de":
        project.other(name).pulls("rest", endpoint=f"/{name}/{{parent.n}}", parent="parents")
    assert all(outcome.ok for outcome in open_project(project.root).refresh("d", "e"))
    assert len(server.calls) == 21
    assert [later - earlier for earlier, later in pairwise(clock)] == [0.25] * 20
