"""How the rows of a push are masked, so that a table never mixes two ways unawares."""

from dataset_platform.conform.masking.mark import rule_fingerprint
from dataset_platform.delivery.sinks.bookkeeping import SinkRecord
from dataset_platform.delivery.sinks.target import SinkTarget
from dataset_platform.errors import PlatformError
from dataset_platform.sources.derived.standing import applied_masking
from dataset_platform.store.snapshot import Snapshot

ColumnMasks = dict[str, str]
"""Each column's method, which detected tags may change, and under `RULES` the marks of the rules."""
RULES = ""


def column_masks(target: SinkTarget, snapshot: Snapshot) -> ColumnMasks:
    dataset, rule = target.dataset, target.sink.rule
    marks = "".join(applied_masking(dataset, snapshot))
    if not rule:
        return {RULES: marks}
    from dataset_platform.loading.masking import dataset_masker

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
