import json
import os
import re
import typing

import pytest
import yaml

from dataset_platform import open_project
from dataset_platform.config import json_schema  # noqa: F401 (it imports every section)
from dataset_platform.config.descriptions import descriptions
from dataset_platform.config.fields import Section
from dataset_platform.config.grants import GrantsConfig
from dataset_platform_tests.projects import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def choices(annotation) -> list[str]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for argument in typing.get_args(annotation) for choice in choices(argument)]


def inherited(model, name) -> bool:
    return name not in model.__annotations__


def sections(base=Section) -> dict:
    """Those that are not only a base of others."""
    found = (sections(model) or {model.__name__: model} for model in base.__subclasses__())
    return {name: model for each in found for name, model in each.items()}


def table_of_keys(found: re.Match) -> str:
    model = sections()[found[1]]
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for name, field in sorted(model.model_fields.items(), key=lambda item: inherited(model, item[0])):
        if (field.alias or name) not in model.annotations():
            continue
        default = field.default if isinstance(field.default, str | int | float) and field.default != "" else None
        shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        values = ", ".join(f"`{choice}`" for choice in choices(field.annotation))
        meaning = " ".join(descriptions(model)[field.alias or name].split()) + (f" Values: {values}." if values else "")
        rows.append(f"| `{field.alias or name}` | {shown} | {meaning} |")
    return "\n".join([f"<!-- keys: {found[1]} -->", *rows, "<!-- end -->"])


def test_the_docs_list_every_key_as_the_models_have_it():
    for page in PAGES:
        current = re.sub(r"<!-- keys: (\w+) -->.*?<!-- end -->", table_of_keys, page.read_text(), flags=re.S)
        if os.environ.get("UPDATE_DOCS"):
            page.write_text(current)
        assert page.read_text() == current, "Run: UPDATE_DOCS=1 uv run pytest -k docs"
    assert {name for page in PAGES for name in re.findall(r"keys: (\w+)", page.read_text())} == sections().keys()


def test_the_yaml_in_the_docs_is_valid(project):
    examples = [text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    for text in [text for text in examples if text.startswith("# grants.yaml")]:
        GrantsConfig.model_validate(yaml.load(text, yaml.BaseLoader))
        examples.remove(text)
    datasets, connections = [text for text in examples if not text.startswith("# platform.yaml")], {}
    alerts, masking = {}, {}
    for text in set(examples) - set(datasets):
        project.write("platform.yaml", text)
        assert open_project(project.root).datasets()
        connections |= yaml.safe_load(text).get("connections", {})
        alerts |= yaml.safe_load(text).get("alerts", {})
        masking |= yaml.safe_load(text).get("masking", {})
    project.write("platform.yaml", yaml.safe_dump({"connections": connections, "alerts": alerts, "masking": masking}))
    for number, text in enumerate(datasets):
        named = re.match(r"# datasets/(\S+)", text)
        project.write(f"datasets/{named[1] if named else f'e{number}.yaml'}", text)
    assert len(open_project(project.root).datasets()) == len(datasets) + 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
