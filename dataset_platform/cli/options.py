"""The arguments that several commands share."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import ProjectConfig

Id = Annotated[str, typer.Argument(metavar="ID", help="The dataset: the name of its YAML file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Answer in JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
ModeOption = Annotated[
    Literal["append", "replace", "upsert", "insert_new", "history"] | None,
    typer.Option("--mode", help="For this load, instead of the dataset's own mode."),
]
NoTrigger = Annotated[bool, typer.Option("--no-trigger", help="Start no dataset that is built from this one.")]
Maps = Annotated[list[str] | None, typer.Option("--map", metavar="HEADER=COLUMN", help="Fill a column from a header.")]


def header_mapping(pairs: list[str] | None) -> dict[str, str]:
    mapped = {header: column.strip() for header, _, column in (pair.rpartition("=") for pair in pairs or [])}
    if "" in mapped:
        raise ConfigError('--map takes HEADER=COLUMN, as in --map "Client No=customer_id".')
    return mapped


def batch_numbers(words: list[str]) -> list[int]:
    from dataset_platform.config.models import fields

    try:
        return fields.parse_batch_numbers(words)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None


def project_of(context: typer.Context) -> "ProjectConfig":
    from dataset_platform.config.project import ProjectConfig, find_project_root

    return ProjectConfig(find_project_root(context.obj))
