"""The command that judges a table by its checks, and lists their results over time."""

from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, Id, project_of
from dataset_platform.cli.output import progress, say, say_json, say_table
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted


def check(
    context: typer.Context,
    dataset_id: Id,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only this check.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Judge nothing: list the results so far.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="Of each check, the latest; 0 for all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Judge the stored table by its checks, now. Exits with 1 if one of severity error fails."""
    from dataset_platform.alerts.after_load import alert_after
    from dataset_platform.checks.results import check_history
    from dataset_platform.config.models.checks import expand_checks
    from dataset_platform.lifecycle import table_checks
    from dataset_platform.loading.request import LoadRequest, user_trigger
    from dataset_platform.text import did_you_mean

    dataset = project_of(context).dataset(dataset_id)
    results = check_history(dataset) if history else None
    names = {rule.name for rule in expand_checks(dataset.config.checks)} | set(
        () if results is None else results["name"]
    )
    if name is not None and name not in names:
        raise ConfigError(f'{dataset.id} has no check "{name}".{did_you_mean(name, names)}')
    if results is not None:
        results = results if name is None else results.filter(name=name)
        shown = results.group_by("name").tail(limit).select(results.columns) if limit else results
        rows = shown.sort("name", "checked_at").to_dicts()
        if as_json:
            return say_json({"total": results.height, "results": rows})
        if rows:
            say_table(
                ["check", "checked", "result", "measured", "by", "load"],
                (
                    (
                        r["name"],
                        r["checked_at"],
                        _verdict(r["passed"], r["severity"]),
                        _figure(r["measured"]),
                        r["action"],
                        r["load_id"],
                    )
                    for r in rows
                ),
            )
        return say(
            counted(results.height, "result") + (f"; {len(rows):,} shown." if len(rows) < results.height else ".")
        )
    with progress() as update:
        report = table_checks.check_table(
            dataset, LoadRequest(user_trigger("cli"), progress=update), None if name is None else [name]
        )
    alert_after(dataset)
    if as_json:
        say_json(report.model_dump(mode="json"))
    else:
        if report.checks:
            say_table(
                ["check", "result", "measured", "message"],
                (
                    (r.name, _verdict(r.passed, r.severity), _figure(r.measured), r.message.message)
                    for r in report.checks
                ),
            )
        for message in (*report.errors, *report.notes):
            say(message.message)
        say(f"{dataset.id}: {report.status}.")
    raise typer.Exit(0 if report.ok else 1)


def _verdict(passed: bool, severity: str) -> str:
    return "passed" if passed else "failed" if severity == "error" else "warned"


def _figure(measured: float | None) -> int | str | None:
    return None if measured is None else int(measured) if measured.is_integer() else f"{measured:,.1f}"
