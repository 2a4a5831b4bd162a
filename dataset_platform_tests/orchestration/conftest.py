from pathlib import Path

import dagster as dg
import pytest

from dataset_platform import build_definitions


class Dagster:
    """The project's definitions on a real instance, with the daemon's part played by the test."""

    def __init__(self, project, instance):
        self.project, self.instance, self.cursors = project, instance, {}
        self.reasons, self.ticks = {}, []
        self.options = {"instance": instance, "raise_on_error": False}

    @property
    def definitions(self):
        return build_definitions(self.project.root)

    def tick(self, sensor="dropzones"):
        definitions = self.definitions
        context = dg.build_sensor_context(self.instance, self.cursors.get(sensor), definitions=definitions)
        result = definitions.resolve_sensor_def(sensor).evaluate_tick(context)
        self.cursors[sensor] = result.cursor
        self.reasons[sensor] = result.skip_message
        self.ticks.append(result)
        return result.run_requests

    def tick_all(self):
        return [request for sensor in self.definitions.sensors for request in self.tick(sensor.name)]

    def holds(self, text):
        """Whether anything that Dagster stores has it, in any case. The daemon would store the ticks."""
        files = (path for path in Path(self.instance.root_directory).rglob("*") if path.is_file())
        stored = [repr(self.ticks).encode(), *(path.read_bytes() for path in files)]
        return any(text.lower().encode() in content.lower() for content in stored)

    def run(self, request=None, **options):
        return self.definitions.resolve_job_def("load_datasets").execute_in_process(
            {"ops": {"load_d": {"config": options}}} if options else None,
            instance=self.instance,
            asset_selection=request.asset_selection if request else [dg.AssetKey("d")],
            tags=request.tags if request else None,
            raise_on_error=False,
        )

    def materializations(self, dataset="d"):
        records = self.instance.fetch_materializations(dg.AssetKey(dataset), limit=100, ascending=True).records
        return [{key: entry.value for key, entry in r.asset_materialization.metadata.items()} for r in records]

    def check(self, name="files_accepted"):
        key = dg.AssetCheckKey(dg.AssetKey("d"), name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation


@pytest.fixture
def dagster(project, tmp_path):
    (tmp_path / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(tmp_path / "home"), overrides={"telemetry": {"enabled": False}}) as instance:
        yield Dagster(project, instance)
