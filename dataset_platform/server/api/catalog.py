"""Routes that tell which datasets a key opens, and what their columns are."""

import logging
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict

from dataset_platform.api.publishing import KeyScope, allowed_upload_modes
from dataset_platform.catalog.search import CatalogFilter, search_catalog
from dataset_platform.config.models.fields import Sensitivity
from dataset_platform.config.models.modes import Mode
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column
from dataset_platform.server.auth import Authenticated, Principal, authorized_dataset, authorized_datasets, has_scope
from dataset_platform.server.errors import error_responses, reject_unknown_parameters
from dataset_platform.store.snapshot import Snapshot

router = APIRouter(tags=["Catalog"], responses=error_responses(401))
_SCOPES: tuple[KeyScope, ...] = ("read", "upload")


class Dataset(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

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
    modes: list[Mode]
    """Those that this key may upload in. The dataset's own comes first, if it is among them."""
    rows: int | None
    """Null for a key that cannot read."""


class Catalog(BaseModel):
    key: str
    expires_at: datetime | None
    max_upload: str
    datasets: list[Dataset]


class SchemaColumn(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    type: str | None
    """Null until the first value comes."""
    label: str
    description: str | None
    nullable: bool
    tags: list[str]


class Schema(BaseModel):
    key: list[str]
    columns: list[SchemaColumn]


@router.get("/datasets", responses=error_responses(422))
def list_datasets(
    request: Request,
    caller: Authenticated,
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
    asked, datasets = CatalogFilter(q, column, None, owner, label, classification, sensitivity, connector), []
    for dataset in search_catalog(authorized_datasets(caller, *_SCOPES), asked):
        try:
            datasets.append(_described(caller, dataset))
        except (PlatformError, OSError) as error:
            logging.getLogger("dsp.server").error("%s is left out of the catalog: %s", dataset.id, error)
    key, limit = caller.key, caller.project.platform.api.max_upload
    return Catalog(key=key.name, expires_at=key.expires_at, max_upload=limit, datasets=datasets)


@router.get("/datasets/{dataset_id}", responses=error_responses(404, 422))
def show_dataset(caller: Authenticated, dataset_id: str) -> Dataset:
    return _described(caller, authorized_dataset(caller, dataset_id, *_SCOPES))


@router.get("/datasets/{dataset_id}/schema", responses=error_responses(404, 422))
def show_schema(caller: Authenticated, dataset_id: str) -> Schema:
    """The table's columns, then those that are declared and not stored yet."""
    dataset = authorized_dataset(caller, dataset_id, *_SCOPES)
    stored = Snapshot(dataset.table_folder).columns
    awaited = [Column(name, each.type) for name, each in dataset.config.columns.items() if name not in stored]
    return Schema(key=dataset.config.key, columns=[_column(dataset, each) for each in (*stored.values(), *awaited)])


def _described(caller: Principal, dataset: DatasetSpec) -> Dataset:
    config, scopes = dataset.config, [scope for scope in _SCOPES if has_scope(caller, dataset, scope)]
    return Dataset(
        **config.model_dump(include={"description", "owner", "classification", "sensitivity", "labels"}),
        id=dataset.id,
        name=config.external_label or config.name or dataset.id,
        connector=dataset.connector,
        scopes=scopes,
        modes=allowed_upload_modes(dataset, caller.key.modes) if "upload" in scopes else [],
        rows=Snapshot(dataset.table_folder).row_count if "read" in scopes else None,
    )


def _column(dataset: DatasetSpec, column: Column) -> SchemaColumn:
    """The YAML's words count at once. The table has them only after the next load."""
    declared = dataset.config.columns.get(column.name)
    return SchemaColumn(
        name=column.name,
        type=str(column.type) if column.type else None,
        label=(declared and declared.label) or column.label,
        description=(declared and declared.description) or column.description,
        nullable=declared.nullable if declared else True,
        tags=list(declared.tags if declared else column.tags),
    )
