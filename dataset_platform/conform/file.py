"""One file, conformed to its dataset."""

import re
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.concurrency import prefetch
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import holds_contacts
from dataset_platform.conform.constraints import check_required_columns, check_values, required_columns
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.document_column import DocumentConverter
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.mapping import known_columns, map_headers
from dataset_platform.conform.prepare.steps import PreparingConverter
from dataset_platform.conform.row_errors import MAX_FINDINGS, InvalidRows, RowErrors, quarantine_records
from dataset_platform.conform.typed_column import TypedConverter
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk, SampleMismatch
from dataset_platform.readers.shapes import NO_SHAPE
from dataset_platform.readers.type_hints import TypeHint
from dataset_platform.schema.columns import LINE, Column, Columns
from dataset_platform.schema.types import STRING, UNKNOWN
from dataset_platform.store.spool import Spool


@dataclass(frozen=True)
class ConformTarget:
    """The dataset, as a file finds it."""

    config: DatasetConfig
    columns: Columns
    inferred_formats: Mapping[str, tuple[str, ...]]
    header_mapping: Mapping[str, str] = field(default_factory=dict)
    find_blocked: Callable[[ParsedFile, RawChunk, pl.DataFrame], pl.Series] | None = None
    """Is shown each block with its typed rows, valid or not, and gives the lines of those that must not load."""


@dataclass
class ConformResult:
    """What a file holds. Even after a rejection it tells as much as was learnt."""

    rows: Spool
    """The valid rows: the filled columns that have a type, and LINE."""
    quarantined: Spool
    """One row per fault."""
    rows_read: int = 0
    column_names: list[str] = field(default_factory=list)
    """One per header."""
    columns: Columns = field(default_factory=dict)
    extra_columns: list[str] = field(default_factory=list)
    missing_columns: list[str] = field(default_factory=list)
    inferred_formats: dict[str, str] = field(default_factory=dict)
    errors: list[Finding] = field(default_factory=list)
    """Why rows were quarantined."""
    notes: list[Finding] = field(default_factory=list)
    invalid_keys: list[pl.DataFrame] = field(default_factory=list)
    """In mode history, the key columns of the quarantined rows that could be split."""
    blocked_lines: list[pl.Series] = field(default_factory=list)
    """The lines that `Target.find_blocked` gave. If there are any, the caller must read again without them."""
    blocked: int = 0
    """How many rows were left out that way. `read` does not count them."""


def conform(reading: ParsedFile, target: ConformTarget, result: ConformResult, progress: Callable[[int], None]) -> None:
    """Fill `result`, or raise Rejected."""
    try:
        _conform(reading, target, result, progress)
    except (SampleMismatch, Rejected):  # a later record may have the column that was missed
        if not (corrected := reading.corrected_schema()):
            raise
        result.rows_read = 0
        _conform(corrected, target, result, progress)


def _conform(
    reading: ParsedFile, target: ConformTarget, result: ConformResult, progress: Callable[[int], None]
) -> None:
    config = target.config
    known = known_columns(config, target.columns)
    result.column_names = map_headers(reading.headers, config, target.columns, target.header_mapping)
    headers = dict(zip(result.column_names, reading.headers, strict=True))
    wanted = {*known, *target.header_mapping.values(), *config.key, config.load.updated_at}
    result.extra_columns = [name for name in headers if name not in wanted and headers[name]]
    result.missing_columns = [name for name in known if name not in headers]
    check_required_columns(result.column_names, config)

    kept = {n: name for n, name in enumerate(headers) if name in wanted or config.load.extra_columns != "ignore"}
    expected = {name: _expectation(name, n, reading, target) for n, name in kept.items()}
    passes = _Passes(reading, config, kept, expected, result, progress, target.find_blocked)
    faults = passes.read_through()
    converters = passes.converters.values()
    if any(converter.needs_second_pass for converter in converters):
        for converter in converters:
            converter.freeze()
        faults = passes.read_through()

    for name in kept.values():
        column_type = passes.converters.get(name, expected[name]).type
        if column_type or headers[name] or name in wanted:  # an empty column without a header is only padding
            column = known.get(name) or Column(name)
            result.columns[name] = replace(column, type=column_type, header=column.header or headers[name] or None)
    result.extra_columns += [name for name in result.columns if name not in wanted and not headers[name]]
    result.inferred_formats = {
        name: reading.inferred_formats[header] for name, header in headers.items() if header in reading.inferred_formats
    }
    result.inferred_formats |= {
        name: proof for converter in converters for name, proof in converter.inferred_formats().items()
    }
    errors = [
        doubt
        for converter in converters
        for doubt in converter.ambiguities("comma" in result.inferred_formats.values())
    ]
    if any(re.search("[\0\ud800-\udfff]", f"{column.header}{column.type}") for column in result.columns.values()):
        errors.append(Finding("has a header or key with a NUL or half a character in it, which no table holds"))
    if config.load.extra_columns == "reject" and result.extra_columns:
        fix = "Declare it, or change load.extra_columns."
        errors.append(Finding("is not among the dataset's columns", value=", ".join(result.extra_columns), fix=fix))
    if errors:
        raise Rejected([*errors, *faults.findings()][:MAX_FINDINGS])
    if faults and config.load.on_invalid != "quarantine":
        raise InvalidRows(faults)
    result.errors = faults.findings()
    result.notes = [*reading.notes, *(note for converter in converters for note in converter.notes())][:MAX_FINDINGS]


@dataclass
class _Passes:
    reading: ParsedFile
    config: DatasetConfig
    kept: dict[int, str]
    expected: dict[str, ColumnSpec]
    result: ConformResult
    progress: Callable[[int], None]
    find_blocked: Callable[[ParsedFile, RawChunk, pl.DataFrame], pl.Series] | None
    converters: dict[str, ColumnConverter] = field(default_factory=dict)

    def read_through(self) -> RowErrors:
        reading, result, faults, required = self.reading, self.result, RowErrors(), required_columns(self.config)
        result.rows_read = 0
        result.rows.clear()
        result.quarantined.clear()
        result.invalid_keys.clear()
        result.blocked_lines.clear()
        usual: dict[int, TypeHint] = {}
        with closing(prefetch(reading.hinted_chunks(usual) if reading.hinted_chunks else reading.chunks())) as blocks:
            for block in blocks:
                if not block.hints.items() <= usual.items():  # it was read before a judgement changed
                    block = block.as_text()
                faults.add_malformed(block.malformed)
                columns = {}
                for position, name in self.kept.items():
                    values = self._take(position, block, faults, usual)
                    check_values(name, values, block.lines, self.config, required, faults)
                    if values is not None:
                        columns[name] = values
                rows = pl.DataFrame({**columns, LINE: block.lines})
                if self.find_blocked and len(blocked := self.find_blocked(reading, block, rows)):
                    result.blocked_lines.append(blocked)
                self._keep(rows, block, faults)
                result.rows_read += len(block.lines) + len(block.malformed)
                self.progress(result.rows_read)
        return faults

    def _take(self, position: int, block: RawChunk, faults: RowErrors, usual: dict[int, TypeHint]) -> pl.Series | None:
        """Keeps `usual` up to date for the reader."""
        name, raw = self.kept[position], block.columns[position]
        if name not in self.converters:
            self.converters[name] = self._converter(position, raw)
        converter = self.converters[name]
        leaf = converter.leaf if isinstance(converter, DocumentConverter) else converter
        if isinstance(leaf, TextConverter) and isinstance(raw, pl.Series) and position in block.hints:
            return leaf.accept_hinted(raw)
        native = block.lines.is_not_null() if position in self.reading.text_types else block.native.get(position)
        values = converter.convert(raw, block.lines, faults, native)
        if isinstance(leaf, TextConverter) and leaf.type_hint:
            usual[position] = leaf.type_hint
        else:
            usual.pop(position, None)
        return values

    def _keep(self, rows: pl.DataFrame, block: RawChunk, faults: RowErrors) -> None:
        invalid, quarantines = faults.drain(), self.config.load.on_invalid == "quarantine"
        if any(converter.needs_second_pass for converter in self.converters.values()):
            return
        if invalid is not None:
            is_invalid = pl.col(LINE).is_in(invalid["line"].implode())
            if quarantines and self.config.mode == "history":
                key = [name for name in self.config.key if name in rows.columns]
                self.result.invalid_keys.append(rows.select(*key, LINE).filter(is_invalid))
            rows = rows.filter(~is_invalid)
            if quarantines:
                self.result.quarantined.add(
                    quarantine_records(invalid, block.as_text(), self.result.column_names, [*self.kept.values()])
                )
        if quarantines or not faults or not self.result.rows.count:  # the first rows serve a preview in any case
            self.result.rows.add(rows)

    def _converter(self, position: int, raw: object) -> ColumnConverter:
        name, plain = self.kept[position], self._plain_converter(position, raw)
        if (
            not (steps := self.config.preparation.get(name))
            or self.reading.headers[position] in self.reading.prepared_headers
        ):
            return plain
        if isinstance(raw, pl.Series):
            return PreparingConverter(plain, self.expected[name], steps, NO_SHAPE, is_typed=raw.dtype != pl.String)
        return PreparingConverter(plain, self.expected[name], steps, self.reading.shapes[position], is_typed=False)

    def _plain_converter(self, position: int, raw: object) -> ColumnConverter:
        expected = self.expected[self.kept[position]]
        if not isinstance(raw, pl.Series):
            return DocumentConverter(expected, self.reading.shapes[position])
        is_plain_text = expected.type == STRING or (expected.type is None and position not in self.reading.text_types)
        if raw.dtype != pl.String or (self.reading.value_kind == "typed" and is_plain_text):
            return TypedConverter(expected)
        return (
            DocumentConverter(expected, NO_SHAPE)
            if expected.type and expected.type.is_nested
            else TextConverter(expected)
        )


def _expectation(name: str, position: int, reading: ParsedFile, target: ConformTarget) -> ColumnSpec:
    settings = target.config.source.format
    declared, stored = target.config.columns.get(name), target.columns.get(name)
    declared_type = declared.type if declared else None
    column_type = declared_type or (stored.type if stored else None)
    wants_text = settings.all_text or bool(declared and (declared.max_length or holds_contacts(declared.prepare)))
    if wants_text and not declared_type and column_type in (None, STRING):
        column_type = declared_type = STRING
    if column_type is None and reading.text_types.get(position) != UNKNOWN:
        column_type = reading.text_types.get(position)
    return ColumnSpec(
        name,
        settings.model_copy(update={"locale": declared.locale}) if declared and declared.locale else settings,
        column_type,
        declared=bool(declared_type),
        format=declared.format if declared else None,
        numeric=position in reading.numeric_columns,
        inferred_formats={**target.inferred_formats, name: (own,)}
        if (own := reading.inferred_formats.get(reading.headers[position]))
        else target.inferred_formats,
        value_kind=reading.value_kind,
        decimal_point_implied=reading.decimal_point_implied,
    )
