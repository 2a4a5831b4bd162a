"""The fingerprints of settings that are stored in the ledger, to tell later whether the settings have changed.

A fingerprint must keep its value across releases. Otherwise an upgrade would reload files and reset cursors. So the
hashed text is built from the field lists below, and depends on neither a class's name nor the order of its fields.

Adding a setting needs no change here. Defaults are left out, so no fingerprint changes until someone sets it, and
unlisted fields follow the listed ones in alphabetical order. Never edit a list, and never rename a listed field.
"""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import to_json

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.pulls import PulledSource

_PULL = "connection cursor look_back null_cursor format add_columns"
_DERIVED = "watch format add_columns type"
_PREPARE_STEP = "replace regex with email phone invalid"
_MASK = "method length kind locale with_ first last days by"
SOURCE_FIELD_ORDER = {
    "files": "type connection path pattern exclude subfolders date_pattern select after move_to watch settle_seconds "
    "format add_columns",
    "sql": f"{_PULL} type table query",
    "rest": f"{_PULL} type base_url endpoint method params headers body path first_cursor pagination",
    "salesforce": f"{_PULL} columns filter order limit type object api",
    "business_central": f"{_PULL} columns filter order limit type company entity api decimal_scale page_size",
    "query": f"{_DERIVED} sql inputs",
    "combine": f"{_DERIVED} datasets key match_any placeholders real_keys survive null_updated_at aggregates computed "
    "scores where order limit",
    "python": f"{_DERIVED} function inputs assets",
    "masked": f"{_DERIVED} dataset rule",
}
"""The fields of `source` in the order in which they are hashed, by the source's `type`."""
FIELD_ORDER = {
    "source.format": "type encoding delimiter quote escape multiline header header_rows skip_rows skip_footer sheet "
    "skip_columns transpose path layout member max_expansion trim null_values all_text locale timezone latest_year "
    "fields join_headers skip_totals table verify_footer skip_headings",
    "source.format.fields": "header start end kind summary tags",
    "source.pagination": "type param send_in first_page first_offset page_size size_param next_path has_more_path "
    "total_pages_path total_path max_pages",
    "source.inputs.*": "rows batches latest",
    "source.datasets.*": "rows batches latest category columns updated_at where",
    "source.datasets.*.columns.*": "from_ prepare",
    "source.datasets.*.columns.*.prepare": _PREPARE_STEP,
    "source.aggregates.*": "join where order_by columns",
    "source.aggregates.*.columns.*": "function of",
    "source.scores.*": "when points",
    "columns.*": "type from_ label description tags prepare format locale default unique nullable max_length index",
    "columns.*.prepare": _PREPARE_STEP,
    "load": "mode key updated_at null_updated_at close_missing supersede on_invalid extra_columns allow_empty "
    "allow_shrink backup",
    "checks": "column not_null unique min max values pattern references min_rows max_rows max_change freshness sql "
    "name severity",
    "connection": "url endpoint environment company",
    "masking": "key columns tags locale include exclude limit include_columns exclude_columns datasets overwrite",
    "masking.columns.*": _MASK,
    "masking.tags.*": _MASK,
}
"""The same for the other sections, by their path in the YAML. `*` stands for a name that the user chooses."""
_LOAD_SECTIONS = ("source", "columns", "load", "checks")
_NOT_IN_PULL_SCOPE = ("connection", "look_back", "format", "add_columns", "verify", "deletes", "cdc")


def config_fingerprint(config: DatasetConfig, *, with_tags: bool = False) -> str:
    """Changes with every setting that can change the rows that a file loads as.

    Tags and PGP keys cannot, so they are left out. Older ledger entries hold the form `with_tags`.
    """
    if not with_tags:
        config = _without_tags(config)
    settings = config.with_pgp(None).model_dump(mode="json", include=set(_LOAD_SECTIONS), exclude_defaults=True)
    sections = {name: _in_stored_order(settings[name], name) for name in _LOAD_SECTIONS if name in settings}
    return digest(to_json(sections).decode())


def pull_scope_fingerprint(source: PulledSource, connection: Section) -> str:
    """Changes with the settings that select the pulled rows and columns. A cursor is valid only for one scope."""
    selection = settings_json(source, "source", exclude={*_NOT_IN_PULL_SCOPE, *source.transport_keys})
    if isinstance(connection, SqlConnection):
        host_and_path = connection.url.partition("://")[2].partition("?")[0]
        database = host_and_path.partition("/")[2]
        return digest(selection + database)
    other_fields = type(connection).model_fields.keys() - FIELD_ORDER["connection"].split()
    return digest(selection + settings_json(connection, "connection", exclude=other_fields))


def settings_json(section: Section, path: str, *, exclude: Collection[str] = ()) -> str:
    """The stable text of a section's non-default settings. `path` is `source` or a key of `FIELD_ORDER`."""
    return to_json(ordered_settings(section, path, exclude=exclude)).decode()


def ordered_settings(section: Section, path: str, *, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Like `settings_json`, for a caller that picks fields before it hashes them."""
    return dict(_in_stored_order(section.model_dump(mode="json", exclude=set(exclude), exclude_defaults=True), path))


def digest(text: str, length: int = 16) -> str:
    """The first hexadecimal digits of the text's SHA-256."""
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def literal_text(value: object) -> str:
    """Plain data in Python's notation, which several stored fingerprints hash. Any other object raises TypeError."""
    match value:
        case None:
            return "None"
        case bool():
            return "True" if value else "False"
        case int():
            return f"{value:d}"
        case str():
            quote = '"' if "'" in value and '"' not in value else "'"
            return quote + "".join(_escape(character, quote) for character in value) + quote
        case list():
            return f"[{', '.join(map(literal_text, value))}]"
        case tuple():
            items = ", ".join(map(literal_text, value))
            return f"({items},)" if len(value) == 1 else f"({items})"
        case dict():
            return "{" + ", ".join(f"{literal_text(key)}: {literal_text(item)}" for key, item in value.items()) + "}"
    raise TypeError(f"A {type(value).__name__} has no stable text for a fingerprint.")


def _escape(character: str, quote: str) -> str:
    if character == quote:
        return "\\" + quote
    if character == "\\" or not character.isprintable():
        return character.encode("unicode_escape").decode()
    return character


def _without_tags(config: DatasetConfig) -> DatasetConfig:
    """A column that is declared only for its tags counts as undeclared, unless undeclared columns are kept out."""
    names = sorted(config.columns) if config.source.format.layout else list(config.columns)
    columns = {
        name: config.columns[name].model_copy(update={"tags": ()})
        for name in names
        if not config.columns[name].has_only_tags or config.load.extra_columns != "add"
    }
    return config.model_copy(update={"columns": columns})


def _in_stored_order(value: Any, path: str) -> Any:
    """Sort the fields of each section in dumped settings. The user's own mappings and lists keep their order."""
    if isinstance(value, list):
        return [_in_stored_order(item, path) for item in value]
    if not isinstance(value, Mapping):
        return value
    order = SOURCE_FIELD_ORDER.get(value.get("type", "files"), "") if path == "source" else FIELD_ORDER.get(path)
    if order is None:
        return {name: _in_stored_order(item, f"{path}.*") for name, item in value.items()}
    listed = [name for name in order.split() if name in value]
    unlisted = sorted(value.keys() - listed)
    return {name: _in_stored_order(value[name], f"{path}.{name}") for name in listed + unlisted}
