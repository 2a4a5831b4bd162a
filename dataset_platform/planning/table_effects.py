"""The settings that a table was loaded with, from its reports and its ledger.

The constraints and checks that stored rows break. A load judges only the rows that it writes.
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
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.constraints import required_columns
from dataset_platform.loading.prepared_keys import stored_reading_settings
from dataset_platform.planning.config_effects import changed_read_settings
from dataset_platform.planning.plan import Effect, EffectKind, EffectLevel, effect
from dataset_platform.planning.settings_diff import dataset_settings, diff_settings, normalize_duration
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.originals import list_originals
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def as_reported(config: DatasetConfig) -> DatasetConfig:
    """What is left of a config once a report has held it, so that like is compared with like."""
    return _parsed(config.model_dump(mode="json", by_alias=True))


def last_load_config(snapshot: Snapshot, now: DatasetConfig | None) -> DatasetConfig | None:
    """At the latest load that did not fail. An option of that one load is no setting, so `now` stands in for it."""
    report = _latest(snapshot.folder, lambda each: each.action in ("load", "reload"))
    config = _config_of(report) if report else None
    if report is None or config is None or now is None:
        return config
    own = {"backup": now.load.backup} if config.load.backup else {}
    options = snapshot.ledger.entries().filter(pl.col("load_id") == report.id).select("options").collect().to_series()
    if options.is_empty() or options.str.json_path_match("$.mode").is_not_null().any():
        usual = snapshot.ledger.entries().filter(pl.col("options").str.json_path_match("$.mode").is_null())
        modes = usual.select("mode").tail(1).collect().to_series()
        mode = now.mode if now.mode == config.mode or modes.is_empty() else modes.item()
        config = config.with_mode(mode)
    return config.model_copy(update={"load": config.load.model_copy(update=own)})


def last_retention_config(folder: StoragePath) -> DatasetConfig | None:
    """At the latest run that applied `keep`. A refresh that finds nothing new does not."""
    report = _latest(
        folder, lambda each: each.action in ("maintain", "reload") or any(f.status == "loaded" for f in each.files)
    )
    return _config_of(report) if report else None


def _latest(folder: StoragePath, counts: Callable[[Report], bool]) -> Report | None:
    reports = ReportStore(folder).reports()
    return next((each for each in reports if each.status in ("success", "warning") and counts(each)), None)


def _config_of(report: Report) -> DatasetConfig | None:
    try:
        return _parsed(_without_former_default(report.config))
    except ValidationError:
        return None


def _without_former_default(dump: dict[str, Any]) -> dict[str, Any]:
    """Reports of 0.3.0, which have no `allow_shrink`, hold `latest_year: +49` where the YAML did not set it."""
    source = dump.get("source", {})
    if "allow_shrink" in dump.get("load", {}) or source.get("format", {}).get("latest_year") != "+49":
        return dump
    return dump | {"source": source | {"format": source["format"] | {"latest_year": None}}}


def _parsed(dump: dict[str, Any]) -> DatasetConfig:
    def respelled(section: dict[str, Any], *keys: str) -> dict[str, Any]:
        return section | {key: normalize_duration(section[key]) for key in keys if section.get(key)}

    own = {key: value for key, value in dump.items() if key != "options"}
    own["keep"] = respelled(own.get("keep", {}), "age", "undo")
    own["checks"] = [respelled(each, "freshness") for each in own.get("checks", ())]
    return DatasetConfig.model_validate(own)


def reload_effects(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Effect]:
    """Batches that today's settings would read otherwise."""
    now, batches = DatasetConfig.model_validate_json(dataset.config.read_settings_json), defaultdict[str, set[int]](set)
    for settings, numbers in stored_reading_settings(snapshot.ledger, snapshot.ledger.state):
        then = DatasetConfig.model_validate_json(settings)
        for key in changed_read_settings(then, now, diff_settings(dataset_settings(then), dataset_settings(now))):
            batches[key].update(numbers)
    if not batches:
        return
    way = f"To read them again: dsp reload {dataset.id}"
    if dataset.config.is_derived:
        way = f"To build them again: dsp refresh {dataset.id} --full"
    elif set(snapshot.ledger.live_entries()["sha256"]) - {sha256 for sha256, _ in list_originals(snapshot.folder)}:
        way = "Not all originals are kept, so dsp reload cannot read them again."
    count = counted(len(set[int]().union(*batches.values())), "batch")
    yield effect("reload", "warns", f"The rows of {count} stay as they were read, by other {', '.join(batches)}. {way}")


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
