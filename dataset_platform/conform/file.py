"""Conforms one file to its dataset, chunk by chunk.

Each chunk is cast to the types that the chunks so far call for. Most files need one pass. A file is read again if a
later chunk changes an inferred type, or has a JSON or XML key that the sampled records lacked, or if another column
changes how ambiguous values are read.
"""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform import log
from dataset_platform.concurrency import prefetch
from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import holds_contacts
from dataset_platform.conform.constraints import check_required_columns, check_values, required_columns
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec, StoredValues, no_stored_values
from dataset_platform.conform.document_column import DocumentConverter
from dataset_platform.conform.field_names import FieldNamer
from dataset_platform.conform.inference.evidence import OPPOSITE
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.inference.value_parser import ValueParser
from dataset_platform.conform.mapping import known_columns, left_out_positions, map_headers
from dataset_platform.conform.prepare.steps import PreparingConverter
from dataset_platform.conform.row_errors import MAX_FINDINGS, InvalidRows, RowErrors, quarantine_records
from dataset_platform.conform.typed_column import TypedConverter
from dataset_platform.conform.xml_names import EarlierFiles, XmlNameMapper
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk, RawColumn, SampleMismatch
from dataset_platform.readers.shapes import NO_SHAPE
from dataset_platform.readers.type_hints import NO_HINTS, TypeHint
from dataset_platform.schema.columns import LINE, Column, Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import STRING, UNKNOWN


@dataclass(frozen=True)
class ConformTarget:
    """The dataset that a file must fit."""

    config: DatasetConfig
    columns: Columns
    """The table's stored columns."""
    inferred_formats: Mapping[str, tuple[str, ...]]
    """By column, the decimal separators or date orders that earlier files proved."""
    header_mapping: Mapping[str, str] = field(default_factory=dict)
    """Column names by header, as given for this one load."""
    find_blocked: Callable[[ParsedFile, RawChunk, pl.DataFrame], pl.Series] | None = None
    """Gets each chunk with its typed rows, valid or not, and returns the lines that are on the blocklist."""
    stored_values: StoredValues = no_stored_values
    was_loaded: bool = False
    """Whether the file is read only to be searched, and `inferred_formats` are those with which it was loaded."""
    blocklist_columns: tuple[str, ...] = ()
    """The columns by which the blocklist recognizes erased people."""
    former_columns: Columns = field(default_factory=dict)
    """The columns as last committed. A reload starts without columns, but keeps the names of their fields."""
    earlier_files: EarlierFiles | None = None
    """Read only if an XML file needs a namespace that the table has not stored."""
    xml_path: tuple[str, ...] = ()
    """See `KnownHeaders`."""

    @property
    def known_headers(self) -> KnownHeaders:
        """What a reader may know of the dataset."""
        known = known_columns(self.config, self.columns)
        headers = [*known, *(column.header for column in known.values() if column.header), *self.header_mapping]
        is_first_load = known.keys().isdisjoint(self.columns)
        former_headers = frozenset(column.header or name for name, column in self.former_columns.items())
        return KnownHeaders(frozenset(map(loose_name, headers)), is_first_load, self.xml_path, former_headers)

    def xml_name_mapper(self) -> XmlNameMapper:
        return XmlNameMapper(self.columns, self.former_columns, self.header_mapping, self.earlier_files)


@dataclass(frozen=True)
class ConformedChunk:
    """What one chunk of a file adds to the load. A field is None if it has nothing to keep."""

    starts_over: bool
    """Whether this is the first chunk of a pass. The caller must discard all earlier chunks of the file."""
    rows: pl.DataFrame | None = None
    """The valid rows: the columns that have a type, and LINE."""
    quarantined: pl.DataFrame | None = None
    """One row per error, with `on_invalid: quarantine`."""
    invalid_keys: pl.DataFrame | None = None
    """The key columns and LINE of the quarantined rows, if the load mode updates rows."""
    blocked_lines: pl.Series | None = None
    """What `ConformTarget.find_blocked` returned. The caller must conform the file again without these lines."""


@dataclass
class ConformedFile:
    """What is known about a file apart from its rows. After a rejection it holds whatever was learnt until then."""

    rows_read: int = 0
    column_names: list[str] = field(default_factory=list)
    """One per header."""
    columns: Columns = field(default_factory=dict)
    """The columns that the file fills, with their types."""
    extra_columns: list[str] = field(default_factory=list)
    left_out_columns: list[str] = field(default_factory=list)
    """Those of the extra columns that the header mapping leaves out."""
    missing_columns: list[str] = field(default_factory=list)
    inferred_formats: dict[str, str] = field(default_factory=dict)
    """By column, the decimal separator, date order or unit that this file proves."""
    assumed_formats: dict[str, str] = field(default_factory=dict)
    """By column, how ambiguous values were read where the column itself proves nothing."""
    shown_formats: set[str] = field(default_factory=set)
    """The decimal separators and date orders that any column shows, even one of text."""
    refuted_formats: dict[str, str] = field(default_factory=dict)
    """By column, the decimal separator or date order that this file speaks against."""
    ambiguous_parsers: dict[int, ValueParser] = field(default_factory=dict, repr=False)
    """By position, the parsers of the columns in which some rows alone might prove no format."""
    errors: list[Finding] = field(default_factory=list)
    """Why rows were quarantined."""
    notes: list[Finding] = field(default_factory=list)


class FileConformer:
    """Conforms one file. Iterate `chunks()` to its end, and then read `result`."""

    def __init__(self, parsed_file: ParsedFile, target: ConformTarget) -> None:
        self.result = ConformedFile()
        self._parsed_file = parsed_file
        self._target = target

    def chunks(self) -> Generator[ConformedChunk]:
        """Yield the file's chunks. Raises Rejected, perhaps only after the last one, so commit nothing before."""
        try:
            yield from self._conform(self._parsed_file)
        except (SampleMismatch, Rejected):  # a later record may have the column that the sample lacked
            corrected = self._parsed_file.corrected_schema()
            if corrected is None:
                raise
            log.debug("read file again", reason="later records changed the schema")
            self.result.rows_read = 0
            yield from self._conform(corrected)

    def _conform(self, parsed_file: ParsedFile) -> Iterator[ConformedChunk]:
        xml_names = None
        if parsed_file.value_kind == "xml":
            xml_names = self._target.xml_name_mapper()
            parsed_file = xml_names.rename(parsed_file)
        specs = self._map_columns(parsed_file)
        caster = _ChunkCaster(parsed_file, self._target, specs, self.result)
        yield from caster.run_pass()
        self._settle_ambiguous_values(caster.converters)
        while caster.needs_second_pass:  # a type that has widened may widen again for the earlier chunks
            log.debug("read file again", reason="later values changed an inferred type")
            for converter in caster.converters.values():
                converter.freeze()
            yield from caster.run_pass()
        self._record_columns(parsed_file, specs, caster.converters)
        self._record_assumptions(caster.converters)
        self._validate(parsed_file, list(caster.converters.values()), caster.row_errors)
        if xml_names:
            headers = dict(zip(self.result.column_names, parsed_file.headers, strict=True))
            for name, column in self.result.columns.items():
                self.result.columns[name] = replace(column, xml_fields=xml_names.fields_of(column, headers[name]))
            self.result.notes += xml_names.notes

    def _map_columns(self, parsed_file: ParsedFile) -> dict[int, ColumnSpec]:
        """Map the headers to columns, and return the spec of each column to load, by its position in the file."""
        target = self._target
        config = target.config
        result = self.result
        result.column_names = map_headers(parsed_file.headers, config, target.columns, target.header_mapping)
        headers = dict(zip(result.column_names, parsed_file.headers, strict=True))
        expected_names = _expected_names(target)
        result.extra_columns = [name for name in headers if name not in expected_names and headers[name]]
        left_out = left_out_positions(parsed_file.headers, target.header_mapping)
        result.left_out_columns = [result.column_names[position] for position in sorted(left_out)]
        result.missing_columns = [name for name in known_columns(config, target.columns) if name not in headers]
        check_required_columns(result.column_names, config)

        uses_type_hints = fast_paths.is_allowed(FastPath.TYPE_HINTS, config)
        return {
            position: _column_spec(name, position, parsed_file, target, uses_type_hints=uses_type_hints)
            for position, name in enumerate(headers)
            if position not in left_out and (name in expected_names or config.load.extra_columns != "ignore")
        }

    def _settle_ambiguous_values(self, converters: dict[int, ColumnConverter]) -> None:
        """Let each column use the evidence of all others."""
        leaves = [leaf for converter in converters.values() for leaf in _text_converters(converter)]
        clues = [clue for leaf in leaves for clue in leaf.clues()]
        self.result.shown_formats = {clue.convention for clue in clues if clue.is_shown}
        for leaf in leaves:
            leaf.settle(clues)

    def _record_assumptions(self, converters: dict[int, ColumnConverter]) -> None:
        """Put into the result what this file assumes, and what it says against the assumptions for earlier files."""
        result = self.result
        shown_marks = result.shown_formats & {"point", "comma"}
        for position, converter in converters.items():
            for leaf in _text_converters(converter):
                name = leaf.spec.name
                if assumed := leaf.assumed_convention:
                    result.assumed_formats[name] = assumed
                if parser := leaf.ambiguous_parser:
                    result.ambiguous_parsers[position] = parser
                convention = assumed or result.inferred_formats.get(name)
                is_number = leaf.type is not None and leaf.type.is_number
                if not convention and is_number and len(shown_marks) == 1 and not leaf.spec.earlier_formats:
                    (convention,) = shown_marks
                if convention in OPPOSITE:
                    result.refuted_formats[name] = OPPOSITE[convention]

    def _record_columns(
        self, parsed_file: ParsedFile, specs: dict[int, ColumnSpec], converters: dict[int, ColumnConverter]
    ) -> None:
        """Put the final types and the inferred formats into the result."""
        result = self.result
        known = known_columns(self._target.config, self._target.columns)
        expected_names = _expected_names(self._target)
        for position, spec in specs.items():
            header = parsed_file.headers[position]
            column_type = converters[position].type if position in converters else spec.type
            if not header and spec.name not in expected_names:
                if column_type is None:  # an empty column without a header is only padding
                    continue
                result.extra_columns.append(spec.name)
            column = known.get(spec.name) or Column(spec.name)
            result.columns[spec.name] = replace(
                column,
                type=column_type,
                header=column.header or header or None,
                field_keys=spec.field_namer.keys_of(column_type),
            )
        result.inferred_formats = {
            name: parsed_file.inferred_formats[header]
            for name, header in zip(result.column_names, parsed_file.headers, strict=True)
            if header in parsed_file.inferred_formats
        }
        for converter in converters.values():
            result.inferred_formats |= converter.inferred_formats()

    def _validate(self, parsed_file: ParsedFile, converters: list[ColumnConverter], row_errors: RowErrors) -> None:
        """Reject the file, or put its errors and notes into the result."""
        result = self.result
        load = self._target.config.load
        file_errors = [ambiguity for converter in converters for ambiguity in converter.ambiguities()]
        if any(re.search("[\0\ud800-\udfff]", f"{column.header}{column.type}") for column in result.columns.values()):
            file_errors.append(Finding("has a header or key with a NUL or half a character, which no table can store"))
        extra_columns = [name for name in result.extra_columns if name not in result.left_out_columns]
        if load.extra_columns == "reject" and extra_columns:
            names = ", ".join(extra_columns)
            fix = "Declare it, or change load.extra_columns."
            file_errors.append(Finding("is not among the dataset's columns", value=names, fix=fix))
        if file_errors:
            raise Rejected([*file_errors, *row_errors.findings()][:MAX_FINDINGS])
        if row_errors and load.on_invalid != "quarantine":
            raise InvalidRows(row_errors)
        result.errors = row_errors.findings()
        column_notes = [note for converter in converters for note in converter.notes()]
        result.notes = [*parsed_file.notes, *column_notes][:MAX_FINDINGS]


class _ChunkCaster:
    """Casts and validates a file's chunks, with one converter per column. They carry over to a second pass."""

    def __init__(
        self, parsed_file: ParsedFile, target: ConformTarget, specs: dict[int, ColumnSpec], result: ConformedFile
    ) -> None:
        self.converters: dict[int, ColumnConverter] = {}
        self.row_errors = RowErrors()
        self._parsed_file = parsed_file
        self._target = target
        self._specs = specs
        self._result = result
        self._required = required_columns(target.config)
        self._hints = NO_HINTS

    @property
    def needs_second_pass(self) -> bool:
        return any(converter.needs_second_pass for converter in self.converters.values())

    def run_pass(self) -> Iterator[ConformedChunk]:
        """Read the file from its start."""
        self.row_errors = RowErrors()
        self._result.rows_read = 0
        self._hints = NO_HINTS
        is_first = True
        has_yielded_rows = False
        with closing(prefetch(self._read_chunks())) as raw_chunks:
            for raw_chunk in raw_chunks:
                if not raw_chunk.hints.items() <= self._hints.items():  # it was read before a hint changed
                    raw_chunk = raw_chunk.as_text()
                rows = self._cast(raw_chunk)
                self._hints = self._current_hints()
                self._result.rows_read += len(raw_chunk.lines) + len(raw_chunk.malformed)

                chunk = ConformedChunk(starts_over=is_first, blocked_lines=self._blocked_lines(raw_chunk, rows))
                chunk = self._with_rows(chunk, raw_chunk, rows)
                if self.row_errors and self._target.config.load.on_invalid != "quarantine" and has_yielded_rows:
                    chunk = replace(chunk, rows=None)  # the file will be rejected, and a preview has its first rows
                yield chunk
                is_first = False
                has_yielded_rows |= chunk.rows is not None and chunk.rows.height > 0

    def _read_chunks(self) -> Iterator[RawChunk]:
        if self._parsed_file.hinted_chunks:
            return self._parsed_file.hinted_chunks(lambda: self._hints)
        return self._parsed_file.chunks()

    def _current_hints(self) -> dict[int, TypeHint]:
        hints = {}
        for position, converter in self.converters.items():
            text_converter = _hint_source(converter)
            if text_converter and text_converter.type_hint:
                hints[position] = text_converter.type_hint
        return hints

    def _cast(self, raw_chunk: RawChunk) -> pl.DataFrame:
        """The chunk's typed rows, valid or not. Their errors go into `row_errors`."""
        self.row_errors.add_malformed(raw_chunk.malformed)
        columns = {}
        for position, spec in self._specs.items():
            values = self._cast_column(position, raw_chunk)
            check_values(spec.name, values, raw_chunk.lines, self._target.config, self._required, self.row_errors)
            if values is not None:
                columns[spec.name] = values
        return pl.DataFrame({**columns, LINE: raw_chunk.lines})

    def _cast_column(self, position: int, raw_chunk: RawChunk) -> pl.Series | None:
        raw_column = raw_chunk.columns[position]
        if position not in self.converters:
            self.converters[position] = self._new_converter(position, raw_column)
        converter = self.converters[position]
        text_converter = _hint_source(converter)
        if text_converter and position in raw_chunk.hints and isinstance(raw_column, pl.Series):
            return text_converter.accept_hinted(raw_column)
        if position in self._parsed_file.text_types:
            native: pl.Series | None = raw_chunk.lines.is_not_null()  # true for every row
        else:
            native = raw_chunk.native.get(position)
        return converter.convert(raw_column, raw_chunk.lines, self.row_errors, native)

    def _blocked_lines(self, raw_chunk: RawChunk, rows: pl.DataFrame) -> pl.Series | None:
        if self._target.find_blocked is None:
            return None
        lines = self._target.find_blocked(self._parsed_file, raw_chunk, rows)
        return lines if len(lines) else None

    def _with_rows(self, chunk: ConformedChunk, raw_chunk: RawChunk, rows: pl.DataFrame) -> ConformedChunk:
        """The chunk with its rows, split into valid and quarantined ones."""
        config = self._target.config
        errors = self.row_errors.drain()
        if self.needs_second_pass:  # the rows of this pass will be discarded
            return chunk
        if errors is None:
            return replace(chunk, rows=rows)
        is_invalid = pl.col(LINE).is_in(errors["line"].implode())
        chunk = replace(chunk, rows=rows.filter(~is_invalid))
        if config.load.on_invalid != "quarantine":
            return chunk
        if config.load_mode.updates_rows:
            key = [name for name in config.key if name in rows.columns]
            chunk = replace(chunk, invalid_keys=rows.select(*key, LINE).filter(is_invalid))
        loaded_names = [spec.name for spec in self._specs.values()]
        invalid_rows = raw_chunk.as_text(raw_chunk.lines.is_in(errors["line"].implode()))
        records = quarantine_records(errors, invalid_rows, self._result.column_names, loaded_names)
        return replace(chunk, quarantined=records)

    def _new_converter(self, position: int, raw_column: RawColumn) -> ColumnConverter:
        parsed_file = self._parsed_file
        spec = self._specs[position]
        converter = self._converter_for_values(position, raw_column)
        steps = self._target.config.preparation.get(spec.name)
        if not steps or parsed_file.headers[position] in parsed_file.prepared_headers:
            return converter
        if isinstance(raw_column, pl.Series):
            return PreparingConverter(converter, spec, steps, NO_SHAPE, is_typed=raw_column.dtype != pl.String)
        return PreparingConverter(converter, spec, steps, parsed_file.shapes[position], is_typed=False)

    def _converter_for_values(self, position: int, raw_column: RawColumn) -> ColumnConverter:
        parsed_file = self._parsed_file
        spec = self._specs[position]
        if not isinstance(raw_column, pl.Series):
            return DocumentConverter(spec, parsed_file.shapes[position])
        stays_text = spec.type == STRING or (spec.type is None and position not in parsed_file.text_types)
        if raw_column.dtype != pl.String or (parsed_file.value_kind == "typed" and stays_text):
            return TypedConverter(spec)
        if spec.type and spec.type.is_nested:
            return DocumentConverter(spec, NO_SHAPE)
        return TextConverter(spec)


def _text_converters(converter: ColumnConverter) -> list[TextConverter]:
    """The converters that parse a column's text. A nested column has one for each field."""
    if isinstance(converter, PreparingConverter):
        return _text_converters(converter.inner)
    if isinstance(converter, DocumentConverter):
        return list(converter.leaves())
    return [converter] if isinstance(converter, TextConverter) else []


def _hint_source(converter: ColumnConverter) -> TextConverter | None:
    """The converter that gives a column's type hint, if the column can have one."""
    if isinstance(converter, DocumentConverter):
        return converter.leaf
    return converter if isinstance(converter, TextConverter) else None


def _expected_names(target: ConformTarget) -> set[str | None]:
    """The columns that the table, the YAML or the header mapping names. Any other column of a file is an extra one."""
    config = target.config
    known = known_columns(config, target.columns)
    return {*known, *target.header_mapping.values(), *config.key, config.load.updated_at}


def _is_matched_on(name: str, target: ConformTarget) -> bool:
    """Whether a key, a constraint or the blocklist compares the column's values."""
    config = target.config
    declared = config.columns.get(name)
    if declared and (declared.unique or declared.index or declared.default is not None):
        return True
    return name in (*config.key, config.load.updated_at, *target.blocklist_columns)


def _column_spec(
    name: str, position: int, parsed_file: ParsedFile, target: ConformTarget, *, uses_type_hints: bool
) -> ColumnSpec:
    """Combine what the YAML, the table and the file itself say about a column, in that order of precedence."""
    settings = target.config.source.format
    declared = target.config.columns.get(name)
    stored = target.columns.get(name)
    declared_type = declared.type if declared else None
    column_type = declared_type or (stored.type if stored else None)
    wants_text = settings.all_text or bool(declared and (declared.max_length or holds_contacts(declared.prepare)))
    if wants_text and not declared_type and column_type in (None, STRING):
        declared_type = STRING
        column_type = STRING
    if column_type is None and parsed_file.text_types.get(position) != UNKNOWN:
        column_type = parsed_file.text_types.get(position)
    if declared and declared.locale:
        settings = settings.model_copy(update={"locale": declared.locale})
    inferred_formats = target.inferred_formats
    if format_of_file := parsed_file.inferred_formats.get(parsed_file.headers[position]):
        inferred_formats = {**inferred_formats, name: (format_of_file,)}
    # A database's column may have had another type before it became text, or take one later.
    has_other_types = target.was_loaded or target.config.source.type == "sql"
    takes_any_type = column_type == STRING and parsed_file.value_kind == "typed" and has_other_types
    return ColumnSpec(
        name,
        settings,
        column_type,
        declared=bool(declared_type) or takes_any_type,
        format=declared.format if declared else None,
        numeric=position in parsed_file.numeric_columns,
        inferred_formats=inferred_formats,
        keeps_earlier_format=target.was_loaded or format_of_file is not None,
        value_kind=parsed_file.value_kind,
        decimal_point_implied=parsed_file.decimal_point_implied,
        uses_type_hints=uses_type_hints,
        widens=target.config.load.widen and not declared_type and bool(stored and stored.type),
        keeps_nesting=_is_matched_on(name, target),
        follows_nesting=target.config.is_derived,
        stored_values=target.stored_values,
        field_namer=FieldNamer(stored, _former_column(name, parsed_file.headers[position], target)),
    )


def _former_column(name: str, header: str, target: ConformTarget) -> Column | None:
    """A reload may give a header's column another name."""
    former = target.former_columns
    return former.get(name) or next((column for column in former.values() if column.header == header), None)
