"""Turns a request into a new or a resumed job, and refuses whatever can be refused before a row is written.

A rollback makes the same checks of the connection and the tables.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.masking import OverwriteMode, OverwriteSettings
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context, location_fingerprint
from dataset_platform.db.catalog import ForeignKey, QualifiedName, TableDescription, TableRef, find_table
from dataset_platform.db.settings import SqlContext, parse_database_url
from dataset_platform.errors import Advice, ConfigError, PlatformError
from dataset_platform.masking_in_place.chunks import may_have_written
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob, MaskingJobStore, reinserts_deleted_rows
from dataset_platform.masking_in_place.session import MaskingSession
from dataset_platform.masking_in_place.table_mask import ColumnTags, TableMask, build_table_mask, find_tags
from dataset_platform.store.backups import schema_version
from dataset_platform.store.reports.report import Trigger

_LOCATION_OPTIONS = ("host", "port", "dbname", "service", "unix_socket")

_Column = tuple[QualifiedName, str]
"""A table's name and one of its columns."""


@dataclass(frozen=True)
class MaskRequest:
    """The arguments of `dsp mask`."""

    connection: str
    rule: str
    started_by: Trigger
    tables: Sequence[str] = ()
    """By default those of the rule's unfinished job, or else those that the rule lists."""
    mode: OverwriteMode | None = None
    backup: bool = True
    is_new: bool = False
    """Give up an unfinished job instead of resuming it."""
    has_moved: bool = False
    """The connection has a new address, but leads to the same database."""


@dataclass(frozen=True)
class MaskingPlan:
    """A validated request."""

    job: MaskingJob
    masks: list[TableMask]
    """In the order in which the tables are masked."""
    chunk_rows: int
    is_restart: bool
    jobs_to_give_up: list[MaskingJob]
    description: str
    """What the user is asked to confirm."""


def plan_masking(
    project: ProjectConfig, jobs: MaskingJobStore, session: MaskingSession, request: MaskRequest
) -> MaskingPlan:
    rule = project.masking_rule(request.rule)
    settings = rule.overwrite.get(request.connection, OverwriteSettings())
    earlier_jobs = jobs.all()
    unfinished = _job_to_resume(request, earlier_jobs)
    table_names = request.tables or ([table.shown for table in unfinished.targets] if unfinished else settings.tables)
    if not table_names:
        raise ConfigError(f"Name the tables to mask, or list them under {_settings_path(request)}.tables.")
    if unfinished:
        check_same_database(session.engine.context, unfinished, has_moved=request.has_moved)

    foreign_keys = session.foreign_keys()
    masks = _build_masks(project, session, request, table_names, settings, foreign_keys, earlier_jobs)
    cascaded = _find_cascaded_columns(session, masks, foreign_keys)
    _leave_foreign_keys_to_cascade(masks, foreign_keys, cascaded)
    masks = [mask for mask in masks if mask.record.columns]
    if not masks:
        raise ConfigError(f"masking.{request.rule} masks no column of {', '.join(table_names)}.")
    if settings.triggers == "refuse":
        for table in [*(mask.table for mask in masks), *cascaded.values()]:
            _refuse_triggers(table, request)

    job = MaskingJob(
        name=jobs.next_name(request.rule, has_backup=request.backup),
        position=len(earlier_jobs) + 1,
        rule=request.rule,
        subset=rule.model_dump_json(include={"include", "exclude", "limit"}),
        database=database_fingerprint(session.engine.context),
        mode=request.mode or (unfinished.mode if unfinished else settings.mode),
        targets=[mask.record for mask in masks],
        created_at=datetime.now(UTC),
        started_by=request.started_by,
        has_backup=request.backup,
        schema_version=_schema_version([mask.table for mask in masks]),
    )
    if reinserts_deleted_rows(job.mode) and not job.has_backup:
        raise ConfigError("Mode merge takes deleted rows from the backup. Without one, use mode update.")
    is_restart = False
    if unfinished and _can_resume(jobs, unfinished, job, request):
        is_restart = True
        job = unfinished.model_copy(update={"mode": job.mode, "database": job.database})
        masks.sort(key=lambda mask: job.targets.index(mask.record))

    jobs_to_give_up = _jobs_to_give_up(job, earlier_jobs, request)
    description = _describe_plan(request, job, masks, cascaded, jobs_to_give_up, is_restart=is_restart)
    return MaskingPlan(job, masks, settings.chunk_rows, is_restart, jobs_to_give_up, description)


def _schema_version(tables: list[TableDescription]) -> str:
    columns = ((table.ref.full_name, column) for table in tables for column in table.columns.values())
    return schema_version({f"{table}.{column.name}": column.declared_type for table, column in columns})


def _job_to_resume(request: MaskRequest, earlier_jobs: list[MaskingJob]) -> MaskingJob | None:
    if request.is_new:
        return None
    return next((job for job in earlier_jobs if job.state == "masking" and job.rule == request.rule), None)


def _can_resume(jobs: MaskingJobStore, unfinished: MaskingJob, requested: MaskingJob, request: MaskRequest) -> bool:
    """Whether both jobs are the same. If not, the unfinished one is replaced only if it has written nothing."""
    old_tables = {table.name: table for table in unfinished.targets}
    new_tables = {table.name: table for table in requested.targets}
    if old_tables.keys() != new_tables.keys():
        difference = f"it masks {', '.join(table.shown for table in unfinished.targets)}"
    elif unfinished.has_backup != requested.has_backup:
        difference = f"it was started {'with' if unfinished.has_backup else 'without'} a backup"
    elif old_tables != new_tables or unfinished.subset != requested.subset:
        difference = "the rule, its key or the tables have changed since"
    else:
        return True
    if may_have_written(jobs, unfinished):
        raise _unfinished_job_error(f"{unfinished.name} is unfinished, and {difference}.", unfinished, request)
    return False


def _jobs_to_give_up(job: MaskingJob, earlier_jobs: list[MaskingJob], request: MaskRequest) -> list[MaskingJob]:
    """This rule's other unfinished jobs, and with `is_new` those on the same tables. Raises if one is in the way."""
    given_up = []
    for other in earlier_jobs:
        if other.name == job.name:
            continue
        shares_a_table = other.shares_a_table(job.targets)
        if other.state == "rolling_back" and shares_a_table:
            command = f"run dsp rollback {request.connection} {other.shown_name}"
            advice = [Advice("mask_rollback", "To finish it", command)]
            raise PlatformError(f"The rollback of {other.shown_name} is unfinished.", advice=advice)
        if other.state != "masking":
            continue
        if other.rule == job.rule or (shares_a_table and request.is_new):
            given_up.append(other)
        elif shares_a_table:
            raise _unfinished_job_error(f"{other.name} is unfinished.", other, request)
    return given_up


def _unfinished_job_error(reason: str, job: MaskingJob, request: MaskRequest) -> PlatformError:
    """A refusal, with the ways to end the job that is in the way."""
    resume = f"run dsp mask {request.connection} {job.rule}"
    advice = [Advice("mask", f"To finish it as it began, with rule {job.rule}", resume)]
    if job.has_backup:
        command = f"run dsp rollback {request.connection} {job.shown_name}"
        advice.append(Advice("mask_rollback", "To revert it", command))
    return PlatformError(reason, advice=[*advice, Advice("new", "To give it up")])


def _build_masks(
    project: ProjectConfig,
    session: MaskingSession,
    request: MaskRequest,
    table_names: Sequence[str],
    settings: OverwriteSettings,
    foreign_keys: list[ForeignKey],
    earlier_jobs: list[MaskingJob],
) -> list[TableMask]:
    context = session.engine.context
    refs = session.list_tables()
    requested = [describe_maskable(session, find_table(context, refs, name)) for name in table_names]
    tables = {table.ref.qualified_name: table for table in requested}
    tables_of_rule = [
        *tables.values(),
        *(session.describe(find_table(context, refs, name)) for name in settings.tables),
    ]
    unfinished = _job_to_resume(request, earlier_jobs)
    stored_tags = {table.name: table.tags for table in unfinished.targets} if unfinished else {}
    masks = []
    for name in _children_first(tables, foreign_keys):
        table = tables[name]
        tags = stored_tags.get(name)
        if tags is None:
            tags = _with_earlier_tags(find_tags(project, request.connection, session, table), table, earlier_jobs)
        masks.append(build_table_mask(project, request.rule, session, table, tags, tables_of_rule))
    return masks


def _with_earlier_tags(tags: ColumnTags, table: TableDescription, earlier_jobs: list[MaskingJob]) -> ColumnTags:
    """Add the tags by which earlier jobs masked a column. They can no longer be detected, but apply to its new rows."""
    tags = dict(tags)
    records = [record for job in earlier_jobs if job.state != "rolled_back" for record in job.targets]
    for record in records:
        if record.name == table.ref.qualified_name:
            for name in record.signatures.keys() & record.tags.keys() & table.columns.keys():
                tags[name] = sorted({*tags.get(name, ()), *record.tags[name]})
    return tags


def _children_first(tables: Collection[QualifiedName], foreign_keys: list[ForeignKey]) -> list[QualifiedName]:
    """A rollback goes in the reverse order, and so reinserts a parent row before the rows that reference it."""
    children = {
        table: [key.child for key in foreign_keys if key.parent == table and key.child != table] for table in tables
    }
    try:
        return [table for table in TopologicalSorter(children).static_order() if table in tables]
    except CycleError:
        return list(tables)


def _masks_by_column(masks: list[TableMask]) -> dict[_Column, TableMask]:
    return {(mask.record.name, column): mask for mask in masks for column in mask.record.columns}


def _find_cascaded_columns(
    session: MaskingSession, masks: list[TableMask], foreign_keys: list[ForeignKey]
) -> dict[_Column, TableDescription]:
    """The columns that ON UPDATE CASCADE changes along with a masked column, each with its table.

    Raises if a column references a masked one and cannot follow it safely.
    """
    refs = {ref.qualified_name: ref for ref in session.list_tables()}
    masked = _masks_by_column(masks)
    referenced = {(key.parent, column) for key in foreign_keys for column in key.parent_columns}
    cascaded = {}
    for key in foreign_keys:
        for column, parent_column in zip(key.child_columns, key.parent_columns, strict=True):
            parent_mask = masked.get((key.parent, parent_column))
            if parent_mask is None:
                continue
            child = session.describe(refs[key.child])
            if not key.cascades_updates:
                problem = "without ON UPDATE CASCADE"
            elif parent_mask.masker.masks[parent_column].method == "null":
                problem = "and would lose its rows' link to null"
            elif column in child.primary_key:
                problem = "and is part of that table's primary key"
            elif (key.child, column) in referenced or key.child == key.parent:
                problem = "and is referred to in turn"
            else:
                cascaded[key.child, column] = child
                continue
            raise ConfigError(
                f"{parent_column} of {parent_mask.record.shown} cannot be masked: "
                f"{column} of {child.ref.display_name} refers to it {problem}."
            )
    return cascaded


def _leave_foreign_keys_to_cascade(
    masks: list[TableMask], foreign_keys: list[ForeignKey], cascaded: dict[_Column, TableDescription]
) -> None:
    """Take the cascaded columns out of the masks. Raises for any other masked foreign key, unless it becomes null."""
    masked = _masks_by_column(masks)
    for key in foreign_keys:
        for column in key.child_columns:
            mask = masked.get((key.child, column))
            if mask is None or mask.masker.masks[column].method == "null":
                continue
            if (key.child, column) not in cascaded:
                _, parent_name = key.parent
                raise ConfigError(
                    f"{column} of {mask.record.shown} refers to {parent_name}, so it can only be masked with null, "
                    "or follow that table's column in the same job by ON UPDATE CASCADE."
                )
            mask.record.signatures.pop(column, None)


def _refuse_triggers(table: TableDescription, request: MaskRequest) -> None:
    if table.triggers:
        raise ConfigError(
            f"{table.ref.display_name} has the triggers {', '.join(table.triggers)}. They may copy the originals "
            "elsewhere or change other columns, which no rollback reverts. "
            f"Disable them, or set {_settings_path(request)}.triggers: fire."
        )


def _settings_path(request: MaskRequest) -> str:
    return f"masking.{request.rule}.overwrite.{request.connection}"


def describe_table_change(table: TableDescription, columns: list[str]) -> str:
    """One table's line in the question before a masking or a rollback."""
    line = f"  {table.ref.display_name}: {', '.join(columns)}"
    return f"{line}. Triggers fire: {', '.join(table.triggers)}" if table.triggers else line


def _describe_plan(
    request: MaskRequest,
    job: MaskingJob,
    masks: list[TableMask],
    cascaded: dict[_Column, TableDescription],
    jobs_to_give_up: list[MaskingJob],
    *,
    is_restart: bool,
) -> str:
    verb = "resumes overwriting" if is_restart else "overwrites"
    lines = [f"Rule {job.rule} {verb} these columns in connection {request.connection}, in {job.mode} mode:"]
    for mask in masks:
        columns = [f"{name} ({mask.masker.masks[name].method})" for name in mask.record.columns]
        lines.append(describe_table_change(mask.table, columns))
    for (_, column), table in cascaded.items():
        lines.append(f"{column} of {table.ref.display_name} follows by its foreign key.")
    lines += [f"The unfinished {other.name} is given up." for other in jobs_to_give_up]
    lines.append(
        f"The originals go to {job.shown_name}." if job.has_backup else "There is no backup: the originals are lost."
    )
    return "\n".join(lines)


def overwritable_connection(project: ProjectConfig, connection: str) -> SqlContext:
    """The connection, if it is a database that allows overwriting."""
    context = connection_context(project, connection)
    if not isinstance(context.connection, SqlConnection):
        raise ConfigError(f"Connection {connection} is not a database.")
    if not context.connection.allow_overwrite:
        setting = context.setting_name("allow_overwrite")
        raise ConfigError(f"Overwriting the tables of {connection} needs {setting}: true.")
    return context


def database_fingerprint(context: SqlContext) -> str:
    """A digest of where the connection leads. Jobs store it, so it must not change."""
    url = parse_database_url(context)
    return location_fingerprint([url.host, url.port, url.database, *map(url.options.get, _LOCATION_OPTIONS)])


def check_same_database(context: SqlContext, job: MaskingJob, *, has_moved: bool) -> None:
    if job.database != database_fingerprint(context) and not has_moved:
        raise PlatformError(
            f"{context.setting_name('url')} leads elsewhere than when {job.shown_name} was made.",
            advice=[Advice("moved", "If it is the same database at a new address")],
        )


def describe_maskable(session: MaskingSession, ref: TableRef) -> TableDescription:
    """The table's description. Raises if it cannot be masked in place."""
    if ref.kind != "table":
        raise ConfigError(f"{ref.display_name} is a view. Name the tables that it reads.")
    table = session.describe(ref)
    if problem := _table_problem(table) or session.key_problem(table):
        raise ConfigError(f"{ref.display_name} cannot be masked in place: it {problem}.")
    return table


def _table_problem(table: TableDescription) -> str | None:
    if not table.is_transactional:
        return "has an engine without transactions"
    if table.is_system_versioned:
        return "is system-versioned, so its history would keep the originals"
    if table.is_partition:
        return "is a partition. Name the table that it is part of"
    if table.is_inherited_from:
        return "is inherited from, so its key does not cover all of its rows"
    if not table.primary_key:
        return "has no primary key"
    return None


def find_masked_table(session: MaskingSession, masked: MaskedTable) -> TableDescription | None:
    """The table that a job has masked, as it is now. None if it is gone, or lacks that key or those columns."""
    for ref in session.list_tables():
        if ref.qualified_name == masked.name:
            table = describe_maskable(session, ref)
            if table.primary_key == masked.key and set(masked.columns) <= set(table.writable_columns):
                return table
    return None
