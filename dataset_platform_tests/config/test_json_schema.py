import json
import os

import jsonschema
import pytest
import yaml

from dataset_platform.config.json_schema import write_schemas
from dataset_platform_tests.projects import REPOSITORY

EXAMPLE = REPOSITORY / "example"


def schema(name):
    return json.loads((EXAMPLE / "schemas" / f"{name}.json").read_text())


def test_the_examples_schemas_are_current(tmp_path):
    if os.environ.get("UPDATE_DOCS"):
        write_schemas(EXAMPLE)
    for path in write_schemas(tmp_path):
        assert json.loads(path.read_text()) == schema(path.stem), "Run this test with UPDATE_DOCS=1"


@pytest.mark.slow
def test_an_editor_accepts_what_we_accept():
    jsonschema.validate(yaml.safe_load((EXAMPLE / "platform.yaml").read_text()), schema("platform"))
    texts = [path.read_text() for path in EXAMPLE.glob("datasets/*/*.yaml")]
    for text in [*texts, "", "load: {key: id}\ncolumns: {n: {default: 0}, id: }"]:
        jsonschema.validate(yaml.safe_load(text), schema("dataset"))


@pytest.mark.parametrize("text", ["load: {mode: apend}", "nme: x", "columns: {n: {type: lnog}}"])
def test_an_editor_marks_a_typo(text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(text), schema("dataset"))
