"""Who sends files: a person who is logged in, or the holder of an upload key. And what each of them may do."""

from contextlib import suppress

from fastapi import HTTPException, Request

from dataset_platform import api
from dataset_platform.api.keys import KeyStore
from dataset_platform.api.publishing import allowed_upload_modes
from dataset_platform.api.staged_uploads import Sender
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.server.auth import Principal, request_project
from dataset_platform.server.site.viewer import Viewer, find_viewer, require_viewer
from dataset_platform.store.reports.report import Trigger

KEY_COOKIE = "dsp_upload_key"


def find_principal(request: Request, secret: str | None = None) -> Principal | None:
    """The active upload key with this secret, by default that of the cookie."""
    secret = secret or request.cookies.get(KEY_COOKIE)
    if not secret:
        return None
    project = request_project(request)
    key = KeyStore(project).find("key", secret)
    return Principal(key, project) if key and key.status == "active" and "upload" in key.scopes else None


def authorize(request: Request, dataset_id: str) -> tuple[DatasetSpec, Sender]:
    """A person's own roles come before a key that they have entered. Raises a 401, 403 or 404."""
    viewer = find_viewer(request)
    principal = None if viewer and viewer.may("load", dataset_id) else find_principal(request)
    if principal and (dataset := principal.find_dataset(dataset_id, "upload")):
        request.app.state.usage_counter.count(KeyStore(principal.project).folder, principal.key.id)
        return dataset, _key_sender(principal, dataset)
    if principal and viewer is None:
        raise HTTPException(404, "There is no such dataset that this key may upload to.")
    viewer = require_viewer(viewer)
    dataset = viewer.dataset(dataset_id, "load")
    if dataset.config.is_derived:
        raise HTTPException(404, "This dataset is built from other datasets, so it takes no files.")
    return dataset, person_sender(viewer, dataset)


def _sees_every_value(viewer: Viewer, dataset: DatasetSpec) -> bool:
    return viewer.may("view_sensitive", dataset) or (
        viewer.may("view_rows", dataset) and not viewer.hidden_columns(dataset)
    )


def person_sender(viewer: Viewer, dataset: DatasetSpec) -> Sender:
    """They choose among the downstream datasets that follow by themselves, and those that they may load."""
    may_overwrite = viewer.may("overwrite", dataset)
    list_modes = api.staged_uploads.usable_modes if may_overwrite else api.staged_uploads.modes_without_overwrite
    referenced_ids = [check.referenced_dataset for check in dataset.config.checks if check.references]
    downstream = _visible(viewer, api.staged_uploads.downstream_ids(viewer.project, dataset.id))
    return Sender(
        id=f"person {viewer.id}",
        caller=viewer.caller(),
        modes=list_modes(dataset),
        may_overwrite=may_overwrite,
        may_read=_sees_every_value(viewer, dataset),
        readable_ids=[other.id for other in _visible(viewer, referenced_ids) if _sees_every_value(viewer, other)],
        downstream=[other for other in downstream if other.config.watches_inputs or viewer.may("load", other)],
        is_person=True,
    )


def _visible(viewer: Viewer, ids: list[str]) -> list[DatasetSpec]:
    datasets = []
    for dataset_id in ids:
        if viewer.may("view", dataset_id):
            with suppress(InvalidConfig):
                datasets.append(viewer.project.dataset(dataset_id))
    return datasets


def _key_sender(principal: Principal, dataset: DatasetSpec) -> Sender:
    """A key may do on the page what it may do through the API: all that its modes do."""
    key = principal.key
    usable = api.staged_uploads.usable_modes(dataset)
    modes = [mode for mode in allowed_upload_modes(dataset, key.modes) if mode in usable]
    if not modes:
        raise HTTPException(403, "An upload would remove rows of this dataset, which this key does not allow.")
    return Sender(
        id=f"key {key.id}",
        caller=api.Caller(Trigger(kind="key", name=key.name), wording={}),
        modes=modes,
        may_overwrite=True,
        may_read=principal.has_scope(dataset, "read"),
        readable_ids=[other.id for other in principal.datasets("read")],
    )
