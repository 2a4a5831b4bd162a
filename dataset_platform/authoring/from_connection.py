"""Datasets declared for what a connection has. Their columns come from the source, so only tags are listed."""

from collections.abc import Sequence
from functools import partial

from dataset_platform.authoring.dataset_file import NewDataset, check_id_available, default_name, to_dataset_id
from dataset_platform.authoring.tagging import tag_new_dataset
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.loading.preview import preview
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.schema.names import unique_name
from dataset_platform.sources.access import connection_context
from dataset_platform.sources.connectors import connector_for

HOURLY = "0 * * * *"


def datasets_from_connection(
    project: ProjectConfig, connection: str, names: Sequence[str], space: str | None
) -> list[NewDataset]:
    """A dataset is named after its table, object or file; if that is taken, with its schema or connection in front."""
    access, datasets = connection_context(project, connection), list[NewDataset]()
    taken = set(map(str.lower, project.ids))
    for name in dict.fromkeys(names):
        with access.redacting_errors():
            own, settings = access.retry(partial(connector_for(access).declare, access, name))
        choices = [each for each in map(to_dataset_id, (own, name, f"{connection}_{own}")) if each]
        dataset_id = next(
            (each for each in choices if each not in taken), unique_name(choices[-1] if choices else "dataset", taken)
        )
        taken.add(dataset_id)
        kind = {"type": settings["source"].pop("type")} if "type" in settings["source"] else {}
        source = kind | {"connection": connection} | settings["source"]
        datasets.append(
            NewDataset(
                dataset_id, space, {"name": default_name(dataset_id), "schedule": HOURLY, **settings, "source": source}
            )
        )
    for dataset in datasets:
        check_id_available(dataset, project)
        _tag(dataset, project)
    return datasets


def _tag(dataset: NewDataset, project: ProjectConfig) -> None:
    config = dataset.config(project)
    declaration = DatasetSpec(dataset.id, dataset.space, dataset.path(project), config, project)
    try:
        files = preview(declaration, LoadRequest(user_trigger("cli")), 0).files
    except Exception:  # whatever it is, the first load will report it
        files = []
    if samples := [table.sample for file in files for table in file.tables]:
        tag_new_dataset(dataset, config, samples)
    else:
        dataset.notes.append(f"No sample could be had for tags. After the first load, run: dsp tag {dataset.id}")
