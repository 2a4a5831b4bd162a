"""How a load is forced from the launchpad: the advice for its user, and confirming a load that shrinks the table."""

from pathlib import Path

from dataset_platform.catalog.status.finder import dataset_problems
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import AdviceWording, ConfigError
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore

_LAUNCHPAD_WORDING: AdviceWording = {
    "force": "run it from the asset's launchpad with force: true",
    "full": "run it from the asset's launchpad with full: true",
}


def use_launchpad_advice(report: Report) -> None:
    """Word the advice of a run's errors for the launchpad.

    A rejected file keeps the command line's advice: it has left the dropzone, so only `dsp load` can force it.
    """
    for message in (*report.errors, *report.notes):
        message.reword(_LAUNCHPAD_WORDING)


def is_confirmed(dataset: DatasetSpec, *, force: bool, confirm: str) -> bool:
    """Whether the run may shrink the table. A wrong or incomplete confirmation raises ConfigError."""
    if confirm and confirm != dataset.id:
        raise ConfigError(f"To confirm, set confirm: {dataset.id}. Nothing was loaded.")
    if confirm and not force:
        raise ConfigError("confirm needs force: true. Nothing was loaded.")
    return bool(confirm)


def shrink_refusal(dataset: DatasetSpec, file_name: str, message: Message) -> str:
    """The guard's message, with advice for someone who has the launchpad and no terminal."""
    return (
        f"{file_name}: {message.reason}. If that is right, open the asset's launchpad and run it with "
        f"force: true and confirm: {dataset.id}. To allow it always, set load.allow_shrink: true."
    )


def restore_refused_files(dataset: DatasetSpec) -> list[str]:
    """Move the files that the shrink guard refused last from rejected/ back into the dropzone. Returns their names.

    Nobody can do that by hand, since the sensor would take the files before a forced run could.
    """
    load_id = _latest_open_refusal(dataset)
    if load_id is None:
        return []
    restored = []
    for report_path in sorted((dataset.dropzone / "rejected").glob(f"*{REPORT_SUFFIX}")):
        rejected = report_path.with_name(report_path.name.removesuffix(REPORT_SUFFIX))
        name = _original_name(report_path, load_id)
        if name and rejected.is_file() and not (dataset.dropzone / name).exists():
            rejected.rename(dataset.dropzone / name)
            report_path.unlink()
            restored.append(name)
    return restored


def _latest_open_refusal(dataset: DatasetSpec) -> str | None:
    """The id of the latest load that the guard refused, unless its files were dismissed or superseded since."""
    store = ReportStore(dataset.table_folder)
    rejections = [problem for problem in dataset_problems(dataset) if problem.kind == "rejected_file"]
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
