"""Datasets declared for what a connection has. Their columns come from the source, so only tags are listed."""

from collections.abc import Sequence
from functools import partial

from dataset_platform.authoring.dataset_file import NewDataset, check_free, plain_id, title
from dataset_platform.authoring.tagging import tag_new
from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.loading.preview import preview
from dataset_platform.loading.request import Request, by_user
from dataset_platform.schema.names import free_name
from dataset_platform.sources.access import access_to
from dataset_platform.sources.connectors import connector_of

HOURLY = "0 * * * *"


def from_connection(
    project: ProjectConfig, connection: str, names: Sequence[str], space: str | None
) -> list[NewDataset]:
    """A dataset is named after its table, object or file; if that is taken, with its schema or connection in front."""
    access, datasets = access_to(project, connection), list[NewDataset]()
    taken = set(map(str.lower, project.ids))
    for name in dict.fromkeys(names):
        with access.guarded():
            own, settings = access.retrying(partial(connector_of(access).declare, access, name))
        choices = [each for each in map(plain_id, (own, name, f"{connection}_{own}")) if each]
        dataset_id = next(
            (each for each in choices if each not in taken), free_name(choices[-1] if choices else "dataset", taken)
        )
        taken.add(dataset_id)
        kind = {"type": settings["source"].pop("type")} if "type" in settings["source"] else {}
        source = kind | {"connection": connection} | settings["source"]
        datasets.append(
            NewDataset(dataset_id, space, {"name": title(dataset_id), "schedule": HOURLY, **settings, "source": source})
        )
    for dataset in datasets:
        check_free(dataset, project)
        _tag(dataset, project)
    return datasets


def _tag(dataset: NewDataset, project: ProjectConfig) -> None:
    config = dataset.config(project)
    declaration = Declaration(dataset.id, dataset.space, dataset.path(project), config, project)
    try:
        files = preview(declaration, Request(by_user("cli")), 0).files
    except Exception:  # whatever it is, the first load will report it
        files = []
    if samples := [table.sample for file in files for table in file.tables]:
        tag_new(dataset, config, samples)
    else:
        dataset.notes.append(f"No sample could be had for tags. After the first load, run: dsp tag {dataset.id}")
