"""Commands that set a project up."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import say, say_json
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

_TEMPLATE = {
    "platform.yaml": "platform.yaml",
    "datasets/orders.yaml": "datasets/orders.yaml",
    "workspace.yaml": "workspace.yaml",
    "dagster.yaml": "dagster.yaml",
    ".gitignore": "gitignore",
    ".vscode/settings.json": "vscode/settings.json",
}


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    package: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the GitHub workflow installs Dataset Platform from.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a new project. Files that DIR already has are kept."""
    from dataset_platform.authoring.github_files import WORKFLOW, github_files, path_in_repository
    from dataset_platform.config.json_schema import write_schemas

    if (folder / "platform.yaml").exists():
        raise ConfigError(f"{folder} is a project already.")
    contents = {name: (files("dataset_platform") / "template" / each).read_bytes() for name, each in _TEMPLATE.items()}
    contents |= github_files(folder, package)
    kept = [name for name in contents if (folder / name).exists()]
    for name, content in contents.items():
        if name not in kept:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    (folder / "dropzones" / "orders").mkdir(parents=True, exist_ok=True)
    (folder / "dropzones" / "orders" / ".gitkeep").touch()
    write_schemas(folder)
    if as_json:
        return say_json({"project": str(folder.resolve()), "kept": kept})
    say(f"Made a project in {folder.resolve()}." + (f" Kept as they were: {', '.join(kept)}." if kept else ""))
    if package is None and WORKFLOW not in kept:
        say(f"For plans on pull requests, state DSP_PACKAGE in {folder / WORKFLOW}")
    if path_in_repository(folder) != ".":
        say(f"GitHub reads only the .github at the top of a repository: move the files of {folder / '.github'} there.")
    return say(f"Start it with: dsp --project {folder} dev\nThen put a CSV file in {folder / 'dropzones' / 'orders'}")


def validate(context: typer.Context, as_json: AsJson = False) -> None:
    """Check all the YAML. Needs no storage and no secrets."""
    project = project_of(context)
    project.validate()
    if as_json:
        say_json({"status": "success", "datasets": project.ids, "errors": []})
    else:
        say(f"{counted(len(project.ids), 'dataset')}, no mistakes.")


def schema(context: typer.Context) -> None:
    """Write the JSON Schemas that editors use, in schemas/."""
    from dataset_platform.config.json_schema import write_schemas

    for path in write_schemas(project_of(context).root):
        say(f"Wrote {path}")


def dev(context: typer.Context, port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 3000) -> None:
    """Run Dagster for the project, on this machine only."""
    project = project_of(context)
    _ = project.platform  # without it no dataset works, so a mistake in it does stop the command
    try:
        project.validate()
    except ConfigError as mistakes:
        say(f"The YAML has mistakes. The datasets that they concern do not load:\n{mistakes}")
    datasets, _invalid = project.datasets()
    for dataset in datasets:
        if dataset.config.takes_files:
            dataset.dropzone.mkdir(parents=True, exist_ok=True)
    say("Starting Dagster…")
    from dataset_platform.orchestration.dev import serve

    serve(project.root, port, say)
