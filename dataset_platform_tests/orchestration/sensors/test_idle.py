import time

import dagster as dg
import yaml

from dataset_platform.storage.change_detector import SETTLE_SECONDS
from dataset_platform.storage.object_store import ObjectStorage
from dataset_platform_tests.servers.s3 import storage_settings


def recording(method, keys):
    def record(storage, key, *arguments, **options):
        keys.append(key)
        return method(storage, key, *arguments, **options)

    return record


def test_idle_sensors_make_one_request_each_and_still_notice_a_load(project, dagster, s3, monkeypatch):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    project.declare(checks=[{"freshness": "1d"}])
    project.other("e").declare(source={"type": "query", "sql": "select * from d"})
    project.loads("id\n1\n")
    project.other("e").refreshes()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + SETTLE_SECONDS)  # until then, the YAML counts as changing
    repository = dagster.definitions.get_repository_def()
    cursors = {}

    def tick_all():
        requests = []
        for sensor in repository.sensor_defs:
            context = dg.build_sensor_context(dagster.instance, cursors.get(sensor.name), repository_def=repository)
            result = sensor.evaluate_tick(context)
            cursors[sensor.name] = result.cursor
            requests += result.run_requests
        return requests

    assert tick_all() == tick_all() == tick_all() == []
    seen = []
    for name in ("stat", "read", "list_folder", "list_files", "write", "replace"):
        monkeypatch.setattr(ObjectStorage, name, recording(getattr(ObjectStorage, name), seen))
    assert tick_all() == []
    assert [key for key in seen if "_heartbeats" not in key] == ["lake/_activity"] * 3

    project.loads({"b.csv": "id\n2\n"})
    (request,) = tick_all()
    assert request.asset_selection == [dg.AssetKey("e")]
    assert [facts["dagster/row_count"] for facts in dagster.materializations()] == [1, 2]
