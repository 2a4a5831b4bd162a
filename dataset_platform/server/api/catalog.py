"""The routes that list the datasets which a key opens, their columns and their history."""

from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlencode

import polars as pl
from fastapi import APIRouter, Depends, Query, Request
from pydantic import AwareDatetime, BaseModel, ConfigDict

from dataset_platform import api
from dataset_platform.api.browsing import CatalogReader
from dataset_platform.api.publishing import KeyScope, allowed_upload_modes
from dataset_platform.catalog.describe import latest_load_fields
from dataset_platform.catalog.search import CatalogFilter, search_catalog
from dataset_platform.config.models.fields import Sensitivity
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column
from dataset_platform.server.auth import Authenticated, Principal, public_url
from dataset_platform.server.errors import error_responses, reject_unknown_parameters, server_log
from dataset_platform.store.reports.report import ReportAction, ReportStatus, RowCounts

router = APIRouter(tags=["Catalog"], responses=error_responses(401))
_SCOPES: tuple[KeyScope, ...] = ("read", "upload")


class CatalogEntry(BaseModel):
    """A dataset as one key sees it."""

    __qualname__ = "Dataset"  # its name in the OpenAPI document, and so in generated clients
    model_config = ConfigDict(title="Dataset", use_attribute_docstrings=True)

    id: str
    name: str
    """The external label, if it has one."""
    description: str | None
    owner: str | None
    classification: str
    sensitivity: Sensitivity
    labels: list[str]
    connector: str
    scopes: list[KeyScope]
    """What this key may do with it."""
    modes: list[ModeName]
    """The load modes that this key may upload in. The dataset's own comes first, if it is among them."""
    rows: int | None
    """Null for a key that cannot read."""
    last_load: datetime | None
    """When the latest load began, as in `dsp list`. Null before the first, and for a key that cannot read."""
    last_load_status: ReportStatus | None


class Catalog(BaseModel):
    """A key, with the datasets that it opens."""

    key: str
    expires_at: datetime | None
    max_upload: str
    datasets: list[CatalogEntry]


class SchemaColumn(BaseModel):
    """One column of a dataset."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    type: str | None
    """Null until the first value comes."""
    label: str
    description: str | None
    nullable: bool
    tags: list[str]


class Schema(BaseModel):
    """A dataset's primary key and columns."""

    key: list[str]
    columns: list[SchemaColumn]


class Run(BaseModel):
    """One load of a dataset, or another action such as an undo. It holds no value of a row."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    action: ReportAction
    mode: str
    status: ReportStatus
    started_at: datetime
    finished_at: datetime | None
    via: str
    """What started it, such as schedule, site or key. People are not named."""
    files: list[str]
    """The names of the files or pulls that it handled."""
    rows: RowCounts
    changed: bool
    """Whether the table's rows or columns changed."""
    table_rows: int | None


class History(BaseModel):
    """Some of a dataset's runs, newest first."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    totals: dict[ReportStatus, int]
    """By status, how many runs match, on all pages."""
    next: str | None
    """The URL of the next page, unless this is the last."""
    runs: list[Run]


async def catalog_reader(request: Request) -> CatalogReader:
    reader: CatalogReader = request.app.state.catalog_reader
    return reader


@router.get("/datasets", responses=error_responses(422))
def list_datasets(
    request: Request,
    principal: Authenticated,
    q: Annotated[str | None, Query(description="Words in the id, name, description, labels or columns.")] = None,
    column: Annotated[str | None, Query(description="A column's whole name or label.")] = None,
    owner: str | None = None,
    label: str | None = None,
    classification: Literal["bronze", "silver", "gold"] | None = None,
    sensitivity: Sensitivity | None = None,
    connector: Annotated[str | None, Query(description="Such as dropzone, sftp, sql or query.")] = None,
) -> Catalog:
    """The datasets that this key opens, or those of them that match."""
    reject_unknown_parameters(request)
    filters = CatalogFilter(q, column, None, owner, label, classification, sensitivity, connector)
    entries = []
    for dataset in search_catalog(principal.datasets(*_SCOPES), filters):
        try:
            entries.append(_catalog_entry(principal, dataset))
        except (PlatformError, OSError) as error:
            server_log.error("%s is left out of the catalog: %s", dataset.id, error)
    max_upload = principal.project.platform.api.max_upload
    return Catalog(key=principal.key.name, expires_at=principal.key.expires_at, max_upload=max_upload, datasets=entries)


@router.get("/datasets/{dataset_id}", responses=error_responses(404, 422))
def show_dataset(principal: Authenticated, dataset_id: str) -> CatalogEntry:
    """One of the datasets that this key opens."""
    return _catalog_entry(principal, principal.dataset(dataset_id, *_SCOPES))


@router.get("/datasets/{dataset_id}/schema", responses=error_responses(404, 422))
def show_schema(principal: Authenticated, dataset_id: str) -> Schema:
    """The table's columns, then those that are declared and not stored yet."""
    dataset = principal.dataset(dataset_id, *_SCOPES)
    stored = api.reading.snapshot(dataset).columns
    declared = [Column(name, column.type) for name, column in dataset.config.columns.items() if name not in stored]
    columns = [_schema_column(dataset, column) for column in (*stored.values(), *declared)]
    return Schema(key=dataset.config.key, columns=columns)


@router.get("/datasets/{dataset_id}/history", responses=error_responses(404, 422))
def show_history(
    request: Request,
    principal: Authenticated,
    reader: Annotated[CatalogReader, Depends(catalog_reader)],
    dataset_id: str,
    status: ReportStatus | None = None,
    since: Annotated[AwareDatetime | None, Query(description="Only the runs that began then or later.")] = None,
    before: Annotated[str | None, Query(description="Only the runs before the one with this id.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> History:
    """The dataset's loads and other runs, with totals by status."""
    dataset = principal.dataset(dataset_id, "read")
    reject_unknown_parameters(request)
    runs = reader.runs([dataset], since=since)
    if status:
        runs = runs.filter(status=status)
    totals = dict(runs["status"].value_counts().rows())
    if before:
        runs = runs.filter(pl.col("id") < before)
    page = [Run(**run, rows=RowCounts(**run)) for run in runs.head(limit).iter_rows(named=True)]
    next_url = None
    if runs.height > limit:
        parameters = urlencode({**request.query_params, "before": page[-1].id})
        next_url = f"{public_url(request)}/datasets/{dataset.id}/history?{parameters}"
    return History(totals=totals, next=next_url, runs=page)


def _catalog_entry(principal: Principal, dataset: DatasetSpec) -> CatalogEntry:
    config = dataset.config
    scopes = [scope for scope in _SCOPES if principal.has_scope(dataset, scope)]
    latest = latest_load_fields(dataset) if "read" in scopes else {}
    return CatalogEntry(
        **config.model_dump(include={"description", "owner", "classification", "sensitivity", "labels"}),
        id=dataset.id,
        name=config.external_label or config.name or dataset.id,
        connector=dataset.connector,
        scopes=scopes,
        modes=allowed_upload_modes(dataset, principal.key.modes) if "upload" in scopes else [],
        rows=api.reading.snapshot(dataset).row_count if "read" in scopes else None,
        last_load=latest.get("last_load"),
        last_load_status=latest.get("status"),
    )


def _schema_column(dataset: DatasetSpec, column: Column) -> SchemaColumn:
    """The YAML's label, description and tags apply at once. The table has them only after the next load."""
    declared = dataset.config.columns.get(column.name)
    return SchemaColumn(
        name=column.name,
        type=str(column.type) if column.type else None,
        label=(declared and declared.label) or column.label,
        description=(declared and declared.description) or column.description,
        nullable=declared.nullable if declared else True,
        tags=list(declared.tags if declared else column.tags),
    )
