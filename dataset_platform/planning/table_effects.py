"""Compares a stored table with the current config: the settings it was loaded with, and the rules its rows violate.

A load validates only the rows that it writes, so a plan is the one place that finds violations in stored rows.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import ValidationError

from dataset_platform.checks import rows as row_checks
from dataset_platform.checks.context import CheckContext
from dataset_platform.checks.table import evaluate_check
from dataset_platform.config.models.checks import CheckConfig, CheckRule, expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.constraints import required_columns
from dataset_platform.loading.prepared_keys import stored_reading_settings
from dataset_platform.planning.config_effects import changed_read_settings
from dataset_platform.planning.plan import Effect, EffectKind, EffectLevel, effect
from dataset_platform.planning.settings_diff import dataset_settings, diff_settings, normalize_duration
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.schema.types import BINARY
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.originals import list_originals
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted

_ROWS_STAY = "Stored rows stay, but such a row in a delivery is invalid."


# The settings that a table was loaded with. Each report stores a copy of them.


def as_reported(config: DatasetConfig) -> DatasetConfig:
    """The config after a round trip through a report, so that it can be compared with one that came from a report."""
    return _parse_reported_config(config.model_dump(mode="json", by_alias=True))


def last_load_config(snapshot: Snapshot, current: DatasetConfig) -> DatasetConfig | None:
    """The config of the latest load that did not fail, or None if no report has it.

    A report also holds the options of its own load, such as --mode and --backup. Those are not changes of the YAML, so
    they are taken out again.
    """
    report = _latest_report(snapshot.folder, lambda report: report.action in ("load", "reload"))
    config = _config_of(report) if report else None
    if report is None or config is None:
        return None
    entries = snapshot.ledger.entries()
    overrides_mode = pl.col("options").str.json_path_match("$.mode").is_not_null()
    overrides = entries.filter(pl.col("load_id") == report.id).select(overrides_mode).collect().to_series()
    if overrides.is_empty() or overrides.any():  # a load that left no entry may have overridden it too
        configured_modes = entries.filter(~overrides_mode).select("mode").tail(1).collect().to_series()
        if current.mode == config.mode or configured_modes.is_empty():
            config = config.with_mode(current.mode)
        else:
            config = config.with_mode(configured_modes.item())
    if config.load.backup:
        config = config.model_copy(update={"load": config.load.model_copy(update={"backup": current.load.backup})})
    return config


def last_retention_config(folder: StoragePath) -> DatasetConfig | None:
    """The config of the latest run that applied the retention policy. A refresh that finds nothing new does not."""

    def applied_retention(report: Report) -> bool:
        return report.action in ("maintain", "reload") or any(file.status == "loaded" for file in report.files)

    report = _latest_report(folder, applied_retention)
    return _config_of(report) if report else None


def _latest_report(folder: StoragePath, condition: Callable[[Report], bool]) -> Report | None:
    """The latest report that did not fail and meets the condition."""
    reports = ReportStore(folder).reports()
    return next((report for report in reports if report.status in ("success", "warning") and condition(report)), None)


def _config_of(report: Report) -> DatasetConfig | None:
    try:
        return _parse_reported_config(_without_former_default(report.config))
    except ValidationError:
        return None


def _without_former_default(dump: dict[str, Any]) -> dict[str, Any]:
    """Older reports, recognizable by having no `allow_shrink`, store an unset `latest_year` as +49."""
    source = dump.get("source", {})
    if "allow_shrink" in dump.get("load", {}) or source.get("format", {}).get("latest_year") != "+49":
        return dump
    return dump | {"source": source | {"format": source["format"] | {"latest_year": None}}}


def _parse_reported_config(dump: dict[str, Any]) -> DatasetConfig:
    def with_normalized_durations(section: dict[str, Any], *keys: str) -> dict[str, Any]:
        return section | {key: normalize_duration(section[key]) for key in keys if section.get(key)}

    settings = {key: value for key, value in dump.items() if key != "options"}
    settings["keep"] = with_normalized_durations(settings.get("keep", {}), "age", "undo")
    settings["checks"] = [with_normalized_durations(check, "freshness") for check in settings.get("checks", ())]
    return DatasetConfig.model_validate(settings)


# Effects on the stored rows


def effect_from_message(
    dataset: DatasetSpec, kind: EffectKind, level: EffectLevel, message: Message, suffix: str = ""
) -> Effect:
    """An effect from a load's message. Plans end up in CI logs, so it quotes only the values that Dagster may show."""
    return Effect(
        kind=kind,
        level=level,
        message=f"{redacted_text(dataset, message)} {suffix}".strip(),
        without_values=f"{message.without_values} {suffix}".strip(),
        column=message.column,
    )


def reload_effects(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Effect]:
    """Warns of the batches that the current settings would read differently."""
    current = DatasetConfig.model_validate_json(dataset.config.read_settings_json)
    batches_by_key = defaultdict[str, set[int]](set)
    for settings_json, batches in stored_reading_settings(snapshot.ledger, snapshot.ledger.state):
        stored = DatasetConfig.model_validate_json(settings_json)
        changes = diff_settings(dataset_settings(stored), dataset_settings(current))
        for key in changed_read_settings(stored, current, changes):
            batches_by_key[key].update(batches)
    if not batches_by_key:
        return
    if dataset.config.is_derived:
        advice = f"To build them again: dsp refresh {dataset.id} --full"
    elif _has_all_originals(snapshot):
        advice = f"To read them again: dsp reload {dataset.id}"
    else:
        advice = "Not all originals are kept, so dsp reload cannot read them again."
    batch_count = len({batch for batches in batches_by_key.values() for batch in batches})
    text = f"The rows of {counted(batch_count, 'batch')} were read with other settings ({', '.join(batches_by_key)})."
    yield effect("reload", "warns", f"{text} {advice}")


def _has_all_originals(snapshot: Snapshot) -> bool:
    kept = {sha256 for sha256, _ in list_originals(snapshot.folder)}
    return set(snapshot.ledger.live_entries()["sha256"]) <= kept


def constraint_effects(context: CheckContext) -> Iterator[Effect]:
    """Counts the stored rows that violate `nullable`, `max_length`, `unique` or the key."""
    yield from _null_effects(context)
    yield from _length_effects(context)
    yield from _duplicate_effects(context)


def _null_effects(context: CheckContext) -> Iterator[Effect]:
    config = context.dataset.config
    reasons = {
        name: f"columns.{name}.nullable is false" for name, column in config.columns.items() if not column.nullable
    }
    for name, reason in (reasons | required_columns(config)).items():
        count = _count_rows(context, pl.col(name).is_null()) if name in context.columns else context.row_count
        if count:
            text = f"{name} has no value in {counted(count, 'stored row')}, and {reason}. {_ROWS_STAY}"
            yield effect("constraint", "warns", text, name, count)


def _length_effects(context: CheckContext) -> Iterator[Effect]:
    for name, declared in context.dataset.config.columns.items():
        column_type = context.columns[name].type if name in context.columns else None
        if not declared.max_length or not column_type or column_type.is_nested or column_type == BINARY:
            continue
        if count := _count_rows(context, pl.col(name).cast(pl.String).str.len_chars() > declared.max_length):
            text = f"{name} is longer than its max_length of {declared.max_length} in {counted(count, 'stored row')}."
            yield effect("constraint", "warns", f"{text} {_ROWS_STAY}", name, count)


def _duplicate_effects(context: CheckContext) -> Iterator[Effect]:
    config = context.dataset.config
    key = config.key if config.load_mode.needs_key else []
    for name in config.unique_columns:
        if [name] != key and (count := _count_duplicates(context, [name])):
            text = f"{name} repeats a value in {counted(count, 'stored row')}, and columns.{name}.unique is true."
            yield effect("constraint", "warns", f"{text} {_ROWS_STAY}", name, count)
    if key and (count := _count_duplicates(context, key)):
        text = f"The key {', '.join(key)} repeats in {counted(count, 'stored row')}."
        if config.load_mode.overwrites_rows:
            advice = f"Change load.key, or run: dsp reload {context.dataset.id}"
            yield effect("constraint", "blocks", f"{text} A delivery with such a key is rejected. {advice}", rows=count)
        else:
            yield effect("constraint", "warns", text, rows=count)


def _count_rows(context: CheckContext, condition: pl.Expr) -> int:
    return int(context.scan().select(condition.sum()).collect(engine="streaming").item())


def _count_duplicates(context: CheckContext, names: list[str]) -> int:
    if not set(names) <= set(context.columns):
        return 0
    (rule,) = expand_checks([CheckConfig(column=tuple(names), unique=True)])
    return sum(rows.height for rows in row_checks.failing_rows(rule, context))


def check_effects(
    context: CheckContext,
    old_config: DatasetConfig | None,
    rows_before: int,
    starts_over: bool,
    unmigrated_columns: Collection[str],
) -> Iterator[Effect]:
    """Evaluates the checks on the stored rows. A check with severity warn is evaluated only if it is new.

    `starts_over` says that the next load replaces all rows. `unmigrated_columns` could not take their declared type.
    """
    dataset = context.dataset
    old_rules = [replace(rule, position=0) for rule in expand_checks(old_config.checks)] if old_config else []
    for rule in expand_checks(dataset.config.checks):
        is_error = rule.entry.severity == "error"
        is_new = replace(rule, position=0) not in old_rules
        if set(rule.columns) & set(unmigrated_columns) or not (is_error or is_new):
            continue
        result = evaluate_check(rule, context, rows_before)
        if result.passed:
            continue
        if result.measured is None:  # the check could not be evaluated
            if starts_over and dataset.config.is_derived:  # its next result has other columns
                continue
            may_pass_later = rule.kind == "references" and all(name in context.columns for name in rule.columns)
        elif rule.kind == "freshness":  # the data's age is no effect of a config change
            continue
        elif row_checks.is_row_check(rule):
            warning = effect_from_message(
                dataset, "constraint", "warns", result.message, _ROWS_STAY if is_error else ""
            )
            yield warning.model_copy(update={"rows": int(result.measured)})
            continue
        else:
            may_pass_later = starts_over or _depends_on_next_delivery(rule, context)

        if is_error and not may_pass_later:
            yield effect_from_message(dataset, "constraint", "blocks", result.message, "That stops the next load.")
        else:
            suffix = "The next load stops unless it fixes that." if is_error else ""
            yield effect_from_message(dataset, "constraint", "warns", result.message, suffix)


def _depends_on_next_delivery(rule: CheckRule, context: CheckContext) -> bool:
    return rule.kind == "max_change" or context.row_count < (rule.entry.min_rows or 0)
