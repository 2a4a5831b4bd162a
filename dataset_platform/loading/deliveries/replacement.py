"""Keeps the stored version of a row whose replacement is invalid.

An upsert skips a row whose cursor went back, so a verified pull removes the stored row first. If the new row were then
quarantined, the table would have neither. Dry runs tell beforehand which rows these are.
"""

from dataclasses import dataclass, field

import polars as pl

from dataset_platform.conform.row_errors import MAX_FINDINGS
from dataset_platform.conform.widening import cast_keys
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.fetching import pull_item, tombstone_items
from dataset_platform.loading.delivery import Delivery, LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.merge import key_bounds
from dataset_platform.loading.write import apply_delivery
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.reports.report import Message
from dataset_platform.store.workspace import dry_run_workspace


@dataclass
class Replacement:
    """The outcome of removing stored keys and then loading a pull."""

    keys: pl.DataFrame
    """Those that the pull puts back."""
    quarantined: list[pl.DataFrame] = field(default_factory=list)
    errors: list[Message] = field(default_factory=list)

    def quarantine_skipped_rows(self, context: LoadContext, item: LoadItem) -> None:
        """Call it once the pull is loaded. It has skipped the invalid replacements as older, without checking them."""
        if not self.quarantined:
            return
        records = pl.concat(self.quarantined)
        origin = {"batch": item.report.batch, "file": item.source.name, "load_id": context.report.id}
        context.pending.quarantine_rows(records.lazy().with_columns(**{key: pl.lit(origin[key]) for key in origin}))
        count = records["line"].n_unique()
        item.report.rows.skipped -= count
        item.report.rows.rejected += count
        item.report.errors += [error for error in self.errors if error not in item.report.errors]
        del item.report.errors[MAX_FINDINGS:]


def plan_replacement(context: LoadContext, pull: RowWriter, gone: pl.DataFrame, keys: pl.DataFrame) -> Replacement:
    """Which of the stored `keys` to remove beside those that are `gone`, and the invalid rows that the load will skip.

    A row that stays keeps its unique values, which can make another one invalid. So it is tried until all keys return.
    """
    plan = Replacement(keys)
    if context.config.load.on_invalid != "quarantine":  # an invalid row rejects the whole pull
        return plan
    trial = _dry_run(context, pull, gone, keys)
    while trial.keys.height < plan.keys.height:
        following = _dry_run(context, pull, gone, trial.keys)
        skipped = trial.quarantined
        for records in following.quarantined:
            skipped = [each.join(records, on="line", how="anti") for each in skipped]
        plan.keys = trial.keys
        plan.quarantined += [each for each in skipped if each.height]
        plan.errors += trial.errors
        trial = following
    return plan


def _dry_run(context: LoadContext, pull: RowWriter, gone: pl.DataFrame, keys: pl.DataFrame) -> Replacement:
    quarantined = []

    def collect_invalid_rows(_item: LoadItem, _content: ByteSource, _parsed: ParsedFile, rows: ConformedRows) -> None:
        if rows.quarantined.count:
            quarantined.append(rows.quarantined.scan().collect())

    with dry_run_workspace(context.report.id) as workspace:
        dry_run = LoadContext.dry_run(context.dataset, context.request, context.pending.base, workspace)
        item = pull_item(dry_run, pull.path)
        items = [*tombstone_items(dry_run, pl.concat([gone, keys]), "deleted"), item]
        apply_delivery(FileLoader(dry_run, collect_invalid_rows), Delivery(items))
        stored = dry_run.pending.scan(*dry_run.pending.parts(key_bounds(keys))).select(keys.columns)
        returned = keys.lazy().join(cast_keys(stored, keys.schema), on=keys.columns, how="semi").collect()
    return Replacement(returned, quarantined, item.report.errors)
