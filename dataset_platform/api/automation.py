"""Operations that only an orchestrator needs: what its sensors ask, reporting a dead run, retrying a refused file."""

from collections.abc import Callable
from pathlib import Path

from dataset_platform.alerts.sending import AlertSender
from dataset_platform.alerts.state import AlertStore, RetryStatus
from dataset_platform.catalog.status import finder
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.store.activity import activity_reader
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, list_workspaces


def upstream_status(dataset: DatasetSpec) -> UpstreamStatus:
    """How far a derived dataset has processed its inputs."""
    return UpstreamStatus(dataset, Snapshot(dataset.table_folder))


def problems_change_token(project: ProjectConfig, dataset_id: str) -> str:
    """A value that changes whenever the dataset's open problems may have. It is much cheaper than finding them."""
    return finder.problems_change_token(project, dataset_id)


def activity_readers(project: ProjectConfig) -> list[Callable[[str], str]]:
    """For each lake that the project reads, a function from a dataset's id to a text that changes with work on it."""
    return [activity_reader(source.lake) for source in (project, project.production) if source]


def has_unfinished_work(project: ProjectConfig, dataset_id: str) -> bool:
    """Whether a load or another change of the dataset is running, or has died and is not recovered yet."""
    return bool(list_workspaces(project.lake / dataset_id))


def alert_sender(project: ProjectConfig, deadline: float, retry_status: Callable[[Report], RetryStatus]) -> AlertSender:
    """A sender for one tick of a sensor. It skips a dataset whose alerts another process is sending."""
    return AlertSender(project, lock_timeout_seconds=0, deadline=deadline, retry_status=retry_status)


def has_waiting_alerts(project: ProjectConfig, dataset_id: str) -> bool:
    """Whether a report of the dataset has yet to be read for alerts, or a message has yet to be sent."""
    store = AlertStore(project.lake / dataset_id)
    return store.has_reports() and (store.has_work() or bool(store.read_state().waiting_recipients()))


def record_failed_run(project: ProjectConfig, report: Report) -> None:
    """Save the report of a run that failed before its load could write one. The dataset's YAML may be invalid."""
    table_folder = project.lake / report.dataset
    store = ReportStore(table_folder)
    workspace = Workspace(table_folder, report.id)
    try:
        workspace.open(report.to_bytes())
        store.save(report, workspace)
    finally:
        workspace.release()
    store.mark_published(report.id)  # the orchestrator shows the run itself


def restore_refused_files(dataset: DatasetSpec) -> list[str]:
    """Move the files that the shrink guard refused last from rejected/ back into the dropzone. Returns their names.

    Nobody can do that by hand, since the sensor would take the files before a forced run could.
    """
    load_id = _latest_open_refusal(dataset)
    if load_id is None:
        return []
    restored = []
    for report_path in sorted((dataset.archive / "rejected").glob(f"*{REPORT_SUFFIX}")):
        rejected = report_path.with_name(report_path.name.removesuffix(REPORT_SUFFIX))
        name = _original_name(report_path, load_id)
        if name and rejected.is_file() and not (dataset.archive / name).exists():
            rejected.rename(dataset.archive / name)
            report_path.unlink()
            restored.append(name)
    return restored


def _latest_open_refusal(dataset: DatasetSpec) -> str | None:
    """The id of the latest load that the guard refused, unless its files were dismissed or superseded since."""
    store = ReportStore(dataset.table_folder)
    rejections = [problem for problem in finder.dataset_problems(dataset) if problem.kind == "rejected_file"]
    for problem in sorted(rejections, key=lambda problem: problem.report or "", reverse=True):
        report = store.report(problem.report) if problem.report else None
        if report is None:
            continue
        for file in report.rejected_files:
            if file.name == problem.subject and any(error.kind == "shrink" for error in file.errors):
                return report.id
    return None


def _original_name(report_path: Path, load_id: str) -> str | None:
    """The name under which a rejected file came, if that load rejected it. In rejected/ it may have another."""
    try:
        report = Report.model_validate_json(report_path.read_bytes())
    except ValueError:  # a delivered file may have a name like that of a report
        return None
    return Path(report.files[0].name).name if report.id == load_id and report.files else None
