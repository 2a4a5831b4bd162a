"""Uploads on the site: files are sent once, reviewed as often as their settings change, and then loaded."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dataset_platform.api import uploads
from dataset_platform.api.caller import Caller
from dataset_platform.api.loading import run_load
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.config.models.platform import parse_size
from dataset_platform.config.models.source import Format, validate_format
from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.conform.mapping import LEAVE_OUT, MAX_NAME_LENGTH, known_columns, position_key
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.preview import FilePreview, Preview, preview
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode, overwrites_beyond_config
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.names import column_name, unique_name
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.ledger.ledger import FileOptions
from dataset_platform.store.reports.report import Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.staged_uploads import StagedFile as StagedFile
from dataset_platform.store.staged_uploads import StagedUpload as StagedUpload
from dataset_platform.store.staged_uploads import find_upload, stage_upload
from dataset_platform.text import quoted

NEW_COLUMN = "+"
"""The choice for a header that is to become a column."""
ANSWERABLE_KEYS = frozenset({
    "sheet", "table", "header", "header_rows", "join_headers", "skip_rows", "skip_columns", "skip_footer",
    "verify_footer", "skip_totals", "skip_headings", "delimiter", "encoding", "date_order", "decimal_mark",
    "latest_year",
})  # fmt: skip
"""The keys of `source.format` that a sender may set for a file. None of them lifts a limit or a signature check."""
_KEYS_FOR_VALUES = frozenset(
    {"date_order", "decimal_mark", "latest_year", "skip_footer", "verify_footer", "skip_totals", "skip_headings"}
)
"""These leave the headers as they are, so the mapping stays valid."""
_NO_ANSWER = "That is no answer to a question about the file."
_LIKE_A_VALUE = re.compile(r"@|^[\W\d]*\d[\W\d]*$")
"""An address, a number, a date or a phone number."""
_RECEIPT = "receipt.json"


@dataclass(frozen=True)
class Sender:
    """A person or an API key, with what they may do in an upload to one dataset."""

    id: str
    caller: Caller
    modes: Sequence[ModeName]
    may_overwrite: bool
    may_read: bool
    """Whether they may see every stored value. If not, no preview or error depends on one."""
    readable_ids: Collection[str] = ()
    """Those of the datasets that the checks refer to, of which they may see every value."""
    downstream: Sequence[DatasetSpec] = ()
    """The datasets built from this one, of which they choose whether they run."""
    is_person: bool = False
    """A key can neither ask for a backup nor load a file again."""


@dataclass(frozen=True)
class HeaderMapping:
    """One header of a file, and where its values go."""

    header: str
    sample: str | None
    choice: str | None
    """A column's name, NEW_COLUMN or LEAVE_OUT. None while the sender has yet to choose."""
    name: str | None
    """The name that the preview gave it."""
    key: str
    """What names it in the mapping: its text or, if that is empty, repeated or may be data, its position."""


@dataclass(frozen=True)
class FileReview:
    """What loading one staged file would do."""

    staged: StagedFile
    preview: FilePreview
    headers: list[HeaderMapping]
    columns: Columns
    """Those that a header can fill: the dataset's, and the new ones of the files before it."""

    @property
    def is_mapped(self) -> bool:
        return all(header.choice is not None for header in self.headers)


@dataclass(frozen=True)
class Review:
    """What loading a staged upload would do."""

    preview: Preview
    files: list[FileReview]
    deleted: int
    """How many stored rows would be deleted."""
    overwritten: int
    """How many would be overwritten. Zero for somebody who may not read, whom it would tell that a key is stored."""
    closes_keys: bool
    """Whether a history would close the keys that the files lack."""
    shrink_warnings: list[str]
    """What the guard against shrinking would refuse without a confirmation."""
    needs_overwrite: bool
    has_table: bool

    @property
    def is_ready(self) -> bool:
        statuses = {file.preview.status for file in self.files}
        return "loaded" in statuses and statuses <= {"loaded", "skipped"} and all(file.is_mapped for file in self.files)


class Receipt(BaseModel):
    """How a confirmed upload went. It holds no value that its sender may not see."""

    report: Report
    downstream: dict[str, str] = {}
    """By id, the status of each chosen downstream dataset's run, or `unchanged` or `skipped`."""

    @property
    def has_loaded(self) -> bool:
        return any(file.status == "loaded" for file in self.report.files)


def usable_modes(dataset: DatasetSpec) -> list[ModeName]:
    """The dataset's own mode, then the others that suit it. A history mixes with no other mode."""
    modes = [dataset.config.mode]
    for mode in LOAD_MODES.values():
        if mode.name in modes or mode.keeps_history or dataset.config.load_mode.keeps_history:
            continue
        request = replace(Caller.user("python").request(), files=[], mode=mode.name)
        try:
            check_request(in_requested_mode(dataset, request), request)
        except ConfigError:
            continue
        modes.append(mode.name)
    return modes


def modes_without_overwrite(dataset: DatasetSpec) -> list[ModeName]:
    """The dataset's own mode and, if that overwrites rows, the one that adds only the new keys."""
    own = dataset.config.load_mode
    modes = (LOAD_MODES[name] for name in usable_modes(dataset))
    return [
        mode.name for mode in modes if mode == own or (own.overwrites_rows and mode.needs_key and mode.only_inserts)
    ]


def downstream_ids(project: ProjectConfig, dataset_id: str) -> list[str]:
    """The datasets that are built from this one, directly or not."""
    ids = project.consumers_of(dataset_id)
    for found in ids:
        ids += [consumer for consumer in project.consumers_of(found) if consumer not in ids]
    return ids


def stage(dataset: DatasetSpec, sender: Sender, paths: Sequence[Path]) -> StagedUpload:
    """Keep the files until they are confirmed or expire. Raises ConfigError if too many are waiting."""
    project = dataset.project
    upload = stage_upload(
        project.lake, sender.id, dataset.id, paths, max_bytes=parse_size(project.platform.api.max_upload)
    )
    if dataset.config.mode not in sender.modes:
        upload.mode = sender.modes[0]
        upload.save(project.lake)
    return upload


def find(dataset: DatasetSpec, sender: Sender, upload_id: str) -> StagedUpload | None:
    return find_upload(dataset.project.lake, sender.id, dataset.id, upload_id)


def find_receipt(dataset: DatasetSpec, upload: StagedUpload) -> Receipt | None:
    try:
        return Receipt.model_validate_json((upload.folder(dataset.project.lake) / _RECEIPT).read_bytes())
    except FileNotFoundError:
        return None


def discard(dataset: DatasetSpec, upload: StagedUpload) -> None:
    upload.folder(dataset.project.lake).remove_folder()


def remove_file(dataset: DatasetSpec, upload: StagedUpload, file: StagedFile) -> None:
    lake = dataset.project.lake
    upload.files.remove(file)
    upload.save(lake)
    (upload.folder(lake) / str(file.number)).unlink()


def set_options(dataset: DatasetSpec, upload: StagedUpload, *, mode: ModeName, first: StagedFile, force: bool) -> None:
    """`first` is the file that sets the schema, and so loads first."""
    upload.mode = None if mode == dataset.config.mode else mode
    upload.force = force
    upload.files.sort(key=lambda file: (file is not first, file.number))
    upload.save(dataset.project.lake)


def set_answers(dataset: DatasetSpec, upload: StagedUpload, file: StagedFile, settings: Mapping[str, Any]) -> None:
    """Set keys of `source.format` for one file. None takes an answer back. Raises ConfigError for a wrong one."""
    before = file.options.format
    answers = {key: value for key, value in {**before, **settings}.items() if value is not None}
    if before.get("sheet") != answers.get("sheet"):  # the other answers were about the sheet before
        answers = {key: value for key, value in answers.items() if key == "sheet" or before.get(key) != value}
    if not settings.keys() <= (_KEYS_FOR_VALUES if upload.is_correction else ANSWERABLE_KEYS):
        raise ConfigError(_NO_ANSWER)
    try:
        answers = Format.model_validate(answers).model_dump(include=set(answers))
    except ValidationError:
        raise ConfigError(_NO_ANSWER) from None
    if any(validate_format(dataset.config.with_format(answers).source.format)):
        raise ConfigError(_NO_ANSWER)
    changed = {key for key in {*before, *answers} if before.get(key) != answers.get(key)}
    mapped = file.options.mapped if changed <= _KEYS_FOR_VALUES else {}
    file.options = replace(file.options, format=answers, mapped=mapped)
    upload.save(dataset.project.lake)


def forget_answers(dataset: DatasetSpec, upload: StagedUpload, file: StagedFile) -> None:
    """Its mapping goes too. A correction keeps the settings of the file that it corrects."""
    if not upload.is_correction:
        file.options = FileOptions()
        upload.save(dataset.project.lake)


def set_mapping(dataset: DatasetSpec, upload: StagedUpload, file: FileReview, choices: Mapping[int, str]) -> None:
    """`choices` are by the header's position. Raises ConfigError, without a value, for any that is not on offer."""
    mapped = dict(file.staged.options.mapped)
    taken = {*file.columns, *dataset.config.generated_columns, *(header.name or "" for header in file.headers)}
    filled = []
    for position, header in enumerate(file.headers):
        choice = choices.get(position, header.choice)
        if choice in file.columns:
            filled.append(choice)
        if choice is None or choice == header.choice:
            continue
        if choice == NEW_COLUMN and dataset.config.load.extra_columns == "add":
            mapped[header.key] = _new_column_name(header, file.columns, taken)
        elif choice == LEAVE_OUT or choice in file.columns:
            mapped[header.key] = choice
        else:
            raise ConfigError("That column is not in the list.")
    if repeated := next((name for name in filled if filled.count(name) > 1), None):
        raise ConfigError(f"Only one of the file's columns can go into {quoted(file.columns[repeated].label)}.")
    file.staged.options = replace(file.staged.options, mapped=mapped)
    upload.save(dataset.project.lake)


def _new_column_name(header: HeaderMapping, columns: Columns, taken: set[str]) -> str:
    if header.name and header.name not in columns:
        return header.name
    name = unique_name(column_name(header.header)[:MAX_NAME_LENGTH].rstrip("_") or "column", taken)
    taken.add(name)
    return name


def review(dataset: DatasetSpec, sender: Sender, upload: StagedUpload) -> Review:
    """Try the load without committing it."""
    shrink_warnings: list[str] = []
    with _request(dataset, sender, upload) as request:
        request = replace(request, allow_shrink=True, confirm_shrink=shrink_warnings.append)
        shown = uploads.preview(dataset, request, may_read=sender.may_read, readable_ids=sender.readable_ids)
        effects = shown if sender.may_read else _effects_without_constraints(dataset, request)
    config = in_requested_mode(dataset, request).config
    stored = Snapshot(dataset.table_folder).columns
    closes_keys = bool(config.load.close_missing) and not upload.is_correction
    overwrites = overwrites_beyond_config(dataset, request) or (upload.force and config.load_mode.updates_rows)
    overwritten = sum(file.rows.overwritten for file in shown.files) if sender.may_read else 0
    return Review(
        preview=shown,
        files=_review_files(dataset, upload, shown, stored),
        has_table=bool(stored),
        deleted=effects.rows.deleted,
        overwritten=overwritten,
        closes_keys=closes_keys,
        shrink_warnings=shrink_warnings,
        needs_overwrite=effects.rows.deleted > 0 or closes_keys or overwrites or overwritten > 0,
    )


def _effects_without_constraints(dataset: DatasetSpec, request: LoadRequest) -> Preview:
    """What the files would delete. With a constraint, the result would tell whether a value is stored."""
    config = dataset.config
    columns = {name: column.model_copy(update={"unique": False}) for name, column in config.columns.items()}
    load_settings = config.load.model_copy(update={"key": tuple(config.key), "mode": config.mode})
    if config.checks or config.unique_columns:
        config = config.model_copy(update={"columns": columns, "checks": (), "load": load_settings})
    return preview(replace(dataset, config=config), request)


@contextmanager
def _request(dataset: DatasetSpec, sender: Sender, upload: StagedUpload) -> Iterator[LoadRequest]:
    with scratch_folder() as scratch:
        yield LoadRequest(
            sender.caller.started_by,
            upload.local_files(dataset.project.lake, scratch),
            mode=upload.mode,
            file_options=[file.options for file in upload.files],
            force=upload.force,
            allow_shrink=False,
        )


def _review_files(dataset: DatasetSpec, upload: StagedUpload, result: Preview, stored: Columns) -> list[FileReview]:
    """In the upload's order. A header becomes a column unasked only in the file that sets a new table's schema."""
    config = dataset.config
    columns = known_columns(config, stored)
    columns |= {
        name: Column(name)
        for name in (*config.key, config.load.updated_at)
        if name and name not in columns and name not in config.generated_columns
    }
    previews = list(result.files)
    reviews: list[FileReview] = []
    for staged in upload.files:
        file = previews.pop([other.name for other in previews].index(staged.name))
        names = {name for table in file.tables for name in table.column_names}
        sets_schema = not stored and not reviews and columns.keys() <= names
        unknown_choice = {"add": NEW_COLUMN if sets_schema else None, "ignore": LEAVE_OUT}.get(
            config.load.extra_columns
        )
        headers = list(_header_mappings(staged, file, columns, unknown_choice))
        reviews.append(FileReview(staged, file, headers, columns))
        new = [
            Column(header.name, header=header.header)
            for header in headers
            if header.name and header.choice == NEW_COLUMN
        ]
        columns = columns | {column.name: column for column in new}
    return reviews


def _header_mappings(
    staged: StagedFile, file: FilePreview, columns: Columns, unknown_choice: str | None
) -> Iterator[HeaderMapping]:
    """`unknown_choice` is that for a header which matches no column. An archive's headers are listed once."""
    mapped = staged.options.mapped
    seen: set[str] = set()
    for table in file.tables:
        counts = Counter(column.header.strip() for column in table.columns)
        # No erasure reaches a mapping, so it must not quote a row that may be somebody's data.
        may_be_data = len(file.tables) == 1 and any(map(_LIKE_A_VALUE.search, counts))
        for position, column in enumerate(table.columns):
            header = column.header
            key = (
                header if header.strip() and counts[header.strip()] == 1 and not may_be_data else position_key(position)
            )
            name = table.column_names[position] if table.column_names else mapped.get(key)
            if key in seen or (not header.strip() and column.sample is None):
                continue
            if mapped.get(key) == LEAVE_OUT:
                choice: str | None = LEAVE_OUT
            elif name in columns:
                choice = name
            elif key in mapped:
                choice = NEW_COLUMN
            else:
                choice = unknown_choice
            seen.add(key)
            yield HeaderMapping(header, column.sample, choice, name, key)


def load(
    dataset: DatasetSpec,
    sender: Sender,
    upload: StagedUpload,
    confirmed: Review,
    *,
    backup: bool,
    downstream: Collection[str],
) -> Receipt:
    """Load an upload once, however often it is confirmed, and run the chosen ones of `sender.downstream`.

    It deletes no more rows than the review said. If nothing was loaded, the files stay, and no receipt is stored.
    """
    if confirmed.needs_overwrite and not sender.may_overwrite:
        raise ConfigError("You may not delete or overwrite this dataset's rows.")
    lake = dataset.project.lake
    folder = upload.folder(lake)
    skipped = [other.id for other in sender.downstream if other.id not in downstream]
    with (folder / "load.lock").lock():
        if receipt := find_receipt(dataset, upload):
            return receipt
        event = audit_event("upload", dataset.id, sender.caller.started_by, files=len(upload.files))
        with _request(dataset, sender, upload) as request, audit_scope(lake, event):
            request = replace(
                request,
                allow_shrink=bool(confirmed.shrink_warnings),
                max_deleted=confirmed.deleted,
                may_overwrite=sender.may_overwrite,
                audited=confirmed.needs_overwrite,
                backup=backup,
                skipped_downstream=skipped,
            )
            receipt = Receipt(report=uploads.load(dataset, request, may_read=sender.may_read))
            event.details |= {"report": receipt.report.id, "mode": receipt.report.mode}
            if not receipt.has_loaded:
                event.outcome = "failed"
                return receipt
        _save_receipt(dataset, sender, upload, receipt)
        upload.delete_files(lake)
        if receipt.report.changed and downstream:
            receipt.downstream = _run_downstream(sender, skipped)
            _save_receipt(dataset, sender, upload, receipt)
    return receipt


def _save_receipt(dataset: DatasetSpec, sender: Sender, upload: StagedUpload, receipt: Receipt) -> None:
    """Not if an erasure has deleted the upload meanwhile, since the report may quote its files."""
    if find(dataset, sender, upload.id):
        folder = upload.folder(dataset.project.lake)
        (folder / _RECEIPT).write_atomically(receipt.model_dump_json().encode(), folder)


def _run_downstream(sender: Sender, skipped: Sequence[str]) -> dict[str, str]:
    """Each runs only if it is due, so a sensor that is faster causes no second run."""
    request = LoadRequest(sender.caller.started_by, only_if_due=True, skipped_downstream=skipped)
    statuses: dict[str, str] = {}
    for dataset in in_dependency_order(sender.downstream):
        if dataset.id in skipped:
            continue
        if any(statuses.get(upstream.id) == "failure" for upstream in dataset.upstream):
            statuses[dataset.id] = "skipped"
            continue
        try:
            report = run_load(dataset, sender.caller, request)
        except PlatformError:
            statuses[dataset.id] = "failure"
            continue
        statuses[dataset.id] = report.status if report.files or not report.ok else "unchanged"
    return statuses
