"""Uploads, by a person who is logged in or who has an upload key: send the files, review them, and load them."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from starlette.datastructures import FormData

from dataset_platform import api
from dataset_platform.api.staged_uploads import FileReview, Receipt, Review, Sender, StagedFile, StagedUpload
from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.server.api.multipart import receive_files
from dataset_platform.server.errors import server_log
from dataset_platform.server.limits import HEAVY_WORK, limits_of
from dataset_platform.server.site.browsing import name_filter
from dataset_platform.server.site.rendering import delete_cookie, mark_change, redirect, render, set_cookie
from dataset_platform.server.site.senders import KEY_COOKIE, authorize, find_principal
from dataset_platform.server.site.viewer import MaybeLoggedIn, Viewer, find_viewer
from dataset_platform.server.site.wording import plain_message, plain_reason
from dataset_platform.store.reports.report import Message

router = APIRouter()
MODE_LABELS: dict[ModeName, str] = {
    "append": "Add the rows",
    "replace": "Replace all rows",
    "upsert": "Add new rows, and update the others",
    "insert_new": "Add only the rows that are new",
    "history": "Add the rows, and keep their earlier versions",
}
KEY_LIFETIME = timedelta(hours=8)
"""How long a browser keeps a key."""
MAX_FORM_BYTES = 16 * 2**20
MAX_FORM_FIELDS = 60_000
_UPLOAD = "/catalog/{dataset_id}/upload/{upload_id}"
_GONE = "These files are no longer here. They are kept for an hour at most. Please send them again."
_Result = TypeVar("_Result")


async def read_form(request: Request) -> FormData:
    """A form without files, of a bounded size."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > MAX_FORM_BYTES:
        raise HTTPException(413, "The form is too large.")
    return await request.form(max_files=0, max_fields=MAX_FORM_FIELDS)


async def with_files(
    request: Request, dataset: DatasetSpec, sender: Sender, use: Callable[[list[Path]], Awaitable[_Result]]
) -> _Result:
    """Receive the request's files, which are deleted after `use`."""
    limit = dataset.project.platform.api.max_upload
    try:
        async with limits_of(request).uploads.hold(sender.id), receive_files(request, limit) as paths:
            return await use(paths)
    except HTTPException as error:
        reasons = {413: f"The files are larger than {limit} together, which is the limit.", 422: "Choose a file."}
        raise HTTPException(error.status_code, reasons.get(error.status_code, error.detail)) from None


async def in_turn(request: Request, sender_id: str, work: Callable[[], _Result]) -> _Result:
    """Run a preview or a load when this process runs no other."""

    def heavy_work() -> _Result:
        with HEAVY_WORK:
            return work()

    async with limits_of(request).loads.hold(sender_id):
        return await anyio.to_thread.run_sync(heavy_work)


def review_path(upload: StagedUpload) -> str:
    return _UPLOAD.format(dataset_id=upload.dataset, upload_id=upload.id)


@dataclass(frozen=True)
class _Opened:
    """A staged upload that the request's sender may work on."""

    dataset: DatasetSpec
    sender: Sender
    upload: StagedUpload
    viewer: Viewer | None

    def file(self, number: object) -> StagedFile:
        for file in self.upload.files:
            if str(file.number) == number:
                return file
        raise HTTPException(404, "That file is no longer part of the upload.")

    def words(self, message: Message, headers: Mapping[str, str]) -> str:
        """In plain words, and without the id of a dataset that is hidden from the sender."""
        text = plain_message(message, headers)
        return name_filter(self.viewer, self.dataset)(text) if self.viewer else text

    def review(self) -> Review:
        try:
            return api.staged_uploads.review(self.dataset, self.sender, self.upload)
        except PlatformError as error:
            if api.staged_uploads.find(self.dataset, self.sender, self.upload.id) is None:
                raise HTTPException(404, _GONE) from None
            server_log.error("%s", error)
            reason = f"Your files are not at fault, but {self.dataset.id} cannot be loaded at present."
            raise HTTPException(409, f"{reason} Tell {self.dataset.config.owner or 'its engineers'}.") from None


def _open(request: Request, dataset_id: str, upload_id: str) -> _Opened:
    dataset, sender = authorize(request, dataset_id)
    upload = api.staged_uploads.find(dataset, sender, upload_id)
    if upload is None:
        raise HTTPException(404, _GONE)
    viewer = find_viewer(request)
    if upload.is_correction:  # it holds quarantined values
        is_allowed = viewer is not None and viewer.may("view_sensitive", dataset)
    else:
        is_allowed = (upload.mode or dataset.config.mode) in sender.modes
    if not is_allowed:
        raise HTTPException(403, "You may no longer load these files in this way.")
    return _Opened(dataset, sender, upload, viewer)


Opened = Annotated[_Opened, Depends(_open)]


async def _form_of_sender(request: Request, _: Opened) -> FormData:
    return await read_form(request)


SendersForm = Annotated[FormData, Depends(_form_of_sender)]


def _not_loaded(opened: Opened) -> _Opened:
    """The browser's Back button still offers the forms of an upload that has been loaded."""
    if api.staged_uploads.find_receipt(opened.dataset, opened.upload):
        raise HTTPException(409, "These files have been loaded already, so this changes nothing.")
    return opened


Waiting = Annotated[_Opened, Depends(_not_loaded)]


@router.get("/upload")
def choose_dataset(request: Request, viewer: MaybeLoggedIn) -> Response:
    principal = find_principal(request)
    datasets = [dataset for dataset in viewer.datasets("load") if dataset.config.takes_files] if viewer else []
    by_id = {dataset.id: dataset for dataset in (*datasets, *(principal.datasets("upload") if principal else ()))}
    return render(request, "upload_choose.html", datasets=list(by_id.values()), key=principal and principal.key)


@router.post("/upload")
def enter_key(request: Request, form: Annotated[FormData, Depends(read_form)]) -> Response:
    """Keep a key in the browser. A form without one forgets it."""
    secret = str(form.get("key", "")).strip()
    if not secret:
        response = redirect(request, "/upload")
        delete_cookie(request, response, KEY_COOKIE)
        return response
    principal = find_principal(request, secret)
    if principal is None:
        return redirect(request, "/upload", "This is no upload key, or it has expired or was revoked.", "bad")
    datasets = principal.datasets("upload")
    response = redirect(request, f"/catalog/{datasets[0].id}/upload" if len(datasets) == 1 else "/upload")
    set_cookie(request, response, KEY_COOKIE, secret, KEY_LIFETIME)
    return response


@router.get("/catalog/{dataset_id}/upload")
def choose_files(request: Request, dataset_id: str) -> Response:
    dataset, sender = authorize(request, dataset_id)
    extensions = [file_format.extensions[0] for file_format in FILE_FORMATS.values() if file_format.extensions]
    return render(request, "upload_files.html", dataset=dataset, sender=sender, extensions=extensions)


@router.post("/catalog/{dataset_id}/upload")
async def send_files(request: Request, dataset_id: str) -> Response:
    dataset, sender = await anyio.to_thread.run_sync(authorize, request, dataset_id)

    async def stage(paths: list[Path]) -> StagedUpload:
        return await anyio.to_thread.run_sync(api.staged_uploads.stage, dataset, sender, paths)

    try:
        return redirect(request, review_path(await with_files(request, dataset, sender, stage)))
    except ConfigError as error:
        return redirect(request, f"/catalog/{dataset.id}/upload", error.reason, "bad")


@router.get(_UPLOAD)
async def show(request: Request, opened: Opened) -> Response:
    def page() -> Response:
        if receipt := api.staged_uploads.find_receipt(opened.dataset, opened.upload):
            return _receipt_page(request, opened, receipt)
        review = opened.review()
        config = opened.dataset.config
        return render(
            request,
            "upload_review.html",
            **vars(opened),
            review=review,
            files=[_file_card(opened, file) for file in review.files],
            mode=LOAD_MODES[opened.upload.mode or config.mode],
            mode_labels=MODE_LABELS,
            failed_checks=[check.name for check in review.preview.checks if not check.passed],
            path=review_path(opened.upload),
        )

    return await in_turn(request, opened.sender.id, page)


def _file_card(opened: _Opened, file: FileReview) -> dict[str, Any]:
    """The file's messages in plain words. Those that a choice would settle become questions."""
    preview = file.preview
    headers = {name: column.label for name, column in file.columns.items()}
    if not file.staged.options.correction:
        headers |= {header.name: header.header for header in file.headers if header.name and header.header}
    notes = [note for note in preview.notes if note.kind != "shrink"]
    if preview.status == "rejected":  # it may only be the wrong sheet
        notes = [note for table in preview.tables for note in table.notes if _choices(note)]

    def questions(messages: Sequence[Message]) -> list[dict[str, Any]]:
        """Several columns may leave the same thing open."""
        by_choices = {repr(_choices(message)): message for message in reversed(messages) if _choices(message)}
        return [
            {"text": opened.words(message, headers), "choices": _choices(message)}
            for message in reversed(by_choices.values())
        ]

    return {
        "review": file,
        "headers": headers,
        "questions": questions(preview.errors),
        "alternatives": questions(notes),
        "errors": [opened.words(error, headers) for error in preview.errors if not _choices(error)],
        "notes": [opened.words(note, headers) for note in notes if not _choices(note)],
    }


def _choices(message: Message) -> list[tuple[str, str]]:
    """Each one's label, and its settings as the value of a button."""
    choices = message.finding.choices if message.finding else ()
    return [(choice.label, json.dumps(dict(choice.settings))) for choice in choices]


@router.post(f"{_UPLOAD}/answer")
def answer(request: Request, opened: Waiting, form: SendersForm) -> Response:
    """Takes a choice's `settings`, or `reset`, or the fields of the form for how a file is read."""
    file = opened.file(form.get("file"))
    if "reset" in form:
        api.staged_uploads.forget_answers(opened.dataset, opened.upload, file)
        return redirect(request, review_path(opened.upload))
    try:
        if "settings" in form:
            settings: dict[str, Any] = dict(json.loads(str(form["settings"])))
        else:
            settings = {key: form[key] or None for key in ("date_order", "decimal_mark") if key in form}
            for field, key, offset in (("header_row", "skip_rows", 1), ("skip_footer", "skip_footer", 0)):
                if field in form:
                    settings[key] = int(str(form[field])) - offset if form[field] else None
        api.staged_uploads.set_answers(opened.dataset, opened.upload, file, settings)
    except (ConfigError, ValueError, TypeError):
        return redirect(request, review_path(opened.upload), "That is no answer to a question about the file.", "bad")
    return redirect(request, review_path(opened.upload))


@router.post(f"{_UPLOAD}/columns")
async def map_columns(request: Request, opened: Waiting, form: SendersForm) -> Response:
    staged = opened.file(form.get("file"))

    def save() -> None:
        if form.get("revision") != opened.upload.revision:
            raise ConfigError("The upload was changed in another window. Please choose again.")
        file = next(file for file in opened.review().files if file.staged is staged)
        values = {position: form.get(f"column-{position}", "?") for position in range(len(file.headers))}
        choices = {position: str(value) for position, value in values.items() if value != "?"}
        api.staged_uploads.set_mapping(opened.dataset, opened.upload, file, choices)

    try:
        await in_turn(request, opened.sender.id, save)
    except ConfigError as error:
        return redirect(request, review_path(opened.upload), plain_reason(error.reason, {}), "bad")
    return redirect(request, review_path(opened.upload))


@router.post(f"{_UPLOAD}/options")
def set_options(request: Request, opened: Waiting, form: SendersForm) -> Response:
    upload = opened.upload
    wanted = form.get("mode", upload.mode or opened.dataset.config.mode)
    mode = next((mode for mode in opened.sender.modes if mode == wanted), None)
    if mode is None or upload.is_correction or ("force" in form and not opened.sender.is_person):
        raise HTTPException(403, "You may not load these files in this way.")
    first = opened.file(form.get("first", str(upload.files[0].number)))
    api.staged_uploads.set_options(opened.dataset, upload, mode=mode, first=first, force="force" in form)
    return redirect(request, review_path(upload))


@router.post(f"{_UPLOAD}/remove")
def remove(request: Request, opened: Waiting, form: SendersForm) -> Response:
    """Remove one file, or else the whole upload."""
    upload = opened.upload
    if "file" in form and len(upload.files) > 1:
        api.staged_uploads.remove_file(opened.dataset, upload, opened.file(form["file"]))
        return redirect(request, review_path(upload))
    api.staged_uploads.discard(opened.dataset, upload)
    page = "quarantine" if upload.is_correction else "upload"
    return redirect(request, f"/catalog/{opened.dataset.id}/{page}", "Nothing was loaded.")


@router.post(f"{_UPLOAD}/load")
async def load(request: Request, opened: Opened, form: SendersForm) -> Response:
    """The form repeats what its page showed, so that nothing is loaded with other settings or removes more."""
    path = review_path(opened.upload)

    def confirm() -> Response:
        del request.state.project, request.state.viewer  # roles and keys may have changed during the wait
        now = _open(request, opened.dataset.id, opened.upload.id)
        if api.staged_uploads.find_receipt(now.dataset, now.upload):
            return redirect(request, path)
        review = now.review()
        if review.needs_overwrite and not now.sender.may_overwrite:
            raise HTTPException(403, f"You may not delete or overwrite the rows of {now.dataset.id}.")
        facts = {"revision": now.upload.revision, "deleted": review.deleted, "overwritten": review.overwritten}
        is_as_shown = all(form.get(name) == str(value) for name, value in facts.items())
        if not is_as_shown or not review.is_ready or (review.shrink_warnings and "shrink" not in form):
            return redirect(request, path, "Nothing was loaded, since this has changed. Please look again.", "warning")
        backup = now.sender.is_person and "backup" in form
        downstream = list(map(str, form.getlist("run")))
        receipt = api.staged_uploads.load(
            now.dataset, now.sender, now.upload, review, backup=backup, downstream=downstream
        )
        is_stored = api.staged_uploads.find_receipt(now.dataset, now.upload) is not None
        return redirect(request, path) if is_stored else _receipt_page(request, now, receipt)

    await anyio.to_thread.run_sync(api.uploads.wait_for_other_writer, opened.dataset)
    return await in_turn(request, opened.sender.id, confirm)


def _receipt_page(request: Request, opened: _Opened, receipt: Receipt) -> Response:
    report = receipt.report
    stored = api.reading.snapshot(opened.dataset).columns
    files = []
    for file in report.files:
        headers = {name: column.header or name for name, column in stored.items()}
        for staged in opened.upload.files:
            if staged.name == file.name and not opened.upload.is_correction:
                headers |= {name: header for header, name in staged.options.mapped.items()}
        messages = file.errors or (file.notes if file.status != "loaded" else [])
        files.append((file, [opened.words(message, headers).removeprefix(f"{file.name}, ") for message in messages]))
    errors = [opened.words(Message.plain(error.without_values), {}) for error in report.errors]
    response = render(
        request,
        "upload_receipt.html",
        **vars(opened),
        receipt=receipt,
        files=files,
        errors=errors,
        mode=LOAD_MODES[report.mode],
        path=review_path(opened.upload),
    )
    mark_change(request, response)
    return response
