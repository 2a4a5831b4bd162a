"""Adds to a dataset what its fixed-width layout declares. The YAML has the last word."""

from pathlib import Path

from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument
from dataset_platform.config.loader.fixed_width_layout import parse_layout
from dataset_platform.config.models.dataset import DatasetConfig, DeclaredColumn
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.schema.types import DATE, STRING

_TYPES = {"ALPHANUMERIC": STRING, "DATE": DATE}


def with_layout(
    config: DatasetConfig, root: Path, document: YamlDocument, mistakes: list[ConfigMistake]
) -> DatasetConfig:
    settings, here = config.source.format, ("source", "format")
    if settings.fields:
        mistakes.append(document.mistake((*here, "fields"), 'unknown key. Did you mean "layout"?'))
    if not settings.layout:
        return config
    try:
        fields, found = parse_layout((root / settings.layout).read_text("utf-8-sig"), settings.layout)
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        mistakes.append(document.mistake((*here, "layout"), f"{settings.layout} cannot be read: {reason}"))
        return config
    mistakes += found
    names = {loose_name(column.from_ or name): name for name, column in config.columns.items()}
    columns = {}
    for field in fields:
        if not field.is_filler:
            name = names.get(loose_name(field.header), column_name(field.header))
            own = config.columns.get(name, DeclaredColumn())
            stated = {"type": _TYPES.get(field.kind), "description": field.summary, "tags": field.tags}
            columns[name] = own.model_copy(update={k: v for k, v in stated.items() if k not in own.model_fields_set})
    source = config.source.model_copy(update={"format": settings.model_copy(update={"fields": fields})})
    return config.model_copy(update={"source": source, "columns": config.columns | columns})
