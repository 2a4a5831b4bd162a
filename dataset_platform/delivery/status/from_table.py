"""The problems that a dataset's table shows now: quarantined rows, old data, and lag behind its inputs."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from dataset_platform.checks.freshness import age_of
from dataset_platform.checks.subject import CannotJudge, Subject
from dataset_platform.config.checks import rules_of
from dataset_platform.config.project import Declaration
from dataset_platform.delivery.status.problem import Problem
from dataset_platform.errors import counted
from dataset_platform.store.draft import Draft
from dataset_platform.store.history import started_at
from dataset_platform.store.rejects import scan_rejects
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace


def quarantine_problems(dataset: Declaration, snapshot: Snapshot) -> Iterator[Problem]:
    faults = scan_rejects(snapshot.ledger, only_live=True)
    totals = faults.select(
        rows=pl.struct("batch", "file", "line").n_unique(), first=pl.min("load_id"), last=pl.max("load_id")
    )
    rows, first_load, last_load = totals.collect().row(0)
    if rows:
        message = f"{counted(rows, 'row')} in quarantine."
        step = f"See them with: dsp rejects {dataset.id}. Load them corrected, or run: dsp dismiss {dataset.id} --rows"
        yield Problem(dataset.id, "quarantined_rows", None, started_at(first_load), message, step, last_load, rows)


def freshness_problems(dataset: Declaration, snapshot: Snapshot) -> Iterator[Problem]:
    for rule in rules_of(dataset.config.checks):
        if rule.kind != "freshness":
            continue
        draft = Draft(snapshot, dataset.config, Workspace(dataset.table_folder, "unopened"))
        try:
            age = age_of(rule, Subject(dataset, draft, draft.columns, None))
        except CannotJudge as obstacle:
            message = obstacle.finding(rule).describe("The table", show_value=False)
            yield Problem(dataset.id, "failing_check", rule.name, None, message, "Fix the data or the check.")
            continue
        if not (result := age.result()).passed:
            # The newest value of a column is a cell value, so the time at which it became too old stays unsaid.
            since = None if rule.columns else datetime.fromtimestamp(age.stale_at, UTC)
            step = f"Find out why no newer data has come: dsp history {dataset.id}"
            yield Problem(dataset.id, "failing_check", rule.name, since, result.message.without_values, step)


def staleness_problems(dataset: Declaration, snapshot: Snapshot) -> Iterator[Problem]:
    """A derived dataset that follows a schedule, or is refreshed by hand, is behind its inputs by design."""
    if not dataset.config.is_derived:
        return
    from dataset_platform.sources.derived.standing import Standing

    standing = Standing(dataset, snapshot)
    if message := standing.staleness:
        step = f"Run: dsp refresh {dataset.id} --full, or: dsp refresh {dataset.id} --force"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step)
    elif dataset.config.watches_inputs and standing.is_due({}):
        message = "Its inputs or its settings have changed since it was last built."
        step = f"Dagster refreshes it by itself. Without Dagster, run: dsp refresh {dataset.id}"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step, is_pending=True)
