"""Builds the actions of a Delta log entry: protocol, schema, and added and removed files."""

import time
import uuid
from collections.abc import Iterable
from typing import Any

from deltalake import DeltaTable

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.store.delta.data_files import DataFile
from dataset_platform.store.delta.schema import has_naive_timestamp, schema_string

DeltaAction = dict[str, Any]
_NAIVE_TIMESTAMPS = "timestampNtz"
_PLAIN_FEATURES = {_NAIVE_TIMESTAMPS, "appendOnly", "invariants"}
_PROPERTIES = {
    "delta.enableExpiredLogCleanup": "false",  # it would take old versions from a quiet table
    "delta.dataSkippingNumIndexedCols": "-1",  # readers would otherwise ignore statistics past column 32
}


def check_writable(delta: DeltaTable) -> None:
    protocol, metadata = delta.protocol(), delta.metadata()
    features = set(protocol.writer_features or ()) - _PLAIN_FEATURES
    if protocol.min_writer_version not in (1, 2, 7):
        features.add(f"writer version {protocol.min_writer_version}")
    if metadata.partition_columns:
        features.add("partitions")
    if metadata.configuration.get("delta.appendOnly") == "true":
        features.add("appendOnly")
    if features:
        raise PlatformError(f"Another tool gave the table what loads do not support: {', '.join(sorted(features))}.")


def schema_actions(delta: DeltaTable | None, columns: Columns, old_schema: str | None = None) -> list[DeltaAction]:
    """The table's properties stay, and so does what other tools have put in the metadata of `old_schema`."""
    actions: list[DeltaAction] = []
    if any(has_naive_timestamp(column.stored_type) for column in columns.values()):
        if delta is None or _NAIVE_TIMESTAMPS not in (delta.protocol().reader_features or ()):
            features = {"readerFeatures": [_NAIVE_TIMESTAMPS], "writerFeatures": sorted(_PLAIN_FEATURES)}
            actions.append({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    elif delta is None:
        actions.append({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})
    return [*actions, metadata_action(delta, schema_string(columns, old_schema))]


def protocol_action(delta: DeltaTable) -> DeltaAction:
    protocol = delta.protocol()
    fields = {
        "minReaderVersion": protocol.min_reader_version,
        "minWriterVersion": protocol.min_writer_version,
        "readerFeatures": protocol.reader_features,
        "writerFeatures": protocol.writer_features,
    }
    return {"protocol": {name: value for name, value in fields.items() if value is not None}}


def metadata_action(delta: DeltaTable | None, schema: str) -> DeltaAction:
    old = None if delta is None else delta.metadata()
    metadata: DeltaAction = {
        "id": old.id if old else str(uuid.uuid4()),
        "name": old.name if old else None,
        "description": old.description if old else None,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema,
        "partitionColumns": [],
        "createdTime": old.created_time if old else now_milliseconds(),
        "configuration": old.configuration if old else dict(_PROPERTIES),
    }
    return {"metaData": metadata}


def file_actions(
    added: Iterable[DataFile], removed: Iterable[DataFile], changes_data: bool = True
) -> list[DeltaAction]:
    def located(file: DataFile) -> DeltaAction:
        return {"path": file.name, "size": file.size, "partitionValues": {}, "dataChange": changes_data}

    now = now_milliseconds()
    return [
        *({"remove": {**located(file), "deletionTimestamp": now, "extendedFileMetadata": True}} for file in removed),
        *({"add": {**located(file), "modificationTime": now, "stats": file.statistics()}} for file in added),
    ]


def now_milliseconds() -> int:
    return time.time_ns() // 1_000_000
