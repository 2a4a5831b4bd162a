"""Runs a load: finds its files or pulls its rows, applies and commits them, and puts the files away."""

from dataset_platform.config.models.source import FilesSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.deliveries.files import FileAttempt
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.outcome import conclude
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.loading.rows_attempt import rows_attempt
from dataset_platform.loading.transaction import Transaction
from dataset_platform.loading.write import Attempt
from dataset_platform.sources.files.source_file import SourceFile, named_file
from dataset_platform.store.audit import audit_event
from dataset_platform.store.backups import add_backup, new_backup_metadata
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import FileReport, Report, Step
from dataset_platform.store.snapshot import Snapshot


def load(dataset: DatasetSpec, request: LoadRequest) -> Report:
    """Failures come back in the report. Only a wrong request raises, or an interruption, once it is reported."""
    overwrites = request.full or (request.mode in ("replace", "upsert") and request.mode != dataset.config.mode)
    dataset = in_requested_mode(dataset, request)
    if not request.started_by.dagster_run:  # nobody sees a run's exception later, so it gets a report instead
        check_request(dataset, request)
    running = _Load(dataset, request)
    if not overwrites and not request.audited:
        return running.run(running.attempt)
    mode = dataset.config.mode if request.audited else request.mode
    event = audit_event(
        "overwrite",
        dataset.id,
        request.started_by,
        mode=mode,
        full=request.full or None,
        force=request.allow_shrink or None,
    )
    return running.run_audited(running.attempt, event)


class _Load(Transaction):
    def __init__(self, dataset: DatasetSpec, request: LoadRequest) -> None:
        self._dataset, self._request = dataset, request
        self._named = None if request.files is None else [named_file(path) for path in request.files]
        applied = dataset.config.with_mode(dataset.config.mode).model_dump(mode="json", by_alias=True)
        applied["load"] |= {"key": dataset.config.key, "backup": request.backup or dataset.config.load.backup}
        applied["options"] = {
            "force": request.force,
            "full": request.full,
            "allow_shrink": request.allow_shrink,
            "map": dict(request.mapped),
        }
        report = Report(dataset=dataset.id, started_by=request.started_by, mode=dataset.config.mode, config=applied)
        report.files = [FileReport(name=file.name, size=file.size) for file in self._named or ()]
        report.is_refresh = request.files is None and (request.connection or not dataset.config.source.connection)
        super().__init__(dataset.table_folder, report, request.progress)

    def attempt(self) -> None:
        dataset, request, source = self._dataset, self._request, self._dataset.config.source
        check_request(dataset, request)
        draft = PendingCommit(Snapshot(self.folder), dataset.config, self.workspace)
        if draft.base.version < 0 and not dataset.file.exists():
            raise PlatformError(f"{dataset.id} was renamed or removed while this load was running.")
        intake = FileLoader(dataset, request, draft, self.report, self.workspace)
        draft.triggers_downstream = request.triggers
        if self._named is not None:
            self._load_files(intake, self._named)
        elif isinstance(source, FilesSource):
            from dataset_platform.loading.deliveries.polling import FolderPoll
            from dataset_platform.sources.files.watched_folder import open_watched_folder

            request.progress("Looking at the files")
            with open_watched_folder(dataset, self.workspace.scratch, request.connection) as folder:
                watching = FolderPoll(intake, folder)
                attempt = self._load_files(intake, watching.new_files())
                watching.put_away(attempt, self.report)
        else:
            rows = rows_attempt(intake)
            rows.apply()
            self._commit(intake, rows)

    def _load_files(self, intake: FileLoader, files: list[SourceFile]) -> Attempt:
        self.report.files = [FileReport(name=file.name, size=file.size) for file in files]
        self.workspace.save_running_report(self.report.to_bytes())
        attempt = FileAttempt(intake)
        attempt.apply(files)
        self._commit(intake, attempt)
        return attempt

    def _commit(self, intake: FileLoader, attempt: Attempt) -> None:
        draft, report = intake.draft, self.report
        backup = self._back_up(draft) if draft.changes_rows and report.config["load"]["backup"] else None
        draft.finish_files()
        outcome = conclude(report, draft, intake.widest, attempt.expired, backup)
        names = [file.name for file in report.files if file.status == "loaded"]
        what = f"load {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}" if names else "change a type"
        self.commit(draft, outcome, what if draft.changes_content else None)

    def _back_up(self, draft: PendingCommit) -> Step | None:
        snapshot = draft.base
        if snapshot.version < 0:
            return None
        self._request.progress("Backing up")
        try:
            name = f"before-{self.report.id}-v{snapshot.version}"
            add_backup(draft, snapshot, name, new_backup_metadata(snapshot, str(self._request.started_by)))
            self.report.backup = name
        except OSError as error:
            raise PlatformError(f"The backup failed: {error.strerror}.") from None
        return Step(name="backup", rows=snapshot.row_count, columns=len(snapshot.columns))
