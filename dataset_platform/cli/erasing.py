"""`dsp erase`: in one dataset by a condition, or in all of them by a tag and a value."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dataset_platform.cli.options import AsJson, Yes, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json
from dataset_platform.cli.reports import say_report
from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import DatasetSpec, ProjectConfig

_USAGE = (
    "Use one of: dsp erase ID --where SQL; dsp erase --all --tag TAG --value VALUE [--export FILE]; "
    "dsp erase ID --dismiss [ERASURE]"
)


def erase(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="The dataset, unless --all.")] = None,
    erasure_id: Annotated[str | None, typer.Argument(metavar="ERASURE", help="The one to --dismiss.")] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition such as: email = 'jo@example.com'")
    ] = None,
    in_all: Annotated[
        bool, typer.Option("--all", help="Find a person in every dataset, by --tag and --value.")
    ] = False,
    tag: Annotated[str | None, typer.Option(help="The tag of the columns to search, such as email.")] = None,
    value: Annotated[str | None, typer.Option(help="The person's value in those columns.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --all: write the rows to a JSON file, and erase nothing.")
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Close open erasures that you have dealt with.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase a person's rows for good: from the table, its versions and copies, derived datasets and sinks."""
    is_by_tag = in_all or tag is not None or value is not None or export is not None
    if in_all and tag is not None and value is not None and not (dataset_id or where or dismiss):
        is_ok = _erase_person(project_of(context), tag, value, export, yes=yes, as_json=as_json)
    elif dataset_id and where is not None and not (is_by_tag or dismiss or erasure_id):
        is_ok = _erase_rows(project_of(context).dataset(dataset_id), where, yes=yes, as_json=as_json)
    elif dataset_id and dismiss and not (is_by_tag or where):
        _dismiss(project_of(context).dataset(dataset_id), erasure_id, yes=yes, as_json=as_json)
        is_ok = True
    else:
        raise ConfigError(_USAGE)
    raise typer.Exit(0 if is_ok else 1)


def _erase_rows(dataset: DatasetSpec, where: str, *, yes: bool, as_json: bool) -> bool:
    from dataset_platform.lifecycle.erasure import commands
    from dataset_platform.lifecycle.erasure.criteria import SqlCriteria
    from dataset_platform.loading.request import LoadRequest, user_trigger

    trigger, criteria, planned = user_trigger("cli"), SqlCriteria(where), None
    with progress() as update:
        trial = commands.new_erasure(dataset, LoadRequest(trigger, progress=update), criteria)
        trial.check()
        if not yes:
            planned = trial.plan()
    if planned and trial.may_change_anything:
        confirm(planned.text, yes=yes)
    with progress() as update:
        report = commands.erase(dataset, LoadRequest(trigger, progress=update), criteria, planned)
    say_json(report.model_dump(mode="json")) if as_json else say_report(report)
    return report.ok


def _erase_person(
    project: ProjectConfig, tag: str, value: str, export: Path | None, *, yes: bool, as_json: bool
) -> bool:
    from dataset_platform.lifecycle.erasure.person import PersonSearch
    from dataset_platform.loading.request import LoadRequest, user_trigger

    person = PersonSearch(project, LoadRequest(user_trigger("cli")), tag, value)
    if export is None and not yes:
        with progress() as update:
            question = person.with_progress(update).describe_erasure()
        if question:
            confirm(question, yes=yes)
    with progress() as update:
        person.with_progress(update)
        result = person.erase() if export is None else person.export(export)
    if as_json:
        say_json(result.model_dump(mode="json"))
        return result.ok
    for report in result.reports:
        say_report(report)
    for line in (*result.notes, *result.problems, result.summary):
        say(line)
    return result.ok


def _dismiss(dataset: DatasetSpec, erasure_id: str | None, *, yes: bool, as_json: bool) -> None:
    from dataset_platform.lifecycle.erasure import commands
    from dataset_platform.loading.request import LoadRequest, user_trigger

    confirm(commands.describe_dismissal(dataset, erasure_id), yes=yes)
    ids = commands.dismiss_erasures(dataset, LoadRequest(user_trigger("cli")), erasure_id)
    say_json({"status": "success", "dismissed": ids}) if as_json else say("Dismissed.")
