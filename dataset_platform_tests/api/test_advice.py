"""Each front end words a refusal's advice for its own user."""

import pytest
from deltalake import DeltaTable

from dataset_platform import open_project
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.loading import preview
from dataset_platform_tests.server.clients import client_of, new_key, upload

UNMAPPED = "other\n1\n"


@pytest.fixture
def strict(project):
    project.declare(columns={"id": {"type": "long", "nullable": False}})
    return project


def test_the_command_line_names_its_option(strict):
    assert "--map HEADER=COLUMN" in strict.dsp("load", "d", strict.write("a.csv", UNMAPPED), status=1)


def test_python_names_its_argument_in_a_report_and_in_a_preview(strict):
    previewed = strict.dataset.preview(strict.write("a.csv", UNMAPPED)).files[0].errors[0].message
    for message in (strict.refuses(UNMAPPED), previewed):
        assert "pass mapping=" in message and "--map" not in message


def test_python_names_its_argument_in_an_exception(strict, monkeypatch):
    def refuse(*_):
        raise PlatformError("The cursor changed.", advice=[Advice("full", "To start over")])

    monkeypatch.setattr(preview, "preview", refuse)
    with pytest.raises(PlatformError, match="To start over, pass full=True"):
        strict.dataset.preview()


@pytest.mark.parametrize("route", ["uploads", "preview"])
@pytest.mark.parametrize("scopes", [["upload"], ["upload", "read"]])
def test_http_names_its_parameter(strict, route, scopes):
    response = upload(client_of(strict, new_key(strict, *scopes)), UNMAPPED, route)
    (error,) = response.json()["files"][0]["errors"]
    assert "add map=HEADER=COLUMN" in error["message"] and "--map" not in error["message"]


@pytest.fixture
def changed_by_another_tool(project):
    project.loads("id\n1\n2\n")
    DeltaTable(project.table).delete("id = 1")
    return project


def test_the_command_line_and_python_each_name_their_own_operation(changed_by_another_tool):
    project = changed_by_another_tool
    file = project.write("b.csv", "id\n3\n")
    assert "To keep the change, run dsp accept d." in project.dsp("load", "d", file, status=1)
    (error,) = project.dataset.load(file).errors
    assert "To keep the change, call the dataset's accept()." in error.message and "dsp" not in error.message


def test_an_uploader_is_told_of_no_operation(changed_by_another_tool):
    project = changed_by_another_tool
    (error,) = upload(client_of(project, new_key(project, "upload")), "id\n3\n").json()["errors"]
    assert error["message"].endswith("no longer matches what was loaded. Nothing was loaded.")


def test_python_keeps_a_command_that_it_has_no_call_for(tmp_path):
    with pytest.raises(PlatformError, match=r"pass its folder to open_project\(\)\. To create one, run dsp init DIR"):
        open_project(tmp_path / "missing")
