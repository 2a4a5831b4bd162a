from contextlib import closing

import pytest
import yaml

from dataset_platform.config.project import ProjectConfig
from dataset_platform.masking_in_place import run
from dataset_platform.masking_in_place.jobs import MaskingJobStore
from dataset_platform.masking_in_place.planning import MaskRequest
from dataset_platform.store.reports.report import Trigger
from dataset_platform_tests.sources.conftest import sqlite  # noqa: F401

ANN = Trigger(kind="python", name="ann")
FIRST, SECOND = "backup-c-r-1", "backup-c-r-2"
everywhere = pytest.mark.parametrize("source", ["postgres", "mysql", "sqlite"], indirect=True)


def on(*kinds):
    return pytest.mark.parametrize("source", kinds, indirect=True)


class Source:
    """A database as connection `c`, and the rule `r` that overwrites its table `t`."""

    def __init__(self, project, server):
        self.project, self.server, self.run = project, server, server.run
        project.connect(type="sql", url=server.url, allow_overwrite=True, timeout_seconds=20)
        project.write(".env", f"KEY={'k' * 32}\n")
        self.rule(columns={"secret": "hash"})

    def rule(self, name="r", overwrite=None, **settings):
        platform = yaml.safe_load((self.project.root / "platform.yaml").read_text())
        in_place = {"c": {"tables": ["t"], "chunk_rows": 2} | (overwrite or {})}
        platform.setdefault("masking", {})[name] = {"key": "${KEY}", "overwrite": in_place, **settings}
        self.project.write("platform.yaml", yaml.safe_dump(platform))

    def fill(self, count=5):
        rows = ", ".join(f"({n}, 'original{n}', {n})" for n in range(1, count + 1))
        self.run(f"create table t (id int primary key, secret varchar(40), n int); insert into t values {rows}")
        return self.rows()

    def rows(self, query="select * from t order by 1"):
        with closing(self.server.connect()) as connection:
            (cursor := connection.cursor()).execute(query)
            return list(cursor.fetchall())

    @property
    def config(self):
        return ProjectConfig(self.project.root)

    def try_mask(self, *tables, rule="r", **options):
        return run.mask(self.config, MaskRequest("c", rule, ANN, tables, **options))

    def mask(self, *tables, **options):
        outcome = self.try_mask(*tables, **options)
        assert outcome.status == "success", outcome.errors
        return outcome

    def try_roll_back(self, name=FIRST, **options):
        return run.roll_back(self.config, "c", name, ANN, **options)

    def roll_back(self, name=FIRST, **options):
        outcome = self.try_roll_back(name, **options)
        assert outcome.status == "success", outcome.errors
        return outcome

    def backups(self):
        return {job.name: job.state for job in MaskingJobStore(self.config, "c").backups()}


@pytest.fixture
def source(request, project):
    return Source(project, request.getfixturevalue(getattr(request, "param", "sqlite")))


@pytest.fixture
def stop_at(monkeypatch):
    """Interrupts the job once, just before or after it writes a file of the lake."""

    def arrange(ending, after=False, error=KeyboardInterrupt):
        create = MaskingJobStore.create

        def stopping(jobs, path, data):
            if not path.name.endswith(ending):
                return create(jobs, path, data)
            monkeypatch.setattr(MaskingJobStore, "create", create)
            if after:
                create(jobs, path, data)
            raise error

        monkeypatch.setattr(MaskingJobStore, "create", stopping)

    return arrange


def interrupted(work, **options):
    with pytest.raises(KeyboardInterrupt):
        work(**options)
