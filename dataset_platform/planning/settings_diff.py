"""Settings as dotted keys, and how two sets of them differ. What may be a secret is compared, and not shown.

What decides how a dataset loads, and stands outside its own file.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.connections.base import SECRET_KEYS
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.plan import SettingChange
from dataset_platform.sources.derived.fingerprint import code_files

MAX_VALUE_LENGTH = 300
_HOURS_A_YEAR = 8766
_HIDDEN = "(not shown)"
_MAY_HOLD_SECRETS = re.compile(
    r"(?:defaults\.)?source\.(?:headers|params|body)\b|storage_options\.|alerts\.channels\."
    rf"|connections\.\w+\.(?:headers|params)\b|(?:connections|alerts)\.(?:.*\.)?(?:url|{'|'.join(SECRET_KEYS)})$"
)
_IS_ADDRESS = re.compile(r"(?:url|endpoint|other_hosts)$")


@dataclass(frozen=True)
class FlatSettings:
    values: dict[str, Any] = field(default_factory=dict)
    stated: frozenset[str] = frozenset()
    """The keys that are not at their default."""

    def __or__(self, other: "FlatSettings") -> "FlatSettings":
        return FlatSettings(self.values | other.values, self.stated | other.stated)


def explicit_settings(values: Mapping[str, Any]) -> FlatSettings:
    return FlatSettings(dict(values), frozenset(values))


def flatten_settings(model: BaseModel, under: str = "") -> FlatSettings:
    full, sparse = (model.model_dump(mode="json", by_alias=True, exclude_defaults=each) for each in (False, True))
    return FlatSettings(dict(_flat(full, under)), frozenset(key for key, _ in _flat(sparse, under)))


def dataset_settings(config: DatasetConfig) -> FlatSettings:
    """As they take effect: a mode that follows from other settings counts, and each check stands by its name."""
    checks = {
        f"checks.{r.name}": f"{r.description}; severity: {r.entry.severity}" for r in expand_checks(config.checks)
    }
    declared = {f"columns.{name}": "declared" for name, column in config.columns.items() if column == type(column)()}
    own = flatten_settings(config.model_copy(update={"checks": ()}))
    follows = {"load.mode": config.mode, "load.key": config.key, "source.type": config.source.type}
    return own | explicit_settings(checks | declared | follows)


def normalize_duration(duration: str) -> str:
    """Older reports have years as hours and weeks as days, which can be more than the YAML allows."""
    if not (found := re.fullmatch(r"(\d{4,})([hd])", duration)):
        return duration
    hours = int(found[1]) * (24 if found[2] == "d" else 1)
    if hours % _HOURS_A_YEAR == 0 and hours <= 100 * _HOURS_A_YEAR:
        return f"{hours // _HOURS_A_YEAR}y"
    return f"{hours // 168}w" if len(found[1]) > 4 else duration


def diff_settings(before: FlatSettings, after: FlatSettings) -> list[SettingChange]:
    found = []
    for key in sorted(before.stated | after.stated):
        old, new = before.values.get(key), after.values.get(key)
        if old != new and not _is_bare_column(key, before, after):
            found.append(SettingChange(key=key, before=_shown(key, old), after=_shown(key, new)))
    return [each for each in found if each.before or each.after]


def _is_bare_column(key: str, *sides: FlatSettings) -> bool:
    """That a column gains its first setting, or loses its last, is told by that setting."""
    return bool(re.fullmatch(r"columns\.\w+", key)) and all(f"{key}.type" in side.values for side in sides)


def _flat(data: Mapping[str, Any], under: str) -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{under}{key}.")
        else:
            yield f"{under}{key}", value


def _shown(key: str, value: Any) -> str | None:
    if value is None or value == []:
        return None
    text = value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)
    if _MAY_HOLD_SECRETS.match(key) and not re.fullmatch(r"\$\{\w+\}", text):
        return _HIDDEN
    if _IS_ADDRESS.search(key):
        text = re.sub(r"(?<=://)[^/]*@|(?<=\?).+", _HIDDEN, text)
    return normalize_duration(text) if key.endswith(("keep.age", "keep.undo")) else text


def shorten_change(setting: SettingChange) -> SettingChange:
    """Of two long texts, such as queries, the part from where they differ."""
    old, new = (text and " ".join(text.split()) for text in (setting.before, setting.after))
    same = next((n for n, pair in enumerate(zip(old or "", new or "", strict=False)) if pair[0] != pair[1]), None)
    same = min(len(old or ""), len(new or "")) if same is None else same
    start = max(same - 40, 0) if max(len(old or ""), len(new or "")) > MAX_VALUE_LENGTH else 0

    def part(text: str | None) -> str | None:
        return text and "…" * bool(start) + text[start : start + MAX_VALUE_LENGTH] + "…" * (
            len(text) > start + MAX_VALUE_LENGTH
        )

    return SettingChange(key=setting.key, before=part(old), after=part(new))


CODE_PREFIX = "code of "


def settings_in_project(dataset: DatasetSpec) -> FlatSettings:
    project, source = dataset.project, dataset.config.source
    found = dataset_settings(dataset.config) | explicit_settings(
        {"timezone": dataset.timezone, "storage": project.platform.storage}
    )
    sinks = dataset.config.sinks.values()
    for name in filter(None, [source.connection, *(sink.connection for sink in sinks)]):
        found |= flatten_settings(project.connection(name), f"connections.{name}.")
    for name in filter(None, [sink.rule for sink in sinks]):
        found |= flatten_settings(project.masking_rule(name), f"masking.{name}.")
    if isinstance(source, MaskedSource):
        (original,) = dataset.inputs
        tags = {f"masking.{source.rule}, tags of {n}": list(c.tags) for n, c in original.config.columns.items()}
        found |= flatten_settings(project.masking_rule(source.rule), f"masking.{source.rule}.") | explicit_settings(
            tags
        )
    if isinstance(source, PythonSource):
        files = code_files(project.root, source)
        found |= explicit_settings({CODE_PREFIX + project.relative_path(path): _digest(path) for path in files})
    return found


def _digest(path: Path) -> str:
    """Git may have changed the line ends of the working tree."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]
