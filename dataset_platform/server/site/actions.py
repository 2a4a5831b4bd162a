"""Actions on a dataset or on a backup of masking in place. A GET says what one will do, and a POST starts it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response

from dataset_platform.api import actions, changes, masking
from dataset_platform.api.actions import Action, ActionRecord
from dataset_platform.api.caller import Caller
from dataset_platform.config.access.roles import Permission
from dataset_platform.config.models.fields import format_duration
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import AdviceWording, PlatformError
from dataset_platform.server.site.browsing import name_filter
from dataset_platform.server.site.rendering import mark_change, redirect, render
from dataset_platform.server.site.viewer import LoggedIn, Viewer
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted

router = APIRouter()
TOO_OLD = "This form was too old, so nothing was done. Here it is again."
_WORDING: AdviceWording = {
    "reload_without": "ask the dataset's engineers to reload it",
    "accept": "ask the dataset's engineers",
    "maintain": "wait for the nightly maintenance",
    "moved": "ask your engineers to roll it back",
}
_RELOAD_SECONDS = 2


@dataclass(frozen=True)
class Answer:
    """The fields that every confirmation form sends."""

    question: Annotated[str, Form()] = ""
    state: Annotated[str, Form()] = ""
    new_name: Annotated[str, Form()] = ""


@dataclass(frozen=True)
class Confirmation:
    """An action, with the words of the page that asks for it."""

    title: str
    button: str
    back: str
    """The path of the page that offered it."""
    build: Callable[[str], Action]
    """Takes the name of the new backup, if it makes one."""
    dataset: DatasetSpec | None = None
    is_dangerous: bool = False
    naming_text: str | None = None
    """For an action that takes a name, what it will do. Its own question would quote that name."""
    keeps_changes: bool | None = None
    """Only for the rollback of a masking, which offers this choice."""


def add_action(routes: APIRouter, path: str, describe: Callable[..., Confirmation]) -> None:
    """Add the question and the answer of an action. `describe` is a dependency, which checks the permission."""

    def ask(request: Request, viewer: LoggedIn, page: Annotated[Confirmation, Depends(describe)]) -> Response:
        return _ask(request, viewer, page)

    def answer(
        request: Request,
        viewer: LoggedIn,
        page: Annotated[Confirmation, Depends(describe)],
        form: Annotated[Answer, Depends()],
    ) -> Response:
        return _answer(request, viewer, page, form)

    routes.get(path)(ask)
    routes.post(path)(answer)


def _action(path: str) -> Callable[[Callable[..., Confirmation]], None]:
    return lambda describe: add_action(router, path, describe)


def _ask(
    request: Request, viewer: Viewer, page: Confirmation, status: int = 200, notice: str = "", new_name: str = ""
) -> Response:
    context = {"page": page, "dataset": page.dataset, "notice": notice}
    question_id = actions.new_question_id()
    try:
        action = page.build(question_id)  # stands in for a name that the user has yet to choose
        state = action.state()  # before the question, so that a change in between invalidates the answer
        question = action.question(viewer.caller(_WORDING))
    except PlatformError as error:
        return render(request, "action.html", 409, refusal=error.worded(_WORDING), **context)
    fields = Answer(question_id, state, new_name)
    lines = (page.naming_text or question).splitlines()
    return render(request, "action.html", status, refusal=None, lines=lines, fields=fields, **context)


def _answer(request: Request, viewer: Viewer, page: Confirmation, form: Answer) -> Response:
    new_name = form.new_name.strip()
    if not actions.is_answerable(form.question):
        return _ask(request, viewer, page, 409, TOO_OLD, new_name)
    if actions.find_record(viewer.project, form.question) is None:
        refusal = _start(viewer, page, form, new_name)
        if refusal and actions.find_record(viewer.project, form.question) is None:  # or a double click caused it
            return _ask(request, viewer, page, 409, refusal, new_name)
    return redirect(request, f"/actions/{form.question}")


def _start(viewer: Viewer, page: Confirmation, form: Answer, new_name: str) -> str | None:
    """Returns why the action was not started, or None."""
    caller = viewer.caller(_WORDING)
    try:
        action = page.build(new_name)
        if action.state() != form.state:
            return actions.CHANGED
        if page.naming_text:
            action.question(caller)  # raises for a wrong name, which the form can then correct
    except PlatformError as error:
        return error.worded(_WORDING)
    dataset_id = page.dataset.id if page.dataset else None
    record = ActionRecord(id=form.question, by=viewer.id, title=page.title, dataset=dataset_id, back=page.back)
    actions.start(viewer.project, caller, record, action, form.state)
    return None


@router.get("/actions/{question_id}")
def progress(request: Request, viewer: LoggedIn, question_id: str) -> Response:
    """How an action stands, for the person who started it. The page reloads itself until it has ended."""
    record = actions.find_record(viewer.project, question_id)
    if record is None or record.by != viewer.id or not (record.dataset or viewer.is_admin):
        raise HTTPException(404, "You have started no such action in the last two days.")
    dataset = viewer.dataset(record.dataset) if record.dataset else None
    if dataset:
        record.lines = list(map(name_filter(viewer, dataset), record.lines))
    response = render(request, "action_progress.html", record=record, dataset=dataset)
    if record.status == "running":
        response.headers["Refresh"] = str(_RELOAD_SECONDS)
    else:
        mark_change(request, response)
    return response


def _change(
    viewer: Viewer,
    dataset_id: str,
    permission: Permission,
    tab: str,
    words: tuple[str, str],
    change: Callable[..., object],
    *arguments: object,
    naming_text: Callable[[DatasetSpec], str] | None = None,
) -> Confirmation:
    """A change of a table. `words` are the title and the button, and `change` is one of `api.changes`.

    With a `naming_text`, the new backup's name follows the `arguments`.
    """
    dataset = viewer.dataset(dataset_id, permission)

    def build(name: str) -> Action:
        given = (*arguments, name) if naming_text else arguments
        return actions.on_table(dataset, lambda caller: change(dataset, caller, *given))

    return Confirmation(
        *words,
        back=f"/catalog/{dataset.id}/{tab}",
        build=build,
        dataset=dataset,
        is_dangerous=permission != "load",
        naming_text=naming_text(dataset) if naming_text else None,
    )


@_action("/catalog/{dataset_id}/actions/refresh")
def _refresh(viewer: LoggedIn, dataset_id: str) -> Confirmation:
    dataset = viewer.dataset(dataset_id, "load")
    return Confirmation("Refresh", "Refresh now", f"/catalog/{dataset.id}", lambda _: actions.refresh(dataset), dataset)


@_action("/catalog/{dataset_id}/actions/dismiss")
def _dismiss(viewer: LoggedIn, dataset_id: str, problem: str = "", subject: str = "") -> Confirmation:
    dataset = viewer.dataset(dataset_id, "load")
    back = f"/catalog/{dataset.id}"
    return Confirmation(
        "Dismiss a problem", "Dismiss", back, lambda _: actions.dismiss(dataset, problem, subject), dataset
    )


@_action("/catalog/{dataset_id}/actions/undo")
def _undo(viewer: LoggedIn, dataset_id: str) -> Confirmation:
    return _change(viewer, dataset_id, "overwrite", "history", ("Undo the latest change", "Undo"), changes.undo)


@_action("/catalog/{dataset_id}/actions/delete-batch")
def _delete_batch(viewer: LoggedIn, dataset_id: str, batch: int = 0) -> Confirmation:
    words = f"Delete batch {batch}", "Delete the batch"
    return _change(viewer, dataset_id, "delete", "batches", words, changes.delete_batches, [batch])


@_action("/catalog/{dataset_id}/actions/backup")
def _back_up(viewer: LoggedIn, dataset_id: str) -> Confirmation:
    return _change(
        viewer,
        dataset_id,
        "load",
        "backups",
        ("Back up", "Make the backup"),
        changes.create_backup,
        naming_text=_describe_backup,
    )


def _describe_backup(dataset: DatasetSpec) -> str:
    rows = counted(Snapshot(dataset.table_folder).row_count, "row")
    age = dataset.config.keep.age
    lifetime = f"for {format_duration(age)}" if age else "until somebody deletes it"
    return f"This will keep a copy of the table as it is now, with {rows}.\nThe backup is kept {lifetime}."


@_action("/catalog/{dataset_id}/actions/rollback")
def _roll_back(viewer: LoggedIn, dataset_id: str, backup: str = "") -> Confirmation:
    words = "Roll back to a backup", "Roll back"
    return _change(viewer, dataset_id, "overwrite", "backups", words, changes.rollback, backup)


@_action("/catalog/{dataset_id}/actions/rename-backup")
def _rename_backup(viewer: LoggedIn, dataset_id: str, backup: str = "") -> Confirmation:
    return _change(
        viewer,
        dataset_id,
        "load",
        "backups",
        ("Rename a backup", "Rename"),
        changes.rename_backup,
        backup,
        naming_text=lambda _: _describe_renaming(backup),
    )


def _describe_renaming(backup: str) -> str:
    return f"This will give the backup {backup} another name. What it holds stays the same."


@_action("/catalog/{dataset_id}/actions/copy-backup")
def _copy_backup(viewer: LoggedIn, dataset_id: str, backup: str = "") -> Confirmation:
    return _change(
        viewer,
        dataset_id,
        "load",
        "backups",
        ("Copy a backup", "Copy"),
        changes.copy_backup,
        backup,
        naming_text=lambda _: (
            f"This will copy the backup {backup}. The copy keeps its date, and expires when it would."
        ),
    )


@_action("/catalog/{dataset_id}/actions/delete-backup")
def _delete_backup(viewer: LoggedIn, dataset_id: str, backup: str = "") -> Confirmation:
    words = "Delete a backup", "Delete the backup"
    return _change(viewer, dataset_id, "delete", "backups", words, changes.delete_backup, backup)


def _masking_change(
    viewer: Viewer,
    connection: str,
    words: tuple[str, str],
    change: Callable[[Caller, str], object],
    naming_text: str | None = None,
    keeps_changes: bool | None = None,
) -> Confirmation:
    if not viewer.is_admin:
        raise HTTPException(403, "Only an admin of all datasets may manage the backups of masking.")
    if connection not in viewer.project.platform.connections:
        raise HTTPException(404, "There is no such database.")
    return Confirmation(
        *words,
        back="/masking",
        build=lambda name: actions.on_masking_backups(viewer.project, connection, lambda caller: change(caller, name)),
        is_dangerous=naming_text is None,
        naming_text=naming_text,
        keeps_changes=keeps_changes,
    )


@_action("/masking/actions/rollback")
def _roll_back_masking(
    viewer: LoggedIn, connection: str = "", backup: str = "", keep_changes: bool = False
) -> Confirmation:
    return _masking_change(
        viewer,
        connection,
        ("Roll back a masking", "Write the originals back"),
        lambda caller, _: masking.rollback(viewer.project, caller, connection, backup, keep_changes=keep_changes),
        keeps_changes=keep_changes,
    )


@_action("/masking/actions/rename-backup")
def _rename_masking_backup(viewer: LoggedIn, connection: str = "", backup: str = "") -> Confirmation:
    return _masking_change(
        viewer,
        connection,
        ("Rename a backup", "Rename"),
        lambda caller, name: masking.rename_backup(viewer.project, caller, connection, backup, name),
        _describe_renaming(backup),
    )


@_action("/masking/actions/copy-backup")
def _copy_masking_backup(viewer: LoggedIn, connection: str = "", backup: str = "") -> Confirmation:
    return _masking_change(
        viewer,
        connection,
        ("Copy a backup", "Copy"),
        lambda caller, name: masking.copy_backup(viewer.project, caller, connection, backup, name),
        f"This will copy the backup {backup}. The original values are then kept until both are deleted.",
    )


@_action("/masking/actions/delete-backup")
def _delete_masking_backup(viewer: LoggedIn, connection: str = "", backup: str = "") -> Confirmation:
    return _masking_change(
        viewer,
        connection,
        ("Delete a backup", "Delete the backup"),
        lambda caller, _: masking.delete_backup(viewer.project, caller, connection, backup),
    )
