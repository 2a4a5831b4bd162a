"""Datasets declared from what a data file holds.

Datasets declared for what a connection has. Their columns come from the source, so only tags are listed.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dataset_platform.authoring.new_dataset import NewDataset, check_id_available, default_name, to_dataset_id
from dataset_platform.authoring.tagging import tag_new_dataset
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.preview import FileColumn, preview, preview_files
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.formats import detect_format
from dataset_platform.schema.names import column_name, header_symbols, unique_name
from dataset_platform.sources.connectors import connector_for
from dataset_platform.sources.files.source_file import named_file
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot

_ANY_SETTING = "Give a setting of source.format as in --set locale=en_GB."


def dataset_from_sample(
    project: ProjectConfig,
    dataset: NewDataset,
    sample: Path,
    settings: Mapping[str, Any],
    progress: Callable[[str], None],
) -> NewDataset:
    """The sample is judged exactly as a first load would judge it. `settings` are those of source.format."""
    check_id_available(dataset, project)
    dataset.settings = {
        "name": default_name(dataset.id),
        **dataset.settings,
        "source": {"format": dict(settings)} if settings else {},
    }
    declaration = DatasetSpec(dataset.id, dataset.space, dataset.path(project), dataset.config(project), project)
    request = LoadRequest(user_trigger("cli"), [sample], progress=progress)
    with tempfile.TemporaryDirectory() as nowhere:
        (file,) = preview_files(
            declaration, request, Snapshot(StoragePath.local(Path(nowhere))), [named_file(sample)], 0
        ).files
    if file.status == "rejected":
        errors = "\n".join(error.message for error in file.errors)
        named = re.search(r"source\.format\.(\w+)", errors)
        how = f"State source.format.{named[1]} with --set {named[1]}=VALUE." if named else _ANY_SETTING
        raise PlatformError(f"{errors}\nNothing was written. {how}")
    dataset.notes = [note.message for note in file.notes]
    if not settings.get("layout"):  # a layout declares its own columns
        found = [column for table in file.tables for column in table.columns]
        repeated = {h for table in file.tables for h, n in Counter(c.header for c in table.columns).items() if n > 1}
        dataset.settings["columns"] = {column.column: _declared(column, repeated) for column in found if column.column}
    tag_new_dataset(dataset, dataset.config(project), [table.sample for table in file.tables])
    return dataset


def datasets_per_sheet(
    project: ProjectConfig, dataset: NewDataset, sample: Path, settings: Mapping[str, Any]
) -> dict[str, NewDataset]:
    from dataset_platform.readers.excel.reader import sheets_with_data

    dataset.settings = {"source": {"format": dict(settings)}}
    reading = dataset.config(project).source.format
    try:
        content, *others = byte_sources(named_file(sample).path, reading)
        if others or detect_format(content, reading) != "excel":
            raise ConfigError(f"--all-sheets needs one workbook, and {sample.name} is none.")
        sheets = sheets_with_data(content)
    except Rejected as rejection:
        raise PlatformError(rejection.findings[0].describe(sample.name)) from None
    datasets: dict[str, NewDataset] = {}
    for number, sheet in enumerate(sheets, 1):
        name = f"{dataset.id}_{to_dataset_id(sheet) or number}"[:60]
        datasets[sheet] = NewDataset(
            unique_name(name, [each.id for each in datasets.values()]), dataset.space, {"name": sheet}
        )
    if not datasets:
        raise PlatformError(f"{sample.name} has no sheet with data.")
    return datasets


def _declared(column: FileColumn, repeated: set[str]) -> dict[str, str]:
    """A nested type stays open, since a declared one could not gain the fields that later files bring."""
    declared = {}
    if column.type and "<" not in column.type:
        declared["type"] = column.type
    is_telling = header_symbols(column.header) or column_name(column.header) != column.column
    if column.header and is_telling and column.header not in repeated:
        declared["from"] = column.header
    return declared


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
