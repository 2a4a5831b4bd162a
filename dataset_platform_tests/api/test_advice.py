"""Each front end words a refusal's advice for its own user."""

import pytest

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
