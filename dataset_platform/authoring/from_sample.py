"""Datasets declared from what a data file holds."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dataset_platform.authoring.dataset_file import NewDataset, check_id_available, default_name, to_dataset_id
from dataset_platform.authoring.tagging import tag_new_dataset
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.preview import FileColumn, preview_files
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.readers.content import byte_sources
from dataset_platform.readers.formats import detect_format
from dataset_platform.schema.names import column_name, header_symbols, unique_name
from dataset_platform.sources.files import named_file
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
        (file,) = preview_files(declaration, request, Snapshot(Path(nowhere)), [named_file(sample)], 0).files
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
    from dataset_platform.readers.workbooks import sheets_with_data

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
