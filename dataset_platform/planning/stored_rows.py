"""The constraints and checks that stored rows break. A load judges only the rows that it writes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.checks import rows as row_checks
from dataset_platform.checks.subject import CheckContext
from dataset_platform.checks.table import evaluate_check
from dataset_platform.config.checks import CheckConfig, CheckRule, expand_checks
from dataset_platform.config.dataset import KEYED_MODES, DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.constraints import required_columns
from dataset_platform.errors import counted
from dataset_platform.loading.privacy import redacted_text
from dataset_platform.planning.plan import Effect, EffectKind, EffectLevel, effect
from dataset_platform.store.report import Message

_STAY = "Stored rows stay, but such a row in a delivery is invalid."


def effect_from_message(
    dataset: DatasetSpec, kind: EffectKind, level: EffectLevel, message: Message, then: str = ""
) -> Effect:
    """Plans end up in the logs of CI, so they show only the values that Dagster may show."""
    texts = (f"{text} {then}".strip() for text in (redacted_text(dataset, message), message.without_values))
    return Effect(kind=kind, level=level, message=next(texts), without_values=next(texts), column=message.column)


def constraint_effects(subject: CheckContext) -> Iterator[Effect]:
    config, columns = subject.dataset.config, subject.columns
    filled = {name: f"columns.{name}.nullable is false" for name, each in config.columns.items() if not each.nullable}
    for name, why in (filled | required_columns(config)).items():
        if count := _count(subject, pl.col(name).is_null()) if name in columns else subject.row_count:
            text = f"{name} has no value in {counted(count, 'stored row')}, and {why}. {_STAY}"
            yield effect("constraint", "warns", text, name, count)
    for name, declared in config.columns.items():
        kind = columns[name].type if name in columns else None
        if declared.max_length and kind and not kind.is_nested and kind.kind != "binary":
            count = _count(subject, pl.col(name).cast(pl.String).str.len_chars() > declared.max_length)
            text = f"{name} is longer than its max_length of {declared.max_length} in {counted(count, 'stored row')}."
            yield from [effect("constraint", "warns", f"{text} {_STAY}", name, count)] * bool(count)
    key = config.key if config.mode in KEYED_MODES else []
    for name in config.unique_columns:
        if [name] != key and (count := _repeats(subject, [name])):
            text = f"{name} repeats a value in {counted(count, 'stored row')}, and columns.{name}.unique is true."
            yield effect("constraint", "warns", f"{text} {_STAY}", name, count)
    if key and (count := _repeats(subject, key)):
        text = f"The key {', '.join(key)} repeats in {counted(count, 'stored row')}."
        if is_upsert := config.mode == "upsert":
            text += f" A delivery with such a key is rejected. Change load.key, or run: dsp reload {subject.dataset.id}"
        yield effect("constraint", "blocks" if is_upsert else "warns", text, rows=count)


def check_effects(
    subject: CheckContext, then: DatasetConfig | None, rows_before: int, starts_over: bool, unsettled: Collection[str]
) -> Iterator[Effect]:
    """`unsettled` are the columns that could not take their declared type."""
    known = [replace(rule, position=0) for rule in expand_checks(then.checks)] if then else []
    for rule in expand_checks(subject.dataset.config.checks):
        is_error = rule.entry.severity == "error"
        if set(rule.columns) & set(unsettled) or (not is_error and replace(rule, position=0) in known):
            continue
        result = evaluate_check(rule, subject, rows_before)
        is_judged = result.measured is not None
        if not is_judged and starts_over and subject.dataset.config.is_derived:  # its next result has other columns
            continue
        if result.passed or (is_judged and rule.kind == "freshness"):  # that is the data's age, and no change
            continue
        if is_judged and row_checks.is_row_check(rule):
            found = effect_from_message(
                subject.dataset, "constraint", "warns", result.message, _STAY if is_error else ""
            )
            yield found.model_copy(update={"rows": int(result.measured or 0)})
        elif is_error and not _may_mend(rule, subject, is_judged, starts_over):
            yield effect_from_message(
                subject.dataset, "constraint", "blocks", result.message, "That stops the next load."
            )
        else:
            then_ = "The next load stops unless it mends that." * is_error
            yield effect_from_message(subject.dataset, "constraint", "warns", result.message, then_)


def _may_mend(rule: CheckRule, subject: CheckContext, is_judged: bool, starts_over: bool) -> bool:
    """Whether the verdict depends on the next delivery, or on another dataset's."""
    if not is_judged:
        return rule.kind == "references" and all(name in subject.columns for name in rule.columns)
    return starts_over or rule.kind == "max_change" or subject.row_count < (rule.entry.min_rows or 0)


def _count(subject: CheckContext, condition: pl.Expr) -> int:
    return int(subject.scan().select(condition.sum()).collect(engine="streaming").item())


def _repeats(subject: CheckContext, names: list[str]) -> int:
    if not set(names) <= set(subject.columns):
        return 0
    (rule,) = expand_checks([CheckConfig(column=tuple(names), unique=True)])
    return sum(rows.height for rows in row_checks.failing_rows(rule, subject))
