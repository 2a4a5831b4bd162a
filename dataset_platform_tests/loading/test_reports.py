"""What the report of a load says."""

import getpass

import pytest

from dataset_platform import ConfigError
from dataset_platform.loading import conformed_rows, file_loader


def test_a_report_tells_who_what_when_and_how(project):
    project.declare(columns={"id": {"type": "long"}, "note": {}})
    report = project.load({"a.csv": "id,n\n1,5\n2,6\n", "b.csv": "id,n,x\n3.5,7,y\n"}, backup=True)
    assert report == next(project.dataset.history())
    assert (report.started_by.kind, report.started_by.name) == ("python", getpass.getuser())
    assert report.started_at < report.finished_at
    assert (report.mode, report.config["load"]["mode"], report.config["load"]["backup"]) == ("append", "append", True)
    assert [(s.name, s.rows, s.columns) for s in report.steps] == [("read", 3, 3), ("conform", 2, 2), ("write", 2, 3)]
    good, bad = report.files
    assert (good.status, good.batch, good.extra_columns, good.missing_columns) == ("loaded", 1, ["n"], ["note"])
    assert (bad.status, bad.batch, bad.extra_columns) == ("rejected", None, ["x"])
    assert [(error.line, error.column, error.value) for error in bad.errors] == [(2, "id", "3.5")]


def test_errors_are_counted_and_only_the_first_are_listed(project):
    project.declare(columns={"id": {"type": "long"}})
    errors = project.load("id,v\n" + "x,y\n" * 1000).files[0].errors
    assert (len(errors), sum(error.count for error in errors)) == (20, 1000)


def test_every_load_has_a_report_newest_first(project):
    project.loads("id\n1\n")
    project.load("id\none\n")
    project.refresh()
    assert [report.status for report in project.dataset.history()] == ["success", "failure", "success"]


def test_an_internal_error_is_reported_and_keeps_its_text_out_of_dagster(project, monkeypatch):
    def broken(*_):
        raise RuntimeError("the value 4111")

    monkeypatch.setattr(file_loader, "evolve_schema", broken)
    path = project.drop("a.csv", "id\n1\n")
    (error,) = project.refresh().errors
    assert ("4111" in error.message, "4111" in error.without_values) == (True, False)
    assert path.exists()


def test_an_internal_error_names_the_file_that_was_being_read(project, monkeypatch):
    def conformer(parsed, target, real=conformed_rows.FileConformer):
        return real(parsed, target) if parsed.headers == ["id"] else 1 / 0

    monkeypatch.setattr(conformed_rows, "FileConformer", conformer)
    project.drop("a.csv", "id\n2\n")
    project.drop("b.csv", "id,odd\n1,x\n")
    files = project.refresh().files
    assert [(file.status, len(file.errors)) for file in files] == [("not_loaded", 0), ("not_loaded", 1)]
    assert "b.csv: was being loaded" in files[1].errors[0].message


def test_a_file_that_is_not_there_is_a_usage_error_and_loads_nothing(project):
    with pytest.raises(ConfigError, match=r"nothing\.csv"):
        project.dataset.load(project.write("a.csv", "id\n1\n"), project.root / "nothing.csv")
    assert not project.table.exists()
