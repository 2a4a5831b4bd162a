"""Making and managing backups. Each of these waits for running loads, and leaves a report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import Declaration
from dataset_platform.lifecycle.change import Change, Context
from dataset_platform.schema.columns import Columns
from dataset_platform.storage.moving import remove_folder
from dataset_platform.store.backups import (
    Backup,
    add_backup,
    backups_of,
    check_new_name,
    existing_backup,
    facts_now,
    move_backup,
    remove_backup,
    set_facts,
)
from dataset_platform.store.outside_changes import refuse_outside_change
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


def list_backups(dataset: Declaration) -> list[BackupSummary]:
    table = Snapshot(dataset.table_folder)
    current, summaries = _types(table.columns), []
    for backup in backups_of(table):
        facts, copy = backup.facts, backup.snapshot()
        size, expiry = sum(file.size for file in copy.files), facts.expiry(dataset.config.keep.age)
        is_current = _types(copy.columns) == current
        summaries.append(
            BackupSummary(backup.name, facts.created_at, facts.author, copy.row_count, size, is_current, expiry)
        )
    return summaries


def create_backup(name: str, expires: Expiry = None) -> Change:
    def build(context: Context) -> str:
        table = context.draft.base
        check_new_name(table, name)
        refuse_outside_change(table)
        if not context.is_plan:
            facts = facts_now(table, str(context.request.started_by)).model_copy(update={"expires": expires})
            add_backup(context.draft, table, name, facts)
            context.report.backup = name
        return f"make backup {name}"

    return Change("backup", build)


def copy_backup(name: str, new_name: str) -> Change:
    """The copy holds the same moment, so it keeps the time and the expiry."""

    def build(context: Context) -> str:
        source = existing_backup(context.draft.base, name)
        check_new_name(context.draft.base, new_name)
        if not context.is_plan:
            add_backup(context.draft, source.snapshot(), new_name, source.facts)
        return f"copy backup {name} to {new_name}"

    return Change("backup", build)


def rename_backup(name: str, new_name: str) -> Change:
    def build(context: Context) -> str:
        backup = existing_backup(context.draft.base, name)
        check_new_name(context.draft.base, new_name)
        if not context.is_plan:
            move_backup(context.draft, backup, new_name)
        return f"rename backup {name} to {new_name}"

    return Change("backup", build)


def delete_backup(name: str) -> Change:
    deleted: list[Backup] = []

    def build(context: Context) -> str:
        deleted[:] = [existing_backup(context.draft.base, name)]
        if not context.is_plan:
            remove_backup(context.draft, deleted[0])
        return f"delete backup {name} for good"

    def delete_files(_context: Context) -> None:
        remove_folder(deleted[0].folder)

    return Change("backup", build, afterwards=delete_files, act="delete_backup", details={"backup": name})


def expire_backup(name: str, expires: Expiry) -> Change:
    def build(context: Context) -> str:
        backup = existing_backup(context.draft.base, name)
        if not context.is_plan:
            set_facts(context.draft, backup, backup.facts.model_copy(update={"expires": expires}))
        when = f"on {expires:%Y-%m-%d %H:%M} UTC" if isinstance(expires, datetime) else expires or "by keep.age"
        return f"let backup {name} expire {when}"

    return Change("backup", build, act="expire_backup", details={"backup": name, "expires": str(expires or "keep.age")})


def _types(columns: Columns) -> dict[str, object]:
    return {name: column.type for name, column in columns.items()}
