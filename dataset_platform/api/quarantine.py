"""Showing quarantined rows, and staging their corrections. It all goes by the file that the rows came from."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter

from dataset_platform.api import staged_uploads
from dataset_platform.api.caller import Caller
from dataset_platform.api.staged_uploads import Sender
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.config.models.source import Format
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.inference.evidence import DATE_ORDERS
from dataset_platform.conform.mapping import known_columns
from dataset_platform.conform.row_errors import cells_as_text
from dataset_platform.errors import ConfigError, Rejected
from dataset_platform.loading.quarantine import are_open, open_quarantined_rows
from dataset_platform.readers.formats import read_file
from dataset_platform.readers.internal_formats import RemainderTable, write_remainder_archive
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk
from dataset_platform.schema.columns import LINE
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.audit import audit_event, audit_read, record_audit_event
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.ledger import Correction, FileOptions, LedgerEntry
from dataset_platform.store.quarantine import ALL_CONFORMED, TYPED
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.staged_uploads import StagedUpload

MAX_CELLS = 500_000
MAX_ROWS = 20_000
"""One download or correction holds no more cells and rows than this. The next one has the rest."""
_ID_HEADER = "Row id (do not change)"
_PROBLEM_HEADER = "What is wrong (not loaded)"
_MAX_CELL_LENGTH = 32_767
_WORKBOOK_EXTENSIONS = re.compile(r"(?i)\.(xls[xmb]?|ods|parquet|json|jsonl|ndjson)\b")
_PLAIN_TABLE = Format(header=True, header_rows=1, skip_rows=0, skip_totals=False, trim=False)

Edits = Mapping[int, Mapping[str, tuple[str, bool]]]
"""By line and column, a cell's text, and whether a spreadsheet has made it a number or a date."""


@dataclass(frozen=True)
class QuarantinedRow:
    """An open row."""

    line: int
    cells: dict[str, str | None]
    reasons: dict[str | None, list[str]]
    """By column, what is wrong. None stands for the row as a whole."""
    text: str | None
    """The text of a row that could not be split into cells."""
    typed: str | None
    """As the quarantine stores it."""


class QuarantinedFile:
    """The open rows of one file of one batch."""

    def __init__(self, dataset: DatasetSpec, batch: int, name: str) -> None:
        """Raises ConfigError if it has none."""
        self.dataset = dataset
        self.batch = batch
        self.name = name
        self._snapshot = Snapshot(dataset.table_folder)
        records = open_quarantined_rows(dataset.config, self._snapshot, with_typed=True)
        self._records = records.filter(batch=batch, file=name)
        self.lines = self._records.select(pl.col("line").unique().sort()).collect()["line"]
        if self.lines.is_empty():
            raise ConfigError("These rows are no longer in quarantine.")
        self.entry: LedgerEntry = self._snapshot.ledger.entry_of(Correction(batch, name, []))
        self.headers = self._headers()
        """By column, its header. No two are alike."""
        self.max_rows = min(MAX_ROWS, MAX_CELLS // max(1, len(self.headers)))

    def _headers(self) -> dict[str, str]:
        first = self._records.filter(pl.col("column").is_not_null()).select("row").head(1).collect()["row"]
        names = json.loads(first[0]) if len(first) and first[0] else json.loads(self.entry.options)["columns"]
        sent_as = {name: header for header, name in self.entry.file_options.mapped.items()}
        stored = self._snapshot.columns
        headers = {
            name: sent_as.get(name) or (stored[name].header if name in stored else None) or name for name in names
        }
        are_distinct = len({header.strip() for header in headers.values()} - {_ID_HEADER, _PROBLEM_HEADER}) == len(
            headers
        )
        return {name: header.strip() if are_distinct else name for name, header in headers.items()}

    def rows(self, lines: Collection[int] | pl.Series) -> list[QuarantinedRow]:
        """Those of these lines that are open."""
        records = self._records.filter(pl.col("line").is_in(list(lines))).select(
            "line", "column", "reason", "row", TYPED
        )
        rows: dict[int, QuarantinedRow] = {}
        for line, column, reason, text, typed in records.collect().iter_rows():
            if line not in rows:
                is_split = column is not None or (typed is not None and text is not None)
                cells = json.loads(text or "{}") if is_split else {}
                rows[line] = QuarantinedRow(line, cells, defaultdict(list), None if is_split else text or "", typed)
            rows[line].reasons[column and column.partition(".")[0]].append(reason)
        return list(rows.values())

    def row_id(self, line: int) -> str:
        """Tells a downloaded row from those of other datasets, batches and files. A spreadsheet leaves it as text."""
        return f"R{self.batch}-{digest(f'{self._snapshot.table_id} {self.name}', 6)}-{line}"

    def file_options(self, lines: Sequence[int]) -> FileOptions:
        """Corrected rows are read with the date order and decimal mark of their file, as far as those are known."""
        answers = self.entry.file_options.format
        formats = json.loads(self.entry.options)["proven"] | self._snapshot.ledger.state.assumed_formats(self.batch)
        conventions = {
            name for path, names in formats.items() if path.partition(".")[0] in self.headers for name in names
        }
        settings: dict[str, Any] = {"pgp": None}
        for key, names in (("date_order", DATE_ORDERS), ("decimal_mark", ("point", "comma"))):
            if len(shown := conventions.intersection(names)) == 1 and not getattr(
                self.dataset.config.source.format, key
            ):
                settings[key] = shown.pop()
        settings |= {key: answers[key] for key in ("date_order", "decimal_mark", "latest_year") if key in answers}
        known = known_columns(self.dataset.config, self._snapshot.columns)
        mapped = {name: name for name in self.headers if name in known}
        return FileOptions(settings, mapped, Correction(self.batch, self.name, list(lines)))


def open_files(dataset: DatasetSpec) -> pl.DataFrame:
    """The `batch`, `file` and `rows` of each file that has open rows, with the `columns` at fault. Newest first."""
    records = open_quarantined_rows(dataset.config, Snapshot(dataset.table_folder))
    columns = pl.col("column").str.split(".").list.first().drop_nulls().unique(maintain_order=True)
    files = records.group_by("batch", "file").agg(rows=pl.col("line").n_unique(), columns=columns)
    return files.sort("batch", "file", descending=[True, False]).collect()


def read_rows(file: QuarantinedFile, caller: Caller, offset: int, count: int) -> list[QuarantinedRow]:
    """Reading those of a sensitive dataset is audited."""
    audit_read("show", [file.dataset], caller.started_by, "quarantine")
    return file.rows(file.lines.slice(offset, count))


def correction_refusal(dataset: DatasetSpec) -> str | None:
    """Why the dataset's quarantined rows cannot be corrected here, or None if they can."""
    if not dataset.config.takes_files:
        return "These rows did not come from a file, so they have to be corrected where they came from."
    pgp = dataset.config.source.format.pgp
    return "This dataset takes only signed files, so the sender has to correct them." if pgp and pgp.signed_by else None


def workbook(
    file: QuarantinedFile, caller: Caller, problems: Mapping[int, str], rows: Sequence[QuarantinedRow]
) -> bytes:
    """The rows as xlsx, with `problems` by line. Every cell is text, so a spreadsheet neither runs nor reformats it."""
    event = audit_event("download", file.dataset.id, caller.started_by, format="xlsx", quarantined_rows=len(rows))
    record_audit_event(file.dataset.project.lake, event)
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        plain = book.add_format({"num_format": "@"})
        bold = book.add_format({"num_format": "@", "bold": True})
        marked = book.add_format({"num_format": "@", "bg_color": "#FFC7CE", "font_color": "#9C0006"})
        sheet = book.add_worksheet("Rows")
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(file.headers), 20, plain)
        sheet.set_column(len(file.headers) + 1, len(file.headers) + 1, 60, plain)
        for position, header in enumerate([_ID_HEADER, *file.headers.values(), _PROBLEM_HEADER]):
            _write_text(sheet, 0, position, header, bold)
        for number, row in enumerate(rows, 1):
            _write_text(sheet, number, 0, file.row_id(row.line), plain)
            for position, name in enumerate(file.headers, 1):
                _write_text(sheet, number, position, row.cells.get(name), marked if name in row.reasons else plain)
            _write_text(sheet, number, len(file.headers) + 1, problems[row.line], plain)
    return data.getvalue()


def _write_text(sheet: Any, row: int, column: int, text: str | None, style: Any) -> None:
    text = (text or "")[:_MAX_CELL_LENGTH]
    if not text:
        sheet.write_blank(row, column, None, style)
    elif text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own XML
        sheet.write_rich_string(row, column, "<", "r", text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def read_corrected_file(file: QuarantinedFile, path: Path) -> Edits:
    """The cells of a download that comes back, as xlsx or CSV. Raises ConfigError, without a value, if it is none."""
    not_a_download = ConfigError("This is not the file that was downloaded here, or its first row was changed.")
    names = {header: name for name, header in file.headers.items()}
    id_pattern = re.compile(re.escape(file.row_id(0).removesuffix("0")) + "([0-9]{1,18})")
    edits: dict[int, dict[str, tuple[str, bool]]] = {}
    try:
        parsed = read_file(LocalFile(path).contents(_PLAIN_TABLE)[0], _PLAIN_TABLE)
        headers = [header.strip() for header in parsed.headers]
        filled = [header for header in headers if header]
        if (
            _ID_HEADER not in headers
            or len(set(filled)) < len(filled)
            or set(filled) - {_ID_HEADER, _PROBLEM_HEADER, *names}
        ):
            raise not_a_download
        for chunk in parsed.chunks():
            if chunk.malformed:
                raise ConfigError(f"Row {chunk.malformed[0].line} of the file has too many or too few cells.")
            texts = [cells_as_text(column).fill_null("").to_list() for column in chunk.columns]
            native = {position: flags.to_list() for position, flags in chunk.native.items()}
            for index, row_id in enumerate(texts[headers.index(_ID_HEADER)]):
                match = id_pattern.fullmatch(row_id.strip())
                if match is None or int(match[1]) in edits or len(edits) == file.max_rows:
                    raise ConfigError(f"Row {chunk.lines[index]} of the file has no id of these rows, or repeats one.")
                edits[int(match[1])] = {
                    names[header]: (texts[position][index], position in native and bool(native[position][index]))
                    for position, header in enumerate(headers)
                    if header in names
                }
    except Rejected:
        raise ConfigError("The file cannot be read. Send it as an Excel workbook, as it was downloaded.") from None
    return edits


def stage_correction(file: QuarantinedFile, sender: Sender, edits: Edits) -> StagedUpload:
    """Stage the open rows that the edits change, or, if they change none, all of theirs to be tried again.

    Raises ConfigError if there are none.
    """
    dataset = file.dataset
    if refusal := correction_refusal(dataset):
        raise ConfigError(refusal)
    rows = file.rows(edits.keys())
    changes = {row.line: _changed_cells(row, edits[row.line], dataset.config.source.format) for row in rows}
    rows = [row for row in rows if changes[row.line]] or [row for row in rows if row.text is None]
    if not rows:
        raise ConfigError("No row that is still in quarantine was changed.")
    options = file.file_options([row.line for row in rows])
    with scratch_folder() as scratch:
        path = scratch / f"Corrected rows of batch {file.batch}"
        write_remainder_archive(_corrected_tables(file, rows, changes), path)
        upload = staged_uploads.stage(dataset, sender, [path])
    upload.files[0].options = options
    upload.mode = _mode_of_correction(dataset, file.entry)
    upload.save(dataset.project.lake)
    assert options.correction
    if not are_open(dataset.config, Snapshot(dataset.table_folder), options.correction):  # they may have been erased
        staged_uploads.discard(dataset, upload)
        raise ConfigError("Some of these rows are no longer in quarantine.")
    return upload


def _mode_of_correction(dataset: DatasetSpec, entry: LedgerEntry) -> ModeName | None:
    """The mode that was given for the rows' file, or else the dataset's own. A correction replaces no table."""
    given = json.loads(entry.options)["mode"]
    mode: ModeName = given if given in staged_uploads.usable_modes(dataset) else dataset.config.mode
    if LOAD_MODES[mode].replaces:
        return None if dataset.config.load_mode.needs_key else "append"
    return None if mode == dataset.config.mode else mode


def _changed_cells(
    row: QuarantinedRow, cells: Mapping[str, tuple[str, bool]], settings: Format
) -> dict[str, tuple[str | None, bool]]:
    changed: dict[str, tuple[str | None, bool]] = {}
    for name, (text, is_typed) in cells.items():
        if _as_form_shows(text) != _as_form_shows(row.cells.get(name) or ""):
            text = text.replace("\r\n", "\n")
            text = text.strip() if settings.trim else text
            changed[name] = (None if text in ("", *settings.null_values) else text, is_typed)
    return changed


def _as_form_shows(text: str) -> str:
    """A browser or a spreadsheet changes line ends and NUL, and cuts long text. That is no edit."""
    return re.sub("\r\n?", "\n", text[:_MAX_CELL_LENGTH]).replace("\0", "\ufffd")


def _corrected_tables(
    file: QuarantinedFile, rows: Sequence[QuarantinedRow], changes: Mapping[int, Mapping[str, tuple[str | None, bool]]]
) -> list[RemainderTable]:
    """One table for each set of columns whose values are prepared already, and must not be prepared twice."""
    names = list(file.headers)
    rows_by_prepared = defaultdict(list)
    for row in rows:
        prepared = (
            file.dataset.config.preparation.keys() - changes[row.line].keys() if row.typed == ALL_CONFORMED else ()
        )
        rows_by_prepared[frozenset(prepared)].append(row)
    tables = []
    for prepared_names, group in rows_by_prepared.items():
        columns = []
        native = {}
        for position, name in enumerate(names):
            cells = [changes[row.line].get(name, (row.cells.get(name), False)) for row in group]
            columns.append(pl.Series([text for text, _ in cells], dtype=pl.String))
            native[position] = pl.Series(
                [is_typed or _was_typed(file, row, name) for row, (_, is_typed) in zip(group, cells, strict=True)]
            )
        chunk = RawChunk(columns, pl.Series(LINE, [row.line for row in group], pl.Int64), native)
        parsed = ParsedFile(names, [chunk].__iter__, "cells", unit="row")
        tables.append(RemainderTable(replace(parsed, prepared_headers=prepared_names), chunk.lines.clear(), {}))
    return tables


def _was_typed(file: QuarantinedFile, row: QuarantinedRow, name: str) -> bool:
    """Whether the cell shows a value in our own notation, which no locale applies to. Older records do not say."""
    if row.typed is None:
        return row.text is None and name not in row.reasons and bool(_WORKBOOK_EXTENSIONS.search(file.name))
    return row.typed == ALL_CONFORMED or name in row.typed.split(",")
