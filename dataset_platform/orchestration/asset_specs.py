"""How a dataset appears in Dagster's catalog: its key, dependencies, tags and the metadata from its YAML."""

import re
import unicodedata
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import dagster as dg

from dataset_platform.api.publishing import configured_public_url
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.project import ID_PATTERN, DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.orchestration.metadata import table_schema
from dataset_platform.orchestration.runs import external_assets
from dataset_platform.sources.derived.fingerprint import normalized_fingerprint

_FORBIDDEN_IN_TAGS = "[^A-Za-z0-9_.-]"
_FORBIDDEN_IN_GROUPS = "[^A-Za-z0-9_]"
_MAX_NAME_LENGTH = 63


def asset_spec(dataset: DatasetSpec) -> dg.AssetSpec:
    config = dataset.config
    source_kind = (config.source.format.type or "file") if config.takes_files else config.source.type
    return dg.AssetSpec(
        dataset.id,
        deps=[*(upstream.id for upstream in dataset.inputs), *external_assets(dataset)],
        description=config.description,
        group_name=_dagster_name(dataset.space or "default", _FORBIDDEN_IN_GROUPS),
        owners=[config.owner] if config.owner else None,
        kinds={config.classification, "deltalake", source_kind},
        tags=_tags(dataset),
        metadata=_definition_metadata(dataset),
        code_version=normalized_fingerprint(dataset),
        skippable=True,
    )


def invalid_dataset_spec(dataset_id: str, error: PlatformError) -> dg.AssetSpec:
    """Keeps a dataset whose YAML is wrong in sight, with its mistakes as its description."""
    mistakes = "\n".join(f"    {line}" for line in str(error).splitlines())
    key = dataset_id if ID_PATTERN.fullmatch(dataset_id) else f"_{dataset_id.encode(errors='replace').hex()}"
    return dg.AssetSpec(key, description=f"The YAML is wrong:\n\n{mistakes}", group_name="invalid", skippable=True)


def _tags(dataset: DatasetSpec) -> dict[str, str]:
    config = dataset.config
    tags: dict[str, str] = {f"label/{_dagster_name(label)}": "" for label in config.labels}
    tags["classification"] = config.classification
    tags["sensitivity"] = config.sensitivity
    tags["mode"] = config.mode
    tags["visibility"] = config.visibility
    tags["connector"] = dataset.connector
    if config.owner:
        tags["owner"] = _dagster_name(config.owner.replace("@", "_at_"))
    if config.source.connection:
        tags["connection"] = _dagster_name(config.source.connection)
    return tags | {f"column/{_dagster_name(name)}": "" for name in config.columns}


def _definition_metadata(dataset: DatasetSpec) -> dict[str, Any]:
    config = dataset.config
    yaml_path = dataset.project.relative_path(dataset.file)
    sql_file = config.source.sql_file if isinstance(config.source, QuerySource) else None
    links = [_link_to(dataset, path) for path in (yaml_path, sql_file) if path]
    metadata: dict[str, Any] = {
        "name": dg.MetadataValue.text(config.name or dataset.id),
        "yaml": dg.MetadataValue.text(yaml_path),
        "dagster/code_references": dg.CodeReferencesMetadataValue(code_references=links),
    }
    with suppress(ConfigError):  # `dsp serve` says what is wrong with the address
        if site_url := configured_public_url(dataset.project):
            metadata["page"] = dg.MetadataValue.url(f"{site_url}/catalog/{dataset.id}")
    if config.takes_files and dataset.project.platform.dropzones:
        metadata["dropzone"] = dg.MetadataValue.path(str(dataset.dropzone))
    if config.source.connection:
        metadata["connection"] = dg.MetadataValue.text(config.source.connection)
    if isinstance(config.source, QuerySource):
        metadata["sql"] = dg.MetadataValue.text(config.source.sql)
    if config.columns:
        metadata["dagster/column_schema"] = table_schema(evolved_columns({}, {}, config), config)
    return metadata


def _link_to(dataset: DatasetSpec, path: str) -> dg.UrlCodeReference | dg.LocalFileCodeReference:
    repository_url = dataset.project.platform.repository_url
    if repository_url:
        return dg.UrlCodeReference(url=f"{repository_url.rstrip('/')}/{quote(path)}", label=path)
    return dg.LocalFileCodeReference(file_path=str(dataset.project.root / path), line_number=1, label=path)


def _dagster_name(text: str, forbidden: str = _FORBIDDEN_IN_TAGS) -> str:
    """`text` in the characters that Dagster allows. Accents are dropped, and other letters become their code points."""
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    ascii_only = re.sub(r"[^\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", without_accents)
    return re.sub(forbidden, "_", ascii_only)[:_MAX_NAME_LENGTH] or "_"
