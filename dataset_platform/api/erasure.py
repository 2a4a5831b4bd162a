"""Erasing people's rows, in one dataset or in all, and the blocklist that keeps those rows from loading again."""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.api.caller import Caller, finish, send_alerts
from dataset_platform.api.changes import run_change
from dataset_platform.api.environments import development_losses, reach_development_lakes
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.lifecycle.erasure import commands
from dataset_platform.lifecycle.erasure import unblock as unblocking
from dataset_platform.lifecycle.erasure.criteria import SqlCriteria
from dataset_platform.lifecycle.erasure.person import PersonResult, PersonSearch
from dataset_platform.lifecycle.erasure.run import ErasureRun
from dataset_platform.store.erasure_log import EVERY_TABLE
from dataset_platform.store.ledger.blocklist import BlocklistEntry
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot


def erase(dataset: DatasetSpec, caller: Caller, where: str) -> Report:
    """Erase the rows that match a SQL condition, permanently. The report fails while anything still holds them."""
    criteria = SqlCriteria(where)
    plan = None
    if caller.confirm or caller.dry_run_first:
        dry_run = ErasureRun(dataset, caller.request(), criteria)
        dry_run.check()
        if caller.confirm:
            plan = dry_run.plan()
            losses = development_losses(dataset.project, [dataset.id, Snapshot(dataset.table_folder).table_id])
            if dry_run.may_change_anything or losses:
                caller.ask("\n".join([plan.text, *losses]))
    report = commands.erase(dataset, caller.request(), criteria, plan)
    report.notes += map(Message.plain, _notes_on_environments(dataset.project))
    return finish(dataset, caller, report)


def erase_person(project: ProjectConfig, caller: Caller, tag: str, value: str) -> PersonResult:
    """Erase, in every dataset, the rows that have the value in a column with the tag."""
    search = PersonSearch(project, caller.request(), tag, value)
    if caller.confirm:
        lines = [search.describe_erasure(), *development_losses(project, [EVERY_TABLE])]
        caller.ask("\n".join(filter(None, lines)))
    result = search.erase()
    result.notes += _notes_on_environments(project)
    for dataset in project.datasets()[0]:
        send_alerts(dataset, caller)
    return result


def _notes_on_environments(project: ProjectConfig) -> list[str]:
    if project.environment.is_development:
        return [f"This reached only the tables of {project.environment_name}. Production's are unchanged."]
    return reach_development_lakes(project)


def export_person(project: ProjectConfig, caller: Caller, tag: str, value: str, output: Path) -> PersonResult:
    """Write the rows that `erase_person` would erase to a JSON file."""
    result = PersonSearch(project, caller.request(), tag, value).export(output)
    if project.environment.is_development:
        result.notes.append(f"This searched only the tables of {project.environment_name}, and not production's.")
    return result


def dismiss_erasures(dataset: DatasetSpec, caller: Caller, erasure_id: str | None) -> list[str]:
    """Close one open erasure, or all of them, without erasing more. Returns their ids."""
    caller.ask(commands.describe_dismissal(dataset, erasure_id))
    dismissed = commands.dismiss_erasures(dataset, caller.request(), erasure_id)
    send_alerts(dataset, caller)
    return dismissed


def blocklist(dataset: DatasetSpec) -> list[BlocklistEntry]:
    return unblocking.blocklist_entries(dataset)


def unblock(
    dataset: DatasetSpec, caller: Caller, *, where: str | None, entries: Sequence[str], everything: bool
) -> Report:
    """Remove people from the blocklist, so that loads take their rows again."""
    return run_change(dataset, caller, unblocking.unblock(where=where, entries=entries, everything=everything))
