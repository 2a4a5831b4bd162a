"""Flattens settings to dotted keys, and diffs two sets of them. A possible secret is compared but not shown."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.columns import DeclaredColumn
from dataset_platform.config.models.connections.base import SECRET_KEYS
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource, QuerySource
from dataset_platform.config.models.fields import HOURS_PER_UNIT
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import equivalent_queries
from dataset_platform.planning.plan import SettingChange
from dataset_platform.sources.derived.fingerprint import code_files

CODE_PREFIX = "code of "
"""Starts the key under which the hash of a Python file is compared like a setting."""
_HIDDEN = "(not shown)"
_SECRET_KEY = re.compile(
    r"(?:defaults\.)?source\.(?:headers|params|body)\b|storage_options\.|alerts\.channels\."
    rf"|connections\.\w+\.(?:headers|params)\b|(?:connections|alerts)\.(?:.*\.)?(?:url|{'|'.join(SECRET_KEYS)})$"
)
_URL_KEY = re.compile(r"(?:url|endpoint|other_hosts)$")
_URL_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*@|(?<=\?).+")


@dataclass(frozen=True)
class FlatSettings:
    """Settings by dotted key, such as `load.mode`, including defaults."""

    values: dict[str, Any] = field(default_factory=dict)
    explicit_keys: frozenset[str] = frozenset()
    """The keys that are not at their default. A diff looks only at these."""
    equivalents: dict[str, frozenset[str]] = field(default_factory=dict)
    """By key, the earlier values that count as unchanged."""

    def __or__(self, other: "FlatSettings") -> "FlatSettings":
        return FlatSettings(
            self.values | other.values, self.explicit_keys | other.explicit_keys, self.equivalents | other.equivalents
        )


def explicit_settings(values: Mapping[str, Any]) -> FlatSettings:
    """Settings that have no default, and so are always compared."""
    return FlatSettings(dict(values), frozenset(values))


def flatten_settings(model: BaseModel, prefix: str = "") -> FlatSettings:
    everything = model.model_dump(mode="json", by_alias=True)
    explicit = model.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return FlatSettings(dict(_flatten(everything, prefix)), frozenset(key for key, _ in _flatten(explicit, prefix)))


def _flatten(data: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def dataset_settings(config: DatasetConfig) -> FlatSettings:
    """A dataset's effective settings: with the mode and key that follow from the rest, and each check by its name."""
    effective: dict[str, Any] = {"load.mode": config.mode, "load.key": config.key, "source.type": config.source.type}
    for rule in expand_checks(config.checks):
        effective[f"checks.{rule.name}"] = f"{rule.description}; severity: {rule.entry.severity}"
    for name, column in config.columns.items():
        if column == DeclaredColumn():
            effective[f"columns.{name}"] = "declared"
    settings = flatten_settings(config.model_copy(update={"checks": ()})) | explicit_settings(effective)
    return settings | equivalent_settings(config)


def equivalent_settings(config: DatasetConfig) -> FlatSettings:
    """The other texts of a query, so that moving it to a file is no change."""
    if not isinstance(config.source, QuerySource):
        return FlatSettings()
    return FlatSettings(equivalents={"source.sql": equivalent_queries(config.source.sql)})


def settings_in_project(dataset: DatasetSpec) -> FlatSettings:
    """The dataset's settings, and what it depends on outside its file: space, connections, masking rules and code."""
    project = dataset.project
    source = dataset.config.source
    sinks = dataset.config.sinks.values()
    settings = dataset_settings(dataset.config)
    settings |= explicit_settings(
        {"space": dataset.space, "timezone": dataset.timezone, "storage": project.platform.storage}
    )
    for name in filter(None, [source.connection, *(sink.connection for sink in sinks)]):
        settings |= flatten_settings(project.connection(name), f"connections.{name}.")
    for name in filter(None, [sink.rule for sink in sinks]):
        settings |= flatten_settings(project.masking_rule(name), f"masking.{name}.")
    if isinstance(source, MaskedSource):
        settings |= flatten_settings(project.masking_rule(source.rule), f"masking.{source.rule}.")
        (unmasked,) = dataset.inputs
        columns = unmasked.config.columns.items()
        settings |= explicit_settings(
            {f"masking.{source.rule}, tags of {name}": list(column.tags) for name, column in columns}
        )
    if isinstance(source, PythonSource):
        files = code_files(project.root, source)
        settings |= explicit_settings({CODE_PREFIX + project.relative_path(path): _code_hash(path) for path in files})
    return settings


def _code_hash(path: Path) -> str:
    """Ignores line endings, which git may have converted in the working tree."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]


def diff_settings(before: FlatSettings, after: FlatSettings) -> list[SettingChange]:
    """The changed settings, sorted by key, with secrets hidden."""
    changes = []
    for key in sorted(before.explicit_keys | after.explicit_keys):
        old_value = before.values.get(key)
        new_value = after.values.get(key)
        if old_value == new_value or _is_redundant_column_key(key, before, after):
            continue
        if key in after.equivalents and old_value in after.equivalents[key]:
            continue
        change = SettingChange(key=key, before=_display_value(key, old_value), after=_display_value(key, new_value))
        if change.before or change.after:
            changes.append(change)
    return changes


def _is_redundant_column_key(key: str, before: FlatSettings, after: FlatSettings) -> bool:
    """`columns.NAME` marks a column without settings. If it gains its first or loses its last, that setting shows."""
    is_column_key = re.fullmatch(r"columns\.\w+", key) is not None
    return is_column_key and f"{key}.type" in before.values and f"{key}.type" in after.values


def _display_value(key: str, value: Any) -> str | None:
    if value is None or value == []:
        return None
    text = value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)
    is_secret = _SECRET_KEY.match(re.sub(r"^environments\.[\w-]+\.", "", key))
    if is_secret and not re.fullmatch(r"\$\{(?:\w+|file:[\w./~-]+)\}", text):
        return _HIDDEN
    if _URL_KEY.search(key):
        text = _URL_LOGIN_OR_QUERY.sub(_HIDDEN, text)
    return normalize_duration(text) if key.endswith(("keep.age", "keep.undo")) else text


def normalize_duration(duration: str) -> str:
    """Older reports store years as hours and weeks as days, with more digits than the YAML allows. Converts back."""
    match = re.fullmatch(r"(\d{4,})([hd])", duration)
    if not match:
        return duration
    hours = int(match[1]) * HOURS_PER_UNIT[match[2]]
    years, extra_hours = divmod(hours, HOURS_PER_UNIT["y"])
    if not extra_hours and years <= 100:
        return f"{years}y"
    return f"{hours // HOURS_PER_UNIT['w']}w" if len(match[1]) > 4 else duration
