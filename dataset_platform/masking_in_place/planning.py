"""What masking a table does to others: foreign keys and triggers.

Which job a request starts or takes up, and all that can be refused before a row is written.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.masking import OverwriteMode, OverwriteSettings
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place import guards
from dataset_platform.masking_in_place.chunks import ChunkStore
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.session import Reference, Session, Shape, TableName
from dataset_platform.masking_in_place.table_mask import TableMask, table_mask, tags_of
from dataset_platform.sources.sql.connector import find_table
from dataset_platform.store.reports.report import Trigger


def follow_references(session: Session, masks: list[TableMask]) -> list[tuple[Shape, str]]:
    """Refuse what would break a foreign key. Returns the columns that follow by ON UPDATE CASCADE, as we leave them."""
    references, tables = session.references(), {(table.schema, table.name): table for table in session.tables()}
    masked = {(mask.shape.name, name): mask for mask in masks for name in mask.target.signatures}
    referenced = {(each.parent, name) for each in references for name in each.parent_columns}
    followers: dict[tuple[TableName, str], Shape] = {}
    for each in references:
        for own, theirs in zip(each.columns, each.parent_columns, strict=True):
            if not (parent := masked.get((each.parent, theirs))):
                continue
            child = session.shape(tables[each.child])
            reasons = {
                "without ON UPDATE CASCADE": not each.cascades,
                "and would lose its rows' link to null": parent.masker.masks[theirs].method == "null",
                "and is part of that table's primary key": own in child.key,
                "and is referred to in turn": (each.child, own) in referenced or each.child == each.parent,
            }
            if why := next((reason for reason, holds in reasons.items() if holds), None):
                place = f"{theirs} of {parent.target.shown}"
                raise ConfigError(f"{place} cannot be masked: {own} of {child.table.display_name} refers to it {why}.")
            followers[each.child, own] = child
    for each in references:
        for own in each.columns:
            if not (mask := masked.get((each.child, own))) or mask.masker.masks[own].method == "null":
                continue
            if (each.child, own) not in followers:
                raise ConfigError(
                    f"{own} of {mask.target.shown} refers to {each.parent[1]}, so it can only be masked with null, "
                    "or follow that table's column in the same job by ON UPDATE CASCADE."
                )
            mask.target.signatures.pop(own, None)
    return [(shape, name) for (_, name), shape in followers.items()]


def children_first(names: Collection[TableName], references: list[Reference]) -> list[TableName]:
    """So that a rollback, which goes backwards, brings a row back before those that refer to it."""
    children = {name: [r.child for r in references if r.parent == name and r.child != name] for name in names}
    try:
        return [name for name in TopologicalSorter(children).static_order() if name in names]
    except CycleError:
        return list(names)


def refuse_triggers(shape: Shape, setting: str) -> None:
    if shape.triggers:
        raise ConfigError(
            f"{shape.table.display_name} has the triggers {', '.join(shape.triggers)}. "
            "They may copy the originals elsewhere "
            f"or change other columns, which no rollback takes back. Disable them, or state {setting}.triggers: fire."
        )


@dataclass(frozen=True)
class MaskRequest:
    connection: str
    rule: str
    started_by: Trigger
    tables: Sequence[str] = ()
    mode: OverwriteMode | None = None
    backup: bool = True
    is_new: bool = False
    """Give up an unfinished job instead of going on with it."""
    has_moved: bool = False


@dataclass(frozen=True)
class MaskingPlan:
    job: MaskingJob
    masks: list[TableMask]
    chunk_rows: int
    is_restart: bool
    given_up: list[MaskingJob]
    text: str


def plan_masking(
    project: ProjectConfig, access: ConnectionContext[SqlConnection], session: Session, request: MaskRequest
) -> MaskingPlan:
    rule, jobs = project.masking_rule(request.rule), MaskingJobStore(project, request.connection)
    settings, setting = rule.overwrite.get(request.connection, OverwriteSettings()), _setting(request)
    earlier = jobs.all()
    unfinished = [job for job in earlier if job.state == "masking"]
    own = None if request.is_new else next((job for job in unfinished if job.rule == request.rule), None)
    names = request.tables or ([target.shown for target in own.targets] if own else settings.tables)
    if not names:
        raise ConfigError(f"Name the tables to mask, or list them under {setting}.tables.")
    if own:
        guards.check_database(access, own, has_moved=request.has_moved)
    masks = _masks(project, access, session, request, names, settings, own)
    followers = follow_references(session, masks)
    if not (masks := [mask for mask in masks if mask.target.signatures]):
        raise ConfigError(f"masking.{request.rule} masks no column of {', '.join(names)}.")
    for shape in [*(mask.shape for mask in masks), *(shape for shape, _ in followers)]:
        if settings.triggers == "refuse":
            refuse_triggers(shape, setting)
    job = MaskingJob(
        name=jobs.next_name(request.rule, request.backup),
        position=len(earlier) + 1,
        rule=request.rule,
        subset=rule.model_dump_json(include={"include", "exclude", "limit"}),
        database=guards.database_of(access),
        mode=request.mode or (own.mode if own else settings.mode),
        targets=[mask.target for mask in masks],
        created_at=datetime.now(UTC),
        started_by=request.started_by,
        has_backup=request.backup,
    )
    if job.mode == "merge" and not job.has_backup:
        raise ConfigError("Mode merge takes deleted rows from the backup. Without one, use mode update.")
    difference = own and _difference(own, job)
    if own and difference and any(ChunkStore(jobs, own, target).numbers("marks") for target in own.targets):
        raise PlatformError(f"{own.name} is unfinished, and {difference}. {_ways_out(request, own)}")
    is_restart = own is not None and not difference
    if own and is_restart:
        job = own.model_copy(update={"mode": job.mode, "database": job.database})
        masks.sort(key=lambda mask: job.targets.index(mask.target))
    given_up = [each for each in unfinished if each.rule == job.rule and each.name != job.name]
    for other in (each for each in earlier if each.name != job.name and each.shares_a_table(job.targets)):
        if other.state == "rolling_back":
            raise PlatformError(f"Finish the rollback first: dsp rollback {request.connection} {other.name}")
        if other.state == "masking" and other not in given_up:
            if not request.is_new:
                raise PlatformError(f"{other.name} is unfinished. {_ways_out(request, other)}")
            given_up.append(other)
    notes = [f"{name} of {shape.table.display_name} follows by its foreign key." for shape, name in followers]
    notes += [f"The unfinished {each.name} is given up." for each in given_up]
    return MaskingPlan(
        job, masks, settings.chunk_rows, is_restart, given_up, _text(request, job, masks, is_restart, notes)
    )


def _masks(
    project: ProjectConfig,
    access: ConnectionContext[SqlConnection],
    session: Session,
    request: MaskRequest,
    names: Sequence[str],
    settings: OverwriteSettings,
    own: MaskingJob | None,
) -> list[TableMask]:
    tables = session.tables()
    found = (guards.maskable_shape(session, find_table(access, tables, name)) for name in names)
    shapes = {shape.name: shape for shape in found}
    others = [*shapes.values(), *(session.shape(find_table(access, tables, name)) for name in settings.tables)]
    known = {target.name: target.tags for target in own.targets} if own else {}
    masks, earlier = [], MaskingJobStore(project, request.connection).all()
    for name in children_first(shapes, session.references()):
        if (tags := known.get(name)) is None:
            tags = _with_earlier(tags_of(project, request.connection, session, shapes[name]), shapes[name], earlier)
        masks.append(table_mask(project, request.rule, shapes[name], tags, others, session.dialect))
    return masks


def _with_earlier(tags: dict[str, list[str]], shape: Shape, jobs: list[MaskingJob]) -> dict[str, list[str]]:
    """Masked values no longer show what a column holds, yet its new rows hold the same."""
    targets = (target for job in jobs if job.state != "rolled_back" for target in job.targets)
    for target in (target for target in targets if target.name == shape.name):
        for name in target.signatures.keys() & target.tags.keys() & shape.columns.keys():
            tags[name] = sorted({*tags.get(name, ()), *target.tags[name]})
    return tags


def _difference(old: MaskingJob, new: MaskingJob) -> str | None:
    was, now = ({target.name: target for target in job.targets} for job in (old, new))
    if was.keys() != now.keys():
        return f"it masks {', '.join(target.shown for target in old.targets)}"
    if old.has_backup != new.has_backup:
        return f"it was started {'without' if old.has_backup else 'with'} --no-backup"
    if was != now or old.subset != new.subset:
        return "the rule, its key or the tables have changed since"
    return None


def _ways_out(request: MaskRequest, job: MaskingJob) -> str:
    back = f", take it back with dsp rollback {request.connection} {job.name}" * job.has_backup
    return f"Finish it as it began with dsp mask {request.connection} {job.rule}{back}, or give it up with --new."


def _setting(request: MaskRequest) -> str:
    return f"masking.{request.rule}.overwrite.{request.connection}"


def _text(request: MaskRequest, job: MaskingJob, masks: list[TableMask], is_restart: bool, notes: list[str]) -> str:
    start = "goes on overwriting" if is_restart else "overwrites"
    lines = [f"Rule {job.rule} {start} these columns in connection {request.connection}, in {job.mode} mode:"]
    for mask in masks:
        columns = ", ".join(f"{name} ({mask.masker.masks[name].method})" for name in mask.target.signatures)
        fired = f". Triggers fire: {', '.join(mask.shape.triggers)}" * bool(mask.shape.triggers)
        lines.append(f"  {mask.target.shown}: {columns}{fired}")
    backup = f"The originals go to {job.name}." if job.has_backup else "There is no backup: the originals are lost."
    return "\n".join([*lines, *notes, backup])
