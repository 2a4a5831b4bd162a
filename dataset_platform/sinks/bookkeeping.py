"""The table beside a sink's that says what it has been sent. It changes in the same transaction as the rows.

How the rows of a push are masked, so that a table never mixes two ways unawares.
"""

import secrets
from datetime import datetime

from pydantic import BaseModel, ConfigDict, ValidationError

from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import PlatformError
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint
from dataset_platform.schema.types import STRING
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.sources.derived.upstream_status import applied_masking
from dataset_platform.store.ledger.state import BatchRanges, ConsumerPosition
from dataset_platform.store.snapshot import Snapshot

NAME = "_dsp_sinks"
MARK_PREFIX = "dsp_sink_"
FORMAT = 1


class SinkRecord(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    mark: str
    """If we created the table, a constraint that it has. Another of its name lacks it, and a dump keeps it."""
    dataset: str
    table_id: str
    scope: str
    position: ConsumerPosition
    erasures: int
    sent: BatchRanges
    """The batches that the table got since it was last emptied."""
    rows: int
    types: dict[str, str]
    """The columns that we made."""
    key: list[str]
    has_own_past: bool
    """Whether the table has rows that sending everything again would not bring back."""
    pushed_at: datetime
    masks: dict[str, str] = {}
    mixed_columns: list[str] = []
    """Columns that earlier rows lack, or have under another mask."""
    erased_through: int = 0
    """The dataset's count of erasures up to which rows were deleted from the table, if that is ahead of `erasures`."""
    last_erasure: str | None = None
    """The id of the erasure that was applied last, so that none is applied twice."""


def matching_record(records: list[SinkRecord], constraints: frozenset[str]) -> SinkRecord | None:
    """The one that describes the table with these constraints, and not an earlier table of its name."""
    fitting = [record for record in records if not record.mark or record.mark in constraints]
    return max(fitting, key=lambda record: record.mark, default=None)


def new_mark() -> str:
    return MARK_PREFIX + secrets.token_hex(8)


class BookkeepingTable:
    def __init__(self, writer: WritableEngine, name: str, schema: str | None) -> None:
        self._writer, self._table = writer, writer.quote_table(NAME, schema)
        self._name = writer.literal(name.lower() if writer.dialect == "sqlite" else name)
        if writer.describe(NAME, schema) is None:
            writer.advisory_lock(NAME)
            if writer.describe(NAME, schema) is None:
                types = dict.fromkeys(["table_name", "mark", "dataset"], writer.sql_type(STRING, 3))
                key = f"primary key ({', '.join(types)})"
                writer.create_table(self._table, types | {"position": writer.sql_type(STRING)}, [key])

    def records(self, dataset_id: str, table_id: str) -> list[SinkRecord]:
        """A dataset keeps its table's id when it is renamed, and its own when it is dropped."""
        found = self._writer.query(f"select b.position from {self._table} as b where table_name = {self._name}")
        try:
            records = [SinkRecord.model_validate_json(text) for (text,) in found]
        except ValidationError:
            raise PlatformError(
                f"The table's row in {NAME} is damaged. Restore it, or drop the table and the row."
            ) from None
        if any(record.format > FORMAT for record in records):
            raise PlatformError("A newer version of the platform has pushed to the table. Upgrade this one.")
        return [record for record in records if record.table_id == table_id or record.dataset == dataset_id]

    def save(self, record: SinkRecord, instead_of: list[SinkRecord]) -> None:
        writer = self._writer
        self.delete(instead_of)
        values = ", ".join(map(writer.literal, [record.mark, record.dataset, record.model_dump_json()]))
        writer.execute(f"insert into {self._table} values ({self._name}, {values})")

    def delete(self, records: list[SinkRecord]) -> None:
        for record in records:
            mark, dataset = map(self._writer.literal, [record.mark, record.dataset])
            row = f"table_name = {self._name} and mark = {mark} and dataset = {dataset}"
            self._writer.execute(f"delete from {self._table} where {row}")


ColumnMasks = dict[str, str]
"""Each column's method, which detected tags may change, and under `RULES` the marks of the rules."""
RULES = ""


def column_masks(target: SinkTarget, snapshot: Snapshot) -> ColumnMasks:
    dataset, rule = target.dataset, target.sink.rule
    marks = "".join(applied_masking(dataset, snapshot))
    if not rule:
        return {RULES: marks}
    from dataset_platform.privacy.masking.masker import dataset_masker

    masker = dataset_masker(dataset, rule, snapshot, wanted=target.sink.columns, key=target.key)
    methods = {name: f"{mask.method} {mask.kind or ''}".strip() for name, mask in masker.masks.items()}
    typed = (name for name in masker.output_columns if snapshot.columns[name].type)
    return {RULES: marks + rule_fingerprint(dataset, rule)} | {name: methods.get(name, "") for name in typed}


def masks_differ(before: ColumnMasks, now: ColumnMasks) -> bool:
    return any(before[name] != now[name] for name in before.keys() & now.keys())


def inconsistent_columns(record: SinkRecord, scope: str, masks: ColumnMasks, names: list[str]) -> set[str]:
    """Of the columns that are sent now, those that rows in the table lack or have under another mask."""
    if not masks or masks_differ(record.masks, masks):
        return set(names) | set(record.types)
    added = set(names) - set(record.types) if scope != record.scope else set()
    return added | set(record.mixed_columns)


def refuse_unmasking(target: SinkTarget, before: ColumnMasks, now: ColumnMasks) -> None:
    """Under the same rule, a sample that no longer shows a tag is no reason to send a column as it is."""
    if before.get(RULES) == now[RULES] and (bare := [name for name in now if before.get(name) and not now[name]]):
        raise PlatformError(
            f"Column {bare[0]} was masked by a tag that it no longer seems to have. Declare its tags, or name it "
            f"under masking.{target.sink.rule}.columns, with keep if it may be seen."
        )
