"""The table `_dsp_sinks`, which records in the target database what each sink has sent, and how it was masked.

A record changes in the same transaction as the rows. That is what makes a push exactly-once.
"""

import secrets
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, ConfigDict, ValidationError

from dataset_platform.db.catalog import TableRef
from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import PlatformError
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint
from dataset_platform.schema.types import STRING
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.sources.derived.upstream_status import applied_masking
from dataset_platform.store.ledger.state import BatchRanges, ConsumerPosition
from dataset_platform.store.snapshot import Snapshot

BOOKKEEPING_TABLE = "_dsp_sinks"
MARKER_PREFIX = "dsp_sink_"
RECORD_FORMAT = 1
_KEY_COLUMNS = ("table_name", "mark", "dataset")

ColumnMasks = dict[str, str]
"""How rows are masked: each column's method, or "" for none. Under `_RULES`, the fingerprints of the masking rules."""
_RULES = ""


class SinkRecord(BaseModel):
    """What a sink's table held after the last push or erasure. It is stored as JSON, so its field names are fixed."""

    model_config = ConfigDict(frozen=True)

    format: int = RECORD_FORMAT
    mark: str
    """The name of the marker constraint that the sink gave the table. Empty if someone else created the table.

    A dump and restore keeps the constraint, while another table of the same name lacks it.
    """
    dataset: str
    table_id: str
    """The id of the dataset's Delta table."""
    scope: str
    """The sink's `settings_fingerprint`."""
    position: ConsumerPosition
    erasures: int
    """The dataset's count of erasures at the last push."""
    sent: BatchRanges
    """The batches that were sent since the table was last emptied."""
    rows: int
    types: dict[str, str]
    """The SQL type of each column that the sink created."""
    key: list[str]
    has_own_past: bool
    """Whether the table has diverged: it has rows that a full refresh would not bring back."""
    pushed_at: datetime
    masks: ColumnMasks = {}
    mixed_columns: list[str] = []
    """The columns that earlier rows lack, or have under another mask."""
    erased_through: int = 0
    """The count of erasures that have been applied to the table, if that is ahead of `erasures`."""
    last_erasure: str | None = None
    """The id of the erasure that was applied last, so that none is applied twice."""


def new_marker() -> str:
    """A unique name for the constraint that marks a table as created by a sink."""
    return MARKER_PREFIX + secrets.token_hex(8)


def matching_record(records: list[SinkRecord], constraint_names: frozenset[str]) -> SinkRecord | None:
    """The record of the table that has these constraints, as opposed to an earlier table of the same name."""
    candidates = [record for record in records if not record.mark or record.mark in constraint_names]
    return max(candidates, key=lambda record: record.mark, default=None)


class BookkeepingTable:
    """The rows of `_dsp_sinks` that are about one table. `_dsp_sinks` lies in that table's schema."""

    def __init__(self, engine: WritableEngine, table: TableRef) -> None:
        self._engine = engine
        self._ref = replace(table, name=BOOKKEEPING_TABLE)
        self._sql = engine.quote_table(self._ref)
        table_name = table.name.lower() if engine.capabilities.ignores_table_name_case else table.name
        self._table_name_sql = engine.literal(table_name)

    def exists(self) -> bool:
        return self._engine.has_table(self._ref)

    def create_if_missing(self) -> None:
        """Call it in a transaction of its own, since DDL may commit."""
        if self.exists():
            return
        engine = self._engine
        engine.advisory_lock(BOOKKEEPING_TABLE)
        if self.exists():  # another push was faster
            return
        types = dict.fromkeys(_KEY_COLUMNS, engine.sql_type(STRING, key_columns=len(_KEY_COLUMNS)))
        types["position"] = engine.sql_type(STRING)
        engine.create_table(self._sql, types, [f"primary key ({', '.join(_KEY_COLUMNS)})"])

    def records(self, dataset_id: str, table_id: str) -> list[SinkRecord]:
        """The dataset's records. Either id may match: a rename keeps `table_id`, and a drop keeps `dataset_id`."""
        rows = self._engine.query(f"select b.position from {self._sql} as b where table_name = {self._table_name_sql}")
        try:
            records = [SinkRecord.model_validate_json(text) for (text,) in rows]
        except ValidationError:
            raise PlatformError(
                f"The table's row in {BOOKKEEPING_TABLE} is damaged. Restore it, or drop the table and the row."
            ) from None
        if any(record.format > RECORD_FORMAT for record in records):
            raise PlatformError("A newer version of the platform has pushed to the table. Upgrade this one.")
        return [record for record in records if record.table_id == table_id or record.dataset == dataset_id]

    def save(self, record: SinkRecord, instead_of: list[SinkRecord]) -> None:
        self.delete(instead_of)
        values = ", ".join(map(self._engine.literal, [record.mark, record.dataset, record.model_dump_json()]))
        self._engine.execute_strict(f"insert into {self._sql} values ({self._table_name_sql}, {values})")

    def delete(self, records: list[SinkRecord]) -> None:
        literal = self._engine.literal
        for record in records:
            self._engine.execute(
                f"delete from {self._sql} where table_name = {self._table_name_sql} "
                f"and mark = {literal(record.mark)} and dataset = {literal(record.dataset)}"
            )


def column_masks(target: SinkTarget, snapshot: Snapshot) -> ColumnMasks:
    """How a push would mask the rows now. Detected tags can change a column's method while the rule stays the same."""
    dataset = target.dataset
    rule = target.sink.rule
    upstream_rules = "".join(applied_masking(dataset, snapshot))
    if not rule:
        return {_RULES: upstream_rules}
    from dataset_platform.privacy.masking.masker import dataset_masker

    masker = dataset_masker(dataset, rule, snapshot, wanted=target.sink.columns, key=target.key)
    methods = {name: f"{mask.method} {mask.kind or ''}".strip() for name, mask in masker.masks.items()}
    typed_columns = [name for name in masker.output_columns if snapshot.columns[name].type]
    masks = {_RULES: upstream_rules + rule_fingerprint(dataset, rule)}
    return masks | {name: methods.get(name, "") for name in typed_columns}


def masks_differ(before: ColumnMasks, now: ColumnMasks) -> bool:
    """A column that was only added or removed does not count."""
    return any(before[name] != now[name] for name in before.keys() & now.keys())


def inconsistent_columns(
    record: SinkRecord, settings_fingerprint: str, masks: ColumnMasks, columns: list[str]
) -> set[str]:
    """Of the `columns` that are sent now, those that rows already in the table lack or have under another mask."""
    if not masks or masks_differ(record.masks, masks):
        return set(columns) | set(record.types)
    inconsistent = set(record.mixed_columns)
    if settings_fingerprint != record.scope:
        inconsistent |= set(columns) - set(record.types)
    return inconsistent


def refuse_unmasking(target: SinkTarget, before: ColumnMasks, now: ColumnMasks) -> None:
    """Fail if the same rule would now send a column unmasked, only because its tag is no longer detected."""
    if before.get(_RULES) != now[_RULES]:
        return
    for name, method in now.items():
        if before.get(name) and not method:
            raise PlatformError(
                f"Column {name} was masked by a tag that it no longer seems to have. Declare its tags, or name it "
                f"under masking.{target.sink.rule}.columns, with keep if it may be seen."
            )
