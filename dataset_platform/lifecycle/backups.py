"""Making and managing backups. Each of these waits for running loads, and leaves a report."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import Declaration
from dataset_platform.lifecycle.change import Change, Context
from dataset_platform.schema.columns import Columns
from dataset_platform.store.backups import back_up, backups, existing_backup, facts_now, new_backup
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
    current, summaries = _types(Snapshot(dataset.table_folder).columns), []
    for backup in backups(dataset.table_folder):
        facts, copy = backup.facts, Snapshot(backup.folder)
        size, expiry = sum(file.size for file in copy.files), facts.expiry(dataset.config.keep.age)
        is_current = _types(copy.columns) == current
        summaries.append(
            BackupSummary(backup.name, facts.created_at, facts.author, copy.row_count, size, is_current, expiry)
        )
    return summaries


def create_backup(name: str, expires: Expiry = None) -> Change:
    def build(context: Context) -> str:
        table = context.draft.base
        backup = new_backup(table.folder, name)
        if not context.is_plan:
            facts = facts_now(table, str(context.request.started_by)).model_copy(update={"expires": expires})
            back_up(table, backup, facts, context.workspace)
            context.report.backup = name
        return f"make backup {name}"

    return Change("backup", build)


def copy_backup(name: str, new_name: str) -> Change:
    """The copy holds the same moment, so it keeps the time and the expiry."""

    def build(context: Context) -> str:
        source, copy = existing_backup(context.draft.base.folder, name), new_backup(context.draft.base.folder, new_name)
        if not context.is_plan:
            back_up(Snapshot(source.folder), copy, source.facts, context.workspace)
        return f"copy backup {name} to {new_name}"

    return Change("backup", build)


def rename_backup(name: str, new_name: str) -> Change:
    def build(context: Context) -> str:
        old, new = existing_backup(context.draft.base.folder, name), new_backup(context.draft.base.folder, new_name)
        if not context.is_plan:
            old.rename(new)
        return f"rename backup {name} to {new_name}"

    return Change("backup", build)


def delete_backup(name: str) -> Change:
    def build(context: Context) -> str:
        backup = existing_backup(context.draft.base.folder, name)
        if not context.is_plan:
            backup.delete(context.workspace)
        return f"delete backup {name} for good"

    return Change("backup", build, act="delete_backup", details={"backup": name})


def expire_backup(name: str, expires: Expiry) -> Change:
    def build(context: Context) -> str:
        backup = existing_backup(context.draft.base.folder, name)
        if not context.is_plan:
            backup.set_facts(backup.facts.model_copy(update={"expires": expires}), context.workspace)
        when = f"on {expires:%Y-%m-%d %H:%M} UTC" if isinstance(expires, datetime) else expires or "by keep.age"
        return f"let backup {name} expire {when}"

    return Change("backup", build, act="expire_backup", details={"backup": name, "expires": str(expires or "keep.age")})


def _types(columns: Columns) -> dict[str, object]:
    return {name: column.type for name, column in columns.items()}
