"""The fast paths of a load, and the settings under which each may be taken.

A fast path is a quicker route for ordinary input. It gives the same result as the general path, and falls back to that
path for any input that it cannot handle.

A fast path is allowed only if every setting in use is known to work with it. So a new setting takes the general path
until it is added to `COMPATIBLE` or `INCOMPATIBLE` below, and a test fails until then.

`DSP_FAST_PATHS=off` turns all fast paths off, to compare their results with those of the general path.
"""

import os
from collections.abc import Iterator
from enum import StrEnum

from pydantic import BaseModel

from dataset_platform import log
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import Format

SWITCH_VARIABLE = "DSP_FAST_PATHS"


class FastPath(StrEnum):
    """The fast paths that depend on a dataset's settings."""

    PLAIN_CSV = "plain_csv"
    """Polars splits delimited text that a regular expression has validated: `readers/csv/fast_path.py`."""
    JSON_TEMPLATE = "json_template"
    """Polars parses JSON records that are all written alike: `readers/json/fast_path.py`."""
    SCHEMA_SAMPLE = "schema_sample"
    """The keys of JSON Lines and XML come from the first records, which saves a pass: `readers/records.py`."""
    TYPE_HINTS = "type_hints"
    """Values written like the earlier ones of their column skip type inference: `readers/type_hints.py`."""
    STREAMING_WRITER = "streaming_writer"
    """Data files are written while the rest of the file is still being read: `loading/streaming_writer.py`."""
    SMALL_FILES = "small_files"
    """Many small files are conformed and written as one: `loading/small_files.py`."""
    JOINED_FILES = "joined_files"
    """Such files are joined before they are parsed: `readers/multi_file.py`."""


INCOMPATIBLE: dict[str, set[FastPath]] = {
    "checks": {FastPath.STREAMING_WRITER},
    "columns.*.unique": {FastPath.STREAMING_WRITER},
    "columns.*.index": {FastPath.STREAMING_WRITER},
    "columns.*.default": {FastPath.STREAMING_WRITER},  # a default has to wait for its column's type
    "load.close_missing": {FastPath.SMALL_FILES},
    "source.format.header_rows": {FastPath.JOINED_FILES},
    "source.format.skip_rows": {FastPath.JOINED_FILES},
    "source.format.skip_footer": {FastPath.JOINED_FILES},
    "source.format.verify_footer": {FastPath.JOINED_FILES},
    "source.format.skip_totals": {FastPath.JOINED_FILES},
    "source.format.skip_headings": {FastPath.JOINED_FILES},
    "source.format.join_headers": {FastPath.JOINED_FILES},
    "source.format.table": {FastPath.JOINED_FILES},
    "source.format.pgp": {FastPath.SMALL_FILES},
    "source.format.path": {FastPath.JSON_TEMPLATE},
}
"""The settings that rule out some fast paths. They work with all the others."""

COMPATIBLE: dict[str, set[str]] = {
    "": {
        *("name", "external_label", "description", "owner", "classification", "labels"),
        *("sensitivity", "show_values", "visibility", "schedule", "timezone", "alerts", "sinks", "compression"),
        *("source", "columns", "load", "keep"),
    },
    "source.": {
        *("type", "connection", "path", "pattern", "exclude", "subfolders", "date_pattern", "select"),
        *("after", "move_to", "watch", "settle_seconds", "format", "add_columns"),
    },
    "source.format.": {
        *("type", "encoding", "member", "max_expansion", "layout", "fields"),
        *("delimiter", "quote", "escape", "multiline", "header", "sheet", "skip_columns", "transpose"),
        *("trim", "null_values", "all_text", "locale", "date_order", "decimal_mark", "timezone", "latest_year"),
    },
    "columns.*.": {
        *("type", "from_", "label", "description", "tags"),
        *("prepare", "format", "locale", "nullable", "max_length"),
    },
    "load.": {
        *("mode", "key", "updated_at", "null_updated_at", "supersede", "on_rename"),
        *("on_invalid", "extra_columns", "allow_empty", "allow_shrink", "backup", "widen"),
    },
    "keep.": {"batches", "age", "undo", "until_processed", "originals"},
}
"""By section, the settings that work with every fast path. The load mode is judged by its properties."""


def are_enabled() -> bool:
    """Whether the switch allows fast paths. One that depends on no setting asks only this."""
    return os.environ.get(SWITCH_VARIABLE) != "off"


def is_allowed(fast_path: FastPath, settings: DatasetConfig | Format) -> bool:
    """Whether the settings allow a fast path. The decision goes to the debug log.

    A reader passes its `Format`, since no other setting reaches it.
    """
    obstacle = next(_obstacles(fast_path, settings), None)
    if obstacle is None:
        log.debug("fast path", name=fast_path.value, allowed=True)
    else:
        log.debug("fast path", name=fast_path.value, allowed=False, reason=obstacle)
    return obstacle is None


def sections_of(settings: DatasetConfig | Format) -> Iterator[tuple[str, BaseModel]]:
    """The sections whose settings must be classified, each with its prefix.

    The keys of a database, API or derived source only say what to fetch, which no fast path sees.
    """
    if isinstance(settings, Format):
        yield "source.format.", settings
        return
    yield "", settings
    yield "source.", settings.files_source
    yield "source.format.", settings.source.format
    yield "load.", settings.load
    yield "keep.", settings.keep
    for column in settings.columns.values():
        yield "columns.*.", column


def _obstacles(fast_path: FastPath, settings: DatasetConfig | Format) -> Iterator[str]:
    """The names of whatever rules the fast path out."""
    if not are_enabled():
        yield SWITCH_VARIABLE
    if fast_path == FastPath.STREAMING_WRITER and isinstance(settings, DatasetConfig):
        mode = settings.load_mode
        if not (mode.appends or mode.replaces):
            yield "load.mode"
    for prefix, section in sections_of(settings):
        for key in sorted(section.model_fields_set - COMPATIBLE[prefix]):
            ruled_out = INCOMPATIBLE.get(prefix + key, set(FastPath))
            if fast_path in ruled_out and _is_in_use(section, key):
                yield prefix + key


def _is_in_use(section: BaseModel, key: str) -> bool:
    value = getattr(section, key)
    if key in ("skip_rows", "skip_footer", "skip_totals", "skip_headings") and value in (0, False):
        return False
    return bool(value != type(section).model_fields[key].get_default(call_default_factory=True))
