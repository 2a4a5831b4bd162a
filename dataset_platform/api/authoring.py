"""Writing a project's YAML (new projects, datasets, tags and grants), and planning what a change of it would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from dataset_platform.api.caller import Caller
from dataset_platform.authoring import from_data, grants, tagging
from dataset_platform.authoring.github_files import WORKFLOW, github_files, path_in_repository
from dataset_platform.authoring.new_dataset import NewDataset as NewDataset
from dataset_platform.authoring.new_dataset import check_id_available, write_datasets
from dataset_platform.config import json_schema
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import PLATFORM_FILE, DatasetSpec, ProjectConfig
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError
from dataset_platform.planning.plan import Plan, split_invalid, with_row_counts
from dataset_platform.privacy.tags.classification import classified_table, personal_columns
from dataset_platform.privacy.tags.detection import TagSuggestion
from dataset_platform.sources.connectors import DiscoveredObject, discover_objects
from dataset_platform.sources.files.source_file import named_file
from dataset_platform.store.snapshot import table_to_read

_TEMPLATE_FILES = {
    "platform.yaml": "platform.yaml",
    "datasets/orders.yaml": "datasets/orders.yaml",
    "workspace.yaml": "workspace.yaml",
    "dagster.yaml": "dagster.yaml",
    ".gitignore": "gitignore",
    ".vscode/settings.json": "vscode/settings.json",
}
"""Each file of a new project, with its path in the package's template/ folder."""


def init_project(folder: Path, package: str | None = None) -> tuple[list[str], list[str]]:
    """Create a project. Returns the files that existed and were kept, and the steps left to do for GitHub.

    `package` is where the GitHub workflow installs Dataset Platform from.
    """
    if (folder / PLATFORM_FILE).exists():
        raise ConfigError(f"{folder} is a project already.")
    template = files("dataset_platform") / "template"
    contents = {name: (template / source).read_bytes() for name, source in _TEMPLATE_FILES.items()}
    contents |= github_files(folder, package)
    kept = [name for name in contents if (folder / name).exists()]
    for name, content in contents.items():
        if name not in kept:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    (folder / "dropzones" / "orders").mkdir(parents=True, exist_ok=True)
    (folder / "dropzones" / "orders" / ".gitkeep").touch()
    write_schemas(folder)

    steps = []
    if package is None and WORKFLOW not in kept:
        steps.append(f"For plans on pull requests, set DSP_PACKAGE in {folder / WORKFLOW}")
    if path_in_repository(folder) != ".":
        github = folder / ".github"
        steps.append(f"GitHub reads only the .github at the top of a repository: move the files of {github} there.")
    return kept, steps


def write_schemas(root: Path) -> list[Path]:
    """Write the JSON Schemas that editors check the YAML with, and return their paths."""
    return json_schema.write_schemas(root)


def create_dropzones(project: ProjectConfig) -> None:
    """Create the dropzone of every valid dataset that takes files."""
    for dataset in project.datasets()[0]:
        if dataset.config.takes_files:
            dataset.dropzone.mkdir(parents=True, exist_ok=True)


def discover(
    project: ProjectConfig, caller: Caller, connection: str, inside: str | None
) -> list[tuple[DiscoveredObject, list[str] | None]]:
    """Test a connection, and list what it has at its top level or `inside` a folder, schema, company or endpoint.

    A database's tables come with the ids of the datasets that pull them, and all else with None.
    """
    context = connection_context(project, connection)
    caller.progress(f"Connecting to {connection}")
    objects = discover_objects(context, inside)
    if not isinstance(context.connection, SqlConnection):
        return [(found, None) for found in objects]
    from dataset_platform.authoring.from_database import dataset_ids_by_table
    from dataset_platform.db.engine import open_for_reading

    with context.redacting_errors(), open_for_reading(context) as engine:
        ids = dataset_ids_by_table(project, context, engine.list_tables())
    return [(found, ids.get(found.name, [])) for found in objects]


def add_from_connection(
    project: ProjectConfig,
    caller: Caller,
    connection: str,
    names: Sequence[str],
    *,
    space: str | None,
    excluded: Sequence[str] = (),
    with_views: bool = False,
    with_cdc: bool = False,
) -> tuple[list[NewDataset], list[str]]:
    """Write the YAML of one dataset for each name that `discover` lists. For a database, a name may be a pattern.

    Also returns notes on what the patterns left out.
    """
    notes: list[str] = []
    if isinstance(project.connection(connection), SqlConnection):
        from dataset_platform.authoring.from_database import TableChoice, datasets_from_database

        choice = TableChoice(names, excluded, with_views, with_cdc)
        datasets, notes = datasets_from_database(project, connection, choice, space, caller.progress)
    elif excluded or with_views or with_cdc:
        raise ConfigError(f"--exclude, --views and --cdc go with a database, and {connection} is not one.")
    else:
        datasets = from_data.datasets_from_connection(project, connection, names, space)
    write_datasets(datasets, project)
    return datasets, notes


def add_from_sample(
    project: ProjectConfig,
    caller: Caller,
    dataset_id: str,
    sample: Path,
    *,
    space: str | None,
    format_settings: Mapping[str, Any],
    all_sheets: bool = False,
    table: str | None = None,
) -> list[NewDataset]:
    """Write a dataset's YAML from a data file, or from the CREATE TABLE statement of `table` in a .sql file."""
    named_file(sample)  # raises unless it is a readable file
    dataset = NewDataset(dataset_id, space)
    datasets = []
    if sample.suffix.lower() in (".sql", ".ddl"):
        from dataset_platform.authoring.from_sql import dataset_from_sql  # imports sqlglot

        check_id_available(dataset, project)
        dataset_from_sql(dataset, sample, table, format_settings.get("encoding", "utf-8"))
        tagging.tag_new_dataset(dataset, dataset.config(project))
        datasets.append(dataset)
    else:
        by_sheet = {"": dataset}
        if all_sheets:
            by_sheet = from_data.datasets_per_sheet(project, dataset, sample, format_settings)
        for sheet, sheet_dataset in by_sheet.items():
            settings = {**format_settings, "sheet": sheet} if sheet else format_settings
            datasets.append(from_data.dataset_from_sample(project, sheet_dataset, sample, settings, caller.progress))
    write_datasets(datasets, project)
    return datasets


@dataclass(frozen=True)
class TaggingResult:
    """What `tag` suggested and changed, and how the dataset's columns are classified afterwards."""

    suggestions: list[TagSuggestion]
    changes: list[tuple[str, str]]
    """The column and the tag of each tag that was written or removed."""
    personal_columns: list[str]
    unclassified_columns: list[str]
    used_names_only: bool
    """Whether tags were suggested without any values to look at, because nothing is loaded yet."""


def tag(dataset: DatasetSpec, selection: Sequence[str], action: Literal["suggest", "write", "remove"]) -> TaggingResult:
    """Suggest, write or remove column tags. `selection` has COLUMN, COLUMN=TAG, `all` or `unclassified`."""
    config = dataset.config
    snapshot = table_to_read(dataset)
    columns = list(dict.fromkeys([*snapshot.columns, *config.columns]))
    unclassified = classified_table(dataset, snapshot).unclassified
    choices = tagging.parse_tag_choices(selection or columns, columns, unclassified)
    named_tags = [(column, tag_name) for column, tag_name in choices if tag_name]
    if named_tags and action == "suggest":
        raise ConfigError("COLUMN=TAG goes with --write or --remove.")

    suggestions = []
    if action == "remove":
        new_tags = tagging.tags_after_removing(config, choices)
    else:
        all_suggestions = tagging.suggestions_for(dataset, snapshot)
        suggestions = [suggestion for suggestion in all_suggestions if (suggestion.column, None) in choices]
        suggested_tags = [(suggestion.column, suggestion.tag) for suggestion in suggestions]
        new_tags = tagging.tags_after_adding(config, [*suggested_tags, *named_tags]) if action == "write" else {}
    if new_tags:
        tagging.write_tags(dataset, new_tags)
        dataset = dataset.project.reopened().dataset(dataset.id)
        unclassified = classified_table(dataset, snapshot).unclassified

    changes = []
    for column, tags in new_tags.items():
        changed_tags = set(tags) ^ set(tagging.tags_of(config, column))
        changes += [(column, tag_name) for tag_name in sorted(changed_tags)]
    personal = personal_columns(dataset)
    return TaggingResult(
        suggestions=suggestions,
        changes=changes,
        personal_columns=[column for column in columns if column in personal],
        unclassified_columns=unclassified,
        used_names_only=snapshot.version < 0 and action != "remove" and not named_tags,
    )


def request_grant(
    project: ProjectConfig, space: str, kind: Literal["dataset", "connection"], name: str, *, reason: str, by: str
) -> dict[str, str] | None:
    """Add a space's grant for a dataset or connection to grants.yaml. Returns the entry, or None if it exists."""
    return _add_grant(project, "grants", grants.grant_entry(project, space, kind, name), reason, by)


def request_sink_grant(
    project: ProjectConfig, dataset_id: str, connection: str, *, reason: str, by: str
) -> dict[str, str] | None:
    """Let a dataset's sinks write to a connection, in grants.yaml. Returns the entry, or None if it exists."""
    return _add_grant(project, "sinks", grants.sink_entry(project, dataset_id, connection), reason, by)


def _add_grant(
    project: ProjectConfig, section: str, entry: dict[str, str] | None, reason: str, by: str
) -> dict[str, str] | None:
    if entry:
        entry |= {"reason": reason, "requested_by": by, "requested_on": date.today().isoformat()}
        grants.add_entry(project, section, entry)
    return entry


def plan(project: ProjectConfig, caller: Caller, base: str | None = None, *, count_rows: bool = False) -> Plan:
    """What the YAML would do to the stored tables, or how it differs from the git ref `base`. Changes nothing.

    With `count_rows`, a plan against `base` also reads the tables, to count the rows that change.
    """
    split_invalid(project)  # raises InvalidConfig for a mistake that leaves nothing to plan
    if base is None:
        from dataset_platform.planning.against_tables import plan_against_tables

        return plan_against_tables(project, caller.progress)
    from dataset_platform.planning.against_ref import plan_against_ref

    against_ref = plan_against_ref(project, base)
    if not count_rows:
        return against_ref
    # A development table may have the change already, and would hide what a merge does.
    return with_row_counts(against_ref, plan(project.production or project, caller))
