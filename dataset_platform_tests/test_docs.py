import json
import os
import re
import textwrap
import tomllib
import typing

import pytest
import yaml
from typer.main import get_command

from dataset_platform import open_project
from dataset_platform.cli.main import app
from dataset_platform.config import json_schema  # noqa: F401 (it imports every section)
from dataset_platform.config.models.base import Section, key_descriptions
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GrantsConfig
from dataset_platform.config.models.platform import PlatformConfig
from dataset_platform_tests.projects import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]

# A key that several sections inherit is explained in the first of these tables that has it. The others link there.
SHARED_KEY_TABLES = {
    "SqlConnection": "databases",
    "SqlSource": "databases",
    "SftpConnection": "SFTP",
    "S3Connection": "S3",
    "SalesforceSource": "Salesforce",
    "QuerySource": "queries",
    "DerivedInput": "a query's inputs",
    "Grant": "grants",
}


def choices(annotation) -> list[str]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for argument in typing.get_args(annotation) for choice in choices(argument)]


def inherited(model, name) -> bool:
    return name not in model.__annotations__


def sections() -> dict:
    """Those that a YAML file can hold, by name."""
    files = (DatasetConfig, PlatformConfig, GrantsConfig)
    return {model.__name__: model for file in files for _, model in places(file)}


def leaf_models(base) -> set:
    return {leaf for model in base.__subclasses__() for leaf in leaf_models(model) or {model}}


def key_rows(model) -> dict[str, str]:
    """The table row of each key. A `type` with one value gets none, since the table's header names it."""
    rows = {}
    for name, field in sorted(model.model_fields.items(), key=lambda item: inherited(model, item[0])):
        key = field.alias or name
        values = choices(field.annotation)
        if key not in model.yaml_keys() or (key == "type" and len(values) == 1):
            continue
        meaning = " ".join(key_descriptions(model)[key].split())
        default = field.default if isinstance(field.default, str | int | float) and field.default != "" else None
        if values:
            listed = [f"`{value}` (default)" if value == default else f"`{value}`" for value in values]
            meaning += f" Values: {', '.join(listed)}."
        if default is not None and default not in values:
            meaning += f" Default: `{default if isinstance(default, str) else json.dumps(default)}`."
        rows[key] = f"| `{key}` | {meaning} |"
    return rows


def link_to_table(name: str) -> str:
    marker = f"<!-- keys: {name} -->"
    page = next(page for page in PAGES if marker in page.read_text())
    return f"{page.name}#{anchors(page.read_text().partition(marker)[0])[-1]}"


def table_of_keys(found: re.Match) -> str:
    model = sections()[found[1]]
    rows = key_rows(model)
    links = []
    for home, title in SHARED_KEY_TABLES.items():
        if home == found[1]:
            break
        shared = [key for key, row in key_rows(sections()[home]).items() if rows.get(key) == row]
        shared = [key for key in shared if key in model.model_fields and inherited(model, key)]
        if shared:
            links.append(f"{', '.join(f'`{key}`' for key in shared)} as for [{title}]({link_to_table(home)})")
        rows = {key: row for key, row in rows.items() if key not in shared}
    kinds = choices(model.yaml_keys().get("type"))
    header = f"| Key of type `{kinds[0]}` | Meaning |" if len(kinds) == 1 else "| Key | Meaning |"
    footer = ["", f"Also {'; '.join(links)}."] if links else []
    return "\n".join([f"<!-- keys: {found[1]} -->", header, "|---|---|", *rows.values(), *footer, "<!-- end -->"])


@pytest.mark.slow
def test_the_docs_list_every_key_as_the_models_have_it():
    for page in PAGES:
        current = re.sub(r"<!-- keys: (\w+) -->.*?<!-- end -->", table_of_keys, page.read_text(), flags=re.S)
        if os.environ.get("UPDATE_DOCS"):
            page.write_text(current)
        assert page.read_text() == current, "Run: UPDATE_DOCS=1 uv run pytest -k docs"
    assert {name for page in PAGES for name in re.findall(r"<!-- keys: (\w+)", page.read_text())} == sections().keys()


def anchors(text: str) -> list[str]:
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.S), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def places(annotation, path=""):
    """Each section within an annotation, with the path that leads to it in the YAML."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, Section):
        yield path, annotation
        for key, inner in annotation.yaml_keys().items():
            if key != "defaults":
                yield from places(inner, f"{path}.{key}".lstrip("."))
    for argument in arguments:
        yield from places(argument, path + {dict: ".*", tuple: "[]", list: "[]"}.get(origin, ""))


def index_row(paths: list[str], model) -> str:
    kinds = choices(model.yaml_keys().get("type"))
    place = ", ".join(f"`{path}`" if path else "The top level" for path in paths)
    if len(kinds) == 1:
        place += f" of type `{kinds[0]}`"
    keys = ", ".join(f"`{key}`" for key in sorted(model.yaml_keys()) if key != "type" or len(kinds) != 1)
    return f"| [{place}]({link_to_table(model.__name__)}) | {keys} |"


def test_the_docs_list_every_key_in_one_index():
    files = {"A dataset": DatasetConfig, "platform.yaml": PlatformConfig, "grants.yaml": GrantsConfig}
    page = REPOSITORY / "docs/keys.md"
    current = page.read_text().partition("\n## ")[0]
    for title, model in files.items():
        paths = {}
        for path, section in dict.fromkeys(places(model)):
            paths.setdefault(section, []).append(path)
        rows = [index_row(paths[section], section) for section in paths]
        current += "\n".join([f"\n## {title}\n", "| Under | Keys |", "|---|---|", *rows, ""])
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(current)
    assert page.read_text() == current, "Run: UPDATE_DOCS=1 uv run pytest -k docs_list"
    assert leaf_models(Section) <= set(sections().values())


def test_the_yaml_in_the_docs_is_valid(project):
    with_own_project = ("tutorial.md", "environments.md")  # test_tutorial.py and api/test_environments.py run them
    pages = [page for page in PAGES if page.name not in with_own_project]
    examples = [text for page in pages for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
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
            assert anchor in anchors(target.read_text())


def test_the_readme_leads_to_every_page():
    manual = (REPOSITORY / "README.md").read_text().partition("## Manual")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)", manual)) == {page.name for page in REPOSITORY.glob("docs/*.md")}


def commands(command, *path) -> dict[str, set[str]]:
    if hasattr(command, "commands"):
        return {k: v for name, inner in command.commands.items() for k, v in commands(inner, *path, name).items()}
    options = {name for parameter in command.params for name in parameter.opts if name.startswith("--")}
    return {" ".join(path): options - {"--json", "--yes"}}


def test_the_page_of_commands_has_every_command_with_its_options():
    page = (REPOSITORY / "docs/commands.md").read_text().partition("## Python")[0]
    rows = re.findall(r"^\| `([a-z]+(?: [a-z]+)?)(.*)", page, re.M)
    assert {name: set(re.findall(r"--[a-z-]+", rest)) for name, rest in rows} == commands(get_command(app))


def test_the_architecture_has_the_packages_in_the_order_of_their_layers():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    table = (REPOSITORY / "docs/architecture.md").read_text().partition("\n## Packages")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.M) == contracts[0]["layers"][::-1]


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_the_modules_and_classes_that_a_page_for_developers_names_exist(name):
    package, text = REPOSITORY / "dataset_platform", (REPOSITORY / "docs" / name).read_text()
    paths = re.findall(r"`(?!dataset_platform)([a-z]\w+/[\w/]*(?:\.py)?)`", text.partition("\n## Stored format")[0])
    assert paths and [path for path in paths if not (package / path).exists()] == []
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    names = re.findall(r"`([A-Z]\w+)`", text)
    assert names and [name for name in names if not re.search(rf"\b{name}\b", source)] == []


def test_the_example_modules_for_extending_import():
    examples = re.findall(r"```python\n( +# \S+\.py\n.*?)```", (REPOSITORY / "docs/extending.md").read_text(), re.S)
    for example in examples:
        exec(textwrap.dedent(example), {})
    assert len(examples) == 3
