"""The command that writes new datasets."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import progress, say, say_json
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.authoring.new_dataset import NewDataset
    from dataset_platform.config.project import ProjectConfig

_NAMES = "An id, then a data file or a .sql file with a CREATE TABLE statement. With --from, what dsp discover lists."


def add(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(metavar="ID SAMPLE | NAME...", help=_NAMES)],
    connection: Annotated[
        str | None, typer.Option("--from", metavar="CONNECTION", help="One hourly dataset for each NAME.")
    ] = None,
    space: Annotated[str | None, typer.Option(metavar="NAME", help="The folder under datasets/.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of source.format.")
    ] = None,
    all_sheets: Annotated[bool, typer.Option("--all-sheets", help="One dataset per sheet, as ID_<sheet>.")] = False,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Which of a .sql file's tables.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a new dataset's YAML from a sample, or from a connection's tables, objects or files. Loads nothing."""
    from dataset_platform.authoring import new_dataset

    project = project_of(context)
    if connection is not None:
        from dataset_platform.authoring.from_data import datasets_from_connection

        if settings or all_sheets or table:
            raise ConfigError("--set, --all-sheets and --table go with a sample, not with --from.")
        datasets = datasets_from_connection(project, connection, names, space)
    elif len(names) == 2:
        dataset = new_dataset.NewDataset(names[0], space)
        datasets = _from_sample(project, dataset, Path(names[1]), _format(settings or []), all_sheets, table)
    else:
        raise ConfigError("Use dsp add ID SAMPLE, or dsp add --from CONNECTION NAME…")
    new_dataset.write_datasets(datasets, project)
    written = [{"id": d.id, "file": project.relative_path(d.path(project)), "notes": d.notes} for d in datasets]
    if as_json:
        return say_json({"datasets": written})
    for each in datasets:
        what = "refreshed hourly" if connection else f"with {counted(len(each.settings.get('columns', ())), 'column')}"
        say("\n".join([f"Wrote {project.relative_path(each.path(project))}, {what}.", *each.notes]))
    return None


def _from_sample(
    project: ProjectConfig,
    dataset: NewDataset,
    sample: Path,
    stated: dict[str, Any],
    all_sheets: bool,
    table: str | None,
) -> list[NewDataset]:
    from dataset_platform.authoring import from_data, new_dataset
    from dataset_platform.sources.files.source_file import named_file

    named_file(sample)
    if sample.suffix.lower() in (".sql", ".ddl"):
        from dataset_platform.authoring.from_sql import dataset_from_sql
        from dataset_platform.authoring.tagging import tag_new_dataset

        new_dataset.check_id_available(dataset, project)
        dataset_from_sql(dataset, sample, table, stated.get("encoding", "utf-8"))
        tag_new_dataset(dataset, dataset.config(project))
        return [dataset]
    sheets = from_data.datasets_per_sheet(project, dataset, sample, stated) if all_sheets else {"": dataset}
    with progress() as update:
        return [
            from_data.dataset_from_sample(project, each, sample, stated | ({"sheet": sheet} if sheet else {}), update)
            for sheet, each in sheets.items()
        ]


def _format(pairs: list[str]) -> dict[str, Any]:
    from dataset_platform.config.models.source import Format
    from dataset_platform.text import did_you_mean

    settings: dict[str, Any] = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        key = key.removeprefix("source.format.")  # as messages spell it
        if not equals or key not in Format.yaml_keys():
            advice = did_you_mean(key, Format.yaml_keys())
            raise ConfigError(f"--set takes a key of source.format and its value, as in --set locale=en_GB.{advice}")
        if key == "null_values":
            settings[key] = [*settings.get(key, []), value]
        elif Format.yaml_keys()[key] in (bool, bool | None):
            settings[key] = {"true": True, "false": False}.get(value.lower(), value)
        else:
            settings[key] = int(value) if value.isdecimal() and key != "sheet" else value
    return settings
