from datetime import datetime

from dataset_platform_tests.server.clients import client_of, new_key


def test_a_key_reads_the_last_load_and_the_history_without_values_or_people(project):
    reader = client_of(project, new_key(project))
    assert reader.get("/datasets/d").json()["last_load"] is None
    project.loads("n\n1\n2\n")
    project.refuses({"bad.csv": "n\nsecret\n"})
    latest = project.loads({"b.csv": "n\n3\n"})
    entry = reader.get("/datasets/d").json()
    assert (datetime.fromisoformat(entry["last_load"]), entry["last_load_status"]) == (latest.started_at, "success")

    first = reader.get("/datasets/d/history", params={"limit": 2})
    last = reader.get(first.json()["next"]).json()
    runs = first.json()["runs"] + last["runs"]
    assert [(run["files"], run["status"], run["rows"]["inserted"]) for run in runs] == [
        (["b.csv"], "success", 1),
        (["bad.csv"], "failure", 0),
        (["a.csv"], "success", 2),
    ]
    assert (last["totals"], last["next"]) == ({"success": 2, "failure": 1}, None)
    assert "secret" not in first.text
    assert f'"{latest.started_by.name}"' not in first.text
    assert reader.get("/datasets/d/history", params={"since": entry["last_load"]}).json()["totals"] == {"success": 1}
    assert reader.get("/datasets/d/history", params={"status": "failure"}).json()["totals"] == {"failure": 1}


def test_a_key_that_only_uploads_reads_neither(project):
    project.loads("n\n1\n")
    sender = client_of(project, new_key(project, "upload"))
    assert sender.get("/datasets/d").json()["last_load"] is None
    assert sender.get("/datasets/d/history").status_code == 404
