"""Builds the actions of a Delta log entry: commit information, protocol, schema, and added and removed files."""

import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

from deltalake import DeltaTable

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.delta.schema import has_naive_timestamp, schema_string

DeltaAction = dict[str, Any]
"""One line of a log entry, such as `{"add": {...}}`."""
PLACEHOLDER_PROPERTY = "dsp.placeholder"
_TIMESTAMP_NTZ = "timestampNtz"
_SUPPORTED_FEATURES = {_TIMESTAMP_NTZ, "appendOnly", "invariants"}
_TABLE_PROPERTIES = {
    "delta.enableExpiredLogCleanup": "false",  # it would take old versions from a table that rarely changes
    "delta.dataSkippingNumIndexedCols": "-1",  # readers would otherwise ignore statistics past column 32
}


@dataclass(frozen=True)
class DeltaOperation:
    """What a commit is called in the table's history. Use Spark's name where it has one.

    It is only for people and other tools: our own code recognizes its commits by their app transaction.
    """

    name: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Never a dataset's value, which would outlive an erasure here."""


def commit_info_action(operation: DeltaOperation, owner: str) -> DeltaAction:
    """`owner` is the id of the load or other change that commits."""
    commit_info = {
        "timestamp": _now_milliseconds(),
        "operation": operation.name,
        "operationParameters": dict(operation.parameters),
        "engineInfo": _engine_info(),
        "userMetadata": owner,
    }
    return {"commitInfo": commit_info}


def check_writable(table: DeltaTable) -> None:
    """Refuse a table that another tool has given a feature which our log writer would violate."""
    protocol = table.protocol()
    unsupported = set(protocol.writer_features or ()) - _SUPPORTED_FEATURES
    if protocol.min_writer_version not in (1, 2, 7):
        unsupported.add(f"writer version {protocol.min_writer_version}")
    if table.metadata().partition_columns:
        unsupported.add("partitions")
    if table.metadata().configuration.get("delta.appendOnly") == "true":
        unsupported.add("appendOnly")
    if unsupported:
        names = ", ".join(sorted(unsupported))
        raise PlatformError(f"Another tool gave the table features that loads do not support: {names}.")


def schema_actions(table: DeltaTable | None, columns: Columns, old_schema: str | None = None) -> list[DeltaAction]:
    """Set the schema, and raise the protocol if the schema needs that. `table` is None for a new table.

    The table's properties are kept, and so is the field metadata that other tools put in `old_schema`.
    """
    actions: list[DeltaAction] = []
    if any(has_naive_timestamp(column.stored_type) for column in columns.values()):
        if table is None or _TIMESTAMP_NTZ not in (table.protocol().reader_features or ()):
            features = {"readerFeatures": [_TIMESTAMP_NTZ], "writerFeatures": sorted(_SUPPORTED_FEATURES)}
            actions.append({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    elif table is None:
        actions.append({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})
    return [*actions, metadata_action(table, schema_string(columns, old_schema))]


def placeholder_actions() -> list[DeltaAction]:
    """The empty version that stands for "no table" in an object store, after a drop or a rename.

    The next table in the folder continues from its version number. If the numbers restarted, a paused process could
    create or delete an entry of the new table.
    """
    actions = schema_actions(None, {})
    actions[-1]["metaData"]["configuration"][PLACEHOLDER_PROPERTY] = "true"
    return actions


def protocol_action(table: DeltaTable) -> DeltaAction:
    protocol = table.protocol()
    fields = {
        "minReaderVersion": protocol.min_reader_version,
        "minWriterVersion": protocol.min_writer_version,
        "readerFeatures": protocol.reader_features,
        "writerFeatures": protocol.writer_features,
    }
    return {"protocol": {name: value for name, value in fields.items() if value is not None}}


def metadata_action(table: DeltaTable | None, schema: str) -> DeltaAction:
    """Everything but the schema stays as it is, including the table's id."""
    old = None if table is None else table.metadata()
    fields: dict[str, Any] = {
        "id": old.id if old else str(uuid.uuid4()),
        "name": old.name if old else None,
        "description": old.description if old else None,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": [],
        "createdTime": old.created_time if old else _now_milliseconds(),
        "configuration": old.configuration if old else dict(_TABLE_PROPERTIES),
    }
    return {"metaData": fields}


def file_actions(
    added: Iterable[DataFile], removed: Iterable[DataFile] = (), *, changes_data: bool = True
) -> list[DeltaAction]:
    """`changes_data` is false for compaction, which streaming readers then skip."""

    def common_fields(file: DataFile) -> dict[str, Any]:
        return {"path": file.name, "size": file.size, "partitionValues": {}, "dataChange": changes_data}

    now = _now_milliseconds()
    removes = [{**common_fields(file), "deletionTimestamp": now, "extendedFileMetadata": True} for file in removed]
    adds = [{**common_fields(file), "modificationTime": now, "stats": file.statistics()} for file in added]
    return [{"remove": fields} for fields in removes] + [{"add": fields} for fields in adds]


@cache
def _engine_info() -> str:
    return f"dataset-platform/{metadata.version('dataset-platform')}"


def _now_milliseconds() -> int:
    return time.time_ns() // 1_000_000
