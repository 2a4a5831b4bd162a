"""The arguments and options that several commands share, and their parsing."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig

Id = Annotated[str, typer.Argument(metavar="ID", help="The dataset: the name of its YAML file.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="By default all.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Limit = Annotated[int, typer.Option(min=0, metavar="N", help="0 for no limit.")]
LocalTime = Annotated[datetime | None, typer.Option(metavar="DATE", help="In local time; may include a time of day.")]
MaskingMode = Annotated[
    Literal["update", "merge"] | None,
    typer.Option("--mode", help="For a connection. With merge, saved rows that were deleted meanwhile come back."),
]
Moved = Annotated[bool, typer.Option("--moved", help="The connection's new address leads to the same database.")]


def command_group(description: str) -> typer.Typer:
    """A command with subcommands, such as `dsp backup`."""
    return typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=description)


def project_of(context: typer.Context, *, uses_lake: bool = True) -> "ProjectConfig":
    """The project that `--project` or the working directory names."""
    from dataset_platform.config.models.environments import BASE
    from dataset_platform.config.project import ProjectConfig, find_project_root

    project = ProjectConfig(find_project_root(context.obj))
    if not uses_lake or project.environment_name == BASE:
        return project
    from dataset_platform.api.environments import follow_erasures

    return follow_erasures(project)


def dataset_of(context: typer.Context, dataset_id: str) -> "DatasetSpec":
    return project_of(context).dataset(dataset_id)


def named_or_all(
    project: "ProjectConfig", dataset_ids: Sequence[str] | None
) -> "tuple[list[DatasetSpec], dict[str, InvalidConfig]]":
    """The named datasets, or else all valid ones together with the errors of the others."""
    if dataset_ids:
        return [project.dataset(dataset_id) for dataset_id in dataset_ids], {}
    return project.datasets()


def parse_batch_numbers(arguments: list[str]) -> list[int]:
    """Numbers, and ranges such as 3-7."""
    from dataset_platform.config.models import fields

    try:
        return fields.parse_batch_numbers(arguments)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
