"""The entry point of a load: it picks the source, writes its deliveries, commits, and archives the watched files."""

from collections.abc import Sequence

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries import row_deliveries
from dataset_platform.loading.deliveries.files import FileDeliveries
from dataset_platform.loading.delivery import DeliverySource, FileItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.finish import final_report
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode, overwrites_beyond_config
from dataset_platform.loading.transaction import Transaction
from dataset_platform.loading.write import write_deliveries
from dataset_platform.sources.files.source_file import SourceFile, named_file
from dataset_platform.store.audit import audit_event
from dataset_platform.store.backups import add_backup, new_backup_metadata
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import FileReport, Message, Report, Step
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import short_list


def load(dataset: DatasetSpec, request: LoadRequest) -> Report:
    """Load the request's files, or else what is new in the dataset's source.

    Failures come back in the report. Only a wrong request raises, and an interruption once it has been reported.
    """
    is_audited = request.audited or overwrites_beyond_config(dataset, request)
    dataset = in_requested_mode(dataset, request)
    if not request.started_by.dagster_run:  # nobody sees a Dagster run's exception later, so it gets a report instead
        check_request(dataset, request)
    named_files = None if request.files is None else [named_file(path) for path in request.files]
    transaction = Transaction(dataset.table_folder, _new_report(dataset, request, named_files), request.progress)

    def attempt() -> None:
        _attempt(transaction, dataset, request, named_files)

    with log.step("load", dataset=dataset.id, mode=dataset.config.mode, source=dataset.config.source.type):
        if not is_audited:
            return transaction.run(attempt)
        event = audit_event(
            "overwrite",
            dataset.id,
            request.started_by,
            mode=dataset.config.mode if request.audited else request.mode,
            full=request.full or None,
            force=request.allow_shrink or None,
        )
        return transaction.run_audited(attempt, event)


def _new_report(dataset: DatasetSpec, request: LoadRequest, named_files: Sequence[SourceFile] | None) -> Report:
    """The report of a load that has just started. It holds the config as it applies, and the options."""
    config = dataset.config
    applied = config.with_mode(config.mode).model_dump(mode="json", by_alias=True)
    applied["load"] |= {"key": config.key, "backup": request.backup or config.load.backup}
    applied["options"] = {
        "force": request.force,
        "full": request.full,
        "allow_shrink": request.allow_shrink,
        "map": dict(request.mapped),
    }
    if request.file_options:
        applied["options"]["files"] = [
            {"format": dict(options.format), "map": dict(options.mapped)} for options in request.file_options
        ]
    if request.has_cursor_range:
        applied["options"] |= {"from": request.cursor_from, "to": request.cursor_to}
    report = Report(dataset=dataset.id, started_by=request.started_by, mode=config.mode, config=applied)
    report.files = [FileReport(name=file.name, size=file.size) for file in named_files or ()]
    report.is_refresh = request.files is None and (request.connection or not config.source.connection)
    report.is_refresh &= not request.has_cursor_range  # it does not show that refreshes work, or that they fail
    return report


def _attempt(
    transaction: Transaction, dataset: DatasetSpec, request: LoadRequest, named_files: Sequence[SourceFile] | None
) -> None:
    """One attempt, on the table's latest version. The transaction repeats it if another writer commits first."""
    check_request(dataset, request)
    if production := dataset.project.production:
        from dataset_platform.loading.production import note_sources

        note_sources(dataset, production)
    pending = PendingCommit(Snapshot(dataset.table_folder), dataset.config, transaction.workspace)
    if pending.base.version < 0 and not dataset.file.exists():
        raise PlatformError(f"{dataset.id} was renamed or removed while this load was running.")
    pending.triggers_downstream = request.triggers
    pending.skipped_downstream = request.skipped_downstream
    loader = FileLoader(LoadContext(dataset, request, pending, transaction.report, transaction.workspace))
    if named_files is not None:
        _load_files(transaction, loader, named_files)
    elif dataset.config.takes_files:
        _load_watched_files(transaction, loader)
    else:
        _write_and_commit(transaction, loader, row_deliveries(loader.context))
        _release_change_log(transaction.report, dataset, pending)


def _release_change_log(report: Report, dataset: DatasetSpec, pending: PendingCommit) -> None:
    """After the commit, let the source remove the log that it no longer has to keep."""
    from dataset_platform.sources.cdc.retention import release_after_pull

    cursor = pending.ledger_state.cursor
    notes = release_after_pull(dataset, cursor.log if cursor and report.ok else None)
    report.notes += map(Message.plain, notes)


def _load_watched_files(transaction: Transaction, loader: FileLoader) -> None:
    from dataset_platform.loading.deliveries.polling import FolderPoll
    from dataset_platform.sources.files.watched_folder import open_watched_folder

    context = loader.context
    context.request.progress("Looking at the files")
    with open_watched_folder(context.dataset, context.workspace.scratch, context.request.connection) as folder:
        with log.step("find new files"):
            poll = FolderPoll(context, folder)
            files = poll.new_files()
        context.report.files = [FileReport(name=file.name, size=file.size) for file in files]
        transaction.workspace.save_running_report(context.report.to_bytes())
        items = _load_files(transaction, loader, files)
        with log.step("archive files"):
            poll.archive(items, transaction.report)


def _load_files(transaction: Transaction, loader: FileLoader, files: Sequence[SourceFile]) -> list[FileItem]:
    source = FileDeliveries(loader, files)
    _write_and_commit(transaction, loader, source)
    return source.items


def _write_and_commit(transaction: Transaction, loader: FileLoader, source: DeliverySource) -> None:
    context = loader.context
    pending = context.pending
    expired = write_deliveries(loader, source)
    _check_confirmed_limits(context, expired)
    backup = None
    wants_backup = context.request.backup or context.config.load.backup or pending.needs_backup
    if wants_backup and pending.changes_rows and pending.base.version >= 0:
        backup = _back_up(context)
    with log.step("write data files"):
        pending.finish_files()
    outcome = final_report(loader, expired, backup)
    undoable_as = None
    if pending.changes_content:
        loaded = [file.name for file in outcome.files if file.status == "loaded"]
        undoable_as = f"load {short_list(loaded, 1)}" if loaded else "change a type"
    transaction.commit(pending, outcome, undoable_as)


def _check_confirmed_limits(context: LoadContext, expired: int) -> None:
    limit = context.request.max_deleted
    files = context.report.files
    if not context.request.may_overwrite and any(file.rows.overwritten for file in files):
        raise PlatformError("The files would overwrite stored rows, which their sender may not do.")
    if limit is not None and expired + sum(file.rows.deleted for file in files) > limit:
        raise PlatformError(
            "The dataset has changed since the preview, so that more rows would be deleted than it said."
        )


def _back_up(context: LoadContext) -> Step:
    """Back up the table as it was before the load."""
    snapshot = context.pending.base
    context.request.progress("Backing up")
    name = f"before-{context.report.id}-v{snapshot.version}"
    try:
        with log.step("back up"):
            add_backup(context.pending, snapshot, name, new_backup_metadata(snapshot, str(context.request.started_by)))
    except OSError as error:
        raise PlatformError(f"The backup failed. {describe_error(error)}") from None
    context.report.backup = name
    return Step(name="backup", rows=snapshot.row_count, columns=len(snapshot.columns))
