"""Describes new datasets from their data: from a sample file, or from the files and objects of a connection."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform import log
from dataset_platform.authoring.new_dataset import (
    MAX_GENERATED_ID_LENGTH,
    NewDataset,
    check_id_available,
    default_name,
    to_dataset_id,
)
from dataset_platform.authoring.tagging import tag_new_dataset
from dataset_platform.config.project import ProjectConfig
from dataset_platform.conform.inference.evidence import clues_in_text
from dataset_platform.conform.inference.units import PERCENT, split_units
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.preview import FileColumn, FilePreview, preview, preview_files
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.formats import detect_format
from dataset_platform.schema.names import column_name, header_symbols, unique_name
from dataset_platform.sources.connectors import connector_for
from dataset_platform.sources.files.source_file import named_file
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot

MAX_AMOUNT_SCALE = 10
_CODE = "^[A-Z]+(?: ?[0-9]+(?:[.][0-9])?$|-)"
"""TOP 1, PHP 8.1 and CAD-101 only look like amounts."""
_MEASURES = r"(?:^|[^A-Za-z])(?:Ft|TL|RM|KGS|CUP|GEL|MOP|PEN|TOP|ALL)$"
"""Currencies whose marks are also units or words, as in 5 Ft, 2 TL and 12 KGS. It takes a name for money to tell."""
_MONEY_NAME = re.compile(
    "price|amount|cost|fee|paid|salary|balance|revenue|sales|összeg|osszeg|(^|_)(ár|ar)($|_)|fiyat|tutar|harga|pre[tcț]"
)
_HOURLY = "0 * * * *"
_HOW_TO_SET = "To set a key of source.format, use --set, as in --set locale=en_GB or --set encoding=cp1252."


def dataset_from_sample(
    project: ProjectConfig,
    dataset: NewDataset,
    sample: Path,
    settings: Mapping[str, Any],
    progress: Callable[[str], None],
) -> NewDataset:
    """Fills in the dataset's columns and tags by previewing a first load. `settings` are those of source.format."""
    check_id_available(dataset, project)
    dataset.settings = {
        "name": default_name(dataset.id),
        **dataset.settings,
        "source": {"format": dict(settings)} if settings else {},
    }
    file = _preview_first_load(project, dataset, sample, progress)
    if file.status == "rejected":
        errors = "\n".join(error.message for error in file.errors)
        raise PlatformError(f"{errors}\nNothing was written. {_HOW_TO_SET}")
    dataset.notes = [note.message for note in file.notes]
    if not settings.get("layout"):  # a layout declares its own columns
        repeated_headers = set[str]()
        for table in file.tables:
            counts = Counter(column.header for column in table.columns)
            repeated_headers |= {header for header, count in counts.items() if count > 1}
        dataset.settings["columns"] = {
            column.column: _column_settings(column, repeated_headers)
            for table in file.tables
            for column in table.columns
            if column.column
        }
        if not settings.get("all_text"):
            _declare_amounts(dataset, file, partial(_preview_first_load, project, dataset, sample, progress))
    tag_new_dataset(dataset, dataset.config(project), [table.sample for table in file.tables])
    return dataset


def _preview_first_load(
    project: ProjectConfig, dataset: NewDataset, sample: Path, progress: Callable[[str], None]
) -> FilePreview:
    request = LoadRequest(user_trigger("cli"), [sample], progress=progress)
    with tempfile.TemporaryDirectory() as empty_folder:
        no_table = Snapshot(StoragePath.local(Path(empty_folder)))
        (file,) = preview_files(dataset.spec(project), request, no_table, [named_file(sample)], 0).files
    return file


def _declare_amounts(dataset: NewDataset, file: FilePreview, preview_again: Callable[[], FilePreview]) -> None:
    """Declares text such as `$1,200.50` or `12%` as a number, in each column where the whole file then loads."""
    columns = dataset.settings["columns"]
    number_types = {
        values.name: number_type
        for table in file.tables
        for values in table.sample.select(pl.col(pl.String))
        if (number_type := _amount_type(values))
    }
    while number_types:
        for name, number_type in number_types.items():
            columns[name]["type"] = number_type
        errors = preview_again().errors
        if not errors:
            return
        error_by_column = {error.column: error for error in errors}
        for name in [name for name in number_types if name in error_by_column] or list(number_types):
            columns[name]["type"] = "string"
            del number_types[name]
            reason = error_by_column.get(name, errors[0]).message
            dataset.notes.append(f"Column {name} stays text. As a number it would be rejected: {reason}")


def _amount_type(text: pl.Series) -> str | None:
    """The type for a column of amounts or of percentages. None for other text."""
    text = text.drop_nulls()
    numbers, units = split_units(text)
    if units is None or 2 * units.count() < len(text):
        return None
    if (units == PERCENT).all():
        return "double"
    if text.str.contains(_CODE).all() or numbers.str.contains("^0[0-9]").any():
        return None
    if text.str.contains(_MEASURES).any() and not _MONEY_NAME.search(text.name):
        return None
    decimal_mark = "," if any(clue.convention == "comma" for clue in clues_in_text(text)) else "."
    scale = max(map(len, numbers.str.extract(f"[{decimal_mark}]([0-9]+)[-)]?$").drop_nulls()), default=0)
    return f"decimal(19,{min(max(scale, 2), MAX_AMOUNT_SCALE)})"


def _column_settings(column: FileColumn, repeated_headers: set[str]) -> dict[str, str]:
    """A nested type is not declared, because a declared one could not gain the fields that later files bring."""
    settings = {}
    if column.type and "<" not in column.type:
        settings["type"] = column.type
    name_loses_information = header_symbols(column.header) or column_name(column.header) != column.column
    if column.header and name_loses_information and column.header not in repeated_headers:
        settings["from"] = column.header
    return settings


def datasets_per_sheet(
    project: ProjectConfig, dataset: NewDataset, sample: Path, settings: Mapping[str, Any]
) -> dict[str, NewDataset]:
    """A new dataset for each sheet of a workbook that has data, by sheet name. `dataset` gives the ids' prefix."""
    from dataset_platform.readers.excel.reader import sheets_with_data

    dataset.settings = {"source": {"format": dict(settings)}}
    file_format = dataset.config(project).source.format
    try:
        workbook, *other_members = byte_sources(named_file(sample).path, file_format)
        if other_members or detect_format(workbook, file_format) != "excel":
            raise ConfigError(f"--all-sheets needs one workbook, and {sample.name} is not one.")
        sheets = sheets_with_data(workbook)
    except Rejected as rejection:
        raise PlatformError(rejection.findings[0].describe(sample.name)) from None
    if not sheets:
        raise PlatformError(f"{sample.name} has no sheet with data.")
    datasets: dict[str, NewDataset] = {}
    for number, sheet in enumerate(sheets, 1):
        name = f"{dataset.id}_{to_dataset_id(sheet) or number}"[:MAX_GENERATED_ID_LENGTH]
        dataset_id = unique_name(name, [earlier.id for earlier in datasets.values()])
        datasets[sheet] = NewDataset(dataset_id, dataset.space, {"name": sheet})
    return datasets


def datasets_from_connection(
    project: ProjectConfig, connection: str, names: Sequence[str], space: str | None
) -> list[NewDataset]:
    """A new dataset for each object or file. The source supplies the columns, so only tags are declared."""
    context = connection_context(project, connection)
    used_ids = set(map(str.lower, project.ids))
    datasets = []
    for name in dict.fromkeys(names):
        with context.redacting_errors():
            short_name, settings = context.retry(partial(connector_for(context).declare, context, name))
        dataset_id = first_free_id([short_name, name, f"{connection}_{short_name}"], used_ids)
        used_ids.add(dataset_id)
        source = {"connection": connection, **settings["source"]}
        if "type" in source:
            source = {"type": source["type"], **source}  # the YAML should start with the type
        datasets.append(scheduled_dataset(dataset_id, space, {**settings, "source": source}))
    for dataset in datasets:
        check_id_available(dataset, project)
        tag_from_preview(dataset, project)
    return datasets


def scheduled_dataset(dataset_id: str, space: str | None, settings: Mapping[str, Any]) -> NewDataset:
    """A new dataset that is refreshed hourly."""
    return NewDataset(dataset_id, space, {"name": default_name(dataset_id), "schedule": _HOURLY, **settings})


def first_free_id(names: list[str], used_ids: set[str]) -> str:
    """The first of the names that gives an unused id. If none does, the last one gets a number."""
    candidates = [candidate for candidate in map(to_dataset_id, names) if candidate]
    for candidate in candidates:
        if candidate not in used_ids:
            return candidate
    return unique_name(candidates[-1] if candidates else "dataset", used_ids)


def tag_from_preview(dataset: NewDataset, project: ProjectConfig) -> None:
    """Adds the tags that the first rows of the source suggest."""
    spec = dataset.spec(project)
    try:
        files = preview(spec, LoadRequest(user_trigger("cli")), 0).files
    except Exception as error:  # tags are optional, and the first load will report the problem
        log.stack(error)
        files = []
    if samples := [table.sample for file in files for table in file.tables]:
        tag_new_dataset(dataset, spec.config, samples)
    else:
        dataset.notes.append(f"No sample could be read for tags. After the first load, run: dsp tag {dataset.id}")
