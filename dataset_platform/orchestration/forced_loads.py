"""The launchpad's way past the guard against shrinking: `force`, confirmed with the dataset's id."""

from pathlib import Path

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore


def is_confirmed(dataset: DatasetSpec, force: bool, confirm: str) -> bool:
    """Raises ConfigError for a confirmation that does not fit, so that no run seems to have been forced in vain."""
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
    """Moves the delivery that the guard refused last from rejected/ back into the dropzone, and names its files.

    Nobody can do that by hand, since the sensor would take the files before a forced run could.
    """
    load_id = _latest_open_refusal(dataset)
    restored = []
    for report_path in sorted((dataset.dropzone / "rejected").glob(f"*{REPORT_SUFFIX}")) if load_id else ():
        rejected = report_path.with_name(report_path.name.removesuffix(REPORT_SUFFIX))
        name = _original_name(report_path, load_id)
        if name and rejected.is_file() and not (dataset.dropzone / name).exists():
            rejected.rename(dataset.dropzone / name)
            report_path.unlink()
            restored.append(name)
    return restored


def _latest_open_refusal(dataset: DatasetSpec) -> str | None:
    """Id of the load. A file that was dismissed or superseded since must not come back."""
    from dataset_platform.catalog.status.finder import dataset_problems

    history = ReportStore(dataset.table_folder)
    problems = dataset_problems(dataset)
    rejections = [(each.report, each.subject) for each in problems if each.kind == "rejected_file" and each.report]
    for load_id, name in sorted(rejections, reverse=True):
        report = history.report(load_id)
        for file in report.rejected_files if report else ():
            if file.name == name and any(error.kind == "shrink" for error in file.errors):
                return load_id
    return None


def _original_name(report_path: Path, load_id: str | None) -> str | None:
    """The name under which a rejected file came, if that load rejected it. In rejected/ it may have got another."""
    try:
        report = Report.model_validate_json(report_path.read_bytes())
    except ValueError:  # a delivered file may have a name like that of a report
        return None
    return Path(report.files[0].name).name if report.id == load_id and report.files else None
