"""Making and managing backups. Each of these waits for running loads, and leaves a report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import ChangeContext, TableChange
from dataset_platform.schema.columns import Columns
from dataset_platform.store.backups import (
    Backup,
    add_backup,
    backups_in_snapshot,
    get_backup,
    new_backup_metadata,
    remove_backup,
    set_backup_metadata,
    set_backup_name,
    validate_backup_name,
)
from dataset_platform.store.external_changes import raise_on_external_change
from dataset_platform.store.snapshot import Snapshot

Expiry = datetime | Literal["never"] | None


@dataclass(frozen=True)
class BackupSummary:
    name: str
    created_at: datetime
    author: str
    rows: int
    bytes: int
    schema_is_current: bool
    expires_at: datetime | None


def list_backups(dataset: DatasetSpec) -> list[BackupSummary]:
    table = Snapshot(dataset.table_folder)
    current, summaries = _types(table.columns), []
    for backup in backups_in_snapshot(table):
        facts, copy = backup.metadata, backup.snapshot()
        size, expiry = sum(file.size for file in copy.files), facts.expiry(dataset.config.keep.age)
        is_current = _types(copy.columns) == current
        summaries.append(
            BackupSummary(backup.name, facts.created_at, facts.author, copy.row_count, size, is_current, expiry)
        )
    return summaries


def create_backup(name: str, expires: Expiry = None) -> TableChange:
    def build(context: ChangeContext) -> str:
        table = context.draft.base
        validate_backup_name(table, name)
        raise_on_external_change(table)
        if not context.is_dry_run:
            facts = new_backup_metadata(table, str(context.request.started_by)).model_copy(update={"expires": expires})
            add_backup(context.draft, table, name, facts)
            context.report.backup = name
        return f"make backup {name}"

    return TableChange("backup", build)


def copy_backup(name: str, new_name: str) -> TableChange:
    """The copy holds the same moment, so it keeps the time and the expiry."""

    def build(context: ChangeContext) -> str:
        source = get_backup(context.draft.base, name)
        validate_backup_name(context.draft.base, new_name)
        if not context.is_dry_run:
            add_backup(context.draft, source.snapshot(), new_name, source.metadata)
        return f"copy backup {name} to {new_name}"

    return TableChange("backup", build)


def rename_backup(name: str, new_name: str) -> TableChange:
    def build(context: ChangeContext) -> str:
        backup = get_backup(context.draft.base, name)
        validate_backup_name(context.draft.base, new_name)
        if not context.is_dry_run:
            set_backup_name(context.draft, backup, new_name)
        return f"rename backup {name} to {new_name}"

    return TableChange("backup", build)


def delete_backup(name: str) -> TableChange:
    deleted: list[Backup] = []

    def build(context: ChangeContext) -> str:
        deleted[:] = [get_backup(context.draft.base, name)]
        if not context.is_dry_run:
            remove_backup(context.draft, deleted[0])
        return f"delete backup {name} for good"

    def delete_files(_context: ChangeContext) -> None:
        deleted[0].folder.remove_folder()

    return TableChange(
        "backup", build, after_commit=delete_files, audit_action="delete_backup", audit_details={"backup": name}
    )


def set_backup_expiry(name: str, expires: Expiry) -> TableChange:
    def build(context: ChangeContext) -> str:
        backup = get_backup(context.draft.base, name)
        if not context.is_dry_run:
            set_backup_metadata(context.draft, backup, backup.metadata.model_copy(update={"expires": expires}))
        when = f"on {expires:%Y-%m-%d %H:%M} UTC" if isinstance(expires, datetime) else expires or "by keep.age"
        return f"let backup {name} expire {when}"

    return TableChange(
        "backup",
        build,
        audit_action="expire_backup",
        audit_details={"backup": name, "expires": str(expires or "keep.age")},
    )


def _types(columns: Columns) -> dict[str, object]:
    return {name: column.type for name, column in columns.items()}
