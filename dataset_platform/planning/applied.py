"""The settings that a table was loaded with, from its reports and its ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import counted
from dataset_platform.loading.prepared_keys import stored_reading_settings
from dataset_platform.planning.declared import changed_read_settings
from dataset_platform.planning.plan import Effect, effect
from dataset_platform.planning.settings import dataset_settings, diff_settings, normalize_duration
from dataset_platform.store.history import ReportStore
from dataset_platform.store.originals import list_originals
from dataset_platform.store.report import Report
from dataset_platform.store.snapshot import Snapshot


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


def last_retention_config(folder: Path) -> DatasetConfig | None:
    """At the latest run that applied `keep`. A refresh that finds nothing new does not."""
    report = _latest(
        folder, lambda each: each.action in ("maintain", "reload") or any(f.status == "loaded" for f in each.files)
    )
    return _config_of(report) if report else None


def _latest(folder: Path, counts: Callable[[Report], bool]) -> Report | None:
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
