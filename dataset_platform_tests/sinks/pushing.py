from dataset_platform.catalog.status.sinks import sink_problems
from dataset_platform.config.project import ProjectConfig
from dataset_platform.store.snapshot import Snapshot

"""A dataset with the sink `s`, which writes to table `t` of connection `c`."""

UPSERT = {"load": {"key": "id"}}
REPLACE = {"load": {"mode": "replace"}}


def declare(project, mode="replace", dataset=None, **sink):
    project.declare(sinks={"s": {"connection": "c", "table": "t", "mode": mode, **sink}}, **dataset or {})


def allow_overwrite(project, database):
    project.connect(type="sql", url=database.url, retries=0, allow_overwrite=True)


def pushes(project, status="success", **options):
    report = project.dataset.push("s", **options)
    assert report.status == status, [message.message for message in (*report.errors, *report.notes)]
    return report


def fails(project, **options) -> str:
    (error,) = pushes(project, "failure", **options).errors
    assert "unexpected" not in error.message.lower(), error.message
    return error.message


def rows(database, columns="*"):
    return database.run(f"select {columns} from t order by 1")


def notes(report) -> str:
    return " ".join(note.message for note in report.notes)


def problems(project) -> list[str]:
    """The open problems of the dataset's sinks, in short."""
    dataset = ProjectConfig(project.root).dataset(project.id)
    kinds = {"stale_sink": "stale", "unfinished_erasure": "erasure"}
    found = sink_problems(dataset, Snapshot(dataset.table_folder))
    failed = ["failed" for problem in project.dataset.status() if problem.kind == "failed_push"]
    return ["behind" if problem.is_pending else kinds[problem.kind] for problem in found] + failed
