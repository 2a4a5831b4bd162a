"""Lists, creates and manages a table's backups. Each change waits for running loads, and leaves a report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import TableChange
from dataset_platform.loading.context import LoadContext
from dataset_platform.schema.columns import Columns
from dataset_platform.store.backups import (
    Backup,
    add_backup,
    backups_in_snapshot,
    get_backup,
    new_backup_metadata,
    remove_backup,
    schema_version,
    set_backup_metadata,
    set_backup_name,
    validate_backup_name,
)
from dataset_platform.store.external_changes import raise_on_external_change
from dataset_platform.store.snapshot import Snapshot

Expiry = datetime | Literal["never"] | None
"""When a backup expires. None leaves that to the dataset's `keep.age`."""


@dataclass(frozen=True)
class BackupSummary:
    """One line of `dsp backup list`."""

    name: str
    created_at: datetime
    author: str
    rows: int
    bytes: int
    schema_version: str
    """Equal for equal columns and types."""
    schema_is_current: bool
    expires_at: datetime | None


def list_backups(dataset: DatasetSpec) -> list[BackupSummary]:
    table = Snapshot(dataset.table_folder)
    summaries = []
    for backup in backups_in_snapshot(table):
        metadata = backup.metadata
        snapshot = backup.snapshot()
        summary = BackupSummary(
            name=backup.name,
            created_at=metadata.created_at,
            author=metadata.author,
            rows=snapshot.row_count,
            bytes=sum(file.size for file in snapshot.files),
            schema_version=schema_version(_column_types(snapshot.columns)),
            schema_is_current=_column_types(snapshot.columns) == _column_types(table.columns),
            expires_at=metadata.expiry(dataset.config.keep.age),
        )
        summaries.append(summary)
    return summaries


def create_backup(name: str, expires: Expiry = None) -> TableChange:
    def build(context: LoadContext) -> str:
        table = context.pending.base
        validate_backup_name(table, name)
        raise_on_external_change(table)
        if not context.is_dry_run:
            metadata = new_backup_metadata(table, str(context.request.started_by))
            add_backup(context.pending, table, name, metadata.model_copy(update={"expires": expires}))
            context.report.backup = name
        return f"make backup {name}"

    return TableChange("backup", build, audit_action="create_backup", audit_details={"backup": name})


def copy_backup(name: str, new_name: str) -> TableChange:
    """The copy holds the same data, so it keeps the creation time and the expiry."""

    def build(context: LoadContext) -> str:
        backup = get_backup(context.pending.base, name)
        validate_backup_name(context.pending.base, new_name)
        if not context.is_dry_run:
            add_backup(context.pending, backup.snapshot(), new_name, backup.metadata)
        return f"copy backup {name} to {new_name}"

    return TableChange("backup", build, audit_action="copy_backup", audit_details={"backup": name, "to": new_name})


def rename_backup(name: str, new_name: str) -> TableChange:
    def build(context: LoadContext) -> str:
        backup = get_backup(context.pending.base, name)
        validate_backup_name(context.pending.base, new_name)
        if not context.is_dry_run:
            set_backup_name(context.pending, backup, new_name)
        return f"rename backup {name} to {new_name}"

    return TableChange("backup", build, audit_action="rename_backup", audit_details={"backup": name, "to": new_name})


def delete_backup(name: str) -> TableChange:
    """The backup's files are deleted only after the commit."""
    backup: Backup

    def build(context: LoadContext) -> str:
        nonlocal backup
        backup = get_backup(context.pending.base, name)
        if not context.is_dry_run:
            remove_backup(context.pending, backup)
        return f"delete backup {name} for good"

    def delete_files(_context: LoadContext) -> None:
        backup.folder.remove_folder()

    return TableChange(
        "backup", build, after_commit=delete_files, audit_action="delete_backup", audit_details={"backup": name}
    )


def set_backup_expiry(name: str, expires: Expiry) -> TableChange:
    def build(context: LoadContext) -> str:
        backup = get_backup(context.pending.base, name)
        if not context.is_dry_run:
            set_backup_metadata(context.pending, backup, backup.metadata.model_copy(update={"expires": expires}))
        if isinstance(expires, datetime):
            return f"let backup {name} expire on {expires:%Y-%m-%d %H:%M} UTC"
        return f"let backup {name} expire {expires or 'by keep.age'}"

    details = {"backup": name, "expires": str(expires or "keep.age")}
    return TableChange("backup", build, audit_action="expire_backup", audit_details=details)


def _column_types(columns: Columns) -> dict[str, str]:
    return {name: str(column.type) for name, column in columns.items()}
