"""`dsp verify`: compares all values of a pulled table with its source, and changes nothing.

It reads every row and relies on no stored checksum.
"""

import polars as pl
from pydantic import BaseModel, computed_field

from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.fetching import all_rows_options, read_source
from dataset_platform.loading.deliveries.reconciliation import compare
from dataset_platform.loading.deliveries.verification import can_compare, has_stored_keys
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace

MAX_KEYS_SHOWN = 10


class DifferingRows(BaseModel):
    """The rows that differ in one way."""

    count: int
    keys: list[dict[str, str]]
    """The lowest few, as the table stores them, in text."""


class Verification(BaseModel):
    """How a table differs from its source."""

    dataset: str
    source_rows: int
    missing: DifferingRows
    """The source has them, and the table does not."""
    changed: DifferingRows
    deleted: DifferingRows
    """A pull brought them, and the source no longer has them. With `deletes: keep` there are none."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not (self.missing.count or self.changed.count or self.deleted.count)


def verify(dataset: DatasetSpec, request: LoadRequest) -> Verification:
    config = dataset.config
    if not isinstance(config.source, PulledSource):
        raise ConfigError(f"{dataset.id} is not pulled from a database or an API, so there is nothing to compare.")
    if not can_compare(config) or not (config.load_mode.updates_rows or config.load_mode.replaces):
        raise ConfigError(
            f"To compare {dataset.id} with its source, set load.key, and mode upsert, history or replace."
        )
    with dry_run_workspace("verify") as workspace:
        context = LoadContext.dry_run(dataset, request, Snapshot(dataset.table_folder), workspace)
        if not has_stored_keys(context):
            raise PlatformError(f"{dataset.id} has no rows with its key yet. Run: dsp refresh {dataset.id}")
        pull = read_source(context, lambda fetch, _: fetch(all_rows_options(context)))
        request.progress("Comparing all values with the table")
        try:
            differences = compare(context, pull)
        except Rejected as rejection:
            reason = Message.from_finding(rejection.findings[0], config.source.label).without_values
            raise PlatformError(f"The source's rows do not fit the table. {reason}") from None
    return Verification(
        dataset=dataset.id,
        source_rows=pull.count,
        missing=_summary(differences.missing.select(config.key)),
        changed=_summary(differences.changed.select(config.key)),
        deleted=_summary(differences.gone),
    )


def _summary(keys: pl.DataFrame) -> DifferingRows:
    lowest = keys.bottom_k(MAX_KEYS_SHOWN, by=keys.columns).sort(keys.columns)
    texts = pl.DataFrame([values_as_text(values).alias(values.name) for values in lowest])
    return DifferingRows(count=keys.height, keys=texts.to_dicts())
