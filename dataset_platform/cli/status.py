"""`dsp status` and `dsp dismiss`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from dataset_platform.cli.options import AsJson, Yes, project_of
from dataset_platform.cli.output import cell_text, confirm, progress, say, say_json
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.catalog.status.problem import Problem

MAX_SHOWN = 20
"""Of each kind in a dataset. JSON has them all."""


def status(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="By default the whole project.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show every open problem, with its next step. Exits with 1 if there is one."""
    from dataset_platform.catalog.status.finder import project_problems

    with progress() as update:
        update("Looking for problems")
        problems = project_problems(project_of(context), ids)
    if as_json:
        say_json({"ok": not problems, "problems": [problem.to_dict() for problem in problems]})
    else:
        _say_problems(problems)
    raise typer.Exit(1 if problems else 0)


def dismiss(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="The dataset.")] = None,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE...", help="Names of rejected files.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="Its quarantined rows.")] = False,
    failed_load: Annotated[bool, typer.Option("--failed-load", help="Its failed load.")] = False,
    check: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A check that kept data out, or max_change.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of these.")] = False,
    stopped: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Without ID: a stopped schedule or sensor, or `all`.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Close problems that will not be fixed. No data changes, and the audit trail records it."""
    from dataset_platform.alerts.after_load import alert_after
    from dataset_platform.catalog.status import dismiss as dismissing
    from dataset_platform.loading.request import user_trigger

    project = project_of(context)
    if stopped and dataset_id is None:
        problems = dismissing.select_stopped(project, stopped)
        dismissing.dismiss_stopped(project, problems, user_trigger("cli"))
    elif dataset_id is not None and not stopped:
        dataset = project.dataset(dataset_id)
        selection = dismissing.ProblemSelection(files or (), rows, failed_load, check or (), everything)
        problems = dismissing.select_problems(dataset, selection)
        if everything and problems:
            confirm(f"This will dismiss:\n{_listed(problems)}\nTheir data stays out of the table.", yes=yes)
        dismissing.dismiss_problems(dataset, problems, user_trigger("cli"))
        alert_after(dataset)
    else:
        raise ConfigError("Name a dataset, or else use --stopped NAME.")
    if as_json:
        say_json({"dismissed": [problem.to_dict() for problem in problems]})
    else:
        say(f"Dismissed:\n{_listed(problems)}" if problems else "No such problem is open.")


def _say_problems(problems: list[Problem]) -> None:
    seen = Counter[tuple[str | None, str]]()
    for problem in problems:
        seen[problem.dataset, problem.kind] += 1
        if seen[problem.dataset, problem.kind] > MAX_SHOWN:
            continue
        since = f", since {cell_text(problem.since)}" if problem.since else ""
        say(f"{problem.dataset or 'The project'}: {_title(problem)}{since}")
        for line in problem.message.splitlines():
            say(f"  {line}")
        say(f"  Next: {problem.next_step}")
        say()
    hidden = sum(max(count - MAX_SHOWN, 0) for count in seen.values())
    if hidden:
        say(f"{counted(len(problems), 'open problem')}. {hidden:,} of them are shown only with --json.")
    else:
        say(f"{counted(len(problems), 'open problem')}." if problems else "No open problems.")


def _listed(problems: list[Problem]) -> str:
    lines = [f"  {_title(problem)}" for problem in problems[:MAX_SHOWN]]
    if len(problems) > MAX_SHOWN:
        lines.append(f"  and {len(problems) - MAX_SHOWN:,} more")
    return "\n".join(lines)


def _title(problem: Problem) -> str:
    if problem.kind == "quarantined_rows":
        return counted(problem.count, "quarantined row")
    kind = problem.kind.replace("_", " ")
    if problem.subject is None or problem.kind == "failed_load":
        return kind
    return f"{kind} {problem.subject}"
